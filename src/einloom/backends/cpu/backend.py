"""What the driver sees of the CPU."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from einloom import ir
from einloom.backends import Inspector, Pass
from einloom.backends.binary import Binary
from einloom.backends.cpu import externals
from einloom.backends.cpu.runtime import llvm, support
from einloom.backends.cpu.runtime.function import CompiledFunction, CpuBinary
from einloom.backends.cpu.target import CpuTarget, host
from einloom.ir.records import record

if TYPE_CHECKING:
    from einloom.schedule import Schedule


@record
class CpuBackend:
    target: CpuTarget

    def obstacle(self) -> str | None:
        missing = host().lacks(self.target)
        return f"this {host().name} lacks {', '.join(missing)}" if missing else None

    def check(self, func: ir.Func) -> None:
        externals.check_features(func, self.target)

    def try_out(self, func: ir.Func) -> None:
        externals.check_intrinsics(func, self.target)

    def autoschedule(self, source: ir.Module | ir.Func) -> "Schedule":
        from einloom.backends.cpu.recipes import autoschedule

        return autoschedule(source, target=self.target)

    def passes(self) -> Sequence[Pass]:
        from einloom import lower

        return (
            lower.refuse_threads,
            lower.dissolve_blocks,
            lower.expand_calls,
            lower.shrink_buffers,
            lower.trim_tiles,
            lower.share_work,
            lower.lower_sparse,
            lower.block_sums,
            lower.exit_early,
            lower.skip_ahead,
            lower.order_flows,
            lower.forward_stores,
            lower.split_interiors,
            lower.convert_branches,
            lower.stage_scatters,
            lower.split_complex,
            lower.expand_ops,
            lower.outline_tasks,
        )

    def anticipate(self) -> None:
        support.anticipate()

    def code(self, flat: ir.FlatFunc, inspect: Inspector, *, thorough: bool) -> Binary:
        from einloom.backends.cpu.codegen.entry import emit_entry, slots_of
        from einloom.backends.cpu.codegen.kernel import emit_kernel, kernel_symbol, module_text

        target, symbol = self.target, kernel_symbol(flat.name)
        kernel, slots = emit_kernel(flat, target, symbol, polled=True), slots_of(flat)
        inspect(text := module_text(kernel, emit_entry(flat, slots, target, symbol)))
        code = llvm.object_code(text, target, thorough=thorough)
        return CpuBinary(code, kernel.failures, slots=slots)

    def source(
        self, flats: Sequence[ir.FlatFunc], language: str, inspect: Inspector, *, thorough: bool
    ) -> str:
        from einloom.backends.cpu.codegen.kernel import emit_kernel, kernel_symbol, module_text

        kernels = [emit_kernel(flat, self.target, kernel_symbol(flat.name)) for flat in flats]
        inspect(text := module_text(*kernels))
        if language == "llvm":
            return llvm.tidy_text(text, self.target)
        return llvm.assembly(text, self.target, thorough=thorough)

    def wait(self) -> None:
        pass

    def launcher(self, func: ir.Func, binary: Binary) -> CompiledFunction:
        assert isinstance(binary, CpuBinary)
        return CompiledFunction(func, binary, tuple(externals.imports(func, self.target).items()))
