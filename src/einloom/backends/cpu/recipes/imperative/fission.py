"""Distribution: statements that want loops in an order of their own get nests of their own."""

import math

from einloom import analysis, ir
from einloom.backends.cpu.recipes import contraction
from einloom.backends.cpu.recipes.imperative import scratch
from einloom.backends.cpu.recipes.imperative.tree import LoopTree, Task, is_short
from einloom.backends.cpu.recipes.nest import Nest
from einloom.schedule.tree import blocks_in

# A band has enough rows for a tile of registers.
_FEWEST_ROWS = 8
_STRIP = 512  # elements


def inline_scalars(tree: LoopTree) -> list[Task] | None:
    """A scalar with one reader only names part of its value, and hides the nest's shape."""
    if tree.around:
        return None
    declared = ir.allocated_tensors(tree.node.body)
    for nest in tree.nests[::-1]:
        tensor = nest.writes[0].tensor
        readers = [other for other in tree.nests if tensor in analysis.used((other.node,))]
        if tensor in declared and not tensor.rank and len(readers) == 2:
            hoisted = len(readers[1].loops) > len(nest.loops) and not _is_cheap(nest, readers[1])
            if not hoisted and tree.attempt(lambda: tree.sch.compute_inline(nest.block)):  # noqa: B023
                return [tree.task]
    return None


def _is_cheap(nest: Nest, reader: Nest) -> bool:
    """Whether it can move into an inner loop. A product's packing takes it out of there again."""
    is_product = len(reader.loops) > 2 and bool(reader.reducing)
    return is_product or analysis.operations(*nest.values) <= 3


def separate(tree: LoopTree) -> list[Task] | None:
    """Sets apart the blocks that gain from having the root among their own loops."""
    if len(tree.nests) == 1:
        return None
    deep = [nest for nest in tree.nests if len(nest.loops) > 1]
    products = [nest for nest in deep if contraction.applies(nest) or _is_scratch_product(nest)]
    columns = [nest for nest in deep if _runs_along_root(tree, nest)]
    rows = [nest for nest in deep if _shares_between_rows(tree, nest) and not _is_grouped(nest)]
    if not (products or columns or rows):
        return None
    sch, threads, tiled = tree.sch, True, False
    if not (products or columns or tree.task.tiled):
        tiled = True
        if len(deep) > 1:  # they take turns on a few rows, which each is read from memory once
            threads = not tree.share_out(sch.tile(tree.root, _band_height(tree)))
    now = LoopTree(sch, tree.tasks([tree.root], threads=threads, tiled=tiled)[0], tree.target)
    writers = [*now.private_writers(), *_scratch_writers(tree, products)]
    if scratch.too_large(now, writers):
        return scratch.cut(now, writers)
    for nest in writers:
        sch.expand_scalar(nest.block, tree.root)
    chosen = dict.fromkeys(nest.block for nest in (*products, *columns, *rows))
    loops = sch.distribute(tree.root, *chosen)
    return tree.tasks(loops, threads=threads, tiled=tiled) if len(loops) > 1 else None


def _runs_along_root(tree: LoopTree, nest: Nest) -> bool:
    """Whether its vectors would rather lie along the root than along its last long loop."""
    long = [loop for loop in nest.loops[1:] if not is_short([loop])]
    present = tree.vector_cost(long[-1].node, [nest]) if long else 1
    return 2 * tree.vector_cost(tree.node, [nest]) < min(present, 1)


def _shares_between_rows(tree: LoopTree, nest: Nest) -> bool:
    """Whether it is a reduction in which the root's iterations meet the same row of an array."""
    root, innermost = tree.node.var, nest.loops[-1].var
    reused = [e for e in (*nest.reads, *nest.writes) if root not in e.variables]
    rectangular = all(root not in loop.extent.variables for loop in nest.loops)
    return (
        rectangular
        and any(root in element.variables for element in nest.reads)
        and not is_short(nest.reducing)
        and any(innermost in element.variables for element in reused)
    )


def _is_grouped(nest: Nest) -> bool:
    """Whether it is one level of a sum of sums. Those stay together, in their loops."""
    bodies = [loop.node.body for loop in nest.loops]
    return any(len(blocks_in(body)) > 1 and ir.loop_depth(body) for body in bodies[1:])


def _band_height(tree: LoopTree) -> int:
    rows = {
        element.tensor: element.dtype.size
        * math.prod(loop.size for loop in nest.loops[1:] if loop.var in element.variables)
        for nest in tree.nests
        for element in (*nest.reads, *nest.writes)
        if tree.node.var in element.variables
    }
    fitting = tree.target.l1 / 2 / max(sum(rows.values()), 1)
    return max(int(fitting) // _FEWEST_ROWS, 1) * _FEWEST_ROWS


def _is_scratch_product(nest: Nest) -> bool:
    """Whether it would be a contraction if each iteration of the root had a result of its own."""
    root, *others = (loop.var for loop in nest.loops)
    if not isinstance(nest.statement, ir.Reduce) or root in nest.writes[0].variables:
        return False
    terms = {loop.var for loop in nest.reducing} - {root}
    folded = [element.variables for element in nest.reads if terms & element.variables]
    columns = set(others) - terms
    return any(root in used and not columns & used for used in folded) and any(
        root not in used and columns & used for used in folded
    )


def _scratch_writers(tree: LoopTree, products: list[Nest]) -> list[Nest]:
    """The products whose output every iteration of the root sets afresh before it folds."""
    private = {nest.writes[0].tensor for nest in tree.private_writers()}
    return [
        nest
        for nest in products
        if tree.node.var not in nest.writes[0].variables
        and nest.writes[0].tensor not in private
        and analysis.is_self_sufficient(
            analysis.accesses(tree.node.body, [nest.writes[0].tensor]),
            analysis.bounds_in([*tree.around, tree.node]),
        )
    ]


def part_recurrences(tree: LoopTree) -> list[Task] | None:
    """An innermost loop that can't run in vectors may have statements that can."""
    if len(tree.loops) > 1 or len(tree.nests) == 1 or tree.size(tree.node) < 2 * tree.lanes:
        return None
    untouched = tree.sch.copy()
    parts = tree.sch.distribute(tree.root)
    free = [part for part in parts if tree.allows(lambda sch: sch.vectorize(part))]  # noqa: B023
    if any(analysis.operations(*nest.values) > 8 for x in free for nest in tree.again(x).nests):
        return tree.tasks(free)
    if len(free) < len(parts) or tree.vector_cost(tree.node) > 0.5:
        return None
    # Light statements gain only if all run in vectors, and meet in the first cache.
    tree.sch = untouched
    tree.sch.tile(tree.root, _STRIP)
    for part in tree.sch.distribute(tree.root):
        tree.sch.vectorize(part)
    return []
