"""`tvm.runtime`: built modules, and the names that later versions of TVM give to arrays."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from einloom import driver, ir
from einloom.driver.timing import Timing, time_calls
from einloom.tvm.nd import NDArray, array, cpu, empty

__all__ = ["Module", "NDArray", "Tensor", "build", "compile", "empty", "tensor"]

Tensor, tensor = NDArray, array


def build(inputs: Any, args: None = None, target: str = "llvm", name: str = "main") -> "Module":
    """Compiles for this CPU, or for the one that `target` names, as in "llvm -mcpu=haswell"."""
    if args is not None:
        raise ir.ArgumentError("build takes no list of tensors; use te.create_prim_func(tensors)")
    if str(target).split()[:1] not in (["llvm"], ["c"]):
        raise ir.ArgumentError(f'einloom compiles for CPUs only; use target="llvm", not {target!r}')
    named = re.search(r"-mcpu=(\S+)", str(target))
    return Module(driver.build(inputs, target=named[1] if named else "native"))


def compile(mod: Any, target: str = "llvm") -> "Module":
    return build(mod, target=target)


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

    def __getitem__(self, name: str) -> Callable[..., Any]:
        function = self._executable[name]
        return lambda *args: function(*_plain(args))

    get_function = __getitem__

    def __call__(self, *args: Any) -> Any:
        return self._executable(*_plain(args))

    def get_source(self, fmt: str = "ll") -> str:
        return self._executable.source({"": "llvm", "ll": "llvm", "s": "asm"}.get(fmt, fmt))

    def time_evaluator(
        self, func_name: str, dev: cpu, number: int = 10, repeat: int = 1, min_repeat_ms: int = 0
    ) -> Callable[..., Timing]:
        """Gives `repeat` averages, each of at least `number` calls and `min_repeat_ms`."""
        function, seconds = self._executable[func_name], min_repeat_ms / 1000
        return lambda *args: time_calls(function, _plain(args), number, repeat, seconds)
