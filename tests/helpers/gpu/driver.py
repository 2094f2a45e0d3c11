"""A mock of `cuda.bindings.driver`, which holds its caller to the real one's rules."""

import bisect
import ctypes
import enum
import math
import mmap
import shutil
import subprocess
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from einloom.backends.cuda.codegen import ptx
from einloom.backends.cuda.runtime import driver
from helpers.gpu import simulator

_PAGE, _ALIGNMENT = mmap.PAGESIZE, 16
_MARK = "\n//llvm "  # the PTX takes its LLVM text along, in comments
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Result(enum.IntEnum):
    CUDA_SUCCESS = 0
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NO_DEVICE = 100
    CUDA_ERROR_INVALID_CONTEXT = 201


OK = Result.CUDA_SUCCESS


class _Names:
    def __getattr__(self, name):
        return name


class MockDriver:
    """Memory starts as NaNs, ends at a forbidden page, and is unmapped when it is freed."""

    CUdevice_attribute = CUfunction_attribute = _Names()

    def __init__(self, capabilities=(90,), version=13000, memory=1 << 31):
        self.capabilities, self.version, self.memory = capabilities, version, memory
        self.contexts, self.blocks, self.starts = [], {}, []
        self.launches, self.streams, self.calls, self.ptx = [], set(), Counter(), []
        self.backwards, self.knows_all_memory = False, True

    def allocate(self, size):
        if size + sum(length for _, length in self.blocks.values()) > self.memory:
            raise MemoryError
        room = -(-size // _PAGE) * _PAGE
        pages = mmap.mmap(-1, room + _PAGE)
        end = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + room
        _mprotect(end, _PAGE, 0)
        address = (end - size) // _ALIGNMENT * _ALIGNMENT
        ctypes.memset(address, 0xFF, size)
        self.blocks[address] = pages, size
        bisect.insort(self.starts, address)
        return address

    def free(self, address):
        self.blocks.pop(address)[0].close()
        self.starts.remove(address)

    def _use(self, name, stream, address=None, size=0):
        assert self.contexts, f"{name} needs a context"
        self.calls[name] += 1
        self.streams.add(stream)
        if address is not None and self.knows_all_memory:
            start = self.starts[bisect.bisect(self.starts, address) - 1]
            assert start <= address <= address + size <= start + self.blocks[start][1]
        return (OK,)

    def cuInit(self, flags):
        return (OK if self.capabilities else Result.CUDA_ERROR_NO_DEVICE,)

    def cuDriverGetVersion(self):
        return OK, self.version

    def cuDeviceGetCount(self):
        return OK, len(self.capabilities)

    def cuDeviceGet(self, number):
        return OK, number

    def cuDeviceGetAttribute(self, name, device):
        major, minor = divmod(self.capabilities[device], 10)
        shared = {90: 227, 80: 163}.get(self.capabilities[device], 99) << 10
        return OK, {"MAJOR": major, "MINOR": minor, "OPTIN": shared}[name.rpartition("_")[2]]

    def cuDevicePrimaryCtxRetain(self, device):
        return OK, device

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    def cuCtxGetDevice(self):
        return (
            (OK, self.contexts[-1]) if self.contexts else (Result.CUDA_ERROR_INVALID_CONTEXT, None)
        )

    def cuCtxSynchronize(self):
        return (OK,)

    def cuModuleLoadData(self, image):
        code, *lines = image.removesuffix(b"\0").decode().split(_MARK)
        self.ptx.append(code)
        return OK, (simulator.Module("\n".join(lines)), self.contexts[-1])

    def cuModuleUnload(self, module):
        return (OK,)

    def cuModuleGetFunction(self, module, name):
        code, context = module
        return OK, SimpleNamespace(code=code, context=context, name=name.decode(), shared=48 << 10)

    def cuFuncSetAttribute(self, kernel, name, value):
        assert name == "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
        kernel.shared = value
        return (OK,)

    def cuLaunchKernel(self, kernel, *rest):
        *sizes, shared, stream, arguments, extra = rest
        limits = ((1 << 31) - 1, 65535, 65535, 1024, 1024, 64)
        assert all(type(n) is int and 1 <= n <= most for n, most in zip(sizes, limits, strict=True))
        assert math.prod(sizes[3:]) <= min(kernel.code.most_threads[kernel.name], 1024)
        assert shared <= kernel.shared and kernel.context == self.contexts[-1] and not extra
        self.launches.append(SimpleNamespace(grid=sizes[:3], block=sizes[3:], shared=shared))
        kernel.code.launch(kernel.name, sizes, shared, arguments, self.backwards)
        return self._use("launch", stream)

    def cuMemsetD8Async(self, address, value, size, stream):
        self._use("clear", stream, address, size)
        ctypes.memset(address, value, size)
        return (OK,)

    def cuMemcpyHtoDAsync(self, address, source, size, stream):
        self._use("upload", stream, address, size)
        ctypes.memmove(address, source, size)
        return (OK,)

    def cuMemcpyDtoHAsync(self, destination, address, size, stream):
        self._use("download", stream, address, size)
        ctypes.memmove(destination, address, size)
        return (OK,)

    def cuStreamSynchronize(self, stream):
        return self._use("wait", stream)

    def cuMemAllocAsync(self, size, stream):
        assert size > 0
        try:
            return *self._use("allocate", stream), self.allocate(size)
        except MemoryError:
            return Result.CUDA_ERROR_OUT_OF_MEMORY, None

    def cuMemFreeAsync(self, address, stream):
        self.free(address)
        return self._use("free", stream)


@contextmanager
def installed(mock):
    compiled = ptx.compiled

    def imported(name):
        if mock is None or name != "cuda.bindings.driver":
            raise ImportError(name)
        return mock

    def with_text(text, target, language="ptx"):
        return _MARK.join([compiled(text, target, language), *text.split("\n")]) + "\n"

    def forget():
        driver.devices.cache_clear()
        driver._api.cache_clear()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "import_module", imported)  # PyTorch may import the real one
        patch.setattr(ptx, "compiled", with_text)
        forget()
        try:
            yield mock
        finally:
            forget()


def assembled(code, folder, architecture="sm_90"):
    """What `ptxas` reports of registers and spills, or None if it isn't installed."""
    if not shutil.which("ptxas"):
        return None
    (folder / "k.ptx").write_text(code)
    command = ["ptxas", "-v", f"-arch={architecture}", "k.ptx", "-o", "k.cubin"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return done.stderr
