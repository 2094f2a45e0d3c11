"""Compiles scalar expressions as one vector loop, to compare them with NumPy."""

import numpy as np

from einloom import driver, ir
from einloom.backends.cpu.target import resolve

TARGETS = ["native", *(["haswell"] if resolve().has("avx512f") else [])]


def compile_map(formulas, *dtypes, target="native", strict_fp=False):
    """`formulas(*elements)` gives a list of expressions. The function gives a list of arrays."""
    n, i = ir.Var("n", low=0), ir.Var("i")
    params = tuple(ir.Tensor(f"x{k}", ir.dtype(dtype), (n,)) for k, dtype in enumerate(dtypes))
    values = formulas(*[param[i] for param in params])
    results = tuple(ir.Tensor(f"y{k}", value.dtype, (n,)) for k, value in enumerate(values))
    stores = tuple(ir.Store(y[i], value) for y, value in zip(results, values, strict=True))
    compiled = compile_loops(
        params, results, loop(i, n, *stores), target=target, strict_fp=strict_fp
    )
    return lambda *arrays: list(compiled(*arrays)) if len(values) > 1 else [compiled(*arrays)]


def loop(var, extent, *body, kind="vector"):
    return ir.For(var, ir.Range(ir.as_index(0), ir.as_index(extent)), body, kind)


def compile_loops(params, results, *body, target="native", strict_fp=False):
    func = ir.Func("f", tuple(params), tuple(results), body, strict_fp)
    return driver.compile_function(func, target=target, auto=False)


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 2, 3, 7.5, info.max, np.inf]
        return np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    info = np.iinfo(dtype)
    near = [0, 1, 2, 3, 7, info.bits - 1, info.bits, info.max - 1, info.max]
    return np.array([*near, *([-1, -2, -7, info.min + 1, info.min] if info.min else [])], dtype)


def all_pairs(values):
    return [side.ravel() for side in np.meshgrid(values, values, indexing="ij")]


def ulps(got, exact):
    """The error in units of the last place. `exact` is more precise than `got`."""
    with np.errstate(all="ignore"):
        rounded = exact.astype(got.dtype)
        unit = np.spacing(np.minimum(abs(rounded), np.nextafter(np.finfo(got.dtype).max, 0)))
        error = np.nan_to_num(abs(got - exact) / unit, nan=np.inf)
    agree = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    return np.where(agree & ~np.isfinite(rounded), 0, error)


def assert_identical(got, want, what=""):
    """Equal, in the signs of zeros too."""
    np.testing.assert_array_equal(got, want, err_msg=what, strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]), what)
