"""Turns an object into a function that Python can call."""

import struct
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from einloom.backends.cpu.codegen import abi
from einloom.backends.cpu.runtime import loader, support

# %Signature and %Slot of `binding.ll`.
_HEADER, _SLOT = struct.Struct("PPqqq?0q"), struct.Struct("Pqqq???PP?0q")
_PYTHON_TYPES = {"bool": bool, "int": int, "uint": int, "float": float, "complex": complex}


def load(code: bytes, externals: Mapping[str, int]) -> loader.Library:
    """Links a kernel's object."""
    shared = support.library()
    imports = {name: shared[name] for name in support.FOR_KERNELS}
    return loader.load(code, (abi.EXPECT, abi.LAUNCH), {**imports, **externals})


def entry(
    library: loader.Library,
    signature: abi.SlotTable,
    fail: Callable[[int], NoReturn],
    owner: object,
) -> Callable[..., Any]:
    """A built-in function that checks its arguments and runs the kernel.

    It returns NotImplemented if they don't fit, and calls `fail` with a status other than 0. It
    keeps `library` and `owner` alive.
    """
    slots = (*signature.params, *signature.results)
    table = _HEADER.pack(
        library[abi.EXPECT],
        library[abi.LAUNCH],
        len(signature.params),
        len(slots),
        signature.words,
        signature.brief,
    )
    state = (table + b"".join(map(_packed, slots)), fail, library, owner)
    return support.bound_entry(state)


def _packed(slot: abi.Slot) -> bytes:
    dtype = slot.dtype.numpy  # kept for good, so the slot can hold its address
    rank = -1 if slot.rank is None else slot.rank
    flags = (slot.written, slot.late, slot.optional)
    types = (_PYTHON_TYPES[slot.dtype.kind], dtype.type)
    fields = (id(dtype), dtype.itemsize, rank, slot.place, *flags, *map(id, types), slot.aligned)
    return _SLOT.pack(*fields)
