"""Finding statements in a function, replacing them, and copying the loops around them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain, takewhile
from typing import Any

from einloom import analysis, ir
from einloom.ir.records import record


class Refusal(Exception):
    """Why a primitive doesn't apply. The Schedule adds the call that was refused."""

    def __init__(self, reason: str, location: ir.Location | None = None) -> None:
        self.reason, self.location = reason, location


@record
class Place:
    """A statement of `func`, and those that enclose it. A depth is a position in that path."""

    func: ir.Func
    path: tuple[ir.Stmt, ...]

    @property
    def stmt(self) -> ir.Stmt:
        return self.path[-1]

    @property
    def loop(self) -> ir.For:
        assert isinstance(self.stmt, ir.For)
        return self.stmt

    @property
    def block(self) -> ir.Block:
        assert isinstance(self.stmt, ir.Block)
        return self.stmt

    @property
    def depth(self) -> int:
        return len(self.path) - 1

    @property
    def scope_depth(self) -> int:
        """The depth of the ancestor that stands directly in a block, or else of the root."""
        blocks = (n for n, stmt in enumerate(self.path[:-1], 1) if isinstance(stmt, ir.Block))
        return max(blocks, default=self.root_depth)

    @property
    def root_depth(self) -> int:
        """The depth of the ancestor that has only branches around it, and so runs at most once."""
        return len(list(takewhile(lambda stmt: isinstance(stmt, ir.IfElse), self.path[:-1])))

    @property
    def outer_loops(self) -> list[ir.For]:
        """Those inside the enclosing block."""
        return [stmt for stmt in self.path[self.scope_depth : -1] if isinstance(stmt, ir.For)]

    @property
    def context(self) -> list[ir.For]:
        """The range of each variable that is fixed here: those of loops, and of blocks' axes."""
        ranges: list[ir.For] = []
        for stmt in self.path[:-1]:
            if isinstance(stmt, ir.Block):
                ranges += analysis.axis_loops(stmt.axes)
            elif isinstance(stmt, ir.For) and not ir.loads(*ir.own_exprs(stmt)):
                ranges.append(stmt)
        return ranges

    @property
    def bounds(self) -> analysis.Bounds:
        return analysis.bounds_in(self.context)

    @property
    def reducing(self) -> frozenset[ir.Var]:
        """The variables of the block's reduction loops."""
        around: list[ir.Stmt] = []
        for depth in range(self.scope_depth, self.depth):
            around += [self.path[depth], *self.siblings(depth + 1)[0]]
        named = [s for s in around if isinstance(s, ir.Let) or any(s is p for p in self.path)]
        needed = analysis.reduction_variables(self.block, named)
        return needed.intersection(loop.var for loop in self.outer_loops)

    @property
    def start_depth(self) -> int:
        """Where the block's init runs: before its outermost reduction loop, or before itself."""
        reducing = self.reducing
        depths = (n for n, s in enumerate(self.path) if isinstance(s, ir.For) and s.var in reducing)
        return next(depths, self.depth)

    def ancestor(self, depth: int) -> Place:
        return Place(self.func, self.path[: depth + 1])

    def shared_depth(self, other: Place) -> int:
        """How many ancestors the two have in common."""
        pairs = enumerate(zip(self.path, other.path, strict=False))
        return next((n for n, (a, b) in pairs if a is not b), min(self.depth, other.depth) + 1)

    def depth_inside(self, loop: Place | None) -> int:
        """The depth of the ancestor that stands directly in `loop`, or else in the scope."""
        if loop is None:
            return self.scope_depth
        if self.depth <= loop.depth or self.path[loop.depth] is not loop.loop:
            raise Refusal(f"needs the block to be inside loop {loop.loop.var.name}")
        return loop.depth + 1

    def loops_from(self, depth: int) -> list[ir.For]:
        loops = [stmt for stmt in self.path[depth:-1] if isinstance(stmt, ir.For)]
        names = any(isinstance(stmt, ir.Let) for loop in loops for stmt in loop.body)
        if names or len(loops) != self.depth - depth:
            raise Refusal("can't move work across a condition, a variable or an enclosing block")
        return loops

    def body_at(self, depth: int) -> ir.Body:
        """The statements among which the ancestor at `depth` stands."""
        choices = ir.bodies(self.path[depth - 1]) if depth else (self.func.loops,)
        return next(body for body in choices if any(stmt is self.path[depth] for stmt in body))

    def position(self, depth: int) -> int:
        return next(n for n, stmt in enumerate(self.body_at(depth)) if stmt is self.path[depth])

    def siblings(self, depth: int) -> tuple[ir.Body, ir.Body]:
        """The statements before the ancestor at `depth`, and those after it."""
        body, position = self.body_at(depth), self.position(depth)
        return body[:position], body[position + 1 :]

    def rebuilt(self, body: ir.Body, depth: int = 0) -> ir.Body:
        """What the ancestor at `depth` becomes when this statement is replaced by `body`."""
        for level in range(self.depth, depth, -1):
            body = (ir.map_bodies(self.path[level - 1], _splicer(self.path[level], body)),)
        return body

    def replaced(self, body: ir.Body) -> ir.Func:
        return replace(self.func, body=_splicer(self.path[0], self.rebuilt(body))(self.func.loops))

    def with_body_at(self, depth: int, body: ir.Body) -> ir.Func:
        if depth == 0:
            return replace(self.func, body=body)
        old = self.body_at(depth)
        parent = ir.map_bodies(self.path[depth - 1], lambda each: body if each is old else each)
        return self.ancestor(depth - 1).replaced((parent,))

    def removed(self, depth: int) -> ir.Body:
        """The ancestor at `depth` without this statement, or the loops that held nothing else."""
        level = self.depth
        while level > depth and isinstance(loop := self.path[level - 1], ir.For):
            if sum(not isinstance(stmt, ir.Alloc | ir.Prefetch) for stmt in loop.body) > 1:
                break
            level -= 1
        return self.ancestor(level).rebuilt((), depth)


