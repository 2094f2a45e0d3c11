"""Damaged tensor files. One that is read must hold what a plain reader finds in it."""

import bz2
import gzip
import io
import lzma
import re
import tempfile
import zipfile
from collections import Counter
from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import einloom as el
from fuzz import arrays
from fuzz.mutations.damage import damaged_bytes, damaged_text

_MIRRORS = {"symmetric": lambda x: x, "skew-symmetric": lambda x: -x, "hermitian": np.conj}
_PACKERS = {
    ".gz": partial(gzip.compress, mtime=0),
    ".bz2": partial(bz2.compress, compresslevel=1),
    ".xz": partial(lzma.compress, preset=0),
}


def read(case, content, suffix):
    """The shape and the non-zeros."""
    case.note(content[:2000])
    if case.chance(0.05):
        packing = case.pick(*_PACKERS)
        content, suffix = _PACKERS[packing](content), suffix + packing
        content = damaged_bytes(case, content) if case.chance(0.5) else content
    with tempfile.NamedTemporaryFile(suffix=suffix) as file:
        Path(file.name).write_bytes(content)
        is_dense = suffix.startswith(".npy")
        return entries(el.read_tensor(file.name, "dense" if is_dense else "coo"))


def entries(tensor):
    if isinstance(tensor, np.ndarray):
        places, values = np.argwhere(tensor).T, tensor[tensor != 0]
        return tensor.shape, summed(map(tuple, places.T.tolist()), values.tolist())
    places = [tensor.coordinates(level).tolist() for level in range(len(tensor.shape))]
    return tensor.shape, summed(zip(*places, strict=True), tensor.values.tolist())


def summed(places, values):
    totals = Counter()
    for place, value in zip(places, values, strict=True):
        totals[place] += value
    return {place: value for place, value in totals.items() if value}


def assert_holds(got, shape, wanted):
    assert (got[0], got[1].keys()) == (tuple(shape), wanted.keys()), (got, shape, wanted)
    values = np.array([[got[1][place], value] for place, value in wanted.items()], complex)
    np.testing.assert_allclose(*values.reshape(-1, 2).T, rtol=1e-12)


def _rows(text):
    """The words on each line that has any."""
    lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff").replace('"', " "))
    rows = [re.split("[%#]", line)[0].split() for line in lines]
    return [row for row in rows if row]


def real_number(word):
    return float(word.lower().replace("d", "e"))


def spelled(case, number):
    return case.pick("{}", "{}", "{}.25", "{}e-1", "{:+}.5D+01").format(number)


def _matrix_market(case):
    field = case.pick("real", "real", "integer", "complex", "pattern")
    is_dense = field != "pattern" and case.chance(0.25)
    symmetry = case.pick("general", "general", *_MIRRORS)
    # A long table goes to another parser.
    rows = 100 if case.chance(0.02) else case.rng.randint(1, 5)
    columns = rows + case.pick(0, 2) * (symmetry == "general")
    places = [(i, j) for j in range(columns) for i in range(rows)]
    least = {"general": -columns, "skew-symmetric": 1}.get(symmetry, 0)
    places = [(i, j) for i, j in places if i - j >= least and (is_dense or case.chance(0.6))]
    lines = [f"%%MatrixMarket matrix {'array' if is_dense else 'coordinate'} {field} {symmetry}"]
    lines += ["% a comment"] * case.chance(0.3)
    lines += [f"{rows} {columns}" + f" {len(places)}" * (not is_dense)]
    for i, j in places:
        number = case.rng.randint(-9, 9)
        real = f"{number}.5" if rows == 100 else spelled(case, number)
        words = {"real": [real], "integer": [number], "complex": [real, i - j], "pattern": []}
        lines.append(" ".join(map(str, [i + 1, j + 1] * (not is_dense) + words[field])))
    return "\n".join(lines) + "\n"


def check_mtx(case):
    text = _matrix_market(case)
    text = damaged_text(case, text, case.pick(0, *[text.index("\n")] * 3))
    got = read(case, text.encode(), ".mtx")
    *_, format, field, symmetry = re.search(r"\S.*", text.lower().replace("\r", "\n"))[0].split()
    sizes, *table = _rows(text)
    rows, columns, *count = map(int, sizes)
    if format == "array":
        least = {"general": -columns, "skew-symmetric": 1}.get(symmetry, 0)
        places = [
            (i, j) for j in range(columns * bool(rows)) for i in range(rows) if i - j >= least
        ]
    else:
        assert count == [len(table)]
        places, table = [(int(i) - 1, int(j) - 1) for i, j, *_ in table], [r[2:] for r in table]
    assert all(len(row) == {"pattern": 0, "complex": 2}.get(field, 1) for row in table)
    number = int if field == "integer" else real_number
    values = [complex(*map(number, row or ["1"])) for row in table]
    for (i, j), value in list(zip(places, values, strict=True)):
        assert 0 <= i < rows and 0 <= j < columns
        if symmetry != "general" and i != j:
            places.append((j, i))
            values.append(_MIRRORS[symmetry](value))
    assert_holds(got, (rows, columns), summed(places, values))


