"""Builds programs that mix structured ops with loops, branches, buffers and steps on the host.

Ops collect in a run until a statement needs what they make. Each run becomes a nested function, so
it is fused and scheduled as if it stood alone, and a program that is one run is a plain Region.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from einloom import ir, storage
from einloom.analysis import Bounds
from einloom.ir import scopes
from einloom.ops.builder import Builder
from einloom.ops.values import Value

_TYPICAL_SIZE = 1024  # what cost models take a size to be when only a call can tell


@dataclass(eq=False)
class MutableBuffer:
    """Memory that is written in place. Within a run, each write only gives it a new value."""

    value: Value
    tensor: ir.Tensor | None = None  # it gets one when a run first ends


def unknown_size(name: str) -> ir.Var:
    return ir.Var(name, low=0, hint=_TYPICAL_SIZE)


class ProgramBuilder(Builder):
    def __init__(self, params: Sequence[ir.Tensor | ir.Var], strict_fp: bool) -> None:
        super().__init__()
        self.strict_fp = strict_fp
        self.params = tuple(params)
        self.requires: dict[ir.Expr, ir.Failure] = {}
        self.variables: set[ir.Tensor] = set()  # the constants that last, and change, between calls
        self._in_branch = False
        self._known_at_call = {v for v in scopes.named_by(*params) if isinstance(v, ir.Var)}
        self._stmts = self._outermost = list[ir.Stmt]()
        self._written: dict[MutableBuffer, None] = {}  # in this run
        self._made: set[ir.Tensor] = set()  # by earlier runs and loops, so fit to be results
        self._constants: dict[ir.Tensor, Any] = {}

    def require(self, condition: ir.Expr, fault: str) -> None:
        """A condition on the arguments alone is checked with them, if it is sure to be reached.

        So is one in a loop that two of their sizes agree, which lets those share a name.
        """
        if condition is ir.FALSE:
            raise self.error(fault)
        for part in ir.conjuncts(self.bounds.simplify(condition)):
            names = scopes.named_by(part)
            pairs_sizes = isinstance(part, ir.Prim) and part.op == "eq" and (*names,) == part.args
            is_reached = self._stmts is self._outermost or (pairs_sizes and not self._in_branch)
            if not (is_reached and self._known_at_call.issuperset(names)):
                self.check(part, ir.ArgumentError, fault)
            elif part not in self.requires:
                self.requires[part] = ir.Failure(ir.ArgumentError, fault, self.location())

    def check(self, condition: ir.Expr, error: type[Exception], message: str) -> None:
        if not self.holds(condition):
            self.add(ir.Check(condition, ir.Failure(error, message, self.location())))

    def constant(self, data: Any) -> Value:
        """A dense array or a SparseTensor, which is passed to the code rather than built in."""
        shape = tuple(map(ir.as_index, data.shape))
        tensor = ir.Tensor("constant", ir.dtype(data.dtype), shape)
        if storage.is_sparse(data):
            tensor = replace(tensor, format=data.format, level_sizes=storage.view(data).level_sizes)
        self._constants[tensor] = data
        return Value.of(tensor)

    def data_of(self, value: Value) -> Any:
        """What a value holds, if it is a constant."""
        return self._constants.get(tensor) if (tensor := value.tensor) else None

    def tensor_of(self, value: Value) -> ir.Tensor:
        tensor = value.tensor
        return tensor if tensor and tensor.format == value.format else self.materialise(value)

    def buffer(self, start: Value) -> MutableBuffer:
        self.write(buffer := MutableBuffer(start), start)
        return buffer

    def write(self, buffer: MutableBuffer, value: Value) -> None:
        buffer.value = value
        self._written[buffer] = None

    def settled(self, buffer: MutableBuffer) -> ir.Tensor:
        """The buffer's tensor, up to date for a statement to use."""
        if buffer in self._written:
            self.end_run()
        assert buffer.tensor is not None
        return buffer.tensor

    def let(self, name: str, value: ir.Expr) -> ir.Expr:
        """The value as it is now."""
        if isinstance(value, ir.Const | ir.Var):
            return value
        self.add(ir.Let(var := ir.Var(name, value.dtype), value))
        return var

    def size(self, value: ir.Expr) -> ir.Expr:
        """An index as the extent of an axis. It may come from data."""
        if ir.tensors_in(value):
            self.add(ir.Let(named := ir.Var("size", hint=_TYPICAL_SIZE), value))
            value = named
        self.require(ir.less(-1, value), f"the size {value} is negative")
        return value

    def host(
        self,
        action: Callable[..., Sequence[Any] | None],
        arguments: Sequence[Value | ir.Tensor | ir.Expr],
        results: Sequence[ir.Tensor] = (),
    ) -> list[Value]:
        given = tuple(self.tensor_of(a) if isinstance(a, Value) else a for a in arguments)
        self.add(ir.Host(action, given, tuple(results)))
        return list(map(Value.of, results))

    def add(self, stmt: ir.Stmt) -> None:
        """A statement that writes nothing goes ahead of the ops whose results it doesn't need."""
        pending = {out.tensor for op in self.ops for out in op.outs}
        writes = ir.targets(stmt) or ir.bodies(stmt) or isinstance(stmt, ir.Break | ir.Yield)
        if writes or not pending.isdisjoint(scopes.own_names(stmt)):
            self.end_run()
        self._stmts.append(replace(stmt, location=self.location()))
        if scopes.is_procedure(stmt):
            self._made.update(stmt.func.results)
        if isinstance(stmt, ir.Loop) and stmt.counter and not stmt.sizes:
            self._made.update(t for t in stmt.results if isinstance(t, ir.Tensor) and not t.format)

    def end_run(self) -> None:
        updates = []
        for buffer in self._written:
            if buffer.tensor is None:
                buffer.tensor = self.materialise(buffer.value)
            elif (value := self.tensor_of(buffer.value)) is not buffer.tensor:
                updates.append((buffer.tensor, value))
            buffer.value = Value.of(buffer.tensor)
        self._written.clear()
        if self.ops or updates:
            self._stmts.append(run := scopes.run_of(self.ops, updates, self.strict_fp))
            self._made.update(run.func.results)
            self.ops.clear()

    @contextmanager
    def scope(
        self, bounds: Bounds | None = None, *, is_branch: bool = False
    ) -> Iterator[list[ir.Stmt]]:
        """Collects statements apart, for the caller to put in a loop or a branch."""
        self.end_run()
        outside = self._stmts, self.bounds, self._in_branch
        self._in_branch |= is_branch
        self._stmts, self.bounds = [], bounds or self.bounds
        yield self._stmts
        self.end_run()
        self._stmts, self.bounds, self._in_branch = outside

    def statements(self, results: Sequence[ir.Tensor]) -> ir.Body:
        """All that has been built, less the ops that these results and its effects don't need."""
        self.end_run()
        return scopes.pruned(tuple(self._stmts), results)

    def finish(self, name: str, returned: Sequence[Value]) -> ir.Func:
        made = self._made | {out.tensor for op in self.ops for out in op.outs}
        results: list[ir.Tensor] = []
        for value in returned:
            tensor = self.tensor_of(value)
            is_new = tensor in made and tensor not in results
            results.append(tensor if is_new else self.materialise(value))
        body = self.statements(results)
        used = scopes.free_names(body)
        constants = {tensor: data for tensor, data in self._constants.items() if tensor in used}
        return ir.Func(
            name,
            (*self.params, *constants),
            tuple(results),
            scopes.simplest(body),
            self.strict_fp,
            tuple(self.requires),
            location=self.location(),
            constants=tuple(constants.values()),
            state=tuple(n for n, tensor in enumerate(constants) if tensor in self.variables),
            reasons=tuple(self.requires.items()),
        )
