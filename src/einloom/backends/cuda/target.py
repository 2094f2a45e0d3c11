"""NVIDIA's GPUs as targets, and how a name becomes one."""

from dataclasses import dataclass

from einloom.ir import ArgumentError
from einloom.target import Target

WARP = 32
MOST_THREADS = 1024  # in a block

# By compute capability: the KiB of shared memory that a block can have.
_SHARED = {80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 120: 99, 121: 99}
# The driver compiles PTX for any later card, and nothing that we emit is newer than this.
_NEWEST_PTX = 90


@dataclass(frozen=True)
class CudaTarget(Target):
    capability: int
    shared_bytes: int

    @property
    def is_device(self) -> bool:
        return True

    @property
    def vector_bits(self) -> int:
        return 128

    @property
    def cheap_masks(self) -> bool:
        return True

    @property
    def has_fma(self) -> bool:
        return True

    @property
    def converts_float16(self) -> bool:
        return True

    @property
    def ptx_architecture(self) -> str:
        return f"sm_{min(self.capability, _NEWEST_PTX)}"


def resolve(spec: str | Target) -> CudaTarget:
    """By a name such as "sm_90". "cuda" is the current card."""
    if isinstance(spec, CudaTarget):
        return spec
    if spec == "cuda":
        from einloom.backends.cuda.runtime import driver

        return for_capability(driver.current_device().capability)
    names = {f"sm_{capability}": capability for capability in _SHARED}
    if (capability := names.get(str(spec).removesuffix("a"))) is None:
        raise ArgumentError(f'unknown GPU {spec!r}; use "cuda" or one of {", ".join(names)}')
    return for_capability(capability)


def for_capability(capability: int) -> CudaTarget:
    """A card that we don't know gets the least shared memory of those that we do."""
    if capability < min(_SHARED):
        raise ArgumentError(f"einloom needs a GPU of sm_80 or later, and this is sm_{capability}")
    shared = _SHARED.get(capability, min(_SHARED.values()))
    return CudaTarget(f"sm_{capability}", 1 << 15, capability, shared << 10)
