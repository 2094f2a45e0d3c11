"""`jit`: a function that compiles itself for each new kind of call."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache, partial, update_wrapper
from traceback import walk_tb
from types import MethodType
from typing import TYPE_CHECKING, Any, overload

from einloom import ir, storage
from einloom.frontends.numpy import dynamo, float_errors
from einloom.frontends.numpy.bailouts import Streak
from einloom.frontends.numpy.capture import Capture, Inlined
from einloom.frontends.numpy.libraries import original
from einloom.frontends.numpy.operands import as_array
from einloom.frontends.numpy.outs import deliver, into_foreign
from einloom.frontends.numpy.program import TracedFunction, code_of
from einloom.frontends.numpy.refusals import LeftToLibrary
from einloom.frontends.numpy.results import FormatSpec, in_format
from einloom.frontends.numpy.specialised import Specialised
from einloom.frontends.numpy.splitting import gains
from einloom.frontends.numpy.splitting.kinds import MISTAKES, kind_of_call, plain_entry
from einloom.frontends.numpy.trace import ACTIVE, History, current
from einloom.frontends.numpy.trees import any_on_gpu, leaves
from einloom.ir.errors import Bailout, Raised
from einloom.ir.formats import check_format_name
from einloom.ir.stack import roomy
from einloom.storage.torch_arrays import needs_gradient

if TYPE_CHECKING:
    from einloom.driver.explanation import Explanation
    from einloom.frontends.numpy.on_gpu import OnGpu
    from einloom.frontends.numpy.splitting.fallback import SplitCalls
    from einloom.frontends.numpy.splitting.splitter import Splitter


class Jitted(Specialised, Inlined):
    """What `jit` gives. A call that can't be compiled whole is split, unless it is strict."""

    # Libraries that take a `partial` apart, as Dask does to name a task, see the source instead.
    # Dynamo would go on to run that on tensors, so it gets what it can't look into.
    _opaque: Callable[..., Any] | None = None

    @property
    def func(self) -> Callable[..., Any]:
        if self._opaque is None and dynamo.is_tracing():
            self._opaque = dynamo.opaque(self)
            self._enter_by(self.entry)  # PyTorch may have been imported since
        return self._opaque or self.__wrapped__

    @property
    def keywords(self) -> dict[str, Any]:
        options = {"format": self._format, "strict_fp": self._strict_fp, "strict": self._strict}
        return {name: value for name, value in options.items() if value}

    def __new__(cls, function: Callable[..., Any], *_: object) -> Jitted:
        return super().__new__(cls, function)

    def __init__(
        self,
        function: Callable[..., Any],
        format: FormatSpec,
        strict_fp: bool,
        strict: bool = False,
    ) -> None:
        update_wrapper(self, function, updated=())
        super().__init__(
            function, format, strict_fp, History(strict=strict), not _names_out(function)
        )
        self._strict = strict
        self._compiled_kinds: set[Hashable] = set()
        self._streak: Streak | None = None
        self._python_entry: Callable[..., Any] | None = None

    @cached_property
    def _fallback(self) -> SplitCalls:
        from einloom.frontends.numpy.splitting.fallback import SplitCalls

        return SplitCalls(self, self.__wrapped__, self._strict_fp)

    @cached_property
    def _on_gpu(self) -> OnGpu:
        from einloom.frontends.numpy.on_gpu import OnGpu

        history = History(standalone=True, strict=True, on_gpu=True)
        return OnGpu(self.__wrapped__, self._format, self._strict_fp, history)

    def _gpu_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        from einloom.frontends.numpy.on_gpu import copied_into

        kind, split = kind_of_call(args, kwargs), partial(self._in_python, args=args, kwargs=kwargs)
        if "_fallback" in vars(self) and (splitter := self._fallback.splitters.get(kind)):
            return copied_into(out, split(splitter))
        try:
            return self._on_gpu._dispatch(args, kwargs, out)
        except (ir.TraceError, Bailout) as error:
            if self._strict or self._on_gpu.has_launched(error):
                raise
            cause = error
        return copied_into(out, self._fallback.first_run(kind, cause, True, split))

    def _dispatch(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any, failure: Any = None
    ) -> Any:
        if (trace := ACTIVE.get()) is not None:
            keywords = kwargs if out is None else {**kwargs, "out": out}
            return self.inlined(Capture(trace).fixed)(*args, **keywords)
        if (
            out is None
            and "torch" in sys.modules
            and any(map(needs_gradient, leaves((args, kwargs))))
        ):
            from einloom.frontends.numpy.torch_autograd import recorded

            return recorded(self, args, kwargs)
        if any_on_gpu((args, kwargs)):
            return self._gpu_call(args, kwargs, out)
        if storage.is_foreign(out):
            return into_foreign(partial(self._dispatch, args, kwargs, failure=failure), out)
        streak, self._streak = self._streak, None
        if streak and streak.kind != kind_of_call(args, kwargs):
            streak = None
        if streak and streak.skips_next:
            failure = failure or streak.failure
        result, failure = self._served(args, kwargs, out, failure)
        if failure is not None:
            if isinstance(failure, Raised) and not (self._strict or self._has_tensors):
                kind, length = (streak.kind, streak.length) if streak else (None, 0)
                self._streak = Streak(kind or kind_of_call(args, kwargs), failure, length + 1)
                self._enter_by(self._first_call)  # so that a call which is served ends it
            result = self._after(failure, args, kwargs)
        elif result is NotImplemented:
            result = self._unserved(args, kwargs, out)
        return result if out is None else deliver(result, out)

    def _unserved(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        if self._strict:
            self._add_variant(args, kwargs)
            return self._by_new_variant(args, kwargs, out)
        kind = kind_of_call(args, kwargs)
        if "_fallback" in vars(self) and (splitter := self._fallback.splitters.get(kind)):
            if kind not in self._compiled_kinds:
                self._enter_by(self._python_entry or self._split_call)
            return self._in_python(splitter, args, kwargs)
        has_python = not (self._has_tensors or any(type(x) is storage.SparseTensor for x in args))
        is_familiar = kind in self._compiled_kinds or "_fallback" in vars(self)
        is_familiar &= not self._has_sparse
        if has_python and (
            not float_errors.are_quiet() or (is_familiar and not self._fallback.may_trace(kind))
        ):
            return self._plain(args, kwargs)
        try:
            program = self._add_variant(args, kwargs)
        except Exception as error:
            if self._is_final(error):
                raise
            cause = error
        else:
            self._compiled_kinds.add(kind)
            if is_familiar and gains.repays_compiling(program):
                self._fallback.forgive(kind)
            return self._by_new_variant(args, kwargs, out)
        split = partial(self._in_python, args=args, kwargs=kwargs)
        return self._fallback.first_run(kind, cause, not self._has_tensors, split)

    def _is_final(self, error: Exception) -> bool:
        """Python would do worse with a corrupt argument, or a dense result that no memory holds."""
        if isinstance(error, ir.ArgumentError):
            return error.location is None and _raised_in(error).startswith("einloom.storage")
        return isinstance(error, ir.LimitError) and self._has_sparse

    def _add_variant(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TracedFunction:
        program = self._checked(self._suitable_program(args, kwargs), self._history)
        try:
            variant = self._variant(program)
        except ir.LimitError:
            if not self._history.changed:
                raise
            variant = self._variant(program := self._exact_program(args, kwargs))
        self._put_first(variant)
        return program

    def _checked(self, program: TracedFunction, history: History) -> TracedFunction:
        if program.is_librarys:
            message = "this is a single call, which its library makes as fast"
            raise LeftToLibrary(message, program.func.location)
        if not (history.strict or history.sparse_classes) and gains.function_loses(program):
            message = "checking its arguments at each call would cost more than it saves"
            raise ir.TraceError(message, program.func.location)
        return program

    def _by_new_variant(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        result, failure = self._served(args, kwargs, out)
        if failure is not None:
            return self._after(failure, args, kwargs)
        if result is NotImplemented and self._strict:
            raise ir.TraceError(
                "the function reads something that is different each time it is read\n"
                "  compute that outside the jitted function, and pass it in"
            )
        return self._plain(args, kwargs) if result is NotImplemented else result

    def _after(self, failure: Exception, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs a call that has bailed out. Unless it was a `raise`, later ones split there."""
        if not self._has_tensors and (self._strict or isinstance(failure, Raised)):
            return self._plain(args, kwargs, failure)
        splitter = self._fallback.new_splitter(failure, not self._has_tensors)
        splitter.avoid(failure)
        if not (self._strict or isinstance(failure, Raised)):
            splitter = self._fallback.keep(kind := kind_of_call(args, kwargs), splitter)
            self._variants = self._variants[1:]
            self._compiled_kinds.discard(kind)
            self._enter_by(self._python_entry or self._split_call)
        return self._in_python(splitter, args, kwargs)

    def _split_call(self, /, *args: Any, **kwargs: Any) -> Any:
        """The entry while calls are of the kinds that are split."""
        kind = kind_of_call(args, kwargs)
        splitter = self._fallback.splitters.get(kind)
        if splitter is None or ACTIVE.get() or kind in self._compiled_kinds:
            return self._first_call(*args, **kwargs)
        if not (kwargs or self._format or self._python_entry) and splitter.is_plain:
            blame = partial(self._as_ours, kwargs={}, found=splitter.findings)
            self._python_entry = plain_entry(self.__wrapped__, args, self._split_call, blame)
            self._enter_by(self._python_entry)
        return self._in_python(splitter, args, kwargs)

    def _plain(self, args: tuple[Any, ...], kwargs: dict[str, Any], failure: Any = None) -> Any:
        return self._in_python(None, args, kwargs, failure)

    def _in_python(
        self, splitter: Splitter | None, args: tuple[Any, ...], kwargs: Any, failure: Any = None
    ) -> Any:
        function = splitter.enter(self.__wrapped__) if splitter else self.__wrapped__
        found = splitter.findings if splitter else failure
        try:
            result = function(*args, **kwargs)
        except MISTAKES as error:
            if (both := self._as_ours(error, args, kwargs, found)) is None:
                raise
            raise both from None
        if self._format is None:
            return result
        return _formatter(self._format)(next(filter(storage.is_sparse, args), None), result)

    def _as_ours(
        self, error: Exception, args: tuple[Any, ...], kwargs: dict[str, Any], found: Any
    ) -> Exception | None:
        """An error of NumPy's is an `Error` too, if compiled code would have raised one."""
        if isinstance(error, ir.Error) or type(found) is Raised:
            return None
        from einloom.frontends.numpy import mistakes

        if isinstance(found, Exception):  # a kernel has run up to there
            ours = mistakes.found_by(error, [mistakes.finding(found)])
        else:
            whole = partial(self._program, args, kwargs, History(strict=True, is_muted=True))
            ours = mistakes.found_by(error, [*(found or ())])
            ours = ours or self._fallback.class_for(error, whole)
        return None if ours is None else mistakes.in_both_classes(ours, error)

    def inlined(self, translate: Callable[[Any], Any]) -> Any:
        def inline(*args: Any, **kwargs: Any) -> Any:
            trace = current()
            trace.strict_fp |= self._strict_fp
            out = kwargs.pop("out", None) if self._has_out else None
            result = in_format(trace, translate(self.__wrapped__)(*args, **kwargs), self._format)
            return result if out is None else as_array(result).copy_into(out, "a jitted function")

        return inline

    def trace(self, /, *args: Any, **kwargs: Any) -> ir.Module:
        """The structured ops for these arguments, whose sizes are all taken as fixed."""
        return ir.as_module(self._func(args, kwargs))

    def lower(self, /, *args: Any, **kwargs: Any) -> ir.Module:
        """The loops for these arguments, not yet scheduled."""
        from einloom.driver import planned

        return ir.as_module(roomy(planned)(self._func(args, kwargs)))

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """Prints as the source, with the steps that run in Python marked, and then the kernels.

        To find those steps, it may run the function on copies of the arguments.
        """
        from einloom.frontends.numpy.splitting import reports

        keywords, history = self._without_out(kwargs), History(strict=self._strict)
        try:
            if any_on_gpu((args, keywords)):
                func = self._on_gpu.traced(args, keywords).func
            else:
                func = self._checked(self._program(args, keywords, history), history).func
        except Exception as error:
            if self._strict:
                raise
            cause = error
        else:
            return reports.of_whole(self.__wrapped__, func)
        splitter = self._fallback.new_splitter(
            cause, storage.SparseTensor not in history.sparse_classes
        )
        return reports.of_split(splitter, args, keywords)

    def _func(self, args: tuple[Any, ...], kwargs: Any) -> ir.Func:
        keywords, history = self._without_out(kwargs), History(standalone=True)
        if not any_on_gpu((args, keywords)):
            return self._program(args, keywords, history).func
        with self._on_gpu.shadowed(args, keywords) as (_, args, keywords):
            return self._program(args, keywords, history).func

    def _without_out(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in kwargs.items() if k != "out" or not self._has_out}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else Method(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        from einloom.frontends.numpy.pickling import reduced

        return reduced(self, self._format, self._strict_fp, self._strict)

    def __repr__(self) -> str:
        return f"<jitted {self.__wrapped__!r}>"


class Method(partial[Any]):
    """A jitted function bound to an object, which `trace`, `lower` and `explain` then get too."""

    def __getattr__(self, name: str) -> Any:
        if name in ("trace", "lower", "explain"):
            return partial(getattr(self.func, name), *self.args)
        if name == "__signature__":
            return inspect.signature(MethodType(inspect.unwrap(self.func), *self.args))
        return getattr(self.func, name)


def _raised_in(error: Exception) -> str:
    *_, (frame, _) = walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__"))


def _names_out(function: object) -> bool:
    """A function with an `out` parameter of its own keeps it."""
    code = code_of(function)
    return (
        code is not None and "out" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    )


@lru_cache(maxsize=64)
def _formatter(format: FormatSpec) -> Jitted:
    """Stores what Python has returned as `format=` asks, in the family of a sparse argument."""
    return Jitted(lambda like, result: result, format, False, True)


def check_format(format: object) -> None:
    if not (format is None or isinstance(format, ir.Format)):
        check_format_name(format)


@overload
def jit(
    fn: Callable[..., Any],
    *,
    format: FormatSpec = None,
    strict_fp: bool = False,
    strict: bool = False,
) -> Jitted: ...
@overload
def jit(
    *, format: FormatSpec = None, strict_fp: bool = False, strict: bool = False
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    fn: Any = None, *, format: FormatSpec = None, strict_fp: bool = False, strict: bool = False
) -> Any:
    """Compiles a function of ordinary NumPy code, on dense or sparse arrays.

    `format` is how the result is stored. With `strict_fp`, sums and products keep their order.
    What can't be compiled runs in Python, or with `strict` is a TraceError.
    """
    check_format(format)
    if fn is None:
        return partial(jit, format=format, strict_fp=strict_fp, strict=strict)
    if not callable(fn):
        raise ir.ArgumentError(f"jit takes a function, not a {type(fn).__name__}")
    return Jitted(original(fn), format, strict_fp, strict)
