"""Inner loops that pass a value on wait for each step. Several such chains can share the wait."""

from einloom import ir
from einloom.backends.cpu.recipes.imperative.tree import LoopTree, Task, depends_on, outermost_loops
from einloom.schedule import LoopHandle

# The chains that run side by side: enough to hide the latency of a few operations.
_CHAINS = 8
_WAVE_ROWS, _WAVE_LENGTH = 16, 512
_STEEPEST_SKEW = 4


def interleave(tree: LoopTree) -> list[Task] | None:
    """Runs several iterations of a free root at once: in lanes, or else unrolled and jammed."""
    sch, inner = tree.sch, tree.loops[1:]
    leaves = [loop for loop in inner if not any(outermost_loops(loop.body))]
    if not inner or any(depends_on(loop, [tree.node.var]) for loop in inner):
        return None
    if tree.size(tree.node) < _CHAINS or not tree.is_free(tree.root):
        return None
    stuck = [loop for loop in leaves if not _runs_in_vectors(tree, loop)]
    if not stuck or any(
        tree.is_free(child) and child.var not in _vars(leaves) for child in tree.children
    ):
        return None
    if tree.vector_cost(tree.node) < 0.5:
        tree.share_out(sch.tile(tree.root, 4 * tree.lanes))
        sch.vectorize(tree.root)
        return []
    if len(leaves) < len(inner):
        return None
    start, stop = ir.own_exprs(tree.node)
    chains = tree.about("chains", _CHAINS)
    whole, _ = sch.peel(tree.root, repr(start + (stop - start) // chains * chains))
    groups, rows = sch.split(whole, [None, chains])
    for nest in tree.private_writers():
        sch.expand_scalar(nest.block, rows)
    looped = [nest.block for nest in tree.nests if len(nest.all_loops) > 1]
    for part in sch.distribute(rows, *looped):
        _jam(tree.again(part))
    tree.share_out(groups)
    return []


def _vars(loops: list[ir.For]) -> set[ir.Var]:
    return {loop.var for loop in loops}


def _runs_in_vectors(tree: LoopTree, loop: ir.For) -> bool:
    return tree.vector_cost(loop) < 0.5 and tree.allows(lambda s: s.vectorize(tree.handle(loop)))


def _jam(part: LoopTree) -> None:
    if part.children:
        part.sch.reorder(*part.children[:1], part.root)
    part.sch.unroll(part.root)


def wavefront(tree: LoopTree) -> list[Task] | None:
    """Where both of two loops carry values, a band of rows advances along a diagonal."""
    if len(tree.loops) != 2 or not tree.is_perfect or tree.task.tiled:
        return None
    sch, inner = tree.sch, tree.handle(tree.loops[1])
    moving = all(
        tree.node.var in e.variables for nest in tree.nests for e in nest.writes if e.indices
    )
    long = min(map(tree.size, tree.loops)) >= 2 * _WAVE_ROWS
    # Integer steps are so quick that their chain is no worse than the wave's strides.
    chained = any(element.dtype.is_inexact for nest in tree.nests for element in nest.writes)
    if not (moving and long and chained) or tree.allows(lambda trial: trial.vectorize(inner)):
        return None
    if tree.is_free(tree.root) or _meets_far_away(tree):
        return None
    for factor in range(1, _STEEPEST_SKEW + 1):
        trial = sch.copy()
        if tree.attempt(lambda: trial.parallel(_slant(tree.on(trial), inner, factor))):  # noqa: B023
            bands = sch.tile(tree.root, tree.about("wave_rows", _WAVE_ROWS))
            lengths = sch.tile(tree.root, _WAVE_LENGTH, f"{inner} + {factor} * {tree.root}")
            tree.share_diagonals(bands, lengths)
            _slant(tree, inner, factor)
            return []
    return None


def _slant(tree: LoopTree, inner: LoopHandle, factor: int) -> LoopHandle:
    tree.sch.reorder(tree.sch.skew(inner, tree.root, factor), tree.root)
    return tree.root


def _meets_far_away(tree: LoopTree) -> bool:
    """Whether it reads what it writes other than at a fixed distance, which no slant would suit."""
    writes = [element for nest in tree.nests for element in nest.writes]
    return any(
        ir.constant(ours - theirs) is None
        for nest in tree.nests
        for read in nest.reads
        for target in writes
        if read.tensor is target.tensor
        for ours, theirs in zip(target.indices, read.indices, strict=True)
    )
