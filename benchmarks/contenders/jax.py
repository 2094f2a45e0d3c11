import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCSR

jax.config.update("jax_enable_x64", True)  # or float64 inputs would become float32

add = jnp.add
export = np.asarray


def wrap(kernel):
    compiled = jax.jit(kernel)
    return lambda *arguments: compiled(*arguments).block_until_ready()


def adopt(x):
    return BCSR.from_scipy_sparse(x) if sp.issparse(x) else jnp.asarray(x)


def matmul(A, B):
    return A @ B


spmv = spmm = matmul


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
