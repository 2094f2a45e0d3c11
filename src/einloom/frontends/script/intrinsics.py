"""`T.call_llvm_intrin`, and the vectors that it reads from buffers and stores into them."""

import re
from dataclasses import replace
from typing import Any

from einloom import ir
from einloom.frontends.script import arithmetic, buffers
from einloom.frontends.script.buffers import Pointer
from einloom.ir.records import record


@record
class Vector:
    """The bytes from an element on, along the last axis, as a type such as "int8x64"."""

    start: ir.Load
    type: str


@record
class VectorResult:
    """A call that takes place once `T.vstore` gives its result somewhere to go."""

    call: ir.Invoke
    type: str


def vload(element: Any, dtype: str) -> Vector:
    start = buffers.element(element)
    parts = re.fullmatch(r"((?:u?int|b?float)\d+)x([1-9]\d{0,3})", str(dtype))
    if not parts or ir.dtype(parts[1]).size * int(parts[2]) % start.dtype.size:
        raise ir.ArgumentError(f'{dtype!r} is not a vector of whole elements, such as "int32x16"')
    tensor = start.tensor
    if tensor.is_sparse or not tensor.rank or ir.constant(tensor.steps[-1]) != 1:
        raise ir.ArgumentError(f"a vector needs the last axis of {tensor.name} to be contiguous")
    return Vector(start, dtype)


def vstore(element: Any, result: Any) -> ir.Invoke:
    if not isinstance(result, VectorResult):
        raise ir.ArgumentError("T.vstore takes the vector that a T.call_llvm_intrin gives")
    call, vector = result.call, vload(element, result.type)
    return replace(
        call,
        arguments=(*call.arguments, vector.start),
        accesses=(*call.accesses, "w"),
        vectors=(*call.vectors, vector.type),
    )


def intrinsic_call(name: Any, operands: list[Any]) -> ir.Invoke:
    if not (isinstance(name, str) and re.fullmatch(r"llvm(\.\w+)+", name, re.ASCII)):
        raise ir.ArgumentError(f'{name!r} is not the name of an intrinsic, such as "llvm.fma.f32"')
    parts = list(map(_operand, operands))
    arguments, accesses, vectors = (tuple(part[n] for part in parts) for n in range(3))
    return ir.Invoke(name, arguments, accesses, vectors=vectors)


def _operand(given: Any) -> tuple[Any, ...]:
    match given:
        case Vector(start, type):
            return start, "r", type
        case Pointer(element, access) if not element.tensor.is_sparse:
            return element, access, ""
    value = arithmetic.expression(given)
    if value.dtype.kind == "complex":
        raise ir.ArgumentError("no intrinsic takes a complex number")
    return value, "", ""
