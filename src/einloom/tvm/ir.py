"""`tvm.ir`: modules, and their comparison."""

import sys

from einloom.frontends.script.equality import assert_structural_equal, structural_equal
from einloom.ir import Func, Module
from einloom.tvm import transform

__all__ = ["IRModule", "assert_structural_equal", "structural_equal", "transform"]

sys.modules[f"{__name__}.module"] = sys.modules[__name__]  # `tvm.ir.module` has IRModule too
sys.modules[f"{__name__}.transform"] = transform


class IRModule(Module):
    """Every einloom.Module counts as one."""

    @staticmethod
    def from_expr(func: Func) -> Module:
        return Module({func.symbol: func})

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return Module in other.__mro__
