"""What a kind of level has to say about its arrays, to NumPy and to kernels.

Entries are always put in order on a compressed level first, and then spread out from there.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from einloom import ir
from einloom.ir.code import Code, widen
from einloom.ir.records import record
from einloom.storage.layout import Array, LevelArrays


class Slots(NamedTuple):
    """The children of parent `q` are among the positions from `starts[q]` up to `stops[q]`."""

    starts: Array
    stops: Array
    coordinates: Array
    filled: Array | None = None  # False at a hole


class Spread(NamedTuple):
    positions: Array | None
    coordinates: Array
    places: Array | None = None  # the new position of each node, if they have moved


class Crowded(Exception):
    """More nodes lie in a stretch of coordinates than the level has room for."""

    def __init__(self, node: int, stretch: range, count: int) -> None:
        self.node, self.stretch, self.count = node, stretch, count


@record
class LevelTensors:
    """A level as a kernel has it."""

    parents: ir.Expr
    extent: ir.Expr
    coordinates: ir.Tensor
    given_positions: ir.Tensor | None = None

    @property
    def positions(self) -> ir.Tensor:
        assert self.given_positions is not None
        return self.given_positions

    def position(self, at: ir.Expr | int) -> ir.Expr:
        return widen(self.positions[at])


Move = Callable[[ir.Expr, ir.Expr], None]  # writes what takes a value to its new position


@record
class Layout(ABC):
    level: ir.Level

    @abstractmethod
    def describe(self, number: int) -> str:
        """Where the children of node p are, for a C header."""

    @property
    def rule(self) -> str:
        """What a tensor must be like to fit, if not all do."""
        return ""

    # In NumPy

    @abstractmethod
    def spread(self, compressed: LevelArrays, purpose: str) -> Spread:
        """Raises `Crowded` if the nodes don't fit."""

    @abstractmethod
    def slots(self, arrays: LevelArrays, parents: int) -> Slots:
        """Raises ValueError if an array is too short. The caller checks what they hold."""

    # In a kernel

    def position_count(self, parents: ir.Expr) -> ir.Expr:
        return ir.as_index(0)

    @abstractmethod
    def size(self, level: LevelTensors) -> ir.Expr:
        """The number of positions that the level takes up."""

    @abstractmethod
    def children(self, level: LevelTensors, parent: ir.Expr) -> tuple[ir.Expr, ir.Expr]: ...

    def coordinate(self, level: LevelTensors, parent: ir.Expr, position: ir.Expr) -> ir.Expr:
        """A hole has one too, which no entry has."""
        return widen(level.coordinates[position])

    def is_filled(self, level: LevelTensors, position: ir.Expr) -> ir.Expr:
        return ir.TRUE

    def find(self, level: LevelTensors, parent: ir.Expr, key: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        """For a level with holes, which can't be searched: a valid position, and whether the child
        at the coordinate `key` is there."""
        raise NotImplementedError

    def is_sound(self, level: LevelTensors, position: ir.Expr) -> ir.Expr:
        """What `find` relies on, beyond coordinates that are in range and in order."""
        return ir.TRUE

    @abstractmethod
    def room(self, code: Code, compressed: LevelTensors, misfit: ir.Failure) -> ir.Expr:
        """The size that these nodes will need. The call fails if they don't fit."""

    @abstractmethod
    def fill(self, code: Code, level: LevelTensors, compressed: LevelTensors, move: Move) -> None:
        """`spread`. Without padding the nodes stay in place, and only the positions are new."""
