"""Rewrites a function so that it hands its statements to `statements.run`, each as a closure.

def f(x):                   def f(x):
    while x.sum() < 9:          def test(): return truth(operate("Lt", call(x.sum), 9))
        x = x * 2               def step(): nonlocal x; x = operate("Mult", x, 2)
    return x                    def result(): return x
                                return run(..., [While(test, [Simple(step)], []), Return(result)])
"""

import ast
import copy
from collections.abc import Sequence
from functools import lru_cache, partial
from types import CodeType
from weakref import WeakSet

from einloom.frontends.numpy.control.expression_rewriting import ExpressionRewriter
from einloom.frontends.numpy.control.syntax import (
    RUNTIME,
    bound_names,
    constant,
    helper,
    later,
    name,
    own_nodes,
    parameter_names,
    parameters,
    target,
)
from einloom.frontends.numpy.source import Function, compiled, definition_of, nested_codes

__all__ = ["RUNTIME", "is_rewritten", "rewritten"]

_MOST_NESTED = 40  # statements after a jump that are moved, as each level takes Python's stack
_REFUSED: dict[type, str] = {
    ast.Try: "a try statement",
    ast.TryStar: "a try statement",
    ast.Match: "a match statement",
    ast.ClassDef: "a class definition",
    ast.AsyncFunctionDef: "an async function",
    ast.With: "this with statement",
}

_rewritten: WeakSet[CodeType] = WeakSet()


def is_rewritten(code: CodeType) -> bool:
    return code in _rewritten


def rewritten(code: CodeType) -> CodeType:
    """With the same parameters and free variables. It is the code itself if there is no source."""
    return _rewrite(code, code.co_filename)


@lru_cache(maxsize=1024)
def _rewrite(code: CodeType, _: str) -> CodeType:
    if is_rewritten(code) or (definition := definition_of(code)) is None:
        return code
    node = copy.deepcopy(definition.node)
    _rewrite_body(node, "__class__" in code.co_freevars)
    for each in ast.walk(ast.fix_missing_locations(node)):
        match each:
            case ast.Attribute(ast.Name(owner)) if owner == RUNTIME:
                # Python takes the line of a call from the end of its attribute.
                each.end_lineno, each.end_col_offset = each.lineno, each.col_offset
    new = compiled(definition._replace(node=node), code, code.co_freevars)
    if new.co_freevars != code.co_freevars:
        return code
    _rewritten.update(nested_codes(new))
    return new


def _rewrite_body(node: Function, knows_class: bool) -> None:
    first = [*node.args.posonlyargs, *node.args.args][:1]
    receiver = first[0].arg if first and knows_class else None
    expressions = ExpressionRewriter(receiver, partial(_rewrite_body, knows_class=knows_class))
    if isinstance(node, ast.Lambda):
        node.body = expressions.passed(node.body)
    elif not any(isinstance(each, ast.Yield | ast.YieldFrom) for each in own_nodes(*node.body)):
        node.body = _Statements(node, expressions).body()
    elif any(isinstance(each, (*_REFUSED, ast.Nonlocal)) for each in own_nodes(*node.body)):
        node.body.insert(0, _refusal("this generator"))
    else:
        node.body = [expressions.visit(stmt) for stmt in node.body]


def _refusal(what: str) -> ast.stmt:
    return ast.Expr(helper("refuse", constant(what)))


