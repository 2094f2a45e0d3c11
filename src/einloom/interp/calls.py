"""Calling a function: binding its arguments, and handing back what it made."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from einloom.calling.hosting import Hosted
from einloom.calling.pointers import call_with_pointers
from einloom.interp.buffers import Dense, Sparse, points_of
from einloom.interp.inits import with_explicit_inits
from einloom.interp.machine import Machine
from einloom.ir import (
    Alloc,
    ArgumentError,
    Expr,
    Func,
    HostedFunc,
    Module,
    Nested,
    Region,
    Tensor,
    Var,
    View,
    as_module,
    constant,
    statements,
    written_tensors,
)
from einloom.ir.stack import roomy
from einloom.storage import SparseTensor, canonical, convert, in_callers_family, is_sparse, view
from einloom.storage.families import call_with_foreign
from einloom.storage.foreign import is_foreign
from einloom.storage.layout import Array
from einloom.storage.tensor import adopt, dense_array


class Interpreter:
    """Calls a module's functions as an Executable would: by name, or `main`, or the only one."""

    def __init__(self, module: Module) -> None:
        self._module = module

    def __getitem__(self, name: str) -> Callable[..., Any]:
        func = self._module[name]

        def function(*args: Any) -> Any:
            if len(args) != len(func.arguments) or not any(map(is_foreign, args)):
                return in_callers_family(call(func, *args), args)
            names = [param.name for param in func.arguments]
            return call_with_foreign(partial(call, func), args, names, _changed_arguments(func))

        return function

    def __call__(self, *args: Any) -> Any:
        return self["main"](*args)


@roomy
def _changed_arguments(func: Func) -> list[int]:
    return [n for n, param in enumerate(func.arguments) if param in _changed(func)]


def _changed(func: Func) -> set[Tensor]:
    if isinstance(func.body, Region):
        return {param for param, _ in func.body.updates}
    inner = [_changed(stmt.func) for stmt in statements(func.body) if isinstance(stmt, Nested)]
    return set(written_tensors(func.body)).union(*inner)


def interpret(module: Module | Func) -> Interpreter:
    """The module's functions, run by the slow and obviously right reference interpreter."""
    return Interpreter(as_module(module))


@roomy
def call(func: Func, *args: Any) -> Any:
    if isinstance(func, HostedFunc):
        return Hosted(func, lambda kernel: partial(call, kernel))(*args)
    if len(args) != len(func.arguments):
        raise ArgumentError(f"{func.name} takes {len(func.arguments)} arguments, not {len(args)}")
    if func.fallback:
        return call_with_pointers(func, args, _scalar, _call_exactly)
    return _call_exactly(func, args)


def _call_exactly(func: Func, args: Sequence[Any]) -> Any:
    given = dict(zip(func.params, (*args, *func.constants), strict=True))
    machine = Machine()
    with np.errstate(all="ignore"):
        _bind(machine, func, given)
        for param, buffer in machine.buffers.items():
            if func.aliased and isinstance(buffer, Dense):
                buffer.array = given[param]
        written = _run(machine, func)
        if func.noalias:
            forbid_overlap(func.params, list(given.values()), map(func.params.index, written))
        for param in written:
            _write_back(machine.buffers[param], given[param])
        results = tuple(_result(machine.buffers[result]) for result in func.results)
    return results[0] if len(results) == 1 else results or None


def forbid_overlap(
    params: Sequence[Tensor | Var], args: Sequence[Any], written: Iterable[int]
) -> None:
    """What `tir.noalias` promises: a written argument shares no element with another."""
    arrays = [view(arg).arrays[-1] if is_sparse(arg) else arg for arg in args]
    for own, other in product(written, range(len(args))):
        pair = (arrays[own], arrays[other])
        if (
            own != other
            and all(isinstance(a, np.ndarray) for a in pair)
            and np.shares_memory(*pair)
        ):
            raise ArgumentError(
                f"{params[own].name} is written and overlaps {params[other].name}, "
                "which tir.noalias rules out"
            )


def _run(machine: Machine, func: Func) -> list[Tensor]:
    """Runs the body, and tells which parameters it wrote to."""
    if isinstance(func.body, Region):
        machine.run_region(func.body)
        return [param for param, _ in func.body.updates]
    late = {stmt.tensor for stmt in statements(func.body) if isinstance(stmt, Alloc)}
    for result in func.results:
        if result not in late:
            machine.allocate(result)
    machine.run(with_explicit_inits(func.body))
    memories = {stmt.tensor: stmt.base for stmt in statements(func.body) if isinstance(stmt, View)}
    written = set()
    for tensor in written_tensors(func.body):
        while tensor in memories:
            tensor = memories[tensor]
        written.add(tensor)
    return [param for param in func.params if isinstance(param, Tensor) and param in written]


