"""A tensor compiler for Python: dense or sparse maths in, fused vector code out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from einloom import collector, forks, hooks

if TYPE_CHECKING:
    from einloom.backends.cpu.recipes import autoschedule
    from einloom.backends.cpu.runtime import get_num_threads, set_num_threads
    from einloom.driver import Executable, build
    from einloom.frontends.languages import load, parse
    from einloom.frontends.numpy import einsum, jit, softmax, stored
    from einloom.interp import interpret
    from einloom.ir import (
        ArgumentError,
        BoundsError,
        Error,
        Format,
        LimitError,
        Module,
        ParseError,
        ScheduleError,
        TraceError,
    )
    from einloom.matching import Pattern, match
    from einloom.schedule import Schedule
    from einloom.storage import SparseTensor, convert
    from einloom.storage.files import read_tensor, write_tensor
    from einloom.tuning.tuner import tune

__version__ = "0.1.0"

# Each public name is imported from its stage on first use, so `import einloom` costs nothing.
_STAGES = {
    "ArgumentError": "ir",
    "BoundsError": "ir",
    "Error": "ir",
    "Executable": "driver",
    "Format": "ir",
    "LimitError": "ir",
    "Module": "ir",
    "ParseError": "ir",
    "Pattern": "matching",
    "Schedule": "schedule",
    "ScheduleError": "ir",
    "SparseTensor": "storage",
    "TraceError": "ir",
    "autoschedule": "backends.cpu.recipes",
    "build": "driver",
    "convert": "storage",
    "einsum": "frontends.numpy",
    "get_num_threads": "backends.cpu.runtime",
    "interpret": "interp",
    "jit": "frontends.numpy",
    "load": "frontends.languages",
    "match": "matching",
    "parse": "frontends.languages",
    "read_tensor": "storage.files",
    "set_num_threads": "backends.cpu.runtime",
    "softmax": "frontends.numpy",
    "stored": "frontends.numpy",
    "tune": "tuning.tuner",
    "write_tensor": "storage.files",
}

__all__ = [
    "ArgumentError",
    "BoundsError",
    "Error",
    "Executable",
    "Format",
    "LimitError",
    "Module",
    "ParseError",
    "Pattern",
    "Schedule",
    "ScheduleError",
    "SparseTensor",
    "TraceError",
    "autoschedule",
    "build",
    "convert",
    "einsum",
    "get_num_threads",
    "interpret",
    "jit",
    "load",
    "match",
    "parse",
    "read_tensor",
    "set_num_threads",
    "softmax",
    "stored",
    "tune",
    "write_tensor",
]


def __getattr__(name: str) -> Any:
    if name not in (*_STAGES, "linalg", "te", "tir", "tvm"):
        raise AttributeError(f"module 'einloom' has no attribute {name!r}")
    with forks.postponed(), collector.paused():
        module = import_module(f"einloom.{_STAGES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _STAGES else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


hooks.PLACES.update(
    script_text="writers.script.printer",
    module_text="writers.mlir",
    show="writers.script.highlight",
    as_html="writers.script.highlight",
    StmtSRef="tvm.nodes",
)
