import contextlib
import math

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.python_oracle import check_alike

import einloom as el
from einloom import ir
from einloom.frontends.numpy import constants
from einloom.ir.verify import verify


def numbers(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape)


def smoothed(u):
    return (np.roll(u, 1) + u + np.roll(u, -1)) / 3


def rebinding(steps, u):
    for _ in range(steps):
        u = smoothed(u)
    return u


def in_place(steps, u):
    for _ in range(steps):
        around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += 0.1 * (around - 4 * u[1:-1, 1:-1])
    return u


def swapping(steps, u, v):
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[2:] + u[:-2])
        u, v = v, u
    return u - 2 * v


def wave(steps, u):
    before = u
    for _ in range(steps):
        before, u = u, 2 * u - before + 0.1 * (smoothed(u) - u)
    return u, before


def rotating(steps, a, b, c):
    for _ in range(steps):
        a += 0.01 * b
        a, b, c = b, c, a
    return a


def timed(steps, x, dt):
    for t in range(1, steps + 1):
        x = x + np.sin(t * dt) / t
    return x


def clocked(steps, x, dt):
    t, rate = 0.0, 1.0
    for _ in range(steps):
        x = x + np.cos(t) * dt * rate
        t += dt
        rate *= 0.99
    return x, t


def recurrence(steps, x):
    y = np.zeros(steps)
    for i in range(1, steps):
        y[i] = 0.5 * y[i - 1] + x[i]
    return y


def history(steps, x, w):
    rows, h = np.empty((steps, 5)), np.zeros(5)
    for i in range(steps):
        row = x[i, :]
        rows[i] = h = np.tanh(w @ h + row)
    return rows, h


def over_rows(steps, x, w):
    h = np.zeros(5)
    for row in x[:steps]:
        h = np.tanh(w @ h + row)
    return h


def in_step(steps, x, y):
    total = 0.0
    for i, row in enumerate(x[:steps], 2):
        total = total * 0.5 + i * row
    for row, weight in zip(x[:steps], y[:steps], strict=True):
        row *= weight
    for _ in range(np.int32(steps)):
        total += y[0]
    return total


def backwards(steps, x):
    for i in reversed(range(steps)):
        x[i] += 0.5 * x[i + 1]
    for i in range(2 * steps, 0, -2):
        x[i] -= x[i - 2 : i].sum()


def nested(steps, a):
    for i in range(1, steps):
        for j in range(1, steps):
            a[i, j] += 0.3 * (a[i - 1, j] + a[i, j - 1])


def keeping_the_start(steps, u):
    u += 1
    start = u.copy()
    for _ in range(steps):
        u *= 0.9
        u += 0.01 * start
    return u - start, start


def in_containers(steps, x):
    state = {"x": x, "rest": [np.zeros_like(x)]}
    for _ in range(steps):
        state["rest"][0] = state["rest"][0] - 0.1 * state["x"]
        state = {**state, "x": state["x"] + 0.1 * state["rest"][0]}
    return state["x"]


def first_step_apart(steps, x):
    for t in range(steps):
        x = x * 2 if t == 0 else x + x.mean() / 50
    return x


def page_rank(steps, links):
    shares = links / 7
    rank = np.full(links.shape[0], 1 / links.shape[0])
    for _ in range(steps):
        rank = 0.15 / len(rank) + 0.85 * (shares.T @ rank)
    return rank


def conjugate_gradients(steps, links, b):
    x, r, p, size = np.zeros_like(b), b.copy(), b.copy(), b @ b
    for _ in range(steps):
        q = links.T @ (links @ p) + 0.01 * p
        x += size / (p @ q) * p
        r -= size / (p @ q) * q
        before, size = size, r @ r
        p = r + size / before * p
    return x


