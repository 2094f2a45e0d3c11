"""Runs a page of the manual as a reader would: its blocks in order, in the current folder.

| A block | Is |
| whose first line is a comment that names a file of this repository | compared with that file |
| whose first line is a comment that names any other file | saved under that name |
| of `python` | run, with the variables of those before it |
| of `sh` | run, but for the lines that install, test or benchmark |
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

import einloom as el
from einloom import cli
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_FILE_NAME = re.compile(r"(?:#|//) ([\w/-]+\.\w+)\n")
_NOT_RUN = ("pip ", "git ", "make ", "pytest ", "python -m ")


def run_page(page):
    """Gives the variables that its Python leaves. Skips if it needs what isn't installed."""
    names, text = {"__name__": "__main__"}, page.read_text()
    try:
        for block in _BLOCK.finditer(text):
            language, code = block.groups()
            if named := _FILE_NAME.match(code):
                _file(named[1], code[named.end() :])
            elif language == "python":
                _python(page, text.count("\n", 0, block.start(2)), code, names)
            elif language == "sh":
                for line in code.replace("\\\n", "").splitlines():
                    _shell(line)
    except (ModuleNotFoundError, el.Error, SystemExit) as error:
        missing = getattr(error, "name", None) or "einloom"
        if "pip install" in str(error) or not missing.startswith("einloom"):
            pytest.skip(str(error))
        raise
    return names


def _file(name, contents):
    if "/" not in name:
        Path(name).write_text(contents)
        return
    source = {line.strip() for line in (ROOT / name).read_text().splitlines()}
    assert {line.strip() for line in contents.splitlines()} - {"...", ""} <= source, name


def _python(page, lines_before, code, names):
    """A script is read from its file, so each block gets one, with the page's line numbers."""
    program = Path(f"{page.stem}_{lines_before}.py").resolve()
    program.write_text("\n" * lines_before + code)
    exec(compile(program.read_text(), program, "exec"), names)


def _shell(line):
    words = shlex.split(line, comments=True)
    if not words or f"{' '.join(words)} ".startswith(_NOT_RUN):
        return
    if words[0] == "einloom" and not {"|", ">", "&&"} & {*words}:
        with patch.object(sys, "argv", words), pytest.raises(SystemExit) as stop:
            cli.main()
        if stop.value.code:
            raise stop.value
    elif words[0] in ("cc", "gcc", "clang") and not shutil.which(words[0]):
        pytest.skip(f"there is no {words[0]}")
    else:
        line = re.sub(r"(?<![\w./-])einloom ", f"{Path(sys.executable).parent}/einloom ", line)
        subprocess.run(line, shell=True, check=True)
