"""Expressions. Their side effects are emitted as statements, ahead of the value's use."""

from abc import ABC, abstractmethod
from dataclasses import replace

from pycparser import c_ast

from einloom import ir
from einloom.analysis.conditions import choice
from einloom.frontends.c import arithmetic
from einloom.frontends.c.arithmetic import binary, convert, truth
from einloom.frontends.c.context import STEPS, Context, Meaning, TypeName, assigns
from einloom.frontends.c.unit import holds
from einloom.frontends.c.values import (
    ArrayType,
    Cursor,
    Lvalue,
    PointerType,
    PointerValue,
    Type,
    Value,
    address,
    is_null_constant,
    number,
    size_of,
)

_UNSUPPORTED = {
    "StructRef": "structs and unions are",
    "CompoundLiteral": "compound literals are",
    "InitList": "a list of values here is",
    "GenericSelection": "_Generic is",
    "Goto": "a goto that doesn't lead to the end of its function is",
    "Case": "a case that is not directly in its switch is",
    "Default": "a default that is not directly in its switch is",
}


def unsupported(node: c_ast.Node) -> ir.ParseError:
    return ir.ParseError(f"{_UNSUPPORTED.get(type(node).__name__, 'this is')} not supported")


def _declared_first(cursor: Cursor, part: str, start: ir.Expr) -> ir.Load:
    """A part of a pointer that turns out to be needed, some way after its declaration."""
    scalar = ir.Tensor(f"{cursor.name}_{part}", start.dtype, ())[()]
    cursor.home[:0] = ir.Alloc(scalar.tensor), ir.Store(scalar, start)
    return scalar


