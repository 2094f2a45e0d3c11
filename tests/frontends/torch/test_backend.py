import gc
import subprocess
import sys
import warnings
import weakref

import numpy as np
import pytest
from helpers.flat_functions import run_python
from helpers.torch_oracle import F, agrees, assert_same, compiled, nn, randn, torch

import einloom as el
from einloom.backends.cpu.runtime import threads
from einloom.backends.cpu.system import usable_cores
from einloom.driver.callables import Staged
from einloom.frontends.torch import pruning
from einloom.frontends.torch.digests import digester
from einloom.frontends.torch.kernel import GraphKernel


@pytest.fixture
def packed(monkeypatch):
    """A weak reference to each piece that has been prepared."""
    made, prepare = [], Staged.piece

    def piece(*args):
        made.append(weakref.ref(result := prepare(*args)))
        return result

    monkeypatch.setattr(Staged, "piece", piece)
    return made


def bytes_alive(pieces):
    return sum(each().nbytes for each in pieces if each() is not None)


def test_the_core_never_imports_pytorch():
    script = "import sys, einloom; einloom.jit; einloom.build; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def _fused_step(weight):
    weight.grad = torch.zeros_like(weight)
    weight.grad[17, 33] = 1
    torch.optim.SGD([weight], 1, fused=True).step()


@torch.no_grad()
def test_a_weight_is_packed_again_just_when_it_changes(packed):
    model, x = nn.Sequential(nn.Linear(100, 90), nn.Linear(90, 40)), randn(64, 100)
    fast, layer = compiled(model), model[0]
    fast(x)
    for change in [
        lambda: layer.weight[1, 2].add_(1),
        lambda: layer.weight.data[40, 10].add_(1),
        lambda: layer.weight.data[-1, -1].neg_(),
        lambda: layer.weight.detach().numpy()[20].sort(),
        lambda: _fused_step(layer.weight),
        lambda: layer.load_state_dict(nn.Linear(100, 90).state_dict()),
        lambda: setattr(layer.weight, "data", randn(90, 100)),
    ]:
        packed.clear()
        change()
        for _ in range(2):
            assert_same(fast(x), model(x))
        assert len(packed) == 1


@pytest.mark.parametrize("dtype,offset", [("uint8", 3), ("int16", 1), ("float32", 0)])
def test_a_digest_sees_each_bit_and_each_exchange(dtype, offset):
    rng = np.random.default_rng(0)
    array = rng.integers(100, size=40_000 + offset).astype(dtype)[offset:].reshape(200, 200).T
    digest, memory = digester(array), array.T.reshape(-1).view("uint8")
    before = digest()
    for place in [*range(80), *range(80, len(memory), 61), len(memory) - 1]:
        memory[place] ^= (bit := 1 << place % 8)
        assert digest() != before
        memory[place] ^= bit
    for distance in (8, 32, 4096, 8192):
        places = np.arange(128, 136) + np.array([[0], [distance]])
        memory[places] = memory[places[::-1]]
        assert digest() != before
        memory[places] = memory[places[::-1]]
    assert digest() == before


@torch.no_grad()
def test_a_weight_for_a_few_rows_is_read_where_it_lies(packed):
    model, x = nn.Linear(64, 64), randn(3, 64)
    fast = compiled(model)
    for _ in range(2):
        model.weight.data[5, 7] += 1
        assert_same(fast(x), model(x))
    assert not packed


@torch.no_grad()
def test_frozen_weights_are_not_read_again():
    model, x = nn.Linear(64, 64, bias=False), randn(64, 64)
    torch.compiler.reset()
    fast, want = torch.compile(model, backend="einloom", options={"freeze": True}), model(x)
    fast(x)
    model.weight.data.zero_()
    assert_same(fast(x), want)


@torch.no_grad()
def test_graphs_of_one_model_share_one_packed_copy(packed):
    model = nn.Sequential(nn.Linear(600, 264), nn.Linear(264, 64))
    fast, copies = compiled(model), []
    for rows in (16, 300):
        assert_same(fast(randn(rows, 600)), model(randn(rows, 600)))
        copies.append(bytes_alive(packed))
    model[0].weight.data += 1  # the first graph isn't called again, but must let go
    assert_same(fast(randn(40, 600)), model(randn(40, 600)))
    assert len(packed) == 5
    assert copies == [bytes_alive(packed)] * 2


@torch.no_grad()
def test_models_that_share_a_graph_keep_their_own_weights_and_can_die(packed):
    fast, x = compiled(lambda model, x: model(x)), randn(64, 4)
    models = [nn.Linear(4, 3), nn.Linear(4, 3)]
    for number in (0, 1, 0, 1):
        assert_same(fast(models[number], x), models[number](x))
    assert len(packed) == 2
    memory = [weakref.ref(model.weight.untyped_storage()) for model in models]
    models.clear()
    gc.collect()
    assert [each() for each in (*memory, *packed)] == [None] * 4


@torch.inference_mode()
def test_weights_made_in_inference_mode_have_no_version_but_may_change(packed):
    model, x = nn.Linear(40, 3), randn(64, 40)
    fast = compiled(model)
    fast(x)
    model.weight[0, 20] += 1
    assert_same(fast(x), model(x))
    assert len(packed) == 2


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


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_draw_that_nothing_uses_still_moves_the_generator(needs_gradient):
    def function(x):
        _ = torch.rand(7), F.dropout(x, 0.1).sum()
        return F.dropout(x.tanh(), 0.5)

    def seeded(f):
        torch.manual_seed(1)
        return f(torch.ones(40, 5, requires_grad=needs_gradient)), torch.rand(3)

    with warnings.catch_warnings(action="ignore"):
        assert_same(seeded(compiled(function, strict=False)), seeded(function))


