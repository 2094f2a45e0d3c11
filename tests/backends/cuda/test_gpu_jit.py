"""`jit`, `einsum` and `grad` on arrays of a mock GPU."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.gpu import assert_close, normal, sparse
from helpers.gpu.cupy import STREAM

import einloom as el


def test_arrays_stay_on_the_device_as_their_sizes_change(gpu, cupy):
    def f(pair, scale):
        y = pair[0] * scale + pair[1].T
        return {"y": y, "total": y.sum(), "rows": len(y)}

    jitted = el.jit(f)
    for size in (20, 30, 40, 50):
        x, y = normal(size, 8), normal(8, size)
        got, wanted = jitted([cupy.asarray(x), cupy.asarray(y)], 0.5), f([x, y], 0.5)
        assert_close(got["y"].get(), wanted["y"])
        assert_close(got["total"].get(), wanted["total"])
        assert got["rows"] == size
    assert len(gpu.ptx) == 2 and gpu.streams == {STREAM} and not gpu.calls["upload"]
    assert_close(jitted([x, y], 0.5)["y"], wanted["y"])


def test_captured_arrays_are_read_at_each_call(gpu, cupy):
    weights, bias, x = cupy.asarray(normal(30)), normal(30) * 2, normal(30) * 3
    jitted = el.jit(lambda x: x * weights + bias)
    for _ in range(2):
        assert_close(jitted(cupy.asarray(x)).get(), x * weights.get() + bias)
        weights = cupy.asarray(weights.get() + 1)
        bias += 1


def test_an_update_in_place_returns_the_argument(gpu, cupy):
    @el.jit
    def shift(x):
        x[1:] += x[:-1]
        return x

    x = normal(400)[::-2]
    given = cupy.asarray(x)
    assert shift(given) is given
    assert_close(given.get(), shift.__wrapped__(x))


def test_a_size_that_the_data_decides(gpu, cupy):
    jitted = el.jit(lambda x, at: (x[x > 0], np.bincount(at)))
    for shift in (0, 1):
        x, at = normal(200) + shift, np.arange(200) % (7 + shift)
        kept, counts = jitted(cupy.asarray(x), cupy.asarray(at))
        assert_close(kept.get(), x[x > 0])
        assert_close(counts.get(), np.bincount(at))


def test_conjugate_gradients(gpu, cupy):
    def solve(A, b):
        x, r, p = np.zeros_like(b), b.copy(), b.copy()
        rho = r @ r
        while rho > 1e-12:
            q = A @ p
            alpha = rho / (p @ q)
            x, r = x + alpha * p, r - alpha * q
            rho, before = r @ r, rho
            p = r + rho / before * p
        return x

    A = sp.diags_array([-1.0, 4.0, -1.0], offsets=[-1, 0, 1], shape=(60, 60), format="csr")
    b = normal(60, dtype="float64")
    assert_close(A @ el.jit(solve)(cupy.asarray(A), cupy.asarray(b)).get(), b)


def test_sparse_results_einsum_and_gradients(gpu, cupy):
    S, X = sparse(30, 30), normal(30, 5)
    S_, X_ = cupy.asarray(S), cupy.asarray(X)
    assert_close(el.jit(lambda S, X: S.multiply(X @ X.T))(S_, X_).get(), S.multiply(X @ X.T))
    assert_close(el.einsum("ij,jk->ik", S_, X_).get(), S @ X)
    assert_close(el.grad(lambda X, S: ((S @ X) ** 2).sum())(X_, S_).get(), 2 * S.T @ (S @ X))


def test_a_pull_back_notices_a_change_to_a_captured_array(gpu, cupy):
    x, weights = normal(30), cupy.asarray(normal(30) * 2)
    _, pull_back = el.vjp(lambda x: x * x * weights, cupy.asarray(x))
    (got,) = pull_back(cupy.asarray(x + 1))
    assert_close(got.get(), 2 * x * weights.get() * (x + 1))
    weights.seen()[3] += 1
    with pytest.raises(el.ArgumentError, match="has changed since the call"):
        pull_back(cupy.asarray(x))


def test_a_list_of_coordinates(gpu, cupy):
    S, x = sparse(30, 20).tocoo(), normal(20)
    twice = sp.coo_array((np.tile(S.data, 2), np.tile(S.coords, 2)), S.shape)
    for each in (S, twice):
        got = el.jit(lambda S, x: (S @ x, S.maximum(0.7 * S)))(cupy.asarray(each), cupy.asarray(x))
        assert_close(got[0].get(), each @ x)
        assert_close(got[1].get(), each)


def test_a_returned_view_is_a_view(gpu, cupy):
    def views(x):
        y = x + 1
        return x, x[1:, ::-2], y, y.T[2]

    x = normal(6, 8)
    same, part, y, column = el.jit(views)(given := cupy.asarray(x))
    assert same is given
    given.seen()[...] *= 2
    y.seen()[...] *= 3
    assert_close(part.get(), 2 * x[1:, ::-2])
    assert_close(column.get(), 3 * (x + 1)[:, 2])


def test_steps_in_python_get_the_librarys_arrays(gpu, cupy, capsys):
    def reporting(x):
        y = np.tanh(x) * 2
        print(y)
        return (y * y).sum(0)

    x, jitted = normal(40, 30), el.jit(reporting)
    for _ in range(3):
        assert_close(jitted(cupy.asarray(x)).get(), ((np.tanh(x) * 2) ** 2).sum(0))
    assert capsys.readouterr().out.count("<cupy.ndarray") == 3 and not gpu.calls["download"]
    (step,) = jitted.explain(cupy.asarray(x)).in_python
    assert step.line == reporting.__code__.co_firstlineno + 2
    with pytest.raises(el.TraceError):
        el.jit(reporting, strict=True)(cupy.asarray(x))


def test_a_cupy_array_is_seen_to_be_one(gpu, cupy):
    ndarray = cupy.ndarray

    def scaled(x):
        y = x * 2
        factor = 3 if isinstance(y, ndarray) and type(x) is not np.ndarray else 5
        return y * factor

    assert el.jit(scaled)(cupy.asarray(np.ones(4))).get().tolist() == [6] * 4


def test_an_index_is_checked_even_if_its_element_is_unused(gpu, cupy):
    first, x = el.jit(lambda x, at: x[at][:1] * 2), cupy.asarray(np.arange(4.0))
    assert first(x, cupy.asarray(np.array([3, 0]))).get().tolist() == [6]
    with pytest.raises(el.BoundsError):
        first(x, cupy.asarray(np.array([3, 4])))


def test_arrays_on_the_host_are_refused_beside_them(gpu, cupy):
    with pytest.raises(el.ArgumentError, match="x is on GPU 0, but y is on the CPU"):
        el.jit(lambda x, y: x + y)(cupy.asarray(normal(4)), normal(4))


def test_pytorchs_tensors(gpu, monkeypatch):
    """Its tensors on the CPU pass for a GPU's, as the mock's kernels can reach any memory."""
    torch = pytest.importorskip("torch")
    S, X, empty = sparse(30, 30), normal(5, 30).T, torch.empty
    parts = map(torch.from_numpy, (S.indptr, S.indices, S.data))
    with warnings.catch_warnings(action="ignore"):
        S_, X_ = torch.sparse_csr_tensor(*parts, S.shape), torch.from_numpy(X.copy(order="K"))
    cube, B = torch.randn(5, 6, 7).relu(), torch.randn(7, 8)
    gpu.knows_all_memory = False
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    monkeypatch.setattr(torch.Tensor, "device", torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=7))
    monkeypatch.setattr(torch, "empty", lambda count, dtype, device: empty(count, dtype=dtype))

    @el.jit
    def f(S, X):
        X *= 2
        return S @ X, S * (X @ X.T), X.sum()

    got = el.einsum("ijk,jr,kr->ir", cube.to_sparse(), B[:6], B)
    assert_close(got.numpy(), np.einsum("ijk,jr,kr->ir", cube.numpy(), B[:6].numpy(), B.numpy()))
    weights = B.clone().requires_grad_()
    el.jit(lambda w: np.tanh(w) * 2)(weights).mul_(3).sum().backward()
    assert_close(weights.grad.numpy(), 6 / np.cosh(B.numpy()) ** 2)
    version, (product, sampled, total) = X_._version, f(S_, X_)
    assert X_._version > version and gpu.streams == {7} and sampled.layout is torch.sparse_csr
    for got, wanted in zip((product, sampled.to_dense(), total), f.__wrapped__(S, X), strict=True):
        assert_close(got.numpy(), wanted)
    assert_close(X_.numpy(), X)
