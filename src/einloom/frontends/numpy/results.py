"""Turns what a traced function returned into results, and into code that rebuilds it."""

from dataclasses import replace
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control.growing import GrowingList
from einloom.frontends.numpy.libraries import original
from einloom.frontends.numpy.operands import ArrayLike, as_array
from einloom.frontends.numpy.trace import Source, Tracer
from einloom.frontends.numpy.traced_numbers import Traced, TracedNumber
from einloom.ops import capacity, result_formats
from einloom.ops.values import Value
from einloom.storage.families import for_torch
from einloom.storage.scipy_arrays import scipy_kind

FormatSpec = ir.Format | str | None

_IMMUTABLE = (int, float, complex, str, bytes, np.generic, np.dtype, type, type(None))


def in_format(trace: Tracer, returned: Any, spec: FormatSpec, alone: bool = True) -> Any:
    """What a function returned, stored as `format=` asks. In a container, where the rank allows."""
    if spec is None:
        return returned
    if isinstance(returned, dict):
        return {key: in_format(trace, item, spec, False) for key, item in returned.items()}
    if isinstance(returned, tuple | list):
        items = [in_format(trace, item, spec, False) for item in returned]
        return getattr(returned, "_make", type(returned))(items)
    if type(returned) is not Array:
        return returned
    value = returned.value
    if spec == "dense":
        return Array.of(trace.store(value, None, "format='dense'")) if value.format else returned
    try:
        format = ir.as_format(spec, value.rank)
    except ir.ArgumentError:
        if alone:
            raise
        return returned
    if not value.rank:
        return returned
    stored = Array.of(_stored_as(trace, value, format), returned)
    kind = (stored.kind and scipy_kind(stored.value.format or format)) or ""
    return stored.in_class(kind, stored.legacy and bool(kind))


def _stored_as(trace: Tracer, value: Value, wanted: ir.Format) -> Value:
    for size, block in zip(value.shape, wanted.block or (), strict=False):
        if not trace.holds(ir.equal(size % block, 0)):
            shape = trace.shape_text(value.shape)
            raise trace.error(f"blocks of {wanted.block} don't divide the result's shape {shape}")
    format = wanted.with_widths(32, result_formats.coordinate_bits(value.shape, 32, trace.holds))
    made = value.tensor
    if made is None or made.format != format or made in trace.params:
        value = trace.store(value, format, "convert")
    assert value.tensor is not None
    trace.named_formats[value.tensor] = wanted
    return replace(value, format=format)


class Results:
    """Collects result tensors. `text` spells a return value in terms of them: `r0`, `r1`..."""

    def __init__(self, trace: Tracer, location: ir.Location | None) -> None:
        self.trace, self.location = trace, location
        self.tensors: list[ir.Tensor] = []
        self._texts: dict[int, Source] = {}

    def text(self, returned: Any) -> Source:
        if type(returned) is GrowingList:
            return returned.text(self.text)
        if isinstance(returned, Traced) and (other := returned.alternative):
            parts = (self._result(Value.filled(part)) for part in other[1:] if part is not None)
            return (
                f"{self.trace.constant(other.chosen)}({self._text(returned)}, {', '.join(parts)})"
            )
        return self._text(returned)

    def _text(self, returned: Any) -> Source:
        if type(returned) is Array:
            if id(returned) in self._texts:
                return self._texts[id(returned)]
            self._texts[id(returned)] = name = f"v{len(self._texts)}"
            return f"({name} := {self._array(returned)})"
        if type(returned) is TracedNumber:
            return f"{self._result(as_array(returned).value)}.item()"
        if isinstance(returned, dict):
            items = (f"{self.text(key)}: {self.text(item)}" for key, item in returned.items())
            return "{" + ", ".join(items) + "}"
        if isinstance(returned, tuple | list):
            listed = "".join(f"{self.text(item)}, " for item in returned)
            if hasattr(returned, "_fields"):
                return f"{self.trace.constant(type(returned))}({listed})"
            return f"({listed})" if isinstance(returned, tuple) else f"[{listed}]"
        if isinstance(original(returned), _IMMUTABLE):
            return self.trace.constant(original(returned))
        if isinstance(returned, np.ndarray | ArrayLike) or storage.is_sparse(returned):
            return self._array(as_array(returned))
        raise ir.TraceError(
            f"a {returned.__class__.__name__} can't be returned from compiled code\n"
            "  return arrays and numbers, or tuples, lists and dicts of them",
            self.location,
        )

    def _array(self, array: Array) -> Source:
        trace, param = self.trace, array.buffer.param
        if param is not None and array.window is None and param in trace.written:
            return trace.lenders.get(trace.params[param], trace.params[param])
        name = self._result(array.value)
        if array.is_weak:
            return f"{name}.item()"
        like = trace.first_sparse if array.is_sparse else None
        if trace.returns_tensors if like is None else like in trace.lent_by_torch:
            return f"{trace.constant(for_torch)}({name})"
        if like is not None:
            legacy = array.legacy if array.kind else None
            return f"{trace.constant(storage.in_family)}({name}, {like}, {legacy})"
        if array.legacy:
            return f"{trace.constant(_as_matrix)}({name})"
        return name if array.extents or array.is_scalar else f"{name}[...]"

    def _result(self, value: Value) -> Source:
        """Results are new tensors, and each is distinct."""
        trace, tensor, format = self.trace, value.tensor, value.format
        if format is not None and tensor not in trace.named_formats:
            format = result_formats.inherited([format], value.shape, trace.holds)
            if trace.sparse_class not in (None, storage.SparseTensor):
                format = _known_to_scipy(format)
        is_new = tensor is not None and trace.is_made(tensor) and tensor not in self.tensors
        if tensor is None or tensor.format != format or not is_new:
            tensor = trace.materialise(replace(value, format=format))
        capacity.check_memory(trace, tensor)
        self.tensors.append(tensor)
        return f"r{len(self.tensors) - 1}"


def _as_matrix(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array.view(np.matrix)


def _known_to_scipy(format: ir.Format) -> ir.Format:
    if scipy_kind(format):
        return format
    if format.block is not None and format.levels == ("dense", "compressed"):
        return replace(format, order=(0, 1))
    coo = ir.as_format("coo", len(format.levels))
    return coo.with_widths(format.pos_type.bits, format.crd_type.bits)
