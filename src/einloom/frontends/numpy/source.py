"""The syntax tree of a function, and the code of a function that has been made from one."""

import __future__

import ast
import inspect
import linecache
import marshal
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import NamedTuple
from weakref import WeakKeyDictionary

Function = ast.FunctionDef | ast.Lambda

_FUTURE = __future__.annotations.compiler_flag


class Definition(NamedTuple):
    """Its node is shared, so copy it before changing it."""

    node: Function
    owner: str | None  # the class that it stands in, which gives `__private` names their prefix


_made: WeakKeyDictionary[CodeType, Definition] = WeakKeyDictionary()
received: dict[bytes, Definition] = {}  # what other processes' `to_send` gave


def definition_of(code: CodeType) -> Definition | None:
    """None if there is no source, or if the file has changed since the function was defined."""
    if code in _made:
        return _made[code]
    for attempt in range(2):
        if attempt:
            linecache.checkcache(code.co_filename)
        if found := _find(code, "".join(linecache.getlines(code.co_filename))):
            return found
    with suppress(ValueError):  # generated code may hold constants that no source could
        return received.get(_fingerprint(code)) if received else None
    return None


def to_send(function: object) -> dict[bytes, Definition]:
    """The source of a function and its helpers, which cloudpickle leaves behind.

    Those that a worker can import are left out, as is the rest of each file.
    """
    found: dict[bytes, Definition] = {}
    waiting, seen = [function], set[int]()
    while waiting:
        if id(each := waiting.pop()) in seen:
            continue
        seen.add(id(each))
        if not isinstance(each, FunctionType | type):
            waiting += [type(each), inspect.getattr_static(each, "__wrapped__", None)]
            continue
        if each.__module__ != "__main__" and "<" not in each.__qualname__:
            continue
        if isinstance(each, type):
            members = [getattr(member, "__func__", member) for member in vars(each).values()]
            waiting += [*each.__bases__, *members]
            continue
        for cell in each.__closure__ or ():
            with suppress(ValueError):  # it is empty
                waiting.append(cell.cell_contents)
        for code in nested_codes(each.__code__):
            waiting += map(each.__globals__.get, code.co_names)
            if definition := definition_of(code):
                found[_fingerprint(code)] = definition
    return found


def _fingerprint(code: CodeType) -> bytes:
    """Equal only for equal code, from any file. Later formats tell which objects are shared."""
    constants = [_fingerprint(x) if isinstance(x, CodeType) else x for x in code.co_consts]
    return marshal.dumps(code.replace(co_filename="", co_consts=tuple(constants)), 2)


def compiled(definition: Definition, like: CodeType, free: tuple[str, ...]) -> CodeType:
    """The code of a definition, in the file of `like`. It may close over the names `free`."""
    node, owner = definition
    inner: ast.stmt = node if isinstance(node, ast.FunctionDef) else ast.Expr(node)
    names = [name for name in free if name != "__class__" or not owner]
    outer = ast.parse(f"def outer({', '.join(names)}):\n class {owner or '_'}: pass").body[0]
    assert isinstance(outer, ast.FunctionDef)
    holder = outer.body[0]
    assert isinstance(holder, ast.ClassDef)
    holder.body = [inner]  # in a class, a function's own name stays what it was outside
    outer.body[:0] = [ast.Global([holder.name])] * (holder.name not in names)
    module = ast.fix_missing_locations(ast.Module([outer], []))
    flags = like.co_flags & _FUTURE
    code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    for _ in range(3):  # a function's code follows that of its defaults
        code = [each for each in code.co_consts if isinstance(each, CodeType)][-1]
    _made[code] = definition
    return code


@lru_cache(maxsize=256)
def _find(code: CodeType, text: str) -> Definition | None:
    try:
        tree = _parsed(text)
    except (SyntaxError, ValueError):
        return None
    for root in tree.body:
        if _first_line(root) <= code.co_firstlineno <= (root.end_lineno or 0):
            found = [each for each in _definitions(root, None) if _may_be(each.node, code)]
            if found and _is_unchanged(code, text, root):
                return max(found, key=lambda each: (each.node.lineno, each.node.col_offset))
    return None


@lru_cache(maxsize=16)
def _parsed(text: str) -> ast.Module:
    return ast.parse(text)


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _definitions(node: ast.AST, owner: str | None) -> Iterator[Definition]:
    if isinstance(node, Function):
        yield Definition(node, owner)
    for child in ast.iter_child_nodes(node):
        yield from _definitions(child, node.name if isinstance(node, ast.ClassDef) else owner)


def _may_be(node: Function, code: CodeType) -> bool:
    """Several lambdas may share a line, so one has to hold all of the code's instructions."""
    if (getattr(node, "name", "<lambda>"), _first_line(node)) != (
        code.co_name,
        code.co_firstlineno,
    ):
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    body = node.body
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d]
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return bool(spans) and all(start <= first and last <= end for first, last in spans)


def _is_unchanged(code: CodeType, text: str, root: ast.stmt) -> bool:
    """Whether the text gives this very code: as a module, or as one statement of a notebook's."""
    if any(name.startswith("@py") for each in nested_codes(code) for name in each.co_names):
        return True  # pytest has rewritten its assertions, from the text that it has just read
    flags = code.co_flags & _FUTURE
    return code in _codes(root, flags) or code in _codes(_parsed(text), flags)


@lru_cache(maxsize=16)
def _codes(tree: ast.Module | ast.stmt, flags: int) -> list[CodeType]:
    module = tree if isinstance(tree, ast.Module) else ast.Module([tree], [])
    try:
        return list(nested_codes(compile(module, "", "exec", flags, dont_inherit=True)))
    except SyntaxError:
        return []


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_codes(constant)
