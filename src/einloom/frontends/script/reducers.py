"""A reducer from a Python function of scalars."""

from collections.abc import Callable, Sequence
from typing import Any

from einloom import ir
from einloom.frontends.script.arithmetic import Scalar, converted
from einloom.normalise.custom_folds import custom_reducer
from einloom.normalise.folds import Exprs


def traced_reducer(
    combine: Callable[[list[Scalar], list[Scalar]], Any],
    identity: Sequence[ir.Expr],
    item_types: Sequence[ir.DType] | None = None,
) -> ir.Reducer:
    def traced(totals: Exprs, items: Exprs) -> Exprs:
        given = combine(list(map(Scalar, totals)), list(map(Scalar, items)))
        values = given if isinstance(given, tuple | list) else [given]
        if len(values) != len(totals):
            message = f"this reducer must give {len(totals)} values, not {len(values)}"
            raise ir.ArgumentError(message)
        return tuple(map(converted, values, [total.dtype for total in totals]))

    return custom_reducer(traced, identity, item_types)
