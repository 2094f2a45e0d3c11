"""Code for macOS, as far as another system can judge: by its symbols, a linker and an emulator."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from helpers.arm_images import has_arm_tools, printed_by

import einloom as el
from einloom.backends.cpu import target
from einloom.backends.cpu.codegen.support import support_text
from einloom.backends.cpu.runtime import llvm, loader, processor, support
from einloom.driver.export.linking import link_flags

MAC = replace(target.resolve("apple-m1"), triple="arm64-apple-darwin23.0.0")
LINKER = shutil.which("ld64.lld-22") or shutil.which("ld64.lld")

# What we may ask of macOS's C library.
LIBSYSTEM = {
    *("atol", "bzero", "clock_gettime", "dladdr", "dlopen", "free", "getenv", "malloc", "memcpy"),
    *("memmove", "memset", "posix_memalign", "sched_yield", "sysconf", "sin", "cos", "fmod"),
    *(f"pthread_{name}" for name in ("atfork", "create", "self", "key_create")),
    *(f"pthread_{name}specific" for name in ("get", "set")),
    *(f"pthread_attr_{name}" for name in ("init", "setstacksize", "destroy")),
    *(f"pthread_mutex_{name}" for name in ("init", "lock", "unlock")),
    *(f"pthread_cond_{name}" for name in ("init", "wait", "signal")),
}


def linked(code):
    """The symbols that an object defines, and those that it needs."""
    image, asked = loader.Image(loader.read(code), 1 << 14), set()
    image.write(bytearray(image.size), 1 << 40, lambda name: asked.add(name) or 1 << 20)
    return image.exports().keys(), asked


def layer(x, w):
    y = np.sin(x @ w)
    return y / np.exp(y).sum(axis=1, keepdims=True)


def test_the_shared_library_needs_only_what_macos_and_python_have():
    code = support.object_code(MAC)
    defined, asked = linked(code)
    assert code.startswith(b"\xcf\xfa\xed\xfe") and {*support.FOR_KERNELS} <= defined
    assert {name for name in asked if "Py" not in name} <= LIBSYSTEM
    assert {"pthread_attr_setstacksize", "_Py_NoneStruct"} <= asked


def test_an_export_needs_only_what_macos_has_and_links(tmp_path):
    x = np.ones((200, 200))
    el.build(el.jit(layer).trace(x, x), target=MAC).export(tmp_path / "layer.o")
    defined, asked = linked((tmp_path / "layer.o").read_bytes())
    assert "layer" in defined and {"dlopen", "pthread_create"} <= asked <= LIBSYSTEM
    if LINKER:
        flags = "-dylib -arch arm64 -platform_version macos 14 14 -undefined dynamic_lookup"
        subprocess.run([LINKER, *flags.split(), "layer.o"], cwd=tmp_path, check=True)


def test_libraries_are_named_as_its_linker_takes_them():
    assert link_flags(["libblas.dylib"], "macos") == ["-lblas", "-lm", "-lpthread"]


def test_a_chip_newer_than_our_list_has_the_features_of_the_first(monkeypatch):
    monkeypatch.setattr(processor, "described", lambda: ["apple-m9", MAC.triple, ""])
    assert target.host.__wrapped__().lacks(MAC) == []


# Each task has a frame of 4 MB, and adds its range's length to a total. Two wait for each other.
POOL_PROBE = """
@total = internal global i64 0
@arrived = internal global i64 0

define internal i32 @task(ptr %context, i64 %begin, i64 %end) {
entry:
  %frame = alloca [4194304 x i8]
  store volatile i8 1, ptr %frame
  atomicrmw add ptr @arrived, i64 1 seq_cst
  br label %wait
wait:
  %arrived = load atomic i64, ptr @arrived seq_cst, align 8
  %alone = icmp ult i64 %arrived, 2
  br i1 %alone, label %wait, label %work
work:
  %scratch = call ptr @einloom_alloc(i64 100)
  %length = sub i64 %end, %begin
  store volatile i64 %length, ptr %scratch
  atomicrmw add ptr @total, i64 %length seq_cst
  call void @einloom_free(ptr %scratch)
  ret i32 0
}

define double @probe(i64 %n) {
  call i32 @einloom_start()
  call void @einloom_set_threads(i64 2)
  call i32 @einloom_parallel(ptr @task, ptr null, i64 1000, i64 1)
  %total = load i64, ptr @total
  %real = sitofp i64 %total to double
  ret double %real
}
"""


@pytest.mark.skipif(not has_arm_tools(), reason="needs Arm tools")
def test_the_pool_runs_from_a_mach_o_object_on_threads_with_large_stacks(tmp_path):
    code = llvm.object_code(support_text(MAC, ("pool", "memory")) + POOL_PROBE, MAC)
    assert printed_by(code, tmp_path) == [1000 * n for n in range(1, 9)]
