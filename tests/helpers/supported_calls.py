"""Writes docs/calls.md from the table: PYTHONPATH=tests python -m helpers.supported_calls"""

import operator
import sys
import textwrap
from collections.abc import Hashable
from functools import partial

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
import scipy.special
import scipy.stats

from einloom.frontends.numpy import ops, table
from einloom.frontends.numpy.ops import rare  # noqa: F401
from helpers import ROOT

PAGE = ROOT / "docs" / "calls.md"
NAMESPACES = {
    "": np,
    "linalg.": np.linalg,
    "lib.stride_tricks.": np.lib.stride_tricks,
    "scipy.linalg.": scipy.linalg,
    "scipy.sparse.": scipy.sparse,
    "scipy.sparse.linalg.": scipy.sparse.linalg,
    "scipy.special.": scipy.special,
    "scipy.stats.norm.": scipy.stats.norm,
}
INTRODUCTION = """\
# Supported calls

These compile inside [`jit`](jit.md). Names are NumPy's unless they say otherwise, and one with a
leading dot is a method or an attribute of arrays. The operators are those of the ufuncs.

`PYTHONPATH=tests python -m helpers.supported_calls` writes this page from the table in
`src/einloom/frontends/numpy/ops/`.
"""
UFUNC_METHODS = """\
Each takes `out=`, `where=`, `dtype=`, `casting=` and `order=`. NumPy's ufuncs with one result have
`.at`, and those with two operands `.outer`, `.reduce` and `.accumulate`.
"""


def functions():
    """Each row for a function of NumPy or SciPy, under each of its names."""
    table.has_row(scipy.linalg.solve)
    table.has_row(scipy.sparse.kron)
    table.has_row(scipy.sparse.linalg.norm)
    table.has_row(scipy.special.expit)
    table.has_row(scipy.stats.norm.cdf)
    return {
        prefix + name: table.FUNCTIONS[value]
        for prefix, owner in NAMESPACES.items()
        for name in (*vars(owner), *dir(type(owner)))
        if name[0] != "_" and isinstance(value := getattr(owner, name), Hashable)
        if value in table.FUNCTIONS
    }


def members():
    return {f".{name}": row for name, row in (table.METHODS | table.ATTRIBUTES).items()}


def family(name, row):
    """The module that holds the row."""
    if name.startswith(("scipy.special.", "scipy.stats.")):
        return ops.special
    is_member = name.startswith(".") and (name == ".data" or not hasattr(np.matrix, name[1:]))
    if is_member or name.startswith("scipy.sparse."):
        return ops.sparse
    while isinstance(row, partial):
        row = row.func
    return sys.modules[row.__module__]


def title(module):
    name = module.__name__.rpartition(".")[2]
    return "`np.matrix`" if module is ops.numpy_matrix else name.capitalize()


def page():
    families = {}
    for name, row in (functions() | members()).items():
        families.setdefault(family(name, row), []).append(name)
    sections = [INTRODUCTION]
    for module in sorted(families, key=operator.attrgetter("__name__")):
        names = sorted(families[module], key=lambda name: (name.startswith("."), name))
        sections += [
            f"## {title(module)}\n",
            *[UFUNC_METHODS] * (module is ops.ufuncs),
            textwrap.fill(", ".join(f"`{name}`" for name in names), 100) + "\n",
        ]
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
