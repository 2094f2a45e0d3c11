"""Turns arrays and numbers into parameters, and decides how far a kernel is specialised to them."""

import math
import re
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.analysis import estimate
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.guesses import typical
from einloom.frontends.numpy.trace import Allocation, Source, Tracer, refusal
from einloom.frontends.numpy.traced_numbers import PYTHON_TYPES, TracedNumber
from einloom.ir import limits
from einloom.ops.runs import TYPICAL_SIZE
from einloom.ops.values import Shape, Value
from einloom.storage.scipy_arrays import format_name, is_legacy_class
from einloom.storage.torch_arrays import is_tensor

# A symbolic size stays within one class, so a schedule for small arrays never meets a huge one.
_SIZE_CLASSES = (2, 16, 128, 1024, 1 << 31, 1 << 63)
_FEW_ENTRIES = 256  # sparse arrays with fewer than this all share a plan
_SPARSE_GROWTH = 16  # how far past its power of four a sparse size may grow in one variant


def is_regular(array: np.ndarray[Any, Any]) -> bool:
    """Whether a kernel can read the array where it lies."""
    odd = any(stride % array.itemsize for stride in array.strides)
    return type(array) is np.ndarray and array.flags.aligned and array.dtype.isnative and not odd


def regular_copy(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def changes_meaning(array: object, strict: bool = True) -> bool:
    """Whether this is a subclass of ndarray with arithmetic of its own, such as a masked array.

    Where Python can run instead, it is enough that NumPy's results would keep the class.
    """
    if not strict:
        return type(array) not in (np.ndarray, np.memmap)
    hooks = ("__mul__", "__array_ufunc__")
    return any(getattr(type(array), hook) is not getattr(np.ndarray, hook) for hook in hooks)


def obstacle(array: np.ndarray[Any, Any], name: str, strict: bool = True) -> str | None:
    """Why this array can't be a parameter."""
    if changes_meaning(array, strict):
        kind = "a masked array" if hasattr(array, "mask") else f"a {type(array).__name__}"
        return f"{name} is {kind}, which can't be compiled; pass a plain np.ndarray"
    if array.dtype.name not in ir.ALL_DTYPES:
        return f"{name} is an array of {array.dtype}; use one of {', '.join(ir.ALL_DTYPES)}"
    return None


def dense_parameter(trace: Tracer, array: np.ndarray[Any, Any], source: Source, name: str) -> Array:
    if reason := obstacle(array, name):
        raise refusal(reason)
    limits.RANK.check(array.ndim, name)
    limits.ARGUMENTS.check(len(trace.params) + 1, "this call")
    shape = _shape(trace, source, array.shape, array.dtype.name)
    strides = _strides(trace, array, shape, name) if is_regular(array) else None
    tensor = ir.Tensor(_identifier(name), ir.dtype(array.dtype), shape, strides=strides)
    trace.swapped += 0 if array.dtype.isnative else array.size
    buffer = _enter(trace, tensor, source)
    buffer.strides = tensor.steps if is_regular(array) else None
    repeats = any(
        step == 0 for step, size in zip(array.strides, array.shape, strict=True) if size > 1
    )
    return Array(buffer, shape, read_only=not array.flags.writeable or (repeats and array.size > 0))


def sparse_parameter(trace: Tracer, array: Any, source: Source, name: str) -> Array:
    seen = storage.view(array)
    trace.history.sparse_classes.add(type(array))
    trace.guard(f"type({source}) is {trace.constant(type(array))}")
    shape = _shape(trace, source, seen.shape, (seen.dtype, seen.format))
    for size, extent in zip(shape, seen.shape, strict=True):
        # Whether a dense workspace is affordable depends on more than the size class.
        if isinstance(size, ir.Var) and source not in trace.history.free_shapes:
            trace.holds(ir.less(size, min(_SPARSE_GROWTH * _density_class(extent)[1], 1 << 62)))
    level_sizes = _level_sizes(seen, shape)
    _guard_density(trace, array, seen, source)
    tensor = ir.Tensor(
        _identifier(name), seen.dtype, shape, seen.format, None, None, seen.trusted, level_sizes
    )
    buffer = _enter(trace, tensor, source)
    values = array.values if type(array) is storage.SparseTensor else getattr(array, "data", None)
    if not isinstance(values, np.ndarray) or not np.may_share_memory(values, seen.arrays[-1]):
        buffer.frozen = (
            "kernels read a copy of it; pass csr_array(S)" if len(seen.arrays[-1]) else None
        )
    if trace.first_sparse is None:
        trace.first_sparse, trace.sparse_class = source, type(array)
    read_only = not seen.arrays[-1].flags.writeable
    legacy = is_legacy_class(array.__class__)
    return Array(buffer, shape, read_only=read_only, legacy=legacy, kind=format_name(array))


def borrow(
    trace: Tracer, array: Any, source: Source, name: str, argument: bool
) -> tuple[Any, Source]:
    """Another library's array as NumPy's or SciPy's. A guard does the same for each later call."""
    own = f"b{len(trace.lenders)}"
    trace.arguments[own], trace.lenders[own] = storage.borrowed(array, name), source
    trace.guard(f"({own} := {trace.constant(storage.borrowed)}({source})) is not None")
    if is_tensor(array):
        trace.lent_by_torch.add(own)
        trace.returns_tensors |= argument
    return trace.arguments[own], own


def check_countable(trace: Tracer, name: str, shape: Shape) -> None:
    """A sparse array may have more elements than an index can number."""
    count = math.prod(map(trace.example, shape))
    if count >= 1 << 63:
        sizes = trace.shape_text(shape)
        raise ir.LimitError(
            f"{name} can't number the elements of shape {sizes} in 64 bits", trace.location()
        )
    if count * (4 * _SPARSE_GROWTH) ** len(shape) >= 1 << 63:  # a later call might have too many
        for size in shape:
            trace.pin(size)


def number_parameter(trace: Tracer, number: Any, source: Source, name: str) -> TracedNumber | Array:
    """A Python number or a NumPy scalar, whose value is left to each call."""
    trace.guard(f"type({source}) is {trace.constant(type(number))}")
    weak = type(number) in PYTHON_TYPES
    dtype = PYTHON_TYPES[type(number)] if weak else ir.dtype(number.dtype)

    if not weak and type(number) is not dtype.numpy.type:  # a kernel's entry takes no subclass
        source = f"{trace.constant(dtype.numpy.type)}({source})"

    def variable(suffix: str, example: Any) -> ir.Var:
        hint = TYPICAL_SIZE if dtype is ir.INDEX else None  # it may count the steps of a loop
        var = trace.variable(ir.Var(_identifier(name + suffix), dtype.real, hint=hint), example)
        trace.params[var] = source + suffix
        return var

    if dtype.kind == "complex":
        expr = ir.prim("complex", variable(".real", number.real), variable(".imag", number.imag))
    else:
        expr = variable("", number)
    return TracedNumber(expr) if weak else Array.of(Value.filled(expr))


def number_as_size(trace: Tracer, number: ir.Var) -> ir.Expr:
    source, value = trace.params.get(number), trace.example(number)
    if source is None or number.dtype is not ir.INDEX or value < 0:
        return ir.const(trace.pin(number), number.dtype)
    is_new = value not in trace.sizes
    (size,) = symbolic_shape(trace, (value,), source)
    if isinstance(size, ir.Var) and is_new:
        trace.params[size] = trace.size_sources[size] = source
    trace.holds(ir.equal(number, size))
    return size


def _enter(trace: Tracer, tensor: ir.Tensor, source: Source) -> Allocation:
    trace.params[tensor] = source
    trace.buffers.append(Allocation(Value.of(tensor), tensor))
    return trace.buffers[-1]


def _identifier(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_") or "x"


def _shape(trace: Tracer, source: Source, sizes: tuple[int, ...], kind: object) -> Shape:
    if (shape := trace.history.free_shapes.get(source)) is None:
        shape = symbolic_shape(trace, sizes, (source, kind))
        for axis, extent in enumerate(shape):
            if isinstance(extent, ir.Var):
                trace.size_sources.setdefault(extent, f"{source}.shape[{axis}]")
        return shape
    return tuple(
        trace.variable(extent, size) if isinstance(extent, ir.Var) else extent
        for extent, size in zip(shape, sizes, strict=True)
    )


def symbolic_shape(trace: Tracer, sizes: tuple[int, ...], key: object) -> Shape:
    """Sizes are static until they change. Broadcasting needs 0 and 1 to stay so."""
    varies = [trace.history.varies((key, len(sizes), a), size) for a, size in enumerate(sizes)]
    return tuple(
        _symbolic_size(trace, size) if changes and size > 1 else ir.as_index(size)
        for size, changes in zip(sizes, varies, strict=True)
    )


def _symbolic_size(trace: Tracer, size: int) -> ir.Var:
    if size not in trace.sizes:
        low = max(edge for edge in _SIZE_CLASSES if edge <= size)
        stop = min(edge for edge in _SIZE_CLASSES if edge > size)
        hint = stop // 2 if size < 1024 else 2 * _density_class(size)[0]
        hint = typical(size) if trace.history.close_hints else hint
        high = stop - 1 if stop < 1 << 63 else None
        var = ir.Var(f"n{len(trace.sizes)}", low=low, high=high, hint=hint)
        trace.sizes[size] = trace.variable(var, size)
    return trace.sizes[size]


def _strides(trace: Tracer, array: np.ndarray[Any, Any], shape: Shape, name: str) -> Shape | None:
    """None for C order, then any contiguous order, then symbolic but for steps of 0 and 1."""
    if array.flags.c_contiguous:
        return None
    steps = [stride // array.itemsize for stride in array.strides]
    order = sorted(range(array.ndim), key=lambda axis: -abs(steps[axis]))
    packed = ir.packed_strides(shape, order)
    if array.transpose(order).flags.c_contiguous:
        return packed

    def stride(axis: int) -> ir.Expr:
        if array.shape[axis] == 1 or steps[axis] in (0, 1):
            return ir.as_index(steps[axis] if array.shape[axis] > 1 else 0)
        var = ir.Var(_identifier(f"{name} step{axis}"), hint=2 * int(estimate(packed[axis])))
        return trace.variable(var, steps[axis])

    return tuple(map(stride, range(array.ndim)))


def _density_class(count: int) -> tuple[int, int]:
    """The powers of four on either side of a count."""
    if count < _FEW_ENTRIES:
        return 0, _FEW_ENTRIES
    low = 1 << (count.bit_length() - 1 & ~1)
    return low, 4 * low


def _level_sizes(seen: storage.SparseView, shape: Shape) -> tuple[int, ...]:
    sizes = [1]
    for level, count in zip(seen.format.tree, seen.level_sizes, strict=True):
        extent = level.block if level.interior else estimate(shape[level.axis]) // level.block
        full = int(sizes[-1] * extent)
        typical = _density_class(count)[1] // 2
        sizes.append(full if level.is_full else min(typical, full) if level.unique else typical)
    return tuple(sizes[1:])


def _guard_density(trace: Tracer, array: Any, seen: storage.SparseView, source: Source) -> None:
    if type(array) is storage.SparseTensor:
        arrays = f"{trace.constant(storage.view)}({source}).arrays"
        searched = [level.coordinates for level in seen.levels() if level.positions is not None]
        counts = {
            f"len({arrays}[{place}])": len(each)
            for place, each in enumerate(seen.arrays)
            if any(each is coordinates for coordinates in searched)
        }
    elif seen.trusted:
        counts = {f"{source}.nnz": array.nnz}
    else:
        counts = {f"len({source}.data)": len(array.data)}
    for text, count in counts.items():
        low, stop = _density_class(count)
        trace.guard(f"{low} <= {text} < {stop}")
