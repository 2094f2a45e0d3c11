"""Winograd's F(2x2, 3x3): a 3x3 convolution in 16 products for each 2x2 tile, instead of 36.

Along one axis, with inputs d and weights g, the two results are m0 + m1 + m2 and m1 - m2 - m3:

    m0 = (d0 - d2) g0                   m2 = (d2 - d1) (g0 - g1 + g2) / 2
    m1 = (d1 + d2) (g0 + g1 + g2) / 2   m3 = (d1 - d3) g2

Each result depends on its own window alone, and halves are exact, so this is as accurate as the
plain sum. Larger tiles save more products, but have neither property.

But a sum of inputs can overflow, or meet an infinity twice, where the plain sum doesn't. So a call
that has so large an input or weight puts the plain sums in place of the products: m0 is then the
first result, m3 is minus the second, and m1 and m2 are zero.
"""

import math
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from einloom import ir
from einloom.analysis import axis_loops, nest
from einloom.graph.layouts import fastest
from einloom.graph.weights import weighted
from einloom.ir.regions import inputs
from einloom.plan import sizes
from einloom.plan.program import Program, axes_of, axes_over, variables

# With fewer channels, the transforms cost what the products save.
_FEWEST_CHANNELS = 24
# With fewer tiles, the time goes on reading the weights, which grow by 16 / 9.
_FEWEST_TILES = 12
# A result is at most this many times the largest input, times the largest weight, for each channel.
_GROWTH = 9 * 4 * 2.25

Element = Callable[[ir.Expr, ir.Expr], ir.Expr]
Terms = list[tuple[ir.Expr, ir.Expr]]  # of a sum: a factor, and the place that it multiplies


def with_fewer_products(
    program: Program, fixed: Set[ir.Tensor]
) -> tuple[Program, dict[ir.Tensor, ir.Generic]]:
    """With each tensor of products goes an op that overwrites it, if its `where` holds.

    Whatever such an op uses becomes an output of the program.
    """
    ops, repairs = list[ir.Generic](), dict[ir.Tensor, ir.Generic]()
    for op in program.ops:
        if program.strict_fp or (found := _rewritten(op, fixed)) is None:
            ops.append(op)
        else:
            *steps, repair = found
            ops += steps
            repairs[repair.outs[0].tensor] = repair
    used = (tensor for repair in repairs.values() for tensor in inputs(repair))
    return Program(tuple(ops), (*program.outputs, *repairs, *used), program.strict_fp), repairs


def repairing(op: ir.Generic) -> ir.Body:
    """Plain loops, as they seldom run, and should cost little to compile."""
    assert op.reducer is not None
    (out,), (value,), total = op.outs, op.values, ir.Tensor("total", op.values[0].dtype, ())
    assert isinstance(value, ir.If)
    is_corner, term, zero = value.operands
    terms = nest(axis_loops(axes_of(op, "reduce")), (ir.Reduce((total[()],), op.reducer, (term,)),))
    start, store = ir.Store(total[()], zero), ir.Store(out.tensor[out.at], total[()])
    body = (ir.Alloc(total), start, ir.IfElse(is_corner, terms), store)
    *outer, feature = axes_of(op, "spatial")
    each = ir.For(
        feature.var, ir.Range.below(feature.extent), nest(axis_loops(outer), body), "parallel"
    )
    return (ir.IfElse(op.where, (each,)),)


