"""Tidying a finished list of ops, and checking that its results can be held."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds
from einloom.frontends.builder import Builder
from einloom.ir.errors import OutOfMemory
from einloom.storage import memory_limit


def inputs_of(op: ir.Generic) -> list[ir.Tensor]:
    starts = [out.init for out in op.outs if out.init is not None]
    places = [index for out in op.outs for index in out.at]
    fills = [start for start in starts if isinstance(start, ir.Expr)]
    read = ir.tensors_in(op.where, *op.values, *places, *fills)
    return read + [start for start in starts if isinstance(start, ir.Tensor)]


def variables_of(op: ir.Generic) -> frozenset[ir.Var]:
    exprs = [op.where, *op.values, *(axis.extent for axis in op.axes)]
    for out in op.outs:
        exprs += [*out.at, *out.tensor.shape]
        exprs += [out.init] if isinstance(out.init, ir.Expr) else []
    return ir.variables_in(*exprs)


def live_ops(ops: Sequence[ir.Generic], wanted: Iterable[ir.Tensor]) -> tuple[ir.Generic, ...]:
    needed, kept = set(wanted), []
    for op in reversed(ops):
        if any(out.tensor in needed for out in op.outs):
            needed.update(inputs_of(op))
            kept.append(op)
    return tuple(reversed(kept))


def with_wide_positions(func: ir.Func, fixed: Collection[ir.Tensor]) -> ir.Func | None:
    """`func` with 64-bit positions in the sparse tensors that it makes, if that changes any."""
    if not isinstance(func.body, ir.Region):
        return None
    fixed = {*fixed, *[value for _, value in func.body.updates]}
    wide = {
        out.tensor: replace(out.tensor, format=replace(out.tensor.format, pos_bits=64))
        for op in func.body.ops
        for out in op.outs
        if out.tensor.format and out.tensor.format.pos_bits != 64 and out.tensor not in fixed
    }
    if not wide:
        return None
    body = replace(func.body, ops=tuple(with_tensors(op, wide) for op in func.body.ops))
    return replace(func, body=body, results=tuple(wide.get(r, r) for r in func.results))


def with_tensors(op: ir.Generic, tensors: Mapping[ir.Tensor, ir.Tensor]) -> ir.Generic:
    def renamed(out: ir.Output) -> ir.Output:
        init = tensors.get(out.init, out.init) if isinstance(out.init, ir.Tensor) else out.init
        return ir.Output(tensors.get(out.tensor, out.tensor), out.at, init)

    return with_exprs(replace(op, outs=tuple(map(renamed, op.outs))), ir.tensor_replacer(tensors))


def with_exprs(op: ir.Generic, change: ir.ExprMap) -> ir.Generic:
    def changed(out: ir.Output) -> ir.Output:
        init = change(out.init) if isinstance(out.init, ir.Expr) else out.init
        return ir.Output(out.tensor, tuple(map(change, out.at)), init)

    return replace(
        op,
        axes=tuple(replace(axis, extent=change(axis.extent)) for axis in op.axes),
        values=tuple(map(change, op.values)),
        outs=tuple(map(changed, op.outs)),
        where=change(op.where),
    )


def check_memory(builder: Builder, result: ir.Tensor) -> None:
    """Refuses a dense result that is larger than memory, and names the op that made it so."""
    if not _too_large(builder, result):
        return
    makers = {out.tensor: op for op in builder.ops for out in op.outs}
    culprit = makers[result]
    while large := [t for t in inputs_of(culprit) if t in makers and _too_large(builder, t)]:
        culprit = makers[large[0]]
    raise OutOfMemory(
        f"{culprit.name} makes a dense array of shape "
        f"{builder.shape_text(culprit.outs[0].tensor.shape)}, "
        f"too large for the {memory_limit() / 2**30:.0f} GiB of memory here\n"
        "  reduce it or multiply it by a sparse array; if it is mostly zeros, give format=",
        culprit.location,
    )


def _too_large(builder: Builder, tensor: ir.Tensor) -> bool:
    capacity = memory_limit() // tensor.dtype.size
    if tensor.is_sparse or Bounds().at_most(ir.product(tensor.shape), capacity):
        return False
    count: ir.Expr = ir.const(1, ir.FLOAT64)  # in floating point, which can't overflow
    for size in tensor.shape:
        count = ir.prim("mul", count, ir.cast(size, ir.FLOAT64))
    return not builder.holds(ir.prim("le", count, ir.const(capacity, ir.FLOAT64)))
