"""Loads and stores: scalar, contiguous, strided or gathered, with or without a mask."""

from dataclasses import dataclass

from einloom import ir
from einloom.codegen.abi import value_type
from einloom.codegen.builder import Value, integer, mangled, vector_type
from einloom.codegen.frame import Frame

# Steps between lanes that a contiguous access and a shuffle serve better than a gather does.
SHUFFLED_STEPS = (-1, 1, 2, 3, 4)

_CACHE_LINE = 64


@dataclass(frozen=True)
class Address:
    tensor: ir.Tensor
    pointer: Value  # the lowest lane's, or a vector of pointers for a gather or a scatter
    lanes: int = 0
    step: int = 1
    owned: bool = False  # all lanes lie in this thread's stack, so idle ones may be touched

    @property
    def span(self) -> int:
        """The lanes of the access itself, with any gaps."""
        return self.lanes * abs(self.step)


def memory_type(dtype: ir.DType) -> str:
    return "i8" if dtype is ir.BOOL else value_type(dtype)


def advance(frame: Frame, pointer: Value, dtype: ir.DType, offset: Value) -> Value:
    text = f"getelementptr {memory_type(dtype)}, {pointer}, {offset}"
    return frame.builder.pure("ptr", offset.lanes, text, pointer, offset)


def narrowed(frame: Frame, offsets: Value) -> Value:
    """In 32 bits. The fence costs nothing, and keeps LLVM from widening them again."""
    builder = frame.builder
    bits = builder.convert("bitcast", builder.convert("trunc", offsets, "i32"), "float")
    return builder.convert("bitcast", builder.intrinsic("llvm.arithmetic.fence", bits), "i32")


def load(frame: Frame, address: Address) -> Value:
    """Idle lanes read nothing, and hold any value."""
    builder, tensor, span = frame.builder, address.tensor, address.span
    element = memory_type(tensor.dtype)
    type = vector_type(element, span)
    if (mask := _mask(frame, address)) is None:
        text = f"load {type}, {address.pointer}, align {tensor.dtype.size}{_tag(frame, tensor)}"
    else:
        name = _intrinsic("gather" if address.pointer.lanes else "load", address)
        operands = (
            integer(tensor.dtype.size, "i32"),
            mask,
            Value("zeroinitializer", element, span),
        )
        text = builder.call_text(name, type, address.pointer, *operands)
    if tensor in frame.on_stack:
        value = builder.repeatable(element, span, text, frame.stores[tensor])
    else:
        value = (builder.effect if tensor in frame.unit.mutable else builder.pinned)(
            element, span, text
        )
    if address.step != 1:
        value = builder.shuffle(value, range(span)[:: address.step])
    return builder.binary("icmp ne", value, integer(0, "i8")) if tensor.dtype is ir.BOOL else value


def load_column(frame: Frame, tile: ir.Tensor, start: int, step: int, lanes: int) -> Value:
    """Every `step`-th element of a tile in registers, for a `step` that is a power of two.

    It takes the even or odd lanes of two reads at half the step. The columns of a square tile
    share those reads, so together they make the usual transposing network.
    """
    if step == 1:
        pointer = advance(frame, frame.lookup(tile), tile.dtype, integer(start))
        return load(frame, Address(tile, pointer, lanes, owned=True))
    half = step // 2
    odd = start % step // half
    low, high = (
        load_column(frame, tile, start - odd * half + part * half * lanes, half, lanes)
        for part in (0, 1)
    )
    return frame.builder.shuffle(low, range(odd, 2 * lanes, 2), high)


def store(frame: Frame, address: Address, value: Value) -> None:
    builder, dtype = frame.builder, address.tensor.dtype
    value = builder.splat(value, address.lanes)
    if address.owned and frame.mask is not None:
        value = builder.select(frame.mask, value, load(frame, address))
    value = _in_memory_order(frame, builder.convert("zext", value, memory_type(dtype)), address)
    frame.stores[address.tensor] += 1
    if (mask := _mask(frame, address)) is None:
        builder.line(
            f"store {value}, {address.pointer}, align {dtype.size}{_tag(frame, address.tensor)}"
        )
    else:
        name = _intrinsic("scatter" if address.pointer.lanes else "store", address)
        alignment = integer(dtype.size, "i32")
        builder.line(builder.call_text(name, "void", value, address.pointer, alignment, mask))


def prefetch(frame: Frame, address: Address) -> None:
    """Each cache line that the lanes cover. Gathered lanes are left alone."""
    builder, dtype = frame.builder, address.tensor.dtype
    read, keep_close, data = (integer(flag, "i32") for flag in (0, 3, 1))
    lines = () if address.pointer.lanes else range(0, address.span or 1, _CACHE_LINE // dtype.size)
    for offset in lines:
        line = advance(frame, address.pointer, dtype, integer(offset))
        builder.line(builder.call_text("llvm.prefetch.p0", "void", line, read, keep_close, data))


def _tag(frame: Frame, tensor: ir.Tensor) -> str:
    """Tells LLVM that no other array shares this one's memory, as if each had a type of its own."""
    if (number := frame.unit.disjoint.get(tensor)) is None:
        return ""
    type = f'!{{!"array {number}", !{{!"arrays"}}, i64 0}}'
    return f", !tbaa !{{{type}, {type}, i64 0}}"


def _mask(frame: Frame, address: Address) -> Value | None:
    if not address.lanes or address.owned:
        return None
    if frame.mask is None and not address.pointer.lanes and address.span == address.lanes:
        return None
    active = frame.mask or Value("splat (i1 true)", "i1", address.lanes)
    return _in_memory_order(frame, active, address)


def _in_memory_order(frame: Frame, value: Value, address: Address) -> Value:
    """Each lane where it lies in memory, with zeros in the gaps."""
    if address.step == 1:
        return value
    picks = [value.lanes] * address.span
    picks[:: address.step] = range(value.lanes)
    return frame.builder.shuffle(value, picks, Value("zeroinitializer", value.element, value.lanes))


def _intrinsic(operation: str, address: Address) -> str:
    data = mangled(memory_type(address.tensor.dtype), address.span)
    return f"llvm.masked.{operation}.{data}.{mangled('ptr', address.pointer.lanes)}"
