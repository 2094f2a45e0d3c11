"""The work across layers, against the same ops compiled as they stand."""

import random
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
import pytest

import einloom as el
from einloom import ir
from einloom.backends.cpu.target import host
from einloom.driver import pipeline
from einloom.driver.callables import compile_staged
from einloom.ops import layers
from einloom.ops.programs import ProgramBuilder
from einloom.ops.values import Value


class Net(ProgramBuilder):
    """Weights and inputs are small whole numbers, so every order of a sum is exact."""

    def __init__(self, *shape, seed=0, strict_fp=False):
        source = ir.Tensor("x", ir.FLOAT32, tuple(map(ir.as_index, shape)))
        super().__init__([source], strict_fp)
        self.x, self.rng = Value.of(source), np.random.default_rng(seed)

    def numbers(self, *shape):
        return self.rng.integers(-2, 3, shape).astype("float32")

    def weight(self, *shape):
        return self.constant(self.numbers(*shape))

    def apply(self, name, *operands):
        return self.elementwise(name, partial(ir.prim, name), operands)

    def per_channel(self, x):
        return self.weight(x.shape[1].value, 1, 1)

    def clipped(self, x):
        low, high = (Value.filled(ir.const(bound, x.dtype)) for bound in (-3, 4))
        return self.apply("min", self.apply("max", x, low), high)

    def conv(self, x, outputs, size=3, stride=1, groups=1, dilation=1, pad=None):
        pad = size // 2 * dilation if pad is None else pad
        weights = self.weight(outputs, x.shape[1].value // groups, size, size)
        windows = [layers.SlidingWindow(size, stride, dilation, pad, pad)] * 2
        return layers.convolution(self, x, weights, windows)

    def normalised(self, x):
        scale = self.apply("mul", self.per_channel(x), self.per_channel(x))
        centred = self.apply("sub", x, self.per_channel(x))
        return self.apply("add", self.apply("mul", centred, scale), self.per_channel(x))

    def block(self, x, *args, **options):
        return self.clipped(self.normalised(self.conv(x, *args, **options)))

    def checked(self, results, *shapes):
        func = self.finish("main", results)
        fast, plain = el.build(func), el.build(func, auto=False)
        for shape in shapes or [[size.value for size in self.x.shape]]:
            x = self.numbers(*shape)
            got, want = (each(x) for each in (fast, plain))
            for a, b in zip(*[r if len(results) > 1 else [r] for r in (got, want)], strict=True):
                np.testing.assert_array_equal(a, b)
                assert a.strides == b.strides
        return func


def stages(func):
    return pipeline.staged(func, host())


def kernels(stage):
    return [stmt.kernel for stmt in stage.loops if isinstance(stmt, ir.Invoke)]


def random_network(seed):
    rng = random.Random(seed)
    net = Net(rng.choice([1, 2]), rng.choice([3, 8, 25]), *rng.sample(range(7, 13), 2), seed=seed)
    x, seen = net.x, []
    for _ in range(3):
        channels, size = x.shape[1].value, rng.choice([1, 2, 3, 3])
        groups = rng.choice([1, 1, *(g for g in (2, 5, channels) if channels % g == 0)])
        outputs = groups * rng.choice([1, 2]) if groups > 1 else rng.choice([1, 5, 24, 33])
        x = net.block(x, outputs, size, rng.choice([1, 1, 2]), groups, rng.choice([1, 1, 2]))
        if alike := [each for each in seen if each.shape == x.shape]:
            x = net.apply("add", x, alike[0])
        if rng.random() < 0.3:
            x = layers.pool(
                net, x, rng.choice(["max", "add"]), [layers.SlidingWindow(2, 1, 1, 1, 0)] * 2
            )
        seen.append(x)
    return net, [x, *rng.sample(seen, rng.choice([0, 1]))]


def test_random_networks(exhaustive):
    for seed in range(300 if exhaustive else 3):
        net, results = random_network(seed)
        net.checked(results)


def test_a_table_that_needs_no_weights_is_made_before_those_that_read_it():
    net = Net(1, 8, 4, 4)
    places = Value(ir.FLOAT32, (ir.as_index(4),), lambda at: ir.cast(at[0] + 1, ir.FLOAT32))
    x, steps = net.x, net.store(places, None)
    for _ in range(2):
        x = net.apply("mul", net.conv(x, 8), net.apply("add", steps, net.weight(4)))
    net.checked([x])


def test_equal_layers_compile_once_and_share_an_arena():
    def tower(depth):
        net = Net(1, 16, 8, 8)
        x = net.x
        for _ in range(depth):
            x = net.apply("add", net.block(x, 16), x)
        return stages(net.checked([x])).run

    short, tall = tower(4), tower(9)
    assert len(kernels(tall)) > len(kernels(short)) + 4
    assert len(set(map(id, kernels(tall)))) == len(set(map(id, kernels(short))))
    (arena,), (larger,) = (ir.allocated_tensors(run.loops) for run in (short, tall))
    assert arena.shape == larger.shape


def test_weights_that_are_arguments_still_share_layers():
    net = Net(1, 8, 6, 6)
    x = net.x
    for _ in range(12):
        x = net.block(x, 8)
    model = net.finish("main", [x])
    func, args = replace(model, constants=()), (net.numbers(1, 8, 6, 6), *model.constants)
    assert len(set(map(id, kernels(stages(func).run)))) <= 6
    np.testing.assert_array_equal(el.build(func)(*args), el.build(func, auto=False)(*args))


def test_a_call_reads_no_weight_that_was_packed_or_folded():
    net = Net(1, 8, 6, 6)
    func = net.checked([net.block(net.block(net.x, 16), 16, 1)])
    assert stages(func).kept == (3, 4, 8, 9)  # the means and the biases, which are used as they are


def test_padding_is_written_in_place():
    net = Net(1, 8, 6, 6)
    run = stages(
        net.checked([layers.folded(net, "add", net.conv(net.block(net.x, 16, 1), 16), [2])])
    )
    assert [kernel.name for kernel in kernels(run.run)].count("border") == 1


@pytest.mark.parametrize("strict_fp", [False, True])
def test_wide_convolutions_take_fewer_products_unless_strict(strict_fp):
    net = Net(1, 24, 9, 7, strict_fp=strict_fp)
    func = net.checked([net.conv(net.conv(net.x, 40), 24, pad=0)])
    transforms = any("products" in str(kernel) for kernel in kernels(stages(func).run))
    assert transforms is not strict_fp


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("batch", [1, ir.Var("batch", low=1, hint=2)])
def test_a_layer_is_one_nest_with_its_epilogue(batch, size):
    net = Net(batch, 16, 40, 40)
    func = net.finish("main", [layers.mean(net, net.block(net.x, 16, size), [2, 3])])
    (layer,) = (k for k in kernels(stages(func).run) if "weight_packed" in str(k))
    assert [type(stmt) for stmt in layer.loops] == [ir.For]


def test_a_nan_stays_within_its_windows():
    net = Net(1, 32, 9, 9)
    exe, x = el.build(net.finish("main", [net.conv(net.x, 32)])), net.numbers(1, 32, 9, 9)
    x[0, 5, 3, 8] = np.nan
    reached = np.zeros((1, 32, 9, 9), bool)
    reached[..., 2:5, 7:] = True
    np.testing.assert_array_equal(np.isnan(exe(x)), reached)


@pytest.mark.parametrize(
    "pixel,weight", [(np.inf, 1), (3e38, 2**-10), (2**-10, 3e38), (1, -np.inf)]
)
def test_fewer_products_are_finite_or_infinite_just_where_the_sums_are(pixel, weight):
    net = Net(2, 24, 7, 8)
    w, x = abs(net.numbers(24, 24, 3, 3)) + 1, abs(net.numbers(2, 24, 7, 8)) + 1
    w *= np.float32(min(abs(weight), 1))
    x *= np.float32(min(pixel, 1))
    w[3, 5, 1], x[1, 5, 2:5, 3] = weight, pixel
    y = layers.convolution(net, net.x, net.constant(w), [layers.SlidingWindow(3)] * 2)
    func = net.finish("main", [y])
    assert any("products" in str(kernel) for kernel in kernels(stages(func).run))
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), (3, 3), (2, 3))
    np.testing.assert_allclose(el.build(func)(x), np.einsum("ncijrs,ocrs->noij", windows, w), 1e-5)


