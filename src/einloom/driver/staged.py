"""A function of arguments and weights, where what depends only on the weights is done once."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from einloom import ir
from einloom.driver import compiler, pipeline
from einloom.runtime.function import Binary, CompiledFunction
from einloom.target import Target, host

if TYPE_CHECKING:
    from einloom.graph import Stages

_ALIGNMENT = 64


@dataclass(frozen=True)
class _Binaries:
    """For a function that has nothing to prepare, `run` is all of it."""

    run: Binary
    prepare: Binary | None = None
    kept: tuple[int, ...] = ()  # the weights that `run` reads as they are
    size: int = 0  # of what `prepare` makes, in bytes


class Staged:
    def __init__(self, func: ir.Func, binaries: _Binaries) -> None:
        self._binaries = binaries
        if binaries.prepare is None:
            self._run = CompiledFunction(func, binaries.run)
            return
        weights = func.params[len(func.arguments) :]
        prepared = ir.Tensor("prepared", ir.dtype("uint8"), (ir.as_index(binaries.size),))
        params = (*func.arguments, *(weights[n] for n in binaries.kept), prepared)
        self._run = CompiledFunction(replace(func, params=params), binaries.run)
        preparing = replace(func, params=weights, results=(prepared,), requires=(), reasons=())
        self._prepare = CompiledFunction(preparing, binaries.prepare)

    def bind(self, constants: Sequence[Any]) -> Callable[..., Any]:
        """A function of the other parameters. It gives one result, or a tuple of any other number.

        It may go on reading these arrays, and must be bound again if they change.
        """
        run, held = self._run, tuple(constants)
        if self._binaries.prepare is not None:
            prepared = aligned_zeros(self._binaries.size)
            self._prepare(*held, prepared)
            held = (*(held[n] for n in self._binaries.kept), prepared)
        call = run.call

        def function(*args: Any) -> Any:
            result = call(*args, *held)
            return run(*args, *held) if result is NotImplemented else result

        return function


def aligned_zeros(size: int) -> Any:
    """Zeros, as idle lanes read the padding of a packed tile, and subnormals would be slow."""
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size]


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A framework leaves so large a heap that going through it would take a tenth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def compile_staged(func: ir.Func, target: str | Target = "native") -> Staged:
    """For a function of structured ops."""
    machine = compiler.runnable(target)

    @_collector_paused()
    def make() -> _Binaries:
        if (stages := pipeline.staged(func, machine)) is None:
            return _Binaries(compiler.binary_of(func, machine, True))
        run, prepare = (
            compiler.binary_of(each, machine, True, func) for each in (stages.run, stages.prepare)
        )
        size = ir.constant(stages.prepare.results[0].shape[0])
        assert size is not None
        return _Binaries(run, prepare, stages.kept, size)

    return Staged(func, compiler.cached(func, (machine, "staged", len(func.constants)), make))


def with_weights_prepared(func: ir.Func, target: Target) -> ir.Func:
    """A model's weights are folded and packed now, on this machine, as `target` wants them."""
    stages: Stages | None = pipeline.staged(func, target)
    if stages is None:
        return func
    size = ir.constant(stages.prepare.results[0].shape[0])
    assert size is not None
    prepared = aligned_zeros(size)
    CompiledFunction(stages.prepare, compiler.binary_of(stages.prepare, host(), True))(
        *func.constants, prepared
    )
    constants = (*[func.constants[number] for number in stages.kept], prepared)
    return replace(stages.run, name=func.name, location=func.location, constants=constants)
