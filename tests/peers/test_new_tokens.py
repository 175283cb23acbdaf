"""transformers, PEFT and the gguf package load a model that was given a chat template and new tokens."""

import json
import shutil

import gguf
import peft
import pytest
import torch
import transformers

from support import families, pytorch
from support.exports import export
from support.samples import GPT2, LLAMA, ragged
from support.text import chat, jsonl_run

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.once]

NEW = ["<tool>", "<|im_start|>", "<|im_end|>"]
RECORD = chat("Call it.", "<tool> done", system="Be brief.")


def chat_loss(model, tokenizer):
    """Of the answer and its end."""
    messages = RECORD["messages"]
    prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"]
    ids = tokenizer.apply_chat_template(messages)["input_ids"]
    ids = torch.tensor([ids[: len(ids) - ids[::-1].index(tokenizer.eos_token_id)]])
    labels = ids.masked_fill(torch.arange(ids.shape[1]) < len(prompt), -100)
    return model.eval()(input_ids=ids, labels=labels).loss.item()


@pytest.mark.parametrize(
    ("family", "config", "hooks"),
    [("gpt2", GPT2, []), ("llama2", LLAMA, ["lora"]), ("llama3", LLAMA | {"tie_word_embeddings": True}, ["lora"])],
)
def test_the_result_loads_with_the_same_ids(work, family, config, hooks):
    base = work.path("-base")
    source = families.folder_of(family, work.folder)
    shutil.copytree(source, base, ignore=shutil.ignore_patterns("*.safetensors", "generation_config.json"))
    (base / "config.json").unlink(missing_ok=True)
    vocabulary = families.library_tokenizer(base).get_vocab()
    size = len(vocabulary)
    for token in NEW:
        vocabulary.setdefault(token, len(vocabulary))
    end = vocabulary["<|im_end|>"]
    positions = "n_positions" if family == "gpt2" else "max_position_embeddings"
    pytorch.new_model(config | {"vocab_size": size, positions: 128}).save_pretrained(base)
    changes = {"chat_template": "chatml", "eos_token": "<|im_end|>", "added_tokens": ["<tool>"], "hooks": hooks}
    settings = jsonl_run(work, base, [RECORD], changes | {"model": {"path": str(base)}, "tokenizer": None}, seq_len=128)
    run = work.train(settings | {"eval_dataset": settings["train_dataset"]})
    folders = [run.output / ("adapter" if hooks else "model"), export(work, run.output, suffix="")]
    for folder, kind in zip(folders, [peft.AutoPeftModelForCausalLM if hooks else None, None], strict=True):
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        assert tokenizer.convert_tokens_to_ids(NEW) == [vocabulary[token] for token in NEW]
        assert (tokenizer.eos_token_id, len(tokenizer)) == (end, len(vocabulary))
        assert end in json.loads((folder / "generation_config.json").read_text())["eos_token_id"]
        model = kind.from_pretrained(folder) if kind else pytorch.load(folder)
        assert chat_loss(model, tokenizer) == pytest.approx(run.column("loss", "eval")[-1], rel=1e-5)
    if family == "llama3":
        fields = gguf.GGUFReader(export(work, run.output)).fields
        assert fields["tokenizer.ggml.tokens"].contents()[size:] == [t for t in NEW if vocabulary[t] >= size]
        assert fields["tokenizer.ggml.eos_token_id"].contents() == end
        assert fields["tokenizer.chat_template"].contents() == tokenizer.chat_template


@pytest.mark.parametrize(
    ("config", "rows", "options"),
    [
        (LLAMA, 27, {}),
        (GPT2, 20, {}),
        (LLAMA | {"tie_word_embeddings": True}, 27, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        (LLAMA | {"tie_word_embeddings": True}, 27, {"target_modules": ["embed_tokens", "q_proj"]}),
        (LLAMA, 27, {"target_modules": ["embed_tokens", "lm_head"]}),
    ],
)
def test_an_adapter_that_peft_saved_after_resizing_loads_and_trains_on(work, config, rows, options):
    pytorch.new_model(config).save_pretrained(base := work.path("-base"))

    def resized():
        model = pytorch.load(base)
        model.resize_token_embeddings(rows, mean_resizing=False)
        return model

    def loss_of(model):
        return model.eval()(**pytorch.tensors(fields)).loss.item()

    fields = ragged(4, 9, rows)
    model = peft.get_peft_model(resized(), peft.LoraConfig(**{"target_modules": "all-linear"} | options))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += parameter.requires_grad * 0.05 * torch.randn_like(parameter)
    model.save_pretrained(adapter := work.path("-adapter"))
    data = work.dataset(**fields)
    settings = {"model": {"path": str(adapter)}, "train_dataset": data, "eval_dataset": data, "eval_on_start": True}
    run = work.train(settings | {"optim": "sgd", "learning_rate": 0.3})
    trained = peft.PeftModel.from_pretrained(resized(), run.output / "adapter")
    assert run.column("loss", "eval") == pytest.approx([loss_of(model), loss_of(trained)], rel=1e-5)
