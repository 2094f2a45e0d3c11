"""The state of one function being written: its variables, its loops and its way out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from einloom import ir
from einloom.analysis import Bounds
from einloom.backends.llvm.builder import LlvmBuilder, LlvmValue, integer, literal


class ScalarFrame:
    """A failure leaves its number in `status`, and jumps to the label `exit`."""

    def __init__(
        self, declarations: set[str], failures: dict[ir.Failure, int], bounds: Bounds
    ) -> None:
        self.builder = LlvmBuilder(declarations)
        self.bound: dict[ir.Var | ir.Tensor, LlvmValue] = {}
        self.bounds = bounds
        self.loop_exits: list[str] = []
        self.status = self.builder.slot("i32", "0")
        self._failures = failures

    def lookup(self, name: ir.Var | ir.Tensor) -> LlvmValue:
        return self.bound[name]

    @contextmanager
    def knowing(self, bounds: Bounds) -> Iterator[None]:
        outside, self.bounds = self.bounds, bounds
        yield
        self.bounds = outside

    def branch(self, stmt: ir.IfElse, holds: LlvmValue, emit: Callable[[ir.Body], None]) -> None:
        with self.builder.either(holds, is_rare=stmt.is_rare) as otherwise:
            with self.knowing(self.bounds.assume(stmt.condition)):
                emit(stmt.then)
            otherwise()
            emit(stmt.otherwise)

    @contextmanager
    def breakable(self) -> Iterator[str]:
        """Gives the label that a Break inside jumps to."""
        self.loop_exits.append(self.builder.label("done"))
        yield self.loop_exits[-1]
        self.loop_exits.pop()

    @contextmanager
    def endless_loop(self) -> Iterator[None]:
        test = self.builder.label("while")
        with self.breakable() as done, self.builder.scope():
            self.builder.start(test)
            yield
            self.builder.line(f"br label %{test}\n{done}:")

    def break_unless(self, holds: LlvmValue) -> None:
        fails = self.builder.binary("xor", holds, literal(ir.TRUE))
        self.builder.leave_if(fails, self.loop_exits[-1])

    def status_of(self, failure: ir.Failure) -> LlvmValue:
        return integer(self._failures.setdefault(failure, len(self._failures) + 1), "i32")

    def exit_if(self, condition: LlvmValue, status: LlvmValue) -> None:
        builder = self.builder
        if not builder.first_test_of(condition):
            return
        failed, onward = builder.label("failed"), builder.label("on")
        builder.branch(condition, failed, onward, is_rare=True)
        builder.line(f"store {status}, {self.status}\nbr label %exit\n{onward}:")
