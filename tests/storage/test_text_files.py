import gzip
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import einloom as el
from einloom.ir import FLOAT64, INT64
from einloom.storage.files.plain_lines import is_plain, whole_words
from einloom.storage.files.text import TextFile

FIXTURES = Path(__file__).parent / "fixtures"
BANNER = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = BANNER + "% a comment\n2 3 3\n1 1 1.5e+02\n2 1 2.5\n2 3 -.25\n"
MATRIX = [[150, 0, 0], [2.5, 0, -0.25]]


def headers():
    for layout in ("coordinate", "array"):
        for field in ("real", "integer", "unsigned-integer", "complex", "pattern"):
            for symmetry in ("general", "symmetric", "skew-symmetric", "hermitian"):
                signed = field not in ("pattern", "unsigned-integer")
                valid = {"skew-symmetric": signed, "hermitian": field == "complex"}
                if valid.get(symmetry, True) and (layout, field) != ("array", "pattern"):
                    yield layout, field, symmetry


@pytest.mark.parametrize("n", [5, 240])  # the larger files go the fast way
@pytest.mark.parametrize("layout,field,symmetry", list(headers()))
def test_every_header(tmp_path, layout, field, symmetry, n):
    rng = np.random.default_rng(n)
    x = rng.integers(1, 99, (n, n)) * (rng.random((n, n)) < 0.4)
    x = {
        "real": x * rng.standard_normal((n, n)) * 10.0 ** rng.integers(-30, 30, (n, n)),
        "complex": x * (0.1 - 3j),
        "unsigned-integer": x.astype("uint64"),
    }.get(field, x)
    mirrored = {"symmetric": x.T, "skew-symmetric": -x.T, "hermitian": x.T.conj()}
    x = x[:, 1:] if symmetry == "general" else x + mirrored[symmetry]
    x = (x != 0) * 1.0 if field == "pattern" else x
    path = tmp_path / "a.mtx"
    scipy.io.mmwrite(path, x if layout == "array" else sp.coo_array(x), "", field, None, symmetry)
    got = el.read_tensor(path)
    if layout == "coordinate":
        assert type(got) is sp.csr_array and got.has_canonical_format
        got = got.toarray()
    np.testing.assert_array_equal(got, x, strict=True)


RESAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1 comment": lambda text: text.replace("comment", "comm\xe9nt").encode("latin-1"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "cr crlf": lambda text: text.replace("\n", "\r\r\n"),
    "tabs": lambda text: text.replace(" ", "\t"),
    "padding": lambda text: text.replace(" ", "   ").replace("\n", " \n  "),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "upper case": str.upper,
    "lower case": str.lower,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n \n"),
    "late comments": lambda text: text.replace("\n2 1", " % one\n% two\n2 1"),
    "no final newline": str.rstrip,
    "quotes": lambda text: text.replace("2 1 2.5", '"2" "1" "2.5"'),
    "fortran": lambda text: text.replace("e+", "D+"),
    "plus signs": lambda text: text.replace("2 1 2.5", "+2 01 +2.5"),
    "minus sign": lambda text: text.replace("-", "\N{MINUS SIGN}"),
    "gzip under a plain name": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("zeros", [0, 8000])
@pytest.mark.parametrize("resave", RESAVED)
def test_files_as_people_save_them(read, resave, zeros):
    text = CLEAN.replace("2 3 3\n", f"2 3 {3 + zeros}\n" + "1 2 0.0\n" * zeros)
    assert read(RESAVED[resave](text)).toarray().tolist() == MATRIX
    entries = "# a comment\n" + text.split("\n", 3)[3]
    assert read(RESAVED[resave](entries), "a.tns").toarray().tolist() == MATRIX


def test_a_stray_byte_outside_a_comment_is_refused(read):
    with pytest.raises(el.ParseError, match=r"a\.tns:3: .* save the file as UTF-8"):
        read("# caf\xe9\n1 1 1.5\n2\xa01 2.5\n".encode("latin-1"), "a.tns")


