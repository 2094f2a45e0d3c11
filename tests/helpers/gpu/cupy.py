"""As much of CuPy as einloom uses, over the mock driver's memory."""

import ctypes
import sys
import weakref
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.lib.array_utils import byte_bounds

STREAM = 0x57


class Pointer:
    def __init__(self, ptr, device, base=None):
        self.ptr, self.device, self.base = ptr, device, base

    def __add__(self, offset):
        return Pointer(self.ptr + offset, self.device, self)


class ndarray:
    __module__ = "cupy"

    def __init__(self, shape, dtype, memptr, strides):
        self.shape, self.dtype, self.data, self.strides = shape, np.dtype(dtype), memptr, strides
        self.itemsize, self.device = self.dtype.itemsize, SimpleNamespace(id=memptr.device)

    def __dlpack__(self):
        raise BufferError("it is on a GPU")

    def __dlpack_device__(self):
        return 2, self.device.id

    def __deepcopy__(self, memo):
        return sys.modules["cupy"].asarray(self.get())

    def seen(self):
        """The memory itself, which only a mock can show."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        moves = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        low, size = sum(move for move in moves if move < 0), sum(map(abs, moves)) + self.itemsize
        memory = (ctypes.c_char * size).from_address(self.data.ptr + low)
        return np.ndarray(self.shape, self.dtype, memory, -low, self.strides)

    def get(self):
        return self.seen().copy()


class _Sparse:
    def __init__(self, parts, shape):
        self.data, self.parts, self.shape = parts[0], parts, shape
        self.format = type(self).__name__[:3]
        if self.format == "coo":
            self.row, self.col = parts[1]
        else:
            self.indices, self.indptr = parts[1:]

    def tocsr(self):
        raise NotImplementedError

    def get(self):
        values, *rest = self.parts
        rest = (
            [tuple(x.get() for x in rest[0])] if self.format == "coo" else [x.get() for x in rest]
        )
        return getattr(sp, f"{self.format}_array")((values.get(), *rest), shape=self.shape)


class MockCupy:
    ndarray = ndarray

    def __init__(self, driver):
        self.cuda, self.driver, self.device, self.allocations = self, driver, 0, 0
        names = ("csr_matrix", "csc_matrix", "coo_matrix")
        classes = {name: type(name, (_Sparse,), {"__module__": "cupyx.scipy"}) for name in names}
        self.sparse = SimpleNamespace(**classes)

    @contextmanager
    def Device(self, number):
        before, self.device = self.device, number
        try:
            yield
        finally:
            self.device = before

    def get_current_stream(self):
        return SimpleNamespace(ptr=STREAM + self.device)

    def alloc(self, size):
        self.allocations += 1
        memory = Pointer(self.driver.allocate(size), self.device)
        weakref.finalize(memory, self.driver.free, memory.ptr).atexit = False
        return memory

    def asarray(self, x):
        """With the same strides, and as far from a multiple of 16 bytes."""
        if sp.issparse(x):
            parts = (
                (x.data, x.coords[0], x.coords[1])
                if x.format == "coo"
                else (x.data, x.indices, x.indptr)
            )
            values, *rest = map(self.asarray, parts)
            rest = [tuple(rest)] if x.format == "coo" else rest
            return getattr(self.sparse, f"{x.format}_matrix")((values, *rest), x.shape)
        if not isinstance(x, np.ndarray):
            return x
        low, high = byte_bounds(x) if x.size else (x.ctypes.data,) * 2
        start = self.alloc(low % 16 + max(high - low, 1)) + (low % 16 + x.ctypes.data - low)
        array = ndarray(x.shape, x.dtype, start, x.strides)
        array.seen()[...] = x
        return array


@contextmanager
def installed(driver):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "cupy", cupy := MockCupy(driver))
        patch.setitem(sys.modules, "cupyx.scipy.sparse", cupy.sparse)
        yield cupy
