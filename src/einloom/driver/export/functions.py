"""Compiles functions into the parts of one exported module."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from einloom import analysis, ir, storage
from einloom.backends.cpu import externals
from einloom.backends.cpu.codegen.kernel import KernelText, emit_kernel
from einloom.backends.cpu.codegen.standalone import linkage
from einloom.backends.cpu.codegen.standalone.header import Export
from einloom.backends.cpu.codegen.standalone.interface import constants_of, parameters_of
from einloom.backends.cpu.codegen.standalone.unpacking import header_rows, unpacking
from einloom.backends.cpu.codegen.standalone.wrapper import Status, Wrapper, either
from einloom.backends.cpu.target import CpuTarget
from einloom.backends.llvm.builder import LlvmValue, literal
from einloom.calling.overlap import pointer_pairs
from einloom.calling.signature import Item, Signature
from einloom.driver import pipeline
from einloom.driver.callables import with_weights_prepared
from einloom.driver.compiler import or_as_written
from einloom.driver.export import c_forms
from einloom.ir.interfaces import Interface


class Parts:
    """`symbols` has the name that each external function has where it is linked from."""

    def __init__(self, target: CpuTarget, auto: bool, symbols: Mapping[str, str]) -> None:
        self._target, self._auto, self._symbols = target, auto, symbols
        self._kernels: list[KernelText] = []
        self._data: dict[str, str] = {}
        self._variables: dict[int, str] = {}  # the arrays that functions share, by address
        self.exports: list[Export] = []

    def add(self, func: ir.Func, name: str) -> None:
        externals.check_features(func, self._target)
        if func.fallback and func.fallback.interface:
            self.exports.append(self._with_structs(func, func.fallback.interface, name))
        else:
            self.exports.append((self._c_function if func.fallback else self._function)(func, name))

    def text(self) -> str:
        names = [export.name for export in self.exports]
        return linkage.module_text(self._kernels, self._data, names, self._target)

    def _function(self, func: ir.Func, name: str) -> Export:
        if self._auto and isinstance(func.body, ir.Region):
            func = with_weights_prepared(func, self._target)
        flat = or_as_written(func, self._auto, partial(pipeline.flattened, func, self._target))
        export = Export(name, func, parameters_of(func, flat), [])
        wrapper = Wrapper(flat, self._target, export.statuses)
        wrapper.take(export.parameters)
        for parts, constant in zip(constants_of(func, flat), func.constants, strict=True):
            wrapper.supply(self._embedded(parts, constant, flat))
        wrapper.check()
        wrapper.separate()
        self._finish(wrapper, flat, name)
        return export

    def _with_structs(self, func: ir.Func, interface: Interface, name: str) -> Export:
        inner = self._c_function(func, f"c.{name}.unpacked")
        self._kernels.append(
            unpacking(name, inner.name, interface, inner.parameters, inner.statuses)
        )
        if any(source.path.steps for source in interface.sources):
            inner.notes.append(
                "Each struct is the source's own, given by its address. The members that it only "
                "reads are read as it starts, so no other argument may be a way to write them."
            )
        return replace(inner, name=name, rows=header_rows(interface, inner.parameters))

    def _c_function(self, func: ir.Func, name: str) -> Export:
        """It runs as scheduled where it can, and otherwise as written."""
        assert func.fallback is not None
        statuses: list[Status] = []
        written = c_forms.as_written(func, self._target)
        parameters = parameters_of(func, written.flat)
        export = Export(name, func, parameters, statuses)
        pairs = pointer_pairs(Signature(func))
        counts = {array: analysis.elements_needed(func, array) for array in chain(*pairs)}
        unknown = [array.name for array, count in counts.items() if count is None]
        scheduled = None if unknown else c_forms.as_scheduled(func, self._target, self._auto)
        slow, fast = (f"c.{name}.{form}" for form in ("as_written", "scheduled"))
        wrapper = self._with_pointers(func, written, statuses)
        self._finish(wrapper, written.flat, slow if scheduled else name)
        if scheduled is None:
            advice = f"; declare {', '.join(unknown)} restrict to have it scheduled" * bool(unknown)
            export.notes.append(
                f"It runs as written, on one thread, as the data decides which "
                f"elements it uses{advice}."
            )
            return export
        wrapper = self._with_pointers(func, scheduled, statuses, declines=True)
        wrapper.check()
        flat = dict(zip(func.params, scheduled.flat.params, strict=False))
        for pair in pairs:
            wrapper.decline_if_meeting({flat[x]: count for x in pair if (count := counts[x])})
        self._finish(wrapper, scheduled.flat, fast)
        self._kernels.append(either(name, fast, slow, parameters))
        if counts:
            export.notes.append("If arrays overlap, it runs as written, on one thread.")
        return export

    def _with_pointers(
        self,
        func: ir.Func,
        form: c_forms.FlatVersion,
        statuses: list[Status],
        declines: bool = False,
    ) -> Wrapper:
        wrapper = Wrapper(form.flat, self._target, statuses, declines)
        wrapper.take(parameters_of(func, form.flat))
        for parts, constant in zip(constants_of(func, form.flat), form.flat.constants, strict=True):
            if isinstance(var := parts[0], ir.Var) and isinstance(constant, np.ndarray):
                cell = ir.Tensor(var.name, ir.dtype(constant.dtype), ())
                wrapper.supply(self._embedded([cell], constant, form.flat))
                wrapper.bind(var, ir.cast(cell[()], var.dtype))
            else:
                wrapper.supply(self._embedded(parts, constant, form.flat))
        assert func.fallback is not None
        wrapper.test_for_null(func.fallback.null_flags(form.flat))
        wrapper.define(form.supplied)
        return wrapper

    def _finish(self, wrapper: Wrapper, flat: ir.Func, name: str) -> None:
        symbol = f"f.{name}.kernel"
        kernel = emit_kernel(self._renamed(flat), self._target, symbol)
        if any(externals.uses_tiles(call, self._target) for call in externals.invokes(flat)):
            wrapper.ask_for_tiles()
        wrapper.run(kernel, symbol)
        self._kernels += [kernel, wrapper.finish(name)]

    def _renamed(self, flat: ir.Func) -> ir.Func:
        def rule(stmt: ir.Stmt) -> ir.Body:
            if isinstance(stmt, ir.Invoke) and stmt.function in self._symbols:
                return (replace(stmt, function=self._symbols[stmt.function]),)
            return (stmt,)

        return replace(flat, body=ir.transform(flat.loops, rule)) if self._symbols else flat

    def _embedded(
        self, parts: Sequence[Item], constant: Any, flat: ir.Func
    ) -> dict[Item, LlvmValue]:
        pieces: tuple[Any, ...] = (constant,)
        if storage.is_sparse(constant):
            seen = storage.view(constant)
            pieces = (*seen.shape, *seen.arrays)
        is_variable = any(constant is flat.constants[place] for place in flat.state)
        values: dict[Item, LlvmValue] = {}
        written = Signature(flat).written
        for part, piece in zip(parts, pieces, strict=True):
            if isinstance(part, ir.Var):
                values[part] = literal(ir.const(piece, part.dtype))
                continue
            array = np.asarray(piece, part.dtype.numpy)
            for extent, size in zip(part.shape, array.shape, strict=True):
                if isinstance(extent, ir.Var):
                    values[extent] = literal(ir.const(size, extent.dtype))
            symbol = f"constant.{len(self._data)}"
            if is_variable:
                symbol = self._variables.setdefault(constant.ctypes.data, symbol)
            is_written = is_variable or part in written
            self._data[symbol] = linkage.data_text(_laid_out(array, part), is_written)
            values[part] = LlvmValue(f"@{symbol}", "ptr")
        return values


def _laid_out(array: np.ndarray[Any, Any], tensor: ir.Tensor) -> bytes:
    if tensor.strides is None or not array.size:
        return array.tobytes()
    steps = [ir.constant(step) for step in tensor.strides]
    strides = [step * array.itemsize for step in steps if step is not None]
    reach = sum(stride * (size - 1) for stride, size in zip(strides, array.shape, strict=True))
    memory = bytearray(reach + array.itemsize)
    np.ndarray(array.shape, array.dtype, memory, 0, strides)[...] = array
    return bytes(memory)
