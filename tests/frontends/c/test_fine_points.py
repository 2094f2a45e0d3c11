"""Corners of C's expressions and statements, a line each, against gcc."""

from functools import cache

import numpy as np
import pytest
from helpers.gcc_oracle import assert_alike, call_c, compile_c, copies

import einloom as el

HELPERS = """#include <string.h>
#include <tgmath.h>
typedef int T;
static T hundreds(int x) { return 100 * x; }
static int bump(int *p) { *p += 10; return 0; }
static int cleared(int x, int *p) { return memset(p, 0, sizeof *p), x; }
"""
BODIES = [
    "int *p = a; *++p = 7;",
    "int *p = a; b[0] = *++p; b[1] = *p++; b[2] = *p;",
    "int *p = a; int *q = ++p; *q = 9;",
    "b[0] = *++a; b[1] = *--a;",
    "int *p = a; b[0] = *(p += 2); b[1] = *(p = p + 1);",
    "int *p = a + 2; b[0] = p[-1] + 1[p]; int *q = p--; b[1] = *q * 10 + *p;",
    "b[0] = a[a[0]]++; b[1] = ++a[a[0]];",
    "unsigned u = 3; switch (u - 4) { case -1: b[0] = 1; break; default: b[0] = 2; }",
    "unsigned char u = 255; switch (u) { case 255: b[0] = 1; break; case -1: b[1] = 1; }",
    "switch (a[1] - 2) { case 4294967295u: b[0] = 1; }",
    "for (int i = 0; i < 6; i++) { switch (i) { case 1: continue; case 2: break; } b[i] = 1; }",
    "_Bool t = 1; b[0] = sizeof(t = 1); b[1] = sizeof(!t); b[2] = sizeof t++;",
    "int v[3]; char c = 0; b[0] = sizeof(0, c); b[1] = sizeof(0, v); b[2] = sizeof(0, c < c);",
    "int k = 2; int v[k]; k = 5; b[0] = sizeof v;",
    "int i = 0; int v[3] = {++i, ++i, ++i}; b[0] = v[0] + v[1] + v[2];",
    "int x = 1; int y = x++ && x++; b[0] = x; b[1] = y; y = (x = 0) || (x = 5); b[2] = x + y;",
    "b[0] = (1u > -1) + 2 * (1L > -1) + 4 * (0x80000000 > -1) + 8 * (2147483648 > -1);",
    r"b[0] = '\377'; b[1] = '\?'; b[2] = '\x41'; b[3] = '\''; b[4] = '\0'; b[5] = '\\';",
    "enum E {A, B} e = -1; enum E g = e; b[0] = e < 0; b[1] = g / 2; b[2] = A - 1 < 0;",
    "enum S {C = -1, D} e = -1; b[0] = e < 0; b[1] = D; b[2] = sizeof(enum S);",
    "enum {G = 1u << 31, H} e = H; b[0] = G > 0; b[1] = H >> 31; b[2] = sizeof e;",
    "enum {J = -1, K = 1L << 40} e = K; b[0] = e >> 38; b[1] = sizeof K; b[2] = sizeof J;",
    "int *p = 0; b[0] = !p; if (a[1]) p = a; b[1] = p != 0; p = 0; b[2] = p ? 1 : 2;",
    "int *last = 0; for (int i = 0; i < 6; i++) { b[i] = last ? *last : 9; last = a + i; }",
    "int *p = a; for (int i = 0; i < 6; i++) { b[i] = p ? *p : 9; p = i % 2 ? a + i : 0; }",
    "int *p = a[0] ? a : (int *)0, *q = a; b[0] = p == q; b[1] = p != q; _Bool t = p; b[2] = t;",
    "char c = 0; { long c = sizeof c; b[0] = c; } b[1] = a[1] > -9223372036854775808;",
    "int s; b[0] = (s = 3) + bump(&s); b[1] = cleared(a[3], a + 3);",
    "typedef char T; b[0] = hundreds(5); b[1] = sizeof(isnan(1.0));",
    "b[0] = sizeof sqrt(2.0f); b[1] = sizeof pow(2.0f, 2); b[2] = sqrt(2.0f) == sqrtf(2);",
    "b[0] = 1.00000005960464478f > 1; b[1] = 1.0000001788139343261718749f < 1.0000002f;",
]


@cache
def both():
    text = "\n".join(f"void f{n}(int *a, int *b) {{ {body} }}" for n, body in enumerate(BODIES))
    return el.parse(HELPERS + text, "c"), compile_c(HELPERS + text, "-w")


@pytest.mark.parametrize("number", range(len(BODIES)), ids=BODIES)
def test_it_agrees_with_gcc(number):
    module, oracle = both()
    got = [np.arange(8, dtype="int32"), np.zeros(8, "int32")]
    call_c(oracle[f"f{number}"], *(want := copies(got)))
    el.build(module[f"f{number}"], auto=False)(*got)
    assert_alike(got, want)
