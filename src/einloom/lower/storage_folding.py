"""Each temporary moves into the innermost loop that its values stay in, and shrinks to fit."""

import math
from dataclasses import replace

from einloom import analysis, ir
from einloom.ir.errors import OutOfMemory
from einloom.schedule.legality import FOLDS
from einloom.storage import memory_limit
from einloom.target import Target

Loops = tuple[ir.For, ...]

_ALWAYS_FITS = 1 << 26  # bytes; smaller temporaries don't pay for asking the system
_LARGE = 1 << 20  # elements; the allocator keeps smaller buffers at hand


def shrink_buffers(func: ir.Func, target: Target) -> ir.Func:
    loops = ir.find_all(func.loops, ir.For)
    finished = tuple(loop for loop in loops if ir.stmts.NOTE in dict(loop.annotations))
    fixed = {*func.results, *analysis.exposed(func.loops), *ir.used_tensors(finished)}
    body = _Shrinker(fixed).body(func.loops, ())
    certain = tuple(root for root in body if not isinstance(root, ir.IfElse))
    for stmt in ir.statements(certain):
        if isinstance(stmt, ir.Alloc) and not stmt.tensor.is_sparse:
            _check_memory(stmt.tensor, stmt.location)
    return replace(func, body=ir.transform(body, _hoisted))


def _hoisted(stmt: ir.Stmt) -> ir.Body:
    """A buffer that is still large leaves a serial loop again, so that it is faulted in once."""
    if not isinstance(stmt, ir.For) or stmt.kind != "serial":
        return (stmt,)
    inner = {stmt.var, *[each.var for each in stmt.body if isinstance(each, ir.Let)]}

    def leaves(each: ir.Stmt) -> bool:
        if not isinstance(each, ir.Alloc) or each.tensor.is_sparse:
            return False
        count = ir.product(each.tensor.shape)
        is_steady = inner.isdisjoint(count.variables) and not ir.tensors_in(count)
        return is_steady and analysis.estimate(count) >= _LARGE

    leaving = tuple(filter(leaves, stmt.body))
    return (*leaving, replace(stmt, body=tuple(s for s in stmt.body if not leaves(s))))


def _check_memory(tensor: ir.Tensor, location: ir.Location | None) -> None:
    """By the least size that is certain. Any other is for the call to find out."""
    # A sharper bound would try each way through the maxima that make up an arena's size.
    interval = analysis.Bounds().intervals()
    sizes = [max(interval(extent)[0], 0) for extent in tensor.shape]
    needed = math.prod(sizes) * tensor.dtype.size
    if needed > _ALWAYS_FITS and needed > memory_limit():
        shape = " x ".join(map(str, sizes))
        raise OutOfMemory(
            f"{tensor.name} needs a dense temporary of {shape} {tensor.dtype} elements: "
            f"{needed / 2**30:,.1f} GiB, where this machine has {memory_limit() / 2**30:,.1f}",
            location,
        )


class _Shrinker:
    def __init__(self, fixed: set[ir.Tensor]) -> None:
        self.fixed = fixed

    def body(self, body: ir.Body, outer: Loops) -> ir.Body:
        tensors = [stmt.tensor for stmt in body if isinstance(stmt, ir.Alloc)]
        tensors = [t for t in tensors if not t.is_sparse and t not in self.fixed]
        uses = [set(ir.used_tensors((stmt,))) if tensors else set() for stmt in body]
        result, staying = list(body), []
        for tensor in tensors:
            users = [n for n, used in enumerate(uses) if tensor in used]
            loop = result[users[0]] if len(users) == 1 else None
            if isinstance(loop, ir.For) and _stays_in(loop, tensor, outer):
                result[users[0]] = replace(loop, body=(ir.Alloc(tensor), *loop.body))
            else:
                staying.append(tensor)
        sunk = set(tensors) - set(staying)
        body = tuple(s for s in result if not (isinstance(s, ir.Alloc) and s.tensor in sunk))
        body = _cut(body, staying, outer)
        return tuple(self._nested(stmt, outer) for stmt in body)

    def _nested(self, stmt: ir.Stmt, outer: Loops) -> ir.Stmt:
        inner = (*outer, stmt) if isinstance(stmt, ir.For) else outer
        return ir.map_bodies(stmt, lambda nested: self.body(nested, inner))


def _stays_in(loop: ir.For, tensor: ir.Tensor, outer: Loops) -> bool:
    """Whether no iteration needs what another wrote. Lanes and register tiles keep theirs whole."""
    if loop.kind not in ("serial", "parallel", "thread") or tensor in ir.tensors_in(
        *ir.own_exprs(loop)
    ):
        return False
    if loop.kind != "serial":
        return FOLDS not in loop.annotations
    with analysis.linear_tier_only():
        return analysis.stays_within(tensor, [loop], loop.body, outer)


def _cut(body: ir.Body, tensors: list[ir.Tensor], outer: Loops) -> ir.Body:
    """Gives each of these tensors, which `body` allocates, just the box that `body` touches."""
    elements = ir.loads(*ir.all_exprs(body)) if tensors and outer else []
    variables = {loop.var for loop in outer}
    moving = {element.tensor for element in elements if variables & element.variables}
    chosen = [tensor for tensor in tensors if tensor in moving or tensor.alignments]
    if not chosen:
        return body
    bounds, found = analysis.bounds_in(outer), analysis.accesses(body, chosen)
    layouts = {}
    for tensor in chosen:
        box = analysis.hull([access for access in found if access.tensor is tensor], bounds)
        spans = analysis.clipped(box or [analysis.Span()] * tensor.rank, tensor, bounds)
        layouts[tensor] = _Layout(tensor, [span.frame(variables, bounds) for span in spans])

    def relocate(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load) and node.tensor in layouts:
            return layouts[node.tensor].element(node.indices)
        return node

    return tuple(
        ir.Alloc(layouts[stmt.tensor].tensor)
        if isinstance(stmt, ir.Alloc) and stmt.tensor in layouts
        else stmt
        for stmt in ir.map_exprs(body, ir.rewriter(relocate))
    )


class _Layout:
    """A window on a tensor, with its axes in the same order in memory and padded as it asks."""

    def __init__(self, tensor: ir.Tensor, window: list[ir.Range]) -> None:
        axes = sorted(range(tensor.rank), key=lambda axis: -analysis.estimate(tensor.steps[axis]))
        self.window, self.axes = window, axes if tensor.strides else list(range(tensor.rank))
        sizes = [analysis.Bounds().simplify(ir.maximum(span.extent, 0)) for span in window]
        shape = tuple(sizes[axis] for axis in self.axes)
        self.steps: dict[int, ir.Expr] = {}
        if tensor.alignments:
            rules = {axis: (factor, offset) for axis, factor, offset in tensor.alignments}
            step = ir.as_index(1)
            for axis in reversed(self.axes):
                factor, offset = rules.get(axis, (1, 0))
                self.steps[axis] = step + (offset - step) % factor
                step = self.steps[axis] * sizes[axis]
            shape = (step,)
        self.tensor = ir.Tensor(tensor.name, tensor.dtype, shape, scope=tensor.scope)

    def element(self, indices: tuple[ir.Expr, ...]) -> ir.Load:
        inside = {axis: indices[axis] - self.window[axis].start for axis in self.axes}
        if self.steps:
            return self.tensor[ir.total(inside[axis] * step for axis, step in self.steps.items())]
        return self.tensor[tuple(inside.values())]
