"""Products hidden in recurrences, as in factorisations, solves and dynamic programmes.

The results are cut into tiles. Most of the terms of a tile then come from other tiles, and make a
plain contraction. Only the few that are near the tile have to keep their old order.
"""

from einloom import analysis, ir
from einloom.auto import contraction
from einloom.auto.imperative.structured import boxed
from einloom.auto.imperative.tree import Task, Tree, depends_on
from einloom.auto.nest import Nest
from einloom.schedule import BlockHandle, LoopHandle

# The rows of a tile: enough to repay the packing, and few enough to leave little that is near.
_BAND, _SQUARE = 48, 64


def split_off_products(tree: Tree) -> list[Task] | None:
    products = [nest for nest in tree.nests if _is_triangular_product(nest)]
    if tree.task.tiled or not products or tree.size(tree.node) < 2 * _SQUARE:
        return None
    sch = tree.sch
    if products[0].loops[0].reduces:
        if len(tree.nests) > 1:
            return None
        (nest,) = products
        spatial = nest.by_stride(nest.spatial, nest.writes)
        sch.reorder(*[loop.handle for loop in (*spatial, *nest.reducing)])
        return tree.tasks([spatial[0].handle])
    both = any(depends_on(n.loops[2].node, [n.loops[1].var]) for n in products)
    size = _SQUARE if both else _BAND
    rows = sch.tile(tree.root, size)
    columns = sch.tile(tree.root, size, _columns(tree, products[0])) if both else None
    for nest in tree.private_writers():
        sch.expand_scalar(nest.block, tree.root)
    far = []
    for nest in products:
        i, j, _ = nest.loops
        corners = {i.var: rows.var * size} | ({j.var: columns.var * size} if columns else {})
        far.append(_far_part(tree, nest, corners, size))
    rest = []
    # A square's threads would have too little to do.
    for task in tree.tasks(sch.distribute(tree.root, *far), tiled=True, threads=not both):
        part = Tree(sch, task, tree.target)
        if [nest.block for nest in part.nests] in [[block] for block in far]:
            _multiply(part)
        else:
            rest.append(task)
    return rest


def substitute_by_columns(tree: Tree) -> list[Task] | None:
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
        known = ir.own_exprs(sch.get(results))[0]
        if len(sch.get_child_blocks(results)) > 1 and turns.var in known.variables:
            results = sch.peel(results, f"{turns} + 1")[1]
        if not tree.attempt(lambda: sch.vectorize(results)):  # noqa: B023
            for part in sch.distribute(results):
                tree.attempt(lambda: sch.vectorize(part))  # noqa: B023
    return []


def _gathers_its_terms(tree: Tree, nest: Nest) -> bool:
    if len(nest.loops) < 2 or nest.reducing != nest.loops[-1:]:
        return False
    *others, results, terms = (loop.node for loop in nest.loops)
    slanted = depends_on(terms, [loop.var for loop in (*others, results)])
    return slanted and 2 * tree.vector_cost(results, [nest]) < min(
        tree.vector_cost(terms, [nest]), 1
    )


def _is_triangular_product(nest: Nest) -> bool:
    """Whether it is a product of matrices with terms that depend on which result they are for."""
    if len(nest.loops) != 3 or len(nest.reducing) != 1 or not contraction.applies(nest):
        return False
    (terms,) = nest.reducing
    return depends_on(terms.node, [loop.var for loop in nest.spatial]) or any(
        depends_on(loop.node, [terms.var]) for loop in nest.spatial
    )


def _columns(tree: Tree, product: Nest) -> dict[str, str]:
    """For each block that sets an element of a matrix, its place along the product's second loop."""
    targets = {nest.block.name: nest.writes[0] for nest in tree.nests if nest.writes[0].indices}
    j = product.loops[1].var
    places = [(d, x) for e in targets.values() for d, x in enumerate(e.indices) if j in x.variables]
    if not places:
        return {}
    dimension, index = places[0]
    sign = ir.coefficient(index, j)
    return {
        name: repr((target.indices[dimension] - index) * sign + j * sign * sign)
        for name, target in targets.items()
        if len(target.indices) > dimension
    }


def _far_part(tree: Tree, nest: Nest, corners: dict[ir.Var, ir.Expr], size: int) -> BlockHandle:
    """Peels the loop over the terms down to those that every result of the tile has."""
    sch, terms = tree.sch, nest.reducing[0]
    if terms is not nest.loops[-1]:
        sch.reorder(nest.loops[-1].handle, terms.handle)
    loop: LoopHandle = terms.handle

    def worst(end: ir.Expr, sign: int) -> ir.Expr:
        rising = {v: (ir.constant(ir.coefficient(end, v)) or 0) * sign > 0 for v in corners}
        return ir.substitute(end, {v: x + (size - 1) * rising[v] for v, x in corners.items()})

    start, stop = (ir.own_exprs(terms.node)[n] for n in (0, 1))
    if (first := worst(start, 1)) is not start:
        loop = sch.peel(loop, repr(first))[1]
    if (last := worst(stop, -1)) is not stop:
        loop = sch.peel(loop, repr(last))[0]
    return sch.get_child_blocks(loop)[0]


def _multiply(tree: Tree) -> None:
    nest = boxed(tree)
    if analysis.written((nest.node,)) & {element.tensor for element in nest.reads}:
        # With its results set apart, nothing that the product reads changes as it runs.
        drain = tree.sch.accumulate(nest.block, tree.inside)
        tree.sch.vectorize(tree.sch.get_loops(drain)[-1])
        nest = nest.again()
    contraction.schedule(nest)
