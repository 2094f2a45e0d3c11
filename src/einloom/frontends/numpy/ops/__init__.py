"""The rows of the table of operations, one family a module. Importing a module enters its rows."""

from einloom.frontends.numpy.ops import (
    arranging,
    creation,
    elementwise,
    indexing,
    layouts,
    matrices,
    numpy_matrix,
    products,
    reductions,
    scans,
    searching,
    sets,
    solving,
    sorting,
    sparse,
    special,
    statistics,
    ufuncs,
    views,
)
