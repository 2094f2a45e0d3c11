"""MLIR's own verifier and runner, as independent judges of the text that we write."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from helpers.numpy_oracle import dense

OPT, RUNNER = shutil.which("mlir-opt-22"), shutil.which("mlir-runner-22")
needs_mlir = pytest.mark.skipif(not (OPT and RUNNER), reason="needs mlir-22-tools")

_LOWERING = (
    "--lower-affine",
    "--sparsifier=enable-runtime-library=false",
    "--convert-cf-to-llvm",
    "--reconcile-unrealized-casts",
)
# For the ops on dense tensors that the sparsifier's pipeline leaves alone.
DENSE_LOWERING = (
    "--convert-elementwise-to-linalg",
    "--one-shot-bufferize=bufferize-function-boundaries",
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--arith-expand",
    "--lower-affine",
    "--convert-scf-to-cf",
    "--convert-vector-to-llvm",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
)


def _tool(*command, text):
    done = subprocess.run(command, input=text, text=True, capture_output=True, timeout=120)
    assert done.returncode == 0, f"{done.stderr[:2000]}\n{text if command[0] == OPT else ''}"
    return done.stdout


def verify(*texts):
    _tool(OPT, "--split-input-file", text="\n// -----\n".join(texts))


def run(text, args, like, lowering=_LOWERING):
    """The dense results of the text's one function, in the shapes and dtypes of `like`."""
    text = re.sub(r"func.func @\S+?\(", "func.func @tested(", text)
    lowered = _tool(OPT, *lowering, text=text + _main(text, args, like))
    library = next((Path(RUNNER).resolve().parents[1] / "lib").glob("libmlir_c_runner_utils.so*"))
    printed = _tool(RUNNER, "--entry-point-result=void", f"--shared-libs={library}", text=lowered)
    numbers = map(int, printed.split())
    results = []
    for model in map(dense, like):
        part = _bits(model)
        bits = np.array([next(numbers) for _ in range(part.size)]).astype(part.dtype)
        results.append(bits.view(model.dtype).reshape(model.shape))
    return results


def _bits(array):
    return np.ascontiguousarray(array).ravel().view(f"i{array.real.dtype.itemsize}")


def _main(text, args, like):
    params, results = re.search(r"@tested\((.*?)\)(?: -> (.*))? \{", text).groups()
    types = re.findall(r"(?:tensor|memref)<\S*(?:, #\w+)?>|complex<\w+>|\b\w+$|\w+(?=,)", params)
    returned = re.findall(r"(?:tensor|memref)<\S*(?:, #\w+)?>", results)
    lines = [
        line
        for n, pair in enumerate(zip(args, types, strict=True))
        for line in _given(f"%a{n}", *pair)
    ]
    operands = ", ".join(f"%a{n}" for n in range(len(args)))
    lines += [f"%r:{len(returned)} = call @tested({operands}) : ({', '.join(types)}) -> {results}"]
    for n, (type, model) in enumerate(zip(returned, like, strict=True)):
        lines += _printed(f"%r#{n}", f"%p{n}", type, dense(model))
    return "func.func @main() {\n" + "\n".join(lines) + "\nreturn\n}\n"


def _element(type):
    return re.search(r"(complex<\w+>|u?i\d+|f\d+)(, #\w+)?>?$", type)[1]


def _given(name, arg, type):
    array, element = dense(arg), _element(type)
    static = f"tensor<{''.join(f'{size}x' for size in array.shape)}{element}>"
    data = str(array.tolist()).lower() if array.dtype == bool else f'"0x{array.tobytes().hex()}"'
    yield f"{name}_0 = arith.constant dense<{data if array.size else ''}> : {static}"
    plain = re.sub(r", #\w+", "", type).replace("memref", "tensor")
    if type == element:
        yield f"{name} = tensor.extract {name}_0[] : {static}"
    elif "#" in type:
        yield f"{name} = sparse_tensor.convert {name}_0 : {static} to {type}"
    elif type == plain:
        yield f"{name} = tensor.cast {name}_0 : {static} to {type}"
    else:
        yield f"{name}_1 = tensor.cast {name}_0 : {static} to {plain}"
        yield f"{name} = bufferization.to_buffer {name}_1 : {plain} to {type}"


def _printed(value, name, type, model):
    """Prints the bits of each element, as `vector.print` would round a float."""
    element = _element(type)
    if "#" in type:
        plain = re.sub(r", #\w+", "", type)
        yield f"{name} = sparse_tensor.convert {value} : {type} to {plain}"
        value, type = name, plain
    for axis, size in enumerate(model.shape):
        yield f"affine.for {name}_i{axis} = 0 to {size} {{"
    at = ", ".join(f"{name}_i{axis}" for axis in range(model.ndim))
    load = "memref.load" if type.startswith("memref") else "tensor.extract"
    yield f"{name}_e = {load} {value}[{at}] : {type}"
    parts = ["e"]
    if model.dtype.kind == "c":
        parts = ["re", "im"]
        yield from (f"{name}_{part} = complex.{part} {name}_e : {element}" for part in parts)
    bits = 8 * model.real.dtype.itemsize
    for part in parts:
        kind = model.dtype.kind
        source = f"f{bits}" if kind == "c" else element
        op = {"b": "arith.extui", "u": "builtin.unrealized_conversion_cast"}.get(
            kind, "arith.bitcast"
        )
        yield f"{name}_{part}_bits = {op} {name}_{part} : {source} to i{bits}"
        yield f"vector.print {name}_{part}_bits : i{bits}"
    yield "}" * model.ndim
