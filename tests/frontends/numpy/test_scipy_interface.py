"""Building, indexing, taking apart and changing SciPy's matrices. The fuzzer has the breadth."""

import weakref

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.scipy_oracle import assert_as_scipy, by_scipy, check_with_scipy

import einloom as el

DENSE = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [3, 4, 0, -1], [0, 5, 0, 6]])
S = sp.csr_array(DENSE)
ROWS, VALUES = np.array([3, 0, 0, -2]), np.array([2.0, 0, np.inf, -1])


def changed(A, i, v):
    A = A.copy()
    A.data = A.data - 1
    A.data[A.data > 4] *= 2
    A.setdiag(v[1:], 1)
    A.eliminate_zeros()
    return A, A.indptr + 0, A.indices + 0, A.nnz


def scaled(A, i, v):
    D = sp.diags_array(v)
    return D @ A @ D, D @ v[::-1], sp.diags([v, v[1:]], [0, -1]) @ v


def after_a_product(A, i, v):
    P = A @ A.T
    P.data[P.data < 6] = 0
    P.eliminate_zeros()
    C = P.tocoo()
    return sp.csr_array((C.data / (C.row + 1), (C.col, C.row))), np.bincount(C.row, C.data)


def assembled(A, i, v):
    C = sp.coo_matrix((v[:2].repeat(2), np.stack([abs(i), i % 2])), shape=A.shape)
    both = C + A.T
    C.sum_duplicates()
    return C.col + 0, both.getnnz(1), both.getrow(0), sp.spdiags(v, 1, 4, 4) - sp.csr_matrix((4, 4))


