"""The passes from scheduled loops to flat ones, in order. Bound loops stay as they are."""

from dataclasses import replace
from functools import partial

from einloom import ir, lower
from einloom.backends import Pass
from einloom.backends.cuda.mapping import long_rows
from einloom.backends.cuda.mapping.folds import combine_folds
from einloom.backends.cuda.mapping.nodes import THREAD_AXES, axis_of
from einloom.backends.cuda.mapping.row_ends import end_with_rows
from einloom.ir.code import for_many_threads
from einloom.lower import padding
from einloom.target import Target


def expand_calls(func: ir.Func, _: Target) -> ir.Func:
    """A warp's routines are spelled out. What `match` has given to a CPU's is loops again."""

    def expanded(body: ir.Body, has_warp: bool) -> ir.Body:
        parts: list[ir.Stmt] = []
        for stmt in body:
            if not isinstance(stmt, ir.MatchedCall):
                is_free = has_warp and axis_of(stmt) != THREAD_AXES[0]
                parts.append(ir.map_bodies(stmt, partial(expanded, has_warp=is_free)))
            elif has_warp and "mma.sync" in stmt.routine.features:
                parts += stmt.expansion()
            else:
                parts += stmt.meaning
        return tuple(parts)

    return replace(func, body=expanded(func.loops, True))


def pad_tiles(func: ir.Func, target: Target) -> ir.Func:
    return replace(func, body=padding.pad_tiles(func.loops, target))


def lower_sparse(func: ir.Func, target: Target) -> ir.Func:
    with for_many_threads():
        lowered = lower.lower_sparse(func, target)
    return long_rows.balanced(lowered, long_rows.loops_over_pieces(func))


PASSES: tuple[Pass, ...] = (
    end_with_rows,
    lower.dissolve_blocks,
    expand_calls,
    lower.shrink_buffers,
    pad_tiles,
    lower_sparse,
    lower.split_complex,
    combine_folds,
    lower.block_sums,
    lower.expand_ops,
)
