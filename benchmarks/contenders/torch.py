import warnings

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F

from benchmarks import gradients, narrow_types, torch_models, training
from benchmarks.contenders.numpy import stencil

__all__ = ["stencil"]  # NumPy's code, unchanged

warnings.filterwarnings("ignore", message="Sparse ")


def adopt(x):
    if isinstance(x, str | int):
        return x
    if not sp.issparse(x):
        return torch.from_numpy(x)
    if x.ndim > 2:
        return torch.sparse_coo_tensor(np.array(x.coords), x.data, x.shape).coalesce()
    return torch.sparse_csr_tensor(*map(torch.from_numpy, (x.indptr, x.indices, x.data)), x.shape)


def export(x):
    if x.is_sparse_csr:
        arrays = (x.values(), x.col_indices(), x.crow_indices())
        return sp.csr_array(tuple(array.numpy() for array in arrays), tuple(x.shape))
    return (x.float() if x.dtype is torch.bfloat16 else x).detach().numpy()


add = sparse_add = torch.add
contract = torch.einsum
matmul = batched_matmul = spmv = spmm = spgemm = torch.matmul
resnet_18, minilm = torch_models.kernels(torch_models.in_pytorch(None))
narrow_product = narrow_types.product(None)
distilbert_bfloat16, distilbert_int8 = narrow_types.distilbert(None)
training_step = training.kernel(None)
generate, topk = torch_models.generation(None), torch_models.selection(None)
loss = gradients.kernel(lambda name, _: gradients.in_pytorch()[name])
gradient = sparse_gradient = gradients.kernel(
    lambda name, places: gradients.by_autograd(gradients.in_pytorch()[name], places)
)


def matmul_relu(A, B):
    return (A @ B).relu_()


def sum_hw(x):
    return x.sum(dim=(2, 3))


def softmax(x):
    return x.softmax(dim=1)


def layer_norm(x, gain, bias):
    return F.layer_norm(x, gain.shape, gain, bias)


def gelu(x, a, b):
    return F.gelu(torch.addcmul(b, x, a), approximate="tanh")


def sddmm(S, A, B):
    result = torch.sparse.sampled_addmm(S, A, B.T, beta=0)
    result.values().mul_(S.values())
    return result


def mttkrp_i(X, A, B, C):
    i, j, k = X.indices()
    return torch.zeros_like(A).index_add_(0, i, B[j].mul_(C[k]).mul_(X.values()[:, None]))


def attention(S, Q, K, V):
    scores = sddmm(S, Q, K)
    values, lengths = scores.values(), S.crow_indices().diff()
    values.sub_(torch.segment_reduce(values, "max", lengths=lengths).repeat_interleave(lengths))
    values.exp_()
    values.div_(torch.segment_reduce(values, "sum", lengths=lengths).repeat_interleave(lengths))
    return scores @ V


def convolve(x, w):
    return F.conv2d(x[None], w, padding=1)[0]


def dense_attention(Q, K, V):
    return F.scaled_dot_product_attention(Q[None], K[None], V[None])[0]


def nearest(points, centres):
    return torch.addmm((centres * centres).sum(dim=1), points, centres.T, alpha=-2).argmin(dim=1)
