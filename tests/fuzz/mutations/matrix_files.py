"""Damaged files of the kinds that matrix collections publish."""

import io
import tarfile

import numpy as np
import scipy.io
import scipy.sparse as sp

from fuzz.mutations.damage import damaged_bytes, damaged_text
from fuzz.mutations.files import assert_holds, entries, read, real_number, sample, summed


def _matrix(case):
    x = case.data.integers(-3, 4, (case.rng.randint(1, 5), case.rng.randint(1, 5))) / 4
    x[0, 0] = 1
    return sp.csc_array(x)


def check_rb(case):
    scipy.io.hb_write(file := io.StringIO(), _matrix(case))
    text = damaged_text(case, file.getvalue(), case.pick(81, 81, 81, 250))
    got = read(case, text.encode(), ".rb")
    try:
        kind, rows, columns, count = text[: text.index("(")].splitlines()[-1].split()[:4]
        numbers = list(map(real_number, text[text.rindex(")") + 1 :].split()))
    except ValueError:  # fields touch, or there is a comment
        return False
    columns, count = int(columns), int(count)
    if kind != "RUA" or len(numbers) != columns + 1 + 2 * count:
        return False
    starts, indices, values = np.split(numbers, [columns + 1, columns + 1 + count])
    places = [
        (int(indices[at - 1]) - 1, j)
        for j in range(columns)
        for at in range(int(starts[j]), int(starts[j + 1]))
    ]
    return assert_holds(got, (int(rows), columns), summed(places, values))


def check_mat(case):
    """`loadmat` can't judge a damaged file, as some end its process. A checksum can."""
    x = case.pick(sample(case, 2), sample(case, 3), _matrix(case), _matrix(case) * 1j)
    kind = case.pick("plain", "plain", "struct", "packed", *["4"] * (x.ndim == 2))
    variables = {"Problem": {"A": x, "id": 7, "name": "x"}} if kind == "struct" else {"A": x}
    options = {"format": "4" if kind == "4" else "5", "do_compression": kind == "packed"}
    scipy.io.savemat(file := io.BytesIO(), variables, **options)
    content, kept = file.getvalue(), 0 if kind == "4" else 116
    content = b"MATLAB".ljust(kept)[:kept] + damaged_bytes(case, content[kept:])  # with no date
    got = read(case, content, ".mat")
    if kind != "packed":
        return False
    return assert_holds(got, *entries(x.toarray() if sp.issparse(x) else x))


def check_tar(case):
    x = _matrix(case)
    scipy.io.mmwrite(matrix := io.BytesIO(), x)
    layout = case.pick(tarfile.PAX_FORMAT, tarfile.GNU_FORMAT)
    name = "a" * case.pick(1, 120)  # a long name takes a header of its own
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=layout) as archive:
        member = tarfile.TarInfo(f"{name}/{name}.mtx")
        member.size = matrix.tell()
        archive.addfile(member, io.BytesIO(matrix.getvalue()))
    content = file.getvalue()
    data = content.index(b"%%Matrix")
    header = bytearray(damaged_bytes(case, content[:data]).ljust(data, b"\0")[:data])
    if case.chance(0.7):  # with the checksum put right
        header[148:156] = b" " * 8
        header[148:156] = b"%06o\0 " % sum(header[:512])
    got = read(case, bytes(header) + content[data:], ".tar")
    assert got[0] == x.shape
