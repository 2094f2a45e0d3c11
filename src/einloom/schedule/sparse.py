"""Loops that a user wrote over whole axes are made to visit only the stored entries."""

from contextlib import suppress
from dataclasses import replace

from einloom import analysis, ir
from einloom.schedule.reductions import with_start_apart
from einloom.schedule.tree import Place, Refusal, blocks_in, located, own_variables


def with_sparse_domains(func: ir.Func) -> ir.Func:
    """A loop follows the levels outside which the one block in it does nothing."""
    if func.trusted:  # planned, so its loops have their domains
        return func
    for name in [block.name for block in blocks_in(func.loops) if _stored_test(block.body)]:
        for loop in located(func, name).outer_loops:
            with suppress(Refusal):
                func = _follow(located(func, name), loop.var)
    return func


def _stored_test(body: ir.Body) -> ir.Expr | None:
    match body:
        case (ir.IfElse(condition, _, ()),):
            if any(isinstance(node, ir.Stored) for node in ir.subexprs(condition)):
                return condition
    return None


def _follow(place: Place, var: ir.Var) -> ir.Func:
    block, at, bind = place.block, located(place.func, var), analysis.binder(place.block)
    loop, inner, test = at.loop, place.loops_from(at.depth), _stored_test(block.body)
    from_zero = isinstance(loop.domain, ir.Range) and loop.domain.start is ir.as_index(0)
    if test is None or not from_zero or any(len(each.body) > 1 for each in inner):
        return place.func
    unknown = own_variables(inner[1:])
    support = _support(bind(test), var, unknown, at)
    has_holes = any(map(_has_holes, ir.subexprs(support)))  # which can't merge, and need the test
    is_walked = isinstance(support, ir.Stored) and _has_distinct_coordinates(
        support, loop.domain.stop
    )
    if var not in support.variables or (has_holes and not is_walked):
        return place.func
    if block.init and var not in place.reducing:
        start = bind(_stored_test(block.init) or ir.TRUE)
        if _support(start, var, unknown, at) is not support:
            outside = place.ancestor(min(place.start_depth, at.depth))
            return _follow(
                located(with_start_apart(place, outside, block.name)[0], block.name), var
            )

    (guarded,) = block.body
    assert isinstance(guarded, ir.IfElse)
    known = [] if has_holes else ir.conjuncts(support)
    left = ir.all_of(c for c in ir.conjuncts(test) if bind(c) not in known)
    body = guarded.then if left is ir.TRUE else (replace(guarded, condition=left),)
    body = place.rebuilt((replace(block, body=body),), at.depth + 1)
    if is_walked and isinstance(support, ir.Stored):
        tensor, parent = support.tensor, support.path[:-1]
        positions = ir.Range(*(ir.Position(tensor, parent, end) for end in (False, True)))
        body = ir.map_exprs(body, ir.substituter({var: ir.Coordinate(tensor, parent, var)}))
        loop = replace(loop, domain=positions, body=body)
    elif loop.kind == "serial":
        loop = replace(loop, domain=ir.Merge(loop.domain.stop, support), body=body)
    func = at.replaced((loop,))
    same_start = not block.init or located(func, block.name).reducing == place.reducing
    return func if same_start else place.func


def _support(condition: ir.Expr, var: ir.Var, unknown: set[ir.Var], at: Place) -> ir.Expr:
    """What the condition says about the loop over `var`, before the loops in it have a value."""
    match condition:
        case ir.Prim("and" | "or" as op, parts):
            return ir.prim(op, *(_support(part, var, unknown, at) for part in parts))
        case ir.Stored(tensor, path) if var in path and tensor.structure in at.func.params:
            above = path[: path.index(var)]
            assert tensor.format is not None
            fixed = all(x.variables.isdisjoint({var, *unknown}) and not ir.loads(x) for x in above)
            # The loop's bounds are read before any guard, so the nodes above must exist.
            exists = all(map(at.bounds.within, above, tensor.level_extents))
            if fixed and exists and not tensor.format.tree[len(above)].is_full:
                return ir.Stored(tensor, (*above, var))
    return ir.TRUE


def _has_holes(node: ir.Expr) -> bool:
    if not (isinstance(node, ir.Stored) and node.path and node.tensor.format):
        return False
    return node.tensor.format.tree[len(node.path) - 1].traits.has_holes


def _has_distinct_coordinates(node: ir.Stored, stop: ir.Expr) -> bool:
    tensor, level = node.tensor, len(node.path) - 1
    assert tensor.format is not None
    return tensor.format.tree[level].unique and stop is tensor.level_extents[level]
