"""Keeps the cells of an expanded scalar within the cache, or near an array that the source has.

Where neither holds, the nest is cut into tiles first, and the scalar gets a cell for each point of
one tile.
"""

import math
from collections.abc import Iterable, Iterator

from einloom import analysis, ir
from einloom.backends.cpu.recipes.imperative.tree import LoopTree, Task, depends_on
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.nests import NestLoop, limit
from einloom.schedule.expansion import box_of_cells

# How many times the size of one of the source's arrays the cells may be.
_MULTIPLE = 4
# The rows of a tile, which repay the packing of a product. A private array is copied for each.
_ROWS, _ROWS_OF_ARRAYS = 96, 48
_FEWEST_COLUMNS = 64


class _Cells:
    """What a block's target would become, were it expanded along the root."""

    def __init__(self, tree: LoopTree, nest: Nest) -> None:
        self.tree, self.nest, self.target = tree, nest, nest.writes[0]
        tensor = self.target.tensor
        around = [x for x in nest.all_loops if tensor in ir.allocated_tensors(x.node.body)]
        self.loops = around or nest.all_loops[:1]
        box = box_of_cells([loop.node for loop in self.loops], tree.sch._locate(tree.root))
        # The greatest extent along each loop.
        self.most = {x: _most(span.extent) for x, span in zip(self.loops, box, strict=True)}
        self.bytes_each = math.prod(map(_most, tensor.shape)) * tensor.dtype.size

    @property
    def is_modest(self) -> bool:
        tree, target, count = self.tree, self.target, math.prod(self.most.values())
        sizes = [ir.constant(ir.product(x.shape)) or 0 for x in ir.used_tensors((tree.node,))]
        room = max(tree.target.l2, _MULTIPLE * max(sizes) * target.dtype.size)
        if count * self.bytes_each <= room or (target.indices and count <= _ROWS_OF_ARRAYS):
            return True
        own = {x: _most(x.extent) for x in self.nest.all_loops if x.var in target.variables}
        return any(_unmatched(own | self.most, x) <= _MULTIPLE for x in _certain_accesses(tree))


def too_large(tree: LoopTree, writers: Iterable[Nest]) -> list[Nest]:
    """Of these blocks, those whose target can't be expanded along the root as the nest stands."""
    return [nest for nest in writers if not _Cells(tree, nest).is_modest]


def cut(tree: LoopTree, writers: list[Nest]) -> list[Task] | None:
    """One step towards a nest in which they all can be. None where a loop further in is better."""
    large = too_large(tree, writers)
    cells = max((_Cells(tree, nest) for nest in large), key=lambda each: len(each.loops))
    root, *inner = cells.loops
    rows = _ROWS_OF_ARRAYS if cells.target.indices else _ROWS
    widest = max(inner, key=lambda loop: cells.most[loop], default=root)
    others = math.prod(cells.most[loop] for loop in inner if loop is not widest)
    columns = tree.target.l2 / 2 / cells.bytes_each / others / min(cells.most[root], rows)
    if inner and columns < min(_FEWEST_COLUMNS, cells.most[widest]):
        return None
    if cells.most[root] > rows:
        shared = tree.share_out(tree.sch.tile(tree.root, rows))
        now = _again(cells)
        is_cut = now.most[now.loops[0]] <= rows
        return tree.tasks([tree.root], threads=not shared, tiled=True) if is_cut else None
    if not inner:
        return None
    inside = tree.sch.get_child_blocks(widest.handle)
    if len(inside) < len(tree.nests):
        for nest in (nest for nest in writers if nest not in large):
            tree.sch.expand_scalar(nest.block, tree.root)
        parts = tree.sch.distribute(tree.root, *inside)
        return tree.tasks(parts) if len(parts) > 1 else None
    tree.sch.tile(tree.root, int(columns) // 16 * 16 or 1, str(widest.handle))
    return tree.tasks([tree.root], tiled=True) if _again(cells).is_modest else None


def _again(cells: _Cells) -> _Cells:
    tree = cells.tree.again()
    return _Cells(tree, tree.nest(cells.nest.block.name))


def _most(extent: ir.Expr) -> float:
    return max(limit(extent), 1)


def _certain_accesses(tree: LoopTree) -> Iterator[analysis.Access]:
    """Those to arrays that must be as large as their loops, as only data can turn them off."""
    nodes = ir.subexprs(*ir.all_exprs(tree.node.body))
    choices = [x for x in nodes if isinstance(x, ir.If) and not ir.loads(x.condition)]
    optional = ir.tensors_in(*choices)
    for access in analysis.accesses((tree.node,)):
        if access.tensor not in optional and all(map(ir.loads, ir.conjuncts(access.guard))):
            yield access


def _unmatched(most: dict[NestLoop, float], access: analysis.Access) -> float:
    """How many times more points these loops have than the array is sure to have elements."""
    rest, unused = sorted(most, key=lambda loop: -most[loop]), list(access.site.loops)
    for index in access.element.indices:
        # In `j - i`, a loop over j that starts at i covers much less than its box.
        covering = [
            loop
            for loop in unused
            if loop.var in analysis.atoms(index)
            and not depends_on(loop, [x.var for x in access.site.loops if x.var in index.variables])
        ]
        pairs = ((x, y) for x in rest for y in covering if x.node.domain == y.domain)
        if pair := next(pairs, None):
            rest.remove(pair[0])
            unused = [loop for loop in unused if loop is not pair[1]]
    return math.prod(most[loop] for loop in rest)
