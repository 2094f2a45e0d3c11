"""Whole models: the work across layers, for a function whose constants are its weights."""

from collections.abc import Iterator
from dataclasses import replace

from einloom import ir
from einloom.graph import layers
from einloom.graph.layouts import choose_layouts
from einloom.graph.padding import Middles, border, pad_in_place
from einloom.graph.stages import Stages, join
from einloom.graph.steps import Scheduler, Step, step_of, steps_of
from einloom.graph.weights import fixed_by, free_variables, is_product_with, weighted
from einloom.graph.winograd import with_fewer_products
from einloom.ir.fingerprint import fingerprint
from einloom.plan.program import Program, copy
from einloom.plan.simplify import normalise

__all__ = ["Stages", "split"]

# With nothing to prepare, cutting pays only where layers can repeat.
_FEWEST_LAYERS = 6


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
        program = with_fewer_products(choose_layouts(program, fixed, given), fixed)
        fixed = fixed_by(weights, program.ops, set(model.results))
        outside = set[ir.Tensor | ir.Var]()
    else:  # as in training, where the weights are arguments
        outside = set(model.params)
        if sum(is_product_with(op, outside) for op in program.ops) < _FEWEST_LAYERS:
            return None
    program, middles = pad_in_place(program, fixed | set(program.outputs))
    heads = [op for op in program.ops if weighted(op, fixed) or is_product_with(op, outside)]
    parts = layers.cut(program, {op.outs[0].tensor for op in heads}, fixed, middles.keys())
    steps = list(_steps(model, parts, fixed, middles, schedule))
    if updates := tuple(zip(updated, program.outputs[len(model.results) :], strict=True)):
        steps.append(_writing_back(model, updates, schedule))
    return join(model, steps, middles)


def _steps(
    model: ir.Func,
    parts: list[Program],
    fixed: set[ir.Tensor],
    middles: Middles,
    schedule: Scheduler,
) -> Iterator[Step]:
    compiled: dict[str, tuple[ir.Func, list[Step]]] = {}
    for part in parts:
        layer = layers.as_layer(part, fixed, model.requires)
        is_border = part.outputs[0] in middles
        if (key := f"{is_border}{fingerprint(layer.func)}") not in compiled:
            func = layer.func
            own = [_border_step(func)] if is_border else list(steps_of(func, schedule))
            compiled[key] = func, own
        func, own = compiled[key]
        actual = dict(zip((*func.params, *func.results), layer.tensors, strict=True))
        for step in own:
            actual |= {each: replace(each) for each in step.arguments if each not in actual}
            yield replace(step, arguments=tuple(actual[each] for each in step.arguments))


def _border_step(pad: ir.Func) -> Step:
    assert isinstance(pad.body, ir.Region)
    return step_of(replace(pad, name="border"), border(pad.body.ops[-1]), once=False)


def _writing_back(
    model: ir.Func, updates: tuple[tuple[ir.Tensor, ir.Tensor], ...], schedule: Scheduler
) -> Step:
    tensors = dict.fromkeys(tensor for update in updates for tensor in update)
    sizes = dict.fromkeys(v for old, new in updates for v in free_variables(copy(new, old, None)))
    func = ir.Func("update", (*tensors, *sizes), (), ir.Region((), updates), model.strict_fp)
    return step_of(func, schedule(func).loops, once=False)
