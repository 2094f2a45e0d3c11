"""What sparse operands mean, and how sparse results come back."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.numpy_oracle import assert_same, interpreted, ints, sparse_ints

import einloom as el

A, B, D = sparse_ints(4, 6), sparse_ints(4, 6, seed=1), ints(4, 6)
S, T = sp.csr_array(A), sp.csr_array(B)


def line(function):
    return f"line{function.__code__.co_firstlineno}"


@pytest.mark.parametrize(
    "function",
    [
        lambda S, T, D: (S + T, S - T, S * T, S * D, D * S, S + D, -S, abs(S), S / 2, 3 * S),
        lambda S, T, D: (S @ T.T, S @ D.T, D @ S.T, S @ D[0], S.dot(T.T), S.T, S * D[0]),
        lambda S, T, D: (S > 1, S != T, S**2, S.power(3), S.multiply(D), S.astype("int8")),
        lambda S, T, D: (S.maximum(T), S.minimum(0), S.sign(), S.expm1(), S.tanh(), S.conj()),
        lambda S, T, D: (S.sum(), S.sum(0), S.mean(axis=1), S.max(), S.argmax(axis=1), S.argmin()),
        lambda S, T, D: (S.diagonal(), S.diagonal(k=2), S.trace(), S.toarray(), S.count_nonzero()),
        lambda S, T, D: (S[1:3], S[:, ::2], S[1, 2], S.reshape(3, 8), S.tocsc(), S.copy()),
    ],
    ids=line,
)
def test_results_are_scipys(function, exhaustive):
    runs = [interpreted(function, S, T, D)] + [el.jit(function)(S, T, D) for _ in range(exhaustive)]
    for results in runs:
        for got, want in zip(results, function(S, T, D), strict=True):
            assert isinstance(got, np.ndarray | np.generic) != sp.issparse(want)
            assert_same(got, want, tolerance=4)


@pytest.mark.parametrize("name", ["max", "min", "prod", "argmax", "argmin", "all", "any", "var"])
def test_reductions_count_unstored_zeros(name):
    x = np.array([[1.0, 2, 3], [0, -2, -1], [0, 0, 0], [4, 0, 2]])
    f = lambda x: [getattr(np, name)(x, axis=axis) for axis in (None, 0, 1)]  # noqa: E731
    assert_same(interpreted(f, sp.csr_array(x)), f(x), tolerance=4)


def test_unstored_zeros_annihilate_and_stored_ones_do_not():
    S = sp.csr_array(([0.0, 2], [1, 2], [0, 2]), shape=(1, 3))
    f = el.jit(lambda S, x: (S * x, S @ x, el.stored(S)))
    product, total, pattern = f(S, np.array([np.nan, np.inf, 1]))
    assert_same(product, np.array([[0, np.nan, 2]]))
    assert_same(pattern, np.array([[False, True, True]]))
    assert np.isnan(total) and f(S, np.array([np.nan, 5, 1]))[1] == 2


def test_a_sparse_constant():
    assert_same(el.jit(lambda S: S + sp.eye_array(*S.shape))(S), A + np.eye(4, 6))


def test_whether_zeros_are_kept_may_depend_on_a_number():
    f = el.jit(lambda S, limit: np.maximum(S, limit))
    for limit in (-1.0, 1.0, 0.0):
        assert sp.issparse(f(S, limit)) == (limit <= 0)
        assert_same(f(S, limit), np.maximum(A, limit))


def test_masks_select_stored_entries():
    def f(S, D):
        mask = el.stored(S)
        nearest = np.min(S + D, axis=1, where=mask, initial=np.inf)
        return nearest, np.where(mask, D, 0), np.sum(D, axis=0, where=S > 0)

    nearest, chosen, total = el.jit(f)(S, D)
    assert_same(nearest, np.min(A + D, axis=1, where=A != 0, initial=np.inf))
    assert_same((chosen, total), (np.where(A, D, 0), np.sum(D, axis=0, where=A > 0)))
    assert chosen.nnz == S.nnz


@pytest.mark.parametrize("axis", [0, -1])
def test_softmax(axis):
    scores = A * 400
    scores[2] = 0
    shifted = np.where(scores, scores, -1e9)
    weights = np.exp(shifted - shifted.max(axis, keepdims=True)) * (scores != 0)
    want = weights / np.maximum(weights.sum(axis, keepdims=True), 1)
    got = el.softmax(sp.csr_array(scores), axis)
    assert_same(got, want, tolerance=8)
    assert got.nnz == np.count_nonzero(scores)
    assert_same(el.softmax(D, axis), np.exp(D) / np.exp(D).sum(axis, keepdims=True), tolerance=8)


@pytest.mark.parametrize(
    "cls", [sp.csr_array, sp.csc_array, sp.coo_array, sp.bsr_array, sp.csr_matrix, sp.coo_matrix]
)
def test_results_come_back_in_the_callers_family(cls):
    x = cls(A)
    doubled, turned = el.jit(lambda S: (S * 2, S.T))(x)
    assert (type(doubled), type(turned)) == (cls, type(x.T))
    assert_same((doubled, turned), (A * 2, A.T))
    assert not np.shares_memory(doubled.data, x.data)


@pytest.mark.parametrize("cls", [sp.lil_array, sp.dok_array, sp.dia_array])
def test_other_scipy_classes_are_read(cls):
    assert_same(el.einsum("ij,j->i", cls(A), D[0]), A @ D[0])


@pytest.mark.parametrize(
    "format",
    [
        el.Format(("compressed", "compressed"), (1, 0)),
        el.Format(("dense", "compressed"), pos_bits=16, crd_bits=8),
        el.Format(("compressed", "dense")),
        el.Format(("dense", "compressed"), block=(2, 3)),
    ],
)
def test_a_result_takes_the_first_operands_format(format):
    x = el.convert(A, format)
    total = interpreted(np.add, x, x)
    assert total.format == x.format
    assert_same(total, 2 * A)


def test_padding_does_not_widen_an_intermediate_pattern():
    blocked = el.convert(np.ones((4, 6)), el.Format(("dense", "compressed"), block=(2, 3)))
    assert interpreted(lambda a, b: el.stored(a * b).sum(), blocked, S) == S.nnz


def test_einsum_is_sparse_where_two_output_axes_are():
    cube = sparse_ints(3, 4, 6)
    X, v = el.convert(cube, "csf"), D[0]
    for spec, is_sparse in [("ijk,k->ij", True), ("ijk,k->i", False), ("ijk,k->kji", True)]:
        got = interpreted(lambda X, v, spec=spec: el.einsum(spec, X, v), X, v)
        assert isinstance(got, el.SparseTensor) == is_sparse
        assert_same(got, np.einsum(spec, cube, v))
    assert isinstance(el.einsum("ij,jk->ijk", S, T.T), sp.coo_array)


def test_format_names_the_results_storage():
    assert type(el.jit(np.add, format="csc", strict=True)(S, T)) is sp.csc_array
    assert type(el.jit(np.add, format="dense", strict=True)(S, T)) is np.ndarray
    made = el.jit(np.negative, format="dcsr", strict=True)(A)
    assert (made.format, made.nnz) == (el.convert(A, "dcsr").format, S.nnz)
    with pytest.raises(el.ArgumentError, match="1 dimensions"):
        el.einsum("ij->i", S, format="csr")
    with pytest.raises(el.ArgumentError, match="don't divide"):
        el.einsum("ij", S, format=el.Format(("dense", "compressed"), block=(3, 3)))


def test_widths_grow_unless_they_are_named():
    narrow = el.Format(("dense", "compressed"), pos_bits=8, crd_bits=8)
    column = el.convert(np.ones((20, 1)), narrow)
    assert_same(el.einsum("ik,jk->ij", column, column), np.ones((20, 20)))
    with pytest.raises(el.Error):
        el.einsum("ik,jk->ij", column, column, format=narrow)
    wide = el.jit(lambda S, x: S * x, strict=True)(column, np.ones(300))
    assert wide.format.crd_bits == 16 and wide.nnz == 6000


def test_scaling_in_place_changes_only_the_values():
    def scale(S, T):
        S *= 2
        T += S
        return S, T

    x, y = S.copy(), T.copy()
    indices = x.indices
    same, total = el.jit(scale, strict=True)(x, y)
    assert same is x and x.indices is indices
    assert_same((x, y, total), (2 * A, B, 2 * A + B))
    with pytest.raises(el.TraceError, match="csr_array"):
        el.jit(scale, strict=True)(S.tolil(), y)


def test_a_result_too_large_for_memory_names_what_made_it_dense():
    def corner(n):
        return el.convert(sp.coo_array(([1.0], ([0], [0])), shape=(n, n)), "dcsr")

    f = el.jit(lambda S: np.exp(S * 2) + 1, strict=True)
    for n in (1030, 1031):
        assert f(corner(n))[1, 1] == 2
    for n in (10**6, 10**10):
        with pytest.raises(el.LimitError, match=rf"exp makes a dense array of shape \({n}, {n}\)"):
            f(corner(n))


def test_a_huge_result_is_never_dense_on_the_way():
    n = 10**6
    X = el.convert(
        sp.coo_array(([1.0, 2, -2], ([5, 9, 9], [7, 3, 3], [0, 0, 1])), (n, n, 2)), "csf"
    )
    sums = el.jit(lambda X: X.sum(axis=2), format="coo")(X)
    assert (sums.shape, list(sums.values), list(sums.coordinates(1))) == ((n, n), [1], [7])
    flat = el.jit(lambda X: X.reshape(-1))(X)
    assert list(flat.coordinates(0)) == [10 * n + 14, 18 * n + 6, 18 * n + 7]


def test_each_density_gets_its_own_plan():
    f = el.jit(lambda S: S.sum())
    for count in (300, 900, 5000):
        assert f(sp.csr_array(np.arange(10_000).reshape(100, 100) < count)) == count
    assert [v._program.func.params[0].level_sizes for v in f._variants] == [(100, 8192), (100, 512)]


def test_an_unstored_factor_annihilates_a_product():
    S = sp.csr_array([[np.inf, 0, 2], [np.nan, 1, 0], [1, 2, 3]])
    f = el.jit(lambda S: (S.prod(axis=1), np.prod(S, axis=1, where=el.stored(S))))
    assert_same(f(S), (np.array([0.0, 0, 6]), np.array([np.inf, np.nan, 6])))


def test_a_dense_out_takes_a_sparse_result():
    out = np.full((4, 4), np.nan)
    assert el.einsum("ij,kj->ik", S, T, out=out) is out
    assert_same(out, A @ B.T)
    with pytest.raises(el.ArgumentError, match="NumPy array"):
        el.einsum("ij,kj->ik", S, T, out=S @ T.T)


def test_read_only_values_are_not_scaled():
    frozen = S.copy()
    frozen.data.flags.writeable = False
    with pytest.raises(el.ArgumentError, match="read-only"):
        el.jit(lambda S: S.__imul__(2), strict=True)(frozen)


@pytest.mark.parametrize("function", [lambda S: S.argmin(), lambda S: S.reshape(-1)], ids=line)
def test_flat_indices_never_wrap_around(function):
    def corner(n):
        return sp.coo_array(([-1.0], ([n - 1], [n - 1])), shape=(n, n))

    f = el.jit(function, strict=True)
    for n in (2**31, 2**31 + 1):  # the second makes the size symbolic
        f(corner(n))
    with pytest.raises(el.LimitError, match="64 bits"):
        f(corner(2**32))


def test_an_integer_product_is_summed_unformed_unless_it_may_wrap_around():
    n = 3000
    column = sp.csr_array((np.ones(n, "int16"), (np.arange(n), np.zeros(n, int))), shape=(n, n))
    f = el.jit(lambda A, B: (A @ B.T).sum())
    assert "workspace" not in str(f.explain(column, column))
    assert f(column, column) == n * n
    corner = sp.csr_array(column.multiply(np.arange(n)[:, None] < 3), dtype="int16") * 200
    built = el.build(f.trace(column, column))
    column.data[:3] = 200  # the same variant, until the values are looked at
    assert built(column, column) == (column @ column.T).sum()
    assert f(corner, corner) == 9 * (40_000 - 2**16)
    assert f(column, column) == (column @ column.T).sum()


def test_the_power_method_has_the_type_of_the_operator():
    S = sp.csr_array(np.eye(2, dtype=bool))
    assert_same(el.jit(lambda S: S.power(2))(S), S.power(2))


def test_counts_promote_as_python_integers_do():
    def function(S, x, small):
        count = x[x > 0].size
        floats = x / S.nnz, x * (1 / (count + 1)), np.where(x > 0, x, count)
        return *floats, small < S.nnz, small + count

    args = sp.csr_array(np.ones((20, 15))), np.float32([1, -1, 2]), np.int8([100, -100])
    assert_same(el.jit(function, strict=True)(*args), function(*args), tolerance=2)
    with pytest.raises(el.ArgumentError, match="int8"):
        el.jit(lambda S, small: small + S.nnz, strict=True)(args[0], args[2])
