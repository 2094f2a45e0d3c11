"""Random programs under random schedules give what the interpreter gives with no schedule."""

import json
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from numpy_oracle import assert_same, ints, sparse_ints
from random_programs import SPARSE_FORMATS, STAGES, UPDATES, Program
from random_steps import STEPS, NothingToPick, Picker

import einloom as el
from einloom import ir, lower, target, tvm
from einloom.ir.verify import verify
from einloom.schedule import Trace

LEAST_SHARE_ACCEPTED = 0.15


def outputs(run, arguments):
    copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
    results = run(*copies)
    return copies if results is None else results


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


def check_case(module, arguments, seed, tally, compiled):
    random, sch = Random(seed), el.Schedule(module, seed=seed)
    try:
        for step in random.choices(STEPS, k=random.randint(2, 12)):
            before = sch.mod["main"]
            try:
                step(sch, Picker(sch, random))
            except NothingToPick:
                continue
            except el.ScheduleError:
                assert sch.mod["main"] == before
                tally[step, "refused"] += 1
            else:
                verify(sch.mod["main"])
                tally[step, "accepted"] += 1
        func, wanted = sch.mod["main"], outputs(el.interpret(module), arguments)
        runners = [el.interpret(func), el.interpret(with_parallel_loops_reversed(shrunk(func)))]
        for run in runners + ([el.build(sch)] if compiled else []):
            assert_same(outputs(run, arguments), wanted)
        if seed % 4 == 0:
            check_replays(sch, module)
    except Exception as error:
        error.add_note(f"seed {seed}\n{module}\n{sch.trace.simplified()}\n{sch.mod}")
        raise


def check_script(seed, tally, compiled):
    program = Program(Random(-seed))
    check_case(el.parse(program.text, "script"), program.arguments(), seed, tally, compiled)
    return program.kinds


@pytest.mark.parametrize("quarter", range(4))
def test_random_scripts(quarter, exhaustive):
    if quarter and not exhaustive:
        pytest.skip("make test-all runs the other seeds")
    tally, kinds = Counter(), set()
    for seed in range(2500 * quarter, 2500 * quarter + (2500 if exhaustive else 250)):
        kinds |= check_script(seed, tally, compiled=seed % 5 == 1)
    assert kinds == {stage.__name__ for stage in STAGES + UPDATES}
    for step in STEPS:
        accepted, refused = tally[step, "accepted"], tally[step, "refused"]
        assert accepted >= LEAST_SHARE_ACCEPTED * (accepted + refused) > 0, step.__name__


# What the planner emits and no script does: merges, patterns, assembly, folds of several values.
PLANNED = [
    lambda s, t, x: (s + t) @ x,
    lambda s, t, x: (s * t).sum(axis=1) + 1,
    lambda s, t, x: s.T @ (x[:4] * 2),
    lambda s, t, x: s * (x[:4] @ x.T) * 2,
    lambda s, t, x: (s @ t.T, s + t),
    lambda s, t, x: (x.argmax(axis=0), (x - x.max(axis=1, keepdims=True)).T @ x),
]


def check_planned(seed, tally, compiled):
    random = Random(-seed)
    s, t = (
        el.convert(sparse_ints(4, 5, seed=seed + n), random.choice(SPARSE_FORMATS)) for n in (0, 1)
    )
    arguments = [s, t, ints(5, 3, seed=seed)]
    check_case(el.jit(random.choice(PLANNED)).lower(*arguments), arguments, seed, tally, compiled)


def test_random_planned_programs(exhaustive):
    for seed in range(1000 if exhaustive else 40):
        check_planned(seed, Counter(), compiled=seed % 2 == 1)
