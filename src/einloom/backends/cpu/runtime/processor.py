"""What LLVM calls this CPU. The answer is cached, so that a cached kernel needs no LLVM at all."""

import numpy as np

from einloom import platforms
from einloom.backends import cache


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
    named = platforms.processor_identity()
    # NumPy asks the CPU itself, which under an emulator is not the one that the system names.
    seen = np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return named and [*named, *filter(seen.get, seen)]
