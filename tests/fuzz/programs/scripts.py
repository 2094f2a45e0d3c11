"""Random scripts, however scheduled, give what the interpreter gives with no schedule."""

import json
from dataclasses import replace

import einloom as el
from einloom import ir, lower, tvm
from einloom.backends.cpu import target
from einloom.schedule import Trace
from fuzz.guards import twin_of
from fuzz.programs.script_source import Program
from fuzz.programs.steps import IMPERATIVE_STEPS, STEPS, scheduled


def with_parallel_loops_reversed(func):
    """Threads hide a race on so little data, and this doesn't."""

    def reverse(stmt):
        if not isinstance(stmt, ir.For) or stmt.kind in ("serial", "unroll"):
            return (stmt,)
        step = ir.Var("step")
        mirror = ir.Let(stmt.var, stmt.domain.start + stmt.domain.stop - 1 - step)
        return (replace(stmt, var=step, body=(mirror, *stmt.body)),)

    return replace(func, body=ir.transform(func.loops, reverse))


def shrunk(func):
    """The interpreter then checks each access against the smaller buffers."""
    for step in (lower.dissolve_blocks, lower.shrink_buffers):
        func = step(func, target.resolve())
    return func


def check_replays(sch, module):
    from_python, from_json = el.Schedule(module), el.Schedule(module)
    exec(str(sch.trace), {"sch": from_python})
    Trace.from_json(json.loads(json.dumps(sch.trace.as_json()))).apply_to_schedule(from_json)
    for again in (from_python, from_json):
        tvm.ir.assert_structural_equal(again.mod, sch.mod)
        assert str(again.trace) == str(sch.trace)


def parsed(case):
    program = Program(case.rng)
    case.note(program.text)
    return el.parse(program.text, "script"), program.arguments()


def check_automatic(case):
    module, args = parsed(case)
    case.compare(el.build(module, auto=case.chance(0.9)), el.interpret(module), args)


PASSES = """Simplify Simplify RemoveNoOp LowerInitBlock LowerOpaqueBlock CompactBufferAllocation
    FlattenBuffer UnrollLoop ConvertForLoopsToSerial"""


def split_by_sizes(sch, pick):
    shapes = [getattr(each, "shape", ()) for each in sch.mod["main"].params]
    size = pick.one([size for shape in shapes for size in shape])
    factor = pick.one([size, size // 2, size - 3, (size + 2) // 3])
    sch.split(pick.loop(), pick.one([[None, factor], [factor, None], [None, factor, 2]]))


def check_passes(case):
    module, args = parsed(case)
    lowered = scheduled(case, module, [*STEPS, *[split_by_sizes] * 8]).mod
    case.note(names := case.rng.choices(PASSES.split(), k=3))
    for name in names:
        lowered = getattr(tvm.tir.transform, name)()(lowered)
    case.compare(el.build(lowered), el.interpret(module), args)


def check_scheduled(case):
    module, args = parsed(case)
    sch = scheduled(case, module, STEPS + IMPERATIVE_STEPS * case.chance(0.3))
    reversed_run = el.interpret(with_parallel_loops_reversed(shrunk(sch.mod["main"])))
    runs = [el.build(sch), *[reversed_run] * case.chance(0.5)]
    if case.chance(0.1):
        check_replays(sch, module)
        runs.append(el.interpret(el.parse(sch.mod.script(), "script")))
    el.interpret(module)(*(after := list(map(twin_of, args))))
    for run in runs:
        case.expect(run, args, None, after)
