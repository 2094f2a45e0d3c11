"""Expressions. Their side effects are emitted as statements, ahead of the value's use."""

from abc import ABC, abstractmethod
from dataclasses import replace

from pycparser import c_ast

from einloom import ir
from einloom.analysis.conditions import choice
from einloom.frontends.c import arithmetic
from einloom.frontends.c.arithmetic import binary, truth
from einloom.frontends.c.context import Meaning, assigns
from einloom.frontends.c.members import Members
from einloom.frontends.c.unit import STEPS, holds
from einloom.frontends.c.values import (
    ArrayType,
    Cursor,
    Lvalue,
    PointerType,
    PointerValue,
    StructValue,
    Type,
    Value,
    address,
    is_null_constant,
    number,
    size_of,
)

_UNSUPPORTED = {
    "InitList": "a list of values here is",
    "GenericSelection": "_Generic is",
    "Goto": "a goto that leads backward or into a block is",
    "Case": "a case that is not directly in its switch is",
    "Default": "a default that is not directly in its switch is",
}


def unsupported(node: c_ast.Node) -> ir.ParseError:
    return ir.ParseError(f"{_UNSUPPORTED.get(type(node).__name__, 'this is')} not supported")


class Expressions(Members, ABC):
    @abstractmethod
    def lookup(self, name: str) -> Meaning: ...

    @abstractmethod
    def type(self, node: c_ast.Node) -> Type: ...

    @abstractmethod
    def call(self, node: c_ast.FuncCall) -> Value: ...

    @abstractmethod
    def string(self, text: str) -> Lvalue: ...

    @abstractmethod
    def compound_literal(self, node: c_ast.CompoundLiteral) -> Lvalue | Cursor: ...

    def value(self, node: c_ast.Node) -> Value:
        with self.at(node):
            value = self.read(self._evaluate(node))
            if not isinstance(value, PointerValue):
                return value
            if (root := self.root(value.tensor)) in self.jumped:
                raise ir.ParseError(f"a goto may have passed the allocation of {root.name}")
        return replace(value, absent=self.absent.get(root, ir.FALSE))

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

    def _evaluate(self, node: c_ast.Node, *, to_change: bool = False) -> Meaning | Value:
        """An object that the expression names, or else its value."""
        match node:
            case c_ast.Constant(type="string", value=text):
                return self.string(text)
            case c_ast.ID(name="__func__"):
                return self.string(f'"{self.frame.name}"')
            case c_ast.StructRef(name=owner, type=arrow, field=c_ast.ID(name=name)):
                return self.member(self._owner(owner, arrow), name, to_change=to_change)
            case c_ast.CompoundLiteral():
                return self.compound_literal(node)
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
                return self.read(variable)
            case c_ast.ExprList(exprs=[*first, last]):
                for part in first:
                    self.effect(part)
                return self.value(last)
            case c_ast.FuncCall():
                return self.call(node)
        raise unsupported(node)

    def _owner(self, node: c_ast.Node, arrow: str) -> Lvalue:
        """The struct on the left of a `.` or a `->`."""
        match self.value(node), arrow:
            case (PointerValue(place), "->") | (StructValue(place), "."):
                return place
        raise ir.ParseError(f"expected {'a pointer to ' * (arrow == '->')}a struct before {arrow}")

    def _variable(self, node: c_ast.Node) -> Lvalue | Cursor:
        with self.at(node):
            variable = self._evaluate(node, to_change=True)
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
            value = binary(node.op[:-1], self.read(variable), value)
        return variable, value

    def _step(self, variable: Lvalue | Cursor, symbol: str) -> None:
        self.assign(variable, binary(symbol, self.read(variable), ir.const(1, ir.INT32)))

    def _unary(self, op: str, operand: c_ast.Node) -> Meaning | Value:
        if op == "*":
            return address(self.value(operand)).place
        if op == "&":
            if not isinstance(place := self._evaluate(operand, to_change=True), Lvalue):
                raise ir.ParseError(
                    "only the address of a number, an array or a struct can be taken"
                )
            return PointerValue(place)
        if op == "sizeof":
            return ir.cast(size_of(self.type_of(operand)), arithmetic.SIZE)
        if op in ("+", "-", "~", "!"):
            return arithmetic.unary(op, self.value(operand))
        if op not in STEPS:
            raise ir.ParseError(f"{op} is not supported")
        variable = self._pinned(self._variable(operand))
        before = self.held(self.read(variable), "before") if op.startswith("p") else None
        self._step(variable, STEPS[op])
        return before or self.read(variable)

    def type_of(self, node: c_ast.Node) -> Type:
        if isinstance(node, c_ast.Typename):
            return self.type(node)
        if isinstance(node, c_ast.ExprList):
            last = self.type_of(node.exprs[-1])
            return PointerType(last.element) if isinstance(last, ArrayType) else last
        outer, self.wants_type = self.wants_type, True
        with self.body():  # it is not evaluated
            meaning = self._evaluate(node)
        self.wants_type = outer
        if isinstance(meaning, ir.Expr):
            compares = meaning.dtype is ir.BOOL and (
                isinstance(node, c_ast.BinaryOp) or getattr(node, "op", "") == "!"
            )
            return ir.INT32 if compares else meaning.dtype
        place = meaning.place if isinstance(meaning, StructValue) else meaning
        return place.type if isinstance(place, Lvalue) else PointerType(None) if place else None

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
        if isinstance(a, StructValue):
            chosen = self.variable("chosen", a.place.type)
            for effects, value in ((first, a), (second, b)):
                with self.body(effects):
                    self.assign(chosen, value)
            self.emit(ir.IfElse(condition, tuple(first), tuple(second)))
            return self.read(chosen)
        a, b = arithmetic.balanced(number(a), number(b))
        return self._chosen(condition, (first, a), (second, b))

    def _chosen_pointer(
        self, condition: ir.Expr, *branches: tuple[list[ir.Stmt], Value]
    ) -> PointerValue:
        pointers = [address(value) for _, value in branches if not is_null_constant(value)]
        real = [each for each in pointers if not each.has_no_array]
        if len({each.tensor for each in real}) > 1:
            raise ir.ParseError("?: can choose between arrays only as `p = c ? a : b`")
        model = next(iter(real + pointers), None) or self.null(None)
        offsets, nulls = [], []
        for effects, value in branches:
            pointer = self.pointer(value, model.place.type)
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
