"""Joins a model's steps into two functions, each of which calls kernels in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from einloom import ir
from einloom.graph import arena
from einloom.graph.padding import Middles
from einloom.graph.steps import Step


class Stages(NamedTuple):
    """`prepare` takes the weights, and gives one array of bytes.

    `run` takes the model's arguments, the weights at the places `kept`, and then that array.
    """

    prepare: ir.Func
    run: ir.Func
    kept: tuple[int, ...]


def join(model: ir.Func, steps: Sequence[Step], middles: Middles) -> Stages:
    weights = model.params[len(model.arguments) :]
    early, late = ([step for step in steps if step.once is once] for once in (True, False))
    needed = {argument for step in late for argument in step.arguments}
    crossing = (t for step in early for t in step.written if t in needed)
    offsets, size = arena.end_to_end(crossing)
    prepared = ir.Tensor("prepared", ir.dtype("uint8"), (size,))
    places = {tensor: prepared[offset] for tensor, offset in offsets.items()}
    given = (item for item in (*model.params, *model.results) if isinstance(item, ir.Tensor))
    places |= {tensor: tensor[(0,) * tensor.rank] for tensor in given}
    kept = tuple(n for n, weight in enumerate(weights) if weight in needed)
    params = (*model.arguments, *(weights[n] for n in kept), prepared)
    return Stages(
        ir.Func(f"{model.name}_prepare", weights, (prepared,), _calls(early, places, {})),
        replace(model, params=params, body=_calls(late, places, middles), constants=()),
        kept,
    )


def _calls(steps: Sequence[Step], places: Mapping[ir.Tensor, ir.Load], middles: Middles) -> ir.Body:
    """Tensors that have no place yet get one in an arena."""
    owners = {inner: padded for padded, (inner, _) in middles.items()}
    lives: dict[ir.Tensor, tuple[int, int]] = {}
    for now, step in enumerate(steps):
        for tensor in step.arguments:
            if isinstance(tensor, ir.Tensor) and tensor not in places:
                owner = owners.get(tensor, tensor)
                lives[owner] = lives.get(owner, (now,))[0], now
    offsets, size = arena.shared(lives)
    for padded, (inner, start) in middles.items():
        if padded in offsets:
            offsets[inner] = offsets[padded] + start * inner.dtype.size
    memory = ir.Tensor("arena", ir.dtype("uint8"), (size,))
    everywhere = {**places, **{tensor: memory[offset] for tensor, offset in offsets.items()}}
    return (*[ir.Alloc(memory)] * bool(lives), *(_call(step, everywhere) for step in steps))


def _call(step: Step, places: Mapping[ir.Tensor, ir.Load]) -> ir.Invoke:
    written = step.written
    arguments = (places[each] if isinstance(each, ir.Tensor) else each for each in step.arguments)
    accesses = ("rw" if a in written else "r" * isinstance(a, ir.Tensor) for a in step.arguments)
    return ir.Invoke(step.kernel.name, tuple(arguments), tuple(accesses), kernel=step.kernel)
