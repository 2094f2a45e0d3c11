"""Loads and stores: scalar, contiguous, strided or gathered, with or without a mask."""

from dataclasses import replace

from einloom import ir
from einloom.backends.cpu.codegen.frame import Frame
from einloom.backends.llvm.builder import LlvmValue, integer, mangled, vector_type
from einloom.backends.llvm.evaluation import advance as advance
from einloom.backends.llvm.types import memory_type
from einloom.ir.records import record

# Steps between lanes that a contiguous access and a shuffle serve better than a gather does.
SHUFFLED_STEPS = (-1, 1, 2, 3, 4)

_CACHE_LINE = 64


@record
class Address:
    tensor: ir.Tensor
    pointer: LlvmValue  # the lowest lane's, or a vector of pointers for a gather or a scatter
    lanes: int = 0
    step: int = 1
    owned: bool = False  # idle lanes may be touched, as they may in this thread's stack
    each: tuple[LlvmValue, ...] = ()  # the same pointers as scalars, if they are evenly spaced

    @property
    def span(self) -> int:
        """The lanes of the access itself, with any gaps."""
        return self.lanes * abs(self.step)


def narrowed(frame: Frame, offsets: LlvmValue) -> LlvmValue:
    """In 32 bits. The fence costs nothing, and keeps LLVM from widening them again."""
    return _fenced(frame, frame.builder.convert("trunc", offsets, "i32"))


def _fenced(frame: Frame, words: LlvmValue) -> LlvmValue:
    builder = frame.builder
    bits = builder.convert("bitcast", words, "float")
    return builder.convert("bitcast", builder.intrinsic("llvm.arithmetic.fence", bits), "i32")


def kept_blended(frame: Frame, tensor: ir.Tensor, value: LlvmValue) -> LlvmValue:
    """LLVM 22 would turn the store of a blend with the old elements into a slow masked store."""
    builder, real = frame.builder, {32: "float", 64: "double"}.get(tensor.dtype.bits)
    if not (real and value.lanes) or frame.unit.target.cheap_masks:
        return value
    fenced = builder.intrinsic("llvm.arithmetic.fence", builder.convert("bitcast", value, real))
    return builder.convert("bitcast", fenced, value.element)


def load(frame: Frame, address: Address) -> LlvmValue:
    """Idle lanes read nothing, and hold any value."""
    if address.each:
        value = _load_one_by_one(frame, address)
    elif active := _without_mask(frame, address):
        value = _load_in_pieces(frame, address, active)
    else:
        value = _load_span(frame, address, _mask(frame, address))
    if address.tensor.dtype is ir.BOOL:
        return frame.builder.binary("icmp ne", value, integer(0, "i8"))
    return value


def _without_mask(frame: Frame, address: Address) -> int:
    """How many lanes are active, if the access would need a mask that is fixed and not cheap.

    On AMD's AVX2, a stream of masked loads or stores runs at a third of the speed.
    """
    if frame.unit.target.cheap_masks or address.tensor in frame.on_stack or address.step < 0:
        return 0
    if frame.lanes is None or not address.lanes or address.pointer.lanes or address.owned:
        return 0
    active = address.lanes if frame.mask is None else min(frame.lanes.leading or 0, address.lanes)
    return active if 0 < active < address.span else 0


def _load_one_by_one(frame: Frame, address: Address) -> LlvmValue:
    """A gather would first have to take its vector of pointers apart."""
    value = LlvmValue("zeroinitializer", memory_type(address.tensor.dtype), address.lanes)
    for lane, pointer in enumerate(address.each):
        part = _load_span(frame, Address(address.tensor, pointer), None)
        text = f"insertelement {value}, {part}, i64 {lane}"
        value = frame.builder.pure(value.element, value.lanes, text, value, part)
    return value


