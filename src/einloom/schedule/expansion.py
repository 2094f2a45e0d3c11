"""Gives each iteration of a loop a cell of its own, in place of a scalar that they all use."""

from collections.abc import Sequence
from dataclasses import replace

from einloom import analysis, ir
from einloom.schedule import legality
from einloom.schedule.bounding import box_around, steady
from einloom.schedule.tree import (
    Place,
    Refusal,
    blocks_under,
    copy_nest,
    counted,
    find,
    located,
    range_of,
    unused_block_name,
    without_allocs,
)


def expand_scalar(block: Place, place: Place) -> ir.Func:
    depth, written = block.depth_inside(place), ir.written_tensors(block.block.body)
    if len(written) != 1 or written[0].is_sparse:
        raise Refusal(f'needs block "{block.block.name}" to write one dense buffer')
    tensor, loop = written[0], place.loop
    if tensor in analysis.exposed(loop.body):
        raise Refusal(f"can't reshape {tensor.name}, which is passed on whole")
    if any(b.block.init and b.start_depth < depth for b in blocks_under(place) if _uses(b, tensor)):
        raise Refusal(f"can't expand {tensor.name} along a loop that its reduction runs over")
    declared = find(place.func, tensor)
    if declared and declared.shared_depth(place) > place.depth:
        loops = [s for s in declared.path[place.depth :] if isinstance(s, ir.For | ir.While)]
        return place.replaced(_ScalarExpansion(tensor, loops, place).body)
    found, inside = analysis.accesses(loop.body, [tensor]), place.bounds.enter(loop)
    if not analysis.is_self_sufficient(found, inside):
        raise Refusal(f"can't expand {tensor.name}, whose value may pass between iterations")
    expansion = _ScalarExpansion(tensor, [loop], place)
    if not (legality.is_temporary(tensor, place.func) and legality.has_all_uses(place, tensor)):
        return place.replaced(expansion.body + expansion.last_value(found))
    place = located(replace(place.func, body=without_allocs(place.func.loops, [tensor])), loop.var)
    return place.replaced(expansion.body)


def box_of_cells(loops: Sequence[ir.For], place: Place) -> list[ir.Range]:
    """For each of these nested loops, the values that get a cell."""
    spans = zip(loops, box_around(loops, place), strict=True)
    return [steady(loop.var, span) for loop, span in spans]


def _uses(place: Place, tensor: ir.Tensor) -> bool:
    return tensor in analysis.used((place.block,))


class _ScalarExpansion:
    def __init__(self, tensor: ir.Tensor, around: Sequence[ir.Stmt], place: Place) -> None:
        loops = [stmt for stmt in around if isinstance(stmt, ir.For)]
        inner = ir.defined_variables((place.loop,))
        legality.check_fixed(loops, (place.loop,))
        box = box_of_cells(loops, place)
        extents = [place.bounds.simplify(ir.maximum(span.extent, 0)) for span in box]
        if len(loops) < len(around) or any(inner & n.variables for n in (*extents, *tensor.shape)):
            raise Refusal(f"can't tell before loop {place.loop.var.name} how many cells it needs")
        self.tensor, self.place = tensor, place
        self.cells = ir.Tensor(tensor.name, tensor.dtype, (*extents, *tensor.shape))
        self.lead = tuple(loop.var - span.start for loop, span in zip(loops, box, strict=True))
        self.variables = {loop.var for loop in loops}

    @property
    def body(self) -> ir.Body:
        redirect = ir.load_replacer({self.tensor: lambda at: self.cells[(*self.lead, *at)]})
        body = ir.transform(without_allocs((self.place.loop,), [self.tensor]), self._relabelled)
        return (ir.Alloc(self.cells), *ir.map_exprs(body, redirect))

    def _relabelled(self, stmt: ir.Stmt) -> ir.Body:
        """What was a reduction over the loop now has a result for each iteration."""
        if not isinstance(stmt, ir.Block) or self.tensor not in ir.written_tensors(stmt.body):
            return (stmt,)
        axes = tuple(
            replace(axis, kind="spatial") if self.variables & binding.variables else axis
            for axis, binding in zip(stmt.axes, stmt.bindings, strict=True)
        )
        return (replace(stmt, axes=axes, complete=False),)

    def last_value(self, found: Sequence[analysis.Access]) -> ir.Body:
        """Copies back what the last iteration left, if each writes the same box of elements."""
        loop, bounds = self.place.loop, self.place.bounds.enter(self.place.loop)
        writes = [access for access in found if access.writes]
        site, indices = writes[0].site, writes[0].element.indices
        first = site.certain and analysis.filled(indices, site.loops, site.guard, bounds)
        touched = analysis.hull(writes, bounds)
        if (
            not first
            or first.condition is not ir.TRUE
            or any(loop.var in end.variables for s in first.box for end in s.starts + s.stops)
            or not all(a.contains(b, bounds) for a, b in zip(first.box, touched, strict=True))
        ):
            raise Refusal(f"can't tell which iteration leaves its value in {self.tensor.name}")
        spans = [span.frame(()) for span in first.box]
        loops = [counted(ir.Var("cell"), span.extent) for span in spans]
        point = [span.start + each.var for span, each in zip(spans, loops, strict=True)]
        ran = range_of(loop)
        last = ir.substitute(self.lead[0], {loop.var: ran.stop - 1})
        copy = ir.Block(
            unused_block_name(self.place.func, f"{self.tensor.name}_last"),
            (),
            (),
            (ir.Store(self.tensor[tuple(point)], self.cells[(last, *point)]),),
            where=ir.all_of(
                [ir.less(ran.start, ran.stop), *map(analysis.Span.holds, first.box, point)]
            ),
        )
        return ir.map_exprs(copy_nest(loops, copy), self.place.bounds.simplify)
