"""How dense values are laid out when sparse loops write or read them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from einloom import ir
from einloom.ir.regions import rewritten
from einloom.plan import sizes
from einloom.plan.conditions import guarded, requirement, stored_leaves, structural
from einloom.plan.patterns import level_order, temporary
from einloom.plan.program import Program, axes_over, is_plain, start_value, variables

# A dense temporary is compressed when it has this many elements, and this many for each entry.
_LARGE = 1 << 20
_EMPTINESS = 64
# An operand is transposed when rows at least this long are gathered this often each.
_VECTOR = 8
_REUSE = 3


def compress_temporaries(program: Program) -> Program:
    """Makes a large temporary sparse if few points reach it, as in a hypersparse row sum."""
    fixed = {*program.outputs, *(out.init for op in program.ops for out in op.outs)}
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
        if out.tensor not in fixed and (sparse := _compressed(op)):
            compressed[out.tensor] = sparse, start_value(op), op.reducer
            op = replace(op, outs=(ir.Output(sparse, out.at),))
        ops.append(op)
    return program.having(ops)


def _compressed(op: ir.Generic) -> ir.Tensor | None:
    tensor, at = op.outs[0].tensor, op.outs[0].at
    if op.where is ir.TRUE or tensor.is_sparse or len(op.outs) > 1 or not is_plain(op):
        return None
    if op.reducer is not None and op.reducer.ordered:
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
    """Where entries pick out columns of a dense tensor, uses rows of a transposed copy."""
    return program.having(each for op in program.ops for each in _with_rows(op))


def _with_rows(op: ir.Generic) -> Iterator[ir.Generic]:
    if structural(op.where) is ir.TRUE:
        yield op
        return
    changes: dict[ir.Expr, ir.Expr] = {}
    for load in ir.loads(*op.values):
        if rows := _as_rows(op, load):
            changes[load] = rows.tensor[tuple(load.indices[n] for n in rows.order)]
            yield _transpose(op, load.tensor, rows.tensor, rows.order)
    op = rewritten(op, ir.substituter(changes))
    out = op.outs[0]
    target = out.tensor[out.at]
    # Columns that the outermost loop picks are each finished in registers, and written once.
    in_turn = any(leaf.path[0] is fastest_index(target) for leaf in stored_leaves(op.where))
    rows = _as_rows(op, target)
    if rows is None or in_turn or len(op.outs) > 1 or isinstance(out.init, ir.Tensor):
        yield op
        return
    at = tuple(out.at[n] for n in rows.order)
    yield replace(op, outs=(ir.Output(rows.tensor, at, out.init),))
    yield _transpose(op, rows.tensor, out.tensor, [rows.order.index(n) for n in range(len(at))])


class _Rows(NamedTuple):
    tensor: ir.Tensor
    order: list[int]  # the original's dimension behind each of its own


def _as_rows(op: ir.Generic, element: ir.Load) -> _Rows | None:
    """A layout that has the op's dense axes last, if the tensor lacks one and would repay it."""
    tensor, picking = element.tensor, structural(op.where).variables
    dense = {a.var for a in op.axes if a.var not in picking and sizes.length(a.extent) >= _VECTOR}
    if fastest_index(element) not in picking or dense.isdisjoint(element.indices):
        return None
    if sizes.points(op.axes, op.where) < _REUSE * sizes.volume(tensor.shape):
        return None
    order = sorted(range(tensor.rank), key=lambda n: element.indices[n] in dense)
    shape = tuple(tensor.shape[n] for n in order)
    return _Rows(ir.Tensor(f"{tensor.name}_rows", tensor.dtype, shape), order)


def _transpose(
    op: ir.Generic, source: ir.Tensor, target: ir.Tensor, order: list[int]
) -> ir.Generic:
    axes = axes_over(source.shape)
    outs = (ir.Output(target, tuple(axes[n].var for n in order)),)
    return ir.Generic("transpose", axes, (source[variables(axes)],), outs, location=op.location)
