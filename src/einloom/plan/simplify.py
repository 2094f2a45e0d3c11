"""Clean-ups that the other steps rely on: one form for conditions, and nothing computed twice."""

from collections.abc import Hashable
from dataclasses import replace
from functools import cache

from einloom import ir
from einloom.ir.regions import expressions, rewritten
from einloom.ir.sparsity import support
from einloom.plan import sizes
from einloom.plan.conditions import map_leaves, tidy
from einloom.plan.dropped_zeros import skip_needless_drops
from einloom.plan.patterns import stores_exactly
from einloom.plan.program import (
    Program,
    Renaming,
    axes_of,
    is_map,
    is_plain,
    placed_at,
    presence,
    restater,
    start_value,
)


def normalise(program: Program) -> Program:
    """Shares equal ops, estimates the size of each sparse output, and spares tests for zero."""
    renamed, ops = Renaming(), []
    restate = restater()
    seen: dict[Hashable, ir.Generic] = {}
    for op in program.pruned().ops:
        op = _without_single_terms(renamed.applied(op))
        where = map_leaves(op.where, lambda leaf: ir.all_of([support(leaf), leaf]))
        op = rewritten(replace(op, where=where), restate)
        op = replace(op, where=tidy(op.where))
        key = _meaning(op)
        if key in seen and not any(out.tensor in program.outputs for out in op.outs):
            pairs = zip(op.outs, seen[key].outs, strict=True)
            renamed.update({out.tensor: earlier.tensor for out, earlier in pairs})
            continue
        if any(out.tensor.is_sparse for out in op.outs):
            count = sizes.points(op.axes, op.where)
            for out in op.outs:
                if out.tensor.is_sparse:
                    renamed[out.tensor] = sizes.holding(out.tensor, count)
            op = renamed.applied(op)
        ops.append(op)
        seen[key] = op
    return skip_needless_drops(program.having(ops, renamed))


def _without_single_terms(op: ir.Generic) -> ir.Generic:
    """A reduce axis of one step, as of a 1x1 window, would make each tile's total a partial one."""
    summed = axes_of(op, "reduce")
    single = [axis for axis in summed if ir.constant(axis.extent) == 1]
    if len(single) in (0, len(summed)) or any(t.is_sparse for t in ir.regions.inputs(op)):
        return op
    first = ir.substituter({axis.var: ir.as_index(0) for axis in single})
    return rewritten(replace(op, axes=tuple(a for a in op.axes if a not in single)), first)


@cache
def _nth_axis(number: int) -> ir.Var:
    return ir.Var(f"axis{number}")


def _meaning(op: ir.Generic) -> Hashable:
    """Equal for ops that differ only in their names."""
    anonymous = ir.substituter({axis.var: _nth_axis(n) for n, axis in enumerate(op.axes)})
    return (
        tuple((axis.extent, axis.kind) for axis in op.axes),
        tuple(map(anonymous, expressions(op))),
        tuple((out.tensor.shape, out.tensor.format, out.init) for out in op.outs),
        op.reducer,
    )


def skip_copies(program: Program) -> Program:
    """Where a temporary is only copied, has its producer write to the destination instead."""
    producers, readers = program.producers(), program.readers()
    ops = []
    for op in program.ops:
        source = op.values[0]
        if isinstance(source, ir.Load) and (producer := producers.get(source.tensor)):
            is_only_reader = len(readers[source.tensor]) == 1
            op = (is_only_reader and _redirected(producer, op, source)) or op
        ops.append(op)
    return program.having(ops).pruned()


def _redirected(producer: ir.Generic, copy: ir.Generic, source: ir.Load) -> ir.Generic | None:
    reading = replace(copy, outs=(ir.Output(source.tensor, source.indices),))
    if not (is_map(copy) and is_plain(reading) and is_plain(producer)):
        return None
    (old,), (new,) = producer.outs, copy.outs
    if copy.where is not presence(source.tensor, source.indices) or isinstance(old.init, ir.Tensor):
        return None
    if source.tensor.is_sparse:
        zero = ir.const(0, source.dtype)
        unreached_agree = new.tensor.is_sparse or start_value(producer) is start_value(copy) is zero
        if not (unreached_agree and stores_exactly(producer)):
            return None
    elif new.tensor.is_sparse:
        return None
    at = tuple(map(ir.substituter(placed_at(reading, old.at)), new.at))
    return replace(producer, outs=(ir.Output(new.tensor, at, old.init),))
