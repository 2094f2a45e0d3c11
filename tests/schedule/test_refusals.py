"""Steps that must be refused, and what the refusals say."""

import subprocess
import sys

import pytest
from helpers.schedules import MATMUL_RELU, STENCIL, spmv, two_maps
from helpers.scripts import script

import einloom as el


def in_place(statement, labels="SS", init="", **options):
    lines = [
        "for i, j in T.grid(6, 6):",
        '    with T.block("smooth"):',
        f'        vi, vj = T.axis.remap("{labels}", [i, j])',
        *(["        with T.init():", f"            {init}"] if init else []),
        f"        {statement}",
    ]
    return script("A: f32[7, 7], P: i64[7]", "\n".join(lines), **options)


def test_a_refusal_shows_two_iterations():
    sch = el.Schedule(in_place("A[vi + 1, vj] = A[vi, vj + 1] * 0.5"))
    i, j = sch.get_loops("smooth")
    with pytest.raises(el.ScheduleError) as refusal:
        sch.reorder(j, i)
    first, place, *_, last = str(refusal.value).splitlines()
    assert first == 'reorder(j, i) would change the result of block "smooth"'
    assert "A[vi + 1, vj] = A[vi, vj + 1] * 0.5" in place
    assert last.strip() == (
        "(i=0, j=1) writes A[1, 1] and (i=1, j=0) reads it; the new order runs the read first"
    )


IJ = "i, j = sch.get_loops('smooth'); "
IJK = "i, j, k = sch.get_loops('Y'); "
SUM = in_place("A[vi, 6] += A[6, vj]", "SR", strict_fp=True)
OVERWRITTEN = script(
    "A: f32[4], C: f32[4]",
    """
    B = T.alloc_buffer((4,), "float32")
    for i in range(4):
        with T.block("B"):
            vi = T.axis.spatial(4, i)
            B[vi] = A[vi]
    for i in range(4):
        with T.block("C"):
            vi = T.axis.spatial(4, i)
            C[vi] = B[vi]
            A[3 - vi] = 0.0
    """,
)
GROWING = script("n: i64[1]", "for i in range(n[0]):\n    n[0] = n[0] + 1")

