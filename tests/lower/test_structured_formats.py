"""Diagonals, ELL, n:m, loose and batch levels, through every door and in every role."""

import pickle
import random
import re

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import mlir_tools
from helpers.c_callers import Caller, Made
from helpers.numpy_oracle import dense

import einloom as el
from einloom import storage

FORMATS = {
    "dia": "dia",
    "ell": "ell",
    "2:4": "2:4",
    "loose": el.Format(("dense", "loose_compressed")),
    "batch": el.Format(("batch", "compressed")),
}
each_format = pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)


def matrix(rows, columns, seed=0):
    """At most two positive entries in each four, and an empty row."""
    rng = np.random.default_rng(seed)
    ranks = rng.random((rows, -(-columns // 4), 4)).argsort(-1).reshape(rows, -1)[:, :columns]
    array = rng.integers(1, 5, (rows, columns)) * (ranks < 2) * (rng.random(ranks.shape) < 0.8)
    array[rows // 2] = 0
    return array.astype("float32")


A, B, X = matrix(7, 9), matrix(7, 9, 1), np.arange(45, dtype="float32").reshape(9, 5) % 7 - 3
PROGRAMS = {
    "products": lambda S, T, R, X: (S @ X[:, 0], X[:7, 0] @ S, np.maximum(S @ X, 0)),
    "alike": lambda S, T, R, X: (S + T, S * T, 2 * S.T),
    "unlike": lambda S, T, R, X: (S + R, S * R),
    "sparse product": lambda S, T, R, X: (S @ T.T,),
    "reductions": lambda S, T, R, X: (S.sum(), S.sum(0), S.max(1), S.argmax(1)),
    "slices": lambda S, T, R, X: (S[1:5, ::2], S[2], S[:, 8], S[4, 5]),
    "sampled": lambda S, T, R, X: (S * (X[:7] @ X.T),),
    "reshaped": lambda S, T, R, X: (S.reshape(9, 7),),
}


def assert_all_equal(got, want):
    for actual, expected in zip(got, want, strict=True):
        np.testing.assert_array_equal(dense(actual), expected)


def assert_same_arrays(got, want):
    assert got.format.tree == want.format.tree
    assert_all_equal(storage.view(got).arrays, storage.view(want).arrays)


def test_the_arrays_of_each_layout():
    a = np.array([[1.0, 0, 0, 2, 0, 3], [0, 0, 0, 0, 0, 0], [0, 4, 0, 0, 0, 0]])
    expected = {
        "dia": ([0, 4], [2, 3, 6, 8], np.diag([4, 1, 2, 3]) @ np.eye(6)[[1, 0, 3, 5]]),
        "ell": ([3, 3, 0, 1], [0, 3, 5, 0, 0, 0, 1, 0, 0], [1, 2, 3, 0, 0, 0, 4, 0, 0]),
        "2:4": (
            [0, 3, 128, 1, 128, 129, 128, 129, 128, 1, 128, 129],
            [1, 2, 0, 3, 0, 0, 0, 0, 0, 4, 0, 0],
        ),
        "loose": ([0, 3, 3, 3, 3, 4], [0, 3, 5, 1], [1, 2, 3, 4]),
    }
    for name, arrays in expected.items():
        tensor = el.convert(a, FORMATS[name])
        assert_all_equal(storage.view(tensor).arrays, map(np.ravel, arrays))
        assert tensor.nnz == (sp.dia_array(a).nnz if name == "dia" else 4)


@each_format
def test_conversions_lose_and_add_nothing(format, tmp_path):
    for shape in (7, 9), (9, 1), (1, 6), (12, 8), (0, 4), (3, 0):
        a = matrix(*shape) if all(shape) else np.zeros(shape, "float32")
        tensor = pickle.loads(pickle.dumps(el.convert(sp.coo_array(a), format)))
        el.write_tensor(tmp_path / "a.npz", tensor)
        assert_all_equal([tensor, tensor.to_scipy(), el.read_tensor(tmp_path / "a.npz")], [a] * 3)
        if format != "dia":
            assert_same_arrays(el.convert(tensor, "csr"), el.convert(a, "csr"))


@each_format
def test_as_operands(format, exhaustive):
    args = el.convert(A, format), el.convert(B, format), el.convert(B, "csc"), X
    names = (
        PROGRAMS if exhaustive else ["products", *random.Random(str(format)).sample([*PROGRAMS], 1)]
    )
    for name in names:
        function, want = el.jit(PROGRAMS[name], strict=True), PROGRAMS[name](A, B, B, X)
        for run in (
            function,
            el.interpret(function.trace(*args)),
            el.interpret(function.lower(*args)),
        ):
            got = run(*args)
            assert_all_equal(got if isinstance(got, tuple) else [got], want)


@each_format
def test_as_results(format):
    got = el.jit(lambda R: 2 * R, format=format, strict=True)(el.convert(A, "csc"))
    assert_same_arrays(got, el.convert(2 * A, format))
    np.full(len(got.values), np.nan, "float32")  # leaves litter for the next result's padding
    assert_same_arrays(el.jit(lambda S: -S * -2, strict=True)(got), el.convert(4 * A, format))


@pytest.mark.parametrize("format", ["ell", "2:4"])
def test_padding_is_never_read(format):
    tensor, x = el.convert(A, format), np.where(np.arange(9) % 4, 1, np.inf).astype("float32")
    tensor.values[tensor.values == 0] = np.nan
    product, count = el.jit(lambda S, x: (S @ x, el.stored(S).sum()), strict=True)(tensor, x)
    assert_all_equal([product, count], [sp.csr_array(A) @ x, np.count_nonzero(A)])


def test_a_structure_is_inherited_only_where_it_is_sure_to_fit():
    S = el.convert(A, "2:4")
    traced = el.jit(lambda S, T: (S * 2, S + T, S[:, 1:])).trace(S, S)["main"]
    assert [each.format.name for each in traced.results] == ["2:4", "csr", "csr"]


@pytest.mark.parametrize("shape", [(70, 3), (3, 70), (90, 101)])
def test_diagonals_of_any_shape_on_real_floats(shape):
    rng = np.random.default_rng(0)
    a = sp.dia_array((rng.random((5, shape[1])), [-60, -2, 0, 1, 50]), shape).toarray()
    x, y = rng.random(shape[1]), rng.random(shape[0])
    got = el.jit(lambda S, x, y: (S @ x, y @ S), strict=True)(el.convert(a, "dia"), x, y)
    for actual, expected in zip(got, (a @ x, y @ a), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-13)


def test_a_misfit_is_named():
    a = np.zeros((2, 3, 10))
    a[1, 2, [4, 5, 7]] = 1
    with pytest.raises(el.ArgumentError, match=r"at most 2 .* 4, but there are 3 at \[1, 2, 4:8\]"):
        el.convert(a, "2:4")
    with pytest.raises(el.ArgumentError, match=r"there are 3 at \[1, 2, 0:8\]"):
        el.convert(a, "1:8")
    with pytest.raises(el.ArgumentError, match=r"there are 3 at \[1, 2, 4:8\]"):
        el.jit(lambda a: a * 2, format="2:4")(a)


@pytest.mark.parametrize(
    ("levels", "fault"),
    [
        (("dense", "batch"), "before those of other kinds"),
        (("ell", "dense"), "be the last"),
        (("compressed", "2:4"), "only dense ones above"),
        (("dense", "5:4"), "0 < n <= m"),
        (("diagonal", "compressed"), "above a dense one"),
    ],
)
def test_misplaced_levels(levels, fault):
    with pytest.raises(el.ArgumentError, match=fault):
        el.Format(levels)


@each_format
def test_scripts(format):
    spelled = repr(format) if isinstance(format, str) else f"T.{format}"
    module = el.parse(
        f"""
@T.prim_func
def main(S: T.Buffer((7, 9), "float32", format={spelled}), x: T.Buffer((9,), "float32"),
         y: T.Buffer((7,), "float32")):
    for i, k in T.grid(7, 9):
        with T.block("y"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                y[vi] = 0.0
            y[vi] += S[vi, vk] * x[vk]
    for i, k in T.grid(7, 9):
        S[i, k] = S[i, k] * 2.0
""",
        "script",
    )
    for run in el.build(el.parse(module.script(), "script")), el.interpret(module):
        run(S := el.convert(A, format), X[:, 0].copy(), y := np.empty(7, "float32"))
        assert_all_equal([y, S], [A @ X[:, 0], 2 * A])
    S = el.convert(A, format)
    planned = el.parse(el.jit(lambda S, X: S @ X).lower(S, X).script(), "script")
    np.testing.assert_array_equal(el.interpret(planned)(S, X), A @ X)


@each_format
def test_mlir_out_and_in(format):
    a = matrix(5, 8)
    args, function = (el.convert(a, format), X[:8]), el.jit(lambda S, X: (S @ X, 2 * S))
    texts = [function.trace(*args).mlir(), function.lower(*args).mlir()]
    assert_all_equal(el.interpret(el.parse(texts[0], "mlir"))(*args), [a @ X[:8], 2 * a])
    assert ("structured[2, 4]" in texts[0]) == (format == "2:4")
    if mlir_tools.OPT:
        mlir_tools.verify(*texts)


def test_export_checks_what_it_is_given_and_makes_each_format(tmp_path):
    caller, results, faults = Caller(tmp_path), [], []
    for number, format in enumerate(FORMATS.values()):
        S, name = el.convert(A, format), f"twice{number}"
        text = (
            el.jit(lambda S: S * 2, format=format).lower(S).script()
        )  # whose parameters are not trusted
        caller.export(el.parse(text, "script"), name)
        caller.call(name, S, made := Made(S.format, S.dtype))
        results.append((made, el.convert(2 * A, format)))
        for place, value, meaning in ((-2, 100, "out of range"), (0, 100, "corrupt|nnz")):
            arrays = [*map(np.copy, storage.view(S).arrays)]
            arrays[place][1] = value
            spoilt = el.SparseTensor.from_arrays(S.shape, S.format, arrays)
            faults.append((name, caller.call(name, spoilt, Made(S.format, S.dtype)), meaning))
    caller.run()
    for made, want in results:
        assert_same_arrays(made.tensor, want)
    for name, call, meaning in faults:
        assert call.status and re.search(meaning, caller.meaning(name, call))


def test_tuning_offers_the_structures_that_a_matrix_has():
    from einloom.tuning.format_choices import label, listed

    band = sp.diags_array([1.0, 2, 3], offsets=[-9, 0, 1], shape=(64, 64)).tocsr()
    assert {"dia", "ell"} <= {*map(label, listed("auto", band))}
    assert "2:4" in map(label, listed("auto", sp.csr_array(matrix(16, 32))))
    scattered = sp.vstack([sp.random_array((63, 999), density=0.001, rng=0), np.ones((1, 999))])
    assert not {"dia", "ell", "2:4"} & {*map(label, listed("auto", scattered))}


@pytest.mark.parametrize(
    ("format", "columns", "dtype"),
    [
        ("2:4", 203, "float32"),
        ("2:4", 64, "float64"),
        ("4:8", 130, "float32"),
    ],
)
def test_long_rows_by_a_vector_run_in_vectors(format, columns, dtype):
    a = matrix(9, columns).astype(dtype)
    a[:, -1], x = 0, np.r_[np.arange(columns - 1) % 11, np.inf].astype(dtype)
    S, product = el.convert(a, format), el.jit(lambda S, x: S @ x, strict=True)
    np.testing.assert_array_equal(product(S, x), sp.csr_array(a) @ x)
    assert re.search(
        r"fadd .*<\d+ x |fmuladd\.v", el.build(product.trace(S, x), target="haswell").source()
    )


def test_a_short_last_vector_picks_from_the_middle_of_an_array():
    a = matrix(9, 72).astype("float32")
    D = np.arange(2 * 72, dtype="float32").reshape(2, 72)
    got = el.jit(lambda S, D: S @ D[0], strict=True)(el.convert(a, "2:4"), D)
    np.testing.assert_array_equal(got, a @ D[0])


@pytest.mark.parametrize("format", ["dia", "ell", "2:4"])
def test_indexing_by_arrays_and_masks(format):
    def parts(S, rows, mask):
        return S[rows], S[:, mask].sum(0), S[rows, rows]

    a, rows, mask = matrix(9, 16), np.array([7, 0, 0, -2]), np.arange(16) % 3 > 0
    chosen, *others = el.jit(parts)(el.convert(a, format), rows, mask)
    np.testing.assert_equal((chosen.to_dense(), *others), parts(a, rows, mask))


def test_a_loose_union_ends_with_its_last_entry():
    a, b = (
        el.convert(np.array(x), el.Format(("compressed",))) for x in ([1, 0, 2, 0], [0, 0, 3, 4])
    )
    loose = el.Format(("loose_compressed",))
    total = el.jit(lambda a, b: a + b, format=loose, strict=True)(a, b)
    assert [each.tolist() for each in storage.view(total).arrays] == [[0, 3], [0, 2, 3], [1, 5, 4]]
