"""Puts the helpers of `runtime` in place of operators, and around calls and changes to objects.

A value is either used, as an operand is, or only passed on, as by `=` and `return`. What is used
goes through `used`, which makes a plain value of one that may be None or that stands for a list.
"""

import ast
from collections.abc import Callable, Container, Sequence
from typing import Any

from einloom.frontends.numpy.control.syntax import binds, constant, helper, later, name, target
from einloom.frontends.numpy.source import Function

_FETCHING: tuple[type[ast.expr], ...] = (ast.Name, ast.Call, ast.Attribute, ast.Subscript)
_FETCHING += (ast.NamedExpr, ast.IfExp, ast.BoolOp, ast.BinOp, ast.ListComp)
_DISPLAYS = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NUMBERING = ("range", "reversed", "enumerate", "zip", "product", "ndindex", "ndenumerate")
_CONSUMING = ("sum", "prod", "min", "max", "any", "all", "list", "tuple")

_Comprehension = ast.ListComp | ast.GeneratorExp


class ExpressionRewriter(ast.NodeTransformer):
    def __init__(self, receiver: str | None, rewrite_body: Callable[[Function], None]) -> None:
        self._receiver = receiver  # of a method, for `super()`
        self._rewrite_body = rewrite_body
        self.cells: Container[str] = ()  # the variables that a lambda can set, through its closure

    def visit(self, node: ast.AST) -> Any:
        """A statement, or a value that is used."""
        if isinstance(node, _FETCHING) and _is_loaded(node):
            return ast.copy_location(helper("used", self._rewritten(node)), node)
        return self._rewritten(node)

    def passed(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Name):
            return ast.copy_location(helper("assigned", node), node)
        new: ast.expr = self._rewritten(node)
        return new

    def test(self, node: ast.expr) -> ast.expr:
        """Only its truth matters, so its operands need no common type."""
        if isinstance(node, ast.BoolOp) and not binds(*node.values[1:], cells=self.cells):
            return _connected(node, [helper("boolean", self.test(each)) for each in node.values])
        return self.passed(node)

    def sequence(self, node: ast.expr) -> ast.expr:
        """What a `for` goes through. A `range` there, and the like, needn't know its length."""
        if isinstance(node, ast.Call) and _called(node) in _NUMBERING:
            call = helper("sequence", self.visit(node.func), *map(self.sequence, node.args))
            call.keywords = [self.visit(keyword) for keyword in node.keywords]
            return ast.copy_location(call, node)
        new: ast.expr = self.visit(node)
        return new

    def _rewritten(self, node: ast.AST) -> Any:
        new = super().visit(node)
        if isinstance(node, _DISPLAYS) and _is_loaded(node):
            new = helper("created", new)
        return ast.copy_location(new, node) if hasattr(node, "lineno") else new

    def visit_FunctionDef(self, node: Function) -> ast.AST:
        self.generic_visit(node.args)
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = [self.visit(each) for each in node.decorator_list]
        self._rewrite_body(node)
        return node

    visit_Lambda = visit_FunctionDef

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return ast.Expr(self.passed(node.value))

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        is_unpacked = any(isinstance(each, ast.Tuple | ast.List) for each in node.targets)
        value = self.visit(node.value) if is_unpacked else self.passed(node.value)
        return ast.Assign([self.visit(each) for each in node.targets], value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return (
            self.visit_Assign(ast.Assign([node.target], node.value)) if node.value else ast.Pass()
        )

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        if node.target.id in self.cells:
            return helper("assign", later(name(node.target.id)), self.passed(node.value))
        return ast.NamedExpr(node.target, self.passed(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        """The target's owner and key are evaluated once, and before the value."""
        place, owner, key = node.target, name("<owner>"), name("<key>")
        steps: list[ast.stmt] = []
        if isinstance(place, ast.Name):
            old: ast.expr = name(place.id)
        elif isinstance(place, ast.Attribute):
            steps = [ast.Assign([target(owner.id)], self.visit(place.value))]
            old, place.value = ast.Attribute(owner, place.attr, ast.Load()), owner
        else:
            parts = ((owner, place.value), (key, place.slice))
            steps = [ast.Assign([target(each.id)], self.visit(value)) for each, value in parts]
            old, place.value, place.slice = ast.Subscript(owner, key, ast.Load()), owner, key
        new = helper("update", _symbol(node.op), self.visit(old), self.visit(node.value))
        return ast.If(constant(True), [*steps, ast.Assign([self.visit(place)], new)], [])

    def visit_Tuple(self, node: ast.Tuple | ast.List) -> ast.AST:
        if not _is_loaded(node):
            return self.generic_visit(node)
        node.elts = [self.passed(each) for each in node.elts]
        return node

    visit_List = visit_Tuple

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        pairs = zip(node.keys, node.values, strict=True)
        values = [self.passed(value) if key else self.visit(value) for key, value in pairs]
        return ast.Dict([key and self.visit(key) for key in node.keys], values)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not _is_loaded(node):
            node.value = helper("changing", node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        owner, key = self.visit(node.value), self._key(node.slice)
        if _is_loaded(node):
            return helper("item", owner, key)
        return ast.Subscript(helper("changing_items", owner), key, node.ctx)

    def _key(self, node: ast.expr) -> Any:
        return self.generic_visit(node) if isinstance(node, ast.Tuple) else self.visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("super"), []) if self._receiver:
                node.args = [name("__class__"), name(self._receiver)]
        args = [
            self._clauses(each, each.generators)
            if _consumes(node) and isinstance(each, ast.GeneratorExp) and _is_eager(each)
            else self.passed(each)
            for each in node.args
        ]
        call = helper("call", self.visit(node.func), *args)
        call.keywords = [ast.keyword(each.arg, self.passed(each.value)) for each in node.keywords]
        return call

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        return helper("operate", _symbol(node.op), self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return helper("negated", self.test(node.operand))
        return helper("operate", _symbol(node.op), self.visit(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if binds(*node.values[1:], cells=self.cells):
            return self.generic_visit(node)
        return _connected(node, [self.passed(each) for each in node.values])

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if binds(node.body, node.orelse, cells=self.cells):
            return self.generic_visit(node)
        sides = (later(self.passed(side)) for side in (node.body, node.orelse))
        return helper("conditional", self.test(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if binds(*node.comparators[1:], cells=self.cells):
            return self.generic_visit(node)
        first, second, *others = map(self.passed, (node.left, *node.comparators))
        pairs = zip(node.ops[1:], others, strict=True)
        links = [part for op, right in pairs for part in (_symbol(op), later(right))]
        return helper("compare", first, _symbol(node.ops[0]), second, *links)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = helper("unrolled", node.iter)
        return node

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not _is_eager(node):
            return self.generic_visit(node)
        return helper("listed", self._clauses(node, node.generators))

    def _clauses(self, node: _Comprehension, clauses: Sequence[ast.comprehension]) -> ast.expr:
        """A `Comprehension`, which a `for` statement can go through without unrolling it."""
        if not clauses:
            return self.passed(node.elt)
        clause, *inner = clauses
        rest = self._clauses(node, inner)
        for test in reversed(clause.ifs):
            rest = helper("Filtered", self.test(test), later(rest))
        item = name("<item>") if isinstance(clause.target, ast.Name) else self.visit(name("<item>"))
        alone = ast.comprehension(clause.target, ast.Tuple([item], ast.Load()), [], 0)
        step = later(ast.Subscript(ast.ListComp(rest, [alone]), constant(0), ast.Load()), "<item>")
        return ast.copy_location(helper("Comprehension", self.sequence(clause.iter), step), node)


def _is_loaded(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", ast.Load()), ast.Load)


def _symbol(op: ast.AST) -> ast.expr:
    return constant(type(op).__name__)


def _connected(node: ast.BoolOp, values: Sequence[ast.expr]) -> ast.expr:
    *earlier, result = values
    for value in reversed(earlier):
        result = helper("both" if isinstance(node.op, ast.And) else "either", value, later(result))
    return ast.copy_location(result, node)


def _called(call: ast.Call) -> str:
    """Only a hint: the helpers see for themselves which function it is."""
    return getattr(call.func, "id", "") or getattr(call.func, "attr", "")


def _consumes(call: ast.Call) -> bool:
    return _called(call) in _CONSUMING


def _is_eager(node: _Comprehension) -> bool:
    """Whether nothing in it can see its variables after their step, or set the function's."""
    inner = {*ast.walk(node)} - {node}
    for call in [each for each in inner if isinstance(each, ast.Call) and _consumes(each)]:
        inner -= {*call.args, *[keyword.value for keyword in call.keywords]}
    return not (binds(node) or any(isinstance(x, ast.Lambda | ast.GeneratorExp) for x in inner))
