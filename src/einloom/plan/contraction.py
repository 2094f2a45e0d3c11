"""The order of sums and products, chosen by cost (after Galley).

A term is computed by eliminating its summed axes. One step multiplies the factors that use an axis,
adds them up over it, and leaves a temporary in their place.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from einloom import ir
from einloom.ir.regions import inputs, live_ops
from einloom.plan import sizes
from einloom.plan.conditions import sparse_accesses, stored_leaves
from einloom.plan.guards import checked, over
from einloom.plan.inline import inline
from einloom.plan.patterns import level_order, temporary
from einloom.plan.program import Program, axes_of, combined, presence, variables
from einloom.plan.terms import Expansion, Term, is_sum
from einloom.plan.zeros import can_count_zeros

# Costs are in points of a dense loop nest.
_KERNEL = 100
_SPARSE_POINT = 4
_DENSE_WRITE = 2
_SPARSE_WRITE = 16
_WORTHWHILE = 1.25  # the gain below which the source's order, and so its rounding, is kept
_WORTH_CHECKING = 3.0  # the same where terms may cancel, as their magnitudes are summed too
_ENDLESS = 2.0**44  # an op that would take hours as it is written has no result to keep to
_SPARE_ELEMENTS = 8  # a temporary is dense unless it has more elements than this for each entry
# Up to five axes, the wide beam holds every set of eliminated axes, so the search is exhaustive.
_EXHAUSTIVE_AXES, _WIDE_BEAM, _NARROW_BEAM = 5, 10, 2


_Readers = Mapping[ir.Tensor, Sequence[ir.Generic]]


class _Route(NamedTuple):
    cost: float
    ops: tuple[ir.Generic, ...]


class _Rewrite(NamedTuple):
    op: ir.Generic
    terms: list[Term]
    ops: tuple[ir.Generic, ...]
    merged: set[ir.Tensor]
    cancels: bool
    regroups: bool

    @property
    def may_cancel(self) -> bool:
        return self.cancels and self.op.outs[0].tensor.dtype.is_inexact

    @property
    def is_risky(self) -> bool:
        """Whether it does more than order the sums of one product."""
        # A dense partial sum of entries has ordinary zeros, which don't annihilate an infinity.
        fills = any(
            step.where is not ir.TRUE and not step.outs[0].tensor.is_sparse
            for step in self.ops[:-1]
        )
        fills |= any(term.must_be_finite for term in self.terms)
        is_risky = self.cancels or fills or len(self.terms) > 1 or self.terms[0].is_scaled
        return is_risky and self.op.outs[0].tensor.dtype.is_inexact

    @property
    def needs_guard(self) -> bool:
        """New partial sums may overflow or vanish where those of the source don't."""
        is_open = not self.merged and (self.op.any_order or _cost(self.op) > _ENDLESS)
        regroups = (self.regroups or len(self.ops) > 1) and not is_open
        return self.is_risky or (regroups and self.op.outs[0].tensor.dtype.is_inexact)


def reorder_sums(program: Program) -> Program:
    readers = program.readers()
    producers = _mergeable(program.producers(), readers)
    settled: set[ir.Tensor] = set()
    ops: list[ir.Generic] = []
    waiting = [(op, True) for op in program.ops]
    while waiting:
        op, is_open = waiting.pop()
        tensor = op.outs[0].tensor
        is_fixed = program.strict_fp and tensor.dtype.is_inexact
        if is_fixed or not is_open or tensor in settled or not _starts_region(op):
            ops.append(op)
            continue
        rewrite, covered = _best_rewrite(op, producers, readers)
        settled.update(each for each in covered if len(readers[each]) == 1)
        if rewrite is None:
            ops.append(op)
            continue
        steps, after = list(rewrite.ops), list[ir.Generic]()
        direct = _with_drops(program, rewrite)
        if direct or rewrite.needs_guard:
            sources = [source for made, source in producers.items() if made in rewrite.merged]
            steps, after = _guarded(rewrite, direct or [*sources, op])
        # A region has a limited size, so a step may read a sum that the next one can take in.
        waiting += [(s, bool(covered) and any(t in producers for t in inputs(s))) for s in steps]
        waiting += [(each, False) for each in after]
    if tuple(reversed(ops)) == program.ops:
        return program
    return inline(program.having(reversed(ops)).pruned())


