"""A C function for callers in C, whose pointers don't say how many elements they have."""

from dataclasses import replace
from typing import NamedTuple

from einloom import analysis, ir
from einloom.backends.cpu.target import CpuTarget
from einloom.driver import pipeline

_ENDLESS = 1 << 48  # elements, for a length that has no bound of its own


class FlatVersion(NamedTuple):
    flat: ir.Func
    supplied: dict[ir.Var, ir.Expr]  # the variables that no caller gives


def as_written(func: ir.Func, target: CpuTarget) -> FlatVersion:
    assert func.fallback is not None
    original = func.fallback.func
    return FlatVersion(pipeline.flattened(_unchecked(original), target, False), _lengths(original))


def as_scheduled(func: ir.Func, target: CpuTarget, auto: bool) -> FlatVersion | None:
    """None if the schedule runs over a whole array, as it does to add up threads' copies."""
    narrowed, widths = _with_unknown_widths(pipeline.scheduled(_unchecked(func), target, auto))
    flat = pipeline.flattened(narrowed, target, False)
    supplied = _lengths(func) | widths
    steps = [stmt for stmt in ir.statements(flat.loops) if not isinstance(stmt, ir.Alloc)]
    if any(ir.variables_in(*ir.own_exprs(stmt)) & supplied.keys() for stmt in steps):
        return None
    sizes = ir.variables_in(*[n for each in ir.allocated_tensors(flat.loops) for n in each.shape])
    for array in func.params:  # a temporary that stands in for an array needs the part that is used
        if (
            isinstance(array, ir.Tensor)
            and isinstance(length := array.shape[0], ir.Var)
            and length in sizes
        ):
            if (rows := analysis.rows_needed(func, array)) is None:
                return None
            supplied[length] = rows
    return FlatVersion(flat, supplied)


def _lengths(func: ir.Func) -> dict[ir.Var, ir.Expr]:
    firsts = [param.shape[0] for param in func.params if isinstance(param, ir.Tensor)]
    return {var: ir.as_index(var.high or _ENDLESS) for var in firsts if isinstance(var, ir.Var)}


def _unchecked(func: ir.Func) -> ir.Func:
    """Any index into a parameter may be right, even a negative one."""
    lengths = _lengths(func)

    def rule(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Checked) and not node.limit.variables.isdisjoint(lengths):
            return ir.cast(node.value, ir.INDEX)
        return node

    return replace(func, body=ir.map_exprs(func.loops, ir.rewriter(rule)))


def _with_unknown_widths(func: ir.Func) -> tuple[ir.Func, dict[ir.Var, ir.Expr]]:
    """A flat array may end partway through a row, so lowering mustn't read ahead within one."""
    assert func.fallback is not None
    arrays: dict[ir.Tensor, ir.Tensor] = {}
    widths: dict[ir.Var, ir.Expr] = {}
    for position, array in enumerate(func.arguments):
        if isinstance(array, ir.Tensor) and array.rank > 1 and position not in func.fallback.nested:
            unknown = {ir.Var("width"): extent for extent in array.shape[1:]}
            arrays[array] = replace(array, shape=(array.shape[0], *unknown), strides=array.steps)
            widths |= unknown
    params = tuple(arrays.get(x, x) if isinstance(x, ir.Tensor) else x for x in func.params)
    body = ir.map_exprs(func.loops, ir.tensor_replacer(arrays))
    return replace(func, params=params, body=body), widths
