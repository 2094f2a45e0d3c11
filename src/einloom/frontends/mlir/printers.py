"""Prints as MLIR's runner libraries do, to the character, so that FileCheck lines hold."""

import math
from typing import Any

import numpy as np

from einloom.frontends.mlir import sparse_arrays
from einloom.frontends.mlir.syntax import Encoding, listed
from einloom.storage.entries import stored_places
from einloom.storage.layout import Array, SparseView


def _number(value: Any) -> str:
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    value = float(value)
    return "-" * (math.isnan(value) and bool(np.signbit(value))) + f"{value:g}"


def _vector(value: Any) -> str:
    if np.ndim(value) == 0 and not np.iscomplexobj(value):
        return _number(value)
    parts = listed(
        [_vector(each) for each in (value if np.ndim(value) else (value.real, value.imag))]
    )
    return f"( {parts} )" if parts else "( )"


def print_text(text: str) -> None:
    print(text, end="")


def print_value(end: str, value: Any) -> None:
    is_single = isinstance(value, np.ndarray) and value.ndim == 0
    print(_vector(value[None] if is_single else value), end=end)


def _nested_rows(array: Any, rank: int) -> str:
    if np.ndim(array) == 0:
        is_complex = np.iscomplexobj(array)
        return f"({_number(array.real)},{_number(array.imag)})" if is_complex else _number(array)
    between = ", " + "\n" * (array.ndim > 1) + " " * (rank - array.ndim + 1)
    return f"[{between.join(_nested_rows(row, rank) for row in array)}]"


def print_memref(title: str, with_data: bool, array: Array, offset: int, *strides: int) -> None:
    layout = f"offset = {offset} sizes = [{listed(array.shape)}] strides = [{listed(strides)}]"
    header = f"{title} base@ = {array.ctypes.data:#x} rank = {array.ndim} {layout}"
    data = _nested_rows(array if array.ndim else array[None], array.ndim) if with_data else ""
    print(f"{header} data = \n{data}" if with_data else header)


def print_sparse(encoding: Encoding, tensor: Any) -> None:
    view = sparse_arrays.checked(tensor)
    names = _printed_arrays(encoding, view)
    arrays = sparse_arrays.by_batches(
        encoding, view, lambda one: [*_printed_arrays(encoding, one).values()]
    )
    print(
        "---- Sparse Tensor ----",
        f"nse = {arrays[-1].shape[-1]}",
        f"dim = {_vector(view.shape)}",
        f"lvl = {_vector(sparse_arrays.level_sizes(encoding, view.shape))}",
        *(f"{name} : {_rows(array)}" for name, array in zip(names, arrays, strict=True)),
        "----",
        sep="\n",
    )


def _rows(array: Array) -> str:
    return _vector(array) if array.ndim == 1 else f"( {''.join(map(_rows, array))} )"


def _printed_arrays(encoding: Encoding, view: SparseView) -> dict[str, Array]:
    levels, found = sparse_arrays.level_arrays(encoding, view), dict[str, Array]()
    tail = len(view.shape) if encoding.apart else sparse_arrays.tail_start(view.format)
    entries = stored_places(view) if encoding.group else slice(None)
    for number, level in enumerate(levels[: tail + 1]):
        positions, coordinates = level.values()
        if number == tail < len(view.shape):
            coordinates = sparse_arrays.passed_arrays(encoding, view)[-2].ravel()
        if positions is not None:
            has_pairs = view.format.tree[number].traits.layout is not None  # and then one to spare
            found[f"pos[{number}]"] = (
                np.append(positions, positions[-1:]) if has_pairs else positions
            )
        if coordinates is not None:
            found[f"crd[{number}]"] = coordinates[entries]
    return found | {"values": sparse_arrays.values(encoding, view)[entries]}
