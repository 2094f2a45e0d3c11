"""Random programs that build, index, take apart and change SciPy's matrices, against SciPy itself.

Values are small whole numbers, so any order of a sum gives the same bits.
"""

import linecache
import math
import re
import warnings
from copy import deepcopy
from functools import partial
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.scipy_oracle import assert_as_scipy, by_scipy

import einloom as el
from einloom.frontends.numpy import variant
from einloom.frontends.numpy.lineage import is_canonical
from einloom.interp.entry import call
from einloom.plan import host_steps
from einloom.plan.host_steps import is_one_kernel
from fuzz.case import assert_canonical

# `a` and `b` are matrices, and `m` is one that the program made. `i` and `j` are vectors of
# indices, `k` is an integer, `v` a vector of values, and `D` a dense matrix.
INDEXING = [
    *["{a}[i]", "{a}[:, j]", "{a}[i][:, j]", "{a}[i[:, None], j]", "{a}[np.ix_(i, j)]"],
    *["{a}[i, j]", "{a}[k]", "{a}[:, k]", "{a}[k, j]", "{a}[i, k]", "{a}[k, -1]", "{a}[[k]]"],
    *["{a}[i, 1:]", "{a}[::2, j]", "{a}[[1, 0, 1]]", "{a}[1]", "{a}[0, 1]", "{a}[i[:1]]"],
    *["{a}[np.arange({a}.shape[0]) % 3 != k]", "{a}[:, np.arange({a}.shape[1]) > k]", "{a}[1:]"],
    *["{a}[k : k + 2]", "{a}[2:5, 1:]", "{a}[:, 1:2]", "{a}[9:1:-4]"],
    *["{a}.getrow(k)", "{a}.getcol(1)", "{a}[:, ::-1]", "{a}[np.diff({a}.indptr) > 1]"],
]
BUILDING = [
    "sp.{cls}((v, (abs(i), abs(j))), shape={a}.shape)",
    "sp.coo_{family}((v, (abs(i), abs(j))), shape=(4, 5)).to{kind}()",
    *["sp.{cls}((v, (abs(i), abs(j))))", "sp.{cls}((v, np.stack([abs(i), abs(j)])), {a}.shape)"],
    *["sp.{cls}({a}.shape, dtype={dtype})", "sp.{cls}(({a}.data, ({a}.row, {a}.col)), {a}.shape)"],
    *["sp.spdiags(D[:2], [0, -1], *{a}.shape, {format})", "sp.spdiags(v, {offset}, 4, 4)"],
    *["sp.dia_{family}((D[0], {offset}), shape={a}.shape)", "sp.kronsum({a}, {b}, {format})"],
    "sp.csr_{family}(({a}.data * 2, {a}.indices, {a}.indptr), shape={a}.shape)",
    *["sp.{cls}(D)", "sp.{cls}(D, dtype={dtype})", "sp.{cls}({a})", "sp.{cls}({a}, copy=True)"],
    *["sp.diags_array(v * 1.0, format={format})", "sp.diags(v * 1.0, {offset}, format={format})"],
    "sp.diags_array([v, 2, v[1:]], offsets=[0, 2, -1], dtype={dtype}, format={format})",
    "sp.diags_array({a}.toarray()[:, 0], dtype=None) @ {a}",
    "sp.diags({a}.toarray()[:, 0] * 0.5) @ {a} @ sp.diags({a}.toarray()[0] * 0.5)",
    *["sp.diags_array(v, dtype=None) @ v", "D @ sp.diags(D[0] * 0.5)", "sp.diags(v * 1.0) * 2"],
    *["sp.eye_array(*{a}.shape, k={offset}, format={format})", "sp.identity(3, {dtype})"],
    *["sp.eye(*{a}.shape) - {a}", "sp.tril({a}, {offset}, {format})", "sp.triu({a}, {offset})"],
    *["sp.kron({a}, {b}, format={format})", "sp.block_diag([{a}, {b}], {format})"],
    *["sp.hstack([{a}, {b}], {format})", "sp.vstack(({a}, {b}, {a}), {format})"],
    *["sp.hstack([{a}, {a}.toarray()], dtype={dtype})", "sp.vstack([{a}, {a}])"],
    *["sp.bmat([[{a}, None], [{a}, {a}]], {format})", "sp.block_array([[None, {a}], [{b}, None]])"],
]
COMMON = [
    *["{a}.copy()", "{a}.copy()", "{a}.T", "{a}.to{kind}()", "{a}.to{kind}()", "{a} * 2", "-{a}"],
    *["{a} + {b}", "{a}.multiply({b})", "{a} @ {b}.T", "abs({a})", "{a}.astype({dtype})"],
    *["{a}.asformat('{kind}')", "{a}.real", "{a}.power(2)", "{a} @ np.ones({a}.shape[1])"],
    *["{a}.T @ {b}", "{a}[:, j] @ {b}[i, :]", "{a}.sorted_indices()", "{a} > 1", "{a}.conj()"],
    *[
        "{a}.asfptype()",
        "{a}.tocoo(copy=True)",
        "{a}.multiply(D[0].reshape({a}.shape[1]))",
        "{a} - {a}.T",
    ],
    *["{a}.sum({axis})", "{a}.diagonal({offset})", "sp.linalg.matrix_power({a}, 3)"],
    *["{a} @ D.T", "D[:, 0] @ {a}", "{a}.T @ D", "{a} @ D[0]", "({a} + D[0].real).max(1)"],
    *["{a} @ {b}.T @ {a}", "(({a} != 0) @ ({b} != 0).T).sum({axis})", "{a}.mean({axis}) > 0.31"],
]
READING = [
    *["{a}.data + 0", "{a}.indices + 0", "{a}.indptr + 0", "{a}.row + 0", "{a}.col + 0"],
    *["{a}.coords[1] + 0", "{a}.nonzero()", "{a}.format", "{a}.nnz", "{a}.tocoo().row + 0"],
    *["{a}.max({axis}, explicit=True)", "{a}.min({axis}, explicit=True)"],
    *["{a}.getnnz({axis})", "{a}.count_nonzero({axis})", "sp.find({a})", "{a}.data.argmax()"],
    *[
        "sp.linalg.norm({a}, np.inf, {axis})",
        "{a}.data.sum()",
        "{a}.data.cumsum()",
        "{a}.data[:2] * 1",
    ],
    *["np.bincount({a}.indices, {a}.data.real)", "({a}.data * D[{a}.row % 3, {a}.col % 3]).sum()"],
    *[
        "{a}.data @ np.arange({a}.nnz)",
        "({a}.data * {b}.data).sum()",
        "{a}.data[{a}.data > 1].sum()",
    ],
]
CHANGING = [
    *["{m}.data *= 2", "{m}.data = {m}.data - 1.0", "{m}.data[{m}.data > 1] = 0", "{m} *= 2"],
    *["{m}.setdiag(k, {offset})", "{m}.setdiag(v)", "{m}.eliminate_zeros()", "{m}.data[:] = 1"],
    *["{m}.sum_duplicates()", "{m}.sort_indices()", "{m}.data += {m}.indices", "{m}.data[0] = 7"],
    *[
        "{m}.data = {m}.data * {m}.col",
        "{m}.data = np.arange(len({m}.data))",
        "{m}.data = {a}.data * 2",
    ],
    "{m}.data *= np.repeat(np.arange(len({m}.indptr) - 1), np.diff({m}.indptr))",
]
DTYPES = ["float64"] * 4 + ["float32", "int64", "int8", "bool", "complex128"]
_FILE = "<scipy program>"
_MOST_ENTRIES = 20_000