def test_a_tensor_that_is_listed_twice_is_updated_twice():
    def averaged(f):
        w, v = torch.ones(30), torch.ones(30)
        f([w, v, w], [w + 1, w, v + 2])
        return w, v

    def update(means, weights):
        torch._foreach_mul_(means, [0.5, 0.25, 0.5])
        torch._foreach_add_(means, weights, alpha=0.125)

    assert_same(averaged(compiled(update)), averaged(update))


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


def test_a_results_memory_is_reused_only_once_nothing_sees_it():
    def function(x):
        return x.T * 2, x.sum(), (x + 1).bfloat16()

    double, x = compiled(function, dynamic=True), randn(300, 256)
    first = double(x)
    row, array, address = first[2][1], first[0].numpy(), first[0].data_ptr()
    del first
    for scale, rows in ((3, 300), (4, 300), (5, 299)):
        assert_same(double(x[:rows] * scale), function(x[:rows] * scale), 1e-2)
    assert_same((torch.from_numpy(array), row), (x.T * 2, (x + 1).bfloat16()[1]))
    double(x)
    del array
    assert double(x)[0].data_ptr() == address


@torch.no_grad()
def test_unaligned_weights_are_read_where_they_lie(monkeypatch):
    monkeypatch.delattr("einloom.calling.binding.call_adapted")
    model = nn.Linear(70, 50)
    for weight in model.parameters():
        odd = torch.frombuffer(bytearray(weight.nbytes + 1), dtype=weight.dtype, offset=1)
        weight.data = odd.view_as(weight).copy_(weight)
    for rows in (1, 40):
        assert_same(compiled(model)(randn(rows, 70)), model(randn(rows, 70)))


def test_pytorchs_threads_count_until_ours_are_set(monkeypatch):
    fast, counts = compiled(torch.exp), []
    fast(randn(3))
    pool = threads.Pool(counts.append, None)
    for name, value in [("_count", 4), ("_is_chosen", False), ("_pool", pool)]:
        monkeypatch.setattr(threads, name, value)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    fast(randn(3))
    el.set_num_threads(3)
    fast(randn(3))
    assert counts == [1, 4, 3]


@pytest.mark.skipif(sys.platform != "linux" or usable_cores() < 2, reason="needs OpenMP's threads")
def test_kernels_run_on_pytorchs_threads_except_after_a_fork():
    code = """
import os, numpy as np, torch, einloom as el
def threads():
    return set(os.listdir("/proc/self/task"))
def function(x, index):
    return x[index].sin() * 2
def is_right():
    return np.allclose(fast(x, index).numpy(), due)
fast = torch.compile(function, backend="einloom", options={"strict": True})
x, index = torch.rand(1000), torch.randint(1000, (1 << 20,))
torch.set_num_threads(1)
fast(x, index)
torch.set_num_threads(2)
due, before = function(x, index).numpy(), threads()
print(is_right(), threads() <= before)
try:
    fast(x, index + 1)
except el.BoundsError:
    print(is_right(), flush=True)
if not os.fork():
    print(is_right(), len(threads()), flush=True)
    os._exit(0)
os.wait()
"""
    printed = run_python(code, EINLOOM_NUM_THREADS="", OMP_WAIT_POLICY="active")
    assert printed.split() == ["True"] * 4 + ["2"]


def test_a_call_too_slight_to_gain_is_left_to_pytorch(monkeypatch):
    def function(x, index):
        return (x * 2).sin()[index] + 1

    calls, call = [], GraphKernel._call
    monkeypatch.setattr(GraphKernel, "_call", lambda *args: calls.append(1) or call(*args))
    fast, index = torch.compile(function, backend="einloom", dynamic=True), torch.tensor([1, 0])
    for size, count in [(10, 0), (500_000, 1), (20, 1)]:
        assert_same(fast(randn(size), index), function(randn(size), index))
        assert len(calls) == count
    with pytest.raises(el.BoundsError):
        fast(randn(10), index + 9)


@torch.no_grad()
def test_weights_that_are_mostly_zero_are_sparse_until_they_are_not(monkeypatch):
    def function(x):
        return layer(x.tanh()).relu() @ last

    layer, last = nn.Linear(300, 400), nn.Parameter(randn(400, 350) * (randn(400, 350) > 2))
    layer.weight.mul_(randn(400, 300) > 1.5)
    dense, linear = [], F.linear
    fast, x = compiled(function, dynamic=True), randn(3, 30, 300)
    fast(x)
    for change, count in [
        (lambda: None, 0),
        (lambda: layer.weight.data[7].add_(1), 0),
        (lambda: x[1, 2, 3].fill_(torch.nan), 2),
        (lambda: (x.nan_to_num_(), layer.weight.data.add_(0.01)), 1),
    ]:
        change()
        want = function(x)
        with monkeypatch.context() as patch:
            dense.clear()
            patch.setattr(pruning, "linear", lambda *args: dense.append(1) or linear(*args))
            assert_same(fast(x), want, 1e-3)
        assert len(dense) == count
