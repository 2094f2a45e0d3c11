"""Calls a compiled function on PyTorch's tensors, and keeps its packed weights up to date."""

import weakref
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from einloom import ir
from einloom.driver.staged import compile_staged
from einloom.storage.layout import Array
from einloom.storage.torch_arrays import as_numpy, as_tensor

_SAMPLE, _SMALL = 32, 4096  # bytes
_version, _address = attrgetter("_version"), torch.Tensor.data_ptr


def _samples(array: Array) -> list[memoryview]:
    """All of its memory if that is small, and otherwise windows on the start, middle and end."""
    array = array.transpose(np.argsort(array.strides)[::-1])
    while not array.flags.c_contiguous:
        array = array[0, ...]
    memory = array.reshape(-1).view(np.uint8).data
    if len(memory) <= _SMALL:
        return [memory]
    last = len(memory) - _SAMPLE
    return [memory[start : start + _SAMPLE] for start in (0, last // 2, last)]


class _Binding:
    """The function for one model's weights, as they were when it was made.

    A write through `.data` leaves the version alone, so samples of each are compared too.
    """

    def __init__(
        self,
        bind: Callable[[Sequence[Array]], Callable[..., Any]],
        weights: Sequence[torch.Tensor],
        forget: Callable[[Any], Any],
    ) -> None:
        arrays = [as_numpy(weight.detach()) for weight in weights]
        self._samples = [sample for array in arrays for sample in _samples(array)]
        self._addresses = list(map(_address, weights))
        self._versions = list(map(_version, weights))
        self._contents = b"".join(self._samples)
        self._watches = [weakref.ref(weight, forget) for weight in weights]
        self.run = bind(arrays)

    def is_current(self, weights: Sequence[torch.Tensor]) -> bool:
        return (
            list(map(_address, weights)) == self._addresses
            and list(map(_version, weights)) == self._versions
            and b"".join(self._samples) == self._contents
        )


class Kernel:
    """Dynamo gives one graph to every model of a kind, so each that lives has a binding."""

    def __init__(self, func: ir.Func) -> None:
        self._staged = compile_staged(func)
        self._bindings: dict[tuple[int, ...], _Binding] = {}
        self._scalars = sum(isinstance(param, ir.Var) for param in func.params)
        self._is_single = len(func.results) == 1

    def function(self) -> Callable[..., list[torch.Tensor]]:
        """What a graph can call."""

        def einloom_kernel(args: list[Any], weights: list[torch.Tensor]) -> list[torch.Tensor]:
            arrays = map(as_numpy, args[self._scalars :])
            results = self._bound(weights)(*args[: self._scalars], *arrays)
            return [as_tensor(results)] if self._is_single else list(map(as_tensor, results))

        return einloom_kernel

    def _bound(self, weights: Sequence[torch.Tensor]) -> Callable[..., Any]:
        key, bindings = tuple(map(id, weights)), self._bindings
        binding = bindings.get(key)
        if binding is None or not binding.is_current(weights):
            bindings.pop(key, None)
            del binding  # before the next is packed
            binding = _Binding(self._staged.bind, weights, lambda _: bindings.pop(key, None))
            bindings[key] = binding
        return binding.run
