"""Reductions that read their operands many times over: scratch must not grow with the work."""

import numpy as np
from helpers.scratch_sizes import scratch_bytes

import einloom as el
from fuzz.programs.rounding import compiled

CACHES = 16 << 20
WINDOWS = "np.lib.stride_tricks.sliding_window_view"
# NumPy holds no more than the operands and the result, or einsum would not.
FORMULAS = [
    "np.convolve(x, y, '{mode}')",
    "np.correlate(x, x, '{mode}')",
    f"{WINDOWS}(x, len(y)).{{fold}}({{axis}})",
    f"{WINDOWS}(x, len(y)) @ y",
    f"np.einsum('ij,ij->{{out}}', {WINDOWS}(x, len(y)), {WINDOWS}(x[::-1], len(y)))",
    f"np.einsum('iaj,ibj->ab', *[{WINDOWS}(A, len(y), 0)] * 2)",
    "np.broadcast_to(x, (len(y), len(x))).{fold}({axis})",
    "abs(x[:, None] - y).{fold}({axis})",
    "(A[:, None] - A[:len(y)]).{fold}((0, 1))",
    "A.{fold}(0)",
    "A.T @ A",
]


def check(case):
    n, dtype = case.pick(300_000, 1_000_003, 4_000_000), case.pick("float32", "float64")
    args = [np.empty(shape, dtype) for shape in (n, n // case.pick(2, 7, 50), (n, case.pick(2, 9)))]
    formula = case.pick(*FORMULAS).format(
        mode=case.pick("full", "same", "valid"),
        fold=case.pick("sum", "sum", "max", "mean"),
        axis=case.pick(0, 1, None),
        out=case.pick("i", "j", ""),
    )
    traced = el.jit(compiled(case, "x, y, A", [f"return {formula}"])).trace(*args)
    needed, held = scratch_bytes(traced, case.target), sum(each.nbytes for each in args)
    case.note(f"{n} {dtype}")
    assert needed <= CACHES + 4 * held, f"{needed:.3g} bytes of scratch for {held:.3g} of operands"
