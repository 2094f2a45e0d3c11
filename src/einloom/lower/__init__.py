"""Passes from scheduled loops to the flat form that code generation takes."""

from einloom.lower.blocks import dissolve_blocks
from einloom.lower.bounds_checks import refuse_threads, safeguard
from einloom.lower.calls import expand_calls
from einloom.lower.complex_numbers import split_complex
from einloom.lower.early_exit import exit_early
from einloom.lower.expand import expand_ops
from einloom.lower.flow_order import order_flows
from einloom.lower.if_conversion import convert_branches
from einloom.lower.interiors import split_interiors
from einloom.lower.outlining import outline_tasks
from einloom.lower.parallel import share_work
from einloom.lower.scatter_staging import stage_scatters
from einloom.lower.searches import skip_ahead
from einloom.lower.sparse import lower_sparse
from einloom.lower.storage_folding import shrink_buffers
from einloom.lower.store_forwarding import forward_stores
from einloom.lower.summation import block_sums
from einloom.lower.tiles import trim_tiles
