"""Brings together the ops whose entries pick the same rows of a dense matrix.

A recipe can then run them on one sparse row at a time, and fetch those rows once. That serves a
sampled product and its gradient, and attention whose keys are its values.
"""

from einloom import ir
from einloom.ir.regions import inputs
from einloom.plan.program import Program


def adjoin_gathers(program: Program) -> Program:
    done: list[ir.Generic] = []
    latest: dict[tuple[ir.Tensor, ir.Tensor], ir.Generic] = {}
    for op in program.ops:
        picks, place = _picks(op), len(done)
        if earlier := next((latest[pick] for pick in picks if pick in latest), None):
            place = next(n for n, each in enumerate(done) if each is earlier) + 1
        done[place:] = _needed_first(done[place:], op)
        latest |= dict.fromkeys(picks, op)
    return program.having(done)


def _pattern_by_rows(op: ir.Generic) -> ir.Stored | None:
    """The matrix whose entries the op goes over, if each of its rows makes one row of results."""
    match op.where, op.outs:
        case ir.Stored(path=(row, _)) as entries, [ir.Output(at=(first, *_))] if first is row:
            return entries
    return None


def _picks(op: ir.Generic) -> list[tuple[ir.Tensor, ir.Tensor]]:
    """(pattern, dense matrix)"""
    if (entries := _pattern_by_rows(op)) is None:
        return []
    return [
        (entries.tensor.structure, element.tensor)
        for element in ir.loads(*op.values)
        if not element.tensor.is_sparse and element.tensor.rank > 1
        if element.indices[0] is entries.path[1]
    ]


def _needed_first(between: list[ir.Generic], last: ir.Generic) -> list[ir.Generic]:
    """All of them, with the last as early as it can go if all before it would go by rows."""
    ahead, behind = [last], list[ir.Generic]()
    for op in reversed(between):
        (ahead if any(_conflict(op, later) for later in ahead) else behind).insert(0, op)
    return ahead + behind if all(map(_pattern_by_rows, ahead)) else [*between, last]


def _conflict(first: ir.Generic, second: ir.Generic) -> bool:
    def changes(writer: ir.Generic, other: ir.Generic) -> bool:
        used = [*inputs(other), *(out.tensor for out in other.outs)]
        return any(out.tensor in (t, t.structure) for out in writer.outs for t in used)

    return changes(first, second) or changes(second, first)
