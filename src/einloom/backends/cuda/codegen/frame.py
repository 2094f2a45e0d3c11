"""The state of one kernel being written, and the instructions that only a GPU has."""

import math
from collections.abc import Collection, Iterable

from einloom import ir
from einloom.analysis import Bounds
from einloom.backends.cuda.mapping.nodes import SHARED, Kernel
from einloom.backends.cuda.target import WARP
from einloom.backends.llvm.builder import LlvmValue, integer
from einloom.backends.llvm.evaluation import advance
from einloom.backends.llvm.frame import ScalarFrame
from einloom.backends.llvm.types import memory_type

_BITS = {"half": "i16", "float": "i32", "double": "i64"}


class KernelFrame(ScalarFrame):
    """A name from outside the kernel becomes a parameter when it is first looked up."""

    def __init__(
        self,
        kernel: Kernel,
        mutable: Collection[ir.Tensor],
        strict_fp: bool,
        declarations: set[str],
        failures: dict[ir.Failure, int],
    ) -> None:
        super().__init__(declarations, failures, Bounds())
        self.kernel, self.mutable, self.strict_fp = kernel, mutable, strict_fp
        self.local: set[ir.Tensor] = set()
        self.parameters: dict[ir.Var | ir.Tensor, str] = {}

    def lookup(self, name: ir.Var | ir.Tensor) -> LlvmValue:
        if name not in self.bound:
            self.bound[name] = self._from_outside(name)
        return self.bound[name]

    def _from_outside(self, name: ir.Var | ir.Tensor) -> LlvmValue:
        builder, argument = self.builder, f"%arg{len(self.parameters)}"
        if name is SHARED:
            builder.declarations.add("@shared = external addrspace(3) global [0 x i8], align 16")
            return LlvmValue("@shared", "ptr addrspace(3)")  # so LLVM can tell what is aligned
        if isinstance(name, ir.Tensor):
            promise = "" if name in self.mutable else " noalias readonly"
            self.parameters[name] = f"ptr{promise} {argument}"
            return LlvmValue(argument, "ptr")
        if register := self.kernel.registers.get(name):
            assert name.high is not None
            call = builder.call_text(f"llvm.nvvm.read.ptx.sreg.{register}", "i32")
            call = call.replace("call", f"call range(i32 {name.low}, {name.high + 1})")
            return builder.at_entry("i64", f"zext {builder.at_entry('i32', call)} to i64")
        self.parameters[name] = f"{memory_type(name.dtype)} {argument}"
        value = LlvmValue(argument, memory_type(name.dtype))
        if name.dtype is ir.INDEX and name.low is not None and name.high is not None:
            # With its range, LLVM can divide in 32 bits.
            fits = -(1 << 62) < name.low <= name.high < 1 << 62
            stated = f" range(i64 {name.low}, {name.high + 1})" * fits
            self.parameters[name] = f"i64{stated} {argument}"
        return builder.at_entry("i1", f"icmp ne {value}, 0") if name.dtype is ir.BOOL else value

    def leave_after_failure(self) -> None:
        """What a failed thread has left undone may be what keeps this one within bounds."""
        status = self.builder.effect("i32", 0, "load volatile i32, ptr %status")
        self.builder.leave_if(self.builder.binary("icmp ne", status, integer(0, "i32")), "exit")

    def barrier(self, lanes: int | None) -> None:
        if lanes is None:
            name, operand = "llvm.nvvm.barrier.cta.sync.aligned.all", integer(0, "i32")
        else:
            name, operand = "llvm.nvvm.bar.warp.sync", self._neighbours(lanes)
        self.builder.line(self.builder.call_text(name, "void", operand))

    def shuffled(self, value: LlvmValue, distance: int, lanes: int) -> LlvmValue:
        builder = self.builder
        bits = builder.convert("bitcast", value, _BITS.get(value.element, value.element))

        def word(part: LlvmValue) -> LlvmValue:
            operands = self._neighbours(lanes), part, integer(distance, "i32"), integer(31, "i32")
            call = builder.call_text("llvm.nvvm.shfl.sync.bfly.i32", "i32", *operands)
            return builder.effect("i32", 0, call)

        if bits.element == "i64":
            halves = bits, builder.binary("lshr", bits, integer(32))
            words = [word(builder.convert("trunc", half, "i32")) for half in halves]
            low, high = (builder.convert("zext", each, "i64") for each in words)
            theirs = builder.binary("or", low, builder.binary("shl", high, integer(32)))
        else:
            theirs = word(builder.convert("zext", bits, "i32"))
            theirs = builder.convert("trunc", theirs, bits.element)
        return builder.convert("bitcast", theirs, value.element)

    def add_product(self, arrays: list[LlvmValue], dtype: ir.DType) -> None:
        """Of tiles of 16 by 16, given the addresses of this lane's cells. An instruction takes
        eight columns, and its operands two to a register."""
        (sums, left, right), builder, is_ieee = arrays, self.builder, dtype is ir.FLOAT16
        name = "llvm.nvvm.mma.m16n8k16.row.col." + ("f32.f32" if is_ieee else "bf16")
        pair, four = "<2 x half>" if is_ieee else "i32", "{float, float, float, float}"

        def word(array: LlvmValue, number: int) -> LlvmValue:
            return advance(self, array, ir.FLOAT32, integer(number))

        def read(type: str, array: LlvmValue, numbers: Iterable[int]) -> list[LlvmValue]:
            return [builder.effect(type, 0, f"load {type}, {word(array, n)}") for n in numbers]

        for half in (0, 1):
            cells = range(4 * half, 4 * half + 4)
            factors = read(pair, left, range(4)) + read(pair, right, (half, half + 2))
            call = builder.call_text(name, four, *factors, *read("float", sums, cells))
            results = builder.effect(four, 0, call)
            for number, cell in enumerate(cells):
                total = builder.effect("float", 0, f"extractvalue {results}, {number}")
                builder.line(f"store {total}, {word(sums, cell)}")

    def _neighbours(self, lanes: int) -> LlvmValue:
        """The mask of this thread's group of so many lanes."""
        builder, group = self.builder, integer((1 << lanes) - 1, "i32")
        if lanes == WARP:
            return integer(-1, "i32")
        if math.prod(self.kernel.block) == lanes:
            return group
        lane = builder.pure("i32", 0, builder.call_text("llvm.nvvm.read.ptx.sreg.laneid", "i32"))
        return builder.binary("shl", group, builder.binary("and", lane, integer(-lanes, "i32")))
