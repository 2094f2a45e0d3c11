"""Each function in `jit`'s table, in a form, a size, a dtype and a layout that NumPy accepts."""

import math
from functools import partial, reduce

import numpy as np
import scipy

from benchmarks.sweep import Case, by_name, function_of, lambda_of
from einloom.frontends.numpy import table

SIZES = [3_000, 100_000, 2_000_000]
DTYPES = ["float64", "float32", "int64", "int32", "uint8", "int16", "bool", "complex128"]
_DTYPE_SHARES = [0.3, 0.25, 0.12, 0.1, 0.08, 0.05, 0.05, 0.05]
_ATTEMPTS = 40

# The arguments that a function may take. x and y are alike, v and w are vectors, s is a short
# vector, i holds indices, m is a mask, k is a small integer and A is positive definite.
_USUAL = ["x", "x", "x, axis=0", "x, axis=-1", "x, y", "[x, y]", "[x, y], axis=-1", "x, k"]
_FORMS = {
    "concatenate stack": ["[x, y]", "[x, y], axis=-1"],
    "hstack vstack dstack column_stack block": ["[x, y]"],
    "split array_split vsplit hsplit dsplit": ["x, [1, 2]"],
    "unstack": ["x[:50]", "x[..., :50], axis=-1"],
    "broadcast_to": ["x, (k, *x.shape)"],
    "einsum": ["'ij,jk', A, A", "'ij,ij->i', A, A"],
    "fromfunction": ["np.add, A.shape"],
    "ix_": ["i, i"],
    "put": ["v, i, k"],
    "put_along_axis": ["v, i, k, 0"],
    "copyto": ["x, y", "x, y, where=m"],
    "fill_diagonal": ["A, k"],
    "cho_solve": ["(A, True), A[0]", "(A, True), A"],
    "clip": ["x, 1, k", "x, y, None"],
    "where": ["m, x, y", "m", "m, x, 0"],
    "select": ["[m, x > y], [x, y]"],
    "compress extract": ["m.ravel(), x.ravel()"],
    "take": ["x, i", "x, i, axis=0", "x, i, axis=-1"],
    "take_along_axis": ["v, i, 0"],
    "delete": ["v, i", "x, 1, axis=-1"],
    "insert": ["x, 1, 0, axis=-1"],
    "choose": ["m, [x, y]"],
    "tile pad": ["x, 3"],
    "roll repeat": ["x, 3", "x, 3, axis=0", "x, 3, axis=-1"],
    "reshape": ["x, -1"],
    "moveaxis swapaxes": ["x, 0, -1"],
    "astype": ["x, 'float32'", "x, 'float64'", "x, 'int32'"],
    "full": ["x.shape, k"],
    "zeros ones": ["x.shape"],
    "arange": ["x.size"],
    "linspace logspace": ["0, 1, x.size"],
    "eye tri identity": ["len(A)"],
    "indices": ["x.shape"],
    "meshgrid outer kron": ["v, s"],
    "convolve correlate": ["v, s", "v, s, 'same'"],
    "polyval": ["s, x"],
    "dot matmul inner": ["A, A.T", "A, A", "A, A[0]", "A[0], A", "v, w"],
    "matvec": ["A, A[0]"],
    "vecmat": ["A[0], A"],
    "tensordot": ["A, A, 1", "A, A, 2"],
    "multi_dot": ["[A, A, A[0]]"],
    "matrix_power": ["A, 3"],
    "cross": ["v[3:].reshape(-1, 3), w[3:].reshape(-1, 3)"],
    "solve solve_triangular": ["A, A[0]", "A, A"],
    "inv det slogdet cholesky cho_factor cov corrcoef trace diag": ["A"],
    "triu tril": ["A", "A, k"],
    "diagflat": ["A[0]"],
    "bincount": ["i", "i, v"],
    "unravel_index": ["i, x.shape"],
    "searchsorted": ["np.arange(k * 100), v"],
    "digitize": ["v, np.arange(k)"],
    "interp": ["v, np.arange(len(s)), s"],
    "histogram": ["x", "x, 100", "x, np.arange(k)"],
    "quantile nanquantile percentile nanpercentile": ["x, 0.3", "x, [0.1, 0.9], axis=-1"],
    "partition argpartition": ["x, 1", "x, x.shape[-1] // 2", "x, 1, axis=0"],
    "union1d setdiff1d intersect1d isin": ["x, y"],
    "lexsort": ["[v, w]"],
    "gradient trapezoid diff average": ["x", "x, axis=0"],
}
FORMS = by_name(_FORMS)
_WRITERS = ("np.put", "np.copyto", "np.fill_diagonal", ".at(", "out=")
_METHODS = {
    "reduce": ["x, axis=0", "x, axis=-1", "x, axis=None"],
    "accumulate": ["x, axis=0", "x, axis=-1"],
    "outer": ["v, s"],
    "at": ["v, i, w", "v, i, k"],
}
_OPERATORS = [
    *["x[i]", "x[..., i]", "x[m]", "v[i]", "v[w > 8.9] ** 1.5", "x[::-1] + y", "x.T.copy()"],
    *["np.maximum(x, y, out=x)", "np.negative(y, out=x)", "x.flatten()", "x[1:] - x[:-1]"],
    *[f"x {sign} {other}" for sign in ("//", "%", "/", "**", "<", "&") for other in ("k", "3")],
]
_NORMAL = ["cdf", "sf", "pdf", "logpdf"]


