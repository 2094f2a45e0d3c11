"""A solver and three kernels of a graph network, checked and timed beside NumPy and SciPy."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from rich import box
from rich.console import Console
from rich.table import Table

from einloom import ir
from einloom.backends.cpu import target
from einloom.backends.cpu.runtime import get_num_threads
from einloom.driver.timing import time_calls
from einloom.frontends.numpy import jit
from einloom.storage.files import read_tensor
from einloom.storage.layout import Array
from einloom.storage.memory import check_fits

_FEATURES = 64
_GRID = 200
_GRAPH_NODES, _GRAPH_EDGES = 50_000, 1_000_000
_BLAS_SPIN_SECONDS = 0.15  # OpenBLAS's threads stay busy after a call, and would slow ours


def conjugate_gradients(A: Any, b: Any) -> Any:
    x, residual, direction = np.zeros_like(b), b.copy(), b.copy()
    size = residual @ residual
    while size > 1e-26 * (b @ b):
        image = A @ direction
        length = size / (direction @ image)
        x += length * direction
        residual -= length * image
        size, before = residual @ residual, size
        direction = residual + size / before * direction
    return x


def matmul_relu(X: Any, W: Any) -> Any:
    return np.maximum(X @ W, 0)


def spmm(S: Any, X: Any) -> Any:
    return S @ X


def sddmm(S: Any, A: Any, B: Any) -> Any:
    return S * (A @ B.T)


def _sddmm_by_hand(S: Any, A: Array, B: Array) -> Any:
    """SciPy would build all of `A @ B.T`, so its users gather rows, a cacheful at a time."""
    rows, values = np.repeat(np.arange(S.shape[0]), np.diff(S.indptr)), S.data.copy()
    for start in range(0, S.nnz, 2048):
        part = slice(start, start + 2048)
        values[part] *= np.einsum("ek,ek->e", A[rows[part]], B[S.indices[part]])
    return scipy.sparse.csr_array((values, S.indices, S.indptr), S.shape)


class Demonstration(NamedTuple):
    name: str
    function: Callable[..., Any]
    peer: Callable[..., Any]
    args: tuple[Any, ...]
    is_sum: bool = True  # so that the peer, on absolute values, gives the scale of its rounding


def run_demo(path: str | None) -> bool:
    """Prints a table, and tells whether every result was right."""
    S = _generated_graph() if path is None else _read_matrix(path)
    machine, console = target.resolve("native"), Console(highlight=False, markup=False)
    rows, columns = S.shape
    console.print(f"S: {path or 'a generated graph'}", soft_wrap=True)
    console.print(f"   {rows:,} x {columns:,}, {S.nnz:,} stored, {S.dtype}; {_FEATURES} features")
    threads = get_num_threads()
    console.print(f"CPU: {machine.name}, {machine.vector_bits}-bit vectors; threads: {threads}")
    table = Table("kernel", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("first call", "einloom", "NumPy/SciPy", "speed-up", "result"):
        table.add_column(heading, justify="right")
    verdicts = []
    with np.errstate(all="ignore"):
        for job in _jobs(S):
            compiled, start = jit(job.function), time.perf_counter()
            result, first = compiled(*job.args), time.perf_counter() - start
            ours = time_calls(compiled, job.args).median
            theirs = time_calls(job.peer, job.args).median
            verdicts.append(_is_right(result, job))
            times = [f"{1e3 * seconds:,.3f} ms" for seconds in (ours, theirs)]
            verdict = "ok" if verdicts[-1] else "WRONG"
            table.add_row(job.name, f"{first:.2f} s", *times, f"{theirs / ours:.1f}x", verdict)
            time.sleep(_BLAS_SPIN_SECONDS)
    console.print(table)
    return all(verdicts)


def _generated_graph() -> Any:
    """A few nodes have most of the edges, as in real networks."""
    rng = np.random.default_rng(0)
    ends = (_GRAPH_NODES * rng.random((2, _GRAPH_EDGES)) ** 2).astype(np.int32)
    weights = rng.random(_GRAPH_EDGES, np.float32)
    return scipy.sparse.csr_array((weights, tuple(ends)), (_GRAPH_NODES, _GRAPH_NODES))


def _read_matrix(path: str) -> Any:
    matrix = read_tensor(path, "coo")
    if len(matrix.shape) != 2:
        raise ir.ArgumentError(f"the demo needs a matrix, and {path} has shape {matrix.shape}")
    check_fits(sum(matrix.shape) * _FEATURES * 64, f"the demo on a matrix of shape {matrix.shape}")
    values = matrix.values.astype(np.result_type(matrix.dtype, np.float32))
    coordinates = matrix.coordinates(0), matrix.coordinates(1)
    return scipy.sparse.csr_array((values, coordinates), matrix.shape)


def _jobs(S: Any) -> Iterator[Demonstration]:
    rng = np.random.default_rng(1)
    A, X, W = (
        rng.standard_normal((rows, _FEATURES)).astype(S.data.real.dtype)
        for rows in (*S.shape, _FEATURES)
    )
    line = scipy.sparse.diags_array([-1.0, 2.2, -1.0], offsets=[-1, 0, 1], shape=(_GRID, _GRID))
    system = scipy.sparse.kronsum(line, line, format="csr"), rng.random(_GRID**2)
    yield Demonstration("CG on a grid", conjugate_gradients, conjugate_gradients, system, False)
    yield Demonstration("matmul + ReLU", matmul_relu, matmul_relu, (X, W))
    yield Demonstration("SpMM", spmm, spmm, (S, X))
    yield Demonstration("SDDMM", sddmm, _sddmm_by_hand, (S, A, X))


def _is_right(result: Any, job: Demonstration) -> bool:
    """Sums in another order round differently, by an amount that follows their absolute terms."""
    wanted = job.peer(*job.args)
    scale = job.peer(*map(abs, job.args)) if job.is_sum else 100 * abs(wanted).max()
    if result.shape != wanted.shape:
        return False
    if scipy.sparse.issparse(wanted):
        if not all(
            np.array_equal(getattr(result, n), getattr(wanted, n)) for n in ("indptr", "indices")
        ):
            return False
        result, wanted, scale = result.data, wanted.data, scale.data
    precision = np.finfo(wanted.dtype)
    is_close = abs(result - wanted) <= 1000 * precision.eps * scale + precision.tiny
    return bool(np.all(is_close | ~np.isfinite(scale)))
