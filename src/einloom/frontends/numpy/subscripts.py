"""Reads einsum's subscripts."""

import operator
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.trace import current
from einloom.ops.builder import Labels

_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"


def as_subscripts(*arguments: Any) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and the operands, also from the form `a, [0, 1], b, [1, 2], [0, 2]`."""
    if arguments and isinstance(arguments[0], str):
        return arguments[0], arguments[1:]

    def term(axes: Any) -> str:
        return "".join("..." if axis is ... else _LETTERS[operator.index(axis)] for axis in axes)

    try:
        pairs = len(arguments) // 2
        spec = ",".join(map(term, arguments[1::2]))
        spec += f"->{term(arguments[-1])}" if len(arguments) % 2 else ""
    except (TypeError, IndexError):
        raise ir.ArgumentError("einsum takes subscripts such as 'ij,jk->ik', then arrays") from None
    return spec, arguments[: 2 * pairs : 2]


def labels_of(spec: str, arrays: Sequence[Array]) -> tuple[list[Labels], Labels]:
    """The labels of each operand and of the output. An ellipsis becomes negative numbers."""

    def mistake(reason: str) -> ir.Error:
        return current().error(f"einsum {spec!r}: {reason}")

    def labels(term: str, dots: int) -> list[Hashable]:
        before, _, after = term.partition("...")
        return [*before, *range(-dots, 0), *after]

    given, arrow, wanted = spec.replace(" ", "").partition("->")
    terms = given.split(",")
    if not all(re.fullmatch(_TERM, term) for term in (*terms, wanted)):
        raise mistake("each term is letters, with at most one '...'")
    if len(terms) != len(arrays):
        raise mistake(f"it has {len(terms)} terms, for {len(arrays)} operands")
    spare = []
    for term, array in zip(terms, arrays, strict=True):
        spare.append(array.ndim - len(term.replace("...", "")))
        if spare[-1] < 0 or (spare[-1] and "..." not in term):
            shape = current().shape_text(array.extents)
            raise mistake(f"{term!r} doesn't fit an operand of shape {shape}")
    counts = Counter(filter(str.isalpha, given))
    if not arrow:
        wanted = "..." + "".join(sorted(letter for letter, n in counts.items() if n == 1))
    if max(spare) and "..." not in wanted:
        raise mistake("the output needs a '...' too")
    for letter in filter(str.isalpha, wanted):
        if letter not in counts or wanted.count(letter) > 1:
            raise mistake(f"{letter!r} must be in an operand, and only once in the output")
    return list(map(labels, terms, spare)), labels(wanted, max(spare))


def check_diagonals(spec: str, array: Array, labels: Labels) -> None:
    trace, sizes = current(), dict[Hashable, ir.Expr]()
    for label, size in zip(labels, array.extents, strict=True):
        if not trace.same_size(sizes.setdefault(label, size), size):
            shape = trace.shape_text(array.extents)
            raise trace.error(f"einsum {spec!r}: {label!r} has two sizes in the shape {shape}")
