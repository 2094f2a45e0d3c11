"""Steps that must be accepted, with the loops that they give."""

import numpy as np
import pytest
from helpers.schedules import MATMUL_RELU, STENCIL, assert_unchanged, outline, spmv, two_maps
from helpers.scripts import assert_round_trips, script

import einloom as el
from einloom import ir, lower
from einloom.backends.cpu import target

I_J_K = "i, j, k = sch.get_loops('Y')\n"
TILED = I_J_K + "j0, j1 = sch.split(j, [None, 4]); sch.reorder(j0, k, j1)\n"
ROWS = "i, j = sch.get_loops('C'); i0, i1 = sch.split(i, [None, 4])\n"
RELU = "i:6 j:8 C"

ACCEPTED = [
    (MATMUL_RELU, TILED, f"i:6 j_0:2 k:5 j_1:4 Y | {RELU}"),
    (MATMUL_RELU, I_J_K + "sch.split(k, [None, 2, 2])", f"i:6 j:8 k_0:2 k_1:2 k_2:2 Y | {RELU}"),
    (MATMUL_RELU, I_J_K + "sch.fuse(i, j)", f"i_j_fused:48 k:5 Y | {RELU}"),
    (
        MATMUL_RELU,
        I_J_K + "sch.fuse(j, k)",
        f"i:6 (j_init:8 Y_init | j_k_fused:40 Y) | {RELU}",
    ),
    (
        MATMUL_RELU,
        I_J_K + "sch.reorder(k, j, i); sch.vectorize(j); sch.parallel(i); sch.unroll(k)",
        f"k:5/unroll j:8/vector i:6/parallel Y | {RELU}",
    ),
    (
        MATMUL_RELU,
        TILED + "sch.reverse_compute_at('C', j0); sch.decompose_reduction('Y', k)",
        "i:6 j_0:2 (j_1_init:4 Y_init | k:5 j_1:4 Y_update | ax0:4 C)",
    ),
    (
        MATMUL_RELU,
        ROWS + "sch.compute_at('Y', i0); sch.parallel(i0)",
        "i_0:2/parallel (ax0:4 ax1:8 ax2:5 Y | i_1:4 j:8 C)",
    ),
    (
        MATMUL_RELU,
        ROWS + "sch.compute_at('Y', j, preserve_unit_loops=True)",
        "i_0:2 i_1:4 j:8 (ax0:1 ax1:1 ax2:5 Y | C)",
    ),
    (
        MATMUL_RELU,
        TILED + "sch.compute_at(sch.cache_read('Y', 1, 'local'), j0); sch.parallel(i)",
        f"i:6/parallel j_0:2 (ax0:5 ax1:4 B_local | k:5 j_1:4 Y) | {RELU}",
    ),
    (
        MATMUL_RELU,
        TILED + "sch.reverse_compute_at(sch.cache_write('Y', 0, 'local'), j0)\n"
        "sch.reverse_compute_inline('C')",
        "i:6 j_0:2 (k:5 j_1:4 Y | ax0:4 Y_local)",
    ),
    (
        MATMUL_RELU,
        I_J_K + "k0, k1 = sch.split(k, [None, 2])\n"
        "sch.compute_at(sch.rfactor(k1, 0), sch.get_loops('Y')[1])",
        f"i:6 j:8 (ax0:3 ax1:2 Y_rf | k_1:2 Y) | {RELU}",
    ),
    (
        MATMUL_RELU,
        TILED + "sch.blockize(k)",
        f"i:6 j_0:2 Y_o (j_1_init:4 Y_init | k:5 j_1:4 Y) | {RELU}",
    ),
    (
        MATMUL_RELU,
        "sch.reindex('Y', ('read', 1))",
        f"ax0:8 ax1:5 B_reindex | i:6 j:8 k:5 Y | {RELU}",
    ),
    (
        MATMUL_RELU,
        "sch.transform_block_layout('Y', lambda i, j, k: (k, i * 8 + j))",
        f"ax0:5 ax1:48 Y | {RELU}",
    ),
    (
        MATMUL_RELU,
        "sch.transform_layout('Y', 'Y', lambda i, j: (j // 3, i, j % 3), pad_value=0)",
        f"i:6 j:8 k:5 Y | ax0:3 ax1:6 ax2:3 buffer_Y_padding | {RELU}",
    ),
    (
        MATMUL_RELU,
        "sch.parallel(sch.merge(sch.get_loops('Y')[0], sch.get_loops('C')[0]))",
        "i_m:6/parallel (j:8 k:5 Y | j:8 C)",
    ),
    (MATMUL_RELU, "sch.add_unit_loop('C')", "i:6 j:8 k:5 Y | i:6 j:8 u:1 C"),
    (STENCIL, "sch.compute_inline('B')", "i:8 C"),
    (
        STENCIL,
        "i0, i1 = sch.split(*sch.get_loops('C'), [None, 3]); sch.parallel(i0)\n"
        "sch.compute_at('B', i0)",
        "i_0:3/parallel (ax0:5 B | i_1:3 C)",
    ),
    (
        STENCIL,
        "i0, i1 = sch.split(*sch.get_loops('B'), [None, 4]); sch.reverse_compute_at('C', i0)",
        "i_0:3 (i_1:4 B | ax0:4 C)",
    ),
    (two_maps("vi // 4, vi % 4"), "sch.reverse_compute_inline('C')", "i:3 j:4 B"),
    (
        two_maps("vi // 4, vi % 4"),
        "sch.reverse_compute_at('C', sch.get_loops('B')[0])",
        "i:3 (j:4 B | ax0:4 C)",
    ),
    (
        spmv(),
        "i, j = sch.get_loops('y'); i0, i1 = sch.split(i, [None, 4]); sch.parallel(i0)\n"
        "j0, j1 = sch.split(j, [None, 2]); sch.unroll(j1)",
        "i_0:2/parallel i_1 j_0 j_1:2/unroll y",
    ),
    (spmv(), "sch.vectorize(sch.get_loops('y')[1])", "i:6 j/vector y"),
]


