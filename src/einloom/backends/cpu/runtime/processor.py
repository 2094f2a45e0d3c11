"""What LLVM calls this CPU. The answer is cached, so that a cached kernel needs no LLVM at all."""

from itertools import takewhile

import numpy as np

from einloom.backends import cache

_UNSTEADY = ("cpu mhz", "bogomips")


def described() -> list[str]:
    """The CPU's name, the triple and the features."""
    identity = _identity()
    key = cache.key("processor", identity)
    if identity and (stored := cache.load(key)):
        return stored.decode().split("\n")
    from einloom.backends.cpu.runtime import llvm

    description = llvm.host_description()
    if identity:
        cache.store(key, "\n".join(description).encode())
    return description


def _identity() -> list[str]:
    """Enough to tell apart the machines that share a cache, or nothing."""
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="backslashreplace") as file:
            first_core = list(takewhile(str.strip, file))
    except OSError:
        return []
    # NumPy asks the CPU itself, which under an emulator is not the one that Linux describes.
    seen = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    steady = [line for line in first_core if not line.lower().startswith(_UNSTEADY)]
    return steady and [*steady, *filter(seen.get, seen)]
