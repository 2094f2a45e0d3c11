"""Sparse nests whose entries pick the same rows of a large dense matrix, in one loop over rows.

The first nest fetches those rows from memory, and the others find them in the first cache.
"""

import math
from itertools import groupby

from einloom import ir
from einloom.backends.cpu.recipes import sparse_rows
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.nests import limit, remains
from einloom.schedule import Schedule


class _WithinRow(Nest):
    @property
    def worth_threads(self) -> bool:
        return False


def groups(nests: list[Nest]) -> list[list[Nest]]:
    """Each runs from the first nest that has a pick in common with another, to the last."""
    found = []
    for rows, run in groupby(nests, key=_rows):
        members = list(run) if rows else []
        picks = list(map(_picks, members)) if len(members) > 1 else []
        sharing = [
            n for n, own in enumerate(picks) if any(own & x for x in picks[:n] + picks[n + 1 :])
        ]
        if sharing and members[0].whether("share_rows", True):
            found.append(members[sharing[0] : sharing[-1] + 1])
    return found


def _rows(nest: Nest) -> ir.Expr | None:
    """How many there are, if the nest goes over the entries of each to make a row of its own."""
    if nest.is_dense or nest.func.assembles(nest.writes[0].tensor) or len(nest.loops) < 2:
        return None
    rows, entries, *_ = nest.loops
    is_plain = not (rows.reduces or rows.is_sparse or entries.merges) and entries.is_sparse
    return rows.extent if is_plain and nest.writes[0].indices[:1] == (rows.var,) else None


def _picks(nest: Nest) -> set[tuple[ir.Tensor, ir.Tensor]]:
    """(pattern, dense matrix)"""
    entries = nest.loops[1]
    return {
        (pattern.structure, tensor)
        for element in nest.reads
        if not (tensor := element.tensor).is_sparse and tensor.rank > 1
        if nest.stride(element, entries) == math.inf
        if math.prod(map(limit, tensor.shape)) * tensor.dtype.size > nest.target.l2
        for pattern in ir.tensors_in(entries.extent)
    }


def schedule(sch: Schedule, group: list[Nest]) -> Schedule:
    loops = []
    for member in group:
        if remains(sch, member.block):
            block = sch.get_block(member.block.name, member.block.function)
            sparse_rows.schedule(_WithinRow(sch, block, member.target))
            loops.append(member.loops[0].handle)
    rows = sch.merge(*loops)
    if any(member.worth_threads for member in group):
        sch.parallel(rows)
    return sch
