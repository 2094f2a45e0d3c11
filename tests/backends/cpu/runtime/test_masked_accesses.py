"""Whatever LLVM makes of a masked access, it keeps to the active lanes."""

import re
import shutil

import numpy as np
import pytest
from helpers.flat_functions import run_python
from helpers.masked_accesses import PAIRS, WIDTHS, Form, check_by_reading, check_by_running

import einloom as el
from einloom.backends.cpu.target import host, resolve

needs_binutils = pytest.mark.skipif(
    host().architecture != "x86_64" or not shutil.which("objdump"), reason="needs x86's binutils"
)


def forms(operations, origin, every):
    """One in `every`, which shares no factor with the numbers of types, widths and masks."""
    found = []
    for operation in operations:
        for pair in PAIRS:
            for lanes in WIDTHS:
                count = lanes * (2 if origin == "unrolled" else 1)
                masks = [0], [count - 1], range(count // 2 + 1), range(0, count, 3)
                found += [Form(operation, *pair, lanes, tuple(mask), origin) for mask in masks]
    return found[::every]


@needs_binutils
@pytest.mark.parametrize("origin", ["constant", "folded", "unrolled"])
def test_stores_with_avx512(origin):
    check_by_reading(forms(["store"], origin, 1 if origin == "constant" else 5), resolve("znver4"))


@needs_binutils
@pytest.mark.parametrize("cpu", ["x86-64-v4", "sapphirerapids", "cortex-a72"])
def test_other_targets(cpu):
    check_by_reading(forms(["load", "store"], "constant", 7), resolve(cpu))


@pytest.mark.parametrize("origin", ["constant", "unrolled", "argument"])
def test_this_cpu(origin):
    check_by_running(forms(["load", "store", "gather", "scatter"], origin, 23), host())


def test_the_last_column_of_a_narrowed_sum_is_one_byte():
    memory, ones = np.full(25, 9, "uint8"), np.ones((18, 17), "int32")
    totals = el.jit(lambda x: x.sum(0).astype("uint8"))
    totals(ones, out=memory[:17])
    assert memory.tolist() == [18] * 17 + [9] * 8
    assembly = el.build(totals.trace(ones), target="x86-64-v4").source("asm")
    assert not re.search(r"vmov[dq]\t%xmm\d+, 16\(", assembly)


def test_a_strided_load_under_two_conditions_stays_inside_its_array():
    """The mask of the last vector is constant in part."""
    code = """if True:
        from fuzz.guards import Guards
        x, chosen = Guards(at_end=True)(np.ones((24, 129, 3), "f4")), np.ones((3, 24, 129), "f4")
        f = el.jit(lambda x, chosen: x.sum(1, where=chosen.transpose(1, 2, 0) != 0))
        print(f(x, np.flip(chosen)).max())"""
    assert run_python(code) == "129.0"


def test_a_last_vector_under_a_condition_reads_no_idle_lane():
    def chosen_total(x):
        flipped = x[::-1]
        mixed = x + x * flipped % 5
        return mixed[flipped > 0].sum(), mixed

    x = np.array([-1, -3, -3, 4, 0, -2, 0, 2, -3, 2, -1, 0, *[1000] * 4])[:12]
    assert el.jit(chosen_total)(x)[0] == chosen_total(x)[0]
