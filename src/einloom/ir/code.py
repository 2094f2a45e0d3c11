"""Writing loop IR one statement after another, as one would write C."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from einloom import ir
from einloom.ir.index import Index

# Long enough to pay for a task, and short enough that a second pass finds it in the cache.
CHUNK = 1 << 15
# The length of an array that is meant to live in vector registers.
LANES = 16
# A GPU's thread is slow, and it has many.
_FINE_CHUNK = 32

_is_fine = ContextVar("is_fine", default=False)


@contextmanager
def for_many_threads() -> Iterator[None]:
    """Streaming passes that are written meanwhile give each task only a few elements."""
    token = _is_fine.set(True)
    try:
        yield
    finally:
        _is_fine.reset(token)


def has_many_threads() -> bool:
    return _is_fine.get()


class Code:
    """Collects statements. Each `with` block is the body of the statement that opened it."""

    def __init__(self) -> None:
        self.stmts: list[ir.Stmt] = []

    def add(self, *stmts: ir.Stmt) -> None:
        self.stmts.extend(stmts)

    def let(self, name: str, value: Index) -> ir.Expr:
        """Evaluates `value` here, so that later stores don't change it."""
        value = ir.as_index(value)
        if isinstance(value, ir.Const | ir.Var):
            return value
        var = ir.Var(name, value.dtype)
        self.add(ir.Let(var, value))
        return var

    def bounded(self, name: str, value: ir.Expr, most: int) -> ir.Var:
        """`let`, for a count that is sure to be small. A loop of that length needs no polls."""
        self.add(ir.Let(var := ir.Var(name, low=0, high=most), value))
        return var

    def scalar(self, name: str, value: Index) -> ir.Load:
        """A mutable variable."""
        value = ir.as_index(value)
        variable = self.array(name, value.dtype)[()]
        self.set(variable, value)
        return variable

    def array(self, name: str, dtype: ir.DType, *shape: Index) -> ir.Tensor:
        tensor = ir.Tensor(name, dtype, tuple(map(ir.as_index, shape)))
        self.add(ir.Alloc(tensor))
        return tensor

    def set(self, target: ir.Load, value: Index) -> None:
        self.add(ir.Store(target, ir.cast(ir.as_index(value), target.dtype)))

    def step(self, counter: ir.Load, amount: Index = 1) -> None:
        """Adds to a counter. A condition counts as 0 or 1, without a branch."""
        self.set(counter, widen(counter) + widen(ir.as_index(amount)))

    def count(self, counter: ir.Load, condition: ir.Expr) -> None:
        """`step` in the counter's own width, which keeps a vector of them narrow."""
        self.set(counter, ir.prim("add", counter, ir.cast(condition, counter.dtype)))

    def add_to(self, total: ir.Load, term: ir.Expr) -> None:
        """Adds as a fold, whose terms a vector loop may take in any order."""
        self.add(ir.Reduce((total,), ir.reducer("add", total.dtype), (term,)))

    def fill(self, array: ir.Tensor, start: Index, stop: Index, value: Index) -> None:
        with self.loop("at", start, stop, "vector") as at:
            self.set(array[at], value)

    def exclusive_sum(self, counts: ir.Tensor, length: Index, start: Index = 0) -> ir.Expr:
        """Replaces each count by `start` plus the sum of those before it, and returns the end."""
        total = self.scalar("total", start)
        with self.loop("at", 0, length) as at:
            count = self.let("count", widen(counts[at]))
            self.set(counts[at], total)
            self.step(total, count)
        return self.let("total", total)

    def sum_lanes(self, counts: ir.Tensor) -> ir.Expr:
        total = self.scalar("total", ir.const(0, counts.dtype))
        with self.loop("lane", 0, LANES, "vector") as lane:
            self.add_to(total, counts[lane])
        return self.let("total", widen(total))

    def how_often(
        self, start: ir.Expr, stop: ir.Expr, holds: Callable[[ir.Expr], ir.Expr]
    ) -> ir.Expr:
        """How often a condition holds in a chunk. Each lane keeps its own count until the end."""
        if _is_fine.get():
            total = self.scalar("total", 0)
            with self.loop("at", start, stop) as at:
                self.step(total, holds(at))
            return self.let("count", total)
        counts, strips = self.array("counts", ir.INT32, LANES), (stop - start) // LANES
        self.fill(counts, 0, LANES, 0)
        with self.loop("strip", 0, strips) as strip, self.loop("lane", 0, LANES, "vector") as lane:
            self.count(counts[lane], holds(start + strip * LANES + lane))
        total = self.scalar("total", self.sum_lanes(counts))
        with self.loop("at", start + strips * LANES, stop) as at:
            self.step(total, holds(at))
        return self.let("count", total)

    def check(self, condition: ir.Expr, failure: ir.Failure) -> None:
        if condition is not ir.TRUE:
            self.add(ir.Check(condition, failure))

    @contextmanager
    def aside(self) -> Iterator[list[ir.Stmt]]:
        """Sends statements to a list of their own."""
        outer, self.stmts = self.stmts, []
        yield self.stmts
        self.stmts = outer

    @contextmanager
    def loop(
        self, name: str, start: Index, stop: Index, kind: ir.LoopKind = "serial"
    ) -> Iterator[ir.Var]:
        var = ir.Var(name)
        with self.aside() as body:
            yield var
        self.add(ir.For(var, ir.Range(ir.as_index(start), ir.as_index(stop)), tuple(body), kind))

    @contextmanager
    def tasks(self, count: Index) -> Iterator[ir.Var]:
        """A parallel loop in which each iteration is worth a thread."""
        task = ir.Var("task")
        with self.aside() as body:
            yield task
        domain = ir.Range.below(ir.as_index(count))
        self.add(ir.For(task, domain, tuple(body), "parallel", ir.as_index(1)))

    @contextmanager
    def chunks(self, count: Index, size: int | None = None) -> Iterator[tuple[ir.Expr, ir.Expr]]:
        """Shares a streaming pass over `count` elements among the threads, range by range."""
        size = size or (_FINE_CHUNK if _is_fine.get() else CHUNK)
        with self.tasks(tasks := ir.ceildiv(count, size)) as task:
            start = ir.as_index(0) if ir.constant(tasks) == 1 else task * size
            yield start, self.let("stop", ir.minimum(start + size, count))

    @contextmanager
    def each(self, count: Index) -> Iterator[ir.Var]:
        """A loop of independent iterations, on all threads and lanes."""
        if _is_fine.get():
            with self.tasks(count) as at:
                yield at
            return
        with self.chunks(count) as (start, stop), self.loop("at", start, stop, "vector") as at:
            yield at

    @contextmanager
    def repeat(self, condition: ir.Expr, length: Literal["pass", "search"]) -> Iterator[None]:
        with self.aside() as body:
            yield
        self.add(ir.While(condition, tuple(body), length))

    @contextmanager
    def when(self, condition: ir.Expr) -> Iterator[None]:
        with self.aside() as body:
            yield
        if condition is ir.TRUE:
            self.add(*body)
        elif body and condition is not ir.FALSE:
            self.add(ir.IfElse(condition, tuple(body)))

    def choose(
        self, condition: ir.Expr, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        """Writes both branches, or only the one that is known to be taken."""
        if isinstance(condition, ir.Const):
            (then if condition is ir.TRUE else otherwise)()
            return
        with self.aside() as first:
            then()
        with self.aside() as second:
            otherwise()
        self.add(ir.IfElse(condition, tuple(first), tuple(second)))


def widen(value: ir.Expr) -> ir.Expr:
    """A stored position, a stored coordinate or a condition, as an index."""
    return ir.cast(value, ir.INDEX)


def at_most(a: Index, b: Index) -> ir.Expr:
    gap = ir.constant(ir.as_index(a) - b)
    if gap is not None:
        return ir.TRUE if gap <= 0 else ir.FALSE
    return ir.prim("le", ir.as_index(a), ir.as_index(b))


def both(first: ir.Expr, second: ir.Expr) -> ir.Expr:
    """A conjunction that evaluates `second` only where `first` holds."""
    return ir.if_then_else(first, second, ir.FALSE)


def negation(condition: ir.Expr) -> ir.Expr:
    return ir.prim("xor", condition, ir.TRUE)


def bitwise(op: str, a: Index, b: Index) -> ir.Expr:
    return ir.prim(op, ir.as_index(a), ir.as_index(b))
