"""Calls to C functions that this process has loaded."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from einloom.ir import Error, Invoke


def find_function(call: Invoke) -> Any:
    try:
        return ctypes.CDLL(None)[call.function]
    except AttributeError:
        raise Error(
            f"no library in this process defines {call.function}; "
            "load it first, with ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)",
            call.location,
        ) from None


def invoke(call: Invoke, values: Sequence[Any]) -> Any:
    """`values` holds a NumPy scalar for each plain argument, and an address for each pointer."""
    function = find_function(call)
    function.restype = call.result and np.ctypeslib.as_ctypes_type(call.result.dtype.numpy)
    arguments = [
        ctypes.c_void_p(value) if access else np.ctypeslib.as_ctypes_type(value.dtype)(value.item())
        for value, access in zip(values, call.accesses, strict=True)
    ]
    return function(*arguments)
