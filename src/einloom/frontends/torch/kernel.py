"""Calls a compiled function on PyTorch's tensors, and keeps its packed weights up to date."""

import weakref
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch

from einloom import ir
from einloom.backends.cpu.runtime import threads
from einloom.driver.callables import Compiled, Staged, compile_staged
from einloom.frontends.torch import recycling
from einloom.frontends.torch.digests import Digest, digester
from einloom.storage.layout import Array
from einloom.storage.torch_arrays import as_numpy, as_tensor

_address = torch.Tensor.data_ptr

# Pieces never change, and are found by what they hold. So all the graphs of a model share them.
_pieces: weakref.WeakValueDictionary[Digest, Array] = weakref.WeakValueDictionary()
_kernels: weakref.WeakValueDictionary[int, "GraphKernel"] = weakref.WeakValueDictionary()


class WatchedWeights:
    """Weights, and what they held when this was made.

    Many writes leave a tensor's version alone, so only its bytes can tell. Those that are read as
    they lie, and are not among the `watched`, need only stay where they are.
    """

    def __init__(self, weights: Sequence[torch.Tensor], watched: Sequence[int]) -> None:
        self.arrays = [as_numpy(weight.detach()) for weight in weights]
        self.addresses = list(map(_address, weights))
        self._digesters = [digester(self.arrays[place]) for place in watched]
        self._digests = [digest() for digest in self._digesters]
        by_place = dict(zip(watched, self._digests, strict=True))
        self.states = [(address, by_place.get(n)) for n, address in enumerate(self.addresses)]

    def are_current(self, weights: Sequence[torch.Tensor], freeze: bool) -> bool:
        """Addresses come first, as memory that a weight has left may be gone."""
        if self.addresses != list(map(_address, weights)):
            return False
        return freeze or [digest() for digest in self._digesters] == self._digests


class _Binding:
    """The function for one model's weights. The `earlier` pieces that still hold are reused."""

    def __init__(self, staged: Staged, weights: WatchedWeights, earlier: dict[Any, Array]) -> None:
        keys = [
            (number, *[weights.states[place] for place in sources])
            for number, sources in enumerate(staged.sources)
        ]
        self.pieces = {key: earlier[key] for key in keys if key in earlier}
        earlier.clear()  # before any more are packed
        for number, key in enumerate(keys):
            if key not in self.pieces:
                piece = staged.piece(number, weights.arrays)
                self.pieces[key] = _pieces.setdefault(digester(piece)(), piece)
        self.weights, self.watches = weights, list[object]()
        self.run = staged.bind(weights.arrays, [self.pieces[key] for key in keys])


class GraphKernel:
    """Dynamo gives one graph to every model of a kind, so each that lives has a binding.

    Only the weights at the places `changeable` can change, and with `freeze` the user vouches that
    none does.
    """

    def __init__(self, func: ir.Func, changeable: Sequence[int], freeze: bool) -> None:
        checked = () if freeze else tuple(changeable)
        func = func.with_attr({"is_model": True, "checked_weights": checked})
        self._staged, self._freeze = compile_staged(func), freeze
        self._watched = sorted(set(changeable) & set(chain(*self._staged.sources)))
        self._bindings: dict[tuple[int, ...], _Binding] = {}
        self._scalars = sum(isinstance(param, ir.Var) for param in func.params)
        self._is_single = len(func.results) == 1
        self._layouts: list[recycling.ResultLayout] = []  # of the last call's results
        _kernels[id(self)] = self

    def function(self) -> Callable[..., list[torch.Tensor]]:
        """What a graph can call."""

        def einloom_kernel(args: list[Any], weights: list[torch.Tensor]) -> list[torch.Tensor]:
            return threads.following(torch.get_num_threads(), self._call, args, weights)

        return einloom_kernel

    def _call(self, args: list[Any], weights: list[torch.Tensor]) -> list[torch.Tensor]:
        given = *args[: self._scalars], *map(as_numpy, args[self._scalars :])
        run, layouts = self._bound(weights), self._layouts
        outs = recycling.arrays_for(layouts)
        if outs and run.call(*given, *outs) is not NotImplemented:
            return list(map(recycling.lent, outs, layouts))
        results = run(*given)
        arrays = list(map(np.asarray, [results] if self._is_single else results))
        if weights:  # in inference, little but the model's output leaves a kernel
            return list(map(as_tensor, arrays))
        layouts = self._layouts = list(map(recycling.ResultLayout.of, arrays))
        return list(map(recycling.lent, arrays, layouts))

    def _bound(self, weights: Sequence[torch.Tensor]) -> Compiled:
        key, bindings = tuple(map(id, weights)), self._bindings
        binding = bindings.get(key)
        if binding is not None and binding.weights.are_current(weights, self._freeze):
            return binding.run
        earlier, now = (
            dict(binding.pieces) if binding else {},
            WatchedWeights(weights, self._watched),
        )
        del binding
        states = dict(zip(key, now.states, strict=True))
        for kernel in list(_kernels.values()):
            kernel._forget_outdated(states)
        binding = bindings[key] = _Binding(self._staged, now, earlier)
        binding.watches += [
            weakref.ref(each, lambda _: bindings.pop(key, None)) for each in weights
        ]
        return binding.run

    def _forget_outdated(self, states: dict[int, tuple[int, Digest | None]]) -> None:
        """A graph that isn't called again mustn't keep a copy of what the weights once were."""
        for key, binding in list(self._bindings.items()):
            for identity, (address, digest) in zip(key, binding.weights.states, strict=True):
                new_address, new_digest = states.get(identity, (address, digest))
                if address != new_address or (digest and new_digest and digest != new_digest):
                    self._bindings.pop(key, None)
