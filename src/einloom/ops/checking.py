"""Makes the checks that ops hold in their formulas, apart from those ops.

A formula is evaluated only where something reads it, and in the planner's order. An eager language
checks every index, in the order of its source.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir import scopes
from einloom.ir.regions import expressions, live_ops, with_own_axes, with_tensors

_Covered = dict[ir.Tensor, set[int]]  # for each that is read: the axes along which all of it is
_Check = tuple[ir.Generic, ir.Expr]
_NEVER = ir.Failure(ir.BoundsError, "a total of indices is negative")


def checks_in(op: ir.Generic) -> list[ir.Expr]:
    """Indices that fail where the op would. A check in a branch needs its choice around it."""
    return [
        node if isinstance(node, ir.Checked) else ir.cast(ir.cast(node, ir.BOOL), ir.INDEX)
        for node in _always_evaluated(expressions(op), (ir.Checked, ir.If))
        if ir.has_check(node)
    ]


def checking(op: ir.Generic, checks: Iterable[ir.Expr]) -> Iterator[ir.Generic]:
    """Ops that make these checks of its, and only add them up: one for those on the same axes."""
    groups: dict[tuple[ir.Axis, ...], ir.Expr] = {}
    for check in checks:
        used = check.variables | op.where.variables
        # Any other axis matters only if it may be empty, and then nothing is checked.
        axes = tuple(
            ir.Axis(a.var, a.extent if a.var in used else ir.minimum(a.extent, 1), "reduce")
            for a in op.axes
            if a.var in used or not Bounds().at_most(1, a.extent)
        )
        groups[axes] = ir.prim("add", groups[axes], check) if axes in groups else check
    for axes, value in groups.items():
        total = ir.Output(ir.Tensor("checked", ir.INDEX, ()), ())
        reducer = ir.reducer("add", ir.INDEX) if axes else None
        yield ir.Generic("check", axes, (value,), (total,), op.where, reducer, op.location)


def with_unread_checks(body: ir.Body, results: Sequence[ir.Tensor], first: bool = True) -> ir.Body:
    """Also makes the checks of the elements that nothing reads: `first`, or within their runs."""
    place = _after if first else _including
    kept = [stmt for stmt in ir.statements(scopes.pruned(body, results)) if scopes.region_of(stmt)]
    stored = {tensor for stmt in kept for tensor in scopes.defined_by(stmt)}

    def visit(stmts: ir.Body) -> ir.Body:
        made: set[Hashable] = set()
        unread = [_unread(scopes.region_of(stmt), stored, made) for stmt in stmts]
        return tuple(
            each
            for stmt, checks in zip(stmts, unread, strict=True)
            for each in place(_distinct(checks, made), ir.map_bodies(stmt, visit))
        )

    return visit(body)


def with_checks_first(body: ir.Body) -> ir.Body:
    """The last run writes the parameters, so a call that fails then leaves them as they were."""
    *earlier, last = body
    run = scopes.region_of(last)
    assert run is not None
    checks = [(op, check) for op in run.ops for check in checks_in(op)]
    return (*earlier, *_after(_distinct(checks, set()), last))


def _always_evaluated(roots: Iterable[ir.Expr], kinds: tuple[type, ...]) -> Iterator[ir.Expr]:
    """The outermost nodes of these kinds, other than in the sides of a choice."""
    seen, pending = set(), [*roots]
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, kinds):
            yield node
        else:
            pending += node.operands[:1] if isinstance(node, ir.If) else node.operands


def _unread(run: ir.Region | None, stored: set[scopes.Name], made: set[Hashable]) -> list[_Check]:
    """The run's checks that it may not make. The others are added to `made`."""
    if run is None:
        return []
    outs = (out.tensor for op in run.ops for out in op.outs)
    whole = (*filter(stored.__contains__, outs), *dict(run.updates).values())
    covered: _Covered = {tensor: {*range(tensor.rank)} for tensor in whole}
    unread: list[_Check] = []
    for op in reversed(run.ops):
        visited = _visited(op, covered)
        own = {axis.var for axis in op.axes}
        for check in checks_in(op):
            if visited is not None and own & check.variables <= visited:
                made.add(_meaning(op, check))
            else:
                unread.append((op, check))
        if visited is not None:
            _note_reads(op, visited, covered)
    return unread[::-1]


def _visited(op: ir.Generic, covered: _Covered) -> set[ir.Var] | None:
    """The op's axes that are sure to be gone through from end to end, if it runs at all."""
    outs = [out for out in op.outs if out.tensor in covered]
    if not outs or any(ir.constant(axis.extent) == 0 for axis in op.axes):
        return None
    if any(len(covered[out.tensor]) == out.tensor.rank for out in outs):
        return {axis.var for axis in op.axes}
    at = {out.at[axis] for out in outs for axis in covered[out.tensor]}
    return {axis.var for axis in op.axes if axis.kind == "reduce" or axis.var in at}


