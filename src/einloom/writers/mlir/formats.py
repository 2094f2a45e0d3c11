"""Formats that MLIR can't spell give way to the closest that it can."""

from dataclasses import replace
from functools import cache

from einloom import ir
from einloom.lower.sparse.unblock import unblock
from einloom.plan.control import has_control, lower_control
from einloom.plan.reformatting import expressions_of, tensors_of, with_sparse_tensors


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

    if all(twin(tensor) is tensor for tensor in tensors_of(func)):
        return func
    if has_control(func):
        func = lower_control(func)
    if any(map(_follows_diagonals, ir.subexprs(*expressions_of(func)))):
        func = unblock(func, only_skewed=True)
    return with_sparse_tensors(func, {x: twin(x) for x in tensors_of(func) if twin(x) is not x})


def _follows_diagonals(node: ir.Expr) -> bool:
    if not isinstance(node, ir.Position | ir.Coordinate | ir.Stored) or not node.tensor.format:
        return False
    return node.tensor.format.is_skewed and len(node.path) < 2
