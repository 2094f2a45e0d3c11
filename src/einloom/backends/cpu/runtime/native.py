"""Turns an object into a function that Python can call."""

import struct
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

from einloom.backends.cpu.codegen import abi
from einloom.backends.cpu.runtime import loader, support

# %Signature and %Slot of `binding.ll`.
_HEADER, _SLOT = struct.Struct("PPqqq?0q"), struct.Struct("Pqqq???PP??0q")
_SHORTCUT, _IDENTITY = struct.Struct("PPPPPqq"), struct.Struct("PPP")  # of `shortcut.ll`
_PYTHON_TYPES = {"bool": bool, "int": int, "uint": int, "float": float, "complex": complex}

# A dict, a key and its value; or None, an argument's place and its type.
Identity = tuple[dict[str, Any] | None, str | int, object]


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
    return support.built_in("einloom_method", state)


def shortcut(
    kernel: Callable[..., Any],
    general: Callable[..., Any],
    errors: type[Exception],
    setting: tuple[ContextVar[Any], list[object]],
    count: int,
    identities: Sequence[Identity],
) -> Callable[..., Any]:
    """`kernel` for `count` arguments, while the identities hold and the variable has the value in
    the list. It is `general` for other calls, and after NotImplemented or one of the `errors`.
    """
    objects = (kernel, general, errors, *setting)
    table = _SHORTCUT.pack(*map(id, objects), count, len(identities))
    for holder, key, due in identities:
        table += _IDENTITY.pack(*((0, key) if holder is None else (id(holder), id(key))), id(due))
    return support.built_in("einloom_shortcut", (table, objects, tuple(identities)))


def _packed(slot: abi.Slot) -> bytes:
    dtype = slot.dtype.numpy  # kept for good, so the slot can hold its address
    rank = -1 if slot.rank is None else slot.rank
    flags = (slot.written, slot.late, slot.optional)
    types = (_PYTHON_TYPES[slot.dtype.kind], dtype.type)
    fields = (id(dtype), dtype.itemsize, rank, slot.place, *flags, *map(id, types))
    return _SLOT.pack(*fields, slot.aligned, slot.pointer)
