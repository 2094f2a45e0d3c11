"""Folding an elementwise consumer into the block that stores what it reads."""

from dataclasses import replace

from einloom import ir
from einloom.schedule.tree import Place, Refusal, blocks_in, search


def reverse_compute_inline(place: Place) -> ir.Func:
    func, consumer = place.func, place.block
    roots = func.loops
    end = next(n for n, root in enumerate(roots) if root is place.path[0])
    store = _elementwise_store(place)
    read = set(ir.tensors_in(store.value, *store.target.indices))
    writers = (n for n in reversed(range(end)) if read & set(ir.written_tensors(roots[n : n + 1])))
    if (start := next(writers, None)) is None:
        raise Refusal(f'finds no block that produces what "{consumer.name}" reads')
    produced = read & set(ir.written_tensors(roots[start : start + 1]))
    producer = _sole_producer(func, start, produced)
    _check_private(roots[:start] + roots[start + 1 : end] + roots[end + 1 :], func, produced)
    if store.target.tensor in ir.used_tensors(roots[start:end]):
        raise Refusal(f"would write {store.target.tensor.name} while it is still in use")

    kept: list[ir.Stmt] = []
    values: dict[ir.Expr, ir.Expr] = {}
    for stmt in producer.block.body:
        assert isinstance(stmt, ir.Store)
        if stmt.target.tensor not in produced:
            kept.append(stmt)
            continue
        for element in ir.loads(store.value):
            if element.tensor is stmt.target.tensor:
                values[element] = stmt.value
                for axis, index in _point(consumer, store, element, stmt).items():
                    if values.setdefault(axis, index) is not index:
                        raise Refusal(f"needs {element.tensor.name} to be read at one element")
    merged = (*kept, *ir.map_exprs((store,), ir.substituter(values)))
    output = store.target.tensor
    allocation = [r for r in roots[start:end] if isinstance(r, ir.Alloc) and r.tensor is output]
    gone = {*produced, output}

    def remaining(body: ir.Body, unallocated: set[ir.Tensor]) -> list[ir.Stmt]:
        return [s for s in body if not (isinstance(s, ir.Alloc) and s.tensor in unallocated)]

    body = (
        *remaining(roots[:start], produced),
        *allocation,
        *producer.rebuilt((replace(producer.block, body=merged),)),
        *remaining(roots[start + 1 : end], gone),
        *roots[end + 1 :],
    )
    return replace(func, body=body)


def _elementwise_store(place: Place) -> ir.Store:
    block = place.block
    alone = all(len(loop.body) == 1 for loop in place.loops_from(0))
    match block.body:
        case (ir.Store() as store,) if block.complete and alone:
            return store
    raise Refusal(f'needs block "{block.name}" to be elementwise, in loops of its own')


def _sole_producer(func: ir.Func, root: int, produced: set[ir.Tensor]) -> Place:
    nest = func.loops[root : root + 1]
    users = [b for b in blocks_in(nest) if produced & set(ir.used_tensors(b.init + b.body))]
    block = users[0] if len(users) == 1 else None
    if (
        block is None
        or not block.complete
        or not all(isinstance(stmt, ir.Store) for stmt in block.body)
    ):
        raise Refusal("needs a producer that stores each element once; `accumulate` gives one")
    return Place(func, search(nest, lambda stmt: stmt is block) or ())


def _check_private(others: ir.Body, func: ir.Func, produced: set[ir.Tensor]) -> None:
    visible = [*func.params, *func.results, *ir.used_tensors(others)]
    for tensor in visible:
        if isinstance(tensor, ir.Tensor) and produced & {tensor, tensor.structure}:
            raise Refusal(f"would remove {tensor.structure.name}, which is needed elsewhere")


def _point(
    consumer: ir.Block, store: ir.Store, element: ir.Load, source: ir.Store
) -> dict[ir.Expr, ir.Expr]:
    """The consumer's axes at the element that the producer stores, if they pair off one to one."""
    tensor, output = element.tensor, store.target.tensor
    extents: dict[ir.Expr, ir.Expr] = {axis.var: axis.extent for axis in consumer.axes}
    point: dict[ir.Expr, ir.Expr] = {}
    for index, size, stored_at in zip(
        element.indices, tensor.shape, source.target.indices, strict=True
    ):
        if ir.constant(size) == 1:
            continue
        if extents.get(index) is not size or index in point:
            raise Refusal(f"needs {element} to be indexed by distinct, whole axes")
        point[index] = stored_at
    for var, extent in extents.items():
        if var not in point and ir.constant(extent) != 1:
            raise Refusal(f"would drop axis {var}, along which {element} is broadcast")
        point.setdefault(var, ir.as_index(0))
    if tensor.is_sparse or output.is_sparse:
        same = tensor.structure is output.structure and element.indices == store.target.indices
        if not same:
            raise Refusal(f"needs {tensor.name} and {output.name} to share one sparse pattern")
    return point
