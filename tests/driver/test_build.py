import json
import re

import numpy as np
import pytest
from helpers.flat_functions import function, loop, scaling, tensor

import einloom as el
from einloom import driver, ir
from einloom.backends.cpu.codegen.support import support_text
from einloom.backends.cpu.cpus import CPUS
from einloom.backends.cpu.runtime import llvm
from einloom.backends.cpu.target import host, resolve

X = np.arange(5.0)
FOREIGN = "neoverse-n1" if host().architecture == "x86_64" else "haswell"


def module(*names):
    return el.Module({name: scaling(k, name=name) for k, name in enumerate(names, 2)})


def product():
    a, b, c = (tensor(name, 64, 64, dtype="float32") for name in "ABC")
    i, j, k = map(ir.Var, "ijk")
    size = ir.as_index(64)
    op = ir.Generic(
        "matmul",
        (ir.Axis(i, size), ir.Axis(j, size), ir.Axis(k, size, "reduce")),
        (ir.prim("mul", a[i, k], b[k, j]),),
        (ir.Output(c, (i, j)),),
        reducer=ir.reducer("add", ir.FLOAT32),
    )
    return ir.Func("product", (a, b), (c,), ir.Region((op,)))


def test_choosing_a_function():
    exe = el.build(module("free", "main", "größe <1>"))
    assert [exe[name](X)[1] for name in exe] == [2, 3, 4]
    assert exe(X)[1] == 3 and el.build(module("only"))(X)[1] == 2
    with pytest.raises(el.ArgumentError, match="no function 'man', only 'free', 'main'"):
        exe["man"]
    with pytest.raises(el.ArgumentError, match="choose from 'a', 'b'"):
        el.build(module("a", "b"))(X)


def test_an_extra_argument_is_not_taken_for_an_out():
    with pytest.raises(el.ArgumentError, match=r"f\(x\) takes 1 arguments, not 2"):
        el.build(scaling(2))(X, X.copy())


def test_a_function_on_buffers_returns_nothing():
    x = tensor("x", 3, dtype="int64")
    array = np.zeros(6, "int64")
    assert el.build(function([x], [], loop(3, lambda i: [ir.Store(x[i], i)])))(array[::2]) is None
    assert array.tolist() == [0, 0, 1, 0, 2, 0]


def test_what_is_not_a_program():
    with pytest.raises(el.ArgumentError, match="expected a Module"):
        el.build(lambda x: x)


def test_schedules_compile_as_they_stand():
    loops = driver.planned(product())
    by_hand, automatic = el.Schedule(loops), el.autoschedule(loops)
    a = np.random.default_rng(0).integers(-3, 4, (64, 64)).astype("float32")
    for exe, vectorised in [
        (el.build(product()), True),
        (el.build(automatic), True),
        (el.build(product(), auto=False), False),
        (el.build(by_hand), False),
        (el.build(by_hand.mod), False),
    ]:
        np.testing.assert_array_equal(exe(a, a.T), a @ a.T)
        assert bool(re.search(r"<\d+ x float>", exe.source("llvm"))) == vectorised


@pytest.mark.parametrize(
    ("cpu", "register"),
    [("haswell", "ymm"), ("skylake-avx512", "zmm"), ("znver4", "zmm"), ("neoverse-n1", r"\.2d")],
)
def test_assembly_uses_the_widest_vectors(cpu, register):
    assert re.search(register, el.build(scaling(3, "vector"), target=cpu).source("asm"))


def test_llvm_knows_each_cpu_that_can_be_named(capfd):
    for name in CPUS:
        assert "ret" in llvm.assembly("define void @f() {\nret void\n}", resolve(name))
    assert capfd.readouterr().err == ""


def test_the_shared_library_compiles_for_the_other_architecture():
    assert "einloom_parallel:" in llvm.assembly(support_text(resolve(FOREIGN)), resolve(FOREIGN))


def test_code_for_another_machine_can_be_read_but_not_called():
    exe = el.build(module("a", "main"), target=FOREIGN)
    assert exe.source("llvm").count("define") == 2
    with pytest.raises(el.Error, match=f"code for {FOREIGN} can't run here"):
        exe(X)
    with pytest.raises(el.ArgumentError, match='use "llvm", "asm" or "c"'):
        exe.source("fortran")


def test_the_time_evaluator_averages_repeated_calls():
    counter = tensor("counter", dtype="int64")
    exe = el.build(function([counter], [], ir.Store(counter[()], counter[()] + 1), name="tick"))
    calls = np.zeros((), "int64")
    timing = exe.time_evaluator("tick")(calls)
    assert calls > len(timing.results) > 1
    assert 0 < timing.min <= timing.median <= timing.max and "ms a call" in str(timing)


def test_explain():
    text = str(driver.explain(product()))
    for expected in ("kernel 1: matmul", "A (dense)", "temporaries", "cost", "(vector)"):
        assert expected in text


def test_debugging_dumps_each_pass_even_of_a_cached_function(monkeypatch, capsys):
    el.build(product())
    monkeypatch.setenv("EINLOOM_DEBUG", "1")
    el.build(product())
    steps = re.findall(r"^# (\w+)$", capsys.readouterr().err, re.MULTILINE)
    assert steps[:4] == ["source", "plan", "safeguard", "autoschedule"]
    assert steps[-3:] == ["outline_tasks", "flatten", "codegen"]


@pytest.mark.parametrize("steps", [1, 80])  # a long function is cut into layers
def test_a_schedule_that_fails_gives_way_to_the_loops_as_written(monkeypatch, steps):
    def f(x):
        for _ in [None] * steps:
            x = x * 0.8125 + 3
        return x

    def broken(nest):
        raise AssertionError("a fault in a recipe")

    monkeypatch.setattr("einloom.backends.cpu.recipes.elementwise.schedule", broken)
    with pytest.warns(RuntimeWarning, match="could not schedule .* a fault in a recipe"):
        assert el.jit(f)(np.full(3, 16.0)).tolist() == [16] * 3


def test_traces_are_json_only_in_text():
    a = np.ones((16, 16), np.float32)
    func = el.jit(lambda a: a + 1).lower(a)["main"]
    sch = el.Schedule(func)
    (block,) = (stmt.name for stmt in ir.statements(func.loops) if isinstance(stmt, ir.Block))
    sch.split(sch.get_loops(sch.get_block(block))[0], [None, 4])
    tuned = func.with_attr("einloom.traces", json.dumps([sch.trace.as_json()]))
    assert tuned.traces == (sch.trace.as_json(),) and not tuned.attributes
    assert "einloom.traces" in tuned.script()
    assert el.parse(tuned.script(), "script")["main"].traces == tuned.traces
    assert el.build(tuned).source() == el.build(sch).source() != el.build(func).source()
    with pytest.raises(el.ScheduleError, match="damaged"):
        func.with_attr("einloom.traces", "[")
