"""A tensor compiler for Python: dense or sparse maths in, fused vector code out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from einloom import collector, forks, hooks

if TYPE_CHECKING:
    from einloom.backends.cpu.runtime import get_num_threads as get_num_threads
    from einloom.backends.cpu.runtime import set_num_threads as set_num_threads
    from einloom.driver import Executable as Executable
    from einloom.driver import autoschedule as autoschedule
    from einloom.driver import build as build
    from einloom.frontends.languages import load as load
    from einloom.frontends.languages import parse as parse
    from einloom.frontends.numpy import einsum as einsum
    from einloom.frontends.numpy import jit as jit
    from einloom.frontends.numpy import softmax as softmax
    from einloom.frontends.numpy import stored as stored
    from einloom.frontends.numpy.gradients import grad as grad
    from einloom.frontends.numpy.gradients import value_and_grad as value_and_grad
    from einloom.frontends.numpy.gradients import vjp as vjp
    from einloom.interp import interpret as interpret
    from einloom.ir import ArgumentError as ArgumentError
    from einloom.ir import BoundsError as BoundsError
    from einloom.ir import Error as Error
    from einloom.ir import Format as Format
    from einloom.ir import LimitError as LimitError
    from einloom.ir import Module as Module
    from einloom.ir import ParseError as ParseError
    from einloom.ir import ScheduleError as ScheduleError
    from einloom.ir import TraceError as TraceError
    from einloom.matching import Pattern as Pattern
    from einloom.matching import match as match
    from einloom.schedule import Schedule as Schedule
    from einloom.storage import SparseTensor as SparseTensor
    from einloom.storage import convert as convert
    from einloom.storage.files import read_tensor as read_tensor
    from einloom.storage.files import write_tensor as write_tensor
    from einloom.tuning.tuner import tune as tune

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
    "autoschedule": "driver",
    "build": "driver",
    "convert": "storage",
    "einsum": "frontends.numpy",
    "get_num_threads": "backends.cpu.runtime",
    "grad": "frontends.numpy.gradients",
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
    "value_and_grad": "frontends.numpy.gradients",
    "vjp": "frontends.numpy.gradients",
    "write_tensor": "storage.files",
}

__all__ = sorted(_STAGES)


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
    locate_misfit="driver.misfits",
    sorted_copy="driver.sorted_copies",
    StmtSRef="tvm.nodes",
)
