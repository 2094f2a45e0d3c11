"""Builds programs that mix structured ops with loops, branches, buffers and steps on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from einloom import ir, storage
from einloom.ir import scopes
from einloom.ops.checking import with_unread_checks
from einloom.ops.runs import TYPICAL_SIZE, RunBuilder
from einloom.ops.values import Value


@dataclass(eq=False)
class MutableBuffer:
    """Memory that is written in place. Within a run, each write only gives it a new value."""

    value: Value
    tensor: ir.Tensor | None = None  # it gets one when a run first ends


class ProgramBuilder(RunBuilder):
    def __init__(self, params: Sequence[ir.Tensor | ir.Var], strict_fp: bool) -> None:
        super().__init__()
        self.strict_fp = strict_fp
        self.params = tuple(params)
        self.checks_unread = False  # the language checks even the elements that nothing reads
        self.requires: dict[ir.Expr, ir.Failure] = {}
        self.variables: set[ir.Tensor] = set()  # the constants that last, and change, between calls
        self._known_at_call = {v for v in scopes.named_by(*params) if isinstance(v, ir.Var)}
        self._written: dict[MutableBuffer, None] = {}  # in this run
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
            is_reached = self.stmts is self._outermost or (pairs_sizes and not self._in_branch)
            if not (is_reached and self._known_at_call.issuperset(names)):
                self.check(part, ir.ArgumentError, fault)
            elif part not in self.requires:
                self.requires[part] = ir.Failure(ir.ArgumentError, fault, self.location())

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

    def size(self, value: ir.Expr, /) -> ir.Expr:
        """An index as the extent of an axis. It may come from data."""
        if ir.tensors_in(value):
            self.add(ir.Let(named := ir.Var("size", hint=TYPICAL_SIZE), value))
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

    def end_run(self, updates: Sequence[tuple[ir.Tensor, ir.Tensor]] = ()) -> None:
        updates = [*updates]
        for buffer in self._written:
            if buffer.tensor is None:
                buffer.tensor = self.materialise(buffer.value)
            elif (value := self.tensor_of(buffer.value)) is not buffer.tensor:
                updates.append((buffer.tensor, value))
            buffer.value = Value.of(buffer.tensor)
        self._written.clear()
        super().end_run(updates)

    def statements(self, results: Sequence[ir.Tensor]) -> ir.Body:
        self.end_run()
        if self.checks_unread:
            self.stmts[:] = with_unread_checks(tuple(self.stmts), results, first=False)
        return super().statements(results)

    def finish(self, name: str, returned: Sequence[Value]) -> ir.Func:
        results: list[ir.Tensor] = []
        for value in returned:
            tensor = self.tensor_of(value)
            is_new = self.is_made(tensor) and tensor not in results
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
