"""Automatic schedules: recipes written in the same primitives that a user has."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from einloom import analysis, ir
from einloom.backends.cpu.recipes import (
    bands,
    bfloat16_dots,
    carried,
    contraction,
    elementwise,
    few_rows,
    in_order,
    integer_dots,
    prepacked,
    reduction,
    shared_rows,
    sparse_rows,
    windows,
)
from einloom.backends.cpu.recipes.nest import InStrip, Nest
from einloom.backends.cpu.target import CpuTarget, resolve
from einloom.backends.nests import remains, runs, sole_block
from einloom.ir.stack import roomy
from einloom.schedule import BlockHandle, LoopHandle, Schedule
from einloom.schedule.tree import blocks_in
from einloom.target import Target

# A nest gets the first recipe that applies to it and has no step refused.
_RECIPES = (
    sparse_rows,
    integer_dots,
    bfloat16_dots,
    prepacked,
    few_rows,
    contraction,
    windows,
    reduction,
    carried,
    elementwise,
    in_order,
)
# A deeper nest stays as its author wrote it: the time to analyse one grows steeply.
_DEEPEST = 12


@roomy
def autoschedule(source: ir.Module | ir.Func, *, target: str | Target = "native") -> Schedule:
    """A schedule for the target CPU. Its `trace` prints as Python that can be edited and run."""
    sch, machine = Schedule(source), resolve(target)
    for function, func in sch.mod.items():
        roots = [x for x in func.loops if not func.handwritten or ir.loop_depth((x,)) <= _DEEPEST]
        by_hand = [root for root in roots if _is_imperative(root, func)]
        planned = [root for root in roots if not any(root is other for other in by_hand)]
        for run in runs(planned):
            blocks = [BlockHandle(function, name) for name in filter(None, map(sole_block, run))]
            nests = [Nest(sch, block, machine) for block in blocks if remains(sch, block)]
            sch = _schedule_nests(sch, nests)
        if by_hand:
            from einloom.backends.cpu.recipes import imperative

            sch = imperative.schedule(sch, function, tuple(by_hand), machine)
    return sch


def _is_imperative(root: ir.Stmt, func: ir.Func) -> bool:
    """Whether a person wrote it, and in another form than the planner gives its nests."""
    if not func.handwritten:
        return False
    sparse = any(tensor.is_sparse for tensor in ir.used_tensors((root,)))
    return not (sole_block(root) and (sparse or blocks_in((root,))[0].complete))


@analysis.linear_tier_only()
def _schedule_nests(sch: Schedule, nests: list[Nest]) -> Schedule:
    groups = (
        {group.nests[0]: group for group in bands.groups(nests, nests[0].target)} if nests else {}
    )
    sharing = {run[0]: run for run in shared_rows.groups(nests)}
    while nests:
        if run := sharing.get(nests[0]):
            with suppress(ir.ScheduleError):
                sch, nests = shared_rows.schedule(sch.copy(), run), nests[len(run) :]
                continue
        if group := groups.get(nests[0]):
            with suppress(ir.ScheduleError):
                sch = _schedule_group(sch.copy(), group)
                nests = nests[len(group.nests) :]
                continue
        sch = _schedule_nest(sch, nests.pop(0))
    return sch


def _schedule_group(sch: Schedule, group: bands.Group) -> Schedule:
    cuts, kind = [], InStrip if group.strips else Nest
    for nest in group.nests:
        if remains(sch, nest.block):
            cuts.append(group.band_loops(nest, sch))
            part = sch.rfactor(cuts[-1][0]) if nest is group.total else nest.block
            sch = _apply_recipe(sch, part, nest.target, cuts[-1][-1], kind)
    if cuts:
        loop, *_ = [sch.merge(*x) if len(x) > 1 else x[0] for x in zip(*cuts, strict=True)]
        sch.parallel(loop)
        group.overlap_transfers(sch, loop)
    return _schedule_nest(sch, group.total) if group.total else sch


def _schedule_nest(sch: Schedule, nest: Nest) -> Schedule:
    return _apply_recipe(sch, nest.block, nest.target, None) if remains(sch, nest.block) else sch


def _apply_recipe(
    sch: Schedule,
    block: BlockHandle,
    target: CpuTarget,
    inside: LoopHandle | None,
    kind: type[Nest] = Nest,
) -> Schedule:
    for recipe in _RECIPES:
        trial = sch.copy()
        nest = kind(trial, trial.get_block(block.name, block.function), target, inside)
        if recipe.applies(nest):
            with suppress(ir.ScheduleError):
                recipe.schedule(nest)
                return trial
    return sch
