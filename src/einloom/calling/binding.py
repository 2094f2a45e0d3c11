"""Binds a call's arguments to a signature: adapts those that don't fit, or says what is wrong."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from einloom import ir, storage
from einloom.calling.overlap import check_overlap, overlapping
from einloom.calling.signature import Item, Signature
from einloom.ir.constant_folding import evaluate
from einloom.storage.families import write_back
from einloom.storage.layout import Array
from einloom.storage.tensor import as_declared, by_diagonals, dense_array

Values = dict[ir.Var, Any]

CACHE_LINE = 64

_NUMBERS = {"bool": (bool,), "float": (int, float), "complex": (int, float, complex)}


class Binding(NamedTuple):
    """Each list has the parameters, and then an out or None for each result."""

    taken: list[Any]  # dense ones are the caller's own memory, if they are written
    passed: list[Any]  # those, or copies that fit the signature exactly
    values: Values  # of the scalars, sizes and strides


def bind(signature: Signature, args: Sequence[Any]) -> Binding:
    """`args` has the parameters, and may go on to have the outs."""
    func, items, count = signature.func, signature.items, len(signature.func.params)
    if len(args) != len(items):
        check_count(func, func.params, args)
    args, outs = with_signs(func, args), args[count:] or [None] * len(func.results)
    try:
        for result, out in zip(func.results, outs, strict=True):
            if result.is_sparse and out is not None:
                raise ir.ArgumentError(f"{result.name} is sparse, so it can't be given an out")
        taken: list[Any] = [
            None if arg is None and at >= count else _take(item, arg, item in signature.written)
            for at, (item, arg) in enumerate(zip(items, (*args[:count], *outs), strict=True))
        ]
        values = _bind_sizes(items, taken)
        if func.noalias:
            check_overlap(signature, taken)
        _check_reasons(func, values)
        passed = list(taken)
        for at, item in enumerate(items):
            if isinstance(item, ir.Tensor) and item in signature.arrays and not item.is_sparse:
                passed[at] = _fitted(item, passed, at, values, item in signature.exclusive)
        _check_conditions(func, values)
    except ir.ArgumentError as error:
        place = error.location or func.location
        raise ir.ArgumentError(f"{func.name}: {error.message}", place) from None
    return Binding(taken, passed, values)


def with_signs(func: ir.Func, args: Sequence[Any]) -> list[Any]:
    """Unsigned integers for a signless parameter, as signed ones over the same memory."""
    signed = list(args)
    for at in func.signless:
        arg, dtype = args[at], func.params[at].dtype
        if isinstance(arg, np.ndarray | np.generic) and arg.dtype == dtype.unsigned.numpy:
            signed[at] = arg.view(dtype.numpy)
        elif isinstance(arg, int) and dtype.limits[1] < arg <= dtype.unsigned.limits[1]:
            signed[at] = arg - (1 << dtype.bits)
    return signed


def call_adapted(signature: Signature, run: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Runs code that takes only what fits exactly, and copies back what it wrote to stand-ins."""
    func, (taken, passed, _) = signature.func, bind(signature, args)
    answer = run(*passed)
    if answer is NotImplemented:
        raise ir.ArgumentError(f"{func.name}: these arguments don't fit", func.location)
    for item, given, own, used in zip(signature.items, args, taken, passed, strict=False):
        if item not in signature.written or own is None or used is own is given:
            continue
        if storage.is_sparse(given):
            write_back(used, given)
        elif used is not own:
            np.copyto(own, used)
    outs = args[len(func.params) :] or [None] * len(func.results)
    made = [answer] if len(outs) == 1 else answer
    results = [new if out is None else out for new, out in zip(made, outs, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


def check_count(func: ir.Func, params: Sequence[Item], args: Sequence[Any]) -> None:
    if len(args) != len(params):
        names = ", ".join(param.name for param in params)
        message = f"{func.name}({names}) takes {len(params)} arguments, not {len(args)}"
        raise ir.ArgumentError(message, func.location)


def _take(item: Item, arg: Any, written: bool) -> Any:
    """The argument as a NumPy scalar, a plain array or a sparse one, of the right type and rank."""
    if isinstance(item, ir.Var):
        return take_scalar(item, arg)
    taken = _take_sparse(item, arg, written) if item.format else take_dense(item, arg, written)
    if len(taken.shape) != item.rank:
        raise ir.ArgumentError(
            f"{item.name} must have {item.rank} dimensions, but has shape {taken.shape}"
        )
    return taken


def take_scalar(var: ir.Var, arg: Any) -> Any:
    number = arg.item() if isinstance(arg, np.generic | np.ndarray) and arg.ndim == 0 else arg
    if not isinstance(number, _NUMBERS.get(var.dtype.kind, int)):
        what = repr(number) if isinstance(number, float | int) else f"a {type(arg).__name__}"
        raise ir.ArgumentError(f"{var.name} must be a scalar of type {var.dtype}, not {what}")
    try:
        return var.dtype.numpy.type(number)
    except OverflowError:
        raise ir.ArgumentError(f"{var.name} = {number} is out of range for {var.dtype}") from None


def take_dense(tensor: ir.Tensor, arg: Any, written: bool) -> Array:
    if storage.is_sparse(arg):
        raise ir.ArgumentError(f"{tensor.name} must be a dense array, not a sparse one")
    array = dense_array(arg) if written else as_declared(arg, tensor.dtype)
    if written:
        array = np.asarray(arg)  # its own memory, even if the bytes are swapped
        if array is not arg and array.base is None:
            raise ir.ArgumentError(
                f"{tensor.name} is written, so it must be an array, not a {type(arg).__name__}"
            )
        if not array.flags.writeable:
            raise ir.ArgumentError(f"{tensor.name} is written, but the array is read-only")
    _check_dtype(tensor, array.dtype)
    return array


def _check_dtype(tensor: ir.Tensor, given: np.dtype[Any]) -> None:
    if ir.dtype(given) is not tensor.dtype:
        raise ir.ArgumentError(f"{tensor.name} must have dtype {tensor.dtype}, not {given}")


def _take_sparse(tensor: ir.Tensor, arg: Any, written: bool) -> Any:
    assert tensor.format is not None
    if not storage.is_sparse(arg):
        raise ir.ArgumentError(f"{tensor.name} must be a sparse array, not a {type(arg).__name__}")
    if tensor.format.is_skewed and not written:
        arg = by_diagonals(arg) or arg
    seen = storage.view(arg)
    _check_dtype(tensor, arg.dtype)
    if written and not seen.arrays[-1].flags.writeable:
        raise ir.ArgumentError(f"{tensor.name} is written, but its values are read-only")
    if len(seen.shape) != tensor.rank:
        return arg
    if seen.format != tensor.format:
        if written:
            raise ir.ArgumentError(f"{tensor.name} is written, so it must be in {tensor.format}")
        return storage.convert(arg, tensor.format)
    return storage.canonical(arg) if written or tensor.trusted > seen.trusted else arg


def _bind_sizes(items: Sequence[Item], taken: Sequence[Any]) -> Values:
    pairs = [(item, arg) for item, arg in zip(items, taken, strict=True) if arg is not None]
    values: Values = {item: arg.item() for item, arg in pairs if isinstance(item, ir.Var)}
    origins = dict.fromkeys(values, "is given")
    tensors = [(item, arg) for item, arg in pairs if isinstance(item, ir.Tensor)]
    for tensor, arg in tensors:
        for axis, extent in enumerate(tensor.shape):
            if isinstance(extent, ir.Var) and extent not in values:
                values[extent] = arg.shape[axis]
                origins[extent] = f"is axis {axis} of {tensor.name}"
    for tensor, arg in tensors:
        due = _shape(tensor, values)
        if arg.shape != due:
            differing = [e for e, a, b in zip(tensor.shape, arg.shape, due, strict=True) if a != b]
            causes = [var for var in origins if var in differing[0].variables]
            reasons = "".join(f"; {var.name} = {values[var]} {origins[var]}" for var in causes)
            raise ir.ArgumentError(f"{tensor.name} must have shape {due}, not {arg.shape}{reasons}")
    return values


def _shape(tensor: ir.Tensor, values: Values) -> tuple[int, ...]:
    if not all(extent.variables <= values.keys() for extent in tensor.shape):
        raise ir.ArgumentError(f"the arguments don't decide the shape of {tensor.name}")
    shape = tuple(int(evaluate(extent, values)) for extent in tensor.shape)
    if min(shape, default=0) < 0:
        raise ir.ArgumentError(f"{tensor.name} would have the shape {shape}")
    return shape


def _check_conditions(func: ir.Func, values: Values) -> None:
    for var, value in values.items():
        if var.low is not None and value < var.low:
            raise ir.ArgumentError(f"{var.name} must be at least {var.low}, not {value}")
        if var.high is not None and value > var.high:
            raise ir.ArgumentError(f"{var.name} must be at most {var.high}, not {value}")
    for condition in func.requires:
        if not evaluate(condition, values):
            raise ir.ArgumentError(f"{condition} must hold, but {_state(condition, values)}")


def _check_reasons(func: ir.Func, values: Values) -> None:
    for condition, reason in func.reasons:
        if condition.variables <= values.keys() and not evaluate(condition, values):
            message = f"{reason.message}; here {_state(condition, values)}"
            raise ir.ArgumentError(message, reason.location)


def _state(condition: ir.Expr, values: Values) -> str:
    return ", ".join(f"{var.name} = {values[var]}" for var in values if var in condition.variables)


def _fitted(tensor: ir.Tensor, args: Sequence[Any], at: int, values: Values, apart: bool) -> Any:
    """A dense argument or a copy, with the tensor's strides, and maybe `apart` from the others."""
    arg = args[at]
    if arg is None:
        shape = _shape(tensor, values)
        return None if tensor.strides is None else _empty_like(tensor, shape, values)
    strides = [stride // arg.itemsize for stride in arg.strides]
    own = {s: n for s, n in zip(tensor.steps, strides, strict=True) if isinstance(s, ir.Var)}
    bound = own | values
    due = [int(evaluate(step, bound)) * arg.itemsize for step in tensor.steps]
    taken = [(a, b) for a, b, n in zip(arg.strides, due, arg.shape, strict=True) if n > 1]
    fits = arg.flags.aligned and arg.dtype.isnative and all(a == b for a, b in taken)
    fits &= all(var.low is None or step >= var.low for var, step in own.items())
    if fits and apart:
        fits = all(a for a, _ in taken) and not overlapping(args, at, exactly=False)
    if fits:
        values.update(bound)
        return arg
    copy = _empty_like(tensor, arg.shape, values)
    np.copyto(copy, arg)
    return copy


def _empty_like(tensor: ir.Tensor, shape: tuple[int, ...], values: Values) -> Array:
    """A new array with the tensor's strides. Those still open are bound, to clear the others."""
    axes = list(zip(tensor.steps, shape, strict=True))
    fixed = [(abs(int(evaluate(s, values))), n) for s, n in axes if s.variables <= values.keys()]
    span = 1
    for stride, extent in sorted(fixed):
        if extent > 1 and stride < span and 0 not in shape:
            raise ir.ArgumentError(f"{tensor.name} must have strides {tensor.steps}, in elements")
        span += stride * max(extent - 1, 0)
    for step, extent in reversed(axes):
        if isinstance(step, ir.Var) and step not in values:
            values[step] = span
            span *= max(extent, 1)
    strides = [int(evaluate(step, values)) * tensor.dtype.size for step in tensor.steps]
    return strided_array(shape, strides, tensor.dtype.numpy)


def strided_array(
    shape: tuple[int, ...], strides: Sequence[int], dtype: np.dtype[Any], phase: int = 0
) -> Array:
    """New memory, with these strides in bytes. Its first element is `phase` into a cache line."""
    reaches = [stride * max(extent - 1, 0) for stride, extent in zip(strides, shape, strict=True)]
    memory = np.empty(sum(map(abs, reaches)) + dtype.itemsize + CACHE_LINE, np.uint8)
    start = -sum(each for each in reaches if each < 0)
    start += (phase - memory.ctypes.data - start) % CACHE_LINE
    return np.ndarray(shape, dtype, memory, start, strides)
