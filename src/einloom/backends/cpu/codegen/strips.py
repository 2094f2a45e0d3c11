"""A vector loop of any extent, as loops over whole vectors with a masked one at each end."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from einloom import analysis, ir
from einloom.backends.cpu.target import CpuTarget
from einloom.ir.formula import Datum, call

# A loop of this many vectors repays one more at its start, which aligns the rest.
_LONG = 12
# The registers that a light body takes at a time, and the most instructions that it then has.
_REGISTERS, _LIGHT = 4, 24
# A longer body than this, over all its registers, has enough to overlap and is slow to compile.
_HEAVIEST = 400
_CHAIN = 6  # the multiply-adds of a short polynomial
_NARROWEST = 4  # lanes that repay a fold across them
# Marks a loop over strips. If LLVM unrolled it too, a short row would pay for more remainders.
FINAL = ("einloom.final", True)

# How a loop ends. An overlapping end is a whole vector that repeats some iterations.
Ends = Literal["masked", "overlapping", "scalar"]


def widths(loop: ir.For, count: int, target: CpuTarget, handwritten: bool) -> list[int]:
    """Several registers at a time hide the latency of a sum, and let neighbours share loads.

    A recipe sees to both, but not to the long chain of a polynomial, which several overlap.
    """
    exprs = ir.all_exprs(loop.body)
    inner = [stmt for stmt in ir.statements(loop.body) if isinstance(stmt, ir.For | ir.While)]
    flat = all(isinstance(stmt, ir.For) and stmt.kind == "unroll" for stmt in inner)
    steps = [ir.coefficient(analysis.offset(e), loop.var) for e in ir.loads(*exprs)]
    if not flat or any(ir.constant(step) not in (-1, 0, 1) for step in steps):
        return [count]
    operations, widest = analysis.operations(*exprs), 8 * target.lanes(ir.FLOAT32)
    chain = sum(isinstance(node, ir.Prim) and node.op == "muladd" for node in ir.subexprs(*exprs))
    if operations <= _LIGHT and (handwritten or chain < _CHAIN):
        return [min(_REGISTERS * count, widest), count] if handwritten else [count]
    long = analysis.estimate(loop.domain.stop - loop.domain.start) >= _LONG * count
    if inner or not long or count > target.lanes(ir.FLOAT32) or 2 * operations > _HEAVIEST:
        return [count]
    is_chain = chain >= _CHAIN and not handwritten and 2 * _REGISTERS * operations <= _HEAVIEST
    return [(_REGISTERS if is_chain else 2) * count, count]


def strip_mined(
    loop: ir.For, counts: Sequence[int], skip: ir.Var | None = None, ends: Ends = "masked"
) -> ir.Body:
    """Vectors of each of these widths in turn. A long loop takes `skip` iterations before them."""
    first, stop, start = (ir.Var(name) for name in ("first", "stop", "start"))
    totals, count, overlaps = _Totals(loop, counts[0]), counts[-1], ends == "overlapping"

    def vector(at: ir.Expr, width: int, below: ir.Expr | None = None) -> ir.Body:
        body = totals.body_from(at, (at - first) // count)
        if below is None:
            return (replace(loop, domain=ir.Range(at, at + width), body=body),)
        if ends == "scalar":
            return (_one_by_one(loop, at, below),)
        body = (ir.IfElse(ir.less(loop.var, below), body),)
        masked = replace(loop, domain=ir.Range(at, at + width), body=body)
        return (ir.IfElse(ir.less(at, below), (masked,)),)

    result: list[ir.Stmt] = list(map(ir.Let, (first, stop), ir.own_exprs(loop)))
    result += totals.before
    if skip is None:
        start = first
    else:
        short = ir.less(stop - first, _LONG * count)
        result += [ir.Let(start, first + ir.select(short, ir.as_index(0), skip))]
        head = (ir.IfElse(ir.less(first, start), vector(first, count)),) if overlaps else ()
        result += head or vector(first, count, start)
    at: ir.Expr = start
    for width in counts:
        whole, strip = ir.Var("strips", low=0), ir.Var("strip")
        result += [ir.Let(whole, ir.maximum(stop - at, 0) // width)]
        body = vector(at + strip * width, width)
        marks = (FINAL,) if len(counts) > 1 and _is_plain(loop) else ()
        result += [ir.For(strip, ir.Range.below(whole), body, annotations=marks)]
        at += whole * width
    tail = vector(at, count, stop)
    if overlaps:
        is_whole = ir.all_of([ir.less(at, stop), ir.less(count, stop - first)])
        tail = (ir.IfElse(is_whole, vector(stop - count, count), tail),)
    result += tail
    result += [ir.IfElse(ir.less(first, stop), tuple(totals.after))] if totals.after else []
    return tuple(result)


def cheapest_ends(loop: ir.For, counts: Sequence[int], target: CpuTarget) -> Ends:
    """For a loop that writes all in order, to arrays that no other shares memory with."""
    if target.cheap_masks:
        return "masked"
    if is_repeatable(loop):
        return "overlapping"
    return "scalar" if _is_plain(loop) and counts[0] >= _REGISTERS * counts[-1] else "masked"


def _is_plain(loop: ir.For) -> bool:
    """Whether no statement needs a mask of its own."""
    return all(isinstance(stmt, ir.Store | ir.Reduce | ir.Alloc | ir.Let) for stmt in loop.body)


def _one_by_one(loop: ir.For, start: ir.Expr, stop: ir.Expr) -> ir.For:
    return replace(loop, domain=ir.Range(start, stop), kind="serial", annotations=(FINAL,))


def is_widening_sum(loop: ir.For) -> bool:
    """Whether it only adds up narrow integers, or their products, in one 32-bit total."""
    match loop.body:
        case (ir.Reduce((total,), reducer, values),) if reducer.name == "add":
            terms = [each for each in ir.loads(*values) if loop.var in each.variables]
        case _:
            return False
    is_narrow = all(each.dtype.is_integer and each.dtype.bits <= 16 for each in terms)
    in_order = all(ir.constant(ir.coefficient(analysis.offset(x), loop.var)) == 1 for x in terms)
    is_fixed = loop.var not in total.variables and total.dtype is ir.INT32
    return bool(terms) and is_narrow and in_order and is_fixed


def folded_at_once(loop: ir.For, count: int) -> ir.Body:
    """Whole vectors that each go straight into the total, and then single terms.

    A total for each lane would take four times the registers, and narrow masks are slow.
    """
    first, stop = ir.Var("first"), ir.Var("stop")

    def rest(at: ir.Expr, width: int) -> ir.Body:
        if width < _NARROWEST:
            return (_one_by_one(loop, at, stop),)
        whole, strip = ir.Var("strips", low=0), ir.Var("strip")
        vector = replace(loop, domain=ir.Range(at + strip * width, at + (strip + 1) * width))
        return (
            ir.Let(whole, ir.maximum(stop - at, 0) // width),
            ir.For(strip, ir.Range.below(whole), (vector,), annotations=(FINAL,)),
            ir.IfElse(ir.less(end := at + whole * width, stop), rest(end, width // 4)),
        )

    return (*map(ir.Let, (first, stop), ir.own_exprs(loop)), *rest(first, count))


def is_repeatable(loop: ir.For) -> bool:
    """Whether running iterations again changes nothing, as none reads what any writes."""
    inner = list(ir.statements(loop.body))
    read = ir.tensors_in(*[expr for stmt in inner for expr in ir.read_exprs(stmt)])
    read += [x.tensor for stmt in inner if isinstance(stmt, ir.Reduce) for x in stmt.targets]
    return (set(ir.written_tensors(loop.body)) - ir.allocated_tensors(loop.body)).isdisjoint(read)


def first_store(loop: ir.For) -> ir.Load | None:
    """The first element that the loop writes, if it writes all in order.

    No result then depends on which lane an iteration falls in, as a sum's last bits would.
    """
    inner = list(ir.statements(loop.body))
    private = {stmt.tensor for stmt in inner if isinstance(stmt, ir.Alloc)}
    named = {stmt.var for stmt in inner if isinstance(stmt, ir.For | ir.Let)}
    targets = [target for s in inner for target in ir.targets(s) if target.tensor not in private]
    start = ir.own_exprs(loop)[0]
    for offset in map(analysis.offset, targets):
        reads = any(isinstance(node, ir.Load | ir.Checked) for node in ir.subexprs(offset, start))
        if reads or named & offset.variables or ir.constant(ir.coefficient(offset, loop.var)) != 1:
            return None
    if not targets:
        return None
    return targets[0].tensor[tuple(ir.substitute(i, {loop.var: start}) for i in targets[0].indices)]


class _Totals:
    """Each fold into one element goes into a total for each lane, and those are folded last."""

    def __init__(self, loop: ir.For, count: int) -> None:
        inner = list(ir.statements(loop.body))
        self._loop, self._count, self._lane = loop, count, ir.Var("lane")
        self._step = ir.Var("step")  # which grows from each vector to the next
        self._moving = {loop.var, *(s.var for s in inner if isinstance(s, ir.For | ir.Let))}
        self._private = {stmt.tensor for stmt in inner if isinstance(stmt, ir.Alloc)}
        self.before: list[ir.Stmt] = []
        self.after: list[ir.Stmt] = []
        self._body = self._redirected(loop.body, certain=True)

    def body_from(self, first: ir.Expr, step: ir.Expr) -> ir.Body:
        if not self.after:
            return self._loop.body
        place = ir.substituter({self._lane: self._loop.var - first, self._step: step})
        return ir.map_exprs(self._body, place)

    def _redirected(self, body: ir.Body, certain: bool) -> ir.Body:
        result: list[ir.Stmt] = []
        for stmt in body:
            if not (
                isinstance(stmt, ir.Reduce)
                and all(self._is_fixed(t, certain) for t in stmt.targets)
            ):
                result.append(ir.map_bodies(stmt, partial(self._redirected, certain=False)))
            elif stmt.reducer.is_running_best:
                result += self._best_in_lanes(stmt)
            else:
                result.append(self._in_lanes(stmt))
        return tuple(result)

    def _is_fixed(self, target: ir.Load, certain: bool) -> bool:
        """Under a condition, only a scalar is sure to exist."""
        still = self._moving.isdisjoint(target.variables) and not ir.loads(*target.indices)
        return still and target.tensor not in self._private and (certain or not target.indices)

    def _in_lanes(self, fold: ir.Reduce) -> ir.Reduce:
        cell, count = ir.Var("cell"), ir.as_index(self._count)
        totals = [ir.Tensor("totals", target.dtype, (count,)) for target in fold.targets]
        cells, lanes = tuple(total[cell] for total in totals), ir.Range.below(count)
        start = tuple(map(ir.Store, cells, fold.reducer.neutral))
        self.before += [*map(ir.Alloc, totals), ir.For(cell, lanes, start, "vector")]
        self.after += [ir.For(cell, lanes, (replace(fold, values=cells),), "vector")]
        return replace(fold, targets=tuple(total[self._lane] for total in totals))

    def _best_in_lanes(self, fold: ir.Reduce) -> ir.Body:
        """Each lane notes when it met its best. That tells which of two zeros to keep."""
        reducer, dtype, cell = fold.reducer, fold.targets[0].dtype, ir.Var("cell")
        is_first = reducer.name.startswith("first")
        shape, lanes = (ir.as_index(self._count),), ir.Range.below(ir.as_index(self._count))
        totals = ir.Tensor("totals", dtype, shape)
        steps = ir.Tensor("steps", ir.DTYPES[f"uint{dtype.bits}"], shape)
        start = (
            ir.Store(totals[cell], *reducer.identity),
            ir.Store(steps[cell], ir.const(0, steps.dtype)),
        )
        self.before += [ir.Alloc(totals), ir.Alloc(steps), ir.For(cell, lanes, start, "vector")]

        def across(target: ir.Load, how: ir.Reducer, value: ir.Expr) -> ir.Body:
            loop = ir.For(cell, lanes, (ir.Reduce((target,), how, (value,)),), "vector")
            return ir.Alloc(target.tensor), ir.Store(target, *how.identity), loop

        best, chosen = ir.Tensor("best", dtype, ())[()], ir.Tensor("chosen", ir.INDEX, ())[()]
        total, choice = Datum(totals[cell]), ir.reducer("min" if is_first else "max", ir.INDEX)
        is_negative = (call("copysign", 1, total) < 0).astype(ir.INDEX)
        key = (Datum(steps[cell]).astype(ir.INDEX) * self._count + Datum(cell)) * 2 + is_negative
        zero = (Datum(chosen) & 1).eq(0).where(Datum(ir.const(0, dtype)), -0.0)
        settle = across(chosen, choice, total.eq(0).where(key, Datum(*choice.identity)).expr)
        self.after += across(best, replace(reducer, name="best", ordered=False), total.expr)
        self.after += [ir.IfElse(Datum(best).eq(0).expr, (*settle, ir.Store(best, zero.expr)))]
        self.after += [replace(fold, values=(best,))]

        item, own, when = ir.Var("item", dtype), totals[self._lane], steps[self._lane]
        wins = reducer.apply((own,), (item,))[0].operands[0]
        return (
            ir.Let(item, *fold.values),
            ir.Store(when, ir.select(wins, ir.cast(self._step, steps.dtype), when)),
            replace(fold, targets=(own,), values=(item,)),
        )