@pytest.mark.parametrize("mean,scale", [(1e7, 0.1), (2.0**100, 2.0**40), (1, np.inf)])
def test_a_norm_after_a_layer_neither_cancels_nor_overflows(mean, scale):
    net = Net(1, 8, 4, 4)
    eye = net.constant(np.eye(8, dtype="float32")[..., None, None])
    y = layers.convolution(net, net.x, eye, [layers.SlidingWindow(1)] * 2)
    for name, number in ("sub", mean), ("mul", scale), ("add", 1):
        y = net.apply(name, y, net.constant(np.full((8, 1, 1), number, "float32")))
    mean, x = np.float32(mean), net.numbers(1, 8, 4, 4) + np.float32(mean)
    with np.errstate(invalid="ignore"):
        want = (x - mean) * np.float32(scale) + 1
    np.testing.assert_allclose(el.build(net.finish("main", [y]))(x), want, 1e-6)


def test_folding_keeps_an_inputs_digits_and_a_quotients_infinities():
    net = Net(1, 8, 4, 4)
    mean, tenth, zero = (net.constant(np.full((8, 1, 1), n, "float32")) for n in (1e7, 0.1, 0))
    centred = net.apply("add", net.apply("mul", net.apply("sub", net.x, mean), tenth), zero)
    shifted = net.apply("add", net.conv(net.x, 8, 1), tenth)
    quotient = net.apply("sub", net.apply("div", shifted, zero), tenth)
    exe, x = el.build(net.finish("main", [centred, quotient])), net.numbers(1, 8, 4, 4)
    np.testing.assert_allclose(exe(x + 1e7)[0], x / 10, rtol=1e-6)
    assert np.isinf(exe(x)[1]).all()


