"""The way into a flat function: from arguments that fit its signature exactly, to its results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NoReturn
from weakref import finalize

import numpy as np

from einloom import ir
from einloom.backends.cuda.program import CudaBinary, Launch
from einloom.backends.cuda.runtime import driver
from einloom.backends.cuda.runtime.arrays import Allocator, DeviceArray, DriverAllocator, described
from einloom.backends.cuda.runtime.host import HostRun
from einloom.backends.cuda.target import CudaTarget
from einloom.calling.signature import Signature
from einloom.ir.constant_folding import evaluate
from einloom.storage.layout import Array

Values = dict[ir.Var, Any]  # each is a number of Python's or of NumPy's

_PYTHON_TYPES = {"bool": bool, "int": int, "uint": int, "float": float}
_BYTE = ir.dtype("uint8")
_PHASE = 16  # a copy keeps its address modulo this


class HostEntry:
    """Each list of arguments has the parameters, and then an out or None for each result."""

    def __init__(
        self, binary: CudaBinary, target: CudaTarget, fail: Callable[[int], NoReturn]
    ) -> None:
        self._binary, self._target, self._fail = binary, target, fail
        self._func, self._signature = binary.host, Signature(binary.host)
        self._items = self._signature.items
        self._written = [*binary.written, *[True] * len(self._func.results)]
        self._modules: dict[driver.Device, object] = {}
        self._kernels: dict[tuple[driver.Device, str], object] = {}

    def values_for(self, args: Sequence[object]) -> Values | None:
        """The scalars, sizes and strides, or None if the arguments don't fit."""
        values: Values = {}
        arrays: list[tuple[ir.Tensor, DeviceArray]] = []
        for at, (item, arg) in enumerate(zip(self._items, args, strict=True)):
            if isinstance(item, ir.Var):
                if not _is_scalar_for(item, arg):
                    return None
                values[item] = arg
            elif isinstance(arg, DeviceArray):
                is_late = item in self._signature.late_results
                if arg.dtype is not item.dtype or len(arg.shape) != item.rank or is_late:
                    return None
                arrays.append((item, arg))
            elif arg is not None or at < len(self._func.params):
                return None
        given = [pair for x, array in arrays for pair in zip(x.shape, array.shape, strict=True)]
        loose: list[tuple[ir.Expr, int]] = []  # a stride that no index multiplies may be anything
        for tensor, array in arrays:
            for step, stride, size in zip(tensor.steps, array.strides, array.shape, strict=True):
                (given if size > 1 and 0 not in array.shape else loose).append((step, stride))
        for entry, number in given + loose:
            if isinstance(entry, ir.Var):
                values.setdefault(entry, number)
        fits = (
            all(var in values for var in self._signature.variables)
            and all(evaluate(entry, values) == number for entry, number in given)
            and all(var.admits(value) for var, value in values.items())
            and all(evaluate(condition, values) for condition in self._func.requires)
        )
        return values if fits else None

    def overlap(self, args: Sequence[object]) -> tuple[str, str] | None:
        """The names of a written array and of another, if they meet where they mustn't."""
        arrays = [(at, arg) for at, arg in enumerate(args) if isinstance(arg, DeviceArray)]
        for at, array in arrays:
            if not self._written[at] or at in self._func.may_overlap or not (own := array.span):
                continue
            if any(
                size > 1 and not step for size, step in zip(array.shape, array.strides, strict=True)
            ):
                return self._items[at].name, "itself"
            for other, span in ((n, each.span) for n, each in arrays if n != at):
                if span and span.start < own.stop and own.start < span.stop:
                    return self._items[at].name, self._items[other].name
        return None

    def run(
        self, allocator: Allocator, args: Sequence[object], values: Values
    ) -> list[DeviceArray]:
        """The device must be entered."""
        device = allocator.stream.device
        run = HostRun(
            allocator, lambda x: self._kernel(device, x), self._binary.failures, self._fail
        )
        run.values.update(values)
        for item, arg in zip(self._items, args, strict=True):
            if isinstance(item, ir.Tensor) and isinstance(arg, DeviceArray):
                run.arrays[item] = arg
            elif isinstance(item, ir.Tensor) and item not in self._signature.late_results:
                run.allocate(item)
        run.run(self._func.loops)
        return [run.arrays[result] for result in self._func.results]

    def _kernel(self, device: driver.Device, launch: Launch) -> object:
        if (key := (device, launch.symbol)) not in self._kernels:
            if device.capability < self._target.capability:
                raise ir.ArgumentError(
                    f"code for {self._target.name} can't run on GPU {device.number}, "
                    f"which is sm_{device.capability}"
                )
            if device not in self._modules:
                self._modules[device] = module = device.load(self._binary.code)
                finalize(self, device.unload, module).atexit = False
            self._kernels[key] = device.kernel(
                self._modules[device], launch.symbol, launch.shared_bytes
            )
        return self._kernels[key]

    def __call__(self, *given: Any) -> Any:
        """Takes NumPy's arrays through copies on the current device."""
        count = len(self._func.params)
        args = [*given, *[None] * len(self._func.results)] if len(given) == count else list(given)
        if len(args) != len(self._items):
            return NotImplemented
        for at, (item, arg) in enumerate(zip(self._items, args, strict=True)):
            if isinstance(item, ir.Tensor) and arg is not None:
                if isinstance(arg, np.generic) and not self._written[at]:
                    arg = np.asarray(arg)
                if not _is_plain(arg, item.dtype) or (
                    self._written[at] and not arg.flags.writeable
                ):
                    return NotImplemented
                args[at] = described(arg)
        if (values := self.values_for(args)) is None or self.overlap(args):
            return NotImplemented
        allocator = DriverAllocator(driver.Stream(driver.current_device(), 0))
        with allocator.stream.device.entered():
            copies = _uploaded(allocator, args)
            made = self.run(allocator, copies, values)
            for arg, copy, is_written in zip(args, copies, self._written, strict=True):
                if is_written and arg is not None:
                    arg.owner[...] = allocator.downloaded(copy)
            outs = zip(args[count:], made, strict=True)
            results = [
                out.owner if out else _result(allocator.downloaded(new)) for out, new in outs
            ]
        return results[0] if len(results) == 1 else tuple(results)


