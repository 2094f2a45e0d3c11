"""The ways in: decorators on Python functions and classes, and text that is never executed."""

from __future__ import annotations

import ast
import inspect
import re
import sys
from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from types import FrameType, FunctionType, SimpleNamespace
from typing import Any

from einloom import ir
from einloom.frontends.script.facts import settled
from einloom.frontends.script.parser import Macro, ScriptParser
from einloom.frontends.script.python import Namespace, ScriptSource
from einloom.frontends.script.signature import Declaration
from einloom.frontends.script.words import T
from einloom.ir.recursion import with_room
from einloom.writers.script.vocabulary import VERSION, VERSION_LINE


def prim_func(function: Any = None, *, private: bool = False) -> Any:
    """Reads a Python function as loops and blocks. Its body is never run.

    Other names in it are constants from the enclosing scope, taken at this moment.
    """
    if function is None:
        return prim_func
    definition, scope = _definition(function, sys._getframe(1))
    evaluated = {k: v for k, v in function.__annotations__.items() if not isinstance(v, str)}
    return with_room(lambda: _function(definition, scope, evaluated), function.__name__)


def macro(function: Any = None, *, hygienic: bool = True) -> Any:
    """Statements that a script can call, and that are read again in place of each call."""
    return macro if function is None else Macro(*_definition(function, sys._getframe(1)))


def ir_module(cls: type) -> ir.Module:
    """The functions of a class, each decorated with `T.prim_func`, as a Module."""
    if not isinstance(cls, type):
        raise ir.ArgumentError(f"ir_module decorates a class, not a {type(cls).__name__}")
    members = vars(cls).items()
    return ir.Module({k: replace(f, name=k) for k, f in members if isinstance(f, ir.Func)})


def _definition(function: Any, caller: FrameType) -> tuple[ast.FunctionDef, Namespace]:
    if not isinstance(function, FunctionType):
        raise ir.ArgumentError(f"expected a Python function, not a {type(function).__name__}")
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError:
        raise ir.ParseError(
            f"the source of {function.__name__} can't be found; "
            'put it in a file or a notebook, or give its text to einloom.parse(text, "script")'
        ) from None
    source = ScriptSource(
        function.__code__.co_filename, [x.rstrip("\n") for x in lines], first, False
    )
    definition = _syntax(source)[0]
    if not isinstance(definition, ast.FunctionDef):
        raise source.error("expected a function made by `def`", definition)
    closure = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # a cell that is still empty
            closure[name] = cell.cell_contents
    # Annotations that Python left as text may use locals that the closure lacks.
    around, code = [], function.__code__
    frame: FrameType | None = caller
    while frame and code in frame.f_code.co_consts:
        around.append(dict(frame.f_locals))
        code = frame.f_code
        frame = frame.f_back
    return definition, Namespace(source, ChainMap({}, closure, *around, function.__globals__))


def _syntax(source: ScriptSource) -> list[ast.stmt]:
    """The statements of the source, which may be indented as a whole."""
    code = [line for line in source.lines if line.strip() and not line.lstrip().startswith("#")]
    indented = bool(code) and code[0][0].isspace()
    try:
        tree = ast.parse("\n".join(["if True:"] * indented + list(source.lines)))
    except MemoryError:  # how Python's parser says that its own stack is full
        raise ir.LimitError(f"{source.file} is nested too deeply for Python") from None
    except (SyntaxError, ValueError) as error:
        if str(error).startswith("too many"):  # brackets, or levels of indentation
            raise ir.LimitError(f"this is nested too deeply for Python: {error}") from None
        line = min(max((getattr(error, "lineno", 1) or 1) - indented, 1), len(source.lines))
        column = getattr(error, "offset", None) or 1
        place = ir.Location(
            source.file, source.first_line + line - 1, column, source.lines[line - 1]
        )
        raise ir.ParseError(getattr(error, "msg", str(error)), place) from None
    ast.increment_lineno(tree, -indented)
    return [*getattr(tree.body[0], "body", ()), *tree.body[1:]] if indented else tree.body


