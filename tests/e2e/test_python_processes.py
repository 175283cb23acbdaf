"""Python in processes of its own: signals, ranks, and the `python` plugin under the host program."""

import json
import os
import shutil
import signal
import sys

import pytest

from support.plugins import entries, once
from support.python import (
    EXAMPLES,
    PACKAGE,
    assert_example_gives_the_hosts_losses,
    assert_identical,
    script,
    source_file,
)
from support.ranks import assert_same_lines, layout, mpirun, needs_mpi
from support.samples import image_run, text_run
from support.tenter import BUILD, host

# Python is never finalized under the host, so LeakSanitizer would report its memory.
NO_LEAK_CHECK = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0"}


def python(file, **options):
    return {"python": {"file": str(file)} | options}


@once
def test_the_example_gives_the_hosts_losses(work):
    assert_example_gives_the_hosts_losses(work, sys.executable, env={"PYTHONPATH": str(PACKAGE)})


@once
def test_importing_the_package_loads_neither_numpy_nor_the_library(work):
    text = "import sys; print('numpy' in sys.modules, 'libtenter' in open('/proc/self/maps').read())"
    assert script(work, text, {}).stdout == "False False\n"


SIGNALLER = """
class Signaller(Callback):
    def after_backward(self, trainer):
        if trainer.state.step == 2:
            os.kill(os.getpid(), signal.{})
"""


@once
def test_ctrl_c_saves_and_raises_and_the_run_resumes(work):
    text = """
signal.signal(signal.SIGINT, signal.default_int_handler)
trainer = Trainer(args=args, callbacks=[Signaller()])
try:
    trainer.train()
except KeyboardInterrupt:
    print(os.listdir(args.output_dir + "/checkpoints"), signal.getsignal(signal.SIGINT) is signal.default_int_handler)
trainer.train(resume=True)
"""
    run = script(work, SIGNALLER.format("SIGINT") + text, text_run(work))
    assert run.stdout == "['step-2'] True\n"
    assert_identical(run, work.train(text_run(work)))


FORKER = """
import multiprocessing, tenter, time
class Forker(tenter.Callback):
    def on_train_start(self):
        context = multiprocessing.get_context("fork")
        ready = context.Event()
        (child := context.Process(target=lambda: ready.set() or time.sleep(20))).start()
        ready.wait(), child.terminate(), child.join()
        print(child.exitcode)
"""


@once
def test_sigterm_saves_and_exits_but_still_ends_a_process_that_a_hook_forks(work):
    text = SIGNALLER.format("SIGTERM") + FORKER + "Trainer(args=args, callbacks=[Signaller(), Forker()]).train()"
    run = script(work, text, text_run(work), status=128 + signal.SIGTERM)
    assert (run.checkpoints(), run.stdout) == (["step-2"], "-15\n")
    assert work.train(text_run(work, hooks=[python(source_file(work, FORKER))])).stdout == "-15\n"


@once
def test_a_second_ctrl_c_ends_a_stuck_hook_and_one_ends_an_evaluation(work):
    text = """
import time
signal.signal(signal.SIGINT, signal.default_int_handler)
class Stuck(Callback):
    def before_forward(self):
        for _ in range(100):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.3)
        print("it went on")
for verb in ("train", "eval"):
    try:
        getattr(Trainer(args=args, callbacks=[Stuck()]), verb)()
    except KeyboardInterrupt:
        print(verb)
"""
    assert script(work, text, text_run(work, eval_fraction=0.2)).stdout == "train\neval\n"


@once
@needs_mpi
def test_under_mpirun_it_trains_as_the_host_does_with_callbacks_on_their_ranks(work):
    text = """
class Second(Callback):
    ranks = [1]
    def on_train_end(self, trainer):
        print("rank", trainer.state.world.rank)
class Adder(Callback):
    def on_train_end(self, trainer, model):
        assert trainer.reduce([trainer.state.world.rank + 1]) == [3] and model.parameters()[0].data.numpy().any()
for overwrite in (False, True):
    Trainer(args=args, callbacks=[Second(), Adder()]).train(overwrite=overwrite)
"""
    settings = text_run(work) | layout(tensor=2)
    run = script(work, text, settings, launcher=mpirun(2))
    assert run.stdout == "rank 1\n" * 2
    assert_identical(run, work.train(settings, launcher=mpirun(2)))


