"""`build`, and the Executable that it gives."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any

from einloom import ir
from einloom.backends import backend_for
from einloom.calling.signature import Signature
from einloom.driver import pipeline
from einloom.driver.callables import compile_function
from einloom.driver.timing import Timing, time_calls
from einloom.ir.stack import roomy
from einloom.storage import in_callers_family, is_foreign
from einloom.storage.families import call_with_foreign
from einloom.target import Target

if TYPE_CHECKING:
    from einloom.schedule import Schedule

Function = Callable[..., Any]


def build(source: Any, *, target: str = "native", auto: bool = True) -> "Executable":
    """Compiles a Module, one function or a Schedule.

    Functions are scheduled automatically unless `auto` is False or they come from a Schedule.
    `target` is "native" or the name of a CPU, such as "haswell" or "neoverse-n1"; or "cuda" or the
    name of a GPU, such as "sm_90".
    """
    return Executable(
        ir.as_module(getattr(source, "mod", source)), backend_for(target).target, auto
    )


@roomy
def autoschedule(source: ir.Module | ir.Func, *, target: str | Target = "native") -> "Schedule":
    """A schedule for the target. Its `trace` prints as Python that can be edited and run."""
    return backend_for(target).autoschedule(source)


class Executable:
    """Compiled functions. Those on buffers write into their arguments; others return results."""

    @roomy
    def __init__(self, module: ir.Module, target: Target, auto: bool) -> None:
        self._module, self._target, self._auto = module, target, auto
        self._functions: dict[str, Function] = {}
        backend = backend_for(target)
        for func in module.values():
            backend.check(func)
        if not backend.obstacle():  # code for another machine is only there to be read
            self._functions = {name: self._entry(func) for name, func in module.items()}

    def _compile(self, func: ir.Func) -> Function:
        compiled = compile_function(func, target=self._target, auto=self._auto)
        count, kernel, held = len(func.arguments), compiled.kernel, compiled.held
        names, signature = [each.name for each in func.arguments], Signature(func)

        def function(*args: Any) -> Any:
            if len(args) != count:
                from einloom.calling.binding import check_count

                check_count(func, func.arguments, args)
            args += held
            result = kernel(*args)
            if result is NotImplemented:
                if any(map(is_foreign, args)):
                    written = signature.updated_positions
                    return call_with_foreign(function, args[:count], names, written)
                result = compiled.adapting(*args)
            return result if func.results else None

        function.__name__ = function.__qualname__ = func.name
        if func.fallback and func.fallback.interface:
            from einloom.calling.structs import call_as_declared

            return wraps(function)(partial(call_as_declared, signature, function))
        return function

    def _entry(self, func: ir.Func) -> Function:
        function = self._compile(func)
        if not any(result.is_sparse for result in func.results):
            return function
        return wraps(function)(lambda *args: in_callers_family(function(*args), args))

    def __getitem__(self, name: str) -> Function:
        func = self._module[name]
        return self._functions.get(func.name) or self._compile(func)

    def __iter__(self) -> Iterator[str]:
        return iter(self._module)

    def __call__(self, *args: Any) -> Any:
        """Calls `main`, or the only function."""
        return self._default(*args)

    @cached_property
    def _default(self) -> Function:
        return self[self._default_name()]

    def __repr__(self) -> str:
        return f"<Executable of {self._names} for {self._target.name}>"

    @property
    def _names(self) -> str:
        return ", ".join(map(repr, self._module)) or "nothing"

    def _default_name(self) -> str:
        if len(self._module) == 1:
            return next(iter(self._module))
        if "main" not in self._module:
            raise ir.ArgumentError(f"there is no `main`; choose from {self._names} with exe[name]")
        return "main"

    @roomy
    def source(self, language: str = "llvm") -> str:
        """The kernels as "llvm", "asm" or "c", without the code that checks Python's arguments.

        The C is plain scalar loops: it follows a Schedule, and has no automatic one. A GPU has
        "ptx" in its place.
        """
        target, auto = self._target, self._auto
        if language not in ("llvm", "asm", last := "ptx" if target.is_device else "c"):
            choices = f'"llvm", "asm" or "{last}"'
            raise ir.ArgumentError(f"there is no source in {language!r}; use {choices}")
        if language == "c":
            from einloom.writers.c import c_text

            functions = [each for func in self._module.values() for each in func.kernels]
            return c_text(pipeline.portable(each, target) for each in functions)
        flats = [
            pipeline.flattened(each, target, auto)
            for func in self._module.values()
            for stages in [pipeline.staged(func, target) if auto else None]
            for each in ((stages.prepare, stages.run) if stages else func.kernels)
        ]
        thorough = all(pipeline.needs_llvm_passes(func, auto) for func in self._module.values())
        return backend_for(target).source(flats, language, pipeline.show_code, thorough=thorough)

    @roomy
    def export(self, path: str | os.PathLike[str], targets: Sequence[str] = ()) -> None:
        """Writes an object file (.o) or a shared library (.so), and a C header beside it.

        With `targets` it is for those CPUs, and its first call picks among them.
        """
        from einloom.driver.export import export

        if self._target.is_device:
            raise ir.ArgumentError('only code for a CPU can be exported; use source("ptx")')
        export(self._module, path, targets or self._target, self._auto)

    def time_evaluator(self, name: str | None = None) -> Callable[..., Timing]:
        """A function that takes the arguments of function `name`, and times calls with them."""
        function = self[self._default_name() if name is None else name]
        return lambda *args: time_calls(function, args, wait=backend_for(self._target).wait)
