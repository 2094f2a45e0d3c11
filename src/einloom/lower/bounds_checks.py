"""Makes loops that a user wrote safe to run: what can't be proved about them is checked.

Indices and block axes get range checks, and a loop whose iterations may conflict runs in order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from einloom import analysis, ir
from einloom.analysis.conditions import comparisons, negation
from einloom.ir import limits
from einloom.ir.records import record
from einloom.ir.rewrite import Access, access_like
from einloom.schedule import legality
from einloom.schedule.reshaping import unrolled_copies
from einloom.schedule.tree import Place, Refusal, located
from einloom.target import Target


def refuse_threads(func: ir.Func, _: Target | None = None) -> ir.Func:
    for stmt in ir.statements(func.loops):
        if isinstance(stmt, ir.For) and stmt.kind == "thread":
            raise ir.ScheduleError(
                f"loop {stmt.var} is bound to {stmt.thread}, which a CPU lacks; "
                "use parallel for its cores, and vectorize for its lanes",
                stmt.location,
            )
    return func


def safeguard(func: ir.Func) -> ir.Func:
    if func.trusted:
        return func
    func = _with_bindings_checked(func)
    func = replace(func, body=_with_true_kinds(func, func.loops, ()))
    named = [stmt.var for stmt in ir.find_all(func.loops, ir.Let)]
    scalars = [each for each in func.params if isinstance(each, ir.Var) and each.high is None]
    unbounded = frozenset(var for var in named + scalars if var.dtype is ir.INDEX)
    known = _Knowledge(frozenset(ir.written_tensors(func.loops)), unbounded, func.location)
    return replace(func, body=_body(func.loops, known.assume(ir.all_of(func.requires))))


def _with_bindings_checked(func: ir.Func) -> ir.Func:
    """A race between a GPU's threads is an error, as running them in order would take too long."""
    for loop in ir.statements(func.loops):
        if isinstance(loop, ir.For) and loop.kind == "thread":
            try:
                func = legality.with_private_buffers(located(func, loop.var))
            except Refusal as refusal:
                message = f"binding loop {loop.var} to {loop.thread} {refusal.reason}"
                raise ir.ScheduleError(message, refusal.location or loop.location) from None
    return func


def _with_true_kinds(func: ir.Func, body: ir.Body, path: tuple[ir.Stmt, ...]) -> ir.Body:
    def checked(stmt: ir.Stmt) -> ir.Stmt:
        inner = (*path, stmt)
        if isinstance(stmt, ir.For) and not _kind_holds(Place(func, inner)):
            stmt = replace(stmt, kind="serial")
        return ir.map_bodies(stmt, lambda nested: _with_true_kinds(func, nested, inner))

    return tuple(map(checked, body))


def _kind_holds(place: Place) -> bool:
    loop = place.loop
    if loop.kind == "unroll" and isinstance(loop.domain, ir.Range):
        is_short = (ir.constant(loop.domain.extent) or 0) <= limits.UNROLLED_TRIPS.most
        return is_short and unrolled_copies((loop,)) <= limits.UNROLLED_COPIES.most
    try:
        legality.check_kind(place, loop)
    except Refusal:
        return False
    return True


