"""The steps from a script's statements to its function, and what can be proved of it."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from einloom import ir
from einloom.ir.measuring import check_limits
from einloom.ir.stack import roomy
from einloom.lower import safeguard
from einloom.normalise.raw_loops import normalised


@roomy
def settled(func: ir.Func, hoisted: Collection[str] = ()) -> ir.Func:
    """The function with each init where its loops put it, and with what is proved noted down."""
    func = normalised(check_limits(func), "final", hoisted)
    _check_assembly(func.loops, func.results)
    # A schedule keeps a function's accesses, and proofs are far easier before its loops are cut up.
    with suppress(ir.BoundsError, ir.ScheduleError):  # `build` will say
        if not any(t.is_sparse for t in ir.used_tensors(func.loops)) and safeguard(func) == func:
            return replace(func, origin="proved")
    return func


def _check_assembly(body: ir.Body, made: Sequence[ir.Tensor]) -> None:
    """A sparse buffer gets its entries from one nest, which may run twice: once to count them."""
    made = [*made, *[stmt.tensor for stmt in body if isinstance(stmt, ir.Alloc)]]
    for tensor in [each for each in made if each.is_sparse and not each.pattern]:
        users = [stmt for stmt in body if tensor in ir.used_tensors((stmt,))]
        writes = [s for s in ir.statements(body) if any(t.tensor is tensor for t in ir.targets(s))]
        if not writes:
            continue
        inner = list(ir.statements(tuple(users[:1])))
        effects = [s for s in inner if ir.targets(s) or isinstance(s, ir.Invoke | ir.Alloc)]
        read = [e for s in inner for e in ir.own_exprs(s)[len(ir.targets(s)) :]]
        if len(writes) > 1 or effects != writes or tensor in ir.tensors_in(*read):
            raise ir.ParseError(
                f"sparse {tensor.name} must be filled before it is read, by one statement, "
                "in loops that write nothing else",
                writes[-1].location,
            )
    for nested in [nested for stmt in body for nested in ir.bodies(stmt)]:
        _check_assembly(nested, ())
