"""What can't be compiled runs in Python, with the rest compiled around it."""

import asyncio
import contextlib
import copy
import dataclasses
import functools
import logging
import os
import re
import runpy
import traceback
import warnings
from collections import Counter, OrderedDict, namedtuple
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
import scipy.stats
from helpers.numpy_oracle import dense, ints, sparse_ints

import einloom as el
from einloom.frontends.numpy import specialised, variant
from einloom.frontends.numpy.control.effort import TooDeep
from einloom.frontends.numpy.splitting import gains
from einloom.frontends.numpy.splitting.regions import CompiledRegion

pytestmark = pytest.mark.filterwarnings("ignore:einloom runs")

X = np.array([3.0, -1, 4, 1, -5, 9])
LOG = []
COUNT = 0


@pytest.fixture(autouse=True)
def small_regions(monkeypatch, request):
    """Tests use small arrays, on which most regions would be left to Python."""
    if "as_shipped" not in request.node.name:
        monkeypatch.setattr(gains, "region_gains", lambda *_: True)


def note(x):
    """A side effect, which gives its argument back."""
    LOG.append(copy.deepcopy(x))
    return x


def assert_alike(got, want):
    is_mistake = isinstance(want, Exception) and isinstance(got, el.Error)  # of both classes
    assert isinstance(got, type(want)) if is_mistake else type(got) is type(want)
    if isinstance(want, dict):
        got, want = [*got.items()], [*want.items()]
    if isinstance(want, list | tuple):
        for each, wanted in zip(got, want, strict=True):
            assert_alike(each, wanted)
    elif isinstance(want, np.ndarray | np.generic | float) or sp.issparse(want):
        np.testing.assert_array_equal(dense(got), dense(want), strict=True)
    elif isinstance(want, Exception):
        assert str(got) == str(want)
    elif hasattr(want, "__dict__"):
        assert_alike(vars(got), vars(want))
    else:
        assert got == want


def outcome(function, args):
    global COUNT
    LOG.clear()
    COUNT, args = 0, copy.deepcopy(args)
    try:
        result = function(*args)
        result = [*result] if hasattr(result, "send") else result
    except Exception as error:
        result = error, traceback.extract_tb(error.__traceback__)[-1].lineno
    return result, args, LOG.copy(), COUNT


def check(function, *calls):
    """Each call is made twice, as the first explores. Gives the jitted function."""
    jitted = el.jit(function)
    for args in [*(calls or [(X,)])] * 2:
        assert_alike(outcome(jitted, args), outcome(function, args))
    return jitted


def regions(jitted):
    found = (each for s in jitted._fallback.splitters.values() for each in s.decisions())
    return {each for each in found if isinstance(each, CompiledRegion)}


def order_of_evaluation(x):
    def bump():
        x[0] += 1
        return note(2.0)

    return (x * 2 + 1) * bump() + x * 3 - note(x + 1) * bump()


def rebinding_during_an_expression(x):
    y = x * 2

    def bump():
        nonlocal y
        y = y + 1
        return note(y)

    return y + bump() + y


def closures_see_later_values(x):
    scale = x * 2
    apply = note(1) and (lambda v: v * scale)
    first = apply(x)
    note(0)
    scale = scale + 1
    return first, apply(x) + 1


def writes_a_global(x):
    global COUNT
    for _ in range(3):
        x = x * 2 + COUNT
        COUNT += 1
    return x


def jumps(x):
    for i in range(8):
        x = x * 2 - 1
        if note(i) % 2:
            continue
        y = x + i
        if y.sum() > 400:
            break
        x = y - 3
    else:
        x = -x
    while note(x.sum()) > 9:
        x = np.floor(x / 2)
        if x[0] < 3:
            return x + 1
    return x - 1


def handlers(x):
    y = x * 2
    try:
        y = y + 1
        x += 1
        y = y * x[np.argmax(x) + 1 + np.arange(2)].sum()
        y = y + 100
    except IndexError:
        note(y)
    finally:
        z = y * 3
    with contextlib.suppress(ValueError):
        z = z + 1
        z = z + x[:2]
    return y, z


