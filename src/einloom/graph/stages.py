"""Joins a model's steps into two functions, each of which calls kernels in turn."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from einloom import ir
from einloom.graph import arena
from einloom.graph.padding import Middles
from einloom.graph.steps import LayerKernel


class PackedWeights(NamedTuple):
    """An array of bytes that is made from the weights, such as one layer's packed copy."""

    size: int
    sources: tuple[int, ...]  # the places of the weights that it depends on


class Stages(NamedTuple):
    """`prepare` takes the number of a piece, the weights, and an array to make that piece in.

    `run` takes the model's arguments, the weights at the places `kept`, and then all the pieces.
    """

    prepare: ir.Func
    run: ir.Func
    kept: tuple[int, ...]
    pieces: tuple[PackedWeights, ...]


def join(model: ir.Func, steps: Sequence[LayerKernel], middles: Middles) -> Stages:
    weights = model.params[len(model.arguments) :]
    early, late = ([step for step in steps if step.once is once] for once in (True, False))
    needed = {argument for step in late for argument in step.arguments}
    given = (item for item in (*model.params, *model.results) if isinstance(item, ir.Tensor))
    places = {tensor: tensor[(0,) * tensor.rank] for tensor in given}
    number, blank = ir.Var("number"), _bytes("piece", ir.Var("size", low=0))
    making, pieces, arrays, preparing = dict(places), [], [], list[LayerKernel]()
    guarded: dict[int, ir.Func] = {}
    for count, group in enumerate(_connected(early)):
        offsets, size = arena.end_to_end(t for step in group for t in step.written if t in needed)
        arrays.append(_bytes("prepared", size))
        places |= {tensor: arrays[-1][offset] for tensor, offset in offsets.items()}
        making |= {tensor: blank[offset] for tensor, offset in offsets.items()}
        used = {argument for step in group for argument in step.arguments}
        pieces.append(PackedWeights(ir.constant(size) or 0, _places_of(weights, used)))
        preparing += [_only_if_zero(number - count, step, guarded) for step in group]
    kept = _places_of(weights, needed)
    params = (*model.arguments, *(weights[n] for n in kept), *arrays)
    body = _calls(preparing, making, {})
    return Stages(
        ir.Func(f"{model.name}_prepare", (number, *weights, blank), (), body),
        replace(model, params=params, body=_calls(late, places, middles), constants=()),
        kept,
        tuple(pieces),
    )


def _bytes(name: str, size: ir.Expr) -> ir.Tensor:
    return ir.Tensor(name, ir.dtype("uint8"), (size,))


def _places_of(weights: Sequence[ir.Tensor | ir.Var], used: Set[object]) -> tuple[int, ...]:
    return tuple(n for n, weight in enumerate(weights) if weight in used)


def _connected(steps: Sequence[LayerKernel]) -> list[list[LayerKernel]]:
    """In groups, none of which reads what another writes."""
    groups: dict[int, list[LayerKernel]] = {}
    makers: dict[ir.Tensor | ir.Expr, int] = {}
    for number, step in enumerate(steps):
        earlier = sorted({makers[each] for each in step.arguments if each in makers})
        groups[number] = [*(each for n in earlier for each in groups.pop(n)), step]
        makers |= {tensor: number for each in groups[number] for tensor in each.written}
    return list(groups.values())


def _only_if_zero(index: ir.Expr, step: LayerKernel, known: dict[int, ir.Func]) -> LayerKernel:
    """Steps that shared a kernel still do, by way of `known`."""
    if id(kernel := step.kernel) not in known:
        idle = ir.Var("idle")
        body = (ir.IfElse(ir.equal(idle, 0), kernel.loops),)
        known[id(kernel)] = replace(kernel, params=(*kernel.params, idle), body=body)
    return replace(step, kernel=known[id(kernel)], arguments=(*step.arguments, index))


def _calls(
    steps: Sequence[LayerKernel], places: Mapping[ir.Tensor, ir.Load], middles: Middles
) -> ir.Body:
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
    memory = _bytes("arena", size)
    everywhere = {**places, **{tensor: memory[offset] for tensor, offset in offsets.items()}}
    return (*[ir.Alloc(memory)] * bool(lives), *(_call(step, everywhere) for step in steps))


def _call(step: LayerKernel, places: Mapping[ir.Tensor, ir.Load]) -> ir.Invoke:
    written = step.written
    arguments = (places[each] if isinstance(each, ir.Tensor) else each for each in step.arguments)
    accesses = ("rw" if a in written else "r" * isinstance(a, ir.Tensor) for a in step.arguments)
    return ir.Invoke(step.kernel.name, tuple(arguments), tuple(accesses), kernel=step.kernel)
