"""Products of narrow integers against NumPy, on this CPU's instructions and on emulated ones."""

import re
from dataclasses import astuple, dataclass

import numpy as np
import pytest
from helpers.c_callers import ARM, Caller

import einloom as el
from einloom.backends.cpu import target
from einloom.backends.cpu.runtime import llvm

TYPES = [("int8", "int8"), ("uint8", "int8"), ("uint8", "uint8"), ("int16", "int8")]


def operands(types, *shapes):
    rng = np.random.default_rng(0)
    return [
        rng.integers(np.iinfo(type).min, np.iinfo(type).max + 1, shape).astype(type)
        for type, shape in zip(types, shapes, strict=True)
    ]


def product(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)


def steps(function, *args, machine="native"):
    return str(el.autoschedule(el.jit(function).lower(*args), target=machine).trace)


@pytest.mark.parametrize("types", TYPES)
def test_sizes_at_the_edges_of_tiles(types, exhaustive):
    compiled = el.jit(product)
    sizes = [(131, 129, 67), (25, 3, 2), (2, 77, 17), (40, 30, 50), (31, 0, 9)]
    for m, k, n in sizes if exhaustive or types == TYPES[0] else sizes[:2]:
        a, b = operands(types, (m, k), (k, n))
        np.testing.assert_array_equal(compiled(a, b), product(a, b), strict=True)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda a, b: product(a.T, b.T), [(33, 41), (19, 33)]),
        (lambda a, b: np.maximum(product(a, b) >> 3, 7), [(3, 29, 21), (3, 21, 35)]),
        (lambda a, b: (a.astype(np.int32) - 100) @ (b.astype(np.int32) + 9), [(45, 13), (13, 26)]),
        (lambda a, b: np.einsum("ibk,kbj->ij", a, b, dtype=np.int32), [(27, 3, 5), (5, 3, 18)]),
    ],
)
def test_layouts_offsets_and_epilogues(function, shapes):
    a, b = operands(("uint8", "int8"), *shapes)
    assert ("tensorize" in steps(function, a, b)) == bool(target.resolve().dot_instructions)
    np.testing.assert_array_equal(el.jit(function)(a, b), function(a, b), strict=True)


@pytest.mark.parametrize("most", [128, 129])
def test_pairs_are_summed_in_16_bits_only_where_they_fit(most):
    def capped(a, b):
        return product(np.minimum(a, most), b)

    a, b = operands(("uint8", "int8"), (27, 23), (23, 19))
    a[0], b[:, 0], b[:, 1] = 255, -128, 127
    for machine, width in [("x86-64-v2", "xmm"), ("haswell", "ymm"), ("skylake-avx512", "zmm")]:
        listing = el.build(el.jit(capped).lower(a, b), target=machine).source("asm")
        assert bool(re.search(f"pmaddubsw.*{width}", listing)) == (most == 128)
    np.testing.assert_array_equal(el.jit(capped)(a, b), capped(a, b))


def test_a_schedule_cannot_make_pairs_saturate():
    a, b = operands(("uint8", "int8"), (27, 24), (24, 16))
    bounded = el.jit(lambda a, b: product(np.minimum(a, 128), b)).lower(a, b)
    wider = el.jit(lambda a, b: product(np.minimum(a, 200), b)).lower(a, b)
    with pytest.raises(el.ScheduleError, match="may hold more than 128"):
        el.autoschedule(bounded, target="haswell").trace.apply_to_schedule(el.Schedule(wider))


def test_a_trace_replays():
    a, b = operands(("int8", "int8"), (26, 5), (5, 9))
    module = el.jit(product).lower(a, b)
    replayed = el.Schedule(module)
    el.autoschedule(module, target="haswell").trace.apply_to_schedule(replayed)
    np.testing.assert_array_equal(el.interpret(replayed.mod)(a, b), product(a, b))


@pytest.mark.parametrize(
    ("machine", "types", "instruction"),
    [
        ("cascadelake", TYPES[0], r"vpdpbusd.*zmm"),
        ("alderlake", TYPES[1], r"vpdpbusd.*ymm"),
        ("znver4", TYPES[2], r"vpdpwssd.*zmm"),
        ("skylake-avx512", TYPES[0], r"vpmaddwd.*zmm"),
        ("x86-64", TYPES[0], r"\bpmaddwd"),
    ],
)
def test_each_cpu_gets_its_instruction(machine, types, instruction):
    module = el.jit(product).lower(*operands(types, (64, 64), (64, 64)))
    assert re.search(instruction, el.build(module, target=machine).source("asm"))


