"""What each operating system supplies, and what happens where something is missing."""

import ctypes
import os
import struct
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from helpers.flat_functions import run_python

import einloom as el
from einloom import platforms
from einloom.backends.cpu import target
from einloom.backends.cpu.runtime import layouts, loader, processor, support

WINDOWS = replace(target.resolve("haswell"), triple="x86_64-pc-windows-msvc-elf")


def test_a_symbol_is_found_in_the_c_library():
    cube_root = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(platforms.symbol_address("cbrt"))
    assert cube_root(27) == pytest.approx(3)
    assert platforms.symbol_address("no_library_has_this") is None


def test_a_lock_is_shared_or_exclusive(tmp_path):
    with open(tmp_path / "lock", "ab") as first, open(tmp_path / "lock", "ab") as second:
        platforms.lock(first.fileno(), shared=True)
        platforms.lock(second.fileno(), shared=True, wait=False)
        platforms.unlock(second.fileno())
        with pytest.raises(OSError):
            platforms.lock(second.fileno(), wait=False)
        platforms.unlock(first.fileno())
        platforms.lock(second.fileno(), wait=False)


def test_a_file_that_others_can_write_is_not_private(tmp_path):
    def is_private():
        with open(path, "rb") as file:
            return platforms.is_private(file.fileno())

    os.close(os.open(path := tmp_path / "entry", os.O_CREAT | os.O_WRONLY, 0o600))
    assert is_private()
    if sys.platform == "win32":
        security, rules = ctypes.WinDLL("advapi32"), ctypes.c_void_p()
        parse = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
        assert parse("D:(A;;FA;;;WD)", 1, ctypes.byref(rules), None)  # all rights for everyone
        assert security.SetFileSecurityW(str(path), 4, rules)
    else:
        path.chmod(0o666)
    assert not is_private()


def test_threads_that_end_leave_the_pool_and_its_scratch_memory_usable():
    def centred(x):
        y = np.exp(x @ x)
        return y - y.mean(axis=0)

    x, results = np.random.default_rng(0).random((300, 300)) / 100, []
    compiled = el.jit(centred, strict=True)
    threads = [threading.Thread(target=lambda: results.append(compiled(x))) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    np.testing.assert_allclose([*results, compiled(x)], [centred(x)] * 5, atol=1e-12)


def test_ctrl_c_stops_an_endless_kernel():
    code = """
import _thread, signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
spin = el.build(el.parse("void f(double *x) { while (x[0]) x[1] = sin(x[1]) + 1; }", "c"))
spin(np.zeros(2))
try:
    threading.Timer(0.3, _thread.interrupt_main).start()
    spin(np.ones(2))
except KeyboardInterrupt:
    print("stopped")
"""
    assert run_python(code) == "stopped"


def test_the_library_for_windows_asks_nothing_of_posix_and_reaches_far():
    image, asked = loader.Image(loader.read(support.object_code(WINDOWS)), 4096), set()
    image.write(bytearray(image.size), 1 << 40, lambda name: asked.add(name) or 1 << 20)
    assert {"CreateThread", "_aligned_free", "_Py_NoneStruct"} <= asked
    assert not [name for name in asked if name.startswith(("pthread", "posix", "sched", "free"))]


@pytest.mark.parametrize(
    "triple", ["x86_64-apple-darwin23", "aarch64-pc-windows-msvc", "riscv64-unknown-linux-gnu"]
)
def test_an_unsupported_platform_gets_one_sentence(monkeypatch, triple):
    monkeypatch.setattr(processor, "described", lambda: ["generic", triple, ""])
    with pytest.raises(el.Error, match=f"^einloom runs on Linux .* is for {triple}$"):
        target.host.__wrapped__()


@pytest.mark.parametrize("fields", ["8xPPiPPPPi", "PPiPPP8xPi", "PPiPPPP8xi"])
def test_arrays_of_another_layout_are_refused(monkeypatch, fields):
    layouts.check(2 << 24)
    with pytest.raises(el.Error, match="not laid out"):
        layouts.check(3 << 24)
    monkeypatch.setattr(layouts, "_ARRAY", struct.Struct(fields))
    with pytest.raises(el.Error, match="not laid out"):
        layouts.check(2 << 24)


def test_without_isl_loops_still_compile_and_doubtful_steps_are_refused():
    code = """
import sys
sys.modules["islpy"] = None
module = el.parse('''void f(double a[40][40]) {
  for (int i = 1; i < 40; i++) for (int j = 0; j < 39; j++) a[i][j] += a[i - 1][j + 1]; }''', "c")
a = np.random.default_rng(0).random((40, 40))
due = a.copy()
for i in range(1, 40):
    due[i, :-1] += due[i - 1, 1:]
el.build(module)(a)
assert (a == due).all()
schedule = el.Schedule(module)
try:
    schedule.reorder(*schedule.get_loops(schedule.get_block("a"))[::-1])
except el.ScheduleError as error:
    print(error)
"""
    assert "islpy might tell, but it is not installed" in run_python(code)
