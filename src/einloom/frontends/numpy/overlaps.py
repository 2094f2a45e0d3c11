"""Assignments in which NumPy may read an element that it has already overwritten.

It copies a vector in one pass, with no temporary, choosing a direction by the first elements alone.
That is right only if the two vectors don't cross in memory. Ops always read first.
"""

from itertools import product
from typing import NamedTuple

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.refusals import needs_python
from einloom.ops.values import ONE, ZERO, Indices

_OVERWRITTEN = "NumPy may read elements here that it has already overwritten"


class _Course(NamedTuple):
    """How a vector runs along one axis of its buffer."""

    first: ir.Expr
    step: int
    last: ir.Expr


def check_read_first(target: Array, source: object) -> None:
    """Leaves the assignment to Python unless NumPy's result is sure to be that of a copy."""
    if type(source) is not Array or not _shares(target, source):
        return
    if target.ndim != 1 or source.ndim != 1 or ONE in (*target.extents, *source.extents):
        return
    is_flat = not (_courses(target, False) and _courses(source, False))
    written, read = _courses(target, is_flat), _courses(source, is_flat)
    if written and read and not any(map(target.owner.decided, _reasons_for_safety(written, read))):
        raise needs_python(_OVERWRITTEN)


def check_apart(target: Array, source: object) -> None:
    """For an assignment in which NumPy doesn't look for overlap at all."""
    if type(source) is Array and source.ndim and _shares(target, source):
        raise needs_python(_OVERWRITTEN)


def _shares(target: Array, source: Array) -> bool:
    return source.buffer is target.buffer and not target.owner.is_strict


def _courses(vector: Array, is_flat: bool) -> list[_Course]:
    """Along each axis, if it runs straight along them, or else through memory, where it must."""

    def place(at: ir.Expr) -> Indices:
        indices, strides = vector.place((at,)), vector.buffer.strides
        if not (is_flat and strides):
            return indices
        return (sum((index * step for index, step in zip(indices, strides, strict=True)), ZERO),)

    course, courses = place(at := ir.Var("at")), []
    for index, first, last in zip(course, place(ZERO), place(vector.extents[0] - 1), strict=True):
        step = ir.constant(ir.substitute(index, {at: ONE}) - first)
        if step is None or not (len(course) == 1 or index is first + at * step):
            return []
        courses.append(_Course(first, step, last))
    return courses


def _reasons_for_safety(written: list[_Course], read: list[_Course]) -> list[ir.Expr]:
    pairs = list(zip(written, read, strict=True))
    moving = [(a, b) for a, b in pairs if a.step or b.step]
    is_reversed = len(moving) == 1 and moving[0][0].step * moving[0][1].step < 0
    if is_reversed or all(a.step == b.step for a, b in pairs):
        return [ir.TRUE]
    reasons = []
    for a, b in [*pairs, *zip(read, written, strict=True)]:  # they lie apart
        ends = product((a.first, a.last), (b.first, b.last))
        reasons.append(ir.all_of(ir.less(x, y) for x, y in ends))
    if len(moving) == 1:  # one stays ahead of the other
        ((a, b),) = moving
        reasons.append(ir.all_of([ir.less(a.first, b.first + 1), ir.less(a.last, b.last + 1)]))
        reasons.append(ir.all_of([ir.less(b.first, a.first), ir.less(b.last, a.last)]))
    # A row and a column share one element, which is safe if it is assigned to itself.
    for (a, b), (c, d) in product(moving, moving):
        if not (b.step or c.step):
            reasons.append(ir.equal((b.first - a.first) * d.step, (c.first - d.first) * a.step))
    return reasons