class _Statements:
    def __init__(self, function: ast.FunctionDef, expressions: ExpressionRewriter) -> None:
        self._function, self._expressions = function, expressions
        self._closures: list[ast.stmt] = []
        own = own_nodes(*function.body)
        self._declarations = [s for s in own if isinstance(s, ast.Global | ast.Nonlocal)]
        self._globals = {n for s in self._declarations if type(s) is ast.Global for n in s.names}

    def body(self) -> list[ast.stmt]:
        function, declared = self._function, {n for s in self._declarations for n in s.names}
        local = [each for each in bound_names(*function.body) if each not in declared]
        self._expressions.cells = local
        variables = [name(each) for each in dict.fromkeys(local + parameter_names(function))]
        block = self._block([*function.body, ast.copy_location(ast.Return(None), function)])
        never = ast.If(constant(False), [ast.Assign([*map(target, local)], constant(None))], [])
        result = ast.Return(helper("run", later(ast.List([*variables], ast.Load())), block))
        return [*self._declarations, *[never] * bool(local), *self._closures, result]

    def _closure(self, stmt: ast.stmt, source: ast.stmt | ast.expr, *names: str) -> ast.expr:
        label, bound = f"<line {source.lineno}, {len(self._closures)}>", bound_names(stmt)
        body: list[ast.stmt] = [*[ast.Nonlocal(bound)] * bool(bound), stmt]
        if self._globals.intersection(bound):
            body = [_refusal("a change to a global variable")]
        closure = ast.FunctionDef(label, parameters(*names), body, [], None)
        self._closures.append(ast.copy_location(closure, source))
        return helper("Thunk", name(label))

    def _value(self, value: ast.expr, source: ast.stmt) -> ast.expr:
        return self._closure(ast.Return(value), source)

    def _block(self, stmts: Sequence[ast.stmt]) -> ast.expr:
        items: list[ast.expr] = []
        for place, stmt in enumerate(stmts):
            if isinstance(stmt, ast.If) and 0 < len(rest := stmts[place + 1 :]) < _MOST_NESTED:
                # What follows a jump goes in the other branch, so the two paths needn't meet.
                for jumping, other in ((stmt.body, stmt.orelse), (stmt.orelse, stmt.body)):
                    if _jumps(jumping) and not isinstance(jumping[-1], ast.Raise):
                        other += rest
                        return ast.List([*items, self._statement(stmt)], ast.Load())
            if not isinstance(stmt, ast.Pass | ast.Global | ast.Nonlocal):
                items.append(self._statement(stmt))
        return ast.List(items, ast.Load())

    def _statement(self, stmt: ast.stmt) -> ast.expr:
        expressions, block = self._expressions, self._block
        match stmt:
            case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                condition = self._value(helper("truth", expressions.test(test)), stmt)
                return helper(type(stmt).__name__, condition, block(body), block(orelse))
            case ast.Assert():
                return self._statement(_as_branch(stmt))
            case ast.For(variable, items, body, orelse):
                binding = expressions.visit(ast.Assign([variable], name("<item>")))
                header = self._value(expressions.sequence(items), stmt)
                loop = helper("For", header, block(body), block(orelse))
                loop.keywords = [ast.keyword("target", self._closure(binding, variable, "<item>"))]
                return loop
            case ast.With([ast.withitem(manager, None)], body):
                return helper("With", self._value(expressions.visit(manager), stmt), block(body))
            case ast.Return(value):
                result = expressions.passed(value or constant(None))
                return helper("Return", self._value(result, stmt))
            case ast.Break() | ast.Continue():
                return helper(type(stmt).__name__)
            case ast.Raise():
                return helper("Raise", self._closure(expressions.visit(stmt), stmt))
        what = _REFUSED.get(type(stmt))
        simple = ast.copy_location(_refusal(what) if what else expressions.visit(stmt), stmt)
        return helper("Simple", self._closure(simple, stmt))


def _as_branch(stmt: ast.Assert) -> ast.stmt:
    error = ast.Call(name("AssertionError"), [stmt.msg] if stmt.msg else [], [])
    failing = ast.If(ast.UnaryOp(ast.Not(), stmt.test), [ast.Raise(error)], [])
    checked = ast.If(name("__debug__"), [failing], [])
    for node in (error, error.func, failing, failing.test, *failing.body, checked, checked.test):
        ast.copy_location(node, stmt)
    return checked


def _jumps(body: Sequence[ast.stmt]) -> bool:
    match body:
        case [*_, ast.If(_, then, otherwise)]:
            return _jumps(then) and _jumps(otherwise)
    return bool(body) and isinstance(body[-1], ast.Break | ast.Continue | ast.Return | ast.Raise)
