"""Promotion, reductions and einsum in depth, run by the interpreter and compared with NumPy."""

import itertools

import numpy as np
import pytest
from helpers.numpy_oracle import check_compiled, check_traced, ints, needs_numpy, special_values

import einloom as el
from einloom.ir import DTYPES

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("number", [True, 2, 2.5, 1 - 2j, np.float32(2), np.int16(2), np.uint64(2)])
def test_python_numbers_are_weak_and_numpy_scalars_are_not(dtype, number):
    x = ints(5, dtype=dtype)
    check_traced(lambda x: (x * number, number + x, x == number, np.where(x, x, number)), x)
    if not isinstance(number, bool | complex):
        check_traced(lambda x, n: (x * n, n + x, x == n, np.where(x, n, x)), x, number)


def test_a_limit_beyond_the_type_is_no_limit():
    needs_numpy("2.1.0", "refuses it")
    check_traced(lambda x: x.clip(0, 10**6), ints(9, dtype="int16"))


@pytest.mark.parametrize("ufunc", [np.equal, np.not_equal, np.less, np.greater_equal])
def test_integers_compare_exactly(ufunc):
    signed, unsigned = special_values("int64"), special_values("uint64")
    check_traced(lambda a, b: (ufunc(a[:, None], b), ufunc(b[:, None], a)), signed, unsigned)
    for x in (special_values("uint8"), signed, unsigned):
        check_traced(lambda x: [ufunc(x, n) for n in (-1, 300, 2**63, 2**70, -(2**70))], x)
        check_traced(ufunc, -1, x)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "float16", "float64", "complex64"])
def test_known_powers(dtype):
    if dtype == "bool":
        needs_numpy("2.3.0", "gives `x ** 2.0` the type of a square")
    x = ints(9, dtype=dtype)
    check_traced(lambda x: [x**n for n in (0, 1, 2, 3, 7, 0.5, 2.0, 1.5)], x, tolerance=16)
    check_traced(lambda x: (x + 5) ** -1.0 + (x + 5) ** -2.0 + 2.0**x, x, tolerance=8)


def test_a_product_follows_the_order_in_memory():
    x = np.random.default_rng(0).uniform(0.5, 1.7, (5, 6, 7))

    def products(x, y):
        return x.T.prod(), y.prod(), y.prod((0, 2)), (y * 2)[::-1].prod(), y.prod(where=y[0] > 1)

    check_compiled(products, x, x.T)


@pytest.mark.parametrize("stop", [1e-323, 0.7, np.array([1e-323, 0.7])])
def test_linspace_with_a_step_that_underflows(stop):
    check_compiled(lambda stop: (np.linspace(0, stop, 11), np.linspace(0, 1e-323, 11)), stop)


def test_small_powers_are_multiplications():
    assert "**" not in str(el.jit(lambda x, n: x**3 + x**n + x**0.5).trace(ints(3), 2))


REDUCTIONS = ["sum", "prod", "max", "min", "mean", "var", "std", "any", "all", "argmax", "argmin"]


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16", "float32", "complex128"])
def test_reductions(name, dtype):
    x = ints(2, 3, 2, dtype=dtype)
    axes = [None, 0, -1] + ([] if name.startswith("arg") else [(0, 2), ()])
    for axis, keepdims in itertools.product(axes, (False, True)):
        options = {"axis": axis, "keepdims": keepdims}
        check_traced(lambda x, o=options: getattr(x, name)(**o), x, tolerance=4)
    check_traced(getattr(np, name), x, tolerance=4)


A, B, V, CUBE = ints(3, 4), ints(4, 5, seed=1), ints(4, seed=2), ints(2, 3, 4, dtype="int16")

