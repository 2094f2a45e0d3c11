"""Visiting and rewriting structured ops."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from einloom.ir.exprs import Expr, Tensor, Var
from einloom.ir.ops import Generic, Output
from einloom.ir.rewrite import ExprMap, substituter, tensor_replacer, tensors_in, variables_in


def expressions(op: Generic) -> list[Expr]:
    found = [*op.values, op.where]
    for out in op.outs:
        found += [*out.at, out.init] if isinstance(out.init, Expr) else out.at
    return found


def inputs(op: Generic) -> list[Tensor]:
    starts = [out.init for out in op.outs if isinstance(out.init, Tensor)]
    return list(dict.fromkeys([*tensors_in(*expressions(op)), *starts]))


def rewritten(op: Generic, change: ExprMap) -> Generic:
    outs = tuple(
        Output(
            out.tensor,
            tuple(map(change, out.at)),
            change(out.init) if isinstance(out.init, Expr) else out.init,
        )
        for out in op.outs
    )
    values = tuple(map(change, op.values))
    return replace(op, values=values, outs=outs, where=change(op.where))


def live_ops(ops: Sequence[Generic], wanted: Iterable[Tensor]) -> tuple[Generic, ...]:
    needed, kept = set(wanted), []
    for op in reversed(ops):
        if any(out.tensor in needed for out in op.outs):
            needed.update(inputs(op))
            kept.append(op)
    return tuple(reversed(kept))


def with_tensors(op: Generic, tensors: Mapping[Tensor, Tensor]) -> Generic:
    def renamed(out: Output) -> Output:
        init = tensors.get(out.init, out.init) if isinstance(out.init, Tensor) else out.init
        return Output(tensors.get(out.tensor, out.tensor), out.at, init)

    return with_exprs(replace(op, outs=tuple(map(renamed, op.outs))), tensor_replacer(tensors))


def with_exprs(op: Generic, change: ExprMap) -> Generic:
    """`rewritten`, with the extents of its axes too."""
    axes = tuple(replace(axis, extent=change(axis.extent)) for axis in op.axes)
    return replace(rewritten(op, change), axes=axes)


def variables_of(op: Generic) -> frozenset[Var]:
    sizes = [size for out in op.outs for size in out.tensor.shape]
    return variables_in(*expressions(op), *[axis.extent for axis in op.axes], *sizes)


def with_own_axes(op: Generic) -> Generic:
    """For a new op that is made from another, as the planner joins the axes of several."""
    fresh = {axis.var: replace(axis.var) for axis in op.axes}
    axes = tuple(replace(axis, var=fresh[axis.var]) for axis in op.axes)
    return with_exprs(replace(op, axes=axes), substituter(fresh))
