"""What the head of a block states: the regions that it touches, and the extents of its axes."""

from collections.abc import Iterator, Sequence

from einloom import analysis, ir
from einloom.ir.records import record


@record
class BufferRegion:
    """A box of a tensor's elements."""

    tensor: ir.Tensor
    spans: tuple[ir.Range, ...]

    def __repr__(self) -> str:
        return f"a slice of {self.tensor.name}"


def mismatched_loop(
    axis: ir.Axis, binding: ir.Expr, block: ir.Block, loops: Sequence[ir.For]
) -> ir.For | None:
    """The loop that the axis is bound to as a whole, if their extents are sure to differ."""
    for loop in loops:
        plain = isinstance(loop.domain, ir.Range) and ir.constant(loop.domain.start) == 0
        whole = plain and binding is loop.var and binding not in block.where.variables
        if whole and ir.constant(loop.domain.stop - axis.extent):
            return loop
    return None


def touched(block: ir.Block) -> Iterator[tuple[str, BufferRegion, bool]]:
    """What one point of the block "reads" and "writes", and whether it surely fills the box."""
    inner = list(ir.statements(block.init + block.body))
    private = {stmt.tensor for stmt in inner if isinstance(stmt, ir.Alloc)}
    local = {stmt.var for stmt in inner if isinstance(stmt, ir.For | ir.Let)}

    def visit(
        body: ir.Body, loops: tuple[ir.For, ...], sure: bool
    ) -> Iterator[tuple[str, BufferRegion, bool]]:
        for stmt in body:
            exprs, targets = ir.own_exprs(stmt), ir.targets(stmt)
            folded = targets if isinstance(stmt, ir.Reduce) and not block.init else ()
            read = ir.loads(
                *folded, *[at for t in targets for at in t.indices], *exprs[len(targets) :]
            )
            pointers = stmt.pointers() if isinstance(stmt, ir.Invoke) else ()
            plain = sure and not any(isinstance(node, ir.If) for node in ir.subexprs(*exprs))
            for word, elements in (("reads", read), ("writes", targets)):
                for each in elements:
                    if each.tensor not in private and not isinstance(stmt, ir.Prefetch):
                        yield word, *_swept(each, loops, local, plain, each in pointers)
            for nested in ir.bodies(stmt):
                if isinstance(stmt, ir.Block):
                    bound = ir.map_exprs(nested, analysis.binder(stmt))
                    yield from visit(bound, loops, sure and stmt.where is ir.TRUE)
                elif isinstance(stmt, ir.For):
                    yield from visit(nested, (*loops, stmt), sure)
                else:
                    yield from visit(nested, loops, False)

    return visit(block.init + block.body, (), True)


def _swept(
    element: ir.Load, loops: Sequence[ir.For], local: set[ir.Var], sure: bool, anywhere: bool
) -> tuple[BufferRegion, bool]:
    """The box that an element moves through in `loops`; a whole axis where that is not plain."""
    spans = []
    for at, size in zip(element.indices, element.tensor.shape, strict=True):
        first = last = at
        for loop in reversed(loops):
            slope = ir.constant(ir.coefficient(at, loop.var))
            if slope and isinstance(loop.domain, ir.Range):
                ends = (loop.domain.start, loop.domain.stop - 1)[:: 1 if slope > 0 else -1]
                first, last = (
                    first + (ends[0] - loop.var) * slope,
                    last + (ends[1] - loop.var) * slope,
                )
        known = not anywhere and local.isdisjoint(first.variables | last.variables)
        sure &= known
        spans.append(ir.Range(first, last + 1) if known else ir.Range.below(size))
    return BufferRegion(element.tensor, tuple(spans)), sure
