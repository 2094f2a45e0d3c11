"""`tvm.target`: a target's text or dictionary, taken apart."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

from einloom import ir
from einloom.backends import backend_for
from einloom.backends.cpu.target import CpuTarget, host, resolve
from einloom.target import Target as Machine

__all__ = ["Target", "cuda"]

# Each kind's keys. Any GPU's may guide a schedule, though `build` takes only NVIDIA's.
_KINDS = {"llvm": ["cpu"], "c": ["cpu"]} | {
    kind: [kind, "gpu"] for kind in ("cuda", "nvptx", "rocm", "opencl", "metal", "vulkan")
}
_LISTS = ("keys", "libs", "mattr", "cl-opt")
# What TVM assumes of a GPU, unless the target says otherwise.
_GPU_LIMITS = {
    "max_num_threads": 1024,
    "max_threads_per_block": 1024,
    "thread_warp_size": 32,
    "max_shared_memory_per_block": 48 << 10,
}
# The architecture of each card whose tag, such as "nvidia/nvidia-a100", ends so.
_CARDS = {
    r"a100|a30": 80,
    r"a(2|10|16|40)|rtx-(30\d0|a\d000)(-ti)?": 86,
    r"orin(-\w+)?": 87,
    r"l4|l40s?|rtx-40\d0(-ti)?": 89,
    r"h[12]00": 90,
}
_OLDEST = {"x86_64": "x86-64", "aarch64": "cortex-a53", "arm64": "cortex-a53"}
_FEATURES = {"asimd": "neon", "fp16_simd": "fullfp16", "matmul_i8": "i8mm"}

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class TargetKind(NamedTuple):
    name: str

    @property
    def default_keys(self) -> list[str]:
        return list(_KINDS[self.name])

    def __str__(self) -> str:
        return self.name


def _tagged(tag: str) -> dict[str, Any]:
    for pattern, capability in _CARDS.items():
        if re.fullmatch(rf"nvidia/[\w-]*\b({pattern})", tag):
            return {"kind": "cuda", "tag": tag, "arch": f"sm_{capability}"}
    raise ir.ArgumentError(f'the tag {tag!r} is unknown; write it out, as in "cuda -arch=sm_80"')


def _settings(text: str) -> dict[str, Any]:
    try:
        if text.lstrip().startswith("{"):
            return dict(json.loads(text))
        kind, *options = shlex.split(text)
    except ValueError:
        raise ir.ArgumentError(f'{text!r} is not a target, such as "llvm -mcpu=haswell"') from None
    settings: dict[str, Any] = _tagged(kind) if "/" in kind else {"kind": kind}
    while options:
        key, has_value, value = options.pop(0).lstrip("-").partition("=")
        if not has_value and options and not options[0].startswith("-"):  # as in "-num-cores 4"
            has_value, value = " ", options.pop(0)
        is_number = value.isascii() and value.isdigit() and len(value) < 20
        plain = int(value) if is_number else value if has_value else True
        settings[key] = value.split(",") if key in _LISTS else plain
    return settings


class Target:
    """In a `with`, it is the default for `build`."""

    def __init__(self, target: TargetLike, host: TargetLike | None = None) -> None:
        given = target.export() if isinstance(target, Target) else target
        if not isinstance(given, str | Mapping):
            raise ir.ArgumentError(f"a target is text or a dictionary, not {target!r}")
        self.attrs = _settings(given) if isinstance(given, str) else dict(given)
        self.kind = TargetKind(str(self.attrs.pop("kind", None)))
        if self.kind.name not in _KINDS:
            kinds = ", ".join(_KINDS)
            raise ir.ArgumentError(f"a target's kind is one of {kinds}, not {self.kind.name}")
        self.keys = list(self.attrs.pop("keys", _KINDS[self.kind.name]))
        self.tag = str(self.attrs.pop("tag", ""))
        stated = self.attrs.pop("host", None)
        self.host: Target | None = Target(host or stated) if host or stated else None

    mcpu = property(lambda self: str(self.attrs.get("mcpu", "")))
    arch = property(lambda self: str(self.attrs.get("arch", "")))
    model = property(lambda self: str(self.attrs.get("model", "unknown")))
    device_name = property(lambda self: str(self.attrs.get("device", "")))
    mattr = property(lambda self: list(self.attrs.get("mattr", [])))
    libs = property(lambda self: list(self.attrs.get("libs", [])))

    def __getattr__(self, name: str) -> int:
        if name not in _GPU_LIMITS:
            raise AttributeError(f"a Target has no attribute {name!r}; see its attrs")
        return int(self.attrs.get(name, _GPU_LIMITS[name] if "gpu" in self.keys else 1))

    def get_target_device_type(self) -> int:
        """As DLPack numbers it."""
        numbers = {"cuda": 2, "nvptx": 2, "opencl": 4, "vulkan": 7, "metal": 8, "rocm": 10}
        return numbers.get(self.kind.name, 1)

    @property
    def features(self) -> SimpleNamespace:
        """Those of Arm's that TVM reports."""
        cpu = self.cpu()
        names = {name: name for name in ("dotprod", "sve")} | _FEATURES
        found = {f"has_{a}": cpu.has(b) or f"+{b}" in self.mattr for a, b in names.items()}
        return SimpleNamespace(is_aarch64=cpu.architecture == "aarch64", **found)

    def machine(self) -> Machine:
        if self.kind.name not in ("cuda", "nvptx"):
            return self.cpu()
        return backend_for(self.arch or self.mcpu or "cuda").target

    def cpu(self) -> CpuTarget:
        """The one that `-mcpu` names; else this one, or the oldest that fits another `-mtriple`."""
        if "cpu" not in _KINDS[self.kind.name]:
            raise ir.ArgumentError(f'einloom compiles for "llvm" and "cuda", not "{self}"')
        if self.mcpu not in ("", "generic"):
            return resolve(self.mcpu)
        architecture = str(self.attrs.get("mtriple", host().triple)).partition("-")[0]
        if architecture not in _OLDEST:
            raise ir.ArgumentError(f"einloom compiles for x86_64 and aarch64, not {architecture}")
        oldest = resolve(_OLDEST[architecture])
        return resolve() if oldest.architecture == host().architecture else oldest

    def export(self) -> dict[str, Any]:
        around = {"host": self.host.export()} if self.host else {}
        return {"kind": self.kind.name, "tag": self.tag, "keys": self.keys, **self.attrs, **around}

    def with_host(self, host: TargetLike | None = None) -> Target:
        return Target({**self.export(), "host": host})

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not (_entered.get() or allow_none):
            raise ir.ArgumentError("there is no current target; enter one by `with Target(...):`")
        return next(reversed(_entered.get()), None)

    @staticmethod
    def list_kinds() -> list[str]:
        return list(_KINDS)

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        def spelled(value: object) -> str:
            text = ",".join(map(str, value)) if isinstance(value, list) else value
            return shlex.quote(str(int(text) if isinstance(text, bool) else text))

        options = {"keys": self.keys} | dict(sorted(self.attrs.items()))
        return " ".join([self.kind.name, *(f"-{key}={spelled(x)}" for key, x in options.items())])


def cuda(model: str = "unknown", arch: str | None = None) -> Target:
    return Target({"kind": "cuda", "model": model} | ({"arch": arch} if arch else {}))


TargetLike = Target | str | Mapping[str, Any]
