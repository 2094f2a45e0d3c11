"""An assignment that fails writes nothing."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from einloom import ir
from einloom.ir.regions import expressions
from einloom.plan import sizes
from einloom.plan.program import copy


def all_or_nothing(op: ir.Generic, params: Container[ir.Tensor]) -> Sequence[ir.Generic]:
    """An op that might fail after writing part of a parameter, as ops that can't.

    Either its checks are all made first, or it works on a copy, whichever touches less.
    """
    out, *others = op.outs
    if others or out.tensor not in params or out.tensor.is_sparse or not op.axes:
        return [op]
    nodes = list(ir.subexprs(*expressions(op)))
    checks = [node for node in nodes if isinstance(node, ir.Checked)]
    if not checks:
        return [op]
    is_lazy = op.where is not ir.TRUE or any(
        isinstance(n, ir.If) and ir.has_check(n) for n in nodes
    )
    passes = list(_checking(op, checks))
    points = sum(sizes.points(each.axes, ir.TRUE) for each in passes)
    if not is_lazy and points < 2 * sizes.volume(out.tensor.shape):
        return [*passes, op]
    draft = replace(out.tensor, name="draft", strides=None)
    return [replace(op, outs=(replace(out, tensor=draft),)), copy(draft, out.tensor, op.location)]


def _checking(op: ir.Generic, checks: Sequence[ir.Expr]) -> Iterator[ir.Generic]:
    """Ops that make the checks and no more: one for those that share their axes."""
    groups: dict[tuple[ir.Axis, ...], ir.Expr] = {}
    for check in checks:
        axes = tuple(
            ir.Axis(a.var, a.extent, "reduce") for a in op.axes if a.var in check.variables
        )
        groups[axes] = ir.prim("add", groups[axes], check) if axes in groups else check
    for axes, value in groups.items():
        total = ir.Output(ir.Tensor("checked", ir.INDEX, ()), ())
        reducer = ir.reducer("add", ir.INDEX) if axes else None
        yield ir.Generic("check", axes, (value,), (total,), ir.TRUE, reducer, op.location)
