"""Eager PyTorch as the oracle for `torch.compile`. A test that imports this skips without it."""

import pytest

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def compiled(function, strict=True, **settings):
    """Either option keeps a small call from being left to PyTorch."""
    torch.compiler.reset()
    options = {"strict": strict, "freeze": not strict}
    return torch.compile(function, backend="einloom", options=options, fullgraph=True, **settings)


def assert_same(got, want, tolerance=1e-4, **settings):
    torch.testing.assert_close(
        got, want, rtol=tolerance, atol=tolerance, equal_nan=True, **settings
    )


@torch.no_grad()
def agrees(function, *args, **settings):
    assert_same(compiled(function)(*args), function(*args), **settings)


def randn(*shape, **settings):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), **settings)


def perturbed(model):
    """A new norm does nothing and a new bias may be zero, which would hide a dropped operand."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(*((0.5, 2) if name.endswith("var") else (-0.5, 0.5)))
    return model.eval()
