"""The host's steps on sparse tensors. They move entries about, and do no arithmetic on them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from einloom import ir, storage
from einloom.frontends.mlir.syntax import Encoding
from einloom.storage import SparseView
from einloom.storage.entries import Entries, nonzero_entries, stored_entries
from einloom.storage.files import read_content, stored_as
from einloom.storage.layout import Array

Size = TypeVar("Size", int, ir.Expr)


def checked(tensor: Any) -> SparseView:
    """Canonical storage, which is the tensor's own wherever that is in order."""
    view = storage.view(tensor)
    if view.trusted:
        return view
    copy = storage.view(storage.canonical(tensor))
    return view if all(map(np.array_equal, view.arrays[:-1], copy.arrays[:-1])) else copy


def level_sizes(encoding: Encoding, shape: Sequence[Size]) -> list[Size | int]:
    block = encoding.format.block or (1,) * len(shape)
    grid: list[Size | int] = [shape[axis] // block[axis] for axis in encoding.format.order]
    return grid + [block[axis] for axis in encoding.interior]


def _block_order(encoding: Encoding) -> list[int]:
    rank = len(encoding.format.levels)
    return [*encoding.interior, *[axis for axis in range(rank) if axis not in encoding.interior]]


def values(encoding: Encoding, view: SparseView) -> Array:
    """In the encoding's order. Blocks are stored row by row, whatever that is."""
    if list(encoding.interior) == sorted(encoding.interior):
        return view.arrays[-1]
    blocks = view.arrays[-1].reshape(-1, *encoding.format.block or ())
    return blocks.transpose(0, *[axis + 1 for axis in _block_order(encoding)]).ravel()


def values_of(encoding: Encoding, tensor: Any) -> list[Array]:
    return [values(encoding, checked(tensor))]


def level_array(part: str, level: int, dtype: ir.DType, tensor: Any) -> list[Array]:
    array = getattr(list(checked(tensor).levels())[level], part)
    return [np.empty(0, dtype.numpy) if array is None else array.astype(dtype.numpy)]


def tail_start(format: ir.Format) -> int:
    """Where a trailing list of coordinates starts. MLIR passes that as one array of points."""
    start = len(format.levels) - 1
    while format.tree[start].is_only_child:
        start -= 1
    return start if start < len(format.levels) - 1 else len(format.levels)


def array_ranks(format: ir.Format) -> list[int]:
    """Of the arrays that `assemble` takes before the values."""
    tail = tail_start(format)
    counts = [level.has_positions + level.has_coordinates for level in format.tree[:tail]]
    return [1] * sum(counts) + [1, 2] * (tail < len(format.levels))


def passed_arrays(encoding: Encoding, view: SparseView) -> list[Array]:
    arrays = list(view.arrays[:-1])
    if count := len(view.shape) - tail_start(view.format):
        arrays[-count:] = [np.stack(arrays[-count:], axis=1)]
    return [*arrays, values(encoding, view)]


def assemble(encoding: Encoding, like: ir.Tensor, *arrays: Array) -> list[Any]:
    """The arrays may be longer than they need to be."""
    format, shape = like.format, tuple(ir.constant(size) or 0 for size in like.shape)
    assert format is not None
    *levels, data = [row for array in arrays for row in np.atleast_2d(array.T)]
    if len(levels) != len(format.structure):
        raise ir.ArgumentError("the points don't have one coordinate for each singleton level")
    # Signless integers are read as unsigned ones.
    levels = [array.astype(f"uint{8 * array.itemsize}").astype(np.int64) for array in levels]
    if format.block and list(encoding.interior) != sorted(encoding.interior):
        order, size = _block_order(encoding), int(np.prod(format.block))
        blocks = data[: len(data) // size * size].reshape(-1, *[format.block[a] for a in order])
        data = blocks.transpose(0, *np.argsort(order) + 1).ravel()
    given = SparseView(shape, like.dtype, format, (*levels, data), False)
    return [stored_as(stored_entries(_without_spare_positions(given)), format)]


def _without_spare_positions(view: SparseView) -> SparseView:
    parents, arrays = 1, []
    for _, extent, positions, coordinates in view.levels():
        if positions is not None:
            arrays.append(positions[: parents + 1])
            parents = int(arrays[-1][-1]) if len(positions) else 0
        if coordinates is None:
            parents *= extent
        else:
            arrays.append(coordinates)
    return replace(view, arrays=(*arrays, view.arrays[-1]))


def disassemble(encoding: Encoding, tensor: Any, *buffers: Array) -> list[Array]:
    """Copies of the buffers that start with the tensor's arrays, and then how much of each is."""
    view = checked(tensor)
    arrays = passed_arrays(encoding, view)
    filled = [buffer.copy() for buffer in buffers]
    for buffer, array in zip(filled, arrays, strict=True):
        if len(buffer) < len(array) or buffer.shape[1:] != array.shape[1:]:
            raise ir.ArgumentError(f"a buffer of shape {buffer.shape} can't hold {array.shape}")
        buffer[: len(array)] = array
    return [*filled, *[np.array(array.size, np.int64) for array in arrays]]


def entries(encoding: Encoding | None, tensor: Any) -> list[Array]:
    """The points, one to a row, and the values, in the order of storage."""
    _, coordinates, data = stored_entries(checked(tensor))
    points = np.stack(coordinates, axis=1).astype(np.int64)
    if encoding and encoding.interior:
        view = checked(tensor)
        places = SparseView(view.shape, ir.INDEX, view.format, (np.arange(len(data)),), True)
        order = values(encoding, places)
        points, data = points[order], data[order]
    return [points, data]


def insert(tensor: Any, value: Any, *point: int) -> list[Any]:
    view = checked(tensor)
    shape, coordinates, data = stored_entries(view)
    others = np.any([axis != at for axis, at in zip(coordinates, point, strict=True)], axis=0)
    grown = tuple(np.append(axis[others], at) for axis, at in zip(coordinates, point, strict=True))
    return [stored_as(Entries(shape, grown, np.append(data[others], value)), view.format)]


def reinterpret(source: Encoding, like: ir.Tensor, target: Encoding, tensor: Any) -> list[Any]:
    """The same levels, read through another map."""
    view = checked(tensor)
    sizes, shape = level_sizes(source, view.shape), [1] * like.rank
    for axis, size in zip((*target.format.order, *target.interior), sizes, strict=True):
        shape[axis] *= size
    static = ir.Tensor(like.name, like.dtype, tuple(map(ir.as_index, shape)), like.format)
    return assemble(target, static, *passed_arrays(source, view))


def read(variable: str, like: ir.Tensor) -> list[Any]:
    if not (path := os.environ.get(variable)):
        raise ir.ArgumentError(f"the environment variable {variable} must name a tensor file")
    content = read_content(path)
    shape, coordinates, data = content if isinstance(content, Entries) else nonzero_entries(content)
    wanted = [size.value if isinstance(size, ir.Const) else "?" for size in like.shape]
    if len(shape) != like.rank or any(
        n not in ("?", size) for n, size in zip(wanted, shape, strict=True)
    ):
        needed = "x".join(map(str, wanted))
        raise ir.ArgumentError(f"{path} has the shape {shape}, where {needed} is needed")
    if data.dtype.kind == "c" and like.dtype.kind != "complex":
        raise ir.ArgumentError(f"{path} holds complex numbers, where {like.dtype} is needed")
    found = Entries(shape, coordinates, data.astype(like.dtype.numpy))
    return [stored_as(found, like.format or "dense")]
