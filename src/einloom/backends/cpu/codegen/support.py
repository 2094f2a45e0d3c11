"""The library that all kernels share: the thread pool, scratch memory and the entry from Python."""

import os
import time
from string import Template

from einloom.backends.cpu.codegen.abi import INTERRUPTED
from einloom.backends.cpu.target import CpuTarget
from einloom.calling.signature import OUT_OF_MEMORY
from einloom.ir import limits

_SPARE_BYTES = 32 << 20
_COARSE_CLOCK = 6  # Linux's, which is read several times faster than the exact one
_SETTINGS = {
    "MAX_THREADS": limits.THREADS.most,
    "TASKS_PER_THREAD": 8,
    "SPINS": 8192,  # about 0.2 ms, which outlasts the Python between one call and the next
    "SPARE_BYTES": _SPARE_BYTES,  # of freed scratch memory that a thread keeps
    "LEAST_SPARE_WEIGHT": _SPARE_BYTES // 64,
    "HUGE_PAGE": 2 << 20,
    "OUT_OF_MEMORY": OUT_OF_MEMORY,
    "INTERRUPTED": INTERRUPTED,
    # From the headers of Linux, Python and NumPy.
    "MADV_HUGEPAGE": 14,
    "METH_FASTCALL": 0x80,
    "REFERENCE_COUNT_WORDS": object.__basicsize__ // 8 - 1,
    "ALIGNED": 0x100,
    "ALIGNED_AND_WRITEABLE": 0x500,
}

# What a spinning thread does between two looks.
_RELAX = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
}


def support_text(
    target: CpuTarget, parts: tuple[str, ...] = ("pool", "memory", "binding", "entry", "interrupts")
) -> str:
    """The library in LLVM text. The first two parts need nothing of Python."""
    texts, linux = [], "linux" in target.triple
    for part in (*parts, "placement") if linux else parts:
        with open(os.path.join(os.path.dirname(__file__), f"{part}.ll"), encoding="utf-8") as file:
            texts.append(file.read())
    return Template("\n".join(texts)).substitute(
        _SETTINGS,
        RELAX=_RELAX.get(target.architecture, ""),
        CLOCK=_COARSE_CLOCK if linux else time.CLOCK_MONOTONIC,
        HAS_HUGE_PAGES=int(linux),
        PLACE_WORKERS="call void @place_workers(i1 %hired)" if linux else "",
        WHILE_WAITING="call void @poll_for_job()" if "interrupts" in parts else "",
    )
