"""A thread's expressions, and its loads and stores."""

from functools import cache

from einloom import analysis, ir
from einloom.backends.cuda.codegen import library
from einloom.backends.cuda.codegen.frame import KernelFrame
from einloom.backends.llvm.builder import LlvmValue, integer, literal
from einloom.backends.llvm.evaluation import ScalarEvaluator
from einloom.backends.llvm.types import memory_type
from einloom.ir.formula import Datum
from einloom.lower import trigonometry

_ANGLE, _TURNS = ir.Var("angle", ir.FLOAT64), ir.Var("turns", ir.dtype("uint64"))


class ThreadEvaluator(ScalarEvaluator[KernelFrame]):
    def address(self, element: ir.Load) -> LlvmValue:
        return self._pointer(element.tensor, analysis.offset(element))

    def read(self, pointer: LlvmValue, tensor: ir.Tensor) -> LlvmValue:
        builder, type = self.builder, memory_type(tensor.dtype)
        emit = builder.effect if tensor in self.frame.mutable else builder.pinned
        return self.from_memory(emit(type, 0, f"load {type}, {pointer}"), tensor.dtype)

    def from_memory(self, value: LlvmValue, dtype: ir.DType) -> LlvmValue:
        is_flag = dtype is ir.BOOL
        return self.builder.binary("icmp ne", value, integer(0, "i8")) if is_flag else value

    def for_memory(self, value: LlvmValue) -> LlvmValue:
        return self.builder.convert("zext", value, "i8") if value.element == "i1" else value

    def write(self, pointer: LlvmValue, value: LlvmValue) -> None:
        self.builder.line(f"store {self.for_memory(value)}, {pointer}")

    def _load(self, element: ir.Load) -> LlvmValue:
        return self.read(self.address(element), element.tensor)

    def _library_call(self, expr: ir.Prim, instruction: str, args: list[LlvmValue]) -> LlvmValue:
        builder = self.builder
        if expr.op == "fmod":
            return library.remainder(builder, *args)
        angle, turns = library.reduced(builder, *args)
        value = ThreadEvaluator(self.frame, {_ANGLE: angle, _TURNS: turns})(_wave(expr.op))
        value = builder.convert("fptrunc", value, args[0].element)
        if expr.op == "cos":
            return value
        sign = builder.intrinsic("llvm.copysign", literal(ir.const(1, expr.dtype)), *args)
        return builder.binary("fmul", value, sign)


@cache
def _wave(name: str) -> ir.Expr:
    return trigonometry.of_reduced(name, Datum(_ANGLE), Datum(_TURNS)).expr
