"""How a flat function's kernel is called.

    define i32 @symbol(ptr %host, <the kernel arguments of its signature>)

Tensors are pointers to their first element, and scalars are passed by value. The status is 0 for
success, k for the kernel's k-th failure, and OUT_OF_MEMORY. The first field of `*host` is
`ptr allocate(ptr host, i64 result_index, i64 count)`, which makes each result that the body Allocs.
"""

from typing import NamedTuple

from einloom.ir import DType

INTERRUPTED = -2  # only from a kernel that polls; a signal's handler has raised an exception

# What every object exports to the entry from Python; see `binding.ll`.
EXPECT, LAUNCH = "einloom_expect", "einloom_launch"


class Slot(NamedTuple):
    """A parameter or a result, as the entry sees it."""

    dtype: DType
    rank: int | None  # None for a scalar
    place: int  # among the words of a call
    written: bool
    late: bool  # a result that the kernel allocates
    optional: bool  # a result that is made for the caller who gives no array for it
    aligned: bool = True  # its address must be a multiple of the size of an element
    pointer: bool = False  # as in C, it takes the elements of a contiguous array of any shape


class SlotTable(NamedTuple):
    """A signature, as the entry reads it."""

    params: tuple[Slot, ...]
    results: tuple[Slot, ...]
    words: int
    brief: bool  # the kernel is certain to be over so soon that releasing the GIL wouldn't pay
