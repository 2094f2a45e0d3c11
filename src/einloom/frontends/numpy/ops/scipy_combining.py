"""The functions of `scipy.sparse` that cut matrices up, or join them."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array, plain
from einloom.frontends.numpy.lineage import descended, major_of
from einloom.frontends.numpy.operands import as_dtype, promoted
from einloom.frontends.numpy.ops.scipy_constructors import (
    MOST_PARTS,
    chosen_kind,
    construct,
    eye,
    left_to_scipy,
    new_matrix,
    noted,
    operand,
)
from einloom.frontends.numpy.ops.scipy_operators import is_sparse
from einloom.frontends.numpy.ops.scipy_storage import lines_of
from einloom.frontends.numpy.ops.ufuncs import evaluated
from einloom.frontends.numpy.trace import current, refusal
from einloom.frontends.numpy.traced_numbers import pinned
from einloom.ir.errors import Bailout
from einloom.ops import sparse_building, sparse_lines, sparse_selecting
from einloom.ops.values import Value


def _triangle(name: str, A: Any, k: Any = 0, format: Any = None) -> Array:
    a, kind = operand(A, name), chosen_kind(format, "coo", name)
    offset = ir.as_index(operator.index(pinned(k)))

    def holds(point: tuple[ir.Expr, ...]) -> ir.Expr:
        above = point[1] - point[0] - offset
        return ir.less(above, 1) if name == "tril" else ir.less(-1, above)

    kept = sparse_selecting.entries_where(current(), name, a.value, holds)
    major = major_of(a) if kind == "coo" else int(kind == "csc")
    return descended(new_matrix(kept, kind, a.legacy), major, a)


def _kron(A: Any, B: Any, format: Any = None) -> Array:
    trace, a, b = current(), operand(A, "kron"), operand(B, "kron")
    kind, dtype = chosen_kind(format, "coo", "kron"), promoted(plain(a), plain(b))
    left, right = (lines_of(each, int(kind == "csc"), whole=True) for each in (a, b))
    counts = [sparse_lines.entry_count(trace, each) for each in (left, right)]
    if format is None:
        message = "kron gives whole blocks for an operand this dense; give it a format"
        trace.check(ir.less(2 * counts[1], ir.product(b.extents)), Bailout, message)
    if dtype is not ir.FLOAT64:
        message = "kron of a matrix without entries has another type"
        trace.check(ir.all_of(ir.less(0, count) for count in counts), Bailout, message)

    def times(x: ir.Expr, y: ir.Expr) -> ir.Expr:
        return evaluated(np.multiply, dtype, ir.cast(x, dtype), ir.cast(y, dtype))

    product = sparse_building.kronecker(trace, left, right, dtype, times)
    return _joined(product, kind, [a, b])


def _joined(value: Value, kind: str, parts: Sequence[Array]) -> Array:
    result = new_matrix(value, kind, all(each.legacy for each in parts))
    known = descended(result, None if kind == "coo" else int(kind == "csc"), *parts).buffer.lineage
    return noted(result, index=ir.INT32 if known and known.index is ir.INT32 else None)


def _blocks(legacy: bool | None, blocks: Any, format: Any = None, dtype: Any = None) -> Array:
    trace = current()
    if not all(type(each) in (list, tuple) for each in (blocks, *blocks)):
        raise left_to_scipy("block_array")
    given = {(i, j): x for i, row in enumerate(blocks) for j, x in enumerate(row) if x is not None}
    if not 0 < len(given) <= MOST_PARTS or len({*map(len, blocks)}) > 1:
        raise left_to_scipy("block_array")
    parts = {
        place: operand(x if is_sparse(x) else construct("coo", True, x), "block_array")
        for place, x in given.items()
    }
    sizes: list[list[ir.Expr]] = [[], []]
    for axis, count in enumerate((len(blocks), len(blocks[0]))):
        for band in range(count):
            found = [x.extents[axis] for place, x in parts.items() if place[axis] == band]
            if not found or not all(trace.same_size(found[0], each) for each in found):
                raise left_to_scipy("block_array")
            sizes[axis].append(found[0])
    kinds = {each.kind for each in parts.values()}
    is_alike = (
        len(kinds) == 1 and kinds <= {"csr", "csc"} and len(parts) == len(blocks) * len(blocks[0])
    )
    kind = chosen_kind(format, kinds.pop() if is_alike else "coo", "block_array")
    # SciPy only joins the arrays of such arguments, where we would check them as well.
    only_joins = is_alike and kind == parts[0, 0].kind and len(sizes[kind == "csr"]) == 1
    if only_joins and all(each.buffer.param for each in parts.values()) and not trace.is_strict:
        raise left_to_scipy("block_array")
    common = promoted(*map(plain, parts.values()))
    if dtype is not None and as_dtype(dtype) is not common:
        if not np.can_cast(common.numpy, as_dtype(dtype).numpy):
            raise left_to_scipy("block_array")
        common = as_dtype(dtype)
    lines = {place: lines_of(x, int(kind == "csc")) for place, x in parts.items()}
    value = sparse_building.from_blocks(trace, lines, tuple(sizes[0]), tuple(sizes[1]), common)
    result = _joined(value, kind, [*parts.values()])
    return result if legacy is None else result.in_class(kind, legacy)


def _listed(blocks: Any) -> Sequence[Any]:
    if type(blocks) not in (list, tuple):
        raise refusal("the blocks of a sparse matrix must come in a list or a tuple")
    return list(blocks)


def _stack(axis: int, blocks: Any, format: Any = None, dtype: Any = None) -> Array:
    parts = _listed(blocks)
    return _blocks(None, [parts] if axis else [[each] for each in parts], format, dtype)


def _block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Array:
    parts = [operand(each, "block_diag") for each in _listed(mats)]
    grid = [[x if i == j else None for j in range(len(parts))] for i, x in enumerate(parts)]
    return _blocks(None, grid, format or "coo", dtype)


def _find(A: Any) -> tuple[Array, ...]:
    a = operand(A, "find")
    listed = construct("coo", False, a, copy=True)
    listed.sum_duplicates()
    listed.eliminate_zeros()
    return listed.row, listed.col, listed.data.copy()


def _kronsum(A: Any, B: Any, format: Any = None) -> Any:
    a, b = (operand(each, "kronsum") for each in (A, B))
    for name, each in zip("AB", (a, b), strict=True):
        if not current().same_size(*each.extents):
            raise current().error(f"{name} is not square")
    legacy, dtype = a.legacy and b.legacy, promoted(plain(a), plain(b)).numpy
    first, second = (eye(legacy, x.shape[0], dtype=dtype) for x in (a, b))
    total = _kron(second, a, "csr") + _kron(b, first, "csr")
    return total if format is None else total.asformat(format)


ROWS: dict[str, Callable[..., object]] = {
    "find": _find,
    "tril": partial(_triangle, "tril"),
    "triu": partial(_triangle, "triu"),
    "kron": _kron,
    "kronsum": _kronsum,
    "block_array": partial(_blocks, False),
    "bmat": partial(_blocks, None),
    "hstack": partial(_stack, 1),
    "vstack": partial(_stack, 0),
    "block_diag": _block_diag,
}
