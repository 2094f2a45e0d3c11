"""The library that all kernels share: the thread pool, scratch memory and the entry from Python."""

import os
from string import Template

from einloom.backends.cpu.codegen.abi import INTERRUPTED
from einloom.backends.cpu.target import CpuTarget
from einloom.calling.signature import OUT_OF_MEMORY
from einloom.ir import limits

_SPARE_BYTES = 32 << 20
CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x100, 0x400  # an ndarray's flags
_SETTINGS = {
    "MAX_THREADS": limits.THREADS.most,
    "TASKS_PER_THREAD": 8,
    "SPINS": 8192,  # about 0.2 ms, which outlasts the Python between one call and the next
    "SPARE_BYTES": _SPARE_BYTES,  # of freed scratch memory that a thread keeps
    "LEAST_SPARE_WEIGHT": _SPARE_BYTES // 64,
    "HUGE_PAGE": 2 << 20,
    "OUT_OF_MEMORY": OUT_OF_MEMORY,
    "INTERRUPTED": INTERRUPTED,
    "WORKER_STACK_BYTES": 8 << 20,  # as on Linux
    # From the headers of the systems, Python and NumPy.
    "CLOCK": 6,  # macOS's monotonic one, and Linux's coarse one, which is the quickest to read
    "METH_FASTCALL": 0x80,
    "METH_KEYWORDS": 0x82,  # with the one above
    "REFERENCE_COUNT_WORDS": object.__basicsize__ // 8 - 1,
    "CONTIGUOUS": CONTIGUOUS,
    "ALIGNED": ALIGNED,
    "ALIGNED_AND_WRITEABLE": ALIGNED | WRITEABLE,
    # What only some systems change.
    "CREATE_THREAD": "pthread_create",
    "FREE_ALIGNED": "free",
    "HAS_HUGE_PAGES": 0,
    "RECYCLED_BYTES": -1,  # the least size of a result whose memory is used again
    "OFFER_PAGES": "add i32 0, -1",
    **dict.fromkeys(("ASK_FOR_HUGE_PAGES", "PLACE_WORKERS", "STAY_LOADED"), ""),
}

# The parts that each system adds, and its settings.
_SYSTEMS: dict[str, tuple[tuple[str, ...], dict[str, object]]] = {
    "linux": (
        ("posix", "placement"),
        {
            "HAS_HUGE_PAGES": 1,
            "ASK_FOR_HUGE_PAGES": "call i32 @madvise(ptr %block, i64 %size, i32 14)",
            "RECYCLED_BYTES": 4 << 20,
            "OFFER_PAGES": "call i32 @madvise(ptr %start, i64 %length, i32 8)",  # MADV_FREE
            "PLACE_WORKERS": "call void @place_workers(i1 %hired)",
        },
    ),
    "macos": (
        ("posix", "macos"),
        {"CREATE_THREAD": "create_roomy_thread", "STAY_LOADED": "call void @stay_loaded()"},
    ),
    "windows": (("windows",), {"FREE_ALIGNED": "_aligned_free"}),
}

# What a spinning thread does between two looks.
_RELAX = {
    "x86_64": "call void @llvm.x86.sse2.pause()",
    "aarch64": "call void @llvm.aarch64.isb(i32 15)",
}

_PARTS = ("pool", "memory", "binding", "entry", "shortcut", "recycling", "interrupts")


def support_text(target: CpuTarget, parts: tuple[str, ...] = _PARTS) -> str:
    """The library in LLVM text. The first two parts need nothing of Python."""
    texts, (own_parts, own_settings) = [], _SYSTEMS[target.system]
    for part in (*parts, *own_parts):
        with open(os.path.join(os.path.dirname(__file__), f"{part}.ll"), encoding="utf-8") as file:
            texts.append(file.read())
    return Template("\n".join(texts)).substitute(
        _SETTINGS | own_settings,
        RELAX=_RELAX.get(target.architecture, ""),
        WHILE_WAITING="call void @poll_for_job()" if "interrupts" in parts else "",
    )
