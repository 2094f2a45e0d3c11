"""Random SciPy programs against SciPy itself: class, shape, dtype, pattern and values.

A few magnitudes recur with either sign, so sums cancel exactly and zeros are computed often.
"""

import re
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from helpers.scipy_oracle import assert_as_scipy, by_scipy

import einloom as el
from fuzz.case import assert_canonical

# `a` and `b` are sparse, `d` is dense, `x` is either, and `s` is a number. Views are copied, as
# SciPy may later sort the values that they share.
EXACT = [
    *["{a} + {b}", "{a} - {b}", "{a} * {b}", "{a}.multiply({b})", "{a} - {a}.T", "{a} + {x}"] * 2,
    *["{x} - {a}", "{x} * {a}", "{a}.multiply({x})", "{a} * {s}", "{s} * {a}", "0 + {a}", "-{a}"],
    *["{a}.maximum({x})", "{a}.minimum({x})", "{a}.maximum({s})", "{a}.minimum({s})", "abs({a})"],
    *["{a} {compares} {s}", "{a} {compares} {x}", "{s} {compares} {a}", "{a} * ({a} > {s})"],
    *["{a}.multiply({a} {compares} {a}.max())", "{a}.power(2)", "{a}.sign()", "{a}.floor()"],
    *[
        "{a}.T",
        "{a}.real.copy()",
        "{a}.imag.copy()",
        "{a}.conj()",
        "{a}.astype({dtype})",
        "{a}.copy()",
    ],
    *["{a}.tocsr()", "{a}.tocsc()", "{a}.tocoo()", "{a}.toarray()", "{a}.todense()", "{a}.nnz"],
    *["{a}.count_nonzero()", "{a}.diagonal()", "{a}.reshape({a}.shape[::-1]).copy()", "{a}.size"],
    *["{a}.max({axis})", "{a}.min({axis})", "{a}.nanmax({axis})", "{a}.nanmin({axis})"],
    *["{a}.argmax({axis})", "{a}.argmin({axis})", "{a}[1]", "{a}[:, -1]", "{a}[1:, ::2]"],
    *["{a}[0, 1]", "{a}[:1]", "{a}[:, :1]", "np.add({a}, {b})", "np.dot({a}, {s})"],
    *["el.stored({a})", "{d}.T", "{d}[0]", "{d}[:, 0]", "{d}.ravel()", "{d}.max({axis})"],
    *["np.asarray({d})", "{d} - {d}.T", "abs({d}) * {s}"],
]
DIVIDING = [
    *["{a} / {b}", "{a} / {d}", "{a} / {s}", "{a}.power(-1.0)", "abs({a}).sqrt()"],
]
# With the matrix classes, `*`, `**` and what NumPy makes of them are among these.
SUMMING = [
    *["{a} @ {b}", "{a} @ {b}.T", "{a}.T @ {b}", "{a} @ {x}", "{x} @ {a}", "{a}.dot({x})"] * 2,
    *["{a}.multiply({a} @ {b})", "np.dot({a}, {b})", "{a} ** 2", "np.square({a})", "{d} * {d}.T"],
    *["{a}.sum({axis})", "{a}.sum({axis})", "{a}.trace()", "{d}.sum({axis})"],
]
LAST = ["{a}.mean({axis})", "{a}.power(-0.5)", "{a}.power(3)", "{a}.tanh()", "{a}.expm1()"]

MAGNITUDES = {"whole": (1, 1, 2, 3), "real": (0.1, 0.1, 0.3, 0.7, 1.9)}
CLASSES = ["csr"] * 5 + ["csc"] * 2 + ["coo"] * 2 + ["bsr", "lil"]


class Variable(NamedTuple):
    value: object
    is_exact: bool  # whether sums of it are the same in any order
    has_sums: bool = False  # whether they may be regrouped with those of a reader


def _numbers(case, shape, dtype, mode):
    def part():
        sizes = case.data.choice(MAGNITUDES["whole" if mode == "whole" else "real"], shape)
        return sizes * case.data.choice([-1, 0, 1], shape, p=[0.45, 0.1, 0.45])

    numbers = part() + 1j * part() if np.dtype(dtype).kind == "c" else part()
    if mode == "special":
        specials = case.data.choice([np.inf, -np.inf, np.nan], shape)
        numbers = np.where(case.data.random(shape) < case.pick(0, 0.1), specials, numbers)
    return numbers.astype(dtype)


def _sparse(case, shape, dtype, mode, family):
    coords = np.nonzero(case.data.random(shape) < case.pick(0.1, 0.3, 0.3, 0.6, 1))
    listed = getattr(sp, f"coo_{family}")(
        (_numbers(case, len(coords[0]), dtype, mode), coords), shape
    )
    kind = case.pick(*CLASSES)
    # Zeros that pad blocks meet infinities only in SciPy's kernels.
    if kind == "bsr" and mode != "special":
        return listed.tobsr([case.pick(*[n for n in (1, 2, 3) if size % n == 0]) for size in shape])
    return listed.asformat("csr" if kind == "bsr" else kind)


def _arguments(case):
    mode = case.pick("whole", "whole", "real", "real", "special")
    dtypes = [
        "float64",
        "float64",
        "float32",
        *["int64", "int32", "complex128"] * (mode == "whole"),
    ]
    dtype, family = case.pick(*dtypes), case.pick("array", "array", "matrix")
    rows = case.pick(2, 3, 4, 6, 6, 18)
    shape = rows, case.pick(rows, rows, rows, 4)

    def sparse():
        own = case.pick(family, family, family, family, "array", "matrix")
        return _sparse(case, shape, case.pick(*[dtype] * 20, *dtypes), mode, own)

    dense = _numbers(case, case.pick(shape, shape[1:], (rows, 1)), dtype, mode)
    number = case.pick(0, 1, 2, -1) if mode == "whole" else case.pick(0.0, 0.3, -0.7)
    arguments = {"A": sparse(), "B": sparse(), "D": dense, "s": number}
    return {name: Variable(value, mode == "whole") for name, value in arguments.items()}


