"""What the operating system says about this machine's caches, cores and instructions."""

import ctypes
import math
import os

from einloom.backends.cpu.cpus import Caches
from einloom.storage import cgroups

_UNITS = {"K": 1 << 10, "M": 1 << 20}
_AT_HWCAP, _AT_HWCAP2 = 16, 26
# By LLVM's name: an entry of the auxiliary vector, and the bits that it must have.
ARM_CAPABILITIES = {
    "fp-armv8": (_AT_HWCAP, 1 << 0),
    "neon": (_AT_HWCAP, 1 << 1),
    "lse": (_AT_HWCAP, 1 << 8),
    "sve": (_AT_HWCAP, 1 << 22),
    "sve2": (_AT_HWCAP2, 1 << 1),
    "fullfp16": (_AT_HWCAP, 1 << 9 | 1 << 10),
    "dotprod": (_AT_HWCAP, 1 << 20),
    "i8mm": (_AT_HWCAP2, 1 << 13),
    "bf16": (_AT_HWCAP2, 1 << 14),
}


def cache_sizes(default: Caches, folder: str = "/sys/devices/system/cpu/cpu0/cache") -> Caches:
    """The data caches of one core, and `default` for a level that isn't reported."""
    sizes = dict(enumerate(default, 1))
    for entry in range(6):
        files = (f"{folder}/index{entry}/{name}" for name in ("type", "level", "size"))
        match list(map(cgroups.lines, files)):
            case [["Data" | "Unified"], [level], [size]] if size[-1:] in _UNITS and int(size[:-1]):
                sizes[int(level)] = int(size[:-1]) * _UNITS[size[-1]]
    return Caches(sizes[1], sizes[2], sizes[3])


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container pays for fewer."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *map(math.ceil, cgroups.cpu_quotas())])


def arm_features() -> list[str]:
    """Those that Linux grants this process, and that LLVM doesn't look for."""
    sought = {name: ARM_CAPABILITIES[name] for name in ("fullfp16", "dotprod", "i8mm", "bf16")}
    return [name for name, (key, bits) in sought.items() if _auxiliary(key) & bits == bits]


def _auxiliary(key: int) -> int:
    read = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
    return int(read(key))
