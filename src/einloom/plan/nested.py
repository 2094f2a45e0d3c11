"""Splices the structured ops that stand among loops into those loops."""

from collections.abc import Callable
from dataclasses import replace

from einloom import analysis, ir
from einloom.plan.control import lower_control
from einloom.plan.host_steps import sized_late
from einloom.plan.program import Renaming
from einloom.plan.row_fusion import fuse_rows


def has_nested(func: ir.Func) -> bool:
    loops = () if isinstance(func.body, ir.Region) else func.body
    return ir.contains(loops, ir.Nested | ir.Control)


def splice(func: ir.Func, as_loops: Callable[[ir.Func], ir.Func]) -> ir.Func:
    """Replaces each nested function by the loops that `as_loops` makes of it.

    Those of a hosted function stay apart, as each is a kernel of its own.
    """
    func = fuse_rows(lower_control(func))
    renamed = Renaming()  # a result that comes to follow a pattern is another Tensor
    change = ir.tensor_replacer(renamed)
    names, changing = ir.Names(), ir.defined_variables(func.loops)

    provided = {*func.results} - {*sized_late(func)}  # by the caller

    def with_unique_name(stmt: ir.Stmt) -> ir.Body:
        if not isinstance(stmt, ir.Block):
            return (stmt,)
        return (replace(stmt, name=names.fresh(stmt.name)),)

    def expand(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Alloc) and stmt.tensor in provided:
            return ()  # a loop's cell
        if not isinstance(stmt, ir.Nested):
            return (ir.map_own_exprs(ir.map_bodies(stmt, expand_all), change),)
        if isinstance(func, ir.HostedFunc):
            return (replace(stmt, func=as_loops(stmt.func)),)
        inner = as_loops(_reading(stmt.func, renamed))
        pairs = list(zip(stmt.func.results, inner.results, strict=True))
        renamed.update((old, new) for old, new in pairs if old is not new)
        allocations = [ir.Alloc(new) for old, new in pairs if old not in provided]
        loops = [part for root in inner.loops for part in self_contained(root, changing)]
        return (*allocations, *ir.transform(tuple(loops), with_unique_name))

    def expand_all(body: ir.Body) -> ir.Body:
        return tuple(part for stmt in body for part in expand(stmt))

    body = expand_all(func.loops)
    nests = [stmt.func for stmt in ir.find_all(func.loops, ir.Nested)]
    is_dense = not any(tensor.is_sparse for tensor in ir.used_tensors(body))
    if is_dense and not func.handwritten and any(nest.handwritten for nest in nests):
        func = replace(func, origin="proved")  # code generation does more for a person's loops
    return replace(func, body=body, results=tuple(renamed.get(r, r) for r in func.results))


def self_contained(root: ir.Stmt, changing: set[ir.Var]) -> ir.Body:
    """Sets a nest's inits apart if the loops around it could be taken for its reduction loops."""
    headers = [s for s in ir.statements((root,)) if isinstance(s, ir.For | ir.Block | ir.Let)]
    if changing.isdisjoint(ir.variables_in(*[e for s in headers for e in ir.own_exprs(s)])):
        return (root,)
    return analysis.hoist_inits((root,), ir.fresh_copy)


def _reading(func: ir.Func, renamed: Renaming) -> ir.Func:
    params = [renamed.get(p, p) if isinstance(p, ir.Tensor) else p for p in func.params]
    owners = [param.structure for param in params if isinstance(param, ir.Tensor)]
    body: ir.Region | ir.Body
    if isinstance(func.body, ir.Region):
        updates = tuple((param, renamed.get(value, value)) for param, value in func.body.updates)
        body = replace(func.body, ops=tuple(map(renamed.applied, func.body.ops)), updates=updates)
    elif renamed.keys().isdisjoint(func.params):
        return func
    else:
        body = ir.map_exprs(func.body, ir.tensor_replacer(renamed))
    return replace(func, params=tuple(dict.fromkeys(params + owners)), body=body)
