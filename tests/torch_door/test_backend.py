import gc
import subprocess
import sys
import warnings
import weakref

import pytest
from torch_oracle import F, agrees, assert_same, compiled, nn, perturbed, randn, torch

import einloom as el
from einloom.driver.staged import Staged


@pytest.fixture
def binds(monkeypatch):
    """How many weights were given each time that some were packed."""
    counts, bind = [], Staged.bind
    monkeypatch.setattr(Staged, "bind", lambda s, w: counts.append(len(w)) or bind(s, w))
    return counts


def test_the_core_never_imports_pytorch():
    script = "import sys, einloom; einloom.jit; einloom.build; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@torch.no_grad()
def test_weights_are_packed_again_only_when_they_change(binds):
    model, x = perturbed(nn.Linear(40, 3)), randn(2, 40)
    fast = compiled(model)
    changes = [
        lambda: None,
        lambda: model.weight[1, 2].add_(1),
        lambda: model.weight.data.mul_(2),
        lambda: model.weight.data[0, 10].add_(1),
        lambda: setattr(model.weight, "data", randn(3, 40)),
        lambda: setattr(model, "bias", nn.Parameter(randn(3))),
    ]
    for number, change in enumerate(changes, 1):
        change()
        for _ in range(2):
            assert_same(fast(x), model(x))
        assert binds == [2] * number


@torch.no_grad()
def test_a_large_weight_that_is_overwritten_without_a_new_version():
    model, x = nn.Linear(64, 32, bias=False), randn(2, 64)
    fast = compiled(model)
    fast(x)
    model.weight.data.mul_(2)
    assert_same(fast(x), model(x))


@torch.no_grad()
def test_models_that_share_a_graph_keep_their_own_weights_and_can_die(binds):
    fast, x = compiled(lambda model, x: model(x)), randn(2, 4)
    models = [nn.Linear(4, 3), nn.Linear(4, 3)]
    for number in (0, 1, 0, 1):
        assert_same(fast(models[number], x), models[number](x))
    assert binds == [2, 2]
    memory = [weakref.ref(model.weight.untyped_storage()) for model in models]
    models.clear()
    gc.collect()
    assert [each() for each in memory] == [None, None]


@torch.inference_mode()
def test_weights_made_in_inference_mode_have_no_version_but_may_change():
    model, x = nn.Linear(40, 3), randn(2, 40)
    fast = compiled(model)
    fast(x)
    model.weight[0, 20] += 1
    assert_same(fast(x), model(x))


def test_results_have_eager_modes_strides():
    def function(image, gaps):
        return F.conv2d(image, image[:, :, :2, :2]).relu(), gaps.T + 1, (gaps * 2)[1:, ::2]

    image = randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    agrees(function, image, randn(6, 9)[::2, 1:], check_stride=True)


def test_writes_and_aliases_are_eager_modes():
    def function(x, y):
        x[0] += y[1]
        z = y * 2
        return y.T, z, z[1], y.clone()

    ours, theirs = ((randn(2, 3), -randn(2, 3)) for _ in range(2))
    got, want = compiled(function)(*ours), function(*theirs)
    for results in (got, want):
        for result in results:
            result.add_(1)
    assert_same((got, ours), (want, theirs))


def _with_a_gap(x):
    return torch.lgamma(torch.lgamma(x * x + 1).T + 3) * x.T


def test_a_missing_operator_runs_in_pytorch_with_one_warning():
    fast = compiled(_with_a_gap, strict=False)
    with pytest.warns(UserWarning, match=r"aten\.lgamma.*test_backend\.py") as caught:
        for rows in (2, 4):
            assert_same(fast(randn(rows, 3)), _with_a_gap(randn(rows, 3)))
    assert sum("einloom" in str(each.message) for each in caught) == 1


def test_strict_makes_a_missing_operator_an_error():
    with pytest.raises(el.TraceError, match=r"aten\.lgamma\n.*test_backend\.py"):
        compiled(_with_a_gap)(randn(2, 3))


def test_random_numbers_and_sizes_from_data_come_from_pytorch():
    def function(x):
        y = F.dropout(x + 1, 0.5) + torch.rand(x.shape)
        return y[y > 1].exp().sum() * y.max().item()

    def seeded(f):
        torch.manual_seed(1)
        return f(randn(4, 5))

    with warnings.catch_warnings(action="ignore"):
        assert_same(seeded(compiled(function, strict=False)), seeded(function))


@pytest.mark.parametrize(
    "settings,device,message",
    [
        ({}, "meta", "on the device 'meta'"),
        ({"options": {"strcit": True}}, "cpu", "no option 'strcit'"),
        ({"options": {"strict": "no"}}, "cpu", "True or False"),
        ({"mode": "max-autotune"}, "cpu", "no modes"),
    ],
)
def test_mistakes_are_einlooms_errors(settings, device, message):
    torch.compiler.reset()
    with pytest.raises(el.ArgumentError, match=message):
        torch.compile(lambda x: x + 1, backend="einloom", **settings)(torch.ones(2, device=device))


def test_inputs_can_still_grow():
    x = randn(3)
    compiled(torch.exp)(x)
    assert x.resize_(100).shape == (100,)


def test_a_gradient_that_is_zero_and_has_no_memory():
    x = randn(50, requires_grad=True)
    compiled(torch.sin)(x).sgn().sum().backward()
    assert not x.grad.any()


def test_forward_mode_gradients_are_never_dropped():
    forward, x = torch.autograd.forward_ad, randn(3)
    with forward.dual_level():
        dual = forward.make_dual(x, -x)
        with pytest.raises(el.TraceError, match="forward-mode"):
            compiled(torch.sin)(dual)
        with pytest.warns(UserWarning, match="forward-mode"):
            result = compiled(torch.sin, strict=False)(dual)
        assert_same(forward.unpack_dual(result).tangent, -x * x.cos())


def test_a_subclass_of_tensor():
    class Image(torch.Tensor):
        pass

    agrees(lambda x, y: x + y, randn(3).as_subclass(Image), randn(3).bfloat16().as_subclass(Image))