def returns_through_finally(x):
    try:
        y = x * 2
        return y + 1
    finally:
        note(y)


def unbound(x):
    if note(x[0]) > 0:
        y = x * 2
    z = x + 1
    return z * y


def mistake(x):
    x += 1
    note(x * 2)
    return x * 2 + x[:2]


def views(x):
    y = x * 2
    low, high, own = y[:4], y[2:].reshape(2, 2), x[::-2]
    note(0)
    low += 1
    note(high.T * 1)
    own *= 2
    high[0] = 7
    note(0)
    return y + x, low.sum(), np.shares_memory(own, x)


def aliases(x):
    y = z = x * 2
    items = same = [y, x + 1]
    note(0)
    y += 1
    items.append(z * 2)
    return z, same


def containers(x, log, table):
    y = x * 2
    log.append(y + 1)
    table["y"] = y * table["k"]
    table["k"] += 1
    counts = Counter(y.tolist())
    return OrderedDict(y=y * log[-1]), {*counts}, [v * 2 for v in table.values()]


def texts(x):
    y = x * 2
    return f"{y.sum():.1f} and {y}", str(y[0]), "%d" % y[1], repr(y + 1)  # noqa: UP031


def generator(x):
    for _ in range(3):
        x = x * 2 + 1
        yield x - 1


def deletes(x):
    y = x * 2
    z = note(y + 1) * 2
    del y
    return z + 1, sorted(locals()) if x is None else 0


def matches(x):
    match note(x.shape):
        case (n,):
            return x * n + 1
        case _:
            return x


def selects(x):
    y = x * 2
    kept = y[y > 0]
    return np.zeros(int(kept.sum())) + scipy.stats.rankdata(kept + 1).sum()


def stars(x, *rest, scale=2, **options):
    y = np.add(*[x * scale, x], **options)
    return note(y + len(rest)) * 2, (z := y + 1) * note(z)


def recursive(x, depth=3):
    y = note(x * 2 + 1)
    return y if depth == 0 else recursive(y, depth - 1) * 2 - x


@dataclasses.dataclass
class Base:
    total: object

    def step(self, x):
        self.total = self.total + x * 2
        return note(self.total) * 3 + 1


class Derived(Base):
    def step(self, x):
        return super().step(x + 1) * 2 + self.total


def methods(x):
    model = Derived(x * 0)
    return model.step(x) + model.step(x * 2), model


@pytest.mark.parametrize(
    "function",
    [
        order_of_evaluation,
        rebinding_during_an_expression,
        closures_see_later_values,
        writes_a_global,
        jumps,
        handlers,
        returns_through_finally,
        unbound,
        views,
        aliases,
        texts,
        generator,
        matches,
        selects,
        stars,
        recursive,
        methods,
        lambda x: note(x * 2 + 1) * x - 1,
    ],
    ids=lambda function: function.__name__,
)
def test_equals_the_plain_function(function):
    assert regions(check(function, (X,), (-X,), (X[::-1] * 9,)))


def test_containers_of_the_callers():
    assert regions(check(containers, (X, [], {"k": 2}), (X, [X], {"k": 3.0})))


def test_a_function_that_looks_at_its_own_frame():
    check(deletes)


def test_a_mistake_raises_numpys_error_after_the_same_effects():
    jitted = check(mistake, (X,), (X[:2],))
    assert regions(jitted)


def test_a_mistake_that_is_repeated_stops_being_traced(monkeypatch):
    jitted, traces = el.jit(lambda x: x + x[:2]), []
    monkeypatch.setattr(specialised, "check_limits", traces.append)
    counts = []
    for _ in range(20):
        with pytest.raises(ValueError, match="broadcast"):
            jitted(X)
        counts.append(len(traces))
    assert counts[0] and counts[-1] == counts[-5]


def test_a_mistake_leaves_later_calls_whole():
    jitted = check(lambda x, y: x * 2 + y, (X, X[:5]), (X, X))
    assert len(jitted._variants) == 1 and not jitted._fallback.splitters


