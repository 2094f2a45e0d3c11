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

# Oldest first, by identity. A finaliser may add to it between any two statements.
_spare: dict[int, Array] = {}


class ResultLayout(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[np.generic]
    strides: tuple[int, ...]

    @staticmethod
    def of(array: Array) -> "ResultLayout":
        return ResultLayout(array.shape, array.dtype, array.strides)


def arrays_for(layouts: Sequence[ResultLayout]) -> list[Array] | None:
    """One for each of these gapless layouts, or None unless some of them are spare."""
    if not (layouts and _spare):
        return None
    known: dict[ResultLayout, list[int]] = {}
    for key, array in _spare.copy().items():
        known.setdefault(ResultLayout.of(array), []).append(key)
    found = [_spare.pop(keys.pop(), None) if (keys := known.get(x)) else None for x in layouts]
    if all(array is None for array in found):
        return None
    return [
        np.ndarray(layout.shape, layout.dtype, strides=layout.strides) if array is None else array
        for array, layout in zip(found, layouts, strict=True)
    ]


def lent(array: Array) -> torch.Tensor:
    """A tensor on memory that nothing else refers to, which is spare once its storage has gone."""
    tensor: torch.Tensor = as_tensor(array)
    if _FEWEST_BYTES <= array.nbytes <= _MOST_BYTES_KEPT // 4:
        weakref.finalize(tensor.untyped_storage(), _keep, array).atexit = False
    return tensor


def _keep(array: Array) -> None:
    _spare[id(array)] = array
    held = _spare.copy()
    excess = sum(each.nbytes for each in held.values()) - _MOST_BYTES_KEPT
    for key, oldest in held.items():
        if excess <= 0:
            return
        excess -= oldest.nbytes
        _spare.pop(key, None)
