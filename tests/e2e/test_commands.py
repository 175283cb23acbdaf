"""plan, export, generate and bench; the library; and the bundle."""

import json
import platform
import re
import subprocess
import tarfile

import numpy as np
import pytest

from support import arrays, ranks
from support.compare import assert_same_run, assert_same_weights
from support.emulator import FOLDER, MODULE, emulated, needs_toolkit
from support.examples import example_plugins
from support.plugins import once
from support.samples import GPT2, LLAMA, VIT, ids, text_run
from support.skips import Cause, skip
from support.tenter import BUILD, ROOT, TEST_PLUGINS, host, peak_mib
from support.text import FROM_DATA, letters

WIDE = {
    "gpt2": (GPT2 | {"n_embd": 384, "n_head": 6, "vocab_size": 20000}, {"classes": 20000, "seq_len": 128}),
    "llama": (
        LLAMA | {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 4},
        {"classes": 23, "seq_len": 128},
    ),
    "vit": (VIT | {"hidden_size": 384, "intermediate_size": 1536, "patch_size": 8}, {"classes": 5, "image_size": 96}),
}


def output_of(*arguments, **options):
    done = host(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_plan_shows_hooks_steps_and_a_sample_and_has_no_effect(work, tmp_path):
    chat = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}
    (tmp_path / "chats.jsonl").write_text(f"{json.dumps(chat)}\n" * 5)
    hooks = ["metric", {"meddler": {"export_folder": "x"}}, "tensorboard", "trace", "report"]
    data = {"type": "jsonl", "path": "chats.jsonl"}
    settings = text_run(
        work, model=FROM_DATA, tokenizer=str(letters(work)), train_dataset=data, micro_batch_size=2, hooks=hooks
    )
    shown = output_of("plan", work.run_file(settings), "--plugin-dir", TEST_PLUGINS)
    assert re.search(r"^before_criterion +metric, meddler\nafter_criterion +meddler, metric$", shown, re.MULTILINE)
    assert "F0 B0 F1 B1 F2 B2" in shown and "learning_rate: 0.1" in shown
    assert "<|im_start|>assistant\n[[Hello<|im_end|>]]" in shown
    assert not (tmp_path / "out").exists()


@once
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gpt2", {"mixed_precision": {"bf16": True}}),
        ("gpt2", {"hooks": ["ema", {"freeze": {"patterns": "*.h.*"}}]}),
        ("llama", {"gradient_checkpointing": True}),
        ("vit", {"micro_batch_size": 4, "optim": "sgd"}),
    ],
    ids=str,
)
def test_plans_memory_is_within_15_percent_of_the_runs_peak(work, name, changes):
    model, data = WIDE[name]
    settings = {"model": model, "train_dataset": {"type": "synthetic"} | data, "max_steps": 2, "device": "cpu"}
    run_file = work.run_file(settings | changes)
    shown = output_of("plan", run_file, env={"OMP_NUM_THREADS": "2"})
    planned = float(re.search(r"^peak +([\d.]+) MiB", shown, re.MULTILINE)[1])
    assert planned == pytest.approx(peak_mib(work, settings | changes), rel=0.15)


@needs_toolkit
def test_auto_takes_micro_batches_that_fit_and_keeps_them_on_resume(work):
    data = {"type": "synthetic", "classes": 23, "seq_len": 128}
    settings = text_run(
        work, model=GPT2 | {"n_embd": 256}, train_dataset=data, batch_size=256, max_steps=1, output_dir=str(work.path())
    )
    run = work.train(settings, env=emulated(mib=256, dry=1))
    size = int(re.search(r"micro-batches of up to (\d+)", run.stderr)[1])
    too_large = settings | {"micro_batch_size": 2 * size, "batch_size": 2 * size, "output_dir": str(work.path())}
    assert "out of memory" in work.train(too_large, status=1, env=emulated(mib=256, dry=1)).stderr
    work.train(settings | {"max_steps": 2}, "--resume", env=emulated(mib=4096, dry=1))
    record = json.loads((run.output / "checkpoints/step-2/checkpoint.json").read_text())
    assert record["progress"]["micro_batch_elements"] == size * 128


