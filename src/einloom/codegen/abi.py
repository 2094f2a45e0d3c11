"""How a flat function's kernel is called.

    define i32 @symbol(ptr %host, <arguments>)

Tensors are pointers to their first element, and scalars are passed by value. The status is 0 for
success, k for the kernel's k-th failure, and OUT_OF_MEMORY. The first field of `*host` is
`ptr allocate(ptr host, i64 result_index, i64 count)`, which makes each result that the body Allocs.
"""

from einloom.ir import Alloc, DType, Func, Tensor, Var, statements

OUT_OF_MEMORY = -1

_FLOAT_TYPES = {16: "half", 32: "float", 64: "double"}


def value_type(dtype: DType) -> str:
    """The LLVM type of a real scalar in a register or an argument."""
    if dtype.kind == "float":
        return _FLOAT_TYPES[dtype.bits]
    return "i1" if dtype.kind == "bool" else f"i{dtype.bits}"


def argument_type(argument: Tensor | Var) -> str:
    return "ptr" if isinstance(argument, Tensor) else value_type(argument.dtype)


def late_results(func: Func) -> list[Tensor]:
    """The results whose size only the kernel can work out."""
    allocated = {stmt.tensor for stmt in statements(func.loops) if isinstance(stmt, Alloc)}
    return [result for result in func.results if result in allocated]


def variables(func: Func) -> list[Var]:
    """Each scalar parameter, and then each size or stride that a tensor parameter binds."""
    scalars = [param for param in func.params if isinstance(param, Var)]
    tensors = [param for param in func.params if isinstance(param, Tensor)]
    entries = [entry for tensor in tensors for entry in (*tensor.shape, *(tensor.strides or ()))]
    return list(dict.fromkeys(scalars + [entry for entry in entries if isinstance(entry, Var)]))


def arguments(func: Func) -> list[Tensor | Var]:
    """What the kernel takes after `%host`."""
    late = late_results(func)
    tensors = [param for param in func.params if isinstance(param, Tensor)]
    return [*tensors, *[result for result in func.results if result not in late], *variables(func)]
