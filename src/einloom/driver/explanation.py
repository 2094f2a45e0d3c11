"""What the compiler chose for a function, in words."""

from collections.abc import Iterator
from dataclasses import field
from typing import NamedTuple

from einloom import ir
from einloom.backends import backend_for
from einloom.backends.binary import out_of_budget
from einloom.driver import pipeline
from einloom.ir.records import record
from einloom.ir.stack import roomy
from einloom.target import Target

# Translucent, for light and dark notebooks alike.
_TINTS = {"compiled": "#2da44e30", "Python": "#d4760030", "mixed": "#d4c20030"}


class Step(NamedTuple):
    """A part of a function that runs in Python."""

    line: int
    reason: str
    file: str


class ExplainedLine(NamedTuple):
    number: int
    text: str
    mark: str  # "compiled", "Python", "mixed", or empty if it does nothing or wasn't reached
    note: str = ""


@record(repr=False)
class Explanation:
    """Its `str` gives the source, and the kernels, loop orders, formats, temporaries and cost."""

    _heading: str
    _sections: dict[str, list[str]]
    _listings: dict[str, list[ExplainedLine]] = field(default_factory=dict)  # by function
    in_python: tuple[Step, ...] = ()

    def __repr__(self) -> str:
        lines = [self._heading]
        for title, listing in self._listings.items():
            lines.append(f"{title}:")
            for number, text, mark, note in listing:
                lines.append(f"  {mark:8} {number:4}  {text}".rstrip())
                lines += [f"{'':17}{_indent(text)}^ {note}"] if note else []
        return "\n".join(lines + self._details())

    def _details(self) -> list[str]:
        lines = []
        for title, items in self._sections.items():
            lines += [f"{title}:", *[f"  {item}" for item in items]] if items else []
        return lines

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{_escape(self._heading)}</b></p>"]
        for title, listing in self._listings.items():
            parts += [f"<p>{_escape(title)}</p><table>", *map(_row, listing), "</table>"]
        details = _escape("\n".join(self._details()))
        return "".join(parts) + f"<details><summary>Kernels</summary><pre>{details}</pre></details>"


def _escape(text: str) -> str:
    import html  # its table of entities is slow to load

    return html.escape(text)


def _indent(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def _row(line: ExplainedLine) -> str:
    style = f"text-align:left;padding:0 .6em;background:{_TINTS.get(line.mark, 'none')}"
    source = f"<code style='white-space:pre;background:none'>{_escape(line.text)}</code>"
    cells = (line.mark, line.number, source, _escape(line.note))
    return "<tr>" + "".join(f"<td style='{style}'>{cell}</td>" for cell in cells) + "</tr>"


@roomy
def explain(func: ir.Func, *, target: str | Target = "native") -> Explanation:
    from einloom.analysis import watching_budget
    from einloom.plan import plan

    target, notes = backend_for(target).target, []
    with watching_budget() as exhausted:
        if stages := pipeline.staged(func, target):
            loops, notes = stages.run.loops, ["in layers, of which equal ones share a kernel"]
        else:
            if isinstance(func.body, ir.Region):
                chosen = plan(func, for_cpu=not target.is_device)
                func, notes = chosen.func, list(chosen.notes)
            loops = pipeline.scheduled(func, target, auto=True).loops
    places = dict.fromkeys(access.site.stmt.location for access in exhausted)
    heading = f"{func.name}, for {target.name} with {target.vector_bits}-bit vectors"
    outline = list(_outline(loops))
    doubts = [out_of_budget(func.name, place) for place in places]
    sections = {"as planned": notes, "as fused and scheduled": outline, "undecided": doubts}
    return Explanation(heading, sections)


def _outline(body: ir.Body, indent: str = "") -> Iterator[str]:
    """Loops, buffers and the names of blocks. A chain of perfectly nested loops shares a line."""
    for stmt in body:
        match stmt:
            case ir.For(annotations=((ir.stmts.NOTE, note),)):
                yield indent + note
            case ir.For():
                chain = ir.perfect_nest(stmt)
                yield f"{indent}for {', '.join(map(_loop_text, chain))}:"
                yield from _outline(chain[-1].body, indent + "  ")
            case ir.While():
                yield f"{indent}repeatedly:"
                yield from _outline(stmt.body, indent + "  ")
            case ir.Alloc(tensor):
                shape = ", ".join(map(str, tensor.shape))
                kind = "sparse buffer" if tensor.is_sparse else "buffer"
                yield f"{indent}{kind} {tensor.name}: {tensor.dtype}[{shape}]"
            case ir.Nested(kernel) | ir.Invoke(kernel=ir.Func() as kernel):
                yield from _outline(kernel.loops, indent)
            case ir.Invoke(function, library=str(library)):
                yield f"{indent}call {function} of {library}"
            case ir.Block(name):
                yield indent + name
            case _:
                for nested in ir.bodies(stmt):
                    yield from _outline(nested, indent)


def _loop_text(loop: ir.For) -> str:
    sparse = [tensor.name for tensor in ir.tensors_in(*ir.own_exprs(loop)) if tensor.is_sparse]
    if isinstance(loop.domain, ir.Merge):
        domain = f"merging {' and '.join(sparse)}"
    else:
        domain = f"stored in {' and '.join(sparse)}" if sparse else f"< {loop.domain.extent}"
    return f"{loop.var.name} {domain}" + ("" if loop.kind == "serial" else f" ({loop.kind})")
