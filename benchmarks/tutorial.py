"""The product that docs/tutorial.md schedules by hand, taken from that page itself."""

import io
import re
import runpy
import tempfile
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import numpy as np

import einloom as el

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"


@cache
def _built():
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        program = Path(folder, "tutorial.py")
        program.write_text("\n".join(re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text())))
        return el.build(runpy.run_path(str(program))["sch"])["matmul"]


def matmul(A, B):
    C = np.empty_like(A)
    _built()(A, B, C)
    return C
