"""A function that is compiled for a GPU, and the calls that it takes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from einloom import ir, storage
from einloom.backends.cuda.program import CudaBinary
from einloom.backends.cuda.runtime.arrays import Allocator, DeviceArray, DeviceSparse
from einloom.backends.cuda.runtime.entry import HostEntry
from einloom.backends.cuda.runtime.libraries import (
    ArrayLibrary,
    about_to_change,
    borrowed,
    library_of,
)
from einloom.backends.cuda.target import CudaTarget
from einloom.backends.sparse_calls import Disordered, SparseCall, raise_failure
from einloom.calling.signature import Signature
from einloom.ir.formats import is_one_list
from einloom.storage.foreign import gpu_of
from einloom.storage.layout import Array

OnDevice = DeviceArray | DeviceSparse


class Overlap(ir.ArgumentError):
    """A written array shares memory with another argument. Nothing has run."""


class CudaFunction:
    """CuPy's and PyTorch's arrays stay where they are. NumPy's and SciPy's are copied over."""

    def __init__(self, func: ir.Func, binary: CudaBinary, target: CudaTarget) -> None:
        self.signature, self._func = Signature(func), func
        fail = partial(raise_failure, binary.failures_in(func), func.name, func.location)
        self._entry = HostEntry(binary, target, fail)
        self._from_host = SparseCall(func, binary.written, self._entry)

    def call(self, *args: object) -> Any:
        if all(gpu_of(arg) is None for arg in args):
            return self._from_host.run(*args)
        func, names = self._func, [param.name for param in self._func.params]
        library = library_of(zip(names[: len(func.arguments)], args, strict=False))
        pairs = zip(names, args, strict=True)
        taken = [arg if gpu_of(arg) is None else borrowed(arg, name) for name, arg in pairs]
        for position in self.signature.updated_positions:
            if gpu_of(args[position]) is None:
                raise ir.ArgumentError(f"{names[position]} is written, so it must be on the GPU")
            about_to_change(args[position], names[position])
        results = tuple(self.in_library(library, taken))
        return results[0] if len(results) == 1 else results

    def in_library(self, library: ArrayLibrary, args: Sequence[object]) -> list[Any]:
        """From borrowed arrays to the library's own."""
        if (made := self.on_device(library, args)) is None:
            raise self._misfit(args)
        return list(map(library.native, made))

    def __call__(self, *args: object) -> Any:
        from einloom.calling.binding import call_adapted

        if (result := self.call(*args)) is not NotImplemented:
            return result
        return call_adapted(self.signature, partial(self._from_host.run, exact=False), args)

    def on_device(self, allocator: Allocator, args: Sequence[object]) -> list[OnDevice] | None:
        """None if the parameters don't fit. Those that are on the host are uploaded."""
        params = self._func.params
        with allocator.stream.device.entered():
            moved: list[Any] = [_moved(allocator, *pair) for pair in zip(params, args, strict=True)]
            for at, (param, arg) in enumerate(zip(params, moved, strict=True)):
                if isinstance(arg, DeviceSparse) and isinstance(param, ir.Tensor) and param.trusted:
                    moved[at] = self._canonical(allocator, at, arg)
            while True:
                try:
                    return self._run(allocator, moved)
                except Disordered as disordered:  # kernels check before they write anything
                    at = disordered.failure.disordered or 0
                    moved[at] = self._canonical(allocator, at, moved[at])

    def _canonical(self, allocator: Allocator, at: int, matrix: DeviceSparse) -> DeviceSparse:
        """Checked and sorted on the host."""
        if matrix.trusted:
            return matrix
        if (param := self._func.params[at]) in self.signature.written:
            raise ir.ArgumentError(f"{param.name} is written, so on a GPU it must be canonical")
        arrays = tuple(map(allocator.downloaded, matrix.arrays))
        return _uploaded(allocator, storage.canonical(as_scipy(matrix, arrays)))

    def _run(self, allocator: Allocator, args: Sequence[object]) -> list[OnDevice] | None:
        flat: list[object] = []
        for param, arg in zip(self._func.params, args, strict=True):
            format = param.format if isinstance(param, ir.Tensor) else None
            if format != getattr(arg, "format", None):
                return None
            flat += [*arg.shape, *arg.arrays] if isinstance(arg, DeviceSparse) else [arg]
        widths = [2 + len(x.format.structure) if x.format else 1 for x in self._func.results]
        flat += [None] * sum(widths)
        if (values := self._entry.values_for(flat)) is None:
            return None
        if names := self._entry.overlap(flat):
            message = f"{names[0]} is written and overlaps {names[1]}; pass a copy of one of them"
            raise Overlap(message, self._func.location)
        made = iter(self._entry.run(allocator, flat, values))
        return [
            _gathered(allocator, result, [next(made) for _ in range(width)])
            for result, width in zip(self._func.results, widths, strict=True)
        ]

    def _misfit(self, args: Sequence[object]) -> ir.ArgumentError:
        """Binding like arrays finds most faults. It would have copied for the rest."""
        from einloom.calling.binding import bind

        def plain(item: Any) -> Any:
            if not isinstance(item, ir.Tensor) or item.is_sparse:
                return item
            return replace(item, strides=(ir.as_index(0),) * item.rank)

        params = tuple(map(plain, self._func.params))
        outline = replace(self._func, params=params, results=(), body=(), requires=(), reasons=())
        for param, arg in zip(params, args, strict=True):
            if isinstance(arg, DeviceSparse) and param.format and arg.format != param.format:
                return ir.ArgumentError(f"{param.name} must be in {param.format}, not {arg.format}")
        bind(Signature(outline), [_outline(arg) for arg in args])
        return ir.ArgumentError(
            f"{self._func.name}: these arguments don't have the strides or sizes that it was built "
            "for; on a GPU nothing is copied, so make them contiguous",
            self._func.location,
        )


