"""Calling a function: copying its arguments in, and handing back what it made."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from einloom.calling.binding import bind, check_count
from einloom.calling.hosting import Hosted
from einloom.calling.pointers import call_with_pointers
from einloom.calling.signature import Item, Signature
from einloom.calling.structs import call_as_declared
from einloom.interp.buffers import Dense, Sparse, points_of
from einloom.interp.inits import with_explicit_inits
from einloom.interp.machine import Machine
from einloom.ir import ArgumentError, Func, HostedFunc, Module, Region, Tensor, as_module
from einloom.ir.stack import room
from einloom.storage import SparseTensor, convert, in_callers_family, is_sparse, view
from einloom.storage.entries import stored_entries, stored_places
from einloom.storage.families import call_with_foreign
from einloom.storage.foreign import is_foreign
from einloom.storage.tensor import adopt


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
            with room():
                written = Signature(func).updated_positions
            return call_with_foreign(partial(call, func), args, names, written)

        return function

    def __call__(self, *args: Any) -> Any:
        return self["main"](*args)


def interpret(module: Module | Func) -> Interpreter:
    """The module's functions, run by the slow and obviously right reference interpreter."""
    return Interpreter(as_module(module))


@room()
def call(func: Func, *args: Any) -> Any:
    if isinstance(func, HostedFunc):
        return Hosted(func, lambda kernel: partial(call, kernel))(*args)
    if func.fallback and func.fallback.interface:
        signature = Signature(func)
        return call_as_declared(
            signature, lambda *flat: call_with_pointers(signature, flat, _call_exactly), *args
        )
    check_count(func, func.arguments, args)
    if func.fallback:
        return call_with_pointers(Signature(func), args, _call_exactly)
    return _call_exactly(func, args)


def _call_exactly(func: Func, args: Sequence[Any]) -> Any:
    machine, signature, args = Machine(), Signature(func), (*args, *func.constants)
    with np.errstate(all="ignore"):
        taken, passed, values = bind(signature, list(map(_in_its_format, func.params, args)))
        machine.values.update(values)
        for at, param in enumerate(func.params):
            if isinstance(param, Tensor):
                _copy_in(machine.allocate(param), passed[at], at in func.may_overlap)
        _run(machine, signature)
        for param, arg, array in zip(func.params, args, taken, strict=False):
            if isinstance(param, Tensor) and param in signature.written:
                _write_back(machine.buffers[param], arg if param.is_sparse else array)
        results = tuple(_result(machine.buffers[result]) for result in func.results)
    return results[0] if len(results) == 1 else results or None


def _in_its_format(param: Item, arg: Any) -> Any:
    """Sparse entries are written back one by one, so even a written argument may be converted."""
    if not (isinstance(param, Tensor) and param.format and is_sparse(arg)):
        return arg
    return convert(arg, param.format) if len(arg.shape) == param.rank else arg


def _run(machine: Machine, signature: Signature) -> None:
    func = signature.func
    if isinstance(func.body, Region):
        machine.run_region(func.body)
        return
    for result in func.results:
        if result not in signature.late_results:
            machine.allocate(result)
    machine.run(with_explicit_inits(func.body))


def _copy_in(buffer: Dense | Sparse, array: Any, may_overlap: bool) -> None:
    if isinstance(buffer, Sparse):
        stored = view(array)
        buffer.entries = dict(zip(points_of(stored), stored_entries(stored).values, strict=True))
    elif may_overlap:
        buffer.array = array
    else:
        buffer.array[...] = array


def _write_back(buffer: Dense | Sparse, arg: Any) -> None:
    name = buffer.tensor.name
    if isinstance(buffer, Dense):
        arg[...] = buffer.array
        return
    if getattr(arg, "format", None) in ("dia", "lil", "dok"):
        raise ArgumentError(f"{name} is written to, so it can't be in {arg.format} format")
    points, left = points_of(view(arg)), dict(buffer.entries)
    values = [left.pop(at, 0) for at in points]  # the first of several duplicates takes it all
    if any(left.values()):
        raise ArgumentError(f"{name} can't gain entries in place")
    own = arg.values if isinstance(arg, SparseTensor) else arg.data
    own.flat[stored_places(view(arg))] = values


def _result(buffer: Dense | Sparse) -> Any:
    if isinstance(buffer, Sparse):
        return adopt(buffer.packed())
    return buffer.array.copy(order="K")[()]
