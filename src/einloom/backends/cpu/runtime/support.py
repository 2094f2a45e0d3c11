"""The library that all kernels share. It is loaded once and for good, as its threads never end."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from einloom import forks
from einloom.backends import cache as disk
from einloom.backends.cpu.codegen.support import support_text
from einloom.backends.cpu.runtime import layouts, llvm, loader, threads
from einloom.backends.cpu.target import CpuTarget, host
from einloom.backends.llvm.compiler import started
from einloom.ir import LimitError
from einloom.storage import memory_limit

FOR_KERNELS = tuple(f"einloom_{name}" for name in ("parallel", "threads", "alloc", "free", "poll"))
_FOR_PYTHON = tuple(
    f"einloom_{name}"
    for name in (
        "start",
        "start_recycling",
        "set_threads",
        "borrow_threads",
        "set_main_thread",
        "forget_workers",
        "limit_memory",
        "method",
        "shortcut",
    )
)

# Places in NumPy's table of C functions, which are part of its ABI.
_NUMPY_API = {
    "PyArray_Type": 2,
    "PyArray_Pack": 65,
    "PyArray_Return": 76,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
    "PyDataMem_SetHandler": 304,
    "PyDataMem_GetHandler": 305,
    "PyDataMem_DefaultHandler": 306,
}
_NUMPY_ABI_VERSION = 0


_lock = threading.RLock()


def library() -> loader.Library:
    with forks.postponed(), _lock:
        return _library()


def built_in(symbol: str, state: tuple[object, ...]) -> Callable[..., Any]:
    """One of the library's functions for Python, whose `self` is `state`."""
    pointer, anything = ctypes.c_void_p, ctypes.py_object
    bind = _python_function("PyCFunction_NewEx", anything, pointer, anything, pointer)
    function: Callable[..., Any] = bind(library()[symbol], state, None)
    return function


@cache
def anticipate() -> None:
    """Has another thread get the library's code, while this one plans the first kernel."""

    def prepare() -> None:
        with _lock:
            _code()

    started(prepare)


def object_code(target: CpuTarget) -> bytes:
    # For Windows, LLVM would otherwise take Python's variables to be within 2 GB of the code.
    return llvm.object_code(support_text(target), target, far=target.system == "windows")


@cache
def _code() -> bytes:
    key = disk.key("support", host())
    code = disk.load(key)
    if code is None:
        code = object_code(host())
        disk.store(key, code)
    return code


@cache
def _library() -> loader.Library:
    threads.get_num_threads()  # a bad setting is refused before there is anything to undo
    loaded = loader.load(_code(), FOR_KERNELS + _FOR_PYTHON, _numpy_symbols())
    _python_function("Py_IncRef", None, ctypes.py_object)(loaded)  # workers outlive Python
    if error := ctypes.CFUNCTYPE(ctypes.c_int)(loaded["einloom_start"])():
        raise LimitError(f"can't make thread-local storage: {os.strerror(error)}")
    ctypes.PYFUNCTYPE(None, ctypes.c_int64)(loaded["einloom_limit_memory"])(memory_limit())
    ctypes.PYFUNCTYPE(None)(loaded["einloom_start_recycling"])()
    resize = ctypes.PYFUNCTYPE(None, ctypes.c_int64)(loaded["einloom_set_threads"])
    borrow = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 2)(loaded["einloom_borrow_threads"])
    threads.govern(threads.Pool(resize, borrow))
    set_main_thread = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(loaded["einloom_set_main_thread"])
    set_main_thread(threading.main_thread().ident)
    forks.in_child(lambda: set_main_thread(threading.get_ident()))
    forks.in_child(ctypes.PYFUNCTYPE(None)(loaded["einloom_forget_workers"]))
    return loaded


def _numpy_symbols() -> dict[str, int]:
    open_capsule = _python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    table = open_capsule(import_module("numpy._core.multiarray")._ARRAY_API, None)
    layouts.check(ctypes.CFUNCTYPE(ctypes.c_uint)(table[_NUMPY_ABI_VERSION])())
    return {name: table[place] for name, place in _NUMPY_API.items()}


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    """With a prototype of its own, as those of `ctypes.pythonapi` are shared by all packages."""
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))
