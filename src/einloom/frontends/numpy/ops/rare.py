"""The families that a first kernel seldom needs, and so shouldn't wait for."""

from einloom.frontends.numpy.ops import (  # noqa: F401
    differences,
    layouts,
    matrices,
    numpy_matrix,
    scans,
    scipy_functions,
    scipy_indexing,
    scipy_storage,
    searching,
    sets,
    solving,
    sorting,
    sparse,
    special,
    statistics,
)
