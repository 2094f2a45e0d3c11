"""Masked loads and stores as LLVM compiles them: run between guards, or read from the assembly."""

import ctypes
import re
import subprocess
import tempfile
from typing import NamedTuple

import numpy as np
from fuzz.guards import Guards

from einloom.backends.cpu.runtime import llvm, loader

TYPES = {"i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "half": "f2", "float": "f4"}
TYPES["double"] = "f8"
# Each type in memory, with the type in registers, whose cast LLVM may fuse into the access.
PAIRS = [(each, each) for each in TYPES]
PAIRS += [(f"i{a}", f"i{b}") for a in (8, 16, 32) for b in (16, 32, 64) if a < b]
PAIRS += [("half", "float"), ("float", "double"), ("i8", "float"), ("i16", "float")]
WIDTHS = (2, 4, 6, 8, 12, 16, 32, 64)


class Form(NamedTuple):
    operation: str  # load, store, gather or scatter
    memory: str
    register: str
    lanes: int
    active: tuple  # the indices of the elements that are accessed
    # "constant"; "folded" from bits in a variable; "unrolled" from a loop of two trips; "argument"
    origin: str = "constant"

    @property
    def size(self):
        return np.dtype(TYPES[self.memory]).itemsize

    @property
    def writes(self):
        return self.operation in ("store", "scatter")

    @property
    def count(self):
        return self.lanes * (2 if self.origin == "unrolled" else 1)


def _cast(name, value, old, new, lanes):
    widens = np.dtype(TYPES[old]).itemsize < np.dtype(TYPES[new]).itemsize
    casts = {"ii": ("trunc", "sext"), "ff": ("fptrunc", "fpext"), "fi": ("fptosi",) * 2}
    cast = casts.get(TYPES[old][0] + TYPES[new][0], ("sitofp",) * 2)[widens]
    cast = "bitcast" if old == new else cast
    return f"{name} = {cast} <{lanes} x {old}> {value} to <{lanes} x {new}>"


def _mask(form):
    n, flags = form.lanes, [int(at in form.active) for at in range(form.count)]
    if form.origin == "argument":
        return f"""%long = zext i64 %given to i128
            %bits = trunc i128 %long to i{n}
            %mask = bitcast i{n} %bits to <{n} x i1>"""
    first, last = (", ".join(f"i1 {flag}" for flag in part) for part in (flags[:n], flags[-n:]))
    if form.origin != "folded":
        return f"""%first = icmp eq i64 %at, 0
            %mask = select i1 %first, <{n} x i1> <{first}>, <{n} x i1> <{last}>"""
    return f"""store i{n} {sum(1 << at for at in form.active)}, ptr %cell
        %bits = load i{n}, ptr %cell
        %mask = bitcast i{n} %bits to <{n} x i1>"""


def _function(name, form):
    """It accesses %p under the mask, and %q, which has the type in registers, without one."""
    n, memory, register = form.lanes, form.memory, form.register
    short = {"half": "f16", "float": "f32", "double": "f64"}.get(memory, memory)
    is_spread = form.operation in ("gather", "scatter")
    where = f"<{n} x ptr> align 1 %each" if is_spread else "ptr align 1 %start"
    callee = f"@llvm.masked.{form.operation}.v{n}{short}.{f'v{n}p0' if is_spread else 'p0'}"
    vector, mask = f"<{n} x {memory}>", f"<{n} x i1> %mask"
    if form.writes:
        access = f"""%wide = load <{n} x {register}>, ptr %other, align 1
            {_cast("%value", "%wide", register, memory, n)}
            call void {callee}({vector} %value, {where}, {mask})"""
    else:
        access = f"""%value = call {vector} {callee}({where}, {mask}, {vector} zeroinitializer)
            {_cast("%wide", "%value", memory, register, n)}
            store <{n} x {register}> %wide, ptr %other, align 1"""
    loop = f"""%at = phi i64 [0, %entry], [%next, %body]
        %next = add i64 %at, {n}
        %again = icmp slt i64 %next, {form.count}"""
    once = "%at = add i64 0, 0\n%again = icmp ne i64 0, 0"
    offsets = ", ".join(f"i64 {lane}" for lane in range(n))
    return f"""define void @{name}(ptr noalias %p, ptr noalias %q, i64 %given) {{
        entry:
        %cell = alloca i{n}
        br label %body
        body:
        {loop if form.origin == "unrolled" else once}
        %start = getelementptr {memory}, ptr %p, i64 %at
        %each = getelementptr {memory}, ptr %start, <{n} x i64> <{offsets}>
        %other = getelementptr {register}, ptr %q, i64 %at
        {_mask(form)}
        {access}
        br i1 %again, label %body, label %done
        done:
        ret void
        }}"""


def _module(forms):
    text = "\n".join(_function(f"form{number}", form) for number, form in enumerate(forms))
    return text, any(form.origin == "unrolled" for form in forms)


def check_by_running(forms, target):
    """Only the elements from the first active one to the last exist."""
    if target.architecture == "x86_64" and not target.has("f16c"):  # halves are held as integers
        forms = [form for form in forms if form.memory != "half"]
    text, thorough = _module(forms)
    names = [f"form{number}" for number in range(len(forms))]
    library = loader.load(llvm.object_code(text, target, thorough=thorough), names, {})
    signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64)
    for name, form in zip(names, forms, strict=True):
        active, first = np.array(form.active), min(form.active)
        bits = sum(1 << at for at in form.active if at < 64)
        for guards in (Guards(at_end=True), Guards(at_end=False)):
            before = -np.arange(1, max(form.active) + 2).astype(TYPES[form.memory])
            other = (np.arange(form.count) % 100 + 1).astype(TYPES[form.register])
            memory, registers = guards(before[first:]), guards(other)
            start = memory.ctypes.data - first * form.size
            signature(library[name])(start, registers.ctypes.data, bits)
            after, other_after = before.copy(), other if form.writes else np.zeros_like(other)
            if form.writes:
                after[active] = other[active]
            else:
                other_after[active] = before[active]
            assert memory.tolist() == after[first:].tolist(), form
            assert registers.tolist() == other_after.tolist(), form
            guards.assert_untouched()


