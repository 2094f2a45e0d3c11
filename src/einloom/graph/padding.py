"""Padding in place: a tensor is written straight into the middle of its padded copy."""

from collections.abc import Iterator, Set
from dataclasses import replace

from einloom import analysis, ir
from einloom.graph.layouts import fastest, memory_order
from einloom.plan.boxes import Box, around, whole, written_box
from einloom.plan.program import Program, Renaming

# For each padded tensor: the tensor in its middle, and the element at which that starts.
Middles = dict[ir.Tensor, tuple[ir.Tensor, ir.Expr]]


def pad_in_place(program: Program, kept: Set[ir.Tensor]) -> tuple[Program, Middles]:
    """Gives what is padded the padded tensor's strides, unless its own have to be `kept`."""
    made = {out.tensor for op in program.ops for out in op.outs} - kept
    starts = {out.init for op in program.ops for out in op.outs}
    renamed, middles = Renaming(), Middles()
    for op in program.ops:
        out, source = op.outs[0], op.values[0]
        if not isinstance(source, ir.Load) or not made >= {source.tensor, out.tensor}:
            continue
        taken = source.tensor in renamed or source.tensor in middles or out.tensor in starts
        if not taken and (box := _hole(op)) and (inner := _inside(op, source)):
            renamed[source.tensor] = inner
            middles[out.tensor] = inner, analysis.offset(out.tensor[tuple(s.start for s in box)])
    return program.having(map(renamed.applied, program.ops), renamed), middles


def _hole(op: ir.Generic) -> Box | None:
    """The box that the op fills in a constant, if the rest is a plain border."""
    out = op.outs[0]
    if op.reducer or op.where is not ir.TRUE or not isinstance(out.init, ir.Const):
        return None
    box = written_box(op, out) if len(op.outs) == 1 else None
    return box if box and whole(out.tensor) not in around(whole(out.tensor), box) else None


def _inside(op: ir.Generic, source: ir.Load) -> ir.Tensor | None:
    """The source with the output's strides, if all of it is copied and it lies the same way."""
    (out,), tensor = op.outs, source.tensor
    extents: dict[ir.Expr, ir.Expr] = {axis.var: axis.extent for axis in op.axes}
    place, strides = analysis.offset(out.tensor[out.at]), []
    for index, size in zip(source.indices, tensor.shape, strict=True):
        if ir.constant(size) == 1:
            extents.pop(index, None)
            strides.append(size)
        elif extents.pop(index, None) is size:
            strides.append(ir.coefficient(place, index))
        else:
            return None
    inner = replace(tensor, strides=tuple(strides))
    forwards = all(analysis.estimate(stride) > 0 for stride in strides)
    copied_once = all(ir.constant(extent) == 1 for extent in extents.values())
    return inner if forwards and copied_once and fastest(inner) == fastest(tensor) else None


def border(op: ir.Generic) -> ir.Body:
    """Loops that do what is left of a pad whose middle is written already."""
    (out,), hole = op.outs, _hole(op)
    assert hole is not None and isinstance(out.init, ir.Const)
    return tuple(_fills(out.tensor, hole, out.init))


def _fills(tensor: ir.Tensor, hole: Box, fill: ir.Expr) -> Iterator[ir.Stmt]:
    for box in around(whole(tensor), hole):
        point = tuple(ir.Var(f"i{n}") for n in range(tensor.rank))
        stmt: ir.Stmt = ir.Store(tensor[point], fill)
        for n in reversed(memory_order(tensor)):
            stmt = ir.For(point[n], box[n], (stmt,), "vector" if n == fastest(tensor) else "serial")
        yield stmt
