"""A sum that scatters through sliding windows, as plain sums over the phases of its strides.

The results whose places are equal modulo a stride are a phase, and they all meet the same taps.
So a transposed convolution is a few plain ones, with no zeros between its elements or its weights.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from einloom import ir
from einloom.analysis import Bounds, estimate
from einloom.ir.records import record
from einloom.ir.regions import with_own_axes
from einloom.plan import guards
from einloom.plan.program import variables

_MOST_RUNS = 27  # each is a kernel to compile
_RUN_COST = 0.08  # of the work, as each reads all the elements again
_ZERO, _ONE = ir.as_index(0), ir.as_index(1)


class Slide(NamedTuple):
    """An index `start + stride * place + dilation * tap`, with both steps positive."""

    place: ir.Axis
    stride: int
    tap: ir.Axis
    dilation: int
    start: ir.Expr

    @property
    def reach(self) -> ir.Range:
        last = self.stride * (self.place.extent - 1) + self.dilation * (self.tap.extent - 1)
        return ir.Range(self.start, self.start + last + 1)


class _Run(NamedTuple):
    """Neighbouring phases, which meet the same elements with neighbouring taps."""

    first: int
    width: int
    first_tap: int
    taps: ir.Expr  # of each phase
    delay: ir.Expr  # how many places behind a result its latest element is


@record
class _Phased:
    """The results along one axis, where `origin + stride * place + phase` is an index."""

    slide: Slide
    span: ir.Range
    origin: ir.Expr
    runs: tuple[_Run, ...]

    @property
    def places(self) -> ir.Expr:
        return Bounds().simplify(ir.ceildiv(self.span.stop - self.origin, self.slide.stride))

    @property
    def gap(self) -> int:
        """The places between the elements that one result sums."""
        return self.slide.dilation // math.gcd(self.slide.stride, self.slide.dilation)

    @property
    def margins(self) -> tuple[ir.Expr, ir.Expr]:
        """How far the results look before the first element, and after the last."""
        before = after = _ZERO
        for run in self.runs:
            before = ir.maximum(before, run.delay + (run.taps - 1) * self.gap)
            after = ir.maximum(after, self.places - run.delay - self.slide.place.extent)
        return Bounds().simplify(before), Bounds().simplify(after)


def gathered(
    op: ir.Generic, slides: Mapping[int, Slide], spans: Mapping[int, ir.Range]
) -> list[ir.Generic] | None:
    """Ops of which the last adds the totals to the output, and slides along no axis.

    `slides` and `spans` are by the output's axes. Only the results within the spans are computed.
    """
    found = {number: _phased(slide, spans[number]) for number, slide in slides.items()}
    cuts = {number: cut for number, cut in found.items() if cut}
    if len(cuts) < len(found) or math.prod(len(cut.runs) for cut in cuts.values()) > _MOST_RUNS:
        return None
    sums = _Sums(op, list(cuts.values()))
    along = {n: ir.Axis(ir.Var("place"), cut.span.extent) for n, cut in cuts.items()}
    at = tuple(
        cuts[n].span.start + along[n].var if n in cuts else index
        for n, index in enumerate(op.outs[0].at)
    )
    total = sums.total([at[n] - cut.origin for n, cut in cuts.items()])
    if sums.weight is not None:
        total = guards.unless_infinite(sums.ops, op, sums.weight, total, at)
    axes, outs = (*sums.kept, *along.values()), (replace(op.outs[0], at=at),)
    return list(map(with_own_axes, [*sums.ops, replace(op, axes=axes, values=(total,), outs=outs)]))


def factors(value: ir.Expr, slides: Sequence[Slide]) -> tuple[ir.Expr, ir.Expr | None] | None:
    """The value as an element that knows no taps, times any weight that knows no places."""
    places, taps = {each.place.var for each in slides}, {each.tap.var for each in slides}
    ways: list[tuple[ir.Expr, ir.Expr | None]] = [(value, None), (ir.const(1, value.dtype), value)]
    if isinstance(value, ir.Prim) and value.op == "mul":
        ways[:0] = [(value.args[0], value.args[1]), (value.args[1], value.args[0])]
    for element, weight in ways:
        if taps.isdisjoint(element.variables) and places.isdisjoint((weight or _ZERO).variables):
            return element, weight
    return None


def _phased(slide: Slide, span: ir.Range) -> _Phased | None:
    """Phases that count from the span's start waste no results, but may make more runs."""
    if slide.stride == 1:
        run = _Run(0, 1, 0, slide.tap.extent, slide.start - span.start)
        return _Phased(slide, span, span.start, (run,))
    if (skipped := ir.constant(span.start - slide.start)) is None:
        return None
    origins = (skipped, skipped - skipped % slide.stride)
    ways = (_Phased(slide, span, slide.start + n, _runs(slide, n)) for n in origins)
    return min(ways, key=lambda way: estimate(way.places) * (1 + _RUN_COST * len(way.runs)))


