"""The rows of the table of operations, one family a module. Importing a module enters its rows.

These are the common ones. The table imports `rare` when it first lacks a row.
"""

from einloom.frontends.numpy.ops import (
    arranging,
    creation,
    elementwise,
    indexing,
    products,
    reductions,
    ufuncs,
    views,
)
