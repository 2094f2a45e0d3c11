"""Affine scatters that the planner turns into gathers, against `np.add.at`."""

import numpy as np
import pytest
from helpers.numpy_oracle import ints
from numpy.lib.stride_tricks import sliding_window_view

import einloom as el
from einloom import ir
from einloom.plan import plan, scatters
from einloom.plan.boxes import written_box
from einloom.plan.deferral import demands
from einloom.plan.program import Program, is_plain

I, K, C = ir.Var("i"), ir.Var("k"), ir.Var("c")  # noqa: E741
EXTENTS = {I: 7, K: 4, C: 2}


def scatter(index, value, has_start):
    """Into `out[c, index(i, k)]`, from `x[c, i]` and `w[k]`."""
    x, w, start, out = (
        ir.Tensor(name, ir.FLOAT64, tuple(map(ir.as_index, shape)))
        for name, shape in {"x": (2, 7), "w": (4,), "start": (2, 30), "out": (2, 30)}.items()
    )
    axes = tuple(ir.Axis(var, ir.as_index(extent)) for var, extent in EXTENTS.items())
    outs = (ir.Output(out, (C, index(I, K)), start if has_start else None),)
    item, add = ir.prim(value, x[C, I], w[K]), ir.reducer("add", ir.FLOAT64)
    op = ir.Generic("scatter", axes, (item,), outs, reducer=add)
    return ir.Func("main", (x, w, start), (out,), ir.Region((op,)))


@pytest.mark.parametrize("value", ["mul", "max"])
@pytest.mark.parametrize(
    "index",
    [
        lambda i, k: i + k,
        lambda i, k: i - 2 * k + 9,
        lambda i, k: 4 * k + i + 1,
        lambda i, k: 2 * i + k,
        lambda i, k: 3 * i + 2 * k + 1,
        lambda i, k: 20 - 2 * i + 3 * k,
    ],
)
@pytest.mark.parametrize("weight", [2, np.inf])
def test_windows(index, value, weight, monkeypatch):
    monkeypatch.setattr(scatters, "FEW_ELEMENTS", 0)
    func = scatter(index, value, has_start=weight == 2)
    x, w = abs(ints(2, 7, dtype="float64")) + 1, np.array([1, weight, 3, -4], float)
    start = ints(2, 30, dtype="float64") * (weight == 2)
    want, (i, k) = start.copy(), np.indices((7, 4))
    terms = (np.multiply if value == "mul" else np.maximum)(x[:, i], w[k])
    np.add.at(want, (slice(None), index(i, k)), terms)
    np.testing.assert_array_equal(el.interpret(plan(func).func)(x, w, start), want)
    assert is_gathered(func)


def is_gathered(func):
    """Whether any sum that still overlaps is only the direct form behind a guard."""
    program = scatters.gather_scatters(Program(func.body.ops, func.results, False))
    pairs = zip(program.ops, demands(program.ops, program.outputs), strict=True)
    sums = [op for op, demand in pairs if op.reducer and demand is ir.TRUE]
    return all(is_plain(op) or written_box(op, op.outs[0]) for op in sums)


@pytest.mark.parametrize("seed", range(40))
def test_gradients_through_random_windows(seed, monkeypatch):
    monkeypatch.setattr(scatters, "FEW_ELEMENTS", 0)
    rng = np.random.default_rng(seed)
    size, stride, gap = rng.integers(1, [[5], [5], [3]], (3, 2)).tolist()
    edges, is_reversed = rng.integers(0, 3, (2, 2)).tolist(), rng.random() < 0.3
    reach = [(n - 1) * step + 1 for n, step in zip(size, gap, strict=True)]
    x = ints(2, *(reach + rng.integers(0, 7, 2)), dtype="float64")

    def windows(x, fill=0):
        padded = np.pad(x, [(0, 0), *edges], constant_values=fill)
        view = sliding_window_view(padded[:, ::-1] if is_reversed else padded, reach, (1, 2))
        return view[:, :: stride[0], :: stride[1], :: gap[0], :: gap[1]]

    def f(x, w, g):
        return (g * np.einsum("cyxij,ocij->oyx", windows(x), w)).sum()

    places = windows(np.arange(x.size).reshape(x.shape), -1)
    w, g = ints(2, 2, *size, dtype="float64"), abs(ints(2, *places.shape[1:3], dtype="float64")) + 1
    w[0, 0, 0, -1] = np.inf if seed % 4 == 0 else 1
    want = np.zeros(x.size + 1)
    np.add.at(want, places, np.einsum("oyx,ocij->cyxij", g, w))
    func = el.grad(f).trace(x, w, g)["main"]
    got = el.interpret(plan(func).func)(x, w, g)
    np.testing.assert_array_equal(got, want[:-1].reshape(x.shape))


def test_the_gradient_of_a_stencil_is_one_pass():
    def f(u, g):
        return (g * (u[:-2, ::-1] + 2 * u[2:] - u[1:-1])).sum()

    u, g = np.zeros((150, 130)), ints(148, 130, dtype="float64")
    want = np.zeros_like(u)
    want[:-2, ::-1] += g
    want[2:] += 2 * g
    want[1:-1] -= g
    gradient = el.grad(f)
    np.testing.assert_array_equal(gradient(u, g), want)
    assert not any(nest.op.reducer for nest, _ in plan(gradient.trace(u, g)["main"]).steps)


@pytest.mark.parametrize(("gap", "sums"), [(0, 0), (2, 0), (-1, 1), (-3, 2)])
def test_slices_of_zeros_that_do_not_meet_are_put_side_by_side(gap, sums, monkeypatch):
    def placed(x, row):
        zeros = np.zeros((4, 20))
        zeros[1:, row * (5 + gap) :][:, :5] = x
        return zeros

    def total(x):
        return placed(x, 1) + (placed(x * 2, 2) + placed(x[::-1], 0))

    monkeypatch.setattr(scatters, "FEW_ELEMENTS", 0)
    x, jitted = ints(3, 5, dtype="float64"), el.jit(total)
    x[0, 0] = -0.0
    assert jitted(x).tobytes() == total(x).tobytes()
    (func,) = jitted.trace(x).values()
    ops = scatters.gather_scatters(Program(func.body.ops, func.results, False)).ops
    assert sum(op.name == "add" for op in ops) == sums


def test_a_weight_that_is_saved_before_its_guard_is_known(monkeypatch):
    def loss(X, Y, i):
        X = X.copy()
        X[i] = np.cos(np.einsum("yxij,ij->yx", sliding_window_view(Y, (3, 3)), X[:3, :3]))
        return np.sin(X).sum()

    rng = np.random.default_rng(0)
    arguments = rng.random((9, 9)), rng.random((11, 11)), rng.permutation(9)
    want = el.grad(loss, 1)(*arguments)
    monkeypatch.setattr(scatters, "FEW_ELEMENTS", 0)
    traced = el.jit(el.grad(loss, 1)).lower(*arguments)
    assert "finite" in traced.script()
    np.testing.assert_allclose(el.interpret(traced)(*arguments), want, atol=1e-12)
