"""A function whose sizes are left to each call, for a caller that can't have it traced again."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.analysis.conditions import equal_sizes
from einloom.frontends.numpy import einsum
from einloom.frontends.numpy.jitted import Jitted
from einloom.frontends.numpy.program import argument_name
from einloom.frontends.numpy.trace import History, Source
from einloom.ops.values import Shape

Shapes = dict[Source, Shape]


def traced_for_any_size(function: Jitted, args: tuple[Any, ...]) -> ir.Module:
    history = History(standalone=True, free_shapes=free_shapes(function, args))
    return ir.as_module(function._program(args, {}, history).func)


def free_shapes(function: Jitted, args: tuple[Any, ...]) -> Shapes:
    """A size for each axis of the arrays, shared by those that the function needs to agree.

    The arguments' own sizes guide the plan, and one that is 1 stays so, as it may be broadcast.
    """
    sizes: dict[str, ir.Var] = {}
    shapes = {
        source: tuple(
            ir.as_index(1)
            if size == 1
            else sizes.setdefault(label, ir.Var(label, low=0, hint=max(size, 1)))
            for label, size in zip(labels, array.shape, strict=True)
        )
        for source, array, labels in _labelled(function.__wrapped__, args)
    }
    traced = function._program(args, {}, History(standalone=True, free_shapes=shapes)).func
    same = equal_sizes(traced.requires, list(sizes.values()))
    return {source: tuple(same.get(n, n) for n in shape) for source, shape in shapes.items()}


def fit(shapes: Mapping[Source, Shape], args: tuple[Any, ...]) -> bool:
    """Whether the arrays of another call have such shapes."""
    given = {source: array.shape for source, _, array in _arrays(args)}
    if {x: len(shape) for x, shape in given.items()} != {x: len(s) for x, s in shapes.items()}:
        return False
    pairs = {pair for x, shape in shapes.items() for pair in zip(shape, given[x], strict=True)}
    is_steady = len(pairs) == len(dict(pairs))
    return is_steady and all(ir.constant(extent) in (None, size) for extent, size in pairs)


def _arrays(args: Sequence[Any]) -> Iterator[tuple[Source, int, Any]]:
    """Each with the place of the argument that it is, or is in."""

    def within(value: Any, source: Source) -> Iterator[tuple[Source, Any]]:
        if isinstance(value, np.ndarray) or storage.is_sparse(value):
            yield source, value
        elif isinstance(value, tuple | list | dict):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from within(item, f"{source}[{key!r}]")

    return ((x, n, array) for n, arg in enumerate(args) for x, array in within(arg, f"a{n}"))


def _labelled(function: object, args: Sequence[Any]) -> Iterator[tuple[Source, Any, list[str]]]:
    """Each array with names for its axes: an einsum's subscripts, or else new ones."""
    is_einsum = isinstance(function, partial) and function.func is einsum
    spec = function.args[0] if isinstance(function, partial) and is_einsum else ""
    terms, names = spec.partition("->")[0].replace(" ", "").split(","), ir.Names()
    for source, place, array in _arrays(args):
        rank = len(array.shape)
        if is_einsum and len(terms) == len(args):
            before, _, after = terms[place].partition("...")
            batch = range(rank - len(before) - len(after), 0, -1)
            labels = [*before, *[f"batch{number}" for number in batch], *after]
            if len(labels) == rank:
                yield source, array, labels
                continue
        name = argument_name(function, place)
        yield source, array, [names.fresh(f"{name}_{axis}") for axis in range(rank)]
