"""Sorting and searching, with no door in between and through NumPy's."""

import numpy as np

import einloom as el
from einloom import ir
from einloom.ops import sorting
from einloom.ops.programs import ProgramBuilder
from einloom.ops.values import Value


def test_any_builder_sorts():
    data = np.random.default_rng(0).integers(0, 50, 200).astype(float)
    data[::17] = np.nan
    x = ir.Tensor("x", ir.FLOAT64, (ir.Var("n", low=0),))
    builder, value = ProgramBuilder([x], strict_fp=False), Value.of(x)
    results = sorting.sort(builder, value), sorting.argsort(builder, value, stable=True)
    items, places = el.build(ir.as_module(builder.finish("main", results)))(data)
    np.testing.assert_array_equal(items, np.sort(data))
    np.testing.assert_array_equal(places, np.argsort(data, stable=True))


def test_a_search_follows_a_length_that_changes():
    def function(edges, keys):
        return np.searchsorted(edges, keys), np.searchsorted(edges, keys, "right")

    jitted, keys = el.jit(function), np.array([-1, 0, 2.5, 7, 99, np.nan])
    for length in (3, 5, 7, 8, 2, 0):
        edges = np.arange(length, dtype="float16")
        edges[6:] = np.nan
        np.testing.assert_array_equal(jitted(edges, keys), function(edges, keys))
