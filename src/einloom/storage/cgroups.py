"""The limits that Linux's control groups, of either version, put on this process."""

import os
from collections.abc import Iterator


def lines(path: str) -> list[str]:
    """Those of a file that the system may not have."""
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read().splitlines()
    except OSError:
        return []


def memory_limits(process: str = "/proc/self") -> Iterator[int]:
    """In bytes."""
    for folder in _groups("memory", process):
        limits = lines(f"{folder}/memory.max") + lines(f"{folder}/memory.limit_in_bytes")
        yield from map(int, filter(str.isdigit, limits))


def cpu_quotas(process: str = "/proc/self") -> Iterator[float]:
    """In cores."""
    for folder in _groups("cpu", process):
        names = ("max", "cfs_quota_us", "cfs_period_us")
        match " ".join(line for name in names for line in lines(f"{folder}/cpu.{name}")).split():
            case [quota, period] if quota.isdigit():  # "max" and -1 mean no limit
                yield int(quota) / int(period)


def _groups(controller: str, process: str) -> Iterator[str]:
    """The folders of the process's own group, and of each one above it that is mounted."""
    paths = {}
    for line in lines(f"{process}/cgroup"):
        _, controllers, path = line.split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))
    for line in lines(f"{process}/mountinfo"):
        mount, _, system = line.partition(" - ")
        match system.split():
            case ["cgroup2", *_]:
                own = paths.get("", "/")
            case ["cgroup", _, options] if controller in options.split(","):
                own = paths.get(controller, "/")
            case _:
                continue
        top, folder = mount.split()[3:5]  # a container may mount only its own part of the tree
        yield folder
        names = os.path.relpath(own, top).split("/")
        for name in names if names[0] not in (".", "..") else ():
            yield (folder := f"{folder}/{name}")
