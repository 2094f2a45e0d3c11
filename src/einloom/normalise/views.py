"""Memory that is used as several types, as C's casts between pointers do.

No later stage has two names for one array. So each access through a `View` becomes arithmetic on
the bits of its base's own elements, which is right whatever overlaps. Elements are little-endian.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import TypeGuard

from einloom import ir

Views = Mapping[ir.Tensor, ir.Tensor]  # each has one axis, and starts where its base does


def taken_out(func: ir.Func, which: Callable[[ir.View], bool]) -> tuple[ir.Func, Views]:
    """Without the statements that declare these views."""
    found = {s.tensor: s.base for s in ir.statements(func.loops) if _is_chosen(s, which)}
    if not found:
        return func, {}
    body = ir.transform(func.loops, lambda stmt: () if _is_chosen(stmt, which) else (stmt,))
    return replace(func, body=body), found


def _is_chosen(stmt: ir.Stmt, which: Callable[[ir.View], bool]) -> TypeGuard[ir.View]:
    return isinstance(stmt, ir.View) and which(stmt)


def composed(func: ir.Func, views: Views) -> ir.Func:
    if not views:
        return func
    read = ir.load_replacer({view: partial(_load, view.dtype, views[view]) for view in views})

    def rule(stmt: ir.Stmt) -> ir.Body:
        if not (isinstance(stmt, ir.Store) and stmt.target.tensor in views):
            return (ir.map_own_exprs(stmt, read),)
        stores = _stores(views[stmt.target.tensor], read(stmt.target.indices[0]), read(stmt.value))
        return tuple(replace(each, location=stmt.location) for each in stores)

    return replace(func, body=ir.transform(func.loops, rule))


def element_at(tensor: ir.Tensor, offset: ir.Expr | int) -> ir.Load:
    """Before arrays have their final shapes, the last index may overrun its axis."""
    return tensor[(*[0] * (tensor.rank - 1), offset)[: tensor.rank]]


def _load(dtype: ir.DType, base: ir.Tensor, indices: tuple[ir.Expr, ...]) -> ir.Expr:
    (at,), unit, word = indices, base.dtype, _word(dtype)
    if dtype is unit:
        return element_at(base, at)
    if dtype.size < unit.size:
        whole, shift = _part(base, dtype, at)
        return _value(ir.cast(ir.prim("shr", _bits(whole), shift), word), dtype)
    count = dtype.size // unit.size
    parts = [ir.cast(_bits(element_at(base, at * count + n)), word) for n in range(count)]
    moved = [_shifted("shl", part, 8 * unit.size * n) for n, part in enumerate(parts)]
    return _value(reduce(partial(ir.prim, "or"), moved), dtype)


def _stores(base: ir.Tensor, at: ir.Expr, value: ir.Expr) -> list[ir.Stmt]:
    dtype, unit, word = value.dtype, base.dtype, _word(base.dtype)
    if dtype.size == unit.size:
        return [
            ir.Store(element_at(base, at), value if dtype is unit else _value(_bits(value), unit))
        ]
    if dtype.size < unit.size:
        whole, shift = _part(base, dtype, at)
        mask = ir.prim("shl", ir.const(256**dtype.size - 1, word), shift)
        kept = ir.prim("and", _bits(whole), ir.prim("not", mask))
        new = ir.prim("shl", ir.cast(_bits(value), word), shift)
        return [ir.Store(whole, _value(ir.prim("or", kept, new), unit))]
    stmts: list[ir.Stmt] = []

    def held(expr: ir.Expr) -> ir.Expr:
        """The first part may overwrite what it reads."""
        if not ir.loads(expr):
            return expr
        scalar = ir.Tensor("bits", expr.dtype, ())[()]
        stmts.extend((ir.Alloc(scalar.tensor), ir.Store(scalar, expr)))
        return scalar

    count, at, bits = dtype.size // unit.size, held(at), held(_bits(value))
    for n in range(count):
        part = ir.cast(_shifted("shr", bits, 8 * unit.size * n), word)
        stmts.append(ir.Store(element_at(base, at * count + n), _value(part, unit)))
    return stmts


def _part(base: ir.Tensor, dtype: ir.DType, at: ir.Expr) -> tuple[ir.Load, ir.Expr]:
    """The element that holds a narrower one, and the first of its bits."""
    count = base.dtype.size // dtype.size
    return element_at(base, at // count), ir.cast(at % count * 8 * dtype.size, _word(base.dtype))


def _shifted(op: str, bits: ir.Expr, count: int) -> ir.Expr:
    return ir.prim(op, bits, ir.const(count, bits.dtype)) if count else bits


def _word(dtype: ir.DType) -> ir.DType:
    return ir.dtype(f"uint{8 * dtype.size}")


def _bits(value: ir.Expr) -> ir.Expr:
    return (ir.bitcast if value.dtype.is_inexact else ir.cast)(value, _word(value.dtype))


def _value(bits: ir.Expr, dtype: ir.DType) -> ir.Expr:
    return (ir.bitcast if dtype.is_inexact else ir.cast)(bits, dtype)
