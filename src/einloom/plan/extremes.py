"""An argmax or argmin of cheap numbers, as the extreme and then the first place that has it.

Two plain reductions run faster than one that carries an index and settles ties at every step.
An array too large to read twice is first narrowed down to the best of its chunks.
"""

from dataclasses import replace

from einloom import analysis, ir
from einloom.ir.regions import rewritten
from einloom.plan.program import Program, variables

# Below this, a second pass costs more than it saves.
_SHORTEST = 64
# The elements of a chunk, and the fewest chunks that are worth choosing among.
_CHUNK, _FEWEST_CHUNKS = 4096, 8
_EXACT, _MOST_OPERATIONS = ("add", "sub", "mul", "neg", "abs", "rounded"), 3  # in depth


def locate_extremes(program: Program) -> Program:
    ops = (step for op in program.ops for step in _by_chunks(op))
    return program.having(step for op in ops for step in _in_two_passes(op))


def _is_long_search(op: ir.Generic) -> bool:
    if op.reducer is None or op.reducer.name not in ("argmax", "argmin") or op.where is not ir.TRUE:
        return False
    element = op.values[0]
    terms = ir.product(axis.extent for axis in op.axes if axis.kind == "reduce")
    return (
        _is_light(element)
        and not any(t.is_sparse for t in (*ir.tensors_in(element), *[o.tensor for o in op.outs]))
        and not any(out.init is not None or ir.tensors_in(*out.at) for out in op.outs)
        and element.dtype.kind != "complex"
        and analysis.estimate(terms) >= _SHORTEST
        and analysis.Bounds().over(op.axes).at_most(1, terms)
    )


def _is_light(element: ir.Expr, room: int = _MOST_OPERATIONS) -> bool:
    """Whether it costs little to compute twice, and is sure to come out the same."""
    if isinstance(element, ir.Prim) and element.op in _EXACT:
        return room > 0 and all(_is_light(arg, room - 1) for arg in element.args)
    return isinstance(element, ir.Load | ir.Const | ir.Var)


def _extreme(op: ir.Generic) -> ir.Reducer:
    assert op.reducer is not None
    return ir.reducer(op.reducer.name.removeprefix("arg"), op.values[0].dtype)


def _by_chunks(op: ir.Generic) -> tuple[ir.Generic, ...]:
    """Chunks are whole rows of the first axis. The last overlaps the one before, to be as long."""
    if not _is_long_search(op) or any(axis.kind != "reduce" for axis in op.axes):
        return (op,)
    (rows, *others), (element, place) = op.axes, op.values
    height = max(int(_CHUNK // analysis.estimate(ir.product(a.extent for a in others))), 1)
    in_order = place is ir.flattened(variables(op.axes), [axis.extent for axis in op.axes])
    if not in_order or analysis.estimate(rows.extent) < height * _FEWEST_CHUNKS:
        return (op,)
    chunk, count = ir.Var("chunk"), ir.ceildiv(rows.extent, height)
    within = ir.Axis(ir.Var(rows.var.name), ir.minimum(rows.extent, height), "reduce")

    def inside(number: ir.Expr) -> ir.Generic:
        first = ir.maximum(ir.minimum(number * height, rows.extent - within.extent), 0)
        moved = rewritten(op, ir.substituter({rows.var: first + within.var}))
        return replace(moved, axes=(within, *others))

    bests, each = ir.Tensor("bests", element.dtype, (count,)), inside(chunk)
    best, chosen = ir.Tensor("best", element.dtype, ()), ir.Tensor("chosen", ir.INDEX, ())
    return (
        replace(
            each,
            axes=(ir.Axis(chunk, count), *each.axes),
            values=each.values[:1],
            outs=(ir.Output(bests, (chunk,)),),
            reducer=_extreme(op),
        ),
        replace(
            op,
            axes=(ir.Axis(chunk, count, "reduce"),),
            values=(bests[chunk], chunk),
            outs=(ir.Output(best, ()), ir.Output(chosen, ())),
        ),
        inside(chosen[()]),
    )


def _in_two_passes(op: ir.Generic) -> tuple[ir.Generic, ...]:
    if not _is_long_search(op):
        return (op,)
    (element, place), (best, found), bounds = op.values, op.outs, analysis.Bounds().over(op.axes)
    narrow = ir.INT32 if bounds.within(place, (1 << 31) - 1) else place.dtype
    first, earliest = replace(found.tensor, dtype=narrow), ir.reducer("min", narrow)
    # If there is a NaN, the extreme is one too.
    tests = [ir.prim("eq", element, best.tensor[best.at])]
    tests += [ir.prim("ne", element, element)] * element.dtype.is_inexact
    candidate = ir.select(ir.any_of(tests), ir.cast(place, narrow), earliest.identity[0])
    spatial = tuple(axis for axis in op.axes if axis.kind == "spatial")
    widened = ir.cast(first[found.at], found.tensor.dtype)
    return (
        replace(op, values=(element,), outs=(best,), reducer=_extreme(op)),
        replace(op, values=(candidate,), outs=(replace(found, tensor=first),), reducer=earliest),
        replace(op, axes=spatial, values=(widened,), outs=(found,), reducer=None),
    )