def _with_drops(program: Program, rewrite: _Rewrite) -> tuple[ir.Generic, ...]:
    """What the rewrite replaces as it was written, if it has skipped any drop of zeros."""
    if not (program.undropped and rewrite.merged):
        return ()
    result = rewrite.op.outs[0].tensor
    others = {out.tensor for op in program.ops for out in op.outs} - {result, *rewrite.merged}
    ops = live_ops([op for op in program.as_written if op.outs[0].tensor not in others], [result])
    return ops if any(op.outs[0].tensor in program.undropped for op in ops) else ()


def _mergeable(
    producers: Mapping[ir.Tensor, ir.Generic], readers: _Readers
) -> dict[ir.Tensor, ir.Generic]:
    """The ops that their readers might do without: contractions, and maps of those."""
    found: dict[ir.Tensor, ir.Generic] = {}
    for tensor, op in producers.items():
        # A view that summed its elements anew would round them apart from the other readers'.
        if len(readers[tensor]) > 1 and not all(r.reducer and is_sum(r) for r in readers[tensor]):
            continue
        loads = ir.loads(*op.values)
        axes = {axis.var for axis in op.axes if ir.constant(axis.extent) != 1}
        if op.reducer is None:
            worthwhile = any(load.tensor in found for load in loads)
        else:  # a sum that costs no more than reading one operand is as cheap as it can be
            worthwhile = not any(axes <= load.variables for load in loads)
        if worthwhile:
            found[tensor] = op
    return found


def _starts_region(op: ir.Generic) -> bool:
    """A sum, or a view of one: the diagonal of a product doesn't need the whole product."""
    return (op.reducer is not None or isinstance(op.values[0], ir.Load)) and is_sum(op)


def _best_rewrite(
    op: ir.Generic, producers: Mapping[ir.Tensor, ir.Generic], readers: _Readers
) -> tuple[_Rewrite | None, set[ir.Tensor]]:
    """What should replace `op`, if anything, and the temporaries that this search has covered."""
    best, best_gain = None, 0.0
    covered: set[ir.Tensor] = set()
    exact = op.outs[0].tensor.is_sparse
    tried: list[tuple[int, int]] = []
    for mergeable, distribute in ((producers, False), ({}, False), (producers, not exact)):
        expansion = Expansion(mergeable, distribute, exact)
        terms = expansion.terms(op)
        merged = expansion.merged
        size = len(terms), len(merged)
        if size in tried or not (merged or _may_gain(op, terms)):
            continue
        tried.append(size)
        named = next((each for each in (op, *merged.values()) if each.reducer), op)
        whole = replace(op, name=named.name, location=named.location)
        route = _sum_of_terms(whole, terms)
        if any(tensor in merged for each in route.ops for tensor in inputs(each)):
            continue
        rewrite = _Rewrite(
            whole, terms, route.ops, set(merged), expansion.cancels, expansion.regroups
        )
        if exact and rewrite.is_risky:
            continue  # the two forms of a sparse result must reach the same entries
        if not distribute:
            covered.update(merged)
        # A producer goes once all of its readers do without it, so each is credited with a share.
        saved = _cost(op) + sum(_cost(merged[tensor]) / len(readers[tensor]) for tensor in merged)
        gain = saved - route.cost * (_WORTH_CHECKING if rewrite.may_cancel else _WORTHWHILE)
        if gain > best_gain:
            best, best_gain = rewrite, gain
    return best, covered


