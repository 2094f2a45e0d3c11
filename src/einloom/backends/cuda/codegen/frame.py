"""The state of one kernel being written, and the instructions that only a GPU has."""

import math
from collections.abc import Collection

from einloom import ir
from einloom.analysis import Bounds
from einloom.backends.cuda.mapping.nodes import SHARED, Kernel
from einloom.backends.cuda.target import WARP
from einloom.backends.llvm.builder import LlvmValue, integer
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
            return builder.at_entry("ptr", "addrspacecast ptr addrspace(3) @shared to ptr")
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

    def _neighbours(self, lanes: int) -> LlvmValue:
        """The mask of this thread's group of so many lanes."""
        builder, group = self.builder, integer((1 << lanes) - 1, "i32")
        if lanes == WARP:
            return integer(-1, "i32")
        if math.prod(self.kernel.block) == lanes:
            return group
        lane = builder.pure("i32", 0, builder.call_text("llvm.nvvm.read.ptx.sreg.laneid", "i32"))
        return builder.binary("shl", group, builder.binary("and", lane, integer(-lanes, "i32")))
