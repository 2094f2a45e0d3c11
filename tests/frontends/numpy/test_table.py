"""Every row of the table of operations, against NumPy, over dtypes and special values."""

import itertools
import random
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from helpers import supported_calls
from helpers.numpy_oracle import assert_same, interpreted, ints, needs_numpy, special_values
from helpers.systems import IS_POSIX

import einloom as el
from einloom.frontends.numpy import table
from einloom.frontends.numpy.ops import rare  # noqa: F401
from einloom.ir import DTYPES

pytestmark = pytest.mark.filterwarnings("ignore")

LINES = (Path(__file__).parent / "calls.txt").read_text().splitlines()
CALLS = {number: line for number, line in enumerate(LINES, 1) if line and line[0] != "#"}
ROWS = supported_calls.functions()
UFUNCS = [key for key in table.FUNCTIONS if isinstance(key, np.ufunc) and not key.signature]
SHAPES = {"x": (3, 4), "y": (3, 4), "c": (2, 3, 4), "m": (3, 3), "v": (4,), "w": (7,)}
# NumPy's own results for these depend on the machine.
UNDEFINED = {np.reciprocal: "biu"}


def compiled(function, *args):
    return el.jit(function)(*args)


def compare(run, function, *args, tolerance=16):
    """The results agree, or else both refuse. Complex numbers may be refused by name."""
    try:
        want = function(*map(np.copy, args))
    except (TypeError, ValueError):
        return False
    try:
        got = run(function, *map(np.copy, args))
    except el.TraceError as error:
        assert re.search("of complex.* can't be compiled", error.message)
        return False
    assert_same(got, want, tolerance)
    return True


def dtype_combinations(ufunc, exhaustive):
    every = list(itertools.product(DTYPES, repeat=ufunc.nin))
    if ufunc.nin == 1 or exhaustive:
        return every
    return [(t, t) for t in DTYPES] + random.Random(0).sample(every, 6) + [("float32", "int32")]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufuncs_on_special_values(ufunc, exhaustive):
    valid = []
    for dtypes in dtype_combinations(ufunc, exhaustive):
        first, *rest = map(special_values, dtypes)
        if ufunc is scipy.special.betaln:  # SciPy's cancels on large numbers, and ours doesn't
            first, *rest = (x[(x >= 0) & (x < 100)] for x in (first, *rest))
        if ufunc is scipy.special.gamma and not IS_POSIX:  # there SciPy's 126! is off by 3e-14
            first = first[~(first.real > 33)]
        if first.dtype.kind in UNDEFINED.get(ufunc, ""):
            first = first[first != 0]
        args = (first[:, None], *rest)
        try:
            ufunc(*args)
        except (TypeError, ValueError):
            with pytest.raises(el.ArgumentError, match=f"{ufunc.__name__}|negative"):
                interpreted(ufunc, *args)
        if compare(interpreted, ufunc, *args):
            valid.append(args)
    for args in valid if exhaustive else [random.Random(ufunc.__name__).choice(valid)]:
        assert compare(compiled, ufunc, *args)


@pytest.mark.parametrize(
    "ufunc", [u for u in UFUNCS if u.at in table.FUNCTIONS], ids=lambda ufunc: ufunc.__name__
)
def test_methods_of_ufuncs(ufunc, exhaustive):
    def at(x, i):
        ufunc.at(x, i, *[x[0].copy()] * (ufunc.nin - 1))
        return x * 1

    forms = [at]
    if ufunc.nin == 2:
        forms += [
            lambda x, _: ufunc.outer(x[0], x[1]),
            lambda x, _: (ufunc.reduce(x), ufunc.reduce(x.T.copy(), keepdims=True, initial=1)),
            lambda x, _: (ufunc.accumulate(x), ufunc.accumulate(x, -1)),
        ]
    checked = 0
    for dtype in DTYPES if exhaustive else ("bool", "int16", "float32"):
        x = np.array([[3, 1, 2], [1, 1, 2], [2, 1, 1]]).astype(dtype)
        checked += sum(
            compare(interpreted, form, x, np.array([2, 0, -1]), tolerance=128) for form in forms
        )
    assert checked