def _matrix(case, shape, family):
    """Some hold zeros, and some are unsorted or have duplicates."""
    count = case.pick(0, 3, 6, 12, 20, 20) if shape[0] < 100 else case.pick(600, 5000)
    width = case.pick("int32", "int32", "int64")
    coords = [case.data.integers(0, n, count).astype(width) for n in shape]
    values = case.data.integers(-1, 4, count).astype(case.pick(*DTYPES))
    listed = getattr(sp, f"coo_{family}")((values, tuple(coords)), shape=shape)
    if case.chance(0.12):
        return _diagonals(case, shape, values.dtype, family)
    if case.chance(0.04):
        return listed.asformat(case.pick("bsr", "lil", "dok"))
    matrix = listed.asformat(case.pick("csr", "csr", "csr", "csc", "coo"))
    if matrix.format == "coo" and case.chance(0.6):
        matrix.sum_duplicates()
    elif matrix.format != "coo" and case.chance(0.15):
        for start, stop in zip(matrix.indptr, matrix.indptr[1:], strict=False):
            matrix.indices[start:stop] = matrix.indices[start:stop][::-1].copy()
        matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=shape)
    return matrix


def _diagonals(case, shape, dtype, family):
    """In any order, with zeros on them, and not always as wide as the matrix."""
    offsets = case.rng.sample(range(-shape[0], shape[1] + 1), case.pick(1, 2, 3))
    # SciPy's transpose is wrong if the data is wider than both sides.
    width = min(shape[1] + case.pick(0, 0, 0, 0, -1, 2), max(shape))
    data = case.data.integers(case.pick(-1, 1), 4, (len(offsets), width)).astype(dtype)
    return getattr(sp, f"dia_{family}")((data, offsets), shape=shape)