@once
@pytest.mark.parametrize("limit", ["as", "data"])
def test_auto_keeps_within_a_ulimit(work, limit):
    data = {"type": "synthetic", "classes": 23, "seq_len": 128}
    model = GPT2 | {"n_embd": 16, "n_inner": 8192}
    settings = text_run(work, model=model, train_dataset=data, batch_size=64, max_steps=1, device="cpu")
    limited = {"launcher": ["prlimit", f"--{limit}={640 << 20}"], "env": {"OMP_NUM_THREADS": "2"}}
    assert "micro-batches of up to" in work.train(settings, **limited).stderr
    assert "memory" in work.train(settings | {"micro_batch_size": 64}, status=1, **limited).stderr


@once
@pytest.mark.parametrize("hook", ["z-loss", {"meddler": {"z_loss": 0.01}}], ids=["counted", "estimated"])
def test_auto_leaves_room_for_a_hook_that_uses_ops_on_the_logits(work, hook):
    data = {"type": "synthetic", "classes": 20000, "seq_len": 128}
    model = GPT2 | {"vocab_size": 20000}
    settings = text_run(work, model=model, train_dataset=data, batch_size=64, max_steps=1, device="cpu", hooks=[hook])
    settings["plugin_dirs"] = [str(example_plugins())]
    limited = {"launcher": ["prlimit", f"--data={640 << 20}"], "env": {"OMP_NUM_THREADS": "2"}}
    assert "micro-batches of up to" not in work.train(settings | {"hooks": ["metric"]}, **limited).stderr
    assert "micro-batches of up to" in work.train(settings, **limited).stderr
    assert "memory" in work.train(settings | {"micro_batch_size": 64}, status=1, **limited).stderr


@once
def test_auto_does_not_say_that_a_run_fits_when_one_sample_does_not(work):
    data = {"type": "synthetic", "classes": 23, "seq_len": 2048}
    model = GPT2 | {"n_embd": 16, "n_inner": 32768, "n_positions": 2048}
    settings = text_run(work, model=model, train_dataset=data, batch_size=4, max_steps=1, device="cpu")
    run = work.train(settings, launcher=["prlimit", f"--data={400 << 20}"], env={"OMP_NUM_THREADS": "2"}, status=1)
    assert "samples fit" not in run.stderr and "even one sample" in run.stderr


@once
@ranks.needs_mpi
def test_ranks_do_not_share_a_ulimit(work):
    data = {"type": "synthetic", "classes": 23, "seq_len": 128}
    model = GPT2 | {"n_embd": 16, "n_inner": 8192}
    settings = text_run(work, model=model, train_dataset=data, batch_size=128, max_steps=1, device="cpu")
    launcher = [*ranks.mpirun(2), "prlimit", f"--data={640 << 20}"]
    run = work.train(settings | ranks.layout(data=2), launcher=launcher, env={"OMP_NUM_THREADS": "1"})
    assert float(re.search(r"samples fit in ([\d.]+) GiB", run.stderr)[1]) > 640 / 1024 / 2


def test_measuring_for_auto_leaves_no_trace(work):
    settings = text_run(
        work, model=LLAMA | {"attention_dropout": 0.1}, mixed_precision={"bf16": True}, hooks=["metric"]
    )
    assert_same_run(work.train(settings), work.train(settings | {"micro_batch_size": 5}), tolerance=0)


def test_auto_accepts_a_batch_that_the_model_takes_only_once_it_is_split(work):
    fields = {"input_ids": ids(5, 200), "attention_mask": np.tile(np.arange(200) < 9, (5, 1)).astype(np.int64)}
    assert_same_run(work.train(text_run(work, fields)), work.train(text_run(work, fields, micro_batch_size=5)), 0)