def operands(dtype, special):
    arrays = [ints(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(SHAPES.values())]
    if special:
        x, y, *_, w = arrays
        x[0, 1], x[1, 2], x[2, 0], x[2, 3], y[1, 1], w[3] = (
            np.nan,
            np.inf,
            -0.0,
            -np.inf,
            np.inf,
            np.nan,
        )
    return (
        *arrays,
        np.array([2, -3, 2, 1, -1]),
        np.array([[1, 0, 1, 1], [0, 1, 0, 0], [1, 1, 0, 0]], bool),
    )


def as_function(line):
    *steps, result = line.split("; ")
    namespace = {"np": np, "scipy": scipy}
    exec(
        f"def call({', '.join(SHAPES)}, i, b): {'; '.join([*steps, 'return ' + result])}", namespace
    )
    return namespace["call"]


def with_results_copied(function):
    """So that a changed argument is a result like any other, for the interpreter too."""

    def leaves(result):
        if isinstance(result, tuple | list):
            return [leaf for item in result for leaf in leaves(item)]
        return [np.array(result)]

    return lambda *args: [*leaves(function(*args)), np.zeros(1)]


@pytest.mark.parametrize("number", CALLS, ids="line{}".format)
def test_calls(number, exhaustive):
    if not all(hasattr(np, name) for name in re.findall(r"np\.(\w+)", CALLS[number])):
        needs_numpy("2.2.0", "lacks a function")
    if "np.cross(v[:2]" in CALLS[number] and np.lib.NumpyVersion(np.__version__) >= "2.5.0":
        pytest.skip("NumPy no longer takes the cross product of vectors of two")
    function, rng = with_results_copied(as_function(CALLS[number])), random.Random(number)
    kinds = [["bool"], ["int8", "int32", "int64"], ["uint8", "uint64"], ["complex64", "complex128"]]
    dtypes = DTYPES if exhaustive else [*map(rng.choice, kinds), "float32"]
    inputs = [operands(dtype, False) for dtype in dtypes] + [operands("float64", True)]
    valid = [args for args in inputs if compare(interpreted, function, *args)]
    assert len(valid) >= 3
    for args in valid if exhaustive else [rng.choice(valid)] * (number % 4 == 0):
        assert compare(compiled, function, *args)


def test_every_row_is_tested():
    text = "\n".join(CALLS.values())
    named = set(re.findall(r"(?:np\.|(?=scipy))([\w.]+)", text)) | set(re.findall(r"\.\w+", text))
    general = {id(table.FUNCTIONS[key]) for key in UFUNCS + [t.numpy.type for t in DTYPES.values()]}
    rows = {name: row for name, row in ROWS.items() if id(row) not in general}
    rows |= {
        name: row
        for name, row in supported_calls.members().items()
        if hasattr(np.ndarray, name[1:])
    }
    sparse = {name for name in rows if name.startswith(("scipy.sparse.", ".data"))}
    assert rows.keys() - named - sparse == set()  # those are in test_scipy_interface.py


@pytest.mark.skipif(not IS_POSIX, reason="NumPy's integer types have other names on Windows")
def test_the_page_of_supported_calls_is_current():
    needs_numpy("2.2.0", "lacks some of them")
    assert supported_calls.PAGE.read_text() == supported_calls.page(), supported_calls.__doc__


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.histogram(x, 3, (1, 0)),
        lambda x: np.histogram(x * np.nan, 3),
        lambda x: np.digitize(x, x),
    ],
)
def test_values_that_numpy_refuses(call):
    for run in (call, el.jit(call)):
        with pytest.raises(ValueError, match=r"range|bins"):
            run(np.array([0.0, 2, 1]))


@pytest.mark.parametrize("mode", ["wrap", "clip"])
def test_no_mode_finds_an_element_on_an_empty_axis(mode):
    with pytest.raises(el.BoundsError):
        el.jit(lambda i: np.zeros((2, 0)).take(i, 1, mode=mode), strict=True)(np.arange(3))


def test_a_complex_histogram_is_not_supported():
    with pytest.raises(el.TraceError, match="histogram of complex128"):
        el.jit(np.histogram, strict=True)(np.ones(3, complex))
