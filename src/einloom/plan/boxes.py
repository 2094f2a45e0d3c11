"""The rectangular parts of a dense tensor that assignments write, and those that they leave."""

from collections.abc import Iterator, Sequence

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.regions import expressions
from einloom.plan import sizes
from einloom.plan.copies import window

Box = tuple[ir.Range, ...]

# Writing this many elements twice costs less than the loops that would avoid it.
FEW_ELEMENTS = 1 << 14


def whole(tensor: ir.Tensor) -> Box:
    return tuple(ir.Range.below(extent) for extent in tensor.shape)


def written_box(op: ir.Generic, out: ir.Output) -> Box | None:
    """The elements that the op goes over, if they fill a box."""
    spans, unused = [], {axis.var for axis in op.axes if ir.constant(axis.extent) != 1}
    for position in out.at:
        if (found := window(position, op.axes)) is None or ir.tensors_in(position):
            return None
        var, (start, step, count) = found
        if ir.constant(count) != 1 and (abs(step) != 1 or var not in unused):
            return None
        unused.discard(var)
        low = start if step > 0 else start - count + 1
        spans.append(ir.Range(low, low + count))
    return None if unused else tuple(spans)


def misses(op: ir.Generic, indices: Sequence[ir.Expr], box: Box) -> bool:
    """Whether the element at `indices` is outside the box at every point of the op."""
    bounds = Bounds().over(op.axes)
    return any(
        bounds.at_most(index + 1, span.start) or bounds.at_most(span.stop, index)
        for index, span in zip(indices, box, strict=True)
    )


def needing_start(tensor: ir.Tensor, ops: Sequence[ir.Generic]) -> list[Box]:
    """The parts of a tensor that these ops don't assign before they can be read."""
    best = left = [whole(tensor)]
    for op in ops if sizes.volume(tensor.shape) > FEW_ELEMENTS and not tensor.is_sparse else ():
        if tensor in ir.tensors_in(*expressions(op)):
            break
        if not any(tensor in (out.tensor, out.init) for out in op.outs):
            continue
        if op.outs[0].tensor is not tensor or op.reducer is not None:
            break
        if op.where is ir.TRUE and (hole := written_box(op, op.outs[0])) is not None:
            left = [piece for box in left for piece in around(box, hole)]
            best = min(best, left, key=_cost)
    return best


def _cost(boxes: list[Box]) -> float:
    return sum(FEW_ELEMENTS + sizes.volume([span.extent for span in box]) for box in boxes)


def around(box: Box, hole: Box) -> Iterator[Box]:
    """The box less the hole; all of it if their edges can't be put in order."""
    at_most, pieces, core = Bounds().at_most, [], list(box)
    for axis, (span, gap) in enumerate(zip(box, hole, strict=True)):
        low = gap.start if at_most(span.start, gap.start) else span.start
        high = gap.stop if at_most(gap.stop, span.stop) else span.stop
        if not (at_most(gap.start, low) and at_most(high, gap.stop) and at_most(low, high)):
            yield box
            return
        for side in (ir.Range(span.start, low), ir.Range(high, span.stop)):
            if ir.constant(side.extent) != 0:
                pieces.append((*core[:axis], side, *core[axis + 1 :]))
        core[axis] = ir.Range(low, high)
    yield from pieces
