"""A tuned function is its source, with the winning traces in an attribute."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from einloom import ir
from einloom.target import Target

# Schedules one function of plain loops. A mixed program holds several, which come in order.
Scheduler = Callable[[ir.Func], ir.Func]

TRACES = "einloom.traces"


def with_traces(func: ir.Func, traces: Sequence[Any]) -> ir.Func:
    """The function, to be compiled with these saved traces in place of automatic schedules."""
    import json

    return func.with_attr(TRACES, json.dumps(list(traces)))


def untuned(func: ir.Func) -> ir.Func:
    return replace(func, attributes=tuple(each for each in func.attributes if each[0] != TRACES))


def scheduler_for(func: ir.Func, target: Target) -> Scheduler:
    """Replays the function's traces, if it has any."""

    def automatic(unit: ir.Func) -> ir.Func:
        from einloom.backends.cpu.recipes import autoschedule

        return autoschedule(unit, target=target).mod[unit.name]

    if (saved := dict(func.attributes).get(TRACES)) is None:
        return automatic
    import json

    traces = iter(json.loads(saved))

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
