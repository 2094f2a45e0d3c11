"""Damaged files of patterns. Those that are read must be fit to search with."""

import tempfile
from pathlib import Path

from helpers.pattern_files import OF_INTEGERS, PROGRAM, SCRIPT, TABLEGEN

import einloom as el
from einloom.frontends.patterns import load_patterns
from fuzz.mutations.damage import damaged_text


def check(case):
    name, text = case.pick(("p.td", TABLEGEN), ("p.td", OF_INTEGERS), ("p.py", SCRIPT))
    case.note(text := damaged_text(case, text))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(text.encode(errors="surrogatepass"))
        patterns = load_patterns(str(path))
    el.match(el.parse(PROGRAM, "c", defines={"IN": "float", "OUT": "float"}), patterns)
    return False