@record
class _Knowledge:
    """What holds at one place. A proof may go by the axes' extents, or by their bindings."""

    written: frozenset[ir.Tensor]
    unbounded: frozenset[ir.Var]
    location: ir.Location | None
    by_axes: analysis.Bounds = analysis.Bounds()
    by_loops: analysis.Bounds = analysis.Bounds()
    bindings: tuple[tuple[ir.Expr, ir.Expr], ...] = ()
    # The variables of the loops around, if every point of their box is sure to be reached.
    box: frozenset[ir.Var] | None = frozenset()

    def bound(self, expr: ir.Expr) -> ir.Expr:
        return ir.substitute(expr, dict(self.bindings))

    def enter(self, loop: ir.For) -> _Knowledge:
        start, stop = loop.domain.start, loop.domain.stop
        if self.written.intersection(t for t in ir.tensors_in(start, stop) if not t.is_sparse):
            return replace(self, box=None)
        whole = isinstance(loop.domain, ir.Range) and isinstance(start, ir.Const)
        whole &= (ir.constant(stop - start) or 0) > 0
        whole &= not ir.contains(loop.body, ir.Break | ir.Check)
        return replace(
            self,
            by_axes=self.by_axes.bind(loop.var, start, stop),
            by_loops=self.by_loops.bind(loop.var, self.bound(start), self.bound(stop)),
            box=self.box | {loop.var} if whole and self.box is not None else None,
        )

    def assume(self, condition: ir.Expr, holds: bool = True) -> _Knowledge:
        if condition is ir.TRUE and holds:
            return self
        found = comparisons(condition if holds else negation(condition))
        facts = ir.all_of(filter(self._is_dependable, found))
        by_axes, by_loops = self.by_axes.assume(facts), self.by_loops.assume(self.bound(facts))
        return replace(self, by_axes=by_axes, by_loops=by_loops, box=None)

    def _is_dependable(self, fact: ir.Expr) -> bool:
        """Memory may change after the test, and a sum of arbitrary numbers may have wrapped."""
        sums = [side for side in fact.operands if side.operands]
        return not ir.loads(fact) and all(self.unbounded.isdisjoint(s.variables) for s in sums)

    def proves(self, value: ir.Expr, limit: ir.Expr) -> bool:
        return self.by_axes.within(value, limit) or self.by_loops.within(
            self.bound(value), self.bound(limit)
        )

    def in_range(self, value: ir.Expr, limit: ir.Expr, subject: str) -> ir.Expr:
        if self.proves(value, limit):
            return value
        plain, size = self.bound(value), ir.constant(limit)
        terms = [term for term, _ in ir.index.split_terms(plain)[0]]
        if self.box is not None and size is not None and self.box.issuperset(terms):
            low, high = self.by_loops.low(plain) or 0, self.by_loops.high(plain) or 0
            reached = (
                f"{value} reaches {low if low < 0 else high}, and must be from 0 to {size - 1}"
            )
            raise ir.BoundsError(f"{subject} is out of range: {reached}", self.location)
        failure = ir.Failure(ir.BoundsError, f"{subject} is out of range", self.location)
        return ir.Checked(value, self.never_negative(limit), failure)

    def never_negative(self, limit: ir.Expr) -> ir.Expr:
        return limit if self.by_axes.at_most(0, limit) else ir.maximum(limit, 0)


def _guard(known: _Knowledge) -> ir.ExprMap:
    memo: dict[ir.Expr, ir.Expr] = {}

    def visit(node: ir.Expr) -> ir.Expr:
        if node not in memo:
            memo[node] = guarded(node)
        return memo[node]

    def guarded(node: ir.Expr) -> ir.Expr:
        match node:
            case ir.If(test, then, otherwise):
                taken, other = (_guard(known.assume(test, holds)) for holds in (True, False))
                return ir.if_then_else(visit(test), taken(then), other(otherwise))
            case ir.Checked(value, limit, failure):
                return ir.Checked(visit(value), known.never_negative(visit(limit)), failure)
            case _ if isinstance(node, Access):
                return _access(node, list(map(visit, node.operands)), known)
        return ir.map_operands(node, visit)

    return visit


def _access(node: Access, operands: list[ir.Expr], known: _Knowledge) -> ir.Expr:
    tensor = node.tensor
    limits = tensor.shape if isinstance(node, ir.Load) else tensor.level_extents[: len(node.path)]
    safe = [known.in_range(x, n, repr(node)) for x, n in zip(operands, limits, strict=False)]
    if isinstance(node, ir.Coordinate):
        start, stop = (ir.Position(tensor, tuple(safe), end) for end in (False, True))
        safe.append(start + known.in_range(operands[-1] - start, stop - start, repr(node)))
    return access_like(node, tensor, tuple(safe))


def _body(body: ir.Body, known: _Knowledge) -> ir.Body:
    return tuple(each for stmt in body for each in _statement(stmt, known))