PROGRAMS = {
    "after a product": after_a_product,
    "assembled": assembled,
    "composed": lambda A, i, v: (sp.find(A), sp.kronsum(A, A), sp.linalg.norm(A, 1)),
    "lines": lambda A, i, v: (A[i], A[:, i], A[i[0]], A[:, i[0]], A[v > 0]),
    "elements": lambda A, i, v: (A[i, i[::-1]], A[i[0], 1], A[np.ix_(i, i)]),
    "arrays": lambda A, i, v: (A.format, *A.T.tocoo().coords, A.tocsc().data, *A.nonzero()),
    "triplets": lambda A, i, v: type(A)((v, (abs(i), i % 2)), shape=(4, 2)),
    "compressed": lambda A, i, v: sp.csr_array((-A.data, A.indices, A.indptr), shape=A.shape),
    "dense": lambda A, i, v: sp.csc_matrix(v[:, None] > v),
    "blocks": lambda A, i, v: (sp.bmat([[A, None], [A.T, sp.eye(4)]]), sp.block_diag([A, A])),
    "kron": lambda A, i, v: sp.kron(sp.tril(A), sp.triu(A, 1)),
    "explicit": lambda A, i, v: (A.min(1, explicit=True), (-abs(A)).max(explicit=True)),
    "changed": changed,
    "scaled": scaled,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_equals_scipy(name):
    check_with_scipy(PROGRAMS[name], S, ROWS, VALUES)


def test_a_long_line_is_sorted_after_its_columns_are_shuffled():
    wide, columns = sp.csr_array(np.arange(600.0).reshape(2, -1)), np.arange(400) * 7 % 300
    result = el.jit(lambda A, j: A[:, j], strict=True)(wide, columns)
    assert (np.diff(result.indices[: result.indptr[1]]) > 0).all()
    assert_as_scipy(result, wide[:, columns])


def test_duplicates_are_summed_in_every_kernel_of_a_call():
    A = sp.csr_array(([1.0, 2, 3, 4], [1, 1, 0, 2], [0, 3, 4]), shape=(2, 3))
    check_with_scipy(lambda A, j: (A[:, j], j[j > 0]), A, np.array([1, 0, 2]))


def test_a_few_rows_of_a_wide_matrix():
    A = sp.csr_array(([1.0, 2, 3], [999_999, 5, 5], [0] + [3] * 40), shape=(40, 10**6))
    check_with_scipy(lambda A, i: A[i], A, np.array([0, 7, 0]))


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_the_extremes_of_a_sum_with_a_vector_follow_the_entries(dtype):
    rng = np.random.default_rng(0)
    dense = (rng.integers(-9, 9, (300, 300)) * (rng.random((300, 300)) < 0.003)).astype(dtype)
    x = rng.integers(-9, 9, 300).astype(dtype)
    dense[0], dense[1, x == 8] = -20, -5
    if dtype == "float64":
        x[5] = np.nan

    def extremes(A, x):
        return (A + x).max(1), (x - A).min(1), (A + x[:, None]).min(0)

    check_with_scipy(extremes, sp.csr_array(dense), x)
    assert "rank" in str(el.jit(extremes).lower(sp.csr_array(dense), x))


def test_a_result_whose_size_the_data_decides_is_freed_at_once():
    f = el.jit(lambda A, v: A[v > 0], strict=True)
    f(S, VALUES)
    values = weakref.ref(f(S, VALUES).data)
    assert values() is None


def test_a_diagonal_scaling_and_a_product_with_rows_are_one_pass():
    def both_sides(A, d):
        return sp.diags_array(d) @ A @ sp.diags_array(d)

    for function, x in ((both_sides, VALUES), (lambda A, i: A[i] @ np.ones(4), ROWS)):
        assert str(el.jit(function).lower(S, x)).count(".start(") == 1


def test_one_entry_reads_only_its_row_and_compiles_once(monkeypatch):
    A, f = S.copy(), el.jit(lambda A, i: (A[i, 1], A[i]), strict=True)
    A.indices[0] = 99
    assert f(A, 2)[0] == 4
    monkeypatch.setattr("einloom.driver.compile_function", None)
    assert f(A, -1)[0] == 5
    with pytest.raises(el.ArgumentError, match="corrupt"):
        f(A, 0)
    with pytest.raises(IndexError):
        f(A, 4)


@pytest.mark.parametrize("index", [-1, 4])
def test_a_triplet_out_of_range(index):
    f = el.jit(lambda i: sp.csr_array((np.ones(2), (i, i)), shape=(4, 4)), strict=True)
    with pytest.raises(ValueError, match="index"):
        f(np.array([0, index]))


def test_a_row_out_of_range():
    with pytest.raises(IndexError):
        el.jit(lambda A, i: A[i] @ np.ones(4), strict=True)(S, ROWS + 1)


def through_a_second_name(A):
    A = A.copy()
    B = sp.csr_array(A)
    A.data *= 2
    return B.toarray()


def in_a_loop(A):
    A = A.copy()
    values, total = A.data, np.zeros(4)
    for _ in range(12):
        values += 1
        total += A @ np.ones(4)
    return total


def test_values_that_change_in_a_loop():
    check_with_scipy(in_a_loop, S)


def test_the_values_of_an_argument_that_is_scaled():
    def scale(A):
        values = A.data
        A *= 2
        return values + 0, A.data + 0

    assert_as_scipy(by_scipy(el.jit(scale), S), by_scipy(scale, S))


def on_the_argument(A):
    A.data += 1
    return A.sum()


def duplicates(A):
    return sp.coo_array((A.data, (A.indices, A.indices)), shape=A.shape).nnz


def through_a_list(A):
    A = A.copy()
    A.tocoo().data[:] = 1
    return A.toarray()


def numbered(A):
    P = A @ A
    P.data = np.arange(len(P.data))
    return P.toarray()


def running_total(A):
    return (A @ A).data.cumsum()[2]


@pytest.mark.parametrize(
    "function",
    [through_a_second_name, through_a_list, on_the_argument, duplicates, numbered, running_total],
)
def test_what_only_scipy_can_tell_runs_there(function):
    with pytest.raises(el.TraceError):
        el.jit(function, strict=True)(S.copy())
    assert_as_scipy(by_scipy(el.jit(function), S), by_scipy(function, S))


def test_an_unsorted_argument_shows_its_own_order():
    A = sp.csr_array(([1.0, 2], [1, 0], [0, 2, 2]), shape=(2, 2))
    f = el.jit(lambda A: A.copy().indices * 2)
    assert f(A.sorted_indices()).tolist() == [0, 2]
    assert f(A).tolist() == [2, 0]
    assert el.jit(lambda A: A.indices * 2, strict=True)(A).tolist() == [2, 0]


def test_a_short_slice_reads_only_its_rows_and_compiles_once(monkeypatch):
    A = sp.csr_array(np.tile(DENSE, (20, 1)))
    want, f = A.copy(), el.jit(lambda A, i: A[i : i + 3, 1:], strict=True)
    A.indices[0] = 99
    assert_as_scipy((f(A, 6), f(A, 7)), (want[6:9, 1:], want[7:10, 1:]))
    monkeypatch.setattr("einloom.driver.compile_function", None)
    assert_as_scipy(f(A, 9), want[9:12, 1:])


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
def test_a_diagonal_needs_no_order(kind, monkeypatch):
    A = sp.csr_array(([1.0, 2, 3, 4, 5], [2, 0, 0, 2, 1], [0, 3, 5]), shape=(2, 3))
    A = {"csr": A, "csc": A.T, "coo": A.tocoo()}[kind]
    monkeypatch.setattr("einloom.driver.sorted_copies.sorted_copy", None)
    check_with_scipy(lambda A: [A.diagonal(k) for k in (-2, 0, 1)], A)


def test_scipy_copies_a_large_unsorted_matrix_itself():
    A = sp.random_array((900, 900), density=0.005, format="csr", rng=0)
    f, product = el.jit(lambda A: A * 2), A @ A
    assert not f.explain(product.sorted_indices()).in_python and f.explain(product).in_python
    assert el.jit(lambda A: A * 2, strict=True)(product).has_sorted_indices


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
@pytest.mark.parametrize("fault", [None, "swapped", "repeated"])
def test_the_order_of_the_first_entries_is_judged_without_a_kernel(kind, fault, monkeypatch):
    monkeypatch.setattr("einloom.frontends.numpy.lineage._order_test", None)
    A = sp.csr_array(np.triu(np.ones((100, 100)), 1).T).asformat(kind)  # it has empty lines
    inner = A.col if kind == "coo" else A.indices
    if fault:
        inner[[3, 4]] = inner[[4, 3 if fault == "swapped" else 4]]
    assert bool(el.jit(lambda A: A * 2).explain(A).in_python) == bool(fault)


def test_duplicates_are_widened_one_by_one():
    twice = sp.coo_array(([True, True], ([0, 0], [1, 1])), shape=(2, 2))
    assert el.jit(lambda A: A @ np.ones(2) + 1)(twice).tolist() == [3, 1]


def test_results_share_an_arguments_values_where_scipys_do():
    turned, listed, _ = el.jit(lambda A: (A.T, A.tocoo(), A @ np.ones(4)))(S)
    assert_as_scipy((turned, listed), (S.T, S.tocoo()))
    assert np.shares_memory(turned.data, S.data) and np.shares_memory(listed.data, S.data)


@pytest.mark.filterwarnings("ignore:einloom runs")
def test_a_matrix_class_narrows_the_indices_of_an_array():
    wide = sp.csr_array((S.data, S.indices.astype("int64"), S.indptr.astype("int64")), S.shape)

    def f(A):
        return sp.find(sp.eye(*A.shape) - A)

    assert_as_scipy(el.jit(f)(wide), f(wide))


def test_a_mask_of_another_length_is_an_index_error():
    with pytest.raises(IndexError, match="a mask of shape"):
        el.jit(lambda A, mask: A[:, mask], strict=True)(S, np.ones(S.shape[1] + 1, bool))


def test_scipy_indexes_a_list_of_entries_itself():
    with pytest.raises(el.TraceError, match="indexing a sparse COO array"):
        el.jit(lambda A: A[[0, 1], [1, 0]], strict=True)(S.tocoo())


@pytest.mark.filterwarnings("ignore:einloom runs")
def test_scaling_in_place_keeps_an_arguments_own_arrays():
    def f(A):
        A *= 2
        return A.sum()

    A = sp.coo_array(([1.0, 2, 3], ([1, 0, 1], [0, 1, 0])))
    values = A.data
    assert el.jit(f)(A) == 12
    assert values.tolist() == A.data.tolist() == [2, 4, 6]


@pytest.mark.filterwarnings("ignore:einloom runs")
@pytest.mark.parametrize(
    ("kind", "read"),
    [
        ("lil", lambda A: A.getrow(1)),
        ("lil", lambda A: len(A.rows)),
        ("dia", lambda A: A.offsets + 0),
        ("bsr", lambda A: A.blocksize[0]),
        ("coo", lambda A: A.has_canonical_format),
        ("csr", lambda A: A.maxprint),
    ],
)
def test_what_only_some_classes_have_is_left_to_scipy(kind, read):
    assert_as_scipy(el.jit(read)(S.asformat(kind)), read(S.asformat(kind)))


def _diagonal_then_a_change(A):
    main = A.diagonal()
    A.setdiag(7.0)
    return main


def _a_change_through_the_diagonal(A):
    main = A.diagonal()
    main[main == 0] = 9
    return A @ np.ones(4)


@pytest.mark.filterwarnings("ignore:.*in Python")
@pytest.mark.parametrize(
    "function", [_diagonal_then_a_change, _a_change_through_the_diagonal, lambda A: A.diagonal()]
)
def test_a_diagonal_of_dia_is_a_view(function):
    ours, theirs = S.todia(), S.todia()
    got, want = el.jit(function)(ours), function(theirs)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(ours.data, theirs.data)
    assert np.shares_memory(got, ours.data) == np.shares_memory(want, theirs.data)


def test_a_diagonal_of_dia_that_is_only_read_compiles():
    jacobi = el.jit(lambda A, b: b / (1 + A.diagonal()))
    assert not jacobi.explain(S.todia(), np.ones(4)).in_python
    np.testing.assert_array_equal(jacobi(S.todia(), np.ones(4)), 1 / (1 + S.diagonal()))


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (lambda A: (A + A.T) / (A * -1), "csr"),  # a stored zero has a sign
        (lambda A: (A * 2) @ VALUES, "dia"),  # and it meets an infinity
        (lambda A: A.multiply(DENSE[2])[ROWS, ROWS], "dok"),  # the product is COO
        (lambda A: A.multiply(DENSE[2])[ROWS, ROWS], "lil"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*in Python")
def test_corners_of_the_formats(function, kind):
    A = S.copy()
    A.data[1] = 0
    assert_as_scipy(el.jit(function)(A.asformat(kind)), function(A.asformat(kind)))


@pytest.mark.parametrize("change", ["v[0] = 9", "j[0] = 3", "C *= 2"])
@pytest.mark.filterwarnings("ignore:.*in Python")
def test_a_list_of_entries_keeps_the_arrays_it_was_given(change):
    def function(v, i, j):
        C = sp.coo_array((v, (i, j)), shape=(4, 4))
        if change == "C *= 2":
            C *= 2
        elif change == "j[0] = 3":
            j[0] = 3
        else:
            v[0] = 9
        return C.tocsr() @ np.arange(1.0, 5) + v

    got, want = (f(np.ones(4), np.arange(4), np.arange(4)) for f in (el.jit(function), function))
    np.testing.assert_array_equal(got, want)


@pytest.mark.filterwarnings("ignore:.*in Python")
def test_a_part_of_dok_with_a_stored_zero():
    column, A = el.jit(lambda A: A[:, 0:1]), sp.csr_array(DENSE + 1)
    for first in (1, 0):
        A.data[0] = first
        assert_as_scipy(column(A.todok()), A.todok()[:, 0:1])


def _sorted_by_a_sum(v, i, A):
    C = sp.coo_matrix((v, np.stack([i, i])), (4, 4))
    return C.sum(None), C.data + 0


def _negated_keys(v, i, A):
    K = -A
    K.setdiag(v)  # which deletes where it is zero
    return K


@pytest.mark.parametrize("function", [_sorted_by_a_sum, _negated_keys])
@pytest.mark.filterwarnings("ignore:.*in Python")
def test_a_step_sees_what_scipy_would_have_left(function):
    v, i = np.array([0.0, 1, 2, 0]), np.array([3, 0, 2, 1])
    assert_as_scipy(el.jit(function)(v, i, S.todok()), function(v, i, S.todok()))


@pytest.mark.filterwarnings("ignore:.*in Python")
def test_overlap_in_a_function_of_several_kernels():
    def function(x, y, A):
        x *= 2
        return y[y > 3] + 0, A + A

    ours, theirs = np.arange(5.0), np.arange(5.0)
    assert_as_scipy(el.jit(function)(ours, ours, S), function(theirs, theirs, S))
    np.testing.assert_array_equal(ours, theirs)


def test_an_entry_of_a_matrix_that_each_step_makes():
    def function(A, x, steps):
        for _ in range(steps):
            x = x + (A @ (A * x[0])).diagonal()[0]
        return x

    x = np.full(2, 1e-3)
    np.testing.assert_allclose(el.jit(function, strict=True)(S, x, 12), function(S, x, 12))
