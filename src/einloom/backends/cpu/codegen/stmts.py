"""Statements. A vector loop's body is written once, for all its lanes together."""

from dataclasses import replace
from functools import partial

from einloom import analysis, ir
from einloom.backends.cpu.codegen import memory, polling, strips, vectors
from einloom.backends.cpu.codegen.allocation import allocate
from einloom.backends.cpu.codegen.exprs import Evaluator
from einloom.backends.cpu.codegen.frame import Frame, Lanes
from einloom.backends.cpu.codegen.intrinsics import emit_intrinsic
from einloom.backends.llvm.builder import LlvmValue, integer, literal
from einloom.backends.llvm.types import value_type
from einloom.lower.guards import sizes_a_buffer, whole_width
from einloom.lower.interiors import PIECE
from einloom.lower.lookups import is_lookup
from einloom.lower.outlining import Outlined, has_tasks
from einloom.schedule.reshaping import NARROW_GATHERS

_NARROW_LANES = 32  # quantised weights seldom come in shorter groups


def emit_body(frame: Frame, body: ir.Body) -> None:
    due: dict[int, list[LlvmValue]] = {}
    last_uses: dict[ir.Tensor, int] = {}
    polls = polling.between_nests(frame, body)
    with frame.inside(frame.bounds, frame.lanes):
        done = 0
        for position, stmt in enumerate(body):
            if position in polls:
                polling.poll(frame)
            if position < done:
                pass
            elif count := _interleave(frame, body, position):
                done = position + count
            elif not isinstance(stmt, ir.Alloc):
                _emit(frame, stmt)
            elif (slot := allocate(frame, stmt.tensor, stmt.location)) is not None:
                last_uses = last_uses or _last_uses(body)
                due.setdefault(max(last_uses.get(stmt.tensor, 0), position), []).append(slot)
            for slot in due.pop(position, ()):
                frame.free(slot)


def _last_uses(body: ir.Body) -> dict[ir.Tensor, int]:
    """A tensor is in use for as long as any view of it is."""
    last = ir.last_uses(body)
    for view in reversed([stmt for stmt in ir.statements(body) if isinstance(stmt, ir.View)]):
        last[view.base] = max(last.get(view.base, 0), last.get(view.tensor, 0))
    return last


def _interleave(frame: Frame, body: ir.Body, start: int) -> int:
    """Joins stores that fill each other's gaps, as a complex number's do. Gives their number."""
    first, lanes = body[start], frame.lanes
    if lanes is None or lanes.mask is not None or not isinstance(first, ir.Store):
        return 0
    offset = analysis.offset(first.target)
    step = ir.constant(ir.coefficient(offset, lanes.var)) or 0
    stores = [each for each in body[start : start + max(step, 0)] if isinstance(each, ir.Store)]
    if step < 2 or step not in memory.SHUFFLED_STEPS or len(stores) < step:
        return 0
    for gap, each in enumerate(stores):
        tensor = each.target.tensor
        beside = tensor is first.target.tensor and analysis.offset(each.target) is offset + gap
        if not beside or tensor in ir.tensors_in(each.value, offset):
            return 0
    evaluate = Evaluator(frame)
    if (address := evaluate.address(first.target)).step != step:
        return 0
    memory.store_interleaved(frame, address, [evaluate(each.value) for each in stores])
    return step


def _emit(frame: Frame, stmt: ir.Stmt) -> None:
    builder, evaluate = frame.builder, Evaluator(frame)
    match stmt:
        case ir.For():
            _loop(frame, stmt)
        case ir.Store(target, value):
            evaluate.share_rows(value)
            _store(frame, evaluate, target, value)
        case ir.Reduce():
            _reduce(frame, stmt)
        case ir.IfElse():
            _branch(frame, stmt)
        case ir.Let(var, value):
            frame.bound[var] = evaluate(value)
            if frame.lanes and frame.bound[var].lanes:
                frame.lanes = replace(frame.lanes, varying=frame.lanes.varying | {var})
        case ir.View(tensor, base):
            frame.bound[tensor] = frame.lookup(base)
            frame.on_stack.pop(base, None)  # it can now change under another name
        case ir.While():
            _repeat(frame, stmt)
        case ir.Break():
            builder.leave_if(literal(ir.TRUE), frame.loop_exits[-1])
        case ir.Check(condition, failure):
            fails = builder.binary("xor", evaluate(condition), literal(ir.TRUE))
            evaluate.fail_if(builder.splat(fails, frame.mask.lanes if frame.mask else 0), failure)
        case ir.Invoke() if stmt.is_intrinsic:
            emit_intrinsic(frame, stmt)
        case ir.Invoke(kernel=ir.Func()):
            _call_kernel(frame, stmt)
        case ir.Invoke():
            _invoke(frame, stmt)
        case ir.Prefetch(target):
            memory.prefetch(frame, evaluate.address(target))
        case _:
            raise AssertionError(f"{type(stmt).__name__} should have been lowered")


