"""Puts the results of a jitted function into the caller's `out`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.storage.foreign import about_to_write


def into_foreign(write: Callable[[Any], Any], out: Any) -> Any:
    array = storage.borrowed(out, "out")
    about_to_write(out)
    write(array)
    return out


def deliver(result: Any, out: Any) -> Any:
    """Copies results into the `out` that a kernel couldn't write itself."""
    if result is out or out is None:
        return result
    if isinstance(result, dict) and isinstance(out, dict) and result.keys() == out.keys():
        return {key: deliver(item, out[key]) for key, item in result.items()}
    if isinstance(result, tuple | list | dict):
        if not isinstance(out, tuple | list) or len(out) != len(result) or isinstance(result, dict):
            raise ir.ArgumentError(f"out must be a {type(result).__name__} like the result")
        return getattr(result, "_make", type(result))(map(deliver, result, out))
    if isinstance(out, tuple) and len(out) == 1:
        return deliver(result, out[0])
    if storage.is_foreign(out):
        return into_foreign(partial(deliver, result), out)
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
