"""The size of a union or an intersection of two segments, without merging them.

Each step of a merge waits for the comparison before it. Comparing one coordinate with a whole
vector of the other segment's doesn't, and is several times faster.
"""

from einloom import ir
from einloom.ir.code import LANES, Code, at_most, both, widen
from einloom.lower.sparse.merge import Merger

Segment = tuple[ir.Tensor, ir.Expr, ir.Expr]


def counting_loop(loop: ir.For, counter: ir.Load) -> ir.For:
    """The loop, doing nothing but count its iterations."""
    one = ir.Reduce((counter,), ir.reducer("add", ir.INDEX), (ir.as_index(1),))
    return ir.For(loop.var, loop.domain, (one,))


def counter_of(merger: Merger) -> ir.Load | None:
    """The target of a loop that only counts the coordinates of two whole segments."""
    support, loop = merger.support, merger.loop
    exact = support.residue is ir.TRUE and merger.is_below_stop(loop.var, support.paths) is ir.TRUE
    match loop.body:
        case (ir.Reduce((counter,)),) if exact and support.is_pair and not counter.indices:
            return counter if loop.body == counting_loop(loop, counter).body else None
    return None


def count(merger: Merger, counter: ir.Load) -> None:
    code, target = merger.code, merger.scope.flat(counter)
    assert isinstance(target, ir.Load)
    first, second = (
        (merger.coordinates(path), start, stop) for path, (start, stop) in merger.segments.items()
    )
    if merger.support.required:
        code.choose(
            merger.is_lopsided(),
            merger.write,
            lambda: code.step(target, _overlap(code, first, second)),
        )
    else:
        lengths = ir.total(stop - start for _, start, stop in (first, second))
        code.step(target, lengths - _overlap(code, first, second))


def _overlap(code: Code, first: Segment, second: Segment) -> ir.Expr:
    (scalars, begin, end), (vectors, start, stop) = first, second
    dtype = ir.INDEX if ir.INDEX in (scalars.dtype, vectors.dtype) else ir.INT32
    keys, hits = (code.array(name, dtype, LANES) for name in ("keys", "hits"))
    code.fill(hits, 0, LANES, 0)
    cursor, block = code.scalar("cursor", begin), code.scalar("block", start)
    with code.repeat(ir.less(block, stop), "pass"):
        base = code.let("base", block)
        with code.loop("lane", 0, LANES, "vector") as lane:
            key = ir.cast(vectors[base + lane], dtype)
            code.set(
                keys[lane], ir.if_then_else(ir.less(base + lane, stop), key, ir.const(-1, dtype))
            )
        code.step(block, LANES)
        last = code.let("last", widen(vectors[ir.minimum(block, stop) - 1]))
        with code.repeat(
            both(ir.less(cursor, end), at_most(widen(scalars[cursor]), last)), "search"
        ):
            key = code.let("key", ir.cast(scalars[cursor], dtype))
            with code.loop("lane", 0, LANES, "vector") as lane:
                code.count(hits[lane], ir.prim("eq", keys[lane], key))
            code.step(cursor)
    return code.sum_lanes(hits)
