"""Where a tensor's memory comes from: the stack, the heap, or the caller."""

from einloom import ir
from einloom.backends.cpu.codegen.exprs import Evaluator
from einloom.backends.cpu.codegen.frame import Frame
from einloom.backends.cpu.codegen.memory import advance
from einloom.backends.llvm.builder import LlvmValue, integer
from einloom.backends.llvm.types import memory_type
from einloom.calling.signature import OUT_OF_MEMORY
from einloom.ir.errors import OutOfMemory

_STACK_BYTES = 8192  # for one tensor
# For a function's; as it fills, only ever smaller ones get in. Python's stack on Windows is 2 MB.
_FRAME_BYTES, _WINDOWS_FRAME_BYTES = 2 << 20, 1 << 20
_NULL = LlvmValue("null", "ptr")


def allocate(frame: Frame, tensor: ir.Tensor, location: ir.Location | None) -> LlvmValue | None:
    """Binds the tensor. If it is on the heap and its size is not reused, gives its slot."""
    builder, count = frame.builder, ir.product(tensor.shape)
    results, known = frame.unit.func.results, ir.constant(count)
    if tensor in results:
        allocator = builder.effect("ptr", 0, "load ptr, ptr %host")
        layout = (*tensor.shape, *[step * tensor.dtype.size for step in tensor.steps])
        words = builder.slot(f"[{len(layout)} x i64]")
        for place, entry in enumerate(map(Evaluator(frame), layout)):
            builder.line(f"store {entry}, {advance(frame, words, ir.INDEX, integer(place))}")
        call = f"call ptr {allocator.name}(ptr %host, i64 {results.index(tensor)}, {words})"
        frame.bound[tensor] = _checked(frame, builder.effect("ptr", 0, call), None)
        return None
    most = _WINDOWS_FRAME_BYTES if frame.unit.target.system == "windows" else _FRAME_BYTES
    room = max(min(_STACK_BYTES, (most - frame.stack_bytes) // 128), 64)
    if known is not None and known * tensor.dtype.size <= room:
        frame.stack_bytes += known * tensor.dtype.size
        frame.bound[tensor] = builder.slot(f"[{known} x {memory_type(tensor.dtype)}]")
        frame.on_stack[tensor] = known
        return None
    frame.unit.mutable.add(tensor)  # the cells of a vector loop's lanes are new to the unit
    size = _bytes(frame, tensor)
    slot = builder.slot("ptr", "null")
    frame.heap_slots.append(slot)
    if size.depth:
        frame.free(slot)
    # A loop keeps memory of an unchanging size from one iteration to the next.
    held = builder.effect("ptr", 0, f"load ptr, {slot}")
    with builder.when(builder.binary("icmp eq", held, _NULL)):
        fresh = builder.effect("ptr", 0, builder.call_text("einloom_alloc", "ptr", size))
        message = f"{tensor.name} needs more memory for a temporary than this machine can give"
        failure = ir.Failure(OutOfMemory, message, location) if location else None
        builder.line(f"store {_checked(frame, fresh, failure)}, {slot}")
    frame.bound[tensor] = builder.effect("ptr", 0, f"load ptr, {slot}")
    return None if frame.loop_exits else slot


def _bytes(frame: Frame, tensor: ir.Tensor) -> LlvmValue:
    """At least 1, and saturating, so that an absurd size fails to allocate instead of wrapping."""
    builder, evaluate = frame.builder, Evaluator(frame)
    size = integer(tensor.dtype.size, "i128")
    for extent in tensor.shape:
        wide = builder.convert("zext", evaluate(ir.maximum(extent, 1)), "i128")
        size = builder.binary("mul", size, wide)
        size = builder.intrinsic("llvm.umin", size, integer(1 << 62, "i128"))
    return builder.convert("trunc", size, "i64")


def _checked(frame: Frame, pointer: LlvmValue, failure: ir.Failure | None) -> LlvmValue:
    status = frame.status_of(failure) if failure else integer(OUT_OF_MEMORY, "i32")
    frame.exit_if(frame.builder.binary("icmp eq", pointer, _NULL), status)
    return pointer