LINKS = sp.random_array((60, 60), density=0.1, format="csr", rng=0)
ROLLED = [
    (rebinding, numbers(300)),
    (in_place, numbers(20, 30)),
    (swapping, numbers(40), numbers(41)[1:]),
    (wave, numbers(300)),
    (rotating, numbers(9), numbers(10)[1:], numbers(11)[2:]),
    (timed, numbers(7), 0.25),
    (clocked, numbers(7), 0.25),
    (recurrence, numbers(99)),
    (history, numbers(99, 5), numbers(5, 5)),
    (over_rows, numbers(99, 5), numbers(5, 5)),
    (in_step, numbers(99, 5), numbers(99)),
    (backwards, numbers(199)),
    (nested, numbers(99, 99)),
    (keeping_the_start, numbers(8)),
    (in_containers, numbers(8)),
    (first_step_apart, numbers(8)),
    (page_rank, LINKS),
    (conjugate_gradients, LINKS, numbers(60)),
]


def breaking(steps, x):
    for t in range(steps):
        x = x + 1
        if t == 7:
            break
    return x


def returning_early(steps, x):
    for _ in range(steps):
        for _ in range(steps):
            x = x * 1.1
            break
    for _ in range(steps):
        return x + 1
    return x


def alternating(steps, x):
    for t in range(steps):
        x = x + 1 if t % 3 else x * 0.5
    return x


def counting(steps, x):
    count = 0
    for _ in range(steps):
        count += 1
        x = x + (count > 8)
    return x, count


def collecting(steps, x):
    seen = []
    for _ in range(steps):
        x = x * 0.9
        seen.append(x)
    return np.stack(seen), [x + j for _ in (0,) for j in range(steps)][-2]


def drawing(steps, x):
    factors = iter([1.0] * 9 + [2.0] * steps)
    for _ in range(steps):
        x = x * next(factors)
    return x


def generating(steps, x):
    def powers():
        for _ in range(steps):
            yield 1.1

    for factor in powers():
        x = x * factor
    return x


def remembering(steps, x):
    last = 0
    for t in range(steps):
        x = x + last * math.sqrt(2)
        last = t
    return x + t


def converting(steps, x):
    for t in range(steps):
        x = x + math.sqrt(t)
    return x


def growing(steps, x):
    for _ in range(steps):
        x = np.concatenate([x, x[-1:] + 1])
    return x


def triangular(steps, a):
    for i in range(steps):
        a[i, :i] += a[i, i]


def unseen_alias(steps, x):
    def advance(u, v):
        for _ in range(steps):
            u += 1
            u, v = v, u * 0.5

    y = x * 2
    advance(x, y)
    return y


def in_an_object(steps, x):
    class Clock:
        def __init__(self):
            self.ticks = 0

    clock = Clock()
    for _ in range(steps):
        clock.ticks += 1
        x = x + clock.ticks
    return x


def in_a_class(steps, x):
    class Clock:
        ticks = 0

    for _ in range(steps):
        Clock.ticks += 1
        x = x + Clock.ticks
    return x


def catching_everything(steps, x):
    for t in range(steps):
        with contextlib.suppress(BaseException):
            x = x + math.sqrt(t)
    return x


def selecting(steps, x):
    chosen = x[x > 0]
    for _ in range(steps):
        x = x + chosen.sum() / 9 - 0.2
        chosen = x[x > 0]
    return x


def sparse_state(steps, links):
    for _ in range(steps):
        links = links * 1.1
    return links.sum(0)


IRREGULAR = [
    *[
        (function, numbers(6))
        for function in (
            *(breaking, returning_early, alternating, counting, collecting, drawing),
            *(generating, remembering, converting, growing, unseen_alias, in_an_object),
            *(in_a_class, catching_everything, selecting),
        )
    ],
    (triangular, numbers(20, 20)),
    (sparse_state, LINKS),
]


def check(compiled, function, *args):
    ours, theirs = ([a.copy() if hasattr(a, "copy") else a for a in args] for _ in range(2))
    got, want = compiled(*ours), function(*theirs)
    results = zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]
    for a, b in [*results, *zip(ours, theirs, strict=True)]:
        if b is not None and not sp.issparse(b):
            np.testing.assert_allclose(a, b, rtol=1e-7, atol=1e-10, strict=True)


