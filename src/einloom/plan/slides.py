"""Finds the sliding windows in a scatter's indices, and the part of its output that is needed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product

from einloom import ir
from einloom.analysis import Bounds, estimate
from einloom.ir.regions import expressions, inputs, rewritten
from einloom.plan import phases
from einloom.plan.boxes import Box, whole, written_box
from einloom.plan.phases import Slide
from einloom.plan.program import variables

_LONGEST_STRIDE = 64
_MOST_READINGS = 64  # of which axes are places and which are taps


def read_box(tensor: ir.Tensor, ops: Sequence[ir.Generic]) -> Box:
    """The part that these ops read. That of a padded array's gradient leaves out the padding."""
    boxes: set[Box | None] = set()
    for op in ops:
        boxes |= {None for out in op.outs if out.init is tensor}
        for load in ir.loads(*expressions(op)) if tensor in inputs(op) else ():
            if load.tensor is tensor:
                boxes.add(written_box(op, ir.Output(tensor, load.indices)))
    box, at_most = boxes.pop() if len(boxes) == 1 else None, Bounds().at_most
    pairs = zip(box or (), tensor.shape, strict=False)
    fits = all(at_most(0, span.start) and at_most(span.stop, size) for span, size in pairs)
    return box if box and fits else whole(tensor)


def cropped(op: ir.Generic, box: Box, readers: Sequence[ir.Generic]) -> list[ir.Generic]:
    """The op and then the readers, with a tensor that holds only the box."""
    (out,), shape = op.outs, tuple(span.extent for span in box)
    part = ir.Tensor(out.tensor.name, out.tensor.dtype, shape)

    def moved(element: ir.Expr) -> ir.Expr:
        if not isinstance(element, ir.Load) or element.tensor is not out.tensor:
            return element
        return part[within(element.indices)]

    def within(indices: Sequence[ir.Expr]) -> tuple[ir.Expr, ...]:
        return tuple(index - span.start for index, span in zip(indices, box, strict=True))

    if isinstance(out.init, ir.Tensor):
        op = replace(op, values=(ir.prim("add", out.init[out.at], op.values[0]),))
    start, move = None if isinstance(out.init, ir.Tensor) else out.init, ir.rewriter(moved)
    op = replace(op, outs=(ir.Output(part, within(out.at), start),))
    return [op, *(rewritten(reader, move) for reader in readers)]


def without_overlap(op: ir.Generic, read: Box) -> list[ir.Generic] | None:
    """Plain sums, and an op that adds them to the output. None if the scatter is as good."""
    op = _ascending(op)
    at, choices = op.outs[0].at, []
    for number, index in enumerate(at):
        others = ir.variables_in(*at[:number], *at[number + 1 :])
        is_own = others.isdisjoint(index.variables & set(variables(op.axes)))
        choices.append(list(_readings(op, index)) if is_own else [None])
    readings = [
        {number: slide for number, slide in enumerate(reading) if slide}
        for reading in islice(product(*choices), _MOST_READINGS)
    ]
    products = (each for each in readings if phases.factors(op.values[0], [*each.values()]))
    slides = next(products, readings[0])
    summed = [axis.kind for axis in op.axes if axis.var not in ir.variables_in(*at)]
    has_taps = any(ir.constant(slide.tap.extent) != 1 for slide in slides.values())
    if not (has_taps or (slides and summed) or "spatial" in summed):
        return None
    spans = {number: _span(slide, read[number]) for number, slide in slides.items()}
    known = {number: span for number, span in spans.items() if span}
    return phases.gathered(op, slides, known) if len(known) == len(spans) else None


def _ascending(op: ir.Generic) -> ir.Generic:
    """Without its axes of one step, and with none that walks backwards through the output."""
    moved: dict[ir.Expr, ir.Expr] = {}
    for axis in op.axes:
        steps = (ir.constant(ir.coefficient(index, axis.var)) or 0 for index in op.outs[0].at)
        if ir.constant(axis.extent) == 1:
            moved[axis.var] = ir.as_index(0)
        elif min(steps, default=0) < 0:
            moved[axis.var] = axis.extent - 1 - axis.var
    axes = tuple(axis for axis in op.axes if ir.constant(axis.extent) != 1)
    return rewritten(replace(op, axes=axes), ir.substituter(moved))


def _readings(op: ir.Generic, index: ir.Expr) -> Iterator[Slide | None]:
    """The ways to see an index as a slide, best first. None will do where no two points meet."""
    used = [axis for axis in op.axes if axis.var in index.variables]
    steps = {axis: ir.constant(ir.coefficient(index, axis.var)) or 0 for axis in used}
    start = index - ir.total(axis.var * step for axis, step in steps.items())
    is_affine = (
        start.variables.isdisjoint(variables(op.axes)) and min(steps.values(), default=0) > 0
    )
    if not is_affine or len(used) > 2 or [*steps.values()] == [1]:
        yield None
        return
    if len(used) == 1:
        steps[ir.Axis(ir.Var("tap"), ir.as_index(1))] = 1
    place, tap = sorted(
        steps, key=lambda axis: (-steps[axis] * estimate(axis.extent), -steps[axis])
    )
    meets = steps[place] <= steps[tap] * (estimate(tap.extent) - 1)
    ways = [(place, tap), (tap, place)] if meets else [(place, tap)]
    slides = [
        Slide(a, steps[a], b, steps[b], start) for a, b in ways if steps[a] <= _LONGEST_STRIDE
    ]
    yield from slides
    if not (meets and slides):
        yield None


def _span(slide: Slide, read: ir.Range) -> ir.Range | None:
    """The results to compute: those that are read, unless the windows reach far fewer."""
    if estimate(read.extent) <= 1.25 * estimate(slide.reach.extent) + slide.stride:
        return read
    is_reached = all(Bounds().at_most(1, axis.extent) for axis in (slide.place, slide.tap))
    return slide.reach if is_reached else None
