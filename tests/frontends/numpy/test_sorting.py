"""Sorts, partitions and order statistics against NumPy, by each of the ways that they compile."""

import numpy as np
import pytest
from helpers.numpy_oracle import assert_same

import einloom as el
from einloom.ir import DTYPES

pytestmark = pytest.mark.filterwarnings("ignore")

# Networks, the library's sort, and blocks with some left over.
SHAPES = [(0,), (1,), (3, 0), (0, 5), (7,), (70, 9), (37, 12), (5, 45), (3, 1030), (5003,)]


def data(shape, dtype="float64", seed=0):
    """With ties, both zeros, infinities and NaNs of both signs."""
    rng = np.random.default_rng([seed, *shape])
    x = np.where(rng.random(shape) < 0.5, rng.normal(0, 50, shape), rng.integers(-2, 3, shape))
    if np.dtype(dtype).kind != "f":
        return (x.astype(int) * (np.iinfo(np.int64).max // 999 | 1)).astype(dtype)
    odd = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0], shape)
    return np.where(rng.random(shape) < 0.04, odd, x).astype(dtype)


def jitted(function):
    return el.jit(function, strict=True)


def standalone(function):
    """With no library to call."""
    return lambda *args: el.build(el.jit(function).trace(*args))(*args)


def sorts(x):
    loose = np.argsort(x)
    return np.sort(x), x.argsort(kind="stable"), np.take_along_axis(x, loose, -1), np.sort(loose)


@pytest.mark.in_turn
@pytest.mark.parametrize("compiled", [jitted, standalone])
@pytest.mark.parametrize("shape", SHAPES)
def test_sorts(compiled, shape):
    assert_same(compiled(sorts)(data(shape)), sorts(data(shape)))


@pytest.mark.parametrize("dtype", [name for name in DTYPES if "complex" not in name])
def test_each_dtype(dtype):
    def function(short, long):
        return sorts(short), sorts(long), np.sort(long)[-3:], np.median(long), np.median(short, 1)

    args = data((20, 6), dtype), data((600,), dtype)
    assert_same(jitted(function)(*args), function(*args))


def test_a_stable_sort_keeps_the_order_of_zeros():
    x = np.tile([0.0, -0.0, 1, -0.0], (8, 2))
    for compiled in (jitted, standalone):
        got = compiled(lambda x: np.sort(x, stable=True))(x)
        assert_same(np.signbit(got), np.signbit(np.sort(x, stable=True)))


@pytest.mark.parametrize("shape", [(7,), (70, 9), (3, 1030), (5003,)])
@pytest.mark.parametrize("kth", [2, -1, [1, -3, 4]])
def test_partitions(shape, kth):
    x = data(shape)
    values, places = jitted(lambda x: (np.partition(x, kth), x.argpartition(kth)))(x)
    assert_same(np.sort(places), np.indices(shape)[-1])
    for got in (values, np.take_along_axis(x, places, -1)):
        assert_same(got[..., kth], np.sort(x)[..., kth])
        for k in np.atleast_1d(kth):
            assert_same(np.sort(got[..., :k]), np.sort(x)[..., :k])
        assert_same(np.sort(got), np.sort(x))


def test_a_rank_out_of_bounds():
    with pytest.raises(ValueError, match="out of bounds"):
        jitted(lambda x, k: np.partition(x, k))(np.ones(4), 4)


BANDS = [np.s_[:5], np.s_[:-9:-1], np.s_[400:403], -2]


@pytest.mark.parametrize("band", BANDS, ids=str)
def test_only_the_ranks_that_are_read_are_found(band):
    def function(x):
        loose = np.take_along_axis(x, np.argsort(x)[:, band].reshape(len(x), -1), 1)
        return np.sort(x)[:, band], loose, np.argsort(x, stable=True)[:, band]

    f = jitted(function)
    for length in (1030, 4099, 2000):
        assert_same(f(x := data((3, length))), function(x))
    assert "quicksort" not in str(el.jit(function).trace(data((3, 1030))))


def test_two_bands_of_one_order_make_a_permutation():
    def split(x):
        order = np.argsort(x)
        return order[:5], order[5:]

    assert sorted(np.concatenate(jitted(split)(np.zeros(500)))) == list(range(500))


@pytest.mark.parametrize(
    "order", [np.arange(50_000), np.arange(50_000)[::-1], np.zeros(50_000), np.arange(50_000) % 7]
)
def test_orders_that_a_plain_quicksort_is_slow_on(order):
    assert_same(standalone(np.sort)(x := order.astype(float)), np.sort(x))


