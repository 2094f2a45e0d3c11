"""A team's buffer of which each cell is only ever touched by one thread, as a buffer for each.

That is so if some bits of every offset come from the thread's number alone, always in the same way,
and the other bits from short loops. Those are unrolled, so that the cells become registers.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial, reduce
from itertools import product
from operator import or_
from typing import NamedTuple

from einloom import analysis, ir
from einloom.backends.cuda.mapping.nodes import MMA, THREAD_AXES, axis_of, invokes
from einloom.backends.cuda.mapping.uniformity import is_shared
from einloom.ir.constant_folding import evaluate
from einloom.ir.index import from_terms, split_terms

SCOPE = "thread"
_MOST_CELLS, _MOST_FOR_MMA = 32, 128  # for each thread
_MOST_POINTS = 1024
_NUMBERS = {axis: ir.Var(axis) for axis in THREAD_AXES}

_Extents = tuple[tuple[ir.Var, int], ...]


class _Access(NamedTuple):
    element: ir.Load
    offset: ir.Expr  # in terms of the loops
    loops: tuple[ir.For, ...]  # those inside the buffer's life


def in_registers(body: ir.Body, taken: frozenset[str | None] = frozenset()) -> ir.Body:
    for at in range(len(body)):
        if isinstance(alloc := body[at], ir.Alloc) and not is_shared(alloc.tensor):
            body = body[:at] + (_divided(alloc, body[at + 1 :], taken) or body[at:])
    return tuple(ir.map_bodies(stmt, _inside(stmt, taken)) for stmt in body)


def _inside(stmt: ir.Stmt, taken: frozenset[str | None]) -> Callable[[ir.Body], ir.Body]:
    return partial(in_registers, taken=taken | {axis_of(stmt)})


def _divided(alloc: ir.Alloc, rest: ir.Body, taken: frozenset[str | None]) -> ir.Body | None:
    tensor = alloc.tensor
    if not tensor.rank or any(_takes_address(stmt, tensor) for stmt in ir.statements(rest)):
        return None
    owners: set[tuple[tuple[str, ...], tuple[int, ...]]] = set()
    places: dict[ir.Load, ir.Expr] = {}
    mask, counters = 0, set[ir.Var]()
    for element, offset, loops in _accesses(rest, tensor, (), {}):
        bound = {x.var: x for x in loops if axis_of(x) in THREAD_AXES}
        axes = [str(loop.thread) for loop in bound.values()]
        if not bound or len({*axes} - taken) < len(axes):
            return None
        terms, _ = split_terms(offset)
        owner = from_terms({atom: n for atom, n in terms if atom.variables & bound.keys()})
        place = offset - owner
        short = [x for x in loops if x.var in place.variables and x.kind != "thread"]
        numbers = {var: _NUMBERS[str(loop.thread)] for var, loop in bound.items()}
        threads = _extents(sorted(bound.values(), key=lambda loop: str(loop.thread)))
        whose = threads and _values(
            ir.substitute(owner, dict(numbers)), tuple((numbers[x], n) for x, n in threads)
        )
        where = _values(place, _extents(short))
        if not (whose and where) or places.setdefault(element, place) is not place:
            return None
        owners.add((tuple(sorted(axes)), whose))
        mask |= reduce(or_, where)
        counters |= place.variables
    if len(owners) != 1:
        return None
    ((_, whose),) = owners
    count, most = 1 << mask.bit_count(), _MOST_FOR_MMA if invokes(rest, MMA) else _MOST_CELLS
    if len(set(whose)) < len(whose) or reduce(or_, whose) & mask or count > most:
        return None
    own = ir.Tensor(tensor.name, tensor.dtype, (ir.as_index(count),), scope=SCOPE)
    moved = ir.substituter({x: own[_extracted(place, mask)] for x, place in places.items()})

    def unrolled(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.For) and stmt.var in counters and stmt.kind == "serial":
            return (replace(stmt, kind="unroll"),)
        return (stmt,)

    return (replace(alloc, tensor=own), *ir.transform(ir.map_exprs(rest, moved), unrolled))


def _takes_address(stmt: ir.Stmt, tensor: ir.Tensor) -> bool:
    if isinstance(stmt, ir.Invoke):
        return any(element.tensor is tensor for element in stmt.pointers())
    return isinstance(stmt, ir.View) and stmt.base is tensor


def _accesses(
    body: ir.Body, tensor: ir.Tensor, loops: tuple[ir.For, ...], names: dict[ir.Expr, ir.Expr]
) -> Iterator[_Access]:
    for stmt in body:
        for element in ir.loads(*ir.own_exprs(stmt)):
            if element.tensor is tensor:
                offset = ir.substitute(analysis.recombine(analysis.offset(element)), names)
                yield _Access(element, offset, loops)
        if isinstance(stmt, ir.Let) and isinstance(stmt.value, ir.Var | ir.Linear | ir.Const):
            names = names | {stmt.var: ir.substitute(stmt.value, names)}
        for inner in ir.bodies(stmt):
            if tensor in ir.used_tensors(inner):
                around = (*loops, stmt) if isinstance(stmt, ir.For) else loops
                yield from _accesses(inner, tensor, around, names)


def _extents(loops: Iterable[ir.For]) -> _Extents:
    """Of those that count from 0 to a constant."""
    counted = (loop for loop in loops if ir.constant(loop.range.start) == 0)
    return tuple((x.var, n) for x in counted if (n := ir.constant(x.range.stop)) is not None)


@lru_cache(maxsize=64)
def _values(index: ir.Expr, extents: _Extents) -> tuple[int, ...]:
    """At each point of these loops. There are none if it needs more, or may be negative."""
    variables = [var for var, _ in extents]
    is_known = index.variables <= {*variables} and not ir.loads(index) and not ir.has_check(index)
    if not is_known or math.prod(n for _, n in extents) > _MOST_POINTS:
        return ()
    points = product(*[range(n) for _, n in extents])
    found = [int(evaluate(index, dict(zip(variables, at, strict=True)))) for at in points]
    return tuple(found) if min(found, default=0) >= 0 else ()


def _extracted(index: ir.Expr, mask: int) -> ir.Expr:
    """The mask's bits of it, side by side."""
    bits = [bit for bit in range(mask.bit_length()) if mask >> bit & 1]
    return ir.total(index // (1 << bit) % 2 * (1 << n) for n, bit in enumerate(bits))
