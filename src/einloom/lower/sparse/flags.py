"""Collecting a row that has many visits in a short span of coordinates.

A visit only sets a flag, and needn't know whether it is the first. A scan of the span then gives
the entries in order. The span is known beforehand if the innermost loop walks sorted segments.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from einloom import ir
from einloom.ir.code import Code, at_most, bitwise, has_many_threads, widen
from einloom.lower.sparse.arrays import Storage, last_sparse_level
from einloom.lower.sparse.nests import AssemblyNest
from einloom.lower.sparse.paths import coordinate_of, path_of

WORD = ir.dtype("uint64")
# Scanning a word's flags costs what this many visits save.
_VISITS_PER_WORD = 4
# Spans are measured while there is credit. Any entry earns 1, a visit by flags earns more, and
# each segment that is measured in vain costs more still.
_EARNED, _WASTED, _FIRST_CREDIT, _MOST_CREDIT = 64, 256, 1 << 14, 1 << 20
_FLAG, _HALF_WORD = ir.dtype("uint8"), ir.dtype("uint32")


def walks_sorted_segments(nest: AssemblyNest, storage: Storage) -> bool:
    last = last_sparse_level(nest.tensor)
    if has_many_threads() or len(nest.loops) < last + 2 or last + 1 < len(nest.path):
        return False
    key = coordinate_of(nest.loops[-1])
    if not isinstance(key, ir.Coordinate) or key is not nest.path[last]:
        return False
    tree = storage.trees.get(key.tensor.structure)
    if tree is None or tree.unchecked or tree.format.has_layouts:
        return False
    return len(key.path) in tree.positions


class Flags:
    """One task's flags. A span is a range of words, each of which has 64 coordinates."""

    def __init__(self, code: Code, nest: AssemblyNest, extent: ir.Expr) -> None:
        self.code, self.nest, self.extent = code, nest, extent
        self.inner, self.key = nest.loops[-1], nest.path[-1]
        self.flags = code.array("flags", _FLAG, extent + 64)
        self.credit = code.scalar("credit", _FIRST_CREDIT)
        self.first, self.stop = code.scalar("first", 0), code.scalar("stop", 0)

    def suit(self, body: ir.Body) -> ir.Expr:
        """Whether flags pay for this row. If so, they are then set to its span."""
        code, pays = self.code, self.code.scalar("pays", ir.FALSE)
        with code.when(ir.less(0, self.credit)):
            least, most = code.scalar("least", self.extent), code.scalar("most", 0)
            visits, segments = code.scalar("visits", 0), code.scalar("segments", 1)
            with code.aside() as measure:
                start, stop = (code.let("edge", edge) for edge in ir.own_exprs(self.inner))
                with code.when(ir.less(start, stop)):
                    low, high = (
                        ir.substitute(self.key, {self.inner.var: at}) for at in (start, stop - 1)
                    )
                    code.set(least, ir.prim("min", least, low))
                    code.set(most, ir.prim("max", most, high))
                    code.step(visits, stop - start)
                code.step(segments)
            self.nest.run(code, self._with_inner(body, lambda _: tuple(measure)), lambda: None)
            code.set(self.first, bitwise("shr", least, 6))
            code.set(self.stop, bitwise("shr", ir.prim("min", most, self.extent), 6) + 1)
            code.set(pays, at_most((self.stop - self.first) * _VISITS_PER_WORD, visits))
            gain = ir.select(pays, visits * _EARNED, segments * -_WASTED)
            code.set(self.credit, ir.prim("min", self.credit + gain, ir.as_index(_MOST_CREDIT)))
        return pays

    def note(self, size: ir.Expr) -> None:
        self.code.step(self.credit, size)

    def mark(self, body: ir.Body, total: Callable[[ir.Expr], ir.Load] | None = None) -> None:
        """Runs the row. With `total`, it also folds each value into that of its coordinate."""
        code, nest, var = self.code, self.nest, self.inner.var
        with self._words() as word, self._halves(word) as (_, key):
            code.set(self.flags[key], 0)
            if total:
                code.set(total(key), nest.identity)

        def read(at: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
            key, value = (ir.substitute(each, {var: at}) for each in (self.key, nest.value))
            own = [x for x in ir.loads(value) if x.tensor.is_sparse and path_of(x).position is at]
            held: dict[ir.Expr, ir.Expr] = {x: code.let("value", x) for x in own if total}
            return code.let("key", key), ir.substitute(value, held)

        def visit(*positions: ir.Expr) -> None:
            for key, value in [*map(read, positions)]:  # no read then waits behind a store
                if total:
                    code.add(nest.aimed_at(total(key), value))
                code.set(self.flags[key], 1)

        def unrolled(loop: ir.For) -> ir.Body:
            with code.aside() as stmts:
                start, stop = (code.let("edge", edge) for edge in ir.own_exprs(loop))
                strips = code.let("strips", bitwise("shr", stop - start, 2))
                with code.loop("strip", 0, strips) as strip:
                    visit(*[start + strip * 4 + turn for turn in range(4)])
            return (*stmts, replace(loop, domain=ir.Range(start + strips * 4, stop)))

        is_plain = self.inner.body == (nest.write,)
        nest.run(code, self._with_inner(body, unrolled) if is_plain else body, lambda: visit(var))

    def count(self) -> ir.Expr:
        code, size = self.code, self.code.scalar("size", 0)
        with self._words() as word:
            total = code.scalar("total", ir.const(0, _FLAG))
            with code.loop("lane", 0, 32, "vector") as lane:
                pair = (self.flags[word * 64 + half + lane] for half in (0, 32))
                code.add_to(total, ir.prim("add", *pair))
            code.step(size, total)
        return size

    @contextmanager
    def each(self) -> Iterator[ir.Expr]:
        """A loop over the flagged coordinates, in order."""
        code = self.code
        with self._words() as word:
            halves = code.array("halves", _HALF_WORD, 2)
            for side in range(2):
                code.set(halves[side], 0)
            with self._halves(word) as (half, key):
                flag, lane = self.flags[key], key - word * 64 - half * 32
                bit = ir.prim("shl", ir.cast(flag, _HALF_WORD), ir.cast(lane, _HALF_WORD))
                code.add_to(halves[half], bit)
            low, high = (ir.cast(halves[side], WORD) for side in range(2))
            bits = ir.prim("or", low, ir.prim("shl", high, ir.const(32, WORD)))
            with each_bit(code, bits) as bit:
                yield code.let("key", word * 64 + bit)

    @contextmanager
    def _words(self) -> Iterator[ir.Var]:
        first, stop = (self.code.let("edge", edge) for edge in (self.first, self.stop))
        with self.code.loop("word", first, stop) as word:
            yield word

    @contextmanager
    def _halves(self, word: ir.Expr) -> Iterator[tuple[ir.Var, ir.Expr]]:
        code = self.code
        with code.loop("half", 0, 2, "unroll") as half, code.loop("lane", 0, 32, "vector") as lane:
            yield half, word * 64 + half * 32 + lane

    def _with_inner(self, body: ir.Body, change: Callable[[ir.For], ir.Body]) -> ir.Body:
        def changed(stmt: ir.Stmt) -> ir.Body:
            if isinstance(stmt, ir.For) and stmt.var is self.inner.var:
                return change(stmt)
            return (stmt,)

        return ir.transform(body, changed)


@contextmanager
def each_bit(code: Code, word: ir.Expr) -> Iterator[ir.Expr]:
    """A loop over the numbers of the bits that are set, lowest first."""
    rest = code.scalar("rest", word)
    with code.repeat(ir.prim("ne", rest, ir.const(0, WORD)), "search"):
        yield code.let("bit", _population(ir.prim("and", ir.prim("not", rest), _minus_one(rest))))
        code.set(rest, ir.prim("and", rest, _minus_one(rest)))


def _minus_one(word: ir.Expr) -> ir.Expr:
    return ir.prim("sub", word, ir.const(1, WORD))


def _population(word: ir.Expr) -> ir.Expr:
    return widen(ir.prim("popcount", word))
