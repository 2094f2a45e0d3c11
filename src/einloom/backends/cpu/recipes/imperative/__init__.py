"""Automatic schedules for loops that a person wrote: imperfect, triangular, or carrying values.

The work goes from the outside in. Each loop gets the first recipe that applies to it and has no
step refused. A recipe finishes the loop, or reshapes it and names the loops that are still to do.
"""

from contextlib import suppress

from einloom import ir
from einloom.backends.cpu.recipes import choices
from einloom.backends.cpu.recipes.imperative import (
    blocking,
    fission,
    innermost,
    recurrences,
    stencils,
    structured,
)
from einloom.backends.cpu.recipes.imperative.tree import LoopTree, Task, outermost_loops
from einloom.backends.cpu.target import CpuTarget
from einloom.schedule import LoopHandle, Schedule
from einloom.schedule.tree import Refusal

_RECIPES = (
    fission.inline_scalars,
    stencils.tile_time,
    structured.lift,
    blocking.split_off_products,
    innermost.unroll_short_loops,
    fission.separate,
    blocking.substitute_by_columns,
    innermost.interchange,
    innermost.vectorise,
    recurrences.interleave,
    recurrences.wavefront,
    fission.part_recurrences,
)
# Moving statements past each other asks about each pair of them, which takes too long beyond this.
_MOST_BLOCKS = 24
_RECIPES_FOR_MANY = (innermost.interchange, innermost.vectorise)


def schedule(sch: Schedule, function: str, body: ir.Body, target: CpuTarget) -> Schedule:
    roots = [Task(LoopHandle(function, loop.var)) for loop in outermost_loops(body)]
    pending = [each for root in roots for each in _versions(LoopTree(sch, root, target))]
    while pending:
        sch, rest = _advance(sch, pending.pop(0), target)
        pending[:0] = rest
    return sch


def _versions(tree: LoopTree) -> list[Task]:
    """A stride that is an argument is usually 1, and only then do vectors pay."""
    if tree.is_untouched and len(tree.nests) <= _MOST_BLOCKS:
        with suppress(ir.ScheduleError):
            return tree.tasks(tree.sch.specialize_strides(tree.root))
    return [tree.task]


def _advance(sch: Schedule, task: Task, target: CpuTarget) -> tuple[Schedule, list[Task]]:
    tree = LoopTree(sch, task, target)
    if not tree.is_untouched:
        return sch, []
    for recipe in _RECIPES if len(tree.nests) <= _MOST_BLOCKS else _RECIPES_FOR_MANY:
        trial = tree.on(sch.copy())
        with suppress(ir.ScheduleError, Refusal):
            rest = recipe(trial)
            if rest is not None and choices.whether(f"{tree.name}.{recipe.__name__}", True):
                return trial.sch, rest
    shared = tree.share_out(task.loop)
    return sch, tree.tasks(tree.children, threads=not shared)