def _guarded(rewrite: _Rewrite, direct: Sequence[ir.Generic]) -> tuple[list[ir.Generic], ...]:
    """The rewritten ops, and then those that check them and fall back on the `direct` ones."""
    (out,) = rewrite.op.outs

    def route(name: str, dtype: ir.DType, change: ir.ExprMap) -> tuple[ir.Generic, ...]:
        tensor = replace(out.tensor, name=name, dtype=dtype)
        op = replace(rewrite.op, outs=(ir.Output(tensor, out.at),))
        return _sum_of_terms(op, [term.mapped(change) for term in rewrite.terms]).ops

    dtype = out.tensor.dtype.widest if rewrite.may_cancel else out.tensor.dtype
    quick, size = route("rewritten", dtype, lambda factor: ir.cast(factor, dtype)), None
    may_vanish = quick if dtype is out.tensor.dtype else ()
    if rewrite.may_cancel:
        magnitude = route("magnitude", out.tensor.dtype.real, lambda x: ir.prim("abs", x))
        quick, size = magnitude + quick, magnitude[-1].outs[0].tensor
    finite = [
        over(replace(rewrite.op, axes=(*axes_of(rewrite.op, "spatial"), *term.summed)), factor)
        for term in rewrite.terms
        for factor in term.must_be_finite
    ]
    return list(quick), checked(quick[-1].outs[0].tensor, size, may_vanish, finite, direct)


def _may_gain(op: ir.Generic, terms: list[Term]) -> bool:
    """Multiplying out an op by itself can only gain by skipping a sparse operand's zeros."""
    if len(terms) > 1:
        return bool(sparse_accesses(*op.values)) and not can_count_zeros(op)
    (term,) = terms
    summed = set(variables(axes_of(op, "reduce")))
    return not all(summed <= each.variables for each in (*term.factors, *ir.conjuncts(term.where)))


def _sum_of_terms(op: ir.Generic, terms: list[Term]) -> _Route:
    if len(terms) == 1:
        return _cheapest_route(op, terms[0])
    (out,) = op.outs
    addends = [replace(out.tensor, name="term", strides=None) for _ in terms]
    routes = [
        _cheapest_route(replace(op, outs=(ir.Output(addend, out.at),)), term)
        for addend, term in zip(addends, terms, strict=True)
    ]
    value = combined("add", (addend[out.at] for addend in addends))
    total = _computing(op, Term((value,)), axes_of(op, "spatial"), out)
    ops = (*(each for route in routes for each in route.ops), total)
    return _Route(_cost(total) + sum(route.cost for route in routes), ops)


def _cheapest_route(op: ir.Generic, term: Term) -> _Route:
    """A beam search over the sets of axes that are left to sum."""
    width = _WIDE_BEAM if len(term.summed) <= _EXHAUSTIVE_AXES else _NARROW_BEAM
    # By the number of axes left: for each such set, the cheapest way there.
    reached: list[dict[tuple[ir.Axis, ...], tuple[_Route, Term]]] = [{} for _ in term.summed]
    reached.append({term.summed: (_Route(0.0, ()), term)})
    best = _Route(math.inf, ())
    for states in reversed(reached):
        for route, rest in sorted(states.values(), key=lambda state: state[0].cost)[:width]:
            last = _computing(op, rest, axes_of(op, "spatial"), op.outs[0])
            if (cost := route.cost + _cost(last)) < best.cost:
                best = _Route(cost, (*route.ops, last))
            for step, cost, left in _eliminations(op, rest):
                cost += route.cost
                rival = reached[len(left.summed)].get(left.summed)
                if cost < (rival[0].cost if rival else best.cost):
                    reached[len(left.summed)][left.summed] = _Route(cost, (*route.ops, step)), left
    return best


