"""What matrix collections publish: Rutherford-Boeing, MATLAB's files, and archives."""

import bz2
import gzip
import io
import lzma
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import einloom as el

X = np.array([[1.5, 0, -2e-120], [-7e200, 0.1, 0]])
PACKERS = {".gz": gzip, ".bz2": bz2, ".xz": lzma}


def saved(save, *args, stream=io.BytesIO, **named):
    save(file := stream(), *args, **named)
    return file.getvalue()


@pytest.mark.parametrize(
    "x", [X, -abs(X), np.arange(-60, 60).reshape(10, 12), np.tile(X, (20, 30))]
)
def test_what_hb_write_writes(read, x):
    text = saved(scipy.io.hb_write, sp.csc_array(x), stream=io.StringIO)
    for content in (text, text.replace("\n", "\r\n\r\n"), text.split("\n", 1)[1]):
        np.testing.assert_array_equal(read(content, "a.rb").toarray(), x, strict=True)


def test_a_fault_far_into_a_section_has_its_line(read):
    x = sp.csc_array(np.ones((50, 50)))
    lines = saved(scipy.io.hb_write, x, stream=io.StringIO).splitlines()
    lines[600] = "1.0 25 1.0"
    with pytest.raises(el.ParseError, match=":601: the format would rescale '25'"):
        read("\n".join(lines), "a.rb")


def boeing(kind="rsa", format="(1P,3D9.2)", values=" 1.00D+00-2.00D 01 3.00-100", rows="122"):
    return f"title\n3 1 1 1\n{kind} 2 2 3 0\n(3I1) (3I1) {format}\n134\n{rows}\n{values}\n"


@pytest.mark.parametrize(
    "text,want",
    [
        (boeing(), [[1, -20], [-20, 3e-100]]),
        (boeing("RUA", "(3F4.1)", "10.020.0-3.0"), [[10, 0], [20, -3]]),
        (boeing("psa", "", ""), [[1, 1], [1, 1]]),
        (boeing("iza", "(2I3)", "0 5\n0"), [[0, -5], [5, 0]]),
        (boeing("cha", "(6F4.0)", "1 0 2 3 4 0"), [[1, 2 - 3j], [2 + 3j, 4]]),
        (
            boeing().replace("1 1\n", "1 1 1\n").replace(")\n", ") (2F4.1)\nF 1 0\n") + "1.0 2.0",
            [[1, -20], [-20, 3e-100]],
        ),
    ],
)
def test_fortran_fields_and_every_type(read, text, want):
    assert read(text, "a.rsa").toarray().tolist() == want


@pytest.mark.parametrize(
    "text,message",
    [
        ("1 2 3\n", ":3: expected a Rutherford-Boeing type"),
        (boeing("rse"), ":3: .*finite elements"),
        (boeing(format="(3A9)"), ":4: expected 3 Fortran formats"),
        (boeing().replace("134", "143"), ":5: the column pointers must rise from 1 to 4"),
        (boeing(rows="123"), ":6: the row index 3 is out of range"),
        (boeing(rows="121"), ":6: entry .* mirrors"),
        (boeing(values="1.0D0 2.0D0"), ":7: expected 3 fields of width 9"),
        (boeing(values="1.0D0 2,0D0 3.0D0"), ":7: .*add a decimal point|:7: .*has a comma"),
        (boeing(values="1.0D0 2.5 3.0D0"), ":7: the format would rescale '2.5'"),
        (boeing(format="(3F4.1)", values="1.0 25 3.0"), ":7: the format would rescale '25'"),
        (boeing(values=""), ":7: the file ends at value 0 of the 3"),
        (boeing() + "4.0\n", ":8: the file goes on past"),
    ],
)
def test_bad_rutherford_boeing(read, text, message):
    with pytest.raises(el.ParseError, match=message):
        read(text, "a.rb")


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("dtype", ["f8", "f4", "c8", "c16", "i1", "u2", "i8", "u8", "bool"])
def test_what_savemat_writes(read, dtype, packed):
    x = (np.arange(24).reshape(2, 3, 4) * (1 - 2j if dtype[0] == "c" else 1)).astype(dtype)
    content = saved(scipy.io.savemat, {"note": "text", "x": x}, do_compression=packed)
    np.testing.assert_array_equal(read(content, "a.mat"), x, strict=True)
    content = saved(scipy.io.savemat, {"S": sp.csc_array(x[0])}, do_compression=packed)
    assert read(content, "a.mat").toarray().tolist() == x[0].tolist()


