"""The parameters of an exported function: the source's own, its results, and then open sizes."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Literal

from einloom import ir
from einloom.backends.llvm.types import value_type
from einloom.calling.signature import Item, Signature
from einloom.ir.records import record

# A "made" result is sparse, so the function allocates it, and a "size" may also be a stride.
Role = Literal["read", "updated", "result", "made", "size"]


@record
class Parameter:
    name: str
    item: Item  # as the source has it
    parts: tuple[Item, ...]  # what the flat function has for it
    role: Role
    dtype: ir.DType  # as C passes it

    @property
    def format(self) -> ir.Format | None:
        return self.item.format if isinstance(self.item, ir.Tensor) else None

    @property
    def arrays(self) -> list[ir.Tensor]:
        """Of a sparse one, those that its struct points to. The values come last."""
        arrays = [part for part in self.parts if isinstance(part, ir.Tensor)]
        return arrays[1:] if self.role == "made" else arrays

    @property
    def type(self) -> str:
        """What LLVM receives."""
        if isinstance(self.item, ir.Tensor):
            return "ptr"
        as_bits = self.dtype.is_half or self.dtype is ir.BOOL
        return f"i{self.dtype.bits}" if as_bits else value_type(self.dtype)


def parameters_of(source: ir.Func, flat: ir.Func) -> list[Parameter]:
    signature = Signature(flat)
    declared = source.fallback.func.params if source.fallback else source.params
    listed: list[Parameter] = []
    for (item, parts), own in zip(_grouped(source.arguments, flat.params), declared, strict=False):
        role: Role = "updated" if parts[-1] in signature.written else "read"
        listed.append(Parameter(item.name, item, parts, role, own.dtype))
    for number, (item, parts) in enumerate(_grouped(source.results, flat.results, True)):
        name = f"result{number}" if len(source.results) > 1 else "result"
        role = "made" if len(parts) > 1 else "result"
        listed.append(Parameter(name, item, parts, role, item.dtype))
    if source.fallback:  # the arrays of C have no sizes
        return listed
    known = {part for each in listed for part in each.parts}
    for each in listed:
        if each.format and isinstance(each.item, ir.Tensor) and each.role != "made":
            known.update(size for x in (each.item, *each.arrays) for size in _variables(x.shape))
    for part in chain(*constants_of(source, flat)):
        known.update(_variables(part.shape) if isinstance(part, ir.Tensor) else [part])
    sizes = [var for var in signature.variables if var not in known]
    return listed + [Parameter(var.name, var, (var,), "size", var.dtype) for var in sizes]


def constants_of(source: ir.Func, flat: ir.Func) -> list[tuple[Item, ...]]:
    """The flat function's parameters for each of the source's constants."""
    return [parts for _, parts in _grouped(source.params, flat.params)][len(source.arguments) :]


def _variables(shape: tuple[ir.Expr, ...]) -> list[ir.Var]:
    return [extent for extent in shape if isinstance(extent, ir.Var)]


def _grouped(
    items: tuple[Item, ...], flat: tuple[Item, ...], as_results: bool = False
) -> Iterator[tuple[Item, tuple[Item, ...]]]:
    """A sparse parameter has a scalar for each extent, and a sparse result one array of them."""
    rest = iter(flat)
    for item in items:
        width = 1
        if isinstance(item, ir.Tensor) and item.format:
            width = len(array_names(item.format)) + (1 if as_results else item.rank)
        yield item, tuple(islice(rest, width))


def array_names(format: ir.Format) -> list[str]:
    """The pointers in a sparse tensor's struct, which come after its `shape` and `nnz`."""
    return [*(f"{name}{level}" for name, level in format.structure), "values"]
