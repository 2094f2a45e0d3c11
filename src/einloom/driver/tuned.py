"""Chooses a function's schedules: the winning traces if it was tuned, and else the recipes."""

from collections.abc import Callable

from einloom import ir
from einloom.backends import backend_for
from einloom.target import Target

# Schedules one function of plain loops. A mixed program holds several, which come in order.
Scheduler = Callable[[ir.Func], ir.Func]


def scheduler_for(func: ir.Func, target: Target) -> Scheduler:
    if func.traces is None:
        return lambda unit: backend_for(target).autoschedule(unit).mod[unit.name]
    traces = iter(func.traces)

    def replayed(unit: ir.Func) -> ir.Func:
        from einloom.schedule import Schedule, Trace

        sch = Schedule(unit)
        try:
            Trace.apply_json_to_schedule(next(traces, None), sch)
        except ir.ScheduleError as error:
            message = f"the tuned schedule doesn't fit {func.name} any more; tune it again"
            raise ir.ScheduleError(f"{message}\n  {error.message}", func.location) from None
        return sch.mod[unit.name]

    return replayed
