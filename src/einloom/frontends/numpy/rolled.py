"""Turns a list of ops, some stretches of which repeat, into loops over runs of ops."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from einloom import ir
from einloom.ir import scopes
from einloom.ir.regions import inputs

Updates = Sequence[tuple[ir.Tensor, ir.Tensor]]


@dataclass(frozen=True)
class Recurrence:
    """What one trip of a loop hands to the next."""

    start: ir.Tensor
    during: ir.Tensor  # as each trip finds it
    next: ir.Tensor
    after: ir.Tensor
    home: ir.Tensor | None  # as in `ir.Carried`


@dataclass(frozen=True)
class Repetition:
    var: ir.Var
    trips: ir.Expr  # at least 1
    span: range  # of the ops
    carried: tuple[Recurrence, ...]


def _live_tensors(
    ops: Sequence[ir.Generic], loops: Sequence[Repetition], wanted: Iterable[ir.Tensor]
) -> set[ir.Tensor]:
    sources = {out.tensor: inputs(op) for op in ops for out in op.outs}
    for each in (each for loop in loops for each in loop.carried):
        sources |= {each.during: [each.start, each.next], each.after: [each.next]}
    live, pending = set(), list(wanted)
    while pending:
        if (tensor := pending.pop()) not in live:
            live.add(tensor)
            pending += sources.get(tensor, ())
    return live


def with_loops(func: ir.Func, loops: Sequence[Repetition]) -> ir.Func:
    """`func` is a Region. The loops nest, and each is listed after those inside it."""
    assert isinstance(func.body, ir.Region)
    ops, updates = func.body.ops, func.body.updates
    live = _live_tensors(ops, loops, [*func.results, *dict(updates).values()])
    kept = [
        replace(loop, carried=carried)
        for loop in loops
        if (carried := tuple(c for c in loop.carried if live & {c.during, c.after}))
    ]

    def statements(span: range, loops: Sequence[Repetition], ending: Updates) -> Iterator[ir.Stmt]:
        if loops:
            *earlier, loop = loops
            inner = [each for each in earlier if each.span.start >= loop.span.start]
            outside = earlier[: len(earlier) - len(inner)]
            yield from statements(range(span.start, loop.span.start), outside, ())
            yield _loop(loop, tuple(statements(loop.span, inner, ())), live)
            span = range(loop.span.stop, span.stop)
        yield scopes.run_of(ops[span.start : span.stop], ending, func.strict_fp)

    body = tuple(statements(range(len(ops)), kept, updates))
    return replace(func, body=scopes.pruned(body, func.results))


def _loop(loop: Repetition, body: ir.Body, live: set[ir.Tensor]) -> ir.Loop:
    return ir.Loop(
        (loop.var, ir.Range.below(loop.trips)),
        tuple(
            ir.Carried(each.during, each.start if each.during in live else None, each.home)
            for each in loop.carried
        ),
        (*body, ir.Yield(tuple(each.next for each in loop.carried))),
        tuple(each.after for each in loop.carried),
    )
