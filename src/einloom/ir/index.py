"""Index arithmetic in one normal form: a polynomial over atoms, with unbounded integers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from einloom.ir.dtypes import BOOL, INDEX
from einloom.ir.exprs import Const, Expr, Linear, Prim, Product

Index = Expr | int

# Passes repeat the same few sums and products, and much of compile time would go on them.
_REMEMBERED = 4096


def as_index(value: Index) -> Expr:
    return value if isinstance(value, Expr) else _number(int(value))


@lru_cache(maxsize=_REMEMBERED)
def _number(value: int) -> Const:
    return Const(int(value), INDEX)


def constant(value: Expr) -> int | None:
    """The value of an index, if it is known."""
    return value.value if isinstance(value, Const) else None


def split_terms(value: Index) -> tuple[tuple[tuple[Expr, int], ...], int]:
    """The (atom, coefficient) pairs of an index, and its constant."""
    if isinstance(value, Linear):
        return value.terms, value.offset
    if isinstance(value, Const):
        return (), value.value
    if isinstance(value, Expr):
        return ((value, 1),), 0
    return (), int(value)


def is_index(expr: Expr) -> bool:
    """An int64 that index arithmetic can move about without overflow."""
    return expr.dtype is INDEX and abs(split_terms(expr)[1]) < 1 << 62


def factors(atom: Expr) -> tuple[Expr, ...]:
    return atom.factors if isinstance(atom, Product) else (atom,)


def from_terms(terms: Mapping[Expr, int], offset: int = 0) -> Expr:
    kept = [term for term in terms.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: term[0].serial)
    return _sum_of(tuple(kept), offset)


def _sum_of(terms: tuple[tuple[Expr, int], ...], offset: int) -> Expr:
    """Of terms that are already in order."""
    if not terms:
        return _number(offset)
    if offset == 0 and len(terms) == 1 and terms[0][1] == 1:
        return terms[0][0]
    return Linear(terms, offset)


def weighted_sum(parts: Iterable[tuple[Index, int]]) -> Expr:
    terms: dict[Expr, int] = {}
    offset = 0
    for part, weight in parts:
        part_terms, part_offset = split_terms(part)
        offset += part_offset * weight
        for atom, coefficient in part_terms:
            terms[atom] = terms.get(atom, 0) + coefficient * weight
    return from_terms(terms, offset)


@lru_cache(maxsize=_REMEMBERED)
def add(a: Index, b: Index, times: int = 1) -> Expr:
    terms, offset = split_terms(b)
    if not terms:
        terms, own = split_terms(a)
        return _sum_of(terms, own + offset * times)
    return weighted_sum(((a, 1), (b, times)))


def total(parts: Iterable[Index]) -> Expr:
    return weighted_sum([(part, 1) for part in parts])


@lru_cache(maxsize=_REMEMBERED)
def multiply(a: Index, b: Index) -> Expr:
    (a_terms, a_offset), (b_terms, b_offset) = split_terms(a), split_terms(b)
    if b_offset and not b_terms:
        scaled = [(atom, weight * b_offset) for atom, weight in a_terms]
        return _sum_of(tuple(scaled), a_offset * b_offset)
    parts: list[tuple[Index, int]] = [(b, a_offset)]
    for left, weight in a_terms:
        parts.append((left, weight * b_offset))
        for right, coefficient in b_terms:
            both = sorted(factors(left) + factors(right), key=lambda factor: factor.serial)
            parts.append((Product(tuple(both)), weight * coefficient))
    return weighted_sum(parts)


def product(parts: Iterable[Index]) -> Expr:
    result = as_index(1)
    for part in parts:
        result = multiply(result, part)
    return result


def packed_strides(shape: Sequence[Expr], order: Sequence[int]) -> tuple[Expr, ...]:
    """The strides of a contiguous array whose axes go from slowest to fastest in `order`."""
    after = {axis: order[place + 1 :] for place, axis in enumerate(order)}
    return tuple(product(shape[each] for each in after[axis]) for axis in range(len(shape)))


def _divide_terms(value: Index, divisor: int) -> tuple[Expr, Expr]:
    """(q, r) with value = q * divisor + r, where q takes each term that divides."""
    terms, offset = split_terms(value)
    whole = {atom: weight // divisor for atom, weight in terms if weight % divisor == 0}
    rest = {atom: weight for atom, weight in terms if weight % divisor}
    return from_terms(whole, offset // divisor), from_terms(rest, offset % divisor)


def floordiv(a: Index, b: Index) -> Expr:
    a, b = as_index(a), as_index(b)
    divisor = constant(b)
    if divisor == 0 or constant(a) == 0:
        return as_index(0)
    if divisor == 1:
        return a
    if divisor is not None and isinstance(a, Const):
        return as_index(a.value // divisor)
    if divisor is None or divisor < 0:
        return Prim("floordiv", (a, b), INDEX)
    quotient, rest = _divide_terms(a, divisor)
    return quotient if isinstance(rest, Const) else quotient + Prim("floordiv", (rest, b), INDEX)


def mod(a: Index, b: Index) -> Expr:
    a, b = as_index(a), as_index(b)
    divisor = constant(b)
    if divisor == 0 or constant(a) == 0:
        return as_index(0)
    if divisor is not None and isinstance(a, Const):
        return as_index(a.value % divisor)
    if divisor is None or divisor < 0:
        return Prim("mod", (a, b), INDEX)
    _, rest = _divide_terms(a, divisor)
    return rest if isinstance(rest, Const) else Prim("mod", (rest, b), INDEX)


def ceildiv(a: Index, b: Index) -> Expr:
    """For a positive `b`."""
    return floordiv(add(a, b) - 1, b)


def minimum(a: Index, b: Index) -> Expr:
    gap = constant(add(a, b, -1))
    if gap is None:
        return Prim("min", (as_index(a), as_index(b)), INDEX)
    return as_index(a if gap <= 0 else b)


def maximum(a: Index, b: Index) -> Expr:
    gap = constant(add(a, b, -1))
    if gap is None:
        return Prim("max", (as_index(a), as_index(b)), INDEX)
    return as_index(a if gap >= 0 else b)


def less(a: Index, b: Index) -> Expr:
    gap = constant(add(a, b, -1))
    return Prim("lt", (as_index(a), as_index(b)), BOOL) if gap is None else Const(gap < 0, BOOL)


def equal(a: Index, b: Index) -> Expr:
    gap = constant(add(a, b, -1))
    return Prim("eq", (as_index(a), as_index(b)), BOOL) if gap is None else Const(gap == 0, BOOL)


@lru_cache(maxsize=_REMEMBERED)
def coefficient(value: Expr, atom: Expr) -> Expr:
    """What multiplies `atom` in `value`; uses of it inside other atoms don't count."""
    parts = []
    for term, weight in split_terms(value)[0]:
        others = list(factors(term))
        if atom in others:
            others.remove(atom)
            parts.append((product(others), weight))
    return weighted_sum(parts)


def flattened(point: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """A point's place in row-major order."""
    offset = as_index(0)
    for index, size in zip(point, shape, strict=True):
        offset = offset * size + index
    return offset


def unflattened(offset: Expr, shape: Sequence[Expr]) -> tuple[Expr, ...]:
    later: list[Expr] = []
    for size in shape[:0:-1]:
        offset, index = offset // size, offset % size
        later.append(index)
    return (offset, *later[::-1]) if shape else ()
