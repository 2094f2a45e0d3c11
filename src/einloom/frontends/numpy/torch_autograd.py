"""A jitted call on tensors that need gradients, as one node of PyTorch's autograd graph."""

import copy
import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from einloom import storage
from einloom.backends.cpu.runtime import threads
from einloom.frontends.numpy import dynamo
from einloom.frontends.numpy.recordings import Arguments, Recording
from einloom.frontends.numpy.trees import leaves, rebuilt
from einloom.storage.torch_arrays import is_tensor, needs_gradient

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


@cache
def _node() -> "type[torch.autograd.Function]":
    """Made on first use, as only PyTorch's own door imports it at the top."""
    import torch

    class Jitted(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
        @staticmethod
        def forward(
            context: torch.autograd.function.FunctionCtx,
            call: _RecordedCall,
            *tensors: torch.Tensor,
        ) -> tuple[torch.Tensor, ...]:
            context.save_for_backward(*tensors)  # which notices if they are changed in place
            context.set_materialize_grads(False)
            vars(context)["call"] = call
            return call.take_outputs()

        @staticmethod
        def backward(context: _Context, *given: torch.Tensor | None) -> tuple[object, ...]:
            return None, *_on_torchs_threads(context.call.pull_back, context.saved_tensors, given)

    dynamo.hide(Jitted.backward)
    return Jitted


class _Context(Protocol):
    call: "_RecordedCall"
    saved_tensors: "tuple[torch.Tensor, ...]"


class _RecordedCall:
    def __init__(
        self, f: Callable[..., object], args: Arguments, kwargs: dict[str, object]
    ) -> None:
        items = leaves((args, kwargs))
        self.tensors = [x for x in items if is_tensor(x)]
        self._needed = list(map(needs_gradient, self.tensors))
        chosen = [place for place, x in enumerate(items) if needs_gradient(x)]
        self._arguments = rebuilt((args, kwargs), map(_kept, items))
        self._recording = Recording(f, *self._arguments, chosen)
        self.result = self._recording.take_result()
        self._outputs = list(map(is_tensor, leaves(self.result)))

    def take_outputs(self) -> "tuple[torch.Tensor, ...]":
        """The node mustn't hold its outputs, which hold it."""
        outputs, self.result = tuple(filter(is_tensor, leaves(self.result))), None
        return outputs

    def pull_back(self, tensors: Iterable[object], given: Iterable[object]) -> list[object]:
        """With the tensors themselves, so that under `create_graph` this call is recorded too."""
        saved, cotangents = iter(tensors), iter(given)
        items = (next(saved) if is_tensor(x) else x for x in leaves(self._arguments))
        each = [next(cotangents) if is_output else None for is_output in self._outputs]
        found = iter(self._recording.pull_back(each, rebuilt(self._arguments, items)))
        return [next(found) if needed else None for needed in self._needed]


def _kept(x: object) -> object:
    """Autograd watches a tensor for changes. Any other array is copied."""
    if is_tensor(x):
        return x.detach()
    return copy.deepcopy(x) if isinstance(x, np.ndarray) or storage.is_sparse(x) else x


def _on_torchs_threads(function: Callable[..., T], *args: object) -> T:
    return threads.following(sys.modules["torch"].get_num_threads(), function, *args)


def recorded(f: Callable[..., object], args: Arguments, kwargs: dict[str, object]) -> object:
    call = _on_torchs_threads(_RecordedCall, f, args, kwargs)
    result = call.result
    outputs = iter(_node().apply(call, *call.tensors))
    return rebuilt(result, (next(outputs) if is_tensor(x) else x for x in leaves(result)))
