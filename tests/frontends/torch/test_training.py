"""Dropout, bags of embeddings, optimisers and other writes, each without leaving the kernel."""

import copy
from math import inf, nan

import pytest
from helpers.torch_oracle import F, assert_same, compiled, nn, randn, torch

import einloom as el
from einloom.frontends.torch.kernel import GraphKernel
from einloom.frontends.torch.ops import attention
from einloom.plan.winograd import Transformed


@pytest.fixture
def kernels(monkeypatch):
    """The function of each kernel that has been compiled."""
    made, compile = [], GraphKernel.__init__

    def record(self, func, *args, **settings):
        made.append(func)
        compile(self, func, *args, **settings)

    monkeypatch.setattr(GraphKernel, "__init__", record)
    return made


@pytest.mark.parametrize("dynamic", [False, True])
def test_draws_are_eager_modes_and_cut_no_kernel(dynamic, kernels):
    def function(x):
        y = F.dropout(x.exp().permute(2, 0, 1), 0.3).sin()
        return F.dropout1d(y, 0.5) + torch.randn_like(y) * torch.rand(y.shape)

    def seeded(f):
        torch.manual_seed(1)
        y = f(x)
        return y, torch.autograd.grad(y, x, torch.ones_like(y)), torch.rand(())

    x = randn(4, 5, 6, requires_grad=True)
    assert_same(seeded(compiled(function, dynamic=dynamic)), seeded(function))
    assert len(kernels) == 2


@pytest.mark.parametrize(
    "shape,padding,layout",
    [((3, 50, 14, 15), 1, torch.contiguous_format), ((1, 48, 27, 26), (0, 1), torch.channels_last)],
)
def test_wide_convolutions_train_with_fewer_products(shape, padding, layout, monkeypatch):
    def step(f, x, weights, slope):
        leaves = [each.clone().requires_grad_() for each in (x, weights)]
        return (y := f(*leaves)), *torch.autograd.grad(y, leaves, slope)

    def function(x, weights):
        return F.conv2d(x, weights, padding=padding)

    forms, make = [], Transformed.__init__
    monkeypatch.setattr(Transformed, "__init__", lambda *args: forms.append(1) or make(*args))
    x, weights = randn(*shape).contiguous(memory_format=layout), randn(49, shape[1], 3, 3)
    fast, slope = compiled(function), randn(*function(x, weights).shape)
    assert_same(step(fast, x, weights, slope), step(function, x, weights, slope), 5e-4)
    assert len(forms) == 2
    for place, number in [(0, inf), (0, nan), (0, 3e38), (1, -inf), (2, inf)]:
        given = [x / 64, weights / 64, slope / 64]
        given[place][0, 1, 1, 1] = number
        assert_same(step(fast, *given), step(function, *given))


@pytest.mark.parametrize("keys,dynamic", [(17, False), (50, True)])
def test_long_causal_attention_goes_in_bands(keys, dynamic, monkeypatch):
    def function(query, key, value):
        return F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)

    def step(f, queries):
        leaves = [randn(1, 4, queries, 8), randn(1, 2, keys, 8), randn(1, 2, keys, 8).cos()]
        y = f(*[each.requires_grad_() for each in leaves])
        return y, torch.autograd.grad(y, leaves, y.detach().sin())

    monkeypatch.setattr(attention, "_LONG", 40)
    monkeypatch.setattr(attention, "_BANDS", 2 if dynamic else 3)
    fast = compiled(function, dynamic=dynamic)
    for queries in [43, 3] if dynamic else [43]:
        assert_same(step(fast, queries), step(function, queries))


@torch.no_grad()
def test_a_graph_is_planned_again_for_sizes_far_from_its_first(kernels):
    model = nn.Linear(64, 64)
    fast = compiled(model, dynamic=True)
    for rows, plans in [(3, 1), (40, 1), (400, 2), (900, 2), (2, 2)]:
        assert_same(fast(randn(rows, 64)), model(randn(rows, 64)))
        assert len(kernels) == plans


