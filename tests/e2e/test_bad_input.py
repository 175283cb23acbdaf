"""A wrong key, value, path or file gives exit status 2, and names the place."""

import json

import numpy as np
import pytest

from support import arrays
from support.samples import GPT2, LLAMA, VIT, ids, image_run, images, text_run
from support.tenter import host

VALID = """\
model: {model_type: gpt2, n_layer: 1, n_head: 1, n_embd: 8, n_positions: 8}
train_dataset: {type: text, path: input.txt, seq_len: 8}
"""


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("learning_rat: 1", 'unknown key "learning_rat" (did you mean "learning_rate"?)'),
        ("mixed_precision: {bf61: true}", 'did you mean "mixed_precision.bf16"'),
        ("gradient_accumulation_steps: 4", "write batch_size"),
        ("bf16: true", "write mixed_precision: {bf16: true}"),
        ("batch_size: 0", "batch_size must be a whole number from 1"),
        ("batch_size: 2.5", 'not "2.5"'),
        ("learning_rate: fast", "learning_rate must be a number"),
        ("shuffle: maybe", "true or false"),
        ("optim: adamx", 'there is no plugin "adamx" (did you mean "adam'),
        ("optim: mixup", "it has no optimizer table"),
        ("optim: {sgd: {nesterov: true}}", "nesterov needs a momentum"),
        ("hooks: [{mixup: {alhpa: 1}}]", 'mixup has no option "alhpa" (did you mean "alpha"?)'),
        ("hooks: [{mixup: {alpha: -1}}]", "alpha must be a number from 0"),
        ("hooks: [metric, metric]", "listed twice"),
        ("hooks: metric", "must be a list"),
        ("eval_dataset: {type: text, path: absent.txt, seq_len: 8}", "absent.txt does not exist"),
        ("eval_dataset: {type: text, path: input.txt}", 'needs "seq_len"'),
        ("eval_dataset: {type: text, path: input.txt, seq_len: 999}", "one window needs seq_len + 1"),
        ("eval_fraction: 0.001", "leaves none to evaluate on"),
        ("device: abacus", 'no device "abacus"'),
        ("model: {}", '"model" is given twice'),
        ("\tseed: 1", "does not allow a tab here"),
    ],
)
def test_a_wrong_line_of_a_run_file_is_named(tmp_path, line, words):
    (tmp_path / "input.txt").write_text("some text " * 9)
    (tmp_path / "run.yaml").write_text(VALID + line + "\n")
    done = host("train", "run.yaml", cwd=tmp_path)
    assert done.returncode == 2
    assert "run.yaml:3: " in done.stderr and words in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "give a command"),
        (["trian"], 'did you mean "train"'),
        (["train"], "train needs RUN.yaml"),
        (["train", "absent.yaml"], "absent.yaml"),
        (["train", "a", "--overwirte"], 'did you mean "--overwrite"'),
        (["eval", "a", "--overwrite"], "eval does not take --overwrite"),
        (["--plugins", "--plugin-dir", "/absent"], "is not a folder"),
        (["selftest", "--device", "abacus"], 'no device "abacus"'),
    ],
)
def test_a_wrong_command_line_is_explained(arguments, words):
    done = host(*arguments)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


def test_a_wrong_override_names_its_flag(work):
    assert "--set seed=x: seed must be" in work.refusal(text_run(work), "--set", "seed=x")
    assert "--hook metric:skp=1: metric has no option" in work.refusal(text_run(work), "--hook", "metric:skp=1")
    assert "--no-hook progres: there is no such hook" in work.refusal(text_run(work), "--no-hook", "progres")


@pytest.mark.parametrize("field", ["input_ids", "labels"])
@pytest.mark.parametrize("value", [23, -1, 2**40])
def test_a_wrong_token_id_is_named_with_its_sample_and_position(work, field, value):
    fields = {"input_ids": ids(), "labels": ids()}
    fields[field][7, 4] = value
    settings = text_run(work, fields)
    assert f"{value} ({settings['train_dataset']['path']}: {field}, sample 7, position 4)" in work.refusal(settings)


def test_data_that_does_not_fit_the_model_is_refused(work):
    assert "label 4 (" in work.refusal(image_run(work, model=VIT | {"num_labels": 3}))
    assert "2 x 9 x 9, not 2 x 6 x 6" in work.refusal(image_run(work, model=VIT | {"image_size": 9}))
    assert "n_positions (8), but T is 9" in work.refusal(text_run(work, model=GPT2 | {"n_positions": 8}))
    assert 'no field "input_ids" (it has pixel_values, labels)' in work.refusal(text_run(work, images()))
    assert "not a multiple of n_head" in work.refusal(text_run(work, model=GPT2 | {"n_head": 3}))
    left_padded = {"input_ids": ids(1, 3), "attention_mask": np.array([[0, 1, 1]])}
    assert "padding must be on the right" in work.refusal(text_run(work, left_padded))


def edit_weights(change):
    def edit(folder):
        weights = arrays.load(folder / "model.safetensors")
        change(weights)
        arrays.save(folder / "model.safetensors", weights)

    return edit


def edit_config(**changes):
    return lambda folder: (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | changes)
    )


DAMAGE = {
    "lack transformer.ln_f.bias": edit_weights(lambda weights: weights.pop("transformer.ln_f.bias")),
    "the config calls for floats [23, 28]": edit_config(n_embd=28),
    "add_cross_attention is not implemented": edit_config(add_cross_attention=True),
    'there is no plugin "t5"': edit_config(model_type="t5"),
    "truncated": lambda folder: (folder / "model.safetensors").write_bytes(
        (folder / "model.safetensors").read_bytes()[:-9]
    ),
    "only as a pickle": lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"),
    "config.json:1:": lambda folder: (folder / "config.json").write_text("{"),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_a_wrong_model_folder_is_explained(work, words):
    folder = work.train(text_run(work, max_steps=0)).output / "model"
    DAMAGE[words](folder)
    assert words in work.refusal(text_run(work, model={"path": str(folder)}))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"rope_scaling": {"rope_type": "proportional"}}, 'llama3|yarn|longrope, not "proportional"'),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 4}}, "needs original_max_position_embeddings"),
        ({"rope_theta": 10, "rope_parameters": {"rope_theta": 20}}, "differ; set both"),
        ({"num_key_value_heads": 3}, "not a multiple of num_key_value_heads"),
        ({"head_dim": 5}, "needs pairs"),
        ({"model_type": "gemma"}, 'no plugin "gemma"'),
    ],
)
def test_a_llama_that_is_not_implemented_is_refused_by_name(work, changes, words):
    assert words in work.refusal(text_run(work, model=LLAMA | changes))