def _function(node: ast.FunctionDef, scope: Namespace, annotations: dict[str, Any]) -> ir.Func:
    signature, scope = Declaration(node.name, scope.source.at(node)), scope.child()
    with scope.source.blaming(node):
        scope.signature(node.args)
        for param in node.args.posonlyargs + node.args.args:
            given = annotations.get(param.arg) or _annotation(param.annotation, scope)
            with scope.source.blaming(param):
                scope.names[param.arg] = signature.parameter(param.arg, given)
        parser = ScriptParser(signature, scope)
        return settled(
            signature.func(parser.body(node.body, scope=scope, outermost=True)), parser.hoisted
        )


def _annotation(node: ast.expr | None, scope: Namespace) -> Any:
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
        return node and scope.value(node)
    quoted = replace(scope.source, lines=[node.value], first_line=scope.source.at(node).line)
    inside = [stmt.value for stmt in _syntax(quoted) if isinstance(stmt, ast.Expr)]
    return inside and replace(scope, source=quoted).value(inside[0])


def parse_script(text: str, file: str = "<script>") -> ir.Module:
    """The script functions in `text`. Of the Python around them, only constants are looked at."""
    source = ScriptSource(file, re.split(r"\r\n|\r|\n", text))
    stated = re.match(VERSION_LINE.format(r"(\d{1,9})"), text)
    if stated and int(stated[1]) > VERSION:
        raise ir.ParseError(
            f"this script is of version {stated[1]}, and needs a newer einloom",
            ir.Location(file, 1),
        )
    tvm = SimpleNamespace(tir=T, script=SimpleNamespace(tir=T))
    package = SimpleNamespace(tir=T, tvm=tvm, Format=ir.Format)
    names = {"T": T, "tir": T, "tvm": tvm, "einloom": package, "el": package, "Format": ir.Format}
    functions: dict[str, ir.Func] = {}
    _collect(_syntax(source), Namespace(source, ChainMap(names)), functions)
    if not functions:
        raise ir.ParseError("there is no function decorated with T.prim_func", ir.Location(file, 1))
    return ir.Module(functions)


def _collect(nodes: Sequence[ast.stmt], scope: Namespace, functions: dict[str, ir.Func]) -> None:
    for node in nodes:
        calls = [getattr(each, "func", each) for each in getattr(node, "decorator_list", ())]
        marks = {ast.unparse(each).rpartition(".")[2] for each in calls}
        match node:
            case ast.FunctionDef() if "prim_func" in marks:
                func = _function(node, scope, {})
                if functions.setdefault(func.name, func) is not func:
                    raise scope.source.error(f"there is already a function {func.name}", node)
            case ast.FunctionDef(name) if "macro" in marks:
                scope.names[name] = Macro(node, scope)
            case ast.ClassDef(body=body) if "ir_module" in marks:
                _collect(body, scope.child(), functions)
            case ast.Import(aliases) | ast.ImportFrom(names=aliases):
                for alias in aliases:
                    known = scope.names.get(alias.name.rpartition(".")[2])
                    if alias.asname and known:
                        scope.names[alias.asname] = known
            case ast.FunctionDef() | ast.ClassDef():
                pass
            case _:
                _note_constants(node, scope)


def _note_constants(node: ast.stmt, scope: Namespace) -> None:
    """A name that only running the statement could give a value is left without one."""
    known: dict[str, Any] = {}
    with suppress(ir.ParseError, TypeError, ValueError):
        match node:
            case ast.Assign(targets, value):
                for target in targets:
                    known |= _unpacked(target, scope.value(value))
            case ast.AnnAssign(target, _, ast.expr() as value):
                known = _unpacked(target, scope.value(value))
    for each in ast.walk(node):
        if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load):
            scope.names.pop(each.id, None)
    scope.names.update(known)


def _unpacked(target: ast.expr, value: Any) -> dict[str, Any]:
    if isinstance(target, ast.Tuple | ast.List):
        parts = [_unpacked(*pair) for pair in zip(target.elts, value, strict=True)]
        return dict(ChainMap(*parts))
    return {target.id: value} if isinstance(target, ast.Name) else {}
