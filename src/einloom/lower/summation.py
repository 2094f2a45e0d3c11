"""Blocked summation along sparse levels, whose length no recipe can know.

A running total loses more of each term as it grows. So after each block of terms it is moved to a
wider total, which is added back at the end.
"""

from collections.abc import Iterator
from dataclasses import replace

from einloom import analysis, ir
from einloom.target import Target

_BLOCK = 256  # the most terms that one total takes in
_LANES = 16  # a vector loop has about this many totals

# A total, and the loops that take it over a tile of them.
_Cells = tuple[ir.Load, tuple[ir.For, ...]]


def block_sums(func: ir.Func, target: Target) -> ir.Func:
    if func.strict_fp or func.handwritten:
        return func
    from_data = {stmt.var for stmt in ir.find_all(func.loops, ir.Let)}

    settled: set[ir.Tensor] = set()  # wide totals, which need no blocks

    def is_open_ended(stmt: ir.Stmt) -> bool:
        if not isinstance(stmt, ir.For):
            return isinstance(stmt, ir.While) and stmt.length == "pass"
        extent = stmt.domain.stop - stmt.domain.start
        return bool(ir.loads(extent) or from_data & extent.variables) and not _is_short(extent)

    def has_open_end(body: ir.Body) -> bool:
        return any(map(is_open_ended, ir.statements(body)))

    def visit(body: ir.Body, bounds: analysis.Bounds) -> ir.Body:
        return tuple(part for stmt in body for part in rewritten(stmt, bounds))

    def rewritten(stmt: ir.Stmt, bounds: analysis.Bounds) -> ir.Body:
        if not (any(map(_adds_floats, ir.statements((stmt,)))) and has_open_end((stmt,))):
            return (stmt,)
        totals = _totals(stmt, bounds) if isinstance(stmt, ir.For | ir.While) else []
        if totals and _can_widen(stmt, totals):
            return visit(_widened(stmt, totals, settled), bounds)
        totals = [each for each in totals if each[0].tensor not in settled]
        within = bounds.enter(stmt) if isinstance(stmt, ir.For) else bounds
        is_vector = isinstance(stmt, ir.For) and stmt.kind == "vector"
        new = stmt if is_vector else ir.map_bodies(stmt, lambda body: visit(body, within))
        if not isinstance(new, ir.For | ir.While) or not totals:
            return (new,)
        if isinstance(new, ir.While):
            return _with_spills(new, totals, _BLOCK)
        return _blocked(new, totals, innermost=not has_open_end(new.body))

    return replace(func, body=visit(func.loops, analysis.Bounds()))


def _adds_floats(stmt: ir.Stmt) -> bool:
    # A subclass is a fold that other threads share.
    is_sum = type(stmt) is ir.Reduce and stmt.reducer.name == "add"
    return is_sum and ir.targets(stmt)[0].dtype.is_inexact


def _is_short(extent: ir.Expr) -> bool:
    return analysis.Bounds().at_most(extent, _BLOCK)


def _totals(loop: ir.Stmt, bounds: analysis.Bounds) -> list[_Cells]:
    """The cells that the loop adds floats to in each trip, of tensors that it only adds to."""
    touched = ir.allocated_tensors((loop,))
    for stmt in ir.statements((loop,)):
        exprs = ir.read_exprs(stmt) if _adds_floats(stmt) else ir.own_exprs(stmt)
        touched.update(ir.tensors_in(*exprs))
    moving = ir.defined_variables((loop,))
    found: dict[ir.Load, tuple[ir.For, ...]] = {}
    for element, around in _folds(ir.bodies(loop)[0], ()):
        own = tuple(each for each in around if each.var in element.variables)
        is_tile = all(each.kind in ("unroll", "vector") for each in own) and all(
            isinstance(end, ir.Const) for each in own for end in ir.own_exprs(each)
        )
        is_steady = moving.isdisjoint(element.variables - {each.var for each in own})
        if element.tensor not in touched and is_tile and is_steady:
            exists = all(map(bounds.enter(*own).within, element.indices, element.tensor.shape))
            found |= {element: own} if exists else {}
    return list(found.items())


def _folds(body: ir.Body, around: tuple[ir.For, ...]) -> Iterator[_Cells]:
    for stmt in body:
        if isinstance(stmt, ir.Reduce):
            yield stmt.targets[0], around
        for inner in ir.bodies(stmt):
            yield from _folds(inner, (*around, stmt) if isinstance(stmt, ir.For) else around)


