"""Losses to differentiate, each written for NumPy, for PyTorch and for JAX.

A kernel takes a workload's name, its weights and its data. It gives the loss, and then the gradient
by each weight.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_NODES, _STEPS = 20_000, 100


class Workload(NamedTuple):
    weights: list[tuple[int, ...]]  # their shapes
    data: list[tuple[int, ...]]
    has_graph: bool = False  # a matrix in CSR, after the data


WORKLOADS = {
    "gcn": Workload([(64, 64), (64, 16)], [(_NODES, 64)], True),
    "graph attention": Workload([(_NODES, 32)] * 2, [], True),
    "factorisation": Workload([(_NODES, 32)] * 2, [], True),
    "mlp": Workload([(256, 512), (512, 64)], [(512, 256)]),
    "softmax regression": Workload([(128, 32)], [(8192, 128), (8192, 32)]),
    "convolution": Workload([(8, 32, 34, 34), (32, 32, 3, 3)], []),
    "strided convolution": Workload([(8, 32, 65, 65), (32, 32, 3, 3)], []),
    "stencil": Workload([(256, 256)], []),
}


def arguments(name):
    from benchmarks import inputs  # here, as the time to import a contender is measured

    weights, data, has_graph = WORKLOADS[name]
    arrays = [x / x.shape[-1] ** 0.25 for x in inputs.dense(*weights, *data)]
    return name, *arrays, *([inputs.uniform(_NODES, 16)] if has_graph else [])


def kernel(prepare: Callable[[str, range], Callable]):
    """`prepare` takes a name and the places of its weights, and gives what runs."""
    prepared = cache(lambda name: prepare(name, range(len(WORKLOADS[name].weights))))
    return lambda name, *arrays: prepared(name)(*arrays)


def _diffused(u):
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def _stencil(u):
    u = u * 1
    for _ in range(_STEPS):
        u[1:-1, 1:-1] = _diffused(u)
    return (u * u).sum()


def in_numpy():
    import einloom as el

    def convolution(X, W, stride=1):
        windows = sliding_window_view(X, W.shape[2:], (2, 3))[:, :, ::stride, ::stride]
        return (np.einsum("ncyxij,ocij->noyx", windows, W) ** 2).sum()

    return {
        "gcn": lambda W, V, X, S: ((S @ (np.maximum(S @ (X @ W), 0) @ V)) ** 2).sum(),
        "graph attention": lambda Q, V, S: ((el.softmax(S * (Q @ V.T), axis=1) @ V) ** 2).sum(),
        "factorisation": lambda U, V, S: ((el.stored(S) * (U @ V.T) - S) ** 2).sum(),
        "mlp": lambda W, V, X: ((np.tanh(X @ W) @ V) ** 2).sum(),
        "softmax regression": lambda W, X, Y: -(Y * np.log(el.softmax(X @ W))).sum(),
        "convolution": convolution,
        "strided convolution": lambda X, W: convolution(X, W, 2),
        "stencil": _stencil,
    }


def in_pytorch(compile=lambda same: same):
    """Inductor would unroll the stencil's loop, and take minutes, so it gets one step."""
    import torch
    import torch.nn.functional as F

    def attention(Q, V, S):
        rows, columns = torch.repeat_interleave(S.crow_indices().diff()).long(), S.col_indices()
        scores = torch.sparse.sampled_addmm(S, Q, V.T, beta=0).values() * S.values()
        lowest = torch.full((len(Q),), -torch.inf)
        powers = (scores - lowest.scatter_reduce(0, rows, scores.detach(), "amax")[rows]).exp()
        shares = powers / torch.zeros(len(Q)).index_add(0, rows, powers)[rows]
        starts = S.crow_indices()[:-1]
        return (
            F.embedding_bag(columns, V, starts, mode="sum", per_sample_weights=shares) ** 2
        ).sum()

    def factorisation(U, V, S):
        return (torch.sparse.sampled_addmm(S, U, V.T, beta=-1).values() ** 2).sum()

    @compile
    def step(u):
        return u.slice_scatter(u[1:-1].slice_scatter(_diffused(u), 1, 1, -1), 0, 1, -1)

    def stencil(u):
        for _ in range(_STEPS):
            u = step(u)
        return (u * u).sum()

    dense = {
        "mlp": lambda W, V, X: (((X @ W).tanh() @ V) ** 2).sum(),
        "softmax regression": lambda W, X, Y: -(Y * (X @ W).log_softmax(1)).sum(),
        "convolution": lambda X, W: (F.conv2d(X, W) ** 2).sum(),
        "strided convolution": lambda X, W: (F.conv2d(X, W, stride=2) ** 2).sum(),
    }
    return {name: compile(loss) for name, loss in dense.items()} | {
        "gcn": lambda W, V, X, S: ((S @ ((S @ (X @ W)).relu() @ V)) ** 2).sum(),
        "graph attention": attention,
        "factorisation": factorisation,
        "stencil": stencil,
    }


def by_autograd(loss, places):
    import torch

    def run(*arrays):
        leaves = [arrays[place].detach().requires_grad_() for place in places]
        value = loss(*leaves, *arrays[len(leaves) :])
        return value, *torch.autograd.grad(value, leaves)

    return run


def in_jax():
    import jax
    import jax.numpy as jnp

    def scores(U, V, S):
        rows, columns = S.to_bcoo().indices.T
        return rows, columns, (U[rows] * V[columns]).sum(1)

    def attention(Q, V, S):
        def by_row(fold, items):
            return fold(items, rows, len(Q), indices_are_sorted=True)

        rows, columns, products = scores(Q, V, S)
        products *= S.data
        peaks = by_row(jax.ops.segment_max, jax.lax.stop_gradient(products))
        powers = jnp.exp(products - peaks[rows])
        shares = powers / by_row(jax.ops.segment_sum, powers)[rows]
        return (by_row(jax.ops.segment_sum, shares[:, None] * V[columns]) ** 2).sum()

    def stencil(u):
        u = jax.lax.fori_loop(0, _STEPS, lambda _, u: u.at[1:-1, 1:-1].set(_diffused(u)), u)
        return (u * u).sum()

    return {
        "gcn": lambda W, V, X, S: ((S @ (jax.nn.relu(S @ (X @ W)) @ V)) ** 2).sum(),
        "graph attention": attention,
        "factorisation": lambda U, V, S: ((scores(U, V, S)[2] - S.data) ** 2).sum(),
        "mlp": lambda W, V, X: ((jnp.tanh(X @ W) @ V) ** 2).sum(),
        "softmax regression": lambda W, X, Y: -(Y * jax.nn.log_softmax(X @ W)).sum(),
        "convolution": lambda X, W: (jax.lax.conv(X, W, (1, 1), "VALID") ** 2).sum(),
        "strided convolution": lambda X, W: (jax.lax.conv(X, W, (2, 2), "VALID") ** 2).sum(),
        "stencil": stencil,
    }


def flattened(value_and_grad):
    def run(*arrays):
        value, gradients = value_and_grad(*arrays)
        return value, *gradients

    return run
