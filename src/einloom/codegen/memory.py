"""Loads and stores: scalar, contiguous, reversed or gathered, with or without a mask."""

from dataclasses import dataclass

from einloom import ir
from einloom.codegen.abi import value_type
from einloom.codegen.builder import Value, integer, mangled, vector_type
from einloom.codegen.frame import Frame


@dataclass(frozen=True)
class Address:
    tensor: ir.Tensor
    pointer: Value  # a vector of pointers for a gather or a scatter
    lanes: int = 0
    reversed: bool = False  # the last lane is at `pointer`, and lane 0 at the highest address
    owned: bool = False  # all lanes lie in this thread's stack, so idle ones may be touched


def memory_type(dtype: ir.DType) -> str:
    return "i8" if dtype is ir.BOOL else value_type(dtype)


def advance(frame: Frame, pointer: Value, dtype: ir.DType, offset: Value) -> Value:
    text = f"getelementptr {memory_type(dtype)}, {pointer}, {offset}"
    return frame.builder.pure("ptr", offset.lanes, text, pointer, offset)


def load(frame: Frame, address: Address) -> Value:
    """Idle lanes read nothing, and hold any value."""
    builder, dtype, lanes = frame.builder, address.tensor.dtype, address.lanes
    element = memory_type(dtype)
    type = vector_type(element, lanes)
    if (mask := _mask(frame, address)) is None:
        text = f"load {type}, {address.pointer}, align {dtype.size}"
    else:
        name = _intrinsic("gather" if address.pointer.lanes else "load", address)
        operands = (integer(dtype.size, "i32"), mask, Value("zeroinitializer", element, lanes))
        text = builder.call_text(name, type, address.pointer, *operands)
    emit = builder.effect if address.tensor in frame.unit.mutable else builder.pinned
    value = _in_lane_order(frame, emit(element, lanes, text), address)
    return builder.binary("icmp ne", value, integer(0, "i8")) if dtype is ir.BOOL else value


def store(frame: Frame, address: Address, value: Value) -> None:
    builder, dtype = frame.builder, address.tensor.dtype
    value = builder.splat(value, address.lanes)
    if address.owned and frame.mask is not None:
        value = builder.select(frame.mask, value, load(frame, address))
    value = _in_lane_order(frame, builder.convert("zext", value, memory_type(dtype)), address)
    if (mask := _mask(frame, address)) is None:
        builder.line(f"store {value}, {address.pointer}, align {dtype.size}")
    else:
        name = _intrinsic("scatter" if address.pointer.lanes else "store", address)
        alignment = integer(dtype.size, "i32")
        builder.line(builder.call_text(name, "void", value, address.pointer, alignment, mask))


def prefetch(frame: Frame, pointer: Value) -> None:
    read, keep_close, data = (integer(flag, "i32") for flag in (0, 3, 1))
    builder = frame.builder
    builder.line(builder.call_text("llvm.prefetch.p0", "void", pointer, read, keep_close, data))


def _mask(frame: Frame, address: Address) -> Value | None:
    if not address.lanes or address.owned:
        return None
    if frame.mask is not None:
        return _in_lane_order(frame, frame.mask, address)
    return Value("splat (i1 true)", "i1", address.lanes) if address.pointer.lanes else None


def _in_lane_order(frame: Frame, value: Value, address: Address) -> Value:
    return frame.builder.shuffle(value, range(value.lanes)[::-1]) if address.reversed else value


def _intrinsic(operation: str, address: Address) -> str:
    data = mangled(memory_type(address.tensor.dtype), address.lanes)
    return f"llvm.masked.{operation}.{data}.{mangled('ptr', address.pointer.lanes)}"
