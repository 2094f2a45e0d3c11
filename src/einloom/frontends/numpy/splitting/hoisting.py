"""Takes a statement's expressions apart into assignments, in Python's order of evaluation."""

import ast
from collections.abc import Callable, Sequence
from itertools import count

from einloom.frontends.numpy.splitting.syntax import changed, load, own_nodes, with_children
from einloom.frontends.numpy.splitting.variables import reads

TEMPORARY = "_einloom_t"

_OPERANDS: dict[type, tuple[str, ...]] = {
    ast.BinOp: ("left", "right"),
    ast.UnaryOp: ("operand",),
    ast.Attribute: ("value",),
    ast.Subscript: ("value", "slice"),
    ast.Yield: ("value",),
    ast.Tuple: ("elts",),
    ast.List: ("elts",),
    ast.Slice: ("lower", "upper", "step"),
}
_HEADERS: dict[type, str] = {ast.Expr: "value", ast.If: "test", ast.For: "iter"}
_SPLIT = (*_HEADERS, ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Return)


class Hoister:
    """`is_steady` tells whether a name, or a dotted one, is the same whatever a call does."""

    def __init__(self, is_steady: Callable[[ast.expr], bool]) -> None:
        self._is_steady, self._numbers = is_steady, count()
        self._hoisted: list[ast.stmt] = []
        self._calls_left = 0

    def split(self, statement: ast.stmt) -> list[ast.stmt]:
        """Assignments to temporaries, each used once, and then what is left of the statement."""
        field = _HEADERS.get(type(statement), "value")
        value = getattr(statement, field) if type(statement) in _SPLIT else None
        if not isinstance(value, ast.expr) or not self._may_split(statement, value):
            return [statement]
        self._hoisted = []
        self._calls_left = sum(isinstance(node, ast.Call) for node in ast.walk(value))
        targets = getattr(statement, "targets", ())
        is_plain = type(statement) in _HEADERS or [*map(type, targets)] == [ast.Name]
        if isinstance(statement, ast.For) and isinstance(getattr(value, "func", 0), ast.Attribute):
            is_plain = False  # a loop over random numbers can compile without their draw
        rest = self._operation(value) if is_plain else self._operand(value)
        return [*self._hoisted, changed(statement, **{field: rest})]

    def _may_split(self, statement: ast.stmt, value: ast.expr) -> bool:
        if any(isinstance(node, ast.NamedExpr) for node in own_nodes(value)):
            return False
        if not isinstance(statement, ast.AugAssign) or self._is_steady(statement.target):
            return True
        # The target is read first, and a function of the user's might change it.
        calls = [node for node in ast.walk(value) if isinstance(node, ast.Call)]
        return all(isinstance(c.func, ast.Attribute) and self._is_steady(c.func) for c in calls)

    def _operand(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Constant | ast.Lambda) or self._is_steady(node):
            return node
        if isinstance(node, ast.Name) and not self._calls_left:
            return node
        if isinstance(node, ast.UnaryOp) and isinstance(node.operand, ast.Constant):
            return node
        value = self._operation(node)
        if isinstance(node, ast.Tuple | ast.List | ast.Slice) and value is not node:
            return value
        name = f"{TEMPORARY}{next(self._numbers)}"
        target = ast.copy_location(ast.Name(name, ast.Store()), node)
        self._hoisted.append(ast.copy_location(ast.Assign([target], value), node))
        return load(name, node)

    def _operation(self, node: ast.expr) -> ast.expr:
        """With its operands hoisted, if it always evaluates them all, and only then uses them."""
        if any(isinstance(child, ast.Starred) for child in ast.iter_child_nodes(node)):
            return node
        if isinstance(node, ast.Call) and all(keyword.arg for keyword in node.keywords):
            return self._call(node)
        fields = _OPERANDS.get(type(node))
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            fields = ("left", "comparators")
        if fields is None:
            return node
        return changed(node, **{name: self._field(getattr(node, name)) for name in fields})

    def _field(self, value: ast.expr | list[ast.expr] | None) -> object:
        if isinstance(value, list):
            return [*map(self._operand, value)]
        return value and self._operand(value)

    def _call(self, call: ast.Call) -> ast.Call:
        function = call.func  # a function or a bound method is no value for a kernel to give
        if isinstance(function, ast.Attribute) and not self._is_steady(function):
            function = changed(function, value=self._operand(function.value))
        elif not isinstance(function, ast.Name):
            function = self._operand(function)
        args = [*map(self._operand, call.args)]
        keywords = [changed(each, value=self._operand(each.value)) for each in call.keywords]
        self._calls_left -= 1
        return changed(call, func=function, args=args, keywords=keywords)


def temporary_of(statement: ast.stmt) -> str | None:
    name = getattr(statement.targets[0], "id", "") if isinstance(statement, ast.Assign) else ""
    return name if name.startswith(TEMPORARY) else None


def joined(statements: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Undoes the hoisting within a run. NumPy reuses a temporary array only if it has no name."""
    waiting: dict[str, ast.Assign] = {}
    done: list[ast.stmt] = []

    def put_back(node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Name) and node.id in waiting:
            return waiting.pop(node.id).value
        return with_children(node, put_back) if waiting.keys() & reads(node) else node

    for statement in statements:
        whole = put_back(statement)
        assert isinstance(whole, ast.stmt)
        if isinstance(whole, ast.Assign) and (name := temporary_of(whole)):
            waiting[name] = whole
        else:
            done.append(whole)
    return [*done, *waiting.values()]
