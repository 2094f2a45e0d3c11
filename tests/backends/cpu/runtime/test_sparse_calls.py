"""Sparse arguments and results, on their way to and from a kernel's flat arrays."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.flat_functions import tensor

import einloom as el
from einloom import ir
from einloom.driver import compile_function

M, N, ROW, COLUMN = map(ir.Var, "mnij")
CSR = ir.as_format("csr", 2).with_widths(32, 32)
S = tensor("S", M, N, format=CSR, trusted=False)
SQUARES = np.array([[0.0, 9, 0], [16, 0, 1]])


def disordered():
    """The square root of SQUARES, with a repeated entry and an unsorted row."""
    return sp.csr_array(([5.0, -2, 1, 4], np.int32([1, 1, 2, 0]), np.int32([0, 2, 4])))


def ordered():
    return sp.csr_array(np.sqrt(SQUARES))


def squares_of(source, out):
    """Squares each stored entry, and adds up the rows if `out` has one dimension."""
    at, summed = (ROW, COLUMN), out.rank == 1
    return ir.Generic(
        "square",
        (ir.Axis(ROW, M), ir.Axis(COLUMN, N, "reduce" if summed else "spatial")),
        (ir.prim("mul", source[at], source[at]),),
        (ir.Output(out, at[: out.rank]),),
        ir.stored(source, at),
        ir.reducer("add", ir.FLOAT64) if summed else None,
    )


def compiled(params, results, *ops, updates=()):
    return compile_function(ir.Func("f", params, results, ir.Region(ops, updates)))


@pytest.fixture(scope="module")
def both():
    squared, sums = tensor("squared", M, N, format=CSR), tensor("sums", M)
    return compiled((S,), (squared, sums), squares_of(S, squared), squares_of(S, sums))


@pytest.mark.parametrize("make", [ordered, disordered])
def test_results_are_gathered_and_disorder_is_put_right_in_a_copy(both, make):
    matrix, out = make(), np.zeros(2)
    squared, sums = both.call(matrix, None, out)
    np.testing.assert_array_equal(squared.to_dense(), SQUARES)
    assert sums is out and out.tolist() == [9, 17] and squared.nnz == 3
    np.testing.assert_array_equal(matrix.data, make().data)
    np.testing.assert_array_equal(matrix.indices, make().indices)


def test_other_formats_are_refused_by_the_fast_path_and_converted_by_the_slow_one(both):
    for matrix in (ordered().tocsc(), disordered().tocoo(), el.convert(ordered(), "csr")):
        assert both.call(matrix) is NotImplemented
        np.testing.assert_array_equal(both(matrix)[0].to_dense(), SQUARES)


def test_a_trusting_kernel_only_ever_gets_a_checked_copy():
    trusted, sums = replace(S, trusted=True), tensor("sums", M)
    function, corrupt = compiled((trusted,), (sums,), squares_of(trusted, sums)), ordered()
    assert function.call(disordered()) is NotImplemented
    assert function(disordered()).tolist() == [9, 17]
    corrupt.indices[0] = 99
    with pytest.raises(el.ArgumentError):
        function(corrupt)


def test_an_out_may_overlap_the_values(both):
    matrix = ordered()
    assert both.call(matrix, None, matrix.data[1:]) is NotImplemented
    assert both(matrix, None, matrix.data[1:])[1].tolist() == [9, 17]


def test_mistakes(both):
    for args, message in [
        ((SQUARES,), "S must be a sparse array, not a ndarray"),
        ((ordered().astype("float32"),), "S must have dtype float64"),
        ((sp.coo_array(np.ones(3)),), "S must have 2 dimensions"),
        ((ordered(), ordered(), None), "squared is sparse, so it can't be given an out"),
    ]:
        with pytest.raises(el.ArgumentError, match=message):
            both(*args)


def with_strided_values():
    matrix = ordered()
    matrix.data = np.repeat(matrix.data, 2)[::2]
    return matrix


@pytest.fixture(scope="module")
def square_in_place():
    squared = tensor("squared", M, N, format=CSR)
    return compiled((S,), (), squares_of(S, squared), updates=((S, squared),))


@pytest.mark.parametrize(
    "make", [ordered, disordered, with_strided_values, lambda: ordered().tolil()]
)
def test_values_are_updated_in_place(square_in_place, make):
    matrix = make()
    square_in_place(matrix)
    np.testing.assert_array_equal(matrix.toarray(), SQUARES)


def test_a_sparse_tensor_is_updated_in_place(square_in_place):
    matrix = el.convert(ordered(), "csr")
    square_in_place(matrix)
    np.testing.assert_array_equal(matrix.to_dense(), SQUARES)


def test_a_retry_does_not_repeat_an_update():
    calls, more, sums = tensor("calls", 1), tensor("more", 1), tensor("sums", M)
    one_more = ir.prim("add", calls[ROW], ir.const(1, ir.FLOAT64))
    count = ir.Generic(
        "add", (ir.Axis(ROW, ir.as_index(1)),), (one_more,), (ir.Output(more, (ROW,)),)
    )
    function = compiled((calls, S), (sums,), count, squares_of(S, sums), updates=((calls, more),))
    counter = np.zeros(1)
    assert function.call(counter, disordered()).tolist() == [9, 17]
    assert counter == 1
