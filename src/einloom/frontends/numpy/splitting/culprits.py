"""Which piece is to blame for an error in tracing, and what to tell the user."""

import ast
from collections.abc import Sequence
from itertools import islice
from traceback import walk_tb
from types import CodeType

from einloom import ir
from einloom.frontends.numpy.refusals import Unreturnable
from einloom.frontends.numpy.splitting.pieces import Piece
from einloom.frontends.numpy.splitting.syntax import Span, span_of
from einloom.frontends.numpy.splitting.variables import binds

Trail = Sequence[tuple[str, Span]]  # the file of each frame, from the outermost, and what it ran


def reason_for(error: BaseException) -> str:
    text = error.message if isinstance(error, ir.Error) else f"{type(error).__name__}: {error}"
    return text.partition("\n")[0]


def is_ours(error: BaseException) -> bool:
    """Whether einloom itself broke down, unless the user's own code raises this too."""
    names = [str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__)]
    if "einloom.frontends.numpy.variant" in names:  # after tracing
        return not isinstance(error, ir.Error)
    is_inside = bool(names) and names[-1].startswith("einloom.")
    # A stand-in raises these where it is less than the real thing.
    expected = (ir.Error, TypeError, AttributeError, ArithmeticError, RecursionError)
    return is_inside and not isinstance(error, expected)


def culprit(
    error: Exception, pieces: Sequence[Piece], outputs: Sequence[str], code: CodeType
) -> int | None:
    """Its place among the pieces, which were traced as one function with these outputs."""
    if isinstance(error, Unreturnable):
        if isinstance(pieces[-1].node, ast.Return):
            return len(pieces) - 1
        return max(n for n, each in enumerate(pieces) if outputs[error.place] in binds(each.node))
    return blamed(trail_of(error), pieces, code)


def blamed(trail: Trail, pieces: Sequence[Piece], code: CodeType) -> int | None:
    found = None
    for start, end in (span for file, span in trail if file == code.co_filename):
        # Operands come before what uses them, so the first that fits is the innermost.
        spans = enumerate(span_of(each.node) for each in pieces)
        place = next((n for n, (first, last) in spans if first <= start and end <= last), None)
        if place is not None and not isinstance(pieces[place].node, ast.FunctionDef):
            found = place
        elif found is not None:
            break
    return found


def trail_of(error: BaseException) -> Trail:
    trail, traceback = [], error.__traceback__
    while traceback is not None:
        code = traceback.tb_frame.f_code
        position = islice(code.co_positions(), traceback.tb_lasti // 2, None)
        line, last_line, column, last_column = next(position)
        if line and last_line and column is not None and last_column is not None:
            trail.append((code.co_filename, ((line, column), (last_line, last_column))))
        traceback = traceback.tb_next
    return trail