@pytest.mark.parametrize(("module", "steps", "loops"), ACCEPTED)
def test_accepted(module, steps, loops):
    sch = el.Schedule(module)
    exec(steps, {"sch": sch})
    assert outline(sch) == loops
    assert_round_trips(sch.mod)
    assert_unchanged(sch, module)


@pytest.mark.parametrize(
    ("statement", "step"),
    [
        ("A[i + 1, j + 1] = A[i, j] + 1.0", "sch.reorder(j, i)"),
        ("A[i + 1, j] = A[i, j + 1] + 1.0", "sch.vectorize(j)"),
        ("A[i, 2 * (j // 2)] = A[i, 2 * (j // 2) + 1] + j", "sch.parallel(i)"),
        ("if j < i: A[i, j] = A[j, i]", "sch.parallel(i); sch.reorder(j, i)"),
        ("A[0, 0] += 1.0", "sch.reorder(j, i); sch.vectorize(i)"),
    ],
)
def test_real_accesses_allow_what_labels_cannot_tell(statement, step):
    module = script("A: f32[7, 7]", f"for i, j in T.grid(6, 6):\n    {statement}")
    sch = el.Schedule(module)
    i, j = sch.get_loops("root")
    exec(step, {"sch": sch, "i": i, "j": j})
    assert_unchanged(sch, module)


def allocations(sch):
    func = sch.mod["main"]
    for step in (lower.dissolve_blocks, lower.shrink_buffers):
        func = step(func, target.resolve())
    found = [stmt.tensor for stmt in ir.statements(func.loops) if isinstance(stmt, ir.Alloc)]
    return {tensor.name: [ir.constant(size) for size in tensor.shape] for tensor in found}


