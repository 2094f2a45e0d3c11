"""Lets a small assignment go in place, by copying what it would spoil rather than all the rest."""

from collections.abc import Sequence
from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.regions import expressions, rewritten
from einloom.plan import sizes
from einloom.plan.bufferization import may_overwrite
from einloom.plan.program import Program, variables


def stage_assignments(program: Program) -> Program:
    ops, readers = list(program.ops), program.readers()
    places = {id(op): place for place, op in enumerate(ops)}
    made = {out.tensor: place for place, op in enumerate(ops) for out in op.outs}
    staged: list[ir.Generic] = []
    for place, op in enumerate(ops):
        old = op.outs[0].init
        if isinstance(old, ir.Tensor) and len(op.outs) == 1 and old not in program.outputs:
            later = [n for reader in readers[old] if (n := places[id(reader)]) > place]
            reads = [(n, load) for n in later for load in _loads_of(old, ops[n])]
            indices = ir.tensors_in(*(index for _, load in reads for index in load.indices))
            ready = all(made.get(tensor, -1) < place for tensor in indices)
            if ready and _are_few([(ops[n], load) for n, load in reads], old):
                for number, load in reads:
                    staged.append(_saving(ops[number], load))
                    ops[number] = rewritten(ops[number], ir.substituter({load: _saved(staged[-1])}))
            spoils = old in ir.tensors_in(*op.values) and not may_overwrite(op, op.outs[0], old)
            if spoils and _are_few([(op, op.values[0])], old) and len(op.values) == 1:
                staged.append(_saving(op, *op.values))
                op = replace(op, values=(_saved(staged[-1]),))
        staged.append(op)
    return program.having(staged)


def _loads_of(tensor: ir.Tensor, op: ir.Generic) -> list[ir.Load]:
    return [load for load in ir.loads(*expressions(op)) if load.tensor is tensor]


def _axes_of(op: ir.Generic, value: ir.Expr) -> tuple[ir.Axis, ...]:
    return tuple(ir.Axis(a.var, a.extent) for a in op.axes if a.var in value.variables)


def _are_few(reads: Sequence[tuple[ir.Generic, ir.Expr]], tensor: ir.Tensor) -> bool:
    """Whether these values are safe to compute at every point, and are far fewer than its own."""
    for op, value in reads:
        choices = (node for node in ir.subexprs(*expressions(op)) if isinstance(node, ir.If))
        if op.where is not ir.TRUE or any(value in ir.subexprs(*c.operands) for c in choices):
            return False
        if not _is_bounded(op, _axes_of(op, value), tensor):
            return False
    count = sum(sizes.points(_axes_of(op, value), ir.TRUE) for op, value in reads)
    return 2 * count <= sizes.volume(tensor.shape)


def _is_bounded(op: ir.Generic, axes: Sequence[ir.Axis], tensor: ir.Tensor) -> bool:
    """Whether, at any sizes, these axes span no more than some array that the op has anyway."""
    spanned = set(variables(axes))
    elements = [*ir.loads(*expressions(op)), *(out.tensor[out.at] for out in op.outs)]
    if any(not each.tensor.is_sparse and spanned <= set(each.indices) for each in elements):
        return True
    count = ir.product(axis.extent for axis in axes)
    varying = [axis for axis in axes if ir.constant(axis.extent) is None]
    return not varying or len(axes) == 1 or Bounds().at_most(count, ir.product(tensor.shape))


def _saving(op: ir.Generic, value: ir.Expr) -> ir.Generic:
    axes = _axes_of(op, value)
    part = ir.Tensor("saved", value.dtype, tuple(axis.extent for axis in axes))
    return ir.Generic(
        "save", axes, (value,), (ir.Output(part, variables(axes)),), location=op.location
    )


def _saved(saving: ir.Generic) -> ir.Load:
    return saving.outs[0].tensor[saving.outs[0].at]
