"""Compiles a kernel, unless this process or the disk cache already has an equal one."""

import pickle
import warnings
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from einloom import ir
from einloom.backends import Inspector, backend_for, cache
from einloom.backends.binary import Binary, source_locations
from einloom.driver import pipeline
from einloom.ir.fingerprint import fingerprint
from einloom.target import Target

T = TypeVar("T")

_in_use: WeakValueDictionary[str, Any] = WeakValueDictionary()
# Kept in use for a loop that makes and drops one function.
_latest: deque[object] = deque(maxlen=16)
# Set by a search, which reads each text before LLVM does, and whose candidates aren't cached.
inspector: ContextVar[Inspector | None] = ContextVar("inspector", default=None)


def runnable(spec: str | Target) -> Target:
    backend = backend_for(spec)
    if obstacle := backend.obstacle():
        raise ir.Error(f"code for {backend.target.name} can't run here: {obstacle}")
    return backend.target


def cached(func: ir.Func, options: tuple[object, ...], make: Callable[[], T]) -> T:
    """What `make` gave for an equal function and options, in this process or an earlier one."""
    if pipeline.debugging() or inspector.get():
        return make()
    # Positions may differ between equal functions, as long as one's translate into the other's.
    numbers: dict[ir.Location, int] = {}
    sharing = [numbers.setdefault(each, len(numbers)) for each in source_locations(func)]
    key = cache.key(fingerprint(func), sharing, *options)
    made: T | None = _in_use.get(key)
    if made is None:
        if (stored := cache.load(key)) is not None:
            made = cast(T, pickle.loads(stored))  # `load` has made sure that we wrote it
        else:
            made = make()
            cache.store(key, pickle.dumps(made))
        _in_use[key] = made
        _latest.append(made)
    return made


def or_as_written(func: ir.Func, auto: bool, make: Callable[[bool], T]) -> T:
    """`make(auto)`; but an automatic schedule that fails gives way to the loops as they stand."""
    try:
        return make(auto)
    except Exception as failure:
        is_ours = pipeline.is_automatic(func, auto) and func.traces is None
        if not is_ours or pipeline.debugging() or inspector.get():  # a search wants to hear of it
            raise
        try:
            made = make(False)
        except Exception:
            raise failure from None
        reason = f"{type(failure).__name__}: {failure}".partition("\n")[0]
        message = f"einloom could not schedule {func.name}, which runs as written ({reason})"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return made


def binary_of(func: ir.Func, target: Target, auto: bool, source: ir.Func | None = None) -> Binary:
    """Failures are given the positions of `source`, if the function was made from one."""
    backend_for(target).anticipate()
    make = partial(_binary, func, target, source or func)
    return or_as_written(func, auto, make)


def _binary(func: ir.Func, target: Target, source: ir.Func, auto: bool) -> Binary:
    from einloom.analysis import watching_budget

    with watching_budget() as exhausted:
        flat = pipeline.flattened(func, target, auto)
    inspect = inspector.get() or pipeline.show_code
    binary = backend_for(target).code(
        flat, inspect, thorough=pipeline.needs_llvm_passes(func, auto)
    )
    undecided = tuple(dict.fromkeys(access.site.stmt.location for access in exhausted))
    return replace(binary, locations=tuple(source_locations(source)), undecided=undecided)
