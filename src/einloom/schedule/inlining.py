"""Primitives that do away with a temporary, by folding one block into another."""

from dataclasses import replace

from einloom import analysis, ir
from einloom.schedule import legality
from einloom.schedule.moving import check_inputs_last, check_stays_within
from einloom.schedule.packing import always_exist
from einloom.schedule.tree import Place, Refusal, blocks_in, located, own_variables, without_allocs


def compute_inline(place: Place) -> ir.Func:
    """Each read of what the block stores computes that value instead."""
    block, store = place.block, _sole_store(place.block)
    tensor, remaining = store.target.tensor, place.ancestor(0).replaced(place.removed(0))
    if not legality.is_temporary(tensor, place.func):
        raise Refusal(f"would remove {tensor.name}, which is needed whole")
    if tensor in analysis.written(remaining.loops) or tensor in ir.tensors_in(store.value):
        raise Refusal(f'needs block "{block.name}" to be the only one that sets {tensor.name}')
    if tensor in analysis.exposed(remaining.loops):
        raise Refusal(f"would remove {tensor.name}, whose address an external function takes")
    point, found = _solved(store.target, analysis.axis_loops(block.axes), ir.TRUE, place)
    value = ir.substitute(store.value, found[0]) if found else store.value
    if not tensor.rank:  # a scalar tells no point, so it is read where the loops are the same
        value = analysis.binder(block)(value)
    depth = _inlining_depth(place, tensor, store.value)
    if not found or value.variables & own_variables([*place.path[depth:], *_lets(place, depth)]):
        raise Refusal(f"needs {store.target} to tell which point of the block stored it")

    total = (block.complete and depth >= place.root_depth) or (
        found[1] is ir.TRUE and always_exist(ir.loads(store.value), place)
    )
    if not total:
        _check_stored_first(tensor, place, depth)

    def inlined(indices: tuple[ir.Expr, ...]) -> ir.Expr:
        return ir.substitute(value, dict(zip(point, indices, strict=True)))

    body, change = without_allocs(remaining.loops, [tensor]), ir.load_replacer({tensor: inlined})
    roots = (ir.map_exprs((s,), change)[0] if tensor in analysis.used((s,)) else s for s in body)
    return replace(place.func, body=tuple(roots))


def _check_stored_first(tensor: ir.Tensor, place: Place, depth: int) -> None:
    """A reader may discard an element that was never stored, so no work can hang on those."""
    found = analysis.accesses(place.body_at(depth), [tensor])
    if not analysis.is_self_sufficient(found, place.ancestor(depth).bounds):
        raise Refusal(f"can't show that each element of {tensor.name} that is read is stored")


def _is_always_read(element: ir.Load, value: ir.Expr) -> bool:
    choices = [node for node in ir.subexprs(value) if isinstance(node, ir.If)]
    eager = ir.substitute(value, {n: ir.cast(n.condition, n.dtype) for n in choices})
    return element in ir.loads(eager)


def _lets(place: Place, depth: int) -> list[ir.Stmt]:
    """The Lets in scope at the statement, inside the ancestor at `depth`."""
    before = (stmt for n in range(depth + 1, place.depth + 1) for stmt in place.siblings(n)[0])
    return [stmt for stmt in before if isinstance(stmt, ir.Let)]


def _inlining_depth(place: Place, tensor: ir.Tensor, value: ir.Expr) -> int:
    """The depth of a run of statements that holds the readers, and doesn't change the operands."""
    work, top = (ir.Let(ir.Var("value", value.dtype), value),), located(place.func, tensor).depth
    refusal = Refusal(f"needs {tensor.name} to be stored before it is read")
    for depth in range(top, place.depth + 1):
        before, after = place.siblings(depth)
        readers = [n + 1 for n, stmt in enumerate(after) if tensor in analysis.used((stmt,))]
        run = (place.path[depth], *after[: max(readers, default=0)])
        try:
            if tensor.rank or depth < place.depth or _may_change_operands(place, run):
                check_inputs_last(work, run, ())
            check_stays_within(tensor, place, depth)
        except Refusal as reason:
            refusal = reason if depth == top else refusal
        else:
            if tensor not in analysis.used(before):
                return depth
    raise refusal


