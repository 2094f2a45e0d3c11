"""The entry reads objects' fields directly, so they must be where `binding.ll` has them."""

import ctypes
import struct
import sys

import numpy as np

from einloom.backends.cpu.codegen.support import ALIGNED, WRITEABLE
from einloom.ir import Error

# %Array, from the last field of %Object on: type, data, rank, shape, strides, base, dtype, flags.
_ARRAY = struct.Struct("PPiPPPPi")
_NUMPY_ABI = 2


def check(numpy_abi: int) -> None:
    if sys.implementation.name != "cpython" or numpy_abi >> 24 != _NUMPY_ABI or not _as_expected():
        python = f"{sys.implementation.name} {sys.version.split()[0]}"
        raise Error(
            f"einloom can't run on {python} with NumPy {np.__version__}, whose arrays are not laid "
            "out as it expects; install a newer einloom, or an older Python or NumPy"
        )


def _as_expected() -> bool:
    base = np.zeros((3, 5), np.int16)
    view, start = base[1:, ::2], object.__basicsize__ - 8
    view.flags.writeable = False
    if np.ndarray.__basicsize__ < start + _ARRAY.size:
        return False
    for array, flags in (base, ALIGNED | WRITEABLE), (view, ALIGNED):
        fields = _ARRAY.unpack(ctypes.string_at(id(array) + start, _ARRAY.size))
        type, data, rank, shape, strides, _, dtype, own_flags = fields
        found = type, data, rank, dtype, own_flags & (ALIGNED | WRITEABLE)
        if found != (id(np.ndarray), array.ctypes.data, 2, id(array.dtype), flags):
            return False
        # Pointers are followed only once the fields around them have proved right.
        if strides != shape + 16 or _pair(shape) + _pair(strides) != array.shape + array.strides:
            return False
    return True


def _pair(address: int) -> tuple[int, ...]:
    return struct.unpack("qq", ctypes.string_at(address, 16))
