"""`jit`: a function that compiles itself for each new kind of call."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial, update_wrapper
from operator import attrgetter
from types import MethodType
from typing import Any, overload

import numpy as np

from einloom import ir, storage
from einloom.frontends.numpy.capture import Capture, Inlined
from einloom.frontends.numpy.libraries import original
from einloom.frontends.numpy.operands import as_array
from einloom.frontends.numpy.program import TracedFunction, code_of, trace_program
from einloom.frontends.numpy.results import FormatSpec, in_format
from einloom.frontends.numpy.trace import ACTIVE, History, current
from einloom.frontends.numpy.variant import Variant
from einloom.ir import limits
from einloom.ir.formats import FORMAT_NAMES
from einloom.ir.measuring import check_limits
from einloom.ir.recursion import with_users_room
from einloom.ir.stack import roomy
from einloom.storage.foreign import about_to_write


class Jitted(partial[Any], Inlined):
    """A `partial` of the entry of the variant last used: no other callable object is as cheap."""

    __wrapped__: Callable[..., Any]
    entry: Any = vars(partial)["func"]

    # Libraries that take a `partial` apart, as Dask does to name a task, see the source instead.

    @property
    def func(self) -> Callable[..., Any]:
        return self.__wrapped__

    @property
    def keywords(self) -> dict[str, Any]:
        options = {"format": self._format, "strict_fp": self._strict_fp}
        return {name: value for name, value in options.items() if value}

    def __new__(cls, function: Callable[..., Any], format: FormatSpec, strict_fp: bool) -> Jitted:
        return super().__new__(cls, function)

    def __init__(self, function: Callable[..., Any], format: FormatSpec, strict_fp: bool) -> None:
        update_wrapper(self, function, updated=())
        self._format, self._strict_fp = format, strict_fp
        self._has_out = not _names_out(function)
        self._history = History()
        self._variants: tuple[Variant, ...] = ()  # replaced whole, so threads need no lock
        self._enter_by(self._first_call)

    def _enter_by(self, entry: Callable[..., Any]) -> None:
        partial.__setstate__(self, (entry, (), None, vars(self)))  # type: ignore[attr-defined]

    def _first_call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._dispatch(args, kwargs, kwargs.pop("out", None) if self._has_out else None)

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        if (trace := ACTIVE.get()) is not None:
            keywords = kwargs if out is None else {**kwargs, "out": out}
            return self.inlined(Capture(trace).fixed)(*args, **keywords)
        if storage.is_foreign(out):
            return _into_foreign(partial(self._dispatch, args, kwargs), out)
        for variant in self._variants:
            if (result := self._attempt(variant, args, kwargs, out)) is not NotImplemented:
                return result
        variant = self._new_variant(args, kwargs)
        if (result := self._attempt(variant, args, kwargs, out)) is NotImplemented:
            raise ir.TraceError(
                "the function reads something that is different each time it is read\n"
                "  compute that outside the jitted function, and pass it in"
            )
        return result

    def _new_variant(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Variant:
        """One for a class of sizes, or for these alone if that would be refused."""
        compiled = partial(Variant, miss=self._dispatch, has_out=self._has_out)
        try:
            program = self._program(args, kwargs, self._history)
            if not program.suits_call:
                program = self._program(args, kwargs, replace(self._history, close_hints=True))
            return compiled(program)
        except (ir.LimitError, ir.TraceError):
            if not self._history.changed:
                raise
        return compiled(self._program(args, kwargs, History()))

    def _attempt(self, variant: Variant, args: tuple[Any, ...], kwargs: Any, out: Any) -> Any:
        try:
            result = variant.probe(*args, **kwargs, **({"out": out} if variant.writes_out else {}))
        except ir.Error:  # the call fits, so one like it needn't be traced again
            self._put_first(variant)
            raise
        if result is NotImplemented:
            return result
        self._put_first(variant)
        return result if out is None else _deliver(result, out)

    def _put_first(self, variant: Variant) -> None:
        others = [other for other in self._variants if other is not variant]
        self._variants = (variant, *others[: limits.VARIANTS.most - 1])
        self._enter_by(variant.entry)

    def _program(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], history: History
    ) -> TracedFunction:
        options = history, self._format, self._strict_fp
        trace = partial(trace_program, self.__wrapped__, args, kwargs, *options)
        program = with_users_room(trace)
        check_limits(program.func)
        return program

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

    def explain(self, /, *args: Any, **kwargs: Any) -> object:
        """Prints as the kernels, loop orders, formats, temporaries and cost for these arguments."""
        from einloom.driver import explain

        return explain(self._func(args, kwargs, standalone=False))

    def _func(self, args: tuple[Any, ...], kwargs: Any, standalone: bool = True) -> ir.Func:
        keywords = {k: v for k, v in kwargs.items() if k != "out" or not self._has_out}
        return self._program(args, keywords, History(standalone=standalone)).func

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else Method(self, instance)

    def __reduce__(self) -> Any:
        """By name if it is the one that its module holds; otherwise by its source function."""
        name, parts = (
            getattr(self, "__qualname__", ""),
            (self.__wrapped__, self._format, self._strict_fp),
        )
        try:
            if attrgetter(name)(sys.modules[self.__module__]) is not self:
                return Jitted, parts
        except (AttributeError, KeyError):
            return Jitted, parts
        # A cluster's workers don't have the script or the notebook, and Dask sends such code whole.
        if self.__module__ == "__main__" and "cloudpickle" in sys.modules:
            with suppress(Exception):
                return _received, (sys.modules["cloudpickle"].dumps(parts),)
        return name

    def __repr__(self) -> str:
        return f"<jitted {self.__wrapped__!r}>"


@lru_cache(maxsize=32)
def _received(parts: bytes) -> Jitted:
    """Each task brings the function again, and finds it compiled."""
    import pickle

    return Jitted(*pickle.loads(parts))


class Method(partial[Any]):
    """A jitted function bound to an object, which `trace`, `lower` and `explain` then get too."""

    def __getattr__(self, name: str) -> Any:
        if name in ("trace", "lower", "explain"):
            return partial(getattr(self.func, name), *self.args)
        if name == "__signature__":
            return inspect.signature(MethodType(inspect.unwrap(self.func), *self.args))
        return getattr(self.func, name)


def _names_out(function: object) -> bool:
    """A function with an `out` parameter of its own keeps it."""
    code = code_of(function)
    return (
        code is not None and "out" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    )


def _into_foreign(write: Callable[[Any], Any], out: Any) -> Any:
    array = storage.borrowed(out, "out")
    about_to_write(out)
    write(array)
    return out


def _deliver(result: Any, out: Any) -> Any:
    """Copies results into the `out` that a kernel couldn't write itself."""
    if result is out or out is None:
        return result
    if isinstance(result, dict) and isinstance(out, dict) and result.keys() == out.keys():
        return {key: _deliver(item, out[key]) for key, item in result.items()}
    if isinstance(result, tuple | list | dict):
        if not isinstance(out, tuple | list) or len(out) != len(result) or isinstance(result, dict):
            raise ir.ArgumentError(f"out must be a {type(result).__name__} like the result")
        return getattr(result, "_make", type(result))(map(_deliver, result, out))
    if isinstance(out, tuple) and len(out) == 1:
        return _deliver(result, out[0])
    if storage.is_foreign(out):
        return _into_foreign(partial(_deliver, result), out)
    if not isinstance(out, np.ndarray):
        raise ir.ArgumentError(
            f"out must be a NumPy array or a dense tensor, not a {type(out).__name__}"
        )
    if not out.flags.writeable:
        raise ir.ArgumentError("out is read-only")
    is_sparse = storage.is_sparse(result := storage.borrowed(result))
    result = result if is_sparse else np.asarray(result)
    if (out.shape, out.dtype.name) != (result.shape, result.dtype.name):
        raise ir.ArgumentError(
            f"out has shape {out.shape} and dtype {out.dtype}, "
            f"but the result has shape {result.shape} and dtype {result.dtype}"
        )
    out[...] = storage.canonical(result).to_dense() if is_sparse else result
    return out


def check_format(format: object) -> None:
    if not (format is None or isinstance(format, ir.Format) or format in FORMAT_NAMES):
        raise ir.ArgumentError(
            f"unknown format {format!r}; use a Format or {', '.join(FORMAT_NAMES)}"
        )


@overload
def jit(
    fn: Callable[..., Any], *, format: FormatSpec = None, strict_fp: bool = False
) -> Jitted: ...
@overload
def jit(
    *, format: FormatSpec = None, strict_fp: bool = False
) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(fn: Any = None, *, format: FormatSpec = None, strict_fp: bool = False) -> Any:
    """Compiles a function of ordinary NumPy code, on dense or sparse arrays.

    `format` is how the result is stored. With `strict_fp`, sums and products keep their order.
    """
    check_format(format)
    if fn is None:
        return partial(jit, format=format, strict_fp=strict_fp)
    if not callable(fn):
        raise ir.ArgumentError(f"jit takes a function, not a {type(fn).__name__}")
    return Jitted(original(fn), format, strict_fp)