def _may_change_operands(place: Place, run: ir.Body) -> bool:
    """Whether they may write what the first one reads, other than as the last one ends."""
    found, last = analysis.accesses(run), run[-1]
    once = [site.loops for site in analysis.sites((last,))] == [()]
    done = last.name if isinstance(last, ir.Block) and once and not last.init else None
    names = [access.site.block.name if access.site.block else "" for access in found]
    reads = [
        a for a, name in zip(found, names, strict=True) if name == place.block.name and a.reads
    ]
    writes = [a for a, name in zip(found, names, strict=True) if a.writes and name != done]
    return any(
        analysis.may_meet(read, write, analysis.bounds_in(place.context))
        for read in reads
        for write in writes
    )


def _sole_store(block: ir.Block) -> ir.Store:
    match block.body:
        case (ir.Store() as store,) if not block.init:
            return store
    raise Refusal(f'needs block "{block.name}" to be one plain assignment', block.location)


Solution = tuple[dict[ir.Expr, ir.Expr], ir.Expr]


def _solved(
    element: ir.Load, loops: list[ir.For], guard: ir.Expr, place: Place
) -> tuple[list[ir.Expr], Solution | None]:
    """New variables for the element's indices, and the loops in terms of those."""
    point, bounds = [ir.Var(f"x{n}") for n in range(element.tensor.rank)], place.bounds
    for var, size in zip(point, element.tensor.shape, strict=True):
        bounds = bounds.bind(var, 0, size)
    return list(point), analysis.inverse(element.indices, loops, guard, point, bounds)


def reverse_compute_inline(place: Place) -> ir.Func:
    """The block that stores what this one reads goes on to do this one's work."""
    consumer, store = place.block, _sole_store(place.block)
    if isinstance(store.value, ir.Load) and _is_folded_into(store.value.tensor, place):
        return _stored_in_its_place(place, store.target, store.value)
    producer, produced = _producer_of(place)
    depth = place.shared_depth(producer)
    body, first, last = place.body_at(depth), producer.position(depth), place.position(depth)
    rest, output = place.removed(depth), store.target.tensor
    between = (*body[first:last], *rest)
    if any(isinstance(stmt, ir.IfElse) for stmt in producer.path[depth:]):
        raise Refusal(f'would put block "{consumer.name}" under a condition')
    _check_private(place, producer, produced, depth)
    operands = analysis.used((consumer,)) - produced - {output}
    made = ir.allocated_tensors(between)
    for tensor in operands & (analysis.written(between) | made):
        raise Refusal(f"would read {tensor.name} before it is ready")
    if output in analysis.used(between):
        raise Refusal(f"would write {output.name} while it is still in use")
    if any(isinstance(stmt, ir.Let | ir.Check) for stmt in body[first:last]):
        raise Refusal("can't move work across a variable or a check")
    for element in (e for e in ir.loads(*ir.own_exprs(store)) if e.tensor in produced):
        if not (_is_always_read(element, store.value) or always_exist([element], place)):
            raise Refusal(f'needs each point of block "{consumer.name}" to read {element}')
        if not producer.block.complete:
            _check_stored_first(element.tensor, place, depth)
    proved = consumer.complete and producer.block.complete and depth == place.root_depth
    if output in ir.tensors_in(store.value, consumer.where) and not proved:
        raise Refusal(f"can't show that each element of {output.name} is updated just once")

    loops, guard = _domain(place, depth, proved)
    (work,) = ir.map_exprs((store,), analysis.binder(consumer)) if not proved else (store,)
    if not proved or output in ir.tensors_in(store.value):
        alone = analysis.nest(loops, (ir.IfElse(guard, (work,)),))
        legality.check_independent(place.ancestor(depth), alone, [loop.var for loop in loops])
    merged = _merged(producer.block, work, loops, guard, produced, place.ancestor(depth))
    unguarded = merged.where is producer.block.where and isinstance(merged.body[-1], ir.Store)
    merged = replace(merged, complete=proved and unguarded)
    allocation = [s for s in body[first:last] if isinstance(s, ir.Alloc) and s.tensor is output]
    new = (
        *body[:first],
        *allocation,
        *producer.rebuilt((merged,), depth),
        *without_allocs(body[first + 1 : last], [output] * len(allocation)),
        *rest,
        *body[last + 1 :],
    )
    func = place.with_body_at(depth, new)
    func = replace(func, body=without_allocs(func.loops, produced))
    return func if merged.complete else legality.rechecked(func, place.func)


