"""The host's steps on sparse tensors. They move entries about, and do no arithmetic on them."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from einloom import ir, storage
from einloom.frontends.mlir.syntax import Encoding
from einloom.ir.formats import LARGEST_GROUP
from einloom.storage import SparseView
from einloom.storage.entries import Entries, nonzero_entries, stored_entries
from einloom.storage.files import read_content, stored_as
from einloom.storage.layout import Array, Shape
from einloom.storage.levels import layout_of
from einloom.storage.packing import pack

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
    if encoding.group:
        grid[-1:] = grid[-1] // encoding.group, encoding.group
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


def by_batches(
    encoding: Encoding, view: SparseView, arrays_of: Callable[[SparseView], list[Array]]
) -> list[Array]:
    """MLIR keeps each batch's arrays in a row of their own. Shorter ones end in zeros here."""
    if not encoding.batches:
        return arrays_of(view)
    shape, point, data = stored_entries(view)
    axes = view.format.order[: encoding.batches]
    counts = [shape[axis] for axis in axes]
    single = tuple(1 if axis in axes else size for axis, size in enumerate(shape))

    def batch(at: tuple[int, ...]) -> list[Array]:
        own = np.all([point[axis] == n for axis, n in zip(axes, at, strict=True)], axis=0)
        within = tuple(index[own] * (axis not in axes) for axis, index in enumerate(point))
        return arrays_of(pack(Entries(single, within, data[own]), view.format))

    stacked = []
    for rows in zip(*map(batch, list(np.ndindex(*counts)) or [(0,) * len(axes)]), strict=True):
        array = np.zeros((len(rows), max(map(len, rows)), *rows[0].shape[1:]), rows[0].dtype)
        for target, row in zip(array, rows, strict=True):
            target[: len(row)] = row
        stacked.append(array[: math.prod(counts)].reshape(*counts, *array.shape[1:]))
    return stacked


def values_of(encoding: Encoding, tensor: Any) -> list[Array]:
    """The tensor's own memory, so that a write reaches it."""
    view = checked(tensor)
    own = values(encoding, view)
    if not encoding.batches:
        return [own]
    (rows,) = by_batches(encoding, view, lambda one: [values(encoding, one)])
    if rows.size != own.size:
        raise ir.ArgumentError("the batches have different numbers of entries, so no one array")
    return [own.reshape(rows.shape)]


def level_arrays(encoding: Encoding, view: SparseView) -> list[dict[str, Array | None]]:
    """The positions and coordinates on each of MLIR's levels. A hole is a stored zero there."""
    found = [{"positions": x.positions, "coordinates": x.coordinates} for x in view.levels()]
    if encoding.group:
        found[-1]["coordinates"] = view.arrays[-2] % LARGEST_GROUP
        found.insert(-1, dict.fromkeys(found[-1]))
    return found


def level_array(
    encoding: Encoding, part: str, level: int, dtype: ir.DType, tensor: Any
) -> list[Array]:
    def of_one(view: SparseView) -> list[Array]:
        array = level_arrays(encoding, view)[level][part]
        return [np.empty(0, dtype.numpy) if array is None else array.astype(dtype.numpy)]

    return by_batches(encoding, checked(tensor), of_one)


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
    levels = level_arrays(encoding, view)
    arrays = [array for level in levels for array in level.values() if array is not None]
    if count := len(view.shape) - tail_start(view.format):
        arrays[-count:] = [np.stack(arrays[-count:], axis=1)]
    return [*arrays, values(encoding, view)]


def assemble(encoding: Encoding, like: ir.Tensor, *arrays: Array) -> list[Any]:
    """The arrays may be longer than they need to be."""
    format, shape = like.format, tuple(ir.constant(size) or 0 for size in like.shape)
    assert format is not None
    axes = format.order[: encoding.batches]
    counts = tuple(shape[axis] for axis in axes)
    if any(array.shape[: len(axes)] != counts for array in arrays):
        raise ir.ArgumentError(f"each array must start with the batches' shape {counts}")
    single = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    points = [np.zeros((len(shape), 0), np.int64)]
    data = [np.zeros(0, like.dtype.numpy)]
    for at in np.ndindex(*counts):
        _, point, own = _given(encoding, format, single, [array[at] for array in arrays])
        points.append(np.array(point, np.int64))
        points[-1][list(axes)] = np.reshape(at, (-1, 1))
        data.append(own)
    return [stored_as(Entries(shape, tuple(np.hstack(points)), np.concatenate(data)), format)]


def _given(encoding: Encoding, format: ir.Format, shape: Shape, arrays: list[Array]) -> Entries:
    *levels, data = [row for array in arrays for row in np.atleast_2d(array.T)]
    if len(levels) != len(format.structure):
        raise ir.ArgumentError("the points don't have one coordinate for each singleton level")
    # Signless integers are read as unsigned ones.
    levels = [array.astype(f"uint{8 * array.itemsize}").astype(np.int64) for array in levels]
    if format.block and list(encoding.interior) != sorted(encoding.interior):
        order, size = _block_order(encoding), int(np.prod(format.block))
        blocks = data[: len(data) // size * size].reshape(-1, *[format.block[a] for a in order])
        data = blocks.transpose(0, *np.argsort(order) + 1).ravel()
    given = SparseView(shape, ir.dtype(data.dtype), format, (*levels, data), False)
    return stored_entries(_without_spare_positions(given))


def _without_spare_positions(view: SparseView) -> SparseView:
    parents, arrays = 1, []
    for level, extent, positions, coordinates in view.levels():
        if layout_of(level) and coordinates is not None:
            arrays += [] if positions is None else [positions]
            parents = len(coordinates)
        elif positions is not None:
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
    arrays = by_batches(encoding, view, partial(passed_arrays, encoding))
    filled = [buffer.copy() for buffer in buffers]
    for buffer, array in zip(filled, arrays, strict=True):
        part = buffer[(slice(None),) * encoding.batches + (slice(array.shape[encoding.batches]),)]
        if part.shape != array.shape:
            raise ir.ArgumentError(f"a buffer of shape {buffer.shape} can't hold {array.shape}")
        part[...] = array
    lengths = (math.prod(array.shape[encoding.batches :]) for array in arrays)
    return [*filled, *[np.array(length, np.int64) for length in lengths]]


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
    return assemble(target, static, *by_batches(source, view, partial(passed_arrays, source)))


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
