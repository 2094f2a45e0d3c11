"""Running totals that need more than `Builder.scan`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from einloom import ir
from einloom.normalise import folds
from einloom.ops import arranging, control
from einloom.ops.builder import Builder
from einloom.ops.formulas.ufuncs import FORMULAS
from einloom.ops.runs import RunBuilder
from einloom.ops.values import ONE, ZERO, Indices, Value, with_item


def running_totals(
    builder: RunBuilder, combined: Callable[[ir.Expr, ir.Expr], ir.Expr], x: Value, axis: int
) -> Value:
    """By any formula of a total and an item. One that isn't associative becomes a loop."""
    total, item = ir.Var("total", x.dtype), ir.Var("item", x.dtype)
    fold = folds.associative(total, combined(total, item), builder.strict_fp)
    if fold and fold.items == (item,):
        return builder.scan("scan", fold.reducer, x, axis)
    place = ir.Var("place")

    def advance(carried: Sequence[Value]) -> list[Value]:
        before = arranging.strided(carried[0], axis, place - 1, 1, ONE)
        here = arranging.strided(x, axis, place, 1, ONE)
        new = builder.elementwise("scan", combined, [before, here])
        return [builder.overwrite(carried[0], lambda at: with_item(at, axis, place), new)]

    places = ir.Range(ONE, ir.maximum(x.shape[axis], ONE))
    x = builder.store(x, None)  # the original may be a buffer, and written later
    return control.repeat(builder, place, places, [x], advance)[0]


def running_log_sums(builder: Builder, x: Value, axis: int) -> Value:
    """The logarithms of the running totals of the exponentials."""
    largest = ir.reducer("max", x.dtype)
    combine = FORMULAS[np.logaddexp](*largest.accumulators, *largest.items)
    reducer = replace(largest, name="logaddexp", combine=(combine,), rounds=True)
    return builder.scan("logcumsumexp", reducer, x, axis)


def running_places(builder: Builder, x: Value, extremes: Value, axis: int) -> Value:
    """Where each of the running extremes is. Of equal ones, the latest counts."""

    def own_place(point: Indices) -> ir.Expr:
        item = x.at(point)
        is_best = ir.any_of([ir.prim("eq", item, extremes.at(point)), ir.prim("ne", item, item)])
        return ir.select(is_best, point[axis], ZERO)

    places = Value(ir.INDEX, x.shape, own_place)
    return builder.scan("places", ir.reducer("max", ir.INDEX), places, axis)
