"""Which of a call's arguments share memory."""

from collections.abc import Sequence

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
