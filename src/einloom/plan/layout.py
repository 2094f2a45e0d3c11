"""How dense values are laid out when sparse loops write or read them."""

from collections.abc import Iterator
from dataclasses import replace

from einloom import ir
from einloom.plan import sizes
from einloom.plan.conditions import guarded, requirement, structural
from einloom.plan.formats import level_order, temporary
from einloom.plan.program import (
    Program,
    axes_over,
    is_plain,
    rewritten,
    start_value,
    variables,
)

# A dense temporary is compressed when it has this many elements, and this many for each entry.
_LARGE = 1 << 20
_EMPTINESS = 64
# An operand is transposed when rows at least this long are gathered this often each.
_VECTOR = 8
_REUSE = 3


def compress_temporaries(program: Program) -> Program:
    """A large dense temporary that few points reach, such as the row sums of a hypersparse
    matrix, keeps just the elements that they reach."""
    starts = {out.init for op in program.ops for out in op.outs}
    compressed: dict[ir.Tensor, tuple[ir.Tensor, ir.Expr, ir.Reducer | None]] = {}

    def read(load: ir.Expr) -> ir.Expr:
        if not isinstance(load, ir.Load) or load.tensor not in compressed:
            return load
        tensor, start, reducer = compressed[load.tensor]
        element: ir.Expr = tensor[load.indices]
        entry = requirement(element)
        if reducer and start is not reducer.identity[0]:
            (element,) = reducer.apply((start,), (element,))
        return guarded(entry, element, start)

    redirect = ir.rewriter(read)
    ops = []
    for op in program.ops:
        op = rewritten(op, redirect) if compressed else op
        out = op.outs[0]
        if out.tensor not in (*program.outputs, *starts) and (sparse := _compressed(op)):
            compressed[out.tensor] = sparse, start_value(op), op.reducer
            op = replace(op, outs=(ir.Output(sparse, out.at),))
        ops.append(op)
    return program.having(ops)


def _compressed(op: ir.Generic) -> ir.Tensor | None:
    tensor, at = op.outs[0].tensor, op.outs[0].at
    if op.where is ir.TRUE or tensor.is_sparse or len(op.outs) > 1 or not is_plain(op):
        return None
    size, count = sizes.volume(tensor.shape), sizes.points(op.axes, op.where)
    if size < _LARGE or size < _EMPTINESS * count or not isinstance(start_value(op), ir.Const):
        return None
    order = level_order(at, op.where)
    return temporary(tensor.name, tensor.dtype, tensor.shape, order, count) if order else None


def fastest_index(element: ir.Load) -> ir.Expr:
    """The index along which a dense tensor's elements are closest in memory."""
    tensor = element.tensor
    dimensions = [n for n, extent in enumerate(tensor.shape) if ir.constant(extent) != 1]
    if tensor.is_sparse or not dimensions:
        return ir.as_index(0)
    return element.indices[min(reversed(dimensions), key=lambda n: sizes.stride(tensor, n))]


def pack_gathered(program: Program) -> Program:
    """Where entries pick out columns of a dense operand, reads rows of a transposed copy."""
    return program.having(each for op in program.ops for each in _with_rows(op))


def _with_rows(op: ir.Generic) -> Iterator[ir.Generic]:
    picking = structural(op.where).variables
    if not picking:
        yield op
        return
    dense = {a.var for a in op.axes if a.var not in picking and sizes.length(a.extent) >= _VECTOR}
    changes: dict[ir.Expr, ir.Expr] = {}
    for load in ir.loads(*op.values) if dense else ():
        tensor, indices = load.tensor, load.indices
        if (
            fastest_index(load) in picking
            and not dense.isdisjoint(indices)
            and sizes.points(op.axes, op.where) >= _REUSE * sizes.volume(tensor.shape)
        ):
            order = sorted(range(tensor.rank), key=lambda n: indices[n] in dense)
            shape = tuple(tensor.shape[n] for n in order)
            rows = ir.Tensor(f"{tensor.name}_rows", tensor.dtype, shape)
            axes = axes_over(tensor.shape)
            outs = (ir.Output(rows, tuple(axes[n].var for n in order)),)
            yield ir.Generic(
                "transpose", axes, (tensor[variables(axes)],), outs, location=op.location
            )
            changes[load] = rows[tuple(indices[n] for n in order)]
    yield rewritten(op, ir.substituter(changes))
