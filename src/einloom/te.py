"""Tensor expressions: formulas for whole tensors, from which `create_prim_func` makes loops."""

from typing import Any

from einloom.frontends.script.maths import MATHS as _MATHS
from einloom.frontends.script.te import REDUCTIONS as _REDUCTIONS
from einloom.frontends.script.te import ReduceAxis as reduce_axis
from einloom.frontends.script.te import comm_reducer, compute, create_prim_func, placeholder, var

size_var = var

__all__ = [
    "comm_reducer",
    "compute",
    "create_prim_func",
    "placeholder",
    "reduce_axis",
    "size_var",
    "var",
]
__all__ += _MATHS | _REDUCTIONS
globals().update(_MATHS | _REDUCTIONS)


def __getattr__(name: str) -> Any:
    """Tells type checkers that there are more names than they can see."""
    raise AttributeError(f"tensor expressions have no te.{name}")
