"""Elementwise functions that are made of ufuncs."""

from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array, Remake
from einloom.frontends.numpy.operands import as_array, as_dtype, converted, promoted
from einloom.frontends.numpy.ops.ufuncs import apply, astype, elementwise, mapped, where
from einloom.frontends.numpy.table import implements, unsupported
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import is_number, pinned
from einloom.ops.values import ONE


@elementwise(np.clip, method="clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    result = apply(np.positive, a) if as_array(a).dtype != bool else as_array(a)
    limits = np.iinfo(result.dtype) if result.dtype.kind in "iu" else None
    low, high = (a_min if min is None else min), (a_max if max is None else max)
    low = None if limits and low.__class__ is int and low <= limits.min else low
    high = None if limits and high.__class__ is int and high >= limits.max else high
    if low is not None and high is not None:  # pairs of types may promote further than all three
        dtype = promoted(result, low, high)  # NumPy has no loop of this for bfloat16
        result = astype(result, ir.FLOAT32 if dtype is ir.BFLOAT16 else dtype, copy=False)
        if dtype.kind == "float" and not dtype.is_half and _are_constant(result, low, high):
            return apply(np.minimum, high, apply(np.maximum, low, result))
    if low is not None:
        result = apply(np.maximum, result, low)
    return result if high is None else apply(np.minimum, result, high)


def _are_constant(array: Array, *bounds: Any) -> bool:
    """Between such bounds NumPy keeps the sign of a zero, and otherwise takes the bound's."""
    shapes = [as_array(bound).extents for bound in bounds if not is_number(bound)]
    is_spread = not any(shapes) or any(size is not ONE for size in array.extents)
    return is_spread and all(size is ONE for shape in shapes for size in shape)


def _part(op: str, x: Any) -> Array:
    array = as_array(x)
    if array.dtype.kind == "c":
        part = mapped(op, partial(ir.prim, op), array.value)
        return array.snapshot(part, f".{op}", Remake(attrgetter(op), array))
    if op == "real":
        return array
    zeros = Array.of(mapped(op, lambda element: ir.const(0, element.dtype), array.value))
    is_array = not (array.is_scalar or array.is_sparse)
    return zeros.viewed(zeros.extents, lambda point: point, read_only=True) if is_array else zeros


elementwise(np.real, attribute="real")(partial(_part, "real"))
elementwise(np.imag, attribute="imag")(partial(_part, "imag"))


@elementwise(np.angle)
def _angle(z: Any, deg: bool = False) -> Array:
    height = _part("imag", z) if as_array(z).dtype.kind == "c" else 0
    angle = apply(np.arctan2, height, _part("real", z))
    return angle * (180 / np.pi) if deg else angle


@elementwise(np.round, np.around, method="round")
def _round(a: Any, decimals: Any = 0) -> Array:
    array, places = as_array(a), pinned(decimals)
    if array.dtype.kind in "iu" and places >= 0:
        return astype(array, array.dtype)
    if array.dtype.kind == "c":
        return _by_parts(partial(_round, decimals=places), array)
    if places == 0:
        return apply(np.rint, array)
    scale = 10.0 ** abs(places)
    rounded = np.rint(array * scale) / scale if places > 0 else np.rint(array / scale) * scale
    return astype(rounded, array.dtype, copy=False)


def _by_parts(function: Any, z: Array) -> Array:
    parts = function(z.real).value, function(z.imag).value
    return Array.of(mapped("complex", partial(ir.prim, "complex"), *parts))


@elementwise(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    array = as_array(x)
    if array.dtype.kind == "c":
        return _by_parts(partial(_nan_to_num, nan=nan, posinf=posinf, neginf=neginf), array)
    if array.dtype.kind != "f":
        return astype(array, array.dtype)
    result, dtype, limits = array, ir.dtype(array.dtype), np.finfo(np.dtype(array.dtype))
    for found, number in (
        (apply(np.isnan, array), nan),
        (array == np.inf, limits.max if posinf is None else posinf),
        (array == -np.inf, limits.min if neginf is None else neginf),
    ):
        result = where(found, Array.of(converted(number, dtype)), result)
    return result


@implements(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    conditions, choices = list(map(as_array, condlist)), list(choicelist)
    if (
        not conditions
        or len(conditions) != len(choices)
        or any(c.dtype != bool for c in conditions)
    ):
        raise current().error("select takes boolean conditions, and as many choices")
    dtype = promoted(*choices, default)
    result = Array.of(converted(default, dtype))
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = where(condition, Array.of(converted(choice, dtype)), result)
    return result


@elementwise(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x: Any = a if is_number(a) else as_array(a)
    y: Any = b * 1.0 if is_number(b) else astype(b, promoted(b, 1.0), copy=False)
    near = apply(np.absolute, apply(np.subtract, x, y)) <= atol + rtol * abs(y)
    close = near & apply(np.isfinite, y) | apply(np.equal, x, y)
    return close | apply(np.isnan, x) & apply(np.isnan, y) if equal_nan else close


implements(np.allclose)(lambda *args, **kwargs: _isclose(*args, **kwargs).all().item())


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = as_array(a1), as_array(a2)
    if x.shape != y.shape:
        return False
    same: Any = x == y
    return (same | (x != x) & (y != y) if equal_nan else same).all().item()


elementwise(np.isposinf)(lambda x: apply(np.isinf, x) & apply(np.greater, x, 0))
elementwise(np.isneginf)(lambda x: apply(np.isinf, x) & apply(np.less, x, 0))
elementwise(np.isreal)(lambda x: _part("imag", x) == 0)
elementwise(np.iscomplex)(lambda x: _part("imag", x) != 0)


elementwise(np.fix)(partial(apply, np.trunc))


@implements(method="view")
def _view(array: Array, dtype: Any = None) -> Array:
    own, new = ir.dtype(array.dtype), as_dtype(dtype or array.dtype)
    if new is own:
        return as_array(array[...])
    if not own.can_view_as(new):
        raise unsupported(f"a view of {own} as {new}")
    bits = mapped("view", lambda x: ir.bitcast(x, new), array.value)
    return array.snapshot(bits, ".view", Remake(methodcaller("view", new.numpy), array))


@elementwise(np.sinc)
def _sinc(x: Any) -> Array:
    angle = as_array(x) * np.pi
    return where(angle == 0, angle * angle / -6 + 1, apply(np.sin, angle) / angle)  # for its slopes


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Array:
    point = as_array(x)
    result = Array.of(current().broadcast(converted(False, ir.dtype(point.dtype)), point.extents))
    for coefficient in as_array(p):
        result = result * point + coefficient
    return result
