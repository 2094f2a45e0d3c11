"""Which of a call's arguments share memory."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from einloom import ir, storage
from einloom.calling.signature import Signature
from einloom.storage.layout import Array


def arrays_of(arg: object) -> Sequence[Array]:
    """An argument's memory. The values of a sparse one come last."""
    if isinstance(arg, np.ndarray):
        return [arg]
    return storage.view(arg).arrays if arg is not None and storage.is_sparse(arg) else []


def overlapping(args: Sequence[object], own: int, *, exactly: bool = True) -> list[int]:
    """The positions of those that share an element with the values of `args[own]`.

    Without `exactly` it is enough that their spans meet, which is all that compiled code tests.
    """
    meet = np.shares_memory if exactly else np.may_share_memory
    values = arrays_of(args[own])[-1:]
    return [
        other
        for other, arg in enumerate(args)
        if other != own and any(meet(a, b) for a in values for b in arrays_of(arg))
    ]


def check_overlap(signature: Signature, args: Sequence[object]) -> bool:
    """Whether a written argument overlaps another. It is an error if either is restricted."""
    written = [
        at for at, item in enumerate(signature.items[: len(args)]) if item in signature.written
    ]
    pairs = [(own, other) for own in written for other in overlapping(args, own)]
    for pair in pairs:
        if signature.restricted.intersection(pair):
            a, b = (signature.items[at].name for at in pair)
            word = "restrict" if signature.func.fallback else "tir.noalias"
            raise ir.ArgumentError(f"{a} is written and overlaps {b}, which {word} rules out")
    return bool(pairs)


# The same rules for code that tests the addresses itself, as an exported function does.


class Hazard(NamedTuple):
    """Two arrays that must not meet."""

    pair: tuple[ir.Tensor, ir.Tensor]
    copied: ir.Tensor | None  # if they do; with none to copy, the call is refused


def hazards(signature: Signature, tensors: Sequence[ir.Tensor]) -> Iterator[Hazard]:
    """An array that is only read gives way to one that is written."""
    for pair in combinations(tensors, 2):
        read = [tensor for tensor in pair if tensor not in signature.exclusive]
        if len(read) == 2:
            continue
        if not signature.func.noalias:
            yield Hazard(pair, next(iter(read), None))
        elif all(tensor.is_gapless for tensor in pair):  # or else only their spans may meet
            yield Hazard(pair, None)


def pointer_pairs(signature: Signature) -> list[tuple[ir.Tensor, ir.Tensor]]:
    """The pointers of a C function that make it run as written if they meet."""
    free = [
        item
        for at, item in enumerate(signature.func.arguments)
        if isinstance(item, ir.Tensor) and at not in signature.restricted
    ]
    return [pair for pair in combinations(free, 2) if not signature.written.isdisjoint(pair)]


def reach(tensor: ir.Tensor) -> tuple[ir.Expr, ir.Expr]:
    """The offset of the lowest element, and how many there are from it to the highest."""
    if tensor.is_gapless:
        return ir.as_index(0), ir.product(tensor.shape)
    moves = [(size - 1) * step for size, step in zip(tensor.shape, tensor.steps, strict=True)]
    low, high = (ir.total(end(move, 0) for move in moves) for end in (ir.minimum, ir.maximum))
    occupied = ir.all_of(ir.less(0, size) for size in tensor.shape)
    return low, ir.select(occupied, high - low + 1, ir.as_index(0))
