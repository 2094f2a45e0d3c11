"""Sparse tensors in memory: SparseTensor, conversion, and the adapters for other libraries."""

from einloom.storage.families import in_callers_family, in_family
from einloom.storage.foreign import borrowed, is_foreign
from einloom.storage.layout import SparseView
from einloom.storage.memory import memory_limit
from einloom.storage.tensor import (
    SparseTensor,
    canonical,
    convert,
    is_sparse,
    view,
)
