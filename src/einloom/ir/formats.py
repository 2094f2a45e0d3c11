"""Storage formats, described level by level."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import index
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from einloom.ir.dtypes import DTYPES, DType
from einloom.ir.errors import ArgumentError
from einloom.ir.records import record

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from einloom.ir.exprs import Expr


Index = TypeVar("Index", int, "Expr", "NDArray[np.int64]")


class LevelKind(NamedTuple):
    """What a kind of level can do. Passes ask this, and never for the kind's name."""

    letter: str  # in a format's short label
    is_full: bool = False  # every coordinate is there, so a position is found by arithmetic
    has_positions: bool = False  # an array says where each parent's children are
    has_coordinates: bool = False
    is_only_child: bool = False  # a node has its parent's position, so the parent repeats
    is_leading: bool = False  # only its own kind may be above it
    is_skewed: bool = False  # its coordinate is the next level's index less its own
    has_padding: bool = False  # some positions belong to no node, so no level can be below it
    # Those lie among a parent's children, so a loop over positions tests each, and can't merge.
    has_holes: bool = False
    ratio: tuple[int, int] | None = None  # at most n nodes in each group of m coordinates
    layout: str | None = None  # the module of `storage.levels` that knows its arrays


_COMPRESSED = LevelKind("S", has_positions=True, has_coordinates=True)
LEVEL_KINDS = {
    "dense": LevelKind("D", is_full=True),
    "compressed": _COMPRESSED,
    "singleton": LevelKind("1", has_coordinates=True, is_only_child=True),
    "batch": LevelKind("B", is_full=True, is_leading=True),
    "loose_compressed": _COMPRESSED._replace(letter="L", layout="loose"),
    "ell": _COMPRESSED._replace(letter="E", has_padding=True, layout="ell"),
    "diagonal": _COMPRESSED._replace(letter="K", is_skewed=True),
}
LARGEST_GROUP = 128  # of an n:m level
FORMAT_NAMES = ("dense", "csr", "csc", "coo", "dcsr", "dcsc", "csf", "dia", "ell", "2:4")


def level_kind(name: object) -> LevelKind:
    kind = (LEVEL_KINDS.get(name) or _structured(name)) if isinstance(name, str) else None
    if kind is None:
        raise ArgumentError(f"unknown level {name!r}; use {', '.join(LEVEL_KINDS)} or n:m, as 2:4")
    return kind


def _structured(name: str) -> LevelKind | None:
    if not (match := re.fullmatch(r"(0|[1-9][0-9]{0,8}):(0|[1-9][0-9]{0,8})", name)):
        return None
    n, m = map(int, match.groups())
    if not 0 < n <= m <= LARGEST_GROUP:
        raise ArgumentError(f"n:m needs 0 < n <= m <= {LARGEST_GROUP}, unlike {name!r}")
    return LevelKind(
        f"({name})",
        has_coordinates=True,
        has_padding=True,
        has_holes=True,
        ratio=(n, m),
        layout="structured",
    )


# The wide ones are signed so that SciPy's arrays serve as they are.
WIDTH_TYPES: dict[int, DType] = {
    8: DTYPES["uint8"],
    16: DTYPES["uint16"],
    32: DTYPES["int32"],
    64: DTYPES["int64"],
}


@record
class Level:
    """One level of a storage tree, and what it can do.

    The children of position `q` in the level above are at these positions of this one:
    dense, `q * size + coordinate`; compressed, `positions[q]` to `positions[q + 1]`;
    singleton, `q`. Other kinds say in their layout.
    """

    kind: str
    axis: int
    unique: bool = True  # False above a singleton, where a coordinate repeats for each child
    block: int = 1  # the block's extent along `axis`
    interior: bool = False  # holds `index % block`, where other levels hold `index // block`

    @cached_property
    def traits(self) -> LevelKind:
        return level_kind(self.kind)

    @property
    def is_full(self) -> bool:
        return self.traits.is_full

    @property
    def has_positions(self) -> bool:
        return self.traits.has_positions

    @property
    def has_coordinates(self) -> bool:
        return self.traits.has_coordinates

    @property
    def is_only_child(self) -> bool:
        return self.traits.is_only_child


