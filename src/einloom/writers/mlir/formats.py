"""Formats that MLIR can't spell give way to the closest that it can."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from einloom import ir
from einloom.ir.regions import expressions
from einloom.lower.sparse.unblock import unblock
from einloom.plan.control import has_control, lower_control
from einloom.plan.reformatting import with_sparse_tensors


def in_mlir_formats(func: ir.Func, *, as_loops: bool) -> ir.Func:
    """Loops open a tensor into our own arrays, which for batches and n:m are not MLIR's."""

    @cache
    def twin(tensor: ir.Tensor) -> ir.Tensor:
        if (format := tensor.format) is None:
            return tensor
        ratio = format.tree[-1].traits.ratio if format.tree else None
        is_ragged = ratio and (ir.constant(tensor.level_extents[-1]) or 0) % ratio[1]
        if as_loops or not ratio or is_ragged:
            format = format.unstructured()
        if as_loops:
            kinds = ("dense" if level.is_full else level.kind for level in format.grid)
            format = replace(format, levels=tuple(kinds))
        if format == tensor.format:
            return tensor
        pattern = tensor.pattern and twin(tensor.pattern)
        return replace(tensor, format=format, pattern=pattern, level_sizes=None)

    if all(twin(tensor) is tensor for tensor in _tensors(func)):
        return func
    if has_control(func):
        func = lower_control(func)
    if any(map(_follows_diagonals, ir.subexprs(*_expressions(func)))):
        func = unblock(func, only_skewed=True)
    return with_sparse_tensors(func, {x: twin(x) for x in _tensors(func) if twin(x) is not x})


def _follows_diagonals(node: ir.Expr) -> bool:
    if not isinstance(node, ir.Position | ir.Coordinate | ir.Stored) or not node.tensor.format:
        return False
    return node.tensor.format.is_skewed and len(node.path) < 2


def _functions(func: ir.Func) -> Iterator[ir.Func]:
    yield func
    for stmt in () if isinstance(func.body, ir.Region) else ir.statements(func.body):
        if isinstance(stmt, ir.Nested):
            yield from _functions(stmt.func)


def _expressions(func: ir.Func) -> Iterator[ir.Expr]:
    for each in _functions(func):
        if not isinstance(each.body, ir.Region):
            yield from ir.all_exprs(each.body)
            continue
        for op in each.body.ops:
            yield from (*expressions(op), *(out.tensor[out.at] for out in op.outs))


def _tensors(func: ir.Func) -> list[ir.Tensor]:
    declared = [x for each in _functions(func) for x in (*each.params, *each.results)]
    return [x for x in declared if isinstance(x, ir.Tensor)] + [*ir.tensors_in(*_expressions(func))]
