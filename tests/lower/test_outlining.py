"""A parallel loop's task is given all that it needs, and nothing else."""

import numpy as np
import pytest
from helpers.flat_functions import compiled, function, loop, tensor

from einloom import ir
from einloom.lower import outline_tasks


def test_the_parameters_are_the_free_names_and_the_steps():
    rows, columns, step, unused = map(ir.Var, ("rows", "columns", "step", "unused"))
    x, y = tensor("x", rows, columns, strides=(step, 1)), tensor("y", rows)
    own = tensor("own")

    def row(i):
        return [ir.Alloc(own), ir.Store(own[()], x[i, 0]), ir.Store(y[i], own[()])]

    (task,) = outline_tasks(function([x, unused], [y], loop(rows, row, "parallel"))).loops
    assert set(task.params) == {x, y, step}


@pytest.mark.parametrize("outer", ["serial", "unroll", "parallel"])
@pytest.mark.parametrize("count", [1, 3])
def test_a_task_sees_the_loops_around_it(outer, count):
    n = ir.Var("n")
    x, y = tensor("x", count, n), tensor("y", count, n)

    def row(i):
        return [loop(n, lambda j: [ir.Store(y[i, j], x[count - 1 - i, j])], "parallel", grain=1)]

    given = np.arange(count * 50.0).reshape(count, 50)
    assert np.array_equal(compiled([x], [y], loop(count, row, outer, grain=1))(given), given[::-1])
