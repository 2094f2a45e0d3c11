"""The Python that gives back a result whose class or identity depends on the path taken."""

from collections.abc import Callable, Container
from functools import partial
from typing import Any

import numpy as np

from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control.kinds import Kind, Maybe
from einloom.frontends.numpy.control.mixed_numbers import number_of
from einloom.frontends.numpy.control.objects import original
from einloom.frontends.numpy.control.rows import Rows, rows_in
from einloom.frontends.numpy.journal import Allocation
from einloom.frontends.numpy.trace import Source, current, refuse
from einloom.frontends.numpy.traced_numbers import cases_of

Spelling = Callable[[Any], Source]


def path_dependent_text(returned: Any, text: Spelling) -> Source | None:
    """None for any other result. `text` spells those."""
    if current().history.standalone:  # its results are bare arrays
        if type(returned) is Maybe or rows_in(original(returned)):
            refuse("a result that may be None, or a list that a loop has made,")
        return None
    if original(returned) is not returned:
        return text(original(returned))
    if type(returned) is Maybe:
        flag = text(number_of(bool, returned.is_present))
        return f"({text(returned.otherwise)}, {text(returned.value)})[{flag}]"
    if cases := cases_of(returned):
        *earlier, result = (text(number_of(case.cls, case.value)) for case in cases)
        for case, number in zip(cases, earlier, strict=False):
            result = f"({number} if {text(number_of(bool, case.applies))} else {result})"
        return result
    return _list_text(rows, text) if (rows := rows_in(returned)) else None


def _list_text(rows: Rows, text: Spelling) -> Source:
    columns = "".join(f", {text(Array.of(column.value))}" for column in rows.filled())
    restore = current().constant(partial(_restored, rows.kind))
    return f"{restore}({text(number_of(int, rows.count))}{columns})"


def _restored(kind: Kind, count: int, *columns: np.ndarray[Any, Any]) -> list[Any]:
    return kind.restored(iter(columns), count)


def may_share(returned: Any, others: Container[Allocation]) -> bool:
    """Whether it may be, or hold, an argument or another result, where no choice tells."""
    trace = current()
    if trace.journal.is_frozen(original(returned)) and not trace.is_strict:
        return trace.history.is_part or not trace.journal.frozen.keys().isdisjoint(trace.containers)
    if rows := rows_in(original(returned)):
        aliases = [a for each in rows.columns for a in trace.journal.aliases.get(each.buffer, ())]
        return not trace.is_strict and any(a.param or a in others for a in aliases)
    if type(returned) is Array and returned.buffer in trace.journal.list_items:
        return trace.history.is_part
    if type(returned) is not Array or returned.buffer.choice is None or trace.is_strict:
        return False
    return any(a.choice and a in others for a in trace.journal.aliases.get(returned.buffer, ()))
