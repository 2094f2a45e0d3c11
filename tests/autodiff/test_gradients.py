"""Compiled gradients of whole programs, against central differences of plain NumPy and SciPy."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.differences import assert_slopes, normal, slope, slopes
from scipy.special import expit

import einloom as el
from einloom.autodiff import loops

X, Y, V = normal(4, 5), normal(4, 5, seed=1), normal(5)
S = sp.csr_array(np.where(normal(4, 5, seed=2) > 0, X, 0))
T = sp.csr_array(np.where(normal(4, 5, seed=3) > 0, Y, 0))


def check(f, *args, argnums=None):
    argnums = argnums or range(len(args))
    value, got = el.value_and_grad(f, argnums)(*args)
    np.testing.assert_allclose(value, f(*[x.copy() if hasattr(x, "copy") else x for x in args]))
    assert_slopes(got, slopes(f, *args, argnums=argnums))


def check_second(f, x):
    direction, first = normal(*x.shape, seed=9), el.grad(f)
    assert_slopes([first(x)], [slope(f, x)])
    got = el.grad(lambda x: (first(x) * direction).sum())(x)
    assert_slopes([got], [slope(lambda x: (first(x) * direction).sum(), x)])


@pytest.mark.parametrize(
    "f",
    [
        lambda S, T, X: np.tanh(S @ X.T).sum() + (S.T @ (T @ V)) @ V,
        lambda S, T, X: ((S + T * 2) @ T.T).power(2).sum() + (S * X).sum(),
        lambda S, T, X: (np.sin(S.toarray() + X) * T).sum() + S.max(axis=1).sum(),
        lambda S, T, X: (S * (X @ X.T @ X) - T).power(2).sum(),
    ],
)
def test_sparse_operands(f):
    check(f, S, T, X)


@pytest.mark.parametrize("kind", [sp.csc_matrix, sp.coo_array])
def test_a_sparse_gradient_is_of_its_arguments_class(kind):
    check(lambda S, v: np.tanh(S @ v).sum(), kind(S), V)


def with_other_data(S, v):
    S = S.copy()
    S.data **= 3
    S.data[0] = v[0]
    return S


def rebuilt(S, v):
    return sp.csr_array((S.data * v[S.indices], S.indices, S.indptr), shape=S.shape)


@pytest.mark.parametrize(
    "make",
    [
        with_other_data,
        lambda S, v: sp.block_array([[rebuilt(S, v), None], [S, T]]),
        lambda S, v: sp.kron(S, sp.diags_array([v, v[2:]], offsets=[0, -2]), "csr"),
        lambda S, v: S[:, [4, 0, 0]] * S[[0, 1, 3], [2, 2, 4]],
    ],
)
def test_the_arrays_and_the_parts_of_a_sparse_matrix(make):
    def f(S, v):
        M = make(S, v)
        return np.sin(M @ np.arange(M.shape[1])) @ np.arange(M.shape[0])

    check(f, S, V)


def test_a_second_derivative_through_a_matrixs_data():
    check_second(lambda v: np.sin(with_other_data(S * v[1], v).data).sum(), V)


def test_the_tails_of_expit():
    x = np.float32([-1000, -95, -60, 0, 60, 1000])
    got = el.grad(lambda x: expit(x).sum() + np.log(expit(x[2:])).sum())(x)
    np.testing.assert_allclose(got, [0, 0, 1, 0.75, 0, 0], atol=1e-6)


def test_none_is_its_own_gradient():
    got = el.grad(lambda layer: layer["w"] @ V)({"bias": None, "w": V})
    np.testing.assert_equal(got, {"bias": None, "w": V})


def test_stacking_keeps_the_derivative_of_a_dropped_zero():
    check(lambda S, T: (sp.vstack([S - T, T])[:, [0, 2]] @ V[:2]).sum(), S, S.copy())


def test_a_zero_that_scipy_drops_still_has_a_derivative():
    check(lambda S, T: (((S - T) * 3).sin() @ V).sum(), S, S.copy())


def test_whatever_sees_the_pattern_sees_the_zeros_dropped():
    def f(S, T):
        return (el.softmax(S - T, axis=1) @ V).sum() + (S - T).nnz

    np.testing.assert_allclose(el.value_and_grad(f)(S, S.copy())[0], 0)


def test_a_sampled_product_forms_nothing_dense():
    n = 300_000
    eye, U = sp.eye_array(n, format="csr"), normal(n, 2)
    got = el.grad(lambda U, S: (S * np.tanh(U @ U.T)).sum())(U, eye)
    np.testing.assert_allclose(got, 2 * U / np.cosh((U * U).sum(1, keepdims=True)) ** 2, atol=1e-12)


def heat(u, rate, steps):
    for step in range(steps):
        u = u + rate * np.sin(np.roll(u, 1) - u) / (1 + step)
    return (u**3).sum()


@pytest.mark.parametrize("spare", [0, loops.SPARE_BYTES])
def test_loops_with_and_without_checkpoints(spare, monkeypatch):
    monkeypatch.setattr(loops, "SPARE_BYTES", spare)
    gradient = el.grad(heat, (0, 1))
    for steps in (0, 1, 2, 16, 23):
        assert_slopes(gradient(V, 0.3, steps), slopes(heat, V, 0.3, steps, argnums=(0, 1)))


def test_second_derivatives_through_a_loop():
    check_second(lambda u: heat(u, 0.3, 12), V)


def test_scalar_loops_breaks_and_branches():
    def f(x, v):
        total = 0.0
        for row in range(40):
            if x[row % 4, row % 5] > 0:
                v = v * np.cos(x[row % 4])
            else:
                total += v[row % 5] * total + x[0, 0]
            if abs(v[0]) < 0.05:
                break
        return total + v.sum()

    check(f, X, V)


def test_a_sparse_operand_of_a_loop():
    def f(S, v):
        for _ in range(11):
            v = np.tanh(S.T @ (S @ v))
        return v.sum()

    check(f, S, V)


def test_the_last_write_to_an_element_counts():
    def f(x, v, places):
        x = x.copy()
        x[0, places] = v
        np.maximum.at(x[1], places, v)
        x[2:, ::2] *= x[:2, ::2]
        return np.sin(x[places]).sum()

    check(f, X, V, np.array([1, 3, 1, 0, 3]), argnums=(0, 1))


def test_products_with_zeros_to_the_second_order():
    check_second(lambda x: x.prod(1) @ np.cumprod(x[:, 1]), np.where(abs(X) < 0.6, 0, X))


def test_sorts_and_masks():
    check(lambda x: (np.sort(x) * Y).sum() + np.median(x) + np.cumsum(x[x > 0])[-2], X)


def test_linear_systems_to_the_second_order():
    def f(m):
        a = m @ m.T + np.eye(3)
        return np.linalg.solve(a, m[0]).sum() + np.linalg.cholesky(a).sum() + np.linalg.det(m)

    check_second(f, normal(3, 3))


def test_ties_share_and_kinks_are_flat():
    x = np.array([2.0, 0.0, 2.0])
    got = el.grad(lambda x: x.max() + 10 * abs(x).sum() + 100 * np.maximum(x, 0).sum())(x)
    assert got.tolist() == [110.5, 50, 110.5]
    norms = el.grad(lambda x: (np.linalg.norm(x, axis=1) + np.linalg.norm(x, 3, axis=1)).sum())
    np.testing.assert_allclose(norms(np.array([[0.0, 0.0], [0.0, -2.0]])), [[0, 0], [0, -2]])


def test_a_side_that_is_not_chosen_gives_no_nan():
    def f(x):
        return np.where(x > 0, np.sqrt(x) * 2, 0).sum() + np.log(x[x > 0]).sum()

    assert el.grad(f)(np.array([-1.0, 0.0, 4.0])).tolist() == [0, 0, 0.75]


def test_types_are_the_arguments():
    x, half = X.astype(np.float32), V.astype(np.float16)
    f = el.value_and_grad(lambda x, h, s: ((x * s) @ h).sum(), (0, 1, 2))
    value, got = f(x, half, 2.0)
    assert [each.dtype for each in (value, *got)] == ["float32", "float32", "float16", "float64"]
    np.testing.assert_allclose(got[1], 2 * x.sum(0), 2e-3)


def test_in_a_jitted_loop_other_uses_of_the_argument_are_constants():
    @el.jit(strict=True)
    def descend(x):
        for _ in range(20):
            x = x - 0.1 * el.grad(lambda y, x=x: (x * y).sum())(x)
        return x

    np.testing.assert_allclose(descend(V), V * 0.9**20)


def test_a_constant_argument_is_not_folded():
    got = el.jit(lambda: el.grad(lambda x: x[0].item() * x[1])(np.array([2.0, 3.0])), strict=True)()
    assert got.tolist() == [3, 2]


def test_vjp_of_containers():
    x = X.copy()
    result, pull_back = el.vjp(lambda x, p: {"a": x * p[0], "n": x.argmax()}, x, [2.0])
    x[:] = 0
    of_x, (of_p,) = pull_back({"n": None, "a": Y})
    np.testing.assert_allclose(result["a"], 2 * X)
    assert_slopes([of_x, of_p], [2 * Y, (X * Y).sum()])
    with pytest.raises(el.ArgumentError, match=r"has a cotangent of shape \(5,\)"):
        pull_back({"n": None, "a": V})
    with pytest.raises(el.ArgumentError, match="same containers"):
        pull_back(Y)


def test_vjp_notices_what_has_changed_since():
    weights, scale = V.copy(), 2.0
    _, pull_back = el.vjp(lambda x: x * weights * scale, V)
    np.testing.assert_allclose(pull_back(V)[0], 2 * V * V)
    weights[0] += 1
    with pytest.raises(el.ArgumentError, match="has changed since"):
        pull_back(V)
    weights[0], scale = V[0], 3.0
    with pytest.raises(el.ArgumentError, match="has changed since"):
        pull_back(V)


@pytest.mark.parametrize(
    ("f", "arg", "message"),
    [
        (lambda x: x * 2, V, r"returns float64 of shape \(5,\)"),
        (lambda x: (x.sum(), 1), V, "returns a tuple"),
        (lambda x: x.argmax(), V, "returns int64"),
        (lambda x: x.sum() * 1.0, np.arange(3), "x holds int64"),
        (lambda x: abs(x).sum(), V * 1j, "x holds complex128"),
        (lambda x: np.fft.fft(x).real.sum(), V, "fft"),
        (lambda x: math.fsum([x, x]), 1.0, "compil"),
        (lambda x: (x.view(np.int64) + 1).view(np.float64).sum(), V, "made from its bits"),
    ],
)
def test_refusals_name_the_users_file(f, arg, message):
    with pytest.raises((el.TraceError, el.ArgumentError), match=message) as caught:
        el.grad(f)(arg)
    assert caught.value.location.file == __file__


def test_the_functions_own_exception():
    def f(x):
        if x[0] < 10:
            raise KeyError("small")
        return x.sum()

    with pytest.raises(KeyError, match="small"):
        el.grad(f)(V)


def test_a_convolution_at_changing_sizes():
    def f(x, w):
        windows = np.lib.stride_tricks.sliding_window_view(x, 5, 1)[:, ::2]
        return (np.einsum("cxk,ock->ox", windows, w) ** 2).sum()

    gradient, w = el.grad(f), normal(3, 2, 5)
    for length in (1500, 1501):
        x, move = normal(2, length), normal(2, length, seed=1)
        want = (f(x + move, w) - f(x - move, w)) / 2
        np.testing.assert_allclose((gradient(x, w) * move).sum(), want)


def test_a_mistake_after_a_branch_is_reported_as_itself():
    def f(x):
        if x[0] > 0:
            x = x * 2
        return (x + np.ones(x.size + 1)).sum()

    with pytest.raises(ValueError, match="broadcast"):
        el.grad(f)(V)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (1 / (1 + np.exp(-x))).sum(),
        lambda x: (x / (1 + 3 * np.exp2(-x)) + 1 / np.expm1(x)).sum(),
        lambda x: np.log(el.softmax(x))[np.array([4, 3, 4])].sum(),
        lambda x: (lambda roots: roots[3:5].sum() * roots[4])(np.sqrt(np.exp(x))),
    ],
)
def test_overflow_that_leaves_the_value_finite_leaves_the_gradient_so(f):
    """In float64, nothing overflows at these points."""
    x = np.array([-200, -95, 1, 60, 80], "float32")
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(el.grad(f)(x), slope(f, x.astype(float)), 1e-4, 1e-6)


def test_an_overflow_that_hides_a_slope_is_not_taken_for_zero():
    gradient = el.grad(lambda x: np.log(1 + np.exp(x[0])) + np.log(1 / (1 + np.exp(x[1]))))
    assert np.isnan(gradient(np.full(2, 200, "float32"))).all()
