import numpy as np
import pytest
from einloom.tvm.ir.module import IRModule
from helpers.numpy_oracle import assert_same, ints

import einloom as el
from einloom import tvm
from einloom.tvm import te
from einloom.tvm.script import ir as I
from einloom.tvm.script import tir as T

DTYPE = "float32"


@I.ir_module
class Doubler:
    @T.prim_func(private=True)
    def double(A: T.Buffer[64, DTYPE], B: T.Buffer((T.int64(64),), "float32")) -> None:
        for i in T.serial(T.int64(64)):
            with T.block("B"):
                vi = T.axis.spatial(64, i)
                B[vi] = A[vi] * T.float32(2)


def test_building_calling_and_timing():
    sch = tvm.tir.Schedule(Doubler, debug_mask="all")
    sch.vectorize(sch.split(*sch.get_loops(sch.get_block("B")), factors=[None, 8])[1])
    assert isinstance(sch.mod, IRModule)
    for built in (
        tvm.build(sch.mod, target="llvm"),
        tvm.compile(Doubler, tvm.target.Target("llvm")).mod,
    ):
        a, b = tvm.nd.array(ints(64, dtype="float32")), tvm.nd.empty([64], "float32", tvm.cpu())
        built["double"](a, b)
        assert_same(b.numpy(), 2 * ints(64, dtype="float32"))
        assert type(b.numpy()) is np.ndarray and not np.shares_memory(b, b.numpy())
        timing = built.time_evaluator("double", tvm.cpu(), number=2, repeat=3)(a, b)
        assert len(timing.results) == 3 and timing.mean > 0


def test_a_lone_function_is_main():
    assert list(tvm.tir.Schedule(Doubler["double"]).mod) == ["main"]
    assert list(IRModule.from_expr(Doubler["main"].with_attr("global_symbol", "f"))) == ["f"]
    tvm.ir.assert_structural_equal(
        tvm.script.from_source(Doubler["main"].script()), Doubler["main"]
    )
    with pytest.raises(KeyError, match="only 'double'"):
        Doubler["triple"]


def test_other_targets():
    assert "vaddps" in tvm.build(Doubler, target="llvm -mcpu=haswell").get_source("asm")
    assert ".target sm_86" in tvm.build(Doubler, target="cuda -arch=sm_86").get_source("ptx")
    with pytest.raises(el.ArgumentError, match='"llvm" and "cuda"'):
        tvm.build(Doubler, target="opencl")


def test_devices_and_comparisons():
    assert tvm.device("llvm", 0) == tvm.cpu()
    with pytest.raises(el.ArgumentError, match='"cpu" and "cuda"'):
        tvm.device("opencl")
    tvm.testing.assert_allclose(tvm.nd.array([1.0]), [1.0 + 1e-9])
    with pytest.raises(AssertionError):
        tvm.testing.assert_allclose([1.0, 1.0], 1.0)


def test_a_target_has_attributes_and_may_be_current():
    target = tvm.target.Target("llvm -mcpu=haswell -mattr=+avx2,+fma -num-cores=2", host="c")
    assert (target.kind.name, target.host.kind.name, target.keys) == ("llvm", "c", ["cpu"])
    assert (target.mattr, target.attrs["num-cores"]) == (["+avx2", "+fma"], 2)
    for again in (str(target), target.export(), target):
        assert tvm.target.Target(again).attrs == target.attrs
    arm = tvm.target.Target({"kind": "llvm", "mcpu": "neoverse-n1"})
    with arm:
        assert tvm.target.Target.current().features.has_dotprod
        assert "fadd" in tvm.build(Doubler).get_source("asm")
    assert tvm.target.Target.current() is None
    assert "fadd" in tvm.build(tvm.tir.transform.BindTarget(arm)(Doubler)).get_source("asm")
    for bad in ("", "llvm '", "gcc", "llvm -mtriple=riscv64", "llvm -mcpu=z80"):
        with pytest.raises(el.ArgumentError):
            tvm.build(Doubler, bad)


def product(rows, moved=lambda C, n: te.compute((5, n), lambda j, i: C[i, j], name="D")):
    A, k = te.placeholder((rows, 5), name="A"), te.reduce_axis((0, 5), "k")
    C = te.compute((rows, 5), lambda i, j: te.sum(A[i, k] * (k + j), axis=k), name="C")
    return tvm.tir.Schedule(te.create_prim_func([A, moved(C, rows)]))


def check_product(module, *row_counts):
    built, factors = tvm.build(module), np.add.outer(range(5), range(5))
    for rows in row_counts:
        built(A := ints(rows, 5, dtype="float32"), D := np.ones((5, rows), "float32"))
        assert_same(D, (A @ factors).T.astype("float32"))


