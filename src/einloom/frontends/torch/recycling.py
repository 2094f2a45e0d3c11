"""Gives a kernel's large results the memory of earlier ones that PyTorch has let go of.

A training step frees all its activations at once. The allocator then returns them to the system,
and the next step would take a page fault for every 4 KB.
"""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from einloom.storage.layout import Array
from einloom.storage.torch_arrays import as_tensor

# The allocator keeps smaller arrays itself.
_FEWEST_BYTES = 128 << 10
_MOST_BYTES_KEPT = 64 << 20


class ResultLayout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    strides: tuple[int, ...]

    @staticmethod
    def of(array: Array) -> "ResultLayout":
        return ResultLayout(array.shape, array.dtype, array.strides)


_Loan = weakref.ref[torch.UntypedStorage]
_lent: dict[_Loan, tuple[ResultLayout, Array]] = {}
# Oldest first, by identity. A finaliser may add to it between any two statements.
_spare: dict[int, tuple[ResultLayout, Array]] = {}
_spare_bytes = 0


def arrays_for(layouts: Sequence[ResultLayout]) -> list[Array] | None:
    """One for each of these gapless layouts, or None unless some of them are spare."""
    known: dict[ResultLayout, list[int]] = {}
    for key, (layout, _) in _spare.copy().items() if layouts else ():
        known.setdefault(layout, []).append(key)
    if known.keys().isdisjoint(layouts):
        return None
    found = [_taken(keys.pop()) if (keys := known.get(each)) else None for each in layouts]
    return [
        np.ndarray(layout.shape, layout.dtype, strides=layout.strides) if array is None else array
        for array, layout in zip(found, layouts, strict=True)
    ]


def lent(array: Array, layout: ResultLayout) -> torch.Tensor:
    """A tensor on memory that nothing else refers to, which is spare once its storage has gone."""
    tensor: torch.Tensor = as_tensor(array)
    if _FEWEST_BYTES <= array.nbytes <= _MOST_BYTES_KEPT // 4:
        _lent[weakref.ref(tensor.untyped_storage(), _keep)] = layout, array
    return tensor


def _taken(key: int) -> Array | None:
    global _spare_bytes
    if (spare := _spare.pop(key, None)) is None:
        return None
    _spare_bytes -= spare[1].nbytes
    return spare[1]


def _keep(loan: _Loan) -> None:
    global _spare_bytes
    _, array = spare = _lent.pop(loan)
    _spare[id(array)] = spare
    _spare_bytes += array.nbytes
    while _spare_bytes > _MOST_BYTES_KEPT and (keys := list(_spare)):
        _taken(keys[0])
