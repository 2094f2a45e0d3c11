"""Stores an operand of a product that is a costly formula of its row and its column.

Fusion leaves operands to be computed once, in packing. But packing goes by a matrix that is read,
and a Vandermonde or a Fourier matrix reads only vectors.
"""

from collections.abc import Iterator
from dataclasses import replace

from einloom import ir
from einloom.plan import sizes
from einloom.plan.program import Program, axes_of, variables

_SPARE_WORK = 4  # operations that cost less than a load from the table
_FEWEST_USES = 4


def store_tables(program: Program) -> Program:
    return program.having(step for op in program.ops for step in _with_tables(op))


def _with_tables(op: ir.Generic) -> Iterator[ir.Generic]:
    if op.reducer is not None and op.where is ir.TRUE and len(op.values) == 1:
        for formula in dict.fromkeys(_formulas(op, op.values[0])):
            axes = tuple(replace(a, kind="spatial") for a in op.axes if a.var in formula.variables)
            table = ir.Tensor("table", formula.dtype, tuple(axis.extent for axis in axes))
            out = ir.Output(table, variables(axes))
            yield ir.Generic("table", axes, (formula,), (out,), location=op.location)
            op = replace(op, values=(ir.substitute(op.values[0], {formula: table[out.at]}),))
    yield op


def _formulas(op: ir.Generic, value: ir.Expr) -> Iterator[ir.Expr]:
    """Only the operands of the outermost operation, which is where a product has its factors."""
    kept, summed = ({*variables(axes_of(op, kind))} for kind in ("spatial", "reduce"))

    def is_matrix(expr: ir.Expr) -> bool:
        return bool(expr.variables & kept and expr.variables & summed)

    for operand in value.operands if isinstance(value, ir.Prim) else ():
        uses = sizes.volume(axis.extent for axis in op.axes if axis.var not in operand.variables)
        if uses < _FEWEST_USES or not is_matrix(operand) or ir.has_check(operand):
            continue
        if any(is_matrix(load) or load.tensor.is_sparse for load in ir.loads(operand)):
            continue
        steps = (node for node in ir.subexprs(operand) if isinstance(node, ir.Prim))
        if sum(ir.SCALAR_OPS[node.op].cost for node in steps) > _SPARE_WORK:
            yield operand
