"""A C program that calls exported functions through their headers, here or under an emulator."""

import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse as sp

import einloom as el
from einloom import storage


class Machine(NamedTuple):
    target: str
    compiler: list[str]
    emulator: list[str]


HERE = Machine("native", ["gcc"], [])
ARM = Machine("neoverse-n1", ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"])
STRICTLY = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]

_MAIN = """
#include <stdio.h>
#include <stdlib.h>
{includes}
#define PUT(data, count) fwrite(data, sizeof *(data), (size_t)(count), stdout)
int main(void) {{
  char *memory = malloc({size});
  int status;
  if (fread(memory, 1, {size}, stdin) != {size}) return 1;
{calls}
  PUT(memory, {size});
  free(memory);
  return 0;
}}
"""


def require(machine):
    for tool in machine.compiler[:1] + machine.emulator:
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")
    if machine is ARM and platform.machine() == "aarch64":
        pytest.skip("this is an Arm machine")
    return machine


@dataclass
class Made:
    """Stands for a sparse result, which is its `tensor` once the program has run."""

    format: el.Format
    dtype: np.dtype
    tensor: el.SparseTensor = None


@dataclass
class Call:
    made: list
    status: int = None


class Caller:
    """`run` makes all the calls in one process, and then updates their arrays in place."""

    def __init__(self, folder, machine=HERE):
        self.folder, self.machine = folder, require(machine)
        self.objects, self.header = [], ""
        self._buffers, self._size, self._calls, self._lines = {}, 64, [], []

    def export(self, source, stem="kernels", **options):
        self.objects.append(path := self.folder / f"{stem}.o")
        el.build(source, target=self.machine.target, **options).export(path)
        self.header += path.with_suffix(".h").read_text()

    def call(self, name, *args):
        declaration = re.search(rf"\nint {name}\((.*?)\);", self.header, re.DOTALL)[1]
        types = re.findall(r"^ +(?:const )?(\w+)", declaration, re.MULTILINE)
        before, passed, after = [], [], []
        for n, (type, arg) in enumerate(zip(types, args, strict=True)):
            if isinstance(arg, np.ndarray):
                passed.append(self._pointer(arg))
            elif isinstance(arg, Made):
                before.append(f"{type} made{n};")
                passed.append(f"&made{n}")
                after += [*_report(f"made{n}", arg), f"{type}_free(&made{n});"]
            elif storage.is_sparse(arg):
                before.append(f"{type} given{n} = {self._struct(arg)};")
                passed.append(f"&given{n}")
            else:
                passed.append(float(arg).hex() if isinstance(arg, float) else str(int(arg)))
        self._lines += ["{", *before, f"status = {name}({', '.join(passed)});", "PUT(&status, 1);"]
        self._lines += ["if (!status) {", *after, "}}"]
        self._calls.append(Call([arg for arg in args if isinstance(arg, Made)]))
        return self._calls[-1]

    def meaning(self, name, call):
        """What the header says of a call's status."""
        comment = self.header.partition(f"\nint {name}(")[0].rpartition("/* ")[2]
        return re.search(rf"\* +{call.status}  (.*)", comment)[1]

    def run(self, *flags, env=None):
        includes = "\n".join(f'#include "{path.stem}.h"' for path in self.objects)
        text = _MAIN.format(includes=includes, size=self._size, calls="\n".join(self._lines))
        (self.folder / "main.c").write_text(text)
        command = [*self.machine.compiler, *STRICTLY, "main.c", *self.objects, *flags]
        subprocess.run([*command, "-lm", "-lpthread", "-o", "main"], cwd=self.folder, check=True)
        memory = np.zeros(self._size, np.uint8)
        for start, data in self._buffers.values():
            memory[start : start + data.size] = data
        program = [*self.machine.emulator, self.folder / "main"]
        output = subprocess.check_output(program, input=memory.tobytes(), env=env, timeout=120)
        self._read(output)

    def _read(self, output):
        position = 0

        def take(dtype, count):
            nonlocal position
            array = np.frombuffer(output, dtype, count, position).copy()
            position += array.nbytes
            return array

        for call in self._calls:
            call.status = take(np.intc, 1).item()
            for made in call.made if call.status == 0 else ():
                shape, format = take(np.int64, len(made.format.levels)).tolist(), made.format
                types = [x for _, _, x in _index_arrays(format)] + [made.dtype]
                arrays = [take(type, take(np.int64, 1).item()) for type in types]
                made.tensor = el.SparseTensor.from_arrays(shape, format, arrays)
        memory = take(np.uint8, self._size)
        for start, data in self._buffers.values():
            if data.flags.writeable:
                data[:] = memory[start : start + data.size]

    def _pointer(self, array):
        """Views of one array overlap in the program too."""
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        if id(owner) not in self._buffers:
            self._buffers[id(owner)] = self._size, owner.ravel("K").view(np.uint8)
            self._size += -(-owner.nbytes // 64) * 64
        offset = self._buffers[id(owner)][0] + array.ctypes.data - owner.ctypes.data
        return f"(void *)(memory + {offset})"

    def _struct(self, x):
        if sp.issparse(x):
            nnz, arrays = x.data.size, {"positions1": x.indptr, "coordinates1": x.indices}
            arrays["values"] = x.data
        else:
            nnz, arrays = len(x.values), {"values": x.values}
            arrays |= {f"{k}{n}": getattr(x, k)(n).copy() for k, n, _ in _index_arrays(x.format)}
        fields = ", ".join(f".{name} = {self._pointer(array)}" for name, array in arrays.items())
        return f"{{.shape = {{{', '.join(map(str, x.shape))}}}, .nnz = {nnz}, {fields}}}"


def _index_arrays(format):
    for number, kind in enumerate(format.levels):
        if kind in ("compressed", "diagonal", "loose_compressed", "ell"):
            yield "positions", number, format.pos_type.numpy
        if kind not in ("dense", "batch"):
            yield "coordinates", number, format.crd_type.numpy


def _report(name, made):
    """C that writes a result's shape and then each array after its length, as the header has it."""
    format = made.format
    lines = [f"PUT({name}.shape, {len(format.levels)});", "{ int64_t nodes = 1, length;"]

    def put(field, length, parts=1):
        return f"length = {length}; PUT(&length, 1); PUT({name}.{field}, {parts} * length);"

    for n, (kind, axis) in enumerate(zip(format.levels, format.order, strict=True)):
        if kind in ("dense", "batch"):
            lines.append(f"nodes *= {name}.shape[{axis}] / {(format.block or {axis: 1})[axis]};")
            continue
        own = f"{name}.positions{n}"
        if kind in ("compressed", "diagonal"):
            lines += [put(f"positions{n}", "nodes + 1"), f"nodes = {own}[nodes];"]
        elif kind == "loose_compressed":
            lines += [put(f"positions{n}", "2 * nodes"), f"nodes = {own}[2 * nodes - 1];"]
        elif kind == "ell":
            lines += [put(f"positions{n}", "nodes + 1"), f"nodes *= {own}[0];"]
        elif ":" in kind:
            lines.append(f"nodes = {name}.nnz;")
        lines.append(put(f"coordinates{n}", "nodes"))
    return [*lines, put("values", f"{name}.nnz", 1 + (made.dtype.kind == "c")), "(void)nodes; }"]
