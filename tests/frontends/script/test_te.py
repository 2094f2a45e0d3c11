import functools

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.numpy_oracle import ints, sparse_ints
from helpers.scripts import check, script

import einloom as el
from einloom import te, tvm


def floats(*shape):
    return ints(*shape, dtype="float32")


def module_of(*ops):
    return tvm.IRModule({"main": te.create_prim_func(list(ops))})


def test_it_gives_the_script_that_one_would_write():
    A, B = te.placeholder((4, 6), name="A"), te.placeholder((6, 5), "float32", "B")
    k = te.reduce_axis((0, 6), "k")
    Y = te.compute((4, 5), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="Y")
    C = te.compute(Y.shape, lambda *at: te.max(Y(*at), 0), name="C")
    func = te.create_prim_func([A, B, C]).with_attr({"global_symbol": "layer"})
    wanted = script(
        "A: f32[4, 6], B: f32[6, 5], C: f32[4, 5]",
        """
        T.func_attr({"tir.noalias": True})
        Y = T.alloc_buffer((4, 5))
        for i, j, k in T.grid(4, 5, 6):
            with T.block("Y"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    Y[vi, vj] = 0
                Y[vi, vj] += A[vi, vk] * B[vk, vj]
        for i, j in T.grid(4, 5):
            with T.block("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = T.max(Y[vi, vj], 0)
        """,
    )
    tvm.ir.assert_structural_equal(func, wanted["main"])
    assert func.symbol == "layer"


def test_symbolic_sizes_scalars_and_a_shared_axis():
    n, m, scale = te.var("n"), te.var("m"), te.var("scale", "float32")
    X, k = te.placeholder((n, m), name="X"), te.reduce_axis((0, m), "k")
    top = te.compute((n,), lambda i: te.max(X[i, k], axis=k))
    power = te.compute((n, m), lambda i, j: te.exp((X[i, j] - top[i]) * scale))
    total = te.compute((n,), lambda i: te.sum(power[i, k], k))
    Y = te.compute((n, m), lambda i, j: power[i, j] / total[i])
    x = floats(3, 21)
    wanted = np.exp(x / 2) / np.exp(x / 2).sum(1, keepdims=True)
    check(module_of(scale, X, Y), [0.5, x, np.empty_like(x)], [wanted], tolerance=8)


def test_padding_offsets_and_conditions():
    x, r = te.placeholder(9, name="x"), te.reduce_axis((-1, 2))
    padded = te.compute(11, lambda i: te.if_then_else(te.all(i >= 1, i < 10), x[i - 1], 0))
    y = te.compute(9, lambda i: te.sum(padded[i + r + 1], r, where=r != 0, init=x[i]))
    z, w = te.compute(9, lambda i: (y[i] * 2, y[i].astype("int32")))
    total = np.convolve(floats(9), np.ones(3, "f4"), "same")
    args = [floats(9), floats(9), np.empty(9, "i4")]
    check(module_of(x, z, w), args, [2 * total, total.astype("i4")])


def argmax(x, y):
    first = x[1] >= y[1]
    return tvm.tir.Select(first, x[0], y[0]), tvm.tir.Select(first, x[1], y[1])


def argmax_of_numbers(x, y):
    wins = y[1] > x[1]
    return tvm.tir.Select(wins, y[0], x[0]), tvm.tir.Select(wins, y[1], x[1])


def test_custom_reducers():
    X, k = te.placeholder((3, 40), name="X"), te.reduce_axis((0, 40), "k")
    best = te.comm_reducer(argmax_of_numbers, lambda a, b: (tvm.tir.const(-1, a), te.min_value(b)))
    larger = te.comm_reducer(lambda a, b: te.max(abs(a), abs(b)), lambda t: tvm.tir.const(0, t))
    halving = te.comm_reducer(lambda a, b: a / 2 + b, lambda t: tvm.tir.const(0, t))
    at, _ = te.compute(3, lambda i: best((k, X[i, k]), axis=k), name="best")
    size = te.compute(3, lambda i: larger(X[i, k], k), name="size")
    decayed = te.compute(3, lambda i: halving(X[i, k], k), name="decayed")
    module, x = module_of(X, at, size, decayed), floats(3, 40)
    wanted = [x.argmax(1), abs(x).max(1), (x @ 0.5 ** np.arange(40)[::-1]).astype("f4")]
    check(module, [x, np.empty(3, "i8"), floats(3), floats(3)], wanted, tolerance=8)

    sch = el.Schedule(module)
    parts = {
        b: sch.split(sch.get_loops(sch.get_block(b))[1], [None, 8]) for b in ("best", "decayed")
    }
    sch.rfactor(parts["best"][1], 0)
    with pytest.raises(el.ScheduleError):
        sch.rfactor(parts["decayed"][1], 0)
    check(sch.mod, [x, np.empty(3, "i8"), floats(3), floats(3)], wanted, tolerance=8)


