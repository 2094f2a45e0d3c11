"""Loops that are bound by hand: what they compute, and what is refused."""

import numpy as np
import pytest
from helpers.gpu import assert_close, both_ways, normal
from helpers.gpu.driver import assembled
from helpers.scripts import script

import einloom as el
from einloom.backends.cuda.mapping import threads


def scheduled(function, *args, **options):
    sch = el.Schedule(el.jit(function, **options).lower(*args))
    block = sch.get_child_blocks("root")[0]
    return sch, block, sch.get_loops(block)


def as_tvm_tiles_it(a, b, tile=4):
    """The schedule of TVM's tutorials, with cooperative fetching."""
    sch, block, (i, j, k) = scheduled(lambda a, b: a @ b, a, b)
    local = sch.cache_write(block, 0, "local")
    i0, i1, i2 = sch.split(i, [None, 8, tile])
    j0, j1, j2 = sch.split(j, [None, 8, tile])
    k0, k1 = sch.split(k, [None, 4])
    sch.reorder(i0, j0, i1, j1, k0, k1, i2, j2)
    sch.reverse_compute_at(local, j1)
    sch.bind(i0, "blockIdx.y")
    sch.bind(j0, "blockIdx.x")
    sch.bind(sch.fuse(i1, j1), "threadIdx.x")
    for operand in (0, 1):
        copy = sch.cache_read(block, operand, "shared")
        sch.compute_at(copy, k0)
        _, thread, vector = sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, 64, 2])
        sch.vectorize(vector)
        sch.bind(thread, "threadIdx.x")
    sch.decompose_reduction(block, k0)
    return sch


@pytest.mark.parametrize("sizes", [(64, 16, 96), (50, 13, 70)])
def test_a_tvm_schedule_fetches_its_tiles_together(sizes, gpu, tmp_path):
    a, b = normal(*sizes[:2]), normal(*sizes[1:])
    sch = as_tvm_tiles_it(a, b)
    for source in (sch, el.parse(sch.mod.script(), "script")):
        for got in both_ways(gpu, el.build(source, target="sm_80"), a, b):
            assert_close(got, a @ b)
        (launch,) = gpu.launches
        assert (launch.grid, launch.block, launch.shared) == ([3, 2, 1], [64, 1, 1], 2 * 32 * 4 * 4)
    assembled(gpu.ptx[0], tmp_path, "sm_80")


def test_the_simulator_shows_a_missing_barrier(gpu, monkeypatch):
    a, b = normal(32, 12), normal(12, 32)
    monkeypatch.setattr(threads._Mapper, "_between_turns", lambda *_: ())
    got = el.build(as_tvm_tiles_it(a, b), target="sm_80")(a, b)
    assert not np.allclose(got, a @ b, atol=1e-3)


@pytest.mark.parametrize(
    ("axis", "count"),
    [("threadIdx.x", 8), ("threadIdx.x", 100), ("threadIdx.y", 5), ("blockIdx.y", 7)],
)
@pytest.mark.parametrize("fold", [np.sum, np.max, np.argmin])
def test_a_reduction_across_an_axis(fold, axis, count, gpu):
    x = (normal(6, 333, dtype="float64") * 4).round()
    sch, _, (row, term) = scheduled(lambda x: fold(x, axis=1), x)
    sch.bind(sch.split(term, [None, count])[1], axis)
    sch.bind(row, "blockIdx.x")
    for got in both_ways(gpu, el.build(sch, target="sm_90"), x):
        np.testing.assert_array_equal(got, fold(x, axis=1))


def test_a_race_is_refused():
    sch, _, (_, step) = scheduled(lambda x: x.sum(1), normal(4, 64), strict_fp=True)
    with pytest.raises(el.ScheduleError, match="strict_fp fixes it"):
        sch.bind(step, "threadIdx.x")
    shift = script("A: f32[9]", 'for i in T.thread_binding(8, "threadIdx.x"):\n    A[i] = A[i + 1]')
    with pytest.raises(el.ScheduleError, match=r"(?s)threadIdx.x.*at the same time"):
        el.build(shift, target="sm_80").source("ptx")
    with pytest.raises(el.ScheduleError, match=r"0 reads A\[1\], and iteration 1 writes it"):
        el.interpret(shift)(normal(9))


def test_the_interpreter_runs_bound_loops():
    a, b = normal(5, 6), normal(6, 3)
    assert_close(el.interpret(as_tvm_tiles_it(a, b, tile=2).mod)(a, b), a @ b)
    sch, _, (_, term) = scheduled(lambda x: x.sum(1), a)
    sch.bind(term, "threadIdx.x")
    assert_close(el.interpret(sch.mod)(a), a.sum(1))


def test_a_schedule_past_the_card_is_refused():
    sch, _, (i, j) = scheduled(lambda x: x + 1, normal(64, 64))
    sch.bind(i, "threadIdx.y")
    sch.bind(j, "threadIdx.x")
    with pytest.raises(el.ScheduleError, match="64 x 64 x 1 threads"):
        el.build(sch, target="sm_90").source("ptx")


def test_shared_memory_follows_the_card(gpu):
    x = normal(2, 40000)
    sch, block, (row, column) = scheduled(lambda x: x[:, ::-1] + 1, x)
    sch.compute_at(copy := sch.cache_read(block, 0, "shared"), row)
    sch.bind(row, "blockIdx.x")
    for loop in (sch.get_loops(copy)[-1], column):
        sch.bind(sch.split(loop, [64, None])[0], "threadIdx.x")
    assert_close(el.build(sch, target="sm_90")(x), x[:, ::-1] + 1)
    assert gpu.launches[0].shared == 160000
    with pytest.raises(el.ScheduleError, match="160,000 bytes of shared memory, where sm_86 has"):
        el.build(sch, target="sm_86")
