"""A thread's statements."""

from functools import partial

from einloom import ir
from einloom.backends.cuda.codegen import wide_accesses
from einloom.backends.cuda.codegen.exprs import ThreadEvaluator
from einloom.backends.cuda.codegen.frame import KernelFrame
from einloom.backends.cuda.mapping.nodes import MMA, Atomic, Barrier, Slice, Strided
from einloom.backends.llvm.builder import integer, literal
from einloom.backends.llvm.evaluation import advance
from einloom.backends.llvm.types import memory_type

# The folds that have an instruction, by the kind of their numbers.
_ATOMICS = {
    "float": {"add": "fadd"},
    "int": {"add": "add", "max": "max", "min": "min", "and": "and", "or": "or", "xor": "xor"},
    "uint": {"add": "add", "max": "umax", "min": "umin", "and": "and", "or": "or", "xor": "xor"},
}
_RELAXED = 'syncscope("device") monotonic'
_UNROLLED_LANES = 32


def emit_body(frame: KernelFrame, body: ir.Body) -> None:
    with frame.knowing(frame.bounds):
        for stmt in body:
            _emit(frame, stmt)


def _emit(frame: KernelFrame, stmt: ir.Stmt) -> None:
    builder, evaluate = frame.builder, ThreadEvaluator(frame)
    match stmt:
        case ir.For():
            _loop(frame, stmt)
        case ir.Store(target, value):
            result = evaluate(value)
            evaluate.write(evaluate.address(target), result)
        case Atomic(targets) if targets[0].tensor not in frame.local:  # which no other thread sees
            _atomic(frame, stmt)
        case ir.Reduce():
            _reduce(frame, stmt)
        case ir.IfElse(condition):
            frame.branch(stmt, evaluate(condition), partial(emit_body, frame))
        case ir.Let(var, value):
            frame.bound[var] = evaluate(value)
            if var.dtype is ir.INDEX and not ir.loads(value):
                frame.bounds = frame.bounds.bind(var, value, value + 1)
        case ir.Alloc(tensor):
            count = ir.constant(ir.product(tensor.shape))
            text = f"alloca [{count} x {memory_type(tensor.dtype)}], align 16"
            frame.bound[tensor] = builder.at_entry("ptr", text)
            frame.local.add(tensor)
        case Slice(tensor, base, offset):
            frame.bound[tensor] = advance(frame, frame.lookup(base), base.dtype, evaluate(offset))
        case ir.View(tensor, base):
            frame.bound[tensor] = frame.lookup(base)
        case ir.While(condition, body):
            with frame.endless_loop():
                frame.break_unless(evaluate(condition))
                emit_body(frame, body)
        case ir.Break():
            builder.leave_if(literal(ir.TRUE), frame.loop_exits[-1])
        case ir.Check(condition, failure):
            evaluate.fail_if(builder.binary("xor", evaluate(condition), literal(ir.TRUE)), failure)
        case Barrier(lanes):
            frame.barrier(lanes)
            if frame.kernel.may_fail:
                frame.leave_after_failure()
        case ir.Invoke(_, (value, ir.Const(distance), ir.Const(lanes)), _, ir.Load() as result):
            theirs = frame.shuffled(evaluate(value), distance, lanes)
            evaluate.write(evaluate.address(result), theirs)
        case ir.Invoke(function) if function == MMA:
            sums, left, right = stmt.pointers()
            frame.add_product(list(map(evaluate.address, (sums, left, right))), left.dtype)
        case ir.Prefetch():
            pass  # other warps run while one waits
        case _:
            raise AssertionError(f"{type(stmt).__name__} should have been lowered")


def _reduce(frame: KernelFrame, fold: ir.Reduce) -> None:
    evaluate = ThreadEvaluator(frame)
    pointers = [evaluate.address(target) for target in fold.targets]
    fuses = fold.reducer.name == "add" and not frame.strict_fp
    factors = ir.real_factors(fold.values[0]) if fuses else None
    items = list(map(evaluate, factors or fold.values))
    totals = [evaluate.read(at, x.tensor) for at, x in zip(pointers, fold.targets, strict=True)]
    if factors:
        results = [frame.builder.intrinsic("llvm.fmuladd", *items, *totals)]
    else:
        results = evaluate.combined(fold.reducer, totals + items)
    for pointer, result in zip(pointers, results, strict=True):
        evaluate.write(pointer, result)


def _atomic(frame: KernelFrame, fold: Atomic) -> None:
    builder, evaluate, dtype = frame.builder, ThreadEvaluator(frame), fold.targets[0].dtype
    pointer, item = evaluate.address(fold.targets[0]), evaluate(fold.values[0])
    instruction = _ATOMICS.get(dtype.kind, {}).get(fold.reducer.name)
    if instruction and dtype.bits >= 32:
        builder.effect(item.element, 0, f"atomicrmw {instruction} {pointer}, {item} {_RELAXED}")
        return
    word, again, done = f"i{8 * dtype.size}", builder.label("again"), builder.label("done")
    with builder.scope():
        builder.start(again)
        old = builder.effect(word, 0, f"load volatile {word}, {pointer}")
        total = evaluate.from_memory(builder.convert("bitcast", old, memory_type(dtype)), dtype)
        (result,) = evaluate.combined(fold.reducer, [total, item])
        new = builder.convert("bitcast", evaluate.for_memory(result), word)
        builder.leave_if(builder.binary("icmp eq", old, new), done)
        swap = f"cmpxchg {pointer}, {old}, {new} {_RELAXED} monotonic"
        outcome = builder.effect(f"{{{word}, i1}}", 0, swap)
        swapped = builder.effect("i1", 0, f"extractvalue {outcome}, 1")
        builder.line(f"br {swapped}, label %{done}, label %{again}\n{done}:")


def _loop(frame: KernelFrame, loop: ir.For) -> None:
    builder, evaluate, domain = frame.builder, ThreadEvaluator(frame), loop.range
    count = ir.constant(domain.extent)
    if loop.kind == "vector" and (wide := wide_accesses.WideStore.of(loop, frame)):
        with builder.either(wide.is_possible()) as otherwise:
            wide.emit()
            otherwise()
            _counted(frame, loop)
        return
    is_unrolled = loop.kind == "unroll" or (
        loop.kind == "vector" and (count or 0) <= _UNROLLED_LANES
    )
    if count is None or not is_unrolled or ir.leaves_loop(loop.body):
        _counted(frame, loop)
        return
    start = evaluate(domain.start)
    with frame.knowing(frame.bounds.enter(loop)):
        for step in range(count):
            frame.bound[loop.var] = builder.binary("add nsw", start, integer(step))
            emit_body(frame, loop.body)


def _counted(frame: KernelFrame, loop: ir.For) -> None:
    evaluate = ThreadEvaluator(frame)
    start, stop = map(evaluate, ir.own_exprs(loop))
    stride = evaluate(loop.stride) if isinstance(loop, Strided) else integer(1)
    with (
        frame.breakable() as done,
        frame.builder.counted_loop(start, stop, done, stride.name) as counter,
        frame.knowing(frame.bounds.enter(loop)),
    ):
        frame.bound[loop.var] = counter
        emit_body(frame, loop.body)
