"""`tvm.ir`: modules, and their comparison."""

from einloom.frontends.script.equality import assert_structural_equal, structural_equal
from einloom.ir import Func, Module

__all__ = ["IRModule", "assert_structural_equal", "structural_equal"]


class IRModule(Module):
    """Every einloom.Module counts as one."""

    @staticmethod
    def from_expr(func: Func) -> Module:
        return Module({func.symbol: func})

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        return Module in other.__mro__
