"""Random SciPy programs on formats that SciPy lacks, against SciPy on the same matrices.

Such a tensor keeps the zeros that it computes, so only its non-zeros must be where SciPy's are.
"""

from importlib.util import find_spec

import numpy as np
import scipy.sparse as sp
from helpers.numpy_oracle import assert_same

import einloom as el
from fuzz import arrays
from fuzz.case import assert_canonical

# `a` and `b` are sparse, and all have the shape of `D`.
MAPS = [
    *["{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} * D", "{a} * D[0]", "{a} * D[:, :1]", "-{a}"],
    *["{a} * 2", "abs({a})", "{a}.T.T", "{a} * ({a} > 1)", "{a}.astype(float)", "{a}.maximum({b})"],
    *["{a} * (D @ (D.T @ D))", "{a} @ ({b}.T @ {a})"],
]
PAIRS = "{a}[[0, 2], [1, 1]]"
LAST = [
    *["{a}", "{a}.T", "{a} @ D[0]", "{a} @ D[0]", "D[:, 0] @ {a}", "{a} @ D.T", "{a}.T @ D"],
    *["{a} @ {b}.T", "{a}.T @ {b}", "{a}.sum()", "{a}.sum(0)", "{a}.sum(1)", "{a} + D"],
    *["{a}.max(1).toarray()", "{a}.min()", "{a}.diagonal()", "{a}.toarray()", "{a}[1:, ::2]"],
    *["{a}.reshape({a}.shape[::-1])", "{a}.argmax(1)", "{a}.count_nonzero()"],
    *["{a}[[2, 0, 2]]", "{a}[:, [-1, 1]]", "{a}[D[:, 0] > 0] @ D[0]", PAIRS],
    *["{a}[1, [2, 0]]", "{a}[[1, 0], 1:]", "{a}[:, D[0] > 0].sum(1)"],
]
FORMATS = [
    *["dia", "dia", "ell", "ell", el.Format(("dense", "ell"), (1, 0))],
    *[el.Format(("dense", "loose_compressed")), el.Format(("batch", "compressed")), "csr"],
]


def _held(case, matrix):
    if case.chance(0.15) and find_spec("sparse"):
        import sparse

        return case.pick(sparse.COO, sparse.GCXS).from_scipy_sparse(matrix)
    ratio = arrays.fitting_ratio(case, matrix.toarray(), 1)
    return el.convert(matrix, case.pick(*FORMATS, *[ratio] * 3))


def _matrix(case, shape, dtype):
    rows, columns = np.indices(shape)
    pattern = case.pick(
        case.data.random(shape) < case.pick(0, 0.1, 0.4),
        np.isin(columns - rows, case.data.integers(-shape[0], shape[1], 4)),
        (columns + rows) % 4 < case.pick(1, 2),
    )
    return sp.csr_array((case.data.integers(-1, 4, shape) * pattern).astype(dtype))


def check(case):
    shape = case.pick(3, 4, 9, 70), case.pick(3, 4, 16, 37, 70)
    dtype = case.pick("float32", "float64", "float64", "int64")
    matrices = [_matrix(case, shape, dtype) for _ in "AB"]
    D = case.data.integers(-1, 2, shape).astype(dtype)
    names, lines = ["A", "B"], []
    for templates in [MAPS] * case.pick(0, 0, 1) + [LAST]:
        line = case.pick(*templates).format(a=names[-1], b=case.pick(*names))
        names.append(f"x{len(lines)}")
        lines.append(f"{names[-1]} = {line}")
    source = "\n    ".join(["def f(A, B, D):", *lines, f"return {names[-1]}"])
    exec(source, namespace := {})
    want = namespace["f"](*matrices, D)
    if PAIRS.removeprefix("{a}") in source and sp.issparse(want):  # of SciPy's COO class alone
        want = want.toarray()
    held = [_held(case, matrix) for matrix in matrices]
    format = case.pick(None, None, *FORMATS[1:]) if sp.issparse(want) and want.ndim == 2 else None
    case.note(source, *held, *[matrix.toarray() for matrix in matrices], f"format={format}")
    got = el.jit(namespace["f"], format=format, strict=True)(*held, D)
    assert hasattr(got, "nnz") == sp.issparse(want), type(got)
    assert_canonical(got)
    got = got.todense() if hasattr(got, "fill_value") else got
    assert_same(got, want, tolerance=64 * (abs(want).sum() >= 1 << 22))  # such sums may round
