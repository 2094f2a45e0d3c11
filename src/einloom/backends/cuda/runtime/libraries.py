"""CuPy's and PyTorch's arrays as ours and back, over the same memory.

Nothing here imports either: whoever has such an array has done that.
"""

import sys
from abc import abstractmethod
from collections.abc import Iterable
from importlib import import_module
from typing import Any

from einloom import ir
from einloom.backends.cuda.runtime import driver
from einloom.backends.cuda.runtime.arrays import Allocator, DeviceArray, DeviceSparse
from einloom.storage import torch_arrays
from einloom.storage.foreign import about_to_write, gpu_of
from einloom.storage.layout import Shape
from einloom.storage.scipy_arrays import scipy_kind


class ArrayLibrary(Allocator):
    """On one device, and on the stream that is the library's current one there."""

    @abstractmethod
    def _dense(self, array: DeviceArray) -> Any: ...

    @abstractmethod
    def _sparse(self, kind: str, shape: Shape, arrays: tuple[DeviceArray, ...]) -> Any:
        """In the format "csr", "csc" or "coo", from canonical arrays."""

    def native(self, array: DeviceArray | DeviceSparse) -> Any:
        """One over this library's memory, as one of its own."""
        if isinstance(array, DeviceArray):
            return self._dense(array)
        kind = scipy_kind(array.format)
        if kind not in ("csr", "csc", "coo") or (len(array.shape) != 2 and type(self) is CuPy):
            raise ir.ArgumentError(
                f"a sparse result on a GPU must be a matrix in csr, csc or coo, not {array.format}"
            )
        return self._sparse(str(kind), array.shape, array.arrays)


class Torch(ArrayLibrary):
    def __init__(self, number: int) -> None:
        self._torch = sys.modules["torch"]
        stream = self._torch.cuda.current_stream(number).cuda_stream
        super().__init__(driver.Stream(driver.devices()[number], stream))

    def _allocate(self, count: int, dtype: ir.DType) -> tuple[int, object]:
        torch = self._torch
        device = torch.device("cuda", self.stream.device.number)
        try:
            tensor = torch.empty(count, dtype=getattr(torch, dtype.name), device=device)
        except torch.OutOfMemoryError:
            raise MemoryError from None
        return tensor.data_ptr(), tensor

    def _dense(self, array: DeviceArray) -> Any:
        memory: Any = array.owner
        start = memory.storage_offset()
        if array.span:
            start += (array.span.start - memory.data_ptr()) // array.dtype.size
        # Autograd forbids changes to an output that it knows to be a view.
        tensor = memory.as_strided(array.shape, tuple(map(abs, array.strides)), start).detach()
        backwards = [axis for axis, step in enumerate(array.strides) if step < 0]
        return tensor.flip(backwards) if backwards else tensor  # PyTorch has no such view

    def _sparse(self, kind: str, shape: Shape, arrays: tuple[DeviceArray, ...]) -> Any:
        torch, (*indices, values) = self._torch, map(self._dense, arrays)
        if kind == "coo":
            listed = torch.stack(indices[1:]).long()
            return torch.sparse_coo_tensor(
                listed, values, shape, is_coalesced=True, check_invariants=False
            )
        width = torch.promote_types(indices[0].dtype, indices[1].dtype)
        layout = getattr(torch, f"sparse_{kind}")
        return torch.sparse_compressed_tensor(
            *[each.to(width) for each in indices],
            values,
            shape,
            layout=layout,
            check_invariants=False,
        )


class CuPy(ArrayLibrary):
    def __init__(self, number: int) -> None:
        self._cupy = sys.modules["cupy"]
        with self._cupy.cuda.Device(number):
            stream = self._cupy.cuda.get_current_stream().ptr
        super().__init__(driver.Stream(driver.devices()[number], stream))

    def _allocate(self, count: int, dtype: ir.DType) -> tuple[int, object]:
        with self._cupy.cuda.Device(self.stream.device.number):
            memory = self._cupy.cuda.alloc(count * dtype.size)
        return memory.ptr, memory

    def _dense(self, array: DeviceArray) -> Any:
        memory: Any = (
            array.owner.data if isinstance(array.owner, self._cupy.ndarray) else array.owner
        )
        strides = tuple(step * array.dtype.size for step in array.strides)
        start = memory + (array.address - memory.ptr)
        return self._cupy.ndarray(array.shape, array.dtype.numpy, start, strides)

    def _sparse(self, kind: str, shape: Shape, arrays: tuple[DeviceArray, ...]) -> Any:
        *indices, values = map(self._dense, arrays)
        parts = (values, tuple(indices[1:])) if kind == "coo" else (values, *indices[::-1])
        with self._cupy.cuda.Device(self.stream.device.number):
            return getattr(import_module("cupyx.scipy.sparse"), f"{kind}_matrix")(
                parts, shape=shape
            )


