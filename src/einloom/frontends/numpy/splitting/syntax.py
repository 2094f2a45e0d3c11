"""Reads and rebuilds syntax trees. They are shared, so nothing here changes a node."""

import ast
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import TypeVar

N = TypeVar("N", bound=ast.AST)
Block = Sequence[ast.stmt]
Span = tuple[tuple[int, int], tuple[int, int]]  # the line and column of a start, and of an end

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
LOOPS = (ast.For, ast.While)


def changed(node: N, **fields: object) -> N:
    new = copy(node)
    vars(new).update(fields)
    return new


def with_children(node: N, change: Callable[[ast.AST], ast.AST]) -> N:
    def field(value: object) -> object:
        if isinstance(value, list):
            return [*map(field, value)]
        return change(value) if isinstance(value, ast.AST) else value

    return changed(node, **{name: field(value) for name, value in ast.iter_fields(node)})


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Those that belong to the same function. A nested one is listed, but not entered."""
    yield node
    if not isinstance(node, SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from own_nodes(child)


def _parts(statement: ast.stmt) -> list[ast.ExceptHandler | ast.match_case]:
    return [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]


def _fields(statement: ast.stmt) -> list[str]:
    names = () if isinstance(statement, SCOPES) else ("body", "orelse", "finalbody")
    return [name for name in names if getattr(statement, name, None)]


def blocks_of(statement: ast.stmt) -> list[Block]:
    own = [getattr(statement, name) for name in _fields(statement)]
    return own + [part.body for part in _parts(statement)]


def with_blocks(statement: ast.stmt, blocks: Sequence[Block]) -> ast.stmt:
    rest = iter(blocks)
    fields: dict[str, object] = {name: [*next(rest)] for name in _fields(statement)}
    if parts := [changed(part, body=[*next(rest)]) for part in _parts(statement)]:
        fields["cases" if isinstance(statement, ast.Match) else "handlers"] = parts
    return changed(statement, **fields)


def span_of(node: ast.stmt | ast.expr) -> Span:
    return (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)


def load(name: str, like: ast.AST) -> ast.Name:
    return ast.copy_location(ast.Name(name, ast.Load()), like)


def template(text: str, like: ast.stmt | ast.expr, **holes: ast.expr | Block) -> list[ast.stmt]:
    """Statements at the first line of `like`. A name among `holes` stands for what is given."""

    def filled(node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Name) and isinstance(hole := holes.get(node.id), ast.expr):
            return hole
        new = with_children(node, filled)
        if "lineno" in new._attributes:
            line, column = like.lineno, like.col_offset
            vars(new).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
        if isinstance(new, ast.stmt) and (blocks := blocks_of(new)):
            return with_blocks(new, [*map(spliced, blocks)])
        return new

    def spliced(block: Block) -> list[ast.stmt]:
        statements: list[ast.stmt] = []
        for each in block:
            name = getattr(each.value, "id", "") if isinstance(each, ast.Expr) else ""
            statements += hole if isinstance(hole := holes.get(name), Sequence) else [each]
        return statements or [ast.copy_location(ast.Pass(), like)]

    return spliced(
        [each for each in map(filled, ast.parse(text).body) if isinstance(each, ast.stmt)]
    )
