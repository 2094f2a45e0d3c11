"""The guards that partial tiles leave: comparisons of indices around statements."""

from collections.abc import Iterator

from einloom import analysis, ir
from einloom.ir.records import record
from einloom.target import Target

# Beyond this many registers' worth of lanes, a vector loop is strip-mined.
_WIDEST = 8


@record
class Leaf:
    """A statement with nothing nested in it, and the loops and conditions that it runs under."""

    stmt: ir.Stmt
    loops: tuple[ir.For, ...] = ()
    guards: tuple[ir.Expr, ...] = ()


def leaves(
    body: ir.Body, loops: tuple[ir.For, ...] = (), guards: tuple[ir.Expr, ...] = ()
) -> Iterator[Leaf]:
    for stmt in body:
        match stmt:
            case ir.For():
                yield from leaves(stmt.body, (*loops, stmt), guards)
            case ir.IfElse(condition, then, ()):
                yield from leaves(then, loops, (*guards, *ir.conjuncts(condition)))
            case _:
                yield Leaf(stmt, loops, guards)


def whole_width(loop: ir.For, target: Target) -> int | None:
    """The lanes that hold all of a vector loop's iterations at once, if there are few enough."""
    extent = ir.constant(loop.domain.extent) if isinstance(loop.domain, ir.Range) else None
    if extent is None or extent > _WIDEST * target.lanes(ir.FLOAT32):
        return None
    return 1 << (extent - 1).bit_length()


def is_register_loop(loop: ir.For, target: Target) -> bool:
    """Its iterations become straight-line code, so its bounds have to stay constant."""
    return loop.kind == "unroll" or (loop.kind == "vector" and bool(whole_width(loop, target)))


def simplified(body: ir.Body, bounds: analysis.Bounds) -> ir.Body:
    """Without the guards that are certain, and the loops that run once or never."""
    result: list[ir.Stmt] = []
    for stmt in body:
        match stmt := ir.map_own_exprs(stmt, bounds.simplify):
            case ir.IfElse(ir.Const(holds), then, otherwise):
                result += simplified(then if holds else otherwise, bounds)
            case ir.IfElse(condition, then, otherwise):
                then = simplified(then, bounds.assume(condition))
                result.append(stmt.with_fields(then=then, otherwise=simplified(otherwise, bounds)))
            case ir.For(domain=ir.Range(extent=ir.Const(extent))) if extent <= 0:
                pass
            case ir.For(domain=ir.Range(extent=ir.Const(1))) if _can_unwrap(stmt):
                result += simplified(stmt.body, bounds.enter(stmt))
            case ir.For():
                result.append(stmt.with_fields(body=simplified(stmt.body, bounds.enter(stmt))))
            case _:
                result.append(ir.map_bodies(stmt, lambda nested: simplified(nested, bounds)))
    return tuple(result)


def _can_unwrap(loop: ir.For) -> bool:
    """Sparse lowering reads a nest's structure from its loops, so those stay."""
    if sizes_a_buffer(loop) or ir.may_break(loop.body):
        return False
    return not any(t.is_sparse and t.pattern is None for t in ir.written_tensors(loop.body))


def sizes_a_buffer(loop: ir.For) -> bool:
    """Substitution doesn't reach a tensor's shape, so such a loop's variable has to stay bound."""
    allocated = ir.allocated_tensors(loop.body)
    return any(loop.var in extent.variables for tensor in allocated for extent in tensor.shape)