def library_of(named: Iterable[tuple[str, object]]) -> ArrayLibrary:
    """That of the first array on a GPU. Every other array must be on the same one."""
    places = [
        (name, x, gpu_of(x))
        for name, x in named
        if getattr(x, "shape", ()) or gpu_of(x) is not None
    ]
    name, first, number = next(each for each in places if each[2] is not None)
    for other, _, place in places:
        if place != number:
            where = "the CPU" if place is None else f"GPU {place}"
            raise ir.ArgumentError(
                f"{name} is on GPU {number}, but {other} is on {where}; move one"
            )
    assert number is not None
    if len({torch_arrays.is_tensor(x) for _, x, _ in places}) > 1:
        raise ir.ArgumentError(
            "CuPy and PyTorch each have a stream of their own; pass arrays of one"
        )
    return (Torch if torch_arrays.is_tensor(first) else CuPy)(number)


def borrowed(x: Any, name: str) -> DeviceArray | DeviceSparse:
    if not torch_arrays.is_tensor(x):
        if not hasattr(x, "tocsr"):
            if any(n > 1 and step % x.itemsize for n, step in zip(x.shape, x.strides, strict=True)):
                raise _unaligned(name)
            strides = tuple(stride // x.itemsize for stride in x.strides)
            return _aligned(DeviceArray(x.data.ptr, ir.dtype(x.dtype), x.shape, strides, x), name)
        if x.format == "coo":
            return _listed(x.shape, (x.row, x.col, x.data), name)
        _check_compressed(x.format, name, "tocsr")
        return _compressed(x.format, x.shape, (x.indptr, x.indices, x.data), name)
    torch_arrays.check_untracked(x, name)
    kind = str(x.layout).removeprefix("torch.").removeprefix("sparse_")
    if kind == "strided":
        x, dtype = x.clone() if _is_lazy(x) else x, ir.dtype(str(x.dtype).removeprefix("torch."))
        return _aligned(DeviceArray(x.data_ptr(), dtype, tuple(x.shape), x.stride(), x), name)
    x = x.detach()
    if kind == "coo":
        return _listed(tuple(x.shape), (*x._indices(), x._values()), name)
    _check_compressed(kind, name, "to_sparse_csr")
    ends = (x.crow_indices, x.col_indices) if kind == "csr" else (x.ccol_indices, x.row_indices)
    return _compressed(kind, tuple(x.shape), (ends[0](), ends[1](), x.values()), name)


def about_to_change(x: Any, name: str) -> None:
    if torch_arrays.is_tensor(x) and _is_lazy(x):
        raise ir.ArgumentError(f"{name} is written, but is a lazy conjugate or negative; clone it")
    about_to_write(x)


def _is_lazy(tensor: Any) -> bool:
    """Its memory doesn't hold its values, so a copy is read."""
    return bool(tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor())


def _aligned(array: DeviceArray, name: str) -> DeviceArray:
    if array.address % array.dtype.real.size:
        raise _unaligned(name)
    return array


def _unaligned(name: str) -> ir.Error:
    return ir.ArgumentError(f"{name} isn't aligned to the size of its elements; pass a copy")


def _check_compressed(kind: str, name: str, advice: str) -> None:
    if kind not in ("csr", "csc"):
        raise ir.ArgumentError(
            f"{name} is in {kind}, and a GPU takes csr, csc or coo; use .{advice}()"
        )


def _vectors(shape: Shape, parts: tuple[Any, ...], name: str) -> tuple[DeviceArray, ...]:
    """One for each axis, and the values."""
    arrays = tuple(x for part in parts if isinstance(x := borrowed(part, name), DeviceArray))
    if not 0 < len(shape) == len(arrays) - 1 or any(len(each.shape) != 1 for each in arrays):
        raise ir.ArgumentError(f"{name} has batch or dense dimensions; make all of them sparse")
    if any(each.strides != (1,) and each.shape[0] > 1 for each in arrays):
        raise ir.ArgumentError(f"the arrays of sparse {name} aren't contiguous; pass a copy")
    if any(each.dtype not in (ir.INT32, ir.INT64) for each in arrays[:-1]):
        raise ir.ArgumentError(f"sparse argument {name} is corrupt: its indices aren't integers")
    return arrays


def _listed(shape: Shape, parts: tuple[Any, ...], name: str) -> DeviceSparse:
    *coordinates, values = arrays = _vectors(shape, parts, name)
    index = coordinates[0].dtype
    if any(each.shape != values.shape or each.dtype is not index for each in coordinates):
        raise ir.ArgumentError(f"sparse argument {name} is corrupt: its arrays aren't alike")
    format = ir.as_format("coo", len(shape)).with_widths(index.bits, index.bits)
    return DeviceSparse(shape, format, arrays)


def _compressed(kind: str, shape: Shape, parts: tuple[Any, ...], name: str) -> DeviceSparse:
    starts, coordinates, values = arrays = _vectors(shape, parts, name)
    lines, is_alike = shape[kind == "csc"], starts.dtype is coordinates.dtype
    if starts.shape[0] != lines + 1 or coordinates.shape != values.shape or not is_alike:
        raise ir.ArgumentError(f"sparse argument {name} is corrupt: its arrays don't fit its shape")
    format = ir.as_format(kind, 2).with_widths(starts.dtype.bits, coordinates.dtype.bits)
    return DeviceSparse(shape, format, arrays)