@pytest.mark.parametrize("types", [TYPES[0], TYPES[2]])
def test_arm_under_an_emulator(tmp_path, types):
    caller, (a, b) = Caller(tmp_path, ARM), operands(types, (37, 27), (27, 22))
    assert "dot_128" in steps(product, a, b, machine=ARM.target)
    caller.export(el.jit(product).lower(a, b))
    call = caller.call("product", a, b, result := np.zeros((37, 22), np.int32))
    caller.run()
    assert call.status == 0
    np.testing.assert_array_equal(result, product(a, b))


@dataclass(frozen=True)
class WithVnni(target.CpuTarget):
    """Is scheduled as a CPU with AVX-512 and VNNI, and compiled for this one."""

    def has(self, feature):
        return feature in ("avx512bw", "avx512vl", "avx512vnni") or super().has(feature)


def spelled_out(text):
    """Each VNNI intrinsic as the arithmetic by which Intel's manual defines it."""
    called = re.findall(r"call <\d+ x i32> @llvm\.x86\.avx512\.(vpdp\w+)\.(\d+)", text)
    for name, bits in set(called):
        width, extend = (8, "zext") if name == "vpdpbusd" else (16, "sext")
        lanes, terms = int(bits) // 32, 32 // width
        sums, narrow, wide = (
            f"<{n} x i{size}>"
            for n, size in [(lanes, 32), (lanes * terms, width), (lanes * terms, 32)]
        )
        lines = [f"%x = {extend} {narrow} %a to {wide}", f"%y = sext {narrow} %b to {wide}"]
        lines.append(f"%p = mul {wide} %x, %y")
        for n in range(terms):
            picks = ", ".join(f"i32 {lane * terms + n}" for lane in range(lanes))
            lines.append(f"%t{n} = shufflevector {wide} %p, {wide} poison, {sums} <{picks}>")
            lines.append(f"%s{n + 1} = add {sums} %s{n}, %t{n}")
        header = f"define internal {sums} @{name}{bits}({sums} %s0, {narrow} %a, {narrow} %b)"
        text = text.replace(f"@llvm.x86.avx512.{name}.{bits}", f"@{name}{bits}")
        text += "\n".join([f"\n{header} {{", *lines, f"ret {sums} %s{terms}", "}\n"])
    return text


@pytest.mark.parametrize("types", TYPES[:3])
def test_vnni_spelled_out(monkeypatch, types):
    compile_text, texts = llvm.object_code, []

    def object_code(text, *args, **options):
        texts.append(text)
        return compile_text(spelled_out(text), *args, **options)

    monkeypatch.setattr(llvm, "object_code", object_code)
    a, b = operands(types, (29, 23), (23, 70))
    run = el.build(el.jit(product).lower(a, b), target=WithVnni(*astuple(target.host())))
    np.testing.assert_array_equal(run(a, b), product(a, b))
    assert any("vpdp" in text for text in texts)


def packed(types):
    sch = el.Schedule(el.jit(product).lower(*operands(types, (5, 7), (7, 3))))
    block = sch.get_block("matmul")
    return sch, block, sch.get_loops(block)


def test_narrowing_needs_values_that_fit():
    sch, block, (i, _, _) = packed(("uint8", "int8"))
    copy = sch.pack(block, 0, i)
    for dtype, reason in [("int8", "fits int8"), ("float32", "an integer type")]:
        with pytest.raises(el.ScheduleError, match=reason):
            sch.narrow(copy, dtype)
    with pytest.raises(el.ScheduleError, match="one assignment"):
        sch.narrow(block, "int16")


def test_padding_needs_private_tiles():
    sch, block, (i, j, k) = packed(("int8", "int8"))
    sch.split(k, [None, 4])
    with pytest.raises(el.ScheduleError, match="temporary"):
        sch.pad_products(block)
    sch.accumulate(block, j)
    with pytest.raises(el.ScheduleError, match="packed tile"):
        sch.pad_products(block)
    sch.pack(block, 0, i)
    sch.pack(block, 1, None)
    sch.pad_products(block)
    a, b = operands(("int8", "int8"), (5, 7), (7, 3))
    np.testing.assert_array_equal(el.build(sch)(a, b), product(a, b))
