"""Calls made from the doors' own tables, each against its library, to find where we are slow."""

import ast
import linecache
import os
from collections.abc import Callable
from typing import NamedTuple

for handicap in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(handicap, None)

import numpy as np  # noqa: E402
import scipy.linalg  # noqa: E402
import scipy.sparse.linalg  # noqa: E402
import scipy.special  # noqa: E402
import scipy.stats  # noqa: E402

import einloom as el  # noqa: E402


class Case(NamedTuple):
    label: str
    theirs: Callable
    ours: Callable
    arguments: tuple
    as_arrays: Callable = lambda result: result

    @staticmethod
    def of(text, *arguments):
        """A lambda over NumPy and SciPy, and the same under `jit`."""
        function = function_of(text)
        label = f"{text.partition(': ')[2]}  on {', '.join(map(described, arguments))}"
        return Case(label, function, el.jit(function), arguments)


def function_of(text):
    """With its source on record, as a user's is."""
    file = f"<{text}>"
    linecache.cache[file] = len(text), None, [f"{text}\n"], file
    return eval(compile(text, file, "eval"), {"np": np, "scipy": scipy, "sp": scipy.sparse})


def lambda_of(body, letters):
    """Its text, and those of the letters that are its arguments."""
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    names = [name for name in letters if name in used]
    return f"lambda {', '.join(names)}: {body}", names


def by_name(table):
    return {name: row for names, row in table.items() for name in names.split()}


def described(value):
    if scipy.sparse.issparse(value):
        return f"{type(value).__name__} {value.dtype}{list(value.shape)} of {value.nnz}"
    if not isinstance(value, np.ndarray):
        return repr(value)
    layout = "" if value.flags.c_contiguous else " F" if value.flags.f_contiguous else " strided"
    return f"{value.dtype}{list(value.shape)}{layout}"
