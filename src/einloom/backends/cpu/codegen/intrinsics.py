"""Calls to LLVM's intrinsics, whose vectors come from memory and go back to it."""

from einloom import ir
from einloom.backends.cpu.codegen import memory
from einloom.backends.cpu.codegen.exprs import Evaluator
from einloom.backends.cpu.codegen.frame import Frame
from einloom.backends.llvm.builder import LlvmValue, literal, vector_type
from einloom.backends.llvm.types import value_type

# Linux makes a process ask for AMX's registers: arch_prctl(ARCH_REQ_XCOMP_PERM, XTILEDATA).
ASK_FOR_TILES = (158, 0x1023, 18)


def emit_intrinsic(frame: Frame, call: ir.Invoke) -> None:
    builder, evaluate, operands = frame.builder, Evaluator(frame), []
    destination = None
    for argument, access, vector in zip(call.arguments, call.accesses, call.vectors, strict=True):
        if not (access and isinstance(argument, ir.Load)):
            operands.append(evaluate(argument))
            continue
        place = f"{(pointer := evaluate.address(argument).pointer)}, align 1"
        frame.stores[argument.tensor] += "w" in access
        if not vector:
            operands.append(pointer)
        elif access == "w":
            destination = place
        else:
            type = _vector(vector)
            operands.append(builder.effect(type, 0, f"load {type}, {place}"))
    text, type = _call(call, operands), _result_type(call)
    if destination:
        builder.line(f"store {builder.effect(type, 0, text)}, {destination}")
    elif call.result:
        value = builder.effect(type, 0, text)
        memory.store(frame, Evaluator(frame).address(call.result), value)
    else:
        builder.line(text)


def probe_text(call: ir.Invoke) -> str:
    """A function that makes this call and nothing else, with the same constant operands."""
    operands = []
    for argument, access, vector in zip(call.arguments, call.accesses, call.vectors, strict=True):
        if isinstance(argument, ir.Const):
            operands.append(literal(argument))
        elif not (vector and access == "w"):
            type = _vector(vector) if vector else "ptr" if access else value_type(argument.dtype)
            operands.append(LlvmValue(f"%x{len(operands)}", type))
    params = ", ".join(["ptr %out", *(str(x) for x in operands if x.name.startswith("%"))])
    body, type = _call(call, operands), _result_type(call)
    if type != "void":
        body = f"%result = {body}\nstore {type} %result, ptr %out"
    return f"define void @probe({params}) {{\n{body}\nret void\n}}\n"


def _call(call: ir.Invoke, operands: list[LlvmValue]) -> str:
    """With no declaration, LLVM looks the name up, and refuses one that it doesn't know."""
    return f"call {_result_type(call)} @{call.function}({', '.join(map(str, operands))})"


def _result_type(call: ir.Invoke) -> str:
    if call.vectors and call.vectors[-1] and call.accesses[-1] == "w":
        return _vector(call.vectors[-1])
    return value_type(call.result.dtype) if call.result else "void"


def _vector(name: str) -> str:
    element, _, lanes = name.partition("x")
    type = "bfloat" if element == "bfloat16" else value_type(ir.dtype(element))
    return vector_type(type, int(lanes))