def _bind(machine: Machine, func: Func, given: dict[Tensor | Var, Any]) -> None:
    """Copies the arguments in, so that they can't overlap."""
    arrays = {}
    for param, arg in given.items():
        if isinstance(param, Var):
            machine.values[param] = _scalar(param, arg)
        else:
            arrays[param] = _array(param, arg)
    for tensor, array in arrays.items():
        _bind_lone(machine, tensor.shape, array.shape)
    for tensor, array in arrays.items():
        if tensor.strides is not None:
            _bind_lone(machine, tensor.strides, _steps(array, tensor.strides))
    for tensor in func.results:
        if tensor.strides is not None:  # an Executable would take these from `out`
            row_major = machine.now().point(replace(tensor, strides=None).steps)
            _bind_lone(machine, tensor.strides, row_major)
    for var, value in machine.values.items():
        if (var.low is not None and value < var.low) or (var.high is not None and value > var.high):
            raise ArgumentError(f"{var.name} is {value}, outside [{var.low}, {var.high}]")
    for tensor, array in arrays.items():
        _copy_in(machine, tensor, array)
    for condition in func.requires:
        if not machine.now().value(condition):
            if reason := dict(func.reasons).get(condition):
                raise reason.exception()
            raise ArgumentError(f"{func.name} requires {condition}")


def _bind_lone(machine: Machine, exprs: tuple[Expr, ...], values: tuple[int, ...]) -> None:
    for expr, value in zip(exprs, values, strict=True):
        if isinstance(expr, Var):
            machine.values.setdefault(expr, value)


def _steps(array: Array, declared: tuple[Expr, ...]) -> tuple[int, ...]:
    """The array's own if they can be the declared ones, and otherwise those of a copy."""

    def fits(stride: int, due: Expr) -> bool:
        step, rest = divmod(stride, array.itemsize)
        least = due.low if isinstance(due, Var) else None
        return not rest and constant(due) in (None, step) and (least is None or step >= least)

    if not all(map(fits, array.strides, declared)):
        array = array.copy()
    return tuple(stride // array.itemsize for stride in array.strides)


def _scalar(param: Var, arg: Any) -> Any:
    value = dense_array(arg)
    converted = None
    if value.ndim == 0 and (param.dtype.kind == "complex" or value.dtype.kind != "c"):
        converted = value.astype(param.dtype.numpy)[()]
    if converted is None or not (param.dtype.is_inexact or converted.item() == value.item()):
        raise ArgumentError(f"{param.name} must be a scalar that fits {param.dtype}, not {arg!r}")
    return converted


def _array(param: Tensor, arg: Any) -> Any:
    if is_sparse(arg) != param.is_sparse:
        raise ArgumentError(f"{param.name} must be {'sparse' if param.is_sparse else 'dense'}")
    array = canonical(arg) if param.is_sparse else dense_array(arg)
    if array.dtype != param.dtype.numpy or len(array.shape) != param.rank:
        raise ArgumentError(
            f"{param.name} must have {param.rank} dimensions of {param.dtype}, "
            f"not {len(array.shape)} of {array.dtype}"
        )
    return array


def _copy_in(machine: Machine, param: Tensor, array: Any) -> None:
    shape = machine.now().point(param.shape)
    if array.shape != shape:
        raise ArgumentError(f"{param.name} must have the shape {shape}, not {array.shape}")
    buffer = machine.allocate(param)
    if isinstance(buffer, Sparse):
        stored = view(convert(array, buffer.format))
        buffer.entries = dict(zip(points_of(stored), stored.arrays[-1], strict=True))
        return
    buffer.array[...] = array
    if buffer.array.tobytes() != array.tobytes():
        raise ArgumentError(f"{param.name} must repeat its elements as its declared strides do")


def _write_back(buffer: Dense | Sparse, arg: Any) -> None:
    name = buffer.tensor.name
    if isinstance(buffer, Dense):
        if not isinstance(arg, np.ndarray) or not arg.flags.writeable:
            raise ArgumentError(f"{name} is written to, so it must be a writeable array")
        arg[...] = buffer.array
        return
    if getattr(arg, "format", None) in ("dia", "lil", "dok"):
        raise ArgumentError(f"{name} is written to, so it can't be in {arg.format} format")
    points, left = points_of(view(arg)), dict(buffer.entries)
    values = [left.pop(at, 0) for at in points]  # the first of several duplicates takes it all
    if any(left.values()):
        raise ArgumentError(f"{name} can't gain entries in place")
    (arg.values if isinstance(arg, SparseTensor) else arg.data).flat[: len(values)] = values


def _result(buffer: Dense | Sparse) -> Any:
    if isinstance(buffer, Sparse):
        return adopt(buffer.packed())
    return buffer.array.copy(order="K")[()]