def _stored(array):
    listed = array.tocoo(copy=True)
    listed.data = np.ones(listed.nnz, bool)
    return listed.tobsr(array.blocksize) if array.format == "bsr" else listed


def _step(case, variables, is_last):
    """A line, the variable that it makes, and whether later lines can read that."""
    family = case.pick(*[EXACT] * 7, *[SUMMING] * 3, DIVIDING, *[LAST] * is_last)
    recent = [*variables, *list(variables)[4:] * 3]
    sparse = [name for name in recent if sp.issparse(variables[name].value)]
    dense = [name for name in recent if np.ndim(variables[name].value) and name not in sparse]
    names = {"a": sparse, "b": sparse, "d": dense, "x": sparse + dense}
    fields = {field: case.pick(*choices) for field, choices in names.items()}
    template = case.pick(*family)
    read = [variables[name] for field, name in fields.items() if f"{{{field}}}" in template]
    text = template.format(
        **fields,
        s=case.pick("s", "s", "0", "1", "-1"),
        axis=case.pick("axis=0", "axis=1", "axis=-1", "axis=None"),
        compares=case.pick("<", "<=", ">", ">=", "==", "!="),
        dtype=case.pick("bool", "float", "complex"),
    )
    has_matrices = any(isinstance(each.value, sp.spmatrix | np.matrix) for each in read)
    sums = family is SUMMING or "mean" in text or (has_matrices and " * " in text)
    is_exact = all(each.is_exact for each in read) and family in (EXACT, SUMMING)
    is_complex = any(np.iscomplexobj(each.value) for each in read)
    if sums and any(each.has_sums and not each.is_exact for each in read):
        return None
    if is_complex and not is_exact:  # NumPy and SciPy's C++ round these in their own ways
        return None
    if sums and _has_odd_nans([each.value for each in read]):
        return None
    scope = {name: each.value for name, each in variables.items()}
    try:
        value = by_scipy(lambda scope: eval(text, {"np": np, "el": _Patterns}, scope), scope)
    except (ArithmeticError, AttributeError, IndexError, RuntimeError, TypeError, ValueError):
        return None
    if not _is_comparable(value, text):
        return None
    has_sums = sums or any(each.has_sums for each in read)
    is_readable = is_exact or not sums or sp.issparse(value)
    return text, Variable(value, is_exact, has_sums), is_readable


def _has_odd_nans(operands):
    """SciPy's kernel for COO times dense skips stored zeros, and BSR's pads the other operand."""

    def is_odd(x):
        return sp.issparse(x) and (x.format == "bsr" or (x.format == "coo" and not x.data.all()))

    return any(map(is_odd, operands)) and not all(np.isfinite(_values(x)).all() for x in operands)


def _values(x):
    return x.tocoo().data if sp.issparse(x) else np.asarray(x)


class _Patterns:
    stored = staticmethod(_stored)


def _is_comparable(value, text):
    if getattr(value, "dtype", None) in (np.float16, object):
        return False
    if "imum" in text and getattr(value, "format", "") == "bsr":  # SciPy guesses a block size
        return False
    if "tocsr" in text and value.ndim == 1:  # "csr" names only a format of matrices
        return False
    # For a COO array of one row, SciPy's product with a vector loses its axis.
    if ("@" in text or ".dot" in text) and np.size(value) == 1:
        return False
    values = _values(value)
    return abs(values[np.isfinite(values)].astype(complex)).max(initial=0) < 1000


def program(case):
    """The source of a function, and its arguments."""
    variables, lines, results = _arguments(case), [], []
    arguments = [each.value for each in variables.values()]
    count = case.pick(1, 2, 2, 3, 3, 4)
    while len(lines) < count:
        if (step := _step(case, variables, len(lines) == count - 1)) is not None:
            text, variable, is_readable = step
            lines.append(f"{(name := f'v{len(lines)}')} = {text}")
            if is_readable:
                variables[name] = variable
            if len(lines) == count or not is_readable or case.chance(0.2):
                results.append(name)
    return "\n    ".join(["def f(A, B, D, s):", *lines, f"return {', '.join(results)},"]), arguments


def check(case):
    source, arguments = program(case)
    case.note(source, *[f"{each!r}\n{each}" for each in arguments])
    exec(source, ours := {"np": np, "el": el})
    # SciPy sorts an operand in place, which spoils an earlier result that shares its indices.
    unshared = re.sub(r"(v\d+) = (.*)", r"\1 = deepcopy(\2)", source)
    exec(unshared, theirs := {"np": np, "el": _Patterns, "deepcopy": deepcopy})
    results = el.jit(ours["f"], strict=True)(*arguments)
    wanted = by_scipy(theirs["f"], *arguments)
    try:
        assert_as_scipy(results, wanted, tolerance=256)
    except AssertionError as error:
        if "the patterns differ" not in str(error):
            raise
        # The order of a sum decides whether its terms cancel exactly.
        assert_as_scipy(el.jit(ours["f"], strict=True, strict_fp=True)(*arguments), wanted, 256)
        return False
    for result in results:
        assert_canonical(result)
    return True
