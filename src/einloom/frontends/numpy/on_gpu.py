"""A jitted function's calls with arrays that are on a GPU.

It is traced on their shadows, as a module is, since a module's code can't depend on what its
arguments hold. What can't be traced so is split, as on a CPU.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from einloom import ir
from einloom.backends.cuda.runtime.arrays import DeviceArray, DeviceSparse
from einloom.backends.cuda.runtime.function import CudaFunction, Overlap, as_scipy
from einloom.backends.cuda.runtime.libraries import about_to_change, library_of
from einloom.backends.cuda.runtime.shadows import DeviceResult, Shadows
from einloom.backends.cuda.target import for_capability
from einloom.driver.callables import launcher_of
from einloom.frontends.numpy.program import TracedFunction, argument_name
from einloom.frontends.numpy.results import FormatSpec
from einloom.frontends.numpy.returned_views import ViewRecipe
from einloom.frontends.numpy.specialised import Specialised
from einloom.frontends.numpy.trace import History
from einloom.frontends.numpy.trees import leaves, rebuilt
from einloom.ir import limits
from einloom.ir.errors import Bailout
from einloom.storage.foreign import LENDER

_ENTRY = """
def entry(call, {parameters}/, *extra, **kwargs):
    try:
        if not ({guards}):
            return NotImplemented
        params = [{sources}]
    except Exception:
        return NotImplemented
    if (made := call(params)) is None:
        return NotImplemented
    [{results}] = made
    return {returned}
"""


_Args = tuple[object, ...]
_Keywords = dict[str, object]
_ShadowedCall = tuple[Shadows, _Args, _Keywords]
_SHADOWS: ContextVar[Shadows] = ContextVar("shadows")
_LAUNCHED = "_after_launch"  # the attribute of an error that Python mustn't run the call again for


class _GpuVariant:
    def __init__(self, program: TracedFunction, capability: int) -> None:
        self._positional, self._capability = program.positional, capability
        function = launcher_of(program.func, for_capability(capability))
        assert isinstance(function, CudaFunction)
        self._function, self._sources = function, program.sources
        source = _ENTRY.format(
            parameters="".join(f"a{place}, " for place in range(program.positional)),
            guards=" and ".join(program.guards),
            sources=", ".join(program.sources),
            results=", ".join(f"r{number}" for number in range(len(program.func.results))),
            returned=program.returned,
        )
        namespace: dict[str, Any] = {
            name: partial(_view, value) if isinstance(value, ViewRecipe) else value
            for name, value in dict(program.constants).items()
        }
        exec(compile(source, "<jit entry>", "exec"), namespace)
        self._entry: Callable[..., object] = namespace["entry"]

    def __call__(self, shadows: Shadows, args: _Args, kwargs: _Keywords) -> object:
        is_here = shadows.library.stream.device.capability == self._capability
        if not is_here or len(args) != self._positional:
            return NotImplemented
        return self._entry(partial(self._launch, shadows), *args, **kwargs)

    def inputs(self, args: _Args) -> list[tuple[str, object]] | None:
        """Each parameter and its source, if the call fits. Nothing runs."""
        found: list[list[object]] = []
        if len(args) == self._positional:
            self._entry(found.append, *args)
        return list(zip(self._sources, found[0], strict=True)) if found else None

    def _launch(self, shadows: Shadows, params: list[object]) -> list[object] | None:
        taken, signature = list(map(shadows.parameter, params)), self._function.signature
        for position in signature.updated_positions:
            name = signature.items[position].name
            if taken[position] is params[position]:
                raise ir.TraceError(f"{name} is changed in place, and isn't on the GPU")
            about_to_change(shadows.original(params[position]), name)
        try:
            made = self._function.on_device(shadows.library, taken)
        except ir.Error as error:
            may_repeat = isinstance(error, Bailout) and not signature.updated_positions
            setattr(error, _LAUNCHED, not (may_repeat or isinstance(error, Overlap)))
            raise
        return None if made is None else list(map(shadows.result, made))


def _view(recipe: ViewRecipe, base: Any, *numbers: int) -> Any:
    shadows = _SHADOWS.get()
    array = base.array if isinstance(base, DeviceResult) else shadows.parameter(base)
    if not isinstance(array, DeviceArray):  # the function has captured it from the host
        return recipe(base, *numbers)
    offset, strides = recipe.placed(1, array.strides, numbers)
    address, shape = array.address + offset * array.dtype.size, numbers[: recipe.rank]
    return shadows.result(replace(array, address=address, shape=shape, strides=tuple(strides)))


class InputReader(NamedTuple):
    owner: "OnGpu"
    variant: _GpuVariant

    def inputs(self, *args: object) -> list[tuple[str, object]] | None:
        """As a CPU's variant gives them. Only what the function captures is fetched."""
        with self.owner.shadowed(args, {}) as (shadows, args, _):
            given, library = set(map(id, leaves(args))), shadows.library

            def fetched(value: object) -> object:
                array = value if id(value) in given else shadows.parameter(value)
                if isinstance(array, DeviceSparse):
                    return as_scipy(array, list(map(library.downloaded, array.arrays)))
                return library.downloaded(array) if isinstance(array, DeviceArray) else value

            if (inputs := self.variant.inputs(args)) is None:
                return None
            with library.stream.device.entered():
                return [(source, fetched(value)) for source, value in inputs]