def _store(frame: Frame, evaluate: Evaluator, target: ir.Load, value: ir.Expr) -> None:
    result = evaluate(value)
    if frame.lanes and evaluate.looks_up(target):
        whole = frame.builder.splat(result, frame.lanes.count)
        for lane, (scalar, own) in enumerate(evaluate.lane_by_lane(target)):
            part = frame.builder.pure(
                whole.element, 0, f"extractelement {whole}, i64 {lane}", whole
            )
            memory.store(frame, scalar.address(own), part)
        return
    if isinstance(value, ir.Prim) and value.op == "select" and target in value.args[1:]:
        result = memory.kept_blended(frame, target.tensor, result)
    memory.store(frame, evaluate.address(target), result)


def _call_kernel(frame: Frame, call: ir.Invoke) -> None:
    builder, evaluate, operands = frame.builder, Evaluator(frame), ["ptr %host"]
    for argument, access in zip(call.arguments, call.accesses, strict=True):
        if access and isinstance(argument, ir.Load):
            operands.append(str(evaluate.address(argument).pointer))
        else:
            operands.append(str(evaluate(argument)))
    symbol = frame.unit.callees[id(call.kernel)]
    status = builder.effect("i32", 0, f"call i32 @{symbol}({', '.join(operands)})")
    frame.exit_if(builder.binary("icmp ne", status, integer(0, "i32")), status)


def _invoke(frame: Frame, call: ir.Invoke) -> None:
    builder, evaluate, operands = frame.builder, Evaluator(frame), []
    for argument, access in zip(call.arguments, call.accesses, strict=True):
        if access and isinstance(argument, ir.Load):
            operands.append(evaluate.address(argument).pointer)
        elif argument.dtype.bits < 32:  # C widens these
            operands.append(evaluate(ir.cast(argument, ir.INT32)))
        else:
            operands.append(evaluate(argument))
    # Declared as data, a function can be called with any types, and LLVM assumes nothing of it.
    builder.declarations.add(f"@{call.function} = external global i8")
    text = f"@{call.function}({', '.join(map(str, operands))})"
    if call.result is None:
        builder.line(f"call void {text}")
    else:
        returned = builder.effect(type := value_type(call.result.dtype), 0, f"call {type} {text}")
        memory.store(frame, Evaluator(frame).address(call.result), returned)


def _reduce(frame: Frame, stmt: ir.Reduce) -> None:
    builder, evaluate, reducer = frame.builder, Evaluator(frame), stmt.reducer
    addresses = [evaluate.address(target) for target in stmt.targets]
    evaluate.share_rows(stmt.values[0])
    across_lanes = frame.lanes is not None and not addresses[0].lanes
    fuses = reducer.name == "add" and not across_lanes and not frame.unit.func.strict_fp
    if fuses and (factors := ir.real_factors(stmt.values[0])):
        a, b = map(evaluate, factors)
        total = builder.intrinsic("llvm.fmuladd", a, b, memory.load(frame, addresses[0]))
        memory.store(frame, addresses[0], total)
        return
    if frame.unit.func.handwritten and not across_lanes and (best := _running_best(stmt)):
        _store(frame, evaluate, stmt.targets[0], best)
        return
    items = [evaluate(value) for value in stmt.values]
    if across_lanes:
        items = _fold_lanes(frame, reducer, items)
    totals = [memory.load(frame, address) for address in addresses]
    for address, total in zip(addresses, evaluate.combined(reducer, totals + items), strict=True):
        memory.store(frame, address, total)


def _running_best(fold: ir.Reduce) -> ir.Expr | None:
    """A maximum that passes over NaN is `x > m ? x : m` again, which is one instruction."""
    total, name = fold.targets[0], fold.reducer.name
    if fold.reducer.is_running_best:
        return fold.reducer.apply((total,), fold.values)[0]
    match fold.values[0]:
        case ir.Prim("select", (test, item, idle)) if name in ("max", "min"):
            if test is ir.prim("eq", item, item) and idle is fold.reducer.identity[0]:
                pair = (total, item) if name == "max" else (item, total)
                return ir.select(ir.prim("lt", *pair), item, total)
    return None


