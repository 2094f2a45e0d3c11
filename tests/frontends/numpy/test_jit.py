"""Calling a jitted function: arguments, results, `out=` and specialisation."""

import collections
import inspect
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.numpy_oracle import assert_same, check_compiled, ints

import einloom as el
from einloom import driver

Pair = collections.namedtuple("Pair", "low high")


@el.jit
def scaled(x, factor=2.0):
    """Scales x."""
    return x * factor


def plain(x):
    return x + 1


@pytest.fixture
def compiled(monkeypatch):
    """The Funcs that get compiled."""
    seen, compile_function = [], driver.compile_function
    monkeypatch.setattr(driver, "compile_function", lambda f: seen.append(f) or compile_function(f))
    return seen


def test_it_looks_like_its_function():
    assert (scaled.__name__, scaled.__doc__) == ("scaled", "Scales x.")
    assert str(inspect.signature(scaled)) == "(x, factor=2.0)"


def test_it_pickles():
    assert pickle.loads(pickle.dumps(scaled)) is scaled
    copy = pickle.loads(pickle.dumps(el.jit(plain, format="coo")))
    assert copy(np.array([-1.0, 2])).nnz == 1


def test_keywords_and_defaults():
    x = ints(3)
    for _ in range(2):
        assert_same(scaled(x), x * 2)
        assert_same(scaled(x, 3), x * 3)
        assert_same(scaled(factor=0.5, x=x), x * 0.5)
    with pytest.raises(TypeError, match="other"):
        scaled(x, other=1)


def test_containers_in_and_out():
    def f(p, bounds, mode):
        y = p["w"][0] + p["w"][1] if mode == "add" else p["w"][0]
        return {"y": y, "again": [y, None], "range": Pair(bounds.low, y.max()), "n": y.shape[0]}

    jitted, w = el.jit(f), [ints(3), ints(3, seed=1)]
    for mode, low in [("add", 1.5), ("add", 2.5), ("first", 2)]:
        got, want = (each({"w": w}, Pair(low, 9), mode) for each in (jitted, f))
        assert_same(got["y"], want["y"])
        assert got["again"][0] is got["y"] and got["again"][1] is None
        assert got["range"] == want["range"] and got["n"] == 3
        assert list(map(type, got["range"])) == list(map(type, want["range"]))


def test_scalars_and_zero_dimensional_arrays():
    got = el.jit(lambda x, z: (x.sum(), np.zeros(()), z * 2, np.sqrt(z.real)))(ints(3), 4 + 1j)
    assert list(map(type, got)) == [np.float64, np.ndarray, complex, np.float64]
    assert got[1:] == (0, 8 + 2j, 2)
    check_compiled(lambda a, b: a * b, np.array(2, "float32"), np.int8(3))


@pytest.mark.parametrize("length", [3, 40])
def test_lists_stay_lists_until_numpy_reads_them(length):
    jitted = el.jit(f := lambda x, c: (x * c, x * c[1] + len(c)))
    x = ints(length, dtype="float32")
    for numbers in (ints(length).tolist(), ints(length, seed=1).tolist()):
        assert_same(jitted(x, numbers), f(x, numbers))


def test_a_size_is_generalised_once_it_changes(compiled):
    f = el.jit(lambda x, y: (x[1:] @ y) / len(x))
    for rows in (20, 30, 40, 50, 20):
        x, y = ints(rows, 4), ints(4)
        assert_same(f(x, y), (x[1:] @ y) / rows)
    first, second = (func.params[0].shape for func in compiled)
    assert [bool(size.variables) for size in (*first, *second)] == [False, False, True, False]
    f(ints(5000, 4), ints(4))
    assert len(compiled) == 3


def test_symbolic_sizes_still_broadcast_and_clash():
    jitted = el.jit(
        f := lambda x, y: (x[:-1, None] + y[:5]).reshape(-1) * math.sqrt(len(y)), strict=True
    )
    for m, n in [(3, 3), (4, 4), (5, 5), (6, 6), (7, 4), (2, 9), (1, 1), (0, 3), (8, 9)]:
        assert_same(jitted(ints(m), ints(n)), f(ints(m), ints(n)))
    add = el.jit(np.add, strict=True)
    for m, n in [(3, 3), (4, 4), (5, 1)]:
        assert_same(add(ints(m), ints(n)), ints(m) + ints(n))
    with pytest.raises(el.ArgumentError, match=r"\(5,\) and \(6,\)"):
        add(ints(5), ints(6))


def test_sizes_can_be_computed_with_numpy():
    jitted = el.jit(f := lambda x: x.reshape(np.prod(x.shape)) / np.sqrt(x.shape[0]))
    for rows in (4, 9, 16):
        assert_same(jitted(ints(rows, 2)), f(ints(rows, 2)))


def test_python_numbers_are_run_time_values(compiled):
    jitted = el.jit(f := lambda x, a, n: x * (1 - a) / (n + 1) if a > 0 else x)
    x = ints(4, dtype="float32")
    for a, n in [(0.5, 1), (0.25, 3), (7.0, -5)]:
        assert_same(jitted(x, a, n), f(x, a, n))
    assert len(compiled) == 1
    for a, n in [(-1.0, 1), (math.nan, 1), (2, 1), (0.5, 2**63 - 1), (0.5, 2**80)]:
        assert_same(jitted(x, a, n), f(x, a, n))


