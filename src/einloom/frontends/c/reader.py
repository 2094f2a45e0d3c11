"""Reads a function exactly as it is written, with the functions that it calls inlined."""

from dataclasses import dataclass

import numpy as np
from pycparser import c_ast

from einloom import ir
from einloom.frontends.c import library
from einloom.frontends.c.arithmetic import convert, promoted, truth
from einloom.frontends.c.context import STEPS, Activation, changing_names
from einloom.frontends.c.declarations import ALLOCATORS
from einloom.frontends.c.statements import Statements
from einloom.frontends.c.tokens import skippable
from einloom.frontends.c.unit import TranslationUnit, descendants
from einloom.frontends.c.values import (
    ArrayType,
    Lvalue,
    PointerType,
    PointerValue,
    Type,
    Value,
    address,
    as_index,
    layout,
    number,
)
from einloom.ir import limits

_ARITIES = {"memset": 3, "memcpy": 3, "memmove": 3, "assert": 1, "free": 1}


@dataclass(frozen=True)
class Literal:
    """Each variable is a tensor of rank 0, and each loop a While. No access is checked yet."""

    func: ir.Func
    restricted: frozenset[int]  # the positions of the `restrict` parameters
    tables: tuple[np.ndarray, ...]  # what its first arrays hold
    absent: dict[int, ir.Var]  # whether a pointer is null, by position; its last parameters


def read_function(unit: TranslationUnit, node: c_ast.FuncDef, strict_fp: bool) -> Literal:
    reader, name = Reader(unit), node.decl.name
    reader.statement = location = unit.span(node.decl)
    with reader.at(node.decl), reader.body() as body:
        with reader.inside(Activation(name)):
            given = [reader.parameter(each) for each in _parameters(node)]
            type = reader.result_type(node)
        result = ir.Tensor("result", type, ()) if type else None
        reader.inline(node, given, result[()] if result else None)
    stmts = (*reader.prologue, *body)
    used, asked = ir.used_tensors(stmts), ir.variables_in(*ir.all_exprs(stmts))
    arrays = [*reader.tables, *(each for each in reader.empty_arrays.values() if each in used)]
    stmts = (*(ir.Alloc(each, location=location) for each in arrays), *stmts)
    absent = {reader.parameters.index(p): x for p, x in reader.absent.items() if x in asked}
    params, results = (*reader.parameters, *absent.values()), (result,) if result else ()
    func = ir.Func(name, params, results, stmts, strict_fp, location=location)
    restricted = [n for n, each in enumerate(_parameters(node)) if _is_restricted(each.type)]
    return Literal(func, frozenset(restricted), tuple(reader.tables.values()), absent)


def _parameters(node: c_ast.FuncDef) -> list[c_ast.Decl]:
    listed = getattr(node.decl.type, "args", None)
    match listed.params if listed else []:
        case [c_ast.Typename(type=c_ast.TypeDecl(type=c_ast.IdentifierType(names=["void"])))]:
            return []
        case params if all(isinstance(each, c_ast.Decl) for each in params):
            return list(params)
    raise ir.ParseError(f"each parameter of {node.decl.name} needs a type and a name")


def _endings(items: list[c_ast.Node]) -> dict[str, list[c_ast.Node]]:
    """For each label after the last `goto`, the statements from there to the function's end."""
    endings = {}
    for place in reversed(range(len(items))):
        if any(isinstance(inner, c_ast.Goto) for inner in descendants(items[place])):
            break
        if isinstance(items[place], c_ast.Label):
            endings[items[place].name] = items[place:]
    return endings


def _is_restricted(node: c_ast.Node) -> bool:
    return "restrict" in (node.dim_quals if isinstance(node, c_ast.ArrayDecl) else node.quals)


