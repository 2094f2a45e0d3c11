"""Statements as C. Loops of every kind run in order."""

from einloom import ir
from einloom.calling.signature import OUT_OF_MEMORY
from einloom.writers.c.exprs import FunctionScope, Precedence, Printer
from einloom.writers.c.spelling import MATHS, indented, type_name

_STACK_BYTES = 8192
_MOST_BYTES = 2**63 - 1
_COMPOUND = {"add": "+=", "sub": "-=", "mul": "*=", "div": "/="}


def is_on_heap(tensor: ir.Tensor) -> bool:
    count = ir.constant(ir.product(tensor.shape))
    return count is None or count * tensor.dtype.size > _STACK_BYTES


def allocate_once(scope: FunctionScope, tensors: list[ir.Tensor]) -> None:
    """Those of a constant size. All are declared before the first way out."""
    for tensor in tensors:
        type, size = type_name(tensor.dtype), ir.constant(ir.product(tensor.shape)) or 0
        size = min(size * tensor.dtype.size, _MOST_BYTES)
        scope.lines.append(f"{type} *{scope.declare(tensor)} = malloc({size});")
    scope.allocated.update(tensors)
    for tensor in tensors:
        scope.leave_if(f"!{scope.bound[tensor]}", OUT_OF_MEMORY)


def print_body(scope: FunctionScope, body: ir.Body) -> list[str]:
    with scope.nested() as lines:
        for stmt in body:
            _print(scope, stmt)
    return lines


def _print(scope: FunctionScope, stmt: ir.Stmt) -> None:
    lines, text = scope.lines, Printer(scope, *ir.own_exprs(stmt))
    match stmt:
        case ir.Store(target, value):
            _assign(scope, (target,), (value,))
        case ir.Reduce(targets, reducer, values):
            _assign(scope, targets, reducer.apply(targets, values))
        case ir.For(var, ir.Range(start, stop), body):
            first = text(start)
            last = text.named(stop, "stop") if ir.loads(stop) else text(stop, Precedence.SUM)
            name = scope.declare(var)
            header = f"for (int64_t {name} = {first}; {name} < {last}; {name}++) {{"
            lines += [header, *indented(print_body(scope, body)), "}"]
        case ir.While(condition, body):
            with scope.nested() as test:
                holds = text(condition)
            if test:
                holds, test = "true", [*test, f"if (!({holds})) break;"]
            lines += [f"while ({holds}) {{", *indented(test + print_body(scope, body)), "}"]
        case ir.IfElse(condition, then, otherwise):
            header = f"if ({text(condition)}) {{"
            lines += [header, *indented(print_body(scope, then))]
            lines += ["} else {", *indented(print_body(scope, otherwise))] if otherwise else []
            lines.append("}")
        case ir.Break():
            lines.append("break;")
        case ir.Let(var, value):
            code = text(value)
            lines.append(f"{type_name(var.dtype)} {scope.declare(var)} = {code};")
        case ir.Check(condition, failure):
            scope.fail_if(f"!{text(condition, Precedence.UNARY)}", failure)
        case ir.Alloc(tensor):
            _allocate(scope, tensor, text)
        case ir.View(tensor, base):
            type, memory = (
                type_name(tensor.dtype),
                "&" * (base in scope.scalars) + scope.bound[base],
            )
            lines.append(f"{type} *{scope.declare(tensor)} = ({type} *){memory};")
        case ir.Invoke():
            _invoke(scope, stmt, text)
        case _:
            assert isinstance(stmt, ir.Prefetch), "this should have been lowered"


def _assign(
    scope: FunctionScope, targets: tuple[ir.Load, ...], values: tuple[ir.Expr, ...]
) -> None:
    symbol = "="
    match targets, values:
        case (target,), (ir.Prim(op, (first, item)),) if first is target and op in _COMPOUND:
            if target.dtype.is_inexact:
                symbol, values = _COMPOUND[op], (item,)
    text = Printer(scope, *[index for target in targets for index in target.indices], *values)
    # With several targets, all is worked out before any is written.
    codes = [text.named(value) if values[1:] else text(value) for value in values]
    elements = list(map(text.element, targets))
    declaration = f"{type_name(targets[0].dtype)} {elements[0]} ="
    is_first = scope.lines[-1:] == [f"{declaration} 0;"] and targets[0] not in ir.loads(*values)
    if is_first and symbol == "=":
        scope.lines[-1] = f"{declaration} {codes[0]};"
        return
    scope.lines += [f"{x} {symbol} {code};" for x, code in zip(elements, codes, strict=True)]


def _allocate(scope: FunctionScope, tensor: ir.Tensor, text: Printer) -> None:
    """Memory on the heap has been declared, at the top of the function."""
    type, parts = type_name(tensor.dtype), tensor.dtype.bits // tensor.dtype.real.bits
    if tensor in scope.allocated:
        return
    if tensor in scope.bound:
        name, size = scope.bound[tensor], f"sizeof({type})" + " * 2" * (parts > 1)
        shape = f"{tensor.rank}, (int64_t[]){{{', '.join(map(text, tensor.shape))}}}"
        scope.lines += [f"free({name});", f"{name} = {scope.helper('allocate')}({size}, {shape});"]
        scope.leave_if(f"!{name}", OUT_OF_MEMORY)
    elif tensor.rank or parts > 1:
        count = max(ir.constant(ir.product(tensor.shape)) or 0, 1) * parts
        scope.lines.append(f"{type} {scope.declare(tensor)}[{count}];")
    else:
        scope.scalars.add(tensor)
        scope.lines.append(f"{type} {scope.declare(tensor)} = 0;")


def _invoke(scope: FunctionScope, call: ir.Invoke, text: Printer) -> None:
    if not call.function.isidentifier():
        raise ir.Error(f"C has no portable way to call {call.function}", call.location)
    types, codes = [], []
    for argument, access in zip(call.arguments, call.accesses, strict=True):
        if access and isinstance(argument, ir.Load):
            types.append(f"{'const ' * (access == 'r')}{type_name(argument.dtype)} *")
            codes.append(f"&{text.element(argument)}")
        else:
            types.append(type_name(argument.dtype))
            codes.append(text(argument))
    result = type_name(call.result.dtype) if call.result else "void"
    if call.function not in (*MATHS, "memcpy"):
        prototype = f"\n{result} {call.function}({', '.join(types) or 'void'});"
        scope.definitions.setdefault(call.function, prototype)
    target = f"{text.element(call.result)} = " if call.result else ""
    scope.lines.append(f"{target}{call.function}({', '.join(codes)});")
