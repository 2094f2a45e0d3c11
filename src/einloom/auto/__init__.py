"""Automatic schedules: recipes written in the same primitives that a user has."""

from einloom import ir
from einloom.auto import contraction, elementwise, in_order, reduction, sparse_rows
from einloom.auto.nest import Nest
from einloom.schedule import Schedule
from einloom.target import Target, resolve

# A nest gets the first recipe that applies to it and has no step refused.
_RECIPES = (sparse_rows, contraction, reduction, elementwise, in_order)


def autoschedule(source: ir.Module | ir.Func, *, target: str | Target = "native") -> Schedule:
    """A schedule for the target CPU. Its `trace` prints as Python that can be edited and run."""
    sch, machine = Schedule(source), resolve(target)
    for function, func in sch.mod.items():
        for name in filter(None, map(_sole_block, func.loops)):
            sch = _schedule_nest(sch, function, name, machine)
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


def _schedule_nest(sch: Schedule, function: str, name: str, target: Target) -> Schedule:
    for recipe in _RECIPES:
        trial = sch.copy()
        try:
            nest = Nest(trial, trial.get_block(name, function), target)
            if recipe.applies(nest):
                recipe.schedule(nest)
                return trial
        except ir.ScheduleError:
            continue  # also when an earlier nest has taken the block as its epilogue
    return sch


__all__ = ["autoschedule"]