def _listed_tensor(case, base):
    shape = [case.rng.randint(1, 5) for _ in range(case.pick(1, 2, 3, 3, 4))]
    places = case.data.integers(0, shape, (case.rng.randint(1, 8), len(shape))) + base
    return shape, [" ".join([*map(str, at), spelled(case, n - 3)]) for n, at in enumerate(places)]


def _assert_lists(got, table, base):
    places = [tuple(int(Decimal(word)) - base for word in row[:-1]) for row in table]
    assert all(0 <= at < size for place in places for at, size in zip(place, got[0], strict=True))
    assert_holds(got, got[0], summed(places, [real_number(row[-1]) for row in table]))


def check_tns(case):
    shape, lines = _listed_tensor(case, case.pick(1, 1, 0))
    rank, sizes, count = str(len(shape)), " ".join(map(str, shape)), str(len(lines))
    note = f"# einloom 1 shape={sizes.replace(' ', ',')} dtype=float64"
    head = case.pick([], [], [note], [f"{rank} {count}", sizes], ["sptensor", rank, sizes, count])
    text = damaged_text(case, "\n".join([*head, *lines]) + "\n")
    got, table = read(case, text.encode(), ".tns"), _rows(text)
    if table[:1] == [["sptensor"]] and len(table[1]) == 1:
        table = [table[1] + table[3], table[2], *table[4:]]
    if not all(re.fullmatch(r"[-+\d.eD]+|nan|inf", word) for row in table for word in row):
        return False  # it has a title or another separator, as the checks of tables do
    if len(set(map(len, table))) > 1:
        (rank, *count), sizes, *table = table
        assert (int(rank), *map(int, count)) == (len(sizes), len(table))[: 1 + len(count)]
        assert got[0] == tuple(map(int, sizes))
    return _assert_lists(got, table, all(real_number(word) for row in table for word in row[:-1]))


def check_ttx(case):
    shape, lines = _listed_tensor(case, 1)
    banner = "%%MatrixMarket tensor coordinate real general\n"
    text = "\n".join([" ".join(map(str, [*shape, len(lines)])), *lines])
    text = damaged_text(case, banner + text, len(banner))
    got, (sizes, *table) = read(case, text.encode(), ".ttx"), _rows(text)
    assert (*got[0], len(table)) == tuple(map(int, sizes))
    _assert_lists(got, table, 1)


def _damaged_npy(case, content):
    """Often in the text of the header, whose length is then put right."""
    if case.chance(0.5):
        return damaged_bytes(case, content)
    end = content.index(b"\n", 10)
    header = damaged_text(case, content[10:end].decode().rstrip()).encode() + b"\n"
    return content[:8] + len(header).to_bytes(2, "little") + header + content[end + 1 :]


def sample(case, rank):
    shape = [case.pick(*arrays.SMALL_SIZES) for _ in range(rank)]
    return arrays.values(case, shape, case.pick("f4", "f8", "i2", "u1", "bool", "c8"))


def check_npy(case):
    array = sample(case, case.rng.randrange(4))
    array = array.astype(array.dtype.newbyteorder(case.pick(*"<<>")), order=case.pick(*"CF"))
    np.save(file := io.BytesIO(), array)
    content = _damaged_npy(case, file.getvalue())
    assert_holds(read(case, content, ".npy"), *entries(np.load(io.BytesIO(content))))


def check_npz(case):
    kind = case.pick("csr", "csc", "coo", "bsr", "dia")
    sp.save_npz(file := io.BytesIO(), sp.coo_array(sample(case, 2)).asformat(kind))
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(file := io.BytesIO(), "w") as new:
        names, whole = old.namelist(), case.chance(0.2)
        victim = None if whole else case.pick(*names)
        for name in names:
            content = old.read(name)
            if name == victim and case.chance(0.5):
                data = content.index(b"\n", 10) + 1
                content = content[:data] + damaged_bytes(case, content[data:])
            elif name == victim:
                content = _damaged_npy(case, content)
            new.writestr(zipfile.ZipInfo(name), content, case.pick(0, zipfile.ZIP_DEFLATED))
    content = damaged_bytes(case, file.getvalue()) if whole else file.getvalue()
    got = read(case, content, ".npz")
    if max(got[0], default=0) > 10_000:
        return False
    try:
        matrix = sp.load_npz(io.BytesIO(content))
    except (ValueError, TypeError, KeyError):  # it is stricter about parts that we have no use for
        return False
    return assert_holds(got, *entries(matrix.toarray()))
