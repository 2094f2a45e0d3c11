"""Indices that a step is given as text, such as "i + 2 * t", so that a trace can hold them."""

import ast
import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from einloom import ir
from einloom.schedule.tree import Refusal, integer, range_of

Formula = int | str

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_EXTREMES = {"min": ir.minimum, "max": ir.maximum}
# Indices are computed in 64 bits, so the numbers in them stay far below that.
_LARGEST = 1 << 40


def as_formula(value: Any) -> Any:
    """An expression of a script, of `te` or of the IR as its number or its text. Others stay."""
    expr = getattr(value, "expr", value)
    if not isinstance(expr, ir.Expr):
        return value
    return expr.value if isinstance(expr, ir.Const) else str(expr)


def index_from(
    formula: Any, func: ir.Func, loops: Sequence[ir.For], own: ir.For | None = None
) -> ir.Expr:
    """A name stands for the innermost of these loops that has it, or else for a size.

    If the step's own loop is `j`, there are also `j.start` and `j.extent`.
    """
    sizes = [p for p in func.params if isinstance(p, ir.Var)]
    sizes.sort(key=ir.used_variables(func.loops).__contains__)  # a later name hides an earlier one
    shapes = [size for p in func.params if isinstance(p, ir.Tensor) for size in p.shape]
    known = [*shapes, *sizes, *(loop.var for loop in loops)]
    names: dict[str, ir.Expr] = {
        var.name: var for var in known if isinstance(var, ir.Var) and var.dtype is ir.INDEX
    }
    if own is not None:
        span, name = range_of(own), own.var.name
        names |= {f"{name}.start": span.start, f"{name}.extent": span.extent}
    text = formula if isinstance(formula, str) else str(integer(formula))
    try:
        return _index(ast.parse(text.strip(), mode="eval").body, names)
    except (SyntaxError, ValueError):
        raise Refusal(f'needs an index such as "2 * i + 1", not {formula!r}') from None


def _index(node: ast.expr, names: Mapping[str, ir.Expr]) -> ir.Expr:
    match node:
        case ast.Constant(int(number)) if number <= _LARGEST:
            return ir.as_index(number)
        case ast.Name() | ast.Attribute():
            if (name := ast.unparse(node)) not in names:
                raise Refusal(f"knows no {name} there, only: {', '.join(names) or 'numbers'}")
            return names[name]
        case ast.UnaryOp(ast.USub(), operand):
            return -_index(operand, names)
        case ast.BinOp(left, ast.FloorDiv(), ast.Constant(int(divisor))) if 0 < divisor <= _LARGEST:
            return _index(left, names) // divisor
        case ast.BinOp(left, ast.FloorDiv(), right) if not isinstance(right, ast.Constant):
            return _index(left, names) // ir.maximum(_index(right, names), 1)
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            result: ir.Expr = _OPERATORS[type(op)](_index(left, names), _index(right, names))
            return result
        case ast.Call(ast.Name(name), [_, *_] as choices, []) if name in _EXTREMES:
            return reduce(_EXTREMES[name], [_index(choice, names) for choice in choices])
    raise ValueError
