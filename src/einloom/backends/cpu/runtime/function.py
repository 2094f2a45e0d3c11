"""A compiled function, from its form in the cache to the calls that it takes."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from einloom import ir
from einloom.backends.binary import Binary
from einloom.backends.cpu.codegen import abi
from einloom.backends.cpu.runtime import loader, native
from einloom.backends.sparse_calls import SparseCall, has_sparse, raise_failure
from einloom.calling.signature import Signature
from einloom.ir.records import record

Imports = tuple[tuple[str, int], ...]  # the address of each external function


@record(kw_only=True)
class CpuBinary(Binary):
    slots: abi.SlotTable

    def library(self, imports: Imports = ()) -> loader.Library:
        if imports not in self._linked:
            self._linked[imports] = native.load(self.code, dict(imports))
        return self._linked[imports]

    @cached_property
    def _linked(self) -> dict[Imports, loader.Library]:
        return {}


class CompiledFunction:
    """`call(*params)` or `call(*params, *outs)` is the fast way in, with an array or None for each
    result. It returns NotImplemented, having done nothing, unless all the arguments fit exactly.

    Calling the object itself converts, copies and separates arguments as needed, or says what is
    wrong with them. Both return the one result, or a tuple of any other number.
    """

    def __init__(self, func: ir.Func, binary: CpuBinary, imports: Imports = ()) -> None:
        self.signature = Signature(func)
        fail = partial(raise_failure, binary.failures_in(func), func.name, func.location)
        entry = native.entry(binary.library(imports), binary.slots, fail, binary)
        self._sparse = SparseCall(func, [slot.written for slot in binary.slots.params], entry)
        self.call: Callable[..., Any] = self._sparse.run_often if has_sparse(func) else entry

    def __call__(self, *args: Any) -> Any:
        result = self._sparse.run(*args, exact=False)
        if result is NotImplemented:
            from einloom.calling.binding import call_adapted

            return call_adapted(self.signature, partial(self._sparse.run, exact=False), args)
        return result