def check_by_reading(forms, target):
    """A store touches just the active bytes. A load may also touch those between them."""
    text, thorough = _module(forms)
    touched = bytes_touched(llvm.assembly(text, target, thorough=thorough), target)
    for number, form in enumerate(forms):
        wanted = {at * form.size + byte for at in form.active for byte in range(form.size)}
        allowed = wanted if form.writes else set(range(min(wanted), max(wanted) + 1))
        got = touched[f"form{number}"]
        assert wanted <= got <= allowed, f"{form} touches the bytes {sorted(got)} on {target.name}"


def bytes_touched(assembly, target):
    """For each function, which must have no branches, the offsets from its first argument."""
    if target.architecture == "aarch64":
        bodies = re.findall(r"^(form\d+):(.*?)\tret", assembly, re.MULTILINE | re.DOTALL)
        return {name: _touched_on_arm(body) for name, body in bodies}
    with tempfile.NamedTemporaryFile() as code:  # for Intel's syntax, which names each size
        subprocess.run(["as", "-o", code.name], input=assembly, text=True, check=True)
        command = ["objdump", "-d", "-Mintel", "--no-show-raw-insn", "--no-addresses", code.name]
        listing = subprocess.check_output(command, text=True)
    bodies = re.findall(r"^<(form\d+)>:(.*?)\tret", listing, re.MULTILINE | re.DOTALL)
    return {name: _touched_on_x86(body) for name, body in bodies}


_X86_SIZES = {"BYTE": 1, "WORD": 2, "DWORD": 4, "QWORD": 8, "XMMWORD": 16, "YMMWORD": 32}
_X86_SIZES["ZMMWORD"] = 64
_LETTERS = {"b": 1, "w": 2, "d": 4, "q": 8}


def _touched_on_x86(body):
    touched, known = set(), {}
    for name, operands in re.findall(r"^\t(\w+) *([^#\n]*)", body, re.MULTILINE):
        assert not name.startswith("j") and "maskmov" not in name, body
        # Each general register goes by one name, whatever its width.
        first, *others = re.sub(r"\b[er]?([acd])[xl]\b", r"\1x", operands.strip()).split(",")
        if access := re.search(r"(\w+) (?:PTR|BCST) \[rdi(?:\+(\w+))?\]", operands):
            size, start = _X86_SIZES[access[1]], int(access[2] or "0", 0)
            mask = re.search(r"\{(k\d)\}", operands)
            is_masked = mask and "broadcast" not in name
            bits, lane = (known[mask[1]], _lane_size(name)) if is_masked else (-1, 1)
            touched |= {start + byte for byte in range(size) if bits >> (byte // lane) & 1}
        else:
            assert "rdi" not in operands, body
        source = others[-1] if others else ""
        if name.startswith("kxnor") and others[0] == source:
            known[first] = (1 << 8 * _LETTERS[name[-1]]) - 1
        elif name.startswith(("mov", "kmov")) and (source in known or source.startswith("0x")):
            known[first] = known[source] if source in known else int(source, 0)
        else:
            known.pop(first, None)
    return touched


def _lane_size(name):
    """Of the elements in memory."""
    if bits := re.fullmatch(r"vmovdq[au](\d+)", name):
        return int(bits[1]) // 8
    if floats := re.fullmatch(r"vmov[au]p([sd])|vcvtps2p([h])|vcvtp([hs])2p.x?", name):
        return {"h": 2, "s": 4, "d": 8}[floats[floats.lastindex]]
    letter = re.fullmatch(r"vpmov[sz]x(.).|vpmov.(.)", name)
    return _LETTERS[letter[letter.lastindex]]


_ARM_SIZES = {"b": 1, "h": 2, "s": 4, "w": 4, "d": 8, "x": 8, "q": 16}


def _touched_on_arm(body):
    touched, offsets = set(), {"x0": 0}
    for name, operands in re.findall(r"^\t([a-z]\w*)\t(.*)", body, re.MULTILINE):
        first, *others = operands.split(", ")
        access = re.search(r"\[(x\d+)(?:, #(-?\d+))?\](!?)(?:, #(\d+))?$", operands)
        if access and access[1] in offsets:
            start = offsets[access[1]] + int(access[2] or 0)
            touched |= set(range(start, start + _size_on_arm(name, first)))
            if access[3] or access[4]:  # the address is written back
                offsets[access[1]] = start + int(access[4] or 0)
        if name in ("add", "mov") and others[0] in offsets:
            offsets[first] = offsets[others[0]] + (int(others[1][1:]) if others[1:] else 0)
        elif not name.startswith("st"):
            offsets.pop(first.replace("w", "x"), None)
    return touched


def _size_on_arm(name, register):
    if lane := re.fullmatch(r"\{ v\d+\.(\d*)(.) \}(\[\d+\])?", register):
        return _ARM_SIZES[lane[2]] * (1 if name == "ld1r" else int(lane[1] or 1))
    narrow = re.fullmatch(r"(?:ld|st)u?rs?([bhw])", name)
    return _ARM_SIZES[narrow[1] if narrow else register[0]] * (2 if name[2] == "p" else 1)
