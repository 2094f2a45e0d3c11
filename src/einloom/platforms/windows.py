"""Windows. `posix.py` says what each function is for."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import ctypes
import errno
import msvcrt
import os
import struct
import threading
import weakref
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint32, c_void_p
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from multiprocessing.connection import PipeConnection
    from subprocess import Popen

ALARM_STATUS = 142

# From the headers of Windows.
_COMMIT_AND_RESERVE, _RELEASE, _READ_WRITE, _EXECUTE_READ = 0x3000, 0x8000, 0x04, 0x20
_FAIL_AT_ONCE, _EXCLUSIVE = 1, 2
_NO_ERROR_DIALOGS = 0x8003
_FILE_OBJECT, _OWNER_AND_ACCESS_LIST, _TOKEN_USER, _TOKEN_QUERY, _ALLOWS = 1, 5, 1, 8, 0
_WRITING = 0x500C0006  # generic, to the data, and to the permissions
_THIS_PROCESS = c_void_p(-1)


def _sid(authority: int, *parts: int) -> bytes:
    return struct.pack(f"<BB5xB{len(parts)}I", 1, len(parts), authority, *parts)


# The system, the administrators, and whoever owns the file.
_PRIVILEGED = {_sid(5, 18), _sid(5, 32, 544), _sid(3, 4)}

# Our own instances, as the prototypes of `ctypes.windll` are shared by all packages.
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_security = ctypes.WinDLL("advapi32", use_last_error=True)
_kernel.VirtualAlloc.restype = _kernel.GetProcAddress.restype = c_void_p
_kernel.GetEnabledXStateFeatures.restype = ctypes.c_uint64
# ntdll has a lesser `sin` and `memcpy` of its own, so the C library goes before it.
_FIRST_LIBRARIES = (sys.dllhandle, ctypes.CDLL("ucrtbase")._handle, _kernel._handle)
# LLVM calls these for a CPU without SSE4.1, and the C library lacks them.
_STAND_INS = {"roundeven": "nearbyint", "roundevenf": "nearbyintf"}


def _require(succeeded: object) -> None:
    if not succeeded:
        raise ctypes.WinError(ctypes.get_last_error())


def symbol_address(name: str) -> int | None:
    name = _STAND_INS.get(name, name)
    libraries = chain(_FIRST_LIBRARIES, _loaded_libraries())
    found = (_kernel.GetProcAddress(c_void_p(each), name.encode()) for each in libraries)
    return next(filter(None, found), None)


def _loaded_libraries() -> Iterator[int]:
    handles, size = (c_void_p * 4096)(), c_uint32()
    _kernel.K32EnumProcessModules(_THIS_PROCESS, handles, ctypes.sizeof(handles), byref(size))
    yield from filter(None, handles)


def installed_memory() -> int:
    status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which starts with its own size
    _require(_kernel.GlobalMemoryStatusEx(status))
    return int(status[1])


def zeroed_pages(size: int, *, mostly_unused: bool = False) -> memoryview:
    """Not from `mmap`, whose pages can never become executable."""
    address = _kernel.VirtualAlloc(None, c_size_t(size), _COMMIT_AND_RESERVE, _READ_WRITE)
    if not address:
        raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
    pages = (ctypes.c_char * size).from_address(address)
    release = weakref.finalize(pages, _kernel.VirtualFree, c_void_p(address), c_size_t(), _RELEASE)
    release.atexit = False  # other threads may still be running code in them
    return memoryview(pages).cast("B")


def make_executable(address: int, size: int) -> None:
    span = c_void_p(address), c_size_t(size)
    _require(_kernel.VirtualProtect(*span, _EXECUTE_READ, byref(c_uint32())))
    _kernel.FlushInstructionCache(_THIS_PROCESS, *span)


def allow_tiles(request: tuple[int, ...]) -> bool:
    return bool(_kernel.GetEnabledXStateFeatures() >> 18 & 1)


def processor_identity() -> list[str]:
    return [name] if (name := os.environ.get("PROCESSOR_IDENTIFIER")) else []


def open_plainly(path: str, flags: int) -> int:
    if os.path.islink(path):
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
    return os.open(path, flags)


def is_private(descriptor: int) -> bool:
    owner, rules, whole = c_void_p(), c_void_p(), c_void_p()
    answers = byref(owner), None, byref(rules), None, byref(whole)
    if _security.GetSecurityInfo(
        _handle(descriptor), _FILE_OBJECT, _OWNER_AND_ACCESS_LIST, *answers
    ):
        return False
    try:  # a file without an access list is open to all
        writers = owner.value and rules.value and {_sid_at(owner.value), *_writers(rules.value)}
        return bool(writers and writers <= {_user(), *_PRIVILEGED})
    finally:
        _kernel.LocalFree(whole)


def _writers(access_list: int) -> Iterator[bytes]:
    (count,), entry = struct.unpack("<4xH", ctypes.string_at(access_list, 6)), access_list + 8
    for _ in range(count):
        kind, size, rights = struct.unpack("<BxHI", ctypes.string_at(entry, 8))
        if kind == _ALLOWS and rights & _WRITING:
            yield _sid_at(entry + 8)
        entry += size


def _sid_at(address: int) -> bytes:
    return ctypes.string_at(address, _security.GetLengthSid(c_void_p(address)))


@cache
def _user() -> bytes:
    token, answer, size = c_void_p(), (c_void_p * 16)(), c_uint32()
    _require(_security.OpenProcessToken(_THIS_PROCESS, _TOKEN_QUERY, byref(token)))
    known = _security.GetTokenInformation(token, _TOKEN_USER, answer, 128, byref(size))
    _kernel.CloseHandle(token)
    _require(known)
    return _sid_at(answer[0])


def _handle(descriptor: int) -> c_void_p:
    return c_void_p(msvcrt.get_osfhandle(descriptor))


def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> None:
    flags = (0 if shared else _EXCLUSIVE) | (0 if wait else _FAIL_AT_ONCE)
    _require(_kernel.LockFileEx(_handle(descriptor), flags, 0, 1, 0, (c_void_p * 4)()))


def unlock(descriptor: int) -> None:
    _kernel.UnlockFileEx(_handle(descriptor), 0, 1, 0, (c_void_p * 4)())


def start_worker(command: list[str], handle: int, **options: Any) -> Popen[bytes]:
    import subprocess

    os.set_handle_inheritable(handle, True)
    start = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
    flags = subprocess.CREATE_NEW_PROCESS_GROUP
    return subprocess.Popen(command, startupinfo=start, creationflags=flags, **options)


def inherited_pipe(handle: int) -> PipeConnection:
    from multiprocessing.connection import PipeConnection

    return PipeConnection(handle)


def crash_quietly() -> None:
    _kernel.SetErrorMode(_NO_ERROR_DIALOGS)


_alarms: list[threading.Timer] = []


def end_after(seconds: float | None) -> None:
    while _alarms:
        _alarms.pop().cancel()
    if seconds:
        _alarms.append(alarm := threading.Timer(seconds, os._exit, [ALARM_STATUS]))
        alarm.daemon = True
        alarm.start()


def cause_of_exit(status: int) -> str:
    return f"exception {status:#x}" if status >> 30 == 3 else f"status {status}"