def _spellings():
    """Each function of the table that a user can name."""
    table.has_row(None)
    homes = {"np": np, "np.linalg": np.linalg}
    homes |= {"scipy.special": scipy.special, "scipy.linalg": scipy.linalg}
    for function in table.FUNCTIONS:
        owner, path = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if isinstance(owner, np.ufunc):
            path = f"{owner.__name__}.{path}"
        for home, module in homes.items():
            if (
                reduce(lambda at, part: getattr(at, part, None), path.split("."), module)
                == function
            ):
                yield f"{home}.{path}", function
                break


def _forms(function):
    name = function.__name__
    if isinstance(getattr(function, "__self__", None), np.ufunc):
        # Few of them make sense as a fold.
        is_fold = function.__self__.identity is not None or "m" in function.__self__.__name__[:2]
        return _METHODS.get(name, []) if is_fold else []
    if isinstance(function, np.ufunc) and name not in FORMS:
        return ["x"] if function.nin == 1 else ["x, y", "x, y", "x, k", "x, y[..., :1]"]
    return FORMS.get(name, _USUAL)


def _shape(rng, size):
    shares = rng.dirichlet([1.5] * rng.integers(1, 4))
    return tuple(max(round((size * rng.uniform(0.7, 1.3)) ** share), 2) for share in shares)


def _array(rng, shape, dtype, layout="C"):
    if layout == "strided":
        return _array(rng, (*shape[:-1], 2 * shape[-1]), dtype)[..., ::2]
    values = rng.uniform(0.1, 9, shape)
    if dtype == "bool":
        values = values < 4.5
    elif dtype == "complex128":
        values = values + 1j * rng.random(shape)
    return values.astype(dtype, order=layout)


def _arguments(rng, names, size, dtype):
    shape, layout = _shape(rng, size), rng.choice(["C", "C", "C", "F", "strided"])
    short = int(rng.integers(3, 20))
    length, side = 3 * (size // 3 // (short if "s" in names else 1)), math.isqrt(size // 4)
    makers = {
        "x": lambda: _array(rng, shape, dtype, layout),
        "v": lambda: _array(rng, (length,), dtype, layout),
        "s": lambda: _array(rng, (short,), dtype),
        "i": lambda: rng.integers(0, *_reach(shape, length, names)),
        "m": lambda: rng.random(shape) < rng.choice([0.01, 0.5]),
        "k": lambda: int(rng.integers(2, 8)),
        "A": lambda: _positive_definite(rng, side, dtype),
    }
    return [makers[{"y": "x", "w": "v"}.get(name, name)]() for name in names]


def _reach(shape, length, names):
    """The limit of the indices, and their number."""
    return (min(shape), min(shape)) if "x" in names else (length, length)


def _positive_definite(rng, side, dtype):
    square = rng.random((side, side))
    return (square + square.T + 2 * side * np.eye(side)).astype(dtype)


def _in_any_order(result):
    return np.sort(result, axis=None)


def _drawn(rng, texts):
    """A call that NumPy accepts."""
    for _ in range(_ATTEMPTS):
        body, dtype = rng.choice(texts), rng.choice(DTYPES, p=_DTYPE_SHARES)
        text, names = lambda_of(body, "xyvwsimkA")
        try:
            function_of(text)(*_arguments(rng, names, 60, dtype))
            arguments = _arguments(rng, names, rng.choice(SIZES), dtype)
            copies = [np.copy(each) for each in arguments]
            function_of(text)(*arguments)
        except Exception:
            continue
        # `f(x, y)` may take its second argument as `out`.
        if any(each in body for each in _WRITERS) or all(map(np.array_equal, copies, arguments)):
            case = Case.of(text, *arguments)
            if "empty" in body:
                return case._replace(as_arrays=np.shape)
            has_ties = "partition" in body or "argsort" in body
            return case._replace(as_arrays=_in_any_order) if has_ties else case
    return None


def makers():
    calls = [(name, [f"{name}({form})" for form in _forms(each)]) for name, each in _spellings()]
    calls += [(text, [text]) for text in _OPERATORS]
    calls += [(f"scipy.stats.norm.{name}", [f"scipy.stats.norm.{name}(x)"]) for name in _NORMAL]
    return {name: partial(_drawn, texts=texts) for name, texts in calls if texts}
