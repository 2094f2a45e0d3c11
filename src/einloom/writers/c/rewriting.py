"""A user's C file, with new code in the place of some of its loops.

Each such loop stays as it was written, as the `else` of a test that its arrays are apart and that
its sizes are as the new code assumes.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from einloom import ir
from einloom.writers.c.functions import INCLUDES, Function
from einloom.writers.c.spelling import Identifiers

_NOTE = "/* From `einloom match`, for the macros that it was given. Run it again if they change. */"
_PRAGMAS = re.compile(r"(^[ \t]*#[ \t]*pragma\b(?:.*\\\r?\n)*.*\n)+[ \t]*\Z", re.MULTILINE)


class Replacement(NamedTuple):
    func: ir.Func  # it is flat, and its location is the loop's
    arguments: Sequence[str]  # as expressions in the loop's place
    pointers: Sequence[str]  # which mustn't be null for those to be evaluated
    needs_braces: bool
    note: str
    home: ir.Location  # of the function that it is in


def rewritten(text: str, replacements: Iterable[Replacement]) -> str:
    starts = [0, *[newline.end() for newline in re.finditer("\n", text)]]
    macros = re.findall(r"#\s*define\s+(\w+)", text)
    definitions: dict[str, str] = {}
    insertions: list[tuple[int, str]] = []
    for each in replacements:
        place, known, names = each.func.location, set(definitions), Identifiers()
        assert place and place.column and place.end
        start = starts[place.line - 1] + place.column - 1
        margin = re.split(r"\S", text[starts[place.line - 1] : start])[0]
        for word in {*macros, *re.findall(r"\w+", " ".join(each.arguments))}:
            names.fresh(word)
        function = Function(each.func, definitions, names)
        lines = [f"/* {each.note} */", *function.in_place(each.arguments, each.pointers)]
        added = [_declared(key, definitions[key]) for key in definitions if key not in known]
        if added or not insertions:
            head = [_NOTE, *INCLUDES] * (not insertions) + added
            insertions.append((_start_of(each.home, text, starts), "\n".join([*head, "", ""])))
        if each.needs_braces or not lines[1].startswith("if ("):
            lines = [f"{{ {lines[0]}", *lines[1:]]
            insertions.append((starts[place.end[0] - 1] + place.end[1] - 1, f"\n{margin}}}"))
        insertions.append(_ahead_of_loop(text, start, margin, lines))
    helpers = [key for key in definitions if definitions[key].lstrip().startswith("static")]
    for position, addition in sorted(insertions, key=lambda each: each[0])[::-1]:
        for helper in helpers:
            addition = re.sub(rf"\b{helper}\(", f"einloom_{helper}(", addition)
        text = text[:position] + addition + text[position:]
    return text


def _ahead_of_loop(text: str, start: int, margin: str, lines: list[str]) -> tuple[int, str]:
    """A pragma stays with its loop."""
    if not (pragmas := _PRAGMAS.search(text, max(start - 2000, 0), start)):
        return start, f"\n{margin}".join([*lines, ""])
    if re.search(r"omp\s+(for|distribute|taskloop)\b", pragmas[0]):
        raise ir.Error("a loop that threads of the program share out can't be replaced")
    return pragmas.start(), "".join(f"{margin}{each}\n" for each in lines)


def _start_of(function: ir.Location, text: str, starts: list[int]) -> int:
    """Ahead of its line, with any attributes, and of the comment that leads up to it."""
    line = starts[function.line - 1]
    start = line + (function.column or 1) - 1
    if re.search(r"[;}]|\*/", text[line:start]):
        return start
    comment = re.search(
        r"^(/\*((?!\*/).)*\*/[ \t]*\r?\n|(//[^\n]*\n)+)\Z", text[:line], re.M | re.S
    )
    return comment.start() if comment else line


def _declared(name: str, definition: str) -> str:
    """The header's own prototypes use enums, which a second declaration would clash with."""
    return f"\n#ifndef CBLAS_H{definition}\n#endif" if name.startswith("cblas_") else definition
