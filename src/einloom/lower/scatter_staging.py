"""A scatter has to go one element at a time, but working out where each goes can go in vectors."""

from dataclasses import replace

from einloom import analysis, ir
from einloom.ir.errors import Bailout
from einloom.lower.lookups import is_lookup
from einloom.target import Target

_STRIP = 256
_FEWEST = 16
_WORTH = 6  # instructions for each index


def stage_scatters(func: ir.Func, target: Target) -> ir.Func:
    aliased = ir.aliased_tensors(func.loops)

    def visit(body: ir.Body) -> ir.Body:
        outer = [ir.map_bodies(s, visit) if not _is_in_lanes(s) else s for s in body]
        if func.fallback and not func.may_overlap:
            outer = [_in_order(stmt, aliased) for stmt in outer]
        return tuple(part for stmt in outer for part in _staged(stmt, func.handwritten))

    return replace(func, body=visit(func.loops))


def _is_in_lanes(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and stmt.kind == "vector"


def _in_order(loop: ir.Stmt, aliased: set[ir.Tensor]) -> ir.Stmt:
    """`y[at[i]] = f(x[i])` can run in vectors as it is, since lanes are stored in their order."""
    match loop:
        case ir.For(var, ir.Range() as domain, (ir.Store(element, value),), "serial"):
            read = ir.tensors_in(value, *element.indices, domain.start, domain.stop)
        case _:
            return loop
    reads = [each for each in ir.loads(value) if var in each.variables]
    is_plain = all(var not in (analysis.offset(each) - var).variables for each in reads)
    is_apart = element.tensor not in {*read, *aliased}
    is_long = analysis.estimate(domain.extent) > 4 * _FEWEST
    suits = is_lookup(element, var) and is_plain and is_apart and is_long and len(reads) > 1
    return replace(loop, kind="vector") if suits else loop


def _staged(loop: ir.Stmt, fails_in_order: bool) -> ir.Body:
    match loop:
        case ir.For(var, ir.Range(start, stop), [*lets, ir.Reduce([element]) as fold], "serial"):
            if not all(isinstance(each, ir.Let) for each in lets):
                return (loop,)
        case _:
            return (loop,)
    # The last check stays with the write, so that those before a failure still happen.
    indices = [at.value if isinstance(at, ir.Checked) else at for at in element.indices]
    moving = {var, *ir.defined_variables(tuple(lets))}
    staged = [x for x in (*indices, *fold.values) if x.depth > 2 and moving & x.variables]
    work = [*ir.all_exprs(tuple(lets)), *staged]
    kept = ir.substituter({x: ir.const(0, x.dtype) for x in staged})
    checks = [node for node in ir.subexprs(*work) if isinstance(node, ir.Checked)]
    if (
        not any(ir.loads(at) or at.variables & moving - {var} for at in staged if at in indices)
        or analysis.operations(*ir.all_exprs(tuple(lets)), *indices) < _WORTH
        or (ir.constant(stop - start) or _STRIP) < _FEWEST
        or element.tensor in ir.tensors_in(*work, start, stop)
        or ir.variables_in(*map(kept, ir.own_exprs(fold))) & moving - {var}
        or (fails_in_order and not all(issubclass(c.failure.error, Bailout) for c in checks))
    ):
        return (loop,)
    strip, first, count = (
        ir.Var("strip"),
        ir.Var("first"),
        ir.Var("count", high=_STRIP, hint=_STRIP),
    )
    cells = {x: ir.Tensor("staged", x.dtype, (ir.as_index(_STRIP),))[var - first] for x in staged}
    stores = [ir.Store(cell, value) for value, cell in cells.items()]
    span = ir.Range(first, first + count)
    writing = (ir.map_own_exprs(fold, ir.substituter(dict(cells))),)
    body = (
        ir.Let(first, start + strip * _STRIP),
        ir.Let(count, ir.minimum(stop - first, _STRIP)),
        *[ir.Alloc(cell.tensor) for cell in cells.values()],
        *ir.fresh_copy((ir.For(var, span, (*lets, *stores), "vector"),)),
        replace(loop, domain=span, body=writing),
    )
    return (ir.For(strip, ir.Range.below(ir.ceildiv(stop - start, _STRIP)), body),)
