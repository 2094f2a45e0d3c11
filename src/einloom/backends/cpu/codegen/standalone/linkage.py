"""One module of exported functions and the library that they need, fit to link beside others."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping

from einloom.backends.cpu.codegen.kernel import KernelText
from einloom.backends.cpu.codegen.support import support_text
from einloom.backends.cpu.target import CpuTarget

_SYMBOL = re.compile(r"@([\w.]+)")
_NAME = re.compile(r"[@!]([\w.]+)")  # of a symbol, or of metadata
_DEFINED = re.compile(r"^(?:define [^@]*@([\w.]+)|@([\w.]+) = (?!external))", re.MULTILINE)
_DECLARED = re.compile(r"^declare [^@]*@([\w.]+)", re.MULTILINE)


def module_text(
    kernels: Iterable[KernelText],
    data: Mapping[str, str],
    exported: Collection[str],
    target: CpuTarget,
) -> str:
    """`data` has the definition of each constant. Only the `exported` functions are visible."""
    support, shared = _support(target)
    known = {*_DECLARED.findall(support), *shared}
    texts = [support]
    declarations: dict[str, str] = {}

    def linkage(head: re.Match[str]) -> str:
        return head[0] if head[1] in exported else f"define internal i32 @{head[1]}("

    for kernel in kernels:
        text = re.sub(r"^define i32 @([\w.]+)\(", linkage, kernel.text, flags=re.MULTILINE)
        texts.append(_renamed(text, shared))
        declarations |= {_NAME.findall(line)[0]: line for line in kernel.declarations}
    texts += [declarations[name] for name in sorted(declarations.keys() - known)]
    return "\n".join([*texts, *[f"@{name} = {value}" for name, value in data.items()], ""])


def _support(target: CpuTarget) -> tuple[str, dict[str, str]]:
    """The library, and the new name of each function that kernels call.

    Those are weak, so the objects in one program share the first one's threads. A digest in their
    names keeps apart the libraries of other versions and CPUs, and a dot those of users.
    """
    text = support_text(target, ("pool", "memory", "standalone", f"standalone_{target.system}"))
    digest = hashlib.sha256(f"{text}{target.name}{target.features}".encode()).hexdigest()[:12]
    names = {a or b: f"einloom.{digest}.{a or b}" for a, b in _DEFINED.findall(text)}
    text = re.sub(r"^define (?!internal)", "define weak hidden ", text, flags=re.MULTILINE)
    text = re.sub(r"^(@\w+) = global", r"\1 = weak hidden global", text, flags=re.MULTILINE)
    shared = {old: new for old, new in names.items() if old.startswith("einloom_")}
    return _renamed(text, names), shared


def _renamed(text: str, names: Mapping[str, str]) -> str:
    return _SYMBOL.sub(lambda symbol: "@" + names.get(symbol[1], symbol[1]), text)


def data_text(content: bytes, written: bool) -> str:
    escaped = "\\" + content.hex("\\") if content else ""
    kind = "global" if written else "constant"
    return f'private {kind} [{len(content)} x i8] c"{escaped}", align 64'
