"""`einloom match`: the report by line, and the C file with the calls put in."""

from typing import Any

from einloom import ir
from einloom.backends.cpu.target import resolve
from einloom.driver import pipeline
from einloom.frontends.languages import language_of, load
from einloom.ir import limits
from einloom.matching import Matching, match
from einloom.storage.files.streams import writing
from einloom.storage.sources import read_bytes, verbatim
from einloom.writers.c.rewriting import rewritten


def match_file(source: str, patterns: list[str], output: str | None, **options: Any) -> list[str]:
    """The lines of the report."""
    if output is not None and language_of(source) != "c":
        raise ir.ArgumentError("-o writes C back, so the program must be a .c file")
    module = load(source, **options)
    found = match(module, patterns)
    files = {name: func.location.file if func.location else source for name, func in module.items()}
    rows = [(files[x.function], x.line, str(x)) for x in found._findings]
    for name, error in module.skipped.items():
        if name != "main" and error.location:
            reason = error.message.partition("\n")[0]
            rows.append((error.location.file, error.location.line, f"{name} is skipped: {reason}"))
    if output is not None:
        own = {each.function for each in found.matches if files[each.function] == source}
        _write(source, output, found, own)
    counts = len(found.matches), len(found.misses)
    total = f"{counts[0]} match{'es' * (counts[0] != 1)}, {counts[1]} miss{'es' * (counts[1] != 1)}"
    return [*[f"{file}:{line}: {text}" for file, line, text in sorted(rows)], total]


def _write(source: str, output: str, found: Matching, names: set[str]) -> None:
    functions = [
        pipeline.portable(ir.without_calls(func, implemented=True), resolve())
        for name, func in found.schedule.mod.items()
        if name in names
    ]
    text = rewritten(verbatim(read_bytes(source, limits.SOURCE), source), functions)
    with writing(output) as file:
        file.write(text.encode(errors="surrogateescape"))
