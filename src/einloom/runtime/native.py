"""Turns an object into a function that Python can call."""

import ctypes
import os
import struct
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn

import numpy as np

from einloom.codegen import abi
from einloom.codegen.support import support_text
from einloom.ir import DTYPES, LimitError
from einloom.runtime import cache as disk
from einloom.runtime import llvm, threads
from einloom.target import host

_FOR_KERNELS = ("einloom_parallel", "einloom_threads", "einloom_alloc", "einloom_free")
_FOR_PYTHON = ("einloom_start", "einloom_set_threads", "einloom_forget_workers", "einloom_method")

# Places in NumPy's table of C functions, which are part of its ABI.
_NUMPY_API = {
    "PyArray_Type": 2,
    "PyArray_Pack": 65,
    "PyArray_Return": 76,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
}

# %Signature and %Slot of `binding.ll`.
_HEADER, _SLOT = struct.Struct("PPqqq?0q"), struct.Struct("Pqqq???PP")
_PYTHON_TYPES = {"bool": bool, "int": int, "uint": int, "float": float, "complex": complex}
_NUMPY_DTYPES = {dtype: dtype.numpy for dtype in DTYPES.values()}  # slots hold their addresses


def load(code: bytes) -> llvm.Library:
    """Links a kernel's object."""
    shared = support()
    return llvm.link(code, (abi.EXPECT, abi.LAUNCH), {name: shared[name] for name in _FOR_KERNELS})


def entry(
    library: llvm.Library, signature: abi.Signature, fail: Callable[[int], NoReturn], owner: object
) -> Callable[..., Any]:
    """A built-in function that checks its arguments and runs the kernel.

    It returns NotImplemented if they don't fit, and calls `fail` with a status other than 0. It
    keeps `library` and `owner` alive.
    """
    slots = (*signature.params, *signature.results)
    table = _HEADER.pack(
        library[abi.EXPECT],
        library[abi.LAUNCH],
        len(signature.params),
        len(slots),
        signature.words,
        signature.brief,
    )
    state = (table + b"".join(map(_packed, slots)), fail, library, owner)
    function: Callable[..., Any] = _new_function(support()["einloom_method"], state, None)
    return function


def _packed(slot: abi.Slot) -> bytes:
    dtype = _NUMPY_DTYPES[slot.dtype]
    rank = -1 if slot.rank is None else slot.rank
    flags = (slot.written, slot.late, slot.optional)
    types = (_PYTHON_TYPES[slot.dtype.kind], dtype.type)
    return _SLOT.pack(id(dtype), dtype.itemsize, rank, slot.place, *flags, *map(id, types))


def support() -> llvm.Library:
    """The shared library. There is one, and it is never unloaded, as its threads never end."""
    with llvm.LOCK:
        return _support()


@cache
def _support() -> llvm.Library:
    threads.get_num_threads()  # a bad setting is refused before there is anything to undo
    key = disk.key("support", host())
    code = disk.load(key)
    if code is None:
        code = llvm.object_code(support_text(host()), host())
        disk.store(key, code)
    library = llvm.link(code, _FOR_KERNELS + _FOR_PYTHON, _numpy_symbols())
    if error := ctypes.CFUNCTYPE(ctypes.c_int)(library["einloom_start"])():
        raise LimitError(f"can't make thread-local storage: {os.strerror(error)}")
    threads.govern(ctypes.PYFUNCTYPE(None, ctypes.c_int64)(library["einloom_set_threads"]))
    os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(library["einloom_forget_workers"]))
    return library


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    """With a prototype of its own, as those of `ctypes.pythonapi` are shared by all packages."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_new_function = _python_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


def _numpy_symbols() -> dict[str, int]:
    open_capsule = _python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    table = open_capsule(np._core.multiarray._ARRAY_API, None)  # type: ignore[attr-defined]
    return {name: table[place] for name, place in _NUMPY_API.items()}
