"""Finds the longest region that starts at a piece, with the values that a run has there."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from einloom import ir
from einloom.frontends.numpy.program import TracedFunction
from einloom.frontends.numpy.refusals import NeedsPython, Unreturnable
from einloom.frontends.numpy.splitting import gains
from einloom.frontends.numpy.splitting.culprits import (
    blamed,
    culprit,
    is_ours,
    reason_for,
    trail_of,
)
from einloom.frontends.numpy.splitting.pieces import Piece, outputs_of, returns
from einloom.frontends.numpy.splitting.regions import CompiledRegion
from einloom.frontends.numpy.splitting.variables import NOTHING, binds
from einloom.frontends.numpy.trees import any_on_gpu

if TYPE_CHECKING:
    from einloom.frontends.numpy.splitting.plans import SplitPlan


class InPython(NamedTuple):
    """The decision for pieces that Python runs. Only a step has a reason."""

    pieces: Sequence[Piece]
    reason: str = ""
    compiles: bool = False  # they would, but not gain by it
    works_on_arrays: bool = False
    is_fault: bool = False  # of einloom's own


class _Traced(NamedTuple):
    region: CompiledRegion
    program: TracedFunction


class _Refused(NamedTuple):
    region: CompiledRegion
    error: Exception


class RegionSearch:
    def __init__(self, plan: SplitPlan, first: Piece, bound: Mapping[str, object]) -> None:
        self._plan, self._first, self._bound = plan, first, bound

    def decision(self) -> CompiledRegion | InPython:
        first = self._first
        if (reason := self._plan.why_python(first)) is not None:
            return InPython([first], reason)
        if not (pieces := self._shortened(self._candidates())):
            return InPython([first])
        # Steps come in runs, and one piece takes less time to trace than all that follow it.
        follows_step = first.place and self._plan.is_step(first.block[first.place - 1])
        if follows_step and len(pieces) > 1 and not first.blocks:
            alone = self._trace(pieces[:1])
            if isinstance(alone, _Refused) and not isinstance(alone.error, Unreturnable):
                return self._step(alone)
        found = self._longest(pieces)
        return self._step(found) if isinstance(found, _Refused) else self._compiled(*found)

    def _candidates(self) -> list[Piece]:
        plan, pieces, bound = self._plan, [], {*self._bound}
        for piece in self._first.block[self._first.place :]:
            bound |= binds(piece.node)
            # Python has the error for a variable without a value, should it be reached.
            is_unbound = not plan.outline.inputs([piece.node], NOTHING) <= bound
            if piece in plan.decisions or plan.why_python(piece) is not None or is_unbound:
                break
            pieces.append(piece)
            if isinstance(piece.node, ast.Return | ast.Raise) or plan.outline.feeds_closure(piece):
                break
        return pieces[: blamed(plan.splitter.trail, pieces, plan.outline.code) or None]

    @staticmethod
    def _shortened(pieces: Sequence[Piece]) -> Sequence[Piece]:
        """A region returns from the function on all its paths or on none."""
        if not pieces or (isinstance(pieces[-1].node, ast.Return) and not outputs_of(pieces)):
            return pieces
        ends = (n for n, each in enumerate(pieces) if returns(each) or type(each.node) is ast.Raise)
        return pieces[: next(ends, None)]

    def _trace(self, pieces: Sequence[Piece]) -> _Traced | _Refused:
        region = CompiledRegion(self._plan, pieces, self._bound)
        if any_on_gpu(tuple(self._bound[name] for name in region.inputs)):
            from einloom.frontends.numpy.splitting.gpu_regions import GpuRegion

            region = GpuRegion(self._plan, pieces, self._bound)
        try:
            return _Traced(region, region.traced(tuple(self._bound[x] for x in region.inputs)))
        except Exception as error:
            return _Refused(region, error)

    def _longest(self, pieces: Sequence[Piece]) -> _Traced | _Refused:
        """Each refusal shortens it: to the piece that is to blame, or else by bisection."""
        best: _Traced | None = None
        good, length, bad = 0, len(pieces), len(pieces) + 1
        while True:
            found = self._trace(pieces[:length])
            if isinstance(found, _Traced):
                best, good = found, length
                length = (good + bad) // 2
            else:
                refused, code = found, self._plan.outline.code
                place = culprit(found.error, pieces[:length], found.region.outputs, code)
                bad = length if place is None else max(place, good) + 1
                length = (good + bad) // 2 if place is None else bad - 1
            if (shortened := len(self._shortened(pieces[:length]))) < length:
                length, bad = shortened, shortened + 1
            if length <= good:
                return best or refused

    def _step(self, refused: _Refused) -> InPython:
        first, error = self._first, refused.error
        if isinstance(error, Unreturnable):
            return InPython([first])
        self._plan.splitter.trail = trail_of(error)
        if refused.region.has_tensors and not first.blocks and not self._python_can(refused):
            raise error
        if first.blocks:  # the steps inside it are found in their turn
            self._plan.compound_refusals[first] = reason_for(error)
            return InPython([first])
        return InPython([first], reason_for(error), is_fault=is_ours(error))

    def _python_can(self, refused: _Refused) -> bool:
        """Python has no arithmetic on a SparseTensor, so an error in that is the last word."""
        if len(refused.region.pieces) > 1:
            alone = self._trace([self._first])
            if isinstance(alone, _Traced) or not alone.region.has_tensors:
                return True
        error = refused.error
        if isinstance(error, NeedsPython) or not isinstance(error, ir.Error):
            return True
        calls = [node.func for node in ast.walk(self._first.node) if isinstance(node, ast.Call)]
        return any(self._plan.may_be_helper(function) for function in calls)

    def _compiled(
        self, region: CompiledRegion, program: TracedFunction
    ) -> CompiledRegion | InPython:
        works = gains.does_work(program) or program.is_librarys
        if not (works and region.gains(program)):
            return InPython(region.pieces, compiles=True, works_on_arrays=works)
        try:
            region.start(program)
        except Exception as error:
            if region.has_tensors:
                raise
            return InPython(region.pieces, reason_for(error), is_fault=is_ours(error))
        return region