REFUSED = [
    (in_place("A[vi, 0] = vj"), IJ + "sch.parallel(j)", r"j=0\) writes A\[0, 0\].*same time"),
    (in_place("A[vi, vj + 1] = A[vi, vj]"), IJ + "sch.vectorize(j)", "would change"),
    (in_place("A[P[vi], vj] = vi"), IJ + "sch.parallel(i)", "can't rule out"),
    (in_place("A[0, 0] += vj", init="A[0, 0] = 0.0"), IJ + "sch.vectorize(j)", "would change"),
    (in_place("A[0, 0] = A[0, 0] * 2.0 + vj", "RR"), IJ + "sch.reorder(j, i)", "would change"),
    (in_place("A[0, 0] = A[0, 0] * 2.0 + vj", "RR"), IJ + "sch.rfactor(j, 0)", "one reduction"),
    (in_place("A[0, 0] += vj", "RR", strict_fp=True), IJ + "sch.reorder(j, i)", "strict_fp"),
    (SUM, IJ + "sch.vectorize(j)", "strict_fp"),
    (in_place("A[vi, vj] += A[0, 0]"), IJ + "sch.parallel_scatter(i)", "would change"),
    (GROWING, "sch.split(*sch.get_loops('root'), [None, 2])", "bounds change"),
    (MATMUL_RELU, IJK + "sch.parallel(k)", "folds into Y.*rfactor"),
    (MATMUL_RELU, IJK + "sch.reverse_compute_at('C', k)", "exactly one"),
    (MATMUL_RELU, IJK + "sch.compute_inline('Y')", "plain assignment"),
    (MATMUL_RELU, IJK + "sch.reverse_compute_inline('C')", "only stores"),
    (MATMUL_RELU, IJK + "sch.rfactor(j, 0)", "reduction loop"),
    (MATMUL_RELU, IJK + "sch.rfactor(k, 3)", "from -3 to 2"),
    (MATMUL_RELU, "sch.compute_inline('C')", "needed whole"),
    (MATMUL_RELU, "sch.transform_layout('Y', 'Y', lambda i, j: (i + j,))", "points apart"),
    (MATMUL_RELU, "sch.transform_layout('Y', 'Y', lambda i: (i,))", "map of 2 indices"),
    (MATMUL_RELU, "sch.transform_block_layout('Y', lambda i, j, k: (i, j * 5 + k))", "apart"),
    (MATMUL_RELU, IJK + "sch.split(j, [2, 3])", "covers 6 iterations of 8"),
    (MATMUL_RELU, IJK + "sch.split(j, [None, None])", "at most one None"),
    (MATMUL_RELU, IJK + "sch.split(j, [None, 2.5])", "whole number"),
    (MATMUL_RELU, IJK + "sch.split(j, 4)", "list such as"),
    (MATMUL_RELU, IJK + "sch.split(j, [None, 3], disable_predication=True)", "may not divide"),
    (MATMUL_RELU, IJK + "sch.fuse(i, k)", "nested directly"),
    (MATMUL_RELU, IJK + "sch.reorder(i, i)", "distinct"),
    (MATMUL_RELU, IJK + "sch.reorder(i, sch.get_loops('C')[1])", "one nest"),
    (MATMUL_RELU, IJK + "sch.remove_rv(i); sch.unroll(i)", "was removed"),
    (MATMUL_RELU, "sch.parallel(sch.get_block('Y'))", "needs a loop, not block Y"),
    (MATMUL_RELU, "sch.get_block('Z')", "the blocks are: Y, C"),
    (MATMUL_RELU, "sch.cache_read('Y', 2, 'local')", "read 0 is A, read 1 is B"),
    (MATMUL_RELU, "sch.cache_read('Y', 0, 'l3')", "storage scope"),
    (MATMUL_RELU, "sch.set_scope('C', 0, 'local')", "allocates"),
    (MATMUL_RELU, "sch.unannotate('Y', 'tile')", "no note"),
    (MATMUL_RELU, "sch.undo()", "no step"),
    (OVERWRITTEN, "sch.compute_inline('B')", "read A later"),
    (OVERWRITTEN, "sch.compute_at('B', *sch.get_loops('C'))", "read A later"),
    (OVERWRITTEN, "sch.reverse_compute_at('C', *sch.get_loops('B'))", "would change"),
    (OVERWRITTEN, "sch.merge(*sch.get_loops('B'), *sch.get_loops('C'))", "would change"),
    (STENCIL, "sch.reverse_compute_inline('C')", "one element"),
    (
        two_maps("0, vi", "T.if_then_else(vi < 4, B[{}], 1.0)"),
        "sch.reverse_compute_inline('C')",
        "each point",
    ),
    (spmv(), "sch.reorder(*sch.get_loops('y')[::-1])", "bounds it"),
    (spmv(), "sch.cache_read('y', 'S', 'local')", "S is sparse"),
]


@pytest.mark.parametrize(("module", "steps", "message"), REFUSED)
def test_refused(module, steps, message):
    sch = el.Schedule(module)
    before = sch.mod.script()
    with pytest.raises(el.ScheduleError, match=message):
        exec(steps, {"sch": sch})
    assert sch.mod.script() == before
    assert not str(sch.trace.simplified())


def test_a_parallel_loop_is_checked_again_when_it_moves_outwards():
    sch = el.Schedule(in_place("A[vi + 1, vj + 1] = A[vi, vj]"))
    i, j = sch.get_loops("smooth")
    sch.parallel(j)
    with pytest.raises(el.ScheduleError, match="same time"):
        sch.reorder(j, i)


def test_a_result_is_not_drained_outside_the_loop_that_allocates_it():
    sch = el.Schedule(MATMUL_RELU)
    _, j, k = sch.get_loops("Y")
    sch.accumulate("Y", j)
    sch.decompose_reduction("Y", k)
    with pytest.raises(el.ScheduleError, match="to itself"):
        sch.accumulate("Y_update", None)


def test_nested_unrolling_has_a_limit():
    sch = el.Schedule(script("A: f32[1]", "for i, j in T.grid(500, 500):\n    A[0] = 1.0"))
    i, j = sch.get_loops("root")
    sch.unroll(j)
    with pytest.raises(el.ScheduleError, match="times in all"):
        sch.unroll(i)


def test_a_split_loop_is_stale():
    sch = el.Schedule(MATMUL_RELU)
    i, _ = sch.get_loops("C")
    sch.split(i, [None, 2])
    with pytest.raises(el.ScheduleError, match="no longer exists"):
        sch.parallel(i)


def test_jit_never_imports_isl():
    code = (
        "import sys, numpy as np, scipy.sparse as sp, einloom as el\n"
        "S = sp.eye_array(90_000, format='csr')\n"
        "el.jit(lambda S, x: el.softmax(S.T @ x))(S, np.ones((90_000, 4)))\n"
        "assert 'einloom.backends.cpu.recipes' in sys.modules and 'islpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
