import numpy as np

import einloom as el
from benchmarks import (
    c_functions,
    c_loops,
    gradients,
    linalg_text,
    narrow_types,
    solvers,
    tflite_models,
    torch_models,
    training,
    tutorial,
)
from benchmarks.contenders.numpy import (
    contract,
    convolve,
    dense_attention,
    gelu,
    layer_norm,
    matmul,
    matmul_relu,
    min_plus,
    nearest,
    softmax,
    stencil,
    sum_hw,
)

# NumPy's code, unchanged.
__all__ = [
    "contract",
    "convolve",
    "dense_attention",
    "gelu",
    "layer_norm",
    "matmul_relu",
    "min_plus",
    "nearest",
    "softmax",
    "stencil",
    "sum_hw",
]

batched_matmul = spmv = spmm = spgemm = matmul
generic_matmul, generic_sddmm = linalg_text.matmul, linalg_text.sddmm
tutorial_matmul = tutorial.matmul
c_distances, c_solve, c_diffuse, c_attract = c_loops.kernels(c_loops.by_einloom)
c_function, c_exported = c_functions.through_python, c_functions.exported
resnet_18, minilm = torch_models.kernels(torch_models.in_pytorch("einloom"))
cg, bicgstab, lanczos, pagerank = solvers.ALL
narrow_product = narrow_types.product("einloom")
distilbert_bfloat16, distilbert_int8 = narrow_types.distilbert("einloom")
training_step = training.kernel("einloom")
generate, topk = torch_models.generation("einloom"), torch_models.selection("einloom")
loss = gradients.kernel(lambda name, _: el.jit(gradients.in_numpy()[name]))
gradient = sparse_gradient = gradients.kernel(
    lambda name, places: gradients.flattened(el.value_and_grad(gradients.in_numpy()[name], places))
)
decorate = el.jit


def wrap(kernel):
    if isinstance(kernel, c_functions.Caller | c_loops.Kernel | torch_models.Model):
        return kernel
    if kernel in (generate, topk, narrow_product):
        return kernel
    if kernel in (generic_matmul, generic_sddmm):
        return _from_text(kernel)
    is_ready = kernel in (read_matrix, tutorial_matmul, tflite, loss, gradient, training_step)
    return kernel if is_ready else el.jit(kernel)


def _from_text(text_for):
    compiled = None

    def call(*inputs):
        nonlocal compiled
        compiled = compiled or el.build(el.parse(text_for(*inputs), "mlir"))["kernel"]
        return compiled(*inputs)

    return call


def adopt(x):
    return el.convert(x, "csf") if hasattr(x, "nnz") and x.ndim > 2 else x


def export(x):
    if hasattr(x, "numpy"):
        return (x.float() if x.element_size() == 2 else x).detach().numpy()
    return x.to_scipy() if isinstance(x, el.SparseTensor) else x


def add(a, b):
    return a + b


sparse_add = add
tflite = tflite_models.kernel(tflite_models.by_einloom)


def sddmm(S, A, B):
    return S * (A @ B.T)


def triangles(L):
    return (L * (L @ L)).sum()


def mttkrp_i(X, A, B, C):
    return np.einsum("ijk,jr,kr->ir", X, B, C)


def mttkrp_j(X, A, B, C):
    return np.einsum("ijk,ir,kr->jr", X, A, C)


def mttkrp_k(X, A, B, C):
    return np.einsum("ijk,ir,jr->kr", X, A, B)


def attention(S, Q, K, V):
    return el.softmax(S * (Q @ K.T), axis=1) @ V


def read_matrix(file):
    return el.read_tensor(file.name)
