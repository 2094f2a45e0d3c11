"""Reads a function exactly as it is written, with the functions that it calls inlined."""

from contextlib import suppress

import numpy as np
from pycparser import c_ast

from einloom import ir
from einloom.frontends.c import library
from einloom.frontends.c.arithmetic import convert, promoted, truth
from einloom.frontends.c.assembly import Literal, assembled
from einloom.frontends.c.context import Activation, Findings, Reread
from einloom.frontends.c.declarations import ALLOCATORS
from einloom.frontends.c.parameters import Parameters
from einloom.frontends.c.tokens import skippable
from einloom.frontends.c.unit import STEPS, TranslationUnit, changing_names, descendants
from einloom.frontends.c.values import (
    BYTE,
    ArrayType,
    Cursor,
    Lvalue,
    PointerType,
    PointerValue,
    StructType,
    StructValue,
    Value,
    address,
    as_index,
    is_null_constant,
    number,
    size_of,
)
from einloom.ir import limits

_ARITIES = {"memset": 3, "memcpy": 3, "memmove": 3, "assert": 1, "free": 1, "exit": 1, "abort": 0}


def read_function(unit: TranslationUnit, node: c_ast.FuncDef, strict_fp: bool) -> Literal:
    findings = Findings()
    while True:
        with suppress(Reread):
            return _read(Reader(unit, findings), node, strict_fp)


def _read(reader: "Reader", node: c_ast.FuncDef, strict_fp: bool) -> Literal:
    name = node.decl.name
    reader.statement = location = reader.unit.span(node.decl)
    with reader.at(node.decl), reader.body() as body:
        with reader.inside(Activation(name)):
            given = [reader.parameter(each) for each in _parameters(node)]
            type = reader.type(node.decl.type.type)
        if isinstance(type, StructType | ArrayType):
            raise ir.ParseError(f"{name} returns a struct, so only C can call it")
        results = (ir.Tensor("result", type, ()),) if isinstance(type, ir.DType) else ()
        pointer = reader.cursor(name, type.target, body) if isinstance(type, PointerType) else None
        reader.inline(node, given, Lvalue.of(results[0], type) if results else pointer)
    func = ir.Func(name, (), results, tuple(body), strict_fp, location=location)
    restricted = [n for n, each in enumerate(_parameters(node)) if _is_restricted(each.type)]
    return assembled(reader, func, pointer, restricted)


def _parameters(node: c_ast.FuncDef) -> list[c_ast.Decl]:
    listed = getattr(node.decl.type, "args", None)
    match listed.params if listed else []:
        case [c_ast.Typename(type=c_ast.TypeDecl(type=c_ast.IdentifierType(names=["void"])))]:
            return []
        case params if all(isinstance(each, c_ast.Decl) for each in params):
            return list(params)
    raise ir.ParseError(f"each parameter of {node.decl.name} needs a type and a name")


def _is_restricted(node: c_ast.Node) -> bool:
    return "restrict" in (node.dim_quals if isinstance(node, c_ast.ArrayDecl) else node.quals)


