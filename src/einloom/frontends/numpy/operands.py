"""Reads the arguments of an operation: arrays, axes, sizes and dtypes."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, weak_class
from einloom.frontends.numpy.parameters import dense_parameter, number_as_size, sparse_parameter
from einloom.frontends.numpy.trace import current, refusal
from einloom.frontends.numpy.traced_numbers import (
    PYTHON_TYPES,
    TracedNumber,
    cases_of,
    exact_cast,
    expression,
    is_number,
    within,
)
from einloom.ir.errors import Unrepresentable
from einloom.ops.arranging import piecewise
from einloom.ops.values import ONE, ZERO, Shape, Value

# Up to this many numbers are spelled out in the program. More become a hidden argument.
FEW_NUMBERS = 8


class ArrayLike:
    """A stand-in that is no array, but that NumPy would read as one."""

    def as_array(self) -> Array:
        raise NotImplementedError


def as_array(x: Any) -> Array:
    """What `np.asarray` makes of an operand, except that sparse arrays stay sparse."""
    if type(x) is Array:
        return x
    if isinstance(x, ArrayLike):
        return x.as_array()
    if is_number(x):
        return Array.of(Value.filled(weak_number(x, PYTHON_TYPES[x.__class__])))
    if isinstance(x, np.generic | np.ndarray) and x.ndim == 0:
        return Array.of(Value.filled(ir.const(x.item(), as_dtype(x.dtype))))
    if isinstance(x, list | tuple | range):
        if not x:
            return Array.of(Value.filled(ir.const(0, ir.FLOAT64), (ZERO,)))
        if is_literal(x) and np.size(x) > FEW_NUMBERS:
            return constant_array(np.array(x))
        items = list(map(as_array, x))
        return (
            _listed([item.value for item in items])
            if _are_few(items)
            else table.call(np.stack, items)
        )
    if isinstance(x, np.ndarray) or storage.is_sparse(x):
        raise refusal(
            "this array comes from code that isn't traced, so later calls couldn't read it again\n"
            "  make it outside the jitted function, and pass it in"
        )
    if hasattr(type(x), "__array_function__"):
        type(x).__array__(x)  # a stand-in that has a reason of its own to refuse
    raise refusal(f"expected an array or a number, not a {x.__class__.__name__}")


def as_value(x: Any) -> Value:
    return as_array(x).value


def as_dense(x: Any, use: str) -> Array:
    array = as_array(x)
    if array.is_sparse:
        raise refusal(
            f"{use} can't be compiled for a sparse array\n"
            "  do it outside the jitted function, or on .toarray()"
        )
    return array


def is_literal(x: object) -> bool:
    """Whether this is a known number, or nested sequences of them."""
    if type(x) in (list, tuple, range):
        return all(map(is_literal, x))  # type: ignore[call-overload]
    return type(x) in PYTHON_TYPES or issubclass(type(x), np.generic)


def constant_array(array: Any) -> Array:
    """An array that the traced code spelled out, or computed from constants alone."""
    trace = current()
    parameter = sparse_parameter if storage.is_sparse(array) else dense_parameter
    held = parameter(trace, array, trace.constant(array), "constant")
    if held.buffer.param and not held.is_sparse:
        trace.literals[held.buffer.param] = array
    return Array.of(held.value, held)


def _are_few(items: Sequence[Array]) -> bool:
    return len(items) <= FEW_NUMBERS and not any(item.ndim for item in items)


def _listed(numbers: Sequence[Value]) -> Array:
    """A vector that is a formula, so that those of its numbers that are known stay so."""
    dtype = common_dtype(numbers)
    return Array.of(piecewise([Value.filled(n.cast(dtype).at(()), (ONE,)) for n in numbers], 0))


def provided(condition: Value, value: Value, failure: ir.Failure) -> Value:
    """`value`, but the call fails wherever it is read and the condition doesn't hold."""
    return current().elementwise("check", partial(ir.provided, failure=failure), [condition, value])


