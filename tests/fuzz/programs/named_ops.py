"""Linalg's products, convolutions and pools, against NumPy windows or against MLIR's runner."""

import numpy as np
from helpers import mlir_tools

import einloom as el
from einloom import linalg
from einloom.ops.linalg.named import NAMED
from fuzz import arrays

NAMES = [
    name
    for name, row in NAMED.items()
    if row.layout and row.inputs == 2 and "unsigned" not in name and "transpose" not in name
]


def random_op(case, most_terms):
    """A name, the two inputs and the output, and the attributes."""
    row = NAMED[name := case.pick(*NAMES)]
    offsets = row.windows.lower()
    sizes = {letter: case.pick(1, 2, 3, 3, 5) for letter in offsets}
    others = [letter for letter in row.loops if letter not in offsets]
    sizes |= arrays.sizes_for(case, others, arrays.TILE_SIZES, most_terms // 3 ** len(offsets))
    steps = {
        key: [case.pick(1, 1, 2, 3) for _ in offsets]
        for key in ("strides", "dilations")
        if offsets and len(row.terms[0]) > len(offsets)
    }
    slid = dict(sizes)
    for letter, stride, dilation in _windows(row, steps):
        slid[letter] = (sizes[letter] - 1) * stride + (sizes[letter.lower()] - 1) * dilation + 1
    narrow, wide = case.pick(*[("float32", "float32")] * 3, ("int8", "int32"), ("int32", "float64"))
    parts = zip(row.terms, (slid, sizes, sizes), (narrow, narrow, wide), strict=True)
    return name, [arrays.values(case, [n[x] for x in term], t) for term, n, t in parts], steps


def _windows(row, steps):
    ones = [1] * len(row.windows)
    return zip(row.windows, steps.get("strides", ones), steps.get("dilations", ones), strict=True)


def in_numpy(name, steps, x, y, out):
    row, x = NAMED[name], x.astype(out.dtype)
    for letter, stride, dilation in _windows(row, steps):
        axis, width = row.terms[0].index(letter), y.shape[row.terms[1].index(letter.lower())]
        x = np.lib.stride_tricks.sliding_window_view(x, (width - 1) * dilation + 1, axis)
        x = x[(slice(None),) * axis + (slice(None, None, stride), ..., slice(None, None, dilation))]
    if name.startswith("pooling"):
        fold = {"sum": np.add, "max": np.maximum, "min": np.minimum}[name[-3:]]
        return fold(out, fold.reduce(x, tuple(range(out.ndim, x.ndim)), out.dtype))
    spec = f"{row.terms[0]}{row.windows.lower()},{row.terms[1]}->{row.terms[2]}"
    return out + np.einsum(spec, x, y.astype(out.dtype))


def as_jitted(name, steps):
    return el.jit(lambda x, y, z: getattr(linalg, name)(x, y, outs=[z], **steps), strict=True)


def check(case):
    name, args, steps = random_op(case, case.pick(2000, 100_000))
    case.note(name, steps)
    args = [arrays.laid_out(case, each) if case.chance(0.3) else each for each in args]
    case.expect(as_jitted(name, steps), args, in_numpy(name, steps, *args))


def check_with_runner(case):
    name, args, steps = random_op(case, 300)
    case.note(text := as_jitted(name, steps).trace(*args).mlir())
    case.expect(el.build(el.parse(text, "mlir")), args, mlir_tools.run(text, args, args[2:]))