def _statement(stmt: ir.Stmt, known: _Knowledge) -> Iterator[ir.Stmt]:
    known = replace(known, location=stmt.location or known.location)
    match stmt:
        case ir.For():
            inside = known.enter(stmt)
            header = ir.map_own_exprs(
                stmt, _guard(inside if isinstance(stmt.domain, ir.Merge) else known)
            )
            yield ir.map_bodies(header, lambda body: _body(body, inside))
        case ir.Block():
            yield _block(stmt, known)
        case ir.IfElse(test, then, otherwise):
            then, otherwise = (
                _body(then, known.assume(test)),
                _body(otherwise, known.assume(test, False)),
            )
            yield replace(stmt, condition=_guard(known)(test), then=then, otherwise=otherwise)
        case ir.While(test, body):
            yield replace(stmt, condition=_guard(known)(test), body=_body(body, known.assume(test)))
        case ir.Alloc(tensor):
            failure = ir.Failure(ir.BoundsError, f"{tensor} has a negative size", known.location)
            sizes = zip(map(_guard(known), tensor.shape), tensor.shape, strict=True)
            doubtful = [new for new, old in sizes if new is not known.never_negative(old)]
            yield from (*[ir.Check(ir.less(-1, size), failure) for size in doubtful], stmt)
        case ir.Prefetch(target):  # the element need not exist, but what locates it must
            guard = _guard(replace(known, box=None))
            sources = [load for load in ir.loads(*target.indices) if not load.tensor.is_sparse]
            yield from [stmt] if all(guard(load) is load for load in sources) else []
        case ir.MatchedCall():
            yield from _call(stmt, known)
        case ir.Invoke():  # even an empty buffer has a start
            guard = _guard(known)
            yield from _last_lanes(stmt, known)
            starts = [p for p in stmt.pointers() if set(p.indices) <= {ir.as_index(0)}]
            yield ir.map_own_exprs(stmt, lambda each: each if each in starts else guard(each))
        case _:
            yield ir.map_own_exprs(stmt, _guard(known))


def _last_lanes(call: ir.Invoke, known: _Knowledge) -> Iterator[ir.Check]:
    for start, vector in zip(call.arguments, call.vectors, strict=False):
        if vector and isinstance(start, ir.Load):
            element, lanes = vector.split("x")
            count = ir.dtype(element).size * int(lanes) // start.dtype.size
            first, limit = _guard(known)(start.indices[-1]), start.tensor.shape[-1] - count + 1
            if not known.proves(first, limit):
                message = f"the {vector} at {start} is out of range"
                failure = ir.Failure(ir.BoundsError, message, known.location)
                yield ir.Check(ir.less(first, limit), failure)


def _call(call: ir.MatchedCall, known: _Knowledge) -> ir.Body:
    """Where a window may reach past its tensor, the checked loops run instead."""
    checked, unsure = _body(call.meaning, known), replace(known, box=None)
    if checked == call.meaning:
        return (call,)
    if any(
        _guard(unsure)(x) is not x
        for x, way in zip(call.arguments, call.accesses, strict=True)
        if not way
    ):
        return checked
    fits = [call.has_work]
    for position, window in call.windows.items():
        lasts = [extent - 1 for extent in call.extents(position)]
        for corner in product(*[(ir.as_index(0), last) for last in lasts]):
            element = window.at(corner)
            if ir.loads(*element.indices):
                return checked
            for at, size in zip(element.indices, element.tensor.shape, strict=True):
                fits += [ir.less(-1, at), ir.less(at, size)]
    return (ir.IfElse(known.by_axes.simplify(ir.all_of(fits)), (call,), checked),)


def _block(block: ir.Block, outside: _Knowledge) -> ir.Block:
    reducing = analysis.reduction_variables(block)
    # The init runs outside the reduction loops, so it can't count on what limits them.
    lasting = [part for part in ir.conjuncts(block.where) if reducing.isdisjoint(part.variables)]
    at_start, at_point = outside.assume(ir.all_of(lasting)), outside.assume(block.where)
    axes, bindings = [], []
    for axis, binding in zip(block.axes, block.bindings, strict=True):
        known = at_start if block.init and axis.kind == "spatial" else at_point
        guard, subject = _guard(known), f'axis {axis.var} of block "{block.name}"'
        axes.append(replace(axis, extent=guard(axis.extent)))
        bindings.append(known.in_range(guard(binding), axes[-1].extent, subject))

    def inside(known: _Knowledge) -> _Knowledge:
        by_axes = known.by_axes.over(axes)
        own = [(a.var, known.bound(b)) for a, b in zip(axes, block.bindings, strict=True)]
        return replace(known, by_axes=by_axes, bindings=(*known.bindings, *own))

    return replace(
        block,
        axes=tuple(axes),
        bindings=tuple(bindings),
        where=_guard(outside)(block.where),
        init=_body(block.init, inside(at_start)),
        body=_body(block.body, inside(at_point)),
    )