def test_numbers_that_shape_the_program_are_pinned():
    jitted = el.jit(f := lambda x, axis, n, p: x.sum(axis)[:n] ** p + math.copysign(1, p))
    for args in [(0, 2, 2.0), (1, 2, 2.0), (1, 1, 2.0), (1, 1, 0.0), (1, 1, -0.0)]:
        assert_same(jitted(ints(3, 4), *args), f(ints(3, 4), *args))


def test_a_divisor_that_is_always_zero_raises():
    def divided(x):
        return float(x.sum()) / 0.0

    with pytest.raises(ZeroDivisionError):
        el.jit(divided, strict=True)(np.ones(3))


def test_python_arithmetic_keeps_its_errors():
    f = el.jit(lambda x, n: x + 100 // n, strict=True)
    assert_same(f(ints(3, dtype="int8"), 7), ints(3, dtype="int8") + 14)
    with pytest.raises(ZeroDivisionError):
        f(ints(3, dtype="int8"), 0)
    scaled(ints(3, dtype="int8"), 7)
    with pytest.raises(OverflowError, match="300 out of bounds for int8"):
        scaled(ints(3, dtype="int8"), 300)


def unaligned(x):
    moved = np.empty(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def field_of_records(x):
    records = np.zeros(x.shape, [("value", x.dtype), ("flag", "int8")])
    records["value"] = x
    return records["value"]


class Subclass(np.ndarray):
    pass


LAYOUTS = [
    np.copy,
    np.asfortranarray,
    lambda x: np.repeat(x, 2, 1)[:, ::2],
    lambda x: x[::-1].copy()[::-1],
    lambda x: x.astype(x.dtype.newbyteorder()),
    lambda x: x.copy().view(Subclass),
    unaligned,
    field_of_records,
]


def test_one_function_takes_every_layout():
    f, x, weights = el.jit(lambda x, w: x @ w, strict=True), ints(2, 3), np.array([1.0, 10, 100])
    for layout in LAYOUTS * 2:
        assert_same(f(layout(x), weights), x @ weights)
    assert_same(f(np.broadcast_to(x[0], (2, 3)), weights), x[[0, 0]] @ weights)


def test_a_result_lies_in_memory_as_numpys_does():
    x = ints(2, 3, 4).transpose(1, 2, 0)
    for f in (lambda x: x * 2 + x[0, 0], lambda x: x.T + 1, lambda x: x + x.copy()):
        assert el.jit(f)(x).strides == f(x).strides


@pytest.mark.parametrize("layout", LAYOUTS)
def test_out_takes_every_layout(layout):
    out = layout(np.zeros((2, 3)))
    for seed in range(2):
        assert scaled(ints(2, 3, seed=seed), out=out) is out
        np.testing.assert_array_equal(out, ints(2, 3, seed=seed) * 2)


def test_out_may_overlap_an_argument():
    x = np.arange(6.0)
    scaled(x[:-1], out=x[1:])
    assert_same(x, np.array([0.0, 0, 2, 4, 6, 8]))


def test_out_for_several_results_and_for_a_scalar():
    out = (np.empty(3), np.empty(()))
    got = el.jit(lambda x: (x + 1, x.sum()))(ints(3), out=out)
    assert got[0] is out[0] and got[1] is out[1]
    assert_same(out, (ints(3) + 1, ints(3).sum()))


def test_a_parameter_named_out_is_the_functions_own():
    out = np.zeros(3)
    assert el.jit(lambda x, out: np.add(x, out, out=out))(ints(3), out=out) is out
    assert_same(out, ints(3))


@pytest.mark.parametrize(
    "out, cause",
    [
        (np.empty(4), r"shape \(4,\)"),
        (np.empty(3, "float32"), "float32"),
        (np.broadcast_to(0.0, 3), "read-only"),
        ([0, 0, 0], "list"),
    ],
)
def test_a_wrong_out_is_refused(out, cause):
    scaled(ints(3))
    with pytest.raises(el.ArgumentError, match=cause):
        scaled(ints(3), out=out)


def test_threads_share_a_function():
    f = el.jit(lambda x: np.maximum(x, 0).sum())
    inputs = [ints(3 + n % 5, dtype=("float32", "int64")[n % 2]) for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(f, inputs)), [np.maximum(x, 0).sum() for x in inputs])


def test_trace_lower_and_explain():
    f, a = el.jit(lambda a: np.maximum(a @ a, 0)), ints(3, 3)
    for module in (f.trace(a), f.lower(a)):
        assert_same(el.interpret(module)(a), np.maximum(a @ a, 0))
    assert "matmul" in str(f.explain(a))


def test_einsum_compiles_once(compiled):
    a, out = ints(3, 5), np.empty(5)
    for _ in range(3):
        assert el.einsum("pq,pq->q", a, a, out=out) is out
    assert_same(out, (a * a).sum(0))
    assert len(compiled) == 1
    assert_same(el.einsum(a, [0, 1], [1]), a.sum(0))
    with pytest.raises(el.ArgumentError, match=r"test_jit\.py"):
        el.einsum("pq,pq->q", a, a.T)


@pytest.mark.parametrize(
    "call", [lambda: el.jit(3, strict=True), lambda: el.jit(plain, format="csv", strict=True)]
)
def test_jit_checks_its_own_arguments(call):
    with pytest.raises(el.ArgumentError):
        call()


def test_a_module_gives_each_result_though_two_are_one_array():
    def twice(x):
        total = x.sum(0)
        return total, total

    first, second = el.build(el.jit(twice).lower(np.eye(2)))(np.eye(2))
    assert first.tolist() == second.tolist() == [1, 1] and first is not second
