"""Value and gradient, against PyTorch: python -m benchmarks.gradients [NAME...]"""

import sys
import time
import warnings
from statistics import median

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view

import einloom as el

WORKLOADS = {}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32") / shape[-1] ** 0.5


def graph(nodes=20_000):
    return sp.random_array((nodes, nodes), density=16 / nodes, format="csr", dtype="f", rng=0)


def workload(weights, data):
    """The function gives the loss in NumPy and in PyTorch, of the weights and then the data."""

    def register(pair):
        WORKLOADS[pair.__name__] = pair(), weights, data

    return register


def edges(S):
    return torch.repeat_interleave(S.crow_indices().diff()).long(), S.col_indices().long()


@workload(lambda: (normal(64, 64), normal(64, 16)), lambda: (graph(), normal(20_000, 64)))
def gcn():
    return (
        lambda W, V, S, X: ((S @ (np.maximum(S @ (X @ W), 0) @ V)) ** 2).sum(),
        lambda W, V, S, X: ((S @ ((S @ (X @ W)).relu() @ V)) ** 2).sum(),
    )


@workload(lambda: (normal(20_000, 32), normal(20_000, 32) * 2), lambda: (graph(),))
def graph_attention():
    def by_edges(Q, V, S):
        rows, columns = edges(S)
        scores = S.values() * (Q[rows] * V[columns]).sum(1)
        peaks = torch.zeros(len(Q)).scatter_reduce(0, rows, scores.detach(), "amax")
        powers = (scores - peaks[rows]).exp()
        shares = powers / torch.zeros(len(Q)).index_add(0, rows, powers)[rows]
        return (torch.zeros_like(V).index_add(0, rows, shares[:, None] * V[columns]) ** 2).sum()

    return lambda Q, V, S: ((el.softmax(S * (Q @ V.T), axis=1) @ V) ** 2).sum(), by_edges


@workload(lambda: (normal(20_000, 32), normal(20_000, 32) * 2), lambda: (graph(),))
def factorisation():
    def sampled(U, V, S):
        errors = torch.sparse.sampled_addmm(S, U, V.T, beta=-1)
        return (errors.values() ** 2).sum()

    return lambda U, V, S: ((el.stored(S) * (U @ V.T) - S) ** 2).sum(), sampled


@workload(lambda: (normal(256, 512), normal(512, 64)), lambda: (normal(512, 256),))
def mlp():
    return (
        lambda W, V, X: ((np.tanh(X @ W) @ V) ** 2).sum(),
        lambda W, V, X: (((X @ W).tanh() @ V) ** 2).sum(),
    )


@workload(lambda: (normal(128, 32),), lambda: (normal(8192, 128), normal(8192, 32)))
def softmax_regression():
    return (
        lambda W, X, Y: -(Y * np.log(el.softmax(X @ W))).sum(),
        lambda W, X, Y: -(Y * (X @ W).log_softmax(1)).sum(),
    )


def convolution_by(stride):
    def by_windows(X, W):
        windows = sliding_window_view(X, (3, 3), (2, 3))[:, :, ::stride, ::stride]
        return (np.einsum("ncyxij,ocij->noyx", windows, W) ** 2).sum()

    return by_windows, lambda X, W: (F.conv2d(X, W, stride=stride) ** 2).sum()


@workload(lambda: (normal(8, 32, 34, 34), normal(32, 32, 3, 3)), tuple)
def convolution():
    return convolution_by(1)


@workload(lambda: (normal(8, 32, 65, 65), normal(32, 32, 3, 3)), tuple)
def strided_convolution():
    return convolution_by(2)


@workload(lambda: (normal(256, 256),), tuple)
def stencil():
    def diffused(u):
        u = u * 1
        for _ in range(100):
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
        return (u * u).sum()

    return diffused, diffused


def as_tensor(x):
    if sp.issparse(x):
        return torch.sparse_csr_tensor(x.indptr, x.indices, x.data, x.shape)
    return torch.from_numpy(x)


def milliseconds(call):
    """On one thread it is the CPU's time, which other work on the machine disturbs less."""
    clock, times = time.process_time if el.get_num_threads() == 1 else time.perf_counter, []
    for _ in range(7):
        start = clock()
        call()
        times.append(clock() - start)
    return 1000 * median(times)


def measure(name):
    (ours, theirs), weights, data = WORKLOADS[name]
    weights, data = weights(), data()
    alone, both = el.jit(ours, strict=True), el.value_and_grad(ours, range(len(weights)))
    leaves, others = [as_tensor(x).requires_grad_() for x in weights], list(map(as_tensor, data))
    calls = (
        lambda: both(*weights, *data)[1],
        lambda: torch.autograd.grad(theirs(*leaves, *others), leaves),
        lambda: alone(*weights, *data),
    )
    got, want, _ = (call() for call in calls)
    for mine, peers in zip(got, want, strict=True):
        np.testing.assert_allclose(mine, peers, atol=1e-3 * float(peers.abs().max()))
    own, peer, forward = map(milliseconds, calls)
    return f"| {name} | {own:.1f} | {peer:.1f} | {peer / own:.2f} | {own / forward:.1f} |"


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Sparse")
    torch.set_num_threads(el.get_num_threads())
    print("| Workload | einloom, ms | PyTorch eager, ms | Speed-up | Over the function alone |")
    print("|---|---|---|---|---|")
    for name in sys.argv[1:] or WORKLOADS:
        print(measure(name), flush=True)
