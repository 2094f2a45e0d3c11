"""Tries each intrinsic in another process first, since LLVM ends the one that gives it a bad one.

No table could say which of its thousands of intrinsics a CPU has, and LLVM can't be asked.
"""

import pickle
import re
import subprocess
import sys

from einloom import ir, platforms
from einloom.backends.cpu.codegen.intrinsics import ASK_FOR_TILES, probe_text
from einloom.backends.cpu.runtime import llvm
from einloom.backends.cpu.target import CpuTarget

_LONGEST_TRIAL = 120  # seconds
_passed: set[tuple[str, CpuTarget]] = set()


def check(calls: list[ir.Invoke], target: CpuTarget) -> None:
    probes = {probe_text(call): call for call in calls}
    texts = [text for text in probes if (text, target) not in _passed]
    if not texts:
        return
    program = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m._try_each()"
    trial = subprocess.run(
        [sys.executable, "-c", program],
        input=pickle.dumps((texts, target)),
        capture_output=True,
        timeout=_LONGEST_TRIAL,
        check=False,
    )
    count = trial.stdout.split().count(b"passed")
    _passed.update((text, target) for text in texts[:count])
    if count < len(texts):
        call, complaint = probes[texts[count]], trial.stderr.decode(errors="backslashreplace")
        raise ir.Error(_fault(call, texts[count], complaint, target), call.location)


def _try_each() -> None:
    platforms.crash_quietly()
    texts, target = pickle.load(sys.stdin.buffer)
    for text in texts:
        llvm.object_code(text, target)
        print("passed", flush=True)


def _fault(call: ir.Invoke, probe: str, complaint: str, target: CpuTarget) -> str:
    if "unknown intrinsic" in complaint:
        return f"LLVM has no intrinsic called {call.function}"
    if "RuntimeError" in complaint:  # from the parser or the verifier
        given = re.sub(r" %x\d+|%result = |call |@", "", probe.splitlines()[1])
        return f"{call.function} doesn't have these types, or needs a constant operand: {given}"
    return f"{target.name} has no instruction for {call.function} with these operands"


def allow_tiles() -> None:
    if not platforms.allow_tiles(ASK_FOR_TILES):
        raise ir.Error("the operating system doesn't let this process use AMX")