class Expressions(Context, ABC):
    @abstractmethod
    def lookup(self, name: str) -> Meaning: ...

    @abstractmethod
    def type(self, node: c_ast.Node) -> Type: ...

    @abstractmethod
    def call(self, node: c_ast.FuncCall) -> Value: ...

    def value(self, node: c_ast.Node) -> Value:
        with self.at(node):
            value = self._read(self._evaluate(node))
        if isinstance(value, PointerValue):
            return replace(value, absent=self.absent.get(value.tensor, ir.FALSE))
        return value

    def values(self, *nodes: c_ast.Node) -> list[Value]:
        """An assignment's value is what it assigned, whatever a call beside it does afterwards."""
        found = []
        for at, node in enumerate(nodes, 1):
            value = self.value(node)
            calls = any(holds(later, c_ast.FuncCall) for later in nodes[at:])
            found.append(self.held(value, "operand") if calls and assigns(node) else value)
        return found

    def condition(self, node: c_ast.Node) -> ir.Expr:
        if isinstance(node, c_ast.Constant) and node.type == "string":  # an assertion's reason
            return ir.TRUE
        with self.at(node):
            return truth(self.value(node))

    def effect(self, node: c_ast.Node) -> None:
        """Evaluates an expression whose value is not used."""
        with self.at(node):
            match node:
                case c_ast.ExprList(exprs=parts):
                    for part in parts:
                        self.effect(part)
                case c_ast.UnaryOp(op=op) if op in STEPS:
                    self._step(self._variable(node.expr), STEPS[op])
                case c_ast.Assignment():
                    self.assign(*self._assignment(node))
                case _:
                    self.value(node)

    def assign(self, variable: Lvalue | Cursor, value: Value) -> None:
        if isinstance(variable, Lvalue):
            target = variable.element
            self.emit(ir.Store(target, convert(value, target.dtype)))
            return
        pointer = self._pointer(value, variable.target)
        if pointer.nulled is not ir.FALSE and variable.nulled is None:
            variable.nulled = _declared_first(variable, "null", ir.FALSE)
        if variable.nulled and pointer.nulled is not variable.nulled:
            pointer = self.held(pointer, "at")
            self.emit(ir.Store(variable.nulled, pointer.nulled))
        if not pointer.has_no_array:
            self._redirect(variable, pointer)

    def _pointer(self, value: Value, target: Type) -> PointerValue:
        return self.null(target) if is_null_constant(value) else address(value).to(target)

    def _redirect(self, variable: Cursor, pointer: PointerValue) -> None:
        tensors = variable.tensors
        if pointer.tensor not in tensors:
            tensors.append(pointer.tensor)
        if len(tensors) > 1 and variable.which is None:
            variable.which = _declared_first(variable, "array", ir.const(0, ir.INT32))
        if variable.which is None:
            variable.tensor = pointer.tensor
        elif variable.tensor is not pointer.tensor:
            variable.tensor = None
            self.emit(ir.Store(variable.which, ir.const(tensors.index(pointer.tensor), ir.INT32)))
        variable.has_moved |= ir.constant(pointer.offset) != 0
        self.emit(ir.Store(variable.offset, pointer.offset))

    def converted(self, value: Value, type: Type) -> Value:
        match type:
            case ir.DType():
                return convert(value, type)
            case PointerType(target):
                return self._pointer(value, target)
            case ArrayType():
                raise ir.ParseError("nothing can be converted to an array")
        return None

    def _read(self, meaning: Meaning | None) -> Value:
        match meaning:
            case Lvalue(start, ArrayType(element)):
                return PointerValue(Lvalue(start, element))
            case Lvalue():
                return meaning.element
            case Cursor(name, which=ir.Load(), tensor=None):
                raise ir.ParseError(f"{name} changes arrays in this statement, which also reads it")
            case Cursor(target=target, tensors=[], nulled=ir.Load() as nulled):
                return replace(self.null(target), nulled=nulled)
            case Cursor(name, target, offset, tensor=tensor, has_moved=has_moved):
                if tensor is None or not self.is_visible(tensor):
                    raise ir.ParseError(f"{name} points to nothing here")
                first = PointerValue(Lvalue.of(tensor, target), meaning.nulled or ir.FALSE)
                return first.at_offset(offset) if has_moved else first
            case TypeName():
                raise ir.ParseError("expected a value, not a type")
        return meaning

    def _evaluate(self, node: c_ast.Node) -> Meaning | None:
        """An object that the expression names, or else its value."""
        match node:
            case c_ast.Constant(value=text):
                return arithmetic.literal(text)
            case c_ast.ID(name=name):
                return self.lookup(name)
            case c_ast.ArrayRef(name=array, subscript=subscript):
                return address(binary("+", *self.values(array, subscript))).place
            case c_ast.UnaryOp(op="-", expr=c_ast.Constant(value="9223372036854775808")):
                return ir.const(-(1 << 63), ir.INT64)  # gcc negates it in a wider type
            case c_ast.UnaryOp(op=op, expr=operand):
                return self._unary(op, operand)
            case c_ast.BinaryOp(op="&&" | "||" as op, left=left, right=right):
                return self._logical(op == "&&", left, right)
            case c_ast.BinaryOp(op=op, left=left, right=right):
                return binary(op, *self.values(left, right))
            case c_ast.TernaryOp():
                return self._conditional(node)
            case c_ast.Cast(to_type=type, expr=operand):
                return self.converted(self.value(operand), self.type(type))
            case c_ast.Assignment():
                variable, value = self._assignment(node)
                self.assign(variable := self._pinned(variable), value)
                return self._read(variable)
            case c_ast.ExprList(exprs=[*first, last]):
                for part in first:
                    self.effect(part)
                return self.value(last)
            case c_ast.FuncCall():
                return self.call(node)
        raise unsupported(node)

    def _variable(self, node: c_ast.Node) -> Lvalue | Cursor:
        with self.at(node):
            variable = self._evaluate(node)
            if isinstance(variable, Cursor):
                return variable
            if not isinstance(variable, Lvalue) or isinstance(variable.type, ArrayType):
                raise ir.ParseError("this can't be assigned to")
            return variable

    def _pinned(self, variable: Lvalue | Cursor) -> Lvalue | Cursor:
        """The same object even after it is assigned to, as that may change its own subscripts."""
        if isinstance(variable, Cursor):
            return variable
        return self.held(PointerValue(variable), "at").place

    def _assignment(self, node: c_ast.Assignment) -> tuple[Lvalue | Cursor, Value]:
        variable, value = self._variable(node.lvalue), self.value(node.rvalue)
        if node.op != "=":
            value = binary(node.op[:-1], self._read(variable), value)
        return variable, value

    def _step(self, variable: Lvalue | Cursor, symbol: str) -> None:
        self.assign(variable, binary(symbol, self._read(variable), ir.const(1, ir.INT32)))

    def _unary(self, op: str, operand: c_ast.Node) -> Meaning | None:
        if op == "*":
            return address(self.value(operand)).place
        if op == "&":
            if not isinstance(place := self._evaluate(operand), Lvalue):
                raise ir.ParseError("only the address of a number or an array can be taken")
            return PointerValue(place)
        if op == "sizeof":
            return ir.cast(size_of(self._type_of(operand)), arithmetic.SIZE)
        if op in ("+", "-", "~", "!"):
            return arithmetic.unary(op, self.value(operand))
        if op not in STEPS:
            raise ir.ParseError(f"{op} is not supported")
        variable = self._pinned(self._variable(operand))
        before = self.held(self._read(variable), "before") if op.startswith("p") else None
        self._step(variable, STEPS[op])
        return before or self._read(variable)

    def _type_of(self, node: c_ast.Node) -> Type:
        if isinstance(node, c_ast.Typename):
            return self.type(node)
        if isinstance(node, c_ast.ExprList):
            last = self._type_of(node.exprs[-1])
            return PointerType(last.element) if isinstance(last, ArrayType) else last
        with self.body():  # it is not evaluated
            meaning = self._evaluate(node)
        if isinstance(meaning, ir.Expr):
            compares = meaning.dtype is ir.BOOL and (
                isinstance(node, c_ast.BinaryOp) or getattr(node, "op", "") == "!"
            )
            return ir.INT32 if compares else meaning.dtype
        return (
            meaning.type if isinstance(meaning, Lvalue) else PointerType(None) if meaning else None
        )

    def _logical(self, both: bool, left: c_ast.Node, right: c_ast.Node) -> ir.Expr:
        first = self.condition(left)
        with self.body() as effects:
            second = self.condition(right)
        if both:
            return self._chosen(first, (effects, second), ([], ir.FALSE))
        return self._chosen(first, ([], ir.TRUE), (effects, second))

    def _conditional(self, node: c_ast.TernaryOp) -> Value:
        condition = self.condition(node.cond)
        with self.body() as first:
            a = self.value(node.iftrue)
        with self.body() as second:
            b = self.value(node.iffalse)
        if a is None or b is None:
            self.emit(ir.IfElse(condition, tuple(first), tuple(second)))
            return None
        if isinstance(a, PointerValue) or isinstance(b, PointerValue):
            return self._chosen_pointer(condition, (first, a), (second, b))
        a, b = arithmetic.balanced(number(a), number(b))
        return self._chosen(condition, (first, a), (second, b))

    def _chosen_pointer(
        self, condition: ir.Expr, *branches: tuple[list[ir.Stmt], ir.Expr | PointerValue]
    ) -> PointerValue:
        pointers = [address(value) for _, value in branches if not is_null_constant(value)]
        real = [each for each in pointers if not each.has_no_array]
        if len({each.tensor for each in real}) > 1:
            raise ir.ParseError("?: can choose between arrays only as `p = c ? a : b`")
        model = next(iter(real + pointers), None) or self.null(None)
        offsets, nulls = [], []
        for effects, value in branches:
            pointer = self._pointer(value, model.place.type)
            offsets.append((effects, pointer.offset))
            nulls.append((list[ir.Stmt](), pointer.nulled))
        if any(flag is not ir.FALSE for _, flag in nulls):
            condition = self.held(condition, "condition")
        offset = self._chosen(condition, *offsets)
        return replace(model.at_offset(offset), nulled=self._chosen(condition, *nulls))

    def _chosen(self, condition: ir.Expr, *branches: tuple[list[ir.Stmt], ir.Expr]) -> ir.Expr:
        """One of two values, each with the statements that it needs first."""
        if not any(effects for effects, _ in branches):
            return choice(condition, *[value for _, value in branches])
        chosen = self.scalar("chosen", branches[0][1].dtype)
        then, otherwise = (
            (*effects, ir.Store(chosen, value, location=self.statement))
            for effects, value in branches
        )
        self.emit(ir.IfElse(condition, then, otherwise))
        return chosen
