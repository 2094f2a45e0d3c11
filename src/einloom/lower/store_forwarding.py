"""Keeps in a register what each iteration of a loop reads from the store of the one before."""

from dataclasses import replace

from einloom import ir
from einloom.target import Target


def forward_stores(func: ir.Func, target: Target) -> ir.Func:
    return replace(func, body=_with_carries(func.loops))


def _with_carries(body: ir.Body) -> ir.Body:
    """Not inside vector loops, where a scalar would have to differ between the lanes."""
    return tuple(
        part
        for stmt in body
        for part in ((stmt,) if _is_vector(stmt) else _carried(ir.map_bodies(stmt, _with_carries)))
    )


def _is_vector(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and stmt.kind == "vector"


def _carried(loop: ir.Stmt) -> ir.Body:
    """A running total then waits for an addition, and not for a trip through memory as well."""
    match loop:
        case ir.For(var, ir.Range(start, stop), (ir.Store(element, value),), "serial") if (
            element.indices and element.tensor in ir.tensors_in(value)  # a scalar has a register
        ):
            before = ir.substitute(element, {var: var - 1})
        case _:
            return (loop,)
    nodes = set(ir.subexprs(value))
    unconditional = not any(isinstance(node, ir.If) for node in nodes)
    if before not in nodes or not unconditional or ir.tensors_in(*element.indices):
        return (loop,)
    latest = ir.Tensor("latest", element.dtype, ())[()]
    step = (ir.Store(latest, ir.substitute(value, {before: latest})), ir.Store(element, latest))
    first = ir.Store(latest, ir.substitute(before, {var: start}))
    body = (ir.Alloc(latest.tensor), first, replace(loop, body=step))
    return (ir.IfElse(ir.less(start, stop), body),)
