"""pipegoose's Trainer, over libtenter."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from . import _abi, _transformers
from ._call import Error, thread
from ._callback import Callback
from ._context import Context, State
from ._core import Core
from ._functions import DataProcessFunction, RewardFunction, all_callbacks
from ._inputs import Inputs, is_path
from ._signals import Signals, exception_for


class TrainingArguments:
    """Any keys of a run file, as keywords or in `config`, which is a dict or a run file's path. Keywords win.

    They are attributes too. The core checks them when the run starts.
    """

    def __init__(
        self,
        output_dir: str | os.PathLike[str] | None = None,  # first, as in transformers
        *,
        config: Mapping[str, Any] | str | os.PathLike[str] | None = None,
        **settings: Any,
    ) -> None:
        vars(self).update({"config": config} if is_path(config) else config or {}, **settings)  # type: ignore[arg-type]
        if output_dir is not None:
            vars(self)["output_dir"] = output_dir

    def __getattr__(self, key: str) -> Any:
        raise AttributeError(f"{key} is not set; inside a hook, trainer.setting({key!r}) gives its default too")

    def __setattr__(self, key: str, value: Any) -> None:
        if thread.call:
            raise Error(f"a run reads its arguments only when it starts, so a hook cannot change {key}")
        vars(self)[key] = value

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __repr__(self) -> str:
        return f"TrainingArguments({', '.join(f'{key}={value!r}' for key, value in vars(self).items())})"


class Trainer(Context):
    """Trains and evaluates a model. Each part may be given here or in `args`, and docs/python.md lists their forms."""

    _core: Core | None = None

    def __init__(
        self,
        model: Any = None,
        args: TrainingArguments | None = None,
        *,
        tokenizer: Any = None,
        processing_class: Any = None,  # transformers' name for it
        train_dataset: Any = None,
        eval_dataset: Any = None,
        callbacks: Iterable[Callback] | None = None,
        data_process_func: DataProcessFunction | None = None,
        reward_funcs: RewardFunction | Iterable[RewardFunction] | None = None,
        **foreign: None,  # transformers' other arguments, only to say what takes their place
    ) -> None:
        _transformers.check_arguments(foreign)
        if not isinstance(args, TrainingArguments | None):
            raise TypeError(
                f"args must be a tenter.TrainingArguments, not {type(args).__module__}.{type(args).__name__}"
            )
        self.model, self.args = model, args or TrainingArguments()
        self.tokenizer = processing_class if tokenizer is None else tokenizer
        self.train_dataset, self.eval_dataset = train_dataset, eval_dataset
        self.callbacks = all_callbacks(callbacks or (), data_process_func, reward_funcs or ())
        self._start: list[tuple[str, Any]] = []  # the settings of the model that the last training started from
        self._product: Path | None = None  # the folder that it exported, or its checkpoint if it was interrupted
        self._evaluates: object = None  # what the open core's evaluation depends on
        self._running = False

    def train(
        self, *, resume: bool = False, overwrite: bool = False, resume_from_checkpoint: bool | None = None
    ) -> None:
        """`resume` and `overwrite` are the program's flags, and the last is transformers' name for the first.

        On Ctrl-C it finishes the step, saves a checkpoint, and raises KeyboardInterrupt.
        """
        if is_path(resume_from_checkpoint) or is_path(resume):
            raise TypeError("a run resumes from the newest checkpoint in its output_dir; pass resume=True")
        resume, overwrite = bool(resume or resume_from_checkpoint), bool(overwrite)
        with self._turn():
            self.close()
            core, inputs = self._open(training=True)
            if not (resume and self._start and self._is_in_memory()):  # which may hold the trained weights by now
                self._start = [] if self.model is None else list(inputs.model(self.model))
            self._configure(inputs, self._start, self.eval_dataset)
            self._product = None
            with self._signals.deferred(training=True):
                number = core.train(_abi.TN_RESUME * resume | _abi.TN_OVERWRITE * overwrite)
                if not number:
                    self._finish(inputs, overwrite)
                else:
                    self._note_state()
                    saved = core.output_dir() / f"checkpoints/step-{self.state.step}"
                    self._product = saved if saved.is_dir() else None
            if number:  # another rank's
                raise exception_for(number)

    def eval(self, eval_dataset: Any = None) -> dict[str, Any]:
        """The figures of an evaluation, as in metrics.jsonl. With several sets, those of each by its name."""
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        with self._turn():
            if self._core and self._evaluates != self._evaluation(Inputs(self._core.output_dir()), dataset):
                self.close()
            core = self._core
            if core is None:
                core, inputs = self._open(training=False)
                model = [] if self.model is None or self._product else list(inputs.model(self.model))
                self._configure(inputs, [("model.path", self._product)] if self._product else model, dataset)
            with self._signals.deferred(training=False):
                lines = core.evaluate()
            if not self._product:  # the settings or the model may change before the next
                self.close()
        return {line["dataset"]: line for line in lines} if "dataset" in lines[0] else lines[0]

    evaluate = eval

    def close(self) -> None:
        """Frees the memory of the trained model now. `eval` would load it again."""
        if thread.call:
            raise Error("a hook cannot close a trainer; to end the run, call trainer.request('stop')")
        self._free()

    def _free(self) -> None:
        self._note_state()
        core, self._core = self._core, None
        _in_job.discard(self)
        if core:
            core.close()

    __del__ = _free

    def __enter__(self) -> Trainer:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _is_in_memory(self) -> bool:
        return hasattr(self.model, "save_pretrained")

    def _note_state(self) -> None:
        if self._core and self._core.hooks and (instance := self._core.hooks[-1].instance):
            self._last_state = State.from_buffer_copy(instance.run)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Around a run of the core, which is closed if that fails."""
        if self._running or thread.call:
            raise Error("a run is under way; from a hook, call trainer.request('evaluate')")
        self._running = True
        _trainers.add(self)
        print(end="", flush=True)  # so that what Python has printed comes before what the core will
        if type(sys.stderr).__module__.startswith(("ipykernel", "google.colab")):
            os.environ.setdefault("TENTER_BAR", "1")
        try:
            for other in _in_job - {self}:
                other.close()
            yield
        except BaseException:
            self.close()
            raise
        finally:
            self._running = False
        self._note_state()
        if self._core and self.state.world.size > 1:
            _in_job.add(self)

    def _open(self, training: bool) -> tuple[Core, Inputs]:
        _transformers.check_members(self)
        if self._is_in_memory():
            _transformers.check_model(self.model, training)
        self._core = core = Core()
        self._signals = Signals(core)
        core.attach([*self.callbacks, self._signals], self)
        settings = self.args.to_dict()
        if run_file := settings.pop("config", None):
            core.read(run_file)
        for key, value in settings.items():
            core.set(key, value)
        return core, Inputs(core.output_dir())

    def _evaluation(self, inputs: Inputs, dataset: Any) -> tuple[str, list[tuple[str, Any]]]:
        return repr(self.args), [] if dataset is None else list(inputs.dataset("eval_dataset", dataset))

    def _configure(self, inputs: Inputs, model: list[tuple[str, Any]], eval_dataset: Any) -> None:
        assert self._core
        settings = [*model, *(() if self.tokenizer is None else inputs.tokenizer(self.tokenizer))]
        settings += () if self.train_dataset is None else inputs.dataset("train_dataset", self.train_dataset)
        self._evaluates = _, evaluation = self._evaluation(inputs, eval_dataset)
        for key, value in [*settings, *evaluation]:
            self._core.set(key, value)

    def _finish(self, inputs: Inputs, overwrite: bool) -> None:
        assert self._core
        self._note_state()
        self._product = self._core.export_dir()
        if overwrite and self.state.world.rank == 0:
            inputs.remove_unused()
        if self._is_in_memory():
            _transformers.load_into(self.model, self._product)


_trainers: weakref.WeakSet[Trainer] = weakref.WeakSet()
# The ranks of a job must close a trainer together, so that is not left to the garbage collector. It stays until
# the next one starts.
_in_job: set[Trainer] = set()


@atexit.register
def _close_all() -> None:
    for trainer in list(_trainers):
        if not trainer._running:  # on a daemon thread
            trainer.close()
