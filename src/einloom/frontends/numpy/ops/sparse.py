"""What sparse arrays add: patterns, softmax over them, and SciPy's methods."""

from functools import partial
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array, as_weak
from einloom.frontends.numpy.operands import as_array, as_axes
from einloom.frontends.numpy.ops.reductions import total
from einloom.frontends.numpy.ops.ufuncs import apply
from einloom.frontends.numpy.results import in_format
from einloom.frontends.numpy.table import implements
from einloom.frontends.numpy.trace import current
from einloom.ops import layers


def stored(S: Any) -> Array:
    array = as_array(S)
    return Array.of(array.value.pattern(), array)


def softmax(x: Any, axis: Any = -1) -> Array:
    array = as_array(x)
    if array.dtype.kind == "c":
        raise current().error("softmax needs real numbers")
    dtype = ir.dtype(np.exp.resolve_dtypes((np.dtype(array.dtype), None))[-1])
    shares = layers.softmax(current(), array.value.cast(dtype.working), *as_axes(axis, array.ndim))
    return Array.of(shares.cast(dtype), array)


@implements(method="toarray todense to_dense")
def _toarray(array: Array) -> Array:
    return Array.of(current().store(array.value, None, "toarray"))


@implements(attribute="nnz")
def _nnz(array: Array) -> Array:
    return as_weak(total(stored(array)))


@implements(method="asformat")
def _asformat(array: Array, format: str, copy: bool = False) -> Any:
    own = array.value.format
    if own is not None and own.name == format and own.block is None and not copy:
        return array
    return in_format(current(), array, format)


for _name in ("csr", "csc", "coo"):
    implements(method=f"to{_name}")(partial(_asformat, format=_name))
implements(method="power")(lambda array, n: array**n)
for _name in ("multiply", "maximum", "minimum"):
    implements(method=_name)(partial(apply, getattr(np, _name)))
# The ufuncs that SciPy offers as methods.
for _name in (
    *("sqrt", "sign", "rint", "floor", "ceil", "trunc", "expm1", "log1p"),
    *("sin", "tan", "tanh", "arcsin", "arctan", "deg2rad", "rad2deg"),
    *("sinh", "arcsinh", "arctanh"),
):
    implements(method=_name)(partial(apply, getattr(np, _name)))
