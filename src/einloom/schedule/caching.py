"""Primitives that put a copy of a buffer between a block and its operand or its result."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from einloom import analysis, ir
from einloom.analysis import Span
from einloom.schedule import legality
from einloom.schedule.buffer_indices import Side, check_dense, checked_scope, redirected
from einloom.schedule.instances import box_loops, coverage
from einloom.schedule.packing import always_exist
from einloom.schedule.tree import (
    Place,
    Refusal,
    blocks_in,
    find,
    located,
    own_variables,
    unused_block_name,
)


def cache_read(
    place: Place, tensor: ir.Tensor, scope: str, consumers: Sequence[Place]
) -> tuple[ir.Func, str]:
    """The copy serves the readers around the block, as far as the next write on either side."""
    cache, name = _cache_for(place, tensor, scope)
    place = consumers[0] if consumers else place
    depths = range(place.scope_depth, place.depth + 1)
    depth = next((n for n in depths if not _changes(place.path[n], tensor)), None)
    if depth is None:
        raise Refusal(f'can\'t copy {tensor.name} ahead of "{place.block.name}", which writes it')
    body, first = place.body_at(depth), place.position(depth)
    last = first + 1
    while first and not _changes(body[first - 1], tensor):
        first -= 1
    while last < len(body) and not _changes(body[last], tensor):
        last += 1
    names = {consumer.block.name for consumer in consumers}
    if not names <= {block.name for block in blocks_in(body[first:last])}:
        raise Refusal(f"needs consumers between which nothing writes {tensor.name}")

    def redirect(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.Block) or (names and stmt.name not in names):
            return (stmt,)
        hoisted = tensor in analysis.used(stmt.init)
        if hoisted and located(place.func, stmt.name).start_depth < depth:
            raise Refusal(f'would copy {tensor.name} after the init of "{stmt.name}" reads it')
        return redirected((stmt,), tensor, cache)

    run = [
        ir.transform((s,), redirect)[0] if tensor in analysis.used((s,)) else s
        for s in body[first:last]
    ]
    readers = [n for n, stmt in enumerate(run) if cache in analysis.used((stmt,))]
    if not readers:
        raise Refusal(f"finds no consumer that reads {tensor.name}")
    is_input = tensor not in analysis.written(place.func.loops)
    skipped = next(n for n, stmt in enumerate(run) if not isinstance(stmt, ir.Alloc))
    start = skipped if is_input else readers[0]
    outside = place.ancestor(depth)
    box = analysis.hull(analysis.accesses(tuple(run[start:]), [cache]), outside.bounds)
    run[start:start] = _copy(name, cache, tensor, box, outside)
    func = place.with_body_at(depth, (*body[:first], *run, *body[last:]))
    return _allocated(func, cache, tensor), name


def _changes(stmt: ir.Stmt, tensor: ir.Tensor) -> bool:
    allocated = any(isinstance(s, ir.Alloc) and s.tensor is tensor for s in ir.statements((stmt,)))
    return allocated or tensor in analysis.written((stmt,))


def cache_write(
    place: Place, tensor: ir.Tensor, scope: str, consumers: Sequence[Place]
) -> tuple[ir.Func, str]:
    """The block works on the cache. Unless it fills a box from scratch, that is copied in first."""
    cache, name = _cache_for(place, tensor, scope)
    depth = _private_depth(place, tensor)
    outside, (block,) = place.ancestor(depth), redirected((place.block,), tensor, cache)
    work, bounds = place.rebuilt((block,), depth), outside.bounds
    found = analysis.accesses(work, [cache])
    hull = analysis.clipped(analysis.hull(found, bounds), tensor, bounds)
    whole = _filled_box(found, hull, bounds)
    if whole and analysis.is_self_sufficient(found, bounds):
        back = _copy(name, tensor, cache, whole.box, outside, whole.condition)
    else:
        whole = None
        work = (
            _copy(unused_block_name(place.func, f"{name}_in"), cache, tensor, hull, outside) + work
        )
        back = _copy(name, tensor, cache, hull, outside)
    func = _allocated(outside.replaced(work + back), cache, tensor)
    if consumers and not (
        whole
        and legality.is_temporary(tensor, place.func)
        and tensor not in analysis.written(outside.replaced(()).loops)
    ):
        raise Refusal(f'needs "{place.block.name}" to set all of a temporary, for others to read')
    for consumer in consumers:
        if consumer.block is not place.block:
            reader = located(func, consumer.block.name)
            func = reader.replaced(redirected((reader.block,), tensor, cache))
    return func, name


def _private_depth(place: Place, tensor: ir.Tensor) -> int:
    """That of the outermost ancestor in which only the block uses the tensor."""
    for depth in range(place.scope_depth, place.depth + 1):
        others = place.rebuilt((), depth)
        if tensor not in analysis.used(others) and not any(_changes(s, tensor) for s in others):
            if place.block.init and place.start_depth < depth:
                break
            legality.check_fixed([], place.path[depth : depth + 1])
            return depth
    raise Refusal(f'needs block "{place.block.name}" to have {tensor.name} to itself as it reduces')


def _filled_box(
    found: Sequence[analysis.Access], hull: Sequence[Span], bounds: analysis.Bounds
) -> analysis.Filled | None:
    """The box that one of the writes fills, if no other access reaches outside it."""
    for write in (access for access in found if not access.reads and access.site.certain):
        box = analysis.filled(write.element.indices, write.site.loops, write.guard, bounds)
        if box and all(a.contains(b, bounds) for a, b in zip(box.box, hull, strict=True)):
            needs = set(ir.conjuncts(box.condition))
            guards = (ir.conjuncts(bounds.simplify(access.guard)) for access in found)
            if all(needs.issubset(guard) for guard in guards):
                return box
    return None


def _cache_for(place: Place, tensor: ir.Tensor, scope: str) -> tuple[ir.Tensor, str]:
    check_dense(tensor, place.func)
    scope = checked_scope(scope)
    name = unused_block_name(place.func, f"{tensor.name}_{scope}")
    return ir.Tensor(name.replace(".", "_"), tensor.dtype, tensor.shape, scope=scope), name


def _copy(
    name: str,
    target: ir.Tensor,
    source: ir.Tensor,
    box: Sequence[Span],
    place: Place,
    condition: ir.Expr = ir.TRUE,
) -> ir.Body:
    box = analysis.clipped(box, target, place.bounds)
    return _elementwise(
        name, target.shape, box, place, condition, lambda at: (target[at], source[at])
    )


def _elementwise(
    name: str,
    extents: Sequence[ir.Expr],
    box: Sequence[Span],
    place: Place,
    condition: ir.Expr,
    assignment: Callable[[tuple[ir.Expr, ...]], tuple[ir.Load, ir.Expr]],
) -> ir.Body:
    """A new block that makes one assignment at each point of the box."""
    axes = tuple(ir.Axis(ir.Var(f"v{n}"), extent) for n, extent in enumerate(extents))
    loops, point, inside = box_loops(box, place.bounds, own_variables(place.path[:-1]))
    store = ir.Store(*assignment(tuple(axis.var for axis in axes)))
    block = ir.Block(name, axes, point, (store,), where=ir.all_of([condition, inside]))
    return analysis.nest(loops, (block,))


def _allocated(func: ir.Func, new: ir.Tensor, like: ir.Tensor) -> ir.Func:
    """With `new` allocated where `like` is, or else at the start."""
    alloc = find(func, like)
    body, position = (
        (alloc.body_at(alloc.depth), alloc.position(alloc.depth)) if alloc else (func.loops, 0)
    )
    while position < len(body) and isinstance(body[position], ir.Alloc):
        position += 1
    body = (*body[:position], ir.Alloc(new), *body[position:])
    return alloc.with_body_at(alloc.depth, body) if alloc else replace(func, body=body)


def reindex(place: Place, tensor: ir.Tensor, side: Side) -> tuple[ir.Func, str]:
    """The block uses a copy whose dimensions are simply the axes that the access depends on."""
    block, depth = place.block, place.scope_depth
    check_dense(tensor, place.func)
    outside, loops = place.ancestor(depth), place.loops_from(depth)
    elements = [e for e in ir.loads(*ir.all_exprs(block.init + block.body)) if e.tensor is tensor]
    element, found = elements[0], coverage(block, loops, outside.bounds)
    foreign = own_variables([*loops, *ir.statements(block.init + block.body)])
    if len(elements) > 1 or element.variables & foreign or ir.loads(*element.indices):
        raise Refusal(f"needs {tensor.name} to be used at one element, given by the block's axes")
    if found is None:
        raise Refusal(f'needs block "{block.name}" to run over a box of its axes')
    longer = [axis for axis in block.axes if ir.constant(axis.extent) != 1]
    simple = analysis.bounds_in(analysis.axis_loops(longer)).simplify(element)
    used = [n for n, axis in enumerate(block.axes) if axis.var in simple.variables]
    axes, name = [block.axes[n] for n in used], f"{tensor.name}_reindex"
    name, shape = unused_block_name(place.func, name), tuple(axis.extent for axis in axes)
    if any(own_variables(place.path) & extent.variables for extent in shape):
        raise Refusal(f'needs the axes of block "{block.name}" to have fixed extents')
    cell = ir.Tensor(name, tensor.dtype, shape)[tuple(axis.var for axis in axes)]
    work = place.rebuilt(ir.map_exprs((block,), ir.substituter({element: cell})), depth)

    def assignment(point: tuple[ir.Expr, ...]) -> tuple[ir.Load, ir.Expr]:
        original = ir.substitute(simple, dict(zip(cell.indices, point, strict=True)))
        assert isinstance(original, ir.Load)
        return (cell.tensor[point], original) if side == "read" else (original, cell.tensor[point])

    box = [found.box[n] for n in used]
    copy = _elementwise(name, shape, box, outside, found.condition, assignment)
    if side == "read":
        if _changes(outside.stmt, tensor) or not always_exist([element], place):
            raise Refusal(f"can't read {element} early, as it may change or not exist")
        body = copy + work
    else:
        _check_sets_all(place, work, cell.tensor, tensor, box)
        variables = [stmt.var for stmt in ir.find_all(copy, ir.For)]
        legality.check_independent(outside, copy, variables)
        body = work + copy
    return _allocated(outside.replaced(body), cell.tensor, tensor), name


def _check_sets_all(
    place: Place, work: ir.Body, cache: ir.Tensor, tensor: ir.Tensor, box: Sequence[Span]
) -> None:
    found, bounds = analysis.accesses(work, [cache]), place.ancestor(place.scope_depth).bounds
    if (
        _private_depth(place, tensor) != place.scope_depth
        or not _filled_box(found, box, bounds)
        or not analysis.is_self_sufficient(found, bounds)
    ):
        raise Refusal(f'needs block "{place.block.name}" to set each element from scratch')
