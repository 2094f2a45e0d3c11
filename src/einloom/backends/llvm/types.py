"""The LLVM type of each of ours."""

from einloom.ir import BFLOAT16, BOOL, DType, Tensor, Var

_FLOAT_TYPES = {16: "half", 32: "float", 64: "double"}


def value_type(dtype: DType) -> str:
    """The LLVM type of a real scalar in a register or an argument."""
    if dtype.kind == "float" and dtype is not BFLOAT16:  # which is held as its bits
        return _FLOAT_TYPES[dtype.bits]
    return "i1" if dtype.kind == "bool" else f"i{dtype.bits}"


def argument_type(argument: Tensor | Var) -> str:
    return "ptr" if isinstance(argument, Tensor) else value_type(argument.dtype)


def memory_type(dtype: DType) -> str:
    return "i8" if dtype is BOOL else value_type(dtype)