def _can_widen(loop: ir.Stmt, totals: list[_Cells]) -> bool:
    """In a loop that branches, a conversion costs less than a count, which takes a register."""
    inner = [stmt for stmt in ir.statements((loop,)) if isinstance(stmt, ir.For | ir.While)]
    kinds = {each.kind for each in inner if isinstance(each, ir.For)}
    is_tangled = isinstance(loop, ir.While) or len(inner) > 1
    are_narrow = all(cell.dtype.widest is not cell.dtype and not loops for cell, loops in totals)
    return is_tangled and are_narrow and kinds <= {"serial"}


def _widened(loop: ir.Stmt, totals: list[_Cells], made: set[ir.Tensor]) -> ir.Body:
    """Adds each term straight to a wider total."""
    wide = {cell: ir.Tensor("wide_total", cell.dtype.widest, ())[()] for cell, _ in totals}
    made.update(total.tensor for total in wide.values())

    def redirect(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.Reduce) or (total := wide.get(stmt.targets[0])) is None:
            return (stmt,)
        term, add = ir.cast(stmt.values[0], total.dtype), ir.reducer("add", total.dtype)
        return (replace(stmt, targets=(total,), reducer=add, values=(term,)),)

    before = [stmt for each in wide.values() for stmt in (ir.Alloc(each.tensor), _cleared(each))]
    after = [_moved(total, cell)[0] for cell, total in wide.items()]
    return (*before, *ir.transform((loop,), redirect), *after)


def _blocked(loop: ir.For, totals: list[_Cells], innermost: bool) -> ir.Body:
    first, stop = loop.domain.start, loop.domain.stop
    if loop.kind not in ("serial", "vector") or _is_short(stop - first):
        return (loop,)
    if loop.kind == "vector":
        block, stretch = _BLOCK * _LANES, ir.Var("stretch")
        start = first + stretch * block
        part = replace(loop, domain=ir.Range(start, ir.minimum(start + block, stop)))
        stretches = ir.Range.below((stop - first + (block - 1)) // block)
        long = _with_spills(ir.For(stretch, stretches, (part,)), totals, 1)
    else:
        block, long = _BLOCK, _with_spills(loop, totals, _BLOCK)
    if not innermost:
        return long
    # Most rows are short, and keep their loop as it is.
    return (ir.IfElse(ir.less(block, stop - first), ir.fresh_copy(long), (loop,), is_rare=True),)


def _with_spills(loop: ir.For | ir.While, totals: list[_Cells], trips: int) -> ir.Body:
    count = ir.Tensor("trips", ir.INDEX, ())[()]
    spilling: ir.Body = ()
    before: ir.Body = (ir.Alloc(count.tensor), _cleared(count))
    after: ir.Body = ()
    for element, loops in totals:
        shape = tuple(each.domain.stop - each.domain.start for each in loops)
        spills = ir.Tensor(f"{element.tensor.name}_spill", element.dtype.widest, shape)
        spill = spills[tuple(each.var - each.domain.start for each in loops)]
        before += (ir.Alloc(spills), *ir.fresh_copy(analysis.nest(loops, (_cleared(spill),))))
        spilling += ir.fresh_copy(analysis.nest(loops, _moved(element, spill)))
        after += ir.fresh_copy(analysis.nest(loops, _moved(spill, element)))
    step = ir.Store(count, ir.prim("add", count, ir.as_index(1)))
    is_full = ir.prim("eq", ir.prim("and", count, ir.as_index(trips - 1)), ir.as_index(0))
    counted = replace(loop, body=(*loop.body, step, ir.IfElse(is_full, spilling, is_rare=True)))
    return (*before, counted, ir.IfElse(ir.prim("le", ir.as_index(trips), count), after))


def _moved(source: ir.Load, target: ir.Load) -> ir.Body:
    wide = target.dtype.widest
    total = ir.prim("add", ir.cast(target, wide), ir.cast(source, wide))
    return ir.Store(target, ir.cast(total, target.dtype)), _cleared(source)


def _cleared(element: ir.Load) -> ir.Store:
    return ir.Store(element, *ir.reducer("add", element.dtype).neutral)