class OnGpu(Specialised):
    def __new__(cls, function: Callable[..., Any], *_: object) -> "OnGpu":
        return super().__new__(cls, function)

    def __init__(
        self, function: Callable[..., Any], format: FormatSpec, strict_fp: bool, history: History
    ) -> None:
        super().__init__(function, format, strict_fp, history, False)
        self._compiled: tuple[_GpuVariant, ...] = ()

    @staticmethod
    def has_launched(error: Exception) -> bool:
        """Whether it came from kernels, which may have changed the arguments."""
        return bool(getattr(error, _LAUNCHED, False))

    def readers(self) -> list[InputReader]:
        return [InputReader(self, variant) for variant in self._compiled]

    @contextmanager
    def shadowed(self, args: _Args, kwargs: _Keywords) -> Iterator[_ShadowedCall]:
        names = [*(argument_name(self.__wrapped__, at) for at in range(len(args))), *kwargs]
        trees = zip(names, (*args, *kwargs.values()), strict=True)
        named = [(name, leaf) for name, tree in trees for leaf in leaves(tree)]
        shadows = Shadows(library_of(named))
        args, kwargs = rebuilt((args, kwargs), (shadows.of(leaf, name) for name, leaf in named))
        lender, current = LENDER.set(shadows.of), _SHADOWS.set(shadows)
        try:
            yield shadows, args, kwargs
        finally:
            LENDER.reset(lender)
            _SHADOWS.reset(current)

    def traced(self, args: _Args, kwargs: _Keywords) -> TracedFunction:
        with self.shadowed(args, kwargs) as (_, args, kwargs):
            return self._one_kernel(args, kwargs)

    def _one_kernel(self, args: _Args, kwargs: _Keywords) -> TracedFunction:
        program = self._suitable_program(args, kwargs)
        if isinstance(program.func, ir.HostedFunc):
            message = "on a GPU, a loop in which a sparse pattern or a shape changes needs Python"
            raise ir.TraceError(message, program.func.location)
        return program

    def _dispatch(
        self, args: _Args, kwargs: _Keywords, out: object, failure: Exception | None = None
    ) -> Any:
        with self.shadowed(args, kwargs) as call:
            result, shadows = self._run(*call), call[0]
        found = leaves(result)
        natives = {id(leaf): leaf for leaf in found}
        natives = {key: shadows.returned(leaf) for key, leaf in natives.items()}
        return copied_into(out, rebuilt(result, (natives[id(leaf)] for leaf in found)))

    def _run(self, shadows: Shadows, args: _Args, kwargs: _Keywords) -> object:
        for variant in self._compiled:
            if (result := variant(shadows, args, kwargs)) is not NotImplemented:
                return result
        program = self._one_kernel(args, kwargs)
        variant = _GpuVariant(program, shadows.library.stream.device.capability)
        self._compiled = (variant, *self._compiled[: limits.VARIANTS.most - 1])
        if (result := variant(shadows, args, kwargs)) is NotImplemented:
            raise ir.TraceError(
                "the function reads something that is different each time it is read\n"
                "  compute that outside the jitted function, and pass it in"
            )
        return result


def copied_into(out: object, result: object) -> object:
    if out is None:
        return result
    pairs: list[tuple[Any, Any]] = list(zip(leaves(out), leaves(result), strict=True))
    for target, array in pairs:
        library_of([("the result", array), ("out", target)])
        if tuple(target.shape) != tuple(array.shape) or target.dtype != array.dtype:
            raise ir.ArgumentError("on a GPU, out must have the result's shape and dtype")
        target[...] = array
    return out
