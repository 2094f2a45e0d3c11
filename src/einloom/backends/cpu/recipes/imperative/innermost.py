"""Vectors: the loop that walks memory goes innermost, and is cut where it meets a dependence."""

from einloom import ir
from einloom.backends.cpu.recipes.imperative.tree import LoopTree, Task, is_short
from einloom.lower.lookups import is_lookup
from einloom.schedule import LoopHandle

# Vectors that promise less than this share of the scalars' time aren't worth their remainders.
_WORTHWHILE = 0.7
# Elements of a row that make one unit of parallel work.
_STRIP = 2048


def interchange(tree: LoopTree) -> list[Task] | None:
    if not tree.is_perfect or len(tree.loops) == 1:
        return None
    sch, (*outer, last) = tree.sch, tree.loops
    present = tree.vector_cost(last)
    if not tree.allows(lambda trial: trial.vectorize(tree.handle(last))):
        present = 1
    cost, along = min(((tree.vector_cost(x), x) for x in outer), key=lambda pair: pair[0])
    if along is not tree.node or cost >= min(present / 1.5, _WORTHWHILE):
        return None
    others = [tree.handle(loop) for loop in tree.loops[1:]]
    if tree.size(along) > _STRIP / 4 and tree.is_free(tree.root):
        tree.share_out(sch.tile(tree.root, _STRIP // 2))
    sch.reorder(*others, tree.root)
    sch.vectorize(tree.root)
    return []


def unroll_short_loops(tree: LoopTree) -> list[Task] | None:
    """Loops of a few iterations, such as a filter's taps, become straight code inside vectors."""
    if len(tree.loops) == 1 or not all(is_short(nest.all_loops[1:]) for nest in tree.nests):
        return None
    if any(nest.reducing and nest.writes[0].indices for nest in tree.nests):
        return None  # a total in an array would go through memory at each step
    if tree.size(tree.node) < 4 * tree.lanes or tree.vector_cost(tree.node) >= _WORTHWHILE:
        return None
    for loop in tree.loops[1:]:
        tree.sch.unroll(tree.handle(loop))
    _vectorise_root(tree)
    return []


def _vectorise_root(tree: LoopTree) -> None:
    if not tree.around and tree.is_free(tree.root):
        tree.share_out(tree.sch.tile(tree.root, _STRIP))
    tree.sch.vectorize(tree.root)


def vectorise(tree: LoopTree) -> list[Task] | None:
    if len(tree.loops) > 1:
        return None
    is_costly = tree.vector_cost(tree.node) >= _WORTHWHILE
    if is_costly and not (_waits_for_its_sum(tree) or _only_looks_up(tree)):
        return None
    sch = tree.sch
    if tree.attempt(lambda: _vectorise_root(tree)):
        return []
    if (point := _meeting_point(tree)) is None:
        return None
    before, rest = sch.peel(tree.root, repr(point))
    parts: list[LoopHandle] = [before, sch.peel(rest, repr(point + 1))[1]]
    for part in parts:
        sch.vectorize(part)
    return []


def _waits_for_its_sum(tree: LoopTree) -> bool:
    """Each scalar addition waits for the last, which takes longer than gathering the terms."""
    is_long = tree.size(tree.node) >= 8 * tree.lanes
    return is_long and all(nest.reducing and nest.writes[0].dtype.is_inexact for nest in tree.nests)


def _only_looks_up(tree: LoopTree) -> bool:
    """Whether its gathers are all like `x[at[i]]`, which cost no more in lanes than in scalars."""
    reads = [(nest, e) for nest in tree.nests for e in nest.reads]
    far = [e for nest, e in reads if nest.stride(e, nest.all_loops[-1]) > 1]
    in_order = all(
        nest.stride(e, nest.all_loops[-1]) <= 1 for nest in tree.nests for e in nest.writes
    )
    is_plain = all(nest.node.body == (nest.statement,) for nest in tree.nests)
    is_long = tree.size(tree.node) >= 8 * tree.lanes
    return is_long and in_order and is_plain and all(is_lookup(e, tree.node.var) for e in far)


def _meeting_point(tree: LoopTree) -> ir.Expr | None:
    """The iteration whose write meets a read that stands still, as of a pivot, or comes its way."""
    var = tree.node.var
    reads = [element for nest in tree.nests for element in nest.reads]
    for target in (element for nest in tree.nests for element in nest.writes):
        for read in (element for element in reads if element.tensor is target.tensor):
            for ours, theirs in zip(target.indices, read.indices, strict=True):
                if var in (ours - var).variables or ir.tensors_in(ours, theirs):
                    continue
                if var not in read.variables:
                    return theirs - (ours - var)
                if var not in (theirs + var).variables:
                    return (theirs - ours + 2 * var) // 2
    return None