class Reader(Statements):
    _inlined = 0

    def parameter(self, node: c_ast.Decl) -> Value:
        """Adds a parameter of the kernel. An array's first extent is whatever the caller gives."""
        with self.at(node):
            type = self._parameter_type(node)
            value: ir.Expr | PointerValue
            if isinstance(type, PointerType):
                dtype, extents = layout(type.target)
                if not all(extent.variables <= set(self.parameters) for extent in extents):
                    raise ir.ParseError(f"the size of {node.name} can't depend on an array")
                length = ir.Var(f"{node.name}_len", low=0)
                tensor = ir.Tensor(node.name, dtype, (length, *extents))
                value = PointerValue(Lvalue.of(tensor, type.target))
                self.absent[tensor] = ir.Var(f"{node.name}_is_null", ir.BOOL)
            else:
                value = ir.Var(node.name, layout(type)[0])
            self.parameters.append(value if isinstance(value, ir.Var) else tensor)
            self.frame.names[node.name] = value
            return value

    def result_type(self, node: c_ast.FuncDef) -> ir.DType | None:
        type = self.type(node.decl.type.type)
        if isinstance(type, ArrayType | PointerType):
            raise ir.ParseError(f"{node.decl.name} returns a pointer, which is not supported")
        return type

    def inline(self, node: c_ast.FuncDef, args: list[Value], result: ir.Load | None) -> None:
        items = node.body.block_items or []
        with self.inside(Activation(node.decl.name, changing_names(node.body), result=result)):
            for each, arg in zip(_parameters(node), args, strict=True):
                type = self._parameter_type(each)
                self.bind(each.name, type, self.converted(arg, type))
            self.frame.labels = _endings(items)
            returns = [
                x for x in descendants(node.body) if isinstance(x, c_ast.Return | c_ast.Goto)
            ]
            if returns not in ([], items[-1:]):
                self.frame.returned = self.scalar("returned", ir.BOOL)
                self.emit(ir.Store(self.frame.returned, ir.FALSE))
            if result is not None:  # so that every path leaves it a value
                self.emit(ir.Store(result, ir.const(0, result.dtype)))
            self.sequence(items)

    def call(self, node: c_ast.FuncCall) -> Value:
        if not isinstance(node.name, c_ast.ID) or node.name.name in self.frame.names:
            raise ir.ParseError("only a function's own name can be called")
        name, nodes = node.name.name, node.args.exprs if node.args else []
        if name.startswith(library.GENERIC):
            name = library.for_types(name, [self._type_of(each) for each in nodes])
        callee = self.unit.functions.get(name) or library.ROUTINES.get(name)
        if isinstance(callee, ir.ParseError):
            raise callee
        if isinstance(callee, c_ast.FuncDef):
            arity = len(_parameters(callee))
        elif callee is not None or name in _ARITIES:
            arity = callee.arity if callee else _ARITIES[name]
        elif name in ALLOCATORS:
            raise ir.ParseError(f"{name} is only supported where its pointer is declared")
        else:
            raise ir.ParseError(f"{name} is neither defined in this file nor a supported function")
        if len(nodes) != arity:
            raise ir.ParseError(f"{name} takes {arity} arguments, not {len(nodes)}")
        if name == "memcpy" and callee is None and self._copy_bits(*nodes):
            return None
        args = self.values(*nodes)
        if isinstance(callee, c_ast.FuncDef):
            return self._call_defined(callee, args)
        return self._call_maths(name, callee, args) if callee else self._call_builtin(name, args)

    def _copy_bits(self, *operands: c_ast.Node) -> bool:
        """`memcpy(&a, &b, sizeof a)` between two numbers, which is how C spells a bit cast."""
        names = [x.expr for x in operands[:2] if isinstance(x, c_ast.UnaryOp) and x.op == "&"]
        match [self.lookup(each.name) for each in names if isinstance(each, c_ast.ID)]:
            case [Lvalue(target, ir.DType() as to), Lvalue(source, ir.DType() as type)]:
                size = ir.constant(as_index(self.value(operands[2])))
                if not size == to.size == type.size or ir.BOOL in (to, type):
                    raise ir.ParseError("memcpy between numbers must copy all of their bytes")
                self.emit(ir.Store(target, ir.bitcast(source, to)))
                return True
        return False

    def _parameter_type(self, node: c_ast.Decl) -> Type:
        declared = node.type
        if isinstance(declared, c_ast.ArrayDecl):
            return PointerType(self.type(declared.type))
        type = self.type(declared)
        if type in (None, PointerType(None)):
            raise ir.ParseError(f"{node.name} needs a type other than void")
        return PointerType(type.element) if isinstance(type, ArrayType) else type

    def _call_defined(self, node: c_ast.FuncDef, args: list[Value]) -> Value:
        name = node.decl.name
        if any(frame.name == name for frame in self.frames):
            raise ir.ParseError(f"{name} is recursive, which is not supported")
        self._inlined += 1
        with skippable():
            limits.INLINED_CALLS.check(self._inlined, "this function")
        with self.inside(Activation(name)):
            type = self.result_type(node)
        if type is None or not self._is_formula(node, ()):
            result = self.scalar(name, type) if type else None
            self.inline(node, args, result)
            return result
        with self.inside(Activation(name)):
            for each, arg in zip(_parameters(node), args, strict=True):
                value = self.converted(arg, self._parameter_type(each))
                assert value is not None
                self.frame.names[each.name] = self.rounded(value, each.name)
            return self.rounded(convert(self.value(node.body.block_items[0].expr), type), name)

    def _is_formula(self, node: object, callers: tuple[object, ...]) -> bool:
        """Whether a function only returns an expression that changes nothing."""
        if not isinstance(node, c_ast.FuncDef) or node in callers:
            return False
        items = node.body.block_items or []
        if not (len(items) == 1 and isinstance(items[0], c_ast.Return) and items[0].expr):
            return False
        for inner in descendants(items[0]):
            match inner:
                case (
                    c_ast.Assignment()
                    | c_ast.FuncCall(name=c_ast.ID(name="memset" | "memcpy" | "memmove"))
                ):
                    return False
                case c_ast.UnaryOp(op=op) if op in ("&", *STEPS):
                    return False
                case c_ast.FuncCall(name=c_ast.ID(name=name)) if name in self.unit.functions:
                    if not self._is_formula(self.unit.functions[name], (*callers, node)):
                        return False
        return True

    def _call_maths(self, name: str, routine: library.HeaderFunction, args: list[Value]) -> ir.Expr:
        given = number(args[0]).dtype
        type = routine.type or (given if given.is_inexact else ir.FLOAT64)
        operands = tuple(convert(number(arg), type) for arg in args)
        if routine.formula:
            return promoted(routine.formula(*operands))
        result = self.scalar(name, type)
        self.emit(ir.Invoke(name, operands, ("",) * len(operands), result))
        return result

    def _call_builtin(self, name: str, args: list[Value]) -> Value:
        if name == "assert":
            failure = ir.Failure(ir.ArgumentError, "an assertion failed", self.statement)
            self.emit(ir.Check(truth(args[0]), failure))
        elif name != "free":
            start = address(args[0])
            dtype, source = start.tensor.dtype, args[1]
            if name == "memset":
                source = _repeated_byte(number(source), dtype)
            else:
                source = self.held(address(source), "source")
            size = as_index(args[2])
            if not _is_multiple(size, dtype.size):
                message = f"{name} must cover whole elements of {start.tensor.name}"
                failure = ir.Failure(ir.ArgumentError, message, self.statement)
                self.emit(ir.Check(ir.equal(size % dtype.size, 0), failure))
            count = self._size(size // dtype.size)
            if name == "memmove":
                copy = PointerValue(self._allocate("moved", ArrayType(dtype, count), False)).to(
                    dtype
                )
                self.fill(copy, count, source)
                source = copy
            self.fill(self.held(start, "start"), count, source)
        return None


def _is_multiple(size: ir.Expr, unit: int) -> bool:
    match size:
        case ir.Const(value):
            return bool(value % unit == 0)
        case ir.Cast(inner):
            return inner.dtype.is_integer and _is_multiple(inner, unit)
        case ir.Prim("mul", factors):
            return any(_is_multiple(each, unit) for each in factors)
    return unit == 1 or (size.dtype is ir.INDEX and ir.is_zero(size % unit))


def _repeated_byte(byte: ir.Expr, type: ir.DType) -> ir.Expr:
    if not isinstance(byte, ir.Const):
        raise ir.ParseError("memset takes a constant byte")
    pattern = bytes([int(byte.value) % 256]) * type.size
    return ir.const(np.frombuffer(pattern, type.numpy)[0].item(), type)