CASES = [
    (lambda x: x.sum(0, dtype="float32", initial=5, where=x > 0), A),
    (lambda x: np.max(x, axis=1, initial=-1, where=x < 0), A),
    (lambda x: (x.mean(1, where=x != 1), x.var(0, ddof=1), np.std(x, where=x > -2)), A),
    (lambda x: (x.sum(1), x.prod(1, initial=3), x.max(0), x.all(), x.mean(1)), ints(3, 0)),
    (lambda x: (x.argmax(1), x.argmin(), x.max()), np.array([[1, np.nan, np.nan], [2, 2, 0]])),
    (lambda x: (np.add.reduce(x), np.maximum.reduce(x, 1), np.bitwise_xor.reduce(x, None)), CUBE),
    (lambda x: (np.count_nonzero(x, axis=1), np.trace(x), x.trace(1)), CUBE),
    (lambda x: [np.linalg.norm(x, p, 1) for p in (None, 0, 1, 2, 3, np.inf, -np.inf)], A),
    (lambda x: [np.linalg.norm(x, p) for p in (None, "fro", 1, -1, np.inf)], A),
    (lambda x: np.linalg.norm(x, axis=(0, 2), keepdims=True), CUBE),
    (lambda x: (x.clip(-1, 2), np.clip(x, None, 0.5), x.clip(min=x[0])), CUBE),
    (lambda x: (x.astype(bool), np.float32(x), x.astype("uint8"), np.asarray(x, complex)), CUBE),
    (lambda x: (np.round(x / 7, 2), x.round(), np.round(x * 17, -1), *divmod(x, 2)), CUBE),
    (lambda z: (z.real, z.imag, z.conj(), np.angle(z), z.real.imag), ints(4, dtype="complex64")),
    (lambda x: (-x, +x, abs(x), ~x, x << 2, 1 - x, 7 // x, x % 3, x & 1, x ^ x[0]), CUBE),
    (lambda x: (np.add(x, 1, dtype="float32"), np.subtract.outer(x[0, 0], x[1])), CUBE),
    (lambda x: (x.T, x.mT, x.transpose(1, 0, 2), np.swapaxes(x, 0, -1)), CUBE),
    (lambda x: (np.moveaxis(x, 0, -1), np.moveaxis(x, (0, 1), (2, 0)), np.flip(x, 1)), CUBE),
    (lambda x: (x[1], x[-1, :, None], x[..., ::-2], x[:, 5:], x[0, 1, 2], x[:, -9:9:2]), CUBE),
    (lambda x: (x[None, ..., None].squeeze(), np.expand_dims(x, (0, 2)), x[:1].squeeze(0)), CUBE),
    (lambda x: (x.reshape(4, -1), x.T.reshape(2, 2, 6), x.ravel(), x[:, 1:].flatten()), CUBE),
    (lambda x: (x.reshape((1, 6, 1, 4)), x.reshape(3, 8, order="F"), x[:0].reshape(4, 0)), CUBE),
    (lambda x: (x.diagonal(), x.diagonal(1, 1, 2), np.diagonal(x, -5)), CUBE),
    (lambda x: np.broadcast_to(x, (2, *x.shape)) * x.size * x.ndim * len(x), V),
    (lambda x: sum(row * n for n, row in enumerate(x)), A),
    (lambda x: (np.zeros_like(x), np.ones(x.shape, "int8"), np.full((2, 4), x[0])), A),
    (lambda x: (np.eye(3, 4, 1) * x, np.identity(2), np.full_like(x, 2.5, int), np.zeros(())), A),
    (lambda x: (x * np.arange(4), np.arange(9, 2, -3, dtype="float32"), np.arange(3, 1)), A),
    (lambda x: (x * [1, 2, 3, 4], np.array([[x[0], 1], [2, x[3]]]), np.stack([x, -x], 1)), V),
    (lambda a, b, v: (a @ b, a @ v, v @ b, v @ v, a.dot(b), np.dot(2, v)), A, B, V),
    (lambda a, b: (a @ b, np.dot(a, b)), ints(2, 1, 3, 4, dtype="int8"), ints(5, 4, 2)),
    (lambda a, b: a @ b, ints(2, 3, dtype="bool"), ints(3, 2, dtype="bool")),
    (lambda a, b: a @ b, ints(2, 3, dtype="float16"), ints(3, 2, dtype="float16")),
    (lambda a, b: a @ b, ints(2, 0), ints(0, 2)),
    (lambda a, v: (np.outer(a, v), np.inner(a, v), np.tensordot(a, v, 0)), A, V),
    (lambda x, a: (np.tensordot(x, a), np.tensordot(x, a, ([2], [1]))), CUBE, A),
    (lambda a, b: np.vdot(a, b), ints(2, 2, dtype="complex64"), V),
    (lambda a, b: np.einsum(a, [0, 1], b, [1, 2], [2, 0]), A, B),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"line{case[0].__code__.co_firstlineno}")
def test_operations(case, exhaustive):
    check_traced(*case, tolerance=4)
    if exhaustive:
        check_compiled(*case, tolerance=8)


@pytest.mark.parametrize(
    "spec, shapes",
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("aB", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("ii->i", [(3, 3)]),
        ("iji->j", [(3, 2, 3)]),
        (" i j , j k , k -> i ", [(2, 3), (3, 4), (4,)]),
        ("...ij,...jk->...ik", [(2, 1, 2, 3), (4, 3, 2)]),
        ("i...,i", [(3, 2, 4), (3,)]),
        ("i...j->j...", [(2, 3, 4)]),
        (",i->i", [(), (3,)]),
        ("ij,ij->i", [(2, 1), (2, 4)]),
        ("i,j->", [(0,), (2,)]),
    ],
)
def test_einsum(spec, shapes):
    operands = [ints(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    check_traced(lambda *operands: np.einsum(spec, *operands), *operands)


@pytest.mark.parametrize(
    "spec, cause",
    [
        ("ij,jk->iz", "'z'"),
        ("ij,jk->ii", "'i'"),
        ("ij->i", "1 terms, for 2"),
        ("ijk,jk", r"'ijk' doesn't fit an operand of shape \(3, 4\)"),
        ("i.j,jk", "letters"),
        ("ij,ij", "3 against 4 for 'i'"),
        ("ii,jk", "two sizes"),
        ("...j,jk->k", "needs a '...'"),
    ],
)
def test_a_wrong_einsum_is_explained(spec, cause):
    with pytest.raises(el.ArgumentError, match=cause):
        el.einsum(spec, A, B)


def test_constants_are_folded_and_hidden():
    check_compiled(lambda x: x * np.hanning(4) + np.arange(0, 1, 0.25) * np.sqrt(2), V, tolerance=4)
