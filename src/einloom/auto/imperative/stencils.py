"""Time tiling: several steps of a stencil go over a part of the grid while it is in the cache.

for each diagonal of tiles
    parallel for each group of time steps       (its tile is a strip of the grid, leaning back)
        for each few rows of the tile           (a window that slides down it)
            for each step of the group
                each sweep, a little behind the one before
"""

import math
from dataclasses import dataclass
from itertools import product

from einloom import ir
from einloom.auto.imperative.tree import Task, Tree, depends_on
from einloom.auto.nest import Nest

_MOST_STEPS = 16
_WINDOW_ROWS = 2
_STRIP_ROWS = 128


@dataclass(frozen=True)
class _Lean:
    """Along one dimension, how far each step and each block must stay behind the one before."""

    slope: int
    places: dict[str, ir.Expr]  # by block: where in the grid it is, plus its lag

    def formulas(self, time: ir.Var) -> dict[str, str]:
        return {name: repr(place + time * self.slope) for name, place in self.places.items()}


def tile_time(tree: Tree) -> list[Task] | None:
    time, sch = tree.node.var, tree.sch
    sweeps = [nest for nest in tree.nests if nest.writes[0].indices]
    if tree.task.tiled or not _are_sweeps(tree, sweeps):
        return None
    grid = max(sweeps, key=lambda nest: len(nest.loops))
    extents = [loop.size for loop in grid.loops[1:]]
    rank = len(grid.writes[0].indices)
    elements = [e for nest in sweeps for e in (*nest.reads, *nest.writes) if len(e.indices) == rank]
    point = sum(tensor.dtype.size for tensor in {element.tensor for element in elements})
    room = tree.target.l2 / 2 / point
    if len(extents) != rank or math.prod(extents) <= 2 * room:
        return None
    across, down = (_lean(sweeps, dimension) for dimension in (max(rank - 2, 0), 0))
    if across is None or down is None:
        return None
    steps, strip = _sizes(extents, room, across.slope, down.slope)
    if steps < 2:
        return None
    groups = sch.tile(tree.root, steps)
    strips = sch.tile(tree.root, strip, across.formulas(time))
    if tree.task.threads and tree.attempt(lambda: sch.tile(groups, 1, f"{groups} + {strips}")):
        tree.share_out(groups)
    if rank > 1:
        sch.tile(tree.root, _WINDOW_ROWS, down.formulas(time))
    return tree.tasks(tree.children, threads=False, tiled=True)


def _are_sweeps(tree: Tree, sweeps: list[Nest]) -> bool:
    """Whether each block sets a grid point by point, with the last index innermost."""
    variables = [loop.var for loop in tree.loops]
    if not sweeps or any(depends_on(loop, variables) for loop in tree.loops):
        return False
    for nest in sweeps:
        order = [v for index in nest.writes[0].indices for v in variables if v in index.variables]
        if order != [loop.var for loop in nest.loops[1:]]:
            return False
    # A row that can't run in vectors waits on its own results, and not on memory.
    return all(tree.is_free(nest.loops[-1].handle) for nest in sweeps if len(nest.loops) > 1)


def _lean(sweeps: list[Nest], dimension: int) -> _Lean | None:
    """None unless the blocks meet each other's results at fixed distances."""
    grids = {nest.writes[0].tensor for nest in sweeps}
    if len({tensor.rank for tensor in grids}) > 1:
        return None
    places = [nest.writes[0].indices[dimension] for nest in sweeps]
    # The least that the second block must be behind the first, when it runs after it.
    lags: dict[tuple[int, int], int] = {}
    for (a, first), (b, second) in product(enumerate(sweeps), repeat=2):
        pairs = [*product(first.writes, second.reads + second.writes)]
        for ours, theirs in pairs + [*product(first.reads, second.writes)]:
            if ours.tensor is theirs.tensor:
                gap = (theirs.indices[dimension] - places[b]) - (
                    ours.indices[dimension] - places[a]
                )
                if (lag := ir.constant(gap)) is None:
                    return None
                lags[a, b] = max(lag, lags.get((a, b), lag))
    shifts = [0] * len(sweeps)
    for b in range(len(sweeps)):
        shifts[b] = max([0, *(shifts[a] + lags[a, b] for a in range(b) if (a, b) in lags)])
        # Blocks of one loop stay in step, so that the loop stays whole.
        mates = [a for a in range(b) if sweeps[a].loops[-1].var is sweeps[b].loops[-1].var]
        shifts[b] = max([shifts[b], *(shifts[a] for a in mates)])
    slope = max([0, *(shifts[a] + lag - shifts[b] for (a, b), lag in lags.items())])
    names = [nest.block.name for nest in sweeps]
    return _Lean(slope, {n: place + s for n, place, s in zip(names, places, shifts, strict=True)})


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
