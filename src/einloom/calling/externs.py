"""Calls to C functions, in a library or wherever this process has them."""

import ctypes
import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from einloom import platforms
from einloom.ir import Error, Invoke
from einloom.ir.extras import optional_module

# Libraries that come as Python packages: the module that loads each, and its prefix for symbols.
PACKAGES = {"scipy-openblas32": ("scipy_openblas32", "scipy_")}


# Libraries that give their functions' addresses in tables. Only a process of Python's has them.
NUMPY, LAPACK = "numpy", "scipy.linalg.cython_lapack"
# In NumPy's C interface: the place of `PyDataType_GetArrFuncs`, and of the sorts in what it gives.
_ARRAY_FUNCTIONS = 365
_SORTS = {"sort_quick": 33, "sort_stable": 35, "argsort_quick": 36, "argsort_stable": 38}


def address_of(call: Invoke) -> int:
    return ctypes.cast(_find_function(call), ctypes.c_void_p).value or 0


def _load(library: str, call: Invoke) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(library_path(library, call))
    except OSError as error:
        message = f"the library for {call.function} can't be loaded: {error}"
        raise Error(message, call.location) from None


def library_path(library: str, call: Invoke) -> str:
    if library not in PACKAGES:
        return library
    package = optional_module(PACKAGES[library][0], call.function, call.location)
    return str(os.path.join(package.get_lib_dir(), package.get_library(fullname=True)))


def symbol_of(call: Invoke) -> str:
    """The name that the function has in its library."""
    return (PACKAGES[call.library][1] if call.library in PACKAGES else "") + call.function


def _find_function(call: Invoke) -> Any:
    if call.is_intrinsic:
        raise Error(f"the interpreter can't run {call.function}", call.location)
    if call.library in (NUMPY, LAPACK):
        find = _numpy_sort if call.library == NUMPY else _lapack_routine
        return ctypes.CFUNCTYPE(None)(find(call.function))
    if call.library is not None:
        try:
            return _load(call.library, call)[symbol_of(call)]
        except AttributeError:
            raise Error(f"{call.library} doesn't define {call.function}", call.location) from None
    if address := platforms.symbol_address(call.function):
        return ctypes.CFUNCTYPE(None)(address)
    raise Error(
        f"no library in this process defines {call.function}; "
        "load it first, with ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)",
        call.location,
    )


def _in_capsule(capsule: object) -> int:
    api, name, pointer = ctypes.pythonapi, ctypes.c_char_p, ctypes.c_void_p
    name_of = ctypes.PYFUNCTYPE(name, ctypes.py_object)(("PyCapsule_GetName", api))
    content = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, name)(("PyCapsule_GetPointer", api))
    return int(content(capsule, name_of(capsule)))


def _numpy_sort(name: str) -> int:
    """Such as "argsort_stable_int64". These don't need the GIL."""
    sort, _, dtype = name.rpartition("_")
    table = ctypes.POINTER(ctypes.c_void_p)
    api = ctypes.cast(_in_capsule(import_module("numpy._core._multiarray_umath")._ARRAY_API), table)
    functions = ctypes.PYFUNCTYPE(table, ctypes.py_object)(api[_ARRAY_FUNCTIONS])
    return int(functions(np.dtype(dtype))[_SORTS[sort]])


def _lapack_routine(name: str) -> int:
    return _in_capsule(import_module(LAPACK).__pyx_capi__[name])


def invoke(call: Invoke, values: Sequence[Any]) -> Any:
    """`values` holds a NumPy scalar for each plain argument, and an address for each pointer."""
    function = _find_function(call)
    function.restype = call.result and np.ctypeslib.as_ctypes_type(call.result.dtype.numpy)
    arguments = [
        ctypes.c_void_p(value) if access else np.ctypeslib.as_ctypes_type(value.dtype)(value.item())
        for value, access in zip(values, call.accesses, strict=True)
    ]
    return function(*arguments)
