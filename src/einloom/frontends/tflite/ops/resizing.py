"""Operators that resample an image."""

import numpy as np

from einloom import ir
from einloom.frontends.tflite.node import Build, Node, as_shape, require
from einloom.frontends.tflite.quantized import is_quantized
from einloom.ir import Expr, prim
from einloom.ops.fixed_point import plus
from einloom.ops.formulas.ufuncs import like, round_away
from einloom.ops.values import Indices, Shape, Value

_ONE = 1 << 10  # signed integers are interpolated with 10 bits after the point


def _shape(node: Node) -> Shape:
    (batch, *space, depth), sizes = node.input(0, rank=4).shape, node.integers(1, 2)
    require(min(*space, *sizes) > 0, f"it can't resize {space} to {sizes}")
    return as_shape((batch, *sizes, depth))


def _ratio(node: Node, axis: int) -> tuple[int, int]:
    """The distance between samples, as a fraction."""
    old, new = node.input(0).shape[axis], node.integers(1)[axis - 1]
    return (old - 1, new - 1) if node.options.align_corners and new > 1 else (old, new)


def _position(node: Node, axis: int, index: Expr) -> Expr:
    old, new = _ratio(node, axis)
    place = ir.cast(index, ir.FLOAT32)
    if node.options.half_pixel_centers:
        place = prim("add", place, like(place, 0.5))
    return prim("mul", place, like(place, float(np.float32(old) / np.float32(new))))


def _inside(node: Node, axis: int, place: Expr) -> Expr:
    return ir.minimum(ir.maximum(ir.cast(place, ir.INDEX), 0), node.input(0).shape[axis] - 1)


def _nearest(node: Node) -> Value:
    def nearest(axis: int, index: Expr) -> Expr:
        place = _position(node, axis, index)
        return _inside(node, axis, round_away(place) if node.options.align_corners else place)

    def source(point: Indices) -> Indices:
        return point[0], nearest(1, point[1]), nearest(2, point[2]), point[3]

    return node.builder.store(node.input(0).value.view(_shape(node), source), None, "resize")


def _float_neighbours(node: Node, axis: int, index: Expr) -> list[tuple[Expr, Expr]]:
    """The two elements that a sample lies between, each with its weight."""
    place = _position(node, axis, index)
    if node.options.half_pixel_centers:
        place = prim("sub", place, like(place, 0.5))
    low, high = (_inside(node, axis, prim(way, place)) for way in ("floor", "ceil"))
    weight = prim("sub", place, ir.cast(low, ir.FLOAT32))
    return [(low, prim("sub", like(weight, 1), weight)), (high, weight)]


def _integer_neighbours(node: Node, axis: int, index: Expr) -> list[tuple[Expr, Expr]]:
    old, new = _ratio(node, axis)
    step = (_ONE * old + new // 2) // new
    place = index * step + (step // 2 - _ONE // 2) * node.options.half_pixel_centers
    low, high = _inside(node, axis, place // _ONE), _inside(node, axis, ir.ceildiv(place, _ONE))
    return [(low, _ONE - place + low * _ONE), (high, place - low * _ONE)]


def _bilinear(node: Node) -> Value:
    x, shape, options = node.input(0), _shape(node), node.options
    require(x.dtype is ir.FLOAT32 or is_quantized(x), f"it can't interpolate {x.dtype}")
    require(not (options.align_corners and options.half_pixel_centers), "it aligns in two ways")
    is_fixed = x.dtype.kind == "int"
    neighbours = _integer_neighbours if is_fixed else _float_neighbours
    wide = ir.FLOAT32 if not is_fixed else ir.INT32 if x.dtype.bits == 8 else ir.INT64

    def at(point: Indices) -> Expr:
        total: Expr | None = None
        for column, across in neighbours(node, 2, point[2]):
            for row, down in neighbours(node, 1, point[1]):
                pixel = ir.cast(x.value.at((point[0], row, column, point[3])), wide)
                term = prim("mul", prim("mul", pixel, ir.cast(down, wide)), ir.cast(across, wide))
                total = term if total is None else prim("add", total, term)
        assert total is not None
        if is_fixed:  # to nearest, with ties away from zero
            total = prim("sub", total, ir.cast(prim("lt", total, like(total, 0)), wide))
            total = prim("shr", plus(total, _ONE**2 // 2), like(total, 20))
        elif x.dtype.is_integer:
            total = ir.cast(prim("add", total, like(total, 0.5)), ir.INT32)
        return ir.cast(total, x.dtype)

    return node.builder.store(Value(x.dtype, shape, at), None, "resize")


OPERATORS: dict[str, Build] = {"RESIZE_NEAREST_NEIGHBOR": _nearest, "RESIZE_BILINEAR": _bilinear}