def test_export_gives_a_checkpoints_model_in_the_type_asked_for(work):
    run = work.train(text_run(work, save_steps=2))
    output_of("export", run.output / "checkpoints/step-2", work.folder / "early/")
    assert_same_weights(
        arrays.load(work.folder / "early/model.safetensors"),
        work.train(text_run(work, max_steps=2)).weights(),
        tolerance=0,
    )
    output_of("export", run.output, work.folder / "half", "--dtype", "fp16")
    half = arrays.load(work.folder / "half/model.safetensors")
    assert all(np.array_equal(half[name], values.astype(np.float16)) for name, values in run.weights().items())
    assert json.loads((work.folder / "half/config.json").read_text()) == run.config() | {
        "dtype": "float16",
        "torch_dtype": "float16",
    }
    assert sorted(path.name for path in (work.folder / "half").iterdir()) == ["config.json", "model.safetensors"]


def test_export_refuses_what_would_lose_something(work):
    run = work.train(text_run(work, max_steps=1), "--hook=meddler:fill=1e5")
    checkpoint, new = run.output / "checkpoints/step-1", work.path()
    for arguments, words in [
        ((checkpoint, run.output), "is not empty"),
        ((checkpoint, new, "--dtype=fp16"), "beyond the range of fp16"),
        ((checkpoint, new, "--dtype=int8"), "must be fp32, bf16 or fp16"),
        ((work.folder, new), "is not a checkpoint"),
    ]:
        done = host("export", *arguments)
        assert done.returncode == 2 and words in done.stderr
    assert not list(work.folder.glob(f"{new.name}*"))


def test_a_new_model_replaces_the_old_ones_files_and_a_failed_run_leaves_none(work):
    settings = text_run(work, output_dir=str(work.path()))
    model = work.train(settings, "--hook=meddler:export_folder=first").output / "model"
    (model / "mine").write_text("")
    work.train(settings, "--overwrite", "--hook=meddler:export_folder=second")
    assert sorted(path.name for path in model.iterdir()) == ["config.json", "mine", "model.safetensors", "second"]
    assert "which it would replace" in work.refusal(settings | {"model": {"path": str(model)}}, "--overwrite")
    work.train(settings, "--overwrite", "--hook=meddler:poison_gradients=true", status=1)
    assert [path.name for path in model.iterdir()] == ["mine"]


def test_tied_weights_load_under_either_name_and_must_agree(work):
    first = work.train(text_run(work))
    weights, folder = first.weights(), first.output / "model"
    settings = {"model": {"path": str(folder)}, "eval_dataset": work.dataset(input_ids=ids())}
    loss = work.evaluate(settings)["loss"]
    table = weights.pop("transformer.wte.weight")
    arrays.save(folder / "model.safetensors", weights | {"lm_head.weight": table})
    assert work.evaluate(settings)["loss"] == loss
    arrays.save(folder / "model.safetensors", weights | {"lm_head.weight": table + 1, "transformer.wte.weight": table})
    assert "tie_word_embeddings: false" in host("eval", work.run_file(settings)).stderr


@pytest.mark.parametrize(
    "model",
    [FROM_DATA | {"n_positions": 16}, LLAMA | {"vocab_size": None, "max_position_embeddings": 16}],
    ids=["gpt2", "llama"],
)
def test_generate_continues_what_the_model_has_learnt_beyond_its_context(work, tmp_path, model):
    (tmp_path / "text").write_text("it's a héros! " * 200)
    data = {"type": "text", "path": str(tmp_path / "text"), "seq_len": 15}
    settings = text_run(
        work,
        model=model,
        tokenizer="chars",
        train_dataset=data,
        optim="adamw",
        learning_rate=0.02,
        max_steps=150,
        shuffle=True,
    )
    folder = work.train(settings).output / "model"
    assert output_of("generate", folder, "--prompt", "it's a", "--max-tokens=22") == " héros! it's a héros! \n"
    drawn = [output_of("generate", folder, "--prompt=it", "--temperature=9", f"--seed={seed}") for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]
    assert (
        output_of("generate", folder, "--prompt=it's a", "--temperature=9", "--top-p=0", "--max-tokens=6") == " héros\n"
    )


