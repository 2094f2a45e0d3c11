"""A jitted function's calls with arrays that are on a GPU.

It is traced on their shadows, as a module is, since a module's code can't depend on what its
arguments hold. No step can be left to Python, as the shadows hold nothing.
"""

from collections.abc import Callable
from typing import Any

from einloom import ir
from einloom.backends.cuda.runtime.function import CudaFunction
from einloom.backends.cuda.runtime.libraries import library_of
from einloom.backends.cuda.runtime.shadows import Shadows
from einloom.backends.cuda.target import for_capability
from einloom.driver.callables import launcher_of
from einloom.frontends.numpy.program import TracedFunction, argument_name
from einloom.frontends.numpy.results import FormatSpec
from einloom.frontends.numpy.specialised import Specialised
from einloom.frontends.numpy.trace import History
from einloom.frontends.numpy.trees import leaves, rebuilt
from einloom.ir import limits
from einloom.storage.foreign import LENDER, about_to_write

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


class _GpuVariant:
    def __init__(self, program: TracedFunction, capability: int) -> None:
        if isinstance(program.func, ir.HostedFunc):
            raise ir.TraceError(
                "this function needs Python between its kernels, as a sparse array or the shape of "
                "a result changes as it runs; on a GPU that isn't supported",
                program.func.location,
            )
        self._positional, self._capability = program.positional, capability
        function = launcher_of(program.func, for_capability(capability))
        assert isinstance(function, CudaFunction)
        self._function = function
        source = _ENTRY.format(
            parameters="".join(f"a{place}, " for place in range(program.positional)),
            guards=" and ".join(program.guards),
            sources=", ".join(program.sources),
            results=", ".join(f"r{number}" for number in range(len(program.func.results))),
            returned=program.returned,
        )
        exec(compile(source, "<jit entry>", "exec"), namespace := dict(program.constants))
        self._entry: Any = namespace["entry"]

    def __call__(self, shadows: Shadows, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def call(params: list[Any]) -> list[Any] | None:
            taken, signature = list(map(shadows.parameter, params)), self._function.signature
            for position in signature.updated_positions:
                if taken[position] is params[position]:
                    name = signature.items[position].name
                    raise ir.ArgumentError(f"{name} is changed in place, so it must be on the GPU")
                about_to_write(shadows.original(params[position]))
            made = self._function.on_device(shadows.library, taken)
            return None if made is None else list(map(shadows.result, made))

        is_here = shadows.library.stream.device.capability == self._capability
        if not is_here or len(args) != self._positional:
            return NotImplemented
        return self._entry(call, *args, **kwargs)


class OnGpu(Specialised):
    def __new__(cls, function: Callable[..., Any], *_: object) -> "OnGpu":
        return super().__new__(cls, function)

    def __init__(self, function: Callable[..., Any], format: FormatSpec, strict_fp: bool) -> None:
        history = History(standalone=True, strict=True, on_gpu=True)
        super().__init__(function, format, strict_fp, history, False)
        self._compiled: tuple[_GpuVariant, ...] = ()

    def _dispatch(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any, failure: Any = None
    ) -> Any:
        names = [*(argument_name(self.__wrapped__, at) for at in range(len(args))), *kwargs]
        trees = zip(names, (*args, *kwargs.values()), strict=True)
        named = [(name, leaf) for name, tree in trees for leaf in leaves(tree)]
        shadows = Shadows(library_of(named))
        args, kwargs = rebuilt((args, kwargs), (shadows.of(leaf, name) for name, leaf in named))
        token = LENDER.set(shadows.of)
        try:
            result = self._run(shadows, args, kwargs)
        finally:
            LENDER.reset(token)
        found = leaves(result)
        natives = {id(leaf): leaf for leaf in found}
        natives = {key: shadows.returned(leaf) for key, leaf in natives.items()}
        result = rebuilt(result, (natives[id(leaf)] for leaf in found))
        if out is None:
            return result
        pairs: list[tuple[Any, Any]] = list(zip(leaves(out), leaves(result), strict=True))
        for target, array in pairs:
            library_of([("the result", array), ("out", target)])
            if tuple(target.shape) != tuple(array.shape) or target.dtype != array.dtype:
                raise ir.ArgumentError("on a GPU, out must have the result's shape and dtype")
            target[...] = array
        return out

    def _run(self, shadows: Shadows, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for variant in self._compiled:
            if (result := variant(shadows, args, kwargs)) is not NotImplemented:
                return result
        program = self._suitable_program(args, kwargs)
        variant = _GpuVariant(program, shadows.library.stream.device.capability)
        self._compiled = (variant, *self._compiled[: limits.VARIANTS.most - 1])
        if (result := variant(shadows, args, kwargs)) is NotImplemented:
            raise ir.TraceError(
                "the function reads something that is different each time it is read\n"
                "  compute that outside the jitted function, and pass it in"
            )
        return result
