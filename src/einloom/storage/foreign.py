"""Other libraries' arrays: PyTorch's tensors, and whatever has DLPack."""

from functools import lru_cache
from typing import Any

import numpy as np

from einloom.ir import ArgumentError
from einloom.storage import torch_arrays

_HOST_DEVICES = (1, 3, 11)  # DLPack's numbers for the CPU, and for memory that a GPU has pinned


@lru_cache(maxsize=256)
def _is_foreign_class(cls: type) -> bool:
    return hasattr(cls, "__dlpack__") and not issubclass(cls, np.ndarray | np.generic)


def is_foreign(x: object) -> bool:
    cls: type = type(x)
    return _is_foreign_class(cls)


def borrowed(x: Any, name: str = "the array") -> Any:
    """A foreign array as NumPy's or SciPy's, with no copy. Anything else stays as it is."""
    if torch_arrays.is_tensor(x):
        return torch_arrays.borrow(x, name)
    return _through_dlpack(x, name) if is_foreign(x) else x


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
