"""Runs the Python functions that describe a linalg op: its indexing maps, and its scalar body."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial, partialmethod
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import as_array, converted
from einloom.frontends.numpy.trace import current, refusal
from einloom.frontends.numpy.traced_numbers import is_number
from einloom.ops.values import IndexMap, Indices, Value

_POINT: ContextVar[Indices | None] = ContextVar("point", default=None)


class _Index:
    """What a map computes with. It combines only with its own kind, and with integers."""

    def __init__(self, value: Any) -> None:
        if isinstance(value, _Index):
            value = value.expr
        self.expr: ir.Expr = (
            value if isinstance(value, ir.Expr) else ir.as_index(operator.index(value))
        )

    def _left(self, op: Callable[[Any, Any], Any], other: Any) -> _Index:
        right = _Index(other).expr
        if op in (operator.floordiv, operator.mod) and (ir.constant(right) or 0) < 1:
            raise TypeError("a divisor must be a positive integer")
        return _Index(op(self.expr, right))

    def __rsub__(self, other: Any) -> _Index:
        return _Index(_Index(other).expr - self.expr)

    def __neg__(self) -> _Index:
        return _Index(-self.expr)

    def __eq__(self, _: object = None) -> bool:
        raise TypeError("a map can't branch on its variables")

    __bool__ = __eq__
    __add__ = __radd__ = partialmethod(_left, operator.add)
    __mul__ = __rmul__ = partialmethod(_left, operator.mul)
    __sub__ = partialmethod(_left, operator.sub)
    __floordiv__ = partialmethod(_left, operator.floordiv)
    __mod__ = partialmethod(_left, operator.mod)


def several(given: Any) -> Sequence[Any]:
    """A tuple or a list as it is, and anything else, even an array, as one item."""
    return given if isinstance(given, tuple | list) else (given,)


def index_maps(name: str, maps: Any) -> list[IndexMap]:
    def indices(number: int, function: Any, point: Indices) -> Indices:
        try:
            return tuple(_Index(each).expr for each in several(function(*map(_Index, point))))
        except TypeError as error:
            raise current().error(
                f"{name}: map {number} must take {len(point)} loop variables, and give indices "
                f"made of them and of integers with + - * // %\n  {error}"
            ) from None

    return [partial(indices, *each) for each in enumerate(several(maps))]


def loop_count(name: str, maps: Any) -> int:
    try:
        return len(inspect.signature(maps[0]).parameters)
    except (TypeError, ValueError, IndexError):
        raise current().error(f"{name}: maps must be a list of functions") from None


def loop_variable(number: int) -> Array:
    point = _POINT.get()
    if point is None:
        raise refusal("linalg.index can only be used inside the body of an op")
    if not 0 <= number < len(point):
        raise current().error(f"linalg.index({number}) is used in an op of {len(point)} loops")
    return Array.of(Value.filled(point[number]))


def evaluate(
    name: str, body: Any, point: Indices, elements: Sequence[ir.Expr], outs: Sequence[Value]
) -> list[ir.Expr]:
    """What `body` makes of NumPy scalars that hold `elements`, in the dtypes of `outs`."""
    trace = current()
    # Arithmetic on a Var makes no op, where arithmetic on a Load would.
    stand_ins: dict[ir.Expr, ir.Expr] = {ir.Var("element", e.dtype): e for e in elements}
    first_op, first_stmt, token = len(trace.ops), len(trace.stmts), _POINT.set(point)
    try:
        returned = several(body(*[Array.of(Value.filled(var)) for var in stand_ins]))
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        wanted = f"a function of {len(elements)} elements"
        raise trace.error(f"{name}: the body must be {wanted}\n  {error}") from None
    finally:
        _POINT.reset(token)
    if len(trace.stmts) > first_stmt:
        raise refusal(f"{name}: the body must be a formula of its elements; use np.where")
    if len(returned) != len(outs):
        raise trace.error(f"{name}: the body gives {len(returned)} values for {len(outs)} outputs")
    values = [_element(name, value, out.dtype) for value, out in zip(returned, outs, strict=True)]
    known = _take_back_ops(name, first_op, {*stand_ins, *point})
    return [ir.substitute(ir.substitute(value, known), stand_ins) for value in values]


def _element(name: str, value: Any, dtype: ir.DType) -> ir.Expr:
    if not is_number(value) and as_array(value).ndim:
        shape = current().shape_text(as_array(value).extents)
        raise current().error(f"{name}: the body must give scalars, not an array of shape {shape}")
    given = value.__class__() if is_number(value) else as_array(value).dtype
    kind = np.result_type(given, dtype.numpy) if is_number(value) else given
    if not np.can_cast(kind, dtype.numpy, "same_kind"):
        raise current().error(f"{name}: the body gives {kind}, which {dtype} can't hold")
    return converted(value, dtype).at(())


def _take_back_ops(name: str, first: int, local: set[ir.Expr]) -> dict[ir.Expr, ir.Expr]:
    """Arithmetic between elements and captured arrays made ops. Gives their formulas instead."""
    ops, formulas = current().ops, dict[ir.Expr, ir.Expr]()
    made, ops[first:] = ops[first:], []
    for op in made:
        inline = ir.substituter(formulas)
        value, where = inline(op.values[0]), inline(op.where)
        if local.isdisjoint(value.variables | where.variables):
            ops.append(op)
        elif op.axes or op.reducer:
            raise refusal(f"{name}: the body computes {op.name} on arrays, and not on scalars")
        else:
            formulas[op.outs[0].tensor[()]] = ir.if_then_else(
                where, value, ir.const(0, value.dtype)
            )
    return formulas