def test_another_kind_of_call_still_compiles_whole():
    def f(x, verbose):
        return (note(x) if verbose else x) * 2

    jitted = check(f, (X, True), (X, False), (np.ma.array(X), False), (X.astype(object), False))
    assert len(jitted._variants) == 1


def test_reporting_happens_at_each_call_but_once_in_a_trace(capsys, caplog):
    log = logging.getLogger("model")

    def f(x):
        print("start")
        log.warning("running")
        return x * 2

    check(f)
    assert capsys.readouterr().out == "start\n" * 4 and len(caplog.records) == 4
    el.jit(f).trace(X)
    assert capsys.readouterr().out == "start\n" and len(caplog.records) == 5


STATE = {"scale": 2}
Point = namedtuple("Point", "x y")


class Scaled(Point):
    @property
    def length(self):
        return self.x * STATE["scale"]


class Lazy:
    def __getattr__(self, name):
        return note(STATE["scale"])


@dataclasses.dataclass(frozen=True)
class Gain:
    x: object

    def __add__(self, other):
        return Gain(self.x + other.x * STATE["scale"])

    @functools.cached_property
    def twice(self):
        return self.x * 2


LAZY = Lazy()


@functools.cache
def table(n):
    return np.zeros(n)


def counted(x):
    counted.calls = getattr(counted, "calls", 0) + 1
    return x * 2 + (counted.calls > 0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * float(os.environ["SCALE"]),
        lambda x: x * int(os.getenv("SCALE")),
        lambda x: Scaled(x, x).length,
        lambda x: x * LAZY.anything,
        lambda x: (Gain(x) + Gain(x)).x,
        lambda x: Gain(x).twice * STATE["scale"],
        lambda x: x * globals()["STATE"]["scale"],
        lambda x: x * eval("STATE['scale']"),
        lambda x: x * scipy.stats.norm.rvs(random_state=STATE["scale"]),
        lambda x: x * (table(6) is table(6)),
        lambda x: x * callable(LAZY) * isinstance(x.sum(), Iterable),
        counted,
    ],
)
def test_nothing_is_frozen(function, monkeypatch):
    jitted = el.jit(function)
    for scale in (2, 3, 4):
        monkeypatch.setitem(STATE, "scale", scale)
        monkeypatch.setenv("SCALE", str(scale))
        assert_alike(outcome(jitted, (X,)), outcome(function, (X,)))


def test_objects_made_inside_compile_whole():
    def f(x):
        model, total = Base(x), Gain(x) + Gain(np.ones(6))
        for _ in range(20):
            model.total = model.total + total.x
        return model.total

    assert_alike(el.jit(f, strict=True)(X), f(X))


def test_a_function_without_source_keeps_its_handlers():
    exec("def f(x):\n try: return x.tolist()\n except Exception: return 0", names := {})
    check(names["f"])


def test_the_same_array_under_two_names():
    def f(a, b):
        return a * 3 if a is b else a + b

    jitted = el.jit(f)
    for args in [(X, X + 1), (X, X), (X, X.copy()), (X, X)]:
        assert_alike(jitted(*args), f(*args))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x,
        lambda x: x.T,
        lambda x: x[1:, ::-2],
        lambda x: x[2],
        lambda x: x[x[:, 0].argmax()],
        lambda x: x.reshape(-1)[3:9].reshape(3, 2),
        lambda x: x[:, None, 1],
        lambda x: x.diagonal(),
        lambda x: x[:, ::2].reshape(-1),
        lambda x: np.broadcast_to(x[0], (2, 4)),
        lambda x: x[:0],
    ],
)
def test_a_returned_view_is_a_view(function):
    jitted = el.jit(function)
    for x in (ints(3, 4), ints(5, 4), ints(7, 4), ints(4, 3).T, ints(6, 8)[::-2, 1::2]):
        got, want = jitted(x), function(x)
        assert_alike(got, want)
        assert (got is x, got.flags.writeable) == (want is x, want.flags.writeable)
        assert np.shares_memory(got, x) == np.shares_memory(want, x)


