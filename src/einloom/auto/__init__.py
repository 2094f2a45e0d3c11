"""Automatic schedules: recipes written in the same primitives that a user has."""

from contextlib import suppress

from einloom import analysis, ir
from einloom.auto import bands, carried, contraction, elementwise, in_order, reduction, sparse_rows
from einloom.auto.nest import Nest
from einloom.schedule import BlockHandle, LoopHandle, Schedule
from einloom.schedule.tree import blocks_in
from einloom.target import Target, resolve

# A nest gets the first recipe that applies to it and has no step refused.
_RECIPES = (sparse_rows, contraction, reduction, carried, elementwise, in_order)


@analysis.linear_tier_only()
def autoschedule(source: ir.Module | ir.Func, *, target: str | Target = "native") -> Schedule:
    """A schedule for the target CPU. Its `trace` prints as Python that can be edited and run."""
    sch, machine = Schedule(source), resolve(target)
    for function, func in sch.mod.items():
        names = filter(None, map(_sole_block, func.loops))
        nests = [Nest(sch, BlockHandle(function, name), machine) for name in names]
        groups = {group.nests[0]: group for group in bands.groups(nests, machine)}
        while nests:
            if group := groups.get(nests[0]):
                with suppress(ir.ScheduleError):
                    sch = _schedule_group(sch.copy(), group)
                    nests = nests[len(group.nests) :]
                    continue
            sch = _schedule_nest(sch, nests.pop(0))
    return sch


def _sole_block(stmt: ir.Stmt) -> str | None:
    """The block of a perfect, unscheduled nest."""
    while isinstance(stmt, ir.For) and stmt.kind == "serial" and len(stmt.body) == 1:
        stmt = stmt.body[0]
    match stmt:
        case ir.Block(name, body=(ir.Store() | ir.Reduce(),)):
            return name
        case ir.Block(name, body=(ir.IfElse(_, (ir.Store() | ir.Reduce(),), ()),)):
            return name
    return None


def _remains(sch: Schedule, nest: Nest) -> bool:
    """False once an earlier nest has taken this one as its epilogue."""
    return any(b.name == nest.block.name for b in blocks_in(sch.mod[nest.block.function].loops))


def _schedule_group(sch: Schedule, group: bands.Group) -> Schedule:
    loops = []
    for nest in group.nests:
        if _remains(sch, nest):
            loops.append(group.band_loop(nest, sch))
            sch = _apply_recipe(sch, nest, loops[-1])
    if loops:
        loop = sch.merge(*loops) if len(loops) > 1 else loops[0]
        sch.parallel(loop)
        group.overlap_transfers(sch, loop)
    return sch


def _schedule_nest(sch: Schedule, nest: Nest) -> Schedule:
    return _apply_recipe(sch, nest, None) if _remains(sch, nest) else sch


def _apply_recipe(sch: Schedule, original: Nest, inside: LoopHandle | None) -> Schedule:
    for recipe in _RECIPES:
        trial = sch.copy()
        block = trial.get_block(original.block.name, original.block.function)
        nest = Nest(trial, block, original.target, inside)
        if recipe.applies(nest):
            with suppress(ir.ScheduleError):
                recipe.schedule(nest)
                return trial
    return sch


__all__ = ["autoschedule"]
