"""Checks and times einloom on a GPU, against PyTorch, and CuPy and JAX where they are installed.

    python -m benchmarks.gpu [ROW...] [--shrink N] [--device cpu]

It prints a table in Markdown. `--device cpu --shrink 64` only shows that the script itself works.
"""

import argparse
import math
import os
import statistics
import sys
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import torch

import einloom as el

BUDGET = 420  # seconds, after which the compilers among the peers are left out
ROUNDS, ROUND_SECONDS = 7, 0.02


class Row(NamedTuple):
    ours: Callable  # in NumPy's terms, which dense CuPy arrays also take
    theirs: Callable  # in PyTorch's
    args: tuple
    traffic: float = 0  # the bytes that must move
    flops: float = 0
    tolerance: float = 1e-4  # of the largest result
    in_jax: Callable | None = None  # given `jax.numpy`


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape).to(dtype)


def csr(rows, columns, values, size):
    matrix = torch.sparse_coo_tensor(torch.stack([rows, columns]), values, (size, size))
    matrix = matrix.coalesce().to_sparse_csr()
    parts = matrix.crow_indices().int(), matrix.col_indices().int(), matrix.values()
    return torch.sparse_csr_tensor(*parts, matrix.shape)


def graph(size, degree=21, skew=1):
    rows = (torch.rand(size * degree) ** skew * size).long().clamp(max=size - 1)
    return csr(rows, torch.randint(size, rows.shape), torch.rand(len(rows)), size)


def bytes_of(*arrays):
    return sum(x.nbytes if x.layout is torch.strided else 8 * x._nnz() for x in arrays)