@pytest.mark.parametrize("before", [0, 12_000])
@pytest.mark.parametrize(
    "field,line,cause",
    [
        ("real", "1 1 2,5", "'2,5' has a comma"),
        ("real", "1,1,2", "separate them with spaces"),
        ("real", "1 1 1.5x", "'1.5x' is not a number"),
        ("real", "1 1 1.5e", "not a number"),
        ("real", "1 1 1.2.3", "not a number"),
        ("real", "1 1 1-2", "not a number"),
        ("real", "1 1 .", "not a number"),
        ("real", "1 1 -", "not a number"),
        ("real", "1 1 e5", "not a number"),
        ("real", "1 1 1_0", "not a number"),
        ("real", "1 1 1\x00", "not a number"),
        ("real", "1 1 \N{ARABIC-INDIC DIGIT ONE}", "not a number"),
        ("real", "1 1 ", "expected 3 numbers .* found 2"),
        ("real", "1 2.5", "expected 3 numbers .* found 2"),
        ("real", "1 1 1 1", "expected 3 numbers .* found 4"),
        ("real", "1 1.0 1", "column index '1.0' is not written as a whole number"),
        ("real", "0 1 1", "row index 0 is out of range: indices start at 1"),
        ("real", "1 -1 1", "column index -1 is out of range"),
        ("real", "3 1 1", "row index 3 is out of range: the size is 2"),
        ("real", f"{2**32 + 1} 1 1", "out of range"),
        ("real", f"{2**64 + 1} 1 1", "doesn't fit in int64"),
        ("integer", "1 1 1e3", "whole number"),
        ("integer", f"1 1 {2**63}", "doesn't fit in int64"),
        ("unsigned-integer", "1 1 -1", "doesn't fit in uint64"),
    ],
)
def test_a_bad_entry_is_found_and_named(read, field, line, cause, before):
    text = BANNER.replace("real", field) + f"2 2 {before + 1}\n" + "1 2 7\n" * before + f"\n{line}"
    with pytest.raises(el.ParseError, match=f"a.mtx:{before + 4}: .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    "text,message",
    [
        ("", ":1: the file is empty"),
        ("2 2 0\n", ":1: the file must start with a header"),
        ("matrix coordinate real\n2 2 0", ":1: the header has 4 words"),
        ("matrix coordinate rael general\n2 2 0", ":1: unknown field 'rael'"),
        ("matrix array pattern general\n2 2", ":1: .*can't be a pattern"),
        ("matrix coordinate real general\n% nothing", ":2: the file ends before"),
        ("matrix coordinate real general\n2 2", ":2: expected 3 numbers"),
        ("matrix coordinate real general\n2 -2 0", ":2: the number of columns can't be negative"),
        ("matrix coordinate real general\n2 2 3\n1 1 1", ":3: .*promises 3 .* has 1"),
        ("matrix coordinate real general\n2 2 1\n1 1 1\n2 2 1\n", ":4: .*promises 1 .* has 2"),
        (f"matrix coordinate real general\n2 2 {10**17}\n1 1 1", f":3: .*promises {10**17}"),
        (f"matrix array real general\n{10**9} {10**9}\n1", f":3: .*promises {10**18}"),
        ("matrix array real general\n2 2\n1 2\n3 4", ":3: expected 1 number"),
        ("matrix coordinate real symmetric\n2 3 0", ":2: .*must be square"),
        ("matrix coordinate real symmetric\n2 2 3\n2 1 5\n1 1 1\n1 2 5", ":5: .* on line 3"),
        ("matrix coordinate real skew-symmetric\n2 2 2\n1 1 0\n2 2 1", ":4: .*must be zero"),
        ("matrix coordinate complex hermitian\n2 2 1\n2 2 1 1", ":3: .*must be real"),
        ("matrix array complex hermitian\n2 2\n1 0\n1 1\n1 1", ":5: .*must be real"),
    ],
)
def test_a_bad_header_count_or_symmetry(read, text, message):
    with pytest.raises(el.ParseError, match="a.mtx" + message):
        read("%%MatrixMarket " * text.startswith("matrix") + text)


@pytest.mark.parametrize("promised", [9_999, 10_001])
@pytest.mark.parametrize(
    "layout,sizes,line", [("coordinate", "1 1", "1 1 1"), ("array", "1", "1.25")]
)
def test_large_files_are_counted_too(read, layout, sizes, line, promised):
    header = BANNER.replace("coordinate", layout) + f"{sizes} {promised}\n"
    with pytest.raises(el.ParseError, match=f"promises {promised} entries, and the file has 10000"):
        read(header + f"{line}\n" * 10_000)