def as_scipy(matrix: DeviceSparse, arrays: Sequence[Array], legacy: bool = False) -> Any:
    """A SciPy array like the matrix, over these arrays of the host's."""
    from einloom.storage.scipy_arrays import blank, scipy_kind

    array = blank(str(scipy_kind(matrix.format)), matrix.shape, legacy)
    if array.format == "coo":
        *coordinates, array.data = arrays[-len(matrix.shape) - 1 :]
        array.coords = tuple(coordinates)
    else:
        array.indptr, array.indices, array.data = arrays
    array.has_canonical_format = False
    return array


def _outline(arg: object) -> object:
    if isinstance(arg, DeviceSparse):
        return as_scipy(arg, [np.zeros(each.shape, each.dtype.numpy) for each in arg.arrays])
    if isinstance(arg, DeviceArray):
        return np.broadcast_to(np.zeros((), arg.dtype.numpy), arg.shape)
    return arg


def _moved(allocator: Allocator, param: ir.Tensor | ir.Var, arg: object) -> object:
    if isinstance(param, ir.Var):
        return float(arg) if isinstance(arg, int) and param.dtype.kind == "float" else arg
    if storage.is_sparse(arg):
        return _uploaded(allocator, arg)
    if isinstance(arg, DeviceSparse) and len(arg.arrays) == len(arg.format.structure):
        ends = np.array((0, *arg.arrays[-1].shape), arg.format.pos_type.numpy)
        return replace(arg, arrays=(allocator.uploaded(ends), *arg.arrays))
    if isinstance(arg, np.ndarray | np.generic):
        array = np.asarray(arg)
        is_odd = not array.dtype.isnative or any(step % array.itemsize for step in array.strides)
        return allocator.uploaded(
            np.array(array, ir.dtype(array.dtype).numpy, order="C") if is_odd else array
        )
    return arg


def _uploaded(allocator: Allocator, matrix: object) -> DeviceSparse:
    seen = storage.view(matrix)
    return DeviceSparse(
        seen.shape, seen.format, tuple(map(allocator.uploaded, seen.arrays)), seen.trusted
    )


def _gathered(allocator: Allocator, result: ir.Tensor, parts: list[DeviceArray]) -> OnDevice:
    if result.format is None:
        return parts[0]
    sizes, *arrays = parts
    known = [ir.constant(extent) for extent in result.shape]
    shape = [extent for extent in known if extent is not None]
    if None in known:
        shape = allocator.downloaded(sizes).tolist()
    if is_one_list(result.format):  # a kernel may have dropped its zeros
        starts = arrays[0]
        last = replace(starts, address=starts.span.stop - starts.dtype.size, shape=(), strides=())
        count = int(allocator.downloaded(last))
        arrays[1:] = [replace(each, shape=(count,)) for each in arrays[1:]]
    return DeviceSparse(tuple(shape), result.format, tuple(arrays), True)
