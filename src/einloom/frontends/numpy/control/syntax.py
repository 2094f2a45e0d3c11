"""Questions about a syntax tree, and the nodes that rewritten code is made of."""

import ast
from collections.abc import Container, Iterator
from types import EllipsisType

from einloom.frontends.numpy.source import Function

RUNTIME = "<einloom>"  # the global through which rewritten code reaches `runtime`

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def own_nodes(*roots: ast.AST) -> Iterator[ast.AST]:
    """These nodes and all within them, but not what is inside other functions."""
    for node in roots:
        yield node
        if not isinstance(node, _SCOPES):
            children = ast.iter_child_nodes(node)
            private = node.target if isinstance(node, ast.comprehension) else None
            yield from own_nodes(*[child for child in children if child is not private])


def bound_names(*roots: ast.AST) -> list[str]:
    """The user's own. Those that rewriting brings in start with `<`."""
    names = []
    for node in own_nodes(*roots):
        match node:
            case ast.Name(found, ast.Store() | ast.Del()) if not found.startswith("<"):
                names.append(found)
            case ast.FunctionDef(found) | ast.ClassDef(found):
                names.append(found)
            case ast.alias(found, alias):
                names.append(alias or found.partition(".")[0])
    return list(dict.fromkeys(names))


def parameter_names(function: Function) -> list[str]:
    return [each.arg for each in ast.iter_child_nodes(function.args) if isinstance(each, ast.arg)]


def binds(*nodes: ast.AST, cells: Container[str] = ()) -> bool:
    """Whether a lambda around these would keep a `yield` to itself, or a name outside `cells`."""
    return any(
        node.target.id not in cells
        if isinstance(node, ast.NamedExpr)
        else isinstance(node, ast.Yield | ast.YieldFrom)
        for node in own_nodes(*nodes)
    )


def helper(function: str, *args: ast.expr) -> ast.Call:
    return ast.Call(ast.Attribute(name(RUNTIME), function, ast.Load()), [*args], [])


def name(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Load())


def target(identifier: str) -> ast.Name:
    return ast.Name(identifier, ast.Store())


def constant(value: str | int | EllipsisType | None) -> ast.Constant:
    return ast.Constant(value)


def parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [*map(ast.arg, names)], None, [], [], None, [])


def later(value: ast.expr, *names: str) -> ast.expr:
    return ast.copy_location(ast.Lambda(parameters(*names), value), value)
