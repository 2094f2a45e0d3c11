"""Sparse tensors in memory: SparseTensor, conversion, and the adapters for SciPy."""

from einloom.storage.layout import SparseView
from einloom.storage.memory import memory_limit
from einloom.storage.tensor import (
    SparseTensor,
    canonical,
    convert,
    in_callers_family,
    in_family,
    is_sparse,
    view,
)

__all__ = [
    "SparseTensor",
    "SparseView",
    "canonical",
    "convert",
    "in_callers_family",
    "in_family",
    "is_sparse",
    "memory_limit",
    "view",
]
