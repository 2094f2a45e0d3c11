"""Arrays in a device's memory, whichever library owns them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import finalize

import numpy as np

from einloom import ir
from einloom.backends.cuda.runtime.driver import Stream
from einloom.ir.errors import OutOfMemory
from einloom.storage.layout import Array, Shape

_MOST_BYTES = 1 << 56


@dataclass(frozen=True, slots=True, eq=False)
class DeviceArray:
    address: int  # of the first element
    dtype: ir.DType
    shape: Shape
    strides: Shape  # in elements
    owner: object  # keeps the memory

    @property
    def span(self) -> range:
        """The addresses from its lowest byte to its highest."""
        low, count = reach(self.shape, self.strides)
        start = self.address + low * self.dtype.size
        return range(start, start + count * self.dtype.size)


@dataclass(frozen=True, slots=True, eq=False)
class DeviceSparse:
    """As `SparseView` has it. A library's COO lacks the first array, of 0 and the count."""

    shape: Shape
    format: ir.Format
    arrays: tuple[DeviceArray, ...]
    trusted: bool = False


def reach(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The offset of the lowest element, and how many there are from it to the highest."""
    if 0 in shape:
        return 0, 0
    moves = [(size - 1) * step for size, step in zip(shape, strides, strict=True)]
    return sum(move for move in moves if move < 0), sum(map(abs, moves)) + 1


def described(array: Array) -> DeviceArray:
    """The host's array, with the host's address."""
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return DeviceArray(array.ctypes.data, ir.dtype(array.dtype), array.shape, strides, array)


class Allocator(ABC):
    """Memory for the work on one stream. What is dropped is reused only by later work there."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream

    @abstractmethod
    def _allocate(self, count: int, dtype: ir.DType) -> tuple[int, object]:
        """The address of so many elements, and their owner. It may raise any MemoryError."""

    def empty(self, name: str, dtype: ir.DType, shape: Shape, strides: Shape) -> DeviceArray:
        low, count = reach(shape, strides)
        try:
            if count * dtype.size > _MOST_BYTES:
                raise MemoryError
            address, owner = self._allocate(max(count, 1), dtype)
        except MemoryError:
            size = f"{count * dtype.size / 2**30:,.1f} GiB"
            raise OutOfMemory(f"{name} needs {size}, which the GPU doesn't have left") from None
        return DeviceArray(address - low * dtype.size, dtype, shape, strides, owner)

    def uploaded(self, array: Array) -> DeviceArray:
        source = described(array)
        copy = self.empty("an argument", source.dtype, source.shape, source.strides)
        if source.span:
            self.stream.upload(copy.span.start, source.span.start, len(source.span))
        return copy

    def downloaded(self, array: DeviceArray) -> Array:
        memory, size = np.empty(len(array.span), np.uint8), array.dtype.size
        if not array.span:
            return np.empty(array.shape, array.dtype.numpy)
        self.stream.download(memory.ctypes.data, array.span.start, len(memory))
        strides, offset = [step * size for step in array.strides], array.address - array.span.start
        return np.ndarray(array.shape, array.dtype.numpy, memory, offset, strides)


class DriverAllocator(Allocator):
    """For a caller who has only NumPy's arrays."""

    def _allocate(self, count: int, dtype: ir.DType) -> tuple[int, object]:
        address, owner = self.stream.allocate(count * dtype.size), _Owner()
        finalize(owner, self.stream.free, address).atexit = False
        return address, owner


class _Owner:
    pass
