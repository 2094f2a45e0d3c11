"""A loop that waits for something rare, as a match or a new best, looks ahead for it in vectors.

A stretch in which no iteration would do anything is passed over, and any other runs as it is.
"""

from dataclasses import replace

from einloom import analysis, ir
from einloom.target import Target

_STRETCH = 32  # iterations
_PLAIN = ir.IfElse | ir.Store | ir.Reduce | ir.Alloc | ir.Let | ir.Break | ir.Check


def skip_ahead(func: ir.Func, target: Target) -> ir.Func:
    if not func.handwritten or func.may_overlap:
        return func
    unmeasured = set(func.arguments if func.fallback else ())  # C's callers give no lengths

    def visit(body: ir.Body, bounds: analysis.Bounds) -> ir.Body:
        return tuple(part for stmt in body for part in parts(stmt, bounds))

    def parts(stmt: ir.Stmt, bounds: analysis.Bounds) -> ir.Body:
        if not isinstance(stmt, ir.For):
            return (ir.map_bodies(stmt, lambda body: visit(body, bounds)),)
        if stmt.kind == "vector":
            return (stmt,)
        inside, hit = bounds.enter(stmt), ir.Tensor("hit", ir.BOOL, ())[()]
        if (probe := _probe(stmt, hit)) is None:
            return (ir.map_bodies(stmt, lambda body: visit(body, inside)),)
        # It reads further than the loop might, and from branches that the loop might not take.
        may_stop = any(isinstance(x, ir.Break | ir.Check) for x in ir.statements(stmt.body))
        certain = set() if may_stop else {x for each in probe for x in _surely_evaluated(each)}

        def is_safe(node: ir.Expr) -> bool:
            if isinstance(node, ir.Checked):  # of a whole row, as only C has
                return node in certain and stmt.var not in node.variables and bool(func.fallback)
            if not isinstance(node, ir.Load) or node in certain:
                return True
            pairs = zip(node.indices, node.tensor.shape, strict=True)
            return node.tensor not in unmeasured and all(inside.within(*pair) for pair in pairs)

        is_sound = all(map(is_safe, ir.subexprs(*ir.all_exprs(probe))))
        return _in_stretches(stmt, probe, hit) if is_sound else (stmt,)

    return replace(func, body=visit(func.loops, analysis.Bounds()))


def _surely_evaluated(stmt: ir.Stmt) -> list[ir.Expr]:
    nodes = list(ir.subexprs(*ir.own_exprs(stmt)))
    return [] if any(isinstance(node, ir.If) for node in nodes) else nodes


def _probe(loop: ir.For, hit: ir.Load) -> ir.Body | None:
    """For a search, a body that only sets `hit` where the loop's own would have an effect."""
    inner = list(ir.statements(loop.body))
    if loop.kind != "serial" or not all(isinstance(stmt, _PLAIN) for stmt in inner):
        return None
    if not isinstance(loop.domain, ir.Range) or ir.tensors_in(*ir.own_exprs(loop)):
        return None
    private = ir.allocated_tensors(loop.body)
    flag = ir.Reduce((hit,), ir.reducer("or", ir.BOOL), (ir.TRUE,))

    def has_effect(stmt: ir.Stmt) -> bool:
        is_exit = isinstance(stmt, ir.Break | ir.Check)
        return is_exit or any(each.tensor not in private for each in ir.targets(stmt))

    def quiet(body: ir.Body) -> ir.Body:
        match body:
            case (update,) if has_effect(update) and (changes := _when_it_changes(update)):
                return (ir.IfElse(changes, (flag,)),)
        if any(map(has_effect, body)):
            return (flag,)
        return tuple(ir.map_bodies(stmt, quiet) for stmt in body)

    if any(map(has_effect, loop.body)) or any(tensor.rank for tensor in private):
        return None
    exprs = ir.all_exprs(probe := quiet(loop.body))
    reads = [each for each in ir.loads(*exprs) if each.indices]
    steps = {ir.constant(ir.coefficient(analysis.offset(each), loop.var)) for each in reads}
    named = ir.defined_variables(loop.body)
    if not steps - {0} or steps - {-1, 0, 1}:
        return None
    if any(ir.loads(*each.indices) or named & each.variables for each in reads):
        return None
    changed = set(ir.written_tensors(loop.body)) - private
    keeps_best = any(x.tensor in changed and loop.var not in x.variables for x in ir.loads(*exprs))
    is_short = (ir.constant(loop.domain.stop - loop.domain.start) or _STRETCH) < _STRETCH
    return probe if (keeps_best or ir.leaves_loop(loop.body)) and not is_short else None


def _when_it_changes(stmt: ir.Stmt) -> ir.Expr | None:
    """For the update of a running best, a condition without which it does nothing."""
    if not isinstance(stmt, ir.Reduce) or len(stmt.targets) > 1 or ir.has_check(stmt.values[0]):
        return None
    match stmt.reducer.apply(stmt.targets, stmt.values)[0]:
        case ir.Prim("select", (wins, _, kept)) if kept is stmt.targets[0]:
            return wins
        case ir.Prim("max" | "min", _, ir.DType(is_integer=True)) as best:
            return ir.prim("ne", best, stmt.targets[0])
    return None


def _in_stretches(loop: ir.For, probe: ir.Body, hit: ir.Load) -> ir.Body:
    start, stop, first, stretch = map(ir.Var, ("start", "stop", "first", "stretch"))
    left = ir.Tensor("left", ir.BOOL, ())[()]

    def noted(stmt: ir.Stmt) -> ir.Body:
        return (ir.Store(left, ir.TRUE), stmt) if isinstance(stmt, ir.Break) else (stmt,)

    ahead = ir.For(loop.var, ir.Range(first, first + _STRETCH), probe, "vector")
    span = ir.Range(first, ir.minimum(first + _STRETCH, stop))
    busy = (
        ir.Alloc(left.tensor),
        ir.Store(left, ir.FALSE),
        replace(loop, domain=span, body=ir.transform(loop.body, noted)),
        *([ir.IfElse(left, (ir.Break(),))] if ir.leaves_loop(loop.body) else []),
    )
    body = (
        ir.Let(first, start + stretch * _STRETCH),
        ir.Alloc(hit.tensor),
        ir.Store(hit, ir.less(stop, first + _STRETCH)),
        ir.IfElse(ir.prim("not", hit), ir.fresh_copy((ahead,))),
        ir.IfElse(hit, busy),
    )
    stretches = ir.For(stretch, ir.Range.below(ir.ceildiv(stop - start, _STRETCH)), body)
    return (*map(ir.Let, (start, stop), ir.own_exprs(loop)), stretches)
