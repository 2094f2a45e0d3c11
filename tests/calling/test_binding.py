"""The forgiving path adapts what it can, and explains the rest."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.flat_functions import compiled, copy, fill, tensor

import einloom as el
from einloom import ir

M, N = ir.Var("m"), ir.Var("n")


def layouts():
    """Writeable 3 x 4 arrays with distinct elements."""
    packed = np.zeros((3, 4), [("tag", "int8"), ("value", "float64")])
    arrays = [
        np.empty((3, 4)),
        np.empty((4, 3)).T,
        np.empty((6, 12))[::-2, ::3],
        np.empty((3, 4), ">f8"),
        np.empty((3, 4)).view(np.recarray),
        packed["value"],
    ]
    for array in arrays:
        array[...] = np.arange(12).reshape(3, 4)
    return arrays


def declared_strides():
    s, t = ir.Var("s"), ir.Var("t")
    return [None, (1, M), (s, t), (s, 1), (1, t), (-20, 2)]


@pytest.mark.parametrize("choice", range(6))
def test_any_layout_serves_for_any_declared_one(choice):
    x, y = (tensor(name, M, N, strides=declared_strides()[choice]) for name in "xy")
    function = copy(x, y)
    for array in layouts():
        np.testing.assert_array_equal(function(array), array)
        for out in layouts():
            out[...] = -1
            assert function(array, out) is out
            np.testing.assert_array_equal(out, array)
    assert function(np.zeros((0, 4), ">f8")).shape == (0, 4)


def test_written_parameters_are_copied_back():
    x = tensor("x", M, N)
    double = compiled([x], [], fill(x, lambda i, j: ir.prim("add", x[i, j], x[i, j])))
    for array in layouts():
        assert double(array) == ()
        np.testing.assert_array_equal(array, 2 * np.arange(12).reshape(3, 4))
    with pytest.raises(el.ArgumentError, match="x is written, so it must be an array, not a list"):
        double([[1.0]])
    with pytest.raises(el.ArgumentError, match="read-only"):
        double(np.broadcast_to(1.0, (2, 2)))


def test_overlap_goes_through_a_temporary():
    x, y = tensor("x", N, N), tensor("y", N, N)
    nest = fill(y, lambda i, j: x[j, i])
    for transpose in (compiled([x], [y], nest), compiled([x, y], [], nest)):
        for shift in (0, 1, 8):
            memory = np.arange(20.0)
            source, out = memory[:9].reshape(3, 3), memory[shift : shift + 9].reshape(3, 3)
            want = source.T.copy()
            transpose(source, out)
            np.testing.assert_array_equal(out, want)


def test_python_numbers_are_converted_where_nothing_is_lost():
    as_float, as_byte = (copy(tensor("x", N, dtype=name)) for name in ("float32", "int8"))
    np.testing.assert_array_equal(as_float([1, 2]), np.float32([1, 2]), strict=True)
    np.testing.assert_array_equal(as_byte([1, 2]), np.int8([1, 2]), strict=True)
    for lossy in ([1.5], [300]):
        with pytest.raises(el.ArgumentError, match="x must have dtype int8"):
            as_byte(lossy)


@pytest.fixture(scope="module")
def shifted():
    n, k = ir.Var("n", high=8), ir.Var("k", ir.dtype("int8"), low=0)
    a, b, y = tensor("a", n), tensor("b", 2, n + 1), tensor("y", n)
    nest = fill(y, lambda i: ir.prim("add", a[i], ir.cast(k, ir.FLOAT64)))
    place = ir.Location("shift.py", 3)
    return compiled([a, b, k], [y], nest, requires=(ir.equal(n % 2, 0),), location=place)


A, B = np.zeros(4), np.zeros((2, 5))


def test_scalars_of_other_types(shifted):
    for k in (np.int64(1), np.array(1), True):
        np.testing.assert_array_equal(shifted(A, B, k), A + 1)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((A, B), r"f\(a, b, k\) takes 3 arguments, not 2"),
        ((A.astype("float32"), B, 1), "a must have dtype float64, not float32"),
        ((A.astype(object), B, 1), "dtype object is not supported"),
        ((None, B, 1), "not a NoneType"),
        ((B, B, 1), r"a must have 1 dimensions, but has shape \(2, 5\)"),
        ((A, B[:, 1:], 1), r"b must have shape \(2, 5\), not \(2, 4\); n = 4 is axis 0 of a"),
        ((A, sp.csr_array(B), 1), "b must be a dense array"),
        ((A, B, 1.5), "k must be a scalar of type int8, not 1.5"),
        ((A, B, A), "k must be a scalar"),
        ((A, B, 300), "k = 300 is out of range for int8"),
        ((A, B, -1), "k must be at least 0, not -1"),
        ((np.zeros(10), np.zeros((2, 11)), 1), "n must be at most 8, not 10"),
        ((A[1:], B[:, 1:], 1), "n % 2 == 0 must hold, but n = 3"),
        ((A, B, 1, np.zeros(5)), r"y must have shape \(4,\), not \(5,\)"),
        ((A, B, 1, np.broadcast_to(0.0, 4)), "y is written, but the array is read-only"),
    ],
)
def test_mistakes_are_explained(shifted, args, message):
    with pytest.raises(el.ArgumentError, match=message) as caught:
        shifted(*args)
    assert "shift.py:3" in str(caught.value)


def test_strides_that_cannot_hold_the_data():
    function = copy(tensor("x", 2, 3, strides=(0, 1)))
    np.testing.assert_array_equal(function(np.broadcast_to([1.0, 2, 3], (2, 3))), [[1, 2, 3]] * 2)
    with pytest.raises(el.ArgumentError, match=r"x must have strides \(0, 1\)"):
        function(np.eye(2, 3))


def test_a_list_takes_any_integer_type_that_holds_it():
    source = "int last(int n, const unsigned char *x) { return n ? x[n - 1] : 0; }"
    last = el.build(el.parse(source, "c"))
    assert (last(2, [1, 200]), last(0, [])) == (200, 0)
    for unfit in ([1, -2], [1, 300], [1.5, 2.0]):
        with pytest.raises(el.ArgumentError, match="must have dtype uint8"):
            last(2, unfit)
