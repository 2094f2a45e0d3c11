"""Damaged logs of `tune`. A winner that is read from one must still give the right result."""

import json
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from helpers import ROOT

import einloom as el
from einloom.tuning.log import read_log
from einloom.tuning.saved import with_winner
from fuzz.mutations.damage import damaged_json, damaged_text
from fuzz.mutations.languages import SHARE_COMPILED

# What the log was made for.
SPMV = """
@T.prim_func
def spmv(S: T.Buffer((4000, 8), "float64", format="csr"), x: T.Buffer((8,), "float64"),
         y: T.Buffer((4000,), "float64")):
    for i, j in T.grid(4000, 8):
        with T.block("y"):
            vi, vj = T.axis.remap("SR", [i, j])
            y[vi] += S[vi, vj] * x[vj]
"""


def check(case):
    lines = (ROOT / "tests/tuning/version_1.jsonl").read_text().splitlines()
    at = case.pick(0, 1, 2, 2, 2, 3, 4)  # the winning trial matters most
    as_json = json.dumps(damaged_json(case, json.loads(lines[at])))
    lines[at] = as_json if case.chance(0.7) else damaged_text(case, lines[at])
    case.note(lines[at])
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "log.jsonl")).write_text("\n".join(lines), "utf-8")
        read_log(path).save(path)
        func = with_winner(el.parse(SPMV, "script"), path)["spmv"]
    if not case.chance(SHARE_COMPILED):
        return False
    compiled, format = el.build(func), func.params[0].format
    S, x, y = sp.eye_array(4000, 8), np.arange(8.0), np.ones(4000)
    args = [el.convert(S, format) if format else S.toarray(), x, y]
    return case.expect(compiled, args, None, [args[0], x, y + S @ x])
