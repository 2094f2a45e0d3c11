import numpy as np
import pytest
import scipy.special
from helpers.elementwise import (
    TARGETS,
    all_pairs,
    assert_identical,
    compile_map,
    special_values,
    ulps,
)

from einloom import ir

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ULP_BOUNDS = {
    **dict.fromkeys(("exp", "log", "log10", "cbrt"), 1.0),
    **dict.fromkeys(("exp2", "acos"), 1.5),
    **dict.fromkeys(("sin", "cos", "atan", "cosh", "log2", "log1p"), 2.0),
    **dict.fromkeys(("asin", "sinh", "tanh", "asinh", "acosh", "atanh", "expm1"), 2.7),
    "tan": 4.0,
}
USUAL_RANGES = [(-0.6, 0.6), (-1.1, 1.1), (0.99, 1.1), (-20, 20), (-160, 160), (-1100, 1100)]
RANGES = {
    "exp": [(-1, 1), (-110, 90), (-750, 712)],
    "log": [(0.3, 3), (0.999, 1.001), (0, 1e-38), (0, 1e-308)],
    "tanh": [(-1e-3, 1e-3), (-1, 1), (-21, 21)],
    **{name: [(-4, 4), (-3e5, 3e5), (-2e12, 2e12)] for name in ("sin", "cos", "tan")},
}
PRECISE = {"float32": np.float64, "float64": np.longdouble}


def any_floats(rng, count, dtype):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", PRECISE)
@pytest.mark.parametrize("name", ULP_BOUNDS)
def test_error_bounds(name, dtype, target, exhaustive):
    rng, count = np.random.default_rng(0), 2_000_000 if exhaustive else 10_000
    run, oracle = compile_map(lambda x: [ir.prim(name, x)], dtype, target=target), getattr(np, name)
    samples = [
        rng.uniform(low, high, count).astype(dtype) for low, high in RANGES.get(name, USUAL_RANGES)
    ]
    for x in (*samples, any_floats(rng, count, dtype), special_values(dtype)):
        errors = ulps(run(x)[0], oracle(x.astype(PRECISE[dtype])))
        assert errors.max() <= ULP_BOUNDS[name], x[errors.argmax()]

    edges = np.array([0, -0.0, np.inf, -np.inf, np.nan, 1 if name == "log" else 1e4, -1e4], dtype)
    exact = np.isin(oracle(edges), [0, 1, -1, np.inf, -np.inf]) | np.isnan(oracle(edges))
    assert_identical(run(edges)[0][exact], oracle(edges)[exact])


@pytest.mark.parametrize("dtype", PRECISE)
def test_angles_near_the_multiples_of_a_quarter_turn(dtype):
    waves = compile_map(lambda x: [ir.prim("sin", x), ir.prim("cos", x)], dtype)
    x = (np.arange(200_000) * PRECISE[dtype](np.pi / 2)).astype(dtype)
    for got, oracle in zip(waves(x), (np.sin, np.cos), strict=True):
        assert ulps(got, oracle(x.astype(PRECISE[dtype]))).max() <= 2


@pytest.mark.parametrize("dtype", PRECISE)
def test_atan2(dtype):
    rng = np.random.default_rng(0)
    atan2 = compile_map(lambda y, x: [ir.prim("atan2", y, x)], dtype, dtype)
    for y, x in (all_pairs(special_values(dtype)), rng.normal(size=(2, 50_000)).astype(dtype)):
        (got,), exact = atan2(y, x), np.arctan2(y.astype(PRECISE[dtype]), x)
        assert ulps(got, exact).max() <= 2
        assert_identical(np.signbit(got[got == got]), np.signbit(exact[got == got]))


@pytest.mark.parametrize("dtype", PRECISE)
def test_whole_results_are_exact(dtype):
    n = np.arange(11, dtype=dtype)
    cases = {"exp2": (n, 2**n), "log2": (2**n, n), "log10": (10**n, n), "cbrt": (-(n**3), -n)}
    for name, (x, want) in cases.items():
        assert_identical(compile_map(lambda x, op=name: [ir.prim(op, x)], dtype)(x)[0], want, name)


@pytest.mark.parametrize("dtype", PRECISE)
def test_erf(dtype):
    erf, rng = compile_map(lambda x: [ir.prim("erf", x)], dtype), np.random.default_rng(0)
    for x in (rng.uniform(-7, 7, 30_000).astype(dtype), any_floats(rng, 30_000, dtype)):
        assert ulps(erf(x)[0], scipy.special.erf(x.astype("float64"))).max() <= 4
    edges = np.array([0, -0.0, np.inf, -np.inf, np.nan, 7], dtype)
    assert_identical(erf(edges)[0], scipy.special.erf(edges))


@pytest.mark.parametrize("dtype", PRECISE)
def test_exp_overflows_and_vanishes_where_it_should(dtype):
    info, exp = np.finfo(dtype), compile_map(lambda x: [ir.prim("exp", x)], dtype)
    for edge in (np.log(info.max), np.log(info.smallest_subnormal) - np.log(info.dtype.type(2))):
        x = edge + np.spacing(edge) * np.arange(-20, 20, dtype=dtype)
        got, want = exp(x)[0], np.exp(x.astype(PRECISE[dtype])).astype(dtype)
        assert_identical(np.isin(got, [0, np.inf]), np.isin(want, [0, np.inf]))


@pytest.mark.parametrize("dtype", PRECISE)
def test_tanh_never_exceeds_one(dtype):
    tanh = compile_map(lambda x: [ir.prim("tanh", x)], dtype)
    assert tanh(np.linspace(7, 22, 100_000, dtype=dtype))[0].max() == 1


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", PRECISE)
def test_powers(dtype, target):
    rng = np.random.default_rng(0)
    power = compile_map(lambda x, y: [ir.prim("pow", x, y)], dtype, dtype, target=target)
    for x, y in [
        all_pairs(special_values(dtype)),
        all_pairs(np.arange(-30, 30, dtype=dtype) / 2),
        rng.uniform([[0], [-60]], [[4], [60]], (2, 20_000)).astype(dtype),
    ]:
        (got,), exact = power(x, y), x.astype(PRECISE[dtype]) ** y
        assert (ulps(got, exact) <= 1 + np.fmin(abs(y), 2500) / 40).all()
        assert_identical(np.signbit(got[got == got]), np.signbit(exact[got == got]))


@pytest.mark.parametrize("dtype", PRECISE)
def test_a_whole_power_that_fits_is_exact(dtype):
    limit = 2 ** np.finfo(dtype).nmant
    cases = [(x, y, x**y) for x in range(-300, 300) for y in range(53) if abs(x**y) <= limit]
    x, y, want = np.array(cases, dtype).T.copy()
    power = compile_map(lambda x, y: [ir.prim("pow", x, y)], dtype, dtype)
    assert_identical(power(x, y)[0], want)
