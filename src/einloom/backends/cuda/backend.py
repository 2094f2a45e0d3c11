"""What the driver sees of a GPU."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from einloom import ir
from einloom.backends import Inspector, Launcher, Pass
from einloom.backends.binary import Binary
from einloom.backends.cuda.program import CudaBinary
from einloom.backends.cuda.runtime import driver
from einloom.backends.cuda.target import CudaTarget
from einloom.calling.signature import Signature
from einloom.ir.records import record

if TYPE_CHECKING:
    from einloom.schedule import Schedule


@record
class CudaBackend:
    target: CudaTarget

    def obstacle(self) -> str | None:
        try:
            newest = max(device.capability for device in driver.devices())
        except ir.Error as error:
            return error.message
        return f"the newest GPU here is sm_{newest}" if newest < self.target.capability else None

    def check(self, func: ir.Func) -> None:
        """Calls of the CPU's functions and instructions are refused as kernels are cut out."""

    def try_out(self, func: ir.Func) -> None:
        pass

    def autoschedule(self, source: ir.Module | ir.Func) -> "Schedule":
        from einloom.backends.cuda.recipes import autoschedule

        return autoschedule(source, self.target)

    def passes(self) -> Sequence[Pass]:
        from einloom.backends.cuda.passes import PASSES

        return PASSES

    def anticipate(self) -> None:
        pass

    def code(self, flat: ir.FlatFunc, inspect: Inspector, *, thorough: bool) -> Binary:
        from einloom.backends.cuda.codegen import module, ptx

        emitted = module.emit(flat, self.target)
        inspect(text := module.module_text(emitted))
        host = ir.Func(flat.name, flat.params, flat.results, emitted.host)
        host = replace(host, requires=flat.requires, may_overlap=flat.may_overlap)
        changed = Signature(flat).written
        written = tuple(param in changed for param in flat.params)
        code = ptx.compiled(text, self.target).encode()
        return CudaBinary(code, emitted.failures, host=host, written=written)

    def source(
        self, flats: Sequence[ir.FlatFunc], language: str, inspect: Inspector, *, thorough: bool
    ) -> str:
        from einloom.backends.cuda.codegen import module, ptx

        emitted = [module.emit(flat, self.target, number) for number, flat in enumerate(flats)]
        inspect(text := module.module_text(*emitted))
        return ptx.compiled(text, self.target, language)

    def wait(self) -> None:
        driver.current_device().wait()

    def launcher(self, func: ir.Func, binary: Binary) -> Launcher:
        from einloom.backends.cuda.runtime.function import CudaFunction

        assert isinstance(binary, CudaBinary)
        return CudaFunction(func, binary, self.target)