def _is_scalar_for(var: ir.Var, arg: object) -> bool:
    if type(arg) is int and var.dtype.is_integer:
        return var.dtype.limits[0] <= arg <= var.dtype.limits[1]
    return type(arg) in (_PYTHON_TYPES.get(var.dtype.kind), var.dtype.numpy.type)


def _is_plain(arg: object, dtype: ir.DType) -> bool:
    if not isinstance(arg, np.ndarray) or hasattr(arg, "mask") or arg.dtype != dtype.numpy:
        return False
    axes = zip(arg.shape, arg.strides, strict=True)
    return arg.flags.aligned and not any(size > 1 and step % arg.itemsize for size, step in axes)


def _result(array: Array) -> Array | np.generic:
    return array.copy(order="K") if array.ndim else array[()]


def _uploaded(allocator: Allocator, args: Sequence[Any]) -> list[Any]:
    """Arrays that share memory on the host share it on the device."""
    spans = sorted(
        (arg.span for arg in args if isinstance(arg, DeviceArray)), key=lambda x: x.start
    )
    stretches: list[range] = []
    for span in filter(None, spans):
        if stretches and span.start < stretches[-1].stop:
            span = range(stretches[-1].start, max(stretches.pop().stop, span.stop))
        stretches.append(span)
    copies = list(args)
    for stretch in stretches:
        phase = stretch.start % _PHASE
        memory = allocator.empty("an argument", _BYTE, (phase + len(stretch),), (1,))
        allocator.stream.upload(memory.address + phase, stretch.start, len(stretch))
        for at, arg in enumerate(args):
            if isinstance(arg, DeviceArray) and arg.address in stretch:
                address = memory.address + phase + arg.address - stretch.start
                copies[at] = replace(arg, address=address, owner=memory.owner)
    return copies
