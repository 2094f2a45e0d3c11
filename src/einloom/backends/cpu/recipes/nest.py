"""A nest as the CPU's recipes see it: in lanes and tasks, with choices for a search to make."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice, permutations
from typing import TypeVar

from einloom import analysis, ir
from einloom.backends.cpu.recipes import choices
from einloom.backends.cpu.target import CpuTarget
from einloom.backends.nests import LoopNest, NestLoop, limit_of, size_of
from einloom.schedule import LoopHandle

# A gathered vector costs about this many contiguous ones.
GATHER_COST = 12
# Up to this stride, a vector is shuffled out of contiguous ones.
_SHUFFLED = 4
# An operand this many times smaller than another is worth a copy in a better order.
_REUSE = 4

T = TypeVar("T")


class Nest(LoopNest[CpuTarget]):
    def choose(self, what: str, default: T, others: Iterable[T]) -> T:
        """`default`, unless a search is trying one of the others."""
        return choices.choose(f"{self.name}.{what}", default, others)

    def whether(self, what: str, default: bool) -> bool:
        return choices.whether(f"{self.name}.{what}", default)

    def about(self, what: str, default: int) -> int:
        return choices.about(f"{self.name}.{what}", default)

    def ordered(self, what: str, loops: Sequence[NestLoop]) -> list[NestLoop]:
        """The loops as they are, unless a search is trying another order of the innermost."""
        orders: dict[str, tuple[NestLoop, ...]] = {}
        for order in islice(permutations(loops), 6):
            orders.setdefault(" ".join(loop.var.name for loop in order), order)
        return list(orders[self.choose(what, next(iter(orders)), orders)])

    @property
    def lanes(self) -> int:
        """How many of the results fit in a register."""
        lanes = min(self.target.lanes(element.dtype.real) for element in self.writes)
        return self.choose("lanes", lanes, [2 * lanes, max(lanes // 2, 1)])

    @property
    def accumulators(self) -> int:
        """The registers that one vector of results takes."""
        widths = [element.dtype.bits * self.lanes for element in self.writes]
        return sum(max(bits // self.target.vector_bits, 1) for bits in widths)

    @property
    def worth_threads(self) -> bool:
        """Whether the nest can be large enough; each call then decides by its own sizes."""
        points = limit_of(self.loops)
        cycles = points * (analysis.operations(*self.values) + 1) / 48
        if self.scatters_alone:  # each point has a line to itself
            points *= 16
        elif self.reducing:
            sizes = (limit_of(x for x in self.loops if x.var in e.variables) for e in self.reads)
            points = sum(sizes) / 2
        cycles = max(cycles, points * analysis.LINE_WORK / 16)
        worth = cycles >= 2 * analysis.TASK_WORK
        return self.threads and self.whether("threads", worth)

    @property
    def scatters_alone(self) -> bool:
        """Whether the data gives each result a place of its own, which no vector could store."""
        places = ir.variables_in(*ir.loads(*self.writes[0].indices))
        return self.is_dense and bool(self.spatial) and all(x.var in places for x in self.spatial)

    @property
    def streamed(self) -> list[ir.Load]:
        """The reads that set the pace: those that are not small and read many times over."""
        sizes = {
            element: size_of(x for x in self.loops if x.var in element.variables)
            for element in self._offsets
        }
        small = min(max(sizes.values()) / _REUSE, self.target.l2 / 4)
        return [element for element in self.reads if sizes[element] > small]

    def load_cost(self, loop: NestLoop, elements: Sequence[ir.Load]) -> float:
        """Of reading these in vectors along the loop."""
        strides = [self.stride(element, loop) for element in elements]
        return sum(stride if stride <= _SHUFFLED else GATHER_COST for stride in strides)

    def contiguous_across(self, row: NestLoop) -> NestLoop | None:
        """A loop along which a read is contiguous, where along `row` it would be gathered."""
        gathered = [element for element in self.reads if 4 < self.stride(element, row) < math.inf]
        found = (x for x in self.loops[::-1] for e in gathered if self.stride(e, x) == 1)
        return next(found, None)

    def share_out(self, handles: Sequence[LoopHandle]) -> None:
        """Runs in parallel as few of these nested loops as give every core several tasks."""
        if not handles or not self.worth_threads:
            return
        count, tasks = 0, 1.0
        while count < len(handles) and tasks < 16 * self.target.cores:
            domain = self.sch._locate(handles[count]).loop.domain
            count, tasks = count + 1, tasks * max(analysis.estimate(domain.stop), 1)
        count = self.choose("parallel_loops", count, range(1, len(handles) + 1))
        self.sch.parallel(self.fuse(handles[:count]))


class InStrip(Nest):
    """One that runs on a strip of a band's rows. What all the strips read is packed once."""

    def in_band(self) -> Nest:
        assert self.inside is not None
        loops = self.sch.get_loops(self.block)
        nest = Nest(self.sch, self.block, self.target, loops[loops.index(self.inside) - 1])
        nest.name = self.name
        return nest


def vector_width(extent: float, most: int) -> int:
    """The least power of two that covers the extent, up to `most`."""
    return min(1 << (math.ceil(min(extent, most)) - 1).bit_length(), most)
