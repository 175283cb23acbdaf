"""What a hook can ask of the run."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Literal, get_args

from . import _abi
from ._batch import Batch
from ._call import Error, check, choose, current, thread
from ._tensor import Tensor, handle

Reduction = Literal["mean", "exp_mean", "total", "per_step", "macro_mean"]
Request = Literal["stop", "evaluate", "save"]
Group = Literal["world", "data", "tensor", "pipeline"]
Combination = Literal["sum", "max", "min"]


class State(_abi.tn_run):
    """Where the run stands: a copy of tn_run, which plugin.h describes, with transformers' names besides."""

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"the state's {name} cannot be set; to stop, evaluate or save, call trainer.request()")

    @property
    def global_step(self) -> int:
        return self.step

    @property
    def max_steps(self) -> int:
        return self.total_steps

    @property
    def is_world_process_zero(self) -> bool:
        return self.world.rank == 0


class Random:
    """A stream of random numbers, which is the same in every layout and after a resume."""

    def __init__(self, stream: _abi.tn_random) -> None:
        self._stream = stream

    def uniform(self) -> float:
        return float(current().host.uniform(ctypes.byref(self._stream)))

    def normal(self) -> float:
        return float(current().host.normal(ctypes.byref(self._stream)))

    def beta(self, a: float, b: float) -> float:
        return float(current().host.beta(ctypes.byref(self._stream), a, b))


class Context:
    """What a hook gets as `trainer` or `scheduler`. A Trainer is one. But for `state`, it works only inside a hook."""

    _last_state = State()

    @property
    def state(self) -> State:
        return State.from_buffer_copy(thread.call.owner.run) if thread.call else self._last_state

    @property
    def batch(self) -> Batch:
        """The micro-batch whose pass is under way."""
        call = current()
        if not (address := call.host.micro_batch(call.instance)):
            raise Error("there is a micro-batch only from before_forward to after_backward")
        return Batch(call, address)

    def setting(self, key: str) -> str | None:
        """A value of the run's run.yaml as text, by its dotted key."""
        call = current()
        text = call.host.setting(call.instance, key.encode())
        return None if text is None else str(text, errors="surrogateescape")

    def log(self, message: str, *, warning: bool = False) -> None:
        """Prints a line on the run's log_ranks."""
        call = current()
        call.host.log(call.instance, _abi.TN_WARNING if warning else _abi.TN_INFO, b"%s", message.encode())

    def request(self, what: Request) -> None:
        """For the end of this step. One rank's request holds for all."""
        call = current()
        call.host.request(call.instance, choose("a request", what, get_args(Request), "TN_{}"))

    def add_metric(self, name: str, total: float | Tensor, weight: float = 1, reduction: Reduction = "mean") -> None:
        """Adds to a figure of the next line of the log. A mean is the sum of the totals over the sum of the weights."""
        call, how = current(), choose("a reduction", reduction, get_args(Reduction), "TN_{}")
        if isinstance(total, Tensor):
            check(call.ops.add_metric(call.instance, name.encode(), how, handle(call, total), float(weight)))
        else:
            check(call.host.add_metric(call.instance, name.encode(), how, float(total), float(weight)))

    def start_timer(self, name: str) -> None:
        """Logs the device's time until stop_timer, in seconds per step."""
        call = current()
        check(call.host.start_timer(call.instance, name.encode()))

    def stop_timer(self, name: str) -> None:
        call = current()
        check(call.host.stop_timer(call.instance, name.encode()))

    def random(self, batch: Batch | None = None, row: int | None = None) -> Random:
        """A stream keyed by the seed, the step and the callback's name; and with a row of a batch, by that sample."""
        call = current()
        if row is None:
            return Random(call.host.random(call.instance, None, _abi.TN_WHOLE_BATCH))
        address = (self.batch if batch is None else batch)._address(call)
        return Random(call.host.random(call.instance, address, range(call.host.samples(call.instance, address))[row]))

    def reduce(self, values: Sequence[float], how: Combination = "sum", group: Group = "world") -> list[float]:
        """Combines values over a group of ranks, which must all call it."""
        call, memory = current(), (ctypes.c_double * len(values))(*values)
        which = choose("a group", group, get_args(Group), "TN_{}" if group == "world" else "TN_{}_GROUP")
        combination = choose("`how`", how, get_args(Combination), "TN_{}")
        check(call.host.reduce(call.instance, which, combination, memory, len(values)))
        return list(memory)