def test_views_of_one_result_share_its_memory():
    def f(x):
        y = x * 2
        return y[:4], y, y[::-1]

    low, whole, backwards = el.jit(f, strict=True)(X)
    low[0] = 99
    assert whole[0] == backwards[-1] == 99


def test_an_array_that_a_branch_or_a_loop_chooses_is_itself():
    def f(x, y):
        z = x + 1
        larger = x if x.sum() > y.sum() else z
        while y.sum() < 9:
            y = abs(y) + 1
        return larger, y, z

    jitted = el.jit(f, strict=True)
    for x, y in [(X, X * 2), (X * 2, X), (X, -X)]:
        got, want = jitted(x, y), f(x, y)
        assert_alike(got, want)
        for a, b in [(got[0] is x, want[0] is x), (got[1] is y, want[1] is y)]:
            assert a == b
        assert (got[0] is got[2]) == (want[0] is want[2])


def test_overlapping_arguments_get_numpys_answer():
    def f(a, b):
        a += 1
        return a + b

    jitted, got, want = el.jit(f), X.copy(), X.copy()
    for _ in range(2):
        assert_alike(jitted(got[1:], got[:-1]), f(want[1:], want[:-1]))


@pytest.mark.parametrize("split", [False, True])
def test_the_callers_errstate(split):
    jitted = el.jit(lambda x: (note(0) if split else 0) + 1 / (x * 2))
    for _ in range(2):
        jitted(X)
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            jitted(X * 0)


@pytest.mark.parametrize("strict", [False, True])
def test_a_raise_finds_the_arguments_as_python_leaves_them(strict):
    def f(x):
        x += 1
        if x.sum() > 20:
            raise ValueError(f"{x.sum()} is too much")
        x *= 2

    jitted = el.jit(f, strict=strict)
    for x in (X, X + 9, X):
        assert_alike(outcome(jitted, (x,)), outcome(f, (x,)))
    assert len(jitted._variants) == 1


def test_later_calls_split_where_an_integer_overflowed():
    def f(x, n):
        x += 1
        power = 1
        for _ in range(n):
            power *= 3
        return power, x * 2 + 1

    jitted = check(f, (X, 100), (X, 101))
    assert regions(jitted) and not jitted._variants


def test_a_list_that_outgrows_its_memory():
    def f(x, n):
        items = []
        for i in range(n):
            items.append(x[0] * i)
        x += 1
        return np.array(items)

    assert len(check(f, (X, 200_000))._variants) == 1


@pytest.mark.parametrize("split", [False, True])
def test_what_keeps_compiling_is_left_to_python(split, monkeypatch):
    def f(x, name):
        return (note(x) if split else x) * 2 + len(name)

    made, compile_program = [], variant._compiled
    monkeypatch.setattr(variant, "_compiled", lambda p: made.append(p) or compile_program(p))
    check(f, *[(X, f"run {n}") for n in range(25)])
    assert len(made) <= 14


def test_a_branch_is_explored_once_it_is_reached():
    def f(x):
        if x[0] > 0:
            return note(x) * 2 + 1
        return x * 3 - 1

    jitted = check(f, (X,), (X,))
    (splitter,) = jitted._fallback.splitters.values()
    before = len(regions(jitted))
    assert splitter.main._explorations == 1
    for _ in range(2):
        assert_alike(jitted(-X), f(-X))
    assert len(regions(jitted)) == before + 1


def test_a_region_ends_before_a_write_that_a_view_would_see():
    def f(paths):
        for j in range(1, 4):
            prices = paths[:, j - 1]
            paths[:, j] = prices * 2 + note(j) * prices

    found = regions(check(f, (ints(5, 4),)))
    assert found and not any({"paths", "prices"} <= {*each.inputs} for each in found)


def test_costly_guards_are_not_worth_it_as_shipped():
    jitted = check(lambda table: sum(table.values()), (dict.fromkeys(range(400), 1.0),))
    assert not jitted._variants and not regions(jitted)


def test_a_small_region_stays_in_python_as_shipped():
    def f(x):
        return note(x * 2) * x * x + 1

    assert not regions(check(f)) and regions(check(f, (ints(100_000),)))


