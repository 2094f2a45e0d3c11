"""The language, feature by feature, against gcc; and the form that schedules are given."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from helpers.gcc_oracle import assert_alike, call_c, compile_c, compile_printed, copies, typed
from helpers.numpy_oracle import ints

import einloom as el
from einloom import ir
from einloom.calling import pointers
from einloom.ir.verify import verify

SOURCE = Path(__file__).with_name("kernels.c")
NAMES = [
    line.split()[1].partition("(")[0]
    for line in SOURCE.read_text().splitlines()
    if line.startswith("void ")
]


@cache
def both():
    return el.load(SOURCE), compile_c(SOURCE.read_text(), "-w")


def kinds(func):
    nodes = [*ir.statements(func.loops), *ir.subexprs(*ir.all_exprs(func.loops))]
    return {type(node) for node in nodes}


def blocks(func):
    return {stmt.name: stmt for stmt in ir.statements(func.loops) if isinstance(stmt, ir.Block)}


@pytest.mark.parametrize("name", NAMES)
def test_a_kernel_agrees_with_gcc(name, monkeypatch):
    module, oracle = both()
    func = module[name]
    verify(func)
    if name.startswith("counted_"):
        assert not kinds(func) & {ir.While, ir.Checked}
    printed, original = getattr(compile_printed(func), name), func.fallback.func
    runs = [el.build(func), el.interpret(func), lambda *args: call_c(printed, *args)]
    runs.append(el.build(original, auto=False))
    monkeypatch.delattr(pointers, "_run_as_written")  # these sizes meet every assumption
    for n, m in [(7, 9), (9, 4), (1, 1)]:
        arrays = [ints(400, dtype=t, seed=n + i) for i, t in enumerate(["f8", "f8", "f4", "i4"])]
        args = typed(func, [n, m, *arrays])
        call_c(getattr(oracle, name), *(want := copies(args)))
        for run in runs:
            run(*(got := copies(args)))
            assert_alike(got[:4], want[:4], 1e-13)
            assert_alike(got[4:5], want[4:5], 1e-6)
            assert_alike(got[5:], want[5:])


@pytest.mark.parametrize(
    ("subscript", "shape"),
    [
        ("i * m + j", "m"),
        ("(i * m + j) * 3 + k", "m, 3"),
        ("(k * n + i) * m + j", "n, m"),
        ("(i + 1) * (m + 2) + j + 1", "m + 2"),
        ("i * m + m - 1 - j", "m"),
        ("i * lead + j", "lead"),
        ("i * lead", ""),
        ("2 * i + k", ""),
    ],
)
def test_rows_are_found_in_flat_subscripts(subscript, shape):
    text = f"""void f(int n, int m, int lead, int *a) {{
      for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) for (int k = 0; k < 3; k++)
        a[{subscript}] += i + 2 * j + k; }}"""
    func = el.parse(text, "c")["f"]
    assert ", ".join(map(str, func.params[-1].shape[1:])) == shape
    assert ir.Checked not in kinds(func)
    for sizes in [(4, 5, 7), (4, 5, 2)]:
        args = typed(func, [*sizes, np.zeros(100, "int32")])
        call_c(compile_c(text).f, *(want := copies(args)))
        el.build(func)(*args)
        assert_alike(args, want)


REUSED = """void f(int n, double a[n][n], double *x) {
  int i, j;
  double w, carried = 0;
  for (i = 0; i < n; i++) {
    w = x[i];
    for (j = 0; j < i; j++)
      w -= a[i][j] * x[j];
    x[i] = w + carried;
    carried = w;
  }
  for (i = 0; i < n; i++) { w = a[i][i]; x[i] = x[i] + w + 1; }
}"""


def test_scalars_are_private_where_they_can_be():
    func = el.parse(REUSED, "c")["f"]
    first, second = (stmt for stmt in func.loops if isinstance(stmt, ir.For))
    declared = [
        [stmt.tensor.name for stmt in body if isinstance(stmt, ir.Alloc)]
        for body in (func.loops, first.body, second.body)
    ]
    assert declared == [["carried"], ["w"], ["w"]]


@pytest.mark.parametrize("strict_fp", [False, True])
def test_accumulations_are_reductions_unless_that_regroups_a_single_update(strict_fp):
    found = blocks(el.parse(REUSED, "c", strict_fp=strict_fp)["f"])
    folding = {name for name, block in found.items() if isinstance(block.body[0], ir.Reduce)}
    assert folding == {"w_1"}
    assert [axis.kind for axis in found["w_1"].axes] == ["spatial", "reduce"]


def test_statements_keep_their_spans():
    func, lines = el.parse(REUSED, "c")["f"], REUSED.splitlines()

    def written(location):
        text = "\n".join(lines[location.line - 1 : location.end[0]])
        after = len(lines[location.end[0] - 1]) - location.end[1] + 1
        return text[location.column - 1 : len(text) - after]

    loops = [stmt for stmt in ir.statements(func.loops) if isinstance(stmt, ir.For)]
    assert written(func.location) == REUSED
    assert written(loops[1].location) == "for (j = 0; j < i; j++)\n      w -= a[i][j] * x[j];"
    assert written(blocks(func)["x_1"].location) == "x[i] = x[i] + w + 1;"


def test_a_function_returns_its_value():
    text = """long dot(unsigned long n, const signed char *a, const signed char *b) {
      long sum = 0;
      for (unsigned long i = 0; i < n; i++) sum += a[i] * b[i];
      return sum; }"""
    a, b = ints(50, dtype="int8") * 40, ints(50, dtype="int8", seed=1) * 40
    assert el.build(el.parse(text, "c"))(50, a, b) == a.astype(int) @ b


def test_headers_macros_and_a_program_around_the_kernel(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/types.h").write_text("#pragma once\ntypedef REAL real;\n")
    (tmp_path / "beside.h").write_text(
        "#if N > 2 && defined(REAL)\n#define TWICE(x) (2 * x)\n#endif"
    )
    (tmp_path / "program.c").write_text("""
        #include <stdio.h>
        #include <types.h>
        #include "beside.h"
        struct timer { clock_t start; };
        static inline __attribute__((always_inline)) real twice(real x) { return TWICE(x); }
        void scale(real *__restrict__ a) {
        #pragma omp simd
          for (int i = 0; i < N; i++) a[i] = twice(a[i]);
        }
        void show(real *a) { printf("%f", a[0]); }
        int main(int argc, char **argv) { FILE *out = stdout; struct timer t; return 0; }
    """)
    options = {"defines": {"REAL": "float", "N": 3}, "include_dirs": [tmp_path / "include"]}
    module, a = el.load(tmp_path / "program.c", **options), np.ones(4, "float32")
    el.build(module)(a)
    assert list(module) == ["scale"] and list(a) == [2, 2, 2, 1] and "show" not in module
    with pytest.raises(el.ParseError, match=r"printf is neither[\s\S]*program.c:11:30"):
        el.build(module)["show"]
