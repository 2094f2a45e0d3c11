"""`tvm.target`: a target's text or dictionary, taken apart."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

from einloom import ir
from einloom.backends import backend_for
from einloom.backends.cpu.target import CpuTarget, host, resolve
from einloom.target import Target as Machine

__all__ = ["Target"]

# Each kind's keys. Any GPU's may guide a schedule, though `build` takes only NVIDIA's.
_KINDS = {"llvm": ["cpu"], "c": ["cpu"]} | {
    kind: [kind, "gpu"] for kind in ("cuda", "nvptx", "rocm", "opencl", "metal", "vulkan")
}
_LISTS = ("keys", "libs", "mattr", "cl-opt")
_OLDEST = {"x86_64": "x86-64", "aarch64": "cortex-a53", "arm64": "cortex-a53"}
_FEATURES = {"asimd": "neon", "fp16_simd": "fullfp16", "matmul_i8": "i8mm"}

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class TargetKind(NamedTuple):
    name: str


def _settings(text: str) -> dict[str, Any]:
    try:
        if text.lstrip().startswith("{"):
            return dict(json.loads(text))
        kind, *options = shlex.split(text)
    except ValueError:
        raise ir.ArgumentError(f'{text!r} is not a target, such as "llvm -mcpu=haswell"') from None
    settings: dict[str, Any] = {"kind": kind}
    for option in options:
        key, has_value, value = option.lstrip("-").partition("=")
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


TargetLike = Target | str | Mapping[str, Any]
