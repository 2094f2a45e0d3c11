"""One object for several CPUs: each function asks which it is on, and calls the code for that."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from einloom.backends.cpu.system import ARM_CAPABILITIES
from einloom.backends.cpu.target import CpuTarget

# Where an x86 CPU reports each feature: CPUID's leaf, subleaf and register, and the bit in that.
_CPUID: dict[tuple[int, int, str], dict[str, int]] = {
    (1, 0, "edx"): {"sse": 25, "sse2": 26},
    (1, 0, "ecx"): {"sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22}
    | {"popcnt": 23, "avx": 28, "f16c": 29},
    (7, 0, "ebx"): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17}
    | {"avx512ifma": 21, "avx512cd": 28, "avx512bw": 30, "avx512vl": 31},
    (7, 0, "ecx"): {"avx512vbmi": 1, "avx512vbmi2": 6, "gfni": 8, "avx512vnni": 11}
    | {"avx512bitalg": 12, "avx512vpopcntdq": 14},
    (7, 0, "edx"): {"amx-bf16": 22, "avx512fp16": 23, "amx-tile": 24, "amx-int8": 25},
    (7, 1, "eax"): {"avxvnni": 4, "avx512bf16": 5},
    (0x80000001, 0, "ecx"): {"lzcnt": 5, "sse4a": 6},
}
_REGISTERS = ("eax", "ebx", "ecx", "edx")
# The registers that the system must save for a feature, as bits of XCR0.
_SAVED_STATE = {"avx": 0b110, "avx512f": 0b1110_0000, "amx-tile": 3 << 17}
_GENERIC = {"x86_64": "x86-64", "aarch64": "generic"}

# A leaf past the last one gives another's answers, so it counts as all zeros.
_X86_QUERIES = """
define internal i32 @dispatch.cpuid(i32 %leaf, i32 %subleaf, i32 %register) {
%range = and i32 %leaf, -2147483648
%limits = call <4 x i32> @dispatch.ask(i32 %range, i32 0)
%last = extractelement <4 x i32> %limits, i32 0
%known = icmp ule i32 %leaf, %last
%answers = call <4 x i32> @dispatch.ask(i32 %leaf, i32 %subleaf)
%answer = extractelement <4 x i32> %answers, i32 %register
%bits = select i1 %known, i32 %answer, i32 0
ret i32 %bits
}

define internal <4 x i32> @dispatch.ask(i32 %leaf, i32 %subleaf) {
%all = call {i32, i32, i32, i32} asm "cpuid", "={ax},={bx},={cx},={dx},0,2"(i32 %leaf, i32 %subleaf)
%a = extractvalue {i32, i32, i32, i32} %all, 0
%b = extractvalue {i32, i32, i32, i32} %all, 1
%c = extractvalue {i32, i32, i32, i32} %all, 2
%d = extractvalue {i32, i32, i32, i32} %all, 3
%one = insertelement <4 x i32> poison, i32 %a, i32 0
%two = insertelement <4 x i32> %one, i32 %b, i32 1
%three = insertelement <4 x i32> %two, i32 %c, i32 2
%four = insertelement <4 x i32> %three, i32 %d, i32 3
ret <4 x i32> %four
}

define internal i32 @dispatch.saved_state() {
%features = call i32 @dispatch.cpuid(i32 1, i32 0, i32 2)
%osxsave = and i32 %features, 134217728
%may_ask = icmp ne i32 %osxsave, 0
br i1 %may_ask, label %ask, label %none
ask:
%state = call i32 asm sideeffect "xgetbv", "={ax},{cx},~{dx}"(i32 0)
ret i32 %state
none:
ret i32 0
}
"""
_ARM_QUERIES = "declare i64 @getauxval(i64)"

_CHOSEN = """
@dispatch.choice = internal global i32 -1

