"""Parts a layer's ops into those that need only its weights, and the rest.

No formula is rearranged: to make `(x - mean) * scale` into `x * scale - mean * scale` would save
little beside the layer's sum, and could cancel or overflow.
"""

from collections.abc import Set
from dataclasses import replace

from einloom import analysis, ir
from einloom.graph.weights import fixed_by
from einloom.ir.regions import inputs, rewritten
from einloom.plan import sizes
from einloom.plan.inline import inline
from einloom.plan.program import Program, variables

# A table may be this many times the size of the weights that it is made from, or else this small.
_GROWTH = 4
_SMALL = 1 << 12


def fold(layer: ir.Func) -> tuple[ir.Func, ir.Func]:
    """A function of the weights, and one that takes its results as more weights."""
    assert isinstance(layer.body, ir.Region)
    outputs = (*layer.results, *dict(layer.body.updates).values())
    program = inline(Program(layer.body.ops, outputs, layer.strict_fp))
    weights = tuple(tensor for tensor in layer.fixed if tensor not in layer.results)
    fixed = fixed_by(layer.fixed, program.ops, set(outputs) - set(layer.fixed))
    early: list[ir.Generic] = []
    late = []
    for op in program.ops:
        if op.outs[0].tensor in fixed:
            early.append(op)
        else:
            late.append(_with_tables(op, fixed, early))
    made = [out.tensor for op in early for out in op.outs]
    needed = {*layer.results, *(tensor for op in late for tensor in inputs(op))}
    folded = tuple(tensor for tensor in made if tensor in needed)
    return (
        ir.Func("fold", weights, folded, ir.Region(tuple(early)), layer.strict_fp),
        replace(
            layer,
            params=(*folded, *layer.params),
            results=tuple(tensor for tensor in layer.results if tensor not in folded),
            body=replace(layer.body, ops=tuple(late)),
            fixed=(*folded, *weights),
        ),
    )


def _with_tables(op: ir.Generic, fixed: Set[ir.Tensor], early: list[ir.Generic]) -> ir.Generic:
    """Looks up each largest formula of the weights in a table, which an `early` op fills."""
    if op.where is not ir.TRUE:
        return op
    static = [axis for axis in op.axes if ir.constant(axis.extent) is not None]
    tables: dict[ir.Expr, ir.Expr] = {}
    seen: set[ir.Expr] = set()
    pending = list(op.values)
    while pending:
        if (expr := pending.pop()) in seen:
            continue
        seen.add(expr)
        axes = tuple(ir.Axis(a.var, a.extent) for a in static if a.var in expr.variables)
        if _is_worth_a_table(expr, axes, fixed):
            table = ir.Tensor("folded", expr.dtype, tuple(axis.extent for axis in axes))
            out = ir.Output(table, variables(axes))
            early.append(ir.Generic("fold", axes, (expr,), (out,), location=op.location))
            tables[expr] = table[out.at]
        elif not isinstance(expr, ir.Load):
            pending += expr.operands[:1] if isinstance(expr, ir.If) else expr.operands
    return rewritten(op, ir.substituter(tables))


def _is_worth_a_table(expr: ir.Expr, axes: tuple[ir.Axis, ...], fixed: Set[ir.Tensor]) -> bool:
    if not expr.variables <= set(variables(axes)):
        return False
    sources = ir.tensors_in(expr)
    if not sources or not fixed >= set(sources) or analysis.operations(expr) < 2:
        return False
    if ir.has_check(expr):
        return False
    room = _GROWTH * sum(sizes.volume(tensor.shape) for tensor in sources)
    return sizes.volume(axis.extent for axis in axes) <= max(room, _SMALL)