def _arguments(case, is_large):
    shape = (300, 40) if is_large else (case.pick(3, 4, 4, 40), case.pick(3, 4, 4, 7))
    family = case.pick("array", "array", "matrix")
    i, j = (case.data.integers(-2, 3, 4).astype(case.pick("int32", "int64")) for _ in shape)
    v, D = (case.data.integers(-1, 3, n).astype(case.pick(*DTYPES)) for n in (4, shape))
    return [
        _matrix(case, shape, family),
        _matrix(case, shape, family),
        i,
        j,
        case.pick(0, 1, -1),
        v,
        D,
    ]


def _function(lines, names):
    source = "\n    ".join(["def f(A, B, i, j, k, v, D):", *lines, f"return {', '.join(names)},"])
    linecache.cache[_FILE] = len(source), None, f"{source}\n".splitlines(True), _FILE
    exec(compile(source, _FILE, "exec"), namespace := {"np": np, "sp": sp})
    return source, namespace["f"]


def _line(case, matrices, templates):
    family, kind = case.pick("array", "matrix"), case.pick("csr", "csr", "csc", "coo")
    return case.pick(*templates).format(
        a=matrices[-1] if case.chance(0.7) else case.pick(*matrices),
        b=case.pick(*matrices),
        m=case.pick(*matrices[2:] or matrices),
        cls=f"{kind}_{family}",
        family=family,
        kind=kind,
        format=repr(case.pick(None, None, kind)),
        dtype=repr(case.pick(*DTYPES)),
        offset=case.pick(0, 0, 1, -1),
        axis=case.pick(None, 0, 1),
    )


_SCIPYS_ERRORS = TypeError, ValueError, IndexError, AttributeError, RuntimeError, ZeroDivisionError


def _is_comparable(value, line):
    # With one row, COO loses an axis of a product.
    if re.search(r"@ (np.ones|D|v)|D\S+ 0] @", line) and not np.ndim(value):
        return False
    return getattr(value, "dtype", None) != np.float16 and getattr(value, "nnz", 0) <= _MOST_ENTRIES


