"""A compiled function, from its form in the cache to the calls that it takes."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NoReturn

from einloom import ir
from einloom.backends.cpu.codegen import abi
from einloom.backends.cpu.runtime import loader, native
from einloom.backends.cpu.runtime.sparse import Disordered, SparseCall, has_sparse
from einloom.calling.signature import OUT_OF_MEMORY, Signature
from einloom.ir.errors import OutOfMemory

Imports = tuple[tuple[str, int], ...]  # the address of each external function


@dataclass(frozen=True)
class Binary:
    """All that compiling a function gives. It holds no address, so any process can use it."""

    code: bytes
    slots: abi.SlotTable
    failures: tuple[ir.Failure, ...]
    locations: tuple[ir.Location, ...]  # `source_locations` of the function that was compiled
    undecided: tuple[ir.Location | None, ...] = ()  # the statements that isl gave up on

    def library(self, imports: Imports = ()) -> loader.Library:
        if imports not in self._linked:
            self._linked[imports] = native.load(self.code, dict(imports))
        return self._linked[imports]

    @cached_property
    def _linked(self) -> dict[Imports, loader.Library]:
        return {}


def source_locations(func: ir.Func) -> list[ir.Location]:
    """The positions that equal functions may differ in, and that failures are given."""
    parts = func.body.ops if isinstance(func.body, ir.Region) else ir.statements(func.body)
    return [each for each in (func.location, *[part.location for part in parts]) if each]


class CompiledFunction:
    """`call(*params)` or `call(*params, *outs)` is the fast way in, with an array or None for each
    result. It returns NotImplemented, having done nothing, unless all the arguments fit exactly.

    Calling the object itself converts, copies and separates arguments as needed, or says what is
    wrong with them. Both return the one result, or a tuple of any other number.
    """

    def __init__(self, func: ir.Func, binary: Binary, imports: Imports = ()) -> None:
        self.signature = Signature(func)
        moved = dict(zip(binary.locations, source_locations(func), strict=True))
        failures = [
            replace(failure, location=moved[failure.location])
            if failure.location in moved
            else failure
            for failure in binary.failures
        ]
        for place in binary.undecided[:1]:
            place = moved.get(place, place) if place else func.location
            warnings.warn(out_of_budget(func.name, place), RuntimeWarning, stacklevel=1)
        fail = partial(_fail, failures, func.name, func.location)
        entry = native.entry(binary.library(imports), binary.slots, fail, binary)
        self._sparse = SparseCall(func, binary.slots, entry)
        self.call: Callable[..., Any] = self._sparse.run_often if has_sparse(func) else entry

    def __call__(self, *args: Any) -> Any:
        result = self._sparse.run(*args, exact=False)
        if result is NotImplemented:
            from einloom.calling.binding import call_adapted

            return call_adapted(self.signature, partial(self._sparse.run, exact=False), args)
        return result


def out_of_budget(name: str, place: ir.Location | None) -> str:
    where = f"the loops around {place}" if place else "some loops"
    return f"isl ran out of budget in {name}, so {where} may run slower than they could"


def _fail(
    failures: list[ir.Failure], name: str, location: ir.Location | None, status: int
) -> NoReturn:
    if status == OUT_OF_MEMORY:
        raise OutOfMemory(f"{name} needs more memory than this machine can give", location)
    failure = failures[status - 1]
    raise failure.exception() if failure.disordered is None else Disordered(failure)