def _eliminations(op: ir.Generic, term: Term) -> Iterator[tuple[ir.Generic, float, Term]]:
    """Each possible next step, its cost, and the term that remains."""
    conditions = ir.conjuncts(term.where)
    seen = set()
    for axis in term.summed:
        factors, other_factors = _using(axis.var, term.factors)
        limits, other_limits = _using(axis.var, conditions)
        if (factors, limits) in seen or not (other_factors or other_limits):
            continue
        seen.add((factors, limits))
        inside, outside = (
            ir.variables_in(*factors, *limits),
            ir.variables_in(*other_factors, *other_limits),
        )
        summed = tuple(each for each in term.summed if each.var in inside - outside)
        left = tuple(each for each in term.summed if each not in summed)
        kept = [each for each in (*axes_of(op, "spatial"), *left) if each.var in inside]
        part = Term(_largest_last(factors), ir.all_of(limits), summed)
        out = _partial_sum(op, part, kept)
        if out is None:
            continue
        step = _computing(op, part, [replace(each, kind="spatial") for each in kept], out)
        # `push_masks` will confine the step to the patterns that its result is read under.
        masks = ir.all_of(each for each in other_limits if each.variables <= set(out.at))
        where = ir.all_of([*other_limits, presence(out.tensor, out.at)])
        yield step, _cost(step, masks), Term((*other_factors, out.tensor[out.at]), where, left)


def _largest_last(factors: tuple[ir.Expr, ...]) -> tuple[ir.Expr, ...]:
    """Then only small arrays have to be looked at, to see that no earlier product underflows."""
    if len(factors) < 3:
        return factors
    *others, largest = sorted(factors, key=lambda factor: len(factor.variables))
    return (*others, largest) if len(others[-1].variables) < len(largest.variables) else factors


def _using(var: ir.Var, exprs: Sequence[ir.Expr]) -> tuple[tuple[ir.Expr, ...], ...]:
    return tuple(tuple(e for e in exprs if (var in e.variables) is uses) for uses in (True, False))


def _partial_sum(op: ir.Generic, part: Term, kept: list[ir.Axis]) -> ir.Output | None:
    """A temporary for a step, or None if no temporary could keep the result's pattern."""
    loads = ir.loads(*part.factors)

    def slowness(axis: ir.Axis) -> int:
        """Dimensions keep the order that they have in the operands."""
        places = (enumerate(reversed(load.indices)) for load in loads)
        return min([n for each in places for n, i in each if axis.var in i.variables], default=0)

    kept = sorted(kept, key=slowness, reverse=True)
    at, shape = variables(kept), tuple(axis.extent for axis in kept)
    final = op.outs[0].tensor
    tensor = ir.Tensor("partial", final.dtype, shape)
    order, count = level_order(at, part.where), sizes.points([*kept, *part.summed], part.where)
    if final.is_sparse and part.where is not ir.TRUE and not order:
        return None
    if order and (final.is_sparse or sizes.volume(shape) > _SPARE_ELEMENTS * count + _KERNEL):
        tensor = temporary(tensor.name, tensor.dtype, shape, order, count)
    return ir.Output(tensor, at)


def _computing(op: ir.Generic, term: Term, axes: Sequence[ir.Axis], out: ir.Output) -> ir.Generic:
    dtype = out.tensor.dtype
    value = combined("mul", term.factors or [ir.const(1, dtype)])
    reducer = ir.reducer("add", dtype) if term.summed else None
    axes = (*axes, *term.summed)
    return replace(op, axes=axes, values=(value,), outs=(out,), where=term.where, reducer=reducer)


def _cost(op: ir.Generic, masks: ir.Expr = ir.TRUE) -> float:
    """Counts of entries don't show skew, so a join is taken to lie between even and worst."""
    tensor, where = op.outs[0].tensor, ir.all_of([op.where, masks])
    written = sizes.points(axes_of(op, "spatial"), masks)
    if where is ir.TRUE:
        return _KERNEL + sizes.points(op.axes, where) + _DENSE_WRITE * written
    visited = sizes.candidates(op.axes, where)
    visited = math.sqrt(visited) * math.sqrt(max(sizes.most_points(op.axes, where), visited))
    read = sum(sizes.nodes(leaf.tensor, len(leaf.path)) for leaf in stored_leaves(where))
    writing = _SPARSE_WRITE * min(written, visited) if tensor.is_sparse else _DENSE_WRITE * written
    return _KERNEL + _SPARSE_POINT * visited + read + writing
