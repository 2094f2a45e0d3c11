"""An assignment that fails writes nothing."""

from collections.abc import Container, Sequence
from dataclasses import replace

from einloom import ir
from einloom.ops.checking import checking, checks_in
from einloom.plan import sizes
from einloom.plan.program import copy


def all_or_nothing(op: ir.Generic, params: Container[ir.Tensor]) -> Sequence[ir.Generic]:
    """An op that might fail after writing part of a parameter, as ops that can't.

    Either its checks are all made first, or it works on a copy, whichever touches less.
    """
    out, *others = op.outs
    if others or out.tensor not in params or out.tensor.is_sparse or not op.axes:
        return [op]
    passes = list(checking(op, checks_in(op)))
    if sum(sizes.points(each.axes, each.where) for each in passes) < 2 * sizes.volume(
        out.tensor.shape
    ):
        return [*passes, op]
    draft = replace(out.tensor, name="draft", strides=None)
    return [replace(op, outs=(replace(out, tensor=draft),)), copy(draft, out.tensor, op.location)]
