"""Whole models: the work across layers, for a function whose constants are its weights."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

from einloom import ir
from einloom.graph import layers
from einloom.graph.layouts import choose_layouts
from einloom.graph.padding import Middles, border, pad_in_place
from einloom.graph.stages import Stages, join
from einloom.graph.steps import LayerKernel, Scheduler, step_of, steps_of
from einloom.graph.weights import fixed_by, free_variables, is_product_with, seldom_read, weighted
from einloom.graph.winograd import repairing, with_fewer_products
from einloom.ir.fingerprint import fingerprint
from einloom.plan.program import Program, copy
from einloom.plan.simplify import normalise

__all__ = ["Stages", "split"]

# With nothing to prepare, cutting pays only where layers can repeat.
_FEWEST_LAYERS = 6
# The attribute of a model whose caller reads each packed weight at each call, to see if it changed.
_CHECKED = ("weights_checked", True)

StepMaker = Callable[[ir.Func], Iterable[LayerKernel]]


def split(model: ir.Func, schedule: Scheduler) -> Stages | None:
    """None unless it is dense structured ops, of which some are layers."""
    if model.stateful or not isinstance(region := model.body, ir.Region):
        return None
    updated = dict(region.updates)
    given = {each for each in (*model.params, *model.results) if isinstance(each, ir.Tensor)}
    if any(t.is_sparse for t in (*given, *(out.tensor for op in region.ops for out in op.outs))):
        return None
    weights = [
        weight
        for weight in model.params[len(model.arguments) :]
        if isinstance(weight, ir.Tensor) and weight not in updated
        if not any(entry.variables for entry in (*weight.shape, *weight.steps))
    ]
    program = Program(region.ops, (*model.results, *updated.values()), model.strict_fp)
    program = layers.without_copies(normalise(program))
    fixed = fixed_by(weights, program.ops, set(model.results))
    if any(weighted(op, fixed) for op in program.ops):
        program = choose_layouts(program, fixed, given)
        fixed = fixed_by(weights, program.ops, set(model.results))
        outside = set[ir.Tensor | ir.Var]()
    else:  # as in training, where the weights are arguments
        outside = set(model.params)
        if sum(is_product_with(op, outside) for op in program.ops) < _FEWEST_LAYERS:
            return None
    program, middles = pad_in_place(program, fixed | set(program.outputs))
    updates = tuple(zip(updated, program.outputs[len(model.results) :], strict=True))
    program, repairs = with_fewer_products(program, fixed)
    fixed = fixed_by(weights, program.ops, set(model.results))
    heads = [op for op in program.ops if weighted(op, fixed) or is_product_with(op, outside)]
    parts = layers.cut(program, {op.outs[0].tensor for op in heads}, fixed, middles.keys())
    steps = list(_steps(model, _with_makers(parts, middles, repairs, schedule), fixed))
    if updates:
        steps.append(_writing_back(model, updates, schedule))
    return join(model, steps, middles)


def _with_makers(
    parts: list[Program],
    middles: Middles,
    repairs: Mapping[ir.Tensor, ir.Generic],
    schedule: Scheduler,
) -> Iterator[tuple[Program, StepMaker]]:
    """Each part, and what turns it into steps."""
    scheduled = partial(steps_of, schedule=schedule)
    for part in parts:
        yield part, _border_step if part.outputs[0] in middles else scheduled
        if repair := repairs.get(part.outputs[0]):
            yield part.having([repair]), _repair_step


def _steps(
    model: ir.Func, parts: Iterable[tuple[Program, StepMaker]], fixed: set[ir.Tensor]
) -> Iterator[LayerKernel]:
    compiled: dict[tuple[StepMaker, str], tuple[ir.Func, list[LayerKernel]]] = {}
    checked = set(model.params if _CHECKED in model.attributes else ())
    for part, make in parts:
        unpacked = seldom_read(part.ops, fixed) & checked
        layer = layers.as_layer(part, fixed - unpacked, model.requires)
        if (key := (make, fingerprint(layer.func))) not in compiled:
            compiled[key] = layer.func, list(make(layer.func))
        func, own = compiled[key]
        actual: dict[ir.Tensor | ir.Expr, ir.Tensor | ir.Expr]
        actual = dict(zip((*func.params, *func.results), layer.tensors, strict=True))
        for step in own:
            new = (t for t in step.arguments if isinstance(t, ir.Tensor) and t not in actual)
            actual |= {tensor: replace(tensor) for tensor in new}
            yield replace(step, arguments=tuple(actual[each] for each in step.arguments))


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
