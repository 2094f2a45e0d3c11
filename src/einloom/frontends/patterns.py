"""Files of patterns for `match`: scripts, which are read and never executed, and TableGen."""

import ast
import os
from pathlib import Path

from einloom import ir
from einloom.frontends.languages import content_of
from einloom.frontends.script.reading import parse_script
from einloom.frontends.tablegen import read_tablegen
from einloom.ir import limits
from einloom.ir.recursion import with_room
from einloom.schedule.patterns import Pattern
from einloom.storage.sources import C_COMMENTS, decoded

SUFFIXES = (".py", ".td")
_ROLES = ("description", "implementation")


def load_patterns(path: str) -> list[Pattern]:
    content, is_script = content_of(path, limits.SOURCE), path.endswith(".py")
    text = decoded(content, path, comments="#.*" if is_script else C_COMMENTS)
    found = with_room(lambda: (_in_script if is_script else read_tablegen)(text, path), path)
    if not found:
        wanted = "call of el.Pattern" if is_script else "MPattern"
        raise ir.ParseError(f"there is no {wanted} here", ir.Location(path, 1, 1))
    return found


def _in_script(text: str, file: str) -> list[Pattern]:
    module = parse_script(text, file)
    try:
        nodes = ast.walk(ast.parse(text))
    except SyntaxError as error:
        raise ir.ParseError(error.msg, ir.Location(file, error.lineno or 1)) from None
    calls = [x for x in nodes if isinstance(x, ast.Call) and _last_word(x.func) == "Pattern"]
    return [_pattern(call, module, file) for call in sorted(calls, key=lambda call: call.lineno)]


def _last_word(node: ast.expr) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)


def _pattern(call: ast.Call, module: ir.Module, file: str) -> Pattern:
    place = ir.Location(file, call.lineno, call.col_offset + 1)
    given = dict(zip(_ROLES, call.args, strict=False)) | {
        str(x.arg): x.value for x in call.keywords
    }
    names = [_last_word(given.pop(role)) if role in given else None for role in _ROLES]
    if len(call.args) > len(_ROLES) or not all(name in list(module) for name in names):
        raise ir.ParseError("a Pattern takes the names of two functions of this file", place)
    if unknown := given.keys() - {"name", "library", "features"}:
        raise ir.ParseError(f"a Pattern has no option {min(unknown)}", place)
    try:
        options = {key: ast.literal_eval(node) for key, node in given.items()}
    except (ValueError, TypeError):
        message = "this file is not executed, so a Pattern's options must be written out"
        raise ir.ParseError(message, place) from None
    if isinstance(library := options.get("library"), str) and os.sep in library:
        options["library"] = Path(file).parent / library
    try:
        return Pattern(*(module[str(name)] for name in names), **options)
    except ir.ArgumentError as error:
        raise ir.ArgumentError(error.message, error.location or place) from None
