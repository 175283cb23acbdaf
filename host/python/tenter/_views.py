"""The model, the optimizer and the data as a hook sees them. They live in the host, and these only look them up."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from . import _abi
from ._call import Error, check, current
from ._context import Context
from ._given import Stored
from ._tensor import Operand, Tensor


def _services() -> Any:
    return current().owner.service("parameters/1", _abi.tn_parameter_services)


def _assign(tensor: Tensor, values: Operand) -> None:
    """After `p.data *= 2`, Python assigns the tensor to itself, and reading it would give the old values."""
    if not (isinstance(values, Tensor) and values._address(current()) == tensor._address(current())):
        tensor[...] = values


class Parameter:
    """One of the model's weights. It may be kept from hook to hook."""

    def __init__(self, index: int, struct: _abi.tn_parameter) -> None:
        header = _abi.tn_tensor.from_address(struct.value)
        self._index = index
        self.name: str = struct.name.decode()
        self.shape: tuple[int, ...] = tuple(header.shape[: header.rank])
        self.layer = struct.layer

    def _address(self) -> int:
        if not (address := _services().at(current().instance, self._index)):
            raise Error(f"{self.name} is a parameter of another run")
        return int(address)

    @property
    def data(self) -> Tensor:
        """Its values as float32. With the need "writes_parameters", they can be changed."""
        return Stored(current(), _abi.tn_parameter.from_address(self._address()).value)

    @data.setter
    def data(self, values: Operand) -> None:
        _assign(self.data, values)

    @property
    def grad(self) -> Tensor | None:
        """From before_optimizer_step to the end of the step; None if it got none."""
        gradient = _services().gradient(current().instance, self._address())
        return Stored(current(), gradient) if gradient else None

    @grad.setter
    def grad(self, values: Operand) -> None:
        if values is None or (gradient := self.grad) is None:
            raise Error(f"{self.name} cannot gain or lose a gradient; to freeze it, set requires_grad")
        _assign(gradient, values)

    @property
    def requires_grad(self) -> bool:
        """It may be set between steps, to freeze the parameter."""
        return not _abi.tn_parameter.from_address(self._address()).frozen

    @requires_grad.setter
    def requires_grad(self, learns: bool) -> None:
        check(_services().freeze(current().instance, self._address(), not learns))

    def set_scales(self, learning_rate: float = 1, weight_decay: float = 1) -> None:
        """Factors on the run's values, for this parameter."""
        check(_services().set_scales(current().instance, self._address(), learning_rate, weight_decay))

    def __repr__(self) -> str:
        return f"<tenter.Parameter {self.name} {list(self.shape)}>"


class Model:
    """The model under training."""

    def parameters(self) -> list[Parameter]:
        at, instance = _services().at, current().instance
        addresses = itertools.takewhile(bool, (at(instance, index) for index in itertools.count()))
        return [Parameter(index, _abi.tn_parameter.from_address(address)) for index, address in enumerate(addresses)]

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        return ((parameter.name, parameter) for parameter in self.parameters())

    def gradient_norm(self) -> float:
        """Of all gradients together. All ranks must call it."""
        norm = ctypes.c_double()
        check(_services().gradient_norm(current().instance, ctypes.byref(norm)))
        return norm.value


@dataclass(frozen=True)
class Optimizer:
    learning_rate: float  # the peak; each step's is among its figures
    weight_decay: float
    betas: tuple[float, float]
    epsilon: float

    @staticmethod
    def of(context: Context) -> Optimizer:
        keys = ("learning_rate", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon")
        rate, decay, beta1, beta2, epsilon = (float(context.setting(key) or 0) for key in keys)
        return Optimizer(rate, decay, (beta1, beta2), epsilon)


@dataclass(frozen=True)
class DataLoader:
    """The sizes of a dataset, over all ranks. Its length is the number of batches, which the hooks get one by one."""

    samples: int
    batch_size: int

    def __len__(self) -> int:
        return -(-self.samples // self.batch_size)
