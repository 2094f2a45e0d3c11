"""The ufuncs, `where` and casts."""

from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy import table
from einloom.frontends.numpy.arrays import Array, weak_class
from einloom.frontends.numpy.operands import (
    as_array,
    as_dtype,
    as_value,
    converted,
    promoted,
    provided,
)
from einloom.frontends.numpy.table import R, implements
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import expression, is_number, pinned, within
from einloom.ir.formula import Formula
from einloom.ops.formulas import ieee
from einloom.ops.formulas.ufuncs import BITWISE, FORMULAS, PAIRED_FORMULAS
from einloom.ops.values import Value

ELEMENTWISE: set[table.Row] = set()

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def mapped(name: str, formula: Formula, *operands: Value) -> Value:
    return current().elementwise(name, formula, operands)


def elementwise(*functions: object, **names: str) -> Callable[[R], R]:
    """Enters a row each of whose results depends on one element of each operand."""

    def enter(row: R) -> R:
        ELEMENTWISE.add(row)
        return implements(*functions, **names)(row)

    return enter


def apply(ufunc: np.ufunc, *operands: Any, dtype: Any = None) -> Array:
    return _results(ufunc, operands, dtype, "same_kind")[0]


def _results(
    ufunc: np.ufunc, operands: tuple[Any, ...], dtype: Any, casting: Any, as_in_c: bool = False
) -> list[Array]:
    if len(operands) != ufunc.nin:
        raise current().error(f"{ufunc.__name__} takes {ufunc.nin} operands, not {len(operands)}")
    if ufunc in (np.power, np.float_power):
        operands = (operands[0], pinned(operands[1]))
    if ufunc in _COMPARISONS:
        operands = _comparable(*operands), _comparable(*operands[::-1])
    types = loop_types(ufunc, operands, dtype, casting)
    values = list(map(converted, operands, types))
    if ufunc is np.power and types[-1].is_integer:
        values[1] = _exponent(values[1])
    if ufunc is np.power and types[-1].kind == "float":
        power = ieee.power_or_root if _takes_roots(*values) and not as_in_c else ieee.traced_power
        return [Array.of(mapped("power", partial(_widely, power), *values), *operands)]
    return [
        Array.of(mapped(ufunc.__name__, partial(evaluated, ufunc, t, part=n), *values), *operands)
        for n, t in enumerate(types[ufunc.nin :])
    ]


def _takes_roots(base: Value, exponent: Value) -> bool:
    """Whether an exponent of 0.5 means `sqrt`. NumPy looks only at one that serves every base."""
    is_one = [all(ir.constant(size) == 1 for size in x.shape) for x in (base, exponent)]
    is_shared = not exponent.shape or (is_one[1] and not is_one[0])
    return is_shared and not base.dtype.is_half


def _widely(formula: Formula, *elements: ir.Expr) -> ir.Expr:
    return ir.cast(formula(*[ir.cast(x, x.dtype.working) for x in elements]), elements[0].dtype)


def power_operator(base: Any, exponent: Any) -> Any:
    """`**`, which is C's `pow` between scalars, and `sqrt` for an array and Python's 0.5."""
    operands = (base, exponent)
    if all(x.is_scalar if type(x) is Array else is_number(x) or np.isscalar(x) for x in operands):
        return _results(np.power, operands, None, "same_kind", as_in_c=True)[0]
    is_half = type(base) is Array and base.dtype == np.float16
    if is_half and is_number(exponent) and pinned(exponent) == 0.5:
        return table.call(np.sqrt, base)
    return table.call(np.power, base, exponent)


def evaluated(ufunc: np.ufunc, dtype: ir.DType, *elements: ir.Expr, part: int = 0) -> ir.Expr:
    """One result of the ufunc, for operands that have the types of one of its loops."""
    formula = PAIRED_FORMULAS[ufunc][part] if ufunc.nout > 1 else FORMULAS[ufunc]
    if ufunc is np.float_power and dtype.kind == "float":
        formula = ieee.power
    if ufunc in (np.maximum, np.minimum) and dtype is ir.FLOAT16:  # of two zeros, the first
        elements = elements[::-1]
    if ufunc not in BITWISE:
        elements = tuple(ir.cast(each, each.dtype.working) for each in elements)
    try:
        return ir.cast(formula(*elements), dtype)
    except TypeError:
        raise table.unsupported(f"{ufunc.__name__} of {elements[0].dtype}") from None


