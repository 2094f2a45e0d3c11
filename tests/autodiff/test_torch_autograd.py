"""Jitted calls in PyTorch's autograd graph, against PyTorch's own operations."""

import numpy as np
import pytest
from helpers.differences import normal

import einloom as el

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def leaf(*shape, seed=0):
    return torch.tensor(normal(*shape, seed=seed), requires_grad=True)


@el.jit
def layer(x, weights, scale=1.0):
    y = np.tanh(x @ weights["w"]) * scale
    return y, y.argmax(), (y * y).sum()


def test_several_results_and_second_derivatives():
    x, w = leaf(3, 4), leaf(4, 2)

    def gradients(y, total):
        first = torch.autograd.grad(y[0].sum() + total, (x, w), create_graph=True)
        return *first, *torch.autograd.grad((first[0] ** 2).sum(), (x, w))

    y, place, total = layer(x, {"w": w}, scale=2.0)
    want = torch.tanh(x @ w) * 2
    assert not place.requires_grad
    torch.testing.assert_close(gradients(y, total), gradients(want, (want * want).sum()))


@pytest.mark.parametrize("layout", ["sparse_csr", "sparse_coo"])
def test_a_sparse_tensor_gets_a_gradient_on_its_pattern(layout):
    dense, x = leaf(4, 4).detach().relu().requires_grad_(), leaf(4, 2)
    S = dense.detach().to_sparse(layout=getattr(torch, layout)).requires_grad_()
    got = torch.autograd.grad(el.jit(lambda S, x: np.sin(S @ x))(S, x).sum(), (S, x))
    want = torch.autograd.grad(torch.sin(dense @ x).sum(), (dense, x))
    assert got[0].layout == S.layout
    torch.testing.assert_close((got[0].to_dense(), got[1]), (want[0] * (dense != 0), want[1]))


def test_changes_are_never_missed():
    x, mask = leaf(3), np.ones(3)
    y = x * 1
    result = el.jit(lambda y, mask: (y * y * mask).sum())(y, mask)
    mask[:] = 0
    torch.testing.assert_close(torch.autograd.grad(result, x, retain_graph=True)[0], 2 * x)
    y += 1
    with pytest.raises(RuntimeError, match="inplace"):
        result.backward()
    with pytest.raises(el.TraceError, match="can't change its inputs"):
        el.jit(lambda y: np.add(y, 1, out=y))(y)


@pytest.mark.filterwarnings("error:Dynamo")
@pytest.mark.parametrize("convert", [torch.clone, torch.Tensor.to_sparse_csr])
def test_inside_a_compiled_model(convert):
    x, A, layer = leaf(3), leaf(3, 3).detach(), el.jit(lambda A, x: np.tanh(A @ x), strict=True)
    model = torch.compile(lambda A, x: layer(A, x * 2).cos().sum(), backend="aot_eager")
    want = (A @ (x * 2)).tanh().cos().sum()
    for _ in range(2):
        gradients = torch.autograd.grad(model(convert(A), x), x)
        torch.testing.assert_close(gradients, torch.autograd.grad(want, x, retain_graph=True))
        with torch.no_grad():
            torch.testing.assert_close(model(convert(A), x), want)


def test_an_integer_result_needs_no_gradient():
    assert torch.autograd.gradcheck(el.jit(lambda x: (np.tanh(x), x * x, x.argmax())), [leaf(3)])