def _runs(slide: Slide, skipped: int) -> tuple[_Run, ...]:
    """Those of the phases that have any taps."""
    period, runs = slide.stride // math.gcd(slide.stride, slide.dilation), list[_Run]()
    for tap in range(period):
        delay, phase = divmod(tap * slide.dilation - skipped, slide.stride)
        taps = Bounds().simplify(ir.ceildiv(slide.tap.extent - tap, period))
        run = _Run(phase, 1, tap, taps, ir.as_index(delay))
        if runs and runs[-1][3:] == run[3:] and phase == runs[-1].first + runs[-1].width:
            runs[-1] = runs[-1]._replace(width=runs[-1].width + 1)
        elif taps is not _ZERO:
            runs.append(run)
    return tuple(runs)


class _Sums:
    """Collects the ops. `weight` is a factor that meets the zeros of a padding, if there is one."""

    def __init__(self, op: ir.Generic, cuts: Sequence[_Phased]) -> None:
        self.ops: list[ir.Generic] = []
        self.weight: ir.Expr | None = None
        self._op, self._cuts, self._zero = op, cuts, ir.const(0, op.values[0].dtype)
        slides = [cut.slide for cut in cuts]
        sliding = {axis.var for slide in slides for axis in (slide.place, slide.tap)}
        axes = {axis.var: axis for axis in op.axes if axis.var not in sliding}
        order = dict.fromkeys(v for index in op.outs[0].at for v in axes if v in index.variables)
        self.kept = tuple(replace(axes[var], kind="spatial") for var in order)
        self._summed = [replace(axis, kind="reduce") for v, axis in axes.items() if v not in order]
        self._term = op.values[0]
        if all(cut.margins == (_ZERO, _ZERO) for cut in cuts):
            return
        if split := factors(self._term, slides):
            element, weight = self._padded(split[0]), split[1]
            self._term = element if weight is None else ir.prim("mul", element, weight)
            self.weight = weight if element.dtype.is_inexact else None
        else:
            tests = (_is_within(each.place.var, 0, each.place.extent) for each in slides)
            self._term = ir.if_then_else(ir.all_of(tests), self._term, self._zero)

    def total(self, indices: Sequence[ir.Expr]) -> ir.Expr:
        """The result at these distances from the origins."""
        strides = [cut.slide.stride for cut in self._cuts]
        point = [part for i, s in zip(indices, strides, strict=True) for part in (i // s, i % s)]
        shape = [n for cut in self._cuts for n in (cut.places, ir.as_index(cut.slide.stride))]
        if all(cut.span.extent is cut.places * cut.slide.stride for cut in self._cuts):
            return self._chosen(point, ())
        # Where strides don't divide the results, only a pass of its own can take them in vectors.
        axes = [*self.kept, *(ir.Axis(ir.Var("place"), extent) for extent in shape)]
        woven = self._summing("woven", axes, self._chosen(variables(axes[len(self.kept) :]), ()))
        return woven[(*variables(self.kept), *point)]

    def _chosen(self, point: Sequence[ir.Expr], runs: tuple[_Run, ...]) -> ir.Expr:
        """The result at a place and a phase of each axis, of which the first are in `runs`."""
        if len(runs) == len(self._cuts):
            within = [phase - run.first for phase, run in zip(point[1::2], runs, strict=True)]
            return self._sum(runs, within, point[::2])
        cut, phase = self._cuts[len(runs)], point[2 * len(runs) + 1]
        is_whole = sum(run.width for run in cut.runs) == cut.slide.stride
        ordered = sorted(cut.runs, reverse=True)
        found = self._chosen(point, (*runs, ordered.pop(0))) if is_whole else self._zero
        for run in ordered:
            low = -cut.slide.stride if is_whole else run.first
            test = Bounds().simplify(_is_within(phase, low, run.first + run.width))
            found = ir.if_then_else(test, self._chosen(point, (*runs, run)), found)
        return found

    def _sum(
        self, runs: Sequence[_Run], phase: Sequence[ir.Expr], place: Sequence[ir.Expr]
    ) -> ir.Expr:
        phases, places, taps, moved = [], [], [], dict[ir.Expr, ir.Expr]()
        for cut, run in zip(self._cuts, runs, strict=True):
            slide = cut.slide
            period = slide.stride * cut.gap // slide.dilation
            phases.append(ir.Axis(ir.Var("phase"), ir.as_index(run.width)))
            places.append(ir.Axis(slide.place.var, cut.places))
            taps.append(ir.Axis(slide.tap.var, run.taps, "reduce"))
            back = run.taps - 1 - _position(taps[-1])
            moved[slide.place.var] = slide.place.var - run.delay - back * cut.gap
            moved[slide.tap.var] = run.first_tap + _position(phases[-1]) + back * period
        point = {axis: axis.var for axis in self.kept} | dict(
            zip([*phases, *places], [*phase, *place], strict=True)
        )
        # A batch comes before the phases, so that they lie next to the features.
        order = [*self.kept[:-1], *phases, *self.kept[-1:], *places]
        axes = [a for a in order if a not in phases or a.extent is not _ONE]
        summed = [*(tap for tap in taps if tap.extent is not _ONE), *self._summed]
        term = ir.substitute(self._term, moved)
        if not summed:
            return ir.prim("add", self._zero, ir.substitute(term, {a.var: point[a] for a in axes}))
        if isinstance(term, ir.If):
            term = Bounds().over([*axes, *summed]).simplify(term)
        return self._summing(self._op.name, [*axes, *summed], term)[tuple(point[a] for a in axes)]

    def _summing(self, name: str, axes: Sequence[ir.Axis], term: ir.Expr) -> ir.Tensor:
        kept = [axis for axis in axes if axis.kind == "spatial"]
        sums = ir.Tensor(name, term.dtype, tuple(axis.extent for axis in kept))
        outs = (ir.Output(sums, variables(kept)),)
        self.ops.append(replace(self._op, name=name, axes=tuple(axes), values=(term,), outs=outs))
        return sums

    def _padded(self, element: ir.Expr) -> ir.Load:
        """The same from a copy, which has zeros around it."""
        margins = {cut.slide.place.var: cut.margins for cut in self._cuts}
        used = element.variables | margins.keys()
        axes = _in_memory_order([axis for axis in self._op.axes if axis.var in used], element)
        edges = [margins.get(axis.var, (_ZERO, _ZERO)) for axis in axes]
        shape = tuple(a.extent + low + high for a, (low, high) in zip(axes, edges, strict=True))
        at = tuple(axis.var + low for axis, (low, _) in zip(axes, edges, strict=True))
        out = ir.Output(ir.Tensor("padded", element.dtype, shape), at, self._zero)
        self.ops.append(ir.Generic("pad", axes, (element,), (out,), location=self._op.location))
        return out.tensor[at]


def _position(axis: ir.Axis) -> ir.Expr:
    return _ZERO if axis.extent is _ONE else axis.var


def _is_within(index: ir.Expr, start: int, stop: ir.Expr | int) -> ir.Expr:
    return ir.all_of([ir.less(start - 1, index), ir.less(index, stop)])


def _in_memory_order(axes: Sequence[ir.Axis], value: ir.Expr) -> tuple[ir.Axis, ...]:
    """An axis that the value doesn't depend on comes last."""
    offset = ir.total(
        index * step
        for load in ir.loads(value)
        for index, step in zip(load.indices, load.tensor.steps, strict=True)
    )
    ordered = sorted(axes, key=lambda axis: -abs(estimate(ir.coefficient(offset, axis.var))))
    return tuple(replace(axis, kind="spatial") for axis in ordered)
