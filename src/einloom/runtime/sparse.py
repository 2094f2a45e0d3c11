"""Calls with sparse arguments or results, which the kernel takes and gives as flat arrays."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from einloom import ir
from einloom.codegen import abi
from einloom.storage import SparseTensor, canonical, in_family, is_sparse, view


class Disordered(Exception):
    """The kernel met unsorted or repeated entries, in a place where that matters."""

    def __init__(self, failure: ir.Failure) -> None:
        self.failure = failure


def has_sparse(func: ir.Func) -> bool:
    return any(map(_format, (*func.params, *func.results)))


def _format(item: ir.Tensor | ir.Var) -> ir.Format | None:
    return item.format if isinstance(item, ir.Tensor) else None


def _array_count(format: ir.Format) -> int:
    return 1 + sum(level.has_positions + level.has_coordinates for level in format.tree)


class SparseCall:
    """The source function's own signature, over the entry of its flat form."""

    def __init__(
        self,
        func: ir.Func,
        signature: abi.Signature,
        failures: Sequence[ir.Failure],
        entry: Callable[..., Any],
    ) -> None:
        self._entry = entry
        self._count = len(func.params)
        self._formats = list(map(_format, func.params))
        self._trusted = [isinstance(param, ir.Tensor) and param.trusted for param in func.params]
        self._result_formats = list(map(_format, func.results))
        self._result_widths = [1 + _array_count(f) if f else 1 for f in self._result_formats]
        self._has_sparse_result = any(self._result_formats)
        widths = [len(f.levels) + _array_count(f) if f else 1 for f in self._formats]
        ends = enumerate(accumulate(widths))
        # The parameters that the kernel writes; of a sparse one, that is the values.
        self.written = [index for index, end in ends if signature.params[end - 1].written]
        self._may_retry = any(failure.disordered is not None for failure in failures)

    def exact(self, *args: Any) -> Any:
        return self.run(args, exact=True)

    def run(self, args: Sequence[Any], exact: bool = False) -> Any:
        """Unless `exact`, a canonical argument may stand in for one that need not be."""
        if len(args) != self._count and len(args) != self._count + len(self._result_formats):
            return NotImplemented
        flat = []
        for arg, format, trusted in zip(args, self._formats, self._trusted, strict=False):
            if format is None:
                flat.append(arg)
                continue
            if not is_sparse(arg):
                return NotImplemented
            seen = view(arg)
            if seen.format is not format and seen.format != format:
                return NotImplemented
            if seen.trusted is not trusted and (exact or trusted):
                return NotImplemented
            flat += seen.shape
            flat += seen.arrays
        if len(args) > self._count:
            for out, width in zip(args[self._count :], self._result_widths, strict=True):
                if width > 1 and out is not None:
                    return NotImplemented
                flat += [out] * width
        if self.written:
            return self._run_in_place(args, flat)
        try:
            results = self._entry(*flat)
        except Disordered as disordered:
            failure = disordered.failure
        else:
            return self._gathered(results) if self._has_sparse_result else results
        return self._retry(args, failure)

    def _run_in_place(self, args: Sequence[Any], flat: list[Any]) -> Any:
        targets = [_values(args[index]) for index in self.written]
        if any(target is None for target in targets):
            return NotImplemented
        # A second attempt has to start from what the first one found.
        backups = [(target, np.copy(target)) for target in targets if self._may_retry]
        try:
            results = self._entry(*flat)
        except Disordered as disordered:
            failure = disordered.failure
        else:
            return self._gathered(results) if self._has_sparse_result else results
        for target, backup in backups:
            np.copyto(target, backup)
        return self._retry(args, failure)

    def _retry(self, args: Sequence[Any], failure: ir.Failure) -> Any:
        index = failure.disordered
        assert index is not None
        if isinstance(args[index], SparseTensor):
            raise failure.exception()
        ordered = canonical(args[index])
        results = self.run([*args[:index], ordered, *args[index + 1 :]])
        if index in self.written:
            write_back(ordered, args[index])
        return results

    def _gathered(self, flat: Any) -> Any:
        if flat is NotImplemented:
            return flat
        results, start = [], 0
        for format, width in zip(self._result_formats, self._result_widths, strict=True):
            first, arrays = flat[start], flat[start + 1 : start + width]
            results.append(
                SparseTensor.from_arrays(first.tolist(), format, arrays) if format else first
            )
            start += width
        return results[0] if len(results) == 1 else tuple(results)


def _values(arg: Any) -> Any:
    """What the kernel would write for this argument, or None if that is only a copy."""
    if not is_sparse(arg):
        return arg
    values = view(arg).arrays[-1]
    if isinstance(arg, SparseTensor):
        return values
    own = getattr(arg, "data", None)
    return values if values is own or np.may_share_memory(values, own) else None


def write_back(updated: SparseTensor, original: Any) -> None:
    """Gives a sparse argument the values of the canonical copy that the kernel updated."""
    if isinstance(original, SparseTensor):
        original.values = updated.values
    else:
        vars(original).update(vars(in_family(updated, original).asformat(original.format)))
