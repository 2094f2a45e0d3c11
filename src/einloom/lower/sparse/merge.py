"""Loops over the coordinates of several levels at once.

Each level has a cursor. From the coordinates under the cursors, `and` as a maximum and `or` as a
minimum give the least coordinate at which the support can hold. If no cursor is behind it, the
support does hold there; otherwise those that are behind catch up.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

from einloom import ir
from einloom.ir.code import at_most, negation, widen
from einloom.lower.sparse.paths import Path, path_of
from einloom.lower.sparse.scope import LevelNode, Scope
from einloom.lower.sparse.search import gallop, lower_bound, run_end

# Galloping beats stepping once one operand is about this many times as long as another.
LOPSIDED = 16
# From this length, reading ahead repays a loop of its own.
_LONG_SEGMENT = 8


@dataclass(frozen=True)
class Support:
    """A Merge's condition, in the form that cursors can follow."""

    var: ir.Var
    start: ir.Expr | None  # the least coordinate, if it isn't 0
    entry: ir.Expr  # holds for the whole loop or not at all
    tree: ir.Expr  # of Stored leaves that end in `var` on a sparse level, and of invariants
    residue: ir.Expr  # what is left to test at each coordinate

    @staticmethod
    def of(loop: ir.For) -> "Support":
        assert isinstance(loop.domain, ir.Merge)
        starts = {part: _start_in(part, loop.var) for part in ir.conjuncts(loop.domain.support)}
        exact = ir.all_of(part for part, start in starts.items() if start is None)
        parts = ir.conjuncts(_weaken(exact, loop.var))
        bounds = [start for start in starts.values() if start is not None]
        return Support(
            loop.var,
            reduce(ir.maximum, bounds, ir.as_index(0)) if bounds else None,
            ir.all_of(part for part in parts if loop.var not in part.variables),
            ir.all_of(part for part in parts if loop.var in part.variables),
            ir.all_of(part for part in ir.conjuncts(exact) if part not in parts),
        )

    @property
    def leaves(self) -> list[ir.Expr]:
        return _leaves(self.tree)

    @property
    def paths(self) -> list[Path]:
        return self._paths(self.leaves)

    @property
    def required(self) -> list[Path]:
        return self._paths(ir.conjuncts(self.tree))

    @property
    def is_pair(self) -> bool:
        """Whether this is the plain union or intersection of two levels without repeats."""
        unique = all(path.kind.unique for path in self.paths)
        return unique and len(self.leaves) == len(self.paths) == 2

    def _paths(self, conditions: list[ir.Expr]) -> list[Path]:
        moving = (c for c in conditions if isinstance(c, ir.Stored) and self.var in c.variables)
        return list(dict.fromkeys(map(path_of, moving)))


def merges_in(body: ir.Body) -> list[ir.For]:
    loops = ir.find_all(body, ir.For)
    return [loop for loop in loops if isinstance(loop.domain, ir.Merge)]


def part_of(loop: ir.For, start: ir.Expr, stop: ir.Expr) -> ir.For:
    """The iterations from `start` up to `stop`, of a loop of either kind."""
    if isinstance(loop.domain, ir.Range):
        return replace(loop, domain=ir.Range(start, stop))
    support = ir.all_of([loop.domain.support, ir.Prim("le", (start, loop.var), ir.BOOL)])
    return replace(loop, domain=ir.Merge(stop, support))


def _start_in(condition: ir.Expr, var: ir.Var) -> ir.Expr | None:
    match condition:
        case ir.Prim("le", (start, bounded)) if bounded is var and var not in start.variables:
            return start
    return None


def _leaves(condition: ir.Expr) -> list[ir.Expr]:
    if isinstance(condition, ir.Prim) and condition.op in ("and", "or"):
        return [leaf for arg in condition.args for leaf in _leaves(arg)]
    return [condition]


def _weaken(condition: ir.Expr, var: ir.Var) -> ir.Expr:
    """A condition that this one implies, and whose leaves are invariant or can have a cursor."""
    if var not in condition.variables:
        return condition
    match condition:
        case ir.Prim("and" | "or" as op, args):
            return ir.prim(op, *[_weaken(arg, var) for arg in args])
        case ir.Stored(tensor):
            path = next(each for each in path_of(condition).ancestry() if var in each.variables)
            if path.coordinates[-1] is not var or path.kind.is_full:
                path = path.parent
            return ir.Stored(tensor, path.coordinates) if path.coordinates else ir.TRUE
    return ir.TRUE


