"""The passes from scheduled loops to flat ones, in order. Bound loops stay as they are."""

from dataclasses import replace

from einloom import ir, lower
from einloom.backends import Pass
from einloom.backends.cuda.mapping.folds import combine_folds
from einloom.ir.code import for_many_threads
from einloom.lower import padding
from einloom.target import Target


def without_calls(func: ir.Func, _: Target) -> ir.Func:
    """What `match` has given to a library of the CPU's is loops again."""
    return ir.without_calls(func)


def pad_tiles(func: ir.Func, target: Target) -> ir.Func:
    return replace(func, body=padding.pad_tiles(func.loops, target))


def lower_sparse(func: ir.Func, target: Target) -> ir.Func:
    with for_many_threads():
        return lower.lower_sparse(func, target)


PASSES: tuple[Pass, ...] = (
    without_calls,
    lower.dissolve_blocks,
    lower.shrink_buffers,
    pad_tiles,
    lower_sparse,
    lower.split_complex,
    combine_folds,
    lower.block_sums,
    lower.expand_ops,
)
