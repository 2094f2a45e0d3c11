"""CPUs as targets, and how a name becomes one."""

import os
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from einloom.backends.cpu.cpus import CPUS, TYPICAL_CACHES
from einloom.backends.cpu.runtime import processor
from einloom.backends.cpu.system import arm_features, cache_sizes, usable_cores
from einloom.ir import INT32, ArgumentError, Error
from einloom.target import Target

if TYPE_CHECKING:
    from einloom.schedule.builtin.dots import DotInstruction

_SYSTEMS = {"linux": "linux", "windows": "windows", "darwin": "macos", "macos": "macos"}
_SUPPORTED = {"linux": ("x86_64", "aarch64"), "windows": ("x86_64",), "macos": ("aarch64",)}


@dataclass(frozen=True)
class CpuTarget(Target):
    triple: str
    features: str  # as LLVM takes them: "+avx2,-avx512f"
    l1: int  # data caches, in bytes
    l3: int
    cores: int = field(compare=False, repr=False)  # only a hint: threads are set at run time

    @property
    def architecture(self) -> str:
        return _architecture_of(self.triple)

    @property
    def system(self) -> str:
        return _system_of(self.triple)

    def has(self, feature: str) -> bool:
        return f",+{feature}," in f",{self.features},"

    @property
    def cheap_masks(self) -> bool:
        return self.has("avx512bw") and self.has("avx512vl")

    @property
    def has_masks(self) -> bool:
        """There are masked loads and stores, at least of 32-bit and 64-bit elements."""
        return self.has("avx2")

    @property
    def vector_bits(self) -> int:
        return 512 if self.cheap_masks else 256 if self.has("avx") else 128

    @property
    def vector_registers(self) -> int:
        return 32 if self.cheap_masks or self.architecture == "aarch64" else 16

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or self.architecture == "aarch64"

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.architecture == "aarch64"

    @property
    def dot_instructions(self) -> list["DotInstruction"]:
        from einloom.schedule.builtin.dots import DOT_INSTRUCTIONS

        fitting = (each for each in DOT_INSTRUCTIONS if each.lanes <= self.lanes(INT32))
        return [each for each in fitting if any(map(self.has, each.features))]

    def lacks(self, other: "CpuTarget") -> list[str]:
        """What code built for `other` needs and this CPU doesn't have."""
        if other.architecture != self.architecture:
            return [f"the {other.architecture} instruction set"]
        needed = [name[1:] for name in other.features.split(",") if name.startswith("+")]
        return [name for name in needed if not self.has(name)]


def resolve(spec: str | Target = "native") -> CpuTarget:
    """The target that `spec` names. EINLOOM_TARGET says what "native" means."""
    if isinstance(spec, CpuTarget):
        return spec
    if not isinstance(spec, str):
        raise ArgumentError(f'a target is "native" or the name of a CPU, not {spec!r}')
    name = (os.environ.get("EINLOOM_TARGET") or spec) if spec == "native" else spec
    if name == "native":
        return host()
    if name not in CPUS:
        from difflib import get_close_matches

        origin = "" if name == spec else " in EINLOOM_TARGET"
        choices = ", ".join(get_close_matches(name.lower(), CPUS, n=4) or CPUS)
        raise ArgumentError(f'unknown target {name!r}{origin}; use "native" or one of {choices}')
    return _named(name)


@cache
def host() -> CpuTarget:
    """The CPU that this process runs on."""
    cpu, triple, features = processor.described()
    listed, system = CPUS.get(cpu), _system_of(triple)
    _check_supported(triple)
    if system == "windows":  # its calling convention, in objects that our loader reads
        triple = "x86_64-pc-windows-msvc-elf"
    if system == "macos":  # LLVM may know none, and a chip newer than our list has the first's
        features = _enable((listed or CPUS["apple-m1"]).features)
    elif listed and not features:  # some systems tell LLVM the name alone
        features = _enable(listed.features)
    elif triple.startswith("aarch64") and "linux" in triple:
        features = ",".join(filter(None, [features, _enable(" ".join(arm_features()))]))
    l1, l2, l3 = cache_sizes(listed.caches if listed else TYPICAL_CACHES)
    return CpuTarget(cpu, l2, triple, features, l1, l3, usable_cores())


def _architecture_of(triple: str) -> str:
    return triple.partition("-")[0].replace("arm64", "aarch64")


def _system_of(triple: str) -> str:
    return next((name for part, name in _SYSTEMS.items() if f"-{part}" in triple), "")


def _check_supported(triple: str) -> None:
    if _architecture_of(triple) not in _SUPPORTED.get(_system_of(triple), ()):
        raise Error(
            "einloom runs on Linux (x86-64 or AArch64), Windows (x86-64) and macOS (Arm), "
            f"and this Python is for {triple}"
        )


@cache
def _named(name: str) -> CpuTarget:
    cpu, here = CPUS[name], host()
    foreign = cpu.architecture != here.architecture
    triple = f"{cpu.architecture}-unknown-linux-gnu" if foreign else here.triple
    l1, l2, l3 = cpu.caches
    return CpuTarget(name, l2, triple, _enable(cpu.features), l1, l3, here.cores)


def _enable(features: str) -> str:
    return ",".join(f"+{name}" for name in features.split())