def test_buffers_shrink_to_what_is_live():
    sch = el.Schedule(MATMUL_RELU)
    assert allocations(sch) == {"Y": [6, 8]}
    exec(TILED + "sch.reverse_compute_at('C', j0)", {"sch": sch})
    assert allocations(sch) == {"Y": [1, 4]}


def test_a_buffer_stays_whole_while_iterations_share_it():
    sch = el.Schedule(STENCIL)
    sch.reverse_compute_at("C", sch.split(*sch.get_loops("B"), [None, 4])[0])
    assert allocations(sch) == {"B": [10]}


def test_storage_align_pads_the_stride():
    sch = el.Schedule(MATMUL_RELU)
    sch.storage_align("Y", 0, axis=0, factor=16, offset=3)
    assert allocations(sch) == {"Y": [6 * 19]}
    assert_unchanged(sch, MATMUL_RELU)


def test_a_parameter_takes_its_new_layout_from_the_caller():
    sch = el.Schedule(two_maps("vi // 4, vi % 4"))
    sch.transform_layout("B", "A", lambda i, j: (j, i))
    a, c = np.arange(12, dtype="float32").reshape(3, 4), np.empty(12, "float32")
    el.build(sch)(a.T.copy(), c)
    assert c.tolist() == (2 * a + 1).ravel().tolist()


@pytest.mark.parametrize("format", ["csr", "dcsr", "coo", "csc"])
def test_sparse_loops_visit_only_stored_entries(format):
    sch = el.Schedule(spmv(format))
    if format == "csc":
        sch.reorder(*reversed(sch.get_loops("y")))
    assert ir.tensors_in(*ir.own_exprs(sch.get(sch.get_loops("y")[1])))
    assert isinstance(sch.get(sch.get_block("y")).body[0], ir.Reduce)


def test_a_loop_does_not_follow_a_column_past_the_edge():
    sch = el.Schedule(spmv("csc"))
    i, j = sch.get_loops("y")
    sch.reorder(*sch.split(j, [None, 4]), i)
    assert_unchanged(sch, spmv("csc"))


def test_bind_is_recorded_and_says_what_a_cpu_takes():
    sch = el.Schedule(MATMUL_RELU)
    sch.bind(sch.get_loops("C")[0], "threadIdx.x")
    assert 'thread="threadIdx.x"' in sch.mod.script()
    with pytest.raises(el.ScheduleError, match="use parallel"):
        el.build(sch)


def test_notes_and_scopes():
    sch = el.Schedule(MATMUL_RELU)
    targets = ["Y", "root", sch.get_loops("Y")[0]]
    for each in targets:
        sch.annotate(each, "tile", [4, "x"])
    assert sch.mod.script().count("tile") == 3
    for each in targets:
        sch.unannotate(each, "tile")
    assert sch.mod.script() == MATMUL_RELU.script()
    sch.set_scope("Y", 0, "shared")
    sch.set_axis_separator("Y", ("write", 0), [1])
    (y,) = ir.written_tensors(sch.get(sch.get_block("Y")).body)
    assert (y.scope, y.axis_separators) == ("shared", (1,))
    assert_unchanged(sch, MATMUL_RELU)


def test_queries():
    sch = el.Schedule(ir.Module({"one": MATMUL_RELU["main"], "two": STENCIL["main"]}))
    with pytest.raises(el.ScheduleError, match="one, two"):
        sch.get_block("C")
    sch.work_on("one")
    y, c = sch.get_child_blocks("root")
    assert c == sch.get_block("C") != sch.get_block("C", func_name="two")
    assert (sch.get_producers(c), sch.get_consumers(y)) == ([y], [c])
    assert (sch.get_output_blocks("root"), sch.get_producers(y)) == ([c], [])
    _, _, k = sch.get_loops(y)
    assert sch.get_sref(y).parent.stmt is sch.get(k)
    assert (sch.get(k).extent, sch.get(k).loop_var.name, sch.get(y).name_hint) == (5, "k", "Y")
    sch.decompose_reduction(y, k)
    assert sch.get(y).name == "Y_update"
