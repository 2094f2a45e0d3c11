"""Where a kernel asks whether to stop, for Ctrl-C.

A counted loop that may run for long is cut into stretches, and asks between them, so its body is as
it would have been. No loop asks that is certain to be short, or that makes one pass over memory.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from einloom import analysis, ir
from einloom.backends.cpu.codegen.exprs import Evaluator
from einloom.backends.cpu.codegen.frame import Frame
from einloom.backends.cpu.codegen.strips import FINAL
from einloom.backends.cpu.codegen.vectors import holds_tile
from einloom.backends.llvm.builder import LlvmValue, integer
from einloom.lower.interiors import PIECE

_SHORT = 1 << 28  # steps, which take well under a second
_PASS = 1 << 20  # what the trips of one pass over an array of unknown size count as
_STRETCH = 1 << 20  # cycles between polls, of which a poll takes about 50
_WHILE_STRETCH = 1 << 12  # trips
_WHILE_TRIPS = {"unknown": 1, "pass": _PASS, "search": 4}
# A loop whose length only the data decides counts as a trip or a few, and may have many thousands.
_ROWS_STRETCH = 1 << 12  # cycles, counted that way, around one such loop
_FEWEST_ROWS = 32  # in such a stretch, and all that there are around several, one inside another
_LANES = 8
_TINY = 40  # instructions


@contextmanager
def counted_loop(
    frame: Frame, loop: ir.For, start: LlvmValue, stop: LlvmValue, done: str
) -> Iterator[LlvmValue]:
    builder, marks = frame.builder, loop.annotations
    rolled = FINAL in marks or PIECE in marks or holds_tile(loop)
    if not frame.unit.polled or _steps((loop,), frame.bounds) <= _SHORT:
        with builder.counted_loop(start, stop, done, rolled=rolled) as counter:
            yield counter
        return
    unknowns = _unknown_lengths(loop, frame.bounds.enter(loop))
    if unknowns and loop.kind in ("parallel", "scatter"):
        poll(frame)  # a task may be shorter than a stretch, and still take long
    length = _stretch_length(frame, loop, unknowns)
    resume, stretch = builder.slot("i64"), builder.label("stretch")
    builder.line(f"store {start}, {resume}")
    with builder.scope():
        builder.start(stretch)
        first = builder.effect("i64", 0, f"load i64, {resume}")
        end = builder.intrinsic(
            "llvm.smin", builder.intrinsic("llvm.sadd.sat", first, length), stop
        )
        with builder.counted_loop(first, end, builder.label("pause"), rolled=rolled) as counter:
            yield counter
        builder.leave_if(builder.binary("icmp eq", end, stop), done)
        poll(frame)
        builder.line(f"store {end}, {resume}\nbr label %{stretch}\n{done}:")


def _stretch_length(frame: Frame, loop: ir.For, unknowns: int) -> LlvmValue:
    if unknowns > 1:
        return integer(_FEWEST_ROWS)
    work = analysis.work(loop)
    if ir.has_check(work) or frame.varies(work):
        return integer(1)
    cycles = integer(_ROWS_STRETCH if unknowns else _STRETCH)
    trips = frame.builder.binary("udiv", cycles, Evaluator(frame)(work))
    return frame.builder.binary("add", trips, integer(_FEWEST_ROWS if unknowns else 1))


def _unknown_lengths(loop: ir.For | ir.While, bounds: analysis.Bounds) -> int:
    """How deeply the loops in this one nest whose length is unknown outside it."""
    inner = ir.defined_variables((loop,))

    def depth(body: ir.Body, bounds: analysis.Bounds) -> int:
        return max((own_depth(stmt, bounds) for stmt in body), default=0)

    def own_depth(stmt: ir.Stmt, bounds: analysis.Bounds) -> int:
        if isinstance(stmt, ir.For) and isinstance(stmt.domain, ir.Range):
            extent = stmt.domain.extent
            varies = not extent.variables.isdisjoint(inner) or bool(ir.tensors_in(extent))
            return (varies and _trips(stmt, bounds) >= _PASS) + depth(stmt.body, bounds.enter(stmt))
        is_pass = isinstance(stmt, ir.While) and stmt.length == "pass"
        return is_pass + max((depth(nested, bounds) for nested in ir.bodies(stmt)), default=0)

    return depth(loop.body, bounds)


def trips_per_count(frame: Frame, loop: ir.While) -> int:
    """Counting would slow a tiny `while` loop, so that is written out several times."""
    inner = list(ir.statements(loop.body))
    if not _counts(frame, loop) or any(isinstance(s, ir.For | ir.While) for s in inner):
        return 1
    return 4 if len(inner) + analysis.operations(*ir.all_exprs((loop,))) <= _TINY else 1


def _counts(frame: Frame, loop: ir.While) -> bool:
    """A pass over memory, as in a merge, is long only if it has loops inside."""
    if not frame.unit.polled or loop.length == "search":
        return False
    return loop.length == "unknown" or _steps((loop,), frame.bounds) > _SHORT


def _trip_weight(loop: ir.While, bounds: analysis.Bounds) -> float:
    if loop.length == "unknown":
        return _steps(loop.body, bounds) / 256
    if (unknowns := _unknown_lengths(loop, bounds)) > 1:
        return _WHILE_STRETCH / _FEWEST_ROWS
    one_trip = ir.For(ir.Var("trip"), ir.Range.below(ir.as_index(1)), loop.body)
    cycles = analysis.estimate(analysis.work(one_trip))
    trips = _ROWS_STRETCH / cycles + _FEWEST_ROWS if unknowns else _STRETCH / cycles
    return _WHILE_STRETCH / trips


def count_trip(frame: Frame, loop: ir.While) -> None:
    """A function's `while` loops share one count, so that many short ones add up."""
    builder = frame.builder
    if not _counts(frame, loop):
        return
    frame.trips_left = frame.trips_left or builder.slot("i32", str(_WHILE_STRETCH))
    weight = integer(math.ceil(min(_trip_weight(loop, frame.bounds), _WHILE_STRETCH)), "i32")
    left = builder.binary("sub", builder.effect("i32", 0, f"load i32, {frame.trips_left}"), weight)
    builder.line(f"store {left}, {frame.trips_left}")
    with builder.when(builder.binary("icmp slt", left, integer(0, "i32"))):
        builder.line(f"store i32 {_WHILE_STRETCH}, {frame.trips_left}")
        poll(frame)


