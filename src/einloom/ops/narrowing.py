"""A procedure gives way to a cheaper one if the program reads only a band of its result.

That is decided once the program is whole, as two readers must never see different orders.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from einloom import ir
from einloom.analysis import Bounds, estimate
from einloom.ir import regions, scopes
from einloom.ops.runs import RunBuilder
from einloom.ops.values import Value, point_in

# The elements from a start, and of a count, along the last axis.
Band = Callable[[ir.Expr, ir.Expr], Value]

_WORTH = 8  # the whole is at least so many times as long as the band


def unless_narrowed(builder: RunBuilder, whole: Value, band: Band) -> Value:
    """`whole` is a formula of one procedure's result, or else stays as it is."""
    match ir.tensors_in(whole.at(point_in(whole.shape))):
        case [made] if made.shape == whole.shape:
            # The copy is what readers name, so that all of the formula can be replaced.
            if whole.tensor is None:
                whole = builder.store(whole, None, made.name)
            assert whole.tensor is not None
            builder.revisions.append(partial(_narrowed, builder, made, whole.tensor, band))
    return whole


def _narrowed(
    builder: RunBuilder,
    made: ir.Tensor,
    read: ir.Tensor,
    band: Band,
    body: ir.Body,
    results: Sequence[ir.Tensor],
) -> ir.Body:
    stmts = list(ir.statements(body))
    maker = next((s for s in stmts if scopes.is_procedure(s) and made in s.func.results), None)
    uses = [use for stmt in stmts if stmt is not maker for use in _uses(stmt, read)]
    span = None if maker is None or read in results else _span(uses, read.shape[-1])
    if span is None:
        return body
    with builder.scope() as instead:
        part = band(*span)
    change = ir.load_replacer({read: lambda point: part.at((*point[:-1], point[-1] - span[0]))})

    def rewritten(body: ir.Body) -> ir.Body:
        new = [ir.map_bodies(_reading(stmt, change), rewritten) for stmt in body]
        for place, stmt in enumerate(body):
            if stmt is maker:
                return _joined(_joined(new[:place], instead), new[place + 1 :])
        return tuple(new)

    return scopes.pruned(rewritten(body), results)


def _uses(stmt: ir.Stmt, tensor: ir.Tensor) -> Iterator[tuple[ir.Expr, Bounds] | None]:
    """Each index along the last axis, and what is known of it. None is a use of the whole."""
    if (run := scopes.region_of(stmt)) is None:
        loads = [load for load in ir.loads(*ir.own_exprs(stmt)) if load.tensor is tensor]
        is_read = isinstance(stmt, ir.Let | ir.Check) or tensor not in scopes.own_names(stmt)
        yield from [(load.indices[-1], Bounds()) for load in loads] if is_read else [None]
        return
    whole = [*dict(run.updates).values(), *[out.init for op in run.ops for out in op.outs]]
    yield from [None] * (tensor in whole)
    for op in run.ops:
        for load in ir.loads(*regions.expressions(op)):
            if load.tensor is tensor:
                yield load.indices[-1], Bounds().over(op.axes)


def _span(
    uses: Sequence[tuple[ir.Expr, Bounds] | None], length: ir.Expr
) -> tuple[ir.Expr, ir.Expr] | None:
    """The start and the count of a band that holds them all, if it is short."""
    known = [use for use in uses if use is not None]
    for origin in (ir.as_index(0), length, length // 2) if known == uses else ():
        lows = [bounds.low(index - origin) for index, bounds in known]
        highs = [bounds.high(index - origin) for index, bounds in known]
        ends = [end for end in (*lows, *highs) if end is not None]
        if ends and len(ends) == 2 * len(known):
            start, count = origin + min(ends), max(ends) - min(ends) + 1
            # A reader whose loops may be empty proves nothing about the length.
            is_reached = all(bounds.within(index, length) for index, bounds in known)
            if count * _WORTH <= estimate(length) and is_reached:
                return start, ir.as_index(count)
    return None


def _reading(stmt: ir.Stmt, change: ir.ExprMap) -> ir.Stmt:
    if (run := scopes.region_of(stmt)) is None:
        return ir.map_own_exprs(stmt, change)
    assert isinstance(stmt, ir.Nested)
    ops = tuple(regions.with_exprs(op, change) for op in run.ops)
    return replace(stmt, func=replace(stmt.func, body=replace(run, ops=ops)))


def _joined(before: Sequence[ir.Stmt], after: Sequence[ir.Stmt]) -> ir.Body:
    """Runs of ops that meet become one, so that they can fuse."""
    first = scopes.region_of(before[-1]) if before else None
    second = scopes.region_of(after[0]) if after else None
    if first is None or second is None or first.updates:
        return (*before, *after)
    assert isinstance(before[-1], ir.Nested)
    run = scopes.run_of((*first.ops, *second.ops), second.updates, before[-1].func.strict_fp)
    return (*before[:-1], run, *after[1:])
