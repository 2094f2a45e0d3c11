"""`einloom match --patterns FILE`, for scripts and for TableGen."""

import re

import numpy as np
import pytest
from helpers.gcc_oracle import call_c, compile_c
from helpers.pattern_files import OF_INTEGERS, PROGRAM, SCRIPT, TABLEGEN
from typer.testing import CliRunner

import einloom as el
from einloom.cli.commands import app
from einloom.frontends.patterns import load_patterns

ROUTINE = """int calls;
void tile(OUT *c, const IN *a, const IN *b, int64_t stride SIZES) {
  for (int j = 0; j < J; j++) for (int k = 0; k < K; k++) c[j] += a[k] * b[k * stride + j];
  calls++;
}
"""
FIXED = ["-DIN=float", "-DOUT=float"], ["-DSIZES=", "-DJ=6", "-DK=4"], "float32", "float32"
ANY = ["-DIN=int16_t", "-DOUT=int32_t"], ["-DSIZES=, int64_t J, int64_t K"], "int16", "int32"


@pytest.mark.parametrize(
    ("name", "text", "details", "calls"),
    [("p.td", TABLEGEN, FIXED, 12), ("p.py", SCRIPT, FIXED, 12), ("p.td", OF_INTEGERS, ANY, 3)],
    ids=["tablegen", "script", "integers"],
)
def test_a_users_routine_is_called_from_the_rewritten_file(tmp_path, name, text, details, calls):
    types, sizes, narrow, wide = details
    (tmp_path / name).write_text(text)
    (source := tmp_path / "p.c").write_text(PROGRAM)
    words = [
        "match",
        source,
        *types,
        "--patterns",
        tmp_path / name,
        "-o",
        out := tmp_path / "out.c",
    ]
    report = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output
    assert "p.c:6: Tile for loops j, k" in report
    library = compile_c(
        out.read_text() + ROUTINE + "int count(void) { return calls; }", *types, *sizes
    )
    x, y = (np.random.default_rng(0).integers(-9, 9, n).astype(narrow) for n in ((3, 9), (9, 13)))
    call_c(library.product, 3, 13, 9, x, y, z := np.ones((3, 13), wide))
    np.testing.assert_array_equal(z, x @ y)
    assert library.count() == calls


MISTAKES = [
    (TABLEGEN, "FMul<", "@FRem<", "expected Load, not FRem"),
    (TABLEGEN, "FMul<", "@Mul<", "Mul doesn't give float32"),
    (TABLEGEN, "Load<A>", "Load<@X>", "X has no access"),
    (TABLEGEN, "[k]>", "@[l]>", "the indices of this pattern are j, k"),
    (TABLEGEN, "[6, 4]", "[6, @0]", "expected a positive number"),
    (TABLEGEN, '"tile"', '@"a b"', "the name of a C function"),
    (TABLEGEN, "strideB", "@strideX", "is not an array"),
    (TABLEGEN, "]>>;\n", "]>>@", "expected ;, not the end of the file"),
    (
        SCRIPT,
        'el.Pattern(meaning, call, name="Tile")',
        "@el.Pattern(meaning, other)",
        "two functions",
    ),
    (
        SCRIPT,
        'el.Pattern(meaning, call, name="Tile")',
        "@Pattern(call, call, name=f())",
        "written out",
    ),
]


@pytest.mark.parametrize(("text", "old", "new", "message"), MISTAKES, ids=[x[2] for x in MISTAKES])
def test_a_mistake_is_named_and_placed(tmp_path, text, old, new, message):
    before = (text[: text.index(old)] + new.partition("@")[0]).split("\n")
    path = tmp_path / ("p.py" if text is SCRIPT else "p.td")
    path.write_text(text.replace(old, new.replace("@", ""), 1))
    with pytest.raises(el.ParseError, match=re.escape(message)) as caught:
        load_patterns(str(path))
    assert f"{path}:{len(before)}:{len(before[-1]) + 1}" in str(caught.value)