def test_either_triangle_serves_and_duplicates_add(read):
    header = BANNER.replace("general", "skew-symmetric")
    got = read(header + "3 3 3\n1 2 5\n3 1 7\n1 2 1\n").toarray()
    assert got.tolist() == [[0, 6, -7], [-6, 0, 0], [7, 0, 0]]


def test_vectors_and_special_values(read):
    text = "%%MatrixMarket vector coordinate real general\n4 3\n1 -Inf\n2 NaN\n4 0"
    np.testing.assert_array_equal(read(text).values, [-np.inf, np.nan, 0])
    assert read("%%MatrixMarket vector array integer general\n2\n5\n6").tolist() == [5, 6]


def test_a_huge_shape_needs_a_format_that_suits_it(read):
    text = BANNER + f"{10**13} {10**13} 1\n{10**13} 1 2.5\n"
    assert read(text, format="dcsr").coordinates(0).tolist() == [10**13 - 1]
    with pytest.raises(el.LimitError, match="csf"):
        read(text)


def test_plain_files_never_need_the_general_reader(read, monkeypatch):
    monkeypatch.delattr(TextFile, "table")
    text = BANNER + "2 2 200000\n" + " 1\t2  -1.5E+00 \r\n\r\n2 1 .5\n" * 100_000
    assert read(text).data.tolist() == [-150_000, 50_000]


def test_the_bit_parallel_grammar_agrees_with_a_regular_expression():
    row = re.compile(r"[ \t]*(-?\d+[ \t]+-?\d*\.?\d*([eE][+-]?\d+)?[ \t]*)?\r?")
    rng = np.random.default_rng(0)
    verdicts = set()
    for _ in range(4000):
        line = list(rng.choice(["12 -3.50e+07", " 7\t.5 \r", "345 6", ""]))
        for _ in range(rng.integers(3)):
            at = rng.integers(len(line) + 1)
            line[at : at + rng.integers(2)] = rng.choice(["", *"0 \t\r.-+eEx,/:"])
        line = "".join(line)
        text = whole_words(b"\n" * rng.integers(64) + b"1 2\n", line.encode())
        verdict = is_plain(text, [INT64, FLOAT64])
        assert verdict == bool(row.fullmatch(line)), line
        verdicts.add(verdict)
    assert verdicts == {True, False}


@pytest.mark.parametrize("header", ["", "3 2\n2 3 1\n", "3\n2 3 1\n"])
def test_frostt_with_or_without_a_header(read, header):
    tensor = read(header + "2 3 1 1.5\n1 1 1 -2\n", "a.tns")
    assert tensor.format.name == "csf"
    assert tensor.to_dense()[..., 0].tolist() == [[-2, 0, 0], [0, 0, 1.5]]


@pytest.mark.parametrize(
    "text",
    [
        "0 0 150\n1 0 2.5\n1 2 -.25\n",
        "2 3\n2 3\n0 0 150\n1 0 2.5\n1 2 -.25\n",
        "Counts for 2024\n\ni,j,value\n1,1,150\n,,\n2,1,2.5\n2,3,-.25\n",
        "1;1;150\n2;1;2,5\n2;3;-0,25\n",
        "1.0e+00 1.0e+00 1.5e+02\n2.0e+00 1.0e+00 2.5e+00\n2.0e+00 3.0e+00 -2.5e-01\n",
        "sptensor\n2\n2 3\n3\n1 1 150\n2 1 2.5\n2 3 -.25\n",
        "tensor\n2\n2 3\n150\n2.5\n0\n0\n0\n-.25\n",
        CLEAN,
    ],
)
def test_frostt_as_other_programs_write_it(read, text):
    assert read(text, "a.tns", "dense").tolist() == MATRIX