@pytest.mark.parametrize(
    "kind", ["matrix", "3dmatrix", "complex", "minus", "sparse", "sparsecomplex", "logical_sparse"]
)
def test_what_matlab_writes(kind):
    """SciPy ships files from several versions of MATLAB, in both orders of bytes."""
    folder = Path(scipy.io.matlab.__file__).parent / "tests" / "data"
    if not (paths := [*folder.glob(f"test{kind}_*.mat"), *folder.glob(f"{kind}.mat")]):
        pytest.skip("this SciPy has no test data")
    for path in paths:
        (want,) = [
            x for name, x in scipy.io.loadmat(path, spmatrix=False).items() if name[0] != "_"
        ]
        got = el.read_tensor(path, "dense")
        np.testing.assert_array_equal(got, want.toarray() if sp.issparse(want) else want)
        assert got.dtype in ("float64", "complex128", "bool")


def test_a_suitesparse_problem(read):
    problem = {"title": "a matrix", "b": np.ones(2), "A": sp.csc_array(X), "aux": {"n": 1}, "id": 9}
    assert (read(saved(scipy.io.savemat, {"Problem": problem}), "a.mat").toarray() == X).all()


PLAIN_MAT = saved(scipy.io.savemat, {"A": X})
SPARSE_MAT = saved(scipy.io.savemat, {"A": sp.csc_array(X)})


@pytest.mark.parametrize(
    "content,cause",
    [
        (saved(scipy.io.savemat, {"A": X, "s": {"b": X}}), r"several arrays \(A, s.b\)"),
        (saved(scipy.io.savemat, {"A": X, "b": X}, format="4"), r"several arrays \(A, b\)"),
        (saved(scipy.io.savemat, {"A": "text"}), "no variable is a numeric array"),
        (b"# Created by Octave\n1 2\n", "text.*-v7"),
        (b"MATLAB 7.3".ljust(124) + b"\0\2IM", "HDF5.*-v7"),
        (PLAIN_MAT[:-1], "cut short"),
        (PLAIN_MAT[:176] + b"\x08" + PLAIN_MAT[177:], "type 8 stands where numbers belong"),
        (SPARSE_MAT[:184] + b"\x07" + SPARSE_MAT[185:], "index 7 is out of range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_mat_files(read, content, cause):
    with pytest.raises(el.ParseError, match=f"a.mat: .*{cause}"):
        read(content, "a.mat")


MTX = saved(scipy.io.mmwrite, sp.coo_array(X))


def tar(members, mode="w:gz"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


@pytest.mark.parametrize(
    "name,content",
    [
        ("saved (1).tar.gz", tar({"m/m_b.mtx": b"", "m/m.mtx": MTX, "m/m.txt": b"notes"})),
        ("a.tgz", tar({"._x.mtx": b"", "README.txt": b"", "x.mtx": MTX})),
        ("a.tar", tar({"x.mtx.bz2": bz2.compress(MTX)}, "w")),
        ("a.tar.xz", tar({"m/m.mat": SPARSE_MAT}, "w:xz")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_archives(read, tmp_path, name, content):
    assert (read(content, name).toarray() == X).all()
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(
    "content,cause",
    [
        (tar({"a.mtx": MTX, "b.mtx": MTX}), r"several tensors \(a.mtx, b.mtx\)"),
        (tar({"inner.tar": b""}), "no tensor file"),
        (tar({"m.mtx": MTX + b"1 1 1\n"}), r" \(m.mtx\):8: the header promises"),
        (tar({"m.mtx": MTX}, "w")[:550], "not a readable tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives(read, content, cause):
    with pytest.raises(el.ParseError, match=f"a.tar.gz.*{cause}"):
        read(content, "a.tar.gz")


@pytest.mark.parametrize("suffix", PACKERS)
def test_each_compression(read, tmp_path, suffix):
    library = PACKERS[suffix]
    packed = library.compress(MTX[:60]) + library.compress(MTX[60:])  # as parallel packers write
    assert (read(packed, f"a.mtx{suffix}").toarray() == X).all()
    for damaged in (packed[:-5], packed[:30] + bytes(8) + packed[38:]):
        with pytest.raises(el.ParseError, match="data is damaged"):
            read(damaged)
    el.write_tensor(path := tmp_path / f"x.npy{suffix}", X)
    assert (np.load(io.BytesIO(library.decompress(path.read_bytes()))) == X).all()


def test_nothing_unpacks_past_the_limit(read, monkeypatch):
    monkeypatch.setattr("einloom.storage.files.streams.memory_limit", lambda: 1 << 20)
    rows = b"1,1\n" * 300_000
    files = {
        "a.csv.bz2": bz2.compress(rows[:2] + bytes(len(rows))),
        "a.csv.xz": lzma.compress(rows, preset=0),
        "a.tar.gz": tar({"a.csv": rows}),
        "a.tar": tar({"a.csv.gz": gzip.compress(rows)}, "w"),
        "a.mat": saved(scipy.io.savemat, {"A": np.zeros(150_000)}, do_compression=True),
    }
    for name, content in files.items():
        with pytest.raises(el.LimitError, match=f"{name}.* unpacks to more than fits"):
            read(content, name)
