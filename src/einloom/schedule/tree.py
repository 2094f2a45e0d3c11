"""Finding statements in a function, replacing them, and copying the loops around them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from einloom import ir


class Refusal(Exception):
    """Why a primitive doesn't apply. The Schedule adds the call that was refused."""

    def __init__(self, reason: str, location: ir.Location | None = None) -> None:
        self.reason, self.location = reason, location


@dataclass(frozen=True)
class Place:
    """A statement of `func`, and those that enclose it, outermost first."""

    func: ir.Func
    path: tuple[ir.Stmt, ...]

    @property
    def loop(self) -> ir.For:
        assert isinstance(self.path[-1], ir.For)
        return self.path[-1]

    @property
    def block(self) -> ir.Block:
        assert isinstance(self.path[-1], ir.Block)
        return self.path[-1]

    @property
    def outer_loops(self) -> list[ir.For]:
        return [stmt for stmt in self.path[:-1] if isinstance(stmt, ir.For)]

    def ancestor(self, depth: int) -> "Place":
        return Place(self.func, self.path[: depth + 1])

    def depth_inside(self, loop: "Place | None") -> int:
        """The depth of the ancestor that stands directly in `loop`, or in the function."""
        if loop is None:
            return 0
        depth = len(loop.path)
        if len(self.path) <= depth or self.path[depth - 1] is not loop.loop:
            raise Refusal(f"needs the block to be inside loop {loop.loop.var.name}")
        return depth

    def loops_from(self, depth: int) -> list[ir.For]:
        loops = [stmt for stmt in self.path[depth:-1] if isinstance(stmt, ir.For)]
        if len(loops) != len(self.path[depth:-1]):
            raise Refusal("can't move work across a condition or an enclosing block")
        return loops

    def rebuilt(self, body: ir.Body, depth: int = 0) -> ir.Body:
        """What the ancestor at `depth` becomes when this statement is replaced by `body`."""
        for level in range(len(self.path) - 1, depth, -1):
            body = (ir.map_bodies(self.path[level - 1], _splicer(self.path[level], body)),)
        return body

    def replaced(self, body: ir.Body) -> ir.Func:
        return replace(self.func, body=_splicer(self.path[0], self.rebuilt(body))(self.func.loops))


def _splicer(old: ir.Stmt, new: ir.Body) -> Callable[[ir.Body], ir.Body]:
    return lambda body: tuple(s for stmt in body for s in (new if stmt is old else (stmt,)))


def search(body: ir.Body, wanted: Callable[[ir.Stmt], bool]) -> tuple[ir.Stmt, ...] | None:
    """The path to the first statement that is wanted."""
    for stmt in body:
        if wanted(stmt):
            return (stmt,)
        for nested in ir.bodies(stmt):
            if path := search(nested, wanted):
                return (stmt, *path)
    return None


def blocks_in(body: ir.Body) -> list[ir.Block]:
    return [stmt for stmt in ir.statements(body) if isinstance(stmt, ir.Block)]


def unused_block_name(func: ir.Func, wish: str) -> str:
    taken = {block.name for block in blocks_in(func.loops)}
    name, count = wish, 1
    while name in taken:
        name, count = f"{wish}{count}", count + 1
    return name


def range_of(loop: ir.For) -> ir.Range:
    if not isinstance(loop.domain, ir.Range):
        raise Refusal(f"can't reshape loop {loop.var.name}, which merges sparse levels")
    return loop.domain


def header_variables(loop: ir.For) -> frozenset[ir.Var]:
    return frozenset().union(*[expr.variables for expr in ir.own_exprs(loop)]) - {loop.var}


def guard_without(guard: ir.Expr, dropped: Iterable[ir.For]) -> ir.Expr:
    gone = {loop.var for loop in dropped}
    return ir.all_of(part for part in ir.conjuncts(guard) if gone.isdisjoint(part.variables))


def nest(loops: Sequence[ir.For], body: ir.Body) -> ir.Body:
    for loop in reversed(loops):
        body = (replace(loop, body=body),)
    return body


def copy_nest(loops: Sequence[ir.For], stmt: ir.Stmt, suffix: str) -> ir.Body:
    """`stmt` inside copies of `loops`. The copies, and a block's axes, get variables of their own.

    This is how every helper block is made. Having the same loops, bindings and guards as the block
    that it serves, it covers exactly the same points, with no regions to infer.
    """
    fresh = {loop.var: ir.Var(f"{loop.var.name}_{suffix}") for loop in loops}
    if isinstance(stmt, ir.Block):
        fresh |= {axis.var: ir.Var(axis.var.name) for axis in stmt.axes}
        stmt = replace(stmt, axes=tuple(replace(axis, var=fresh[axis.var]) for axis in stmt.axes))
    renamed = [replace(loop, var=fresh[loop.var]) for loop in loops]
    return ir.map_exprs(nest(renamed, (stmt,)), ir.substituter(dict(fresh.items())))
