"""The built-in functions that traced code gets in another form, as Python's need values."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from einloom.frontends.numpy import for_loops, table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.traced_numbers import is_number


def _length(x: Any) -> Any:
    """`len`, which leaves a symbolic size symbolic."""
    return x.shape[0] if type(x) is Array and x.ndim else len(x)


def _extreme(python: Callable[..., Any], beats: np.ufunc, *args: Any, **options: Any) -> Any:
    """`max` or `min`, which picks among traced numbers at run time."""
    if options or not args:
        return python(*args, **options)
    items = list(args[0] if len(args) == 1 else args)
    numbers = all(is_number(item) or getattr(item, "ndim", None) == 0 for item in items)
    if not numbers or Array not in map(type, items):
        return python(items)
    return reduce(lambda a, b: table.call(np.where, table.call(beats, b, a), b, a)[()], items)


REPLACED: dict[str, Callable[..., Any]] = {
    "len": _length,
    "range": for_loops.TracedRange,
    "reversed": for_loops.backwards,
    "enumerate": for_loops.numbered,
    "zip": for_loops.zipped,
    "max": partial(_extreme, max, np.greater),
    "min": partial(_extreme, min, np.less),
}
