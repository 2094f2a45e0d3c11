"""MLIR's stock pipeline under `mlir-runner-22 -O3`: one thread, no tiles, sparse loops vectorised.

The runner is a process that reads its inputs once, and then runs the kernel for each byte it gets.
"""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from benchmarks import linalg_text

_PIPELINE = "--sparsifier=enable-runtime-library=false vl=16 reassociate-fp-reductions=true"
_RUN, _RUN_AND_SAVE = b"\0", b"\1"

_MAIN = """
llvm.func @read(i32, !llvm.ptr, i64) -> i64
llvm.func @write(i32, !llvm.ptr, i64) -> i64
llvm.func @getchar() -> i32
func.func @main() {{
  %file = arith.constant {file} : i32
  %stdout = arith.constant 1 : i32
  %none = arith.constant 0 : i32
  %byte = arith.constant 1 : i64
  %reply = llvm.alloca %byte x i8 : (i64) -> !llvm.ptr
  {inputs}
  scf.while : () -> i32 {{
    %request = llvm.call @getchar() : () -> i32
    %more = arith.cmpi sge, %request, %none : i32
    scf.condition(%more) %request : i32
  }} do {{
  ^bb0(%request: i32):
    %result = func.call @kernel({arguments}) : ({types}) -> {result}
    %values = {values}
    %save = arith.cmpi ne, %request, %none : i32
    scf.if %save {{
      {save}
    }}
    {free}
    %sent = llvm.call @write(%stdout, %reply, %byte) : (i32, !llvm.ptr, i64) -> i64
    scf.yield
  }}
  return
}}
"""


def _transfer(call, buffer, type, size):
    return f"""
  {buffer}_at = memref.extract_aligned_pointer_as_index {buffer} : {type} -> index
  {buffer}_address = arith.index_cast {buffer}_at : index to i64
  {buffer}_pointer = llvm.inttoptr {buffer}_address : i64 to !llvm.ptr
  {buffer}_size = arith.constant {size} : i64
  {buffer}_done = llvm.call @{call}(%file, {buffer}_pointer, {buffer}_size)
    : (i32, !llvm.ptr, i64) -> i64"""


def _input(name, x, file):
    """Puts `x` in the file. Gives the ops that read it, and its type."""
    if sp.issparse(x):
        parts = x.indptr.astype("int32"), x.indices.astype("int32"), x.data
        ops, types = zip(
            *[_input(f"{name}_{n}", a, file) for n, a in enumerate(parts)], strict=True
        )
        type = linalg_text.type_of(x)
        operands = f"({name}_0, {name}_1), {name}_2 : ({types[0]}, {types[1]}), {types[2]}"
        return f"{''.join(ops)}\n  {name} = sparse_tensor.assemble {operands} to {type}", type
    file.write(x.tobytes())
    shape = f"{'x'.join(map(str, x.shape))}x{x.dtype.kind}32"
    return (
        f"\n  {name}_buffer = memref.alloc() {{alignment = 64}} : memref<{shape}>"
        + _transfer("read", f"{name}_buffer", f"memref<{shape}>", x.nbytes)
        + f"\n  {name} = bufferization.to_tensor {name}_buffer restrict"
        + f" : memref<{shape}> to tensor<{shape}>"
    ), f"tensor<{shape}>"


class _Runner:
    """Calling it runs the kernel, and gives the runner itself. `export` fetches the result."""

    def __init__(self, text_for):
        self._text_for, self._process = text_for, None

    def __call__(self, *inputs):
        if self._process is None:
            self._start(inputs)
        self._request(_RUN)
        return self

    def _start(self, inputs):
        self._file = file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        kernel, first = self._text_for(*inputs), inputs[0]
        result = re.search(r"return \S+ : (.*)", kernel)[1]
        ops, types = zip(*[_input(f"%in{n}", x, file) for n, x in enumerate(inputs)], strict=True)
        if sp.issparse(first):
            self._result, buffer = first.copy(), "memref<?xf32>"
            self._values = self._result.data
            values, free = (
                "sparse_tensor.values",
                f"bufferization.dealloc_tensor %result : {result}",
            )
        else:
            self._values = self._result = np.empty((len(first), inputs[1].shape[1]), "float32")
            buffer = result.replace("tensor", "memref")
            values, free = "bufferization.to_buffer", f"memref.dealloc %values : {buffer}"
        main = _MAIN.format(
            file=file.fileno(),
            inputs="".join(ops),
            arguments=", ".join(f"%in{n}" for n in range(len(inputs))),
            types=", ".join(types),
            result=result,
            values=f"{values} %result : {result} to {buffer}",
            save=_transfer("write", "%values", buffer, self._values.nbytes),
            free=free,
        )
        self._program = tempfile.NamedTemporaryFile()  # noqa: SIM115
        lower = ["mlir-opt-22", _PIPELINE, "-o", self._program.name]
        subprocess.run(lower, input=kernel + main, text=True, check=True)
        libraries = Path(shutil.which("mlir-runner-22")).resolve().parents[1] / "lib"
        support = next(libraries.glob("libmlir_c_runner_utils.so*"))
        options = ["-O3", "--entry-point-result=void", f"--shared-libs={support}"]
        file.seek(0)
        self._process = subprocess.Popen(
            ["mlir-runner-22", *options, self._program.name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            pass_fds=[file.fileno()],
        )

    def _request(self, byte):
        self._process.stdin.write(byte)
        if not self._process.stdout.read(1):
            raise RuntimeError("mlir-runner-22 has stopped")

    def result(self):
        self._file.seek(0)
        self._request(_RUN_AND_SAVE)
        self._file.seek(0)
        self._file.readinto(self._values)
        return self._result


generic_matmul, generic_sddmm = linalg_text.matmul, linalg_text.sddmm
wrap, export = _Runner, _Runner.result
