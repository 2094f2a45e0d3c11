"""PyTorch's tensors and DLPack's arrays, as arguments and results."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.numpy_oracle import assert_same, ints, sparse_ints

import einloom as el

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .*")

SCALE = "void scale(int n, const double *by, double *x) { while (n--) x[n] *= by[n]; }"

product, total = el.jit(lambda S, X: S @ X), el.jit(lambda x: x.sum())


@el.jit(strict=True)
def double(x):
    x *= 2
    return x


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def check(got, want):
    """Against PyTorch's own result."""
    assert (type(got), got.layout, got.dtype) == (type(want), want.layout, want.dtype)
    assert got.to_dense().equal(want.to_dense())


def layouts(torch, dense):
    tensor = torch.from_numpy(dense)
    listed = tensor.to_sparse_coo()
    twice = listed.indices().flip(1).repeat(1, 2), listed.values().flip(0).repeat(2) / 2
    return {
        "csr": tensor.to_sparse_csr(),
        "csc": tensor.to_sparse_csc(),
        "bsr": tensor.to_sparse_bsr((2, 3)),
        "coo": listed,
        "uncoalesced": torch.sparse_coo_tensor(*twice, dense.shape, check_invariants=True),
    }


class Capsule:
    """An array of a library that only speaks DLPack."""

    def __init__(self, array, device=1):
        self.array, self.device = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int16", "complex64"])
def test_dense_tensors(torch, dtype):
    x = torch.from_numpy(ints(6, 4)).to(getattr(torch, dtype))
    square = el.jit(lambda pair: {"y": pair[0] * pair[1], "count": 3})
    for view in (x, x.T, x[::2, 1:], x.conj(), x[:1].expand(6, 4))[: 5 if "compl" in dtype else 2]:
        result = square((view, view))
        check(result["y"], view * view)
        assert result["count"] == 3


def test_a_numpy_scalar_with_dlpack_is_still_a_number():
    class Count(np.int64):  # as NumPy 2.6's own are
        def __dlpack__(self, **options):
            return np.array(self).__dlpack__(**options)

        def __dlpack_device__(self):
            return 1, 0

    assert el.jit(lambda x, n: x[:n] * 2)(np.arange(3.0), Count(2)).tolist() == [0, 2]
    assert el.jit(lambda n: isinstance(n, np.integer))(Count(2)) is True


@pytest.mark.filterwarnings("ignore:einloom runs")
def test_a_tensor_is_seen_to_be_one(torch):
    def matched(x):
        match x:
            case np.ndarray():
                return True
        return False

    questions = [
        lambda x: isinstance(x, torch.Tensor),
        lambda x: isinstance(x + 1, np.ndarray),
        lambda x: isinstance(x.sum(), float),
        lambda x: torch.is_tensor(x[x > 0]),
        lambda x: type(x) is np.ndarray,
        lambda x: x.__class__.__name__,
        lambda x: hasattr(x, "detach"),
        lambda x: getattr(x, "requires_grad", None),
        lambda x: x.dtype == torch.float64,
        matched,
    ]
    for question in questions:
        jitted = el.jit(question)
        for x in (np.ones(2), torch.ones(2, dtype=torch.float64)):
            assert jitted(x) == question(x)
    assert not el.jit(lambda S: sp.issparse(S))(torch.eye(2).to_sparse_csr())
    neutral = el.jit(lambda x: isinstance(x, list | float) or hasattr(x, "shape"), strict=True)
    assert neutral(torch.ones(2)) is True


def test_results_follow_the_arguments(torch):
    s, x = sparse_ints(4, 6), ints(6, 3)
    S, X = torch.from_numpy(s).to_sparse_csr(), torch.from_numpy(x)
    check(total(X), X.sum())
    check(product(s, X), S @ X)
    check(product(S, x), S @ X)
    check(product(sp.csr_array(s), X), S @ X)
    check(el.einsum("ij,jk->ik", S, X), S @ X)
    check(el.einsum("ij->ji", X, format="csr"), X.T.to_sparse_csr())
    assert type(product(s, x)) is type(el.jit(lambda s: s @ X)(s)) is np.ndarray
    assert type(el.jit(lambda S, X: S * X.T[0])(sp.csr_array(s), X)) is sp.csr_array
    assert type(el.einsum("ij->ij", S, format="dcsr")) is el.SparseTensor


@pytest.mark.parametrize("layout", ["csr", "csc", "bsr", "coo", "uncoalesced"])
def test_sparse_tensors(torch, layout):
    s, x = sparse_ints(4, 6), ints(6, 3)
    S = layouts(torch, s)[layout]
    result, squares = el.jit(lambda S, x: (S @ x, S * S))(S, x)
    assert_same([result.numpy(), squares.to_dense().numpy()], [s @ x, s * s])
    assert squares.layout == S.layout
    assert_same(el.convert(S, "dcsr"), s)
    assert double(S) is S and S._version > 0
    assert_same(S.to_dense().numpy(), 2 * s)


