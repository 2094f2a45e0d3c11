"""Automatic schedules for a GPU: recipes written in the same primitives that a user has."""

from contextlib import suppress

from einloom import analysis, ir
from einloom.backends.cuda.recipes import (
    contraction,
    elementwise,
    plain,
    reduction,
    rows,
    sparse,
    tensor_cores,
)
from einloom.backends.cuda.recipes.threads import Nest
from einloom.backends.cuda.target import CudaTarget
from einloom.backends.nests import remains, runs, sole_block
from einloom.schedule import BlockHandle, Schedule

# A nest gets the first recipe that applies to it and has no step refused.
_RECIPES = (sparse, tensor_cores, contraction, reduction, elementwise)


def autoschedule(source: ir.Module | ir.Func, target: CudaTarget) -> Schedule:
    sch = Schedule(source)
    for function, func in sch.mod.items():
        with analysis.linear_tier_only():
            for run in runs(func.loops):
                blocks = [
                    BlockHandle(function, name) for name in filter(None, map(sole_block, run))
                ]
                sch = _schedule_run(sch, blocks, target)
        sch = plain.schedule(sch, function)
    return sch


def _schedule_run(sch: Schedule, blocks: list[BlockHandle], target: CudaTarget) -> Schedule:
    while blocks := [block for block in blocks if remains(sch, block)]:
        if group := rows.group(Nest(sch, block, target) for block in blocks):
            with suppress(ir.ScheduleError):
                rows.schedule(trial := sch.copy(), group)
                sch, blocks = trial, blocks[len(group.nests) :]
                continue
        sch, left = _apply_recipe(sch, blocks[0], target)
        blocks = [*left, *blocks[1:]]
    return sch


def _apply_recipe(
    sch: Schedule, block: BlockHandle, target: CudaTarget
) -> tuple[Schedule, list[BlockHandle]]:
    """Also gives the blocks that the recipe has left in nests of their own."""
    for recipe in _RECIPES:
        trial = sch.copy()
        nest = Nest(trial, trial.get_block(block.name, block.function), target)
        assembles = any(nest.func.assembles(element.tensor) for element in nest.writes)
        if nest.loops and not assembles and recipe.applies(nest):
            with suppress(ir.ScheduleError):
                trial.get_loops(nest.block)
                return trial, recipe.schedule(nest)
    return sch, []
