"""The machines that code is made for, each behind one interface."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from einloom import ir
from einloom.backends.binary import Binary
from einloom.calling.signature import Signature
from einloom.target import Target

if TYPE_CHECKING:
    from einloom.schedule import Schedule

Pass = Callable[[ir.Func, Target], ir.Func]
Inspector = Callable[[str], None]  # reads the generated text before it is compiled


class Launcher(Protocol):
    """`call` declines arguments that don't fit exactly. Calling the launcher itself adapts them."""

    signature: Signature

    @property
    def call(self) -> Callable[..., Any]: ...

    def __call__(self, *args: Any) -> Any: ...


class Backend(Protocol):
    """For one target. Each method imports what it needs, so a cached kernel pays for little."""

    @property
    def target(self) -> Target: ...

    def obstacle(self) -> str | None:
        """Why the target's code can't run on this machine, if it can't."""

    def check(self, func: ir.Func) -> None:
        """Refuses a function that says it needs what the target lacks."""

    def try_out(self, func: ir.Func) -> None:
        """Refuses a function whose intrinsics fail a trial, which is too slow for `check`."""

    def autoschedule(self, source: ir.Module | ir.Func) -> "Schedule":
        """Applies the recipes to plain loops."""

    def passes(self) -> Sequence[Pass]:
        """In order, from scheduled loops to flat ones."""

    def anticipate(self) -> None:
        """Starts on what every kernel needs, while the caller plans one."""

    def code(self, flat: ir.FlatFunc, inspect: Inspector, *, thorough: bool) -> Binary:
        """`thorough` is for loops that no recipe has scheduled."""

    def source(
        self, flats: Sequence[ir.FlatFunc], language: str, inspect: Inspector, *, thorough: bool
    ) -> str:
        """The kernels as "llvm" or "asm", which for a GPU is PTX."""

    def wait(self) -> None:
        """Until the work of the calls that have returned is done."""

    def launcher(self, func: ir.Func, binary: Binary) -> Launcher:
        """Loads the code, for calls with the parameters of `func`."""


def backend_for(target: str | Target) -> Backend:
    if target.is_device if isinstance(target, Target) else str(target).startswith(("cuda", "sm_")):
        from einloom.backends.cuda import backend
        from einloom.backends.cuda import target as gpus

        return backend.CudaBackend(gpus.resolve(target))
    from einloom.backends.cpu.backend import CpuBackend
    from einloom.backends.cpu.target import resolve

    return CpuBackend(resolve(target))
