"""Passes from scheduled loops to the flat form that code generation takes."""

from einloom.lower.blocks import dissolve_blocks
from einloom.lower.buffers import shrink_buffers
from einloom.lower.calls import expand_calls
from einloom.lower.carry import carry_stores
from einloom.lower.complex_numbers import split_complex
from einloom.lower.expand import expand_ops
from einloom.lower.parallel import share_work
from einloom.lower.safety import safeguard
from einloom.lower.settling import leave_when_settled
from einloom.lower.sparse import lower_sparse
from einloom.lower.summation import block_sums
from einloom.lower.tiles import trim_tiles

__all__ = [
    "block_sums",
    "carry_stores",
    "dissolve_blocks",
    "expand_calls",
    "expand_ops",
    "leave_when_settled",
    "lower_sparse",
    "safeguard",
    "share_work",
    "shrink_buffers",
    "split_complex",
    "trim_tiles",
]
