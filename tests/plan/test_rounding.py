"""One value has one rounding, and no rewrite cancels or overflows where the source doesn't."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special
from helpers.error_bounds import assert_within_bound
from helpers.numpy_oracle import check_compiled
from helpers.scratch_sizes import scratch_bytes

import einloom as el


def reals(*shape, dtype="float64", seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def scaled_gap(x):
    y = x * 0.37
    return np.sqrt(y.max() - y)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x * 1.3 - 0.1) * x + x / 7,
        scaled_gap,
        lambda x: np.linspace(x[0], x[1], 101),
        lambda x: np.histogram(np.round(x, 1), 10, (-1, 1)),
        lambda x: np.gradient(x, 0.3, edge_order=2),
        lambda x: np.gradient(x, np.cumsum(abs(x)), edge_order=2),
        lambda x: np.gradient(x, np.arange(len(x)) / 4),
        np.rad2deg,
    ],
)
def test_numpys_bits(function, dtype):
    check_compiled(function, reals(203, dtype=dtype))


def test_a_softmax_of_scaled_scores_has_no_nan():
    check_compiled(
        lambda x: scipy.special.softmax(x * 3e9, 1), reals(9, 20, dtype="f4"), tolerance=4
    )


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_a_product_that_is_also_read_enters_a_sum_rounded(dtype):
    def f(x, w):
        y = x * w
        return y.sum(0), y[0] - y[0].conj()

    x, w = reals(2, 1, 50, dtype=dtype)
    total, _ = el.jit(f)(np.vstack([x, -x]), np.vstack([w, w]))
    assert not total.any()


def test_a_difference_of_equal_products_adds_nothing():
    x, w = reals(2, 999)
    assert el.jit(lambda x, w, y, v: (x * w + y * v).sum())(x, w, -x, w.copy()) == 0


@pytest.mark.parametrize("function", [np.exp, np.tanh, lambda t: 1.9**t])
def test_an_element_that_is_a_constant_has_the_bits_of_the_others(function):
    def f(x):
        y = function(np.arange(len(x)) / 2)
        return y.max() - y[-1]

    assert [el.jit(f)(np.ones(n)) for n in range(4, 12)] == [0] * 8


def test_a_diagonal_has_the_bits_of_its_product():
    def f(X):
        gram = X @ X.T
        own = gram.diagonal().copy()
        return own, (abs(gram - own[:, None]) * np.eye(len(X))).sum()

    assert el.jit(f)(reals(90, 300))[1] == 0


def test_a_fused_multiply_add_of_constants_is_exact():
    text = "double f(void) { return fma(0.1, 0.1, -(0.1 * 0.1)); }"
    assert el.build(el.parse(text, "c"))["f"]() == -8.326672684688674e-19


@pytest.mark.in_turn
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("gap", [0, 1e-9, 1e-4, 1])
def test_a_residual_is_as_accurate_as_its_source(dtype, gap):
    def f(S, U, V):
        return ((S - U @ V.T) ** 2).sum()

    U, V = reals(400, 3, dtype=dtype), reals(300, 3, dtype=dtype)
    U[20:], V[10:] = 0, 0
    S = sp.csr_array(U @ V.T * (1 + gap))
    assert "fails its check" in str(el.jit(f).explain(S, U, V))
    assert_within_bound(el.jit(f)(S, U, V), f, (S, U, V))


def test_a_residual_that_passes_its_check_takes_no_quadratic_work():
    n = 2_000_000  # the direct form would have 4e12 elements
    S, U = 3 * sp.eye_array(n, format="csr"), np.ones((n, 2))
    assert el.jit(lambda S, U: ((S - U @ U.T) ** 2).sum())(S, U) == 4 * n * n - 3 * n


@pytest.mark.parametrize(
    "function",
    [
        lambda big, x: (big / 1e6).sum(),
        lambda big, x: (big[:, None] * (x / 1e9)).sum(0),
        lambda big, x: (big[:, None] * x / 1e6) @ x,
        lambda big, x: (x[:, None] * x * 1e-8) @ big,
    ],
)
def test_a_scale_keeps_a_sum_from_overflowing(function):
    args = np.full(600, 1e37, "float32"), np.full(600, 2, "float32")
    check_compiled(function, *args, tolerance=256)


def test_an_infinity_reaches_only_what_the_source_lets_it():
    S = sp.csr_array(np.ones((60, 60)))
    T = sp.csr_array(np.ones((60, 60)) * (np.arange(60) > 0)[:, None])
    S.data[0] = np.inf  # it meets only the empty row of T
    check_compiled(lambda S, T, x: S @ T @ x, S, T, np.ones(60))


@pytest.mark.parametrize("axis", [None, 0])
def test_a_product_keeps_its_order(axis):
    x = np.tile([1e30, 1e-30], 3000).astype("float32")
    check_compiled(lambda x: x.prod(axis), x)


def test_no_schedule_regroups_a_product():
    sch = el.Schedule(el.jit(np.prod).lower(np.ones(64)))
    with pytest.raises(el.ScheduleError, match="could overflow"):
        sch.rfactor(sch.split(sch.get_loops("prod")[0], [None, 8])[1], 0)


@pytest.mark.parametrize("shape", [(1, 1_000_000), (3, 400_000), (1_000_000, 1)])
@pytest.mark.parametrize(
    "function",
    [
        lambda S, T, X: S.sum(),
        lambda S, T, X: (S * T).sum(1),
        lambda S, T, X: S @ X[:, 0],
        lambda S, T, X: S @ X,
    ],
)
def test_long_sparse_sums_are_blocked(function, shape):
    dense, X = np.full(shape, 0.1, "float32"), np.ones((shape[1], 3), "float32")
    got = el.jit(function)(sp.csr_array(dense), sp.csr_array(dense), X)
    np.testing.assert_allclose(got, function(*[dense.astype(float)] * 2, X), rtol=2e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.convolve(x, x),
        lambda x: abs(x[:, None] - x).sum(),
        lambda x: np.correlate(x, x[9:]),
    ],
)
def test_partial_totals_do_not_grow_with_the_work(function):
    assert scratch_bytes(el.jit(function).trace(x := np.empty(10_000_000))) < 3 * x.nbytes
    x = np.full(20_000, 0.1, "float32") * (1 + np.arange(20_000, dtype="float32") % 2)
    got = el.jit(function, strict=True)(x[:6000])
    np.testing.assert_allclose(got, function(x[:6000].astype(float)), 1e-5)


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("edges", [[1.5, np.nan], [np.nan], [2, 2, 1], [1, 1], [0, 1, np.nan]])
def test_digitize_finds_the_direction_as_numpy_does(edges, right):
    x = np.array([np.nan, 1, 0, 3])
    check_compiled(lambda x, edges: np.digitize(x, edges, right), x, np.array(edges, float))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_large_element_does_not_vouch_for_the_others(dtype):
    def variances(X, mean):
        return ((X - mean).T @ (X - mean)).diagonal()

    X = sp.random_array((2000, 50), density=0.02, rng=0).toarray()
    X[:, 0], X[:, 1] = 1e6 + reals(2000), (X[:, 1] > 0) * 1e9
    args = sp.csr_array(X.astype(dtype)), X.mean(0).astype(dtype)
    np.testing.assert_allclose(el.jit(variances)(*args), variances(*args), rtol=1e-4)


@pytest.mark.parametrize("function", [lambda A, B, v: A @ B @ v, lambda A, B, v: (A @ B).sum(1)])
def test_regrouped_products_do_not_overflow(function):
    A, B = abs(reals(300, 4, dtype="f4")) * 1e-24, abs(reals(4, 300, dtype="f4")) * 1e37
    check_compiled(function, A, B, np.full(300, 1e9, "f4"), tolerance=64)


@pytest.mark.parametrize("scale", [1, 1e8], ids=["to zero", "to a subnormal"])
@pytest.mark.parametrize("family", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "function", [lambda A, B, v: A @ B @ v, lambda A, B, v: (A @ B * v).sum(1)]
)
def test_regrouped_products_do_not_underflow(function, family, scale):
    A, B = abs(reals(300, 4, dtype="f4")) * 1e30, abs(reals(4, 300, dtype="f4")) * 1e-26
    A[0, 1:], B[1:] = 0, 1  # only the first result has nothing else in it
    args = family(A), family(B), np.full(300, 1e-26 * scale, "f4")
    np.testing.assert_allclose(el.jit(function)(*args), function(*args), rtol=1e-5)


@pytest.mark.parametrize("family", [np.asarray, sp.csr_array])
def test_exact_zeros_do_not_fail_the_check_for_underflow(family):
    n = 2_000_000
    U = np.ones((n, 2)) * [1, 0]
    got = el.jit(lambda U, V, x: U @ V @ x)(family(U), family(U.T), np.ones(n))
    assert (got == n).all()


@pytest.mark.parametrize(
    "function",
    [lambda S, A, B: (S * (A @ B)).sum(), lambda S, A, B: ((S * S) * (A @ B)).sum()],
)
@pytest.mark.parametrize("sizes", [(1e19, 1e30, 1e-35), (1e-15, 1e-30, 1e35)])
def test_the_factors_of_a_merged_sum_keep_their_range(function, sizes):
    S, A, B = (
        sp.eye_array(300, dtype="f4").tocsr(),
        np.ones((300, 2), "f4"),
        np.ones((2, 300), "f4"),
    )
    args = [x * size for x, size in zip((S, A, B), sizes, strict=True)]
    np.testing.assert_allclose(el.jit(function)(*args), function(*args), rtol=1e-5)


@pytest.mark.parametrize("size", [1e25, 1e-25])
def test_an_einsum_has_the_range_of_its_plain_loop(size):
    A, B = np.full((300, 40), 1 / size, "f4"), np.full((40, 300), size, "f4")
    args = A, B, np.full(300, size, "f4")
    got = el.jit(lambda *args: np.einsum("ij,jk,k->i", *args))(*args)
    np.testing.assert_allclose(got, 12_000 * size, rtol=1e-5)


def test_an_einsum_whose_order_is_open_never_runs_its_plain_loop():
    x = np.full((100, 100), np.nan)
    assert np.isnan(el.einsum("ab,bc,cd,de,ef->af", *[x] * 5)).all()
    chain = el.jit(lambda x: np.einsum("ab,bc,cd,de,ef->af", *[x] * 5, optimize=True))
    assert "fails its check" not in str(chain.explain(x))


@pytest.mark.parametrize("size", [1, 1e25, 1e-25])
@pytest.mark.parametrize("family", [sp.csr_array, lambda x: el.convert(x, "csr")])
def test_a_regrouped_sparse_result_has_the_range_of_its_source(family, size):
    def f(A, B, C):
        return A @ B @ C

    A, B = np.full((300, 2), 1 / size, "f4"), np.full((2, 300), size, "f4")
    args = [family(x) for x in (A, B, np.full((300, 2), size, "f4"))]
    assert "fails its check" in str(el.jit(f).explain(*args))
    got = el.convert(el.jit(f)(*args), "csr").to_dense()
    np.testing.assert_allclose(got, np.full((300, 2), 600 * size), rtol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda A, B, x: A @ B @ x,
        lambda A, B, x: (2 * (A @ B)) @ x,
        lambda A, B, x: ((A @ B) * x).sum(),
        lambda A, B, x: A @ B @ B.T.multiply(x[:, None]).tocsr(),
    ],
)
def test_a_zero_that_scipy_drops_meets_no_infinity(function):
    A, B, x = np.ones((300, 2)), np.ones((2, 300)), np.ones(300)
    B[1, 0], x[0] = -1, np.inf
    check_compiled(function, sp.csr_array(A), sp.csr_array(B), x)


def test_the_form_behind_a_check_takes_no_memory_until_it_is_needed():
    def gradients(S, U):
        residual = S - U @ U.T
        return residual @ U, residual.T @ U

    n = 400_000
    for got in el.jit(gradients)(sp.eye_array(n, format="csr"), np.ones((n, 2))):
        assert (got == 1 - 2 * n).all()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_histogram_adds_its_weights_in_float64(dtype):
    x, weights = abs(reals(60_000)), np.full(60_000, 0.1, dtype)
    check_compiled(lambda x, w: np.histogram(x, 2, weights=w)[0], x, weights, tolerance=2)


def test_a_complex_power_recovers_zeros_and_infinities():
    parts = [0, 1, -2, 0.5, np.inf, -np.inf]
    z = np.array([complex(x, y) for x in parts for y in parts])
    with np.errstate(all="ignore"):
        got, want = el.jit(np.power, strict=True)(z[:, None], z), z[:, None] ** z
        assert (np.isclose(got, want, equal_nan=True) | (got == want)).all()


def test_logsumexp_keeps_what_is_small_beside_the_largest():
    x = np.array([[0, -40.0], [-17, 0], [3, 3]])
    got = el.jit(lambda x: scipy.special.logsumexp(x, 1))(x)
    np.testing.assert_allclose(got, np.logaddexp(*x.T), rtol=1e-14)


@pytest.mark.parametrize(
    "name", ["sinh", "cosh", "sin", "arcsin", "arccos", "arccosh", "arcsinh", "arctan", "arctanh"]
)
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_functions_hold_to_the_ends_of_the_range(name, dtype):
    limits, function = np.finfo(dtype), getattr(np, name)
    sizes = [0, limits.tiny, 1e-25, 1, 2, np.log(limits.max) + 1, 1e20, limits.max, np.inf]
    z = np.array([complex(x, sign * y) for x in sizes for y in sizes for sign in (1, -1)], dtype)
    with np.errstate(all="ignore"):
        want = function(z := np.concatenate([z, -z]))
    got, want = (x[~np.isnan(want)].view(limits.dtype) for x in (el.jit(function)(z), want))
    np.testing.assert_allclose(got, want, rtol=16 * limits.eps, atol=limits.tiny * 4)


@pytest.mark.parametrize(
    "function", [lambda A, B, u, v: (A @ B * u) @ v, lambda A, B, u, v: A @ B @ (u * v)]
)
def test_two_factors_do_not_underflow_on_the_way_to_a_third(function):
    jitted = el.jit(function)
    for sizes in (1e200, 1e-200, 1e-200, 1e250), (1, 1e250, 1e-200, 1e-200):
        A, B, u, v = (np.full((60,) * rank, x) for rank, x in zip((2, 2, 1, 1), sizes, strict=True))
        B[:, 0], u[0], v[0] = 1e-280, 1, 1  # so that no total is zero
        np.testing.assert_allclose(jitted(A, B, u, v), function(A, B, u, v), rtol=1e-12)


def test_an_infinity_meets_the_zeros_of_a_sum_over_no_entries():
    S, ones = sp.eye_array(40, k=1, format="csr"), np.ones((40, 40))
    x, T = np.ones(40), S.copy()
    x[0] = T.data[0] = np.inf
    assert np.isnan(el.jit(lambda A, S, x: A @ S @ x)(ones, S, x)).all()
    masked = el.jit(lambda T, S: (T * (S @ S)).sum())
    assert np.isnan(masked(T, S))
    assert np.isnan(el.build(masked.trace(T, S))(T, S))
