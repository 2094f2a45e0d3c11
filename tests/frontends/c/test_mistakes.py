"""Each is a ParseError that points at the `@`, which is taken out first."""

import random
import re
from pathlib import Path

import numpy as np
import pytest

import einloom as el

BODIES = {
    "again: ; @goto again;": "leads backward or into a block",
    "@goto in; if (n) { in: ; }": "leads backward or into a block",
    "if (n) goto out; double *t = malloc(n * 8); out: @t[0] = 1;": "may have passed",
    "switch (n) { case 0: if (n) { @case 1: ; } }": "not directly in its switch",
    "@switch (n) { case 0: ; int n; default: n = 1; }": "needs braces",
    "a[0] = @missing;": "missing is not declared",
    'a[0] = @puts("");': "puts is neither defined",
    "a[0] = @sqrt(1, 2);": "sqrt takes 1 arguments, not 2",
    "a = @malloc(8);": "only supported where its pointer is declared",
    "@f(n, a, b);": "f is recursive",
    "a[0] = 1 @a[1] = 2;": "unexpected a",
    "@a[0.5] = 1;": "expected an integer",
    "a[0] = @a[1] % 2;": "% takes integers",
    "@n[0] = 1;": "expected an array",
    "@a[0] = b;": "expected a number",
    "@1 = n;": "can't be assigned to",
    "a[0] = @0x1p9999;": "too large",
    "@break;": "not inside a loop",
    "@return 1;": "f returns nothing",
    "static const double t[2] = {1}, *p = t; @p++;": "keeps an address between calls",
    "static double *p; if (n) p = a; @p[0] = 1;": "keeps an address between calls",
    "long double @x = 1;": "long double is not supported",
    "struct { int x; } s; @s.y = 1;": "struct has no member y",
    "struct { int x : 3; } s; @s.x = 1;": "bit-fields",
    "struct { double *p; } @s[2];": "can hold only numbers",
    "struct S *s = 0; @s->x = 1;": "struct S is not defined",
    "struct { int x; } s; @s->x = 1;": "expected a pointer to a struct",
    "struct { double *p; } s; a[0] = *@(double *)&s;": "can't be used as another type",
    "double *p = a; (@p = b)[0] = 1;": "p changes arrays",
    "double *p = a; @while (n--) { double t[2]; p = t; }": "p outlives an array",
    "double *p; @p[0] = 1;": "p points to nothing",
    "double *p; if (n) { double t[2]; p = t; } @p[0] = 1;": "p points to nothing",
    "int *p = @(int *)((char *)a + 2);": "not aligned for int32",
    "a[0] = *@(double *)&n;": "n is too small",
    "int t[2] = {1, 2, @3};": "too many values",
    "int @t[-1];": "negative size",
}
FILES = {
    **{f"void f(int n, double *a, double *b) {{\n  {body}\n}}": m for body, m in BODIES.items()},
    "void f(double *@*a) {}": "pointers to pointers",
    "void f(int *a) @{\n": "never closed",
    "void f(int *a) {}\n@}": "closes nothing",
    '@#include "absent.h"': "there is no file absent.h",
    "#ifndef N\n  @#error set N\n#endif": "#error set N",
    "@#if 1\nvoid f(int *a) {}": "unterminated",
    "#define AT(i) a[i]\nvoid f(int *a) { @AT(1, 2) = 0; }": "requires 1 arguments",
    "#define BAD x\nvoid f(int *a) { /* a\n */ a[0] = @BAD; }": "x is not declared",
    "extern int @count;\nvoid f(int *a) { a[0] = count; }": "count is not defined in this file",
    "@int *f(int *a) { static int t[2]; return t; }": "the result can only be left pointing",
    "static int g(int x) { return x; }\nvoid f(int *a) { @goto x; }": "goto",
    "int @main(void) { return 0; }": "main is a program",
    "@": "there is no function",
}


@pytest.mark.parametrize("marked", FILES)
def test_a_mistake_is_named_and_placed(marked):
    before = marked[: marked.index("@")].split("\n")
    with pytest.raises(el.ParseError, match=re.escape(FILES[marked])) as caught:
        el.parse(marked.replace("@", ""), "c")
    assert f"<c>:{len(before)}:{len(before[-1]) + 1}" in str(caught.value)


@pytest.mark.parametrize("options", [{"defines": ["N"]}, {"defines": {1: 2}}, {"include_dirs": 3}])
def test_wrong_options(options):
    with pytest.raises(el.ArgumentError):
        el.parse("void f(int *a) {}", "c", **options)


def test_damaged_text_is_read_or_refused(exhaustive):
    head, *kernels = Path(__file__).with_name("kernels.c").read_text().split("\nvoid ")
    refused = 0
    for seed in range(5000 if exhaustive else 25):
        rng = random.Random(seed)
        words = re.findall(r"\w+|\s+|.", f"{head}\nvoid {rng.choice(kernels)}")
        for _ in range(3):
            words[-rng.randrange(len(words) // rng.choice([1, 4]))] = rng.choice(words)
        try:
            refused += bool(el.parse("".join(words), "c").skipped)
        except el.ParseError as error:
            assert error.location.column
            refused += 1
    assert refused


def test_a_null_character_in_a_path():
    with pytest.raises(el.ParseError):
        el.parse('#include "a\0.h"\nvoid f(int *a) {}', "c")
    with pytest.raises(el.ArgumentError, match="null"):
        el.load("a\0.c")


def test_a_subscript_that_overflows_is_caught_by_the_call():
    text = "void f(int n, int a[n][n]) { for (int i = 0; i < n; i++) a[i + BIG][i + BIG] = 1; }"
    f = el.build(el.parse(text, "c", defines={"BIG": 2**63 - 1}))
    with pytest.raises(el.Error):
        f(3, np.zeros((3, 3), "int32"))


def test_a_list_of_values_for_an_absurd_array():
    with pytest.raises(el.LimitError):
        el.parse(f"void f(int *x) {{ int a[2][{2**63 - 1}] = {{{{1}}}}; *x = a[0][0]; }}", "c")