def _note_reads(op: ir.Generic, visited: set[ir.Var], covered: _Covered) -> None:
    for out in op.outs:
        if isinstance(out.init, ir.Tensor) and out.tensor in covered:
            _cover(covered, out.init, covered[out.tensor])
    extents = {axis.var: axis.extent for axis in op.axes if axis.var in visited}
    pending = expressions(op) if op.where is ir.TRUE else []
    while loads := [*_always_evaluated(pending, (ir.Load,))]:
        for load in loads:
            assert isinstance(load, ir.Load)
            _cover(covered, load.tensor, _axes_read(load, extents))
        pending = [index for load in loads for index in load.operands]


def _cover(covered: _Covered, tensor: ir.Tensor, axes: set[int]) -> None:
    """A row and a column don't make a matrix, so only the better reader counts."""
    covered[tensor] = max(covered.get(tensor, axes), axes, key=len)


def _axes_read(load: ir.Load, extents: dict[ir.Var, ir.Expr]) -> set[int]:
    shape, indices = load.tensor.shape, load.indices
    steps = [var for var in extents if var in load.variables]
    digits = (node for node in ir.subexprs(*indices) if isinstance(node, ir.Prim))
    is_reshape = not ir.loads(*indices) and all(node.op in ("floordiv", "mod") for node in digits)
    if is_reshape and ir.product(map(extents.__getitem__, steps)) is ir.product(shape):
        return {*range(len(shape))}
    return {
        axis
        for axis, (index, size) in enumerate(zip(indices, shape, strict=True))
        if isinstance(index, ir.Var) and extents.get(index) is size and indices.count(index) == 1
    }


@cache
def _placeholder(number: int) -> ir.Var:
    return ir.Var(f"i{number}")


def _meaning(op: ir.Generic, check: ir.Expr) -> Hashable:
    """The same for two ops that make the same check."""
    axes = [axis for axis in op.axes if axis.var in ir.variables_in(check, op.where)]
    alike = ir.substituter({axis.var: _placeholder(n) for n, axis in enumerate(axes)})
    return alike(check), alike(op.where), *[axis.extent for axis in axes]


def _distinct(checks: Iterable[_Check], made: set[Hashable]) -> list[_Check]:
    found = []
    for op, check in checks:
        if (meaning := _meaning(op, check)) not in made:
            made.add(meaning)
            found.append((op, check))
    return found


def _after(checks: Sequence[_Check], stmt: ir.Stmt) -> ir.Body:
    """A run, preceded by these checks. The formulas that they need are computed twice, not kept."""
    if not checks or not isinstance(stmt, ir.Nested) or (run := scopes.region_of(stmt)) is None:
        return (stmt,)
    passes = [with_own_axes(each) for op, check in checks for each in checking(op, [check])]
    needed = live_ops([*run.ops, *passes], [op.outs[0].tensor for op in passes])[: -len(passes)]
    shared = live_ops(needed, [op.outs[0].tensor for op in needed if not _is_formula(op)])
    is_shared = {*map(id, shared)}
    made_twice = [op.outs[0].tensor for op in needed if id(op) not in is_shared]
    twins = {tensor: replace(tensor) for tensor in made_twice}
    passes = [with_tensors(op, twins) for op in passes]
    first = [op if id(op) in is_shared else with_tensors(with_own_axes(op), twins) for op in needed]
    rest = [op for op in run.ops if id(op) not in is_shared]
    return (
        scopes.run_of([*first, *passes], (), stmt.func.strict_fp),
        *map(_keeping, passes),
        scopes.run_of(rest, run.updates, stmt.func.strict_fp),
    )


def _including(checks: Sequence[_Check], stmt: ir.Stmt) -> ir.Body:
    """A run that makes these checks too. It stays whole, as a model's layers need."""
    if not checks or not isinstance(stmt, ir.Nested) or (run := scopes.region_of(stmt)) is None:
        return (stmt,)
    passes = [with_own_axes(each) for op, check in checks for each in checking(op, [check])]
    whole = scopes.run_of([*run.ops, *passes], run.updates, stmt.func.strict_fp)
    return (whole, *map(_needing, passes))


def _keeping(op: ir.Generic) -> ir.Stmt:
    """A statement that may fail, and so isn't dropped. It needs the op, or does its work."""
    if not op.axes and op.where is ir.TRUE:
        return ir.Let(ir.Var("checked"), op.values[0], location=op.location)
    return _needing(op)


def _needing(op: ir.Generic) -> ir.Stmt:
    return ir.Check(ir.less(-1, op.outs[0].tensor[()]), _NEVER, location=op.location)


def only_keeps_checks(stmt: ir.Stmt) -> bool:
    """Whether it is there only so that a run's checks are not dropped."""
    return isinstance(stmt, ir.Check) and stmt.failure == _NEVER


def _is_formula(op: ir.Generic) -> bool:
    out = op.outs[0]
    return op.reducer is None and len(op.outs) == 1 and not (out.init or out.tensor.is_sparse)
