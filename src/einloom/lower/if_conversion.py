"""Blends in a register what every branch in a vector loop stores, as masked stores are slow."""

from dataclasses import replace

from einloom import ir
from einloom.target import Target

_SIMPLE = ir.IfElse | ir.Store | ir.Reduce | ir.Alloc | ir.Let


def sink_stores(func: ir.Func, target: Target) -> ir.Func:
    if func.may_overlap:
        return func
    aliased = ir.aliased_tensors(func.loops)

    def rule(loop: ir.Stmt) -> ir.Body:
        if not (isinstance(loop, ir.For) and loop.kind == "vector"):
            return (loop,)
        body = tuple(part for stmt in loop.body for part in _sunk(stmt, loop.var, aliased))
        return (loop if len(body) == len(loop.body) else replace(loop, body=body),)

    return replace(func, body=ir.transform(func.loops, rule))


def _sunk(stmt: ir.Stmt, lane: ir.Var, aliased: set[ir.Tensor]) -> ir.Body:
    if not (isinstance(stmt, ir.IfElse) and stmt.otherwise):
        return (stmt,)
    inner, whole = list(ir.statements((stmt,))), (stmt,)
    if not all(isinstance(each, _SIMPLE) for each in inner):
        return whole
    used, local = ir.loads(*ir.all_exprs(whole)), ir.defined_variables(whole)
    read = ir.loads(*[x for each in inner for x in ir.read_exprs(each)])
    read += [x for each in inner if isinstance(each, ir.Reduce) for x in each.targets]
    cells = {
        element: ir.Tensor("blended", element.dtype, ())[()]
        for element in _always_stored(whole)
        if lane in element.variables and local.isdisjoint(element.variables)
        if not (ir.loads(*element.indices) or ir.has_check(element) or element.tensor in aliased)
        if all(other is element for other in used if other.tensor is element.tensor)
    }
    before: list[ir.Stmt] = []
    for element, cell in cells.items():
        first = element if element in read else ir.const(0, element.dtype)
        before += [ir.Alloc(cell.tensor), ir.Store(cell, first)]
    after = [ir.Store(element, cell) for element, cell in cells.items()]
    return (*before, *ir.map_exprs(whole, ir.substituter(cells)), *after)


def _always_stored(body: ir.Body) -> list[ir.Load]:
    """No store is invented: another thread may own an element that a lane leaves alone."""
    found: list[ir.Load] = []
    for stmt in body:
        found += ir.targets(stmt)
        if isinstance(stmt, ir.IfElse):
            otherwise = _always_stored(stmt.otherwise)
            found += [each for each in _always_stored(stmt.then) if each in otherwise]
    return found
