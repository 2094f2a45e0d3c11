"""The slow way in, for arguments that don't fit as they are: adapt them, or say what is wrong."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.backends.cpu.runtime.sparse import SparseCall
from einloom.interp import evaluate
from einloom.interp.calls import forbid_overlap
from einloom.storage.families import write_back
from einloom.storage.layout import Array
from einloom.storage.tensor import as_declared, dense_array

Values = dict[ir.Var, Any]

_NUMBERS = {"bool": (bool,), "float": (int, float), "complex": (int, float, complex)}


def call_adapted(func: ir.Func, call: SparseCall, args: Sequence[Any]) -> Any:
    count = len(func.params)
    if len(args) != count + len(func.results):
        check_count(func, args)
    outs = args[count:] or [None] * len(func.results)
    items, given = (*func.params, *func.results), (*args[:count], *outs)
    written = [*call.written, *range(count, len(items))]
    try:
        for result, out in zip(func.results, outs, strict=True):
            if result.is_sparse and out is not None:
                raise ir.ArgumentError(f"{result.name} is sparse, so it can't be given an out")
        taken: list[Any] = [
            None if arg is None and index >= count else _take(item, arg, index in written)
            for index, (item, arg) in enumerate(zip(items, given, strict=True))
        ]
        values = _bind_sizes(items, taken)
        if func.noalias:
            forbid_overlap(items, taken, written)
        _check_reasons(func, values)
        passed = list(taken)
        for index, item in enumerate(items):
            if isinstance(item, ir.Tensor):
                others = passed[:index] + passed[index + 1 :] if index in written else None
                passed[index] = _fitted(item, taken[index], values, others)
        _check_conditions(func, values)
    except ir.ArgumentError as error:
        place = error.location or func.location
        raise ir.ArgumentError(f"{func.name}: {error.message}", place) from None

    answer = call.run(*passed, exact=False)
    if answer is NotImplemented:
        raise ir.ArgumentError(f"{func.name}: these arguments don't fit", func.location)
    for index in written:
        if taken[index] is None or passed[index] is taken[index] is given[index]:
            continue
        if storage.is_sparse(given[index]):
            write_back(passed[index], given[index])
        elif passed[index] is not taken[index]:
            np.copyto(taken[index], passed[index])
    made = [answer] if len(outs) == 1 else answer
    results = [new if out is None else out for new, out in zip(made, outs, strict=True)]
    return results[0] if len(results) == 1 else tuple(results)


def check_count(func: ir.Func, args: Sequence[Any]) -> None:
    if len(args) != len(func.params):
        names = ", ".join(param.name for param in func.params)
        raise ir.ArgumentError(
            f"{func.name}({names}) takes {len(func.params)} arguments, not {len(args)}",
            func.location,
        )


def _take(item: ir.Tensor | ir.Var, arg: Any, written: bool) -> Any:
    """The argument as a NumPy scalar, a plain array or a sparse one, of the right type and rank."""
    if isinstance(item, ir.Var):
        return take_scalar(item, arg)
    taken = _take_sparse(item, arg, written) if item.format else _take_dense(item, arg, written)
    if ir.dtype(taken.dtype) is not item.dtype:
        raise ir.ArgumentError(f"{item.name} must have dtype {item.dtype}, not {taken.dtype}")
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


def _take_dense(tensor: ir.Tensor, arg: Any, written: bool) -> Array:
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
    return array


def _take_sparse(tensor: ir.Tensor, arg: Any, written: bool) -> Any:
    assert tensor.format is not None
    if not storage.is_sparse(arg):
        raise ir.ArgumentError(f"{tensor.name} must be a sparse array, not a {type(arg).__name__}")
    seen = storage.view(arg)
    if written and not seen.arrays[-1].flags.writeable:
        raise ir.ArgumentError(f"{tensor.name} is written, but its values are read-only")
    if len(seen.shape) != tensor.rank:
        return arg
    if seen.format != tensor.format:
        if written:
            raise ir.ArgumentError(f"{tensor.name} is written, so it must be in {tensor.format}")
        return storage.convert(arg, tensor.format)
    return storage.canonical(arg) if written or tensor.trusted > seen.trusted else arg


def _bind_sizes(items: Sequence[ir.Tensor | ir.Var], taken: Sequence[Any]) -> Values:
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


def _fitted(tensor: ir.Tensor, arg: Any, values: Values, others: Sequence[Any] | None) -> Any:
    """The argument or a copy, with the tensor's strides; if written, apart from the `others`."""
    if tensor.is_sparse:
        return arg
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
    if others is not None:
        arrays = [array for other in others for array in _arrays(other)]
        fits &= all(a for a, _ in taken) and not any(np.may_share_memory(arg, a) for a in arrays)
    if fits:
        values.update(bound)
        return arg
    copy = _empty_like(tensor, arg.shape, values)
    np.copyto(copy, arg)
    return copy


def _arrays(arg: Any) -> Sequence[Array]:
    if storage.is_sparse(arg):
        return storage.view(arg).arrays
    return [arg] if isinstance(arg, np.ndarray) else []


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
    size = tensor.dtype.size
    strides = [int(evaluate(step, values)) * size for step in tensor.steps]
    reaches = [stride * max(extent - 1, 0) for stride, extent in zip(strides, shape, strict=True)]
    memory = np.empty(1 + sum(map(abs, reaches)) // size, tensor.dtype.numpy)
    start = -sum(reach for reach in reaches if reach < 0)
    return np.ndarray(shape, memory.dtype, memory, start, strides)
