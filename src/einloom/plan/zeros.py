"""Ops for which unstored zeros count, rewritten so that no element needs a search."""

from collections.abc import Iterator
from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.regions import rewritten
from einloom.plan import sizes
from einloom.plan.conditions import (
    requirement,
    sparse_accesses,
    stored_leaves,
    structural,
    tidy,
    without_entries,
)
from einloom.plan.program import Program, axes_of, combined, is_map, is_plain, variables

_MAX_SPREAD = 1 << 27  # elements of a sparse operand that may be written out densely


def _entries(op: ir.Generic) -> ir.Expr:
    """Where any sparse operand has an entry. FALSE if there is none, or if loops can't tell."""
    found = sparse_accesses(*op.values)
    if not all(_is_in_range(op, access) for access in found):
        return ir.FALSE
    return tidy(ir.any_of(map(requirement, found)))


def _is_in_range(op: ir.Generic, access: ir.Expr) -> bool:
    """An access that only a lazy `If` keeps in range has to stay under it."""
    assert isinstance(access, ir.Load | ir.Stored)
    bounds = Bounds().over(op.axes)
    limits = access.tensor.shape if isinstance(access, ir.Load) else access.tensor.level_extents
    return all(map(bounds.within, access.operands, limits))


def _at_zero(value: ir.Expr) -> ir.Expr:
    return without_entries(value, lambda leaf: True)


def can_count_zeros(op: ir.Generic) -> bool:
    """Whether a reduction meets the same value at every point that has no entry."""
    if op.reducer is None or op.reducer.ordered:
        return False
    if op.where is not ir.TRUE or _entries(op) is ir.FALSE:
        return False
    reduced = axes_of(op, "reduce")
    if len(op.values) > 1 and op.values[1] is not _flat_index(reduced):
        return False
    return is_plain(op) and _at_zero(op.values[0]).variables.isdisjoint(variables(reduced))


def count_zeros(program: Program) -> Program:
    """Folds the stored entries, and then accounts for all the other points at once."""
    ops: list[ir.Generic] = []
    for op in program.ops:
        if not can_count_zeros(op):
            ops.append(op)
            continue
        assert op.reducer is not None
        zero = _at_zero(op.values[0])
        if len(op.values) > 1:
            ops += _with_first_gap(op, zero)
        elif zero is op.reducer.identity[0]:
            ops.append(replace(op, where=_entries(op)))
        elif program.strict_fp and op.reducer.rounds:
            ops.append(op)
        else:
            ops += _with_count(op, zero)
    return program.having(ops).pruned()


def _scratch(op: ir.Generic, name: str, dtype: ir.DType, init: ir.Expr | None = None) -> ir.Output:
    out = op.outs[0]
    return ir.Output(ir.Tensor(name, dtype, out.tensor.shape), out.at, init)


def _over_entries(op: ir.Generic) -> ir.Generic:
    outs = tuple(
        replace(_scratch(op, f"stored_{op.name}", out.tensor.dtype), init=out.init)
        for out in op.outs
    )
    return replace(op, outs=outs, where=_entries(op))


def _finish(op: ir.Generic, stored: ir.Generic, rest: tuple[ir.Expr, ...]) -> Iterator[ir.Generic]:
    assert op.reducer is not None
    totals = op.reducer.apply(tuple(out.tensor[out.at] for out in stored.outs), rest)
    for out, total in zip(op.outs, totals, strict=True):
        outs = (ir.Output(out.tensor, out.at),)
        yield replace(op, axes=axes_of(op, "spatial"), values=(total,), outs=outs, reducer=None)


def _with_count(op: ir.Generic, zero: ir.Expr) -> list[ir.Generic]:
    assert op.reducer is not None
    stored, count = _over_entries(op), _scratch(op, "count", ir.INDEX)
    counting = replace(
        stored,
        name="count",
        values=(ir.as_index(1),),
        outs=(count,),
        reducer=ir.reducer("add", ir.INDEX),
    )

    def missing(dtype: ir.DType) -> ir.Expr:
        extents = (ir.cast(axis.extent, dtype) for axis in axes_of(op, "reduce"))
        points = combined("mul", [ir.const(1, dtype), *extents])
        return ir.prim("sub", points, ir.cast(count.tensor[count.at], dtype))

    # There may be more points than an index can count. Floats don't overflow, and wrapping
    # around is what integer results do anyway.
    some = ir.prim("lt", ir.const(0, ir.FLOAT64), missing(ir.FLOAT64))
    times = missing(ir.FLOAT64 if zero.dtype.is_inexact else ir.dtype("uint64"))
    rest = ir.select(some, _repeated(op.reducer, zero, times), op.reducer.identity[0])
    return [stored, counting, *_finish(op, stored, (rest,))]