def _is_folded_into(tensor: ir.Tensor, place: Place) -> bool:
    """Whether an earlier nest leaves it as the result of a reduction."""
    if tensor in analysis.written(place.path[:1]):
        return False
    earlier = blocks_in(place.siblings(0)[0])
    writers = [block for block in earlier if tensor in analysis.written((block,))]
    return any(isinstance(stmt, ir.Reduce) for block in writers[-1:] for stmt in block.body)


def _stored_in_its_place(place: Place, target: ir.Load, source: ir.Load) -> ir.Func:
    """The block copies each element of a temporary, so its users can work where the copy goes."""
    func, depth, old, new = place.func, place.root_depth, source.tensor, target.tensor
    loops = analysis.axis_loops(place.block.axes)
    point, found = _solved(source, loops, ir.TRUE, place)
    _, apart = _solved(target, loops, ir.TRUE, place)
    is_whole = found and found[1] is ir.TRUE and place.block.complete and not depth
    if not (is_whole and found and apart and len(found[0]) == len(apart[0]) == len(loops)):
        raise Refusal(f"needs each element of {old.name} to be moved to one of its own")
    moved = ir.substitute(target, found[0])
    if not moved.variables.isdisjoint(own_variables(place.path)) or ir.loads(*target.indices):
        raise Refusal(f'needs block "{place.block.name}" to use only its own axes')
    if not func.trusted:  # an index that is out of range would now fail elsewhere, or not at all
        raise Refusal("can't show that each access is in range")
    before, after = place.siblings(0)
    rest, exposed = place.removed(0), analysis.exposed(func.loops)
    is_plain = not (old.is_sparse or new.is_sparse or func.may_overlap or {old, new} & exposed)
    if not (is_plain and legality.is_temporary(old, func)) or old in analysis.used(rest + after):
        raise Refusal(f"would remove {old.name}, which is needed elsewhere")
    first = next((n for n, stmt in enumerate(before) if old in analysis.used((stmt,))), 0)
    between = without_allocs(before[first:], [old, new])
    if new is old or new in analysis.used(between + rest):
        raise Refusal(f"would write {new.name} while it is still in use")
    if any(isinstance(stmt, ir.Let) for stmt in between):
        raise Refusal("can't move work across a variable")

    def there(indices: tuple[ir.Expr, ...]) -> ir.Expr:
        return ir.substitute(moved, dict(zip(point, indices, strict=True)))

    allocation = [s for s in before[first:] if isinstance(s, ir.Alloc) and s.tensor is new]
    work = ir.map_exprs(between, ir.load_replacer({old: there}))
    body = (*without_allocs(before[:first], [old]), *allocation, *work, *rest, *after)
    return legality.rechecked(replace(func, body=body), func)


def _producer_of(place: Place) -> tuple[Place, set[ir.Tensor]]:
    """The last block before this one to write something that it reads, and those tensors."""
    read = analysis.used((place.block,)) - analysis.written((place.block,))
    for depth in range(place.depth, place.scope_depth - 1, -1):
        for stmt in reversed(place.siblings(depth)[0]):
            if not read & analysis.written((stmt,)):
                continue
            writers = [b for b in blocks_in((stmt,)) if read & analysis.written((b,))]
            if (
                not writers
                or writers[-1].init
                or any(not isinstance(each, ir.Store) for each in writers[-1].body)
            ):
                raise Refusal(
                    "needs a producer that only stores; `accumulate` gives a reduction one"
                )
            return located(place.func, writers[-1].name), read & analysis.written(writers[-1].body)
    raise Refusal(f'finds no block that produces what "{place.block.name}" reads')


