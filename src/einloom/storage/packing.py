"""From a list of entries to any format: sort, sum duplicates, then build each level in turn."""

from dataclasses import replace

import numpy as np

from einloom.ir import ArgumentError, DType, Format, dtype
from einloom.storage.entries import Entries, stored_entries
from einloom.storage.layout import Array, LevelArrays, SparseView, format_text
from einloom.storage.levels import layout_of
from einloom.storage.memory import zeros

_INT32_MAX = 2**31 - 1


def pack(entries: Entries, format: Format) -> SparseView:
    """Canonical storage in new arrays."""
    if format.has_layouts:
        return _spread(pack(entries, _before_spreading(format)), format)
    shape, value_type = entries.shape, dtype(entries.values.dtype)
    if format.block and any(size % block for size, block in zip(shape, format.block, strict=True)):
        raise ArgumentError(f"blocks of {format.block} don't divide the shape {shape}")
    extents = list(format.extents(shape))
    if format.is_skewed and extents[0] >> 63:
        raise ArgumentError(f"the diagonals of shape {shape} can't be numbered in 64 bits")
    paths, values = _sorted_and_summed(_paths(entries, format), extents, entries.values)
    listed = [n for n, level in zip(extents, format.tree, strict=True) if level.has_coordinates]
    format = format.with_widths(_bits_for(len(values)), _bits_for(max(listed, default=0) - 1))
    purpose = f"format {format_text(format)} for shape {shape}"

    arrays = []
    nodes = 1  # on the level above
    at = np.zeros(len(values), np.int64)  # each entry's position on the level above
    for depth, level in enumerate(format.tree):
        if level.is_full:
            at = paths[depth] if nodes == 1 else at * np.int64(extents[depth]) + paths[depth]
            nodes *= extents[depth]
        elif level.has_positions:
            # A compressed level and the singletons below it share their positions.
            end = next(d for d in range(depth, len(paths)) if format.tree[d].unique) + 1
            parents, run = at, paths[depth:end]
            if end < len(paths):
                opens = _differs_from_previous([at, *run])
                parents, run = at[opens], [path[opens] for path in run]
                at = np.cumsum(opens) - 1
            arrays.append(_positions(parents, nodes, format.pos_type, purpose))
            arrays += [_narrowed(path, format.crd_type) for path in run]
            nodes = len(parents)
    if nodes != len(values):  # dense levels at the bottom are padded with zeros
        padded = zeros((nodes,), value_type.numpy, purpose)
        padded[at] = values
        values = padded
    arrays.append(values.astype(value_type.numpy, copy=values is entries.values))
    return SparseView(shape, value_type, format, tuple(arrays), trusted=True)


def _before_spreading(format: Format) -> Format:
    """Padded levels count from their parent or their group, so their widths come later."""
    compressed = format.compressed()
    is_grouped = any(level.traits.ratio for level in format.tree)
    return replace(compressed, pos_bits=None, crd_bits=None) if is_grouped else compressed


def _spread(packed: SparseView, format: Format) -> SparseView:
    """Gives each level its own layout, in place of a compressed one."""
    from einloom.storage.levels.layout import Crowded

    format = format.with_widths(packed.format.pos_type.bits, packed.format.crd_type.bits)
    purpose = f"format {format_text(format)} for shape {packed.shape}"
    arrays: list[Array | None] = []
    values = packed.arrays[-1]
    for level, (_, extent, positions, coordinates) in zip(
        format.tree, packed.levels(), strict=True
    ):
        if layout := layout_of(level):
            compressed = LevelArrays(level, extent, positions, coordinates)
            try:
                positions, coordinates, places = layout.spread(compressed, purpose)
            except Crowded as crowd:
                at = [str(axis[crowd.node]) for axis in stored_entries(packed).coordinates]
                at[level.axis] = f"{crowd.stretch.start}:{crowd.stretch.stop}"
                raise ArgumentError(
                    f"format {format_text(format)} holds {layout.rule}, "
                    f"but there are {crowd.count} at [{', '.join(at)}]"
                ) from None
            if places is not None:
                values = zeros(coordinates.shape, values.dtype, purpose)
                values[places] = packed.arrays[-1]
        arrays += [positions, coordinates]
    structure = (array for array in arrays if array is not None)
    return replace(packed, format=format, arrays=(*structure, values))


def _bits_for(largest: int) -> int:
    return 32 if largest <= _INT32_MAX else 64


def _paths(entries: Entries, format: Format) -> list[Array]:
    """The entries' coordinates on each level."""
    point = entries.coordinates
    if format.block or format.is_skewed:
        point = tuple(index.astype(np.int64, copy=False) for index in point)
    return list(format.path(point, entries.shape))


def _differs_from_previous(keys: list[Array]) -> Array:
    differs = np.zeros(len(keys[0]), bool)
    differs[:1] = True
    for key in keys:
        differs[1:] |= key[1:] != key[:-1]
    return differs


def _is_sorted(keys: list[Array]) -> bool:
    tied: Array | bool = True
    for key in keys:
        if (tied & (key[1:] < key[:-1])).any():
            return False
        tied = tied & (key[1:] == key[:-1])
    return True


def _sorted_and_summed(
    paths: list[Array], extents: list[int], values: Array
) -> tuple[list[Array], Array]:
    if not paths:
        return paths, values
    if not _is_sorted(paths):
        paths, order = _sorted(paths, extents)
        values = values.take(order)
    firsts = _differs_from_previous(paths)
    if firsts.all():
        return paths, values
    starts, repeats = np.flatnonzero(firsts), np.flatnonzero(~firsts)
    sums = values.take(starts)
    with np.errstate(all="ignore"):
        np.add.at(sums, repeats - np.arange(1, len(repeats) + 1), values.take(repeats))
    return [path.take(starts) for path in paths], sums


def _sorted(paths: list[Array], extents: list[int]) -> tuple[list[Array], Array]:
    """The paths in order, and the stable permutation that puts them so."""
    count = len(paths[0])
    widths = [(extent - 1).bit_length() for extent in (*extents, count)]
    if sum(widths) > 63:
        order = np.lexsort(paths[::-1])
        return [path.take(order) for path in paths], order
    # Sorting words that hold both a path and its entry's number is several times as fast.
    words = paths[0].astype(np.int64)
    for field, width in zip([*paths[1:], np.arange(count)], widths[1:], strict=True):
        words <<= width
        words |= field
    words.sort()
    fields = []
    for width in widths[:0:-1]:
        fields.append(words & ((1 << width) - 1))
        words >>= width
    return [words, *fields[:0:-1]], fields[0]


def _positions(parents: Array, count: int, type: DType, purpose: str) -> Array:
    """Where the children of each of `count` nodes start, given each child's parent in order."""
    if len(parents) > type.limits[1]:
        raise ArgumentError(
            f"position {len(parents)} doesn't fit in {type.bits} bits; use a larger pos_bits"
        )
    positions = zeros((count + 1,), type.numpy, purpose)
    if len(parents):
        lasts = np.append(np.flatnonzero(parents[1:] != parents[:-1]), len(parents) - 1)
        positions[1:][parents[lasts]] = lasts + 1
        np.maximum.accumulate(positions, out=positions)
    return positions


def _narrowed(coordinates: Array, type: DType) -> Array:
    largest = int(coordinates.max(initial=0))
    if largest > type.limits[1]:
        raise ArgumentError(
            f"coordinate {largest} doesn't fit in {type.bits} bits; use a larger crd_bits"
        )
    return coordinates.astype(type.numpy)
