"""Buffers as scripts see them: their declarations, elements, regions and addresses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from einloom import ir
from einloom.frontends.script.arithmetic import Scalar, index
from einloom.ir import limits
from einloom.ir.records import record
from einloom.writers.script.reads_and_writes import BufferRegion


def indices(values: Any) -> tuple[ir.Expr, ...]:
    return tuple(map(index, values if isinstance(values, list | tuple) else [values]))


class BufferType:
    """`T.Buffer(shape, dtype)` or `T.Buffer[shape, dtype]`. With `format`, the buffer is sparse.

    TVM's `align`, `offset_factor` and `elem_offset` describe the pointer, and are not needed.
    """

    def __init__(
        self,
        shape: Any,
        dtype: Any = "float32",
        *,
        format: ir.Format | str | None = None,
        strides: Sequence[Any] | None = None,
        scope: str = "global",
        axis_separators: Sequence[int] | None = None,
        alignments: Sequence[Sequence[int]] = (),
        pattern: Buffer | None = None,
        level_sizes: Sequence[int] | None = None,
        align: int = 0,
        offset_factor: int = 0,
        elem_offset: Any = None,
    ) -> None:
        extents = indices(shape)
        limits.RANK.check(len(extents), "this buffer")
        if any((ir.constant(n) or 0) < 0 for n in extents):
            raise ir.ArgumentError(f"a buffer can't have the shape {extents}")
        if strides and len(strides) != len(extents):
            raise ir.ArgumentError(f"{len(extents)} axes need as many strides, not {len(strides)}")
        self.tensor = ir.Tensor(
            "",
            ir.dtype(dtype),
            extents,
            _sparse_format(format, len(extents)),
            strides=indices(strides) if strides else None,
            pattern=None if pattern is None else sparse_tensor(pattern),
            level_sizes=None if level_sizes is None else tuple(map(int, level_sizes)),
            scope=str(scope) or "global",
            alignments=tuple((int(axis), int(n), int(offset)) for axis, n, offset in alignments),
            axis_separators=tuple(map(int, axis_separators or ())),
        )
        if self.tensor.is_sparse and strides:
            raise ir.ArgumentError("a sparse buffer has no strides")
        if pattern is not None and _tree(self.tensor) != _tree(pattern.tensor):
            raise ir.ArgumentError(f"a buffer with the pattern of {pattern.name} needs its levels")

    def __class_getitem__(cls, spec: Any) -> BufferType:
        typed = isinstance(spec, tuple) and len(spec) == 2 and isinstance(spec[1], str)
        return cls(*spec) if typed else cls(spec)

    def named(self, name: str) -> ir.Tensor:
        return replace(self.tensor, name=name)


def _tree(tensor: ir.Tensor) -> list[tuple[str, int, ir.Expr]]:
    levels = enumerate(tensor.format.tree if tensor.format else ())
    return [(level.kind, level.block, tensor.level_extents[n]) for n, level in levels]


def _sparse_format(spec: ir.Format | str | None, rank: int) -> ir.Format | None:
    if spec is None or spec == "dense":
        return None
    return ir.as_format(spec, rank).with_widths(32, 32)


@record
class Pointer:
    element: ir.Load
    access: str

    def __post_init__(self) -> None:
        if self.access not in ("r", "w", "rw"):
            raise ir.ArgumentError(f'the access must be "r", "w" or "rw", not {self.access!r}')


class Buffer:
    """A tensor, or a window on its last axes that starts at `origin`."""

    def __init__(
        self,
        tensor: ir.Tensor,
        origin: tuple[ir.Expr, ...] | None = None,
        extents: tuple[ir.Expr, ...] | None = None,
    ) -> None:
        self.tensor = tensor
        self._origin = origin or (ir.as_index(0),) * tensor.rank
        self._extents = tensor.shape if extents is None else extents

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def dtype(self) -> str:
        return self.tensor.dtype.name

    @property
    def shape(self) -> tuple[Scalar | int, ...]:
        return _plain(self._extents)

    @property
    def strides(self) -> tuple[Scalar | int, ...]:
        return _plain(self.tensor.steps[self.tensor.rank - len(self._extents) :])

    @property
    def data(self) -> Pointer:
        return self.access_ptr("rw")

    def access_ptr(self, access: str = "rw", *, offset: Any = 0, extent: Any = None) -> Pointer:
        """The address of an element, counted from the first, for C to read ("r") or write ("w")."""
        at, rest = list(self._origin), index(offset)
        for axis in range(-1, -len(self._extents) - 1, -1):
            at[axis] += rest if axis == -len(self._extents) else rest % self._extents[axis]
            rest //= self._extents[axis]
        return Pointer(ir.Load(self.tensor, tuple(at)), access)

    def __getitem__(self, key: Any) -> Any:
        """An element as a Scalar, or with slices a Region."""
        keys = tuple(key) if isinstance(key, tuple | list) else (key,)
        if len(keys) != len(self._extents):
            raise ir.ArgumentError(
                f"{self.name} has {len(self._extents)} dimensions, but {len(keys)} indices"
            )
        hidden = self.tensor.rank - len(keys)
        spans = [_span(0, ir.as_index(1))] * hidden + list(map(_span, keys, self._extents))
        moved = [
            ir.Range(start + span.start, start + span.stop)
            for start, span in zip(self._origin, spans, strict=True)
        ]
        if any(isinstance(each, slice) for each in keys):
            return BufferRegion(self.tensor, tuple(moved))
        return Scalar(ir.Load(self.tensor, tuple(span.start for span in moved)))

    def __iter__(self) -> Any:
        raise ir.ArgumentError(f"{self.name} is a buffer; index it, as in {self.name}[i]")

    def __repr__(self) -> str:
        return f"the buffer {self.name}"


def _plain(values: tuple[ir.Expr, ...]) -> tuple[Scalar | int, ...]:
    return tuple(each.value if isinstance(each, ir.Const) else Scalar(each) for each in values)


def _span(key: Any, extent: ir.Expr) -> ir.Range:
    if not isinstance(key, slice):
        return ir.Range(index(key), index(key) + 1)
    if key.step is not None:
        raise ir.ArgumentError("a region can't have a step")
    start = index(0 if key.start is None else key.start)
    return ir.Range(start, extent if key.stop is None else index(key.stop))


def element(value: Any) -> ir.Load:
    if not (isinstance(value, Scalar) and isinstance(value.expr, ir.Load)):
        raise ir.ArgumentError(f"expected an element of a buffer, not {value}")
    return value.expr


def region(value: Any) -> BufferRegion:
    if isinstance(value, Buffer):
        value = value[(slice(None),) * len(value.shape)]
    if isinstance(value, BufferRegion):
        return value
    load = element(value)
    return BufferRegion(load.tensor, tuple(ir.Range(at, at + 1) for at in load.indices))


def sparse_tensor(value: Any) -> ir.Tensor:
    if not (isinstance(value, Buffer) and value.tensor.is_sparse):
        raise ir.ArgumentError(f"expected a sparse buffer, not {value}")
    return value.tensor
