"""A symmetric product, such as `X.T @ X` or the distances between rows, does half its work.

Each block of columns is paired with the half of the blocks of rows that follow it round a circle,
which reaches every pair in one order or the other. That is an ordinary batch of products, so the
recipes need to know nothing of triangles.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from einloom import ir
from einloom.analysis import offset
from einloom.plan import sizes
from einloom.plan.program import Program, axes_of, is_plain, variables

_BLOCKS = (16, 24, 32, 48)  # whole numbers of register tiles
_NARROWEST = 128  # the bytes across a block
_MOST_WORK, _MOST_SMALL_WORK = 0.8, 0.9  # of the whole product's
# A few rows of this many bytes gain from small blocks, as they are read where they lie.
_LONG_ROW, _SMALL_BLOCKS = 1024, (8, 12)
_SHALLOWEST = 64  # terms for each result, below which mirroring costs more than it saves
# A chunk's terms far outnumber its results, so that the partial results take little memory.
_CHUNK_PER_ROW, _SHORTEST_CHUNK, _FEWEST_CHUNKS = 4, 1024, 4
_WHOLE_VECTORS = 8  # with a multiple of this many terms, a chunk's copy has no partial tiles
_COMMUTATIVE = frozenset(["add", "mul", "and", "or", "xor", "eq", "ne"])


def halve_symmetric(program: Program) -> Program:
    return program.having(step for op in program.ops for step in _halved(op, program.strict_fp))


def _halved(op: ir.Generic, strict_fp: bool) -> tuple[ir.Generic, ...]:
    if op.reducer is None or op.where is not ir.TRUE or len(op.outs) != 1:
        return (op,)
    if op.reducer.ordered or op.outs[0].init is not None:
        return (op,)
    terms, (value,) = axes_of(op, "reduce"), op.values
    if sizes.volume(axis.extent for axis in terms) < _SHALLOWEST or not is_plain(op):
        return (op,)
    for row, column in combinations(axes_of(op, "spatial"), 2):
        pair = row.extent is column.extent and _operands(value, row, column)
        if pair and _is_storable(op, column, pair[0]):
            block = _block_for(sizes.length(row.extent), pair[0], terms[-1])
            return _in_blocks(op, row, column, *pair, block, strict_fp) if block else (op,)
    return (op,)


def _block_for(length: float, operand: ir.Expr, term: ir.Axis) -> int | None:
    size = operand.dtype.size
    blocks = [block for block in _BLOCKS if block * size >= _NARROWEST]
    is_long = _lies_along(operand, term) and sizes.length(term.extent) * size >= _LONG_ROW
    small = _best_block(length, _SMALL_BLOCKS, _MOST_SMALL_WORK) if is_long else None
    return _best_block(length, blocks, _MOST_WORK) or small


def _best_block(length: float, blocks: Sequence[int], share: float) -> int | None:
    """None unless it does at most that share of the whole product's work."""

    def work(block: int) -> float:
        count = math.ceil(length / block)
        return count * (count // 2 + 1) * block * (block + 2)  # narrow blocks load more often

    best = min(blocks, key=work, default=None)
    return best if best and work(best) < share * length**2 else None


def _lies_along(operand: ir.Expr, term: ir.Axis) -> bool:
    return (
        isinstance(operand, ir.Load) and ir.constant(ir.coefficient(offset(operand), term.var)) == 1
    )


def _operands(value: ir.Expr, row: ir.Axis, column: ir.Axis) -> tuple[ir.Expr, ir.Expr] | None:
    """The row's operand and the column's, if they are alike and may trade places."""
    is_even = False  # whether what is applied to `value` ignores its sign
    while isinstance(value, ir.Prim | ir.Cast):
        inner = list(dict.fromkeys(x for x in value.operands if x.variables))
        name = value.op if isinstance(value, ir.Prim) else ""
        if len(inner) == 1:
            is_square = name == "mul" and len(set(value.operands)) == 1
            is_even = is_square or name == "abs" or (is_even and name == "rounded")
            value = inner[0]
            continue
        is_signed_float = value.dtype.kind == "float"
        if len(inner) != 2 or not (
            name in _COMMUTATIVE or (name == "sub" and is_even and is_signed_float)
        ):
            return None
        left, right = inner if row.var in inner[0].variables else inner[::-1]
        is_alike = ir.substitute(left, {row.var: column.var}) is right
        is_apart = row.var in left.variables and column.var not in left.variables
        # A complex product rounds one of its two terms, so the order shows.
        return (left, right) if is_alike and is_apart and left.dtype.kind != "complex" else None
    return None


def _is_storable(op: ir.Generic, column: ir.Axis, operand: ir.Expr) -> bool:
    """Its copy is no larger than what it is computed from, as overlapping windows would be."""
    tensors = ir.tensors_in(operand)
    if op.outs[0].tensor.is_sparse or any(tensor.is_sparse for tensor in tensors):
        return False
    if isinstance(operand, ir.Cast) and operand.dtype.is_integer:
        return False  # narrow integers have faster instructions of their own
    size = sizes.volume(axis.extent for axis in op.axes if axis is not column)
    return size <= 2 * sum(sizes.volume(tensor.shape) for tensor in tensors)


def _in_blocks(
    op: ir.Generic,
    row: ir.Axis,
    column: ir.Axis,
    left: ir.Expr,
    right: ir.Expr,
    block: int,
    strict_fp: bool,
) -> tuple[ir.Generic, ...]:
    terms, count = axes_of(op, "reduce"), ir.ceildiv(row.extent, block)
    batch = tuple(axis for axis in axes_of(op, "spatial") if axis not in (row, column))
    p, q = (ir.Axis(ir.Var(name), count) for name in ("row_block", "column_block"))
    i, j = (ir.Axis(ir.Var(axis.var.name), ir.as_index(block)) for axis in (row, column))
    ahead = ir.Axis(ir.Var("ahead"), count // 2 + 1)
    b = variables(batch)

    def mapped(name: str, axes: tuple[ir.Axis, ...], value: ir.Expr) -> ir.Generic:
        axes = tuple(replace(axis, kind="spatial") for axis in axes)
        tensor = ir.Tensor(name, value.dtype, tuple(axis.extent for axis in axes))
        outs = (ir.Output(tensor, variables(axes)),)
        return replace(op, axes=axes, values=(value,), outs=outs, reducer=None)

    def in_block(operand: ir.Expr, axis: ir.Axis, place: ir.Expr) -> ir.Expr:
        element, zero = ir.substitute(operand, {axis.var: place}), ir.const(0, operand.dtype)
        return ir.if_then_else(ir.less(place, axis.extent), element, zero)

    is_along = _lies_along(left, terms[-1])
    is_dot = op.values[0] in (ir.prim("mul", left, right), ir.prim("mul", right, left))
    chunks, own, other = tuple[ir.Axis, ...](), left, right
    if is_dot and not (is_along or strict_fp) and (cut := _in_chunks(op, row)):
        chunks, terms, place = cut
        (whole,) = axes_of(op, "reduce")
        own = in_block(left, whole, place)

    # Each row is read for many blocks, so it should lie along its terms. Columns are packed once,
    # and from the same copy, as their rows are the first to be read.
    first, copies, lead = (q.var + ahead.var) % count * block, [], (*batch, *chunks)
    if not is_along:
        copies.append(mapped("rows", (*lead, row, *terms), own))
        own = copies[0].outs[0].tensor[copies[0].outs[0].at]
        other = ir.substitute(own, {row.var: column.var})
    rows = ir.substitute(own, {row.var: ir.minimum(first + i.var, row.extent - 1)})
    operands = {left: rows, right: in_block(other, column, q.var * block + j.var)}
    half = mapped("half", (*lead, q, ahead, i, j), ir.substitute(op.values[0], operands))
    sums = [replace(half, axes=(*half.axes, *terms), reducer=op.reducer)]
    for chunk in chunks:
        total = mapped("total", (*batch, q, ahead, i, j), half.outs[0].tensor[half.outs[0].at])
        axes = (*total.axes, replace(chunk, kind="reduce"))
        sums.append(replace(total, axes=axes, reducer=op.reducer))
    halves = sums[-1].outs[0].tensor

    distance = (p.var - q.var) % count
    mirrored = ir.if_then_else(
        ir.less(distance, ahead.extent),
        halves[(*b, q.var, distance, i.var, j.var)],
        halves[(*b, p.var, count - distance, j.var, i.var)],
    )
    mirroring = mapped("mirrored", (*batch, p, i, q, j), mirrored)
    at = (*b, row.var // block, row.var % block, column.var // block, column.var % block)
    element = mirroring.outs[0].tensor[at]
    cropping = replace(op, axes=axes_of(op, "spatial"), values=(element,), reducer=None)
    return *copies, *sums, mirroring, cropping


def _in_chunks(
    op: ir.Generic, row: ir.Axis
) -> tuple[tuple[ir.Axis], tuple[ir.Axis], ir.Expr] | None:
    """The chunks of a very long sum, the terms of each, and their places, which overrun a little.

    The copy of one chunk then stays in the cache, and is never made whole.
    """
    term, *others = axes_of(op, "reduce")
    length = max(int(_CHUNK_PER_ROW * sizes.length(row.extent)), _SHORTEST_CHUNK)
    is_sum = op.reducer is not None and op.reducer.name == "add"
    if others or not is_sum or sizes.length(term.extent) < _FEWEST_CHUNKS * length:
        return None
    chunk = ir.Axis(ir.Var("chunk"), ir.ceildiv(term.extent, length))
    vectors = ir.ceildiv(term.extent, ir.maximum(chunk.extent, 1) * _WHOLE_VECTORS)
    within = replace(term, extent=vectors * _WHOLE_VECTORS)
    return (chunk,), (within,), chunk.var * within.extent + term.var
