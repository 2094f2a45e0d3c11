"""The bits of C's floating-point arithmetic and of `math.h`, against gcc and the C library."""

import platform
from fractions import Fraction

import numpy as np
import pytest
from helpers.gcc_oracle import call_c, compile_c, copies

import einloom as el
from einloom.backends.cpu import target
from einloom.frontends.c.library import ROUTINES

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 5e-324, 1e-45]
# C leaves these open for two zeros, or for a number that is no integer's.
UNSPECIFIED = ("fmax", "fmin", "lround", "llround", "lrint", "llrint", "ldexp", "scalbn")


def both(type, statements, *arrays):
    """For each statement, the rows `y` that einloom and gcc give. They start as `a`."""
    loops = [
        f"for (int i = 0; i < n; i++) {{ T a = as[i], b = bs[i], *y = &ys[{n}][i]; {each}; }}"
        for n, each in enumerate(statements)
    ]
    head = f"#include <math.h>\ntypedef {type} T;\nvoid f(int n, T *as, T *bs, T ys[][n])"
    text = head + "{" + "\n".join(loops) + "}"
    with np.errstate(all="ignore"):
        a, b = (np.array(x, {"float": "f4", "double": "f8"}[type]).ravel() for x in arrays)
    got = [np.int32(len(a)), a, b, np.tile(a, (len(statements), 1))]
    call_c(compile_c(text, "-fno-builtin", "-w").f, *(want := copies(got)))
    el.build(el.parse(text, "c"))(*got)
    return zip(statements, got[-1], want[-1], strict=True)


def differences(rows, ulps=0):
    found = {}
    for statement, got, want in rows:
        with np.errstate(all="ignore"):
            near = (got == want) | (abs(got - want) <= ulps * np.spacing(abs(want)))
        same = near & (np.signbit(got) == np.signbit(want)) | np.isnan(got) & np.isnan(want)
        if not same.all():
            found[statement] = [(n, got[n], want[n]) for n in np.flatnonzero(~same)[:4]]
    return found


@pytest.mark.parametrize(("type", "end"), [("double", ""), ("float", "f")])
def test_special_values(type, end):
    operands = {1: "a", 2: "a, b", 3: "a, b, a"}
    names = [name for name in ROUTINES if f"{name}f" in ROUTINES and name not in UNSPECIFIED]
    calls = [f"{name}{end}({operands[ROUTINES[name].arity]})" for name in names]
    calls += [f"pow{end}(a, {exponent})" for exponent in (0.5, -0.5, -1, 0, 1, 2, 3)]
    calls += ["isinf(a)", "isnormal(a)", "fpclassify(a)", "!signbit(a)", "isfinite(a)", "!isnan(a)"]
    rows = both(type, [f"*y = {each}" for each in calls], *np.meshgrid(SPECIAL, SPECIAL))
    assert differences(rows, ulps=4) == {}


@pytest.mark.parametrize(("type", "end"), [("double", ""), ("float", "f")])
def test_scaling_by_a_power_of_two_is_exact(type, end):
    values = [1.75, -1.0000001, 3e-320, 3e-44, 1e300, 3e38, np.inf, 0]
    ends = np.array([3.7, 149, 150, 260, 276, 277, 1074, 1075, 2050, 2097, 5000])
    powers = [0, *ends, *-ends]
    assert differences(both(type, [f"*y = ldexp{end}(a, b)"], *np.meshgrid(values, powers))) == {}


@pytest.mark.parametrize(("type", "end"), [("double", ""), ("float", "f")])
def test_a_whole_result_is_exact(type, end):
    """Programs truncate these, as in `(int)pow(10, digits)`."""
    base, power = np.meshgrid(np.arange(1.0, 41), np.arange(34.0))
    fits = base**power < 2.0 ** (53 if type == "double" else 24)
    calls = ["pow#(a, b)", "exp2#(b)", "log2#(1L << (int)b)"]
    calls += ["log10#(a == 10 ? rint#(pow#(a, b)) : 1)", "pow#(a * a, a / (a + a))"]
    statements = [f"*y = {each.replace('#', end)}" for each in calls]
    assert differences(both(type, statements, base[fits], power[fits])) == {}


def test_an_update_of_one_element_keeps_its_roundings():
    statements = [
        "*y = *y + 0x1.8p52 - 0x1.8p52",
        "*y = *y + b + a / 3",
        "*y = *y * 1e300 * 1e300 * 1e-300",
        "*y = 0 > *y ? 0 : *y",
        "T p = bs[0] * bs[1]; *y = p; *y -= p",
        "*y = a * b - b * a",
        "*y = a * b - floor(a * b)",
    ]
    a, b = np.random.default_rng(0).normal(size=(2, 40))
    a[:2] = -0.0, 1e-299
    assert differences(both("double", statements, a, b)) == {}
    exact = ["T p = a * b; *y = -p; *y = fma(a, b, *y)", "*y = a * b + 0.3"]
    if target.host().has("fma"):
        assert differences(both("double", exact, a, b)) == {}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a target without FMA")
@pytest.mark.parametrize("update", ["fma(a[i], a[i], -e[i])", "fma(-a[i], a[i], e[i])"])
def test_fma_rounds_once_without_an_instruction_for_it(update):
    head = "void f(int n, const double *restrict a, double *restrict e)"
    module = el.parse(f"{head} {{ for (int i = 0; i < n; i++) e[i] = {update}; }}", "c")
    a = np.random.default_rng(0).normal(size=41)
    el.build(module, target="x86-64-v2")(len(a), a, errors := a * a)
    assert abs(errors).tolist() == [abs(Fraction(x) ** 2 - Fraction(x * x)) for x in a]


@pytest.mark.parametrize("strict_fp", [False, True])
def test_one_expression_is_fused_unless_that_is_forbidden(strict_fp):
    text = "void f(double *x) { x[0] = x[1] * x[2] - x[3]; }"
    module, x = el.parse(text, "c", strict_fp=strict_fp), np.array([1, 0.1, 10, 1])
    el.interpret(module)(x)
    assert x[0] == (0 if strict_fp else Fraction(0.1) * 10 - 1)
    assert "fma(" not in el.build(module).source("c")


def test_a_named_product_has_one_rounding():
    text = """static double gap(double p, double from) { return from - p; }
    static double times(double a, double b) { return a * b; }
    void f(double a, double b, double *y) {
      const double p = a * b;
      double q; q = b * a;
      y[0] = p; y[0] -= p; y[1] = q; y[1] -= q; y[2] = p; y[2] = gap(a * b, y[2]);
      y[3] = p; y[3] = times(a, b) - y[3];
    }"""
    el.build(el.parse(text, "c"))(0.1, 0.3, y := np.ones(4))
    assert not y.any()