def test_a_reducer_that_is_associative_only_on_small_numbers_keeps_its_order():
    X, k = te.placeholder((3, 300), "int32", name="X"), te.reduce_axis((0, 300), "k")
    capped = te.comm_reducer(lambda a, b: te.min(a + b, 100), lambda _: 0)
    total = te.compute(3, lambda i: capped(X[i, k], k))
    x = np.random.default_rng(0).integers(-60, 70, (3, 300), "int32")
    wanted = np.int32([functools.reduce(lambda a, b: min(a + b, 100), row, 0) for row in x])
    check(module_of(X, total), [x, np.empty(3, "int32")], [wanted])


def test_an_argmax_meets_a_nan_as_the_plain_loop_does():
    X, k = te.placeholder((3, 300), name="X"), te.reduce_axis((0, 300), "k")
    best = te.comm_reducer(argmax, lambda a, b: (tvm.tir.const(-1, a), te.min_value(b)))
    at, _ = te.compute(3, lambda i: best((k, X[i, k]), axis=k))
    x = np.random.default_rng(0).random((3, 300), "float32")
    x[:, 200] = np.nan  # it takes the lead, and loses it to the next item
    check(module_of(X, at), [x, np.empty(3, "i8")], [201 + x[:, 201:].argmax(1)])


@pytest.mark.parametrize("factor", [0, 1])
@pytest.mark.parametrize("combine", [argmax, argmax_of_numbers])
def test_an_argmax_is_regrouped_only_if_a_nan_cannot_tell(combine, factor):
    X, k = te.placeholder((30, 40), name="X"), te.reduce_axis((0, 40), "k")
    best = te.comm_reducer(combine, lambda a, b: (tvm.tir.const(-1, a), te.min_value(b)))
    at, _ = te.compute(30, lambda i: best((k, X[i, k]), axis=k), name="best")
    sch = el.Schedule(module_of(X, at))
    loop = sch.split(sch.get_loops(sch.get_block("best"))[1], [None, 8])[factor]
    sch.rfactor(loop, 0)
    x = np.random.default_rng(0).choice(np.float32([0, 1, 2, 3, np.nan]), (30, 40))
    if combine is argmax:
        with pytest.raises(el.ArgumentError, match="has met a NaN"):
            el.build(sch)(x, np.empty(30, "i8"))
        x = np.nan_to_num(x)
    check(sch.mod, [x, np.empty(30, "i8")], [np.nanargmax(x, 1)])


def test_a_sparse_placeholder():
    S, x = te.placeholder((6, 9), name="S", format="csr"), te.placeholder(9, name="x")
    k = te.reduce_axis((0, 9))
    y = te.compute(6, lambda i: te.sum(S[i, k] * x[k], k))
    s = sparse_ints(6, 9, dtype="float32")
    check(module_of(S, x, y), [sp.csr_array(s), floats(9), floats(6)], [s @ floats(9)])


def test_mistakes():
    x, k = te.placeholder(4, name="x"), te.reduce_axis((0, 4), "k")
    for call, message in [
        (lambda: te.compute(4, lambda i, j: x[i]), "as many indices"),
        (lambda: te.compute(4, lambda i: te.sum(x[k], k) + 1), "a compute of its own"),
        (lambda: te.compute(4, lambda i: te.sum(x[i], i)), "reduce_axis"),
        (lambda: te.compute(4, lambda i: x[i] if x[i] > 0 else 0), "use if_then_else"),
        (lambda: module_of(te.compute(4, lambda i: x[i])), "placeholder x is used"),
        (lambda: module_of(x, te.compute(4, lambda i: x[k])), "k has no value"),
        (lambda: el.build(module_of(x, te.compute(4, lambda i: x[i + 1]))), "out of range"),
    ]:
        with pytest.raises(el.Error, match=message):
            call()
