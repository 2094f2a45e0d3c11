"""Passes from scheduled loops to the flat form that code generation takes."""

from einloom.lower.complex_numbers import split_complex
from einloom.lower.expand import expand_ops
from einloom.lower.sparse import lower_sparse

__all__ = ["expand_ops", "lower_sparse", "split_complex"]
