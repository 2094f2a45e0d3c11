"""`linalg.generic` and its relatives, against the same body run in plain Python loops."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.linalg_oracle import in_loops
from helpers.numpy_oracle import assert_same, dense, ints, sparse_ints

import einloom as el
from einloom import linalg


def check(extents, ins, outs, maps, body):
    """Every loop is labelled parallel, which is wrong for most of these and must not matter."""
    before = [dense(out).copy() for out in outs]
    got = linalg.generic(
        ins=ins, outs=outs, maps=maps, iterators=["parallel"] * len(extents), body=body
    )
    got = got if isinstance(got, tuple) else (got,)
    expected = in_loops(extents, ins, outs, maps, body)
    for result, wanted, out, old in zip(got, expected, outs, before, strict=True):
        assert sp.issparse(result) == sp.issparse(out)
        np.testing.assert_array_equal(dense(result), wanted, strict=True)
        np.testing.assert_array_equal(dense(out), old)
    return got


def both(i, j):
    return i, j


def row(i, j):
    return (i,)


MAPS = {
    "transposed": ((7, 5), lambda i, j: (j, i)),
    "broadcast": ((7,), lambda i, j: (j,)),
    "shifted and strided": ((6, 13), lambda i, j: (i + 1, 2 * j)),
    "summed": ((11,), lambda i, j: (i + j,)),
    "reversed": ((5, 7), lambda i, j: (4 - i, j)),
    "divided": ((3, 4), lambda i, j: (i // 2, (i + j) % 4)),
    "constant": ((3, 7), lambda i, j: (2, j)),
    "scalar": ((), lambda i, j: ()),
}


@pytest.mark.parametrize("shape,index", MAPS.values(), ids=MAPS)
def test_maps_of_inputs_and_outputs(shape, index):
    check((5, 7), [ints(*shape)], [ints(5, 7)], [index, both], lambda x, old: 2 * x - old)
    for body in (lambda x, old: old + x, lambda x, old: x - old, lambda x, old: x):
        check((5, 7), [ints(5, 7)], [ints(*shape, seed=1)], [both, index], body)


BODIES = {
    "add": (lambda x, t: t + x * x, "add"),
    "subtract": (lambda x, t: t - x, "add"),
    "chain": (lambda x, t: x + (t + 1) - 2 * x, "add"),
    "wider": (lambda x, t: t + np.float64(x), "add"),
    "guarded": (lambda x, t: np.where(x > 0, t + x, t), "add"),
    "maximum": (lambda x, t: np.maximum(t, x), "max"),
    "select": (lambda x, t: np.where(x < t, x, t), "min"),
    "fmax": (lambda x, t: np.fmax(t, x), "fmax"),
    "alternating": (lambda x, t: x - t, "fold"),
    "decaying": (lambda x, t: t * 0.5 + x, "fold"),
    "last": (lambda x, t: x, "fold"),
    "no item": (lambda x, t: -t, "fold"),
    "clamped": (lambda x, t: np.maximum(t + x, 0), "fold"),
    "forgetting": (lambda x, t: np.where(t > x, t, x), "fold"),
}


@pytest.mark.parametrize("body,reducer", BODIES.values(), ids=BODIES)
def test_bodies_mean_what_loops_do(body, reducer):
    x, start = ints(19, 13), ints(19)
    x[3, 4] = x[5, -1] = start[7] = np.nan
    check(x.shape, [x], [start], [both, row], body)
    check(x.shape, [x], [start[:13]], [both, lambda i, j: (j,)], body)
    check(x.shape, [sp.csc_array(sparse_ints(19, 13))], [start], [both, row], body)
    traced = el.jit(lambda x, t: linalg.reduce(ins=[x], outs=[t], dimensions=[1], body=body))
    (func,) = traced.trace(x, start).values()
    assert func.body.ops[-1].reducer.name == reducer


@pytest.mark.parametrize("shape", [(300, 400), (1, 70000), (40000, 2), (3, 0)])
def test_order_is_kept_in_large_folds(shape):
    x = ints(*shape, dtype="int32")
    got = linalg.reduce(
        ins=[x.T], outs=[np.int32(1)], dimensions=[0, 1], body=lambda x, t: t * 3 + x
    )
    expected = 1
    for item in x.T.ravel().tolist():
        expected = (expected * 3 + item) % 2**32
    assert int(got) % 2**32 == expected


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("wins", [np.greater, np.greater_equal, np.less, np.less_equal])
def test_argmax_keeps_the_bodys_ties_and_nans(dtype, wins):
    x, start = ints(9, 4, 21, dtype=dtype), ints(9, dtype=dtype) * 2
    if dtype == "float32":
        x[1], x[2, 0, 3], x[3], start[3:5] = np.nan, np.nan, -np.inf, [-np.inf, np.nan]
    places = np.arange(4 * 21, dtype="int32").reshape(4, 21)

    def body(x, place, best, at):
        return np.where(wins(x, best), x, best), np.where(wins(x, best), place, at)

    maps = [lambda *p: p, lambda *p: p[1:], lambda *p: p[:1], lambda *p: p[:1]]
    check(x.shape, [x, places], [start, np.full(9, -1, "int32")], maps, body)


def test_argmax_by_index_is_a_parallel_reduction():
    def body(x, best, at):
        return np.maximum(best, x), np.where(best >= x, at, linalg.index(1))

    @el.jit
    def argmax(x):
        outs = [np.full(len(x), -99, x.dtype), np.zeros(len(x), "int32")]
        return linalg.reduce(ins=[x], outs=outs, dimensions=[1], body=body)

    x = ints(6, 50, dtype="int32")
    assert_same(argmax(x), (x.max(1), x.argmax(1).astype("int32")))
    assert "argmax=" in str(argmax.trace(x))


def test_several_outputs():
    x, y = ints(4, 6), ints(4, 6, seed=1)
    maps = [both, both, row, lambda i, j: (j,), both]
    outs = [ints(4), ints(6), ints(4, 6)]
    check((4, 6), [x, y], outs, maps, lambda x, y, r, c, e: (r + x, np.minimum(c, y), x * y))
    check((4, 6), [x, y], outs, maps, lambda x, y, r, c, e: (r + x, c + r, r - c))
    check((4, 6), [x, y], outs[:1] * 2, [both, both, row, row], lambda x, y, a, b: (a + x * y,) * 2)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_sparse_operands(format):
    S, T = (sp.coo_array(sparse_ints(8, 9, seed=seed)).asformat(format) for seed in (0, 1))
    empty, a, b = sp.csr_array((8, 9), dtype=S.dtype), ints(8, 3), ints(3, 9)
    maps = [lambda i, j, k: (i, j), lambda i, j, k: (i, k), lambda i, j, k: (k, j)]
    for out in (ints(8, 9), T, empty):
        (got,) = check(
            (8, 9, 3), [S, a, b], [out], [*maps, maps[0]], lambda s, a, b, x: x + s * a * b
        )
    assert got.nnz == S.nnz
    (got,) = check((8, 9), [], [S], [both], lambda x: x * 2)
    assert got.nnz == S.nnz
    (got,) = check((8, 9), [S, T], [empty], [both] * 3, lambda s, t, _: s * t)
    assert got.nnz == S.multiply(T).nnz
    for body in (lambda x, t: np.maximum(t, x), lambda x, t: x - t):
        check((8, 9, 3), [a], [T], [maps[1], maps[0]], body)


def test_unstored_entries_annihilate():
    S = sp.csr_array(np.array([[0.0, 2.0]]))
    assert linalg.matvec(S, np.array([np.nan, 3.0]), outs=[np.ones(1)]) == [7.0]


def test_bodies_read_indices_and_captured_values():
    x, weights = ints(4, 6), ints(6, seed=1)

    @el.jit
    def weighted(x, scale):
        def body(value, total):
            j = linalg.index(1)
            return total + value * weights[j] * j * scale + weights.sum() * value

        return linalg.reduce(ins=[x], outs=[np.zeros(len(x), x.dtype)], dimensions=[1], body=body)

    assert_same(weighted(x, 2.0), (x * weights) @ np.arange(6) * 2 + x.sum(1) * weights.sum())


def test_sizes_may_change_between_calls():
    for size, taps in [(9, 3), (20, 4), (33, 2), (5, 5), (4, 0)]:
        maps = [lambda i, k: (i + k,), lambda i, k: (k,), lambda i, k: (i,)]
        ins, outs = [ints(size), ints(taps)], [ints(size - taps + 1)]
        check((size - taps + 1, taps), ins, outs, maps, lambda x, w, t: t + x * w)
    with pytest.raises(el.ArgumentError, match="leaves axis 0 of input 0"):
        check((7, 3), [ints(8), ints(3)], [ints(7)], maps, lambda x, w, t: t + x * w)


def test_map_broadcast_transpose_and_contract():
    x, y = ints(2, 3, 4), ints(2, 3, 4, seed=1)
    assert_same(linalg.map(ins=[x, y], outs=[x], body=np.maximum), np.maximum(x, y))
    assert_same(
        linalg.transpose(x, outs=[ints(4, 2, 3)], permutation=[2, 0, 1]), x.transpose(2, 0, 1)
    )
    assert_same(linalg.broadcast(x[:, 0], outs=[y], dimensions=[1]), x[:, [0, 0, 0]])
    maps = [lambda i, j, k, m: (k, i, m), lambda i, j, k, m: (k, j, m), lambda i, j, k, m: (i, j)]
    got = linalg.contract(x, y, outs=[ints(3, 3)], maps=maps)
    assert_same(got, ints(3, 3) + np.einsum("kim,kjm->ij", x, y))


FAULTS = {
    "sizes disagree": {"outs": [ints(5)]},
    "2 operands need 2 maps": {"maps": [both]},
    "has 1 dimensions, and its map gives 2": {"maps": [both, both]},
    "no operand bounds the loop d1": {"maps": [lambda i, j: (i, j + 1), row]},
    "leaves axis 0 of output 0": {"maps": [both, lambda i, j: (i - 1,)]},
    "is not affine": {"maps": [both, lambda i, j: (i * j,)]},
    "map 1 must take 2 loop variables": {"maps": [both, lambda i: (i,)]},
    "float": {"maps": [both, lambda i, j: (i * 0.5,)]},
    "positive integer": {"maps": [both, lambda i, j: (i // 0,)]},
    "iterators must be": {"iterators": ["parallel", "window"]},
    "function of 2 elements": {"body": lambda x: x},
    "2 values for 1 outputs": {"body": lambda x, t: (x, t)},
    "which float64 can't hold": {"body": lambda x, t: x * 1j},
    "must give scalars": {"body": lambda x, t: np.ones(3)},
    "in an op of 2 loops": {"body": lambda x, t: linalg.index(2)},
    "needs an output": {"outs": []},
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_explained(message):
    good = {"ins": [ints(3, 4)], "outs": [ints(3)], "maps": [both, row], "body": np.add}
    with pytest.raises(el.Error, match=message) as caught:
        linalg.generic(**good | {"iterators": ["parallel", "reduction"]} | FAULTS[message])
    assert caught.value.location.file == __file__


def test_a_body_may_choose():
    x, start, iterators = ints(3, 4), ints(3), ["parallel", "reduction"]
    operands = {"ins": [x], "outs": [start.copy()], "maps": [both, row], "iterators": iterators}
    got = linalg.generic(**operands, body=lambda x, t: x if x > t else t)
    np.testing.assert_array_equal(got, np.maximum(start, x.max(1)))


def test_index_needs_a_body():
    with pytest.raises(el.TraceError, match="inside the body"):
        linalg.index(0)
