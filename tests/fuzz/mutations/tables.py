"""Damaged tables. One that is read must hold each line that has only numbers, in order."""

import re
from decimal import Decimal

import numpy as np

from fuzz.mutations.damage import damaged_text
from fuzz.mutations.files import assert_holds, entries, read, real_number, spelled, summed


def _read_table(case, rows, suffix):
    """What einloom finds in the damaged rows, and their words, or None if they are now unclear."""
    separator = case.pick(",", ",", ";", "\t", " ", ", ")
    names = separator.join("uvwxy"[: len(rows[0])])
    head = case.pick("", "", f"{names}\n", f"A table from 2024 with a title\n\n{names}\n")
    body = damaged_text(case, "".join(separator.join(row) + "\n" for row in rows))
    got = read(case, (head + body).encode(), suffix)
    lines = re.split(r"\r\n?|\n", re.sub(r"(?m)^\s*[%#].*|[ \t]# .*", "", body.replace("\r", "\n")))
    words = [re.findall(r'[^\s,;|"\ufeff]+', line) for line in lines]
    is_clear = "," in separator or "," not in body
    is_clear &= not re.search(r"[A-CF-Za-cf-z_é²]|(?<![\d.])[eD]", body.replace("nan", ""))
    return got, [row for row in words if row] if is_clear else None


def check_csv(case):
    shape = case.rng.randint(1, 4), case.rng.randint(1, 5)
    rows = [[spelled(case, n) for n in row] for row in case.data.integers(-9, 9, shape)]
    got, table = _read_table(case, rows, ".csv")
    if table is None:
        return False
    return assert_holds(got, *entries(np.array([list(map(real_number, row)) for row in table])))


def check_edges(case):
    weights = case.pick(0, 1)
    edges = case.data.integers(0, 12, (case.rng.randint(1, 6), 2))
    rows = [[str(i), str(j), *[spelled(case, i - j)] * weights] for i, j in edges]
    got, table = _read_table(case, rows, ".edges")
    if table is None:
        return False
    places = [tuple(int(Decimal(word.replace("D", "e"))) for word in row[:2]) for row in table]
    values = [real_number([*row, "1"][2]) for row in table]
    return assert_holds(got, [max(map(max, places)) + 1] * 2, summed(places, values))
