"""Structured ops in the style of MLIR's linalg, for use inside `jit` or directly on arrays.

No op changes its `outs`: it gives new arrays. Beside the functions below, each named op of MLIR is
a function here, such as `matmul`, `conv_2d_nhwc_hwcf`, `pooling_nhwc_max` and `fill`.
"""

from collections.abc import Callable as _Callable
from typing import Any as _Any

from einloom.frontends.numpy.linalg import (
    broadcast,
    contract,
    generic,
    index,
    map,
    reduce,
    transpose,
)
from einloom.frontends.numpy.linalg import named_operation as _named_operation
from einloom.ops.linalg.named import NAMED as _NAMED

__all__ = ["broadcast", "contract", "generic", "index", "map", "reduce", "transpose"]
__all__ += [name for name in _NAMED if name not in __all__]


def __getattr__(name: str) -> _Callable[..., _Any]:
    if name not in _NAMED:
        raise AttributeError(f"module 'einloom.linalg' has no attribute {name!r}")
    return globals().setdefault(name, _named_operation(name))  # type: ignore[no-any-return]


def __dir__() -> list[str]:
    return __all__
