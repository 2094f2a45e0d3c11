"""A gather in which each lane picks one of a few neighbours, as by the offsets of an n:m level.

One contiguous load holds all the candidates, so fixed shuffles and selects replace the gather.
"""

from collections.abc import Callable
from typing import NamedTuple

from einloom import analysis, ir
from einloom.backends.cpu.codegen import memory
from einloom.backends.cpu.codegen.frame import Frame
from einloom.backends.llvm.builder import LlvmValue, integer, vector_type
from einloom.backends.llvm.types import value_type
from einloom.ir import index
from einloom.ir.code import at_most

MOST_NEIGHBOURS = 8


class NearGather(NamedTuple):
    """Lane `n` reads at `start + firsts[n] + choice`, where `choice` is below `neighbours`."""

    start: ir.Expr
    firsts: list[int]
    choice: ir.Expr
    neighbours: int

    @property
    def span(self) -> int:
        return self.firsts[-1] + self.neighbours


def near_gather(frame: Frame, element: ir.Load) -> NearGather | None:
    tensor, lanes = element.tensor, frame.lanes
    if lanes is None or not tensor.is_gapless or tensor in frame.unit.mutable:
        return None
    offset = analysis.offset(element)
    for atom, weight in index.split_terms(offset)[0]:
        match atom:
            case ir.Prim("and", (choice, ir.Const(bits)) | (ir.Const(bits), choice)) if weight == 1:
                if frame.varies(choice) and 0 < bits < MOST_NEIGHBOURS and not bits & bits + 1:
                    break
    else:
        return None
    rest = offset - atom
    places = [ir.substitute(rest, {lanes.var: lanes.first + n}) for n in range(lanes.count)]
    firsts = [gap for place in places if (gap := ir.constant(place - places[0])) is not None]
    if len(firsts) < lanes.count or firsts != sorted(firsts) or frame.varies(places[0]):
        return None
    near = NearGather(places[0], firsts, choice, bits + 1)
    is_short = near.span <= near.neighbours * lanes.count
    return near if is_short and tensor.dtype is not ir.BOOL else None


def load(
    frame: Frame,
    element: ir.Load,
    near: NearGather,
    evaluate: Callable[[ir.Expr], LlvmValue],
    gather: Callable[[], LlvmValue],
) -> LlvmValue:
    """Where the candidates would run past the array's end, it is a gather after all."""
    builder, tensor, count = frame.builder, element.tensor, len(near.firsts)
    last = ir.product(tensor.shape) - near.span
    within = ir.all_of([at_most(0, near.start), at_most(near.start, last)])
    is_inside = evaluate(frame.bounds.simplify(within))
    start, choice = evaluate(near.start), evaluate(near.choice)
    # Shuffles that cross the 16-byte parts of a register are slow, so only the last one does.
    parts = frame.unit.target.vector_bits // 128
    order = sorted(range(count), key=lambda n: near.firsts[n] * tensor.dtype.size // 16 % parts)
    choice = builder.convert(
        "zext", builder.shuffle(builder.convert("trunc", choice, "i8"), order), "i32"
    )
    slot = builder.slot(type := vector_type(value_type(tensor.dtype), count))
    with builder.when(is_inside):
        pointer = memory.advance(frame, frame.lookup(tensor), tensor.dtype, start)
        whole = memory.load(frame, memory.Address(tensor, pointer, near.span, owned=True))
        picks = ([near.firsts[lane] + n for lane in order] for n in range(near.neighbours))
        options = [builder.shuffle(whole, each) for each in picks]
        for bit in range(near.neighbours.bit_length() - 1):
            sign = builder.binary("shl", choice, integer(31 - bit, "i32"))
            is_set = builder.binary("icmp slt", sign, integer(0, "i32"))
            pairs = zip(options[::2], options[1::2], strict=True)
            options = [builder.select(is_set, odd, even) for even, odd in pairs]
        chosen = builder.shuffle(options[0], list(map(order.index, range(count))))
        builder.line(f"store {chosen}, {slot}")
    with builder.when(builder.binary("xor", is_inside, evaluate(ir.TRUE)), is_rare=True):
        builder.line(f"store {gather()}, {slot}")
    return builder.effect(value_type(tensor.dtype), count, f"load {type}, {slot}")
