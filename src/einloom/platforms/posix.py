"""Linux and macOS. What only tuning needs is imported by its first use."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
from functools import cache
from itertools import takewhile
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multiprocessing.connection import Connection
    from subprocess import Popen

ALARM_STATUS = -14  # of a process that `end_after` has ended: SIGALRM
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


@cache
def _process() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def symbol_address(name: str) -> int | None:
    """Of a function or a variable in any library that this process shares."""
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(_process(), name))
    except ValueError:
        return None


def installed_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def zeroed_pages(size: int, *, mostly_unused: bool = False) -> memoryview:
    """They are given back when the last view of them goes."""
    return memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE | _NO_RESERVE * mostly_unused))


def make_executable(address: int, size: int) -> None:
    span = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if _process().mprotect(*span, mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    if sys.platform == "darwin":  # Linux does this when a new page first becomes executable
        _process().sys_icache_invalidate(*span)


def allow_tiles(request: tuple[int, ...]) -> bool:
    """Whether this process may use AMX, after the system call that asks Linux for it."""
    return not _process().syscall(*map(ctypes.c_long, request))


def processor_identity() -> list[str]:
    """Enough to tell apart the machines that share a cache, or nothing."""
    if sys.platform == "darwin":
        name, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
        asked = b"machdep.cpu.brand_string", name, ctypes.byref(size), None, ctypes.c_size_t(0)
        return [] if _process().sysctlbyname(*asked) else [name.value.decode(), os.uname().release]
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="backslashreplace") as file:
            first_core = list(takewhile(str.strip, file))
    except OSError:
        return []
    return [line for line in first_core if not line.lower().startswith(("cpu mhz", "bogomips"))]


def open_plainly(path: str, flags: int) -> int:
    """Without following a link, or waiting on a pipe, that someone left in a file's place."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def is_private(descriptor: int) -> bool:
    """Whether the file is this user's, and no other user can write it."""
    status = os.fstat(descriptor)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> None:
    """Until the file is closed or unlocked. Without `wait`, a lock that is taken is an OSError."""
    import fcntl

    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    fcntl.flock(descriptor, kind if wait else kind | fcntl.LOCK_NB)


def unlock(descriptor: int) -> None:
    import fcntl

    fcntl.flock(descriptor, fcntl.LOCK_UN)


def start_worker(command: list[str], handle: int, **options: Any) -> Popen[bytes]:
    """A process that inherits one end of a `multiprocessing.Pipe`, and that Ctrl-C passes by."""
    import subprocess

    return subprocess.Popen(command, pass_fds=[handle], process_group=0, **options)


def inherited_pipe(handle: int) -> Connection:
    from multiprocessing.connection import Connection

    return Connection(handle)


def crash_quietly() -> None:
    """For a process that is there to take risks."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def end_after(seconds: float | None) -> None:
    """Ends this process then, unless this is called again first."""
    import signal

    signal.setitimer(signal.ITIMER_REAL, seconds or 0)


def cause_of_exit(status: int) -> str:
    import signal

    return str(signal.strsignal(-status)) if status < 0 else f"status {status}"
