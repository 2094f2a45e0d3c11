"""Turns a list of ops, some stretches of which repeat, into loops over runs of ops."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from einloom import ir
from einloom.ir.regions import inputs, with_tensors
from einloom.ops import finishing

Updates = Sequence[tuple[ir.Tensor, ir.Tensor]]


@dataclass(frozen=True)
class Carried:
    """What one trip of a loop hands to the next. `during` and `after` name the same memory."""

    start: ir.Tensor
    during: ir.Tensor  # as each trip finds it
    next: ir.Tensor
    after: ir.Tensor
    home: ir.Tensor | None  # memory that may be taken over, if nothing reads it any more


@dataclass(frozen=True)
class Repetition:
    var: ir.Var
    trips: ir.Expr  # at least 1
    span: range  # of the ops
    carried: tuple[Carried, ...]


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
    live = _live_tensors(func.body.ops, loops, [*func.results, *dict(func.body.updates).values()])
    body = _Nester(func.body, loops, live, func.strict_fp).body
    return replace(func, body=finishing.pruned(body, func.results))


class _Nester:
    def __init__(
        self, region: ir.Region, loops: Sequence[Repetition], live: set[ir.Tensor], strict_fp: bool
    ) -> None:
        self._live, self._strict_fp = live, strict_fp
        self._ops = {
            place: op
            for place, op in enumerate(region.ops)
            if any(out.tensor in live for out in op.outs)
        }
        kept = [
            replace(loop, carried=tuple(c for c in loop.carried if live & {c.during, c.after}))
            for loop in loops
        ]
        kept = [loop for loop in kept if loop.carried]
        self._memory = self._placed(kept, region)
        self.body = tuple(self._statements(range(len(region.ops)), kept, region.updates))

    def _placed(
        self, loops: Sequence[Repetition], region: ir.Region
    ) -> Mapping[ir.Tensor, ir.Tensor]:
        """Carrying on in place is what spares an inner loop two copies for each outer trip."""
        reads = [(place, read) for place, op in self._ops.items() for read in inputs(op)]
        reads += [(len(region.ops), value) for _, value in region.updates]
        for loop in loops:
            reads += [(loop.span.start - 1, each.start) for each in loop.carried]
            reads += [(loop.span.stop, each.next) for each in loop.carried]
        last_read = {tensor: place for place, tensor in sorted(reads, key=lambda read: read[0])}
        memory: dict[ir.Tensor, ir.Tensor] = {}
        homes = {param for param, _ in region.updates}
        for loop in sorted(loops, key=lambda loop: loop.span.start):
            for each in loop.carried:
                home = each.home
                is_free = home in homes and last_read.get(home, -1) < loop.span.start
                place = memory.get(home, home) if home and is_free else each.during
                memory |= {each.during: place, each.after: place}
                homes |= {each.during, each.after}
        return memory

    def _statements(
        self, span: range, loops: Sequence[Repetition], updates: Updates
    ) -> Iterator[ir.Stmt]:
        if not loops:
            yield self._run(span, updates)
            return
        *earlier, loop = loops
        inner = [each for each in earlier if each.span.start >= loop.span.start]
        outside = earlier[: len(earlier) - len(inner)]
        own = [each.during for each in loop.carried if self._memory[each.during] is each.during]
        starts = [(each.during, each.start) for each in loop.carried if each.during in self._live]
        *before, starting = self._statements(range(span.start, loop.span.start), outside, starts)
        yield from (*before, *map(ir.Alloc, own), starting)
        body = self._statements(loop.span, inner, [(c.during, c.next) for c in loop.carried])
        yield ir.For(loop.var, ir.Range.below(loop.trips), tuple(body))
        yield self._run(range(loop.span.stop, span.stop), updates)

    def _run(self, span: range, updates: Updates) -> ir.Nested:
        memory = self._memory
        ops = tuple(with_tensors(self._ops[place], memory) for place in span if place in self._ops)
        moves = [(memory.get(target, target), memory.get(new, new)) for target, new in updates]
        region = ir.Region(ops, tuple((old, new) for old, new in moves if old is not new))
        made = tuple(out.tensor for op in ops for out in op.outs)
        return ir.Nested(ir.Func("ops", (), made, region, self._strict_fp))
