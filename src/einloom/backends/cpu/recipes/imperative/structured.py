"""Perfect nests of one statement that are contractions, reductions or maps get those recipes."""

from collections.abc import Callable

from einloom import ir
from einloom.backends.cpu.recipes import contraction, elementwise, integer_dots, reduction
from einloom.backends.cpu.recipes.imperative.tree import LoopTree, Task, depends_on
from einloom.backends.cpu.recipes.nest import Nest


def lift(tree: LoopTree) -> list[Task] | None:
    if not tree.is_perfect or tree.band[-1].body != (tree.nests[0].node,):
        return None
    (nest,), variables = tree.nests, [loop.var for loop in tree.loops]
    if len(nest.loops) < 2 or _reads_elsewhere(nest):
        return None
    slanted = [loop for loop in tree.loops if depends_on(loop, variables)]
    if not slanted and integer_dots.applies(nest) and _tried(tree, integer_dots.schedule):
        return []
    # A triangle of results only wastes parts of some tiles, where one of terms would need masks.
    if contraction.applies(nest) and all(_is_spatial(loop, nest) for loop in slanted):
        contraction.schedule(boxed(tree))
    elif slanted or contraction.applies(nest):
        return None
    elif nest.reducing:
        # Under a condition or in a `while` loop, the chunks' results have nowhere to go.
        in_chunks = tree.task.threads and not tree.task.tiled
        if not (in_chunks and _tried(tree, reduction.schedule)):
            reduction.schedule(boxed(tree), chunked=False)
    elif not tree.task.tiled:
        elementwise.schedule(boxed(tree))
    else:
        return None
    return []


def _tried(tree: LoopTree, recipe: Callable[[Nest], object]) -> bool:
    """Whether the recipe had no step refused. If it had, nothing changes."""
    trial = tree.on(tree.sch.copy())
    if is_done := trial.attempt(lambda: recipe(boxed(trial))):
        tree.sch = trial.sch
    return is_done


def _reads_elsewhere(nest: Nest) -> bool:
    """Whether the block reads its own output, other than the element that it sets."""
    written = {element.tensor for element in nest.writes}
    others = [e for e in nest.reads if e.tensor in written]
    return any(nest.reducing or element not in nest.writes for element in others)


def _is_spatial(loop: ir.For, nest: Nest) -> bool:
    terms = [each.var for each in nest.reducing]
    return loop.var not in terms and not depends_on(loop, terms)


def boxed(tree: LoopTree) -> Nest:
    """The nest, with loops that start at 0 and don't bound each other."""
    variables = [loop.var for loop in tree.loops]
    starts = [ir.own_exprs(loop)[0] for loop in tree.loops]
    if any(ir.constant(s) != 0 for s in starts) or any(
        depends_on(x, variables) for x in tree.loops
    ):
        tree.sch.widen(tree.root)
    return tree.nests[0].again()
