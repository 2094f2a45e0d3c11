"""Loops that are bound by hand: what they compute, and what is refused."""

import numpy as np
import pytest
from einloom.tvm.tir.tensor_intrin.cuda import get_wmma_intrin_group
from helpers.gpu import assert_close, both_ways, normal
from helpers.gpu.driver import assembled
from helpers.scripts import script

import einloom as el
from einloom import tvm
from einloom.backends.cuda.mapping import threads
from einloom.tvm import te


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


def test_a_threads_own_total_takes_no_atomics(gpu, tmp_path):
    a, b = normal(3, 5), normal(5, 4)
    sch, block, (i, j, k) = scheduled(lambda a, b: a @ b, a, b)
    sch.accumulate(block, j)
    for loop, axis in ((i, "threadIdx.y"), (j, "threadIdx.x"), (k, "blockIdx.x")):
        sch.bind(loop, axis)
    for got in both_ways(gpu, el.build(sch, target="sm_80"), a, b):
        assert_close(got, a @ b)
    assert "atom" not in gpu.ptx[0]
    assembled(gpu.ptx[0], tmp_path, "sm_80")


def with_tvms_wmma():
    A, B = (te.placeholder(shape, "float16") for shape in ((64, 32), (32, 64)))
    k = te.reduce_axis((0, 32))

    def cell(i, j):
        return te.sum(A[i, k].astype("float32") * B[k, j].astype("float32"), axis=k)

    sch = tvm.tir.Schedule(te.create_prim_func([A, B, te.compute((64, 64), cell, name="C")]))
    names = get_wmma_intrin_group("shared", "global", "float16", "float32", trans_b=False)

    def tiled(loops):
        outer, inner = zip(*[sch.split(loop, [None, 16]) for loop in loops], strict=True)
        sch.reorder(*outer, *inner)
        return outer, inner[0]

    (i, j, k), tile = tiled(sch.get_loops("C"))
    block, (blocks, warps) = sch.blockize(tile), sch.split(i, [2, 2])
    sch.reorder(k, j)
    sch.bind(blocks, "blockIdx.x")
    sch.bind(warps, "threadIdx.y")
    copies = {
        "load_a": sch.cache_read(block, 0, "wmma.matrix_a"),
        "load_b": sch.cache_read(block, 1, "wmma.matrix_b"),
    }
    for copy in copies.values():
        sch.compute_at(copy, k)
    copies["store"] = sch.cache_write(block, 0, "wmma.accumulator")
    sch.reverse_compute_at(copies["store"], warps)
    start = sch.get_child_blocks(sch.decompose_reduction(block, k))[0]
    for name, copy in copies.items():
        sch.tensorize(tiled(sch.get_loops(copy)[-2:])[1], names[name])
    sch.tensorize(sch.get_loops(start)[-2], names["init"])
    sch.tensorize(sch.get_loops("C")[-3], names["compute"])
    return sch


def test_a_tvm_schedule_for_tensor_cores_keeps_its_fragments_in_registers(gpu):
    a, b, device = normal(64, 32, dtype="float16"), normal(32, 64, dtype="float16"), tvm.cuda(0)
    module, got = tvm.build(with_tvms_wmma().mod, target="cuda"), tvm.nd.empty((64, 64))
    module(tvm.nd.array(a, device), tvm.nd.array(b, device), got)
    assert_close(got.numpy(), a.astype("f") @ b.astype("f"))
    ptx = module.imported_modules[0].get_source().split("//llvm")[0]
    assert "mma.sync" in ptx and ".local" not in ptx and gpu.launches[0].shared == 0
    assert device.exist and not tvm.cuda(2).exist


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
    with pytest.raises(
        el.ScheduleError, match=r"(?s)0 reads A\[1\], and iteration 1 writes it.*barrier"
    ):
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
