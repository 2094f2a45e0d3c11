"""Making sure that the results of a finished list of ops can be held."""

from collections.abc import Collection
from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.errors import OutOfMemory
from einloom.ir.regions import inputs, with_tensors
from einloom.ops.builder import Builder
from einloom.storage import memory_limit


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


def check_memory(builder: Builder, result: ir.Tensor) -> None:
    """Refuses a dense result that is larger than memory, and names the op that made it so."""
    if not _too_large(builder, result):
        return
    makers = {out.tensor: op for op in builder.ops for out in op.outs}
    if (culprit := makers.get(result)) is None:
        return  # an earlier run makes it, and a call reports if it can't be allocated
    while large := [t for t in inputs(culprit) if t in makers and _too_large(builder, t)]:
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
    if builder.free_sizes & ir.variables_in(*tensor.shape):  # it may run on another machine
        return False
    count: ir.Expr = ir.const(1, ir.FLOAT64)  # in floating point, which can't overflow
    for size in tensor.shape:
        count = ir.prim("mul", count, ir.cast(size, ir.FLOAT64))
    return builder.decided(ir.prim("le", count, ir.const(capacity, ir.FLOAT64))) is False
