import numpy as np
import pytest
from einloom.tvm.ir.module import IRModule
from helpers.numpy_oracle import assert_same, ints

import einloom as el
from einloom import tvm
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
    with pytest.raises(el.ArgumentError, match="CPUs only"):
        tvm.build(Doubler, target="cuda")


def test_devices_and_comparisons():
    assert tvm.device("llvm", 0) == tvm.cpu()
    with pytest.raises(el.ArgumentError, match="CPUs only"):
        tvm.device("cuda")
    tvm.testing.assert_allclose(tvm.nd.array([1.0]), [1.0 + 1e-9])
    with pytest.raises(AssertionError):
        tvm.testing.assert_allclose([1.0, 1.0], 1.0)
