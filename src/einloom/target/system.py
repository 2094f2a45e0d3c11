"""What the operating system says about this machine's caches and cores."""

import math
import os
from collections.abc import Iterator

from einloom.target.cpus import Caches

_UNITS = {"K": 1 << 10, "M": 1 << 20}


def _words(path: str) -> list[str]:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().split()
    except OSError:
        return []


def cache_sizes(default: Caches, folder: str = "/sys/devices/system/cpu/cpu0/cache") -> Caches:
    """The data caches of one core, and `default` for a level that isn't reported."""
    sizes = dict(enumerate(default, 1))
    for entry in range(6):
        match [_words(f"{folder}/index{entry}/{name}") for name in ("type", "level", "size")]:
            case [["Data" | "Unified"], [level], [size]] if size[-1] in _UNITS and int(size[:-1]):
                sizes[int(level)] = int(size[:-1]) * _UNITS[size[-1]]
    return Caches(sizes[1], sizes[2], sizes[3])


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its container pays for fewer."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *map(math.ceil, cgroup_quotas())])


def cgroup_quotas(
    root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup"
) -> Iterator[float]:
    """The limits, in cores, on this process's control group and on those above it."""
    groups = {""}
    for line in _words(membership):
        parts = line.split(":", 2)[-1].rstrip("/").split("/")
        groups.update("/".join(parts[: depth + 1]) for depth in range(len(parts)))
    for group in groups:
        version_1 = f"{root}/cpu{group}/cpu.cfs_"
        limit = _words(f"{root}{group}/cpu.max")
        match limit or _words(f"{version_1}quota_us") + _words(f"{version_1}period_us"):
            case [quota, period] if quota.isdigit():  # "max" and -1 mean no limit
                yield int(quota) / int(period)