def _spoils(line, names, before, after):
    """SciPy tidies in place, which spoils another matrix that shares only some of the arrays."""
    name, method = re.match(r"(\w+)(.*)", line).groups()
    if method.startswith((".data", " *=")):
        return not all(map(_is_whole, after))
    changed = after[names.index(name)] if name in names else None
    pairs = [(x, y) for x, y in zip(before, after, strict=False) if y is not changed]
    if any(y.format in ("csr", "csc") and len(y.indices) != y.nnz for _, y in pairs):
        return True
    return not all(np.array_equal(x.toarray(), y.toarray(), equal_nan=True) for x, y in pairs)


def _is_whole(matrix):
    """Nothing stops an assignment of `.data` that doesn't fit."""
    if matrix.format not in ("csr", "csc", "coo"):
        return False
    return matrix.data.shape == (matrix.col if matrix.format == "coo" else matrix.indices).shape


def program(case, is_large):
    arguments, lines, names, matrices = _arguments(case, is_large), [], [], ["A", "B"]
    plan = [case.pick(INDEXING, BUILDING, COMMON) for _ in range(case.pick(1, 1, 2))]
    plan += [CHANGING] * case.pick(0, 0, 0, 1, 2) + [COMMON] * case.chance(0.3)
    state = arguments[:2]
    for templates in plan + [READING] * case.chance(0.6):
        for _ in range(20):
            name, line = f"x{len(lines)}", _line(case, matrices, templates)
            line, made = (line, []) if templates is CHANGING else (f"{name} = {line}", [name])
            try:
                after = by_scipy(_function([*lines, line], matrices + made)[1], *arguments)
            except _SCIPYS_ERRORS:
                continue
            if math.prod(getattr(after[-1], "shape", ())) > 1 << 26:  # the oracle makes it dense
                continue
            if not _spoils(line, matrices, state, after) and _is_comparable(after[-1], line):
                lines, names = [*lines, line], names + made
                matrices += made * (sp.issparse(after[-1]) and after[-1].ndim == 2)
                state = after[: len(matrices)]
                break
    # Each result takes time to compile, and keeps its readers from fusing with it.
    names = [name for name in names if name in (names[-1], matrices[-1]) or case.chance(0.3)]
    return *_function(lines, names or ["A"]), arguments


class _ZeroingNumpy:
    """SciPy narrows a result's indices if all of their buffer fits, even the part that it never
    set. With zeros there, a width such as that of `getnnz` no longer depends on old memory."""

    empty = staticmethod(np.zeros)

    def __getattr__(self, name):
        return getattr(np, name)


def check(case, is_large=None):
    with mock.patch("scipy.sparse._compressed.np", _ZeroingNumpy()):
        return _check(case, is_large)


def _check(case, is_large):
    """What strict mode refuses must come out right with steps in SciPy."""
    source, function, arguments = program(case, case.chance(0.05) if is_large is None else is_large)
    case.note(source, *[f"{each!r}\n{each}" for each in arguments])
    warnings.filterwarnings("error", "einloom could not compile")
    for strict in (True, False)[case.chance(0.15) :]:
        case.note(f"strict={strict}")
        ours, theirs = deepcopy(arguments), deepcopy(arguments)
        try:
            results = el.jit(function, strict=strict)(*ours)
        except el.TraceError:
            if not strict:
                raise
        else:
            break
    assert_as_scipy((results, ours[2:]), (function(*theirs), theirs[2:]))
    for mine, wanted in zip(ours[:2], theirs[:2], strict=True):
        np.testing.assert_array_equal(mine.toarray(), wanted.toarray())
    if strict and all(map(is_canonical, arguments[:2])):
        for result in results:  # one that bailed out is SciPy's, and doesn't claim to be sorted
            assert_canonical(result if getattr(result, "has_canonical_format", False) else None)


def check_rules(case):
    """The interpreter runs the ops, which takes a fraction of the time to compile them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(variant, "_compiled", lambda traced: partial(call, traced.func))
        patch.setattr(host_steps, "is_one_kernel", lambda func, **_: is_one_kernel(func))
        return check(case, is_large=False)