class Reader(Parameters):
    _inlined = 0

    def inline(
        self, node: c_ast.FuncDef, args: list[Value], result: Lvalue | Cursor | None
    ) -> None:
        items = node.body.block_items or []
        with self.inside(Activation(node.decl.name, changing_names(node.body), result=result)):
            for each, arg in zip(_parameters(node), args, strict=True):
                type = self.parameter_type(each)
                self.bind(each.name, type, self.converted(arg, type))
            returns = [x for x in descendants(node.body) if isinstance(x, c_ast.Return)]
            if returns not in ([], items[-1:]):
                self.frame.returned = self.scalar("returned", ir.BOOL)
                self.emit(ir.Store(self.frame.returned, ir.FALSE))
            if isinstance(result, Lvalue) and isinstance(result.type, ir.DType):
                self.clear(result)  # so that every path leaves it a value
            self.sequence(items)

    def call(self, node: c_ast.FuncCall) -> Value:
        if not isinstance(node.name, c_ast.ID) or node.name.name in self.frame.names:
            raise ir.ParseError("only a function's own name can be called")
        name, nodes = node.name.name, node.args.exprs if node.args else []
        if name.startswith(library.GENERIC):
            name = library.for_types(name, [self.type_of(each) for each in nodes])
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
        if name == "free" and callee is None and isinstance(nodes[0], c_ast.ID):
            self.lookup(nodes[0].name)
            return None
        args = self.values(*nodes)
        if isinstance(callee, c_ast.FuncDef):
            return self._call_defined(callee, args)
        if callee:
            return self._call_maths(name, callee, args)
        self._call_builtin(name, args)
        return None

    def _call_defined(self, node: c_ast.FuncDef, args: list[Value]) -> Value:
        name = node.decl.name
        if any(frame.name == name for frame in self.frames):
            raise ir.ParseError(f"{name} is recursive, which is not supported")
        self._inlined += 1
        with skippable():
            limits.INLINED_CALLS.check(self._inlined, "this function")
        with self.inside(Activation(name)):
            type = self.type(node.decl.type.type)
        takes_structs = any(isinstance(arg, StructValue) for arg in args)
        if takes_structs or not (isinstance(type, ir.DType) and self._is_formula(node, ())):
            result = self.variable(name, type) if type else None
            self.inline(node, args, result)
            return self.read(result)
        with self.inside(Activation(name)):
            for each, arg in zip(_parameters(node), args, strict=True):
                value = self.converted(arg, self.parameter_type(each))
                assert isinstance(value, ir.Expr | PointerValue)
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
                    | c_ast.CompoundLiteral()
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

    def _call_builtin(self, name: str, args: list[Value]) -> None:
        if name == "assert":
            self.require(truth(args[0]), "an assertion failed")
        elif name in ("exit", "abort"):
            self.require(ir.FALSE, f"the function called {name}")
        elif name != "free" and not self._on_whole_struct(name, *args):
            self._on_memory(name, address(args[0]), args[1], as_index(args[2]))

    def _on_whole_struct(self, name: str, start: Value, source: Value, size: Value) -> bool:
        """Clearing or copying one struct is an assignment, and needs no memory."""
        records = [
            self.records.get(x.tensor) for x in (start, source) if isinstance(x, PointerValue)
        ]
        struct = records[0].type if records[:1] and records[0] else None
        if struct is None or struct.size is None or as_index(size) is not size_of(struct):
            return False
        if name == "memset" and is_null_constant(source):
            self.clear(address(start).to(struct).place)
        elif records[1:] and records[1] and records[1].type is struct:
            whole = StructValue(address(source).to(struct).place)
            self.assign(address(start).to(struct).place, whole)
        else:
            return False
        return True

    def _on_memory(self, name: str, start: PointerValue, given: Value, size: ir.Expr) -> None:
        pointers = [start] if name == "memset" else [start, address(given)]
        for record in filter(None, [self.records.get(each.tensor) for each in pointers]):
            self.lay_out(record, f"given to {name} like this")
        dtype = self._unit(pointers, size)
        start, *others = (self.held(self.pointer(each, dtype), "start") for each in pointers)
        source = others[0] if others else _repeated_byte(number(given), dtype)
        if not _is_multiple(size, dtype.size):
            message = f"{name} must cover whole elements of {start.tensor.name}"
            self.require(ir.equal(size % dtype.size, 0), message)
        count = self.size(size // dtype.size)
        if name == "memmove":
            copy = PointerValue(self.allocate("moved", ArrayType(dtype, count)))
            self.fill(copy, count, source)
            source = copy
        self.fill(start, count, source)

    def _unit(self, pointers: list[PointerValue], size: ir.Expr) -> ir.DType:
        """What to copy at a time. The narrower of two types needs no alignment."""
        narrow, *_, wide = sorted(pointers * 2, key=lambda each: each.tensor.dtype.size)
        small, large, root = narrow.tensor.dtype, wide.tensor.dtype, self.root(narrow.tensor)
        known = (x.dtype for x in (root, *self.views) if self.root(x) is root)
        is_aligned = root not in self.parameters or any(x.size >= large.size for x in known)
        fits = all(_is_multiple(x, large.size) for x in (size, narrow.offset * small.size))
        if is_aligned and fits and root.rank:
            return large
        is_cast = any(each.tensor in self.views or each.tensor in self.untyped for each in pointers)
        return BYTE if is_cast and not _is_multiple(size, small.size) else small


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
