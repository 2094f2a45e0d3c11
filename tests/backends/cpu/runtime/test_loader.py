"""Our loader puts objects in memory as a linker would, for both kinds of CPU."""

import ctypes
import math
from dataclasses import replace

import pytest
from helpers.arm_images import has_arm_tools, printed_by

import einloom as el
from einloom.backends.cpu.codegen.support import support_text
from einloom.backends.cpu.runtime import elf, llvm, loader
from einloom.backends.cpu.runtime.relocations import CPUS
from einloom.backends.cpu.target import host, resolve

# Calls and data of each kind: its own and others', constant, variable and zeroed; a jump table.
TEXT = """
@table = internal constant [4 x i64] [i64 10, i64 20, i64 30, i64 40]
@rows = internal constant [2 x ptr] [ptr getelementptr (i64, ptr @table, i64 1), ptr @outside]
@calls = global i64 0
@byte = internal global i8 3
@short = internal global i16 5
@word = internal global i32 7
@outside = external global i64
declare double @cbrt(double)
declare i64 @given(i64)

define i64 @choose(i64 %n) noinline {
  switch i64 %n, label %e [i64 0, label %a  i64 1, label %b  i64 2, label %c  i64 3, label %d
                           i64 4, label %g  i64 5, label %h]
a:
  %byte = atomicrmw add ptr @byte, i8 0 monotonic
  %from_byte = zext i8 %byte to i64
  ret i64 %from_byte
b:
  %short = load volatile i16, ptr @short
  %from_short = zext i16 %short to i64
  ret i64 %from_short
c:
  %word = load volatile i32, ptr @word
  %from_word = zext i32 %word to i64
  ret i64 %from_word
d:
  %outer = load i64, ptr @outside
  ret i64 %outer
g:
  %tail = tail call i64 @given(i64 %n)
  ret i64 %tail
h:
  %count = load i64, ptr @calls
  ret i64 %count
e:
  %odd = and i64 %n, 1
  %row = getelementptr ptr, ptr @rows, i64 %odd
  %cell = load ptr, ptr %row
  %value = load i64, ptr %cell
  ret i64 %value
}

define double @probe(i64 %n) {
  %before = load i64, ptr @calls
  %after = add i64 %before, 1
  store i64 %after, ptr @calls
  %chosen = call i64 @choose(i64 %n)
  %real = sitofp i64 %chosen to double
  %root = call double @cbrt(double %real)
  %first = insertelement <2 x double> poison, double %root, i64 0
  %pair = insertelement <2 x double> %first, double %real, i64 1
  %scaled = fmul <2 x double> %pair, <double 1.1, double 2.3>
  %sum = call double @llvm.vector.reduce.fadd.v2f64(double 0.7, <2 x double> %scaled)
  ret double %sum
}
"""
DUE = pytest.approx([0.7 + 1.1 * math.cbrt(x) + 2.3 * x for x in (3, 5, 7, 99, -4, 6, 20, 99)])


def test_code_finds_its_own_symbols_and_others():
    outside = ctypes.c_int64(99)
    given = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(lambda n: -n)
    imports = {
        "outside": ctypes.addressof(outside),
        "given": ctypes.cast(given, ctypes.c_void_p).value,
    }
    library = loader.load(llvm.object_code(TEXT, host()), ["probe"], imports)
    probe = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)(library["probe"])
    assert [probe(n) for n in range(8)] == DUE


@pytest.mark.parametrize(
    ("known", "message"),
    [
        ({}, "can only be loaded on"),
        ({name: cpu._replace(rules={}) for name, cpu in CPUS.items()}, "relocation of type"),
    ],
)
def test_an_unknown_cpu_or_relocation_is_an_error(monkeypatch, known, message):
    monkeypatch.setattr(loader, "CPUS", known)
    with pytest.raises(el.Error, match=message):
        loader.load(llvm.object_code(TEXT, host()), ["probe"], {})


def test_a_missing_symbol_is_named():
    with pytest.raises(el.Error, match="needs given"):
        loader.load(llvm.object_code(TEXT, host()), ["probe"], {"outside": 64})


@pytest.mark.skipif(not has_arm_tools(), reason="needs Arm tools")
@pytest.mark.parametrize("triple", ["aarch64-unknown-linux-gnu", "arm64-apple-darwin23.0.0"])
def test_an_image_for_arm_runs_far_from_what_it_calls(tmp_path, triple):
    code = llvm.object_code(TEXT, replace(resolve("neoverse-n1"), triple=triple))
    assert printed_by(code, tmp_path) == DUE


@pytest.mark.parametrize("cpu", ["x86-64", "znver4", "cortex-a53", "neoverse-v2"])
def test_the_shared_library_asks_for_no_relocation_that_we_lack(cpu):
    target = resolve(cpu)
    target = replace(target, triple=f"{target.architecture}-unknown-linux-gnu")
    image = loader.Image(elf.read(llvm.object_code(support_text(target), target)), 4096)
    asked = set()
    image.write(bytearray(image.size), 1 << 40, lambda name: asked.add(name) or 1 << 20)
    assert {"pthread_create", "PyErr_CheckSignals", "PyArray_Type"} <= asked
    assert all(name[:2] != "__" for name in asked)  # as a compiler's helpers may not be loaded
