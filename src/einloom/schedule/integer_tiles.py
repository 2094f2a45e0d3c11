"""Primitives that fit a sum of products to an instruction: narrow operands, whole tiles."""

from dataclasses import replace
from functools import reduce

from einloom import analysis, ir
from einloom.schedule.buffer_indices import check_dense
from einloom.schedule.packing import room_for
from einloom.schedule.tree import Place, Refusal, blocks_in, counted, find, unused_block_name


def narrow(place: Place, name: object) -> ir.Func:
    block = place.block
    dtype = ir.BFLOAT16 if name == "bfloat16" else ir.DTYPES.get(str(name))
    if dtype is None or not (dtype.is_integer or dtype.is_half):
        raise Refusal(f'needs an integer type such as "int16", or a 16-bit float, not {name!r}')
    store = _sole_store(place.func, block)
    value = ir.cast(store.value, dtype)
    if isinstance(store.value, ir.Cast) and store.value.value.dtype is dtype and dtype.is_half:
        value, fits = (
            store.value.value,
            store.value.dtype.kind == "float" and not store.value.bitwise,
        )
    else:
        fits = dtype.is_integer and analysis.Bounds().fits(store.value, dtype)
    if not fits:
        raise Refusal(f"can't be sure that {store.value} fits {dtype}", block.location)
    old = store.target.tensor
    new = replace(old, dtype=dtype)
    widened = ir.load_replacer({old: lambda at: ir.cast(new[at], old.dtype)})

    def changed(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Alloc) and stmt.tensor is old:
            return (replace(stmt, tensor=new),)
        if isinstance(stmt, ir.Prefetch) and stmt.target.tensor is old:
            return ()
        if isinstance(stmt, ir.Store) and stmt.target.tensor is old:
            return (replace(stmt, target=new[stmt.target.indices], value=value),)
        return (ir.map_own_exprs(stmt, widened),)

    return replace(place.func, body=ir.transform(place.func.loops, changed))


def _sole_store(func: ir.Func, block: ir.Block) -> ir.Store:
    if len(block.body) != 1 or not isinstance(store := block.body[0], ir.Store):
        raise Refusal(f'needs block "{block.name}" to be one assignment', block.location)
    _check_own(func, block, store.target.tensor)
    if block.init or store.target.tensor in ir.tensors_in(store.value):
        raise Refusal(f'needs block "{block.name}" not to read what it writes', block.location)
    return store


def _check_own(func: ir.Func, block: ir.Block, tensor: ir.Tensor) -> None:
    def writes(body: ir.Body) -> int:
        return sum(x.tensor is tensor for stmt in ir.statements(body) for x in ir.targets(stmt))

    check_dense(tensor, func)
    is_temporary = tensor not in func.results and find(func, tensor)
    if not is_temporary or writes(func.loops) != writes((block,)):
        raise Refusal(f'needs {tensor.name} to be a temporary that only "{block.name}" writes')


