"""CSV, TSV and edge lists."""

import io

import numpy as np
import pytest

import einloom as el

CLEAN = "1.5,0,-2\n4,5.25,6e3\n"
TABLE = [[1.5, 0, -2], [4, 5.25, 6000]]

RESAVED = {
    "clean": CLEAN,
    **{repr(mark): CLEAN.replace(",", mark) for mark in (";", "\t", "|", " ", ", ", ",\t", "   ")},
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "bom and cr": CLEAN.replace("\n", "\r").encode("utf-8-sig"),
    "header": "x,y (m),z2\n" + CLEAN,
    "latin-1 header": ("x,d\xe9bit,z\n" + CLEAN).encode("latin-1"),
    "header over two lines": 'x,"y\nin m",z\n' + CLEAN,
    "units": "x,y,z\n-,[m],%\n" + CLEAN,
    "titles": 'sep=,\nReport for 2024,,\nExported:,2024-05-06\n,,\nx,"y, z",w\n' + CLEAN,
    "comments": "# x,y,z\n" + CLEAN.replace("\n", " # one\n% two\n"),
    "empty rows": "\n,,\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "margins": ",,x,y,z,\n,,1.5,0,-2,\n,,4,5.25,6e3,\n",
    "margin and no header": ",1.5,0,-2\n,4,5.25,6e3\n",
    "quotes": '"1.5","0","\N{MINUS SIGN}2"\n"4", "5.25","6e3"',
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": '"1,5",0,-2\n4,"5,25",6e3\n',
    "pandas": ",0,1,2\n0,1.5,0,-2\n1,4,5.25,6e3\n",
    "R": '"","V1","V2","V3"\n"1",1.5,0,-2\n"2",4,5.25,6e3\n',
    "named rows": "gene,x,y,z\nBRCA1,1.5,0,-2\nTP53,4,5.25,6e3\n",
}


@pytest.mark.parametrize("name", RESAVED)
def test_tables_as_people_save_them(read, name):
    np.testing.assert_array_equal(read(RESAVED[name], "a.csv"), TABLE, strict=True)


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (4, 1), (6000, 3)])
@pytest.mark.parametrize("name,delimiter", [("a.csv", ","), ("a.tsv", "\t"), ("a.txt", " ")])
@pytest.mark.parametrize("unit", [1, 1 - 2j])
def test_what_savetxt_writes(read, shape, name, delimiter, unit):
    x = np.random.default_rng(0).standard_normal(shape) * unit
    x[1:2] = np.nan
    np.savetxt(file := io.BytesIO(), x, delimiter=delimiter, header="made in 2024")
    np.testing.assert_array_equal(read(file.getvalue(), name), x, strict=True)


def test_a_long_table_may_turn_odd_late(read):
    rows = "x,y\n" + "1.25,-2e0\r\n" * 7000
    got = read(rows + '# more\n,\n"3",nan\n' + rows[4:], "a.csv")
    np.testing.assert_array_equal(got, [[1.25, -2]] * 7000 + [[3, np.nan]] + [[1.25, -2]] * 7000)
    for line, cause in {"3": "2 wide", "3,": "empty", "1,2\r3,4": "kinds of line end"}.items():
        with pytest.raises(el.ParseError, match=f":7002: .*{cause}"):
            read(f"{rows}{line}\n", "a.csv")
    assert read(("1," * 3000 + "2\r") * 2, "a.csv").shape == (2, 3001)


def test_integers_that_floats_would_round_stay_whole(read):
    assert read(f"{2**53 + 1},-3\n", "a.csv").tolist() == [[2**53 + 1, -3]]
    assert read(f"1,{2**64 - 1}\n", "a.csv").tolist() == [[1, 2**64 - 1]]
    assert read("1e300,2\n", "a.csv").tolist() == [[1e300, 2]]


