import numpy as np
import pytest
from helpers.elementwise import (
    TARGETS,
    all_pairs,
    assert_identical,
    compile_loops,
    compile_map,
    loop,
    special_values,
    ulps,
)

from einloom import ir, jit
from einloom.backends.cpu.target import resolve
from einloom.lower import expand_ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [name for name, type in ir.DTYPES.items() if type.is_integer]
FLOATS = ["float32", "float64"]

# Their last bit is free, so test_maths.py bounds their error instead.
INEXACT = {name for name, op in ir.SCALAR_OPS.items() if op.cost > 12 and "f" in op.kinds}


def exact_ops(dtype, arity):
    initial = ir.dtype(dtype).kind[0]
    return [
        op
        for op in ir.SCALAR_OPS.values()
        if op.arity == arity and initial in op.kinds and op.name not in {*INEXACT, "complex"}
    ]


def check(op, got, *operands):
    want = op.evaluate(*operands)
    if op.name in ("max", "min"):  # which zero NumPy gives for a tie depends on the CPU
        np.testing.assert_array_equal(got, want, err_msg=op.name, strict=True)
    else:
        assert_identical(got, want, f"{op.name}{operands}")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_special_values_as_arguments(dtype, target):
    ops = exact_ops(dtype, 1) + exact_ops(dtype, 2)
    operands = all_pairs(special_values(dtype))
    run = compile_map(
        lambda *xs: [ir.prim(op.name, *xs[: op.arity]) for op in ops], dtype, dtype, target=target
    )
    for op, got in zip(ops, run(*operands), strict=True):
        check(op, got, *operands[: op.arity])


@pytest.mark.parametrize("side", [1, -1], ids=["right", "left"])
@pytest.mark.parametrize("dtype", ["int8", "int64", "uint32", "float32"])
def test_special_values_as_constants(dtype, side, exhaustive):
    values = special_values(dtype)
    expanded = {"div", "fmod", "floordiv", "mod", "shl", "shr", "max", "min"}
    ops = [op for op in exact_ops(dtype, 2) if exhaustive or op.name in expanded]
    cases = [(op, c) for op in ops for c in values]

    def formulas(x):
        return [ir.prim(op.name, *(x, ir.const(c.item(), x.dtype))[::side]) for op, c in cases]

    for (op, c), got in zip(cases, compile_map(formulas, dtype)(values), strict=True):
        check(op, got, *(values, np.full_like(values, c))[::side])


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_division_rounds_as_numpy_does(dtype):
    a, b = all_pairs(np.arange(-40, 40, dtype=dtype) / 10)
    run = compile_map(lambda a, b: [ir.prim("floordiv", a, b), ir.prim("mod", a, b)], dtype, dtype)
    for got, want in zip(run(a, b), np.divmod(a, b), strict=True):
        assert_identical(got, want)


def test_relu_of_negative_zero_is_positive():
    relu = compile_map(lambda x: [ir.prim("max", x, ir.const(0, x.dtype))], "float32")
    x = np.array([-0.0, np.nan, -1, 1], "float32")
    assert_identical(relu(x)[0], np.array([0, np.nan, 0, 1], "float32"))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
def test_integer_powers_wrap(dtype):
    def formulas(a, b):
        return [ir.prim("pow", a, n) for n in (b, *[ir.const(n, a.dtype) for n in (0, 1, 11)])]

    base, exponent = all_pairs(special_values(dtype))
    base, exponent = base[exponent >= 0], exponent[exponent >= 0]
    results = compile_map(formulas, dtype, dtype)(base, exponent)
    for got, n in zip(results, (exponent, 0, 1, 11), strict=True):
        assert_identical(got, base**n)


def test_negative_integer_powers_truncate():
    run = compile_map(lambda a, b: [ir.prim("pow", a, b)], "int16", "int16")
    (got,) = run(np.int16([1, -1, -1, 3, -3]), np.int16([-5, -5, -4, -1, -2]))
    assert list(got) == [1, -1, 1, 0, 0]


