"""The methods of SciPy's sparse classes, and the NumPy functions that end in them.

A call without a rule here, or whose rule gives NotImplemented, keeps the meaning of its row.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, as_weak, is_single, plain
from einloom.frontends.numpy.chains import true_counts
from einloom.frontends.numpy.magnitudes import are_finite, argument_behind
from einloom.frontends.numpy.operands import as_axes
from einloom.frontends.numpy.ops import scipy_operators as operators
from einloom.frontends.numpy.ops.numpy_matrix import as_matrix, reduced, takes_a_column
from einloom.frontends.numpy.ops.scipy_operators import (
    apply_plainly,
    densified,
    is_sparse,
    on_entries,
    operate,
    without_zeros,
)
from einloom.frontends.numpy.ops.ufuncs import apply, astype, where
from einloom.frontends.numpy.parameters import number_parameter
from einloom.frontends.numpy.spare_entries import has_spare_entries
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import TracedNumber
from einloom.ops.values import Value

Rule = Callable[..., Any]

RULES: dict[str, Rule] = {}  # by the name that the table gives the call


def rule(*calls: object) -> Callable[[Rule], Rule]:
    """Enters a rule for functions, and for methods or attributes, as ".sum()" or ".nnz"."""

    def enter(rule: Rule) -> Rule:
        RULES.update({c if isinstance(c, str) else table.name_of(c): rule for c in calls})
        return rule

    return enter


def _on_objects(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """To NumPy a sparse array is one object, to which it applies Python's operator."""
    is_one = (is_sparse(x) or is_single(x) for x in (a, b))
    return operate(ufunc, a, b) if all(is_one) else NotImplemented


