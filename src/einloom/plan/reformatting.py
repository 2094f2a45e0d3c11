"""The same function, on sparse tensors of other formats."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from einloom import analysis, ir
from einloom.ir.regions import expressions, rewritten, with_tensors
from einloom.ir.rewrite import Access


def with_sparse_tensors(func: ir.Func, new: Mapping[ir.Tensor, ir.Tensor]) -> ir.Func:
    """Where a tensor's paths change, the function must only ask about whole elements of it."""

    def restated(node: ir.Expr) -> ir.Expr:
        is_whole = isinstance(node, ir.Stored) and len(node.path) == len(node.tensor.level_extents)
        if isinstance(node, ir.Stored) and is_whole and node.tensor in new:
            return ir.stored(new[node.tensor], analysis.element_of(node).indices)
        return retarget(node) if isinstance(node, Access) else node

    retarget, change = ir.tensor_replacer(new), ir.rewriter(restated)

    def renamed(tensor: ir.Tensor) -> ir.Tensor:
        return new.get(tensor, tensor)

    def in_statement(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Nested):
            return (replace(stmt, func=in_function(stmt.func)),)
        if isinstance(stmt, ir.Alloc):
            return (replace(stmt, tensor=renamed(stmt.tensor)),)
        return (ir.map_own_exprs(stmt, change),)

    def in_function(func: ir.Func) -> ir.Func:
        params = tuple(renamed(p) if isinstance(p, ir.Tensor) else p for p in func.params)
        func = replace(func, params=params, results=tuple(map(renamed, func.results)))
        if not isinstance(region := func.body, ir.Region):
            return replace(func, body=ir.transform(region, in_statement))
        ops = tuple(with_tensors(rewritten(op, change), new) for op in region.ops)
        updates = tuple((renamed(target), renamed(value)) for target, value in region.updates)
        return replace(func, body=replace(region, ops=ops, updates=updates))

    return in_function(func)


def _functions(func: ir.Func) -> Iterator[ir.Func]:
    yield func
    for stmt in () if isinstance(func.body, ir.Region) else ir.statements(func.body):
        if isinstance(stmt, ir.Nested):
            yield from _functions(stmt.func)


def expressions_of(func: ir.Func) -> Iterator[ir.Expr]:
    for each in _functions(func):
        if not isinstance(each.body, ir.Region):
            yield from ir.all_exprs(each.body)
            continue
        for op in each.body.ops:
            yield from (*expressions(op), *(out.tensor[out.at] for out in op.outs))


def tensors_of(func: ir.Func) -> list[ir.Tensor]:
    declared = [x for each in _functions(func) for x in (*each.params, *each.results)]
    return [x for x in declared if isinstance(x, ir.Tensor)] + [
        *ir.tensors_in(*expressions_of(func))
    ]