@dataclass(frozen=True)
class _Cursor:
    path: Path
    coordinates: ir.Tensor
    at: ir.Load
    stop: ir.Expr

    @property
    def alive(self) -> ir.Expr:
        return ir.less(self.at, self.stop)


class Merger:
    """Writes one Merge loop. `body` writes what happens at a coordinate, in the given scope."""

    def __init__(self, scope: Scope, loop: ir.For, body: Callable[[Scope], None]) -> None:
        assert isinstance(loop.domain, ir.Merge)
        self.scope, self.code, self.loop, self.body = scope, scope.code, loop, body
        self.support = Support.of(loop)
        self.extent = loop.domain.stop
        self.stop = self.code.let("stop", scope.flat(self.extent))
        self.start = self.support.start and self.code.let("start", scope.flat(self.support.start))
        self.segments = {path: self._segment(path) for path in self.support.paths}
        self.invariants = {
            leaf: self.code.let("holds", scope.flat(leaf))
            for leaf in self.support.leaves
            if loop.var not in leaf.variables
        }

    def coordinates(self, path: Path) -> ir.Tensor:
        return self.scope.storage.tree(path.structure).coordinates[path.level]

    def _segment(self, path: Path) -> tuple[ir.Expr, ir.Expr]:
        first, stop = self.scope.segment(path.parent)
        if self.start is not None:
            first = lower_bound(self.code, self.coordinates(path), first, stop, self.start)
        return first, stop

    def write(self) -> None:
        cursors = [self._cursor(path) for path in self.segments]
        required = [each for each in cursors if each.path in self.support.required]
        if len(cursors) == 2 and self._is_union() and not merges_in(self.loop.body):
            if all(cursor.path.kind.unique for cursor in cursors):
                lengths = [stop - start for start, stop in self.segments.values()]
                with self.code.when(ir.equal(*lengths)):
                    self._walk_by_branches(*cursors)
                with self.code.when(at_most(_LONG_SEGMENT, ir.minimum(*lengths))):
                    self._walk(cursors, alive=cursors, ahead=True)
            # While both are alive, neither needs a test before it is read.
            self._walk(cursors, alive=cursors)
            for cursor in cursors:
                self._walk([cursor], alive=[cursor])
        else:
            self._walk(cursors, alive=required)

    def _cursor(self, path: Path) -> _Cursor:
        start, stop = self.segments[path]
        return _Cursor(path, self.coordinates(path), self.code.scalar("cursor", start), stop)

    def _is_union(self) -> bool:
        """Whether every coordinate of every cursor is wanted, and no other."""
        return not self.invariants and ir.disjuncts(self.support.tree) == self.support.leaves

    def _walk(self, cursors: list[_Cursor], alive: list[_Cursor], ahead: bool = False) -> None:
        """Runs until one of `alive` is spent. Levels without a cursor here are spent already.

        Each step waits for the last one's comparison. With `ahead`, the coordinates that may come
        next are read meanwhile, and the walk ends one entry early.
        """
        code = self.code
        floor = code.scalar("floor", self.start or 0) if self.invariants else None
        lopsided = code.let("lopsided", self.is_lopsided())
        held = {c.path: code.scalar("held", self._head(c, False)) for c in cursors if ahead}
        with code.repeat(ir.all_of(ir.less(c.at, c.stop - int(ahead)) for c in alive), "pass"):
            heads = {
                c.path: code.let("head", held[c.path]) if ahead else self._head(c, c in alive)
                for c in cursors
            }
            candidate = code.let(self.loop.var.name, self._least(self.support.tree, heads, floor))
            with code.when(negation(self.is_below_stop(candidate, [c.path for c in alive]))):
                code.add(ir.Break())
            behind = {path: ir.less(head, candidate) for path, head in heads.items()}
            if self._is_union() or len(cursors) == 1:
                behind = dict.fromkeys(heads, ir.FALSE)
            settled = code.let("settled", negation(ir.any_of(behind.values())))
            nodes = {c.path: self._node(c, heads, candidate, c in alive) for c in cursors}
            with code.when(settled):
                self.visit(candidate, nodes)
                if floor is not None:
                    code.set(floor, candidate + 1)
            for cursor in cursors:
                if ahead:
                    path, following = cursor.path, widen(cursor.coordinates[cursor.at + 1])
                    code.set(held[path], ir.select(nodes[path].present, following, heads[path]))
                self._advance(cursor, nodes[cursor.path], settled, behind[cursor.path])
            with code.when(lopsided):
                for cursor in cursors:
                    gallop(code, cursor.coordinates, cursor.at, cursor.stop, candidate)

    def _walk_by_branches(self, first: _Cursor, second: _Cursor) -> None:
        """Segments of one length mostly share a pattern or a stencil, so branches predict well."""
        code = self.code
        with code.repeat(ir.all_of([first.alive, second.alive]), "pass"):
            a, b = (self._head(cursor, True) for cursor in (first, second))

            def take(coordinate: ir.Expr, *cursors: _Cursor) -> Callable[[], None]:
                def step() -> None:
                    at = {cursor.path: code.let("position", cursor.at) for cursor in cursors}
                    with code.when(self.is_below_stop(coordinate, list(self.segments))):
                        self.visit(
                            coordinate, {path: LevelNode(p, p + 1) for path, p in at.items()}
                        )
                    for cursor in cursors:
                        code.step(cursor.at)

                return step

            code.choose(
                ir.equal(a, b),
                take(a, first, second),
                partial(code.choose, ir.less(a, b), take(a, first), take(b, second)),
            )

    def is_below_stop(self, coordinate: ir.Expr, sources: list[Path]) -> ir.Expr:
        """It is, if it comes from levels that are as long as the loop and have not run out."""
        fits = all(path.structure.level_extents[path.level] is self.extent for path in sources)
        sure = fits and not self.invariants and (self._is_union() or sources == self.support.paths)
        return ir.TRUE if sources and sure else ir.less(coordinate, self.stop)

    def is_lopsided(self) -> ir.Expr:
        """Whether cursors should gallop. They always do over runs, and past invariant gaps."""
        if self._is_union() or len(self.segments) < 2:
            return ir.FALSE
        if self.invariants or not all(path.kind.unique for path in self.segments):
            return ir.TRUE
        lengths = [stop - start for start, stop in self.segments.values()]
        return ir.less(reduce(ir.minimum, lengths) * LOPSIDED, reduce(ir.maximum, lengths))

    def _head(self, cursor: _Cursor, alive: bool) -> ir.Expr:
        readable, head = ir.TRUE if alive else cursor.alive, widen(cursor.coordinates[cursor.at])
        return self.code.let("head", ir.if_then_else(readable, head, self.stop))

    def _least(self, tree: ir.Expr, heads: dict[Path, ir.Expr], floor: ir.Load | None) -> ir.Expr:
        if self._is_union():
            return reduce(ir.minimum, heads.values())
        if tree in self.invariants:
            assert floor is not None
            return ir.select(self.invariants[tree], floor, self.stop)
        if isinstance(tree, ir.Stored):
            return heads[path_of(tree)]
        assert isinstance(tree, ir.Prim)
        bounds = [self._least(arg, heads, floor) for arg in tree.args]
        return reduce(ir.maximum if tree.op == "and" else ir.minimum, bounds)

    def _node(
        self, cursor: _Cursor, heads: dict[Path, ir.Expr], candidate: ir.Expr, alive: bool
    ) -> LevelNode:
        start = self.code.let("position", cursor.at)
        here = ir.equal(heads[cursor.path], candidate)
        if len(heads) == 2 and self._is_union():  # the same, without waiting for the minimum
            other = next(head for path, head in heads.items() if path != cursor.path)
            here = at_most(heads[cursor.path], other)
        stop = start + 1
        if not cursor.path.kind.unique:
            stop = run_end(self.code, cursor.coordinates, start, cursor.stop, candidate)
        readable = ir.TRUE if alive else ir.less(start, cursor.stop)
        return LevelNode(start, stop, self.code.let("here", here), readable)

    def _advance(self, cursor: _Cursor, node: LevelNode, settled: ir.Expr, behind: ir.Expr) -> None:
        visited = ir.all_of([settled, node.present])
        if cursor.path.kind.unique:
            self.code.step(cursor.at, ir.any_of([visited, behind]))
        else:
            self.code.set(cursor.at, ir.select(visited, node.stop, node.start))

    def visit(self, coordinate: ir.Expr, nodes: dict[Path, LevelNode]) -> None:
        """Writes the body for a coordinate at which the cursors' part of the support holds."""
        inner = self.scope.nested()
        inner.known[self.loop.var] = coordinate
        absent = LevelNode(ir.as_index(0), ir.as_index(0), ir.FALSE)
        for path in self.segments:
            node = nodes.get(path, absent)
            required = path in self.support.required
            inner.nodes[path] = LevelNode(node.start, node.stop) if required else node
        for fact in (self.support.tree, *ir.conjuncts(self.support.entry)):
            inner.known[fact] = ir.TRUE
        with self.code.when(inner.flat(self.support.residue)):
            self.body(inner)
