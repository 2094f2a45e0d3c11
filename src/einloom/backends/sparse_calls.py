"""Calls with sparse arguments or results, which the kernel takes and gives as flat arrays."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NoReturn

import numpy as np

from einloom import hooks, ir
from einloom.calling.signature import OUT_OF_MEMORY
from einloom.ir.errors import Misfit, OutOfMemory
from einloom.ir.formats import is_one_list
from einloom.storage import SparseTensor, is_sparse, view
from einloom.storage.families import write_back
from einloom.storage.layout import Array
from einloom.storage.scipy_arrays import compressed_axis, scipy_kind
from einloom.storage.tensor import by_diagonals


class Disordered(Exception):
    """The kernel met unsorted or repeated entries, in a place where that matters."""

    def __init__(self, failure: ir.Failure) -> None:
        self.failure = failure


def raise_failure(
    failures: list[ir.Failure], name: str, location: ir.Location | None, status: int
) -> NoReturn:
    if status == OUT_OF_MEMORY:
        raise OutOfMemory(f"{name} needs more memory than this machine can give", location)
    failure = failures[status - 1]
    raise failure.exception() if failure.disordered is None else Disordered(failure)


def has_sparse(func: ir.Func) -> bool:
    return any(map(_format, (*func.params, *func.results)))


def _format(item: ir.Tensor | ir.Var) -> ir.Format | None:
    return item.format if isinstance(item, ir.Tensor) else None


def _array_count(format: ir.Format) -> int:
    return 1 + len(format.structure)


class SparseCall:
    """The source function's own signature, over the entry of its flat form.

    `written` says, for each flat parameter, whether the entry changes it.
    """

    def __init__(self, func: ir.Func, written: Sequence[bool], entry: Callable[..., Any]) -> None:
        self._func, self._entry = func, entry
        self._count = len(func.params)
        self._result_formats = list(map(_format, func.results))
        self._result_widths = [1 + _array_count(f) if f else 1 for f in self._result_formats]
        self._result_layouts = [
            (format, width, format is not None and is_one_list(format))
            for format, width in zip(self._result_formats, self._result_widths, strict=True)
        ]
        self._has_sparse_result = any(self._result_formats)
        widths = [len(f.levels) + _array_count(f) if f else 1 for f in map(_format, func.params)]
        ends = enumerate(accumulate(widths))
        # The parameters that the kernel writes; of a sparse one, that is the values.
        self._written = [index for index, end in ends if written[end - 1]]
        # Last first, so that spreading one out leaves the others where they are.
        self._sparse = [
            (index, format, param.trusted, index in self._written)
            for index, param in reversed(list(enumerate(func.params)))
            if isinstance(param, ir.Tensor) and (format := param.format)
        ]
        # For each of them, the class and compressed axis of the last call's SciPy matrix.
        self._usual: list[tuple[int, Any, int]] = []
        self._may_be_usual = all(
            scipy_kind(format) in ("csr", "csc") and not (trusted or written)
            for _, format, trusted, written in self._sparse
        )

    def run_often(self, *args: Any) -> Any:
        """`run`, with a short cut for the usual matrices. The entry and the kernel check them."""
        flat, usual = list(args), self._usual
        try:
            for index, cls, axis in usual:
                if type(x := args[index]) is not cls or len(x.indptr) != x._shape[axis] + 1:
                    usual = []
                elif len(x.indices) == len(x.data) and len(x._shape) == 2:
                    flat[index : index + 1] = *x._shape, x.indptr, x.indices, x.data
                else:
                    usual = []
        except (AttributeError, IndexError, TypeError):
            usual = []
        if usual and (len(args) == self._count or not self._has_sparse_result):
            try:
                if (results := self._entry(*flat)) is not NotImplemented:
                    return self._gathered(results) if self._has_sparse_result else results
            except Disordered as disordered:
                assert disordered.failure.disordered is not None
                return self._run_on_copy(args, disordered.failure.disordered)
            except Misfit:
                return self.run(*args)  # which says where
        if (results := self.run(*args)) is not NotImplemented and self._may_be_usual:
            classes: list[tuple[int, type]] = [
                (index, type(args[index])) for index, *_ in self._sparse
            ]
            found = [(index, cls, compressed_axis(cls)) for index, cls in classes]
            self._usual = found if all(axis >= 0 for *_, axis in found) else []
        return results

    def run(self, *args: Any, exact: bool = True) -> Any:
        """Unless `exact`, a canonical argument may stand in for one that need not be."""
        flat = list(args) if len(args) == self._count else self._with_outs(args)
        if flat is None:
            return NotImplemented
        for index, format, trusted, written in self._sparse:
            if not is_sparse(arg := args[index]):
                return NotImplemented
            if format.is_skewed and not written and (lent := by_diagonals(arg)):
                return self.run(*args[:index], lent, *args[index + 1 :], exact=exact)
            seen = view(arg)
            if seen.format is not format and seen.format != format:
                return NotImplemented
            if seen.trusted is not trusted and (exact or trusted):
                return NotImplemented
            if written and not _owns(arg, seen.arrays[-1]):
                return self._run_on_copy(args, index)
            flat[index : index + 1] = seen.shape + seen.arrays
        try:
            results = self._entry(*flat)
        except Disordered as disordered:  # kernels check for it before they write anything
            failure = disordered.failure
        except Misfit:
            if not self._written:  # or a second run would write again
                hooks.call("locate_misfit", (self._func, args))
            raise
        else:
            return self._gathered(results) if self._has_sparse_result else results
        assert failure.disordered is not None
        if isinstance(arg := args[failure.disordered], SparseTensor) and view(arg).trusted:
            raise failure.exception()
        return self._run_on_copy(args, failure.disordered)

    def _with_outs(self, args: Sequence[Any]) -> list[Any] | None:
        flat, outs = list(args[: self._count]), args[self._count :]
        if len(args) != self._count + len(self._result_widths):
            return None
        for out, width in zip(outs, self._result_widths, strict=True):
            if width > 1 and out is not None:
                return None
            flat += [out] * width
        return flat

    def _run_on_copy(self, args: Sequence[Any], index: int) -> Any:
        copy = hooks.call("sorted_copy", args[index])
        results = self.run(*args[:index], copy, *args[index + 1 :], exact=False)
        if index in self._written and results is not NotImplemented:
            write_back(copy, args[index])
        return results

    def _gathered(self, flat: Any) -> Any:
        if flat is NotImplemented:
            return flat
        results, start = [], 0
        for format, width, may_be_long in self._result_layouts:
            first, arrays = flat[start], flat[start + 1 : start + width]
            if may_be_long and (count := arrays[0].item(-1)) < len(arrays[-1]):
                arrays = (arrays[0], *[_cut(array, count) for array in arrays[1:]])
            results.append(
                SparseTensor.from_arrays(first.tolist(), format, arrays) if format else first
            )
            start += width
        return results[0] if len(results) == 1 else tuple(results)


def _cut(array: Array, count: int) -> Array:
    """What is left of an array once a kernel has dropped its zeros. A small part frees the rest."""
    return array[:count].copy() if 2 * count < len(array) else array[:count]


def _owns(arg: Any, values: Array) -> bool:
    """Whether the values in a sparse argument's view are its own, and not a copy."""
    if isinstance(arg, SparseTensor):
        return True
    own = getattr(arg, "data", None)
    return values is own or np.may_share_memory(values, own)
