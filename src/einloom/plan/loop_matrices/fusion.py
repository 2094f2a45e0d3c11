"""Joins the ops of a step that go element by element into one pass over bands of rows.

So `p @ (A @ p)` reads its vectors once, `A @ v - beta * u` never stores the product, and updates go
with their norms. Every pass has the product's bands, so each thread keeps to the rows in its cache.
"""

from collections.abc import Container, Mapping, Sequence
from dataclasses import replace

from einloom import ir
from einloom.ir.code import LANES, Code
from einloom.ir.records import record
from einloom.ir.regions import expressions, inputs, live_ops, with_tensors
from einloom.plan.loop_matrices.bands import Band
from einloom.plan.program import is_map

_FOLDS = ("add", "max", "min", "and", "or")
_MOST_OPS = 32


@record
class Split:
    """A run of ops, in three parts."""

    before: ir.Region
    inside: tuple[ir.Generic, ...]  # of which the first may be a product
    stored: dict[ir.Tensor, ir.Tensor]  # where each vector goes that is read later
    after: ir.Region

    @property
    def read(self) -> set[ir.Tensor]:
        """By what follows `before`."""
        return {value for _, value in self.after.updates} | _read([*self.inside, *self.after.ops])


def split(
    run: ir.Region, first: ir.Generic, wanted: set[ir.Tensor], cells: Container[object]
) -> Split:
    """At a product or an elementwise op. `wanted` are the run's results, and the `cells` may be
    written before it ends."""
    inside = _pass_from(first, run.ops, wanted.union(value for _, value in run.updates))
    rest = [op for op in run.ops if op.outs[0].tensor not in _made(inside)]
    before = live_ops(rest, _read(inside))
    after = [op for op in rest if op.outs[0].tensor not in _made(before)]

    # An update that moves up to where its value is made can be done in place.
    movable = [u for u in run.updates if u[0] in cells and u[1] not in wanted and is_alone(u, run)]
    early = {v: c for c, v in movable if v in _made(before) and c not in _read([*inside, *after])}
    late = {
        value: cell
        for cell, value in movable
        if value in _made(inside) and value.rank and cell not in _read(after)
        if all(_reads_in_step(op, {cell}) for op in inside)
    }
    homes = early | late
    updates = tuple((cell, value) for cell, value in run.updates if value not in homes)
    needed = wanted.union(_read(after), late, [value for _, value in updates])
    return Split(
        ir.Region(before, tuple((cell, value) for value, cell in early.items())),
        tuple(with_tensors(op, early) for op in inside),
        {each: late.get(each, each) for each in _made(inside) if each in needed and each.rank},
        ir.Region(tuple(with_tensors(op, homes) for op in after), updates),
    )


def is_alone(update: tuple[ir.Tensor, ir.Tensor], run: ir.Region) -> bool:
    mentions = [tensor for each in run.updates for tensor in each]
    return not update[0].is_sparse and all(mentions.count(tensor) == 1 for tensor in update)


def _made(ops: Sequence[ir.Generic]) -> list[ir.Tensor]:
    return [out.tensor for op in ops for out in op.outs]


def _read(ops: Sequence[ir.Generic]) -> set[ir.Tensor]:
    return {tensor for op in ops for tensor in inputs(op)}


def _pass_from(
    first: ir.Generic, ops: Sequence[ir.Generic], wanted: set[ir.Tensor]
) -> list[ir.Generic]:
    """A product takes what it leads to. Another op takes all that doesn't have to wait for it."""
    is_product = len(first.axes) > 1
    length = first.outs[0].tensor.shape[0] if is_product else first.axes[0].extent
    taken, vectors, later = set[ir.Tensor](), set[ir.Tensor](), set[ir.Tensor]()

    def follows(op: ir.Generic, tensors: set[ir.Tensor]) -> bool:
        return length_of(op) is length and _reads_in_step(op, tensors)

    def is_passed_on(tensor: ir.Tensor) -> bool:
        readers = [op for op in ops if tensor in inputs(op)]
        is_whole = tensor.rank == 1 and tensor not in wanted and bool(readers)
        return is_whole and all(follows(op, {tensor}) for op in readers)

    for op in ops:
        waits, reads = (not each.isdisjoint(inputs(op)) for each in (later, vectors))
        fits = follows(op, vectors) and (reads or not is_product) and len(taken) < _MOST_OPS
        if op is first or (fits and not waits):
            taken.add(tensor := op.outs[0].tensor)
            (vectors if tensor.rank else later).add(tensor)
        elif waits or reads:
            later.update(_made([op]))
    # A temporary that only a later pass reads is better made there.
    ends = [each for each in taken if not is_passed_on(each)] or taken
    taken = {*_made(live_ops([op for op in ops if op.outs[0].tensor in taken], ends))}
    for op in reversed(ops):  # and so the maps that only this pass reads are made here
        readers = _made([each for each in ops if op.outs[0].tensor in inputs(each)])
        if length_of(op) is length and is_passed_on(op.outs[0].tensor) and taken >= {*readers}:
            taken.add(op.outs[0].tensor)
    others = [op for op in ops if op.outs[0].tensor in taken and length_of(op)]
    return [first, *others] if is_product else others


