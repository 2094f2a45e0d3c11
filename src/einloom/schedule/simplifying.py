"""Tidying and spelling out a whole function's loops, for a person who wants to read them."""

from dataclasses import replace

from einloom import analysis, ir
from einloom.ir import limits


def simplified(func: ir.Func) -> ir.Func:
    """Indices and conditions lose whatever the loops and branches around them decide."""

    def visit(body: ir.Body, bounds: analysis.Bounds) -> ir.Body:
        return tuple(each for stmt in body for each in simplest(stmt, bounds))

    def simplest(stmt: ir.Stmt, bounds: analysis.Bounds) -> ir.Body:
        new = ir.map_own_exprs(stmt, bounds.simplify)
        is_steady = not ir.tensors_in(*ir.own_exprs(new))
        if _has_init(stmt) and not _is_sure_to_run(new, bounds):
            return (stmt,)  # an init runs even if its loops don't, so nothing in them is certain
        if isinstance(new, ir.IfElse) and isinstance(new.condition, ir.Const):
            return visit(new.then if new.condition.value else new.otherwise, bounds)
        if isinstance(new, ir.IfElse) and is_steady:
            then = visit(new.then, bounds.assume(new.condition))
            return (replace(new, then=then, otherwise=visit(new.otherwise, bounds)),)
        if isinstance(new, ir.For) and isinstance(new.domain, ir.Range) and is_steady:
            bounds = bounds.enter(new)
        if isinstance(stmt, ir.Block):
            # The loops that its bindings name tell where an init runs, and what may be reordered.
            pairs = zip(map(bounds.simplify, stmt.bindings), stmt.bindings, strict=True)
            kept = tuple(a if a.variables == b.variables else b for a, b in pairs)
            new = new.with_fields(bindings=kept)
            bounds = bounds.over(stmt.axes) if func.trusted else bounds
        return (ir.map_bodies(new, lambda inner: visit(inner, bounds)),)

    return replace(func, body=visit(func.loops, analysis.Bounds()))


def _is_sure_to_run(stmt: ir.Stmt, bounds: analysis.Bounds) -> bool:
    if isinstance(stmt, ir.For):
        return bounds.at_most(stmt.domain.start + 1, stmt.domain.stop)
    return isinstance(stmt, ir.Block)


def without_idle_statements(func: ir.Func) -> ir.Func:
    used = {*func.results, *ir.used_tensors(ir.transform(func.loops, _unless_alloc))}

    def rule(stmt: ir.Stmt) -> ir.Body:
        match stmt:
            case ir.Alloc(tensor) if not tensor.is_sparse:
                is_idle = tensor not in used
            case ir.Store(target, value):
                is_idle = target is value and func.trusted and not target.tensor.is_sparse
            case ir.For(domain=ir.Range(start, stop)) if not _has_init(stmt):
                is_idle = not stmt.body or analysis.Bounds().at_most(stop, start)
            case ir.IfElse() | ir.Block():
                is_idle = not any(ir.bodies(stmt))
            case _:
                is_idle = False
        return () if is_idle and not any(map(ir.has_check, ir.own_exprs(stmt))) else (stmt,)

    return replace(func, body=ir.transform(func.loops, rule))


def _unless_alloc(stmt: ir.Stmt) -> ir.Body:
    return () if isinstance(stmt, ir.Alloc) else (stmt,)


def _has_init(outer: ir.Stmt) -> bool:
    return any(isinstance(stmt, ir.Block) and stmt.init for stmt in ir.statements((outer,)))


def unrolled(func: ir.Func) -> ir.Func:
    """Writes out each loop that is marked for it, in a function without blocks."""

    def rule(loop: ir.Stmt) -> ir.Body:
        if not (isinstance(loop, ir.For) and loop.kind == "unroll") or ir.may_break(loop.body):
            return (loop,)
        count = ir.constant(loop.domain.stop - loop.domain.start)
        if count is None or ir.tensors_in(*ir.own_exprs(loop)) or isinstance(loop.domain, ir.Merge):
            return (loop,)
        size = count * sum(1 for _ in ir.statements(loop.body))
        limits.INLINED_OPERATIONS.check(size, f"the unrolled loop {loop.var}", loop.location)
        steps = (loop.domain.start + trip for trip in range(count))
        return tuple(stmt for at in steps for stmt in ir.fresh_copy(loop.body, {loop.var: at}))

    return replace(func, body=ir.transform(func.loops, rule))


def with_flat_temporaries(func: ir.Func) -> ir.Func:
    """Each plain one gets a single axis. Parameters keep theirs, which calls are checked by."""
    fixed = {*func.results, *analysis.exposed(func.loops)}
    flat = {
        old: replace(old, shape=(ir.product(ir.maximum(n, 0) for n in old.shape),))
        for old in ir.allocated_tensors(func.loops) - fixed
        if old.rank > 1
        if not (old.is_sparse or old.strides or old.alignments or old.axis_separators)
    }

    def rule(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load) and node.tensor in flat:
            return flat[node.tensor][analysis.offset(node)]
        return node

    return replace(func, body=ir.map_exprs(ir.redeclared(func.loops, flat), ir.rewriter(rule)))
