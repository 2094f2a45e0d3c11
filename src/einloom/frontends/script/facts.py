"""What a function's loops prove about its blocks, whatever their labels claim."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from einloom import analysis, ir
from einloom.frontends.script import unstored

Path = tuple[ir.Stmt, ...]  # the statements around a block, outermost first


def settled(func: ir.Func, hoisted: Collection[str] = ()) -> ir.Func:
    """The function with each init where its loops put it, and `complete` set where it is proved."""

    def visit(body: ir.Body, path: Path) -> Iterator[ir.Stmt]:
        for stmt in body:
            changed = ir.map_bodies(stmt, lambda b, s=stmt: tuple(visit(b, (*path, s))))  # type: ignore[misc]
            if isinstance(stmt, ir.Block) and isinstance(changed, ir.Block):
                if stmt.init and stmt.name not in hoisted and not can_hoist_init(stmt, path):
                    changed = _with_init_in_body(changed)
                changed = replace(changed, complete=_is_complete(changed, path))
            yield changed

    func = unstored.with_zeros_stated(func)
    return replace(func, body=tuple(visit(func.loops, ())))


def _with_init_in_body(block: ir.Block) -> ir.Block:
    first = ir.all_of(ir.equal(axis.var, 0) for axis in block.axes if axis.kind == "reduce")
    start = block.init if first is ir.TRUE else (ir.IfElse(first, block.init),)
    return replace(block, init=(), body=start + block.body)


def can_hoist_init(block: ir.Block, path: Path) -> bool:
    """Whether running the init before the reduction loops is as good as at their first point."""
    reducing = analysis.reduction_variables(block)
    loops = [stmt for stmt in path if isinstance(stmt, ir.For) and stmt.var in reducing]
    in_init = frozenset().union(*[expr.variables for expr in ir.all_exprs(block.init)])
    for axis, binding in zip(block.axes, block.bindings, strict=True):
        if axis.kind == "reduce" and (axis.var in in_init or not _starts_at_zero(binding, loops)):
            return False
    if not loops:
        return True
    crossed = path[next(depth for depth, stmt in enumerate(path) if stmt is loops[0]) :]
    kept = [stmt for stmt in crossed if isinstance(stmt, ir.For) and stmt.var not in reducing]
    within = list(ir.statements(loops[0].body))
    changing = {loop.var for loop in loops} | {s.var for s in within if isinstance(s, ir.Let)}
    needed = [*ir.all_exprs(block.init), *[e for loop in kept for e in ir.own_exprs(loop)]]
    needed += [b for a, b in zip(block.axes, block.bindings, strict=True) if a.kind == "spatial"]
    guards = [part for part in ir.conjuncts(block.where) if reducing.isdisjoint(part.variables)]
    return (
        len(loops) + len(kept) == len(crossed)
        and all(changing.isdisjoint(expr.variables) for expr in needed + guards)
        and _has_its_buffers_to_itself(block, loops[0], ir.tensors_in(*needed, *guards))
        and (not kept or _points_are_apart(block, kept))
    )


def _starts_at_zero(binding: ir.Expr, loops: list[ir.For]) -> bool:
    """Whether the loops take a reduce axis through one whole reduction, up or down."""
    if any(isinstance(atom, ir.Coordinate) for atom in analysis.atoms(binding)):
        return True
    starts: dict[ir.Expr, ir.Expr] = {
        x.var: getattr(x.domain, "start", ir.as_index(0)) for x in loops
    }
    zeros: dict[ir.Expr, ir.Expr] = {loop.var: ir.as_index(0) for loop in loops}
    ends: dict[ir.Expr, ir.Expr] = {loop.var: loop.domain.stop - 1 for loop in loops}
    return any(ir.constant(ir.substitute(binding, at)) == 0 for at in (starts, zeros, ends))


def _has_its_buffers_to_itself(block: ir.Block, loop: ir.For, needed: list[ir.Tensor]) -> bool:
    def without_block(stmt: ir.Stmt) -> ir.Body:
        return () if isinstance(stmt, ir.Block) and stmt.name == block.name else (stmt,)

    others, started = ir.transform((loop,), without_block), set(ir.written_tensors(block.init))
    made = {stmt.tensor for stmt in ir.statements(others) if isinstance(stmt, ir.Alloc)}
    return started.isdisjoint(ir.used_tensors(others)) and {
        *made,
        *ir.written_tensors(others),
    }.isdisjoint(needed)


def _points_are_apart(block: ir.Block, loops: list[ir.For]) -> bool:
    """Whether no iteration of these spatial loops touches what another one writes."""
    point = replace(block, init=(), body=block.init + block.body)
    return not any(analysis.conflicts([], [*loops[:-1], replace(loops[-1], body=(point,))]))


def _is_complete(block: ir.Block, path: Path) -> bool:
    """Each axis is a whole loop, and the spatial ones pair off with the axes of each output."""
    whole = {s.var: s.domain for s in path if isinstance(s, ir.For)}
    domains = [
        whole.get(binding) if isinstance(binding, ir.Var) else None for binding in block.bindings
    ]
    if (
        block.where is not ir.TRUE
        or not len(path) == len(block.axes) == len(set(block.bindings))
        or domains != [ir.Range(ir.as_index(0), axis.extent) for axis in block.axes]
        or any(whole.keys() & e.variables for e in ir.all_exprs(block.init + block.body))
        or any(whole.keys() & axis.extent.variables for axis in block.axes)
    ):
        return False
    match block.body:
        case (ir.Store() as write,) if not block.init:
            axes = list(block.axes)
        case (ir.Reduce() as write,) | (ir.IfElse(_, (ir.Reduce() as write,), ()),):
            axes = [axis for axis in block.axes if axis.kind == "spatial"]
            starts = [stmt.target if isinstance(stmt, ir.Store) else None for stmt in block.init]
            if starts != list(write.targets):
                return False
        case _:
            return False
    outputs = ir.targets(write)
    inner = ir.statements(block.init + block.body)
    read = ir.tensors_in(*[e for s in inner for e in ir.own_exprs(s)[len(ir.targets(s)) :]])
    return all(out.tensor not in read and _covers(out, axes) for out in outputs)


def _covers(element: ir.Load, axes: list[ir.Axis]) -> bool:
    pairs = [(axis.var, axis.extent) for axis in axes if ir.constant(axis.extent) != 1]
    sizes = zip(element.indices, element.tensor.shape, strict=True)
    units = {ir.as_index(0), *[axis.var for axis in axes if ir.constant(axis.extent) == 1]}
    given = [(at, size) for at, size in sizes if not (ir.constant(size) == 1 and at in units)]
    return not element.tensor.is_sparse and len(given) == len(pairs) and set(given) == set(pairs)
