"""The ways in which tensor compilers and their references are known to go wrong.

Each is shown by an example whose value is worked out by hand, through the public interface.
Those that need a schedule are in schedule/test_faults.py.
"""

import multiprocessing

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.numpy_oracle import assert_same, dense
from helpers.scripts import script

import einloom as el

product = el.jit(lambda a, b: a @ b)


def csr(rows):
    return sp.csr_array(np.array(rows, float))


def row_of(values, columns, width=3):
    """With its entries stored just as they are given."""
    return sp.csr_array((np.array(values, float), columns, [0, len(values)]), (1, width))


def test_a_product_with_no_terms_is_zero():
    memory = np.full(12, np.nan)
    product(np.ones((2, 0)), np.ones((0, 2)), out=memory[4:8].reshape(2, 2))
    assert_same(memory, np.repeat([np.nan, 0, np.nan], 4))


def test_idle_lanes_never_trap():
    divide = el.jit(lambda x, y, at: (x // y, x % y, x[at]))
    x, y, at = np.arange(7, dtype="int32"), np.full(7, -1, "int32"), np.arange(7)[::-1]
    assert_same(divide(x, y, at), [-x, 0 * x, x[::-1]])


@pytest.mark.parametrize("labels", ["SS", "SR", "RS", "RR"])
def test_no_labels_make_a_skewed_update_safe_to_reorder(labels):
    module = script(
        "A: f32[5, 5]",
        f"""
        for i, j in T.grid(4, 4):
            with T.block("A"):
                vi, vj = T.axis.remap("{labels}", [i, j])
                A[vi + 1, vj] = A[vi, vj + 1] * 0.5
        """,
    )
    sch = el.Schedule(module)
    with pytest.raises(el.ScheduleError, match="would change the result"):
        sch.reorder(*sch.get_loops("A")[::-1])


def test_long_sums_lose_no_terms_along_any_axis():
    """NumPy's own sum along the slow axis stops at 2**24."""
    ones = np.broadcast_to(np.float32([1, 1]), (2**25, 2))
    assert el.jit(np.sum)(ones[:, 0]) == 33554432
    assert el.jit(lambda x: x.sum(0))(ones).tolist() == [33554432] * 2


def test_einsum_promotes_before_it_chooses_a_path():
    small, wide = np.full((3, 3), 100, "int8"), np.ones((3, 50))
    assert_same(el.einsum("ij,jk,kl->il", small, small, wide), np.full((3, 50), 90_000.0))


@pytest.mark.parametrize(
    "body",
    [
        "c[i][j] *= beta; for (int k = 0; k < n; k++) c[i][j] += a[i][k] * b[k][j];",
        "double s = 0; for (int k = 0; k < n; k++) s += a[i][k] * b[k][j];"
        " c[i][j] = beta * c[i][j] + s;",
    ],
)
def test_a_zero_beta_keeps_a_nan_that_blas_would_drop(body):
    pytest.importorskip("scipy_openblas32")
    text = f"""void f(int n, double beta, double a[n][n], double b[n][n], double c[n][n]) {{
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {{ {body} }}
    }}"""
    found, c = el.match(el.parse(text, "c")), np.where(np.eye(9), np.nan, 5)
    assert "dgemm" in [each.pattern for each in found.matches]
    el.build(found.schedule)(9, 0.0, np.ones((9, 9)), np.ones((9, 9)), c)
    assert_same(c, np.where(np.eye(9), np.nan, 9))


def test_a_product_may_overwrite_its_operand():
    w = np.array([[1.0, 2]])
    assert product(w, np.array([[0.0, 1], [1, 0]]), out=w).tolist() == [[2, 1]]


@pytest.mark.parametrize("place", [lambda x: x[:3], lambda x: x[1:], lambda x: x[:3].T])
def test_an_output_may_be_an_input_or_its_shift_or_its_transpose(place):
    memory = np.arange(12.0).reshape(4, 3)
    wanted = memory[:3] @ memory[:3]
    assert_same(product(memory[:3], memory[:3], out=place(memory)), wanted)


def test_rows_need_not_be_adjacent():
    assert product(np.arange(10).reshape(2, 5)[:, :3], [1, 10, 100]).tolist() == [210, 765]


@pytest.mark.parametrize(
    ("function", "operands", "wanted"),
    [
        (np.floor_divide, ([-(2**63), 5, -7], [-1, 0, 2]), [-(2**63), 0, -4]),
        (np.max, ([3, np.nan, 8],), np.nan),
    ],
)
def test_operators_are_defined_everywhere(function, operands, wanted):
    as_constants = el.jit(lambda: function(*map(np.array, operands)))()
    assert_same([as_constants, el.jit(function)(*map(np.array, operands))], [np.array(wanted)] * 2)


def test_einsum_keeps_to_a_path_that_avoids_overflow():
    path = ["einsum_path", (0, 1), (0, 1)]
    chain = el.jit(lambda *xs: np.einsum("ij,jk,k->i", *xs, optimize=path), strict=True)
    a, b, x = (
        np.full(shape, 2.0**n) for shape, n in [((64, 64), -900), ((64, 64), 900), (64, 900)]
    )
    assert chain(a, b, x).tolist() == [2.0**912] * 64


def test_pythons_max_keeps_the_first_of_two_zeros():
    extremes, x = el.jit(lambda x: (max(x), min(-x)), strict=True), np.full(100, -1.0)
    for first in (0.0, -0.0):
        x[[37, 70]] = first, -first
        assert np.signbit(extremes(x)).tolist() == np.signbit([first, -first]).tolist()


def test_a_scalars_power_of_a_half_is_no_square_root():
    top, zero = el.jit(lambda x: (x[0] ** 0.5, x[1] ** 0.5), strict=True)(np.array([-np.inf, -0.0]))
    assert top == np.inf and not np.signbit(zero)


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")
@pytest.mark.parametrize("name", ["sin", "cos", "arcsin", "arccos", "arctan", "arccosh"])
def test_a_nan_in_one_part_of_a_complex_result_spares_the_other(name):
    parts, function = (0, 1, np.inf, -np.inf, np.nan), getattr(np, name)
    z = np.array([complex(x, y) for x in parts for y in parts])
    got, want = (abs(f(z).view(float)) for f in (el.jit(function), function))  # C leaves signs open
    np.testing.assert_allclose(got, want, 1e-14)


def test_an_entry_of_zeros_declares_that_a_file_counts_from_0(tmp_path):
    for lines, wanted in [("1 2 5.0\n", [[0, 5]]), ("0 0 0.0\n1 2 5.0\n", [[0, 0, 0], [0, 0, 5]])]:
        (tmp_path / "x.tns").write_text(lines)
        assert el.read_tensor(tmp_path / "x.tns", "dense").tolist() == wanted


def test_an_operators_algebra_decides_what_unstored_zeros_do():
    assert dense(el.jit(lambda S: np.minimum(S, 0))(csr([[3, 0, -2]]))).tolist() == [[0, 0, -2]]
    assert product(csr([[0, 2]]), np.array([np.nan, 1])).tolist() == [2]


def test_entries_in_one_cell_are_added_first_and_the_operand_is_left_alone():
    """SciPy's own `abs` and `max` add them up in the operand."""
    S = row_of([5, -2], [1, 1])
    absolute, largest = el.jit(lambda S: (abs(S), S.max()))(S)
    assert (absolute.data.tolist(), largest) == ([3], 3)
    assert (S.data.tolist(), S.indices.tolist()) == ([5, -2], [1, 1])


def test_a_stale_flag_is_not_trusted():
    S, add = row_of([1, 2], [0, 2]), el.jit(lambda S, T: S + T)
    assert S.has_sorted_indices and S.has_canonical_format
    for columns, wanted in [([0, 2], [11, 0, 2]), ([2, 0], [12, 0, 1])]:
        S.indices[:] = columns
        assert dense(add(S, row_of([10], [0]))).tolist() == [wanted]


def test_a_column_beyond_the_shape_is_refused():
    with pytest.raises(el.ArgumentError):
        product(row_of([1], [3]), np.ones(3))


def test_a_sparse_product_is_sorted_so_that_it_can_be_chained():
    """SciPy's has the columns in the order in which they were reached, last first."""
    C = product(csr([[1, 1]]), csr([[0, 0, 2], [3, 4, 0]]))
    assert (C.indices.tolist(), C.data.tolist()) == ([0, 1, 2], [3, 4, 2])
    assert dense(el.jit(lambda S, T: S * T)(C, row_of([1, 1], [0, 2]))).tolist() == [[3, 0, 2]]


def test_a_rebound_constant_is_noticed():
    scaled = el.jit(lambda x: x * K)
    for K in (2, 3, 2):
        assert scaled(np.ones(2)).tolist() == [K, K]


def _check_a_parallel_product():
    x = np.ones((300, 300))
    assert (product(x, x) == np.dot(x, x)).all()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kernel_takes_turns_with_blas_and_then_runs_in_a_forked_child():
    for _ in range(3):
        _check_a_parallel_product()
    child = multiprocessing.get_context("fork").Process(target=_check_a_parallel_product)
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0


def matrix_market(folder, kind, size, *entries):
    lines = [f"%%MatrixMarket matrix coordinate {kind}", size, *entries]
    (folder / "x.mtx").write_text("\n".join(lines))
    return el.read_tensor(folder / "x.mtx")


def test_numbers_in_a_file_are_read_whole(tmp_path):
    read = matrix_market(tmp_path, "real general", "1 2 2", "1 1 1.5D+02", "1 2 +2.5")
    assert read.data.tolist() == [150, 2.5]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["real general", "2 2 3", "1 1 1"], r"(?s)(?=.*\b3 entries).*\b1\b"),
        (["real general", "1 1 1", "1 1 2,5"], r"x\.mtx:3"),
        (["integer general", "1 1 1", "1 1 1e3"], r"x\.mtx:3"),
        (["real symmetric", "2 2 2", "2 1 7", "1 2 7"], r"x\.mtx:4"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(tmp_path, lines, message):
    with pytest.raises(el.ParseError, match=message):
        matrix_market(tmp_path, *lines)
