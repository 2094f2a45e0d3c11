"""The steps from a door's loops over single elements to the blocks that schedules take."""

from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from einloom import ir
from einloom.normalise.array_shapes import check_arrays, shape_arrays, without_array_checks
from einloom.normalise.assumptions import Assumptions, Facts
from einloom.normalise.blocks import with_blocks
from einloom.normalise.forwarding import forwarded
from einloom.normalise.generated_loops import unscheduled
from einloom.normalise.private_scalars import with_private_scalars
from einloom.normalise.propagation import propagate
from einloom.normalise.requirements import with_assumptions
from einloom.normalise.row_checks import with_rows_checked
from einloom.normalise.unstored import with_zeros_stated
from einloom.normalise.views import composed, taken_out
from einloom.normalise.workspaces import split_workspaces
from einloom.normalise.written_blocks import with_regrouped_folds, with_settled_blocks


def normalised(
    func: ir.Func,
    loops: Literal["counted", "raw", "final"] = "counted",
    hoisted: Collection[str] = (),
) -> ir.Func:
    """The function with counted loops, private scalars, folds and blocks.

    `loops` says where on that path the door's own stand:
    - "raw", as in C: While loops over pointers. They are counted by assuming what is likely of the
      arguments, so the result has a `fallback` for other calls.
    - "counted": For loops over arrays of known shape. Nothing is assumed of them but
      what the function's `origin` says.
    - "final", as in a script: their author has placed the scalars and blocks, which stay. The inits
      of the blocks named as `hoisted` run before their reduction loops.
    """
    if loops == "final":
        return with_settled_blocks(with_zeros_stated(with_regrouped_folds(func)), hoisted)
    if loops == "raw":
        return with_blocks(_counted(func), fuses=True)
    func = replace(func, body=forwarded(func))
    return with_blocks(with_private_scalars(func), fuses=False)


def without_rows(twin: ir.Func, negated: Collection[int]) -> ir.Func:
    """Another twin, in which each array stays flat.

    Sizes are assumed to be positive, so it takes the negatives of the arguments at these places.
    """
    assert twin.fallback is not None
    literal = without_array_checks(replace(twin.fallback.func, may_overlap=()))
    numbers = [each for at, each in enumerate(literal.params) if at in negated]
    mirror: dict[ir.Expr, ir.Expr] = {
        x: ir.prim("sub", ir.const(0, x.dtype), x) for x in numbers if isinstance(x, ir.Var)
    }
    literal = replace(literal, body=ir.fresh_copy(literal.loops, mirror))
    flat = with_blocks(_counted(literal, finds_rows=False), fuses=True)
    return replace(flat, fallback=replace(twin.fallback, in_bounds=ir.TRUE))


def _counted(func: ir.Func, finds_rows: bool = True) -> ir.Func:
    """With private scalars and affine subscripts too, under its `requires`."""
    facts = Facts(Assumptions(func))
    func = composed(*taken_out(func, lambda view: not view.base.rank))
    counted, views = taken_out(propagate(func, facts), lambda _: True)
    counted, copied = split_workspaces(unscheduled(with_private_scalars(counted)), views)
    shaped = shape_arrays(composed(counted, views), facts, copied, finds_rows)
    written = check_arrays(composed(*taken_out(func, lambda _: True)), shaped.guarded)
    assumed = with_assumptions(with_rows_checked(shaped.func), facts.assumptions, shaped.in_bounds)
    counted, in_bounds = assumed or (written, ir.TRUE)
    return replace(counted, fallback=ir.Fallback(written, in_bounds), origin="proved")