def between_nests(frame: Frame, body: ir.Body) -> set[int]:
    """The statements to poll before, where short loops in a row make a long function."""
    places, steps = set(), 0.0
    for position, stmt in enumerate(body if frame.unit.polled and not frame.loop_exits else ()):
        if steps > _SHORT and ir.bodies(stmt):
            places.add(position)
            steps = 0
        if position + 1 < len(body):
            steps += _steps((stmt,), frame.bounds)
    return places


def poll(frame: Frame) -> None:
    builder = frame.builder
    status = builder.effect("i32", 0, builder.call_text("einloom_poll", "i32") + " cold")
    frame.exit_if(builder.binary("icmp ne", status, integer(0, "i32")), status)


def _steps(body: ir.Body, bounds: analysis.Bounds) -> float:
    """About the most statements that `body` runs. A `while` that counts its trips has one here."""
    steps = 1.0
    for stmt in body:
        if isinstance(stmt, ir.For):
            steps += _trips(stmt, bounds) * _steps(stmt.body, bounds.enter(stmt))
        elif isinstance(stmt, ir.While):
            steps += _WHILE_TRIPS[stmt.length] * _steps(stmt.body, bounds)
        elif isinstance(stmt, ir.Invoke) and not stmt.is_intrinsic:
            steps += _PASS
        else:
            steps += sum(_steps(nested, bounds) for nested in ir.bodies(stmt)) + 1
    return steps


def _trips(loop: ir.For, bounds: analysis.Bounds) -> float:
    most = bounds.high(extent := loop.range.extent)
    if most is None or (most > _PASS and not isinstance(extent, ir.Const)):
        return _PASS if _walks_memory(loop) else math.inf
    return max(most / _LANES if loop.kind == "vector" else most, 1)


@ir.remembered
def _walks_memory(loop: ir.Stmt) -> bool:
    """Whether each trip touches a new element, so that the machine's memory limits the trips."""
    assert isinstance(loop, ir.For)
    moving = {loop.var}
    for stmt in ir.statements(loop.body):
        exprs = ir.own_exprs(stmt)
        if isinstance(stmt, ir.For | ir.Let) and _moves(exprs[0], moving):
            moving.add(stmt.var)
        if any(_moves(index, moving) for load in ir.loads(*exprs) for index in load.indices):
            return True
    return False


def _moves(index: ir.Expr, moving: set[ir.Var]) -> bool:
    if isinstance(index, ir.Checked):
        return _moves(index.operands[0], moving)
    steps = (ir.coefficient(index, var) for var in moving & index.variables)
    return index.dtype is ir.INDEX and any(ir.constant(step) != 0 for step in steps)
