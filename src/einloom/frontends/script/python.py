"""The value of a Python expression in a script, worked out from its syntax tree."""

from __future__ import annotations

import ast
import inspect
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from einloom import ir
from einloom.frontends.newer_pythons import read_global
from einloom.frontends.script import arithmetic
from einloom.frontends.script.arithmetic import Scalar
from einloom.frontends.script.buffers import Buffer
from einloom.frontends.script.words import Directive, T, python_range
from einloom.ir.errors import Oversized
from einloom.ir.records import record

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: lambda x: x,
    ast.Invert: operator.invert,
    ast.Not: lambda x: T.Not(x) if isinstance(x, Scalar) else not x,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
}
_LARGEST_GROWTH = 1 << 16  # in bits or items, so that a constant can't fill the memory


def _either(plain: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: (symbolic if any(isinstance(a, Scalar) for a in args) else plain)(*args)


_BUILTINS: dict[str, object] = {
    "range": python_range,
    "min": _either(min, T.min),
    "max": _either(max, T.max),
    "int": _either(int, T.int64),
    "float": _either(float, T.float32),
    **{each.__name__: each for each in (abs, bool, len, list, tuple)},
}


@record
class ScriptSource:
    """Where a syntax tree came from: line `n` of the tree is `lines[n - 1]`."""

    file: str
    lines: Sequence[str]
    first_line: int = 1
    # Text from a file is never executed, so it may reach nothing but the script's own words.
    sealed: bool = True

    def at(self, node: ast.AST) -> ir.Location:
        line, offset = getattr(node, "lineno", 1), getattr(node, "col_offset", 0)
        text = self.lines[line - 1]
        column = len(text.encode()[:offset].decode(errors="ignore")) + 1
        return ir.Location(self.file, self.first_line + line - 1, column, text)

    def error(self, message: str, node: ast.AST) -> ir.ParseError:
        return ir.ParseError(message, self.at(node))

    @contextmanager
    def blaming(self, node: ast.AST) -> Iterator[None]:
        """Points whatever goes wrong, and has no position yet, at `node`."""
        try:
            yield
        except ir.Error as error:
            if error.location:
                raise
            kind = Oversized if isinstance(error, ir.LimitError) else ir.ParseError
            raise kind(error.message, self.at(node)) from None
        except (TypeError, ValueError, ArithmeticError, LookupError, AttributeError) as error:
            raise self.error(str(error), node) from error


@record
class Namespace:
    source: ScriptSource
    names: ChainMap[str, Any]
    # Turns a call of a C function into a statement before this one, and gives its result.
    call_out: Callable[[Directive], Any] | None = None

    def child(self, **names: Any) -> Namespace:
        return replace(self, names=self.names.new_child(names))

    def value(self, node: ast.expr) -> Any:
        with self.source.blaming(node):
            return self._value(node)

    def _value(self, node: ast.expr) -> Any:
        value = self.value
        match node:
            case ast.Constant():
                return node.value
            case ast.Name(name):
                return self._lookup(name)
            case ast.Attribute(owner, name):
                return self._attribute(value(owner), name, ast.unparse(owner))
            case ast.Subscript(owner, key):
                container = value(owner)
                return container[value(key)]
            case ast.Slice(lower, upper, step):
                return slice(*[part and value(part) for part in (lower, upper, step)])
            case ast.Tuple(items):
                return tuple(self._spread(items))
            case ast.List(items):
                return self._spread(items)
            case ast.Dict(keys, items) if None not in keys:
                return {value(k): value(item) for k, item in zip(keys, items, strict=True) if k}
            case ast.JoinedStr(parts):
                return "".join(str(value(part)) for part in parts)
            case ast.FormattedValue(part, -1, None):
                return value(part)
            case ast.Call():
                return self._call(node)
            case ast.UnaryOp(op, operand):
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return operate(op, value(left), value(right))
            case ast.Compare(first, ops, others) if all(type(op) in _OPERATORS for op in ops):
                sides = [value(first), *map(value, others)]
                return _connected("and", list(map(operate, ops, sides, sides[1:])))
            case ast.BoolOp(op, (first, *others)):
                operands = [value(first), *map(self._lazily().value, others)]
                return _connected("and" if isinstance(op, ast.And) else "or", operands)
            case ast.IfExp(test, then, otherwise):
                if not isinstance(holds := value(test), Scalar):
                    return value(then if holds else otherwise)
                return T.if_then_else(holds, *map(self._lazily().value, (then, otherwise)))
            case ast.Lambda(parameters, body):
                return self._function(parameters, body)
        raise ir.ParseError("a script can't hold this kind of expression")

    def _lazily(self) -> Namespace:
        return replace(self, call_out=None)

    def _lookup(self, name: str) -> Any:
        if name not in self.names and name not in _BUILTINS:
            raise ir.ParseError(f"{name} is not defined here")
        return read_global(self.names, name) if name in self.names else _BUILTINS[name]

    def _attribute(self, owner: Any, name: str, spelling: str) -> Any:
        if not self.source.sealed:
            known = dir(owner)
        elif isinstance(owner, Buffer | Scalar | type(T)):
            known = [each for each in dir(owner) if each not in ("tensor", "expr")]
        else:
            known = []
        known = [each for each in known if not each.startswith("_")]
        if name not in known and (self.source.sealed or not hasattr(owner, name)):
            close = "".join(f"; try {spelling}.{x}" for x in get_close_matches(name, known, 1))
            raise ir.ParseError(f"a script has no {spelling}.{name}{close}")
        return getattr(owner, name)

    def _spread(self, items: Sequence[ast.expr]) -> list[Any]:
        parts = [
            self.value(item.value) if isinstance(item, ast.Starred) else [self.value(item)]
            for item in items
        ]
        return [each for part in parts for each in part]

    def _call(self, node: ast.Call) -> Any:
        function = self.value(node.func)
        if function is T.if_then_else:
            arguments = self._spread(node.args[:1]) + self._lazily()._spread(node.args[1:])
        else:
            arguments = self._spread(node.args)
        options: dict[str, Any] = {}
        for keyword in node.keywords:
            given = self.value(keyword.value)
            options |= {keyword.arg: given} if keyword.arg else given
        try:
            result = function(*arguments, **options)
        except TypeError as error:
            if isinstance(error, ir.Error):
                raise
            reason = str(error).rpartition("() ")[2]
            raise ir.ParseError(f"{ast.unparse(node.func)}: {reason}") from error
        if not (isinstance(result, Directive) and result.word == "call_extern"):
            return result
        if self.call_out is None:
            raise ir.ParseError("a C function can't be called here; give its result a name first")
        return self.call_out(result)

    def _function(self, parameters: ast.arguments, body: ast.expr) -> Callable[..., Any]:
        signature = self.signature(parameters)

        def function(*args: Any) -> Any:
            return self._lazily().child(**signature.bind(*args).arguments).value(body)

        vars(function)["__signature__"] = signature
        return function

    def signature(self, parameters: ast.arguments) -> inspect.Signature:
        """That of a lambda, a macro or a function, with its defaults worked out."""
        if parameters.vararg or parameters.kwarg or parameters.kwonlyargs:
            raise ir.ParseError("a function in a script takes plain parameters only")
        names = [each.arg for each in parameters.posonlyargs + parameters.args]
        defaults = [inspect.Parameter.empty] * len(names) + self._spread(parameters.defaults)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        pairs = zip(names, defaults[len(parameters.defaults) :], strict=True)
        return inspect.Signature([inspect.Parameter(n, kind, default=d) for n, d in pairs])


def operate(op: ast.AST, a: Any, b: Any) -> Any:
    counts = [each for each in (a, b) if isinstance(each, int)]
    growth = 0
    if isinstance(op, ast.Pow | ast.LShift) and len(counts) == 2:
        growth = b * a.bit_length()
    elif isinstance(op, ast.Mult) and counts:
        growth = sum(len(x) * counts[0] for x in (a, b) if isinstance(x, str | list | tuple))
    if growth > _LARGEST_GROWTH:
        raise ir.ParseError("this constant is too large")
    return _OPERATORS[type(op)](a, b)


def _connected(op: str, operands: list[Any]) -> Any:
    if any(isinstance(operand, Scalar) for operand in operands):
        return arithmetic.connected(op, *operands)
    return next((each for each in operands if bool(each) == (op == "or")), operands[-1])