@pytest.mark.parametrize("dynamic,padding,closed", [(False, None, False), (True, 2, True)])
def test_bags_and_their_gradients(dynamic, padding, closed):
    def function(table, weights):
        settings = {"padding_idx": padding, "include_last_offset": closed}
        return [
            F.embedding_bag(rows, table, starts, mode=mode, per_sample_weights=each, **settings)
            for mode, each in [("sum", None), ("sum", weights), ("mean", None), ("max", None)]
        ]

    rows, starts = torch.tensor([3, 2, 3, 0, 2, 6, 1, 1, 5]), torch.tensor([0, 0, 4, 5, 9])
    leaves = randn(7, 83, requires_grad=True), randn(9, requires_grad=True)
    got, want = compiled(function, dynamic=dynamic)(*leaves), function(*leaves)
    assert_same(got, want)
    seeds = [y.detach() + 1 for y in want]
    assert_same(*[torch.autograd.grad(ys, leaves, seeds) for ys in (got, want)])


@pytest.mark.parametrize("settings", [{"sparse": True}, {"scale_grad_by_freq": True}])
def test_pytorch_can_take_the_gradient_of_our_bags(settings):
    model, rows = nn.EmbeddingBag(7, 3, **settings), torch.tensor([[3, 2, 3], [0, 2, 6]])
    with pytest.warns(UserWarning, match="_embedding_bag_backward"):
        got = torch.autograd.grad(compiled(model, strict=False)(rows).square().sum(), model.weight)
    assert_same(got, torch.autograd.grad(model(rows).square().sum(), model.weight))


def test_bags_check_their_offsets_and_rows():
    table, fast = randn(4, 3), compiled(lambda *args: F.embedding_bag(*args, mode="max"))
    table[1, 0] = nan
    for rows, starts in [([0, 4, 1], [0, 2]), ([0, 1, 1], [1, 2]), ([0, 1, 1], [0, 4])]:
        with pytest.raises(el.BoundsError):
            fast(torch.tensor(rows), table, torch.tensor(starts))
    args = torch.tensor([0, 1, 1]), table, torch.tensor([0, 2])
    assert_same(fast(*args), F.embedding_bag(*args, mode="max"))


@pytest.mark.parametrize(
    "kind,settings",
    [
        ("AdamW", {}),
        ("Adam", {"foreach": True, "amsgrad": True, "weight_decay": 0.1}),
        ("SGD", {"foreach": True, "momentum": 0.9, "nesterov": True}),
    ],
)
def test_an_optimisers_step_writes_in_place(kind, settings, kernels):
    torch.compiler.reset()
    models = [model := nn.Linear(9, 5), copy.deepcopy(model)]
    ours, theirs = (getattr(torch.optim, kind)(m.parameters(), 0.1, **settings) for m in models)
    fast = torch.compile(ours.step, backend="einloom", options={"strict": True})
    for rows in range(2, 5):
        for each, step in zip(models, (fast, theirs.step), strict=True):
            each.zero_grad()
            each(randn(rows, 9)).square().sum().backward()
            step()
    assert_same(*[each.state_dict() for each in models])
    assert_same(ours.state_dict()["state"], theirs.state_dict()["state"])
    assert not kernels[-1].results


def _exchange(x, y):
    old = x.clone()
    x.copy_(y.T)
    y.copy_(old.T * 2)
    return old, x[1]


def _write_beside_pytorch(x, y):
    total = x.sum()
    x.copy_(torch.lgamma(y))
    return total, y.add_(1).sort(0).values


@pytest.mark.filterwarnings("ignore:einloom can't compile")
@pytest.mark.parametrize("function", [_exchange, _write_beside_pytorch])
@pytest.mark.parametrize("columns", [slice(4), slice(0, 8, 2)])
def test_inputs_change_only_after_their_old_values_are_read(function, columns):
    ours, theirs = ((randn(4, columns.stop)[:, columns], -randn(4, 4).T) for _ in range(2))
    assert_same((compiled(function, strict=False)(*ours), ours), (function(*theirs), theirs))


def test_autograd_sees_a_kernels_write():
    x, saved = randn(3, requires_grad=True), randn(3)
    y = x * saved
    compiled(lambda tensor: tensor.mul_(2))(saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
