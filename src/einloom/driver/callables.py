"""The one route from a function to a callable: `compile_staged`, and then `bind` to its constants.

In a model, what depends only on the weights is done once, when they are bound.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from einloom import collector, ir
from einloom.backends import Launcher, backend_for
from einloom.backends.binary import Binary
from einloom.calling.signature import Signature
from einloom.driver import compiler, pipeline
from einloom.ir.stack import roomy
from einloom.storage import is_foreign
from einloom.storage.layout import Array
from einloom.storage.memory import aligned_zeros
from einloom.target import Target

Function = Callable[..., Any]


@dataclass(frozen=True)
class Compiled:
    """A function of a Func's arguments. It gives one result, or a tuple of any other number.

    `kernel` and `adapting` take the arguments, then `held`, and then maybe an out for each result.
    """

    kernel: Function  # gives NotImplemented, having done nothing, unless they all fit exactly
    adapting: Function  # converts, copies and separates them, or says what is wrong
    count: int  # of the arguments
    held: tuple[Any, ...] = ()

    @property
    def call(self) -> Function:
        """`kernel`, with what is held put in."""
        kernel, count, held = self.kernel, self.count, self.held
        return (lambda *args: kernel(*args[:count], *held, *args[count:])) if held else kernel

    def __call__(self, *args: Any) -> Any:
        args += self.held
        result = self.kernel(*args)
        return self.adapting(*args) if result is NotImplemented else result


@roomy
def compile_function(
    func: ir.Func, *, target: str | Target = "native", auto: bool = True
) -> Compiled:
    """`func` may be of either level. Without `auto` its loops are compiled as they stand."""
    if isinstance(func, ir.HostedFunc):
        return _hosted(func, partial(compile_function, target=target, auto=auto))
    compiled = compile_staged(func, target, auto).bind(func.constants)
    if not func.fallback:
        return compiled
    kernel, adapting = compiled.kernel, _with_pointers(func, compiled, target, auto)
    places = [len(func.arguments) + at for at in func.state]
    if numbers := [at for at in places if isinstance(func.params[at], ir.Var)]:
        kernel, adapting = (partial(_with_present_values, x, numbers) for x in (kernel, adapting))
    return replace(compiled, kernel=kernel, adapting=adapting)


def _with_present_values(function: Function, places: list[int], *args: Any) -> Any:
    """The arguments in these places are global variables of C, as arrays with no axes."""
    values = list(args)
    for at in places:
        values[at] = args[at].item()
    return function(*values)


def _hosted(func: ir.HostedFunc, compile_kernel: Callable[[ir.Func], Compiled]) -> Compiled:
    from einloom.calling.hosting import Hosted

    hosted = Hosted(func, compile_kernel)

    def kernel(*args: Any) -> Any:
        fits = len(args) <= len(func.arguments) and not any(map(is_foreign, args))  # no `out`
        return hosted(*args) if fits and hosted.takes(args) else NotImplemented

    return Compiled(kernel, hosted, len(func.arguments))


def _with_pointers(func: ir.Func, twin: Compiled, target: str | Target, auto: bool) -> Function:
    """A C function's `adapting`. Its other forms are compiled when first needed."""
    from einloom.calling.pointers import call_with_pointers
    from einloom.driver.flat_forms import FlatForms

    assert func.fallback is not None
    signature = Signature(func)
    as_written = cache(partial(compile_function, func.fallback.func, target=target, auto=False))

    flatly = FlatForms(func, partial(compile_function, target=target, auto=auto))

    def run(version: ir.Func, args: Sequence[Any]) -> Any:
        function = twin.adapting if version.fallback else as_written().adapting
        return function(*args, *version.constants)

    def adapting(*args: Any) -> Any:
        plain = [int(arg) if isinstance(arg, np.integer) else arg for arg in args]
        if (result := twin.kernel(*plain)) is not NotImplemented:
            return result
        if (result := flatly.again(plain[: len(func.arguments)])) is not NotImplemented:
            return result
        return call_with_pointers(signature, args[: len(func.arguments)], run, flatly)

    return adapting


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

    def __init__(self, func: ir.Func, binaries: _Binaries, target: Target) -> None:
        launcher = backend_for(target).launcher
        self._binaries, self.sources = binaries, binaries.sources
        self._count = len(func.arguments)
        weights, byte = func.params[len(func.arguments) :], ir.dtype("uint8")
        pieces = [ir.Tensor("prepared", byte, (ir.as_index(size),)) for size in binaries.sizes]
        params = (*func.arguments, *(weights[n] for n in binaries.kept), *pieces)
        self._run = launcher(replace(func, params=params), binaries.run)
        if binaries.prepare is not None:
            params = (ir.Var("number"), *weights, ir.Tensor("piece", byte, (ir.Var("size"),)))
            preparing = replace(func, params=params, results=(), requires=(), reasons=())
            self._prepare = launcher(preparing, binaries.prepare)

    def piece(self, number: int, weights: Sequence[Any]) -> Array:
        return _prepared(self._prepare, number, self._binaries.sizes[number], weights)

    def bind(self, weights: Sequence[Any], pieces: Sequence[Array] | None = None) -> Compiled:
        """It may go on reading these weights. Bind them again if a piece's sources change."""
        if pieces is None:
            pieces = [self.piece(number, weights) for number in range(len(self.sources))]
        held = (*(weights[n] for n in self._binaries.kept), *pieces)
        return Compiled(self._run.call, self._run, self._count, held)


