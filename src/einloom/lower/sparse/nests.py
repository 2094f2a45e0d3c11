"""A loop nest that adds entries to a sparse tensor, and the order in which it finds them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from einloom import ir
from einloom.ir.code import Code
from einloom.lower.sparse.arrays import Storage, last_sparse_level, levels
from einloom.lower.sparse.paths import Path, coordinate_of, defined_in, path_of, paths_in


@dataclass
class AssemblyNest:
    """`root` holds one Store or Reduce into `tensor`, and has no other effect: it may run twice."""

    root: ir.Stmt
    tensor: ir.Tensor
    path: tuple[ir.Expr, ...]  # of the entry that is written

    @staticmethod
    def of(root: ir.Stmt, tensor: ir.Tensor) -> "AssemblyNest":
        written = [target for stmt in ir.statements((root,)) for target in ir.targets(stmt)]
        (target,) = (each for each in written if each.tensor is tensor)
        return AssemblyNest(root, tensor, path_of(target).coordinates)

    @cached_property
    def spine(self) -> list[ir.Stmt]:
        """The statements from the root down to the write."""
        return [s for s in ir.statements((self.root,)) if self.tensor in ir.written_tensors((s,))]

    @property
    def write(self) -> ir.Store | ir.Reduce:
        write = self.spine[-1]
        assert isinstance(write, ir.Store | ir.Reduce)
        return write

    @property
    def value(self) -> ir.Expr:
        return self.write.value if isinstance(self.write, ir.Store) else self.write.values[0]

    @property
    def identity(self) -> ir.Expr:
        """What a new entry holds before the first write."""
        if isinstance(self.write, ir.Reduce):
            return self.write.reducer.identity[0]
        return ir.const(0, self.tensor.dtype)

    @property
    def block_size(self) -> ir.Expr:
        """How many values each node of the last sparse level has."""
        return ir.product(self.tensor.level_extents[last_sparse_level(self.tensor) + 1 :])

    @property
    def block_offset(self) -> ir.Expr:
        return self.dense_position(range(last_sparse_level(self.tensor) + 1, len(self.path)))

    def dense_position(self, dense_levels: range) -> ir.Expr:
        """Where the entry lies in the row-major grid that these levels make."""
        part = slice(dense_levels.start, dense_levels.stop)
        return ir.flattened(self.path[part], self.tensor.level_extents[part])

    @property
    def loops(self) -> list[ir.For]:
        return [stmt for stmt in self.spine if isinstance(stmt, ir.For)]

    @cached_property
    def keys(self) -> tuple[ir.Expr, ...]:
        """The coordinates of the outer loops, for as long as their tuples never fall."""
        keys: list[ir.Expr] = []
        for key in map(coordinate_of, self.loops):
            if keys and _repeats(keys[-1]) and not _is_child(key, keys[-1]):
                break
            keys.append(key)
        return tuple(keys)

    @property
    def ordered_levels(self) -> int:
        """How many of the first levels each have a loop that meets their coordinates in turn."""
        pairs = list(zip(self.keys, self.path, strict=False))
        stray = (at for at, (key, wanted) in enumerate(pairs) if key is not wanted or _repeats(key))
        return next(stray, len(pairs))

    @property
    def is_permutation(self) -> bool:
        """Whether the nest meets each entry once, sorted by some arrangement of its levels."""
        exact = len(self.keys) == len(self.loops) and set(self.keys) == set(self.path)
        return exact and not _repeats(self.keys[-1])

    @cached_property
    def inner_loops(self) -> list[ir.For]:
        """The dense loops around the write that stay at one node, and are sure to reach it."""
        node = Path(self.tensor, self.path[: last_sparse_level(self.tensor) + 1]).variables
        inner: list[ir.For] = []
        for stmt in reversed(self.spine[1:-1]):
            if not (isinstance(stmt, ir.For) and isinstance(stmt.domain, ir.Range)):
                break
            if stmt.var in node or len(stmt.body) > 1 or (ir.constant(stmt.domain.extent) or 0) < 1:
                break
            inner.insert(0, stmt)
        return inner

    @property
    def visit(self) -> ir.Stmt:
        """The statement that does all of one visit to a node of the last sparse level."""
        return self.inner_loops[0] if self.inner_loops else self.write

    def run(self, code: Code, body: ir.Body, action: Callable[[], None]) -> None:
        """Writes a part of the nest, on one thread, with `action` in place of each visit."""
        with code.aside() as replacement:
            action()

        def rewrite(stmts: ir.Body) -> ir.Body:
            result: list[ir.Stmt] = []
            for stmt in stmts:
                if stmt is self.visit:
                    result += replacement
                    continue
                if isinstance(stmt, ir.For) and stmt.kind != "unroll":
                    stmt = replace(stmt, kind="serial")
                result.append(ir.map_bodies(stmt, rewrite))
            return tuple(result)

        code.add(*rewrite(body))

    def run_by_element(self, code: Code, body: ir.Body, action: Callable[[], None]) -> None:
        """The same, with `action` in place of each write."""
        with code.aside() as stmts:
            action()
        self.run(code, body, lambda: code.add(*self._in_inner_loops(tuple(stmts), ())))

    def put(self, code: Code, target: ir.Load) -> None:
        """One visit, aimed at `target`."""
        code.add(*self._in_inner_loops((self.aimed_at(target, self.value),), self.path[-1:]))

    def aimed_at(self, target: ir.Load, value: ir.Expr) -> ir.Stmt:
        if isinstance(self.write, ir.Store):
            return replace(self.write, target=target, value=value)
        return replace(self.write, targets=(target,), values=(value,))

    def _in_inner_loops(self, body: ir.Body, lanes: tuple[ir.Expr, ...]) -> ir.Body:
        """The innermost becomes a vector loop if its variable is among `lanes`."""
        for loop in reversed(self.inner_loops):
            is_vector = loop is self.inner_loops[-1] and loop.var in lanes
            body = (replace(loop, body=body, kind="vector" if is_vector else "serial"),)
        return body

    def work(self, storage: Storage) -> ir.Expr:
        """Roughly how many entries the nest reads."""
        inside = defined_in(self.root)
        ranges = [loop.domain for loop in self.loops if isinstance(loop.domain, ir.Range)]
        extents = [each.extent for each in ranges]
        dense = [e for e in extents if inside.isdisjoint(e.variables) and not ir.tensors_in(e)]
        read = {path.structure for path in paths_in(ir.all_exprs((self.root,)))} - {self.tensor}
        trees = [tree for tensor, tree in storage.trees.items() if tensor in read]
        return ir.product(dense) + ir.total(tree.entries for tree in trees)


def _repeats(key: ir.Expr) -> bool:
    return isinstance(key, ir.Coordinate) and not levels(key.tensor)[len(key.path)].unique


def _is_child(key: ir.Expr, parent: ir.Expr) -> bool:
    if not (isinstance(key, ir.Coordinate) and isinstance(parent, ir.Coordinate)):
        return False
    return key.tensor.structure is parent.tensor.structure and key.path[-1:] == (parent,)