def _rewritten(op: ir.Generic, fixed: Set[ir.Tensor]) -> list[ir.Generic] | None:
    """The last op is the repair."""
    layer, (out, *_) = weighted(op, fixed), op.outs
    match op.values:
        case (ir.Prim("mul", (ir.Load() as image, weight), ir.FLOAT32 | ir.FLOAT64),):
            pass
        case _:
            return None
    if not layer or not op.reducer or op.reducer.name != "add" or op.where is not ir.TRUE:
        return None
    spatial, summed = axes_of(op, "spatial"), axes_of(op, "reduce")
    slides = [
        (place, offset)
        for place in spatial
        for offset in summed
        if ir.constant(offset.extent) == 3 and place.var + offset.var in image.indices
    ]
    channels = [a for a in summed if all(a is not offset for _, offset in slides)]
    if len(slides) != 2 or out.init is not None or not fixed >= set(ir.tensors_in(weight)):
        return None
    (rows, down), (columns, across) = slides
    window = variables([rows, down, columns, across])
    plain = [i for i in image.indices if i not in (rows.var + down.var, columns.var + across.var)]
    tiles = [ir.Axis(ir.Var("tile"), ir.ceildiv(axis.extent, 2)) for axis in (rows, columns)]
    batch = [a for a in spatial if a not in (rows, columns, *layer.features)]
    if (
        len(set(window)) != 4
        or not set(plain) <= {*variables([*batch, *channels]), ir.as_index(0)}
        or not weight.variables <= set(variables([*layer.features, *summed]))
        or {rows, columns} & set(layer.features)
        or any(ir.constant(axis.extent) is None for axis in (*layer.features, *channels))
        or min(_volume(layer.features), _volume(channels)) < _FEWEST_CHANNELS
        or _volume([*batch, *tiles]) < _FEWEST_TILES
        or fastest(out.tensor) != out.at.index(layer.features[-1].var)
    ):
        return None

    def pixel(i: ir.Expr, j: ir.Expr) -> ir.Expr:
        # Past an odd edge, any element will do: only results that don't exist depend on it.
        at = [
            2 * tile.var + n
            if ir.constant(axis.extent % 2) == 0
            else ir.minimum(2 * tile.var + n, axis.extent + 1)
            for tile, n, axis in zip(tiles, (i, j), (rows, columns), strict=True)
        ]
        return ir.substitute(image, dict(zip(window, (at[0], _ZERO, at[1], _ZERO), strict=True)))

    def tap(i: ir.Expr, j: ir.Expr) -> ir.Expr:
        return ir.substitute(weight, {down.var: i, across.var: j})

    a, b = points = [ir.Axis(ir.Var("point"), ir.as_index(4)) for _ in slides]
    across_channels = [ir.Axis(axis.var, axis.extent) for axis in channels]
    dtype, features = image.dtype, layer.features
    taps = _sum(tap, _weight_terms(a.var, dtype), _weight_terms(b.var, dtype))
    weights, u = _table("weights", [*points, *features, *across_channels], taps, op)
    # A product then walks along a row of tiles, and a thread still has whole rows to itself.
    places = [*batch, tiles[0], *points, tiles[1]]
    pixels = _sum(pixel, _input_terms(a.var, dtype), _input_terms(b.var, dtype))
    transformed, v = _table("tiles", [*places, *across_channels], pixels, op)
    axes = [*places, *features]
    products, m = _table("products", [*axes, *channels], ir.prim("mul", v, u), op)

    def product(i: ir.Expr, j: ir.Expr) -> ir.Expr:
        at = (rows.var // 2, columns.var // 2, i, j)
        return ir.substitute(m, dict(zip(variables([*tiles, *points]), at, strict=True)))

    result = _sum(product, _output_terms(rows.var, dtype), _output_terms(columns.var, dtype))
    finish = ir.Generic(op.name, spatial, (result,), op.outs, location=op.location)

    # With a margin of 2 for rounding.
    limit = math.sqrt(float(np.finfo(dtype.numpy).max) / (2 * _GROWTH * _volume(channels)))
    everywhere = axes_over(image.tensor.shape)
    large_pixel, x = _exceeds(limit, everywhere, image.tensor[variables(everywhere)], op)
    large_weight, w = _exceeds(limit, [*features, *summed], weight, op)
    corner = ir.all_of(ir.equal(point.var % 3, 0) for point in points)
    term = ir.prim("mul", pixel(a.var // 3 + down.var, b.var // 3 + across.var), weight)
    term = ir.select(ir.equal(a.var, b.var), term, ir.prim("neg", term))
    direct = replace(
        products,
        name="direct",
        axes=(*axes, *summed),
        values=(ir.if_then_else(corner, term, ir.const(0, dtype)),),
        where=ir.any_of([x, w]),
    )
    return [large_weight, large_pixel, weights, transformed, products, finish, direct]


def _exceeds(
    limit: float, axes: Sequence[ir.Axis], value: ir.Expr, source: ir.Generic
) -> tuple[ir.Generic, ir.Load]:
    """Whether the value ever does. NaN doesn't count, as both forms give it to the same results."""
    large = ir.prim("lt", ir.const(limit, value.dtype), ir.prim("abs", value))
    over = [replace(axis, kind="reduce") for axis in axes]
    return _table("large", over, large, replace(source, reducer=ir.reducer("or", ir.BOOL)))


_ZERO = ir.as_index(0)


def _volume(axes: Sequence[ir.Axis]) -> float:
    return sizes.volume(axis.extent for axis in axes)


def _table(
    name: str, axes: Sequence[ir.Axis], value: ir.Expr, source: ir.Generic
) -> tuple[ir.Generic, ir.Load]:
    """An op that sums `value` over any reduce axes, and its element."""
    kept = [axis for axis in axes if axis.kind == "spatial"]
    tensor = ir.Tensor(name, value.dtype, tuple(axis.extent for axis in kept))
    out, reducer = ir.Output(tensor, variables(kept)), source.reducer
    reducer = reducer if len(kept) < len(axes) else None
    op = ir.Generic(name, tuple(axes), (value,), (out,), ir.TRUE, reducer, source.location)
    return op, tensor[out.at]


def _sum(element: Element, down: Terms, across: Terms) -> ir.Expr:
    def along(terms: Terms, part: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
        one = ir.const(1, terms[0][0].dtype)
        scaled = (part(at) if by is one else ir.prim("mul", by, part(at)) for by, at in terms)
        return reduce(partial(ir.prim, "add"), scaled)

    return along(down, lambda i: along(across, partial(element, i)))


def _pick(point: ir.Expr, choices: Sequence[float], dtype: ir.DType) -> ir.Expr:
    chosen: ir.Expr = ir.const(choices[-1], dtype)
    for number in reversed(range(len(choices) - 1)):
        chosen = ir.select(ir.equal(point, number), ir.const(choices[number], dtype), chosen)
    return chosen


def _input_terms(point: ir.Expr, dtype: ir.DType) -> Terms:
    first, second = (_pick(point, at, ir.INDEX) for at in ((0, 1, 2, 1), (2, 2, 1, 3)))
    return [(ir.const(1, dtype), first), (_pick(point, (-1, 1, -1, -1), dtype), second)]


def _weight_terms(point: ir.Expr, dtype: ir.DType) -> Terms:
    factors = ((1, 0.5, 0.5, 0), (0, 0.5, -0.5, 0), (0, 0.5, 0.5, 1))
    return [(_pick(point, each, dtype), ir.as_index(n)) for n, each in enumerate(factors)]


def _output_terms(place: ir.Expr, dtype: ir.DType) -> Terms:
    sign = _pick(place % 2, (1, -1), dtype)
    return [(sign if n else ir.const(1, dtype), place % 2 + n) for n in range(3)]
