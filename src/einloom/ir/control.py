"""Control flow on values: loops, branches and calls that stand between runs of structured ops.

Like a Generic, each defines new names and overwrites nothing. `plan.control` gives them memory.
"""

from einloom.ir.exprs import Expr, Tensor, Var
from einloom.ir.records import record
from einloom.ir.stmts import Body, Range, Stmt

Operand = Tensor | Expr
Binding = Tensor | Var


@record
class Carried:
    """A value that each trip of a loop hands to the next."""

    during: Binding  # as each trip finds it
    start: Operand | None  # None leaves it unspecified
    home: Tensor | None = None  # the parameter that it is a newer version of, and may be kept in


@record
class Loop(Stmt):
    """Runs `body` for each value of `counter`, or with none until an Exit.

    The body ends in a Yield of the next carried values. The results are those of the Exit that
    is reached, or the carried values once the counter runs out.
    """

    counter: tuple[Var, Range] | None
    carried: tuple[Carried, ...]
    body: Body
    results: tuple[Binding, ...]
    # The sizes that the data decides. Each is an extent of a carried tensor or of a result, and is
    # bound with it.
    sizes: tuple[Var, ...] = ()

    BODIES = ("body",)


@record
class Cond(Stmt):
    """Runs one of two bodies. Each ends in a Yield of the results, an Exit or a Return."""

    condition: Expr
    then: Body
    otherwise: Body
    results: tuple[Binding, ...]
    sizes: tuple[Var, ...] = ()  # as in a Loop

    BODIES = ("then", "otherwise")


@record
class Call(Stmt):
    """Runs a function's body, which ends in a Yield of the results unless a Return comes first.

    The body is made for this call, and reads its arguments where they stand.
    """

    name: str
    body: Body
    results: tuple[Binding, ...]
    sizes: tuple[Var, ...] = ()  # as in a Loop

    BODIES = ("body",)


@record
class Yield(Stmt):
    """Ends the body of a Loop, a Cond or a Call."""

    values: tuple[Operand | None, ...]  # None leaves one unspecified


@record
class Exit(Yield):
    """Leaves the innermost Loop, with these for its results."""


@record
class Return(Yield):
    """Leaves the innermost Call, and any loops inside it, with these for its results."""


Control = Loop | Cond | Call


def operands(stmt: Stmt) -> tuple[Operand, ...]:
    """The values that a statement passes on."""
    if isinstance(stmt, Loop):
        return tuple(each.start for each in stmt.carried if each.start is not None)
    return tuple(filter(None, stmt.values)) if isinstance(stmt, Yield) else ()
