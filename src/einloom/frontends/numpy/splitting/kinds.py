"""A summary of a call's arguments. Calls of one kind are split in one way."""

from collections.abc import Callable, Hashable, Mapping
from itertools import islice
from types import FunctionType
from typing import Any

import numpy as np

from einloom.frontends.numpy.trace import ACTIVE

SMALL, MEDIUM, LARGE = 1 << 8, 1 << 14, 1 << 17  # elements; a kind lies on one side of each
MANY_ENTRIES = 1 << 18  # of a sparse matrix

_DEEPEST = 2
_FEW = 4
_SCIPYS = {f"{a}_{b}" for a in ("csr", "csc", "coo", "dia") for b in ("array", "matrix")}


# NumPy's classes for a wrong shape, type, axis, index or number derive from these.
MISTAKES = (ValueError, TypeError, IndexError, OverflowError)

_ENTRY = """
def entry(*args, **kwargs):
    if kwargs or len(args) != {count} or tracing():
        return miss(*args, **kwargs)
    [{names}] = args
    if not ({tests}):
        return miss(*args)
    try:
        return function({names})
    except MISTAKES as error:
        if (both := blame(error, args)) is None:
            raise
        raise both from None
"""


def kind_of_call(args: tuple[object, ...], kwargs: Mapping[str, object]) -> Hashable:
    return (*map(_kind, args), *kwargs, *map(_kind, kwargs.values()))


def plain_entry(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    miss: Callable[..., Any],
    blame: Callable[..., Exception | None],
) -> Callable[..., Any]:
    """Hands calls of this kind straight to Python. Looking one up would slow a short call."""
    scope: dict[str, Any] = {"function": function, "miss": miss, "blame": blame, "kind": _kind}
    scope |= {"MISTAKES": MISTAKES, "tracing": ACTIVE.get, "__name__": __name__}
    names, tests = [f"a{place}" for place in range(len(args))], []
    for name, value in zip(names, args, strict=True):
        scope[f"kind_{name}"], test = _kind(value), f"kind({name}) == kind_{name}"
        if type(value) is np.ndarray:
            scope[f"dtype_{name}"], scope["ndarray"] = value.dtype, np.ndarray
            is_alike = f"type({name}) is ndarray and {name}.dtype is dtype_{name}"
            is_alike += f" and {name}.shape == {value.shape} and {name}.strides == {value.strides}"
            test = f"({is_alike} or {test})"
        elif type(value).__name__ in _SCIPYS and hasattr(getattr(value, "data", None), "size"):
            scope[f"cls_{name}"], size = type(value), value.data.size
            is_alike = f"type({name}) is cls_{name} and getattr({name}.data, 'size', 0) == {size}"
            test = f"({is_alike} or {test})"
        tests.append(test)
    text = _ENTRY.format(count=len(args), names=", ".join(names), tests=" and ".join(tests or "1"))
    exec(compile(text, "<jit entry>", "exec"), scope)
    entry: Callable[..., Any] = scope["entry"]
    return entry


def _kind(value: Any, depth: int = 0) -> object:
    """Sizes count by powers of 8, as they decide what is worth compiling."""
    cls = type(value)
    if cls is np.ndarray:
        return value.dtype, value.ndim, value.size.bit_length() // 3, value.flags.c_contiguous
    if cls is int:
        return value.bit_length() // 3
    if cls.__name__ in _SCIPYS and cls.__module__.startswith("scipy."):
        entries = getattr(value.__dict__.get("data"), "size", 0)
        return cls, entries < MEDIUM, entries < MANY_ENTRIES
    if cls is bool or (cls is str and value.isalpha()):
        return cls, value
    if cls is list:
        first = _kind(value[0], depth + 1) if value and depth < _DEEPEST else None
        return cls, len(value).bit_length() // 3, first
    if cls in (tuple, dict) and depth < _DEEPEST:
        items = islice(value.values() if cls is dict else value, _FEW)
        return cls, len(value).bit_length() // 3, *[_kind(item, depth + 1) for item in items]
    return value.__code__ if cls is FunctionType else cls
