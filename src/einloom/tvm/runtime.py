"""`tvm.runtime`: built modules, and the names that later versions of TVM give to arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from einloom import driver, ir
from einloom.driver.timing import Timing, time_calls
from einloom.tvm import passes
from einloom.tvm.nd import NDArray, array, cpu, empty
from einloom.tvm.target import Target, TargetLike
from einloom.tvm.transform import Pass, PassContext, Sequential

__all__ = ["Module", "NDArray", "Tensor", "build", "compile", "empty", "tensor"]

Tensor, tensor = NDArray, array


def build(
    inputs: Any,
    args: TargetLike | None = None,
    target: TargetLike | None = None,
    name: str = "main",
    *,
    target_host: TargetLike | None = None,
) -> "Module":
    """Compiles for this CPU, or for the one that `target` names, as in "llvm -mcpu=haswell".

    The target may come second, as it does from TVM 0.20 on. A GPU is "cuda -arch=sm_80".
    """
    if args is not None and (target is not None or not isinstance(args, Target | str | dict)):
        raise ir.ArgumentError("build takes no list of tensors; use te.create_prim_func(tensors)")
    is_renamed = isinstance(inputs, ir.Func) and name != "main"
    given = inputs.with_attr("global_symbol", name) if is_renamed else inputs
    module = _added_passes()(getattr(given, "mod", given))
    stated = (dict(func.attributes).get("target") for func in module.values())
    choices = (args, target, Target.current(), *stated, "llvm")
    chosen = next(each for each in choices if each is not None)
    return Module(driver.Executable(module, Target(chosen).machine(), True))


def compile(mod: Any, target: TargetLike | None = None) -> "Module":
    return build(mod, target=target)


def lower(inp: Any, args: None = None, name: str = "main", simple_mode: bool = False) -> ir.Module:
    """Plain loops without blocks, over temporaries that are compact and flat."""
    if args is not None:
        raise ir.ArgumentError("lower takes no list of tensors; use te.create_prim_func(tensors)")
    module = ir.Module({name: inp}) if isinstance(inp, ir.Func) else getattr(inp, "mod", inp)
    steps = (passes.CompactBufferAllocation, passes.UnrollLoop, passes.FlattenBuffer)
    tidying = passes.Simplify(), passes.RemoveNoOp()
    return Sequential([*(make() for make in steps), *tidying])(_added_passes()(module))


def _added_passes() -> Pass:
    """The user's own, in the order of their phases."""
    added = PassContext.current().config.get("tir.add_lower_pass", ())
    return Sequential(each for _, each in sorted(added, key=lambda pair: pair[0]))


def _plain(args: Sequence[Any]) -> list[Any]:
    """Only NumPy's own class takes the fast way into a kernel."""
    return [np.asarray(arg) if isinstance(arg, NDArray) else arg for arg in args]


class Module:
    entry_name = "main"

    def __init__(self, executable: driver.Executable) -> None:
        self._executable = executable

    @property
    def mod(self) -> "Module":
        """TVM's `compile` wraps the module."""
        return self

    @property
    def imported_modules(self) -> list["Module"]:
        """TVM keeps a GPU's code in a module of its own."""
        return [self] * self._executable._target.is_device

    imports = imported_modules

    def __getitem__(self, name: str) -> Callable[..., Any]:
        function = self._executable[name]
        return lambda *args: function(*_plain(args))

    get_function = __getitem__

    def __call__(self, *args: Any) -> Any:
        return self._executable(*_plain(args))

    def get_source(self, fmt: str = "") -> str:
        usual = "ptx" if self.imported_modules else "llvm"
        return self._executable.source({"": usual, "ll": "llvm", "s": "asm"}.get(fmt, fmt))

    def export_library(self, file_name: str) -> None:
        """With a header, for C to call."""
        self._executable.export(file_name)

    def time_evaluator(
        self, func_name: str, dev: cpu, number: int = 10, repeat: int = 1, min_repeat_ms: int = 0
    ) -> Callable[..., Timing]:
        """Gives `repeat` averages, each of at least `number` calls and `min_repeat_ms`."""
        function, seconds = self._executable[func_name], min_repeat_ms / 1000
        return lambda *args: time_calls(function, _plain(args), number, repeat, seconds)
