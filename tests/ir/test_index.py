import contextlib
import itertools
import operator
import random

import pytest

from einloom import ir
from einloom.interp import evaluate

i, j, n = ir.Var("i"), ir.Var("j"), ir.Var("n")
SMALL = range(-4, 5)

# Each rule, and what it means on Python's integers. Division by zero gives zero, as in NumPy.
RULES = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "floordiv": (operator.floordiv, lambda a, b: b and a // b),
    "mod": (operator.mod, lambda a, b: b and a % b),
    "min": (ir.minimum, min),
    "max": (ir.maximum, max),
    "less": (ir.less, operator.lt),
    "equal": (ir.equal, operator.eq),
}


@pytest.mark.parametrize("name", RULES)
def test_each_rule_on_small_linear_forms(name):
    build, meaning = RULES[name]
    for a, b, c, d in itertools.product((-4, -1, 0, 1, 2, 6), SMALL, (0, 1, 2), (-3, 0, 1, 2, 3)):
        expr = build(a * i + b, c * i + d)
        for x in (-5, -1, 0, 1, 4):
            assert evaluate(expr, {i: x}) == meaning(a * x + b, c * x + d), (expr, x)


def test_ceildiv():
    for x, divisor in itertools.product(range(-9, 10), range(1, 5)):
        for by in (divisor, n):
            assert evaluate(ir.ceildiv(i, by), {i: x, n: divisor}) == -(-x // divisor)


def random_index(rng, depth):
    """An expression, and a function that computes it from the variables' values."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice([i, j, rng.choice(SMALL)])
        return ir.as_index(leaf), lambda values: values.get(leaf, leaf)
    build, meaning = RULES[rng.choice(list(RULES)[:7])]
    (a, left), (b, right) = random_index(rng, depth - 1), random_index(rng, depth - 1)
    return build(a, b), lambda values: meaning(left(values), right(values))


def test_nested_rules_substitution_and_printing_keep_the_value():
    rng = random.Random(0)
    for _ in range(400):
        expr, meaning = random_index(rng, 3)
        for _ in range(6):
            values = {i: rng.choice(SMALL), j: rng.choice(SMALL)}
            assert evaluate(expr, values) == meaning(values), expr
            constants = {var: ir.as_index(value) for var, value in values.items()}
            assert evaluate(ir.substitute(expr, constants), {}) == meaning(values), expr
            if " with " not in repr(expr):
                with contextlib.suppress(ZeroDivisionError):
                    assert eval(repr(expr), {"i": values[i], "j": values[j]}) == meaning(values)


def test_equal_indices_are_one_object():
    assert (i + j) * (i - j) is i * i - j * j
    assert 2 * (i + 3) - i - 6 is i
    assert (8 * i + 4 * j + 3) // 4 is 2 * i + j
    assert (8 * i + 3) % 4 is ir.as_index(3)
    assert ir.minimum(i + 1, i + 5) is i + 1
    assert ir.less(i, i + 1) is ir.TRUE


def test_constants_do_not_overflow():
    assert (i * 2**62 * 8 + 2**70) // 2**65 is i + 32


def test_a_constant_beyond_int64_folds_as_it_would_run():
    huge = ir.as_index(2**62) * 8 + 1
    assert ir.prim("eq", ir.as_index(1), huge) is ir.TRUE
    assert ir.prim("xor", huge, huge) is ir.as_index(0)
    assert ir.cast(huge, ir.dtype("int32")).value == 1


def test_coefficient():
    assert ir.coefficient(3 * i * n + 2 * i + j + i // 2, i) is 3 * n + 2