@once
@needs_mpi
def test_an_exception_on_one_rank_ends_the_others(work):
    text = """
class Failing(Callback):
    ranks = 1
    def after_forward(self):
        return 1 / 0
Trainer(args=args, callbacks=[Failing()]).train()
"""
    stderr = script(work, text, text_run(work, collective_timeout=600), status=1, launcher=mpirun(2)).stderr
    assert "return 1 / 0" in stderr and "rank 1: plugin Failing, in after_forward, at step 1" in stderr


def test_the_plugin_runs_the_same_classes_and_functions(work):
    settings = image_run(work, eval_fraction=0.2)
    hooks = [python(EXAMPLES / "mixup.py"), python(EXAMPLES / "metric.py", id="second")]
    ours = work.train(settings | {"hooks": hooks}, env=NO_LEAK_CHECK)
    assert_identical(ours, work.train(settings | {"hooks": ["mixup", "metric"]}))
    assert entries("python")[0]["error"] is None


WRITER = """
import atexit, numpy, tenter
kept = []
atexit.register(lambda: print("kept", all((array == copy).all() for array, copy in kept), len(kept)))
class Base(tenter.Callback):
    def __init__(self, path, every):
        self.file, self.every = open(path, "a"), every
    def after_forward(self, outputs, trainer):
        kept.append((array := numpy.from_dlpack(outputs), array.copy()))
        if trainer.state.step % self.every == 0:
            self.file.write(f"{type(self).__name__} {trainer.state.step} {trainer.state.world.rank}\\n")
class Writer(Base): pass
"""


def test_it_makes_the_files_classes_with_arguments_and_closes_what_they_leave_open(work):
    notes, file = work.path(), source_file(work, WRITER)
    hook = python(file, arguments={"path": str(notes), "every": 2}, interpreter=sys.executable)
    assert work.train(text_run(work, hooks=[hook]), env=NO_LEAK_CHECK).stdout == "kept True 4\n"
    assert notes.read_text() == "Writer 2 0\nWriter 4 0\n"


@once
@needs_mpi
def test_its_ranks_limit_the_classes(work):
    notes, file = work.path(), source_file(work, WRITER)
    hook = python(file, arguments={"path": str(notes), "every": 4}, classes="Base", ranks=1)
    assert_same_lines(work.train(text_run(work, hooks=[hook]), launcher=mpirun(2)), work.train(text_run(work)))
    assert notes.read_text() == "Base 4 1\n"


@once
@pytest.mark.parametrize(
    ("text", "options", "status", "messages"),
    [
        ("class A(Callback):\n def on_log(self): 1 / 0", {}, 1, ["line 3", "plugin A, in on_log, at step 1: ZeroDiv"]),
        ("def (", {}, 2, ["line 2", "SyntaxError"]),
        ("", {}, 2, ["has no subclass of Callback"]),
        ("", {"interpreter": "/bin/true"}, 2, ["/bin/true is not Python 3.10 or later with NumPy"]),
    ],
)
def test_its_failures_are_named(work, text, options, status, messages):
    file = source_file(work, f"from tenter import Callback\n{text}\n")
    stderr = work.train(text_run(work, hooks=[python(file, **options)]), status=status).stderr
    assert all(message in stderr for message in messages), stderr


@once
def test_no_model_folder_or_checkpoint_makes_it_run_code_and_nothing_links_to_python(work):
    trace, harmless = work.path(), source_file(work, "import tenter\nclass A(tenter.Callback): pass\n")
    first = work.train(text_run(work, hooks=[python(harmless)]))
    folder = shutil.copytree(first.output / "model", work.path())
    for name in ("hooks", "sitecustomize", "numpy", "tenter", "sysconfig", "linecache", "json"):
        (folder / f"{name}.py").write_text(f"open({str(trace)!r}, 'w')")
    hook = python(folder / "hooks.py")
    (folder / "run.yaml").write_text(json.dumps({"hooks": [hook]}))
    config = first.config() | {"auto_map": {"AutoModel": "hooks.Model"}, "hooks": [hook]}
    (folder / "config.json").write_text(json.dumps(config))
    work.train(text_run(work, model={"path": str(folder)}, hooks=[python(harmless)]), cwd=folder)
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "python"} | hook["python"]))
    work.refusal(text_run(work, model={"path": str(folder)}))
    harmless.write_text((folder / "hooks.py").read_text())
    assert host("export", first.output, work.path()).returncode == 0
    work.train(text_run(work, output_dir=str(first.output), max_steps=5), "--resume")
    assert not trace.exists()
    files = [BUILD / "host/libtenter.so", *BUILD.glob("plugins/*.so")]
    assert "libpython" not in host("--dynamic", *files, program="readelf").stdout
