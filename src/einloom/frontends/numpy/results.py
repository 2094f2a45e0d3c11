"""Turns what a traced function returned into results, and into code that rebuilds it."""

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.analysis import estimate
from einloom.frontends.numpy.arrays import Array, Remake
from einloom.frontends.numpy.libraries import original
from einloom.frontends.numpy.lineage import is_faster_in_scipy, is_stored_alike, is_transposed
from einloom.frontends.numpy.operands import ArrayLike, as_array
from einloom.frontends.numpy.refusals import Unreturnable
from einloom.frontends.numpy.returned_views import ViewRecipe, layout_of
from einloom.frontends.numpy.spare_entries import has_spare_entries
from einloom.frontends.numpy.trace import Allocation, Source, Tracer
from einloom.frontends.numpy.traced_numbers import TracedNumber
from einloom.ops import capacity, result_formats
from einloom.ops.values import Value
from einloom.storage.families import for_torch
from einloom.storage.scipy_arrays import scipy_kind

FormatSpec = ir.Format | str | None

_UNSURE = "only NumPy can tell whether this array is a view"
_FEW_ELEMENTS = 4096  # take less time to copy than a view takes to make
_IMMUTABLE = (int, float, complex, str, bytes, np.generic, np.dtype, type, type(None), range, Enum)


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
        self._is_module = trace.history.standalone and not trace.history.on_gpu  # gives copies
        self._texts: dict[int, tuple[object, Source]] = {}  # for what may be returned twice
        self._sharing: dict[Allocation, set[int]] = {}  # the arrays returned, by their memory
        self._remade: set[Allocation] = set()  # those that NumPy makes from another, or are it
        self._bases: dict[Allocation, tuple[Source, ir.Tensor]] = {}

    def whole(self, returned: Any) -> Source:
        """The text of all that the function returns."""
        for array in _arrays_in(returned):
            self._sharing.setdefault(array.buffer, set()).add(id(array))
        for buffer in [*self._sharing]:
            for other in self._candidates(buffer):
                self._sharing.setdefault(other, set()).add(id(buffer))
        for buffer in [*self._sharing]:
            if buffer.remake and self._may_share(buffer):
                self._remade.update(chain := [*_remade_from(buffer)])
                self._sharing.setdefault(chain[-1], set()).add(id(buffer))
        return self.text(returned)

    def text(self, returned: Any) -> Source:
        if id(returned) in self._texts:
            return self._texts[id(returned)][1]
        source = None if type(returned) is Array else self.trace.source_of(returned)
        if source and not self.trace.history.standalone:
            return source
        if type(returned) not in (Array, list, dict) or self._is_module:
            return self._spelled(returned)
        self._texts[id(returned)] = returned, (name := f"v{len(self._texts)}")
        return f"({name} := {self._spelled(returned)})"

    def _spelled(self, returned: Any) -> Source:
        if self.trace.captures:
            from einloom.frontends.numpy.control.returning import may_share, path_dependent_text

            if may_share(returned, self._sharing):
                raise Unreturnable("only Python can tell which array this is", self.location)
            if (text := path_dependent_text(returned, self.text)) is not None:
                return text
        if type(returned) is TracedNumber:
            cls = self.trace.constant(returned.__class__)  # several times as fast as `.item()`
            return f"{cls}({self._result(as_array(returned).value)})"
        if type(returned) is dict:
            items = (f"{self.text(key)}: {self.text(item)}" for key, item in returned.items())
            return "{" + ", ".join(items) + "}"
        if type(returned) in (tuple, list):
            listed = self._listed(returned)
            return f"({listed})" if type(returned) is tuple else f"[{listed}]"
        if issubclass(type(returned), tuple) and hasattr(returned, "_fields"):
            return f"{self.trace.constant(type(returned))}({self._listed(returned)})"
        if issubclass(type(original(returned)), _IMMUTABLE):
            return self.trace.constant(original(returned))
        if issubclass(type(returned), Array | ArrayLike):
            return self._array(as_array(returned))
        raise Unreturnable(
            f"a {returned.__class__.__name__} can't be returned from compiled code\n"
            "  return arrays and numbers, or tuples, lists and dicts of them",
            self.location,
        )

    def _listed(self, items: Any) -> Source:
        texts = []
        for place, item in enumerate(items):
            try:
                texts.append(f"{self.text(item)}, ")
            except Unreturnable as error:
                error.place = place
                raise
        return "".join(texts)

    def _alias(self, array: Array) -> Source | None:
        """For an array that shares its memory with an argument, or with another result."""
        trace, buffer, param = self.trace, array.buffer, array.buffer.param
        if param is not None and array.window is None:
            is_itself = param in trace.written or not self._is_module
            return (
                trace.lenders.get(trace.params[param], trace.params[param]) if is_itself else None
            )
        if self._is_module or array.is_scalar or (array.is_sparse and trace.history.on_gpu):
            return None
        is_shared = param is not None or len(self._sharing.get(buffer, ())) > 1
        is_shared |= buffer in self._remade
        if array.is_sparse:
            if array.kind and self._is_scipys_to_make(array, is_shared):
                raise Unreturnable("this sparse array is SciPy's to make", self.location)
            return None
        if candidates := self._candidates(buffer):
            view, is_shared = self._chosen(array, candidates), True
        else:
            is_view = is_shared or array.read_only or self._spares_a_copy(array)
            view = self._view(array) if is_view else None
        if view is None and (is_shared or self._may_share(buffer)):
            raise Unreturnable(_UNSURE, self.location)
        return view

    def _is_scipys_to_make(self, array: Array, is_shared: bool) -> bool:
        history = self.trace.history
        if is_faster_in_scipy(array) or (self._shares_values(array) and not self.trace.is_strict):
            return True
        if not history.is_part:
            return False
        is_unsure = is_shared or not history.knows_formats or has_spare_entries(array)
        return is_unsure or (history.reads_storage and not is_stored_alike(array))

    def _shares_values(self, matrix: Array) -> bool:
        """In SciPy, with an argument or with another result."""

        def holders(buffer: Allocation) -> set[Allocation]:
            return {buffer, *(buffer.lineage.lenders if buffer.lineage else ())}

        own = holders(matrix.buffer)
        others = (holders(other) for other in self._sharing if other is not matrix.buffer)
        is_borrowed = any(each.param for each in own - {matrix.buffer})
        return is_borrowed or not all(map(own.isdisjoint, others))

    def _spares_a_copy(self, array: Array) -> bool:
        """A reshape or a transpose of a large array that has been assigned to, and so is stored."""
        tensor, trace = array.buffer.value.tensor, self.trace
        if array.window is None or tensor is None or not trace.is_made(tensor):
            return False
        count = ir.product(tensor.shape)
        starts = (op.outs[0].init for op in trace.ops if op.outs[0].tensor is tensor)
        is_stored = all(isinstance(start, ir.Tensor) for start in starts)
        return is_stored and ir.product(array.extents) is count and estimate(count) > _FEW_ELEMENTS

    def _candidates(self, buffer: Allocation) -> list[Allocation]:
        """The arguments and other results that a branch or a loop may have chosen for it."""
        journal = self.trace.journal
        others = journal.aliases.get(buffer, ()) if buffer.choice is not None else ()
        seen = [x for x in others if x.choice is None and (x.param or x in self._sharing)]
        return sorted(seen, key=lambda other: other.born)

    def _chosen(self, array: Array, candidates: list[Allocation]) -> Source | None:
        journal, choice = self.trace.journal, array.buffer.choice
        if choice is None:
            return None
        # Only Python can make the view that a call may have chosen, or a view of what it chose.
        if journal.chosen_as_views.intersection(candidates):
            self.trace.speculate(ir.less(0, choice))
        if array.window:
            for other in (each for each in candidates if each in journal.numbers):
                self.trace.speculate(ir.prim("ne", choice, ir.as_index(journal.numbers[other])))
            return self._view(array)
        own, number = self._view(array), self._number(choice)
        for other in (each for each in candidates if each in journal.numbers):
            own = f"{self._base(other)[0]} if {number} == {journal.numbers[other]} else {own}"
        return f"({own})"

    def _base(self, buffer: Allocation) -> tuple[Source, ir.Tensor]:
        if buffer.param is not None:
            return self.trace.params[buffer.param], buffer.param
        if buffer not in self._bases:
            self._bases[buffer] = self._result(buffer.value), self.tensors[-1]
        return self._bases[buffer]

    def _remake(self, remake: Remake) -> Source:
        """Where only NumPy can tell whether it makes a view, it makes that one array."""
        if self.trace.history.on_gpu:
            raise Unreturnable(_UNSURE, self.location)
        buffer = remake.operand.buffer
        # The answer depends on the layout, which is NumPy's own only for an argument.
        is_exact = buffer.param or buffer.remake or (self.trace.is_strict and not buffer.shadows)
        base = self._view(remake.operand) if is_exact and not self._candidates(buffer) else None
        if base is None:
            raise Unreturnable(_UNSURE, self.location)
        sizes = "".join(f", {self._number(size)}" for size in remake.sizes)
        return f"{self.trace.constant(remake.function)}({base}{sizes})"

    def _may_share(self, buffer: Allocation) -> bool:
        origin = buffer.shadows and buffer.shadows[0]
        if origin is None or (origin.value.format and self.trace.is_strict):
            return False
        is_seen = origin.param is not None or origin in self._sharing
        return is_seen or bool(self._candidates(origin)) or self._may_share(origin)

    def _view(self, array: Array) -> Source | None:
        trace, buffer = self.trace, array.buffer
        _ = array.value  # reading it is what finds that it is stale
        if buffer.remake and buffer in self._remade:
            base, tensor = self._remake(buffer.remake), None
        else:
            base, tensor = self._base(buffer)
        if array.window is None:
            return base if array.extents else f"{base}[...]"
        if (layout := layout_of(array, tensor)) is None:
            return None
        numbers = ", ".join(map(self._number, layout.numbers))
        recipe = ViewRecipe(array.ndim, layout.is_flat, array.read_only)
        return f"{trace.constant(recipe)}({base}, {numbers})"

    def _number(self, index: ir.Expr) -> Source:
        known = ir.constant(index)
        return f"{self._result(Value.filled(index))}.item()" if known is None else str(known)

    def _turned_argument(self, array: Array) -> Source | None:
        """SciPy's transpose of a compressed matrix shares its arrays."""
        trace, param = self.trace, array.buffer.param
        if param is None or array.kind not in ("csr", "csc") or trace.is_strict:
            return None
        is_own = trace.params[param] not in trace.lenders and is_transposed(array)
        return f"{trace.params[param]}.T" if is_own else None

    def _array(self, array: Array) -> Source:
        trace = self.trace
        if name := self._turned_argument(array):
            return name
        name = self._alias(array)
        if name is not None and array.buffer.param is not None and array.window is None:
            return name
        name = name or self._result(array.value)
        if array.is_weak:
            return f"{name}.item()"
        like = trace.first_sparse if array.is_sparse else None
        if trace.returns_tensors if like is None else like in trace.lent_by_torch:
            return f"{trace.constant(for_torch)}({name})"
        if like is not None:
            legacy = array.legacy if array.kind else None
            name = f"{trace.constant(storage.in_family)}({name}, {like}, {legacy})"
            is_exact = array.kind and trace.history.is_part
            return f"{name}.asformat({array.kind!r})" if is_exact else name
        if array.legacy and not trace.history.on_gpu:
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


def _arrays_in(returned: object) -> Iterator[Array]:
    if type(returned) is Array:
        yield returned
    elif type(returned) is dict or issubclass(type(returned), tuple | list):
        for item in returned.values() if type(returned) is dict else returned:  # type: ignore[attr-defined]
            yield from _arrays_in(item)


def _remade_from(buffer: Allocation) -> Iterator[Allocation]:
    """It, and then each that the one before comes from."""
    yield buffer
    if buffer.remake:
        yield from _remade_from(buffer.remake.operand.buffer)


def _as_matrix(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return array.view(np.matrix)


def _known_to_scipy(format: ir.Format) -> ir.Format:
    if scipy_kind(format):
        return format
    if format.block is not None and format.levels == ("dense", "compressed"):
        return replace(format, order=(0, 1))
    coo = ir.as_format("coo", len(format.levels))
    return coo.with_widths(format.pos_type.bits, format.crd_type.bits)