def length_of(op: ir.Generic) -> ir.Expr | None:
    """Of the vectors that it maps to another, or folds into a number. None for any other op."""
    (out, *others), fold = op.outs, op.reducer
    if others or len(op.axes) != 1 or op.where is not ir.TRUE or out.init is not None:
        return None
    if any(tensor.is_sparse for tensor in (out.tensor, *inputs(op))) or may_fail(op):
        return None
    if fold is None:
        fits = out.tensor.rank == 1 and is_map(op)
    else:
        is_plain = fold.name in _FOLDS and fold is ir.reducer(fold.name, out.tensor.dtype)
        fits = is_plain and op.axes[0].kind == "reduce" and not out.tensor.rank
    return op.axes[0].extent if fits else None


def may_fail(op: ir.Generic) -> bool:
    return any(map(ir.has_check, expressions(op)))


def _reads_in_step(op: ir.Generic, vectors: Container[ir.Tensor]) -> bool:
    loads = [load for load in ir.loads(*expressions(op)) if load.tensor in vectors]
    return all(len(op.axes) == 1 and load.indices == (op.axes[0].var,) for load in loads)


class Elementwise:
    """The code of those ops for one band. Each fold leaves a part for each band."""

    def __init__(self, parts: Split, bands: ir.Expr) -> None:
        self.ops, self._stored = [op for op in parts.inside if length_of(op)], parts.stored
        folds = [op for op in self.ops if op.reducer]
        self._parts = {op: replace(op.outs[0].tensor, shape=(bands,), strides=None) for op in folds}
        new = [value for value, home in parts.stored.items() if home is value]
        self.results = (*new, *self._parts.values())

    def totals(self) -> list[ir.Generic]:
        """The ops that put the parts together."""
        return [
            replace(op, axes=(ir.Axis(band, parts.shape[0], "reduce"),), values=(parts[band],))
            for op, parts in self._parts.items()
            for band in [ir.Var("band")]
        ]

    def write(self, code: Code, band: Band, given: Mapping[ir.Tensor, ir.Tensor]) -> None:
        """`given` has the band's rows of the product."""
        folds = [(op, op.reducer) for op in self._parts if op.reducer]
        totals = {op: code.array("totals", parts.dtype, LANES) for op, parts in self._parts.items()}
        for op, fold in folds:
            code.fill(totals[op], 0, LANES, fold.identity[0])

        def element(at: ir.Expr, lane: ir.Expr | int) -> None:
            values = {tensor: code.let("product", rows[at]) for tensor, rows in given.items()}
            self._element(code, band.start + at, values, {op: x[lane] for op, x in totals.items()})

        with (
            code.loop("strip", 0, band.size // LANES) as strip,
            code.loop("lane", 0, LANES, "vector") as lane,
        ):
            element(strip * LANES + lane, lane)
        with code.loop("at", band.size // LANES * LANES, band.size) as at:
            element(at, 0)
        for op, fold in folds:
            total = code.scalar("total", fold.identity[0])
            with code.loop("lane", 0, LANES, "vector") as lane:
                code.add(ir.Reduce((total,), fold, (totals[op][lane],)))
            code.set(self._parts[op][band.number], total)

    def _element(
        self,
        code: Code,
        row: ir.Expr,
        values: dict[ir.Tensor, ir.Expr],
        totals: Mapping[ir.Generic, ir.Load],
    ) -> None:
        """Each value gets a name, and so one rounding. The stores come after every read."""
        for op in self.ops:
            (axis,), (out,) = op.axes, op.outs
            known: dict[ir.Expr, ir.Expr] = {t[axis.var]: value for t, value in values.items()}
            value = ir.substitute(ir.substitute(op.values[0], known), {axis.var: row})
            if op.reducer:
                code.add(ir.Reduce((totals[op],), op.reducer, (value,), location=op.location))
            else:
                code.add(ir.Let(name := ir.Var(out.tensor.name, value.dtype), value))
                values[out.tensor] = name
        for tensor, home in self._stored.items():
            code.set(home[row], values[tensor])