@pytest.mark.parametrize("dtype", FLOATS)
def test_constant_float_powers(dtype):
    exponents = [-2, -1, 0, 0.5, 1, 1.5, 2, 3, 4, 5]
    x = np.append(special_values(dtype), np.linspace(-9, 9, 1001, dtype=dtype))
    run = compile_map(lambda x: [ir.prim("pow", x, ir.const(n, x.dtype)) for n in exponents], dtype)
    for n, got in zip(exponents, run(x), strict=True):
        precise = x.astype(np.longdouble)
        assert ulps(got, np.sqrt(precise) if n == 0.5 else precise**n).max() <= 2, n


@pytest.mark.parametrize("low", [None, 0, 1])
def test_division_by_a_size(low):
    size, x = ir.Var("size", low=low), ir.Var("x")
    out = ir.Tensor("out", ir.INDEX, (ir.as_index(2),))
    run = compile_loops([x, size], [out], ir.Store(out[0], x // size), ir.Store(out[1], x % size))
    for divisor in range(-2 if low is None else low, 4):
        for dividend in (-(2**63), -7, 0, 7):
            assert list(run(dividend, divisor)) == list(np.divmod(dividend, divisor))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_vectors_divide_as_numpy_does(dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    anywhere = rng.integers(limits.min, limits.max, 2000, dtype, endpoint=True)
    x = np.r_[special_values(dtype), anywhere >> rng.integers(0, limits.bits, 2000, dtype)]

    def divided(a, b):
        return a // b, a % b, np.fmod(a, b), a // 7

    jitted = jit(divided, strict=True)
    for divisor in (*x[:100], rng.permutation(x)):
        dividends = x - x % divisor - (np.arange(len(x)) % 3).astype(dtype) if divisor.any() else x
        for each in (x, dividends):
            np.testing.assert_array_equal(jitted(each, divisor), divided(each, divisor))


def test_division_by_a_positive_size_stays_an_index():
    rows, columns, x = ir.Var("rows", low=1), ir.Var("columns", low=1), ir.Var("x")
    out = ir.Tensor("out", ir.INDEX, ())
    body = (ir.Store(out[()], x // (rows * columns) + x % 3),)
    assert expand_ops(ir.Func("f", (x, rows, columns), (out,), body), resolve()).body == body


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("kind", ["serial", "vector"])
def test_a_nan_anywhere_wins_a_reduction(name, kind):
    x, i = ir.Tensor("x", ir.FLOAT32, (ir.as_index(37),)), ir.Var("i")
    out, reducer = ir.Tensor("out", ir.FLOAT32, ()), ir.reducer(name, ir.FLOAT32)
    fold = ir.Reduce((out[()],), reducer, (x[i],))
    start = ir.Store(out[()], reducer.identity[0])
    run = compile_loops([x], [out], start, loop(i, 37, fold, kind=kind))
    values = np.random.default_rng(0).normal(size=37).astype("float32")
    assert run(values) == getattr(values, name)()
    for at in range(37):
        assert np.isnan(run(np.where(np.arange(37) == at, np.nan, values)))


def test_a_product_is_rounded_before_it_is_added():
    def formulas(a, c):
        square, minus_c = ir.prim("mul", a, a), ir.prim("neg", c)
        sums = [("add", square, minus_c), ("add", minus_c, square), ("sub", square, c)]
        return [ir.prim(*each) for each in (*sums, ("sub", c, square), ("sub", square, square))]

    a = np.float32([1 + 2**-13])
    results = compile_map(formulas, "float32", "float32")(a, a * a)
    assert [got[0] for got in results] == [0] * 5  # a fused multiply-add would give 2**-26


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_are_exact_next_to_whole_multiples(dtype):
    rng = np.random.default_rng(0)
    b = (rng.standard_normal(30_000) * 2.0 ** rng.integers(-140, 40, 30_000)).astype(dtype)
    a = b * np.rint(2 ** rng.uniform(0, 60, len(b))).astype(dtype)
    a[::3], a[1::3] = np.nextafter(a[::3], 0), -np.nextafter(a[1::3], np.inf)
    run = compile_map(lambda a, b: [ir.prim("fmod", a, b), ir.prim("mod", a, b)], dtype, dtype)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(run(a, b), [np.fmod(a, b), np.mod(a, b)])