def _fold_lanes(frame: Frame, reducer: ir.Reducer, items: list[LlvmValue]) -> list[LlvmValue]:
    """Folds the upper half of the lanes into the lower, until one is left."""
    builder, lanes = frame.builder, frame.lanes
    assert lanes is not None
    items = [builder.splat(item, lanes.count) for item in items]
    if lanes.mask is not None:
        idle = map(literal, reducer.neutral)
        items = [builder.select(lanes.mask, *pair) for pair in zip(items, idle, strict=True)]
    if reducer.is_running_best:  # neighbours join instead, and the start takes the place of a NaN
        start = builder.splat(literal(reducer.identity[0]), lanes.count)
        items = Evaluator(frame).combined(reducer, [start, *items])
    if reducer.name == "add" and items[0].element == "i32":  # LLVM then multiplies in pairs
        name = f"llvm.vector.reduce.add.v{lanes.count}i32"
        return [builder.pure("i32", 0, builder.call_text(name, "i32", items[0]), items[0])]
    if reducer.name == "or" and items[0].element == "i1":
        return [builder.any(items[0])]
    while (half := items[0].lanes // 2) > 0:
        every = range(2 * half)
        sides = (every[::2], every[1::2]) if reducer.ordered else (every[:half], every[half:])
        operands = [builder.shuffle(item, side) for side in sides for item in items]
        items = Evaluator(frame).combined(reducer, operands)
    return [builder.pure(v.element, 0, f"extractelement {v}, i64 0", v) for v in items]


def _branch(frame: Frame, stmt: ir.IfElse) -> None:
    builder, evaluate = frame.builder, Evaluator(frame)
    holds = evaluate(stmt.condition)
    if holds.lanes:
        fails = builder.binary("xor", holds, literal(ir.TRUE))
        sides = ((stmt.then, stmt.condition, holds), (stmt.otherwise, ir.TRUE, fails))
        skips = _may_be_rare(frame, stmt)
        for body, condition, mask in sides:
            with evaluate.masked(
                condition, mask, ir.all_exprs(body), often_idle=skips and bool(body)
            ):
                emit_body(frame, body)
        return
    frame.branch(stmt, holds, partial(emit_body, frame))


def _may_be_rare(frame: Frame, branch: ir.IfElse) -> bool:
    """Whether it is a lone test of data around slow masked stores, which idle vectors skip."""
    is_slow = frame.unit.func.handwritten and not frame.unit.target.cheap_masks
    is_lone = frame.mask is None and not branch.otherwise and not any(map(ir.bodies, branch.then))
    used = ir.tensors_in(branch.condition), ir.written_tensors(branch.then)
    return (
        is_slow
        and is_lone
        and all(any(x.rank and x not in frame.on_stack for x in each) for each in used)
    )


def _repeat(frame: Frame, loop: ir.While) -> None:
    with frame.endless_loop():
        for _ in range(polling.trips_per_count(frame, loop)):
            frame.break_unless(Evaluator(frame)(loop.condition))
            emit_body(frame, loop.body)
        polling.count_trip(frame, loop)


def _loop(frame: Frame, loop: ir.For) -> None:
    assert isinstance(loop.domain, ir.Range)
    start, stop, extent = loop.domain.start, loop.domain.stop, ir.constant(loop.domain.extent)
    if extent is not None and extent <= 0:
        return
    if extent is not None and (loop.kind == "unroll" or (extent == 1 and loop.kind != "serial")):
        for step in range(extent):
            emit_body(frame, _with_value(loop, start + step))
    elif loop.kind == "vector" and frame.lanes is None and vectors.vectorisable(loop):
        _vector_loop(frame, loop, loop.domain)
    elif isinstance(loop, Outlined) and frame.lanes is None:
        _launch(frame, loop, loop.domain)
    else:
        evaluate = Evaluator(frame)
        _serial_loop(frame, loop, evaluate(start), evaluate(stop))


def _with_value(loop: ir.For, value: ir.Expr) -> ir.Body:
    if ir.tensors_in(value) or sizes_a_buffer(loop) or has_tasks(loop.body):
        return (ir.Let(loop.var, value), *loop.body)
    return ir.map_exprs(loop.body, ir.substituter({loop.var: value}))


def _serial_loop(frame: Frame, loop: ir.For, start: LlvmValue, stop: LlvmValue) -> None:
    with (
        frame.breakable() as done,
        polling.counted_loop(frame, loop, start, stop, done) as counter,
        frame.inside(frame.bounds.enter(loop), frame.lanes),
    ):
        frame.bound[loop.var] = counter
        emit_body(frame, loop.body)


def _vector_loop(frame: Frame, loop: ir.For, domain: ir.Range) -> None:
    count = whole_width(loop, frame.unit.target)
    if count is None:
        count = vectors.native_lanes(loop, frame.unit.target)
        handwritten = frame.unit.func.handwritten  # no recipe has chosen a width, or a start
        if handwritten and strips.is_widening_sum(loop):
            emit_body(frame, strips.folded_at_once(loop, min(count, _NARROW_LANES)))
            return
        widths = strips.widths(loop, count, frame.unit.target, handwritten)
        stored = strips.first_store(loop) if handwritten else None
        aligns = stored is not None and PIECE not in loop.annotations
        skip = _misalignment(frame, stored, count) if stored and aligns else None
        is_apart = stored is not None and bool(frame.unit.disjoint)
        ends = strips.cheapest_ends(loop, widths, frame.unit.target) if is_apart else "masked"
        if handwritten and any(is_lookup(x, loop.var) for x in ir.loads(*ir.all_exprs(loop.body))):
            ends = "scalar"  # a masked gather tests each lane
        emit_body(frame, strips.strip_mined(loop, widths, skip, ends))
        return
    first, body = domain.start, loop.body
    if ir.tensors_in(first):
        first = ir.Var("first")
        frame.bound[first] = Evaluator(frame)(domain.start)
    body = vectors.with_own_cells(body, loop.var - first, count)
    if ir.constant(domain.extent) != count:
        body = (ir.IfElse(ir.less(loop.var, first + domain.extent), body),)
    lanes = Lanes(
        loop.var, first, count, frozenset([loop.var]), narrow=NARROW_GATHERS in loop.annotations
    )
    with frame.inside(frame.bounds.bind(loop.var, first, first + count), lanes):
        emit_body(frame, body)


def _misalignment(frame: Frame, first: ir.Load, count: int) -> ir.Var:
    """How many iterations come before the loop's stores fall on whole vectors."""
    builder, skip = frame.builder, ir.Var("skip", low=0, high=count - 1)
    address = builder.convert("ptrtoint", Evaluator(frame).address(first).pointer, "i64")
    behind = builder.binary("udiv", address, integer(first.dtype.size))
    ahead = builder.binary("sub", integer(0), behind)
    frame.bound[skip] = builder.binary("and", ahead, integer(count - 1))
    return skip


def _launch(frame: Frame, loop: Outlined, domain: ir.Range) -> None:
    """The task gets its arguments through a context on the stack, constants aside."""
    builder, evaluate, start = frame.builder, Evaluator(frame), ir.Var("start")
    count, first, grain = map(evaluate, (domain.extent, domain.start, analysis.grain(loop)))
    arguments = {start: first, **{name: frame.lookup(name) for name in loop.params}}
    passed = {name: value for name, value in arguments.items() if value.name[0] == "%"}
    context, task = builder.slot(f"[{len(passed)} x i64]"), Frame(frame.unit, frame.bounds)
    task.bound.update(arguments)
    for position, (name, value) in enumerate(passed.items()):
        place = integer(position)
        builder.line(f"store {value}, {memory.advance(frame, context, ir.INDEX, place)}")
        cell = task.builder.at_entry("ptr", f"getelementptr i64, ptr %context, {place}")
        task.bound[name] = task.builder.at_entry(value.element, f"load {value.type}, {cell}")
    function = _define_task(task, loop, task.bound[start])
    call = builder.call_text("einloom_parallel", "i32", function, context, count, grain)
    status = builder.effect("i32", 0, call)
    frame.stores.update(ir.written_tensors(loop.body))
    frame.exit_if(builder.binary("icmp ne", status, integer(0, "i32")), status)


def _define_task(task: Frame, loop: Outlined, start: LlvmValue) -> LlvmValue:
    """It runs the iterations from `%begin` up to `%end`, counted from the loop's `start`."""
    begin, end = (
        task.builder.binary("add nsw", start, LlvmValue(name, "i64")) for name in ("%begin", "%end")
    )
    _serial_loop(task, loop, begin, end)
    name = f"@{task.unit.symbol}.task{len(task.unit.definitions)}"
    task.finish(f"define internal i32 {name}(ptr %context, i64 %begin, i64 %end)")
    return LlvmValue(name, "ptr")
