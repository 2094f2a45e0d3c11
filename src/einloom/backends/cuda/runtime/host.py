"""Runs the host's statements: it works out sizes, allocates, and launches."""

import ctypes
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from einloom import ir
from einloom.backends.cuda.program import Launch, Release
from einloom.backends.cuda.runtime.arrays import Allocator, DeviceArray
from einloom.ir.constant_folding import evaluate

_WORD = 8  # bytes; no argument of a kernel is wider


class HostRun:
    """One call. `kernel` finds a launch's code, and `fail` raises the failure of some number."""

    def __init__(
        self,
        allocator: Allocator,
        kernel: Callable[[Launch], object],
        failures: tuple[ir.Failure, ...],
        fail: Callable[[int], NoReturn],
    ) -> None:
        self._allocator, self._kernel, self._failures, self._fail = (
            allocator,
            kernel,
            failures,
            fail,
        )
        self.values: dict[ir.Var, Any] = {}
        self.arrays: dict[ir.Tensor, DeviceArray] = {}
        self._status: DeviceArray | None = None
        self._in_doubt = False  # a kernel may have failed since the status was read

    def __getitem__(self, name: ir.Var | ir.Tensor) -> Any:
        return self.values[name] if isinstance(name, ir.Var) else _Elements(self, name)

    def value(self, expr: ir.Expr) -> Any:
        return expr.value if isinstance(expr, ir.Const) else evaluate(expr, self)  # type: ignore[arg-type]

    def layout(self, tensor: ir.Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
        shape = tuple(max(int(self.value(extent)), 0) for extent in tensor.shape)
        return shape, tuple(int(self.value(step)) for step in tensor.steps)

    def allocate(self, tensor: ir.Tensor) -> None:
        self.arrays.pop(tensor, None)
        self.arrays[tensor] = self._allocator.empty(tensor.name, tensor.dtype, *self.layout(tensor))

    def run(self, body: ir.Body) -> None:
        if any(isinstance(stmt, Launch) and stmt.may_fail for stmt in ir.statements(body)):
            self._status = self._allocator.empty("the status", ir.INT32, (), ())
            self._allocator.stream.clear(self._status.address, ir.INT32.size)
        self._body(body)
        self._check_status()

    def read(self, tensor: ir.Tensor, indices: tuple[Any, ...]) -> Any:
        self._check_status()
        array = self.arrays[tensor]
        offset = sum(int(index) * step for index, step in zip(indices, array.strides, strict=True))
        address = array.address + offset * array.dtype.size
        return self._allocator.downloaded(replace(array, address=address, shape=(), strides=()))[()]

    def _check_status(self) -> None:
        if self._in_doubt and self._status:
            self._in_doubt = False
            if status := int(self._allocator.downloaded(self._status)):
                self._fail(status)

    def _body(self, body: ir.Body) -> bool:
        """Tells whether it has come to a Break."""
        return any(map(self._step, body))

    def _step(self, stmt: ir.Stmt) -> bool:
        match stmt:
            case Launch():
                self._launch(stmt)
            case ir.Alloc(tensor):
                self.allocate(tensor)
            case Release(tensors):
                for tensor in tensors:
                    del self.arrays[tensor]
            case ir.Let(var, value):
                self.values[var] = self.value(value)
            case ir.View(tensor, base):
                memory = self.arrays[base]
                view = DeviceArray(memory.address, tensor.dtype, *self.layout(tensor), memory.owner)
                self.arrays[tensor] = view
            case ir.Check(condition, failure):
                if not self.value(condition):
                    self._check_status()
                    self._fail(self._failures.index(failure) + 1)
            case ir.IfElse(condition, then, otherwise):
                return self._body(then if self.value(condition) else otherwise)
            case ir.While(condition, body):
                while self.value(condition) and not self._body(body):
                    pass
            case ir.For(var, domain, body):
                for step in range(self.value(domain.start), self.value(domain.stop)):
                    self.values[var] = step
                    if self._body(body):
                        break
        return isinstance(stmt, ir.Break)

    def _launch(self, launch: Launch) -> None:
        grid = [int(self.value(size)) for size in launch.grid]
        if min(grid) < 1:
            return
        words = [(self._status.address if self._status else 0).to_bytes(_WORD, "little")]
        for name in launch.arguments:
            if isinstance(name, ir.Tensor):
                words.append(self.arrays[name].address.to_bytes(_WORD, "little"))
            else:
                number = np.array(self.values[name], name.dtype.numpy)
                words.append(number.tobytes().ljust(_WORD, b"\0"))
        memory = ctypes.create_string_buffer(b"".join(words))
        start = ctypes.addressof(memory)
        pointers = (ctypes.c_void_p * len(words))(*range(start, start + _WORD * len(words), _WORD))
        self._allocator.stream.launch(
            self._kernel(launch),
            [*grid, *launch.block],
            launch.shared_bytes,
            ctypes.addressof(pointers),
        )
        self._in_doubt |= launch.may_fail


class _Elements:
    """Reading one waits for the device."""

    def __init__(self, run: HostRun, tensor: ir.Tensor) -> None:
        self._run, self._tensor = run, tensor

    def __getitem__(self, indices: tuple[Any, ...]) -> Any:
        return self._run.read(self._tensor, indices)