def _load_in_pieces(frame: Frame, address: Address, active: int) -> LlvmValue:
    """Whole vectors from the first active element on, of which the last ends at the last one."""
    builder, dtype, reach = frame.builder, address.tensor.dtype, (active - 1) * address.step + 1
    width = min(1 << (reach.bit_length() - 1), frame.unit.target.lanes(dtype))
    starts = [min(start, reach - width) for start in range(0, reach, width)]
    pieces = [_load_span(frame, _part(frame, address, start, width), None) for start in starts]
    wanted = [min(lane, active - 1) * address.step for lane in range(address.lanes)]
    picks = [at // width * width + at - starts[at // width] for at in wanted]
    return builder.shuffle(joined(frame, pieces), picks)


def _part(frame: Frame, address: Address, start: int, lanes: int) -> Address:
    pointer = advance(frame, address.pointer, address.tensor.dtype, integer(start))
    return replace(address, pointer=pointer, lanes=lanes, step=1)


def joined(frame: Frame, vectors: list[LlvmValue]) -> LlvmValue:
    """One after another, with the last repeated until their number is a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [frame.builder.shuffle(a, range(2 * a.lanes), b) for a, b in pairs]
    return vectors[0]


def _load_span(frame: Frame, address: Address, mask: LlvmValue | None) -> LlvmValue:
    """An input may lie at any address, as the weights in a mapped file do."""
    builder, tensor, span = frame.builder, address.tensor, address.span
    element = memory_type(tensor.dtype)
    type = vector_type(element, span)
    if mask is None:
        text = f"load {type}, {address.pointer}, align 1{_tag(frame, tensor)}"
    else:
        name = _intrinsic("gather" if address.pointer.lanes else "load", address)
        operands = integer(1, "i32"), mask, LlvmValue("zeroinitializer", element, span)
        text = builder.call_text(name, type, address.pointer, *operands)
    if tensor in frame.on_stack:
        value = builder.repeatable(element, span, text, frame.stores[tensor])
    else:
        value = (builder.effect if tensor in frame.unit.mutable else builder.pinned)(
            element, span, text
        )
    return value if address.step == 1 else builder.shuffle(value, range(span)[:: address.step])


def load_column(frame: Frame, tile: ir.Tensor, start: int, step: int, lanes: int) -> LlvmValue:
    """Every `step`-th element of a tile in registers, for a `step` that is a power of two.

    It takes the even or odd lanes of two reads at half the step.
    """
    if step == 1:
        pointer = advance(frame, frame.lookup(tile), tile.dtype, integer(start))
        return load(frame, Address(tile, pointer, lanes, owned=True))
    if step == lanes:
        return _transposed_row(frame, tile, start - start % step, start % step, lanes, lanes // 2)
    half = step // 2
    odd = start % step // half
    low, high = (
        load_column(frame, tile, start - odd * half + part * half * lanes, half, lanes)
        for part in (0, 1)
    )
    return frame.builder.shuffle(low, range(odd, 2 * lanes, 2), high)


def _transposed_row(
    frame: Frame, tile: ir.Tensor, corner: int, row: int, lanes: int, block: int
) -> LlvmValue:
    """A row of a square in which blocks up to this size have swapped across their diagonals.

    The rows share their steps, and only the largest blocks cross the halves of a register.
    """
    if not block:
        return load_column(frame, tile, corner + row * lanes, 1, lanes)
    upper, lower = (
        _transposed_row(frame, tile, corner, each, lanes, block // 2)
        for each in (row & ~block, row | block)
    )
    picks = [(lanes if at & block else 0) + (at & ~block | row & block) for at in range(lanes)]
    return frame.builder.shuffle(upper, picks, lower)


def store(frame: Frame, address: Address, value: LlvmValue) -> None:
    builder, dtype = frame.builder, address.tensor.dtype
    value = builder.splat(value, address.lanes)
    if address.owned and frame.mask is not None:
        value = builder.select(frame.mask, value, load(frame, address))
    value = builder.convert("zext", value, memory_type(dtype))
    is_flags = dtype is ir.BOOL and address.lanes and address.tensor in frame.on_stack
    if is_flags and not frame.unit.target.cheap_masks:
        value = builder.opaque(value)  # or a loop would carry bits, and pack them one by one
    if address.each:
        for lane, pointer in enumerate(address.each):
            _store_span(
                frame, Address(address.tensor, pointer), builder.shuffle(value, [lane]), None
            )
    elif not (active := _without_mask(frame, address)):
        _store_span(frame, address, _in_memory_order(frame, value, address), _mask(frame, address))
    elif address.step == 1:
        _store_span(frame, address, builder.shuffle(value, range(active)), None)
    else:
        for lane in range(active):
            part = _part(frame, address, lane * address.step, 1)
            _store_span(frame, part, builder.shuffle(value, [lane]), None)


def store_interleaved(frame: Frame, address: Address, values: list[LlvmValue]) -> None:
    """With all lanes active, a value for the first's address and for each of its gaps."""
    builder, lanes, type = frame.builder, address.lanes, memory_type(address.tensor.dtype)
    parts = [builder.convert("zext", builder.splat(value, lanes), type) for value in values]
    picks = [part * lanes + lane for lane in range(lanes) for part in range(len(parts))]
    _store_span(frame, address, builder.shuffle(joined(frame, parts), picks), None)


def _store_span(frame: Frame, address: Address, value: LlvmValue, mask: LlvmValue | None) -> None:
    builder, dtype = frame.builder, address.tensor.dtype
    frame.stores[address.tensor] += 1
    if mask is None:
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
    is_gathered = address.pointer.lanes or address.each
    lines = () if is_gathered else range(0, address.span or 1, _CACHE_LINE // dtype.size)
    for offset in lines:
        line = advance(frame, address.pointer, dtype, integer(offset))
        builder.line(builder.call_text("llvm.prefetch.p0", "void", line, read, keep_close, data))


def _tag(frame: Frame, tensor: ir.Tensor) -> str:
    """Tells LLVM that no other array shares this one's memory, as if each had a type of its own."""
    if (number := frame.unit.disjoint.get(tensor)) is None:
        return ""
    type = f'!{{!"array {number}", !{{!"arrays"}}, i64 0}}'
    return f", !tbaa !{{{type}, {type}, i64 0}}"


def _mask(frame: Frame, address: Address) -> LlvmValue | None:
    if not address.lanes or address.owned:
        return None
    if frame.mask is None and not address.pointer.lanes and address.span == address.lanes:
        return None
    active = frame.mask or LlvmValue("splat (i1 true)", "i1", address.lanes)
    is_simple = frame.lanes is not None and frame.lanes.is_prefix and abs(address.step) == 1
    if frame.mask is not None and not is_simple and not frame.unit.target.cheap_masks:
        # A mask that is constant only in part can lead LLVM 22 to read its idle lanes.
        hidden = _fenced(frame, frame.builder.convert("sext", active, "i32"))
        active = frame.builder.binary("icmp slt", hidden, integer(0, "i32"))
    return _in_memory_order(frame, active, address)


def _in_memory_order(frame: Frame, value: LlvmValue, address: Address) -> LlvmValue:
    """Each lane where it lies in memory, with zeros in the gaps."""
    if address.step == 1:
        return value
    picks = [value.lanes] * address.span
    picks[:: address.step] = range(value.lanes)
    return frame.builder.shuffle(
        value, picks, LlvmValue("zeroinitializer", value.element, value.lanes)
    )


def _intrinsic(operation: str, address: Address) -> str:
    data = mangled(memory_type(address.tensor.dtype), address.span)
    return f"llvm.masked.{operation}.{data}.{mangled('ptr', address.pointer.lanes)}"
