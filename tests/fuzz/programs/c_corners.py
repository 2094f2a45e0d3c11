"""Corners of C against gcc: null pointers, the preprocessor's conditions, and enums."""

import ctypes
import tempfile
from pathlib import Path

import numpy as np
from helpers.gcc_oracle import assert_alike, call_c, compile_c, compile_printed, copies

import einloom as el

LENGTH = 12


def _compare(case, text, each_args, *runs):
    case.note(text)
    func, theirs = el.parse(text, "c")["f"], compile_c(text, "-w").f
    for run in [make(func) for make in runs]:
        for args in each_args:
            case.note(args)
            run(*(got := copies(args)))
            call_c(theirs, *(want := copies(args)))
            assert_alike(got, want)


def _printed(func):
    function = compile_printed(func).f
    return lambda *args: call_c(function, *args)


def _exported(func):
    with tempfile.TemporaryDirectory() as folder:
        el.build(func).export(path := Path(folder, "f.so"))
        function = ctypes.CDLL(str(path)).f
    return lambda *args: call_c(function, *args)


def compare_with_gcc(case, text, each_args):
    """In one way, as the calls may leave values for each other."""
    others = [el.interpret, _printed, *[_exported] * (case.target == "native")]
    _compare(case, text, each_args, el.build if case.chance(0.5) else case.pick(*others))


def _pointer_statement(case, depth):
    """`a` and `b` are given, `p` only ever points into `a`, and all three may be null."""
    x, at = case.pick("a", "b", "p"), "i" if depth < 2 else "1"
    present = case.pick(x, f"{x} != NULL", f"0 != {x}", f"!!{x}", f"(_Bool){x}")
    absent = case.pick(f"!{x}", f"{x} == NULL", f"{x} == (int *)0")
    if depth == 2 and case.chance(0.5):
        body = " ".join(_pointer_statement(case, 1) for _ in range(case.pick(1, 2, 3)))
        return f"for (int i = 0; i < n; i++) {{ {body} }}"
    return case.pick(
        f"y[{at}] += {present} ? {x}[{at}] : 7;",
        f"if ({absent}) y[{at}] *= 3; else y[{at}] -= {x}[{at}];",
        f"if ({present} && {x}[{at}] > 4) {x}[0] = y[{at}];",
        f"y[{at}] += ({absent} || {x}[{at}] & 1) + 2 * (p == a);",
        f"y[{at}] ^= or_else({case.pick(x, x, 'NULL')}, {at});",
        f"if ({absent} && y[{at}] > 6) return;",
        f"p = {case.pick('a', 'NULL', '0', f'y[{at}] & 1 ? a : NULL', 'a ? a + 1 : 0')};",
    )


def check_null_pointers(case):
    statements = "\n".join(_pointer_statement(case, 2) for _ in range(case.pick(1, 2, 4)))
    text = f"""#include <stddef.h>
        static int or_else(const int *q, int i) {{ return q ? q[i] : 5; }}
        void f(int n, int *a, int *b, int *y) {{
        int *p = {case.pick("NULL", "a")};\n{statements}\n}}"""
    a, b, y = case.data.integers(0, 9, (3, LENGTH), "int32")
    each_args = [[np.int32(LENGTH - 1), p, q, y] for p in (a, None) for q in (b, None)]
    compare_with_gcc(case, text, each_args)


INTEGERS = "0 1 2 7 -7 -1 3u 0u 1L 2147483648 0x80000000 0xffffffffffffffff 017 'a' UNDEFINED"
LIMITS = """LONG_MAX INT_MIN UINT_MAX USHRT_MAX CHAR_MIN CHAR_BIT SIZE_MAX INT32_MAX UINTPTR_MAX
    INT_FAST16_MAX DBL_MANT_DIG RAND_MAX true __LP64__ __SIZEOF_LONG__ __INT_MAX__ __BYTE_ORDER__"""
MACROS = "M_PI INFINITY NAN isnan NULL assert NDEBUG bool FLT_MAX __linux__ _WIN32 EXIT_FAILURE"
HEADERS = "limits stdint math float stdlib stdbool stddef assert"


def _condition(case, depth):
    if not depth:
        name = case.pick(*MACROS.split(), *LIMITS.split())
        return case.pick(*INTEGERS.split(), *LIMITS.split(), *[f"defined({name})"] * 10)
    a, b, c = (_condition(case, case.rng.randrange(depth)) for _ in range(3))
    return case.pick(
        f"({a} {case.pick('<', '>', '<=', '==', '!=', '&&', '||', '&', '|', '^')} {b})",
        f"({a} % 1000 {case.pick(*'+-*')} {b} % 1000)",
        f"({a} {case.pick(*'/%')} ({b} | 1))",
        f"({a} >> {case.pick('1', '31', '33u')})",
        f"({case.pick(*'-~!')} {a})",
        f"({a} ? {b} : {c})",
    )


def check_preprocessor(case):
    lines = [f"#include <{name}.h>" for name in HEADERS.split() if case.chance(0.6)]
    lines.insert(case.rng.randint(0, len(lines)), case.pick("", "#define NDEBUG"))
    lines += ["void f(int *y) {", *["assert(++y[0]);"] * ("#include <assert.h>" in lines)]
    for n in range(1, LENGTH):
        first, second = f"{_condition(case, 3)} {case.pick('< 0', '& 1', '')}", _condition(case, 2)
        lines += [f"#if {first}", f"y[{n}] = 1;", f"#elif {second}", f"y[{n}] = 2;", "#endif"]
    _compare(case, "\n".join([*lines, "}"]), [[np.zeros(LENGTH, "int32")]], el.interpret)


def check_enums(case):
    starts = ["", "", "", " = 5", " = -3", " = 3u", " = 0x80000000", " = 1L << 40", " = 'a'"]
    listed = f"{{ A{case.pick(*starts)}, B, C{case.pick(*starts, ' = B - 2', ' = A | B')} }}"
    declaration, type = case.pick(
        (f"enum E {listed};", "enum E"),
        (f"typedef enum {listed} T;", "T"),
        (f"enum E {listed}; typedef enum E T;", "T"),
    )
    values = ["e", "e", "A", "B", "C", f"({type})x", "x", "-1", f"sizeof({type})", "sizeof(C)"]
    operators = ["<", ">=", "==", "^", "&", "? -1 :"]
    lines = [
        f"y[{n}] = ({case.pick(*values)} {case.pick(*operators)} {case.pick(*values)}) / 2.0;"
        for n in range(LENGTH)
    ]
    outside, inside = case.pick((declaration, ""), ("", declaration))
    body = "\n".join([inside, f"{type} e = x;", *lines])
    each_args = [[np.int32(x), np.zeros(LENGTH)] for x in (-1, 0, 6, -(2**31))]
    _compare(case, f"{outside}\nvoid f(int x, double *y) {{\n{body}\n}}", each_args, el.build)
