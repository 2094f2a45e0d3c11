"""`torch.compile` on a mock GPU, whose kernels can reach the memory of tensors on the CPU."""

from types import SimpleNamespace

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture
def compiled(gpu, monkeypatch):
    from einloom.backends.cuda.runtime.libraries import Torch
    from einloom.frontends.torch import backend
    from einloom.frontends.torch import gpu as door

    def allocate(_, count, dtype):
        tensor = torch.empty(count, dtype=getattr(torch, dtype.name))
        return tensor.data_ptr(), tensor

    gpu.knows_all_memory = False
    monkeypatch.setattr(door, "gpu_of", lambda tensor: None if tensor.dtype is torch.int16 else 0)
    monkeypatch.setattr(Torch, "_allocate", allocate)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=7))
    yield lambda f: torch.compile(f, backend=backend.backend, options={"strict": True})
    torch.compiler.reset()


def test_a_model_is_trained_and_run_with_its_weights_where_they_lie(gpu, compiled):
    torch.manual_seed(0)
    layers = torch.nn.Linear(20, 24), torch.nn.LayerNorm(24), torch.nn.GELU()
    model, x = torch.nn.Sequential(*layers), torch.randn(18, 20)
    fast = compiled(model)
    wanted, got = (
        torch.autograd.grad(f(x).mul_(x[:, :1]).sum(), model.parameters()) for f in (model, fast)
    )
    torch.testing.assert_close(got, wanted, atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        for _ in range(2):
            torch.testing.assert_close(fast(x), model(x))
            layers[0].weight.data += 0.1
    assert gpu.streams == {7} and set(gpu.calls) == {"launch"}


def test_sorts_writes_and_tensors_of_another_device(gpu, compiled):
    def f(x, elsewhere):
        x.mul_(2)
        return x.sort(1).values.T + (elsewhere + 1).float()

    x, elsewhere = torch.randn(5, 40), torch.arange(5, dtype=torch.int16)
    torch.testing.assert_close(compiled(f)(given := x.clone(), elsewhere), f(x, elsewhere))
    assert torch.equal(given, x) and gpu.launches
