"""`Schedule.tensorize`, and what a Pattern accepts."""

import numpy as np
import pytest

import einloom as el
from einloom import tir as T
from einloom import tvm


@T.prim_func
def matmul(A: T.Buffer((8, 12)), B: T.Buffer((16, 12)), C: T.Buffer((8, 16))):
    for i, j, k in T.grid(8, 16, 12):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            with T.init():
                C[vi, vj] = 0.0
            C[vi, vj] += A[vi, vk] * B[vj, vk]


@T.prim_func
def meaning(A: T.Buffer((4, 4)), B: T.Buffer((4, 4)), C: T.Buffer((4, 4))):
    with T.block("root"):
        for i, j, k in T.grid(4, 4, 4):
            with T.block("update"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                C[vi, vj] += A[vi, vk] * B[vj, vk]


@T.prim_func
def fused(A: T.Buffer((4, 4)), B: T.Buffer((4, 4)), C: T.Buffer((4, 4))):
    for i, j, k in T.grid(4, 4, 4):
        C[i, j] = T.call_llvm_intrin("float32", "llvm.fma.f32", A[i, k], B[j, k], C[i, j])


TILE = el.Pattern(meaning, fused, name="tile")


def tiled(sch, depth=4):
    loops = zip(sch.get_loops("C"), (4, 4, depth), strict=True)
    outer, inner = zip(*[sch.split(loop, [None, size]) for loop, size in loops], strict=True)
    sch.reorder(*outer, *inner)
    return outer, inner


def check(function):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, (rows, 12)).astype("f4") for rows in (8, 16))
    c = np.full((8, 16), np.nan, "f4")
    function(a, b, c)
    np.testing.assert_array_equal(c, a @ b.T)


@pytest.mark.parametrize("how", ["loop", "decomposed", "block"])
def test_a_tile_becomes_the_implementation(how):
    sch = el.Schedule(matmul)
    outer, inner = tiled(sch)
    if how == "decomposed":
        sch.decompose_reduction("C", outer[2])
    sch.tensorize(sch.blockize(inner[0]) if how == "block" else inner[0], TILE)
    assert "llvm.fma" in el.build(sch).source("llvm")
    check(el.build(sch))
    check(el.interpret(sch.mod))
    check(el.build(el.parse(sch.mod.script(), "script")))


def test_later_steps_see_the_real_accesses():
    sch = el.Schedule(matmul)
    outer, inner = tiled(sch)
    sch.decompose_reduction("C", outer[0])
    sch.tensorize(inner[0], TILE)
    with pytest.raises(el.ScheduleError):
        sch.parallel(outer[2])
    sch.parallel(sch.fuse(outer[0], outer[1]))
    check(el.build(sch))


@pytest.mark.parametrize(
    ("depth", "level", "message"),
    [(3, 0, "runs 3 times, and not 4"), (8, 0, "runs only where"), (4, 1, "number of loops")],
)
def test_a_refusal_changes_nothing(depth, level, message):
    sch = el.Schedule(matmul)
    _, inner = tiled(sch, depth)
    before = sch.mod.script()
    with pytest.raises(el.ScheduleError, match=message):
        sch.tensorize(inner[level], TILE)
    assert sch.mod.script() == before


def test_tvm_registers_by_name():
    tvm.tir.TensorIntrin.register("a_tile", meaning, fused, override=True)
    assert tvm.tir.TensorIntrin.get("a_tile").desc is meaning
    assert tvm.tir.TensorIntrin.get("none", allow_missing=True) is None
    with pytest.raises(ValueError, match="registered already"):
        tvm.tir.TensorIntrin.register("a_tile", meaning, fused)
    sch, again = tvm.tir.Schedule(matmul), tvm.tir.Schedule(matmul)
    with pytest.raises(el.ScheduleError, match="needs a Pattern"):
        sch.tensorize("C", "none")
    sch.tensorize(tiled(sch)[1][0], "a_tile")
    sch.trace.apply_json_to_schedule(sch.trace.as_json(), again)
    check(el.build(again))


def test_a_description_with_an_init_and_a_size_parameter():
    @T.prim_func
    def row(n: T.int32, k: T.int32, a: T.handle, b: T.handle, c: T.handle):
        A, B, C = T.match_buffer(a, (k,)), T.match_buffer(b, (n, k)), T.match_buffer(c, (n,))
        for j in range(n):
            C[j] = 0.0
            for p in range(k):
                C[j] += B[j, p] * A[p]

    found = el.match(matmul, el.Pattern(row, row))
    assert [match.loops for match in found.matches] == [("j", "k")] and not found.misses
    check(el.build(found.schedule))


def function(params, body):
    return el.parse(f"@T.prim_func\ndef f({params}):\n    {body}\n", "script")


PAIR, ADD = "X: T.Buffer((4,)), Y: T.Buffer((4,))", "for i in range(4): X[i] += Y[i]"


@pytest.mark.parametrize(
    ("description", "implementation", "message"),
    [
        ((PAIR, ADD), ("X: T.Buffer((4,))", "pass"), "has 1 for 2"),
        ((PAIR, ADD), (PAIR.replace("(4,))", "(4,), 'int32')"), "pass"), "type or its rank"),
        ((PAIR, ADD), (PAIR.replace("4", "5"), "pass"), "extent of 5 for 4"),
        ((PAIR, ADD), (PAIR, "Y[0] = 1.0"), "writes Y"),
        ((PAIR, "X[0] = Y[0]"), (PAIR, "pass"), "needs loops"),
        ((PAIR, "for i in range(4): X[i] = 0.0"), (PAIR, "pass"), "never uses Y"),
        ((PAIR, "T.call_extern('void', 'g', X.data)"), (PAIR, "pass"), "can only hold loops"),
    ],
)
def test_faulty_patterns(description, implementation, message):
    with pytest.raises(el.ArgumentError, match=message):
        el.Pattern(function(*description), function(*implementation))


@pytest.mark.parametrize("options", [{"name": 3}, {"library": 3}, {"features": [3]}])
def test_faulty_options(options):
    with pytest.raises(el.ArgumentError):
        el.Pattern(meaning, fused, **options)
    with pytest.raises(el.ArgumentError, match="function of a script"):
        el.Pattern(print, fused)
