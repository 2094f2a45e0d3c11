"""A user's C file, with a new version of some of its functions put in.

Each such function first tries its new version, which declines arguments that overlap or that break
its assumptions. The function's own statements stay as they are, and run then.
"""

import re
from collections.abc import Iterable

from einloom import ir
from einloom.writers.c.functions import DECLINED, INCLUDES, Function
from einloom.writers.c.spelling import Identifiers, type_name

_NOTE = "/* From `einloom match`, for the macros that it was given. Run it again if they change. */"
_COMMENT_OR_BRACE = re.compile(r"/\*.*?\*/|//[^\n]*|\{", re.DOTALL)


def rewritten(text: str, functions: Iterable[ir.Func]) -> str:
    """The functions are flat, and have been read from this text."""
    names, file_names = Identifiers(), set(re.findall(r"[A-Za-z_]\w*", text))
    for macro in re.findall(r"#\s*define\s+(\w+)", text):
        names.fresh(macro)
    starts = [0, *[newline.end() for newline in re.finditer("\n", text)]]
    definitions: dict[str, str] = {}
    insertions: list[tuple[int, str]] = []
    for func in functions:
        start, brace = _head(text, starts, func)
        name, known = f"{func.name}_matched", set(definitions)
        while name in file_names:
            name += "_"
        code = Function(func, definitions, names).text(name, None, declining=True)
        added = [_unless_declared(key, definitions[key]) for key in definitions if key not in known]
        code = "\n".join([_NOTE, *(() if insertions else INCLUDES), *added, code, "", ""])
        for helper in [
            key for key in definitions if definitions[key].lstrip().startswith("static")
        ]:
            code = re.sub(rf"\b{helper}\(", f"einloom_{helper}(", code)
        insertions += [(start, code), (brace + 1, _attempt(func, name))]
    for position, addition in sorted(insertions, reverse=True):
        text = text[:position] + addition + text[position:]
    return text


def _head(text: str, starts: list[int], func: ir.Func) -> tuple[int, int]:
    """Where the function's definition begins, and where its body opens."""
    place = func.location
    if place is None or place.column is None or place.end is None:
        raise ir.Error(f"{func.name} comes from a macro, so it can't be rewritten", place)
    start = starts[place.line - 1] + place.column - 1
    brace = next(x for x in _COMMENT_OR_BRACE.finditer(text, start) if x[0] == "{").start()
    line = starts[place.line - 1]
    return (start if re.search(r"[;}]|\*/", text[line:start]) else line), brace


def _unless_declared(name: str, definition: str) -> str:
    """The header's own prototypes use enums, which a second declaration would clash with."""
    return f"\n#ifndef CBLAS_H{definition}\n#endif" if name.startswith("cblas_") else definition


def _attempt(func: ir.Func, name: str) -> str:
    passed = [f"(void *){x.name}" if isinstance(x, ir.Tensor) else x.name for x in func.arguments]
    lines = [f"{type_name(result.dtype)} einloom_result;" for result in func.results]
    passed += ["&einloom_result"] * len(func.results)
    lines += [
        f"int einloom_status = {name}({', '.join(passed)});",
        f"if (einloom_status == 0) return{' einloom_result' * len(func.results)};",
        f"if (einloom_status != {DECLINED}) abort();",
    ]
    return "".join(["\n  {", *[f"\n    {line}" for line in lines], "\n  }"])
