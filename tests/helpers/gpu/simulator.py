"""Runs the LLVM text of kernels on the CPU. Only the names of the GPU's intrinsics are changed."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from einloom.backends.cpu import target
from einloom.backends.cpu.runtime import loader
from einloom.backends.cpu.runtime.llvm import object_code

_FAULTS = {
    1: "threads wait for each other in different places",
    2: "a thread has returned while others wait for it",
    3: "a thread is not in its own mask",
    4: "a block has written past its shared memory",
}
_KERNEL = re.compile(r"define ptx_kernel void @(\w+)\((.*)\) convergent .*=\"(\d+)\"")


@cache
def _threads():
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_name("threads.c"), f"{folder}/threads.so"
        options = ["-O1", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-Wl,-Bsymbolic"]
        subprocess.run(["gcc", *options, source, "-o", built, "-lm"], check=True)
        return ctypes.CDLL(built)


def _unpacker(name, parameters):
    """A function that takes the kernel's arguments as the driver does."""
    types = [each.split()[0] for each in re.sub(r"range\(.*?\)", "", parameters).split(",")]
    lines = [f"define void @{name}.unpack(ptr %all) {{"]
    for n, type in enumerate(types):
        lines += [f"%at{n} = getelementptr ptr, ptr %all, i64 {n}", f"%p{n} = load ptr, ptr %at{n}"]
        lines.append(f"%x{n} = load {type}, ptr %p{n}")
    arguments = ", ".join(f"{type} %x{n}" for n, type in enumerate(types))
    return "\n".join([*lines, f"call void @{name}({arguments})", "ret void", "}", ""])


def _mma(declared):
    """The intrinsic's definition, which passes its registers to C in memory."""
    result, name, types = declared[1], declared[2], declared[3].split(", ")
    parameters = ", ".join(f"{type} %x{n}" for n, type in enumerate(types))
    lines = [f"define {result} @{name}({parameters}) {{", "%at0 = alloca [10 x i32]"]
    lines += [f"%at{n} = getelementptr i32, ptr %at0, i64 {n}" for n in range(1, 10)]
    lines += [f"store {type} %x{n}, ptr %at{n}" for n, type in enumerate(types)]
    lines.append(f"call void @llvm.nvvm.mma(ptr %at0, ptr %at6, i32 {int('bf16' in name)})")
    return "\n".join([*lines, f"%c = load {result}, ptr %at6", f"ret {result} %c", "}"])


class Module:
    def __init__(self, text):
        kernels = _KERNEL.findall(text)
        self.most_threads = {name: int(threads) for name, _, threads in kernels}
        text += "".join(_unpacker(name, parameters) for name, parameters, _ in kernels)
        imports = {"shared": None}
        if "@llvm.nvvm.mma" in text:
            text = text.replace("@llvm.nvvm.mma.", "@mma.")
            text = re.sub(r"declare (.*) @(mma\..*)\((.*)\)", _mma, text)
            text += "declare void @llvm.nvvm.mma(ptr, ptr, i32)\n"

        def renamed(intrinsic):
            imports[name := intrinsic[1].replace(".", "_")] = None
            return f"@{name}"

        text = re.sub(r"@llvm\.nvvm\.([\w.]+)", renamed, text.replace("ptx_kernel ", ""))
        for name in imports:
            imports[name] = ctypes.cast(getattr(_threads(), name), ctypes.c_void_p).value
        exports = [f"{name}.unpack" for name in self.most_threads]
        code = object_code(text, target.host())
        self._library = loader.load(code, exports, imports)

    def launch(self, name, sizes, shared_bytes, arguments, backwards):
        code = ctypes.c_void_p(self._library[f"{name}.unpack"])
        sizes, arguments = (ctypes.c_uint32 * 6)(*sizes), ctypes.c_void_p(arguments)
        fault = _threads().launch(code, arguments, sizes, shared_bytes, backwards)
        assert not fault, f"in {name}, {_FAULTS[fault]}"
