"""Stand-ins on the host for a device's arrays, for a tracer that takes only NumPy's and SciPy's.

A shadow has an array's type, shape and strides. It holds zeros, in pages that are never touched.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from einloom import ir, platforms, storage
from einloom.backends.cuda.runtime.arrays import DeviceArray, DeviceSparse, reach
from einloom.backends.cuda.runtime.function import OnDevice, as_scipy
from einloom.backends.cuda.runtime.libraries import ArrayLibrary, borrowed
from einloom.calling.overlap import arrays_of
from einloom.storage.foreign import gpu_of
from einloom.storage.layout import Array

_LEAST_BITS = 30


@lru_cache(maxsize=4)
def _zeros(bits: int) -> Array:
    return np.frombuffer(platforms.zeroed_pages(1 << bits, mostly_unused=True), np.uint8)


class DeviceResult:
    """A dense result. Where Python's own number is wanted, it is fetched."""

    def __init__(self, library: ArrayLibrary, array: DeviceArray) -> None:
        self.library, self.array = library, array

    def item(self) -> Any:
        with self.library.stream.device.entered():
            return self.library.downloaded(self.array).item()

    __index__ = __int__ = __float__ = __complex__ = __bool__ = item

    def __getitem__(self, _: object) -> "DeviceResult":
        return self


class Shadows:
    """Those of one call."""

    def __init__(self, library: ArrayLibrary) -> None:
        self.library = library
        self._shadows: dict[int, object] = {}  # by the id of the library's array
        self._originals: dict[int, tuple[object, OnDevice]] = {}  # by the id of the shadow
        self._made: dict[int, tuple[Array, DeviceSparse]] = {}  # by the address of their values
        self._memory: list[Array] = []

    def of(self, x: object, name: str) -> object:
        """Anything that isn't on a GPU stays as it is."""
        if (number := gpu_of(x)) is None:
            return x
        if number != (own := self.library.stream.device.number):
            raise ir.ArgumentError(f"the arguments are on GPU {own}, but {name} is on GPU {number}")
        if id(x) not in self._shadows:
            array = borrowed(x, name)
            if isinstance(array, DeviceArray):
                shadow = self._dense(array)
            else:
                is_matrix = type(x).__name__.endswith("_matrix")
                shadow = as_scipy(array, list(map(self._dense, array.arrays)), is_matrix)
            self._shadows[id(x)], self._originals[id(shadow)] = shadow, (x, array)
        return self._shadows[id(x)]

    def _dense(self, array: DeviceArray) -> Array:
        (low, count), size = reach(array.shape, array.strides), array.dtype.size
        self._memory.append(memory := _zeros(max((count * size).bit_length(), _LEAST_BITS)))
        strides = [step * size for step in array.strides] if count else None
        return np.ndarray(array.shape, array.dtype.numpy, memory, -low * size, strides)

    def original(self, shadow: object) -> object:
        return self._originals.get(id(shadow), (shadow,))[0]

    def parameter(self, value: object) -> object:
        """What a kernel is to get for it."""
        if id(value) in self._originals:
            return self._originals[id(value)][1]
        if any(np.may_share_memory(a, b) for a in arrays_of(value) for b in self._memory):
            raise ir.TraceError("this function reads the storage of a sparse array on a GPU")
        return value

    def result(self, made: OnDevice) -> DeviceResult | storage.SparseTensor:
        if isinstance(made, DeviceArray):
            return DeviceResult(self.library, made)
        arrays = [np.broadcast_to(np.zeros((), x.dtype.numpy), x.shape) for x in made.arrays]
        self._made[arrays[-1].ctypes.data] = arrays[-1], made
        return storage.SparseTensor.from_arrays(made.shape, made.format, arrays)

    def returned(self, value: Any) -> object:
        """As the caller's library has it."""
        if isinstance(value, DeviceResult):
            return self.library.native(value.array)
        if storage.is_sparse(value) and id(value) not in self._originals:
            values = value.values if type(value) is storage.SparseTensor else value.data
            if values.ctypes.data in self._made:
                return self.library.native(self._made[values.ctypes.data][1])
        return self.original(value)