def test_axes_and_sorting_in_place():
    def function(x, y):
        y[1:].sort(axis=0)
        return np.sort(x, 1), np.sort(x, None), np.argsort(x, 0, "stable"), np.lexsort(x[0]), y * 1

    x = data((5, 4, 40))
    assert_same(jitted(function)(x, x.copy()), function(x, x.copy()))


def statistics(x):
    return (
        np.median(x, -1),
        np.nanmedian(x, -1, keepdims=True),
        np.median(x),
        np.quantile(x, 0.3, -1),
        np.nanpercentile(x, [0, 12.5, 50, 100], axis=-1),
    )


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32"])
def test_statistics_as_sizes_change(dtype):
    f = jitted(statistics)
    for shape in [(70, 9), (1, 1), (6, 2), (37, 13), (3, 1030), (4, 1501)]:
        x = data(shape, dtype) // 4
        x[0] = np.nan_to_num(x[0], posinf=9, neginf=-9)
        assert_same(f(x), statistics(x), tolerance=2 * (dtype == "float32"))


@pytest.mark.parametrize("method", ["linear", "lower", "higher", "nearest", "midpoint"])
def test_methods_of_quantiles(method):
    def function(x, q):
        return np.quantile(x, q, (0, 2), method=method, keepdims=True)

    x = np.random.default_rng(0).normal(size=(5, 3, 21))
    for q in (np.linspace(0, 1, 7), np.linspace(0, 1, 101), 0.25):
        assert_same(jitted(function)(x, q), function(x, q))
    with pytest.raises(ValueError, match="range"):
        jitted(function)(x, 1.5)


def test_the_median_of_nothing():
    assert np.isnan(jitted(lambda x: np.median(x))(np.ones(0)))
    assert np.isnan(jitted(lambda x: np.nanmedian(x))(np.full(70, np.nan)))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "uint64"])
def test_integers_that_lie_close_together(dtype):
    steps = np.random.default_rng(0).integers(0, 50, (2, 3000))
    x = steps > 9 if dtype == "bool" else np.iinfo(dtype).max - steps.astype(dtype)
    f = jitted(sorts)
    for each in (x, ~x):
        assert_same(f(each), sorts(each))


def test_selection_fuses_with_its_producer():
    def nearest(X, Q):
        distances = (Q**2).sum(1)[:, None] - 2 * Q @ X.T + (X**2).sum(1)
        return np.sort(distances)[:, :4], Q.sum(1)

    f, rng = jitted(nearest), np.random.default_rng(0)
    for rows in (500, 1111):
        X, Q = rng.integers(-9, 9, (3000, 8)) * 1.0, rng.integers(-9, 9, (rows, 8)) * 1.0
        assert_same(f(X, Q), nearest(X, Q))
    assert "[1111, 3000]" not in str(el.jit(nearest).explain(X, Q))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64"])
def test_histograms_put_each_edge_in_its_bin(dtype):
    def function(x, edges):
        weighted = np.histogram(x, 7, (0.1, 30.7), weights=np.ones_like(x))
        return np.histogram(x, 100), weighted, np.histogram(x, edges)

    edges = np.r_[np.linspace(-3, 70, 101), np.linspace(0.1, 30.7, 8)].astype(dtype)
    x = np.r_[edges, np.nextafter(edges, 99), np.nextafter(edges, -99)].clip(-3, 70).astype(dtype)
    assert_same(jitted(function)(x, np.sort(edges)), function(x, np.sort(edges)))


def test_explain_names_the_library():
    assert "sort_quick_float64 of numpy" in str(el.jit(lambda x: np.sort(x)).explain(np.ones(99)))


def test_rows_that_lie_across_memory():
    def function(x):
        return np.median(abs(x), 0), np.sort(x, 0), np.sort(x * 2, 0)[-2:]

    x = np.random.default_rng(0).normal(size=(900, 1000))
    assert_same(jitted(function)(x), function(x))


def test_a_histogram_written_as_a_loop():
    def histogram(x):
        counts = np.zeros(50, np.int64)
        for value in x:
            counts[int((value + 1) / 2 * 49.5)] += 1
        return counts

    f, x = el.jit(histogram), np.random.default_rng(0).uniform(-1, 1, 300_000)
    assert_same(f(x), histogram(x))
    assert "(scatter)" in str(f.explain(x))
    x[-9] = 2
    with pytest.raises(IndexError):
        f(x)
