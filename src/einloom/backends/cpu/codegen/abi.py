"""How a flat function's kernel is called.

    define i32 @symbol(ptr %host, <arguments>)

Tensors are pointers to their first element, and scalars are passed by value. The status is 0 for
success, k for the kernel's k-th failure, and OUT_OF_MEMORY. The first field of `*host` is
`ptr allocate(ptr host, i64 result_index, i64 count)`, which makes each result that the body Allocs.
"""

from typing import NamedTuple

from einloom.ir import BFLOAT16, DType, Func, Tensor, Var, allocated_tensors

OUT_OF_MEMORY = -1
INTERRUPTED = -2  # only from a kernel that polls; a signal's handler has raised an exception

_FLOAT_TYPES = {16: "half", 32: "float", 64: "double"}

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


class Signature(NamedTuple):
    params: tuple[Slot, ...]
    results: tuple[Slot, ...]
    words: int
    brief: bool  # the kernel is certain to be over so soon that releasing the GIL wouldn't pay


def value_type(dtype: DType) -> str:
    """The LLVM type of a real scalar in a register or an argument."""
    if dtype.kind == "float" and dtype is not BFLOAT16:  # which is held as its bits
        return _FLOAT_TYPES[dtype.bits]
    return "i1" if dtype.kind == "bool" else f"i{dtype.bits}"


def argument_type(argument: Tensor | Var) -> str:
    return "ptr" if isinstance(argument, Tensor) else value_type(argument.dtype)


def late_results(func: Func) -> list[Tensor]:
    """The results whose size only the kernel can work out."""
    allocated = allocated_tensors(func.loops)
    return [result for result in func.results if result in allocated]


def variables(func: Func) -> list[Var]:
    """Each scalar parameter, and then each size or stride that a tensor argument binds."""
    scalars = [param for param in func.params if isinstance(param, Var)]
    entries = [entry for each in _tensors(func) for entry in (*each.shape, *(each.strides or ()))]
    return list(dict.fromkeys(scalars + [entry for entry in entries if isinstance(entry, Var)]))


def arguments(func: Func) -> list[Tensor | Var]:
    """What the kernel takes after `%host`."""
    return [*_tensors(func), *variables(func)]


def _tensors(func: Func) -> list[Tensor]:
    late = late_results(func)
    return [t for t in (*func.params, *func.results) if isinstance(t, Tensor) and t not in late]
