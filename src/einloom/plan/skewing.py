"""A change of variables, after which loops can run over a matrix's diagonals and along each."""

from dataclasses import replace

from einloom import ir
from einloom.ir.code import at_most, both
from einloom.ir.regions import rewritten
from einloom.plan import sizes
from einloom.plan.conditions import assuming, stored_leaves, structural
from einloom.plan.copies import Copies
from einloom.plan.program import axes_of, is_assembled, restater, storage_order

# Loops run along the longer side of a matrix, past the ends of its diagonals, up to this ratio.
_LOPSIDED = 4


def is_skewed(leaf: ir.Stored) -> bool:
    return leaf.tensor.format is not None and leaf.tensor.format.is_skewed


def along_diagonals(op: ir.Generic, copies: Copies, strict: bool) -> ir.Generic:
    """Where patterns that cross the diagonals have to be followed too, the op reads a copy."""
    leaves, own = stored_leaves(structural(op.where)), {axis.var for axis in op.axes}
    skewed = [x for x in leaves if is_skewed(x) and len(ir.variables_in(*x.path) & own) > 1]
    if not skewed:
        return op
    lines = {(leaf.path[0], leaf.tensor.level_extents[0]) for leaf in leaves}
    if len(lines) == 1 and skewed == leaves and (changed := _skewed(op, leaves[0], strict)):
        return changed
    for leaf in skewed:
        op = copies.unblocked(op, leaf)
    return op


def _skewed(op: ir.Generic, leaf: ir.Stored, strict: bool) -> ir.Generic | None:
    line = leaf.path[0]
    pair = [axis for axis in op.axes if axis.var in line.variables]
    steps = {axis: ir.constant(ir.coefficient(line, axis.var)) or 0 for axis in pair}
    rest = line - ir.total(axis.var * step for axis, step in steps.items())
    is_affine = not ir.tensors_in(rest) and all(axis.var not in rest.variables for axis in pair)
    if len(pair) != 2 or not is_affine or any(abs(step) != 1 for step in steps.values()):
        return None
    kept, gone = _kept_first(op, leaf, pair)
    is_reordered = steps[gone] < 0 or (gone,) != axes_of(op, "reduce")
    is_folded = "reduce" in (kept.kind, gone.kind)
    if op.reducer and op.reducer.keeps_order(strict) and is_folded and is_reordered:
        return None
    diagonal = ir.Axis(ir.Var("diagonal"), leaf.tensor.level_extents[0], gone.kind)
    index = (diagonal.var - (line - gone.var * steps[gone])) * steps[gone]
    new = {gone: diagonal, kept: replace(kept, kind="spatial") if gone.kind == "spatial" else kept}
    op = rewritten(rewritten(op, ir.substituter({gone.var: index})), restater())
    followed = structural(op.where)
    inside = ir.all_of([at_most(0, index), ir.less(index, gone.extent)])
    tested = assuming(followed)(op.where)  # it may read at the index, so it has to wait
    where = ir.all_of([followed, inside if tested is ir.TRUE else both(inside, tested)])
    return replace(op, axes=tuple(new.get(axis, axis) for axis in op.axes), where=where)


def _kept_first(op: ir.Generic, leaf: ir.Stored, pair: list[ir.Axis]) -> list[ir.Axis]:
    """The axis that stays is the result's, or else the one along which values are stored."""
    out = op.outs[0]
    is_by_rows = is_assembled(op) and out.tensor.format and not out.tensor.format.is_skewed
    leading = storage_order(out)[0] if is_by_rows else leaf.path[1]
    pair = sorted(pair, key=lambda axis: (axis.kind == "reduce", axis.var not in leading.variables))
    first, second = (sizes.length(axis.extent) for axis in pair)
    return pair[::-1] if first > _LOPSIDED * second else pair
