"""Traces, samples and undo."""

import json
import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers.schedules import MATMUL_RELU, STENCIL, assert_unchanged, outline

import einloom as el
from einloom.schedule import Trace

SAVED = Path(__file__).with_name("trace_v1.json")


def searched(seed, decision=None):
    sch = el.Schedule(MATMUL_RELU, seed=seed)
    block = sch.get_block("Y")
    _, j, k = sch.get_loops(block)
    j0, j1 = sch.split(j, factors=sch.sample_perfect_tile(j, 2, decision=decision))
    sch.reorder(j0, k, j1)
    sch.reverse_compute_at("C", j0)
    sch.transform_layout(block, ("write", 0), lambda i, j: (j // 2, i, j % 2))
    sch.annotate(block, "notes", {"limit": math.inf, "width": np.int64(3)})
    sch.enter_postproc()
    sch.decompose_reduction(block, k)
    return sch


def test_a_trace_reads_as_python():
    assert searched(0, [2, 4]).trace.as_python(remove_postproc=True)[:4] == [
        "b0 = sch.get_block('Y')",
        "l1, l2, l3 = sch.get_loops(b0)",
        "v4, v5 = sch.sample_perfect_tile(loop=l2, n=2, decision=[2, 4])",
        "l6, l7 = sch.split(l2, factors=[v4, v5])",
    ]


@pytest.mark.parametrize("seed", range(3))
def test_a_trace_replays_its_decisions(seed):
    sch, again = searched(seed), el.Schedule(MATMUL_RELU, seed=99)
    exec(str(sch.trace), {"sch": again})
    assert again.mod.script() == sch.mod.script() == searched(seed).mod.script()


def test_the_saved_format_stays_readable():
    saved, sch = json.loads(SAVED.read_text()), el.Schedule(MATMUL_RELU)
    Trace.apply_json_to_schedule(saved, sch)
    assert outline(sch) == "i:6 j_0:2 (j_1_init:4 Y_init | k:5 j_1:4 Y_update | ax0:4 C)"
    assert_unchanged(sch, MATMUL_RELU)
    assert json.loads(json.dumps(searched(0, [2, 4]).trace.as_json(), allow_nan=False)) == saved


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2"),
        ('"einloom.trace"', '"other"', "as_json"),
        ('"reorder"', '"__init__"', "no primitive"),
        ('"steps"', '"stops"', "damaged"),
        ("lambda i0, i1: [", "lambda i0, i1: [print(), ", "not an index map"),
        ('"factors"', '"sizes"', "sizes"),
        ('"l6"', '"l6", "name": 5', "damaged"),
    ],
)
def test_a_damaged_trace_is_an_error(old, new, message):
    saved = json.loads(SAVED.read_text().replace(old, new))
    with pytest.raises(el.ScheduleError, match=message):
        Trace.apply_json_to_schedule(saved, el.Schedule(MATMUL_RELU))


def test_a_decision_can_be_changed():
    trace = searched(0, [2, 4]).trace
    (sample,) = trace.decisions
    edited, provided = el.Schedule(MATMUL_RELU), el.Schedule(MATMUL_RELU)
    trace.with_decision(sample, [4, 2], remove_postproc=True).apply_to_schedule(edited)
    trace.apply_to_schedule(provided, True, decision_provider=lambda *_: [4, 2])
    assert outline(edited) == outline(provided) == "i:6 j_0:4 (k:5 j_1:2 Y | ax0:2 C)"


def test_an_automatic_schedule_replays():
    a = np.zeros((600, 700), "float32")
    module = el.jit(lambda a, b: el.softmax(a @ b.T)).lower(a, a)
    automatic, again = el.autoschedule(module), el.Schedule(module)
    exec(str(automatic.trace), {"sch": again})
    assert again.mod.script() == automatic.mod.script() != module.script()


def test_samples_follow_their_distributions():
    sch = el.Schedule(MATMUL_RELU, seed=1)
    drawn = Counter(sch.get(sch.sample_categorical([2, 4, 8], [0.8, 0, 0.2])) for _ in range(500))
    assert drawn.keys() == {2, 8} and 350 < drawn[2] < 450
    _, j = sch.get_loops("C")
    tiles = {tuple(map(sch.get, sch.sample_perfect_tile(j, 3, 2))) for _ in range(100)}
    assert tiles == {(8, 1, 1), (4, 2, 1), (2, 4, 1), (1, 8, 1), (4, 1, 2), (2, 2, 2), (1, 4, 2)}


def test_each_possible_location_is_sampled():
    def sampled(seed):
        sch = el.Schedule(STENCIL, seed=seed)
        sch.compute_at("B", sch.sample_compute_location("B"))
        return outline(sch)

    assert set(map(sampled, range(20))) == {"i:8 C", "i:10 B | i:8 C", "i:8 (ax0:3 B | C)"}


def test_undo_goes_back_step_by_step_and_keeps_the_trace_whole():
    sch = el.Schedule(MATMUL_RELU)
    first = sch.cache_read("Y", 0, "local")
    cached = sch.mod.script()
    sch.unroll(sch.get_loops(first)[0])
    i, _ = sch.get_loops("C")
    twin = sch.copy()
    sch.undo()
    assert sch.mod.script() == cached != twin.mod.script()
    sch.undo()
    sch.parallel(i)  # its query was undone too
    again = el.Schedule(MATMUL_RELU)
    sch.trace.apply_to_schedule(again)
    assert outline(again) == "i:6 j:8 k:5 Y | i:6/parallel j:8 C"
