"""From the columns of numbers that a file lists to a tensor."""

from collections.abc import Sequence

import numpy as np

from einloom.ir import ParseError, limits
from einloom.storage.files.text import TextFile, TextLine
from einloom.storage.layout import Array, Shape


def column_major(values: Array, shape: Shape, name: str) -> Array:
    """The array whose first index varies fastest along `values`."""
    limits.RANK.check(len(shape), name)
    try:
        return np.ascontiguousarray(values.reshape(shape, order="F"))
    except ValueError:
        raise ParseError(f"{name}: {len(values)} values don't make the shape {shape}") from None


def refuse_size_line(
    file: TextFile, indices: Sequence[Array], last: Array, first_line: TextLine | None
) -> None:
    """A first line that bounds the others and counts them may be a header, or an entry."""
    assert first_line is not None
    is_whole = not {".", "e"} & set(first_line.text.lower().partition("#")[0])
    if not is_whole or last[0] != len(last) - 1:
        return
    margin = int(not all(at.all() for at in indices))  # from 0, an index is less than the size
    if all(at[1:].max(initial=0) <= int(at[0]) - margin for at in indices):
        raise file.error(
            "this may be an entry, or a size line as in Matrix Market: the shape, then the number "
            "of entries. If it is a size line, remove it; if not, add .0 to its last number",
            first_line,
        )
