"""Turning logical expressions into reads of arrays, at one place in the program."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from einloom import ir
from einloom.ir.code import Code, at_most, both, widen
from einloom.ir.records import record
from einloom.ir.rewrite import Access
from einloom.lower.sparse.arrays import Storage
from einloom.lower.sparse.paths import Path, path_of
from einloom.lower.sparse.search import Directory, gallop, lower_bound, run_end

_ZERO = ir.as_index(0)


@record
class LevelNode:
    """Where a path leads: to one position, or to a run of them on a level that isn't unique."""

    start: ir.Expr
    stop: ir.Expr
    present: ir.Expr = ir.TRUE
    # Where this holds `start` is a valid position even if the node is absent, so a read need not
    # branch on `present`, which is hard to predict.
    readable: ir.Expr = ir.FALSE


@dataclass
class Scope:
    """What the enclosing statements have established. Keys are logical, and values are flat."""

    code: Code
    storage: Storage
    known: dict[ir.Expr, ir.Expr] = field(default_factory=dict)
    tensors: dict[ir.Tensor, ir.Tensor] = field(default_factory=dict)
    nodes: dict[Path, LevelNode] = field(default_factory=dict)
    # For a path whose last coordinate only rises: where its last search ended, and its limit.
    followers: dict[Path, tuple[ir.Load, ir.Expr]] = field(default_factory=dict)
    directories: dict[ir.Tensor, Directory] = field(default_factory=dict)  # of first levels
    # A search reads memory where it stands, so these two last for one statement only.
    _memo: dict[ir.Expr, ir.Expr] = field(default_factory=dict)
    _found: dict[Path, LevelNode] = field(default_factory=dict)

    def nested(self) -> Scope:
        return Scope(
            self.code,
            self.storage,
            dict(self.known),
            dict(self.tensors),
            dict(self.nodes),
            dict(self.followers),
            dict(self.directories),
        )

    def next_statement(self) -> None:
        self._memo, self._found = {}, {}

    def flat(self, expr: ir.Expr) -> ir.Expr:
        """The expression on plain arrays. Any search that it needs is written first."""
        if expr in self.known:
            return self.known[expr]
        if expr not in self._memo:
            self._memo[expr] = self._translate(expr)
        return self._memo[expr]

    def _translate(self, expr: ir.Expr) -> ir.Expr:
        match expr:
            case ir.Load(tensor) if tensor.is_sparse:
                return self._value(tensor, self.locate(path_of(expr)))
            case ir.Load(tensor, indices):
                return ir.Load(self.tensors.get(tensor, tensor), tuple(map(self.flat, indices)))
            case ir.Stored():
                return self.locate(path_of(expr)).present
            case ir.Position(end=end):
                return self.children(path_of(expr))[end]
            case ir.Coordinate(tensor, path, position):
                tree = self.storage.tree(tensor)
                if layout := tree.layout(len(path)):
                    parent = self.locate(path_of(expr)).start
                    return layout.coordinate(tree.level(len(path)), parent, self.flat(position))
                if len(path) in tree.coordinates:
                    return tree.coordinate(len(path), self.flat(position))
                return self.flat(position) - self.children(path_of(expr))[0]
            case ir.If():
                return self._lazy_choice(expr)
        return ir.map_operands(expr, self.flat)

    def _value(self, tensor: ir.Tensor, node: LevelNode) -> ir.Expr:
        value, zero = self.values(tensor)[node.start], ir.const(0, tensor.dtype)
        if node.readable is ir.FALSE:
            return ir.if_then_else(node.present, value, zero)
        return ir.select(node.present, ir.if_then_else(node.readable, value, zero), zero)

    def _lazy_choice(self, choice: ir.If) -> ir.Expr:
        condition = self.flat(choice.condition)
        if isinstance(condition, ir.Const):
            return self.flat(choice.then if condition is ir.TRUE else choice.otherwise)
        (first, then), (second, otherwise) = map(self._branch, choice.operands[1:])
        if not first and not second:
            return ir.if_then_else(condition, then, otherwise)
        result = self.code.array("chosen", choice.dtype)[()]
        branches = (*first, ir.Store(result, then)), (*second, ir.Store(result, otherwise))
        self.code.add(ir.IfElse(condition, *branches))
        return result

    def _branch(self, expr: ir.Expr) -> tuple[list[ir.Stmt], ir.Expr]:
        inner = replace(self, nodes=dict(self.nodes), _memo=dict(self._memo))
        inner._found = dict(self._found)
        with self.code.aside() as searches:
            value = inner.flat(expr)
        if not searches:
            self._memo.update(inner._memo)
        return searches, value

    def values(self, tensor: ir.Tensor) -> ir.Tensor:
        values = self.storage.values[tensor]
        return self.tensors.get(values, values)

    def is_fixed(self, path: Path, changing: frozenset[ir.Var] = frozenset()) -> bool:
        """Whether the coordinates are in hand: working them out can't fail, or change later."""

        def settled(expr: ir.Expr) -> bool:
            return expr in self.known or (
                not isinstance(expr, Access | ir.Checked) and all(map(settled, expr.operands))
            )

        return changing.isdisjoint(path.variables) and all(map(settled, path.coordinates))

    def made_before(self, loop: ir.For, paths: list[Path]) -> list[Path]:
        """Those whose tensors the loop doesn't make, and which can so be searched ahead of it."""
        own = ir.allocated_tensors(loop.body) if paths else set()
        return [x for x in paths if own.isdisjoint(self.storage.tree(x.structure).structure())]

    def locate(self, path: Path, *, early: bool = False) -> LevelNode:
        """With `early`, the program's guards have yet to run, so indices may be out of range."""
        if not path.coordinates:
            return LevelNode(_ZERO, _ZERO + 1)
        if node := self.nodes.get(path) or self._found.get(path):
            return node
        if path.kind.traits.has_holes:
            return self._among_holes(path)
        if path.position is not None:
            position = self.flat(path.position)
            return LevelNode(position, position + 1)
        key = self.flat(path.coordinates[-1])
        if not path.kind.is_full:
            node = self._search(path, self.code.let("key", key), early)
            (self.nodes if self.is_fixed(path) else self._found)[path] = node
            return node
        parent = self.locate(path.parent, early=early)
        extent = path.structure.level_extents[path.level]
        position = parent.start * extent + key
        within = [at_most(0, key), ir.less(key, extent)] if early else []
        present = ir.all_of([parent.present, *within])
        return LevelNode(position, position + 1, present, ir.FALSE if early else parent.readable)

    def _among_holes(self, path: Path) -> LevelNode:
        tree = self.storage.tree(path.structure)
        layout, level = tree.layout(path.level), tree.level(path.level)
        assert layout is not None
        if path.position is not None:
            position = self.flat(path.position)
            present = layout.is_filled(level, position)
        else:
            key = self.flat(path.coordinates[-1])
            position, present = layout.find(level, self.locate(path.parent).start, key)
        return LevelNode(position, position + 1, present, ir.TRUE)

    def _search(self, path: Path, key: ir.Expr, early: bool) -> LevelNode:
        code = self.code
        coordinates = self.storage.tree(path.structure).coordinates[path.level]
        directory = self.directories.get(path.structure) if path.level == 0 else None
        if directory is not None:
            start, stop = directory.lower_bound(key), directory.stop
            if not path.kind.unique:
                end = directory.lower_bound(key + 1)
                return LevelNode(start, end, code.let("stored", ir.less(start, end)))
        elif path in self.followers:
            cursor, stop = self.followers[path]
            gallop(code, coordinates, cursor, stop, key)
            start = code.let("found", cursor)
        else:
            first, stop = self.segment(path.parent, early=early)
            start = lower_bound(code, coordinates, first, stop, key)
        matches = both(ir.less(start, stop), ir.equal(widen(coordinates[start]), key))
        end = start + 1 if path.kind.unique else run_end(code, coordinates, start, stop, key)
        return LevelNode(start, end, code.let("stored", matches))

    def children(self, path: Path, *, early: bool = False) -> tuple[ir.Expr, ir.Expr]:
        """The range of positions below a node, which is empty if the node is absent."""
        node, tree = self.locate(path, early=early), self.storage.tree(path.structure)
        level, bounds = path.level + 1, [node.start, node.stop]
        if layout := tree.layout(level):
            bounds = list(layout.children(tree.level(level), node.start))
        elif level in tree.positions:
            bounds = [widen(tree.positions[level][bound]) for bound in bounds]
        elif tree.format.tree[level].is_full:
            bounds = [bound * path.structure.level_extents[level] for bound in bounds]
        start, stop = (ir.if_then_else(node.present, bound, _ZERO) for bound in bounds)
        return start, stop

    def segment(self, path: Path, *, early: bool = False) -> tuple[ir.Expr, ir.Expr]:
        """`children`, read once."""
        start, stop = self.children(path, early=early)
        return self.code.let("start", start), self.code.let("stop", stop)
