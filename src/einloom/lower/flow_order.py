"""Puts the statements of a loop that meet each other's neighbours in the order that vectors need.

An iteration reads all that it needs first, and writes last, from the furthest element back. What
it takes from the one before is in a register, and is used after its successor has been worked out,
where that is possible. Every dependence then points forward, which LLVM's vectoriser accepts.
"""

from dataclasses import replace

from einloom import analysis, ir
from einloom.ir.index import split_terms
from einloom.target import Target

_MOST_STATEMENTS = 24
_WHOLE = (ir.FLOAT32, ir.FLOAT64)


def order_flows(func: ir.Func, target: Target) -> ir.Func:
    if not func.handwritten or func.may_overlap or ir.aliased_tensors(func.loops):
        return func

    def visit(body: ir.Body) -> ir.Body:
        return tuple(part for stmt in body for part in parts(stmt))

    def parts(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.For) and stmt.kind == "vector":
            return (stmt,)
        return _in_flow_order(stmt, func) or (ir.map_bodies(stmt, visit),)

    return replace(func, body=visit(func.loops))


def _in_flow_order(loop: ir.Stmt, func: ir.Func) -> ir.Body | None:
    if not (
        isinstance(loop, ir.For) and loop.kind == "serial" and len(loop.body) <= _MOST_STATEMENTS
    ):
        return None
    stores = [_as_store(x, func.strict_fp) for x in loop.body if not isinstance(x, ir.Alloc)]
    stmts = [stmt for stmt in stores if stmt is not None]
    if len(stmts) < len(stores) or not (shifts := _shifts(loop, tuple(stmts))):
        return None
    private = ir.allocated_tensors(loop.body)
    values: dict[ir.Var, ir.Expr] = {}
    final: dict[ir.Load, ir.Expr] = {}
    for stmt in stmts:
        values[var := ir.Var(stmt.target.tensor.name, stmt.target.dtype)] = ir.substitute(
            stmt.value, final
        )
        final[stmt.target] = var
    read = [each for each in ir.loads(*values.values()) if each in shifts]
    if any(each.tensor in private for each in read):
        return None
    # For each element that is carried, what it will be in the next iteration.
    cells: dict[ir.Load, ir.Load] = {}
    following: dict[ir.Load, ir.Expr] = {}
    for element in sorted(read, key=lambda each: -shifts[each]):
        later = ir.substitute(element, {loop.var: loop.var + 1})
        if later in final or later in cells:
            cells[element] = ir.Tensor("latest", element.dtype, ())[()]
            following[cells[element]] = final.get(later) or cells[later]
    values = {var: ir.substitute(value, cells) for var, value in values.items()}
    if func.fallback:  # only C leaves it to us what is fused
        values = _with_short_chains(values, following)
    writes = [ir.Store(x, final[x]) for x in sorted(final, key=lambda each: -shifts[each])]
    body = (
        *[ir.Let(var, values[var]) for var in _ordered(values, following)],
        *[store for store in writes if store.target.tensor not in private],
        *[ir.Store(cell, value) for cell, value in reversed(following.items())],
    )
    before: list[ir.Stmt] = []
    for element, cell in cells.items():
        first = ir.substitute(element, {loop.var: loop.domain.start})
        before += [ir.Alloc(cell.tensor), ir.Store(cell, first)]
    is_run = ir.less(loop.domain.start, loop.domain.stop)
    return (ir.IfElse(is_run, (*before, loop.with_fields(body=body))),)


def _as_store(stmt: ir.Stmt, strict_fp: bool) -> ir.Store | None:
    match stmt:
        case ir.Store():
            return stmt
        case ir.Reduce((total,), reducer, (item,)) if reducer.name in ("add", "mul"):
            factors = ir.real_factors(item) if reducer.name == "add" and not strict_fp else None
            op, operands = (
                ("muladd", (*factors, total)) if factors else (reducer.name, (total, item))
            )
            return ir.Store(total, ir.prim(op, *operands))
    return None


def _shifts(loop: ir.For, body: ir.Body) -> dict[ir.Load, int] | None:
    """How far ahead each element lies, of the tensors that the loop writes.

    None unless those are scalars or are walked in step, so that different elements never coincide.
    """
    exprs, written = ir.all_exprs(body), set(ir.written_tensors(body))
    if ir.tensors_in(*ir.own_exprs(loop)) or any(map(ir.has_check, exprs)):
        return None
    if any(isinstance(node, ir.If) for node in ir.subexprs(*exprs)):
        return None
    rows: dict[ir.Tensor, ir.Expr] = {}
    places: dict[tuple[ir.Tensor, int], ir.Load] = {}
    shifts: dict[ir.Load, int] = {}
    for element in (each for each in ir.loads(*exprs) if each.tensor in written):
        if not (element.dtype in _WHOLE or element.dtype.is_integer) or ir.loads(*element.indices):
            return None
        offset = analysis.offset(element)
        step, shift = ir.constant(ir.coefficient(offset, loop.var)), split_terms(offset)[1]
        if element.indices and (
            step not in (-1, 1) or loop.var in (offset - loop.var * step).variables
        ):
            return None
        if rows.setdefault(element.tensor, offset - shift) is not offset - shift:
            return None
        if places.setdefault((element.tensor, shift), element) is not element:
            return None
        shifts[element] = shift * (step or 0)
    private = ir.allocated_tensors(loop.body)
    is_tangled = len(shifts) > len(written) or any(not x.rank for x in written - private)
    return shifts if is_tangled and not any(tensor.rank for tensor in private) else None


def _with_short_chains(
    values: dict[ir.Var, ir.Expr], following: dict[ir.Load, ir.Expr]
) -> dict[ir.Var, ir.Expr]:
    """A recurrence waits less for an addition than for a fused one, if the product can be ready."""

    def sources(expr: ir.Expr) -> set[ir.Expr]:
        named = (sources_of[var] for var in expr.variables if var in sources_of)
        return {each for each in ir.loads(expr) if each in following}.union(*named)

    sources_of: dict[ir.Var, set[ir.Expr]] = {}
    for var, value in values.items():
        sources_of[var] = sources(value)
    recurring = {cell for cell, value in following.items() if cell in sources(value)}

    def unfused(node: ir.Expr) -> ir.Expr:
        match node:
            case ir.Prim("muladd", (a, b, c)) if recurring & (sources(c) - sources(a) - sources(b)):
                return ir.prim("add", c, ir.prim("mul", a, b))
        return node

    return {var: ir.rewriter(unfused)(value) for var, value in values.items()}


def _ordered(values: dict[ir.Var, ir.Expr], following: dict[ir.Load, ir.Expr]) -> list[ir.Var]:
    """Each value after its operands, and if it can be, after the successors of those it carries."""
    done: list[ir.Var] = []
    while pending := [var for var in values if var not in done]:

        def is_ready(var: ir.Var) -> bool:
            successors = [following[x] for x in ir.loads(values[var]) if x in following]
            return ir.variables_in(values[var], *successors).isdisjoint(pending)

        done.append(next(filter(is_ready, pending), pending[0]))
    return done
