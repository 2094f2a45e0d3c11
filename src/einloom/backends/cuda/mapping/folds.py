"""Folds that several threads make into one element.

Where a loop's threads all have the same element, each keeps a total, and those are combined in a
fixed order: by shuffles within a warp, and through shared memory between warps. Any other fold
becomes atomic.
"""

from dataclasses import replace

from einloom import analysis, ir
from einloom.backends.cuda.mapping.nodes import (
    SHUFFLE,
    THREAD_AXES,
    Atomic,
    axis_of,
    bound_loop,
    whole_lanes,
)
from einloom.backends.cuda.target import MOST_THREADS, WARP
from einloom.ir.code import Code
from einloom.schedule.legality import FOLDS
from einloom.target import Target

_Elements = tuple[ir.Load, ...]


def combine_folds(func: ir.Func, target: Target) -> ir.Func:
    return replace(func, body=_body(func.loops, frozenset()))


def _body(body: ir.Body, taken: frozenset[str | None]) -> ir.Body:
    return tuple(part for stmt in body for part in _statement(_threads_outermost(stmt), taken))


def _statement(stmt: ir.Stmt, taken: frozenset[str | None]) -> ir.Body:
    axis = axis_of(stmt)
    loop = ir.map_bodies(stmt, lambda inner: _body(inner, taken | {axis}))
    if not isinstance(loop, ir.For) or not (loop.kind == "scatter" or _folds_across(loop)):
        return (loop,)
    if axis and axis in taken:
        return (replace(loop, kind="serial", thread=None),)
    folds = _shared_folds(loop)
    steady = {x.targets: x.reducer for x in folds if axis in THREAD_AXES and _is_steady(x, loop)}
    mixed = {each.tensor for x in folds if x.targets not in steady for each in x.targets}
    steady = {cells: way for cells, way in steady.items() if cells[0].tensor not in mixed}
    if any(len(x.targets) > 1 and x.targets not in steady for x in folds):
        return (replace(loop, kind="serial", thread=None),)  # no instruction sets two at once

    def made_atomic(each: ir.Stmt) -> ir.Body:
        if isinstance(each, ir.Reduce) and each.targets[0].tensor in mixed:
            return (Atomic(each.targets, each.reducer, each.values, location=each.location),)
        return (each,)

    loop = replace(loop, body=ir.transform(loop.body, made_atomic))
    return _with_totals(loop, steady) if steady else (loop,)


