"""The state of one function being written: its variables, and its way out."""

from einloom import ir
from einloom.analysis import Bounds
from einloom.backends.llvm.builder import LlvmBuilder, LlvmValue, integer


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

    def status_of(self, failure: ir.Failure) -> LlvmValue:
        return integer(self._failures.setdefault(failure, len(self._failures) + 1), "i32")

    def exit_if(self, condition: LlvmValue, status: LlvmValue) -> None:
        builder = self.builder
        if not builder.first_test_of(condition):
            return
        failed, onward = builder.label("failed"), builder.label("on")
        builder.branch(condition, failed, onward, is_rare=True)
        builder.line(f"store {status}, {self.status}\nbr label %exit\n{onward}:")