def pad_products(place: Place) -> ir.Func:
    block = place.block
    match block.body, block.init:
        case (
            (ir.Reduce((total,), ir.Reducer(name="add"), (ir.Prim("mul", factors),)),),
            (ir.Store(start, ir.Const()),),
        ) if start is total and (total.dtype.is_integer or _is_loose_real(total, place.func)):
            left, right = (each.value if isinstance(each, ir.Cast) else each for each in factors)
        case _:
            raise Refusal(
                f'needs block "{block.name}" to sum products of integers, or of reals in any order',
                block.location,
            )
    _check_own(place.func, block, total.tensor)
    home = find(place.func, total.tensor)
    assert home is not None
    inner, reducing = place.loops_from(home.depth), place.reducing
    own = {loop.var for loop in inner}
    if not reducing <= own or set(total.indices) != own - reducing:
        raise Refusal("needs a cell for each result, as `accumulate` gives")
    cells = [_whole_cell(each, place) for each in (total, left, right)]
    guards = [guard for guard in ir.conjuncts(block.where) if guard.variables & own]

    # A result past an edge is never used. A term past one must vanish, so a factor is zero there.
    func, terms = place.func, {guard for guard in guards if guard.variables & reducing}
    # With floats both are, as the other could be a NaN.
    count = 1 if total.dtype.is_integer else 2
    zeroed = [c for c in cells[:0:-1] if terms <= _guards_of_copy(c, place)][:count]
    if len(zeroed) < count:
        which = "an operand that was" if count == 1 else "operands that were"
        raise Refusal(f"needs {which} packed under the guards of the sum")
    loops = place.outer_loops
    axes = [
        ir.Axis(
            ir.Var(f"v{x.var.name}"), x.domain.stop, "reduce" if x.var in reducing else "spatial"
        )
        for x in loops
    ]
    where = ir.all_of(guard for guard in ir.conjuncts(block.where) if guard not in guards)
    bindings = tuple(loop.var for loop in loops)
    func = place.replaced((replace(block, axes=tuple(axes), bindings=bindings, where=where),))
    if not total.dtype.is_integer:  # what else was there could be subnormal, and so slow
        zeroed = [c for c in cells[1:] if not _guards_of_copy(c, place).isdisjoint(guards)]
    elif not terms:
        zeroed = []
    return reduce(_starting_at_zero, [cell.tensor for cell in zeroed], func)


def _is_loose_real(total: ir.Load, func: ir.Func) -> bool:
    return total.dtype.kind == "float" and not func.strict_fp


def _whole_cell(operand: ir.Expr, place: Place) -> ir.Load:
    """An element that exists whatever guards the block, and that the loops index directly."""
    counters = {loop.var for loop in place.outer_loops if ir.constant(_start(loop)) == 0}
    if isinstance(operand, ir.Load) and len(counters) == len(place.outer_loops):
        stops = {loop.var: loop.domain.stop for loop in place.outer_loops}
        pairs = zip(operand.indices, operand.tensor.shape, strict=True)
        if all(
            isinstance(i, ir.Var)
            and i in counters
            and (size is room_for(stops[i], place) or place.bounds.at_most(stops[i], size))
            for i, size in pairs
        ):
            return operand
    raise Refusal(f"needs {operand} to be a packed tile, with a cell for each iteration")


def _start(loop: ir.For) -> ir.Expr:
    return loop.domain.start if isinstance(loop.domain, ir.Range) else loop.var


def _guards_of_copy(cell: ir.Load, place: Place) -> set[ir.Expr]:
    """The conditions, in the reader's loops, without which nothing writes that cell."""
    home = find(place.func, cell.tensor)
    writers = [b for b in blocks_in(place.func.loops) if cell.tensor in ir.written_tensors((b,))]
    if home is None or len(writers) != 1:
        return set()
    written = analysis.binder(writers[0])(_sole_store(place.func, writers[0]).target)
    assert isinstance(written, ir.Load)
    if not all(isinstance(index, ir.Var) for index in written.indices):
        return set()
    # A guard on a loop between the buffer and the copy would differ from one copy to the next.
    between = {x.var for x in place.path[home.depth :] if isinstance(x, ir.For)} - {
        *written.indices
    }
    renamed = ir.substituter(dict(zip(written.indices, cell.indices, strict=True)))
    return {renamed(g) for g in ir.conjuncts(writers[0].where) if not g.variables & between}


def _starting_at_zero(func: ir.Func, tile: ir.Tensor) -> ir.Func:
    home = find(func, tile)
    assert home is not None
    loops = [counted(ir.Var(f"ax{n}"), size) for n, size in enumerate(tile.shape)]
    axes = tuple(ir.Axis(ir.Var(f"v{n}"), size) for n, size in enumerate(tile.shape))
    store = ir.Store(tile[tuple(axis.var for axis in axes)], ir.const(0, tile.dtype))
    name = unused_block_name(func, f"{tile.name}_zeros")
    zeros = ir.Block(name, axes, tuple(loop.var for loop in loops), (store,))
    return home.replaced((home.stmt, *analysis.nest(loops, (zeros,))))