def _folds_across(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and axis_of(stmt) is not None and FOLDS in stmt.annotations


def _shared_folds(loop: ir.For) -> list[ir.Reduce]:
    """Those into tensors from outside the loop, with which it does nothing else."""
    others = ir.allocated_tensors(loop.body)
    for stmt in ir.statements(loop.body):
        exprs = ir.read_exprs(stmt) if isinstance(stmt, ir.Reduce) else ir.own_exprs(stmt)
        others.update(ir.tensors_in(*exprs))
    folds = ir.find_all(loop.body, ir.Reduce)
    return [fold for fold in folds if fold.targets[0].tensor not in others]


def _is_steady(fold: ir.Reduce, loop: ir.For) -> bool:
    indices = [index for each in fold.targets for index in each.indices]
    moves = ir.variables_in(*indices) & ir.defined_variables((loop,))
    changes = set(ir.tensors_in(*indices)).intersection(ir.written_tensors(loop.body))
    return not (moves or changes or any(map(ir.has_check, indices)))


def _threads_outermost(stmt: ir.Stmt) -> ir.Stmt:
    """Serial loops of the same fold move inside its threads, which then meet only once."""
    if not (isinstance(stmt, ir.For) and stmt.kind in ("serial", "unroll") and len(stmt.body) == 1):
        return stmt
    inner = _threads_outermost(stmt.body[0])
    if not (isinstance(inner, ir.For) and _folds_across(inner) and inner.thread in THREAD_AXES):
        return stmt
    folded = {each.tensor for x in _shared_folds(stmt) if _is_steady(x, stmt) for each in x.targets}
    written = set(ir.written_tensors(inner.body)) - ir.allocated_tensors(inner.body)
    header = ir.own_exprs(stmt) + ir.own_exprs(inner)
    if not written <= folded or stmt.var in ir.variables_in(*header):
        return stmt
    if written.intersection(ir.tensors_in(*header)) or ir.tensors_in(*ir.own_exprs(inner)):
        return stmt
    return replace(inner, body=(replace(stmt, body=inner.body),))


def _with_totals(loop: ir.For, folds: dict[_Elements, ir.Reducer]) -> ir.Body:
    axis, domain = str(loop.thread), loop.range
    longest = analysis.Bounds().high(domain.extent)
    is_direct = longest is not None and longest <= MOST_THREADS
    threads = max(longest or 1, 1) if is_direct else WARP
    is_innermost = not any(axis_of(stmt) in THREAD_AXES for stmt in ir.statements(loop.body))
    width = 1
    if is_innermost and axis == THREAD_AXES[0]:
        width = min(threads := whole_lanes(threads), WARP)
    outer, code, thread = Code(), Code(), ir.Var("thread")
    totals = {
        cells: tuple(code.scalar("total", start) for start in reducer.identity)
        for cells, reducer in folds.items()
    }

    def redirect(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Reduce) and stmt.targets in totals:
            return (replace(stmt, targets=totals[stmt.targets]),)
        return (stmt,)

    body = ir.transform(loop.body, redirect)
    if is_direct:
        with code.when(
            analysis.Bounds().bind(thread, 0, threads).simplify(ir.less(thread, domain.extent))
        ):
            code.add(ir.Let(loop.var, domain.start + thread), *body)
    else:
        with code.loop("turn", 0, ir.ceildiv(domain.extent - thread, threads)) as turn:
            code.add(ir.Let(loop.var, domain.start + turn * threads + thread), *body)
    after = Code()
    for cells, reducer in folds.items():
        _across_lanes(code, reducer, totals[cells], width)
        if threads == width:
            with code.when(ir.equal(thread, 0)):
                _fold_in(code, cells, reducer, totals[cells])
            continue
        parts = [outer.array("parts", each.dtype, threads // width) for each in cells]
        with code.when(ir.equal(thread % width, 0)):
            for array, total in zip(parts, totals[cells], strict=True):
                code.set(array[thread // width], total)
        with after.aside() as last:
            whole = tuple(after.scalar("whole", start) for start in reducer.identity)
            with after.loop("part", 0, threads // width) as part:
                after.add(ir.Reduce(whole, reducer, tuple(array[part] for array in parts)))
            _fold_in(after, cells, reducer, whole)
        # As one statement it is one thread's, whose own buffers are registers.
        after.add(ir.IfElse(ir.TRUE, tuple(last)))
    team = replace(bound_loop(thread, threads, axis, tuple(code.stmts)), location=loop.location)
    return (*outer.stmts, team, *after.stmts)


def _across_lanes(code: Code, reducer: ir.Reducer, totals: _Elements, width: int) -> None:
    for distance in (width >> n for n in range(1, width.bit_length())):
        theirs = tuple(code.array("theirs", total.dtype)[()] for total in totals)
        for total, other in zip(totals, theirs, strict=True):
            operands = (total, ir.as_index(distance), ir.as_index(width))
            code.add(ir.Invoke(SHUFFLE, operands, ("", "", ""), other))
        code.add(ir.Reduce(totals, reducer, theirs))


def _fold_in(code: Code, cells: _Elements, reducer: ir.Reducer, totals: _Elements) -> None:
    """Where a guard has kept every thread out, the element may be another's, or not exist."""
    pairs = zip(totals, reducer.identity, strict=True)
    with code.when(ir.any_of(ir.prim("ne", total, start) for total, start in pairs)):
        code.add(ir.Reduce(cells, reducer, totals))