def _repeated(reducer: ir.Reducer, value: ir.Expr, times: ir.Expr) -> ir.Expr:
    """`value` folded with itself, for a positive number of `times`."""
    dtype = value.dtype
    if reducer.name == "xor":
        odd = ir.cast(ir.prim("and", times, ir.const(1, times.dtype)), ir.BOOL)
        return ir.select(odd, value, reducer.identity[0])
    if reducer.name not in ("add", "mul") or dtype is ir.BOOL:
        return value
    if reducer.name == "mul" and value is ir.const(0, dtype):
        return value
    wide = ir.dtype("complex128") if dtype.kind == "complex" else times.dtype
    power = "mul" if reducer.name == "add" else "pow"
    return ir.cast(ir.prim(power, ir.cast(value, wide), ir.cast(times, wide)), dtype)


def _flat_index(axes: tuple[ir.Axis, ...]) -> ir.Expr:
    return ir.flattened(variables(axes), [axis.extent for axis in axes])


def _with_first_gap(op: ir.Generic, zero: ir.Expr) -> list[ir.Generic]:
    """Ties go to the lowest index, so of all the points without an entry only the first matters.

    That is the first point of all, or else one that comes straight after an entry.
    """
    assert op.reducer is not None
    stored, reduced = _over_entries(op), axes_of(op, "reduce")
    size = ir.product(axis.extent for axis in reduced)
    successor: dict[ir.Expr, ir.Expr] = {}
    carry = ir.as_index(1)
    for axis in reversed(reduced):
        moved = axis.var + carry
        wraps = ir.equal(moved, axis.extent)
        successor[axis.var] = ir.select(wraps, ir.as_index(0), moved)
        carry = ir.cast(wraps, ir.INDEX)
    after = ir.select(ir.substitute(stored.where, successor), size, op.values[1] + 1)
    gap = _scratch(op, "gap", ir.INDEX, size)
    least = ir.reducer("min", ir.INDEX)
    search = replace(stored, name="first_gap", values=(after,), outs=(gap,), reducer=least)
    origin = ir.substitute(stored.where, dict.fromkeys(variables(reduced), ir.as_index(0)))
    first = ir.select(origin, gap.tensor[gap.at], ir.as_index(0))
    rest = tuple(
        ir.select(ir.less(first, size), item, identity)
        for item, identity in zip((zero, first), op.reducer.identity, strict=True)
    )
    return [stored, search, *_finish(op, stored, rest)]


def fill_zeros(program: Program) -> Program:
    """An op that visits every point becomes a dense pass, and a pass over the entries."""
    return program.having(each for op in program.ops for each in _in_two_passes(op))


def _in_two_passes(op: ir.Generic) -> Iterator[ir.Generic]:
    if structural(op.where) is not ir.TRUE or (entries := _entries(op)) is ir.FALSE:
        yield op
    elif not is_map(op) or op.outs[0].tensor.is_sparse:
        yield from _with_dense_operands(op)
    elif any(leaf.path[-1].variables.isdisjoint(op.outs[0].at) for leaf in stored_leaves(entries)):
        yield op  # no loop could follow such entries, as in one column of a CSR matrix
    else:
        (out,) = op.outs
        background = replace(out.tensor, name="background")
        values, outs = (_at_zero(op.values[0]),), (ir.Output(background, out.at),)
        yield replace(op, name=f"{op.name}_zeros", values=values, outs=outs)
        yield replace(op, where=entries, outs=(replace(out, init=background),))


def _with_dense_operands(op: ir.Generic) -> Iterator[ir.Generic]:
    spread: dict[ir.Expr, ir.Expr] = {}
    for access in sparse_accesses(*op.values):
        axes = tuple(replace(a, kind="spatial") for a in op.axes if a.var in access.variables)
        if axes and sizes.points(axes, ir.TRUE) <= _MAX_SPREAD:
            shape = tuple(axis.extent for axis in axes)
            out = ir.Output(ir.Tensor("spread", access.dtype, shape), variables(axes))
            value, where = access if isinstance(access, ir.Load) else ir.TRUE, requirement(access)
            yield ir.Generic("to_dense", axes, (value,), (out,), where, None, op.location)
            spread[access] = out.tensor[out.at]
    yield rewritten(op, ir.substituter(spread))
