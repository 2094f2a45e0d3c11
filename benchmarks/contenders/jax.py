import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCSR

from benchmarks import gradients
from benchmarks.contenders.numpy import min_plus, nearest, stencil

__all__ = ["min_plus", "nearest", "stencil"]  # NumPy's code, unchanged

jax.config.update("jax_enable_x64", True)  # or float64 inputs would become float32

add = jnp.add
contract = jnp.einsum
export = np.asarray
gradient = sparse_gradient = gradients.kernel(
    lambda name, places: gradients.flattened(jax.value_and_grad(gradients.in_jax()[name], places))
)


def wrap(kernel):
    compiled = jax.jit(kernel, static_argnums=(0,) if kernel in (contract, gradient) else ())
    return lambda *arguments: jax.block_until_ready(compiled(*arguments))


def adopt(x):
    if isinstance(x, str):
        return x
    return BCSR.from_scipy_sparse(x) if sp.issparse(x) else jnp.asarray(x)


def matmul(A, B):
    return A @ B


batched_matmul = spmv = spmm = matmul


def matmul_relu(A, B):
    return jax.nn.relu(A @ B)


def sum_hw(x):
    return x.sum(axis=(2, 3))


def softmax(x):
    return jax.nn.softmax(x, axis=1)


def layer_norm(x, gain, bias):
    return jax.nn.standardize(x, axis=1, epsilon=1e-5) * gain + bias


def gelu(x, a, b):
    return jax.nn.gelu(x * a + b, approximate=True)


def convolve(x, w):
    return jax.lax.conv(x[None], w, (1, 1), "SAME")[0]


def dense_attention(Q, K, V):
    return jax.nn.softmax(Q @ K.swapaxes(1, 2) / Q.shape[2] ** 0.5, axis=2) @ V
