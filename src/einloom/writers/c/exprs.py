"""Expressions as C. A check, or a value that is used twice, takes a statement ahead of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from einloom import analysis, ir
from einloom.lower import halves
from einloom.lower.expand import expanded
from einloom.writers.c import helpers
from einloom.writers.c.spelling import MATHS, Identifiers, indented, literal, type_name

_BOOLEAN = {"and": "&&", "mul": "&&", "min": "&&", "or": "||", "add": "||", "max": "||"}
_FLOORED = {"floordiv": "floor_div", "mod": "floor_mod"}
_NATIVE = {"div": "/", "fmod": "%", "shl": "<<", "shr": ">>"}  # once their operands are safe


class Precedence(IntEnum):
    OTHER = 0
    SUM = 1
    PRODUCT = 2
    UNARY = 3


class Text(NamedTuple):
    code: str
    binding: Precedence = Precedence.UNARY

    def at(self, binding: Precedence) -> str:
        return self.code if self.binding >= binding else f"({self.code})"


@dataclass
class FunctionScope:
    """One C function, as far as it has been written."""

    definitions: dict[str, str]  # the file's helpers and prototypes, each before its users
    names: Identifiers
    bound: dict[ir.Var | ir.Tensor, str] = field(default_factory=dict)
    scalars: set[ir.Tensor] = field(default_factory=set)  # held in a variable, not pointed to
    allocated: set[ir.Tensor] = field(default_factory=set)  # once, as the function starts
    unknown: frozenset[ir.Var] = frozenset()  # the lengths of a C caller's arrays
    failures: list[ir.Failure] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    aborts: bool = False  # on a failure, as it stands in a function that has no status to return

    def declare(self, named: ir.Var | ir.Tensor) -> str:
        self.bound[named] = self.names.fresh(named.name)
        return self.bound[named]

    def helper(self, name: str) -> str:
        self.definitions[name] = helpers.FIXED[name]
        return name

    def fail_if(self, condition: str, failure: ir.Failure) -> None:
        if failure not in self.failures:
            self.failures.append(failure)
        self.leave_if(condition, self.failures.index(failure) + 1)

    def leave_if(self, condition: str, status: int) -> None:
        way_out = "abort();" if self.aborts else f"{{ status = {status}; goto done; }}"
        self.lines.append(f"if ({condition}) {way_out}")

    @contextmanager
    def nested(self) -> Iterator[list[str]]:
        outer, self.lines = self.lines, []
        yield self.lines
        self.lines = outer


class Printer:
    """Prints the expressions of one statement."""

    def __init__(self, scope: FunctionScope, *roots: ir.Expr, native: bool = False) -> None:
        self._scope, self._native = scope, native
        operands = [operand for node in ir.subexprs(*roots) for operand in node.operands]
        self._uses = Counter([*roots, *operands])
        self._known: dict[ir.Expr, Text] = {}

    def __call__(self, expr: ir.Expr, binding: Precedence = Precedence.OTHER) -> str:
        return self._text(expr).at(binding)

    def named(self, expr: ir.Expr, wish: str = "t") -> str:
        """A variable that holds the value as it is now."""
        self._known[expr] = self._held(self._text(expr), expr.dtype, wish)
        return self._known[expr].code

    def element(self, load: ir.Load) -> str:
        name = self._scope.bound[load.tensor]
        if load.tensor in self._scope.scalars:
            return name
        return f"{name}[{self(analysis.offset(load))}]"

    def _text(self, expr: ir.Expr) -> Text:
        if expr not in self._known:
            text = self._print(expr)
            if self._uses[expr] > 1 and expr.depth > 2 and not text.code.isidentifier():
                text = self._held(text, expr.dtype, "t")
            self._known[expr] = text
        return self._known[expr]

    def _held(self, text: Text, type: ir.DType, wish: str) -> Text:
        name = self._scope.names.fresh(wish)
        self._scope.lines.append(f"{type_name(type)} {name} = {text.code};")
        return Text(name)

    def _print(self, expr: ir.Expr) -> Text:
        match expr:
            case ir.Const():
                return Text(literal(expr))
            case ir.Var():
                return Text(self._scope.bound[expr])
            case ir.Load():
                return Text(self.element(expr))
            case ir.Linear():
                return self._sum(expr)
            case ir.Product(factors):
                return Text(
                    " * ".join(self(x, Precedence.UNARY) for x in factors), Precedence.PRODUCT
                )
            case ir.Cast():
                return self._cast(expr)
            case ir.If():
                return self._choice(expr)
            case ir.Checked(value, limit, failure):
                if not limit.variables.isdisjoint(self._scope.unknown):
                    return self._text(ir.cast(value, ir.INDEX))
                index = self._held(self._text(value), ir.INDEX, "at")
                outside = f"{index.code} < 0 || {index.code} >= {self(limit, Precedence.SUM)}"
                self._scope.fail_if(outside, failure)
                return index
        assert isinstance(expr, ir.Prim), f"{expr} should have been lowered"
        return self._prim(expr)

    def _sum(self, index: ir.Linear) -> Text:
        parts = []
        for atom, weight in sorted(index.terms, key=lambda term: term[1] < 0):
            factor = "" if abs(weight) == 1 else f"{abs(weight)} * "
            parts.append(f"{'+' if weight > 0 else '-'} {factor}{self(atom, Precedence.PRODUCT)}")
        if index.offset:
            parts.append(f"{'+' if index.offset > 0 else '-'} {abs(index.offset)}")
        code = " ".join(parts)
        return Text(code.removeprefix("+ "), Precedence.SUM if parts[1:] else Precedence.PRODUCT)

    def _choice(self, choice: ir.If) -> Text:
        condition, known = self._text(choice.condition), self._known
        branches = []
        for branch in (choice.then, choice.otherwise):
            self._known = dict(known)
            with self._scope.nested() as lines:
                branches.append((lines, self._text(branch)))
        self._known = known
        if not any(lines for lines, _ in branches):
            return _selection(choice.dtype, condition, *[text for _, text in branches])
        name = self._held(Text("0"), choice.dtype, "chosen").code
        then, otherwise = (indented([*lines, f"{name} = {x.code};"]) for lines, x in branches)
        self._scope.lines += [f"if ({condition.code}) {{", *then, "} else {", *otherwise, "}"]
        return Text(name)

    def _cast(self, cast: ir.Cast) -> Text:
        if (plain := halves.converted(cast, has_float16=False)) is not cast:
            return self._text(plain)
        source, result, value = cast.value.dtype, cast.dtype, self._text(cast.value)
        if cast.bitwise:
            name = f"{source}_as_{result}"
            body = helpers.bit_copy(result)
            self._scope.definitions[name] = helpers.definition(name, result, {"a": source}, body)
            return Text(f"{name}({value.code})")
        # As in NumPy, a float that is out of range wraps around in a narrow type.
        wraps = source.is_inexact and result.is_integer and result.bits < 64
        return Text(f"({type_name(result)}){'(int64_t)' * wraps}{value.at(Precedence.UNARY)}")

    def _prim(self, prim: ir.Prim) -> Text:
        op, type, args = prim.op, prim.args[-1].dtype, list(map(self._text, prim.args))
        symbol = ir.SCALAR_OPS[op].symbol
        maths = {"abs": "fabs", "muladd": "fma"}.get(op, op) + "f" * (type is ir.FLOAT32)
        if op == "select":
            return _selection(type, *args)
        if op in ("real", "imag"):  # of a parameter
            return Text(f"{args[0].code}[{int(op == 'imag')}]")
        if (widest := f"{op}_uint64") in helpers.FIXED:
            return Text(f"({type_name(type)}){_call(self._scope.helper(widest), args).code}")
        if type is ir.BOOL and op in ("not", *_BOOLEAN):
            return _infix(_BOOLEAN[op], *args) if args[1:] else _prefix("!", *args)
        if type.is_inexact and maths in MATHS:
            return _call(maths, args)
        if type.is_inexact and op == "neg":
            return _prefix("-", *args)
        if symbol and (prim.dtype is ir.BOOL or op in ("and", "or", "xor")):
            return _infix(symbol, *args)
        if symbol and type.is_inexact and op in ("add", "sub", "mul", "div"):
            return _infix(symbol, *args)
        if op in _FLOORED and type is ir.INDEX and analysis.Bounds().at_most(1, prim.args[1]):
            return _call(self._scope.helper(_FLOORED[op]), args)
        if self._native and (op in _NATIVE or op in ("add", "sub", "mul", "min", "max")):
            return _integer_operation(op, type, *args)
        return _call(self._operation(op, type, len(args)), args)

    def _operation(self, op: str, type: ir.DType, arity: int) -> str:
        """A function that gives the operation's meaning for every operand."""
        name, definitions = f"{op}_{type}", self._scope.definitions
        if name not in definitions:
            scope = FunctionScope(definitions, Identifiers())
            operands = [ir.Var(letter, type) for letter in "ab"[:arity]]
            listed = {scope.declare(operand): type for operand in operands}
            value = expanded(ir.Prim(op, tuple(operands), type))
            code = Printer(scope, value, native=True)(value)
            body = [*scope.lines, f"return {code};"]
            definitions[name] = helpers.definition(name, type, listed, body)
        return name