def test_matrix_market_tensors(read):
    x = np.arange(24).reshape(2, 3, 4)
    listed = "".join(f"{i + 1} {j + 1} {k + 1} {x[i, j, k]}\n" for i, j, k in np.argwhere(x))
    text = f"%%MatrixMarket tensor coordinate integer general\n2 3 4 23\n{listed}"
    np.testing.assert_array_equal(read(text, "a.ttx").to_dense(), x, strict=True)
    with pytest.raises(el.ParseError, match=r"a\.ttx:5: the mode-3 index 4 is out of range"):
        read(text.replace("2 3 4 23", "2 3 3 23"), "a.ttx")
    listed = "\n".join(map(str, x.T.flat))
    assert (read(f"%%MatrixMarket tensor array real general\n2 3 4\n{listed}", "a.ttx") == x).all()
    assert read(CLEAN, "a.ttx").toarray().tolist() == MATRIX


def test_frostt_tells_a_vector_from_a_header(read):
    assert read("2 1\n3 4\n1 9\n", "a.tns").to_dense().tolist() == [9, 1, 4]
    assert read("2 1\n3 4\n1 2 9\n", "a.tns").shape == (3, 4)


@pytest.mark.parametrize(
    "text,message",
    [
        ("# nothing\n", ":1: the file has no entries"),
        ("5\n", ":1: expected 2 numbers"),
        ("1 1 1 1\n1 1 1\n", ":2: expected 4 numbers"),
        ("1 1 1 1.0\n1 -1 1 1\n", ":2: the mode-2 index -1 is out of range"),
        ("# einloom 1 shape=2,2\n1 0 1\n", ":2: .*indices start at 1"),
        ("2\n2 2\n0 0 1\n2 1 1\n", ":4: .*the size is 2, and the file counts from 0"),
        ("3 3 2\n1 1 1.5\n3 2 2.5\n", ":1: this may be an entry, or a size line"),
        ("3,3,2\n0,1,1\n2,2,2\n", ":1: this may be an entry, or a size line"),
        ("1.0 1.0 1\n1.5 1.0 1\n", ":2: the mode-1 index '1.5' is not a whole number"),
        ("1.00e+00 1.0\n1.23e+03 1.0\n", ":2: .*may have been rounded"),
        ("sptensor\n2\n2 2\n2\n1 1 1\n", ":5: .*promises 2 entries"),
        ("sptensor\n2\n2 2\n", ":3: the file ends before"),
        ("ktensor\n2\n2 2\n", ":1: this is a Tensor Toolbox ktensor"),
        ("3 2\n2 2 2\n1 1 1 1\n", ":3: the header promises 2 entries, and the file has 1"),
        ("# einloom 1 shape=2,2\n1 3 1\n", ":2: .*the size is 2"),
        ("# einloom 1 shape=2 dtype=int8\n1 300\n", ":2: .*doesn't fit in int8"),
        ("# einloom 1 shape=two\n1 1\n", ":1: expected shape="),
        ("# einloom 2 shape=2\n1 1\n", ":1: expected shape=.*entries=N"),
        ("# einloom 2 shape=2 entries=1\n1 1\n2 1\n", ":3: .*promises 1 entries.* has 2"),
        ("# einloom 3 shape=2\n1 1\n", ":1: a newer einloom"),
    ],
)
def test_bad_frostt(read, text, message):
    with pytest.raises(el.ParseError, match="a.tns" + message):
        read(text, "a.tns")


def test_a_file_with_version_2_of_our_note_opens_and_is_what_we_write(tmp_path):
    want = np.zeros((2, 3, 4), "int16")
    want[0, 1, 2], want[1, 0, 0] = -7, 300
    fixture = FIXTURES / "note_v2.tns"
    np.testing.assert_array_equal(el.read_tensor(fixture, "dense"), want, strict=True)
    el.write_tensor(path := tmp_path / "x.tns", want)
    assert path.read_text() == fixture.read_text()


def test_our_own_tns_file_is_refused_wherever_it_is_cut(tmp_path):
    el.write_tensor(path := tmp_path / "x.tns", np.array([[1.5, 0], [-2, 31.25]]))
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(el.ParseError):
            el.read_tensor(path)


def test_files_with_version_1_of_our_note_still_open():
    want = np.zeros((2, 3, 4), "int16")
    want[0, 1, 2], want[1, 0, 0] = -7, 300
    np.testing.assert_array_equal(
        el.read_tensor(FIXTURES / "note_v1.tns", "dense"), want, strict=True
    )
    assert el.read_tensor(FIXTURES / "note_v1.mtx").tolist() == [1.5, 0, -2]
