"""The ways in which schedules are known to go wrong, each with values worked out by hand."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.scripts import script

import einloom as el


def fold(update, start=0, dtype="float32"):
    return script(
        f'a: T.handle, total: T.Buffer((), "{dtype}")',
        f"""
        n = T.int64()
        x = T.match_buffer(a, (n,), "{dtype}")
        for k in range(n):
            with T.block("fold"):
                vk = T.axis.reduce(n, k)
                with T.init():
                    total[()] = {start}
                total[()] = {update}
        """,
    )


SCHEDULES = [
    "pass",
    "sch.unroll(k1)",
    "sch.reorder(k1, k0)",
    "sch.vectorize(k1)",
    "sch.rfactor(k1, 0)",
    "sch.rfactor(k0, 0); sch.parallel(k0)",
    "sch.parallel_scatter(k0)",
    "sch.accumulate('fold', k0)",
    "sch.decompose_reduction('fold', k0); sch.rfactor(k1, 0)",
    "sch.cache_write('fold', 0, 'local'); sch.compute_at(sch.cache_read('fold', 'x', 'local'), k0)",
]


def built(module, steps, factor):
    sch = el.Schedule(module)
    k0, k1 = sch.split(*sch.get_loops("fold"), [None, factor])
    exec(steps, {"sch": sch, "k0": k0, "k1": k1})
    run = el.build(sch)

    def total(values, dtype="float32"):
        out = np.full((), 99, dtype)
        run(np.array(values, dtype), out)
        return out.item()

    return total


@pytest.mark.parametrize("steps", SCHEDULES)
def test_partial_tiles_and_a_start_value_that_applies_once(steps):
    total = built(fold("total[()] + x[vk]", start=1000), steps, 3)
    for count in (0, 1, 2, 3, 4, 7):
        assert total(2 ** np.arange(count)) == 1000 + 2**count - 1


@pytest.mark.parametrize("steps", SCHEDULES)
def test_subtraction_is_not_regrouped_as_itself(steps):
    assert built(fold("total[()] - x[vk]"), steps, 3)([1, 2, 4, 8]) == -15


@pytest.mark.parametrize("steps", SCHEDULES[2:6])
def test_the_index_keeps_its_value_in_a_tile(steps):
    module = fold("total[()] + 1 + vk * x[vk]", start=-4, dtype="int64")
    assert built(module, steps, 2)([1, 2, 4, 8], "int64") == 34


def test_a_long_sum_in_parts_is_exact():
    total = built(fold("total[()] + x[vk]"), "sch.rfactor(k0, 0)", 4096)
    assert total(np.ones(2**25, "float32")) == 33554432


@pytest.mark.parametrize("factor_loop", [0, 1])
def test_ties_in_argmax_go_to_the_first(factor_loop):
    x = np.array([1, 7, 3, 7, 7, 2, 7], "float32")
    sch = el.Schedule(el.jit(np.argmax).lower(x))
    (block,) = [b for b in sch.get_child_blocks("root") if sch.get(b).init]
    sch.rfactor(sch.split(*sch.get_loops(block), [None, 3])[factor_loop], 0)
    assert el.build(sch)(x) == 1


def test_tiles_stay_inside_the_output_and_start_it_when_nothing_is_reduced():
    module = script(
        "a: T.handle, b: T.handle, c: T.handle",
        """
        m, n, depth = T.int64(), T.int64(), T.int64()
        A = T.match_buffer(a, (m, depth))
        B = T.match_buffer(b, (depth, n))
        C = T.match_buffer(c, (m, n))
        for i, j, k in T.grid(m, n, depth):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0.0
                C[vi, vj] += A[vi, vk] * B[vk, vj]
        """,
    )
    sch = el.Schedule(module)
    i, j, k = sch.get_loops("C")
    (i0, i1), (j0, j1), (k0, k1) = (sch.split(loop, [None, 4]) for loop in (i, j, k))
    sch.reorder(i0, j0, k0, k1, i1, j1)
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), j0)
    sch.compute_at(sch.cache_read("C", 1, "local"), k0)
    sch.parallel(i0)
    sch.unroll(i1)
    sch.vectorize(j1)
    run = el.build(sch)
    for m, n, depth in [(2, 2, 0), (0, 3, 1), (1, 1, 1), (3, 5, 4), (5, 3, 13), (13, 4, 5)]:
        memory = np.full(m * n + 32, np.nan, "float32")
        c = memory[16:-16].reshape(m, n)
        run(np.ones((m, depth), "float32"), np.ones((depth, n), "float32"), c)
        assert (c == depth).all()
        assert np.isnan(memory).sum() == 32


def test_a_moved_reduction_still_starts_where_it_has_no_terms():
    module = script(
        "A: f32[2], C: f32[2]",
        """
        B = T.alloc_buffer((2,), "float32")
        for i in range(2):
            for k in range(i):
                with T.block("B"):
                    vi = T.axis.spatial(2, i)
                    vk = T.axis.reduce(2, k, partial=True)
                    with T.init():
                        B[vi] = 10.0
                    B[vi] += A[vk]
        for i in range(2):
            with T.block("C"):
                vi = T.axis.spatial(2, i)
                C[vi] = B[vi]
        """,
    )
    sch, c = el.Schedule(module), np.zeros(2, "float32")
    sch.compute_at("B", *sch.get_loops("C"))
    el.interpret(sch.mod)(np.array([1, 2], "float32"), c)
    assert c.tolist() == [10, 11]


def test_a_loop_that_starts_below_zero_splits_and_fuses():
    module = script(
        "A: i64[5, 3]", "for i in range(-3, 2):\n  for j in range(3):\n    A[i + 3, j] = i // 2"
    )
    sch = el.Schedule(module)
    sch.split(sch.fuse(*sch.get_loops("root")), [None, 4])
    a = np.zeros((5, 3), "int64")
    el.build(sch)(a)
    assert a.tolist() == [[n] * 3 for n in (-2, -1, -1, 0, 0)]


def test_each_lane_keeps_its_own_accumulator():
    x = np.arange(12, dtype="float32").reshape(4, 3)
    sch = el.Schedule(el.jit(lambda x: x.sum(1)).lower(x))
    (block,) = sch.get_child_blocks("root")
    rows, _ = sch.get_loops(block)
    sch.accumulate(block, rows)
    sch.vectorize(rows)
    assert el.build(sch)(x).tolist() == [3, 12, 21, 30]


@pytest.mark.parametrize("rows", [1, 3])
def test_a_tile_sized_by_a_sparse_row_survives_unrolling(rows):
    S, x = sp.csr_array(np.triu(np.ones((rows, 5)))), np.arange(5.0)
    sch = el.Schedule(el.jit(lambda S, x: S @ x).lower(S, x))
    (block,) = sch.get_child_blocks("root")
    row, _ = sch.get_loops(block)
    sch.pack(block, 0, row)
    sch.unroll(row)
    assert el.build(sch)(S, x).tolist() == (S @ x).tolist()
