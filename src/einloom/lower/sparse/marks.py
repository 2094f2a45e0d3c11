"""Intersections in which one side stays the same while the other keeps changing.

That side is entered in a table once, and each coordinate of the other then costs one probe. A slot
holds the low bits of the first position whose coordinate hashes to it, and a probe searches on
from there. So the table's size is independent of the dimension, and it is never cleared.
"""

from einloom import ir
from einloom.ir.code import at_most, both, widen
from einloom.ir.records import record
from einloom.lower.sparse.merge import LOPSIDED, Merger, Support, merges_in
from einloom.lower.sparse.paths import Path, defined_in
from einloom.lower.sparse.scope import LevelNode, Scope
from einloom.lower.sparse.search import gallop

# A short row uses only the start of the table, which stays in the first cache. A long one needs
# all of it, or most probes would collide.
_SLOTS, _SLOTS_IF_SHORT, _SHORT = 1 << 18, 1 << 13, 128
_SHORT_POSITION = ir.dtype("uint16")


@record
class Marks:
    path: Path
    table: ir.Tensor
    mask: ir.Expr
    filled: ir.Expr


def mark_invariants(scope: Scope, loop: ir.For, marks: dict[ir.Var, Marks]) -> list[ir.Tensor]:
    """Fills a table for each intersection that `loop` repeats. The caller allocates them."""
    assert isinstance(loop.domain, ir.Range)
    changing, tables = defined_in(loop), []
    for merge in merges_in(loop.body):
        support = Support.of(merge)
        if merge.var in marks or support.start or not (support.is_pair and support.required):
            continue
        earlier = scope.made_before(loop, support.paths)
        steady = [path for path in earlier if scope.is_fixed(path.parent, changing)]
        if len(steady) == 1:
            marks[merge.var] = _fill(scope, steady[0], scope.flat(loop.domain.extent))
            tables.append(marks[merge.var].table)
    return tables


def _slot(marks: Marks, coordinate: ir.Expr) -> ir.Load:
    return marks.table[ir.prim("and", coordinate, marks.mask)]


def _fill(scope: Scope, path: Path, repeats: ir.Expr) -> Marks:
    code, tree = scope.code, scope.storage.tree(path.structure)
    table = ir.Tensor("marks", _SHORT_POSITION, (ir.as_index(_SLOTS),))
    start, stop = scope.segment(path.parent, early=True)
    worthwhile = code.let("marked", at_most(stop - start, repeats * LOPSIDED))
    slots = ir.select(at_most(stop - start, _SHORT), *map(ir.as_index, (_SLOTS_IF_SHORT, _SLOTS)))
    marks = Marks(path, table, code.let("mask", slots - 1), worthwhile)
    with code.when(worthwhile), code.loop("back", 1, stop - start + 1) as back:
        code.set(_slot(marks, tree.coordinate(path.level, stop - back)), stop - back)
    return marks


def probe_or_merge(merger: Merger, marks: Marks) -> None:
    """Probing reads all of the changing side, so a far longer one is merged after all."""
    (other,) = (path for path in merger.segments if path != marks.path)
    (start, stop), (first, last) = merger.segments[marks.path], merger.segments[other]
    code, marked = merger.code, merger.coordinates(marks.path)

    def probe() -> None:
        length = code.let("length", stop - start)
        with code.loop("position", first, last) as position:
            key = code.let("key", widen(merger.coordinates(other)[position]))
            ahead = ir.prim("sub", _slot(marks, key), ir.cast(start, _SHORT_POSITION))
            offset = code.let("offset", widen(ahead))
            with code.when(ir.less(offset, length)):
                found = code.scalar("found", start + offset)
                gallop(code, marked, found, stop, key)
                with code.when(both(ir.less(found, stop), ir.equal(widen(marked[found]), key))):
                    at = code.let("position", found)
                    nodes = {
                        marks.path: LevelNode(at, at + 1),
                        other: LevelNode(position, position + 1),
                    }
                    with code.when(merger.is_below_stop(key, merger.support.paths)):
                        merger.visit(key, nodes)

    balanced = at_most(last - first, (stop - start) * LOPSIDED)
    code.choose(ir.all_of([marks.filled, balanced]), probe, merger.write)
