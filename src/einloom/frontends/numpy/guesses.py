"""A plan is made for typical sizes. It serves a later call only if it suits that call's too."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from einloom import ir
from einloom.ir.regions import expressions
from einloom.ir.stack import roomy

if TYPE_CHECKING:
    from einloom.plan.refit import Planned

_REMEMBERED = 1024


def typical(size: int) -> int:
    """What stands for all the sizes between two powers of two."""
    return 3 << size.bit_length() >> 2


def order_matters(ops: Sequence[ir.Generic]) -> bool:
    """Whether there are several sums to order, and some op does more than read its operands."""

    def is_wide(op: ir.Generic) -> bool:
        axes = {axis.var for axis in op.axes if ir.constant(axis.extent) != 1}
        loads = ir.loads(*expressions(op))
        return len(loads) > 1 and not any(axes <= load.variables for load in loads)

    summing = [op for op in ops if op.reducer and op.reducer.name in ("add", "or")]
    summed = sum(axis.kind == "reduce" for op in summing for axis in op.axes)
    return summed > 1 and any(map(is_wide, ops))


def suitability(func: ir.Func, variables: Sequence[ir.Var]) -> Callable[..., bool]:
    """A test of these sizes' values: does the plan for `func` cost little more than a new one?"""

    @cache
    def plans() -> "list[Planned]":
        from einloom.plan.refit import planned_kernels

        return planned_kernels(func)

    @roomy
    @lru_cache(maxsize=_REMEMBERED)
    def suits_typical(*sizes: int) -> bool:
        hints: Mapping[ir.Var, int] = dict(zip(variables, sizes, strict=True))
        is_own = all(var.hint == size for var, size in hints.items())
        return is_own or all(plan.suits(hints) for plan in plans())

    @lru_cache(maxsize=_REMEMBERED)
    def suits(*sizes: int) -> bool:
        pairs = zip(variables, sizes, strict=True)
        is_served = all((var.low or 0) <= size <= (var.high or size) for var, size in pairs)
        return is_served and suits_typical(*map(typical, sizes))

    return suits
