"""The thread pool and scratch memory."""

import ctypes
import os
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.flat_functions import compiled, loop, run_python, tensor

import einloom as el
from einloom import ir
from einloom.backends.cpu.runtime import support

INT, POINTER = ctypes.c_int64, ctypes.c_void_p
TASK = ctypes.CFUNCTYPE(ctypes.c_int32, POINTER, INT, INT)


def native(name, *prototype):
    return ctypes.CFUNCTYPE(*prototype)(support.library()[name])


def parallel(task, count, grain=1):
    dispatch = native("einloom_parallel", ctypes.c_int32, TASK, POINTER, INT, INT)
    return dispatch(TASK(lambda _, begin, end: task(begin, end) or 0), None, count, grain)


@pytest.fixture(autouse=True)
def restore_thread_count():
    count = el.get_num_threads()
    yield
    el.set_num_threads(count)


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_ranges_tile_the_loop(threads):
    el.set_num_threads(threads)
    for count in (1, 2, 5, 16, 17, 1009, 2**62 + 1):
        for grain in (0, 1, 3, 500):
            ranges = []
            assert parallel(lambda *span, seen=ranges: seen.append(span), count, grain) == 0
            begins, ends = zip(*sorted(ranges), strict=True)
            assert (*begins, count) == (0, *ends)
            assert min(end - begin for begin, end in ranges) >= min(max(grain, 1), count)
            assert len(ranges) <= 8 * threads


@pytest.mark.parametrize("threads", [5, 2, 3])
def test_exactly_the_chosen_number_of_threads_take_part(threads):
    el.set_num_threads(threads)
    meeting, first_tasks = threading.Barrier(threads), {}

    def task(begin, _):
        if first_tasks.setdefault(threading.get_ident(), begin) == begin:
            meeting.wait(timeout=60)

    parallel(task, 8 * threads)
    assert not meeting.broken
    assert sorted(first_tasks.values()) == list(range(0, 8 * threads, 8))  # each its own share
    assert first_tasks[threading.get_ident()] == 0


def test_a_stalled_thread_loses_the_rest_of_its_share():
    el.set_num_threads(2)
    done, others_done = [], threading.Event()

    def task(begin, _):
        if begin == 0:
            others_done.wait(timeout=60)
        done.append(begin)
        if len(done) == 15:
            others_done.set()

    parallel(task, 16)
    assert done == [*range(8, 16), *range(7, -1, -1)]


def test_a_nested_loop_is_serial():
    el.set_num_threads(2)
    inner = []
    parallel(lambda *_: parallel(lambda *span: inner.append(span), 100), 4)
    assert inner == [(0, 100)] * 4


def test_a_failure_in_any_task_is_reported_and_then_forgotten():
    el.set_num_threads(3)
    for culprit in range(24):
        assert parallel(lambda begin, _, bad=culprit: 5 * (begin == bad), 24) == 5
        assert parallel(lambda *_: 0, 24) == 0


def test_each_iteration_runs_once_among_several_callers(exhaustive):
    n = ir.Var("n")
    x = tensor("x", n, dtype="int64")
    bump = loop(n, lambda i: [ir.Store(x[i], x[i] + 1)], "parallel", grain=1)
    call, rounds = compiled([x], [], bump).call, 200_000 if exhaustive else 3000

    def caller(length):
        counts = np.zeros(length, "int64")
        for turn in range(rounds):
            call(counts)
            if turn % 100 == 0:
                el.set_num_threads(1 + (turn // 100 + length) % 4)
        return set(counts)

    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(caller, [2, 37, 1000])) == [{rounds}] * 3


def test_a_forked_child_starts_its_own_workers():
    code = """
import ctypes, os, threading
from einloom.backends.cpu.runtime import support
TASK = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
PARALLEL = ctypes.CFUNCTYPE(ctypes.c_int32, TASK, *[ctypes.c_int64] * 3)
dispatch = PARALLEL(support.library()["einloom_parallel"])

def meet(barrier, then=int):
    dispatch(TASK(lambda *_: (barrier.wait(timeout=60), then(), 0)[2]), 0, 2, 1)

# The fork comes while another thread is in the middle of a parallel loop.
started, forked = threading.Barrier(3), threading.Event()
threading.Thread(target=meet, args=(started, forked.wait)).start()
started.wait(timeout=60)
if child := os.fork():
    forked.set()
    os.waitpid(child, 0)
else:
    both = threading.Barrier(2)
    meet(both)
    print(both.broken, el.build(scaling(5, "parallel"), auto=False)(np.ones(99)).sum(), flush=True)
    os._exit(0)
"""
    assert run_python(code, EINLOOM_NUM_THREADS=2) == "False 495.0"


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="needs Linux's list of threads")
def test_workers_start_when_needed_and_then_sleep():
    code = """
import os, time
threads = lambda: set(os.listdir("/proc/self/task"))
triple, before = el.build(scaling(3, "parallel"), auto=False), threads()
triple(np.ones(1))
print(len(threads() - before))
triple(np.ones(100))
state = lambda thread: open(f"/proc/self/task/{thread}/stat").read().split()[2]
while "R" in map(state, threads() - before):
    time.sleep(0.01)
print(*map(state, threads() - before))
"""
    assert run_python(code, EINLOOM_NUM_THREADS=3).split() == ["0", "S", "S"]


