"""Winograd's F(2, 3): two results of a window of three in 4 products, instead of 6.

With inputs d and weights g, the results are m0 + m1 + m2 and m1 - m2 - m3:

    m0 = (d0 - d2) g0                   m2 = (d2 - d1) (g0 - g1 + g2) / 2
    m1 = (d1 + d2) (g0 + g1 + g2) / 2   m3 = (d1 - d3) g2

Along both axes of a 3x3 convolution, that is 16 for 36. Each result depends on its own window
alone, and halves are exact. Larger tiles save more products, but have neither property.

Yet each input of a window meets each weight, and the unwanted products have to cancel. That is
harmless only if they are no larger than the wanted ones, which `_is_accurate` checks at run time.
A model needs only a finite result, and has its own check in `graph`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from einloom import analysis, ir
from einloom.ir.formula import Datum, call
from einloom.ir.records import record
from einloom.plan import sizes
from einloom.plan.program import Program, axes_of, combined, is_plain, variables

# With fewer channels, the transforms cost what the products save.
_FEWEST_CHANNELS = 24
# Outside a model, each call also checks and transforms the weights, and both forms are compiled.
_FEWEST_CHECKED_CHANNELS, _FEWEST_PIXELS, _FEWEST_PRODUCTS = 64, 2500, 1e8
# Past this many bytes the transforms wait on memory, which twice the channels make up for.
CACHED = 1 << 24
# A weight is faint below this share of its feature's root mean square.
_FAINT = 1 / 32
# How far a pixel's spread over the channels must exceed that of the faint weights.
_MARGIN = 1 / 8

Terms = list[tuple[ir.Expr, ir.Expr]]  # of a sum: a factor, and the place that it multiplies


class WindowAxes(NamedTuple):
    place: ir.Axis  # of the result
    offset: ir.Axis  # within the window

    @property
    def position(self) -> ir.Expr:
        return self.place.var + self.offset.var

    @property
    def reach(self) -> ir.Axis:
        """Over the inputs of all the windows, of which there may be none."""
        extent = self.place.extent
        return replace(self.place, extent=ir.minimum(extent + 2, 3 * extent))


@record
class Convolution:
    """A wide one of real floats, with a window of 3x3 and a stride of 1."""

    op: ir.Generic
    image: ir.Load
    weight: ir.Expr
    slides: Sequence[WindowAxes]
    batch: Sequence[ir.Axis]
    features: Sequence[ir.Axis]
    channels: Sequence[ir.Axis]

    @staticmethod
    def of(op: ir.Generic) -> "Convolution | None":
        if len(op.axes) < 6 or not op.reducer or op.reducer.name != "add":
            return None
        if op.where is not ir.TRUE or op.outs[0].init is not None or not is_plain(op):
            return None
        match op.values:
            case (ir.Prim("mul", (first, second), ir.FLOAT32 | ir.FLOAT64),):
                return _convolution(op, first, second) or _convolution(op, second, first)
        return None


def _convolution(op: ir.Generic, image: ir.Expr, weight: ir.Expr) -> Convolution | None:
    if not isinstance(image, ir.Load):
        return None
    spatial, summed = axes_of(op, "spatial"), axes_of(op, "reduce")
    pairs = (WindowAxes(p, offset) for p in spatial for offset in summed)
    slides = [s for s in pairs if ir.constant(s.offset.extent) == 3 and s.position in image.indices]
    window = {axis for slide in slides for axis in slide}
    features = [a for a in spatial if a.var in weight.variables and ir.constant(a.extent) != 1]
    batch = [axis for axis in spatial if axis not in window and axis not in features]
    channels = [axis for axis in summed if axis not in window]
    plain = set(image.indices) - {slide.position for slide in slides}
    if (
        (len(slides), len(window)) != (2, 4)
        or not plain <= {*variables([*batch, *channels]), _ZERO}
        or not weight.variables <= set(variables([*features, *summed]))
        or not window.isdisjoint(features)
        or any(ir.constant(axis.extent) is None for axis in (*features, *channels))
        or min(volume(features), volume(channels)) < _FEWEST_CHANNELS
    ):
        return None
    return Convolution(op, image, weight, slides, batch, features, channels)


class Transformed:
    """A convolution in Winograd's form along its first `count` slides."""

    def __init__(self, conv: Convolution, count: int) -> None:
        self.conv, self.slides, plain = conv, conv.slides[:count], conv.slides[count:]
        op, dtype = conv.op, conv.image.dtype
        self.tiles = [ir.Axis(ir.Var("tile"), ir.ceildiv(s.place.extent, 2)) for s in self.slides]
        self.points = [ir.Axis(ir.Var("point"), ir.as_index(4)) for _ in self.slides]
        terms = [*[slide.offset for slide in plain], *conv.channels]

        taps = _sum(self._tap, [_weight_terms(point.var, dtype) for point in self.points])
        matrix = (
            [*as_spatial(terms), *conv.features] if plain else [*conv.features, *as_spatial(terms)]
        )
        weights, u = table("weights", [*self.points, *matrix], taps, op)
        # A product then walks along a row of tiles, and a thread still has whole rows to itself.
        places = [*conv.batch, self.tiles[0], *self.points, *self.tiles[1:]]
        pixels = _sum(self.pixel, [_input_terms(point.var, dtype) for point in self.points])
        pixels = ir.substitute(pixels, {slide.offset.var: _ZERO for slide in plain})
        row = [*as_spatial(conv.channels), *[slide.reach for slide in plain]]
        row.sort(key=lambda axis: -_stride(conv.image, axis) if plain else 0)
        tiles, v = table("tiles", [*places, *row], pixels, op)
        window = ir.substitute(v, {slide.place.var: slide.position for slide in plain})
        self.axes = [*places, *[slide.place for slide in plain], *conv.features]
        products, self._m = table("products", [*self.axes, *terms], ir.prim("mul", window, u), op)
        self.ops = [weights, tiles, products]

    def pixel(self, *within: ir.Expr) -> ir.Expr:
        """At a place in the current tile."""
        at = dict[ir.Expr, ir.Expr]()
        for (axis, offset), tile, n in zip(self.slides, self.tiles, within, strict=True):
            # Past an odd edge, any element will do: only results that don't exist depend on it.
            place, is_even = 2 * tile.var + n, ir.constant(axis.extent % 2) == 0
            at[axis.var] = place if is_even else ir.minimum(place, axis.extent + 1)
            at[offset.var] = _ZERO
        return ir.substitute(self.conv.image, at)

    def _tap(self, *within: ir.Expr) -> ir.Expr:
        offsets = (slide.offset.var for slide in self.slides)
        return ir.substitute(self.conv.weight, dict(zip(offsets, within, strict=True)))

    def result(self, halves: Sequence[ir.Expr]) -> ir.Expr:
        """Of the current tile, the first or the second along each slide."""

        def product(*at: ir.Expr) -> ir.Expr:
            return ir.substitute(self._m, dict(zip(variables(self.points), at, strict=True)))

        return _sum(product, [_output_terms(half, self._m.dtype) for half in halves])

    def untiled(self, value: ir.Expr) -> ir.Expr:
        """At the tile that holds the convolution's current result."""
        pairs = zip(self.tiles, self.slides, strict=True)
        return ir.substitute(value, {tile.var: slide.place.var // 2 for tile, slide in pairs})


def transform_convolutions(program: Program) -> Program:
    if program.strict_fp:
        return program
    return program.having(step for op in program.ops for step in _guarded(op))


def _guarded(op: ir.Generic) -> list[ir.Generic]:
    """Only one of the two forms runs. Rows are transformed, and vectors still run along them."""
    if (conv := Convolution.of(op)) is None or not isinstance(conv.weight, ir.Load):
        return [op]
    (out,), spatial = op.outs, axes_of(op, "spatial")
    size = sum(sizes.volume(t.shape) * t.dtype.size for t in (conv.image.tensor, out.tensor))
    fewest = _FEWEST_CHECKED_CHANNELS * (1 if size < CACHED else 2)
    if (
        min(volume(conv.features), volume(conv.channels)) < fewest
        or volume(spatial) < _FEWEST_PIXELS * volume(conv.features)
        or volume(op.axes) < _FEWEST_PRODUCTS
        or any(tensor.is_sparse for tensor in (out.tensor, *ir.tensors_in(*op.values)))
    ):
        return [op]
    slides = sorted(conv.slides, key=lambda slide: -_stride(conv.image, slide.place))
    form, half = Transformed(replace(conv, slides=slides), 1), ir.Axis(ir.Var("half"), _ZERO + 2)
    axes = [half if axis in form.points else axis for axis in form.axes]
    finish, finished = table("finished", axes, form.result([half.var]), op)
    quick = ir.substitute(form.untiled(finished), {half.var: slides[0].place.var % 2})

    ops = list[ir.Generic]()
    deciding, accurate = table("accurate", (), _is_accurate(conv, ops).expr, op)
    doubting, doubtful = table("doubtful", (), ir.prim("not", accurate), op)
    direct = ir.Output(replace(out.tensor), out.at)
    quick = ir.if_then_else(doubtful, ir.const(0, quick.dtype), quick)
    value = ir.if_then_else(accurate, quick, direct.tensor[out.at])
    choice = replace(op, axes=spatial, values=(value,), reducer=None)
    return [*ops, deciding, doubting, *form.ops, finish, replace(op, outs=(direct,)), choice]


def _is_accurate(conv: Convolution, ops: list[ir.Generic]) -> Datum:
    """Whether each pixel's wanted products with each tap are sure to be of the usual size.

    Over C channels, let the pixel have the norm |d|, and the feature's weights the root mean square
    g. Each weight falls short of the faint level by some share f of it. By Cauchy and Schwarz,

        sum |pixel * weight| >= _FAINT * g * (sum |pixel| - |d| |f|)

    So with the margin, they are at least 1/256 of `sqrt(C) g |d|`, and no tap gives more than
    three times that. Spikes and one-hot pixels fail, as do masked, pruned and identity filters.
    """
    dtype, count = conv.image.dtype, volume(conv.channels)
    offsets = [slide.offset for slide in conv.slides]

    def fold(name: str, kept: Sequence[ir.Axis], over: Sequence[ir.Axis], item: Datum) -> Datum:
        axes = [*as_spatial(kept), *[replace(axis, kind="reduce") for axis in over]]
        source = replace(conv.op, reducer=ir.reducer(name, item.dtype))
        op, element = table("spread", axes, item.expr, source)
        ops.append(op)
        return Datum(element)

    def is_moderate(size: Datum) -> Datum:
        """Then no product or square overflows, and those that underflow don't matter."""
        limit = float(np.finfo(dtype.numpy).max) ** 0.375
        return call("and", size < limit, size > 1 / limit)

    weight, taps = abs(Datum(conv.weight)), [*conv.channels, *offsets]
    usual = call("sqrt", fold("add", conv.features, taps, weight * weight) / volume(taps))
    short = call("max", 1 - weight * (1 / _FAINT / usual), 0)
    # Sums of whole or short numbers may be exact as they are written, so those count as faint.
    bits = weight.view(ir.INT32 if dtype is ir.FLOAT32 else ir.INT64)
    is_short = (bits & (1 << np.finfo(dtype.numpy).nmant // 2) - 1).eq(0)
    is_faint = is_short | call("floor", weight).eq(weight)
    short = is_moderate(usual).where(is_faint.where(1, short), 1)
    shortfall = fold("add", [*conv.features, *offsets], conv.channels, short * short)
    needed = call("sqrt", fold("max", (), [*conv.features, *offsets], shortfall))
    needed += _MARGIN * math.sqrt(count)

    places = [*conv.batch, *[slide.reach for slide in conv.slides]]
    pixel = abs(Datum(ir.substitute(conv.image, dict.fromkeys(variables(offsets), _ZERO))))
    size, square = (fold("add", places, conv.channels, each) for each in (pixel, pixel * pixel))
    is_spread = is_moderate(size) & (size * size >= needed * needed * square)
    is_accurate = fold("and", (), places, is_spread | size.eq(0))
    return call("and", is_accurate, needed < math.sqrt(count))


_ZERO = ir.as_index(0)


def volume(axes: Sequence[ir.Axis]) -> float:
    return sizes.volume(axis.extent for axis in axes)


def as_spatial(axes: Sequence[ir.Axis]) -> list[ir.Axis]:
    return [replace(axis, kind="spatial") for axis in axes]


def _stride(element: ir.Load, axis: ir.Axis) -> float:
    return abs(analysis.estimate(ir.coefficient(analysis.offset(element), axis.var)))


def table(
    name: str, axes: Sequence[ir.Axis], value: ir.Expr, source: ir.Generic
) -> tuple[ir.Generic, ir.Load]:
    """An op that sums `value` over any reduce axes, and its element."""
    kept = [axis for axis in axes if axis.kind == "spatial"]
    tensor = ir.Tensor(name, value.dtype, tuple(axis.extent for axis in kept))
    out, reducer = ir.Output(tensor, variables(kept)), source.reducer
    reducer = reducer if len(kept) < len(axes) else None
    op = ir.Generic(name, tuple(axes), (value,), (out,), ir.TRUE, reducer, source.location)
    return op, tensor[out.at]


def _sum(element: Callable[..., ir.Expr], along: Sequence[Terms]) -> ir.Expr:
    """`element` takes a place for each of the axes."""
    if not along:
        return element()
    terms, *others = along
    parts = ((by, _sum(partial(element, at), others)) for by, at in terms)
    one = ir.const(1, terms[0][0].dtype)
    return combined("add", (x if by is one else ir.prim("mul", by, x) for by, x in parts))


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


def _output_terms(half: ir.Expr, dtype: ir.DType) -> Terms:
    sign = _pick(half, (1, -1), dtype)
    return [(sign if n else ir.const(1, dtype), half + n) for n in range(3)]
