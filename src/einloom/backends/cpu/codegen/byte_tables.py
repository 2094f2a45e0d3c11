"""Looks up a vector of bytes in a table of 256 bytes, by shuffles and not one by one."""

from functools import reduce

from einloom import ir
from einloom.backends.cpu.codegen import memory
from einloom.backends.cpu.codegen.frame import Frame
from einloom.backends.llvm.builder import LlvmValue, integer

_BYTE = ir.dtype("uint8")
_LANES, _ROW = 32, 16  # a shuffle picks from a row, or gives 0 for a place with its top bit set


def key_of(frame: Frame, element: ir.Load) -> ir.Expr | None:
    """The byte that picks the element, if that is one of such a table."""
    table, lanes = element.tensor, frame.lanes
    if lanes is None or lanes.count % _LANES or not frame.unit.target.has("avx2"):
        return None
    if not (table.rank == 1 and table.dtype.is_integer and table.dtype.bits == 8):
        return None
    is_whole = (ir.constant(table.shape[0]) or 0) >= 256 and ir.constant(table.steps[0]) == 1
    if not is_whole or table in frame.unit.mutable or table in frame.on_stack:
        return None
    key = element.indices[0]
    if isinstance(key, ir.Checked) and key.limit is table.shape[0]:
        key = key.value
    while isinstance(key, ir.Cast) and key.dtype.is_integer and key.dtype.bits > 8:
        key = key.value
    return key if key.dtype is _BYTE and frame.varies(key) else None


def load(frame: Frame, table: ir.Tensor, keys: LlvmValue) -> LlvmValue:
    builder = frame.builder

    def in_row(start: int, part: LlvmValue) -> LlvmValue:
        pointer = memory.advance(frame, frame.lookup(table), table.dtype, integer(start))
        row = memory.load(frame, memory.Address(table, pointer, _ROW, owned=True))
        rows = builder.shuffle(row, [lane % _ROW for lane in range(_LANES)])
        places = builder.binary("xor", part, integer(start, "i8"))
        places = builder.intrinsic("llvm.uadd.sat", places, integer(128 - _ROW, "i8"))
        text = builder.call_text("llvm.x86.avx2.pshuf.b", rows.type, rows, places)
        return builder.pure("i8", _LANES, text, rows, places)

    def entries(first: int) -> LlvmValue:
        part = builder.shuffle(keys, range(first, first + _LANES))
        found = (in_row(start, part) for start in range(0, 256, _ROW))
        return reduce(lambda a, b: builder.binary("or", a, b), found)

    parts = list(map(entries, range(0, keys.lanes, _LANES)))
    return builder.shuffle(memory.joined(frame, parts), range(keys.lanes))
