"""`exe.source("c")`, compiled by gcc, for modules from each door."""

import ctypes

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.gcc_oracle import call_c, compile_printed
from helpers.numpy_oracle import assert_same, ints, sparse_ints

import einloom as el
from einloom import ir

EDGES = [0, 1, -1, 2, -7, 31, 64, 127, -128, 2**31, 2**63 - 1, -(2**63)]
REALS = [0.0, -0.0, 1.0, -2.5, 0.3, 7.0, 6e-8, 3e-5, 65519.0, 65520.0, np.inf, -np.inf, np.nan]


def samples(type):
    return np.array(REALS if type.is_inexact else EDGES).astype(type.numpy)


def check_expressions(type, make):
    """On every pair of samples, against the interpreter."""
    with np.errstate(all="ignore"):
        grids = [grid.ravel().copy() for grid in np.meshgrid(samples(type), samples(type))]
    count, i = ir.as_index(grids[0].size), ir.Var("i")
    a, b = (ir.Tensor(name, type, (count,)) for name in ("int", "2 ä"))
    values = make(a[i], b[i])
    outs = [ir.Tensor("out", value.dtype, (count,)) for value in values]
    stores = tuple(ir.Store(out[i], value) for out, value in zip(outs, values, strict=True))
    loop = ir.For(i, ir.Range(ir.as_index(0), count), stores)
    func = ir.Func("each", (a, b), tuple(outs), (loop,), strict_fp=True)
    got = [np.zeros(grids[0].size, out.dtype.numpy) for out in outs]
    assert call_c(compile_printed(func).each, *grids, *got) == 0
    for value, mine, want in zip(values, got, el.interpret(func)(*grids), strict=True):
        if value.dtype.is_inexact:
            np.testing.assert_allclose(mine, want, rtol=1e-6, err_msg=str(value))
        else:
            np.testing.assert_array_equal(mine, want, err_msg=str(value))


@pytest.mark.parametrize("name", ["bool", "int8", "uint16", "int32", "uint64", "int64", "float32"])
def test_every_operation_and_cast(name):
    type = ir.dtype(name)

    def make(a, b):
        ops = [op for op in ir.SCALAR_OPS.values() if type.kind[0] in op.kinds and op.arity < 3]
        exponent = b if type.is_inexact or type is ir.BOOL else ir.prim("and", b, ir.const(7, type))
        values = [
            ir.prim(op.name, *(a, exponent if op.name == "pow" else b)[: op.arity])
            for op in ops
            if op.result != "complex"
        ]
        others = [t for t in ir.DTYPES.values() if t.kind != "complex"]
        casts = [ir.cast(a, t) for t in others if not (type.is_inexact and t.is_integer)]
        lazy = ir.if_then_else(ir.prim("lt", a, b), a, ir.const(1, type))
        bits = a if type is ir.BOOL else ir.bitcast(a, ir.dtype(f"uint{type.bits}"))
        return [*values, *casts, lazy, bits]

    check_expressions(type, make)


def test_halves_are_read():
    check_expressions(ir.FLOAT16, lambda a, b: [ir.cast(a, ir.FLOAT32), ir.cast(b, ir.BOOL)])


def printed(function, *args):
    return compile_printed(el.jit(function).trace(*args)).main_


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda a, b: np.maximum(a @ b.T, 0).sum(axis=0), "float32"),
        (lambda a, b: el.softmax(a @ b.T) @ b, "float64"),
        (lambda a, b: (a * b).argmax(axis=1), "int16"),
        (lambda a, b: a @ b.conj().T / (b[0, 0] + 9), "complex128"),
    ],
)
def test_structured_ops(function, dtype):
    a, b = ints(70, 9, dtype=dtype), ints(70, 9, dtype=dtype, seed=1)
    want = el.jit(function)(a, b)
    got = np.zeros_like(want)
    assert call_c(printed(function, a, b), a, b, got) == 0
    assert_same(got, want, tolerance=64)


def test_sparse_arguments_results_and_checks():
    S = sp.csr_array(sparse_ints(9, 9))
    square = printed(lambda S: S @ S, S)
    arrays = [S.indptr, S.indices.copy(), S.data]
    made = [
        (ctypes.POINTER(t)(), ctypes.c_int64()) for t in (*[ctypes.c_int32] * 2, ctypes.c_double)
    ]
    outs = [ctypes.byref(each) for pair in made for each in pair]
    lengths, shape = [np.int64(array.size) for array in arrays], np.zeros(2, "int64")
    args = [*map(np.int64, S.shape), *arrays, shape, *outs, *lengths]
    assert call_c(square, *args) == 0
    indptr, indices, data = (pointer[: length.value] for pointer, length in made)
    assert_same(sp.csr_array((data, indices, indptr), shape), S @ S)
    arrays[1][0] = 9
    assert call_c(square, *args) > 0


def test_a_scheduled_c_function_still_heeds_overlap():
    text = """void f(int n, int m, int *to, const int *from) {
      for (int i = 0; i < n; i++)
        for (int j = 0; j < m; j++) to[i * m + j] = from[i * m + j] + 1; }"""
    sch = el.Schedule(el.parse(text, "c"))
    sch.reorder(*sch.get_loops(sch.get_block("to"))[::-1])
    function, v = compile_printed(sch).f, np.zeros(24, "int32")
    call_c(function, 3, 4, v[1:], v)
    assert list(v[:13]) == list(range(13))
    call_c(function, 3, 4, v[12:], v)
    assert list(v[12:]) == list(range(1, 13))