@pytest.mark.parametrize(
    "factors",
    [lambda n: [None, n // 4], lambda n: [n // 2, None, 2], lambda n: [(n + 2) // 3, 3]],
)
def test_a_split_by_sizes(factors):
    sch = product(n := te.var("n"))
    sch.parallel(sch.split(sch.get_loops("C")[0], factors(n))[0])
    again = product(te.var("n"))
    tvm.tir.schedule.Trace.apply_json_to_schedule(sch.trace.as_json(), again)
    tvm.ir.assert_structural_equal(again.mod, sch.mod)
    check_product(sch.mod, 0, 1, 3, 13)
    with pytest.raises(el.ScheduleError, match="let one factor be None"):
        sch.split(sch.get_loops("D")[1], [n // 2, 2])


@pytest.mark.parametrize("rows", [6, te.var("n")])
def test_a_reduction_takes_over_a_transpose(rows):
    sch = product(rows)
    sch.decompose_reduction("C", sch.split(sch.get_loops("C")[2], [None, 2])[0])
    sch.reverse_compute_inline("D")
    assert "alloc_buffer" not in sch.mod.script()
    check_product(sch.mod, 6)


@pytest.mark.parametrize(
    "moved",
    [
        lambda C, n: te.compute((4, n), lambda j, i: C[i, j], name="D"),
        lambda C, n: te.compute((2, 5, n), lambda _, j, i: C[i, j], name="D"),
        lambda C, n: te.compute((5, n), lambda j, i: C[i, j] + 1, name="D"),
    ],
)
def test_a_reduction_takes_over_nothing_else(moved):
    with pytest.raises(el.ScheduleError):
        product(6, moved).reverse_compute_inline("D")


def test_lowering_spells_out_a_schedule():
    sch = product(6)
    i, _, k = sch.get_loops("C")
    sch.unroll(k)
    sch.reverse_compute_at(sch.cache_write("C", 0, ""), sch.split(i, [None, 2])[0])
    text = (lowered := tvm.lower(sch.mod)).script()
    assert "T.block" not in text and "T.unroll" not in text and "T.alloc_buffer((10,)" in text
    check_product(lowered, 6)


def test_a_context_chooses_passes():
    seen = []

    @tvm.tir.transform.prim_func_pass(opt_level=3)
    def note(func, mod, ctx):
        seen.append(ctx.opt_level)
        return func

    for options in ({}, {"opt_level": 3}, {"opt_level": 4, "disabled_pass": ["note"]}):
        with tvm.transform.PassContext(**options):
            tvm.transform.Sequential([note])(Doubler)
    with tvm.transform.PassContext(5, config={"tir.add_lower_pass": [(1, note)]}):
        tvm.lower(Doubler)
    assert seen == [3, 5]
    assert not tvm.tir.transform.Filter(lambda func: False)(Doubler)


def test_targets_as_tuning_scripts_spell_them():
    Target = tvm.target.Target
    assert Target("llvm -num-cores 4 -fast-math -mcpu haswell").attrs == {
        "num-cores": 4,
        "fast-math": True,
        "mcpu": "haswell",
    }
    tags = ["nvidia-a100", "nvidia-a10", "geforce-rtx-3090-ti", "geforce-rtx-4090", "nvidia-h100"]
    assert [Target(f"nvidia/{x}").arch[3:] for x in tags] == ["80", "86", "86", "89", "90"]
    gpu = tvm.target.cuda(arch="sm_80")
    assert (str(gpu.kind), gpu.max_num_threads, gpu.thread_warp_size) == ("cuda", 1024, 32)
    assert Target("cuda -max_num_threads=256").max_num_threads == 256
    with pytest.raises(tvm.TVMError, match="the tag 'nvidia/tesla-k80' is unknown"):
        Target("nvidia/tesla-k80")


def test_a_named_build_is_watched_and_exported(tmp_path):
    class Watcher(list):
        def run_after_pass(self, mod, info):
            self.append(info.name)

    with tvm.transform.PassContext(instruments=[seen := Watcher()]):
        tvm.tir.transform.CompactBufferAllocation(is_strict=False)(Doubler)
    assert seen == ["tir.CompactBufferAllocation"]
    A = te.placeholder((4,), name="A")
    func = te.create_prim_func([A, te.compute((4,), lambda i: A[i] + 1, name="B")])
    built = tvm.build(func, target="llvm", target_host="llvm", name="add_one")
    built["add_one"](np.ones(4, "float32"), out := np.ones(4, "float32"))
    built.export_library(tmp_path / "lib.o")
    assert out.tolist() == [2] * 4 and "int add_one(" in (tmp_path / "lib.h").read_text()
