"""Products hidden in recurrences, as in factorisations, solves and dynamic programmes.

The results are cut into tiles. Most of the terms of a tile then come from other tiles, and make a
plain contraction. Only the few that are near the tile have to keep their old order.
"""

from einloom import analysis, ir
from einloom.analysis.inequalities import end_of
from einloom.backends.cpu.recipes import contraction
from einloom.backends.cpu.recipes.imperative import scratch
from einloom.backends.cpu.recipes.imperative.structured import boxed
from einloom.backends.cpu.recipes.imperative.tree import LoopTree, Task, depends_on
from einloom.backends.cpu.recipes.nest import Nest
from einloom.backends.nests import NestLoop
from einloom.schedule import BlockHandle

# The rows of a tile: enough to repay the packing, and few enough to leave little that is near.
_BAND, _SQUARE = 48, 64


def split_off_products(tree: LoopTree) -> list[Task] | None:
    products = [nest for nest in tree.nests if _is_triangular_product(nest)]
    if tree.task.tiled or not products or tree.size(tree.node) < 2 * _SQUARE:
        return None
    sch, first = tree.sch, products[0]
    # Results that share their terms with the whole row need no tiles across it.
    tiled = [n for n in (0, 1) if any(_limits_terms(nest.spatial[n], nest) for nest in products)]
    size = tree.about("tile", _SQUARE if len(tiled) > 1 else _BAND)
    tiles = {n: sch.tile(tree.root, size, _places(tree, first.spatial[n].var)) for n in tiled}
    corners = {n: loop.var * size for n, loop in tiles.items()}
    if len(tiles) > 1 and (diagonals := tree.share_diagonals(*tiles.values())):
        corners[1] = (diagonals.var - tiles[0].var) * size
    if scratch.too_large(now := tree.again(), now.private_writers()):
        return None
    for nest in tree.private_writers():
        sch.expand_scalar(nest.block, tree.root)
    inside = tree.again().inside
    assert inside is not None
    far = [
        _far_part(nest, {nest.spatial[n].var: corner for n, corner in corners.items()}, size)
        for nest in products
    ]
    parts = []
    for loop in tree.again(inside).children:
        apart = [block for block in sch.get_child_blocks(loop) if block in far]
        parts += sch.distribute(loop, *apart) if apart else [loop]
    rest = []
    for task in tree.tasks(parts, tiled=True, threads=len(tiled) == 1):
        part = LoopTree(sch, task, tree.target)
        if len(part.nests) == 1 and part.nests[0].block in far:
            _multiply(part)
        else:
            rest.append(task)
    return rest


def substitute_by_columns(tree: LoopTree) -> list[Task] | None:
    """Turns a solve whose terms lie across memory: each result, once known, updates the rest."""
    sch = tree.sch
    updates = [nest for nest in tree.nests if _gathers_its_terms(tree, nest)]
    if not updates or len(updates) == len(tree.nests):
        return None

    def turn(nest: Nest) -> ir.Expr:
        """An update goes by its term, and any other block when its neighbour's terms are in."""
        if nest in updates:
            return nest.loops[-1].var
        own = {loop.var for loop in nest.loops}
        neighbours = (other.loops[-1] for other in updates[::-1] if other.loops[-2].var in own)
        return next((terms.node.domain.stop for terms in neighbours), nest.loops[-1].var)

    turns = sch.tile(tree.root, 1, {nest.block.name: repr(turn(nest)) for nest in tree.nests})
    for results in dict.fromkeys(nest.loops[-2].handle for nest in updates):
        known = ir.own_exprs(sch._locate(results).loop)[0]
        if len(sch.get_child_blocks(results)) > 1 and turns.var in known.variables:
            results = sch.peel(results, f"{turns} + 1")[1]
        if not tree.attempt(lambda: sch.vectorize(results)):  # noqa: B023
            for part in sch.distribute(results):
                tree.attempt(lambda: sch.vectorize(part))  # noqa: B023
    return []


def _gathers_its_terms(tree: LoopTree, nest: Nest) -> bool:
    if len(nest.loops) < 2 or nest.reducing != nest.loops[-1:]:
        return False
    *others, results, terms = (loop.node for loop in nest.loops)
    slanted = depends_on(terms, [loop.var for loop in (*others, results)])
    return slanted and 2 * tree.vector_cost(results, [nest]) < min(
        tree.vector_cost(terms, [nest]), 1
    )


def _is_triangular_product(nest: Nest) -> bool:
    """Whether it is a product of matrices with terms that depend on which result they are for."""
    shaped = len(nest.spatial) == 2 and len(nest.reducing) == 1 and contraction.applies(nest)
    return shaped and any(_limits_terms(loop, nest) for loop in nest.spatial)


def _limits_terms(results: NestLoop, nest: Nest) -> bool:
    (terms,) = nest.reducing
    return depends_on(terms.node, [results.var]) or depends_on(results.node, [terms.var])


def _places(tree: LoopTree, var: ir.Var) -> dict[str, str] | None:
    """For each block that sets an element of a matrix, where that is along the loop."""
    if var is tree.node.var:
        return None
    targets = {nest.block.name: nest.writes[0] for nest in tree.nests}
    places = [
        (d, x) for e in targets.values() for d, x in enumerate(e.indices) if var in x.variables
    ]
    return {
        name: repr((target.indices[dimension] - index) * ir.coefficient(index, var) + var)
        for dimension, index in places[:1]
        for name, target in targets.items()
        if len(target.indices) > dimension
    }


def _far_part(nest: Nest, corners: dict[ir.Var, ir.Expr], size: int) -> BlockHandle:
    """Peels the loop over the terms down to those that every result of the tile has."""
    sch, (terms,) = nest.sch, nest.reducing
    system, loop, block = (
        analysis.bounds_in([x.node for x in nest.loops]).inequalities,
        terms.handle,
        nest.block,
    )
    for upper in (False, True):
        for gap in system.limits(terms.var, upper=upper):
            if gap.variables.isdisjoint(corners):
                continue
            rises = {var: (ir.constant(ir.coefficient(gap, var)) or 0) > 0 for var in corners}
            worst = ir.substitute(gap, {v: x + (size - 1) * rises[v] for v, x in corners.items()})
            kept = sch.peel(loop, repr(end_of(worst, terms.var)))[not upper]
            if kept != loop:
                loop, block = kept, _copy_of(block, sch.get_child_blocks(kept))
    return block


def _copy_of(block: BlockHandle, copies: list[BlockHandle]) -> BlockHandle:
    return next((copy for copy in copies if copy.name.startswith(f"{block.name}_rest")), block)


def _multiply(tree: LoopTree) -> None:
    nest = boxed(tree)
    if analysis.written((nest.node,)) & {element.tensor for element in nest.reads}:
        # With its results set apart, nothing that the product reads changes as it runs.
        drain = tree.sch.accumulate(nest.block, tree.inside)
        tree.sch.vectorize(tree.sch.get_loops(drain)[-1])
        nest = nest.again()
    contraction.schedule(nest)