@once
def test_bench_counts_a_steps_arithmetic():
    shown = output_of("bench", "char", "--device=cpu", "--set=model.n_layer=1", "--set=batch_size=100")
    gflop = sum(map(float, re.findall(r"^matmul\w* +\d+ +[\d.]+ +([\d.]+)", shown, re.MULTILINE)))
    assert gflop == pytest.approx(6 * 100 * 64 * (12 * 128 * 128 + 65 * 128) / 1e9, abs=0.1)  # two rounded rows
    assert re.search(r"^step .* of peak", shown, re.MULTILINE)


def test_bench_meters_onednns_products_with_their_epilogues():
    small = ("bench", "char", "--set=model.n_layer=1", "--set=batch_size=2")
    done = host(*small, "--device=cpu:onednn", env={"MALLOC_PERTURB_": "165"})
    if 'there is no device "cpu:onednn"' in done.stderr:
        skip(Cause.NO_ONEDNN)
    assert done.returncode == 0, done.stderr
    calls = re.compile(r"^(matmul|map) +(\d+) ", re.MULTILINE)
    assert dict(calls.findall(done.stdout)) == dict(calls.findall(output_of(*small, "--device=cpu:generic"))) != {}


@once
def test_the_example_program_trains_with_its_own_callback_and_then_evaluates(tmp_path):
    done = host(ROOT / "docs/hooks.md", tmp_path / "out", program=BUILD / "examples/embed")
    assert done.returncode == 0, done.stderr
    step = int(re.match(r"the loss fell to 3 at step (\d+)", done.stdout)[1])
    last_logged = json.loads((tmp_path / "out/metrics.jsonl").read_text().splitlines()[-1])
    evaluated = json.loads(done.stdout.splitlines()[1])
    assert (evaluated["step"], evaluated["loss"]) == (step, last_logged["loss"])
    assert "stop-at-goal" not in (tmp_path / "out/run.yaml").read_text()
    assert "does not exist" in host(tmp_path / "none", tmp_path / "other", program=BUILD / "examples/embed").stderr


@once
def test_the_bundle_is_small_and_runs_elsewhere_on_its_own_libraries(tmp_path):
    made = subprocess.run(
        [ROOT / "tools/bundle", tmp_path / "bundle.tar.gz"], check=True, capture_output=True, text=True
    )
    # One that is made on Debian 12, with glibc 2.36, runs on Ubuntu 22.04, with 2.35 and the same C++ runtime.
    glibc, cpp = map(int, re.search(r"needs GLIBC_2\.(\d+) and (?:GLIBCXX_3\.4\.(\d+))?", made.stderr).groups(0))
    assert (glibc <= 35 and cpp <= 30) or int(platform.libc_ver()[1].split(".")[1]) > 36
    assert (tmp_path / "bundle.tar.gz").stat().st_size < 40e6
    with tarfile.open(tmp_path / "bundle.tar.gz") as archive:
        archive.extractall(tmp_path / "a place")
    root = tmp_path / "a place/tenter"
    listed = json.loads(output_of("--plugins", "--json", program=root / "host"))
    assert len(listed) == len(list(BUILD.glob("plugins/*.so")))
    assert all(plugin["error"] is None and plugin["path"].startswith(str(root)) for plugin in listed)
    files = [file for file in root.glob("**/*.so*") if file.name != "libtenter-mpi.so"] + [root / "libexec/tenter/host"]
    found = subprocess.check_output(["ldd", *files], env={"LD_LIBRARY_PATH": root / "bundled"}, text=True)
    outside = {name for name, path in re.findall(r"(\S+) => (.*)", found) if not path.startswith(str(root))}
    usual = r"lib(c|m|dl|rt|pthread|mvec|gcc_s|stdc\+\+)\.so|libcu|libnccl|libnvrtc"
    assert [name for name in outside if not re.match(usual, name)] == []
    assert "there are machine" in host("--report", tmp_path / "report", "none", program=root / "first-hour").stderr
    if (FOLDER / MODULE).exists():
        assert list(root.glob(f"lib*/**/tenter/modules/{MODULE}"))
        assert "1 passed" in output_of(
            "selftest", "--device=cuda", "--quick", "--op=sgd", program=root / "host", env=emulated()
        )