def _splicer(old: ir.Stmt, new: ir.Body) -> Callable[[ir.Body], ir.Body]:
    def splice(body: ir.Body) -> ir.Body:
        for position in reversed([n for n, stmt in enumerate(body) if stmt is old]):
            body = (*body[:position], *new, *body[position + 1 :])
        return body

    return splice


def search(body: ir.Body, wanted: Callable[[ir.Stmt], bool]) -> tuple[ir.Stmt, ...] | None:
    """The path to the first statement that is wanted."""
    for stmt in body:
        if wanted(stmt):
            return (stmt,)
        for nested in ir.bodies(stmt):
            if path := search(nested, wanted):
                return (stmt, *path)
    return None


def find(func: ir.Func, key: str | ir.Var | ir.Tensor, roots: ir.Body = ()) -> Place | None:
    """The block of that name, the loop of that variable, or the Alloc of that tensor."""
    for root in roots or func.loops:
        if key in _keys_in(root) and (path := search((root,), lambda stmt: _key(stmt) == key)):
            return Place(func, path)
    return None


def _key(stmt: ir.Stmt) -> object:
    if isinstance(stmt, ir.For):
        return stmt.var
    if isinstance(stmt, ir.Block):
        return stmt.name
    return stmt.tensor if isinstance(stmt, ir.Alloc) else None


@ir.remembered
def _keys_in(root: ir.Stmt) -> frozenset[object]:
    return frozenset(map(_key, ir.statements((root,))))


def located(func: ir.Func, key: str | ir.Var | ir.Tensor) -> Place:
    place = find(func, key)
    assert place is not None
    return place


def blocks_under(place: Place) -> list[Place]:
    """The blocks inside the statement, but not those inside them."""
    found = []
    for stmt in (stmt for body in ir.bodies(place.stmt) for stmt in body):
        inner = Place(place.func, (*place.path, stmt))
        found += [inner] if isinstance(stmt, ir.Block) else blocks_under(inner)
    return found


def blocks_in(body: ir.Body) -> list[ir.Block]:
    return list(chain.from_iterable(map(_blocks_in, body)))


@ir.remembered
def _blocks_in(root: ir.Stmt) -> tuple[ir.Block, ...]:
    return tuple(ir.find_all((root,), ir.Block))