def test_recursion_through_the_decorator_is_as_deep_as_pythons():
    @el.jit
    def depth(n):
        return depth(n - 1) + 1 if n else 0

    assert [depth(700), depth(700)] == [700, 700]


def test_an_async_function():
    async def f(x):
        await asyncio.sleep(0)
        return x * 2

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*never awaited")
        assert_alike(asyncio.run(el.jit(f)(X)), X * 2)


def test_an_expression_too_deep_to_split(tmp_path):
    (path := tmp_path / "deep.py").write_text(f"def f(x): return x.tolist()[0]{' + 1' * 900}")
    check(runpy.run_path(str(path))["f"])


def test_a_long_loop_repays_a_backup_as_shipped():
    def f(x, n):
        assert x[0] == 0
        for i in range(1, n):
            x[i] = x[i - 1] + 1

    assert check(f, (np.zeros(200_000), 200_000))._variants


def test_threads_share_a_split_function():
    def f(x):
        return scipy.stats.rankdata(x * 2 + 1) * x + 1

    inputs = [ints(3 + n % 3) for n in range(24)]
    with ThreadPoolExecutor(4) as pool:
        assert_alike([*pool.map(el.jit(f), inputs)], [*map(f, inputs)])


@pytest.mark.parametrize("library", ["pandas", "xarray", "dask.array"])
def test_other_libraries_keep_their_classes(library):
    module = pytest.importorskip(library)
    make = getattr(module, {"pandas": "Series", "xarray": "DataArray"}.get(library, "from_array"))

    def f(labelled, x):
        return np.abs(labelled) * (x * 2 + 1)

    jitted = el.jit(f)
    for _ in range(2):
        got, want = jitted(make(X), X), f(make(X), X)
        assert type(got) is type(want)
        assert_alike(np.asarray(got), np.asarray(want))


def test_a_name_in_a_query_is_a_use():
    frame = pytest.importorskip("pandas").DataFrame({"a": X})

    def f(x):
        limit = (x * 2).mean()  # noqa: F841
        return len(frame.query("a > @limit"))

    assert regions(check(f))


def test_what_a_solver_calls_back_is_compiled():
    def fit(x):
        def line(t, slope, offset):
            return slope * t * x + offset

        return scipy.optimize.curve_fit(line, x, 3 * x * x + 1)[0]

    assert regions(check(fit))


def test_a_function_of_scipys_own_is_traced():
    assert regions(check(scipy.optimize.rosen))


SPARSE = [
    lambda S, x: S * 2,
    lambda S, x: S.T,
    lambda S, x: S.T * 2,
    lambda S, x: S + S,
    lambda S, x: S.T + S,
    lambda S, x: S @ S,
    lambda S, x: S.T @ S,
    lambda S, x: S.multiply(x),
    lambda S, x: S.multiply(S),
    lambda S, x: S / (abs(x) + 1),
    lambda S, x: S.tocoo(),
    lambda S, x: S.tocsc() > 1,
    lambda S, x: S.max(0),
    lambda S, x: S.reshape(2, 8),
    lambda S, x: abs(S).astype(int),
]


@pytest.mark.in_turn
@pytest.mark.parametrize("cls", [sp.csr_array, sp.csc_matrix, sp.coo_array])
@pytest.mark.parametrize("make", SPARSE)
def test_a_sparse_value_that_crosses_is_scipys(make, cls):
    check(lambda S, x: note(make(S, x)) is None, (cls(sparse_ints(4, 4)), ints(4, 4)))


def test_what_only_einloom_does_to_sparse_arrays_still_works():
    def f(S, x):
        y = np.exp2(S).sum(0)
        return S * (note(y) + x)

    S, x = sparse_ints(4, 4), ints(4)
    want = S * (np.exp2(S).sum(0) + x)
    for operand in (sp.csr_array(S), el.convert(S, "csr")):
        jitted = el.jit(f, format="csc")
        for _ in range(2):
            got = jitted(operand, x)
            assert sp.issparse(got) == sp.issparse(operand)
            assert "csc" in repr(got) or got.format == "csc"
            assert_alike(dense(got), want)


