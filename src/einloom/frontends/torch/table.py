"""The table of ATen operators that compile. The modules of `ops` fill it.

A row takes the `Graph` and then the operator's own arguments, with a `Value` for each tensor and an
expression for each symbolic number. PyTorch has checked them, and has worked out the types and
shapes of the results. What the row returns is cast to those types.
"""

from collections.abc import Callable
from typing import Any, TypeVar

Row = Callable[..., Any]
R = TypeVar("R", bound=Row)

ROWS: dict[str, Row] = {}  # by name, such as "aten::sum", or with an overload, "aten::max.dim"


def implements(names: str) -> Callable[[R], R]:
    def enter(row: R) -> R:
        ROWS.update({name if "::" in name else f"aten::{name}": row for name in names.split()})
        return row

    return enter


def row_for(operator: Any) -> Row | None:
    if (schema := getattr(operator, "_schema", None)) is None or schema.is_mutable:
        return None
    return ROWS.get(f"{schema.name}.{schema.overload_name or 'default'}") or ROWS.get(schema.name)