def weak_number(x: Any, dtype: ir.DType) -> ir.Expr:
    """A Python number in the dtype that it takes from the arrays around it."""
    if x.__class__ is int and dtype.is_integer and not within(x, *dtype.limits):
        message = f"the Python integer {x} is out of bounds for {dtype}"
        raise Unrepresentable(message, current().location())
    return expression(float(x) if type(x) is int and dtype.is_inexact else x, dtype)


def converted(x: Any, dtype: ir.DType) -> Value:
    if dtype.is_integer and weak_class(x) is float and not cases_of(x):
        return fitting(x, dtype)
    if is_number(x):
        return Value.filled(weak_number(x, dtype))
    if cases_of(x):
        return Value.filled(exact_cast(x.element(), x.cases, dtype))
    if weak_class(x) is int and dtype.is_integer and dtype is not ir.INT64:
        return fitting(x, dtype)
    return as_value(x).cast(dtype)


def fitting(number: Any, dtype: ir.DType) -> Value:
    """A number as an integer of this dtype. The call fails where that can't hold it."""
    if is_literal(number):
        return Value.filled(weak_number(int(number), dtype))
    given, (low, high) = as_array(number), dtype.limits
    value = given.value.cast(dtype)
    if given.dtype.kind in "iu":
        fits = Array.of(value) == given
    else:
        whole = table.call(np.trunc, Array.of(given.value.cast(ir.FLOAT64)))
        fits = (whole >= float(low)) & (whole < float(high + 1))
    failure = current().failure(Unrepresentable, f"this number doesn't fit {dtype}")
    return provided(fits.value, value, failure)


def promoted(*operands: Any) -> ir.DType:
    """`np.result_type`, with Python numbers weak."""
    kinds = (cls() if (cls := weak_class(x)) else np.dtype(as_array(x).dtype) for x in operands)
    return ir.dtype(np.result_type(*kinds))


def common_dtype(values: Sequence[Value]) -> ir.DType:
    return ir.dtype(np.result_type(*[value.dtype.numpy for value in values]))


def as_dtype(spec: Any) -> ir.DType:
    try:
        return ir.dtype(spec)
    except ir.ArgumentError as error:
        raise refusal(error.message) from None


def as_axis(axis: Any, rank: int) -> int:
    number = operator.index(axis)
    if not -rank <= number < rank:
        from einloom.frontends.numpy.mistakes import in_both_classes

        place = current().location()
        raise in_both_classes(ir.ArgumentError, np.exceptions.AxisError(number, rank), place)
    return number % rank


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis, several, or with None all of them."""
    if axes is None:
        return tuple(range(rank))
    each = tuple(as_axis(axis, rank) for axis in as_sequence(axes))
    if len(set(each)) < len(each):
        raise current().error(f"an axis is repeated in {each}")
    return each


def as_sequence(items: Any) -> Sequence[Any]:
    several = isinstance(items, tuple | list | range) or (type(items) is Array and items.ndim)
    return tuple(items) if several else (items,)


def as_size(size: Any) -> ir.Expr:
    """A number argument in it is treated as an array's size is: a constant until it changes."""
    trace, index = current(), as_index(size)
    numbers = index.variables & trace.examples.keys() - {*trace.sizes.values(), *trace.free_sizes}
    in_order = sorted(numbers, key=lambda var: var.serial)
    return ir.substitute(index, {var: number_as_size(trace, var) for var in in_order})


def as_index(number: Any) -> ir.Expr:
    """An integer, which may be known only to each call or to the running kernel."""
    if type(number) is Array and not number.ndim and number.dtype.kind in "iu":
        return current().named(ir.cast(number.element(), ir.INDEX))
    if type(number) is TracedNumber and number.expr.dtype is ir.INDEX:
        return current().resolved(number.expr)
    return ir.as_index(operator.index(number))


def as_shape(sizes: Any) -> Shape:
    trace, shape = current(), tuple(map(as_size, as_sequence(sizes)))
    if any(trace.holds(ir.less(size, 0)) for size in shape):
        raise trace.error(f"the shape {trace.shape_text(shape)} has a negative size")
    return shape