def test_a_sparse_tensor_keeps_its_clear_errors():
    T = el.convert(sparse_ints(4, 4), "csr")
    with pytest.raises(el.ArgumentError, match=r"\(4, 4\) and \(6,\)"):
        el.jit(lambda T, x: T @ note(x))(T, X)
    with pytest.raises(el.TraceError, match="unwrap"):
        el.jit(lambda T: np.unwrap(T))(T)


def test_out_takes_a_split_result():
    jitted, out = el.jit(lambda x: note(x * 2) + 1), np.empty(6)
    for x in (X, -X, X):
        assert jitted(x, out=out) is out
        assert_alike(out, x * 2 + 1)


def test_a_fault_of_ours_is_a_warning(monkeypatch):
    monkeypatch.setattr(el.driver, "compile_function", lambda func: [][0])
    with pytest.warns(RuntimeWarning, match="could not compile.*IndexError"):
        check(lambda x: x * 2)
    with pytest.raises(IndexError):
        el.jit(lambda x: x * 2, strict=True)(X)


def long_loop(x):
    y = x * 2 + 1
    for i in range(2000):
        LOG.append(i)
    return y


@pytest.mark.parametrize(
    "function, words", [(long_loop, "the loop at line"), (lambda x: LOG.append(x), "all of")]
)
def test_python_is_warned_of_once(function, words):
    with warnings.catch_warnings(record=True, action="always") as caught:
        check(function, (X,), (X.astype(int),))
    assert [words in str(each.message) for each in caught] == [True]


def test_explain_marks_each_line():
    def f(x):
        x += 1
        ranks = scipy.stats.rankdata(x * x + 1)
        note(ranks < 2)
        return ranks * 2 + x

    x, first = X.copy(), f.__code__.co_firstlineno
    explanation = el.jit(f).explain(x)
    assert_alike(x, X)
    assert [step.line - first for step in explanation.in_python] == [2, 3]
    assert "rankdata" in explanation.in_python[0].reason
    marks = re.findall(r"^  (\w+) +\d+  ", str(explanation), re.MULTILINE)
    assert marks[:4] == ["compiled", "mixed", "mixed", "compiled"]
    assert "ranks &lt; 2" in explanation._repr_html_()
    assert not el.jit(lambda x: x * 2).explain(X).in_python
    with pytest.raises(el.TraceError, match=f"test_steps.py:{first + 2} "):
        el.jit(f, strict=True).explain(x)


def halved(x):
    if len(x) == 1:
        return x * 2
    left, right = halved(x[::2]), halved(x[1::2])
    return np.concatenate([left + right, left - right])


def test_a_long_recursion_is_traced_once(monkeypatch):
    refusals, init = [], TooDeep.__init__
    monkeypatch.setattr(TooDeep, "__init__", lambda *args: refusals.append(1) or init(*args))
    x = np.arange(256.0)
    np.testing.assert_array_equal(el.jit(halved)(x), halved(x))
    assert len(refusals) == 1


def test_a_long_array_is_not_taken_apart_row_by_row():
    x = np.arange(200_000.0).reshape(-1, 2)
    with pytest.warns(RuntimeWarning, match="row by row"):
        np.testing.assert_array_equal(el.jit(lambda x: np.hstack(x))(x), x.ravel())


@pytest.mark.filterwarnings("error:einloom runs")
def test_a_loop_over_a_draw_compiles_without_it():
    def wander(x, rng):
        for kick in rng.normal(size=2000):
            x = x - 0.1 * x**3 + 0.1 * kick
        return x

    jitted, x = el.jit(wander), np.linspace(-1, 1, 8)
    np.testing.assert_allclose(
        jitted(x, np.random.default_rng(0)), wander(x, np.random.default_rng(0))
    )
    assert len(regions(jitted)) == 1


def test_numbas_prange_is_range():
    numba = pytest.importorskip("numba")
    prange = numba.prange

    def total(x):
        result = 0.0
        for i in numba.prange(len(x)):
            for j in prange(i):
                result += x[j]
        return result

    assert el.jit(total, strict=True)(np.arange(50.0)) == total(np.arange(50.0))