def chain(k):
    x, y = normal((1 << 26) // k**2), normal((1 << 26) // k**2)

    def formula(xp):
        return lambda x, y: xp.tanh(x) * y + xp.exp(-x * x)

    return Row(formula(np), formula(torch), (x, y), bytes_of(x, x, y), in_jax=formula)


def softmax(k):
    def formula(xp):
        def function(x):
            e = xp.exp(x - x.max(-1, keepdims=True))
            return e / e.sum(-1, keepdims=True)

        return function

    x = normal(32768 // k, 2048 // k)
    return Row(formula(np), lambda x: x.softmax(-1), (x,), bytes_of(x, x), in_jax=formula)


def layer_norm(k):
    def formula(xp):
        return lambda x: (x - x.mean(-1, keepdims=True)) / xp.sqrt(x.var(-1, keepdims=True) + 1e-5)

    def theirs(x):
        return torch.nn.functional.layer_norm(x, x.shape[-1:])

    x = normal(65536 // k, 1024 // k)
    return Row(formula(np), theirs, (x,), bytes_of(x, x), in_jax=formula)


def stencil(k):
    def laplacian(u):
        return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]

    u = normal(8192 // k, 8192 // k)
    return Row(laplacian, laplacian, (u,), bytes_of(u, u), in_jax=lambda _: laplacian)


def spmv(k, skew=1):
    S = graph((1 << 20) // k**2, skew=skew)
    x = normal(len(S))
    return Row(lambda S, x: S @ x, torch.mv, (S, x), bytes_of(S, x, x))


def spmv_skewed(k):
    return spmv(k, skew=3)


def spmm(k):
    S = graph((1 << 20) // k**2)
    X = normal(len(S), 64)
    return Row(lambda S, X: S @ X, torch.mm, (S, X), bytes_of(S, X, X))


def sddmm(k):
    def theirs(S, A, B):
        return torch.sparse.sampled_addmm(S, A, B.T, beta=0).values() * S.values()

    S = graph((1 << 20) // k**2)
    A, B = normal(len(S), 64), normal(len(S), 64)
    return Row(lambda S, A, B: S * (A @ B.T), theirs, (S, A, B), bytes_of(S, S, A, B))


def graph_attention(k):
    def theirs(S, Q, K, V):
        scores = torch.sparse.sampled_addmm(S, Q, K.T, beta=0).values() * S.values()
        lengths = S.crow_indices().diff().long()
        rows = torch.repeat_interleave(lengths, output_size=len(scores))
        e = (scores - torch.segment_reduce(scores, "max", lengths=lengths)[rows]).exp()
        e /= torch.segment_reduce(e, "sum", lengths=lengths)[rows]
        return torch.sparse_csr_tensor(S.crow_indices(), S.col_indices(), e, S.shape) @ V

    S = graph((1 << 20) // k**2)
    dense = [normal(len(S), 32) for _ in range(3)]
    return Row(lambda S, Q, K, V: el.softmax(S * (Q @ K.T)) @ V, theirs, (S, *dense))


def mttkrp(k):
    def ours(i, j, m, values, B, C):
        result = np.zeros_like(B)
        np.add.at(result, i, values[:, None] * B[j] * C[m])
        return result

    def theirs(i, j, m, values, B, C):
        return torch.zeros_like(B).index_add_(0, i, values[:, None] * B[j] * C[m])

    size, count = 65536 // k, 20_000_000 // k**2
    i, j, m = (torch.randint(size, (count,)) for _ in range(3))
    return Row(
        ours, theirs, (i.sort().values, j, m, normal(count), normal(size, 32), normal(size, 32))
    )


def conjugate_gradients(k):
    def solve(A, b):
        x, r, p = b * 0, b * 1, b * 1
        rho = r @ r
        while rho > 1e-12:
            q = A @ p
            alpha = rho / (p @ q)
            x, r = x + alpha * p, r - alpha * q
            rho, before = r @ r, rho
            p = r + rho / before * p
        return x

    side = 2048 // k
    at = torch.arange(side * side)
    columns = torch.cat([(at + step) % len(at) for step in (0, 1, -1, side, -side)])
    values = torch.tensor([4.1, -1, -1, -1, -1], dtype=torch.float64).repeat_interleave(len(at))
    A = csr(at.repeat(5), columns, values, len(at))
    return Row(solve, solve, (A, normal(len(at), dtype=torch.float64)))


def min_plus(k):
    def formula(_):
        return lambda A, B: (A[:, :, None] + B[None]).min(1)

    A, B = (normal(1024 // k, 1024 // k) for _ in range(2))
    theirs = lambda A, B: (A[:, :, None] + B[None]).amin(1)  # noqa: E731
    return Row(formula(np), theirs, (A, B), flops=2 * len(A) ** 3, in_jax=formula)


def nearest_centres(k):
    def nearest(X, C):
        return ((X[:, None] - C[None]) ** 2).sum(-1).argmin(1)

    X, C = (normal(count // k, 32).mul(4).round() for count in (1 << 17, 256))
    return Row(nearest, nearest, (X, C), flops=3 * X.numel() * len(C), in_jax=lambda _: nearest)


def product(k):
    def formula(xp):
        return lambda A, B, bias: xp.maximum(A @ B + bias, 0)

    A, B = (normal(4096 // k, 4096 // k) for _ in range(2))
    theirs = lambda A, B, bias: torch.addmm(bias, A, B).relu()  # noqa: E731
    return Row(formula(np), theirs, (A, B, normal(len(A))), flops=2 * len(A) ** 3, in_jax=formula)


def product_bfloat16(k):
    A, B = (normal(4096 // k, 4096 // k, dtype=torch.bfloat16) for _ in range(2))
    return Row(lambda A, B: A @ B, torch.mm, (A, B), flops=2 * len(A) ** 3, tolerance=2e-2)


ROWS = [
    *[chain, softmax, layer_norm, stencil, spmv, spmv_skewed, spmm, sddmm, graph_attention],
    *[mttkrp, conjugate_gradients, min_plus, nearest_centres, product, product_bfloat16],
]


def elapsed(run, calls):
    """By the device's events. JAX has a stream of its own, so its calls wait for their results."""
    if torch.get_default_device().type == "cpu":
        started = time.perf_counter()
        for _ in range(calls):
            run()
        return time.perf_counter() - started
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    for _ in range(calls):
        run()
    stop.record()
    stop.synchronize()
    return start.elapsed_time(stop) / 1e3


def timed(run):
    """The seconds of the first call, and of a later one."""
    started = time.perf_counter()
    elapsed(run, 1)
    first = time.perf_counter() - started
    calls = math.ceil(ROUND_SECONDS / elapsed(run, 1))
    return first, statistics.median(elapsed(run, calls) / calls for _ in range(ROUNDS))


def peers(row, may_compile):
    yield "PyTorch", lambda: row.theirs(*row.args)
    if row.in_jax is None:
        return
    if may_compile:
        compiled = torch.compile(row.theirs)
        yield "torch.compile", lambda: compiled(*row.args)
    if find_spec("cupy"):
        cupy = import_module("cupy")
        function, arrays = row.in_jax(cupy), list(map(cupy.from_dlpack, row.args))
        yield "CuPy", lambda: function(*arrays)
    if (
        may_compile
        and find_spec("jax")
        and (jax := import_module("jax")).default_backend() == "gpu"
    ):
        jax.config.update("jax_default_matmul_precision", "highest")
        jitted, held = jax.jit(row.in_jax(jax.numpy)), list(map(jax.numpy.from_dlpack, row.args))
        yield "JAX", lambda: jitted(*held).block_until_ready()


def peak_of(row, seconds, bandwidth):
    if row.traffic:
        return f"{row.traffic / seconds / bandwidth:.0%} of bandwidth"
    if not row.flops:
        return ""
    A = normal(*[min(len(row.args[0]), 4096)] * 2, dtype=row.args[0].dtype)
    return f"{row.flops / seconds / (2 * len(A) ** 3 / timed(lambda: A @ A)[1]):.0%} of a product's"


def measured(row, bandwidth, may_compile):
    jitted = el.jit(row.ours, strict=True)
    first, seconds = timed(lambda: jitted(*row.args))
    got, wanted = jitted(*row.args), row.theirs(*row.args).double()
    got = (got if got.layout is torch.strided else got.values()).double()
    torch.testing.assert_close(got, wanted, rtol=0, atol=row.tolerance * float(wanted.abs().max()))
    times = {name: timed(run) for name, run in peers(row, may_compile)}
    best = min(times, key=lambda name: times[name][1])
    theirs = f"{times['torch.compile'][0]:.2f}" if "torch.compile" in times else ""
    return [
        *[f"{seconds * 1e3:.3f}", peak_of(row, seconds, bandwidth), best],
        *[f"{times[best][1] * 1e3:.3f}", f"{times[best][1] / seconds:.2f}", f"{first:.2f}", theirs],
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", help=", ".join(row.__name__ for row in ROWS))
    parser.add_argument("--shrink", type=int, default=1, help="divides the sizes")
    parser.add_argument("--device", default="cuda")
    options, started, failed = parser.parse_args(), time.monotonic(), False
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    torch.set_default_device(options.device)
    torch.set_float32_matmul_precision("highest")
    is_real = options.device != "cpu"
    x = normal((1 << 27) // options.shrink**2)
    bandwidth = 2 * x.nbytes / timed(x.clone)[1]
    print(
        f"{torch.cuda.get_device_name() if is_real else 'CPU'}: copies {bandwidth / 1e9:.0f} GB/s\n"
    )
    print("| Row | ms | Share | Fastest peer | Its ms | Ratio | First call, s | torch.compile's |")
    print("| --- " * 8 + "|")
    for make in ROWS:
        if options.rows and make.__name__ not in options.rows:
            continue
        torch.manual_seed(0)
        try:
            cells = measured(
                make(options.shrink), bandwidth, is_real and time.monotonic() - started < BUDGET
            )
        except Exception as error:
            failed, cells = True, [f"FAILED: {type(error).__name__}: {str(error).splitlines()[0]}"]
        print("|", " | ".join([make.__name__, *cells]), "|", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
