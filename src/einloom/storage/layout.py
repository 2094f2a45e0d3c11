"""A sparse tensor as kernels see it: a format and a flat list of arrays."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from einloom.ir import DType, Format, Level

Array = NDArray[Any]
Shape = tuple[int, ...]


class LevelArrays(NamedTuple):
    level: Level
    extent: int
    positions: Array | None
    coordinates: Array | None


@dataclass(slots=True, eq=False)
class SparseView:
    shape: Shape
    dtype: DType
    format: Format  # with concrete widths
    # For each level its positions and its coordinates, if it has them; then the values. All are
    # one-dimensional, contiguous and aligned.
    arrays: tuple[Array, ...]
    trusted: bool  # known to be in range, sorted and free of duplicates

    def levels(self) -> Iterator[LevelArrays]:
        arrays = iter(self.arrays)
        for level, extent in zip(self.format.tree, self.format.extents(self.shape), strict=True):
            positions = next(arrays) if level.has_positions else None
            coordinates = next(arrays) if level.has_coordinates else None
            yield LevelArrays(level, extent, positions, coordinates)

    @property
    def level_sizes(self) -> tuple[int, ...]:
        """The number of nodes on each level, counting any room that SciPy keeps spare."""
        sizes = [1]
        for _, extent, _, coordinates in self.levels():
            sizes.append(sizes[-1] * extent if coordinates is None else len(coordinates))
        return tuple(sizes[1:])


def format_text(format: Format) -> str:
    """The format as a user would most simply write it."""
    usual = format.block is None and {format.pos_bits, format.crd_bits} <= {None, 32}
    return repr(format.name if format.name and usual else format)
