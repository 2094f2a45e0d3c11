"""Rewrites a function so that it hands its statements to `statements.run`, each as a closure.

def f(x):                   def f(x):
    while x.sum() < 9:          def test(): return truth(call(x.sum) < 9)
        x = x * 2               def step(): nonlocal x; x = x * 2
    return x                    def result(): return x
                                return run(..., [While(test, [Simple(step)], []), Return(result)])
"""

import ast
import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from types import CodeType
from weakref import WeakSet

from einloom.frontends.numpy.source import Function, compiled, definition_of, nested_codes

RUNTIME = "<einloom>"  # the global through which rewritten code reaches `runtime`

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_DISPLAYS = (ast.List, ast.Dict, ast.Set, *_COMPREHENSIONS)
_JUMPS = (ast.Break, ast.Continue, ast.Return, ast.Raise)
_REFUSED: dict[type, str] = {
    ast.Try: "a try statement",
    ast.TryStar: "a try statement",
    ast.Match: "a match statement",
    ast.ClassDef: "a class definition",
    ast.AsyncFunctionDef: "an async function",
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
    _Expressions(code.co_freevars).function(node)
    for each in ast.walk(ast.fix_missing_locations(node)):
        match each:
            case ast.Attribute(ast.Name(name)) if name == RUNTIME:
                # Python takes the line of a call from the end of its attribute.
                each.end_lineno, each.end_col_offset = each.lineno, each.col_offset
    new = compiled(definition._replace(node=node), code, code.co_freevars)
    if new.co_freevars != code.co_freevars:
        return code
    _rewritten.update(nested_codes(new))
    return new


def _own(*roots: ast.AST) -> Iterator[ast.AST]:
    """These nodes and all within them, but not what is inside other functions."""
    for node in roots:
        yield node
        if not isinstance(node, _SCOPES):
            children = ast.iter_child_nodes(node)
            private = node.target if isinstance(node, ast.comprehension) else None
            yield from _own(*[child for child in children if child is not private])


def _bound(*roots: ast.AST) -> list[str]:
    names = []
    for node in _own(*roots):
        match node:
            case (
                ast.Name(name, ast.Store() | ast.Del()) | ast.FunctionDef(name) | ast.ClassDef(name)
            ):
                names.append(name)
            case ast.alias(name, alias):
                names.append(alias or name.partition(".")[0])
    return list(dict.fromkeys(names))


def _parameter_names(function: Function) -> list[str]:
    return [each.arg for each in ast.iter_child_nodes(function.args) if isinstance(each, ast.arg)]


def _read(root: ast.AST) -> tuple[str, ...]:
    updated = [root.target] if isinstance(root, ast.AugAssign) else []
    names = [node for node in ast.walk(root) if isinstance(node, ast.Name)]
    return tuple({n.id: None for n in names if not isinstance(n.ctx, ast.Store) or n in updated})


def _helper(name: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(_name(RUNTIME), name, ast.Load()), [*args], [])


def _name(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [*map(ast.arg, names)], None, [], [], None, [])


def _later(value: ast.expr, *parameters: str) -> ast.expr:
    return ast.copy_location(ast.Lambda(_parameters(*parameters), value), value)


def _constant(value: object) -> ast.Constant:
    return ast.Constant(value)  # type: ignore[arg-type]


def _binds(node: ast.AST) -> bool:
    """A lambda around it would keep the name to itself."""
    return any(isinstance(each, ast.NamedExpr | ast.Yield | ast.YieldFrom) for each in _own(node))


class _Expressions(ast.NodeTransformer):
    """Puts helpers around calls, around what changes an object, and in place of `and` and `or`."""

    def __init__(self, free: Iterable[str]) -> None:
        self._knows_class = "__class__" in free
        self._receiver: str | None = None  # the first parameter, which `super()` needs

    def function(self, node: Function) -> None:
        outer, first = self._receiver, [*node.args.posonlyargs, *node.args.args][:1]
        self._receiver = first[0].arg if first else None
        if isinstance(node, ast.Lambda):
            node.body = self.visit(node.body)
        elif not any(isinstance(each, ast.Yield | ast.YieldFrom) for each in _own(*node.body)):
            node.body = _Statements(node, self).body()
        elif any(isinstance(s, (*_REFUSED, ast.With, ast.Nonlocal)) for s in _own(*node.body)):
            node.body.insert(0, ast.Expr(_helper("refuse", _constant("this generator"))))
        else:
            node.body = [self.visit(stmt) for stmt in node.body]
        self._receiver = outer

    def visit(self, node: ast.AST) -> ast.AST:  # type: ignore[override]
        new = super().visit(node)
        is_repeated = isinstance(node, ast.BinOp) and ast.List in map(type, (node.left, node.right))
        if (
            isinstance(node, _DISPLAYS) and isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        ) or is_repeated:
            new = _helper("created", new)
        return ast.copy_location(new, node) if hasattr(node, "lineno") else new

    def test(self, node: ast.expr) -> ast.expr:
        """Only its truth matters, so its operands need no common type."""
        if isinstance(node, ast.BoolOp) and not _binds(node):
            node.values = [_helper("boolean", self.test(value)) for value in node.values]
            return ast.copy_location(self._connected(node), node)
        return self.visit(node)

    def visit_FunctionDef(self, node: Function) -> ast.AST:
        node.args = self.generic_visit(node.args)
        if isinstance(node, ast.FunctionDef):
            node.decorator_list = list(map(self.visit, node.decorator_list))
        self.function(node)
        return node

    visit_Lambda = visit_FunctionDef

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("super"), []) if self._knows_class and self._receiver:
                node.args = [_name("__class__"), _name(self._receiver)]
        self.generic_visit(node)
        call = _helper("call", node.func, *node.args)
        call.keywords = node.keywords
        return call

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        binds = _binds(node)
        self.generic_visit(node)
        return node if binds else self._connected(node)

    def _connected(self, node: ast.BoolOp) -> ast.expr:
        name, (*earlier, result) = "both" if isinstance(node.op, ast.And) else "either", node.values
        for value in reversed(earlier):
            result = _helper(name, value, _later(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        is_not = isinstance(node.op, ast.Not)
        return _helper("negated", self.test(node.operand)) if is_not else self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if _binds(node.body) or _binds(node.orelse):
            return self.generic_visit(node)
        sides = (_later(self.visit(side)) for side in (node.body, node.orelse))
        return _helper("conditional", self.test(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        binds = _binds(node)
        self.generic_visit(node)
        match node:
            case ast.Compare(a, [ast.Is() | ast.IsNot() as op], [b]) if type(b) is not ast.Constant:
                return ast.Compare(_helper("identical", a, b), [op], [_constant(True)])
        if len(node.ops) == 1 or binds:
            return node
        tests = [_later(ast.Compare(_name("a"), [op], [_name("b")]), "a", "b") for op in node.ops]
        links = zip(tests, map(_later, node.comparators), strict=True)
        return _helper("chained", node.left, *[ast.Tuple([*link], ast.Load()) for link in links])

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            node.value = _helper("changing", node.value)
        return node

    visit_Subscript = visit_Attribute

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        self.generic_visit(node)
        node.value = _helper("increment", node.value)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = _helper("unrolled", node.iter)
        return node

    def sequence(self, node: ast.expr) -> ast.expr:
        """What a `for` goes through. A `range` there, and the like, needn't know its length."""
        match node:
            case ast.Call(ast.Name("range" | "reversed" | "enumerate" | "zip") as function, args):
                call = _helper("sequence", function, *map(self.sequence, args))
                call.keywords = list(map(self.visit, node.keywords))
                return ast.copy_location(call, node)
        return self.visit(node)


class _Statements:
    def __init__(self, function: ast.FunctionDef, expressions: _Expressions) -> None:
        self._function, self._expressions = function, expressions
        self._closures: list[ast.stmt] = []
        own = list(_own(*function.body))
        self._declarations = [s for s in own if isinstance(s, ast.Global | ast.Nonlocal)]
        self._globals = {n for s in self._declarations if type(s) is ast.Global for n in s.names}
        self._growing = _growing_lists(function) - {n for s in self._declarations for n in s.names}

    def body(self) -> list[ast.stmt]:
        function, declared = self._function, {n for s in self._declarations for n in s.names}
        local = [name for name in _bound(*function.body) if name not in declared]
        parameters = _parameter_names(function)
        variables = ast.List([*map(_name, dict.fromkeys(local + parameters))], ast.Load())
        block = self._block([*function.body, ast.copy_location(ast.Return(None), function)])
        targets: list[ast.expr] = [ast.Name(name, ast.Store()) for name in local]
        never = ast.If(_constant(False), [ast.Assign(targets, _constant(None))], [])
        result = ast.Return(_helper("run", ast.Lambda(_parameters(), variables), block))
        return [*self._declarations, *[never] * bool(local), *self._closures, result]

    def _closure(self, stmt: ast.stmt, source: ast.AST, *parameters: str) -> ast.expr:
        """It has the names that the statement reads beside it."""
        name, bound = f"<line {getattr(source, 'lineno', 0)}, {len(self._closures)}>", _bound(stmt)
        body: list[ast.stmt] = [*[ast.Nonlocal(bound)] * bool(bound), stmt]
        if self._globals.intersection(bound):
            body = [ast.Expr(_helper("refuse", _constant("a change to a global variable")))]
        closure = ast.FunctionDef(name, _parameters(*parameters), body, [], None)
        self._closures.append(ast.copy_location(closure, source))
        return _helper("Piece", _name(name), _constant(_read(stmt)))

    def _value(self, value: ast.expr, source: ast.AST) -> ast.expr:
        return self._closure(ast.Return(value), source)

    def _block(self, stmts: Sequence[ast.stmt]) -> ast.expr:
        items = []
        for place, stmt in enumerate(stmts):
            if isinstance(stmt, ast.If) and (rest := stmts[place + 1 :]):
                # What follows a jump goes in the other branch, so the two paths needn't meet.
                for jumping, other in ((stmt.body, stmt.orelse), (stmt.orelse, stmt.body)):
                    if _jumps(jumping) and not _raises(jumping) and len(rest) < _MOST_NESTED:
                        other += rest
                        return ast.List([*items, self._statement(stmt)], ast.Load())
            if not isinstance(stmt, ast.Pass | ast.Global | ast.Nonlocal):
                items.append(self._statement(stmt))
        return ast.List(items, ast.Load())

    def _statement(self, stmt: ast.stmt) -> ast.expr:
        expressions, block = self._expressions, self._block
        match stmt:
            case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                condition = self._value(_helper("truth", expressions.test(test)), stmt)
                sides = block(body), block(orelse)
                return _helper(type(stmt).__name__, condition, *sides)
            case ast.Assert(test, message):
                error = ast.Call(_name("AssertionError"), [message] if message else [], [])
                failing = ast.If(ast.UnaryOp(ast.Not(), test), [ast.Raise(error)], [])
                checked = ast.If(_name("__debug__"), [failing], [])
                for node in (error, failing, failing.test, *failing.body, checked, checked.test):
                    ast.copy_location(node, stmt)
                return self._statement(checked)
            case ast.For(target, items, body, orelse):
                binding = expressions.visit(ast.Assign([target], _name("<item>")))
                header = self._value(expressions.sequence(items), stmt)
                loop = _helper("For", header, block(body), block(orelse))
                loop.keywords = [ast.keyword("target", self._closure(binding, target, "<item>"))]
                return loop
            case ast.With([ast.withitem(manager, None)], body):
                return _helper("With", self._value(expressions.visit(manager), stmt), block(body))
            case ast.Return(value):
                return _helper(
                    "Return", self._value(expressions.visit(value or _constant(None)), stmt)
                )
            case ast.Break() | ast.Continue():
                return _helper(type(stmt).__name__)
            case ast.Raise():
                return _helper("Raise", self._closure(expressions.visit(stmt), stmt))
        return _helper("Simple", self._closure(ast.copy_location(self._simple(stmt), stmt), stmt))

    def _simple(self, stmt: ast.stmt) -> ast.stmt:
        visit = self._expressions.visit
        if what := (_REFUSED | {ast.With: "this with statement"}).get(type(stmt)):
            return ast.Expr(_helper("refuse", _constant(what)))
        if isinstance(stmt, ast.AnnAssign):
            return visit(ast.Assign([stmt.target], stmt.value)) if stmt.value else ast.Pass()
        match stmt:
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append"), [item], [])):
                if name in self._growing and not isinstance(item, ast.Starred):
                    longer = _helper("appended", _name(name), visit(item))
                    return ast.Assign([ast.Name(name, ast.Store())], longer)
        return visit(stmt)


_MOST_NESTED = 40  # statements after a jump that are moved, as each level takes Python's stack


def _jumps(body: Sequence[ast.stmt]) -> bool:
    match body:
        case [*_, ast.If(_, then, otherwise)]:
            return _jumps(then) and _jumps(otherwise)
    return bool(body) and isinstance(body[-1], _JUMPS)


def _raises(body: Sequence[ast.stmt]) -> bool:
    return isinstance(body[-1], ast.Raise)


def _growing_lists(function: ast.FunctionDef) -> set[str]:
    """The variables whose lists have no other name until they are complete.

    `append` can then make a new list, which a loop carries as it does any value.
    """
    made, private, appended = dict[str, list[bool]](), set[ast.AST](), dict[str, int]()
    for root in function.body:
        for node in _own(root):
            match node:
                case ast.Assign([target], value):
                    pairs = [(target, value)]
                    if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                        pairs = list(zip(target.elts, value.elts, strict=False))
                    private.update(name for name, x in pairs if isinstance(x, ast.List))
                case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as use, "append"), [_], [])):
                    private.add(use)
                    appended[name] = root.end_lineno or 0
                case ast.Subscript(use, _, ast.Load()) | ast.Call(ast.Name("len"), [use]):
                    private.add(use)
                case ast.Return(ast.AST() as value):
                    private.update(_own(value))
    for node in ast.walk(function):
        if isinstance(node, ast.Name) and node.id in appended:
            is_late = isinstance(node.ctx, ast.Load) and node.lineno > appended[node.id]
            made.setdefault(node.id, []).append(node in private or is_late)
    parameters = {*_parameter_names(function)}
    return {name for name in _bound(*function.body) if all(made.get(name, [False]))} - parameters