def test_sparse_tensors_of_other_ranks_and_types(torch):
    for shape, dtype in [((3, 4, 5), torch.bfloat16), ((9,), torch.float32)]:
        T = torch.from_numpy(sparse_ints(*shape)).to(dtype).to_sparse_coo()
        check(el.jit(lambda T: -T)(T), -T)


def test_nothing_is_copied_and_writes_are_noted(torch):
    x, y, out = (torch.from_numpy(ints(3, 3, seed=seed)) for seed in range(3))
    S = x.to_sparse_csr()
    assert el.storage.borrowed(x).ctypes.data == x.data_ptr()
    lent = [each.ctypes.data for each in el.storage.view(el.storage.borrowed(S)).arrays]
    assert lent == [each.data_ptr() for each in (S.crow_indices(), S.col_indices(), S.values())]
    scale = el.parse(SCALE, "c")
    for write in (
        lambda: product(x, y, out=out),
        lambda: el.einsum("ij->ji", x, out=out),
        lambda: el.jit(lambda x: (x + 1, x + 2))(x, out=(ints(3, 3), out))[1],
        lambda: double(out),
        lambda: el.build(scale)(9, y, out) or out,
        lambda: el.interpret(scale)(9, y, out) or out,
    ):
        for _ in ("first", "again"):
            out.fill_(7)
            version = out._version
            assert write() is out and out._version > version and (out != 7).any()
    assert x._version == y._version == 0
    total(growing := torch.ones(2))
    growing.resize_(100)
    check(product(x, y, out=out), x @ y)


def test_a_built_function_and_a_file(torch, tmp_path):
    s = sparse_ints(4, 6)
    S, module = torch.from_numpy(s).to_sparse_csr(), el.jit(lambda S: (-S, S.sum(0)))
    for run in (el.build, el.interpret):
        negated, sums = run(module.trace(S))(S)
        check(negated, -S)
        check(sums, S.to_dense().sum(0))
    el.write_tensor(tmp_path / "S.mtx", S)
    assert_same(el.read_tensor(tmp_path / "S.mtx"), s)


def test_gradients_are_never_lost(torch):
    x, forward = torch.ones(3, dtype=torch.float64), torch.autograd.forward_ad
    weight = torch.nn.Parameter(x.clone())
    scaled, built = el.jit(lambda x: x * weight, strict=True), el.build(total.trace(x))
    uses = (
        total,
        built,
        lambda x: el.convert(x, "coo"),
        lambda x: el.einsum("i->i", [1.0] * 3, out=x),
    )
    with torch.no_grad():
        assert total(weight) == built(weight) == 3 and scaled(x).equal(x)
    with pytest.raises(el.ArgumentError, match="weight needs gradients"):
        scaled(x)
    for use in uses:
        use(x.clone())
        if use is total:
            assert use(x.clone().requires_grad_()).requires_grad
        else:
            with pytest.raises(el.ArgumentError, match="needs gradients"):
                use(x.clone().requires_grad_())
        with forward.dual_level(), pytest.raises(el.ArgumentError, match="needs gradients"):
            use(forward.make_dual(x, x))
    with pytest.raises(el.ArgumentError):
        torch.func.grad(total)(x)
    loss = (weight * x).sum()
    double(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tensors_that_cannot_be_taken(torch):
    x = torch.ones(2, 2, 2)
    total(x)
    for tensor, words in [
        (x.to("meta"), "x is on the device 'meta'"),
        (x.to(torch.float8_e4m3fn), "float8_e4m3fn; use one of"),
        (torch._subclasses.FakeTensorMode().from_tensor(x), "memory can't be read"),
        (x.to_sparse_csr(), "batch or dense dimensions"),
        (x.to_sparse(1), "batch or dense dimensions"),
        (x[0].to_sparse_bsc((1, 1)), "layout torch.sparse_bsc"),
    ]:
        with pytest.raises(el.ArgumentError, match=words):
            total(tensor)
    for unwritable in (x.to(torch.complex64).conj(), x[:1].expand(3, 2, 2)):
        with pytest.raises(el.Error, match="read-only"):
            double(unwritable)
    corrupt = torch.sparse_csr_tensor([0, 1], [7], [1.0], (1, 3), check_invariants=False)
    with pytest.raises(el.ArgumentError, match="out of range"):
        product(corrupt, torch.ones(3))


def test_any_array_with_dlpack():
    x, out = ints(3, 3), np.zeros((3, 3))
    assert_same(product(Capsule(x), Capsule(x.T)), x @ x.T)
    assert_same(el.convert(Capsule(x), "csr"), x)
    assert_same(el.build(total.trace(x))(Capsule(x)), x.sum())
    with pytest.raises(el.ArgumentError, match="x is on another device"):
        total(Capsule(x, device=2))
    if np.from_dlpack(out).flags.writeable:  # older versions of NumPy only read through DLPack
        product(x, x, out=Capsule(out))
        assert_same(out, x @ x)


def test_torch_is_not_imported():
    program = "import einloom as el, numpy as np, sys; el.einsum('i->', np.ones(3));"
    subprocess.run([sys.executable, "-c", program + "sys.exit('torch' in sys.modules)"], check=True)
