"""Writes a Module as MLIR: linalg on tensors for structured ops, and scf on memrefs for loops."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from einloom import ir, storage
from einloom.storage.entries import stored_entries
from einloom.writers.mlir import spelling
from einloom.writers.mlir.arith import check, evaluate
from einloom.writers.mlir.code import SSA, MlirText, declared, returning, typed
from einloom.writers.mlir.formats import in_mlir_formats
from einloom.writers.mlir.operands import Operands
from einloom.writers.mlir.ops import held_as, write_op, writing_forwards
from einloom.writers.mlir.scf import as_tensor, write_loops
from einloom.writers.mlir.spelling import listed, shaped_type


class _Global(NamedTuple):
    symbol: str
    type: str
    content: str


_Globals = dict[int, _Global]  # what lasts between calls, by its address


def module_text(module: ir.Module) -> str:
    aliases: dict[str, str] = {}
    shared: _Globals = {}
    functions = [
        text for name, f in module.items() for text in _functions(name, f, aliases, shared)
    ]
    heads = [f"{alias} = {text}" for text, alias in aliases.items()]
    heads += [
        f'memref.global "private" {x.symbol} : {x.type} = {x.content}' for x in shared.values()
    ]
    return "\n\n".join(filter(None, ["\n".join(heads), *functions])) + "\n"


def _functions(
    name: str, func: ir.Func, aliases: dict[str, str], shared: _Globals
) -> Iterator[str]:
    if not isinstance(func, ir.HostedFunc):
        yield _function(MlirText(aliases), name, func, shared)
        return
    yield f"// {spelling.symbol(name)} runs on the host. Any kernels that it calls follow."
    for kernel in func.kernels:
        yield _function(MlirText(aliases), kernel.name, kernel, shared)


def _as_linalg(func: ir.Func) -> ir.Region | None:
    if not isinstance(func.body, ir.Region):
        return None
    region = replace(func.body, ops=tuple(map(writing_forwards, func.body.ops)))
    return region if all(Operands(func, op).fit_linalg() for op in region.ops) else None


def _function(code: MlirText, name: str, func: ir.Func, shared: _Globals) -> str:
    func = in_mlir_formats(func, as_loops=_as_linalg(func) is None)
    region = _as_linalg(func)
    # What a function writes to is a memref, whatever its level.
    buffers = set(func.params) if region is None else {param for param, _ in region.updates}
    arguments = [_argument(code, param, param in buffers) for param in func.arguments]
    for param, data in zip(func.params[len(arguments) :], func.constants, strict=True):
        if isinstance(param, ir.Var) and isinstance(data, np.ndarray):
            _read_variable(code, param, data.reshape(1), shared)
        elif isinstance(param, ir.Var):  # whether a pointer of C is null, which no memref is
            code.variables[param] = code.early("arith.constant false", "i1", param.name)
        elif any(data is func.constants[place] for place in func.state):
            _variable(code, param, data, shared)
            if param not in buffers:
                code.tensors[param] = as_tensor(code, param)
        else:
            _constant(code, param, data, param in buffers)
    _check_requirements(code, func)
    results = write_loops(code, func) if region is None else _write_region(code, func, region)
    code.line(f"return {typed(results)}")
    signature = f"{spelling.symbol(name)}({declared(arguments)}){returning(results)}"
    return f"func.func {signature} {{\n{code.text()}\n}}"


def _argument(code: MlirText, param: ir.Tensor | ir.Var, is_buffer: bool) -> SSA:
    if isinstance(param, ir.Var):
        code.variables[param] = code.fresh(spelling.element_type(param.dtype), param.name)
        return code.variables[param]
    is_memref = is_buffer and not param.is_sparse
    type = shaped_type("memref", param) if is_memref else code.tensor_type(param)
    code.bind(param, code.fresh(type, param.name))
    return code.tensors[param]


def _dense(data: np.ndarray, dtype: ir.DType) -> str:
    return f"dense<{spelling.literal(data.tolist(), dtype) if data.size else ''}>"


def _variable(code: MlirText, param: ir.Tensor, data: np.ndarray, shared: _Globals) -> None:
    type = shaped_type("memref", param)
    new = _Global(f"@einloom_variable_{len(shared)}", type, _dense(data, param.dtype))
    if (known := shared.setdefault(data.ctypes.data, new)).type != type:
        raise ir.Error(f"{param.name} is used as two types, so it can't be written as MLIR")
    code.tensors[param] = code.early(f"memref.get_global {known.symbol} : {type}", type, param.name)


def _read_variable(code: MlirText, var: ir.Var, data: np.ndarray, shared: _Globals) -> None:
    cell = ir.Tensor(var.name, ir.dtype(data.dtype), (ir.as_index(1),))
    _variable(code, cell, data, shared)
    code.variables[var] = evaluate(code, ir.cast(cell[0], var.dtype))


def _constant(code: MlirText, param: ir.Tensor, data: Any, is_buffer: bool) -> None:
    type = shaped_type("tensor", param)
    if param.is_sparse:
        _, coordinates, values = stored_entries(storage.view(data))
        places, items = np.stack(coordinates, axis=1).tolist(), values.tolist()
        content = (
            f"sparse<{places}, {spelling.literal(items, param.dtype)}>" if items else "sparse<>"
        )
    else:
        content = _dense(data, param.dtype)
    value = code.early(f"arith.constant {content} : {type}", type, "cst")
    if param.is_sparse or is_buffer:
        op = "sparse_tensor.convert" if param.is_sparse else "bufferization.to_buffer"
        wanted = code.tensor_type(param) if param.is_sparse else shaped_type("memref", param)
        value = code.early(f"{op} {value} : {type} to {wanted}", wanted, "cst")
    code.tensors[param] = value


def _check_requirements(code: MlirText, func: ir.Func) -> None:
    """Those on strides lapse, as a tensor or a plain memref has none."""
    for condition in func.requires:
        if condition.variables <= {*code.variables, *code.sizes}:
            check(code, condition, "the arguments must meet the program's conditions on sizes")


def _write_region(code: MlirText, func: ir.Func, region: ir.Region) -> list[SSA]:
    targets = {param: code.tensors[param] for param, _ in region.updates}
    code.tensors |= {param: as_tensor(code, param) for param in targets if not param.is_sparse}
    for generic in region.ops:
        write_op(code, func, generic)
    for param, value in region.updates:
        new, target = held_as(code, value, param), targets[param]
        if param.is_sparse:
            type = f"memref<?x{spelling.element_type(param.dtype)}>"
            pair = [code.convert("sparse_tensor.values", x, type) for x in (new, target)]
            code.line(f"memref.copy {listed(pair)} : {type} to {type}")
        else:
            operands = f"{new} in writable {target} : ({new.type}, {target.type}) -> ()"
            code.line(f"bufferization.materialize_in_destination {operands}")
    return [code.tensors[result] for result in func.results]