def count_ops(func):
    runs = [stmt.func for stmt in ir.statements(func.loops) if isinstance(stmt, ir.Nested)]
    return sum(len(run.body.ops) for run in runs)


@pytest.mark.parametrize("case", ROLLED, ids=lambda case: case[0].__name__)
def test_a_loop_that_repeats_is_compiled_once(case, exhaustive):
    function, *args = case
    compiled = el.jit(function)
    for steps in (0, 1, 10, 11, 12, 13) if exhaustive else (12, 13):
        check(compiled, function, steps, *args)
    short, long = (compiled.trace(steps, *args)["main"] for steps in (18, 90))
    verify(long)
    assert count_ops(short) == count_ops(long)


@pytest.mark.parametrize("case", IRREGULAR, ids=lambda case: case[0].__name__)
def test_any_other_loop_still_gives_the_answer(case):
    function, *args = case
    check(el.jit(function), function, 12, *args)


def test_steps_are_not_traced_one_by_one():
    def count(u):
        for _ in range(1_000_000):
            u = u + 1
        return u

    np.testing.assert_array_equal(el.jit(count, strict=True)(np.zeros(3)), np.full(3, 1e6))


def test_the_number_of_steps_is_left_to_the_call():
    @el.jit(strict=True)
    def count(x, steps):
        for _ in range(steps):
            x = x + 1
        return x

    assert [count(np.float64(0), steps) for steps in (10, 77, 1000)] == [10, 77, 1000]
    assert len(count._variants) == 1


def test_an_index_that_runs_past_the_end():
    compiled = el.jit(recurrence)
    compiled(20, numbers(20))
    with pytest.raises(el.BoundsError, match="out of bounds for axis 0, of size 20"):
        compiled(22, numbers(20))


@pytest.mark.parametrize("case", ROLLED[:4], ids=lambda case: case[0].__name__)
def test_a_step_copies_no_array(case):
    function, *args = case
    body = el.jit(function).lower(100, *args)["main"].loops
    (loop,) = (
        stmt for stmt in body if isinstance(stmt, ir.For) and stmt.var.name in ("trip", "step")
    )
    steps = tuple(stmt for stmt in loop.body if not ir.leaves_loop([stmt]))
    names = [stmt.name for stmt in ir.statements(steps) if isinstance(stmt, ir.Block)]
    assert not [name for name in names if name.startswith(("update", "copy"))]


def test_a_rolled_loop_in_each_form():
    module, want = el.jit(wave).trace(15, numbers(9)), wave(15, numbers(9))
    twins = el.parse(module.mlir(), "mlir"), el.parse(module.script(), "script")
    for run in (el.interpret(module), *map(el.build, twins)):
        np.testing.assert_allclose(run(15, numbers(9)), want)


def test_range_is_still_a_type():
    f = el.jit(lambda x: x + np.array(range(3)) * isinstance(range(20), range))
    np.testing.assert_array_equal(f(np.zeros(3)), [0, 1, 2])


@pytest.mark.parametrize("strict_fp", [False, True])
@pytest.mark.parametrize("n", [10, 37])
def test_a_reduction_over_a_slice_that_changes_starts_anew(n, strict_fp):
    def solve(L, b):
        y, top = np.zeros_like(b), b
        for i in range(len(b)):
            y[i] = (b[i] - L[i, :i] @ y[:i]) / L[i, i]
            top = L[:i].sum(0) + L[i:].max(0)
        return y, top

    args = np.tri(n), np.arange(n) ** 2.0
    np.testing.assert_array_equal(el.jit(solve, strict_fp=strict_fp)(*args), solve(*args))


def test_an_unrolled_loop_does_not_fold_a_constant_at_every_step(monkeypatch):
    def sieve(n):
        is_prime = np.ones(n, bool)
        for i in range(2, 40):
            if is_prime[i]:
                is_prime[i * i :: i] = False
        return is_prime

    folds, fold = [], constants.fold_ops
    monkeypatch.setattr(constants, "fold_ops", lambda *args: folds.append(1) or fold(*args))
    check_alike(sieve, (600,))
    assert len(folds) < 20
