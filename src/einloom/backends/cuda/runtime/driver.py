"""All our calls of the GPU's driver, through NVIDIA's `cuda-bindings`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from importlib import import_module
from typing import Any

from einloom.ir.errors import ArgumentError, Error, OutOfMemory

_OLDEST = 12000  # CUDA 12.0, which `cuda-bindings` needs
_USUAL_SHARED_BYTES = 48 << 10  # a kernel must ask for more


@cache
def _api() -> Any:
    try:
        api = import_module("cuda.bindings.driver")
    except ImportError:
        raise Error("a GPU needs NVIDIA's bindings; pip install 'einloom[cuda]'") from None
    try:
        (status,), (_, version) = api.cuInit(0), api.cuDriverGetVersion()
    except (OSError, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise Error(f"NVIDIA's driver is not installed ({reason})") from None
    if status:
        raise Error(f"NVIDIA's driver finds no GPU to use ({status.name})")
    if version < _OLDEST:
        found = f"{version // 1000}.{version % 1000 // 10}"
        raise Error(f"NVIDIA's driver is for CUDA {found}; install one for CUDA 12 or later")
    return api


def _call(api: Any, name: str, *args: object) -> Any:
    status, *results = getattr(api, name)(*args)
    if status and status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise OutOfMemory("the GPU has too little memory left")
    if status:
        raise Error(f"NVIDIA's driver refused {name} with {status.name}")
    return results[0] if results else None


class Device:
    """A card, in the context that CuPy and PyTorch use too. Its methods need to be `entered`."""

    def __init__(self, api: Any, number: int) -> None:
        self._api = api
        self.number, self._handle = number, self.call("cuDeviceGet", number)
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{x}") for x in ("MAJOR", "MINOR"))
        self.capability = 10 * major + minor
        self.shared_bytes = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    def call(self, name: str, *args: object) -> Any:
        return _call(self._api, name, *args)

    def _attribute(self, name: str) -> int:
        attribute = getattr(self._api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.call("cuDeviceGetAttribute", attribute, self._handle))

    @cached_property
    def _context(self) -> object:
        return self.call("cuDevicePrimaryCtxRetain", self._handle)

    @contextmanager
    def entered(self) -> Iterator[None]:
        self.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._api.cuCtxPopCurrent()

    def load(self, ptx: bytes) -> object:
        return self.call("cuModuleLoadData", ptx + b"\0")

    def wait(self) -> None:
        with self.entered():
            self.call("cuCtxSynchronize")

    def unload(self, module: object) -> None:
        self.wait()
        with self.entered():
            self.call("cuModuleUnload", module)

    def kernel(self, module: object, symbol: str, shared_bytes: int) -> object:
        if shared_bytes > self.shared_bytes:
            raise ArgumentError(
                f"a kernel needs {shared_bytes:,} bytes of shared memory, where GPU {self.number} "
                f'has {self.shared_bytes:,}; build it with target="cuda"'
            )
        kernel = self.call("cuModuleGetFunction", module, symbol.encode())
        if shared_bytes > _USUAL_SHARED_BYTES:
            attribute = (
                self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            )
            self.call("cuFuncSetAttribute", kernel, attribute, shared_bytes)
        return kernel


class Stream:
    """A queue of a device's work. Addresses are integers, on either side."""

    def __init__(self, device: Device, handle: int) -> None:
        self.device, self._handle = device, handle

    def launch(self, kernel: object, sizes: list[int], shared_bytes: int, arguments: int) -> None:
        """`sizes` are the grid's and the block's, and `arguments` is an array of pointers."""
        self.device.call("cuLaunchKernel", kernel, *sizes, shared_bytes, self._handle, arguments, 0)

    def clear(self, address: int, size: int) -> None:
        self.device.call("cuMemsetD8Async", address, 0, size, self._handle)

    def upload(self, address: int, source: int, size: int) -> None:
        self.device.call("cuMemcpyHtoDAsync", address, source, size, self._handle)
        self.wait()  # if the source is pinned, it is still being read

    def download(self, destination: int, address: int, size: int) -> None:
        self.device.call("cuMemcpyDtoHAsync", destination, address, size, self._handle)
        self.wait()

    def wait(self) -> None:
        self.device.call("cuStreamSynchronize", self._handle)

    def allocate(self, size: int) -> int:
        return int(self.device.call("cuMemAllocAsync", size, self._handle))

    def free(self, address: int) -> None:
        with self.device.entered():
            self.device.call("cuMemFreeAsync", address, self._handle)


@cache
def devices() -> tuple[Device, ...]:
    if not (count := _call(_api(), "cuDeviceGetCount")):
        raise Error("NVIDIA's driver finds no GPU to use")
    return tuple(Device(_api(), number) for number in range(count))


def current_device() -> Device:
    """The one that this thread has chosen, in any library, or else the first."""
    status, number = _api().cuCtxGetDevice()
    return devices()[0 if status else int(number)]
