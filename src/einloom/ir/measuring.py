"""Checks a function that a door has made against the limits, without recursion."""

from einloom.ir import limits, stack
from einloom.ir.errors import Location
from einloom.ir.exprs import Expr, Tensor
from einloom.ir.module import Func
from einloom.ir.ops import Region
from einloom.ir.stmts import Nested
from einloom.ir.walk import bodies, own_exprs

_SHALLOW = 48  # levels of both kinds, which any pass can walk within Python's usual limit
_FRAMES_A_LEVEL = 24  # of an expression; a level of nesting gets twice as many
_NUMPYS_RANK = 64  # which C's arrays may reach, as that door doesn't hold them to ours


def check_limits(func: Func) -> Func:
    limits.ARGUMENTS.check(len(func.params) + len(func.results), func.name, func.location)
    if any(isinstance(each, Tensor) and each.rank > _NUMPYS_RANK for each in func.params):
        raise limits.RANK.error(f"an argument of {func.name}", func.location)
    pending = [(func.body, 0)]
    while pending:
        body, nesting = pending.pop()
        if isinstance(body, Region):
            for op in body.ops:
                _check_depth((*op.values, op.where), nesting, op.location)
            continue
        for stmt in body:
            location = stmt.location or func.location
            limits.NESTING.check(nesting, func.name, location)
            _check_depth(own_exprs(stmt), nesting, location)
            inner = (stmt.func.body,) if isinstance(stmt, Nested) else bodies(stmt)
            pending += [(each, nesting + 1) for each in inner]
    return func


def _check_depth(exprs: tuple[Expr, ...], nesting: int, location: Location | None) -> None:
    depth = max([expr.depth for expr in exprs], default=0)
    limits.EXPRESSION_DEPTH.check(depth, "this", location)
    if depth + nesting > _SHALLOW:
        stack.expect(_FRAMES_A_LEVEL * (_SHALLOW + depth + 2 * nesting))