def loop_types(
    ufunc: np.ufunc, operands: tuple[Any, ...], dtype: Any = None, casting: Any = "same_kind"
) -> list[ir.DType]:
    """The types of the operands and of the results, as NumPy itself resolves them."""
    weak = [weak_class(x) not in (None, bool) for x in operands]
    given: list[Any] = [
        weak_class(x) if is_weak else np.dtype(as_array(x).dtype)
        for x, is_weak in zip(operands, weak, strict=True)
    ]
    if all(weak):
        given = list(map(np.dtype, given))
    signature = (
        *[None] * ufunc.nin,
        *[None if dtype is None else as_dtype(dtype).numpy] * ufunc.nout,
    )
    try:
        loop = ufunc.resolve_dtypes(
            (*given, *[None] * ufunc.nout), signature=signature, casting=casting
        )
    except TypeError as error:
        raise current().error(f"{ufunc.__name__}: {error}") from None
    return list(map(as_dtype, loop))


def _call(
    ufunc: np.ufunc,
    *operands: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: str = "K",
) -> Any:
    """Where `where` is false and there is no `out`, NumPy allows any value."""
    outs = operands[ufunc.nin :] or (out if isinstance(out, tuple) else (out,))
    if where is not True and as_array(where).dtype != bool:
        raise current().error(f"where= must be boolean, not {as_array(where).dtype}")
    results = _results(ufunc, operands[: ufunc.nin], dtype, casting)
    delivered = [
        result if target is None else result.copy_into(target, ufunc.__name__, casting, where)
        for result, target in zip_longest(results, outs[: ufunc.nout])
    ]
    if order != "K" and outs[0] is None:
        delivered = [each.copy(order) for each in delivered]
    return tuple(delivered) if ufunc.nout > 1 else delivered[0]


def _comparable(x: Any, other: Any) -> Any:
    """An integer that the other operand's type can't hold is still compared exactly."""
    if type(x) is Array and x.is_weak:
        return Array.of(x.value)
    if x.__class__ is not int or is_number(other) or as_array(other).dtype.kind not in "iu":
        return x
    for dtype in (as_array(other).dtype, np.dtype(np.int64), np.dtype(np.uint64)):
        if within(x, np.iinfo(dtype).min, np.iinfo(dtype).max):
            return Array.of(Value.filled(expression(x, ir.dtype(dtype))))
    return np.float64(np.inf if x > 0 else -np.inf)


def _exponent(exponent: Value) -> Value:
    """Of an integer, which NumPy doesn't raise to a negative power."""
    trace, message = current(), "integers to negative integer powers are not allowed"
    element = None if exponent.shape else exponent.at(())
    if isinstance(element, ir.Const) and element.value < 0:
        raise trace.error(message)
    if isinstance(element, ir.Const) or exponent.dtype.kind != "int" or exponent.format:
        return exponent
    allowed = apply(np.greater_equal, Array.of(exponent), 0).value
    return provided(allowed, exponent, trace.failure(ir.ArgumentError, message))


def _outer(ufunc: np.ufunc, a: Any, b: Any, **options: Any) -> Any:
    widened = as_array(a)[(..., *[None] * as_array(b).ndim)]
    return table.call(ufunc, widened, as_array(b), **options)


def enter_ufunc(ufunc: np.ufunc) -> None:
    table.WRITERS.add(elementwise(ufunc)(partial(_call, ufunc)))
    if ufunc.nin == 2:
        table.WRITERS.add(implements(ufunc.outer)(partial(_outer, ufunc)))


for _ufunc in (*FORMULAS, *PAIRED_FORMULAS):
    enter_ufunc(_ufunc)
elementwise(method="conj conjugate")(
    lambda x: apply(np.conjugate, x) if x.dtype.kind == "c" else x.copy() if x.is_sparse else x
)


def where(condition: Any, x: Any, y: Any) -> Array:
    dtype = promoted(x, y)
    # Unlike a ufunc, np.where wraps a Python integer that is out of range.
    choices = [
        Value.filled(expression(each, dtype)) if is_number(each) else converted(each, dtype)
        for each in (x, y)
    ]

    def formula(chosen: ir.Expr, *elements: ir.Expr) -> ir.Expr:
        return ir.cast(ir.select(chosen, *[ir.cast(e, dtype.working) for e in elements]), dtype)

    result = mapped("where", formula, as_value(condition).cast(ir.BOOL), *choices)
    return Array.of(result, condition, x, y)


@elementwise(np.astype, method="astype")
def astype(
    x: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Array:
    array, target = as_array(x), as_dtype(dtype)
    if not np.can_cast(array.dtype, target.numpy, casting):
        raise current().error(f"{array.dtype} can't be cast to {target} by the rule {casting!r}")
    if order != "K":
        array = table.call(np.array, array, copy=None, order=order)
    if array.dtype == target.numpy and not copy:
        return array
    return Array.of(mapped("astype", lambda element: ir.cast(element, target), array.value), array)


for _dtype in ir.DTYPES.values():
    elementwise(_dtype.numpy.type)(partial(astype, dtype=_dtype))


def _enter_bfloat16(module: Any) -> None:
    elementwise(module.bfloat16)(partial(astype, dtype=ir.BFLOAT16))


table.DEFERRED["ml_dtypes"] = _enter_bfloat16
