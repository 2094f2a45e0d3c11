"""A function's compiled variants, and the way from a call to the one that serves it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from einloom import collector, ir, storage
from einloom.frontends.numpy import dynamo
from einloom.frontends.numpy.program import TracedFunction, trace_program
from einloom.frontends.numpy.results import FormatSpec
from einloom.frontends.numpy.trace import History
from einloom.frontends.numpy.variant import Failed, Variant
from einloom.ir import limits
from einloom.ir.errors import Outgrown
from einloom.ir.measuring import check_limits
from einloom.ir.recursion import with_users_room


class Specialised(partial[Any]):
    """A `partial` of the entry of the variant last used: no other callable object is as cheap."""

    __wrapped__: Callable[..., Any]
    entry: Callable[..., Any]

    def __init__(
        self,
        function: Callable[..., Any],
        format: FormatSpec,
        strict_fp: bool,
        history: History,
        has_out: bool,
    ) -> None:
        self.__wrapped__ = function
        self._format, self._strict_fp = format, strict_fp
        self._history, self._has_out = history, has_out
        self._undoes_errors = False  # any error of a kernel's is a failure, which Python repeats
        self._variants: tuple[Variant, ...] = ()  # replaced whole, so threads need no lock
        self._enter_by(self._first_call)

    @property
    def _has_sparse(self) -> bool:
        return bool(self._history.sparse_classes)

    @property
    def _has_tensors(self) -> bool:
        return storage.SparseTensor in self._history.sparse_classes

    def _enter_by(
        self, entry: Callable[..., Any], shortcut: Callable[..., Any] | None = None
    ) -> None:
        self.entry = entry
        dynamo.hide(entry, self._first_call, self._missed)
        partial.__setstate__(self, (shortcut or entry, (), None, vars(self)))  # type: ignore[attr-defined]

    def _first_call(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._dispatch(args, kwargs, kwargs.pop("out", None) if self._has_out else None)

    def _dispatch(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any, failure: Any = None
    ) -> Any:
        """For a call that an entry hasn't served: it doesn't fit, or has ended in a failure."""
        raise NotImplementedError

    def _missed(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any, failure: Any) -> Any:
        """Where an entry sends a call. Those that take turns at a few variants go no further."""
        if failure is None and out is None:
            for variant in self._variants[1:]:
                if (result := variant.exact_probe(*args, **kwargs)) is not NotImplemented:
                    self._put_first(variant)
                    if type(result) is not Failed:
                        return result
                    return self._dispatch(args, kwargs, out, result.error)
        return self._dispatch(args, kwargs, out, failure)

    def _served(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any, failure: Any = None
    ) -> tuple[Any, Exception | None]:
        """The result of the first variant that fits, or else NotImplemented and any failure."""
        while failure is None or isinstance(failure, Outgrown):
            result = self._probed(args, kwargs, out)
            if type(result) is not Failed:
                return result, None
            failure = result.error
        return NotImplemented, failure

    def _probed(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        variants = self._variants
        # Looking for awkward arguments is slow, so any variant that fits as it is comes first.
        probes = [(each, each.exact_probe) for each in variants] if len(variants) > 1 else []
        for variant, probe in probes + [(each, each.probe) for each in variants]:
            try:
                result = probe(*args, **kwargs, **({"out": out} if variant.writes_out else {}))
            except ir.Error:  # the call fits, so one like it needn't be traced again
                self._put_first(variant)
                raise
            if result is not NotImplemented:
                self._put_first(variant)
                return result
        return NotImplemented

    def _put_first(self, variant: Variant) -> None:
        self._variants = (*dict.fromkeys((variant, *self._variants)),)[: limits.VARIANTS.most]
        self._enter_by(variant.entry, variant.shortcut)

    def _variant(self, program: TracedFunction) -> Variant:
        has_python = not (self._history.strict or self._has_tensors)
        return Variant(program, self._missed, self._has_out, has_python, self._undoes_errors)

    def _suitable_program(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TracedFunction:
        """One for a class of sizes, or for these alone if that would be refused."""
        try:
            program = self._program(args, kwargs, self._history)
            if program.suits_call:
                return program
            return self._program(args, kwargs, replace(self._history, close_hints=True))
        except (ir.LimitError, ir.TraceError):
            if not self._history.changed:
                raise
        return self._exact_program(args, kwargs)

    def _exact_program(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> TracedFunction:
        return self._program(args, kwargs, replace(self._history, first={}, changed=set()))

    def _program(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], history: History
    ) -> TracedFunction:
        options = history, self._format, self._strict_fp
        trace = partial(trace_program, self.__wrapped__, args, kwargs, *options)
        with collector.paused():
            program = with_users_room(trace)
        check_limits(program.func)
        return program
