"""Spaces of schedules: the recipes' choices, or the samples that a user's function draws."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from random import Random
from typing import Any, NamedTuple

from einloom import analysis, ir
from einloom.backends.cpu.recipes import autoschedule, choices
from einloom.backends.cpu.recipes.choices import Choice
from einloom.driver import pipeline
from einloom.schedule import BlockHandle, LoopHandle, Schedule, ValueHandle, sampling
from einloom.schedule.tree import blocks_in
from einloom.target import Target

Space = Callable[[Schedule], object]

RECIPES = "recipes"
_MOST_TILINGS = 256


class Explored(NamedTuple):
    """Where some decisions lead."""

    choices: tuple[Choice, ...]
    traces: list[Any]  # as JSON
    refusal: str | None = None


def name_of(space: Space | None) -> str:
    """Tells a log's trials apart by the space that they came from."""
    if space is None:
        return RECIPES
    code = getattr(space, "__code__", None)
    plain = [x for x in code.co_consts if isinstance(x, int | float | tuple)] if code else []
    digest = hashlib.sha256(repr((code and code.co_code, plain)).encode()).hexdigest()[:8]
    return f"{getattr(space, '__name__', type(space).__name__)} {digest}"


def explore(
    func: ir.Func, decisions: Mapping[str, Any], target: Target, space: Space | None = None
) -> Explored:
    traces: list[Any] = []
    samples = iter(range(1 << 62))

    def schedule(unit: ir.Func) -> ir.Func:
        if space is None:
            with choices.within(f"{len(traces)}:" if traces else ""):
                sch = autoschedule(unit, target=target)
                _finish(sch, unit.name)
        else:
            sch = _Sampled(unit)
            sch.numbers = samples
            if isinstance(returned := space(sch), Schedule):
                sch = returned
            if any(step.primitive == "tensorize" for step in sch.trace.insts):
                raise ir.ArgumentError("a space can't tensorize; tune what `match` gives instead")
        traces.append(sch.trace.simplified().as_json())
        return sch.mod[unit.name]

    with choices.deciding(decisions) as met:
        try:
            if pipeline.staged(func, target, schedule) is None:
                pipeline.scheduled(func, target, True, schedule)
        except ir.ScheduleError as error:
            return Explored(tuple(met), [], error.message)
    return Explored(tuple(met), traces)


def _finish(sch: Schedule, function: str) -> None:
    """The choices that are open to the busiest blocks, whichever recipe they had."""
    blocks = [BlockHandle(function, block.name) for block in blocks_in(sch.mod[function].loops)]
    around = {block: sch._locate(block).outer_loops for block in blocks}
    points = {block: math.prod(map(_trips, loops)) for block, loops in around.items()}
    for block in blocks:
        if points[block] < max(points.values()) / 8:
            continue
        node, loops = sch._locate(block).block, sch._locate(block).outer_loops
        vector = next((loop for loop in loops if loop.kind == "vector"), None)
        gathers = vector and not vector.annotations and _gathers(node, vector.var)
        if vector and gathers and choices.choose(f"{block}.gather_bits", 64, [32]) == 32:
            sch.narrow_gathers(LoopHandle(function, vector.var))
        serial = next((x for x in loops[::-1] if x.kind not in ("vector", "unroll")), None)
        appends = any(sch.mod[function].assembles(t) for t in ir.written_tensors(node.body))
        if (
            serial
            and serial.kind == "serial"
            and isinstance(serial.domain, ir.Range)
            and not appends
        ):
            factors = [factor for factor in (2, 4, 8) if factor <= _trips(serial)]
            if (factor := choices.choose(f"{block}.unroll", 1, factors)) > 1:
                with suppress(ir.ScheduleError):
                    sch.unroll(sch.split(LoopHandle(function, serial.var), [None, factor])[1])


def _trips(loop: ir.For) -> float:
    return (
        max(analysis.estimate(loop.domain.extent), 1) if isinstance(loop.domain, ir.Range) else 16
    )


def _gathers(block: ir.Block, lane: ir.Var) -> bool:
    """Whether the lanes read an array at places that only the data can tell."""
    indices = [
        index for element in ir.loads(*ir.all_exprs(block.body)) for index in element.indices
    ]
    bound = map(analysis.binder(block), indices)
    return any(lane in index.variables and ir.tensors_in(index) for index in bound)


class _Sampled(Schedule):
    """Each sample that has no decision of its own is a choice for the search."""

    numbers: Iterator[int]

    def _choose(self, options: Sequence[Any]) -> Any:
        return choices.choose(f"sample {next(self.numbers)}", options[0], options)

    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> ValueHandle:
        if decision is None:
            self._plain_copy().sample_categorical(candidates, probs)
            values = [int(each) for each in candidates]
            likely = sorted(range(len(values)), key=lambda n: -probs[n])
            decision = values.index(self._choose([values[n] for n in likely if probs[n] > 0]))
        return super().sample_categorical(candidates, probs, decision)

    def sample_perfect_tile(
        self,
        loop: LoopHandle,
        n: int,
        max_innermost_factor: int = 16,
        decision: Sequence[int] | None = None,
    ) -> list[ValueHandle | None]:
        if decision is None:
            drawn = self._plain_copy().sample_perfect_tile(loop, n, max_innermost_factor)
            if None not in drawn:
                extent = math.prod(factor.value for factor in drawn if factor)
                decision = [
                    *map(int, self._choose(_tilings(extent, n, max_innermost_factor)).split("x"))
                ]
        return super().sample_perfect_tile(loop, n, max_innermost_factor, decision)

    def sample_compute_location(
        self, block: BlockHandle | str, decision: int | None = None
    ) -> LoopHandle:
        if decision is None:
            trial = self._plain_copy()
            consumers = trial.get_consumers(block)
            depth = len(trial.get_loops(consumers[0])) if consumers else 0
            decision = self._choose([sampling.AT_ROOT, sampling.INLINED, *range(depth)])
        return super().sample_compute_location(block, decision)

    def _plain_copy(self) -> Schedule:
        """An ordinary schedule, which says what is wrong with a sample's arguments."""
        twin = self.copy()
        twin.__class__ = Schedule  # type: ignore[assignment]
        return twin


def _tilings(extent: int, count: int, most_innermost: int) -> list[str]:
    """The ways to factor the extent, such as "8x2x4", or a fixed sample of them."""
    divisors = sampling.divisors_of(extent)[::-1]

    def factorings(rest: int, count: int, most: int) -> Iterator[tuple[int, ...]]:
        if count == 1:
            yield (rest,)
            return
        for last in divisors:
            if last <= most and rest % last == 0:
                yield from ((*outer, last) for outer in factorings(rest // last, count - 1, rest))

    most = most_innermost if most_innermost > 0 else extent
    found = list(islice(factorings(extent, count, most), _MOST_TILINGS**2))
    if len(found) > _MOST_TILINGS:
        found = Random(0).sample(found, _MOST_TILINGS)
    return ["x".join(map(str, factors)) for factors in found]
