"""Plugins that were built for ABI 1.0, or are built today, run in a host whose structs have all grown."""

import re

import pytest

from support import grown_host
from support.compare import assert_same_run
from support.plugins import ALL_TEMPLATES, KINDS_OF_1_0, KINDS_OF_1_1, compile_plugin, from_template, once
from support.preferences import grpo_run
from support.samples import LLAMA, RESNET, image_run, images, text_run
from support.tenter import BUILD, ROOT, Run, host
from support.text import chat, jsonl_run, letters

pytestmark = once
FROZEN = ROOT / "tests/abi/frozen/1.0"

RUNS = {
    "templates": lambda work: ALL_TEMPLATES,
    "gpt2": text_run,
    "llama": lambda work: text_run(work, model=LLAMA, gradient_checkpointing=True),
    "vit": image_run,
    "outsider": lambda work: jsonl_run(work, letters(work), [chat("a", "b")], {"optim": "outsider", "max_steps": 3}),
    "grpo": lambda work: grpo_run(
        work, hooks=["my-sampler", "my-reward"], optim={"adamw-8bit": {"min_8bit_size": 100}}, max_steps=2
    ),
    "resnet": lambda work: image_run(work, images(4, side=21), model=RESNET, hooks=["my-extend"], max_steps=1),
}
# Between them, these fill the structs that ABI 1.1 added.
SHIPPED = ["grpo", "jsonl", "adamw-8bit", "resnet"]
# Each struct that plugins fill, and a run in which one does.
FILLED = {f"tn_{kind}_table": "templates" for kind in KINDS_OF_1_0} | {
    "tn_plugin": "templates",
    "tn_option": "templates",
    "tn_parameter_spec": "vit",
    "tn_attention": "llama",
    "tn_own_op": "outsider",
    "tn_chat": "outsider",
    "tn_prompt": "grpo",
    "tn_quantized": "grpo",
    "tn_windows": "resnet",
}


def old_plugins(folder, *flags):
    for kind in KINDS_OF_1_0:
        from_template(kind, folder, *flags, headers=FROZEN)
    for source in [*FROZEN.glob("plugins/*.c"), ROOT / "tests/abi/outsider.c"]:
        compile_plugin(source, folder / f"{source.stem}.so", *flags, "-lm", headers=FROZEN)
    return folder


def newer_plugins(folder, *flags):
    for kind in KINDS_OF_1_1:
        from_template(kind, folder, *flags, headers=FROZEN.with_name("1.1"))
    for name in SHIPPED:
        first, *others = ROOT.glob(f"plugins/{name}/*.c")
        compile_plugin(first, folder / f"{name}.so", *others, *flags, "-D_GNU_SOURCE", "-lm")
    return folder


def plugins_by_run(factory, *flags):
    """Two folders, since the host probes every plugin in a run's folder, and each of ASan's reports is slow."""
    old, newer = old_plugins(factory.mktemp("old"), *flags), newer_plugins(factory.mktemp("newer"), *flags)
    return {name: newer if name in ("grpo", "resnet") else old for name in RUNS}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return plugins_by_run(tmp_path_factory)


@pytest.fixture(scope="module")
def train_grown(tmp_path_factory):
    program = grown_host.build(tmp_path_factory.mktemp("host"))
    sanitized = plugins_by_run(tmp_path_factory, "-fsanitize=address")

    def train(work, name, settings, **environment):
        """Gives the ending, and ASan's reports from any process."""
        file = work.run_file({"logging_steps": 1} | settings)
        environment["ASAN_OPTIONS"] = f"detect_leaks=0:log_path={work.folder}/asan"
        folders = ["--plugin-dir", sanitized[name], "--plugin-dir", BUILD / "plugins"]
        done = host("train", file, *folders, program=program, env=environment)
        return done, "".join(log.read_text() for log in work.folder.glob("asan.*"))

    return train


@pytest.mark.parametrize("name", RUNS)
def test_old_plugins_give_the_same_bits_in_a_grown_host(work, plain, train_grown, name):
    settings, output = RUNS[name](work), work.path("-out")
    done, reports = train_grown(work, name, settings | {"output_dir": str(output)})
    assert (done.returncode, reports) == (0, ""), done.stderr + reports
    grown, today = Run(output, 0, done.stdout, done.stderr), work.train(settings, "--plugin-dir", plain[name])
    assert_same_run(grown, today, tolerance=0)
    if name == "outsider":
        assert grown.column("chat_tokens") == today.column("chat_tokens") and min(today.column("chat_tokens")) > 0
    elif name in ("gpt2", "llama", "vit"):
        assert_same_run(today, work.train(settings))  # with the model as it ships now


@pytest.mark.parametrize("struct", FILLED)
def test_a_host_that_ignores_the_size_of_a_struct_is_caught(work, train_grown, struct):
    settings = RUNS[FILLED[struct]](work) | {"output_dir": str(work.path("-out"))}
    done, reports = train_grown(work, FILLED[struct], settings, **grown_host.forgetting(struct))
    assert done.returncode != 0 and re.search("buffer-(over|under)flow", reports), done.stderr + reports
    assert "tn_copy_by_size" in reports, reports
