"""The text that stands for a function in a cache key."""

from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

from einloom.ir.dtypes import DType
from einloom.ir.exprs import (
    THREADS,
    Expr,
    Tensor,
)
from einloom.ir.formats import Format
from einloom.ir.module import Func
from einloom.ir.reducers import Reducer


def fingerprint(func: Func) -> str:
    """A text that differs whenever two functions do, in any field that equality looks at.

    Expressions, tensors and reducers are written once each, and then cited by line number.
    """
    lines: list[str] = []
    citations: dict[object, str] = {THREADS: "threads"}

    def record(node: Any) -> str:
        name, parts = _layout(node.__class__)
        return f"{name}({','.join([cite(getattr(node, part)) for part in parts])})"

    def define(root: Expr | Tensor | Reducer) -> None:
        pending = [root]  # not by recursion: an expression may be thousands of nodes deep
        while pending:
            node = pending.pop()
            missing = [each for each in getattr(node, "operands", ()) if each not in citations]
            if missing:
                pending += [node, *missing]
            elif node not in citations:
                lines.append(record(node))
                citations[node] = f"%{len(lines)}"

    def cite(value: Any) -> str:
        if isinstance(value, Expr | Tensor | Reducer):
            if value not in citations:
                define(value)
            return citations[value]
        if isinstance(value, tuple):
            return f"[{','.join(map(cite, value))}]"
        if isinstance(value, str | int | DType | Format | None) or not is_dataclass(value):
            return repr(value)
        return record(value)

    lines.append(record(func))
    return "\n".join(lines)


@cache
def _layout(node_type: Any) -> tuple[str, tuple[str, ...]]:
    return node_type.__name__, tuple(field.name for field in fields(node_type) if field.compare)
