"""Real language models are evaluated, fine-tuned, exported and sampled from as in transformers."""

import json
import re

import numpy as np
import pytest
import torch
import transformers

from support import pytorch
from support.compare import TOLERANCE
from support.hub import model_folder
from support.samples import LLAMA, NO_DROPOUT, ids, text_run
from support.tenter import host, peak_mib

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = {"openai-community/gpt2": NO_DROPOUT, SMOLLM2: {}}
TALKS = [
    ("What does a tenter hold?", "Wet cloth, stretched on hooks so that it dries flat."),
    ("Say hello in French.", "Bonjour !"),
    ("Is 91 prime?", "No: it is 7 times 13."),
    ("Name a warm colour.", "Orange is one."),
]


def chat(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]


def dataset_and_fields(work, tokenizer):
    """A JSONL file, and the same samples as transformers takes them."""
    rows, path = [], work.path(".jsonl")
    for question, answer in TALKS:
        if tokenizer.chat_template:
            prompt = tokenizer.apply_chat_template(
                chat(question, answer)[:1], add_generation_prompt=True, tokenize=False
            )
        else:
            prompt, answer = question, f" {answer}"
        start, tokens = len(tokenizer(prompt).input_ids), tokenizer(prompt + answer + tokenizer.eos_token).input_ids
        rows.append((tokens, [-100] * start + tokens[start:]))
        record = (
            {"messages": chat(question, answer)}
            if tokenizer.chat_template
            else {"prompt": prompt, "completion": answer}
        )
        with path.open("a") as file:
            print(json.dumps(record), file=file)
    length = max(len(tokens) for tokens, _ in rows)
    fields = {
        "input_ids": [tokens + [0] * (length - len(tokens)) for tokens, _ in rows],
        "labels": [labels + [-100] * (length - len(labels)) for _, labels in rows],
    }
    return {"type": "jsonl", "path": str(path)}, fields


@pytest.mark.parametrize("name", MODELS)
def test_evaluation_fine_tuning_and_the_export_match(work, name):
    folder = model_folder(name, weights=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, **MODELS[name])
    data, fields = dataset_and_fields(work, transformers.AutoTokenizer.from_pretrained(folder))
    inputs = pytorch.tensors(fields)
    settings = text_run(
        work,
        model={"path": str(folder)} | MODELS[name],
        train_dataset=data,
        batch_size=2,
        max_steps=5,
        learning_rate=0.01,
    )
    with torch.no_grad():
        assert work.evaluate(settings | {"eval_dataset": data})["loss"] == pytest.approx(
            model(**inputs).loss.item(), abs=1e-4
        )
    run, log = work.train(settings), pytorch.train(model, fields, settings)
    for key in "loss", "grad_norm":
        np.testing.assert_allclose(run.column(key), log[key], rtol=TOLERANCE, err_msg=key)
    exported = pytorch.load(run.output / "model")
    assert exported.dtype == torch.float32
    with torch.no_grad():
        wanted = model.eval()(**inputs).logits
        np.testing.assert_allclose(
            exported(**inputs).logits, wanted, rtol=0, atol=TOLERANCE * wanted.abs().max().item()
        )
    assert (
        transformers.AutoTokenizer.from_pretrained(run.output / "model").chat_template
        == transformers.AutoTokenizer.from_pretrained(folder).chat_template
    )
    assert host("export", run.output, work.folder / "bf16", "--dtype=bf16").returncode == 0
    halved = pytorch.load(work.folder / "bf16")
    assert all(
        torch.equal(ours, theirs.bfloat16())
        for ours, theirs in zip(halved.parameters(), exported.parameters(), strict=True)
    )


def test_fine_tuning_smollm2_stays_under_3_3_gib_as_planned(work):
    settings = {
        "model": {"path": str(model_folder(SMOLLM2, weights=True))},
        "train_dataset": {"type": "synthetic", "classes": 49152, "seq_len": 512},
        "batch_size": 2,
        "max_steps": 2,
        "mixed_precision": {"bf16": True},
        "device": "cpu",
    }
    run_file = work.run_file(settings)
    planned = float(re.search(r"^peak +([\d.]+) MiB", host("plan", run_file).stdout, re.MULTILINE)[1])
    peak = peak_mib(work, settings)
    assert peak < 3.3 * 1024
    assert planned == pytest.approx(peak, rel=0.15)


@pytest.mark.parametrize(
    "changes",
    [
        {"rope_theta": 50.0, "rope_scaling": {"type": "linear", "factor": 3.0}},
        {"rope_parameters": {"rope_type": "default", "rope_theta": 50.0}},
        {"model_type": "mistral", "sliding_window": None},
        {"model_type": "qwen2", "num_key_value_heads": None},
        {"model_type": "mistral", "sliding_window": 4},
        {"model_type": "qwen2", "sliding_window": 4},
        {
            "model_type": "qwen2",
            "sliding_window": 4,
            "use_sliding_window": True,
            "layer_types": ["sliding_attention", "full_attention"],
        },
    ],
    ids=str,
)
def test_transformers_reads_a_new_models_config_as_tenter_did(work, changes):
    data = work.dataset(input_ids=ids(3, 30))
    run = work.train(text_run(work, model=LLAMA | changes, eval_dataset=data, max_steps=1))
    tokens = torch.from_numpy(ids(3, 30))
    fresh = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**json.loads(json.dumps(LLAMA | changes)))
    )
    exported = pytorch.load(run.output / "model")
    fresh.load_state_dict(exported.state_dict())
    for model in exported, fresh:
        assert model(tokens, labels=tokens).loss.item() == pytest.approx(run.column("loss", "eval")[0], rel=1e-5)
    assert run.config()["rope_theta"] == run.config()["rope_parameters"]["rope_theta"]