def block_names(func: ir.Func) -> ir.Names:
    return ir.Names(block.name for block in blocks_in(func.loops))


def unused_block_name(func: ir.Func, wish: str) -> str:
    return block_names(func).fresh(wish)


def without_allocs(body: ir.Body, tensors: Collection[ir.Tensor]) -> ir.Body:
    """Also without the prefetches of those tensors."""

    def is_dropped(stmt: ir.Stmt) -> bool:
        if isinstance(stmt, ir.Prefetch):
            return stmt.target.tensor in tensors
        return isinstance(stmt, ir.Alloc) and stmt.tensor in tensors

    def visit(stmt: ir.Stmt) -> ir.Stmt:
        untouched = not any(map(is_dropped, _allocs_and_prefetches(stmt)))
        return stmt if untouched else ir.map_bodies(stmt, lambda b: without_allocs(b, tensors))

    return tuple(visit(stmt) for stmt in body if not is_dropped(stmt))


@ir.remembered
def _allocs_and_prefetches(root: ir.Stmt) -> ir.Body:
    return tuple(s for s in ir.statements((root,)) if isinstance(s, ir.Alloc | ir.Prefetch))


def own_variables(stmts: Iterable[ir.Stmt]) -> set[ir.Var]:
    """The variables that these statements themselves define."""
    found: set[ir.Var] = set()
    for stmt in stmts:
        if isinstance(stmt, ir.Block):
            found.update(axis.var for axis in stmt.axes)
        elif isinstance(stmt, ir.For | ir.Let):
            found.add(stmt.var)
    return found


def range_of(loop: ir.For) -> ir.Range:
    if not isinstance(loop.domain, ir.Range):
        raise Refusal(f"can't reshape loop {loop.var.name}, which merges sparse levels")
    return loop.domain


def counted(var: ir.Var, extent: ir.Expr) -> ir.For:
    """The header of a loop from 0."""
    return ir.For(var, ir.Range.below(extent), ())


def header_variables(loop: ir.For) -> frozenset[ir.Var]:
    return ir.variables_in(*ir.own_exprs(loop)) - {loop.var}


def guard_without(guard: ir.Expr, dropped: Iterable[ir.For]) -> ir.Expr:
    gone = {loop.var for loop in dropped}
    return ir.all_of(part for part in ir.conjuncts(guard) if gone.isdisjoint(part.variables))


def in_doubt(guard: ir.Expr, bounds: analysis.Bounds) -> ir.Expr:
    """Without the parts that are certain. The rest stay as they are, since one that lost its
    reduction loop to simplification would start to guard the init."""
    return ir.all_of(part for part in ir.conjuncts(guard) if bounds.simplify(part) is not ir.TRUE)


def copy_nest(loops: Sequence[ir.For], stmt: ir.Stmt, suffix: str = "") -> ir.Body:
    """`stmt` inside copies of `loops`. The copies, and a block's axes, get variables of their own.

    A helper block that has the same loops, bindings and guards as the block that it serves covers
    exactly the same points, with no regions to infer.
    """
    fresh = {loop.var: replace(loop.var, name=loop.var.name + suffix) for loop in loops}
    if isinstance(stmt, ir.Block):
        fresh |= {axis.var: replace(axis.var) for axis in stmt.axes}
        stmt = replace(stmt, axes=tuple(replace(axis, var=fresh[axis.var]) for axis in stmt.axes))
    renamed = [replace(loop, var=fresh[loop.var]) for loop in loops]
    return ir.map_exprs(analysis.nest(renamed, (stmt,)), ir.substituter(fresh))


def integer(value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise Refusal(f"needs a whole number, not {value!r}") from None


def listed(values: Any, example: str) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise Refusal(f"needs a list such as {example}, not {values!r}")
    return list(values)


def incomplete(body: ir.Body) -> ir.Body:
    """A block's axes no longer go one with each loop, as the shortcuts for complete ones assume."""
    return ir.transform(
        body, lambda stmt: (replace(stmt, complete=False) if isinstance(stmt, ir.Block) else stmt,)
    )
