"""Where a contraction's operands are copied."""

import numpy as np
import pytest

import einloom as el
from einloom import ir
from einloom.backends.cpu.recipes import autoschedule


@pytest.mark.parametrize(
    ("left", "columns", "is_whole"),
    [((300, 100), 40, []), ((300, 203), 40, [False]), ((2, 300, 203), 700, [True])],
)
def test_a_transposed_left_operand_is_copied_only_as_often_as_pays(left, columns, is_whole):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype("float32") for shape in (left, (300, columns)))
    jitted = el.jit(lambda a, b: a.mT @ b)
    np.testing.assert_array_equal(jitted(a, b), a.mT @ b)
    (func,) = autoschedule(jitted.trace(a, b), target="haswell").mod.values()
    made = [stmt for stmt in ir.statements(func.loops) if isinstance(stmt, ir.Alloc)]
    assert [stmt in func.loops for stmt in made if stmt.tensor.name == "a_packed"] == is_whole


def attention(q, k, v):
    weights = np.exp(q @ k.mT)
    return weights / weights.sum(axis=-1, keepdims=True) @ v


def test_the_strips_of_a_band_share_their_packed_operands():
    rng = np.random.default_rng(0)
    q, k, v = (rng.random((3, rows, 9), "float32") for rows in (301, 410, 410))
    jitted = el.jit(attention)
    np.testing.assert_allclose(jitted(q, k, v), attention(q, k, v), rtol=1e-5)
    (func,) = autoschedule(jitted.trace(q, k, v), target="haswell").mod.values()
    (bands,) = (stmt for stmt in func.loops if isinstance(stmt, ir.For))
    made = {stmt.tensor.name for stmt in bands.body if isinstance(stmt, ir.Alloc)}
    assert made == {"k_packed", "v_packed"}


@pytest.mark.parametrize(("terms", "columns"), [(300, 10), (1100, 40)])
def test_a_thin_product_fetches_its_next_rows_ahead(terms, columns):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, s).astype("float32") for s in ((1001, terms), (terms, columns)))
    jitted = el.jit(lambda a, b: a @ b)
    np.testing.assert_array_equal(jitted(a, b), a @ b)
    (func,) = autoschedule(jitted.trace(a, b), target="haswell").mod.values()
    hints = [stmt for stmt in ir.statements(func.loops) if isinstance(stmt, ir.Prefetch)]
    assert "a" in {hint.target.tensor.name for hint in hints}


@pytest.mark.parametrize(
    ("few", "many"), [((2, 70), (33, 70)), ((3, 5, 203), (3, 14, 203)), ((11, 400), (101, 400))]
)
def test_a_few_rows_read_a_transposed_matrix_where_it_lies(few, many):
    def both_ways(x, w):
        return np.maximum(x @ w.mT, 0), (w + 1) @ x.mT

    rng = np.random.default_rng(0)
    x, w = (rng.integers(-3, 4, shape).astype("float32") for shape in (few, many))
    jitted = el.jit(both_ways)
    np.testing.assert_equal(jitted(x, w), both_ways(x, w))
    assert "packed" not in str(autoschedule(jitted.trace(x, w), target="haswell").mod)
