"""The library that all kernels share. It is loaded once and for good, as its threads never end."""

import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from einloom.codegen.support import support_text
from einloom.ir import LimitError
from einloom.runtime import cache as disk
from einloom.runtime import llvm, threads
from einloom.target import host

FOR_KERNELS = ("einloom_parallel", "einloom_threads", "einloom_alloc", "einloom_free")
_FOR_PYTHON = ("einloom_start", "einloom_set_threads", "einloom_forget_workers", "einloom_method")

# Places in NumPy's table of C functions, which are part of its ABI.
_NUMPY_API = {
    "PyArray_Type": 2,
    "PyArray_Pack": 65,
    "PyArray_Return": 76,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
}


def library() -> llvm.Library:
    with llvm.LOCK:
        return _library()


def bound_entry(state: tuple[object, ...]) -> Callable[..., Any]:
    """The entry as a built-in function whose `self` is `state`."""
    pointer, anything = ctypes.c_void_p, ctypes.py_object
    bind = _python_function("PyCFunction_NewEx", anything, pointer, anything, pointer)
    function: Callable[..., Any] = bind(library()["einloom_method"], state, None)
    return function


@cache
def anticipate() -> None:
    """Has another thread get the library's code, while this one plans the first kernel."""

    def prepare() -> None:
        with llvm.LOCK:
            _code()

    with suppress(RuntimeError):  # there is no thread to be had
        threading.Thread(target=prepare, name="einloom-compiler").start()


@cache
def _code() -> bytes:
    key = disk.key("support", host())
    code = disk.load(key)
    if code is None:
        code = llvm.object_code(support_text(host()), host())
        disk.store(key, code)
    return code


@cache
def _library() -> llvm.Library:
    threads.get_num_threads()  # a bad setting is refused before there is anything to undo
    loaded = llvm.link(_code(), FOR_KERNELS + _FOR_PYTHON, _numpy_symbols())
    if error := ctypes.CFUNCTYPE(ctypes.c_int)(loaded["einloom_start"])():
        raise LimitError(f"can't make thread-local storage: {os.strerror(error)}")
    threads.govern(ctypes.PYFUNCTYPE(None, ctypes.c_int64)(loaded["einloom_set_threads"]))
    os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(loaded["einloom_forget_workers"]))
    return loaded


def _numpy_symbols() -> dict[str, int]:
    open_capsule = _python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    table = open_capsule(np._core.multiarray._ARRAY_API, None)  # type: ignore[attr-defined]
    return {name: table[place] for name, place in _NUMPY_API.items()}


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    """With a prototype of its own, as those of `ctypes.pythonapi` are shared by all packages."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))
