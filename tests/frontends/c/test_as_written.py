"""Structs, casts, variables that last and `goto`, inside functions of plain arrays."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers.gcc_oracle import call_c, compile_c, compile_printed

import einloom as el
from einloom import ir

SOURCE = Path(__file__).with_name("as_written.c")
NAMES = re.findall(r"^CASE\((\w+)\)", SOURCE.read_text(), re.MULTILINE)


def built(module):
    return lambda name, *args: el.build(module[name])(*args)


def as_written(module):
    def run(name, n, x, y):
        literal = module[name].fallback.func
        el.build(literal, auto=False)(n, x, y)

    return run


def printed(module):
    library = compile_printed(ir.Module({name: module[name] for name in NAMES}))
    return lambda name, *args: call_c(library[name], *args)


def interpreted(module):
    return lambda name, *args: el.interpret(module)[name](*args)


@pytest.mark.parametrize("way", [built, as_written, printed, interpreted])
def test_the_functions_of_a_file_agree_with_gcc_in_turn(way):
    theirs = compile_c(SOURCE.read_text(), "-w", "-fno-strict-aliasing")
    run, rng = way(el.load(SOURCE)), np.random.default_rng(0)
    for n in (12, 7):
        for name in NAMES:
            x, got = rng.integers(0, 9, (2, 12), "int32")
            call_c(theirs[name], np.int32(n), x, want := got.copy())
            run(name, np.int32(n), x, got)
            np.testing.assert_array_equal(got, want, name)


def test_each_stretch_of_a_planned_workspace_is_an_array_of_its_own():
    func = el.load(SOURCE)["planned_workspace"]
    folds = [each for each in ir.statements(func.loops) if isinstance(each, ir.Reduce)]
    (product,) = [each for each in folds if len(ir.loads(*each.values)) == 2]
    arrays = ir.tensors_in(*product.targets, *product.values)
    assert [str(each.dtype) for each in arrays] == ["int32", "int16", "int16"]


def test_a_call_that_is_refused_leaves_the_variables_as_they_were():
    f = el.build(el.parse("int calls; int f(int n, int *a) { calls++; return a[n] + calls; }", "c"))
    with pytest.raises(el.ArgumentError):
        f(5, np.zeros(2, "int32"))
    assert f(0, np.zeros(2, "int32")) == 1
