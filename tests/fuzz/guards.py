"""Copies of arguments in memory where a stray access faults, or leaves a mark."""

import copy
import ctypes
import mmap

import numpy as np
import scipy.sparse as sp
from numpy.lib.array_utils import byte_bounds

import einloom as el
from einloom import storage

_PAGE, _MARK = mmap.PAGESIZE, 0xFB
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _extent(array):
    """How many bytes the array spans, and how far into them its first element lies."""
    low, high = byte_bounds(array)
    return (high - low, array.ctypes.data - low) if array.size else (0, 0)


def _laid_in(memory, start, array):
    strides = array.strides if array.size else None
    twin = np.ndarray(array.shape, array.dtype, memory, start + _extent(array)[1], strides)
    twin[...] = array
    return twin


def twin_of(value):
    """A copy with the same strides."""
    if not isinstance(value, np.ndarray):
        return value.copy() if sp.issparse(value) else value
    twin = _laid_in(np.empty(_extent(value)[0], "u1"), 0, value)
    twin.flags.writeable = value.flags.writeable
    return twin


class Guards:
    """Each array gets pages of its own between two forbidden ones, and touches one of those."""

    def __init__(self, at_end):
        self.at_end, self.placed = at_end, []

    def __call__(self, value):
        if isinstance(value, np.ndarray):
            return self._array(value, may_change=value.flags.writeable)
        if isinstance(value, el.SparseTensor):
            arrays = map(self._array, storage.view(value).arrays)
            return el.SparseTensor.from_arrays(value.shape, value.format, list(arrays))
        if not sp.issparse(value) or value.format not in ("csr", "csc", "bsr", "coo"):
            return value
        twin = copy.copy(value)
        twin.data = self._array(value.data)
        if value.format == "coo":
            twin.coords = tuple(map(self._array, value.coords))
        else:
            twin.indices, twin.indptr = self._array(value.indices), self._array(value.indptr)
        return twin

    def _array(self, array, may_change=False):
        size = _extent(array)[0]
        room = -(-size // _PAGE) * _PAGE
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE, mmap.MAP_PRIVATE), "u1")
        for forbidden in (0, _PAGE + room):
            assert _mprotect(pages.ctypes.data + forbidden, _PAGE, 0) == 0
        memory = pages[_PAGE : _PAGE + room]
        memory[:] = _MARK
        twin = _laid_in(memory, room - size if self.at_end else 0, array)
        twin.flags.writeable = array.flags.writeable
        self.placed.append((memory, memory.copy(), twin, array if may_change else None))
        return twin

    def assert_untouched(self):
        """Only the elements of dense arrays may have changed. This puts those back."""
        for memory, before, twin, original in self.placed:
            if original is not None:
                twin[...] = original
            assert np.array_equal(memory, before), "memory that is not the kernel's was written"


# Stands in for the allocator of a kernel's temporaries. A block ends at a forbidden page, but for
# its alignment, and starts out as NaNs. The first of its pages records how many bytes were mapped.
_ALLOCATOR = f"""
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @mprotect(ptr, i64, i32)
declare i32 @munmap(ptr, i64)

define internal ptr @guarded_alloc(i64 %bytes) noinline {{
  %padded = add i64 %bytes, 63
  %size = and i64 %padded, -64
  %rounded = add i64 %size, {_PAGE - 1 + _PAGE}
  %room = and i64 %rounded, -{_PAGE}
  %mapped = add i64 %room, {_PAGE}
  %base = call ptr @mmap(ptr null, i64 %mapped, i32 {mmap.PROT_READ | mmap.PROT_WRITE},
                         i32 {mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS}, i32 -1, i64 0)
  %failed = icmp eq ptr %base, inttoptr (i64 -1 to ptr)
  br i1 %failed, label %refuse, label %grant
grant:
  store i64 %mapped, ptr %base
  %guard = getelementptr i8, ptr %base, i64 %room
  call i32 @mprotect(ptr %guard, i64 {_PAGE}, i32 0)
  %back = sub i64 0, %size
  %block = getelementptr i8, ptr %guard, i64 %back
  call void @llvm.memset.p0.i64(ptr %block, i8 -1, i64 %size, i1 false)
  ret ptr %block
refuse:
  ret ptr null
}}

define internal void @guarded_free(ptr %block) noinline {{
  %absent = icmp eq ptr %block, null
  br i1 %absent, label %exit, label %unmap
unmap:
  %page = call ptr @llvm.ptrmask.p0.i64(ptr %block, i64 -{_PAGE})
  %base = getelementptr i8, ptr %page, i64 -{_PAGE}
  %mapped = load i64, ptr %base
  call i32 @munmap(ptr %base, i64 %mapped)
  br label %exit
exit:
  ret void
}}
"""


def with_guarded_temporaries(text):
    """A kernel's LLVM text, changed to take its temporaries from the allocator above."""
    if "declare ptr @einloom_alloc" not in text or "@kernel." not in text:
        return text
    for call in ("call ptr @{}_alloc(", "call void @{}_free("):
        text = text.replace(call.format("einloom"), call.format("guarded"))
    return text + _ALLOCATOR
