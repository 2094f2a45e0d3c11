"""Storage formats, described level by level."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import index
from typing import NamedTuple

from einloom.ir.dtypes import DTYPES, DType
from einloom.ir.errors import ArgumentError


class LevelKind(NamedTuple):
    """What a kind of level can do. Passes ask this, and never for the kind's name."""

    letter: str  # in a format's short label
    is_full: bool = False  # every coordinate is there, so a position is found by arithmetic
    has_positions: bool = False  # an array says where each parent's children start
    has_coordinates: bool = False
    is_only_child: bool = False  # a node has its parent's position, so the parent repeats


LEVEL_KINDS = {
    "dense": LevelKind("D", is_full=True),
    "compressed": LevelKind("S", has_positions=True, has_coordinates=True),
    "singleton": LevelKind("1", has_coordinates=True, is_only_child=True),
}
FORMAT_NAMES = ("dense", "csr", "csc", "coo", "dcsr", "dcsc", "csf")

# The wide ones are signed so that SciPy's arrays serve as they are.
WIDTH_TYPES: dict[int, DType] = {
    8: DTYPES["uint8"],
    16: DTYPES["uint16"],
    32: DTYPES["int32"],
    64: DTYPES["int64"],
}


@dataclass(frozen=True)
class Level:
    """One level of a storage tree, and what it can do.

    The children of position `q` in the level above are at these positions of this one:
    dense, `q * size + coordinate`; compressed, `positions[q]` to `positions[q + 1]`;
    singleton, `q`.
    """

    kind: str
    axis: int
    unique: bool = True  # False above a singleton, where a coordinate repeats for each child
    block: int = 1  # the block's extent along `axis`
    interior: bool = False  # holds `index % block`, where other levels hold `index // block`

    @property
    def is_full(self) -> bool:
        return LEVEL_KINDS[self.kind].is_full

    @property
    def has_positions(self) -> bool:
        return LEVEL_KINDS[self.kind].has_positions

    @property
    def has_coordinates(self) -> bool:
        return LEVEL_KINDS[self.kind].has_coordinates

    @property
    def is_only_child(self) -> bool:
        return LEVEL_KINDS[self.kind].is_only_child


@dataclass(frozen=True, init=False, repr=False)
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
        for above, kind in zip((None, *self.levels), self.levels, strict=False):
            if not isinstance(kind, str) or kind not in LEVEL_KINDS:
                raise ArgumentError(f"unknown level {kind!r}; use {', '.join(LEVEL_KINDS)}")
            if LEVEL_KINDS[kind].is_only_child and (not above or LEVEL_KINDS[above].is_full):
                raise ArgumentError(f"a {kind} level must follow a compressed or singleton one")
        if sorted(self.order) != list(range(rank)):
            raise ArgumentError(f"order {self.order} is not a permutation of {rank} axes")
        for bits in (self.pos_bits, self.crd_bits):
            if bits not in (None, *WIDTH_TYPES):
                raise ArgumentError(f"a width of {bits!r} bits is not one of 8, 16, 32 and 64")
        if self.block is not None and (len(self.block) != rank or min(self.block, default=1) < 1):
            raise ArgumentError(f"block {self.block} must give {rank} positive extents")

    @cached_property
    def tree(self) -> tuple[Level, ...]:
        """Every level from the root down, the interiors of blocks included."""
        block = self.block or (1,) * len(self.levels)
        repeats = (*[LEVEL_KINDS[kind].is_only_child for kind in self.levels[1:]], False)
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
        return WIDTH_TYPES[self.crd_bits or 32]

    def with_widths(self, pos_bits: int, crd_bits: int) -> "Format":
        """This format, with the given widths where it has none of its own."""
        return replace(self, pos_bits=self.pos_bits or pos_bits, crd_bits=self.crd_bits or crd_bits)

    @property
    def name(self) -> str | None:
        """The usual name of these levels in this order, if they have one."""
        layouts = _named_layouts(len(self.levels)).items()
        return next((name for name, layout in layouts if layout == (self.levels, self.order)), None)

    def __repr__(self) -> str:
        parts = [repr(self.levels), repr(self.order)]
        options = {"pos_bits": self.pos_bits, "crd_bits": self.crd_bits, "block": self.block}
        parts += [f"{name}={value}" for name, value in options.items() if value is not None]
        return f"Format({', '.join(parts)})"


def _named_layouts(rank: int) -> dict[str, tuple[tuple[str, ...], tuple[int, ...]]]:
    rows = tuple(range(rank))
    layouts = {"dense": (("dense",) * rank, rows)}
    if rank == 2:
        layouts |= {
            "csr": (("dense", "compressed"), rows),
            "csc": (("dense", "compressed"), (1, 0)),
            "dcsr": (("compressed", "compressed"), rows),
            "dcsc": (("compressed", "compressed"), (1, 0)),
        }
    if rank:
        layouts["coo"] = (("compressed",) + ("singleton",) * (rank - 1), rows)
        layouts["csf"] = (("compressed",) * rank, rows)
    return layouts


def as_format(spec: Format | str, rank: int) -> Format:
    """The format that `spec` names, for a tensor of this rank."""
    if isinstance(spec, Format):
        if len(spec.levels) != rank:
            raise ArgumentError(f"{spec} has {len(spec.levels)} levels, for {rank} dimensions")
        return spec
    if spec not in FORMAT_NAMES:
        raise ArgumentError(f"unknown format {spec!r}; use a Format or {', '.join(FORMAT_NAMES)}")
    layouts = _named_layouts(rank)
    if spec not in layouts:
        raise ArgumentError(f"format {spec!r} can't hold a tensor of {rank} dimensions")
    return Format(*layouts[spec])


def is_one_list(format: Format) -> bool:
    """Whether one array of positions divides one list of entries, as in CSR or COO."""
    return sum(level.has_positions for level in format.tree) == 1 and not format.tree[-1].is_full
