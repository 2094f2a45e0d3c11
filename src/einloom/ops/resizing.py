"""Resampling an image of (batch, height, width, channels), as LiteRT rounds it. Both are views."""

from dataclasses import dataclass

import numpy as np

from einloom import ir
from einloom.ir import Expr, prim
from einloom.ops.fixed_point import plus
from einloom.ops.formulas.ufuncs import like, round_away
from einloom.ops.values import Indices, Shape, Value

_ONE = 1 << 10  # signed integers are interpolated with 10 bits after the point


@dataclass(frozen=True)
class ResizedAxis:
    old: int
    new: int
    aligns_corners: bool
    has_half_pixels: bool

    @property
    def _ratio(self) -> tuple[int, int]:
        """The distance between samples, as a fraction."""
        ends = int(self.aligns_corners and self.new > 1)
        return self.old - ends, self.new - ends

    def _position(self, index: Expr) -> Expr:
        (old, new), place = self._ratio, ir.cast(index, ir.FLOAT32)
        if self.has_half_pixels:
            place = prim("add", place, like(place, 0.5))
        return prim("mul", place, like(place, float(np.float32(old) / np.float32(new))))

    def _inside(self, place: Expr) -> Expr:
        return ir.minimum(ir.maximum(ir.cast(place, ir.INDEX), 0), self.old - 1)

    def nearest(self, index: Expr) -> Expr:
        place = self._position(index)
        return self._inside(round_away(place) if self.aligns_corners else place)

    def float_neighbours(self, index: Expr) -> list[tuple[Expr, Expr]]:
        """The two elements that a sample lies between, each with its weight."""
        place = self._position(index)
        if self.has_half_pixels:
            place = prim("sub", place, like(place, 0.5))
        low, high = (self._inside(prim(way, place)) for way in ("floor", "ceil"))
        weight = prim("sub", place, ir.cast(low, ir.FLOAT32))
        return [(low, prim("sub", like(weight, 1), weight)), (high, weight)]

    def integer_neighbours(self, index: Expr) -> list[tuple[Expr, Expr]]:
        old, new = self._ratio
        step = (_ONE * old + new // 2) // new
        place = index * step + (step // 2 - _ONE // 2) * self.has_half_pixels
        low, high = self._inside(place // _ONE), self._inside(ir.ceildiv(place, _ONE))
        return [(low, _ONE - place + low * _ONE), (high, place - low * _ONE)]


def _shape(x: Value, rows: ResizedAxis, columns: ResizedAxis) -> Shape:
    return x.shape[0], ir.as_index(rows.new), ir.as_index(columns.new), x.shape[3]


def nearest(x: Value, rows: ResizedAxis, columns: ResizedAxis) -> Value:
    def source(point: Indices) -> Indices:
        return point[0], rows.nearest(point[1]), columns.nearest(point[2]), point[3]

    return x.view(_shape(x, rows, columns), source)


def bilinear(x: Value, rows: ResizedAxis, columns: ResizedAxis) -> Value:
    is_fixed = x.dtype.kind == "int"
    neighbours = ResizedAxis.integer_neighbours if is_fixed else ResizedAxis.float_neighbours
    wide = ir.FLOAT32 if not is_fixed else ir.INT32 if x.dtype.bits == 8 else ir.INT64

    def at(point: Indices) -> Expr:
        total: Expr | None = None
        for column, across in neighbours(columns, point[2]):
            for row, down in neighbours(rows, point[1]):
                pixel = ir.cast(x.at((point[0], row, column, point[3])), wide)
                term = prim("mul", prim("mul", pixel, ir.cast(down, wide)), ir.cast(across, wide))
                total = term if total is None else prim("add", total, term)
        assert total is not None
        if is_fixed:  # to nearest, with ties away from zero
            total = prim("sub", total, ir.cast(prim("lt", total, like(total, 0)), wide))
            total = prim("shr", plus(total, _ONE**2 // 2), like(total, 20))
        elif x.dtype.is_integer:
            total = ir.cast(prim("add", total, like(total, 0.5)), ir.INT32)
        return ir.cast(total, x.dtype)

    return Value(x.dtype, _shape(x, rows, columns), at)