define internal i32 @dispatch.chosen() {
%known = load atomic i32, ptr @dispatch.choice monotonic, align 4
%is_new = icmp slt i32 %known, 0
br i1 %is_new, label %choose, label %done
choose:
%choice = call i32 @dispatch.choose()
store atomic i32 %choice, ptr @dispatch.choice monotonic, align 4
ret i32 %choice
done:
ret i32 %known
}
"""


def testable(target: CpuTarget) -> CpuTarget:
    """The target with only the features that `_queries` can ask a CPU about."""
    names = [*ARM_CAPABILITIES, *(name for bits in _CPUID.values() for name in bits)]
    return replace(target, features=",".join(f"+{name}" for name in names if target.has(name)))


def best_first(targets: Sequence[CpuTarget]) -> list[CpuTarget]:
    return sorted(targets, key=lambda each: (-each.vector_bits, -each.features.count("+")))


def confined(text: str, target: CpuTarget) -> str:
    """Each function uses just these features, whichever CPU its module is compiled for."""
    generic = _GENERIC[target.architecture]
    features = target.features + ",-prefer-256-bit" * (target.vector_bits == 512)
    marks = f'"target-cpu"="{generic}" "tune-cpu"="{target.name}" "target-features"="{features}"'
    return re.sub(r"^(define .*?)\{$", rf"\1{marks} {{", text, flags=re.MULTILINE | re.DOTALL)


def _queries(target: CpuTarget) -> dict[tuple[str, str], int]:
    """Calls, each with its type, and the bits that must be set in what it returns."""
    needed: dict[tuple[str, str], int] = defaultdict(int)
    if target.architecture == "aarch64":
        for name, (key, mask) in ARM_CAPABILITIES.items():
            needed["i64", f"@getauxval(i64 {key})"] |= mask * target.has(name)
        return needed
    for (leaf, subleaf, register), bits in _CPUID.items():
        call = f"@dispatch.cpuid(i32 {leaf}, i32 {subleaf}, i32 {_REGISTERS.index(register)})"
        needed["i32", call] = sum(1 << bit for name, bit in bits.items() if target.has(name))
    state = sum(mask for name, mask in _SAVED_STATE.items() if target.has(name))
    return needed | {("i32", "@dispatch.saved_state()"): state}


def _chooser(targets: Sequence[CpuTarget]) -> str:
    """It gives the number of the first target that the CPU can run, or else their count."""
    lines = ["define internal i32 @dispatch.choose() {"]
    for n, target in enumerate(targets):
        for k, ((type, call), mask) in enumerate(_queries(target).items()):
            lines += [
                f"%bits{n}.{k} = call {type} {call}",
                f"%set{n}.{k} = and {type} %bits{n}.{k}, {mask}",
                f"%all{n}.{k} = icmp eq {type} %set{n}.{k}, {mask}",
                f"br i1 %all{n}.{k}, label %passed{n}.{k}, label %unfit{n}\npassed{n}.{k}:",
            ]
        lines.append(f"ret i32 {n}\nunfit{n}:")
    return "\n".join([*lines, f"ret i32 {len(targets)}", "}"])


def module_text(targets: Sequence[CpuTarget], functions: Sequence[str]) -> str:
    """The `forwarding` functions, and what they need. Any CPU of the architecture can run it."""
    queries = _ARM_QUERIES if targets[0].architecture == "aarch64" else _X86_QUERIES
    text = "\n".join([queries, _chooser(targets), _CHOSEN, *functions])
    baseline = "+sse2" if targets[0].architecture == "x86_64" else "+neon"
    return confined(text, replace(targets[0], name="generic", features=baseline))


def forwarding(
    name: str, parameters: str, variants: Mapping[str, Mapping[int, int]], unfit: int
) -> str:
    """`variants` has each target's function, and the new number of each of its statuses."""
    cases = " ".join(f"i32 {n}, label %variant{n}" for n in range(len(variants)))
    lines = [f"declare i32 @{variant}({parameters})" for variant in variants]
    lines += [f"define i32 @{name}({parameters}) {{", "%choice = call i32 @dispatch.chosen()"]
    lines.append(f"switch i32 %choice, label %unfit [{cases}]")
    for n, (variant, numbers) in enumerate(variants.items()):
        status = own = f"%status{n}"
        lines.append(f"variant{n}:\n{own} = call i32 @{variant}({parameters})")
        for old, new in numbers.items():
            lines.append(f"%is{n}.{old} = icmp eq i32 {own}, {old}")
            lines.append(f"{own}.{old} = select i1 %is{n}.{old}, i32 {new}, i32 {status}")
            status = f"{own}.{old}"
        lines.append(f"ret i32 {status}")
    return "\n".join([*lines, f"unfit:\nret i32 {unfit}", "}"])