def test_the_thread_count_is_a_run_time_value():
    y = tensor("y", dtype="int64")
    seen = compiled([], [y], ir.Store(y[()], ir.THREADS))
    for count in (3, np.int32(1)):
        el.set_num_threads(count)
        assert seen() == el.get_num_threads() == count


@pytest.mark.parametrize("count", [0, -1, 10**6, 2.0, "2", None, True])
def test_bad_thread_counts(count):
    with pytest.raises(el.ArgumentError, match="number of threads"):
        el.set_num_threads(count)


@pytest.mark.parametrize("setting", ["0", "-2", "many"])
def test_a_bad_thread_setting(monkeypatch, setting):
    monkeypatch.setattr("einloom.backends.cpu.runtime.threads._count", None)
    monkeypatch.setenv("EINLOOM_NUM_THREADS", setting)
    with pytest.raises(el.ArgumentError, match="EINLOOM_NUM_THREADS"):
        el.get_num_threads()
    monkeypatch.setenv("EINLOOM_NUM_THREADS", "6")
    assert el.get_num_threads() == 6


@pytest.mark.parametrize(
    ("ours", "openmps", "count"),
    [("", "1", 1), ("", " 5,2", 5), ("3", "1", 3), ("", "0", 7), ("", "many", 7), ("", "", 7)],
)
def test_openmps_setting_counts_when_ours_is_absent(monkeypatch, ours, openmps, count):
    monkeypatch.setattr("einloom.backends.cpu.runtime.threads._count", None)
    monkeypatch.setattr("einloom.backends.cpu.runtime.threads.usable_cores", lambda: 7)
    monkeypatch.setenv("EINLOOM_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmps)
    assert el.get_num_threads() == count


@pytest.fixture
def heap():
    return native("einloom_alloc", POINTER, INT), native("einloom_free", None, POINTER)


def test_blocks_are_aligned_and_apart(heap):
    (alloc, free), rng, live = heap, np.random.default_rng(0), {}
    for turn in range(1500):
        size = int(2 ** rng.uniform(0, 22)) - 1
        address = alloc(size)
        assert address % 64 == 0 and address not in live
        assert all(address + size <= other or other + live[other] <= address for other in live)
        ctypes.memset(address, turn, size)
        live[address] = size
        if len(live) > 12:
            free(victim := list(live)[rng.integers(len(live))])
            del live[victim]
    for address in (*live, None):
        free(address)
    assert alloc(-1) is alloc(2**60) is None


def test_repeated_scratch_touches_no_new_pages(heap):
    alloc, free = heap

    def faults_of_a_call():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        blocks = [ctypes.memset(alloc(size), 1, size) for size in (1 << 20, 1 << 20, 1 << 19)]
        for block in blocks:
            free(block)
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

    faults_of_a_call()
    assert sum(faults_of_a_call() for _ in range(20)) < 100


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux's memory figures")
def test_spare_blocks_are_bounded_and_end_with_their_thread(heap):
    alloc, free = heap

    def resident_megabytes():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * resource.getpagesize() >> 20

    def churn():
        for block in [ctypes.memset(alloc(30 << 20), 1, 30 << 20) for _ in range(2)]:
            free(block)

    before = resident_megabytes()
    for _ in range(10):
        thread = threading.Thread(target=churn)
        thread.start()
        thread.join()
    assert resident_megabytes() - before < 150


def test_a_forked_child_traces_though_another_thread_was_building_an_expression():
    code = """
import os, signal, threading
from einloom.ir import exprs
traced = el.jit(lambda x: x * 7).trace
held, forked = threading.Event(), threading.Event()

def build():
    with exprs._interning:
        held.set()
        forked.wait()

threading.Thread(target=build).start()
held.wait()
if child := os.fork():
    forked.set()
    os.waitpid(child, 0)
else:
    signal.alarm(60)
    print(len(traced(np.ones(3))), flush=True)
    os._exit(0)
"""
    assert run_python(code) == "1"
