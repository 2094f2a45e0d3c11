"""Other libraries' arrays: PyTorch's tensors, those of `sparse`, and whatever has DLPack."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np

from einloom.ir import ArgumentError
from einloom.storage import torch_arrays

_HOST_DEVICES = (1, 3, 11)  # DLPack's numbers for the CPU, and for memory that a GPU has pinned

# During a call on a GPU, this gives the stand-in for an array there, and its name.
LENDER: ContextVar[Callable[[Any, str], Any] | None] = ContextVar("lender", default=None)


@lru_cache(maxsize=256)
def _is_foreign_class(cls: type) -> bool:
    has_dlpack = hasattr(cls, "__dlpack__") and not issubclass(cls, np.ndarray | np.generic)
    return has_dlpack or _is_pydata_class(cls)


def _is_pydata_class(cls: type) -> bool:
    return issubclass(cls, getattr(sys.modules.get("sparse"), "SparseArray", ()))


def is_foreign(x: object) -> bool:
    cls: type = type(x)
    return _is_foreign_class(cls)


def gpu_of(x: Any) -> int | None:
    """The number of the GPU that holds a CuPy array or a PyTorch tensor, dense or sparse."""
    if torch_arrays.is_tensor(x):
        return x.device.index if x.is_cuda else None
    if not type(x).__module__.startswith("cupy") or not hasattr(x, "shape"):
        return None
    return int((x.data if hasattr(x, "tocsr") else x).device.id)


def may_use_gpu() -> bool:
    """A quick test, which is false unless a library that can hold arrays on one is imported."""
    return "cupy" in sys.modules or "torch" in sys.modules


def borrowed(x: Any, name: str = "the array") -> Any:
    """A foreign array as NumPy's or SciPy's, with no copy. Anything else stays as it is."""
    if (lender := LENDER.get()) and gpu_of(x) is not None:
        return lender(x, name)
    if torch_arrays.is_tensor(x):
        return torch_arrays.borrow(x, name)
    if not is_foreign(x):
        return x
    if _is_pydata_class(type(x)):
        from einloom.storage import pydata_arrays

        return pydata_arrays.borrow(x, name)
    return _through_dlpack(x, name)


def about_to_write(x: Any) -> bool:
    """Always true, so that it can stand among the conditions for a call."""
    if torch_arrays.is_tensor(x):
        torch_arrays.note_write(x)
    return True


def _through_dlpack(x: Any, name: str) -> Any:
    try:
        if x.__dlpack_device__()[0] in _HOST_DEVICES:
            return _host_array(x)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise ArgumentError(f"can't read {name}, a {type(x).__name__}: {reason}") from None
    raise ArgumentError(f"einloom runs on the CPU, but {name} is on another device; move it first")


def _host_array(x: Any) -> Any:
    try:
        return np.from_dlpack(x)
    except (BufferError, RuntimeError):  # NumPy takes no bfloat16 this way
        if not hasattr(x, "__array__"):
            raise
        array = np.asarray(x).view()
        array.flags.writeable = False  # it may be a copy
        return array
