"""Structured ops: pure functions from tensors to tensors, with no loop order yet."""

from dataclasses import field
from typing import Literal

from einloom.ir.errors import Location
from einloom.ir.exprs import Expr, Tensor, Var
from einloom.ir.records import record
from einloom.ir.reducers import Reducer
from einloom.ir.scalar import TRUE

# Along a "scan" axis the output starts with the first value, and each later element is the fold of
# its values into the element before. A Generic has at most one such axis, and a Block has none.
AxisKind = Literal["spatial", "reduce", "scan"]


@record
class Axis:
    var: Var
    extent: Expr
    kind: AxisKind = "spatial"


@record
class Output:
    """Where a Generic's value goes. `at` is usually the spatial axes, each once.

    Points that meet at one element, as in a scatter, take their turns in the order of the axes.
    """

    tensor: Tensor
    at: tuple[Expr, ...]
    # What a dense output holds before any point is visited: one scalar everywhere, or a copy of a
    # tensor. None means the reducer's identity, or zero when there is no reducer.
    init: Expr | Tensor | None = None


@record
class Generic:
    """At each point of `axes` for which `where` holds, write or fold `values` into `outs`.

    Sparsity is explicit. A load of an unstored entry is plain zero, and a front end states what
    such zeros annihilate by putting `Stored` conditions in `where`. A sparse output starts empty,
    and stores exactly the elements that some point reaches.
    """

    name: str  # the operation in the user's terms, such as "matmul"
    axes: tuple[Axis, ...]
    values: tuple[Expr, ...]
    outs: tuple[Output, ...]
    where: Expr = TRUE
    reducer: Reducer | None = None
    location: Location | None = field(default=None, compare=False)
    any_order: bool = False  # the source leaves open how the factors of this sum are grouped


@record
class Region:
    """Ops in order of definition. Each tensor is defined once."""

    ops: tuple[Generic, ...]
    # (parameter, value): once all ops have run, the value is written back into the parameter.
    updates: tuple[tuple[Tensor, Tensor], ...] = ()
