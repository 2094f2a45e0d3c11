"""A region whose arrays are on a GPU. The steps around it run in the arrays' own library."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from einloom import ir
from einloom.frontends.numpy.on_gpu import OnGpu
from einloom.frontends.numpy.program import TracedFunction
from einloom.frontends.numpy.splitting.pieces import Piece
from einloom.frontends.numpy.splitting.regions import CompiledRegion
from einloom.frontends.numpy.trees import leaves
from einloom.storage.foreign import gpu_of

if TYPE_CHECKING:
    from einloom.frontends.numpy.splitting.plans import SplitPlan

_MOST_REFUSALS = 8


class GpuRegion(CompiledRegion):
    def __init__(
        self, plan: SplitPlan, pieces: Sequence[Piece], bound: Mapping[str, object]
    ) -> None:
        super().__init__(plan, pieces, bound)
        history = replace(self._history, standalone=True, on_gpu=True)
        self._on_gpu = OnGpu(self.__wrapped__, None, self._strict_fp, history)
        self._refusals = 0

    def traced(self, args: tuple[object, ...]) -> TracedFunction:
        if _has_container(args):
            raise ir.TraceError("on a GPU, Python has to take arrays out of a list or a dict")
        return self._on_gpu.traced(args, {})

    def gains(self, program: TracedFunction) -> bool:
        """Even one operation does, as PyTorch has none of NumPy's functions."""
        return True

    def start(self, program: TracedFunction) -> None:
        self.program = program

    def _dispatch(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any, failure: Any = None
    ) -> Any:
        if _has_container(args) or all(gpu_of(x) is None for x in leaves(args)):
            return NotImplemented
        try:
            return self._on_gpu._dispatch(args, kwargs, out)
        except ir.Error as error:
            if self._on_gpu.has_launched(error):
                raise
        self._refusals += 1
        if self._refusals == _MOST_REFUSALS:
            self._plan.give_up(self)
        return NotImplemented


def _has_container(value: object) -> bool:
    """One that Python may also hold, and that a region would see only a copy of."""
    if isinstance(value, tuple):
        return any(map(_has_container, value))
    return isinstance(value, list | dict)
