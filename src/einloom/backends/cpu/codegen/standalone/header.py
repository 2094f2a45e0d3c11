"""The header of an object, for C and C++.

A user's names stand only in comments, where no macro or keyword can change what is declared. The
functions' own are the exception, and `names.py` sees to those.
"""

import os
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from einloom import ir
from einloom.backends.cpu.codegen.standalone.interface import Parameter, array_names
from einloom.backends.cpu.codegen.standalone.wrapper import Status, UnmetCondition
from einloom.calling.signature import OUT_OF_MEMORY
from einloom.storage.levels import layout_of
from einloom.writers.c.spelling import type_name

_WIDTH = 96

_CONVENTIONS = f"""\
Each function returns 0 if it succeeds, {OUT_OF_MEMORY} if memory runs out, and otherwise a status \
that its comment lists. After a failure there is nothing to free, and what the function writes may \
be partly written.
Dense arrays are row-major and belong to the caller, results included. Strides count elements.
Any thread may call at any time. Work is shared among one thread for each usable core, or as many \
as EINLOOM_NUM_THREADS, or else OMP_NUM_THREADS, says at the first call."""


@dataclass
class Export:
    """All that a header says of one function."""

    name: str
    source: ir.Func
    parameters: list[Parameter]
    statuses: list[Status]
    notes: list[str] = field(default_factory=list)
    rows: list[tuple[str, str]] | None = None  # types and descriptions, if not the parameters' own


def header_text(exports: Sequence[Export], remarks: Iterable[str]) -> str:
    """Declarations may repeat, so only the structs have guards, and no two headers' can clash."""
    sparse = {_struct_name(x): x for export in exports for x in export.parameters if x.format}
    sections = [
        _comment([*remarks, *_CONVENTIONS.splitlines()]),
        "#include <stdbool.h>\n#include <stdint.h>" + "\n#include <stdlib.h>" * bool(sparse),
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *map(_struct, sparse.values()),
        *map(_declaration, exports),
        "#ifdef __cplusplus\n}\n#endif",
    ]
    return "\n\n".join(sections) + "\n"


def _declaration(export: Export) -> str:
    rows = [_row(x, export) for x in export.parameters] if export.rows is None else export.rows
    types = [f"{type}," for type, _ in rows[:-1]] + [type for type, _ in rows[-1:]]
    width = max(map(len, types), default=0)
    lines = [
        f"    {type:{width}} /* {_inert(note)} */\n"
        for type, (_, note) in zip(types, rows, strict=True)
    ]
    listed = "\n" + "".join(lines) if lines else "void"
    place = f", at {_place(export.source.location)}" if export.source.location else ""
    paragraphs = [f"Compiled from {export.source.name}{place}.", *export.notes, *_duties(export)]
    if export.statuses:
        numbered = enumerate(map(_meaning, export.statuses), 1)
        paragraphs.append("\n".join(["Statuses:", *[f"{n:3}  {text}" for n, text in numbered]]))
    return f"{_comment(paragraphs)}\nint {export.name}({listed});"


def _row(each: Parameter, export: Export) -> tuple[str, str]:
    """A parameter's type and description."""
    item, type, source = each.item, type_name(each.dtype), export.source
    if isinstance(item, ir.Var):
        origin = _origin(item, export) if each.role == "size" else _encoding(each.dtype)
        return type, each.name + f": {origin}" * bool(origin)
    facts = [each.role.replace("made", "filled in").replace("result", "written")]
    if source.fallback and item in source.params:
        type = "void" if source.params.index(item) in source.fallback.nested else type
        facts.append(str(each.dtype))
    else:
        facts.append(f"{each.dtype}[{', '.join(map(str, item.shape))}]".removesuffix("[]"))
        array = each.arrays[-1]
        if each.format is None and array.steps != ir.Tensor("", array.dtype, array.shape).steps:
            facts.append(f"strides [{', '.join(map(str, array.steps))}]")
    facts += filter(None, [_encoding(each.dtype)])
    type = _struct_name(each) if each.format else type
    is_constant = each.role == "read" or (each.role == "updated" and each.format is not None)
    return f"{'const ' * is_constant}{type} *", f"{each.name}: {', '.join(facts)}"


def _encoding(dtype: ir.DType) -> str:
    if dtype.kind == "complex":
        return "as real and imaginary parts in turn"
    return f"as the bits of {dtype}" if dtype.is_half else ""


def _origin(size: ir.Var, export: Export) -> str:
    for each in export.parameters:
        for array in () if each.format else each.arrays:
            for word, entries in (("extent", array.shape), ("stride", array.strides or ())):
                if size in entries:
                    return f"the {word} of axis {entries.index(size)} of {each.name}"
    return ""


