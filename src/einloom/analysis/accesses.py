"""The memory accesses of a program, each in terms of the loops around it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from einloom import ir


@dataclass(frozen=True)
class Access:
    element: ir.Load
    writes: bool = False
    reducer: ir.Reducer | None = None  # set when it folds into the element
    loops: tuple[ir.For, ...] = ()
    guard: ir.Expr = ir.TRUE
    block: ir.Block | None = None


def accesses(body: ir.Body) -> list[Access]:
    """In program order. Tensors that `body` allocates are private to it, and left out."""
    private = {stmt.tensor for stmt in ir.statements(body) if isinstance(stmt, ir.Alloc)}
    return [access for access in _collect(body) if access.element.tensor not in private]


def _collect(body: ir.Body) -> Iterator[Access]:
    for stmt in body:
        written = ir.targets(stmt)
        read = [*ir.own_exprs(stmt)[len(written) :], *(i for t in written for i in t.indices)]
        if not isinstance(stmt, ir.Prefetch):
            yield from map(Access, ir.loads(*read))
        reducer = stmt.reducer if isinstance(stmt, ir.Reduce) else None
        yield from (Access(element, True, reducer) for element in written)
        match stmt:
            case ir.For():
                yield from (replace(a, loops=(stmt, *a.loops)) for a in _collect(stmt.body))
            case ir.Block():
                yield from _in_block(stmt)
            case _:
                for nested in ir.bodies(stmt):
                    yield from _collect(nested)


def _in_block(block: ir.Block) -> Iterator[Access]:
    bind = binder(block)
    inner = list(_collect(block.body))
    folded = {access.element for access in inner if access.reducer}
    # An init runs before its block's folds wherever the loops go, so it adds no conflict to theirs.
    starts = [a for a in _collect(block.init) if not (a.writes and a.element in folded)]
    for access in starts + inner:
        element = ir.Load(access.element.tensor, tuple(map(bind, access.element.indices)))
        guard = ir.all_of([block.where, bind(access.guard)])
        yield replace(access, element=element, guard=guard, block=access.block or block)


def binder(block: ir.Block) -> ir.ExprMap:
    """Rewrites an expression of the block's axes as one of the loops."""
    return ir.substituter({a.var: b for a, b in zip(block.axes, block.bindings, strict=True)})


def reduction_variables(block: ir.Block) -> frozenset[ir.Var]:
    """The variables that only the block's reduce axes are bound to."""
    used: dict[str, set[ir.Var]] = {"spatial": set(), "reduce": set()}
    for axis, binding in zip(block.axes, block.bindings, strict=True):
        used[axis.kind] |= binding.variables
    return frozenset(used["reduce"] - used["spatial"])


def offset(element: ir.Load) -> ir.Expr:
    """How many elements from its start a dense tensor's element lies."""
    steps = zip(element.indices, element.tensor.steps, strict=True)
    return ir.total(index * step for index, step in steps)