def _call(function: str, args: list[Text]) -> Text:
    return Text(f"{function}({', '.join(arg.code for arg in args)})")


def _prefix(symbol: str, operand: Text) -> Text:
    code = operand.at(Precedence.UNARY)
    return Text(f"{symbol}({code})" if code.startswith(symbol) else symbol + code)


def _infix(symbol: str, a: Text, b: Text) -> Text:
    if symbol in ("+", "-", "*", "/"):
        own = Precedence.SUM if symbol in "+-" else Precedence.PRODUCT
        return Text(f"{a.at(own)} {symbol} {b.at(Precedence(own + 1))}", own)
    needed = Precedence.SUM if symbol in ("<", "<=", "==", "!=") else Precedence.UNARY
    return Text(f"{a.at(needed)} {symbol} {b.at(needed)}", Precedence.OTHER)


def _selection(type: ir.DType, condition: Text, then: Text, otherwise: Text) -> Text:
    test, first = condition.at(Precedence.UNARY), then.at(Precedence.SUM)
    code = f"{test} ? {first} : {otherwise.at(Precedence.SUM)}"
    literals = all(not text.code.lstrip("-")[:1].islower() for text in (then, otherwise))
    if type.bits == 64 and literals:  # which would be narrower
        return Text(f"({type_name(type)})({code})")
    return Text(code, Precedence.OTHER)


def _integer_operation(op: str, type: ir.DType, a: Text, b: Text) -> Text:
    """What may overflow is done unsigned, where C lets it wrap around."""
    if op in ("min", "max"):
        return _selection(type, _infix("<", a, b), *((a, b) if op == "min" else (b, a)))
    symbol = _NATIVE.get(op) or str(ir.SCALAR_OPS[op].symbol)
    if op in ("add", "sub", "mul", "shl"):
        a = Text(f"(uint{max(type.bits, 32)}_t){a.at(Precedence.UNARY)}")
    return Text(f"({type_name(type)})({_infix(symbol, a, b).code})")
