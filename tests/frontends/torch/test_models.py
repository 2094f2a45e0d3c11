import runpy
from functools import partial

import pytest
from helpers import ROOT
from helpers.torch_oracle import F, agrees, assert_same, compiled, nn, perturbed, randn, torch

EXAMPLE = ROOT / "examples/pretrained_models.py"


@torch.no_grad()
def test_one_more_compile_serves_every_other_size():
    block = runpy.run_path(str(EXAMPLE))["ResidualBlock"](3, 6)
    head = nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 5)
    model = perturbed(nn.Sequential(block, *head))
    fast = compiled(model)
    for number, shape in enumerate([(1, 3, 12, 9), (3, 3, 10, 9), (5, 3, 17, 9), (2, 3, 8, 9)]):
        with torch.compiler.set_stance("default" if number < 2 else "fail_on_recompile"):
            assert_same(fast(randn(*shape)), model(randn(*shape)))


@torch.no_grad()
def test_a_cache_of_keys_that_grows():
    def step(x, cache):
        position = torch.arange(cache.shape[2], cache.shape[2] + 1) / cache.shape[2] ** 0.5
        cache = torch.cat([cache, x + position], 2)
        return F.scaled_dot_product_attention(x, cache, cache), cache

    fast = compiled(step)
    got = want = randn(1, 2, 1, 8), randn(1, 2, 3, 8)
    for number in range(5):
        with torch.compiler.set_stance("default" if number < 2 else "fail_on_recompile"):
            got, want = fast(*got), step(*want)
        assert_same(got, want)


def test_sizes_that_are_worked_out_in_floating_point():
    def function(x):
        return F.interpolate(x, scale_factor=1.7), x[:1] / x.shape[-1] ** 0.5

    fast = compiled(function, dynamic=True)
    for x in (randn(2, 5, 3).mT, randn(3, 7, 2).mT):
        assert_same(fast(x), function(x))


def test_the_fused_encoder_layer_with_padding():
    layer = perturbed(nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, norm_first=True))
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    agrees(lambda x: layer(x, src_key_padding_mask=padding), randn(2, 5, 16))


def test_multi_head_attention_gives_its_weights():
    layer = perturbed(nn.MultiheadAttention(16, 4, batch_first=True))
    agrees(lambda x: layer(x, x, x), randn(2, 5, 16))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_recurrent_layers(kind):
    with torch._dynamo.config.patch(allow_rnn=True):
        agrees(perturbed(getattr(nn, kind)(3, 4, bidirectional=True)), randn(2, 2, 3))


@pytest.mark.parametrize("make", [nn.GRU, partial(nn.RNN, nonlinearity="relu", bias=False)])
def test_other_recurrent_layers_take_many_steps(make):
    layers = perturbed(make(3, 4, num_layers=2, batch_first=True))
    function = compiled(layers)
    with torch._dynamo.config.patch(allow_rnn=True), torch.no_grad():
        for steps in (500, 7):
            assert_same(function(x := randn(2, steps, 3)), layers(x))


def test_a_gru_has_gradients():
    layer, x = perturbed(nn.GRU(3, 4)), randn(2, 2, 3, requires_grad=True)
    with torch._dynamo.config.patch(allow_rnn=True):
        got, want = (torch.autograd.grad(f(x)[0].sum(), x) for f in (compiled(layer), layer))
    assert_same(got, want)


def test_an_lstm_among_other_layers_takes_any_number_of_steps():
    first, last = perturbed(nn.Linear(3, 8)), perturbed(nn.Linear(16, 2))
    layers = perturbed(nn.LSTM(8, 16, num_layers=2, batch_first=True))

    def model(x):
        y, (hidden, cell) = layers(first(x).relu())
        return last(y), y, hidden, cell

    function = compiled(model)
    with torch._dynamo.config.patch(allow_rnn=True), torch.no_grad():
        for shape in ((6, 40, 3), (6, 7, 3), (2, 9, 3)):
            assert_same(function(x := randn(*shape)), model(x))


def test_gradients_are_eager_modes():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            convolution = nn.Conv2d(2, 4, 3, 2, 1, groups=2)
            self.layers = nn.Sequential(convolution, nn.MaxPool2d(2, 1), nn.AvgPool2d(2, 1, 1))

        def forward(self, x):
            y = self.layers(F.pad(x, (2, 1, 0, 1), "replicate"))
            return F.scaled_dot_product_attention(y, y[:, :2], y[:, 2:], enable_gqa=True).tanh()

    def gradients(function):
        return torch.autograd.grad(function(x).square().sum(), [x, *model.parameters()])

    model, x = perturbed(Model()), randn(2, 2, 7, 6, requires_grad=True)
    assert_same(gradients(compiled(model)), gradients(model))


def test_a_bilinear_layer_and_its_gradients():
    def results(function):
        z = function(x, y)
        return z, torch.autograd.grad(z.square().sum(), [x, y, model.weight])

    model = perturbed(nn.Bilinear(3, 4, 5))
    x, y = (randn(2, size, requires_grad=True) for size in (3, 4))
    assert_same(results(compiled(model)), results(model))


def test_batch_norm_in_training_keeps_its_statistics():
    ours, theirs = (perturbed(nn.BatchNorm1d(3)).train() for _ in range(2))
    assert_same(compiled(ours)(randn(5, 3)), theirs(randn(5, 3)))
    assert_same(ours.state_dict(), theirs.state_dict())


@torch.no_grad()
def test_the_example_reports_its_difference_from_eager_mode(capsys):
    example = runpy.run_path(str(EXAMPLE))
    assert sum(weight.numel() for weight in example["resnet_18"]().parameters()) == 11_689_512
    torch.compiler.reset()
    example["compare"](nn.Sequential(nn.ReLU()), torch.tensor([-5.0, 3.0]))
    assert "difference is 0.0e+00, in values up to 3" in capsys.readouterr().out
