"""Each of SciPy's sparse functions, methods and operators in `jit`'s table."""

from functools import partial

import numpy as np
import scipy.sparse as sp

from benchmarks.sweep import Case, by_name, function_of, lambda_of
from einloom.frontends.numpy import classes, table  # noqa: F401  (`classes` fills the table)

SIZES = [2_000, 30_000, 400_000]  # in entries
CLASSES = [sp.csr_array, sp.csc_array, sp.coo_array, sp.csr_matrix]
_CLASS_SHARES = [0.5, 0.2, 0.2, 0.1]
DTYPES = ["float64", "float64", "float32", "float32", "int64"]
_ATTEMPTS = 20

# S and T are alike and square, Z is tiny, and D is stored by diagonals. x and X can be multiplied
# by them, i holds indices, m is a mask and k is a small integer. v, r and c are shuffled triplets,
# and B is a dense matrix that is mostly zeros.
_NAMES = "STZDxXimkvrcB"
_FOLDS = ["S.{}()", "S.{}(axis=0)", "S.{}(axis=1)"]
_METHODS = by_name(
    {
        "sum mean max min nanmax nanmin argmax argmin count_nonzero getnnz": _FOLDS,
        "multiply": ["S.{}(T)", "S.{}(x)", "S.{}(x[:, None])"],
        "maximum minimum": ["S.{}(T)"],
        "dot": ["S.{}(x)", "S.{}(T)"],
        "tensordot": ["S.{}(X, 1)"],
        "power getrow getcol": ["S.{}(k)"],
        "astype": ["S.{}('float32')", "S.{}('float64')"],
        "asformat": ["S.{}('csr')", "S.{}('csc')", "S.{}('coo')"],
        "reshape": ["S.{}(1, -1)"],
        "toarray todense": ["S[:300].{}()"],
        "setdiag": ["((C := S.copy()).{}(k), C)[1]"],
        "eliminate_zeros sum_duplicates sort_indices": ["((C := S.copy()).{}(), C)[1]"],
    }
)
_FUNCTIONS = by_name(
    {
        "hstack vstack block_diag": ["[S, T]", "[S, T], format='csr'"],
        "block_array bmat": ["[[S, T], [None, S]]", "[[S, T], [None, S]], format='csr'"],
        "kron kronsum": ["S, Z", "Z, S, format='csr'"],
        "eye eye_array identity": ["len(x)", "len(x), format='csr'"],
        "diags diags_array": ["x", "[x, x[1:]], offsets=[0, 1], format='csr'"],
        "spdiags": ["X.T[:2], [0, 1], len(X), len(X)"],
        "dia_array dia_matrix": ["(X.T[:2], [0, 1]), shape=(len(X), len(X))"],
        "csr_array csr_matrix csc_array csc_matrix coo_array coo_matrix": [
            *["S", "B", "(v, (r, c)), shape=(len(x), len(x))"]
        ],
        "matrix_power": ["S, 2"],
        "norm": ["S", "S, 1", "S, axis=1"],
    }
)
_OPERATORS = [
    *["S @ x", "x @ S", "S.T @ x", "S @ X", "X.T @ S", "S @ T", "S.T @ S", "S + T", "S - T.T"],
    *["S * T", "S * k", "S / k", "S * x", "-S", "abs(S)", "S ** 2", "S > k", "S != T", "S.real"],
    *["S[i]", "S[:, i]", "S[m]", "S[m][:, m]", "S[i, i]", "S[k, k]", "S[k : k + 100]", "S[::2]"],
    *["S[:, k : k + 100]", "S[[k]]", "D @ x", "D.T @ X", "D + S", "D * k", "D.tocsr()"],
]


def _matrix(rng, side, per_row, structure, dtype):
    count = side * per_row
    rows, columns = rng.integers(side, size=(2, count))
    if structure == "banded":
        columns = (rows + rng.integers(2 * per_row, size=count)) % side
    elif structure == "skewed":
        rows = rng.permutation(side)[(side * rng.random(count) ** 2).astype(int)]
    coordinates = rows.astype("int32"), columns.astype("int32")
    return sp.coo_array((rng.uniform(1, 9, count).astype(dtype), coordinates), (side, side))


def _arguments(rng, names, size, dtype, cls):
    per_row, structure = int(rng.integers(2, 14)), rng.choice(["uniform", "banded", "skewed"])
    side = max(int(size * rng.uniform(0.7, 1.3)) // per_row, 16)
    matrix = partial(_matrix, rng, side, per_row, structure, dtype)
    triplets, width = matrix() if "v" in names else None, max(int(size**0.5), 4)
    makers = {
        "S": lambda: cls(matrix().tocsr()),
        "Z": lambda: cls(_matrix(rng, 3, 2, "uniform", dtype).tocsr()),
        "D": lambda: sp.dia_array(
            (rng.uniform(1, 9, (per_row, side)).astype(dtype), np.arange(per_row) - 1), (side, side)
        ),
        "x": lambda: rng.uniform(1, 9, side).astype(dtype),
        "X": lambda: rng.uniform(1, 9, (side, rng.integers(2, 40))).astype(dtype),
        "i": lambda: rng.integers(side, size=side // 4),
        "m": lambda: rng.random(side) < 0.5,
        "k": lambda: int(rng.integers(2, 8)),
        "v": lambda: triplets.data,
        "r": lambda: triplets.row,
        "c": lambda: triplets.col,
        "B": lambda: (rng.random((width, width)) < 0.05).astype(dtype),
    }
    return [makers[{"T": "S"}.get(name, name)]() for name in names]


def _as_arrays(result):
    if isinstance(result, tuple):
        return tuple(map(_as_arrays, result))
    if not sp.issparse(result):
        return result
    (listed := result.tocoo(copy=True)).sum_duplicates()
    return result.shape, *listed.coords, listed.data


def _drawn(rng, texts):
    """A call that SciPy accepts."""
    for _ in range(_ATTEMPTS):
        text, names = lambda_of(rng.choice(texts), _NAMES)
        kind = rng.choice(DTYPES), CLASSES[rng.choice(len(CLASSES), p=_CLASS_SHARES)]
        if kind[1] is sp.coo_array and "S[" in text:  # SciPy takes rows times entries for that
            continue
        try:
            function_of(text)(*_arguments(rng, names, 60, *kind))
        except Exception:
            continue
        case = Case.of(text, *_arguments(rng, names, rng.choice(SIZES), *kind))
        return case._replace(as_arrays=_as_arrays)
    return None


def makers():
    table.has_row(None)
    calls = {text: [text] for text in _OPERATORS}
    for name in table.METHODS:
        if any(hasattr(cls, name) for cls in CLASSES):
            calls[name] = [form.format(name) for form in _METHODS.get(name, ["S.{}()"])]
    for function in table.FUNCTIONS:
        if (getattr(function, "__module__", None) or "").startswith("scipy.sparse"):
            name = function.__name__
            path = f"sp.{name}" if hasattr(sp, name) else f"sp.linalg.{name}"
            calls[name] = [f"{path}({form})" for form in _FUNCTIONS.get(name, ["S"])]
    return {f"sparse.{name}": partial(_drawn, texts=texts) for name, texts in calls.items()}
