"""`einloom match`: the report by line, and the C file with the calls put in."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from einloom import ir
from einloom.backends.cpu.target import resolve
from einloom.driver import pipeline
from einloom.frontends.languages import content_of, language_of, load
from einloom.frontends.patterns import SUFFIXES, load_patterns
from einloom.ir import limits
from einloom.ir.records import record
from einloom.matching import Match, Matching, Miss, match
from einloom.schedule.patterns import Pattern
from einloom.storage.files.streams import writing
from einloom.storage.sources import C_COMMENTS, decoded, verbatim
from einloom.writers.c.rewriting import Replacement, rewritten

if TYPE_CHECKING:
    from einloom.frontends.c.outlining import OutlinedLoop, SourceLoop

Patterns = list[str | Pattern]
Row = tuple[str, int, Match | Miss | str]  # a file, a line, and what was found there


def match_file(source: str, names: list[str], output: str | None, **options: Any) -> list[str]:
    """The lines of the report. Each of `names` is a built-in set, or a file of patterns."""
    if output is not None and language_of(source) != "c":
        raise ir.ArgumentError("-o writes C back, so the program must be a .c file")
    patterns: Patterns = []
    for name in names:
        patterns += load_patterns(name) if name.endswith(SUFFIXES) else [name]
    rows = (
        _survey(source, patterns, options)
        if output is None
        else _rewrite(source, patterns, output, options)
    )
    matches, misses = (sum(isinstance(x, kind) for _, _, x in rows) for kind in (Match, Miss))
    total = f"{matches} match{'es' * (matches != 1)}, {misses} miss{'es' * (misses != 1)}"
    lines = sorted((file, line, str(found)) for file, line, found in rows)
    return [*[f"{file}:{line}: {text}" for file, line, text in lines], total]


def _survey(source: str, patterns: Patterns, options: dict[str, Any]) -> list[Row]:
    module = load(source, **options)
    files = {name: func.location.file if func.location else source for name, func in module.items()}
    rows: list[Row] = [(files[x.function], x.line, x) for x in match(module, patterns)._findings]
    for name, error in module.skipped.items():
        if name != "main" and error.location:
            rows.append(
                (error.location.file, error.location.line, f"{name} is skipped: {_reason(error)}")
            )
    return rows


def _reason(error: ir.Error) -> str:
    return error.message.partition("\n")[0]


@record
class _Nest:
    loop: "SourceLoop"
    outlined: "OutlinedLoop"
    found: Matching


def _rewrite(source: str, patterns: Patterns, output: str, options: dict[str, Any]) -> list[Row]:
    from einloom.frontends.c.outlining import outermost_loops
    from einloom.frontends.c.pipeline import unit_of

    content = content_of(source, limits.SOURCE)
    unit = unit_of(decoded(content, source, comments=C_COMMENTS), source, **options)
    rows: list[Row] = []
    own = [x for x in outermost_loops(unit) if x.location and x.location.file == source]
    nests = list(_nests(own, patterns, rows))
    rows += [(source, each.line, each) for nest in nests for each in nest.found._findings]
    replacements = [_replacement(nest) for nest in nests if nest.found.matches]
    text = rewritten(verbatim(content, source), replacements)
    with writing(output) as file:
        file.write(text.encode(errors="surrogateescape"))
    return rows


def _nests(
    loops: Iterable["SourceLoop"], patterns: Patterns, skipped: list[Row]
) -> Iterator[_Nest]:
    """The smallest that give all the matches, so that the least text changes."""
    for loop in loops:
        assert loop.location is not None
        try:
            outlined = loop.outlined()
        except ir.ParseError as error:
            skipped.append(
                (loop.location.file, loop.location.line, f"left as it is: {_reason(error)}")
            )
            yield from _nests(loop.inner, patterns, skipped)
            continue
        whole = _Nest(loop, outlined, match(outlined.func, patterns))
        if not whole.found.matches:
            yield whole
            continue
        parts = list(_nests(loop.inner, patterns, []))
        yield from parts if _calls(parts) >= _calls([whole]) else [whole]


def _calls(nests: list[_Nest]) -> Counter[tuple[int, str, int]]:
    """Those in the nests' own text, as one in a function that they call is made there."""
    found = [(x, nest.loop.location) for nest in nests for x in nest.found.matches]
    own = [x for x, place in found if place and place.end and place.line <= x.line <= place.end[0]]
    return Counter((each.line, each.pattern, len(each.loops)) for each in own)


def _replacement(nest: _Nest) -> Replacement:
    (func,), outlined = nest.found.schedule.mod.values(), nest.outlined
    flat = pipeline.portable(ir.without_calls(func, implemented=True), resolve())
    note = f"einloom match: {'; '.join(map(str, nest.found.matches))}".replace("*/", "* /")
    return Replacement(
        flat, outlined.arguments, outlined.pointers, outlined.needs_braces, note, nest.loop.home
    )