def test_sizes_that_only_a_call_knows():
    batch, height = ir.Var("batch", low=0, hint=2), ir.Var("height", low=1, hint=9)
    net = Net(batch, 24, height, 6)
    x = net.block(net.block(net.block(net.x, 32), 32, groups=32), 8, stride=2)
    net.checked([x], (2, 24, 9, 6), (1, 24, 1, 6), (0, 24, 4, 6), (3, 24, 30, 6))


def test_a_result_that_needs_only_weights_is_new_in_each_call():
    net = Net(1, 8, 4, 4)
    table = net.apply("add", net.weight(8, 1, 1), net.weight(8, 1, 1))
    exe = el.build(net.checked([net.apply("mul", net.conv(net.x, 8), table), table]))
    first = exe(x := net.numbers(1, 8, 4, 4))[1]
    expected = first.copy()
    first += 1
    np.testing.assert_array_equal(exe(x)[1], expected)


def test_deep_products_are_summed_in_blocks():
    net = Net(7, 9000)
    w = net.weight(40, 9000)
    sizes = {"m": net.x.shape[0], "n": w.shape[0], "k": w.shape[1]}
    y = net.contract("linear", [(net.x, "mk"), (w, "nk")], "mn", sizes, sparse=False)
    net.checked([net.apply("add", y, net.weight(40))])


def test_binding_again_takes_other_weights():
    net = Net(1, 8, 5, 5)
    func = net.finish("main", [net.block(net.x, 16)])
    staged, x = compile_staged(func), net.numbers(1, 8, 5, 5)
    others = tuple(net.numbers(*each.shape) for each in func.constants)
    first, second = staged.bind(func.constants), staged.bind(others)
    np.testing.assert_array_equal(second(x), el.interpret(replace(func, constants=others))(x))
    np.testing.assert_array_equal(first(x), el.build(func, auto=False)(x))


def test_an_argument_that_is_updated():
    net = Net(1, 8, 5, 5)
    func = net.finish("main", [net.block(net.x, 8), net.conv(net.x, 3)])
    body = ir.Region(func.body.ops, ((func.params[0], func.results[0]),))
    func = replace(func, results=func.results[1:], body=body)
    x = net.numbers(1, 8, 5, 5)
    twin = x.copy()
    np.testing.assert_array_equal(el.build(func)(x), el.build(func, auto=False)(twin))
    np.testing.assert_array_equal(x, twin)


def test_a_failure_inside_a_layer_ends_the_call():
    net = Net(1, 8, 2, 2)
    y, table = net.conv(net.x, 8, 1), net.weight(5)
    failure = ir.Failure(el.BoundsError, "no such entry", None)

    def entry(value):
        return table.at((ir.Checked(ir.cast(value, ir.INDEX), table.shape[0], failure),))

    exe = el.build(net.finish("main", [net.conv(net.elementwise("take", entry, [y]), 8, 1)]))
    assert exe(np.zeros((1, 8, 2, 2), "float32")).shape == (1, 8, 2, 2)
    with pytest.raises(el.BoundsError, match="no such entry"):
        exe(np.full((1, 8, 2, 2), 100, "float32"))


def _deep(step):
    """A function of many steps, and the matrices that it captures."""
    weights = list(np.random.default_rng(0).standard_normal((24, 32, 32)) / 6)

    def function(x):
        for a, b in pairwise(weights):
            x = np.tanh(step(a, b, x)) + 0.5
        return x

    return function, weights


def test_jit_is_cut_into_layers_and_sees_its_weights_change():
    function, weights = _deep(lambda a, _, x: x @ a)
    jitted, x, out = el.jit(function), np.ones((8, 32)), np.empty((8, 32))
    assert pipeline.staged(jitted.trace(x)["main"], host()) is not None
    np.testing.assert_allclose(jitted(x), function(x))
    weights[-2] *= -1
    assert jitted(x, out=out) is out
    np.testing.assert_allclose(out, function(x))


def test_products_that_the_planner_regroups_are_not_cut_apart():
    function, _ = _deep(lambda a, b, x: a @ b @ x)
    assert pipeline.staged(el.jit(function).trace(np.ones(32))["main"], host()) is None