def _prepared(prepare: Function, number: int, size: int, weights: Sequence[Any]) -> Array:
    """It starts as zeros: idle lanes read the padding of a tile, and subnormals would be slow."""
    prepare(number, *weights, piece := aligned_zeros(size, np.uint8))
    return piece


@roomy
@collector.paused()
def compile_staged(func: ir.Func, target: str | Target = "native", auto: bool = True) -> Staged:
    machine, constants = compiler.runnable(target), tuple(range(len(func.constants)))
    whole = partial(compiler.binary_of, func, machine)
    if not (auto and pipeline.may_be_a_model(func)):
        binary = compiler.cached(func, (machine, bool(auto)), partial(whole, auto))
        return Staged(func, _Binaries(binary, constants), machine)

    def make(auto: bool) -> _Binaries:
        if not auto or (stages := pipeline.staged(func, machine)) is None:
            return _Binaries(whole(auto), constants)
        run, prepare = (
            compiler.binary_of(each, machine, True, func) for each in (stages.run, stages.prepare)
        )
        sizes = tuple(piece.size for piece in stages.pieces)
        return _Binaries(run, stages.kept, prepare, sizes, tuple(p.sources for p in stages.pieces))

    safely = partial(compiler.or_as_written, func, auto, make)
    return Staged(func, compiler.cached(func, (machine, "staged", len(constants)), safely), machine)


@roomy
@collector.paused()
def launcher_of(func: ir.Func, target: Target) -> Launcher:
    """For the whole function, with its constants left as parameters."""
    binary = compiler.cached(func, (target, True), partial(compiler.binary_of, func, target, True))
    return backend_for(target).launcher(func, binary)


def with_weights_prepared(func: ir.Func, target: Target) -> ir.Func:
    """A model's weights are folded and packed now, on this machine, as `target` wants them."""
    stages = pipeline.staged(func, target)
    if stages is None:
        return func
    here = backend_for("native")
    prepare = here.launcher(stages.prepare, compiler.binary_of(stages.prepare, here.target, True))
    pieces = [_prepared(prepare, n, p.size, func.constants) for n, p in enumerate(stages.pieces)]
    constants = (*[func.constants[number] for number in stages.kept], *pieces)
    return replace(stages.run, name=func.name, location=func.location, constants=constants)
