"""An argmax or argmin of stored numbers, as the extreme and then the first place that has it.

Two plain reductions run faster than one that carries an index and settles ties at every step.
"""

from dataclasses import replace

from einloom import analysis, ir
from einloom.plan.program import Program

# Below this, a second pass costs more than it saves.
_SHORTEST = 64


def locate_extremes(program: Program) -> Program:
    return program.having(step for op in program.ops for step in _in_two_passes(op))


def _in_two_passes(op: ir.Generic) -> tuple[ir.Generic, ...]:
    if op.reducer is None or op.reducer.name not in ("argmax", "argmin") or op.where is not ir.TRUE:
        return (op,)
    (element, place), (best, found) = op.values, op.outs
    terms = ir.product(axis.extent for axis in op.axes if axis.kind == "reduce")
    bounds = analysis.Bounds()
    for axis in op.axes:
        bounds = bounds.bind(axis.var, 0, axis.extent)
    if (
        not isinstance(element, ir.Load)
        or any(tensor.is_sparse for tensor in (element.tensor, best.tensor, found.tensor))
        or any(out.init is not None or ir.tensors_in(*out.at) for out in op.outs)
        or element.dtype.kind == "complex"
        or analysis.estimate(terms) < _SHORTEST
        or not bounds.at_most(1, terms)
    ):
        return (op,)
    narrow = ir.INT32 if bounds.within(place, (1 << 31) - 1) else place.dtype
    first, earliest = replace(found.tensor, dtype=narrow), ir.reducer("min", narrow)
    # If there is a NaN, the extreme is one too.
    tests = [ir.prim("eq", element, best.tensor[best.at])]
    tests += [ir.prim("ne", element, element)] * element.dtype.is_inexact
    candidate = ir.select(ir.any_of(tests), ir.cast(place, narrow), earliest.identity[0])
    spatial = tuple(axis for axis in op.axes if axis.kind == "spatial")
    widened = ir.cast(first[found.at], found.tensor.dtype)
    extreme = ir.reducer(op.reducer.name.removeprefix("arg"), element.dtype)
    return (
        replace(op, values=(element,), outs=(best,), reducer=extreme),
        replace(op, values=(candidate,), outs=(replace(found, tensor=first),), reducer=earliest),
        replace(op, axes=spatial, values=(widened,), outs=(found,), reducer=None),
    )