def _duties(export: Export) -> Iterable[str]:
    if export.source.state:
        yield "It keeps a state between calls, so only one thread may call it at a time."
    for each in export.parameters:
        if each.format is None or not isinstance(each.item, ir.Tensor):
            continue
        name = each.name
        if each.role == "made":
            yield (
                f"The function fills in {name}, sorted and free of duplicates. Its arrays come "
                f"from malloc, and the caller frees them, as {_struct_name(each)}_free does."
            )
        elif each.item.trusted:
            yield f"{name} must be in range, sorted and free of duplicates. That is not checked."
        else:
            yield f"{name} is checked as far as the result depends on it."


def _meaning(status: Status) -> str:
    if isinstance(status, UnmetCondition):
        return f"{status.condition} doesn't hold"
    place = f" ({_place(status.location)})" if status.location else ""
    return " ".join(status.message.split()) + place


def _place(location: ir.Location) -> str:
    return f"{os.path.basename(location.file)}:{location.line}"


def _struct_name(each: Parameter) -> str:
    """It says all that the struct's layout and meaning depend on."""
    format = each.format
    assert format is not None
    rank = len(format.levels)
    if format.name:
        suffix = f"_{rank}" if format.name[-1].isdigit() else str(rank)
        parts = [format.name.replace(":", "of") + (suffix if rank != 2 else "")]
    else:
        parts = ["".join(map(_initial, format.grid)), *map(str, format.order)]
    parts += [f"block{'x'.join(map(str, format.block))}"] if format.block else []
    widths = (("pos", format.pos_type.bits), ("crd", format.crd_type.bits))
    parts += [f"{what}{bits}" for what, bits in widths if bits != 32]
    return "_".join(["einloom", *parts, each.dtype.name])


def _initial(level: ir.Level) -> str:
    if level.traits.ratio:
        return level.kind.replace(":", "of")
    return level.kind[0]


def _struct(each: Parameter) -> str:
    format, name = each.format, _struct_name(each)
    assert format is not None
    fields = list(zip(array_names(format), each.arrays, strict=True))
    lines = [
        f"#ifndef {name.upper()}\n#define {name.upper()}",
        _comment(["A sparse tensor is a tree, with the values at its leaves.", *_levels(format)]),
        f"typedef struct {name} {{",
        f"  int64_t shape[{len(format.levels)}];",
        "  int64_t nnz; /* the length of values */",
        *[f"  {type_name(array.dtype)} *{field};" for field, array in fields],
        f"}} {name};\n",
        f"static inline void {name}_free({name} *einloom_result) {{",
        *[f"  free(einloom_result->{field});" for field, _ in fields],
        "}\n#endif",
    ]
    return "\n".join(lines)


def _levels(format: ir.Format) -> Iterable[str]:
    for n, level in enumerate(format.tree):
        what = f"axis {level.axis}"
        if level.traits.is_skewed:
            what = f"axis {format.order[1]} - axis {level.axis} + shape[{level.axis}]"
        elif level.interior:
            what += " within a block"
        elif format.block:
            what += f", in blocks of {level.block}"
        parent, first, after = ("node p", "p", "p + 1") if n else ("the root", "0", "1")
        if own := layout_of(level):
            layout = own.describe(n)
        elif level.is_full:
            child = "p * extent + c" if n else "c"
            layout = f"{parent} has a child for each coordinate c, which is node {child}"
        elif level.has_positions:
            layout = f"the children of {parent} are the nodes from positions{n}[{first}] up to "
            layout += f"positions{n}[{after}], and node q is at coordinates{n}[q]"
            layout += "" if level.unique else ", which repeats for each entry there"
        else:
            layout = f"the one child of node p is node p, at coordinates{n}[p]"
        yield f"Level {n} ({what}) is {level.kind}: {layout}."
    yield f"Node q of level {len(format.tree) - 1} holds values[q]. Everything counts from 0."


def _comment(paragraphs: Iterable[str]) -> str:
    lines: list[str] = []
    for paragraph in paragraphs:
        for line in paragraph.split("\n") if paragraph.startswith("Statuses:\n") else [paragraph]:
            indent = " " * 5 * line[:3].strip().isdigit()
            lines += textwrap.wrap(_inert(line), _WIDTH, subsequent_indent=indent)
        lines.append("")
    return "/* " + "\n".join(f" * {line}".rstrip() for line in lines[:-1])[3:] + "\n */"


def _inert(text: str) -> str:
    """Text that can't end a comment, start one, or hold a trigraph or an unprintable character."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    for first, second in ("*/", "/*", "??", "??"):
        text = text.replace(first + second, f"{first} {second}")
    return text.replace("\\", "|")
