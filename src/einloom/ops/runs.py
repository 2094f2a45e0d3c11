"""Builds statements among structured ops.

Ops collect in a run until a statement needs what they make. Each run becomes a nested function, so
it is fused and scheduled as if it stood alone, and a program that is one run is a plain Region.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir import scopes
from einloom.ops.builder import Builder
from einloom.ops.values import Value

TYPICAL_SIZE = 1024  # what cost models take a size to be when only a call can tell


def unknown_size(name: str) -> ir.Var:
    return ir.Var(name, low=0, hint=TYPICAL_SIZE)


@dataclass(eq=False)
class Draft:
    """A body that is being built: its statements, then the run that hasn't ended."""

    bounds: Bounds
    stmts: list[ir.Stmt] = field(default_factory=list)
    ops: list[ir.Generic] = field(default_factory=list)


class RunBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.stmts = self._outermost = list[ir.Stmt]()
        self.around: list[Draft] = []  # the bodies that wait for the one at hand
        self._in_branch = False
        self._made: set[ir.Tensor] = set()  # by earlier runs and loops, so fit to be results
        self.calls_libraries = True  # which only code that runs inside Python can reach
        # Changes to the whole program, given its results, once all its readers are known.
        self.revisions: list[Callable[[ir.Body, Sequence[ir.Tensor]], ir.Body]] = []

    def check(self, condition: ir.Expr, error: type[Exception], message: str) -> None:
        if self.bounds.simplify(condition) is not ir.TRUE:
            self.add(ir.Check(condition, self.failure(error, message)))

    def tensor_of(self, value: Value) -> ir.Tensor:
        tensor = value.tensor
        return tensor if tensor and tensor.format == value.format else self.materialise(value)

    def is_made(self, tensor: ir.Tensor) -> bool:
        """Whether it has memory of its own, and so can be a function's result."""
        return tensor in self._made or any(o.tensor is tensor for op in self.ops for o in op.outs)

    def let(self, name: str, value: ir.Expr) -> ir.Expr:
        """The value as it is now."""
        if isinstance(value, ir.Const | ir.Var):
            return value
        self.add(ir.Let(var := ir.Var(name, value.dtype), value))
        return var

    def size(self, count: ir.Expr, /) -> ir.Expr:
        """A number that is never negative, as the extent of an axis. It may come from data."""
        if isinstance(count, ir.Linear | ir.Var | ir.Const) and not ir.tensors_in(count):
            return count
        self.add(ir.Let(size := unknown_size("size"), count))
        return size

    def add(self, stmt: ir.Stmt) -> None:
        """A statement that writes nothing goes ahead of the ops whose results it doesn't need."""
        pending = {out.tensor for op in self.ops for out in op.outs}
        writes = ir.targets(stmt) or ir.bodies(stmt) or isinstance(stmt, ir.Break | ir.Yield)
        if writes or not pending.isdisjoint(scopes.own_names(stmt)):
            self.end_run()
        self.stmts.append(replace(stmt, location=self.location()))
        if scopes.is_procedure(stmt):
            self._made.update(stmt.func.results)
        if isinstance(stmt, ir.Control) and not stmt.sizes:
            self._made.update(t for t in stmt.results if isinstance(t, ir.Tensor) and not t.format)

    def end_run(self, updates: Sequence[tuple[ir.Tensor, ir.Tensor]] = ()) -> None:
        if self.ops or updates:
            self.stmts.append(run := scopes.run_of(self.ops, updates, self.strict_fp))
            self._made.update(run.func.results)
            self.ops.clear()

    @contextmanager
    def drafting(self, draft: Draft) -> Iterator[None]:
        """Adds to another body for a while."""
        outside = self.bounds, self.stmts, self.ops
        self.around.append(Draft(*outside))
        self.bounds, self.stmts, self.ops = draft.bounds, draft.stmts, draft.ops
        try:
            yield
        finally:
            self.around.pop()
            draft.bounds = self.bounds
            self.bounds, self.stmts, self.ops = outside

    @contextmanager
    def scope(
        self, bounds: Bounds | None = None, *, is_branch: bool = False
    ) -> Iterator[list[ir.Stmt]]:
        """Collects statements apart, for the caller to put in a loop or a branch."""
        self.end_run()
        outside = self._in_branch
        self._in_branch |= is_branch
        with self.drafting(Draft(bounds or self.bounds)):
            yield self.stmts
            self.end_run()
        self._in_branch = outside

    def statements(self, results: Sequence[ir.Tensor]) -> ir.Body:
        """All that has been built, less the ops that these results and its effects don't need."""
        self.end_run()
        body = scopes.pruned(tuple(self.stmts), results)
        while self.revisions:
            body = self.revisions.pop()(body, results)
        return body
