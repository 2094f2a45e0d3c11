"""The layers of `quantize_dynamic` against eager PyTorch."""

import gc
import weakref

import pytest
from helpers.torch_oracle import assert_same, compiled, nn, perturbed, randn, torch

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*deprecated"),
    pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="needs FBGEMM"),
]


def quantized(*layers, weight=None):
    tools = torch.ao.quantization
    config = tools.default_dynamic_qconfig
    config = config._replace(weight=weight) if weight else config
    return tools.quantize_dynamic(perturbed(nn.Sequential(*layers)), {nn.Linear: config})


@torch.no_grad()
def test_any_range_of_inputs():
    model, x = quantized(nn.Linear(37, 21, bias=False)), randn(3, 9, 37)
    fast = compiled(model)
    halves = torch.linspace(-63.5, 63.5, x.numel()).reshape(x.shape)  # its last code is 128
    for each in (
        x,
        x.abs(),
        -x.abs(),
        x * 0,
        x * 1e30,
        x * 1e-4,
        -x.abs() * 1e-4,
        x * 1e-40,
        halves,
    ):
        torch.testing.assert_close(fast(each), model(each), rtol=1e-6, atol=0)


@torch.no_grad()
def test_zero_points_for_each_channel_and_new_sizes():
    observer = torch.ao.quantization.PerChannelMinMaxObserver.with_args(dtype=torch.qint8)
    model = quantized(nn.Linear(18, 40), nn.ReLU(), nn.Linear(40, 5), weight=observer)
    fast = compiled(model, dynamic=True)
    for x in (randn(1, 18), randn(18, 7).T, randn(30, 18)):
        assert_same(fast(x), model(x), 1e-5)


@torch.no_grad()
def test_new_weights_are_seen_and_old_ones_freed():
    model, x = quantized(nn.Linear(8, 8)), randn(6, 8)
    fast = compiled(model)
    fast(x)
    model[0].bias().add_(1)
    assert_same(fast(x), model(x), 1e-5)
    model[0].bias().data = randn(8)
    assert_same(fast(x), model(x), 1e-5)
    old = weakref.ref(model[0]._packed_params._packed_params)
    model[0].set_weight_bias(torch.quantize_per_tensor(randn(8, 8), 0.05, 3, torch.qint8), None)
    assert_same(fast(x), model(x), 1e-5)
    gc.collect()
    assert old() is None


def test_what_is_left_to_pytorch():
    model, x, graphs = quantized(nn.Linear(8, 8), nn.Tanh()), randn(6, 8), []
    torch.compiler.reset()
    fast = torch.compile(model, backend="einloom")
    assert torch.equal(fast(x), model(x))  # too small to gain
    with pytest.raises(RuntimeError, match="number of rows"):
        fast(randn(6, 9))
    other = torch.compile(model, backend=lambda graph, _: graphs.append(graph.code) or graph)
    assert torch.equal(other(x), model(x))
    assert "einloom" not in "".join(graphs)
