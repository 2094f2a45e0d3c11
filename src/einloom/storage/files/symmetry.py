"""Matrices of which a file gives one triangle."""

from collections.abc import Callable

import numpy as np

from einloom.storage.entries import Entries
from einloom.storage.files.text import LineOf, TextFile
from einloom.storage.layout import Array

# What each symmetry makes of a value on the other side of the diagonal.
MIRRORS: dict[str, Callable[[Array], Array] | None] = {
    "general": None,
    "symmetric": np.positive,
    "skew-symmetric": np.negative,
    "hermitian": np.conj,
}


def mirrored(file: TextFile, symmetry: str, entries: Entries, line_of: LineOf) -> Entries:
    """The entries, with those that the symmetry implies."""
    mirror = MIRRORS[symmetry]
    if mirror is None:
        return entries
    (rows, columns), values = entries.coordinates, entries.values
    beside = rows != columns
    diagonal = np.flatnonzero(~beside)
    given = values[diagonal]
    for row in diagonal[(mirror(given) != given) & (given == given)][:1]:
        rule = "zero" if symmetry == "skew-symmetric" else "real"
        raise file.error(f"the diagonal of a {symmetry} matrix must be {rule}", line_of(row))
    if (rows < columns).any() and (rows > columns).any():
        _refuse_pairs(file, symmetry, rows, columns, line_of)
    both = np.concatenate([rows, columns[beside]]), np.concatenate([columns, rows[beside]])
    return Entries(entries.shape, both, np.concatenate([values, mirror(values[beside])]))


def _refuse_pairs(
    file: TextFile, symmetry: str, rows: Array, columns: Array, line_of: LineOf
) -> None:
    """An entry that is given on both sides might be meant once or as a sum."""
    high, low = np.maximum(rows, columns), np.minimum(rows, columns)
    order = np.lexsort((low, high))
    earlier, later = order[:-1], order[1:]
    pairs = np.flatnonzero((rows[earlier] == columns[later]) & (columns[earlier] == rows[later]))
    pairs = pairs[rows[later[pairs]] != columns[later[pairs]]]
    if len(pairs):
        pair = pairs[np.argmin(later[pairs])]
        i, j, first = rows[later[pair]] + 1, columns[later[pair]] + 1, line_of(earlier[pair])
        assert first is not None
        raise file.error(
            f"entry ({i}, {j}) mirrors ({j}, {i}) on line {first.number}, but a {symmetry} file "
            "gives each pair once; remove one triangle, or take the symmetry out of the header",
            line_of(later[pair]),
        )
