"""Whole models: the work across layers, for a function whose constants are its weights."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from einloom import ir
from einloom.graph import layers, training
from einloom.graph.layouts import choose_layouts
from einloom.graph.padding import Middles, border, pad_in_place
from einloom.graph.stages import Stages, join
from einloom.graph.steps import LayerKernel, Scheduler, repeated, step_of, steps_of
from einloom.graph.weights import fixed_by, free_variables, is_product_with, seldom_read, weighted
from einloom.graph.winograd import repairing, with_fewer_products
from einloom.ir.fingerprint import fingerprint
from einloom.ops.checking import only_keeps_checks
from einloom.plan.contraction import reorder_sums
from einloom.plan.control import lower_control
from einloom.plan.inline import inline
from einloom.plan.program import Program, copy
from einloom.plan.scatters import gather_scatters
from einloom.plan.simplify import normalise
from einloom.plan.sizes import volume

# With nothing to prepare, cutting pays only where layers can repeat.
_FEWEST_LAYERS = 6
# The attribute of a model whose caller reads packed weights at each call, to see if they changed.
# It holds their places among the weights.
_CHECKED = "checked_weights"
# That of a function whose door knows it to be layers, so that the planner needn't be asked.
_MODEL = ("is_model", True)
_WORTH_SAVING = 0.1  # of the points of all its sums

StepMaker = Callable[[ir.Func], Iterable[LayerKernel]]


class _ModelPart(NamedTuple):
    """Some of a model's ops, and the loop that repeats them if one does."""

    func: ir.Func
    region: ir.Region
    loop: ir.For | None = None


def split(model: ir.Func, schedule: Scheduler) -> Stages | None:
    """None unless it is dense structured ops, of which some are layers, and plain loops of them."""
    model = lower_control(model)
    if model.state or not (runs := _runs(model)):
        return None
    made = [out.tensor for run in runs for op in run.region.ops for out in op.outs]
    if any(isinstance(each, ir.Tensor) and each.is_sparse for each in (*model.params, *made)):
        return None
    updated = {param for run in runs for param, _ in run.region.updates}
    weights = [
        weight
        for weight in model.params[len(model.arguments) :]
        if isinstance(weight, ir.Tensor) and weight not in updated
        if not any(entry.variables for entry in (*weight.shape, *weight.steps))
    ]
    programs = list(map(_program, runs))
    fixed = fixed_by(weights, ops := [op for each in programs for op in each.ops], {*model.results})
    outside = set[ir.Tensor | ir.Var]()
    if not any(weighted(op, fixed) for op in ops):
        outside = set(model.params)  # as in training, where the weights are arguments
        is_few = sum(is_product_with(op, outside) for op in ops) < _FEWEST_LAYERS
        if is_few and not (_MODEL in model.attributes and any(map(training.applies, programs))):
            return None
        if not weights and _MODEL not in model.attributes and any(map(_is_better_whole, programs)):
            return None
    steps = _Steps(model, weights, outside, schedule)
    for run, program in zip(runs, programs, strict=True):
        if run.loop:
            steps.add_loop(run, run.loop)
        else:
            steps.add_layers(run, program)
    if checks := _last_checks(model):
        steps.steps.append(step_of(replace(model, name="checks", requires=()), checks, once=False))
    return join(model, steps.steps, steps.middles)


def _runs(model: ir.Func) -> list[_ModelPart]:
    """All of the model, or none if it has other statements."""
    if isinstance(model.body, ir.Region):
        return [_ModelPart(model, model.body)]
    runs = []
    for stmt in model.body[: len(model.body) - len(_last_checks(model))]:
        match stmt:
            case ir.Nested(ir.Func(body=ir.Region() as region) as func):
                runs.append(_ModelPart(func, region))
            case ir.For(body=[ir.Nested(ir.Func(body=ir.Region() as region) as func)]):
                runs.append(_ModelPart(func, region, stmt))
            case _ if not isinstance(stmt, ir.Alloc):  # the arena has a place for each tensor
                return []
    return runs


def _last_checks(model: ir.Func) -> ir.Body:
    stmts = () if isinstance(model.body, ir.Region) else reversed(model.body)
    return tuple(takewhile(only_keeps_checks, stmts))[::-1]


def _program(run: _ModelPart) -> Program:
    outputs = (*run.func.results, *dict(run.region.updates).values())
    program = normalise(Program(run.region.ops, outputs, run.func.strict_fp))
    return layers.without_copies(gather_scatters(program))


def _is_better_whole(program: Program) -> bool:
    """Whether the planner does without products that layers would compute, as in `A @ B @ v`."""
    fused = inline(program)
    kept = reorder_sums(fused).producers()
    sums = {op.outs[0].tensor: volume(a.extent for a in op.axes) for op in fused.ops if op.reducer}
    saved = sum(points for tensor, points in sums.items() if tensor not in kept)
    return saved > _WORTH_SAVING * sum(sums.values())


