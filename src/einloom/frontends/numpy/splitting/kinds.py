"""A summary of a call's arguments. Calls of one kind are split in one way."""

from collections.abc import Hashable, Mapping
from itertools import islice
from types import FunctionType
from typing import Any

import numpy as np

_DEEPEST = 2
_FEW = 4


def kind_of_call(args: tuple[object, ...], kwargs: Mapping[str, object]) -> Hashable:
    return (*map(_kind, args), *kwargs, *map(_kind, kwargs.values()))


def _kind(value: Any, depth: int = 0) -> object:
    """Sizes count by powers of 8, as they decide what is worth compiling."""
    cls = type(value)
    if cls is np.ndarray:
        return value.dtype, value.ndim, value.size.bit_length() // 3
    if cls is int:
        return value.bit_length() // 3
    if cls is bool or (cls is str and value.isalpha()):
        return cls, value
    if cls is list:
        first = _kind(value[0], depth + 1) if value and depth < _DEEPEST else None
        return cls, len(value).bit_length() // 3, first
    if cls in (tuple, dict) and depth < _DEEPEST:
        items = islice(value.values() if cls is dict else value, _FEW)
        return cls, len(value).bit_length() // 3, *[_kind(item, depth + 1) for item in items]
    return value.__code__ if cls is FunctionType else cls
