"""What a back end makes of a function, and how its failures find their place in an equal one."""

import warnings
from dataclasses import replace

from einloom import ir
from einloom.ir.records import record


@record
class Binary:
    """All that compiling a function gives. It holds no address, so any process can use it."""

    code: bytes
    failures: tuple[ir.Failure, ...]
    locations: tuple[ir.Location, ...] = ()  # `source_locations` of the function that was compiled
    undecided: tuple[ir.Location | None, ...] = ()  # the statements that isl gave up on

    def failures_in(self, func: ir.Func) -> list[ir.Failure]:
        """At the positions of `func`. It also warns of loops that isl gave up on."""
        moved = dict(zip(self.locations, source_locations(func), strict=True))
        for place in self.undecided[:1]:
            place = moved.get(place, place) if place else func.location
            warnings.warn(out_of_budget(func.name, place), RuntimeWarning, stacklevel=1)
        return [
            replace(each, location=moved[each.location]) if each.location in moved else each
            for each in self.failures
        ]


def source_locations(func: ir.Func) -> list[ir.Location]:
    """The positions that equal functions may differ in, and that failures are given."""
    parts = func.body.ops if isinstance(func.body, ir.Region) else ir.statements(func.body)
    return [each for each in (func.location, *[part.location for part in parts]) if each]


def out_of_budget(name: str, place: ir.Location | None) -> str:
    where = f"the loops around {place}" if place else "some loops"
    return f"isl ran out of budget in {name}, so {where} may run slower than they could"
