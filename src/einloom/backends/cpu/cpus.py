"""The CPUs that can be named as a target. LLVM ends the process on a name that it doesn't know."""

from typing import NamedTuple


class Caches(NamedTuple):
    """Data cache sizes in bytes."""

    l1: int
    l2: int
    l3: int


class Cpu(NamedTuple):
    architecture: str
    features: str  # those that generated code may use, as LLVM names them
    caches: Caches


def _cpu(architecture: str, features: str, l1_kb: int, l2_kb: int, l3_mb: int) -> Cpu:
    return Cpu(architecture, features, Caches(l1_kb << 10, l2_kb << 10, l3_mb << 20))


_SSE2 = "sse sse2"
_SSE4 = f"{_SSE2} sse3 ssse3 sse4.1 sse4.2 popcnt"
_AVX = f"{_SSE4} avx"
_AVX2 = f"{_AVX} avx2 fma f16c bmi bmi2 lzcnt movbe"
_ALDER_LAKE = f"{_AVX2} avxvnni gfni"
_AVX512 = f"{_AVX2} avx512f avx512vl avx512bw avx512dq avx512cd"
_ICE_LAKE = f"{_AVX512} avx512vnni avx512vbmi avx512vbmi2 avx512ifma avx512bitalg"
_ICE_LAKE += " avx512vpopcntdq gfni"
_SAPPHIRE_RAPIDS = f"{_ICE_LAKE} avxvnni avx512bf16 avx512fp16 amx-tile amx-int8 amx-bf16"
_ZEN = f"{_AVX2} sse4a"
_ZEN4 = f"{_ICE_LAKE} sse4a avx512bf16"
_ARMV8 = "neon fp-armv8"
_ARMV82 = f"{_ARMV8} lse fullfp16 dotprod"
_ARMV86 = f"{_ARMV82} i8mm bf16"

CPUS = {
    "x86-64": _cpu("x86_64", _SSE2, 32, 256, 8),
    "x86-64-v2": _cpu("x86_64", _SSE4, 32, 256, 8),
    "x86-64-v3": _cpu("x86_64", _AVX2, 32, 256, 8),
    "x86-64-v4": _cpu("x86_64", _AVX512, 32, 1024, 16),
    "nehalem": _cpu("x86_64", _SSE4, 32, 256, 8),
    "westmere": _cpu("x86_64", _SSE4, 32, 256, 12),
    "sandybridge": _cpu("x86_64", _AVX, 32, 256, 8),
    "ivybridge": _cpu("x86_64", f"{_AVX} f16c", 32, 256, 8),
    "haswell": _cpu("x86_64", _AVX2, 32, 256, 8),
    "core-avx2": _cpu("x86_64", _AVX2, 32, 256, 8),
    "broadwell": _cpu("x86_64", _AVX2, 32, 256, 8),
    "skylake": _cpu("x86_64", _AVX2, 32, 256, 8),
    "alderlake": _cpu("x86_64", _ALDER_LAKE, 48, 1280, 24),
    "raptorlake": _cpu("x86_64", _ALDER_LAKE, 48, 2048, 32),
    "meteorlake": _cpu("x86_64", _ALDER_LAKE, 48, 2048, 24),
    "skylake-avx512": _cpu("x86_64", _AVX512, 32, 1024, 32),
    "cascadelake": _cpu("x86_64", f"{_AVX512} avx512vnni", 32, 1024, 32),
    "cooperlake": _cpu("x86_64", f"{_AVX512} avx512vnni avx512bf16", 32, 1024, 32),
    "icelake-client": _cpu("x86_64", _ICE_LAKE, 48, 512, 8),
    "icelake-server": _cpu("x86_64", _ICE_LAKE, 48, 1280, 48),
    "tigerlake": _cpu("x86_64", _ICE_LAKE, 48, 1280, 12),
    "rocketlake": _cpu("x86_64", _ICE_LAKE, 48, 512, 16),
    "sapphirerapids": _cpu("x86_64", _SAPPHIRE_RAPIDS, 48, 2048, 96),
    "emeraldrapids": _cpu("x86_64", _SAPPHIRE_RAPIDS, 48, 2048, 256),
    "graniterapids": _cpu("x86_64", _SAPPHIRE_RAPIDS, 48, 2048, 256),
    "znver1": _cpu("x86_64", _ZEN, 32, 512, 8),
    "znver2": _cpu("x86_64", _ZEN, 32, 512, 16),
    "znver3": _cpu("x86_64", _ZEN, 32, 512, 32),
    "znver4": _cpu("x86_64", _ZEN4, 32, 1024, 32),
    "znver5": _cpu("x86_64", f"{_ZEN4} avxvnni", 48, 1024, 32),
    "cortex-a53": _cpu("aarch64", _ARMV8, 32, 512, 1),
    "cortex-a57": _cpu("aarch64", _ARMV8, 32, 512, 2),
    "cortex-a72": _cpu("aarch64", _ARMV8, 32, 512, 2),
    "cortex-a55": _cpu("aarch64", _ARMV82, 32, 128, 2),
    "cortex-a76": _cpu("aarch64", _ARMV82, 64, 512, 2),
    "cortex-a78": _cpu("aarch64", _ARMV82, 64, 512, 4),
    "neoverse-n1": _cpu("aarch64", _ARMV82, 64, 1024, 32),
    "neoverse-n2": _cpu("aarch64", f"{_ARMV86} sve sve2", 64, 1024, 32),
    "neoverse-v1": _cpu("aarch64", f"{_ARMV86} sve", 64, 1024, 32),
    "neoverse-v2": _cpu("aarch64", f"{_ARMV86} sve sve2", 64, 1024, 32),
    "ampere1": _cpu("aarch64", _ARMV86, 64, 2048, 64),
    "apple-m1": _cpu("aarch64", _ARMV82, 128, 3072, 8),
    "apple-m2": _cpu("aarch64", _ARMV86, 128, 4096, 8),
    "apple-m3": _cpu("aarch64", _ARMV86, 128, 4096, 8),
    "apple-m4": _cpu("aarch64", _ARMV86, 128, 4096, 8),
}

# For a host whose caches are neither reported by the system nor listed above.
TYPICAL_CACHES = Caches(32 << 10, 512 << 10, 8 << 20)