@record(repr=False)
class Format:
    """How a tensor is stored: level `l` is of kind `levels[l]` and holds axis `order[l]`.

    With `block`, the levels hold a grid of dense, row-major blocks of that shape. A width left
    as None becomes 32 bits where that fits, and otherwise 64.
    """

    levels: tuple[str, ...]
    order: tuple[int, ...]
    pos_bits: int | None
    crd_bits: int | None
    block: tuple[int, ...] | None

    def __init__(
        self,
        levels: Sequence[str],
        order: Sequence[int] | None = None,
        *,
        pos_bits: int | None = None,
        crd_bits: int | None = None,
        block: Sequence[int] | None = None,
    ) -> None:
        if isinstance(levels, str):
            raise ArgumentError(f"levels must be a sequence of level kinds, not {levels!r}")
        try:
            vars(self).update(
                levels=tuple(levels),
                order=tuple(range(len(levels)) if order is None else map(index, order)),
                pos_bits=pos_bits,
                crd_bits=crd_bits,
                block=None if block is None else tuple(map(index, block)),
            )
        except TypeError:
            raise ArgumentError(
                "a Format takes a sequence of levels, and sequences of integers as order and block"
            ) from None
        self._check()

    def _check(self) -> None:
        rank = len(self.levels)
        kinds = list(map(level_kind, self.levels))
        for depth, (name, kind) in enumerate(zip(self.levels, kinds, strict=True)):
            if fault := self._misplacement(kind, kinds[:depth], kinds[depth + 1 :]):
                raise ArgumentError(f"{'an' if name[0] == 'e' else 'a'} {name} level must {fault}")
        if sorted(self.order) != list(range(rank)):
            raise ArgumentError(f"order {self.order} is not a permutation of {rank} axes")
        for bits in (self.pos_bits, self.crd_bits):
            if bits not in (None, *WIDTH_TYPES):
                raise ArgumentError(f"a width of {bits!r} bits is not one of 8, 16, 32 and 64")
        if self.block is not None and (len(self.block) != rank or min(self.block, default=1) < 1):
            raise ArgumentError(f"block {self.block} must give {rank} positive extents")

    def _misplacement(self, kind: LevelKind, above: list[LevelKind], below: list[LevelKind]) -> str:
        """The rule that a level breaks by standing between these, if any."""
        if kind.is_only_child and (not above or above[-1].is_full):
            return "follow a compressed or singleton one"
        if kind.is_leading and not all(each.is_leading for each in above):
            return "come before those of other kinds"
        if kind.is_skewed and (above or self.block or below != [LEVEL_KINDS["dense"]]):
            return "be the first of a matrix, above a dense one and without blocks"
        if kind.has_padding and (below or self.block):
            return "be the last, without blocks"
        if kind.ratio and not all(each.is_full for each in above):
            return "have only dense ones above it"
        return ""

    @cached_property
    def tree(self) -> tuple[Level, ...]:
        """Every level from the root down, the interiors of blocks included."""
        block = self.block or (1,) * len(self.levels)
        repeats = (*[level_kind(kind).is_only_child for kind in self.levels[1:]], False)
        grid = tuple(
            Level(kind, axis, not repeated, block[axis])
            for kind, axis, repeated in zip(self.levels, self.order, repeats, strict=False)
        )
        interiors = enumerate(self.block or ())
        return grid + tuple(Level("dense", axis, True, size, True) for axis, size in interiors)

    @property
    def grid(self) -> tuple[Level, ...]:
        """The levels above the blocks, one for each axis."""
        return self.tree[: len(self.levels)]

    @property
    def has_repeats(self) -> bool:
        """Whether some levels make one list of coordinates, as in COO."""
        return not all(level.unique for level in self.tree)

    @property
    def structure(self) -> tuple[tuple[str, int], ...]:
        """The arrays that come before the values: "positions" or "coordinates", and the level."""
        return tuple(
            (name, number)
            for number, level in enumerate(self.tree)
            for name in ["positions"] * level.has_positions
            + ["coordinates"] * level.has_coordinates
        )

    @property
    def pos_type(self) -> DType:
        return WIDTH_TYPES[self.pos_bits or 32]

    @property
    def crd_type(self) -> DType:
        is_grouped = any(level.traits.ratio for level in self.tree)
        return WIDTH_TYPES[8 if is_grouped else self.crd_bits or 32]

    @cached_property
    def is_skewed(self) -> bool:
        return any(level.traits.is_skewed for level in self.tree)

    @cached_property
    def has_layouts(self) -> bool:
        """Whether some level's nodes don't simply follow each other, parent after parent."""
        return any(level.traits.layout for level in self.tree)

    @cached_property
    def has_padding(self) -> bool:
        """Whether some of the values belong to no entry. A diagonal runs off the matrix."""
        return self.is_skewed or any(level.traits.has_padding for level in self.tree)

    def compressed(self) -> Format:
        """The same tree, with the nodes of each level in one run."""
        kinds = ["compressed" if level.traits.layout else level.kind for level in self.grid]
        return replace(self, levels=tuple(kinds))

    def unstructured(self) -> Format:
        """The closest format that suits any pattern."""
        if self.is_skewed:
            return replace(self, levels=("dense", "compressed"))
        return replace(self, levels=(*self.levels[:-1], "compressed")) if self.has_padding else self

    def extents(self, shape: Sequence[Index]) -> tuple[Index | int, ...]:
        """How many coordinates each level can hold."""
        if self.is_skewed:
            return shape[0] + shape[1], shape[self.order[1]]
        return tuple(x.block if x.interior else shape[x.axis] // x.block for x in self.tree)

    def path(self, point: Sequence[Index], shape: Sequence[Index | int]) -> tuple[Index, ...]:
        """An element's coordinate on each level."""
        if self.is_skewed:
            row, column = self.order
            return point[column] - point[row] + shape[row], point[column]
        if self.block is None:
            return tuple(point[axis] for axis in self.order)
        return tuple(
            point[x.axis] % x.block if x.interior else point[x.axis] // x.block for x in self.tree
        )

    def point(self, path: Sequence[Index], shape: Sequence[Index | int]) -> tuple[Index, ...]:
        """The inverse of `path`."""
        rank = len(self.levels)
        along = dict(zip(self.order, path, strict=False))
        if self.is_skewed:
            along[self.order[0]] = path[1] - path[0] + shape[self.order[0]]
        for axis, size in enumerate(self.block or ()):
            along[axis] = along[axis] * size + path[rank + axis]
        return tuple(along[axis] for axis in range(rank))

    def with_widths(self, pos_bits: int, crd_bits: int) -> Format:
        """This format, with the given widths where it has none of its own."""
        return replace(self, pos_bits=self.pos_bits or pos_bits, crd_bits=self.crd_bits or crd_bits)

    @property
    def name(self) -> str | None:
        """The usual name of these levels in this order, if they have one."""
        layouts = _named_layouts(len(self.levels), *self.levels[-1:]).items()
        return next((name for name, layout in layouts if layout == (self.levels, self.order)), None)

    def __repr__(self) -> str:
        parts = [repr(self.levels), repr(self.order)]
        options = {"pos_bits": self.pos_bits, "crd_bits": self.crd_bits, "block": self.block}
        parts += [f"{name}={value}" for name, value in options.items() if value is not None]
        return f"Format({', '.join(parts)})"


def _named_layouts(rank: int, last: str = "") -> dict[str, tuple[tuple[str, ...], tuple[int, ...]]]:
    """With the one that is named after the level `last`, if that is n:m."""
    rows = tuple(range(rank))
    layouts = {"dense": (("dense",) * rank, rows)}
    if rank == 2:
        layouts |= {
            "csr": (("dense", "compressed"), rows),
            "csc": (("dense", "compressed"), (1, 0)),
            "dcsr": (("compressed", "compressed"), rows),
            "dcsc": (("compressed", "compressed"), (1, 0)),
            "dia": (("diagonal", "dense"), rows),
        }
    if rank:
        layouts["coo"] = (("compressed",) + ("singleton",) * (rank - 1), rows)
        layouts["csf"] = (("compressed",) * rank, rows)
        for name in ("ell", last) if _structured(last) else ("ell",):
            layouts[name] = (("dense",) * (rank - 1) + (name,), rows)
    return layouts


def check_format_name(name: object) -> None:
    if not (isinstance(name, str) and (name in FORMAT_NAMES or _structured(name))):
        raise ArgumentError(f"unknown format {name!r}; use a Format or {', '.join(FORMAT_NAMES)}")


def as_format(spec: Format | str, rank: int) -> Format:
    """The format that `spec` names, for a tensor of this rank."""
    if isinstance(spec, Format):
        if len(spec.levels) != rank:
            raise ArgumentError(f"{spec} has {len(spec.levels)} levels, for {rank} dimensions")
        return spec
    check_format_name(spec)
    layouts = _named_layouts(rank, spec)
    if spec not in layouts:
        raise ArgumentError(f"format {spec!r} can't hold a tensor of {rank} dimensions")
    return Format(*layouts[spec])


def is_one_list(format: Format) -> bool:
    """Whether one array of positions divides one list of entries, as in CSR or COO."""
    lists = sum(level.has_positions for level in format.tree)
    return lists == 1 and not format.tree[-1].is_full and not format.has_layouts