@pytest.mark.parametrize(
    "text,message",
    [
        ("", ":1: the file has no row of numbers"),
        ("x,y\n", ":1: the file has no row of numbers"),
        ("1,2\n3\n", ":2: the table is 2 wide, and this row has 1"),
        ("1,2\n3,4,5\n", ":2: the table is 2 wide, and this row has 3"),
        ("1,,3\n4,5,6\n", ":1: column 2 is empty"),
        (",2,3\n4,5,6\n", ":1: column 1 is empty"),
        (",0,1\n4.5,5,6\n", ":1: column 1 is empty"),
        ("x,y,z\n1,2,\n4,5,\n", ":2: column 3 is empty"),
        ('x\n1\n""\n2\n', ":3: column 1 is empty"),
        ("1,2x\n3,4\n", ":1: the value '2x' is not a number"),
        ("x,2\n3,4\n", ":1: the value 'x' is not a number"),
        ("NA,NA\n3,4\n", ":1: the value 'NA' is not a number"),
        ("1,2\n#N/A,4\n", ":2: the value '#N/A' is not a number"),
        ("1,2\n3,4%\n", ":2: the value '4%' is not a number"),
        ("1,2\nx,y\n3,4\n", ":2: the value 'x' is not a number"),
        ("1;2\n3,4\n5,6\n", ":2: the table is 1 wide"),
        ("1,500;2\n3;4\n", ":1: the value '1,500' has a comma"),
        ("1,5;2\n3;1.234\n", ":1: the value '1,5' has a comma"),
        ("0,1,2\n7,0,4\n", ":1: this may be a row of values, or the column numbers"),
        ("0,1\n0.5,2.5\n", ":1: this may be a row of values, or the column numbers"),
        ('"x","y"\n"1",5,6\n"2",7,8\n', ":2: the header is one name short"),
    ],
)
def test_a_bad_or_ambiguous_table(read, text, message):
    with pytest.raises(el.ParseError, match=message):
        read(text, "a.csv")


@pytest.mark.parametrize(
    "text,message", [("1,5\n2,5\n", "may be decimal"), ("1\t6\xa0000\n", "not a number")]
)
def test_a_tsv_file_is_not_cut_inside_its_numbers(read, text, message):
    with pytest.raises(el.ParseError, match=message):
        read(text, "a.tsv")


@pytest.mark.parametrize(
    "name,text,weight",
    [
        ("a.edges", "0 2\n2 1\n", 1),
        ("a.el", "0 2 1\n2 1 1.5\n2 1 1\n", 2.5),
        ("a.edges", "A graph\nsource,target,weight\n0,2,1\n\n2,1,-3\n", -3),
        ("a.edges", "0.0e+00 2.0e+00\n2.0e+00 1.0e+00\n", 1),
        ("a.edgelist", "0 2 {}\n2 1 {'weight': 0.5}\n", 0.5),
        ("a.txt", "# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n0\t2\n2\t1\n", 1),
    ],
)
def test_edge_lists(read, name, text, weight):
    assert read(text, name).toarray().tolist() == [[0, 0, 1], [0, 0, 0], [0, weight, 0]]


@pytest.mark.parametrize(
    "name,text,message",
    [
        ("a.edges", "0 1\n1 -2\n", ":2: the target -2 is out of range"),
        ("a.edges", "0 1\n1.5 2\n", ":2: the source '1.5' is not a whole number"),
        ("a.edges", f"0 {2**53 + 1} 0.5\n", ":1: .*may have been rounded"),
        ("a.edges", "ann bob 2\n", ":1: the value 'ann' is not a number"),
        ("a.edges", "0 1 1 1700000000\n", ":1: .*found 4 columns"),
        ("a.edges", "weight,from,to\n1,0,2\n", ":2: column 1 is named 'weight'"),
        ("a.edges", "3 2\n0 2\n2 1\n", ":1: this may be an entry, or a size line"),
        ("a.txt", "0 2\n2 1\n", ":1: this may be a list of entries or a dense table"),
    ],
)
def test_a_bad_or_ambiguous_edge_list(read, name, text, message):
    with pytest.raises(el.ParseError, match=name + message):
        read(text, name)
