"""Tells a formula of NumPy's calls from a function that has to be rewritten.

Finding a function's source and rewriting it would be a quarter of the wait for a small kernel.
"""

import dis
from collections.abc import Iterable
from types import FunctionType, ModuleType

import numpy as np

from einloom import storage

_STRAIGHT = (
    *("BINARY_", "BUILD_LIST", "BUILD_SLICE", "BUILD_TUPLE", "CALL", "COMPARE_OP", "COPY"),
    *("KW_NAMES", "LIST_EXTEND", "LOAD_ATTR", "LOAD_CONST", "LOAD_FAST", "LOAD_GLOBAL"),
    *("LOAD_METHOD", "LOAD_SMALL_INT", "POP_TOP", "PRECALL", "PUSH_NULL", "RESUME", "RETURN_CONST"),
    *("RETURN_VALUE", "STORE_FAST", "STORE_SLICE", "STORE_SUBSCR", "SWAP", "UNARY_INVERT"),
    *("UNARY_NEGATIVE", "UNPACK_SEQUENCE"),
)
_LIBRARIES = ("numpy", "scipy", "einloom")


def is_formula(function: object, arguments: Iterable[object], *builtins: str) -> bool:
    """Whether it runs straight through, and meets only arrays, numbers and those libraries."""
    if type(function) is not FunctionType or function.__closure__ or function.__kwdefaults__:
        return False
    if not all(map(_is_operand, (*arguments, *(function.__defaults__ or ())))):
        return False
    steps = list(dis.get_instructions(function))
    names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    named = map(function.__globals__.get, names - ({*builtins} - function.__globals__.keys()))
    return all(step.opname.startswith(_STRAIGHT) for step in steps) and all(
        type(each) is ModuleType and each.__name__.partition(".")[0] in _LIBRARIES for each in named
    )


def _is_operand(value: object) -> bool:
    return type(value) in (np.ndarray, int, float, complex) or storage.is_sparse(value)
