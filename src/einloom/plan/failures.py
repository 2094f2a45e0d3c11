"""An assignment that fails writes nothing."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds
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
    passes = list(_checking(op))
    if sum(sizes.points(each.axes, each.where) for each in passes) < 2 * sizes.volume(
        out.tensor.shape
    ):
        return [*passes, op]
    draft = replace(out.tensor, name="draft", strides=None)
    return [replace(op, outs=(replace(out, tensor=draft),)), copy(draft, out.tensor, op.location)]


def _checking(op: ir.Generic) -> Iterator[ir.Generic]:
    """Ops that make the checks and write nothing that is read: one for those on the same axes."""
    groups: dict[tuple[ir.Axis, ...], ir.Expr] = {}
    for check in _checks(op):
        used = check.variables | op.where.variables
        # Any other axis matters only if it may be empty, and then nothing is checked.
        axes = tuple(
            ir.Axis(a.var, a.extent if a.var in used else ir.minimum(a.extent, 1), "reduce")
            for a in op.axes
            if a.var in used or not Bounds().at_most(1, a.extent)
        )
        groups[axes] = ir.prim("add", groups[axes], check) if axes in groups else check
    for axes, value in groups.items():
        total = ir.Output(ir.Tensor("checked", ir.INDEX, ()), ())
        reducer = ir.reducer("add", ir.INDEX) if axes else None
        yield ir.Generic("check", axes, (value,), (total,), op.where, reducer, op.location)


def _checks(op: ir.Generic) -> list[ir.Expr]:
    """Indices that fail where the op would. A check in a branch needs its choice around it."""
    found: list[ir.Expr] = []
    seen, pending = set(), expressions(op)
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, ir.Checked):
            found.append(node)
        elif not isinstance(node, ir.If):
            pending += node.operands
        elif ir.has_check(node):
            found.append(ir.cast(ir.cast(node, ir.BOOL), ir.INDEX))
    return found
