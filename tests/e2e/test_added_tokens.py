"""A base model becomes a chat model: chat_template, eos_token and added_tokens."""

import json

import numpy as np
import pytest

from support import arrays, ranks
from support.adapters import elsewhere, lose_the_end
from support.compare import assert_same_weights
from support.exports import export
from support.samples import LLAMA
from support.tenter import host
from support.text import TOKENS, bpe, chat, jsonl_run, plain_text_run, tokenize, tokenizer_folder

OLD = len(TOKENS) + 1
TOOL, START, END = range(OLD, OLD + 3)
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


def base_model(work, rows=OLD):
    folder = tokenizer_folder(work, bpe(TOKENS, added=["</s>"]), eos_token="</s>")
    model = LLAMA | {"vocab_size": rows, "max_position_embeddings": 64}
    return (
        work.train(plain_text_run(work, folder, b"some plain text " * 4, {"model": model}, seq_len=8)).output / "model"
    )


def chat_run(work, base, **settings):
    changes = {"chat_template": "chatml", "eos_token": "<|im_end|>", "added_tokens": ["<tool>"]}
    common = {"model": {"path": str(base)}, "tokenizer": None, "output_dir": str(work.path("-out")), "max_steps": 3}
    return jsonl_run(work, base, [chat("a", "<tool>b"), chat("cd", "e")], common | changes | settings, seq_len=40)


def read(folder, name):
    return json.loads((folder / name).read_text())


def test_new_rows_start_at_the_mean_and_every_folder_has_the_tokens(work):
    base = base_model(work)
    run = work.train(chat_run(work, base, learning_rate=0))
    for name in (EMBEDDING, HEAD):
        old, new = arrays.load(base / "model.safetensors")[name], run.weights()[name]
        np.testing.assert_array_equal(new[:OLD], old)
        np.testing.assert_allclose(new[OLD:], old.mean(0, dtype=np.float64)[None].repeat(3, 0), rtol=1e-6)
    for folder in (run.output / "model", run.output / "checkpoints" / "step-3", export(work, run.output, suffix="")):
        assert tokenize(work, folder, "<tool>", "--chat")[:8] == [START, *b"user\n", TOOL, END]
        assert [read(folder, "config.json")[key] for key in ("vocab_size", "eos_token_id")] == [OLD + 3, END]
        assert read(folder, "tokenizer_config.json")["eos_token"] == "<|im_end|>"
    assert host("train", run.output / "run.yaml", "--overwrite").returncode == 0


def test_an_embedding_with_room_keeps_its_size_and_an_adapter_still_trains_it(work):
    base = base_model(work, OLD + 8)
    weights = work.train(chat_run(work, base, hooks=["lora"])).weights()
    old, new = arrays.load(base / "model.safetensors")[EMBEDDING], weights["base_model.model." + EMBEDDING]
    assert new.shape == old.shape and (new[TOOL] != old[TOOL]).any()


def test_chatml_lays_out_tools_and_replaces_the_folders_template_for_them(work):
    base = base_model(work)
    (base / "additional_chat_templates").mkdir()
    (base / "additional_chat_templates" / "tool_use.jinja").write_text("{{ raise_exception('the old one') }}")
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": {"a": 1}}}]}
    record = {"messages": [{"role": "user", "content": "q"}, call | {"reasoning_content": "r"}], "tools": [{"b": 2}]}
    settings = chat_run(work, base) | {"model": {"path": str(base), "max_position_embeddings": 256}}
    settings["train_dataset"] = jsonl_run(work, base, [record], seq_len=256)["train_dataset"]
    shown = host("plan", work.run_file(settings)).stdout.replace(" ", "").replace("\n", "")
    answer = '<think>r</think><tool_call>{"name":"f","arguments":{"a":1}}</tool_call><|im_end|>'
    assert '<|im_start|>system<tools>[{"b":2}]</tools><|im_end|>' in shown and f"assistant[[{answer}]]" in shown


def test_a_template_file_replaces_the_folders(work):
    base = base_model(work)
    (base / "chat_template.jinja").write_text("{{ raise_exception('the old one') }}")
    source = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}"
    (path := work.path(".jinja")).write_text(source)
    run = work.train(chat_run(work, base, chat_template=str(path), added_tokens=["<|im_start|>"]))
    assert (run.output / "model" / "chat_template.jinja").read_text() == source
    assert run.config()["vocab_size"] == OLD + 2
    assert "chat_template is chatml, or the path" in work.refusal(chat_run(work, base, chat_template="vicuna"))
    assert "not empty" in work.refusal(chat_run(work, base, added_tokens=[""]))


@pytest.mark.parametrize("hooks", [[], ["lora"]], ids=["whole", "lora"])
def test_a_grown_model_resumes_and_is_cut_like_any_other(work, hooks):
    settings = chat_run(work, base_model(work), hooks=hooks, save_steps=2)
    run = work.train(settings)
    expected = run.weights()
    lose_the_end(run, 3)
    other = settings | {"added_tokens": ["<other>"]}
    assert "added_tokens was" in work.refusal(other, "--resume")
    assert_same_weights(work.train(settings, "--resume").weights(), expected, 0)
    assert_same_weights(ranks.train(work, elsewhere(work, settings) | ranks.layout(tensor=2)).weights(), expected)


def test_an_adapter_is_evaluated_merged_and_given_more_tokens(work):
    settings = chat_run(work, base_model(work), hooks=["lora"])
    settings["eval_dataset"] = settings["train_dataset"]
    run = work.train(settings)
    plain = settings | dict.fromkeys(["chat_template", "eos_token", "added_tokens", "hooks"])
    for folder in (run.output / "adapter", merged := export(work, run.output, suffix="")):
        loss = work.evaluate(plain | {"model": {"path": str(folder)}})["loss"]
        assert loss == pytest.approx(run.column("loss", "eval")[-1], rel=1e-5)
    assert read(merged, "config.json")["eos_token_id"] == END
    more = {"model": {"path": str(run.output / "adapter")}, "added_tokens": ["<more>"], "learning_rate": 0}
    name = "base_model.model." + HEAD
    old, new = run.weights()[name], work.train(elsewhere(work, plain) | more).weights()[name]
    np.testing.assert_allclose(new, [*old, old.mean(0, dtype=np.float64)], rtol=1e-6)
