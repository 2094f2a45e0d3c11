"""Arguments on their way to a worker, and whether two calls gave the same results."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from einloom import ir, storage
from einloom.calling.binding import CACHE_LINE, strided_array
from einloom.calling.overlap import arrays_of
from einloom.storage.entries import Entries
from einloom.storage.layout import Array
from einloom.storage.packing import pack
from einloom.storage.tensor import entries_of


class Portable(NamedTuple):
    """A dense array with its strides and its alignment, which a pickle would lose."""

    values: Array
    strides: tuple[int, ...]
    alignment: int
    writeable: bool

    def restored(self) -> Array:
        array = strided_array(self.values.shape, self.strides, self.values.dtype, self.alignment)
        array[...] = self.values
        array.flags.writeable = self.writeable
        return array


def portable(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    alignment = value.ctypes.data % CACHE_LINE
    return Portable(np.asarray(value), value.strides, alignment, value.flags.writeable)


def restored(value: Any) -> Any:
    return value.restored() if isinstance(value, Portable) else value


def memory_of(args: Sequence[Any]) -> Iterator[Array]:
    """The arrays that a kernel could change."""
    return (array for arg in args for array in arrays_of(arg)[-1:] if array.flags.writeable)


def same_bits(a: Array, b: Array) -> bool:
    if a.itemsize > 8:
        return same_bits(a.real, b.real) and same_bits(a.imag, b.imag)
    bits = f"u{a.itemsize}"
    return bool(np.array_equal(a.view(bits), b.view(bits)))


def is_inexact(array: Array) -> bool:
    return ir.dtype(array.dtype).is_inexact


def jitter(array: Array, seed: int) -> None:
    """Changes the last bits of each value that may have been rounded."""
    if is_inexact(array):
        factors = 1 + 2 * _epsilon(array) * np.random.default_rng(seed).integers(-1, 2, array.shape)
        np.copyto(array, array * factors, "unsafe", where=array != np.rint(array))


def _epsilon(array: Array) -> float:
    return 2.0**-7 if array.dtype.name == "bfloat16" else float(np.finfo(array.dtype).eps)


class Difference(NamedTuple):
    """Between two results, beyond what the order of a short sum explains."""

    values: int = 0  # how many differ
    largest: float = 0.0  # infinite if only one of the values is finite
    example: str = ""


def difference(got: Any, want: Any, exact: bool) -> Difference:
    if storage.is_sparse(got) != storage.is_sparse(want) or got.shape != want.shape:
        return Difference(1, math.nan, f"a result of shape {got.shape} is of another kind")
    if storage.is_sparse(got):
        got, want = _aligned(got, want)
    if got.dtype != want.dtype:
        return Difference(1, math.nan, f"a result is {got.dtype}, not {want.dtype}")
    unequal = got != want
    if not unequal.any():
        return Difference()
    wide = np.complex128 if want.dtype.kind == "c" else np.float64
    ours, theirs = got[unequal], want[unequal]
    errors, allowed = np.abs(ours.astype(wide) - theirs.astype(wide)), np.float64(-1)
    if is_inexact(want):
        errors[np.isnan(errors)] = math.inf
        errors[np.isnan(ours) & np.isnan(theirs)] = -math.inf
        sizes = np.nan_to_num(np.abs(theirs.astype(wide)), posinf=0)
        if not exact:
            allowed = math.sqrt(_epsilon(want)) / 4 * (sizes + sizes.mean())
    if not (beyond := errors > allowed).any():
        return Difference()
    worst = int(np.argmax(np.where(beyond, errors, -1)))
    example = f"{ours[worst]} in place of {theirs[worst]}"
    return Difference(int(beyond.sum()), float(errors[worst]), example)


def _aligned(a: Any, b: Any) -> tuple[Array, Array]:
    """The values of two sparse arrays, at each place where either stores one."""
    first, second = storage.view(a), storage.view(b)
    if first.format == second.format and all(
        map(np.array_equal, first.arrays[:-1], second.arrays[:-1])
    ):
        return first.arrays[-1], second.arrays[-1]
    (shape, at_a, ours), (_, at_b, theirs) = entries_of(a), entries_of(b)
    both = tuple(np.concatenate(axes) for axes in zip(at_a, at_b, strict=True))
    listed = ir.as_format("coo", len(shape))

    def spread(*parts: Array) -> Array:
        return pack(Entries(shape, both, np.concatenate(parts)), listed).arrays[-1]

    return spread(ours, np.zeros_like(theirs, ours.dtype)), spread(
        np.zeros_like(ours, theirs.dtype), theirs
    )
