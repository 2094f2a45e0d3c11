"""The steps from a door's loops over single elements to the blocks that schedules take."""

from dataclasses import replace
from typing import NamedTuple

from einloom import ir
from einloom.normalise.array_shapes import check_arrays, shape_arrays
from einloom.normalise.assumptions import Assumptions, Facts
from einloom.normalise.blocks import with_blocks
from einloom.normalise.forwarding import forwarded
from einloom.normalise.private_scalars import with_private_scalars
from einloom.normalise.propagation import propagate
from einloom.normalise.requirements import with_assumptions


def normalised(func: ir.Func) -> ir.Func:
    """For loops that are counted already. Nothing is assumed, so lowering checks the accesses."""
    func = replace(func, body=forwarded(func.loops), origin="unchecked")
    return with_blocks(with_private_scalars(func))


class Versions(NamedTuple):
    counted: ir.Func  # counted loops, private scalars and affine subscripts, under its `requires`
    written: ir.Func  # as it was written, with flat arrays and a check on every access
    in_bounds: ir.Expr  # the first uses nothing past the end of an array


def versioned(func: ir.Func) -> Versions:
    """For While loops, which are counted by assuming what is likely of the arguments."""
    facts = Facts(Assumptions(func))
    shaped = shape_arrays(with_private_scalars(propagate(func, facts)), facts)
    written = check_arrays(func, shaped.guarded)
    assumed = with_assumptions(shaped.func, facts.assumptions, shaped.in_bounds)
    counted, in_bounds = assumed or (written, ir.TRUE)
    return Versions(counted, written, in_bounds)
