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
