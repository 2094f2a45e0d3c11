"""Time tiling: several steps of a stencil go over a part of the grid while it is in the cache.

for each diagonal of tiles
    parallel for each group of time steps       (its tile is a strip of the grid, leaning back)
        for each few rows of the tile           (a window that slides down it)
            for each step of the group
                each sweep, a little behind the one before
"""

import math
from itertools import groupby, product

from einloom import ir
from einloom.backends.cpu.recipes.imperative.tree import LoopTree, Task, depends_on
from einloom.backends.nests import NestLoop
from einloom.ir.records import record

_MOST_STEPS = 16
_WINDOW_ROWS = 2
_STRIP_ROWS = 128


@record
class _Lean:
    """Along one dimension, how far each step and each block must stay behind the one before."""

    slope: int
    places: dict[str, ir.Expr]  # by block: where in the grid it is, plus its lag

    def formulas(self, time: ir.Var) -> dict[str, str]:
        return {name: repr(place + time * self.slope) for name, place in self.places.items()}


@record
class _StencilPass:
    """The blocks of one innermost loop, which move together, and their accesses to arrays."""

    names: list[str]
    loops: list[NestLoop]  # inside the loop over time
    reads: list[ir.Load]
    writes: list[ir.Load]


def tile_time(tree: LoopTree) -> list[Task] | None:
    time, sch, sweeps = tree.node.var, tree.sch, _sweeps(tree)
    if tree.task.tiled or not _are_regular(tree, sweeps):
        return None
    extents = [loop.size for loop in max((sweep.loops for sweep in sweeps), key=len)]
    rank, elements = len(extents), [e for sweep in sweeps for e in sweep.reads + sweep.writes]
    point = sum(t.dtype.size for t in {element.tensor for element in elements} if t.rank == rank)
    room = tree.target.l2 / 2 / max(point, 1)
    if math.prod(extents) <= 2 * room or {e.tensor.rank for s in sweeps for e in s.writes} != {
        rank
    }:
        return None
    across, down = (_lean(sweeps, dimension) for dimension in (max(rank - 2, 0), 0))
    if across is None or down is None:
        return None
    steps, strip = _sizes(extents, room, across.slope, down.slope)
    # A row that can't run in vectors waits on its own results, and not on memory.
    if steps < 2 or not all(tree.is_free(s.loops[-1].handle) for s in sweeps if s.loops):
        return None
    groups = sch.tile(tree.root, tree.about("steps", steps))
    strips = sch.tile(tree.root, tree.about("strip", strip), across.formulas(time))
    tree.share_diagonals(groups, strips)
    if rank > 1:
        sch.tile(tree.root, tree.about("window", _WINDOW_ROWS), down.formulas(time))
    return tree.tasks(tree.again().children, threads=False, tiled=True)


def _sweeps(tree: LoopTree) -> list[_StencilPass]:
    runs = (list(run) for _, run in groupby(tree.nests, key=lambda nest: nest.all_loops[-1].var))
    return [
        _StencilPass(
            [nest.block.name for nest in run],
            run[0].all_loops[1:],
            [element for nest in run for element in nest.reads if element.indices],
            [element for nest in run for element in nest.writes if element.indices],
        )
        for run in runs
    ]


def _are_regular(tree: LoopTree, sweeps: list[_StencilPass]) -> bool:
    """Whether each sets a grid point by point, with the last index innermost."""
    variables = [loop.var for loop in tree.loops]
    return not any(depends_on(loop, variables) for loop in tree.loops) and all(
        sweep.writes
        and [v for index in sweep.writes[0].indices for v in variables if v in index.variables]
        == [loop.var for loop in sweep.loops]
        for sweep in sweeps
    )


def _lean(sweeps: list[_StencilPass], dimension: int) -> _Lean | None:
    """None unless the sweeps meet each other's results at fixed distances."""
    places = [sweep.writes[0].indices[dimension] for sweep in sweeps]
    # The least that the second sweep must be behind the first, when it runs after it.
    lags: dict[tuple[int, int], int] = {}
    for (a, first), (b, second) in product(enumerate(sweeps), repeat=2):
        pairs = [*product(first.writes, second.reads + second.writes)]
        for ours, theirs in [*pairs, *product(first.reads, second.writes)]:
            if ours.tensor is theirs.tensor:
                ahead = theirs.indices[dimension] - ours.indices[dimension]
                if (lag := ir.constant(ahead + places[a] - places[b])) is None:
                    return None
                lags[a, b] = max(lag, lags.get((a, b), lag))
    shifts: list[int] = []
    for b in range(len(sweeps)):
        shifts.append(max([0, *(shifts[a] + lags[a, b] for a in range(b) if (a, b) in lags)]))
    slope = max([0, *(shifts[a] + lag - shifts[b] for (a, b), lag in lags.items())])
    each = zip(sweeps, places, shifts, strict=True)
    return _Lean(slope, {name: place + shift for s, place, shift in each for name in s.names})


def _sizes(extents: list[float], room: float, across: int, down: int) -> tuple[int, int]:
    """The steps in a group and the width of a strip, for a window of at most `room` points."""
    if len(extents) == 1:
        return 4 * _MOST_STEPS, 1 << int(math.log2(room / 16))
    row = math.prod(extents[1:]) / (extents[-2] if len(extents) > 2 else 1)

    def fit(steps: int) -> tuple[float, int, int]:
        """First, how often each point comes from memory for each step."""
        rows = room / row / (down * steps + _WINDOW_ROWS + 2)
        strip = _STRIP_ROWS * (rows >= 1) if len(extents) == 2 else int(rows) - across * steps
        return ((1 + across * steps / strip) / steps if strip > 0 else math.inf), steps, strip

    traffic, steps, strip = min(map(fit, range(1, _MOST_STEPS + 1)))
    return (steps, strip) if traffic < 0.75 else (1, 1)
