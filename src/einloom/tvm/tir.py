"""`tvm.tir`: schedules, and the words of the script."""

import sys
from types import SimpleNamespace
from typing import Any

from einloom import ir
from einloom import schedule as _own
from einloom.ir import ScheduleError as ScheduleError
from einloom.schedule import IndexMap as IndexMap
from einloom.schedule.patterns import REGISTERED, Pattern
from einloom.tir import *  # noqa: F403
from einloom.tvm import passes as transform
from einloom.tvm import wmma
from einloom.tvm.runtime import build as build

PrimFunc = ir.Func


class TensorIntrin:
    """Patterns by name, for `Schedule.tensorize`."""

    @staticmethod
    def register(name: str, desc: ir.Func, impl: ir.Func, override: bool = False) -> None:
        if name in REGISTERED and not override:
            raise ir.ArgumentError(f"{name!r} is registered already; pass override=True")
        REGISTERED[name] = Pattern(desc, impl, name=name)

    @staticmethod
    def get(name: str, allow_missing: bool = False) -> Any:
        if (found := REGISTERED.get(name)) is None and not allow_missing:
            raise ir.ArgumentError(f"no intrinsic is registered as {name!r}")
        return found and SimpleNamespace(desc=found.description, impl=found.implementation)


class Schedule(_own.Schedule):
    """A lone function is called "main". Every step is checked, whatever the options ask for."""

    def __init__(
        self,
        mod: ir.Module | ir.Func,
        *,
        seed: int | None = None,
        debug_mask: Any = "none",
        error_render_level: str = "detail",
        enable_check: bool = True,
    ) -> None:
        super().__init__(ir.Module({"main": mod}) if isinstance(mod, ir.Func) else mod, seed=seed)


schedule: Any = SimpleNamespace(
    Schedule=Schedule,
    ScheduleError=ScheduleError,
    Trace=_own.Trace,
    BlockRV=_own.BlockHandle,
    LoopRV=_own.LoopHandle,
    ExprRV=_own.ValueHandle,
)
sys.modules[f"{__name__}.schedule"] = schedule  # for `from einloom.tvm.tir.schedule import Trace`
sys.modules[f"{__name__}.transform"] = transform
tensor_intrin: Any = SimpleNamespace(cuda=wmma)
sys.modules[f"{__name__}.tensor_intrin"] = tensor_intrin
sys.modules[f"{__name__}.tensor_intrin.cuda"] = wmma
