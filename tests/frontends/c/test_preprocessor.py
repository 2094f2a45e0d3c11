"""Conditions and the standard headers, against gcc."""

import subprocess

import numpy as np
import pytest
from helpers.gcc_oracle import call_c, compile_c

import einloom as el
from einloom.frontends.c.headers import HEADERS, PREDEFINED
from einloom.frontends.c.library import CONSTANTS

CONDITIONS = [
    *["-7 % 2 == -1", "-7 / 2 == -3", "-1 < 0u", "-1 < 0x80000000", "-1 < 0xffffffffffffffff"],
    *["(1 ? -1 : 0u) > 0", "(0u < 1) - 2 < 0", "-1 >> 1u < 0", "~0u >> 63 == 1", "1 << 40"],
    *["0 && 1 / 0", "1 || 1 % 0", "1 ? 2 : 1 / 0", "!0u - 2 < 0", "'\\377' < 0", "010 == 8"],
    *["LONG_MAX > 2147483647", "UINT_MAX + 1", "-1 < UINT_MAX", "-1 < USHRT_MAX", "CHAR_MIN < 0"],
    *["INT_MIN < 0", "defined LONG_MAX", "defined(INT32_MAX)", "SIZE_MAX", "defined M_PI", "true"],
    *["HAS_LONG", "UNKNOWN == 0", "defined(UINT_MIN)", "__SIZEOF_POINTER__ == 8"],
    *["__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__", "__has_include(<stdint.h>)", "defined(assert)"],
    *['__has_include("absent.h")', "__INT_MAX__ == INT_MAX", "1 - 1 - 1 < 0", "3 > 2 > 1"],
]


def test_conditions_take_gccs_branch():
    lines = ["#include <limits.h>", "#include <assert.h>", "#define HAS_LONG defined(LONG_MAX)"]
    lines += ["void f(int *a) {"]
    lines += [f"#if {each}\na[{n}] = 1;\n#endif" for n, each in enumerate(CONDITIONS)]
    text = "\n".join([*lines, "}"])
    got, want = np.zeros((2, len(CONDITIONS)), "int32")
    el.interpret(el.parse(text, "c"))(got)
    call_c(compile_c(text, "-w").f, want)
    assert [each for each, a, b in zip(CONDITIONS, got, want, strict=True) if a != b] == []


@pytest.mark.parametrize("header", HEADERS)
def test_a_header_defines_nothing_that_gccs_does_not(header):
    listed = subprocess.check_output(["gcc", "-dM", "-E", "-xc", "-include", header, "/dev/null"])
    theirs = {line.split()[1].partition("(")[0] for line in listed.decode().splitlines()}
    platform = [each for each in PREDEFINED if each.split()[0].isupper() and "(" not in each]
    assert {each.split()[0] for each in HEADERS[header] + platform} <= theirs


def test_each_constant_has_gccs_value_and_type():
    names = sorted(CONSTANTS.keys() - {"NULL"})
    lines = [f"#include <{header}>" for header in HEADERS] + ["void f(double a[][3]) {"]
    for n, name in enumerate(names):
        facts = (name, f"sizeof({name})", f"({name} > 0) * ({name} - {name} - 1 < 0)")
        lines += [f"a[{n}][{place}] = {fact};" for place, fact in enumerate(facts)]
    got, want = np.zeros((2, len(names), 3))
    el.interpret(el.parse(text := "\n".join([*lines, "}"]), "c"))(got)
    call_c(compile_c(text, "-w").f, want)
    rows = zip(names, got, want, strict=True)
    assert [name for name, a, b in rows if not np.array_equal(a, b, equal_nan=True)] == []


def test_a_header_spares_a_fallback_definition():
    text = "#ifndef M_PI\n#define M_PI 3.14\n#endif\ndouble f(void) { return M_PI; }"
    assert el.interpret(el.parse(text, "c"))() == 3.14
    assert el.interpret(el.parse(f"#include <math.h>\n{text}", "c"))() == np.pi


def test_ndebug_counts_where_the_header_is_included():
    body = "(int x) { assert(x++); return x; }"
    text = f"""#include <assert.h>
        int before{body}
        #define NDEBUG
        int still{body}
        #include <assert.h>
        int after{body}"""
    functions = el.interpret(el.parse(text, "c"))
    assert [functions[name](1) for name in ("before", "still", "after")] == [2, 2, 1]
    assert functions["after"](0) == 0
    with pytest.raises(el.ArgumentError, match="assertion"):
        functions["still"](0)
    assert el.interpret(el.parse(f"int f{body}", "c", defines={"NDEBUG": None}))(0) == 0


@pytest.mark.parametrize(
    "start",
    [
        "#if 1 / 0\n#endif",
        "#if 1.5\n#endif",
        "#if UNKNOWN(3)\n#endif",
        "#if 0\n#elifdef __STDC__\n#endif",
        '#pragma pop_macro("N")',
        "typedef int word __attribute__((mode(QI)));",
        "typedef int word __attribute__((vector_size(16)));",
        "typedef enum __attribute__((packed)) {A} word;",
    ],
)
def test_what_would_change_the_meaning_is_not_skipped(start):
    start = start if "word" in start else f"{start}\ntypedef int word;"
    with pytest.raises(el.ParseError):
        el.parse(f"{start}\nvoid f(int *a) {{ *a = sizeof(word); }}", "c")
