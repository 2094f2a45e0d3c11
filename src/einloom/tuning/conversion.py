"""Calling a kernel with operands that are not yet in its formats."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.frontends.numpy import einsum, jit
from einloom.storage.families import for_torch
from einloom.storage.layout import Array
from einloom.storage.torch_arrays import is_tensor
from einloom.tuning.format_choices import is_padded, layout

Path = tuple[Any, ...]  # the keys that lead to an item, through tuples, lists and dicts

_WORTH_THREADS = 1 << 19  # bytes


def sparse_items(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if storage.is_sparse(value):
        yield path, value
    elif isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from sparse_items(item, (*path, key))


def map_items(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: map_items(change, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(map_items(change, item) for item in value)
    return change(value)


def with_item(value: Any, path: Path, item: Any) -> Any:
    if not path:
        return item
    copy = value.copy() if isinstance(value, dict) else list(value)
    copy[path[0]] = with_item(value[path[0]], path[1:], item)
    return copy if isinstance(value, dict) else getattr(value, "_make", type(value))(copy)


def _item(value: Any, path: Path) -> Any:
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


_equal = jit(np.array_equal, strict=True)
_largest = jit(np.max, strict=True)


def _has_nan(returned: Any) -> bool:
    items: list[Any] = []
    map_items(lambda item: items.append(storage.borrowed(item)), returned)
    arrays = (np.asarray(x) for x in items if isinstance(x, np.ndarray | np.generic) and x.size)
    return any(np.isnan(_largest(array)) for array in arrays)


def _holds(copy: bytes, array: Array) -> bool:
    """NumPy's comparison would make an array of answers, and take several times as long."""
    if len(copy) != len(array):
        return False
    if len(copy) < _WORTH_THREADS or len(copy) % 4:
        return copy.startswith(array.data)
    return bool(_equal(np.frombuffer(copy, np.uint32), array.view(np.uint32)))


def _for_torch(item: Any) -> Any:
    is_array = isinstance(item, np.ndarray | np.generic) or storage.is_sparse(item)
    return for_torch(item) if is_array else item


class Converting:
    """Converts operands, and then gives sparse results the formats that they would have had.

    An operand's conversion is kept for as long as later calls bring the same bytes. A conversion
    must never show, so `source` gets the calls where it might.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        formats: Mapping[Path, ir.Format],
        results: Sequence[ir.Format],
        source: Callable[..., Any],
        convertible: Container[Path],  # at worst, converting these puts a NaN in a result
    ) -> None:
        self.__wrapped__, self._formats, self._results = function, formats, results
        self._source, self._convertible = source, convertible
        self._kept: dict[Path, tuple[object, list[bytes], storage.SparseTensor]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        given, lent, pads = args, False, False
        for path, format in self._formats.items():
            lent |= is_tensor(operand := _item(given, path))
            operand = storage.borrowed(operand)
            if storage.is_sparse(operand) and (seen := storage.view(operand)).format != format:
                if path not in self._convertible:
                    return self._source(*given, **kwargs)
                pads |= is_padded(format)
                try:
                    args = with_item(args, path, self._converted(path, operand, seen))
                except (ir.ArgumentError, ir.LimitError):  # the format can't hold this one
                    return self._source(*given, **kwargs)
        if pads and kwargs.get("out") is not None:  # it may overlap an argument
            return self._source(*given, **kwargs)
        returned = self.__wrapped__(*args, **kwargs)
        if pads and _has_nan(returned):
            return self._source(*given, **kwargs)
        if args is not given and self._results:
            returned = self._restored(returned, map_items(storage.borrowed, given))
        return map_items(_for_torch, returned) if lent else returned

    def _converted(self, path: Path, operand: Any, seen: storage.SparseView) -> Any:
        # The structure of a SparseTensor can't change, and it is equal only to itself.
        fixed = type(operand) is storage.SparseTensor
        kind = operand if fixed else (seen.shape, seen.dtype, seen.format)
        arrays = [array.view(np.uint8) for array in seen.arrays[-1 if fixed else 0 :]]
        was, copies, converted = self._kept.get(path, (None, [], None))
        if was != kind or not all(map(_holds, copies, arrays)):
            converted = storage.convert(operand, self._formats[path])
            self._kept[path] = kind, [array.tobytes() for array in arrays], converted
        return converted

    def _restored(self, returned: Any, given: Any) -> Any:
        found, (_, like) = list(sparse_items(returned)), next(sparse_items(given))
        if len(found) != len(self._results):  # some are the arguments themselves
            return returned
        for (path, result), format in zip(found, self._results, strict=True):
            if layout(storage.view(result).format) != layout(format):
                result = einsum("...->...", result, format=format)
            if isinstance(result, storage.SparseTensor):
                returned = with_item(returned, path, storage.in_family(result, like))
        return returned

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self._formats, self._results, self._source, self._convertible
        return Converting, (self.__wrapped__, *parts)