def _check_private(place: Place, producer: Place, produced: set[ir.Tensor], depth: int) -> None:
    func, stores = place.func, [s for s in producer.block.body if isinstance(s, ir.Store)]
    values, ours = [store.value for store in stores], (place.block.name, producer.block.name)
    users = tuple(root for root in func.loops if produced & analysis.used((root,)))
    others = ir.transform(
        users, lambda s: () if isinstance(s, ir.Block) and s.name in ours else (s,)
    )
    needed = analysis.used(others)
    needed |= {t.structure for t in (*func.params, *func.results) if isinstance(t, ir.Tensor)}
    for tensor in produced & needed.union(func.params, func.results):
        raise Refusal(f"would remove {tensor.name}, which is needed elsewhere")
    stored = {store.target.tensor for store in stores}
    if len(stored) != len(stores) or stored & {*ir.tensors_in(*values)}:
        raise Refusal(f'needs block "{producer.block.name}" to store each tensor once, unread')
    for tensor in produced:
        check_stays_within(tensor, place, depth)


def _domain(place: Place, depth: int, proved: bool) -> tuple[list[ir.For], ir.Expr]:
    """Loops over the block's points, and which of their iterations count."""
    loops = place.loops_from(depth)
    legality.check_fixed(loops, place.path[depth : depth + 1])
    if not proved:
        return loops, place.block.where
    if ir.used_variables(place.block.body) & own_variables(loops):
        raise Refusal(f'needs block "{place.block.name}" to use only its own axes')
    return analysis.axis_loops(place.block.axes), ir.TRUE


def _merged(
    producer: ir.Block,
    work: ir.Stmt,
    loops: list[ir.For],
    guard: ir.Expr,
    produced: set[ir.Tensor],
    place: Place,
) -> ir.Block:
    assert isinstance(work, ir.Store)
    stores = {stmt.target.tensor: stmt for stmt in producer.body if isinstance(stmt, ir.Store)}
    elements = [e for e in ir.loads(*ir.own_exprs(work), guard) if e.tensor in produced]
    values: dict[ir.Expr, ir.Expr] = {e: stores[e.tensor].value for e in elements}
    tests = [part for part in ir.conjuncts(guard) if ir.tensors_in(part)]
    plain = ir.all_of(part for part in ir.conjuncts(guard) if part not in tests)
    inside: ir.Expr = ir.TRUE
    output = work.target.tensor
    for element in elements:
        sparse = element.tensor.is_sparse or output.is_sparse
        alike = element.tensor.structure is output.structure
        if sparse and not (alike and element.indices == work.target.indices):
            raise Refusal(f"needs {element.tensor.name} and {output.name} to share one pattern")
        point, found = _solved(element, loops, plain, place)
        if not found or len(found[0]) != len(loops):
            raise Refusal(f"needs {element} to tell which point of the block reads it")
        there = ir.substituter(dict(zip(point, stores[element.tensor].target.indices, strict=True)))
        inside = ir.all_of([inside, there(found[1])])
        for var, value in found[0].items():
            if values.setdefault(var, there(value)) is not there(value):
                raise Refusal(f"needs {element.tensor.name} to be read at one element")
    kept = tuple(store for tensor, store in stores.items() if tensor not in produced)
    change = ir.substituter(values)
    body = ir.map_exprs((work,), change)
    body = (ir.IfElse(change(ir.all_of(tests)), body),) if tests else body
    if kept or ir.tensors_in(producer.where):
        body = kept + (body if inside is ir.TRUE else (ir.IfElse(inside, body),))
        where = producer.where
    else:
        where = ir.all_of([producer.where, analysis.binder(producer)(inside)])
    return replace(producer, body=body, where=where)