class _Steps:
    """Collects a model's kernels. Equal layers share theirs."""

    def __init__(
        self,
        model: ir.Func,
        weights: Sequence[ir.Tensor],
        outside: Set[ir.Tensor | ir.Var],
        schedule: Scheduler,
    ) -> None:
        self.steps: list[LayerKernel] = []
        self.middles: Middles = {}
        self._weights, self._outside, self._schedule = weights, outside, schedule
        places = dict(model.attributes).get(_CHECKED, ())
        self._checked = {model.params[len(model.arguments) + place] for place in places}
        self._requires, self._is_model = model.requires, _MODEL in model.attributes
        self._scheduled = partial(steps_of, schedule=schedule)
        self._compiled: dict[tuple[StepMaker, str], tuple[ir.Func, list[LayerKernel]]] = {}

    def add_layers(self, run: _ModelPart, program: Program) -> None:
        func, outside = run.func, self._outside

        def fixed_in(program: Program) -> set[ir.Tensor]:
            return fixed_by(self._weights, program.ops, set(func.results))

        if not outside:
            given = {each for each in (*func.params, *func.results) if isinstance(each, ir.Tensor)}
            program = choose_layouts(program, fixed_in(program), given)
        if is_trained := self._is_model and bool(outside) and training.applies(program):
            program = training.with_channels_last(program)
        fixed = fixed_in(program)
        program, middles = pad_in_place(program, fixed | set(program.outputs))
        self.middles |= middles
        values = program.outputs[len(func.results) :]
        if is_trained:
            program, repairs = training.with_fewer_products(program)
        else:
            program, repairs = with_fewer_products(program, fixed)
        fixed = fixed_in(program)
        heads = [op for op in program.ops if weighted(op, fixed) or is_product_with(op, outside)]
        for part in layers.cut(program, {op.outs[0].tensor for op in heads}, fixed, middles.keys()):
            self._add(part, _border_step if part.outputs[0] in middles else self._scheduled, fixed)
            if repair := repairs.get(part.outputs[0]):
                self._add(part.having([repair]), _repair_step, fixed)
        if updates := tuple(zip(dict(run.region.updates), values, strict=True)):
            self.steps.append(_writing_back(func, updates, self._schedule))

    def add_loop(self, run: _ModelPart, loop: ir.For) -> None:
        """Its body is one layer, so that what it carries is updated in place."""
        packed = self._packed(run.region.ops, set(self._weights))
        fixed = tuple(p for p in run.func.params if isinstance(p, ir.Tensor) and p in packed)
        for step in self._scheduled(replace(run.func, name="layer", fixed=fixed)):
            self.steps.append(step if step.once else repeated(step, loop))

    def _packed(self, ops: Iterable[ir.Generic], fixed: set[ir.Tensor]) -> set[ir.Tensor]:
        return fixed - (seldom_read(ops, fixed) & self._checked)

    def _add(self, part: Program, make: StepMaker, fixed: set[ir.Tensor]) -> None:
        layer = layers.as_layer(part, self._packed(part.ops, fixed), self._requires)
        if (key := (make, fingerprint(layer.func))) not in self._compiled:
            self._compiled[key] = layer.func, list(make(layer.func))
        func, own = self._compiled[key]
        actual: dict[ir.Tensor | ir.Expr, ir.Tensor | ir.Expr]
        actual = dict(zip((*func.params, *func.results), layer.tensors, strict=True))
        for step in own:
            new = (t for t in step.arguments if isinstance(t, ir.Tensor) and t not in actual)
            actual |= {tensor: replace(tensor) for tensor in new}
            self.steps.append(replace(step, arguments=tuple(actual[a] for a in step.arguments)))


def _by_hand(
    name: str, loops: Callable[[ir.Generic], ir.Body], layer: ir.Func
) -> list[LayerKernel]:
    assert isinstance(layer.body, ir.Region)
    return [step_of(replace(layer, name=name), loops(layer.body.ops[-1]), once=False)]


_border_step = partial(_by_hand, "border", border)
_repair_step = partial(_by_hand, "direct", repairing)


def _writing_back(
    model: ir.Func, updates: tuple[tuple[ir.Tensor, ir.Tensor], ...], schedule: Scheduler
) -> LayerKernel:
    tensors = dict.fromkeys(tensor for update in updates for tensor in update)
    sizes = dict.fromkeys(v for old, new in updates for v in free_variables(copy(new, old, None)))
    func = ir.Func("update", (*tensors, *sizes), (), ir.Region((), updates), model.strict_fp)
    return step_of(func, schedule(func).loops, once=False)
