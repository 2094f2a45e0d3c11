"""A flat function as LLVM text."""

import re
from dataclasses import replace

from einloom import ir
from einloom.backends.cpu.codegen.frame import Frame, KernelUnit
from einloom.backends.cpu.codegen.stmts import emit_body
from einloom.backends.cpu.target import CpuTarget
from einloom.backends.llvm.builder import LlvmValue
from einloom.backends.llvm.types import argument_type
from einloom.calling.signature import Signature
from einloom.ir.records import record


@record
class KernelText:
    text: str
    declarations: set[str]
    failures: tuple[ir.Failure, ...]  # status k means failures[k - 1]


def kernel_symbol(name: str) -> str:
    """With a prefix, so that a function named `sin` or `free` doesn't replace the C library's."""
    return "kernel." + re.sub(r"\W", lambda odd: f".{ord(odd[0]):x}.", name, flags=re.ASCII)


def module_text(*kernels: KernelText) -> str:
    declarations = sorted(set().union(*[kernel.declarations for kernel in kernels]))
    return "\n".join([*[kernel.text for kernel in kernels], *declarations, ""])


def emit_kernel(
    func: ir.Func, target: CpuTarget, symbol: str, *, polled: bool = False
) -> KernelText:
    unit = KernelUnit(func, target, symbol, set(), polled)
    for call in func.loops:
        if isinstance(call, ir.Invoke) and call.kernel and id(call.kernel) not in unit.callees:
            name = unit.callees[id(call.kernel)] = f"{symbol}.{call.function}{len(unit.callees)}"
            _define(replace(unit, func=call.kernel, symbol=name), "define internal")
    _define(unit, "define")
    return KernelText("\n".join(unit.definitions), unit.declarations, tuple(unit.failures))


def _define(unit: KernelUnit, keywords: str) -> None:
    func, frame = unit.func, Frame(unit)
    unit.mutable = (
        set(ir.used_tensors(func.loops)) if func.may_overlap else _mutable_tensors(func.loops)
    )
    parameters = ["ptr %host"]
    for position, argument in enumerate(Signature(func).kernel_arguments):
        frame.bound[argument] = LlvmValue(f"%arg{position}", argument_type(argument))
        parameters.append(str(frame.bound[argument]))
    emit_body(frame, func.loops)
    frame.finish(f"{keywords} i32 @{unit.symbol}({', '.join(parameters)})")


def _mutable_tensors(body: ir.Body) -> set[ir.Tensor]:
    """Those that the function writes, under any of their names."""
    mutable = set(ir.written_tensors(body))
    views = ir.find_all(body, ir.View)
    mutable.update(view.base for view in reversed(views) if view.tensor in mutable)
    mutable.update(view.tensor for view in views if view.base in mutable)
    return mutable
