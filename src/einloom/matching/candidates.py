"""The patterns that a statement might be, on any subset of its loops, before anything is moved."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from einloom import analysis, ir
from einloom.analysis.unification import SHAPE, Mismatch
from einloom.ir.records import record
from einloom.schedule.patterns import Pattern
from einloom.schedule.tensorizing import fits, statements_of
from einloom.schedule.tree import Place, blocks_in, header_variables


@record
class PossibleMatch:
    pattern: Pattern
    loops: tuple[ir.Var, ...]  # those of the statement that the call would cover
    blocks: tuple[str, ...]  # the statement, and any others that the description has
    tiles: Mapping[ir.Var, int]


@record
class Rejection:
    progress: int
    loops: int
    pattern: str | None  # None when the fault is the nest's alone
    reason: str


def candidates(
    place: Place, patterns: Sequence[Pattern], rejections: list[Rejection]
) -> Iterator[PossibleMatch]:
    """By the number of loops and then of statements, and among equals the inner loops first."""
    shapes: dict[tuple[int, int], list[Pattern]] = {}
    for pattern in patterns:
        depths = [len(site.loops) for site in analysis.sites(pattern.routine.description.loops)]
        shapes.setdefault((max(depths), len(depths)), []).append(pattern)
    around = _nested_loops(place)
    for depth, count in sorted(shapes, reverse=True):
        # Only a lone statement can have other loops moved out from between the chosen ones.
        choices = [*combinations(around, depth)][::-1][: None if count == 1 else 1]
        for loops in choices:
            for blocks in _runs(loops[0], place.block.name, count):
                try:
                    nest, bounds = _projected(place, loops, blocks)
                except Mismatch as mismatch:
                    rejections.append(Rejection(SHAPE, depth, None, mismatch.reason))
                    continue
                for pattern in shapes[depth, count]:
                    try:
                        found = next(fits(place.func, pattern.routine, nest, bounds, tiling=True))
                    except Mismatch as mismatch:
                        rejections.append(
                            Rejection(mismatch.progress, depth, pattern.name, mismatch.reason)
                        )
                    else:
                        yield PossibleMatch(
                            pattern, tuple(loop.var for loop in loops), blocks, found.tiles
                        )


def _nested_loops(place: Place) -> list[ir.For]:
    """Those that no While stands between."""
    start = max((n for n, stmt in enumerate(place.path) if isinstance(stmt, ir.While)), default=0)
    return [loop for loop in place.outer_loops if any(loop is s for s in place.path[start:])]


def _runs(root: ir.For, name: str, count: int) -> list[tuple[str, ...]]:
    """Each way to choose so many blocks that follow each other, and take in this one."""
    blocks = blocks_in(root.body)
    names = [each.name for each in blocks if not _calls(each)]
    runs = [tuple(names[start : start + count]) for start in range(len(names) - count + 1)]
    return [run for run in runs if name in run]


def _calls(block: ir.Block) -> bool:
    return ir.contains(block.body, ir.Invoke)


def private_buffers(place: Place, root: ir.Var) -> dict[ir.Tensor, list[ir.For]]:
    """Those allocated on the way from a loop to the block, each with the loops around it."""
    found: dict[ir.Tensor, list[ir.For]] = {}
    loops: list[ir.For] = []
    for depth, stmt in enumerate(place.path):
        before, after = place.siblings(depth)
        needed = analysis.used((stmt, *after))
        allocated = [s.tensor for s in before if isinstance(s, ir.Alloc) and s.tensor in needed]
        found |= {tensor: list(loops) for tensor in allocated if loops}
        if isinstance(stmt, ir.For) and (loops or stmt.var is root):
            loops.append(stmt)
    return found


def _projected(
    place: Place, loops: Sequence[ir.For], blocks: Sequence[str]
) -> tuple[list[analysis.Site], analysis.Bounds]:
    """The nest as it would be with only these loops and blocks, and with its scalars expanded."""
    chosen = {loop.var for loop in loops}
    outside = [loop for loop in place.context if loop.var not in chosen]
    for loop in outside:
        if chosen & header_variables(loop):
            raise Mismatch(SHAPE, f"loop {loop.var.name} depends on a loop around it")
    cells = {}
    for tensor, around in private_buffers(place, loops[0].var).items():
        if chosen <= {loop.var for loop in around}:  # it would need a cell for each point
            raise Mismatch(SHAPE, f"it goes through the temporary {tensor.name}")
        extents = tuple(ir.Var(f"{loop.var.name}_count", low=0, hint=1) for loop in around)
        expanded = replace(tensor, shape=(*extents, *tensor.shape))
        cells[tensor] = expanded, tuple(loop.var for loop in around)

    def expand(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load) and node.tensor in cells:
            expanded, lead = cells[node.tensor]
            return expanded[(*lead, *node.indices)]
        return node

    def kept(stmt: ir.Stmt) -> ir.Body:
        if isinstance(stmt, ir.Block):
            return (stmt,) if stmt.name in blocks else ()
        if not any(ir.bodies(stmt)):
            return ()
        return stmt.body if isinstance(stmt, ir.For) and stmt.var in moved_out else (stmt,)

    def visit(body: ir.Body) -> ir.Body:
        parts = (s if isinstance(s, ir.Block) else ir.map_bodies(s, visit) for s in body)
        return tuple(each for stmt in parts for each in kept(stmt))

    moved_out = {loop.var for loop in outside}
    bounds = analysis.bounds_in(outside).assume(ir.all_of(place.func.requires))
    body = ir.map_exprs(visit((loops[0],)), ir.rewriter(expand))
    return statements_of(body, bounds)[0], bounds