def _reflected_comparison(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """What reaches the ufunc when a NumPy scalar is on the left of the operator."""
    return operate(ufunc, a, b) if type(a) is not Array and is_single(a) else NotImplemented


for _ufunc in (np.add, np.subtract, np.multiply, np.divide, np.power):
    rule(_ufunc)(partial(_on_objects, _ufunc))
for _comparison in operators.COMPARISONS:
    rule(_comparison)(partial(_reflected_comparison, _comparison))
rule(np.dot, np.inner)(partial(_on_objects, np.multiply))
rule(np.vdot)(lambda a, b: _on_objects(np.multiply, a.conj() if is_sparse(a) else np.conj(a), b))
rule(np.square)(lambda a: operate(np.multiply, a, a))
rule(".multiply()")(operators.multiply)
rule(".power()")(operators.power)
rule(".maximum()")(partial(operators.extreme, np.maximum))
rule(".minimum()")(partial(operators.extreme, np.minimum))
rule(".imag", np.imag)(lambda a: on_entries(plain(a).imag, a))
rule(".real", np.real)(lambda a: on_entries(plain(a).real, a))
rule(np.isreal)(lambda a: a.imag == 0)
rule(np.iscomplex)(lambda a: a.imag != 0 if a.dtype.kind == "c" else NotImplemented)
rule(".toarray()")(densified)
rule(".todense()")(lambda a: as_matrix(densified(a)) if a.legacy else densified(a))


@rule(".dot()")
def _dot(a: Array, b: Any) -> Any:
    if not a.kind:
        return NotImplemented
    if is_single(b):
        return operators.multiply(a, b)
    if a.ndim <= 2 and np.ndim(b) <= 2:
        return operators.matmul(a, b)
    result = apply_plainly(np.dot, a, b)
    return operators.sparse_contraction(result, a, b) if is_sparse(b) else result


@rule(".tensordot()")
def _tensordot(a: Array, b: Any, axes: Any = 2) -> Any:
    result, a = apply_plainly(np.tensordot, a, b, axes), a.in_class(a.kind, legacy=False)
    return operators.sparse_contraction(result, a, b) if is_sparse(b) else result


@rule(".nnz", ".size", np.size)
def _nnz(a: Array) -> Any:
    """An argument's own count includes its duplicates, and the zeros on a stored diagonal."""
    trace, param = current(), a.buffer.param
    if param is None and has_spare_entries(a):
        raise table.unsupported("a count that includes duplicates, or the zeros on a diagonal,")
    if (counts := true_counts(a, 1)) is not None:
        return as_weak(counts.sum())
    if param is None or trace.history.standalone:
        return NotImplemented
    source = f"{trace.params[param]}.nnz"
    known = next((var for var, its in trace.params.items() if its == source), None)
    if isinstance(known, ir.Var):
        return TracedNumber(known)
    return number_parameter(trace, argument_behind(param).nnz, source, f"{param.name}_nnz")


def by_slices(a: Array, key: Any) -> Any:
    """Indexing that needs no arrays of indices."""
    if not a.kind:
        return NotImplemented
    result = plain(a)[plain(key)]
    if not result.ndim:
        return result
    parts = key if type(key) is tuple else (key,)
    is_element = sum(map(is_single, parts)) == a.ndim  # with new axes around it
    if is_element and (a.legacy or a.kind not in ("coo", "lil")):
        return densified(result).reshape(1, 1) if a.legacy else densified(result)
    if a.legacy and result.ndim == 1:
        return result[:, None] if takes_a_column(key) else result[None]
    return result if result.ndim == a.ndim else result.in_class("coo", legacy=False)


def _along(result: Array, a: Array, axis: Any) -> Any:
    return reduced(result, axis) if a.legacy else result


@rule(".sum()", np.sum)
def _sum(a: Array, axis: Any = None, dtype: Any = None) -> Any:
    """Along an axis, SciPy converts the totals and not the terms."""
    axes = as_axes(axis, a.ndim)
    if dtype is None and axes and (counts := true_counts(a, max(axes))) is not None:
        return _along(counts if len(axes) == 1 else counts.sum(), a, axis)
    if dtype is None or len(axes) == a.ndim:
        return _along(plain(a).sum(axis, dtype), a, axis)
    return _along(astype(plain(a).sum(axis), dtype), a, axis)


@rule(".mean()", np.mean)
def _mean(a: Array, axis: Any = None, dtype: Any = None) -> Any:
    count = math.prod((a.shape[each] for each in as_axes(axis, a.ndim)), start=1.0)
    if not count:
        return NotImplemented
    inexact = plain(a) if a.dtype.kind in "fc" else astype(plain(a), np.float64)
    result = (inexact * (1.0 / count)).sum(axis)
    return _along(result if dtype is None else astype(result, dtype), a, axis)


def _of_stored(method: str, a: Array, axis: Any) -> Array:
    """The extreme of the stored entries, or zero where there are none."""
    pattern, dtype = Array.of(a.value.pattern()), a.value.dtype
    start = Array.of(Value.filled(ir.reducer(method, dtype).identity[0]))
    found = getattr(plain(a), method)(axis, where=pattern, initial=start)
    return where(pattern.any(axis), found, Array.of(Value.zeros(dtype, ())))


def _extreme(method: str, a: Array, axis: Any = None, *, explicit: bool = False) -> Any:
    if explicit and (method not in ("max", "min") or a.kind == "dia" or a.dtype.kind == "c"):
        return NotImplemented
    if explicit and any(current().holds(ir.equal(extent, 0)) for extent in a.extents):
        return NotImplemented
    result = _of_stored(method, a, axis) if explicit else getattr(plain(a), method)(axis)
    if not result.ndim:
        return result
    result = plain(_along(result, a, axis))
    return without_zeros(result, a, ir.as_format("coo", result.ndim))


rule(".max()", np.max, np.amax)(partial(_extreme, "max"))
rule(".min()", np.min, np.amin)(partial(_extreme, "min"))
rule(".nanmax()")(partial(_extreme, "nanmax"))
rule(".nanmin()")(partial(_extreme, "nanmin"))


def _locate(method: str, a: Array, axis: Any = None) -> Any:
    """A NaN loses to the first unstored zero, if there is one."""
    array = plain(a)
    place = getattr(array, method)(axis)
    if not are_finite(array.value)[0]:
        pattern = Array.of(array.value.pattern())
        loses = apply(np.isnan, array).any(axis) & ~pattern.all(axis)
        place = where(loses, pattern.argmin(axis), place)
    return _along(place, a, axis) if place.ndim else as_weak(place)


rule(".argmax()", np.argmax)(partial(_locate, "argmax"))
rule(".argmin()", np.argmin)(partial(_locate, "argmin"))


@rule(".reshape()", np.reshape)
def _reshape(a: Array, *shape: Any, order: str = "C") -> Any:
    """A new shape makes a list of coordinates, which no longer has blocks."""
    result = plain(a).reshape(*shape, order=order).like(a)
    if result.extents == a.extents:
        return result
    if a.kind == "lil":  # which is filled entry by entry
        return without_zeros(result, a).like(a)
    return result.in_class("coo", result.legacy)
