"""What the recipes have left: the outermost loops with independent iterations get threads."""

from contextlib import suppress

from einloom import analysis, ir
from einloom.backends.cuda.recipes.threads import over_threads
from einloom.schedule import LoopHandle, Schedule
from einloom.schedule.legality import FOLDS

_DEEPEST = 12  # the time to analyse a nest grows steeply with its depth
# With less work than this, a loop inside another costs less on one thread than launching it does.
_WORTH_A_LAUNCH = 512


def schedule(sch: Schedule, function: str) -> Schedule:
    func = sch.mod[function]
    pending = [(root, False) for root in func.loops if ir.loop_depth((root,)) <= _DEEPEST]
    while pending:
        stmt, repeats = pending.pop(0)
        if isinstance(stmt, ir.For):
            kinds = {each.kind for each in ir.find_all((stmt,), ir.For)}
            if stmt.kind != "serial" or any(map(func.assembles, ir.written_tensors(stmt.body))):
                continue
            is_open = "thread" not in kinds and (not repeats or _is_long(stmt))
            if is_open and (bound := _bound(sch, function, stmt)):
                sch = bound
                continue
        repeats |= isinstance(stmt, ir.For | ir.While)
        if not isinstance(stmt, ir.Block) or not stmt.axes:
            pending += [(inner, repeats) for body in ir.bodies(stmt) for inner in body]
    return sch


def _is_long(loop: ir.For) -> bool:
    count = loop.domain.stop - loop.domain.start
    if ir.tensors_in(*ir.own_exprs(loop)):
        return False  # the host would wait to learn its length
    return analysis.estimate(count * analysis.work(loop)) >= _WORTH_A_LAUNCH


def _bound(sch: Schedule, function: str, root: ir.For) -> Schedule | None:
    """With as many of the nested loops as are independent. Only a scatter's folds are atomic."""
    band: list[ir.For] = []
    for loop in ir.perfect_nest(root):
        if loop.kind != "serial" or not _can_bind(sch, LoopHandle(function, loop.var)):
            break
        band.append(loop)
    for count in range(len(band), 0, -1):
        trial, loops = sch.copy(), [LoopHandle(function, loop.var) for loop in band[:count]]
        extents = [loop.domain.stop - loop.domain.start for loop in band[:count]]
        with suppress(ir.ScheduleError):
            fused = trial.fuse(*loops) if count > 1 else loops[0]
            over_threads(trial, fused, analysis.estimate(ir.product(extents)))
            return trial
    return None


def _can_bind(sch: Schedule, loop: LoopHandle) -> bool:
    trial = sch.copy()
    try:
        trial.bind(loop, "threadIdx.x")
    except ir.ScheduleError:
        return False
    bound = trial.get(loop)
    folds = [access for access in analysis.accesses((bound,)) if access.reducer]
    is_scatter = all(loop.var in access.element.variables for access in folds)
    return FOLDS not in bound.annotations or is_scatter
