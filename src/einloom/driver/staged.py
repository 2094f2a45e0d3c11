"""A function of arguments and weights, where what depends only on the weights is done once."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from einloom import ir
from einloom.backends.cpu.runtime.function import Binary, CompiledFunction
from einloom.driver import compiler, pipeline
from einloom.ir.stack import roomy
from einloom.target import Target, host

_ALIGNMENT = 64

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class _Binaries:
    """For a function that has nothing to prepare, `run` is all of it. See `Stages` for the rest."""

    run: Binary
    kept: tuple[int, ...]
    prepare: Binary | None = None
    sizes: tuple[int, ...] = ()
    sources: tuple[tuple[int, ...], ...] = ()


class Staged:
    """`sources` has, for each piece that is prepared, the places of the weights that it needs."""

    def __init__(self, func: ir.Func, binaries: _Binaries) -> None:
        self._binaries, self.sources = binaries, binaries.sources
        weights, byte = func.params[len(func.arguments) :], ir.dtype("uint8")
        pieces = [ir.Tensor("prepared", byte, (ir.as_index(size),)) for size in binaries.sizes]
        params = (*func.arguments, *(weights[n] for n in binaries.kept), *pieces)
        self._run = CompiledFunction(replace(func, params=params), binaries.run)
        if binaries.prepare is not None:
            params = (ir.Var("number"), *weights, ir.Tensor("piece", byte, (ir.Var("size"),)))
            preparing = replace(func, params=params, results=(), requires=(), reasons=())
            self._prepare = CompiledFunction(preparing, binaries.prepare)

    def piece(self, number: int, weights: Sequence[Any]) -> Array:
        return _prepared(self._prepare, number, self._binaries.sizes[number], weights)

    def bind(
        self, weights: Sequence[Any], pieces: Sequence[Array] | None = None
    ) -> Callable[..., Any]:
        """A function of the other parameters. It gives one result, or a tuple of any other number.

        It may go on reading these weights, and must be bound again if a piece's sources change.
        """
        if pieces is None:
            pieces = [self.piece(number, weights) for number in range(len(self.sources))]
        run, call = self._run, self._run.call
        held = (*(weights[n] for n in self._binaries.kept), *pieces)

        def function(*args: Any) -> Any:
            result = call(*args, *held)
            return run(*args, *held) if result is NotImplemented else result

        return function


def _prepared(prepare: CompiledFunction, number: int, size: int, weights: Sequence[Any]) -> Array:
    """It starts as zeros: idle lanes read the padding of a tile, and subnormals would be slow."""
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    prepare(number, *weights, piece := memory[start : start + size])
    return piece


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


@roomy
def compile_staged(func: ir.Func, target: str | Target = "native") -> Staged:
    """For a function of structured ops."""
    machine = compiler.runnable(target)

    @_collector_paused()
    def make() -> _Binaries:
        if (stages := pipeline.staged(func, machine)) is None:
            return _Binaries(
                compiler.binary_of(func, machine, True), tuple(range(len(func.constants)))
            )
        run, prepare = (
            compiler.binary_of(each, machine, True, func) for each in (stages.run, stages.prepare)
        )
        sizes = tuple(piece.size for piece in stages.pieces)
        return _Binaries(run, stages.kept, prepare, sizes, tuple(p.sources for p in stages.pieces))

    return Staged(func, compiler.cached(func, (machine, "staged", len(func.constants)), make))


def with_weights_prepared(func: ir.Func, target: Target) -> ir.Func:
    """A model's weights are folded and packed now, on this machine, as `target` wants them."""
    stages = pipeline.staged(func, target)
    if stages is None:
        return func
    prepare = CompiledFunction(stages.prepare, compiler.binary_of(stages.prepare, host(), True))
    pieces = [_prepared(prepare, n, p.size, func.constants) for n, p in enumerate(stages.pieces)]
    constants = (*[func.constants[number] for number in stages.kept], *pieces)
    return replace(stages.run, name=func.name, location=func.location, constants=constants)
