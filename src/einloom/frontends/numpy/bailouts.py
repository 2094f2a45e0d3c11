"""Lets a call that fails part-way be run again in Python, by undoing what it has written."""

from collections.abc import Callable, Collection, Hashable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from einloom import ir, storage
from einloom.analysis import estimate
from einloom.calling.overlap import arrays_of
from einloom.frontends.numpy import precautions
from einloom.frontends.numpy.program import TracedFunction
from einloom.ir.errors import Bailout, Overflowed, Strayed

_Call = Callable[..., Any]

_SMALL = 1 << 12  # elements, which take less time to copy than a call does
_LONG_STREAK, _RETRY = 8, 16


def backed_up(program: TracedFunction, undoes_errors: bool) -> Collection[int]:
    """The parameters that each call copies first, whatever other `precautions` there may be."""
    written = program.conflicts.keys()
    if undoes_errors or program.bailouts - {Overflowed}:
        return written
    return written if _may_fail_midway(program) and _written_size(program) <= _SMALL else ()


def _written_size(program: TracedFunction) -> int:
    """In the call that was traced."""
    shapes = [getattr(program.func.params[number], "shape", ()) for number in program.conflicts]
    sizes = (ir.substitute(ir.product(shape), program.examples) for shape in shapes)
    return int(sum(map(estimate, sizes)))


def _may_fail_midway(program: TracedFunction) -> bool:
    """Whether it may have written by the time that an index strays or an integer overflows."""
    errors = {each.error for each in program.failures}
    return Overflowed in errors or (program.has_control and ir.BoundsError in errors)


def undoing(
    compiled: Callable[[ir.Func], _Call],
    program: TracedFunction,
    undoes_errors: bool,
    has_python: bool,
) -> _Call:
    """Its call, such that a `Bailout`, or with `undoes_errors` any error, finds nothing changed.

    So does an index out of range, unless the kernel has made just the writes before it.
    """
    written, func = program.conflicts.keys(), program.func
    is_rare = not undoes_errors and program.bailouts <= {Overflowed}
    is_midway = _may_fail_midway(program) and (has_python or bool(program.bailouts))
    if not written or (is_rare and not is_midway and not (has_python and program.checks_first)):
        return compiled(func)
    precaution: _Call | None = None  # tells whether a call has to copy
    ordered = None
    if is_rare and is_midway:
        if (size := _written_size(program)) > _SMALL and program.has_control:
            ordered = precautions.in_order(func, size, program.examples)
        precaution = None if ordered else _copy_or_rehearse(compiled, program)
    call, must_copy = compiled(ordered or func), not is_rare
    may_stray = has_python and (program.checks_first or program.has_control)
    undone = Exception if undoes_errors else (Bailout, ir.BoundsError)
    is_first = ordered is not None  # which copies anyway, as a mistake is likeliest then

    def call_or_undo(*params: Any) -> Any:
        nonlocal is_first
        saved: list[tuple[Any, Any]] = []
        has_begun = False
        try:
            if must_copy or is_first or (precaution and precaution(*params)):
                saved = [(x, x.copy("K")) for n in written for x in _values(params[n])]
            has_begun = True
            result = call(*params)
        except undone as error:
            is_intact = bool(saved) or not has_begun
            if isinstance(error, ir.BoundsError) and not undoes_errors:
                if not (may_stray and (is_intact or program.checks_first)):
                    raise
                error = Strayed(error.message, error.location)
            elif not is_intact and isinstance(error, ir.Error):
                raise ir.LimitError(error.message, error.location) from None
            for values, copy in saved:
                values[...] = copy
            raise error from None
        is_first &= result is NotImplemented
        return result

    return call_or_undo


def _copy_or_rehearse(compiled: Callable[[ir.Func], _Call], program: TracedFunction) -> _Call:
    """Rehearses a call where that is better, and otherwise gives True."""
    func, written = program.func, [*program.conflicts]
    rehearsal = cache(partial(precautions.rehearsal_of, func))
    chosen: dict[tuple[int, ...], _Call | None] = {}  # for each magnitude of the arguments

    def choose(params: tuple[Any, ...], copied: int) -> _Call | None:
        sizes: dict[ir.Expr, ir.Expr] = {}
        for param, given in zip(func.params, params, strict=False):
            if isinstance(param, ir.Tensor):
                shape = zip(param.shape, getattr(given, "shape", ()), strict=False)
                sizes |= {x: ir.as_index(int(n)) for x, n in shape if isinstance(x, ir.Var)}
            elif param.dtype is ir.INDEX and type(given) is int and given.bit_length() < 62:
                sizes[param] = ir.as_index(given)
        checks = rehearsal()
        if checks is None or not precautions.rehearses(checks, func, copied, sizes):
            return None
        return next(filter(None, chosen.values()), None) or compiled(checks)

    def must_copy(*params: Any) -> bool:
        if (copied := sum(_size(params[n]) for n in written)) <= _SMALL:
            return True
        if (key := tuple(_size(each).bit_length() for each in params)) not in chosen:
            chosen[key] = choose(params, copied)
        checks = chosen[key]
        return checks is None or checks(*params[: len(func.params)]) is NotImplemented

    return must_copy


def _size(param: object) -> int:
    """Of an array, or the value of an integer."""
    size = getattr(param, "size", param)
    return size if type(size) is int else 0


class Streak(NamedTuple):
    """Calls of one kind that have all bailed out. Most of a long run of them skips the kernel."""

    kind: Hashable
    failure: Exception
    length: int

    @property
    def skips_next(self) -> bool:
        return self.length >= _LONG_STREAK and self.length % _RETRY != 0


def _values(param: object) -> list[np.ndarray[Any, Any]]:
    is_array = isinstance(param, np.ndarray) or storage.is_sparse(param)
    return [*arrays_of(param)[-1:]] if is_array else []
