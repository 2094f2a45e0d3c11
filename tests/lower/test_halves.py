import ml_dtypes
import numpy as np
import pytest
from helpers.elementwise import compile_map
from helpers.numpy_oracle import assert_same, ints

import einloom as el
from einloom import ir
from einloom.backends.cpu.target import resolve

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
HALVES = [np.dtype("float16"), BFLOAT16]
TARGETS = ["native", *(["x86-64-v2"] if resolve().architecture == "x86_64" else [])]


def every(dtype):
    return np.arange(1 << 16, dtype="uint16").view(dtype)


def assert_same_bits(got, want):
    assert got.dtype == want.dtype
    numbers, bits = want == want, f"uint{8 * want.itemsize}"
    np.testing.assert_array_equal(got == got, numbers)
    np.testing.assert_array_equal(got.view(bits)[numbers], want.view(bits)[numbers])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_every_value_widens_exactly(dtype, target):
    others = ["float32", "float64", "bool", *[each for each in HALVES if each != dtype]]
    run = compile_map(lambda x: [ir.cast(x, ir.dtype(t)) for t in others], dtype, target=target)
    for got, other in zip(run(every(dtype)), others, strict=True):
        assert_same_bits(got, every(dtype).astype("float32").astype(other))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_narrowing_rounds_once_to_even(dtype, source, target):
    run = compile_map(lambda x: [ir.cast(x, ir.dtype(dtype))], source, target=target)
    values = every(dtype)[: int(np.array(np.inf, dtype).view("uint16")) + 1]
    wide = values.astype("float64")
    wide[-1] = 2 * wide[-2] - wide[-3]
    ties = ((wide[:-1] + wide[1:]) / 2).astype(source)
    low, high = values[:-1], values[1:]
    even = np.where(np.arange(len(ties)) % 2, high, low)
    for x, want in ((np.nextafter(ties, 0), low), (ties, even), (np.nextafter(ties, np.inf), high)):
        assert_same_bits(run(x)[0], want)
        assert_same_bits(run(-x)[0], -want)
    edges = np.array([np.nan, np.inf, -0.0, np.finfo(source).max], source)
    assert_same_bits(run(edges)[0], edges.astype(dtype))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_program_in_halves(dtype, target):
    def program(x, w, scale):
        y = np.where(x > 0, x, 2) * scale
        return y @ w, y.max(0), x.T.copy(), np.pad(y, 1), y[[2, 0]], x.astype("int32"), x.argmax(1)

    args = ints(9, 21).astype(dtype), ints(21, 5).astype(dtype) / 2, dtype.type(0.5)
    assert_same(el.build(el.jit(program).trace(*args), target=target)(*args), program(*args))


@pytest.mark.parametrize("other", [2, 0.5, *[ints(7, dtype=t) for t in ir.DTYPES]], ids=str)
def test_bfloat16_promotes_as_in_numpy(other):
    x = ints(7, seed=1).astype(BFLOAT16)
    assert_same(el.jit(np.multiply)(x, other), x * other)


def test_bfloat16_widens_where_numpy_has_no_loop_for_it():
    def function(x):
        return np.clip(x, 1, 5), np.clip(x, 1, None), np.gradient(x), np.linalg.norm(x, 1)

    x = np.arange(9).astype(BFLOAT16)
    for got, want in zip(el.jit(function, strict=True)(x), function(x), strict=True):
        assert_same(got, want)


def test_bfloat16_is_made_inside_a_function():
    def f(x):
        return x.astype(ml_dtypes.bfloat16) + ml_dtypes.bfloat16(x[0]) + np.ones(3, "bfloat16")

    assert_same(el.jit(f)(np.array([0.1, 1e30, -3])), f(np.array([0.1, 1e30, -3])))


def test_bfloat16_in_the_other_languages():
    x = np.array([0.1, -7, 3e20]).astype(BFLOAT16)
    module = el.jit(lambda x: np.sqrt(abs(x)) * x + 0.3).trace(x)
    for twin in (el.parse(module.mlir(), "mlir"), el.parse(module.script(), "script")):
        assert_same(el.build(twin)(x), np.sqrt(abs(x)) * x + 0.3)
