"""Every scalar operation, ufunc and row of the NumPy door, against central differences."""

import itertools
import re

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from helpers import ROOT, supported_calls
from helpers.differences import assert_slopes, normal, slopes
from helpers.numpy_oracle import ints

import einloom as el
from einloom import ir
from einloom.autodiff.derivatives import DERIVATIVES
from einloom.frontends.numpy import table
from einloom.frontends.numpy.ops import rare  # noqa: F401
from einloom.ir.errors import Bailout

pytestmark = pytest.mark.filterwarnings("ignore")

supported_calls.functions()
UFUNCS = [
    key
    for key in table.FUNCTIONS
    if isinstance(key, np.ufunc)
    and not key.signature
    and any(types.startswith("d" * key.nin + "->d") for types in key.types)
]
FROM_BITS = (np.frexp, np.nextafter, np.spacing)
# Formulas have special cases at round numbers.
SPECIAL_CASES = (np.logaddexp, np.power, scipy.special.log_expit, scipy.special.erfc)
POINTS = [-2.3, -1, -0.5, -0.3, 0, 0.25, 0.5, 0.7, 1, 1.6, 2, 3, 11.3]
LINES = (ROOT / "tests/frontends/numpy/calls.txt").read_text().splitlines()
CALLS = {number: line for number, line in enumerate(LINES, 1) if line and line[0] != "#"}
SHAPES = {"x": (3, 4), "y": (3, 4), "c": (2, 3, 4), "m": (3, 3), "v": (4,), "w": (7,)}


def interpreted(jitted, *args):
    return el.interpret(jitted.trace(*args))(*args)


def test_every_inexact_operation_has_a_rule_for_each_operand():
    inexact = {
        name: op.arity
        for name, op in ir.SCALAR_OPS.items()
        if {"f", "c"} & {*op.kinds} and op.result != "bool" and name != "select"
    }
    assert {name: len(rules) for name, rules in DERIVATIVES.items()} == inexact


def assert_matches_where_smooth(got, f, args, place, step, tolerance):
    def at(move):
        return f(*[x + move * (n == place) for n, x in enumerate(args)])

    left, right = (at(0) - at(-step)) / step, (at(step) - at(0)) / step
    is_smooth = (abs(left - right) < 1e-2 * (0.1 + abs(left))) & (abs(left) * step < 1e-3)
    want = (left + right) / 2
    wrong = is_smooth & ~(abs(got - want) <= tolerance * (1 + abs(want)))
    assert not wrong.any(), ([x[wrong] for x in args], got[wrong], want[wrong])
    return is_smooth.sum()


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs_to_the_second_order(ufunc, exhaustive):
    points = POINTS if ufunc.nin == 1 or exhaustive else POINTS[::2]
    points = [x for x in points if x > 0 or ufunc is not scipy.special.betaln]  # it has poles
    args = list(np.array([*itertools.product(points, repeat=ufunc.nin)], float).T.copy())

    def f(*args):
        return ufunc(*args) if ufunc.nout == 1 else ufunc(*args)[ufunc is np.divmod]

    for place in range(ufunc.nin):
        first = el.grad(lambda *args: f(*args).sum(), place)
        if ufunc in FROM_BITS:
            with pytest.raises(el.TraceError, match="no derivative of a number made from its bits"):
                first(*args)
            return
        once = el.interpret(first.trace(*args))["main"]
        assert assert_matches_where_smooth(once(*args), f, args, place, 1e-6, 1e-6)
        if not (exhaustive or ufunc in SPECIAL_CASES):
            continue
        second = el.grad(lambda *args, first=first: first(*args).sum(), place)
        assert_matches_where_smooth(interpreted(second, *args), once, args, place, 1e-5, 1e-4)


def weighted(result):
    """One number in which each real element of the result has its own weight."""
    if isinstance(result, tuple | list):
        return sum((1 + n / 7) * weighted(each) for n, each in enumerate(result))
    array = np.asarray(result)
    if array.dtype not in (np.float64, np.complex128):
        return 0.0
    real = (array.real + array.imag / 3).ravel()
    return (real * np.cos(np.arange(real.size))).sum()


@pytest.mark.parametrize("number", CALLS, ids="line{}".format)
def test_calls(number, exhaustive):
    if number % 6 and not exhaustive:
        pytest.skip("one in six is the sample")
    *steps, result = CALLS[number].split("; ")
    names = [name for name in SHAPES if re.search(rf"\b{name}\b", CALLS[number])] or ["v"]
    scope = {"np": np, "scipy": scipy, "weighted": weighted}
    body = "; ".join([*steps, f"return weighted(({result},)) + {names[0]}.sum()"])
    exec(f"def f({', '.join(names)}, i, b): {body}", scope)
    args = [normal(*SHAPES[name], seed=ord(name)) for name in names]
    args += [np.array([2, -3, 0, 2, -1]), ints(3, 4, dtype="bool")]
    try:
        want = slopes(scope["f"], *args, argnums=range(len(names)))
    except (TypeError, ValueError, AttributeError):
        pytest.skip("NumPy has no answer for these numbers")
    if not all(np.isfinite(each).all() for each in want):
        pytest.skip("the numbers are outside the function's domain")
    gradient = el.grad(scope["f"], range(len(names)))
    try:
        func = gradient.trace(*args)["main"]
        if len(func.arguments) > len(args):
            got = gradient(*args)
        else:
            got = interpreted(gradient, *args)
            got = got if len(names) > 1 else [got]
    except Bailout:
        with pytest.raises(Bailout):
            interpreted(el.jit(scope["f"]), *args)
    except el.TraceError as error:
        assert "multiply.at with mul at places that may repeat" in error.message
    else:
        assert_slopes(got, want, 1e-5)
