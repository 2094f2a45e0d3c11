"""`einloom match`, and the C that it writes, under gcc."""

import re
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

import einloom as el
from einloom.cli.commands import app

scipy_openblas32 = pytest.importorskip("scipy_openblas32")

PROGRAM = """#include <stdio.h>
#define t 3
static int overlap;

/* c = a b' + beta c { */
static void update(int m, int n, int k, REAL beta, const REAL *a, const REAL *b, REAL *c) {
  for (int i = 0; i < m; ++i)
    for (int j = 0; j < n; ++j) {
      REAL sum = 0;
      for (int p = 0; p < k; ++p) sum += b[j * k + p] * a[i * k + p];
      c[i * n + j] = sum + beta * c[i * n + j];
    }
}

REAL trace(int n, REAL a[n][n], REAL b[n][n])
{
  REAL sum = t;
  for (int i = 0; i < n; i++) sum += a[i][i] * b[i][0];
  return sum;
}

void axpy(int n, REAL *y, REAL *x) { for (int i = 0; i < n; i++) y[i] += 2 * x[i]; }

int main(void) {
  static REAL a[400], b[400], c[400];
  for (int i = 0; i < 400; i++) a[i] = i % 7, b[i] = i % 5 - 2, c[i] = i % 3;
  update(9, 8, 7, 2, a, b, c);
  axpy(30, c + 100, a);
  axpy(20, c + 201, c + 200);
  for (int i = 0; i < 400; i++) printf("%.0f\\n", c[i]);
  printf("%.0f\\n", trace(20, (void *)a, (void *)b));
  return overlap;
}
"""
ROUTINES = ["cblas_dgemm", "cblas_ddot", "cblas_daxpy"]


def match(*words):
    return CliRunner().invoke(app, ["match", *map(str, words)], catch_exceptions=False).output


def output_of(source, *flags):
    program = source.with_suffix("")
    options = ["-std=c99", "-Wall", "-Werror", "-DREAL=double", "-o", program]
    subprocess.run(["gcc", *options, source, *flags], check=True)
    return subprocess.run([program], capture_output=True, text=True, check=True)


def linking():
    folder = scipy_openblas32.get_lib_dir()
    flags = [f"-D{name}=scipy_{name}" for name in ROUTINES]
    return [*flags, f"-L{folder}", f"-Wl,-rpath,{folder}", "-lscipy_openblas"]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "p.c").write_text(PROGRAM)
    return tmp_path / "p.c"


def test_the_report_goes_by_line(source):
    assert match(source, "-DREAL=float").replace(f"{source}:", "").splitlines() == [
        "10: sgemm for loops i, j, p",
        "11: no match: no pattern computes c[i, j] = beta * c[i, j] + sum[()] on float32",
        "18: sdot for loop i",
        "22: saxpy for loop i",
        "3 matches, 1 miss",
    ]


@pytest.mark.parametrize("header", [False, True])
def test_the_file_comes_back_with_the_calls(source, tmp_path, header):
    match(source, "-DREAL=double", "-o", out := tmp_path / "out.c")
    kept = iter(out.read_text())
    assert all(character in kept for character in PROGRAM)

    flags = linking()
    if header:
        flags += ["-include", Path(scipy_openblas32.get_include_dir()) / "cblas.h"]
    assert output_of(out, *flags).stdout == output_of(source).stdout


def test_the_calls_are_reached_unless_arrays_overlap(source, tmp_path):
    match(source, "-DREAL=double", "-o", out := tmp_path / "out.c")
    stubs = [f'double {name}() {{ fputs("{name} ", stderr); return 0; }}' for name in ROUTINES]
    (tmp_path / "stubs.c").write_text("\n".join(["#include <stdio.h>", *stubs]))
    called = output_of(out, tmp_path / "stubs.c").stderr.split()
    assert called == ["cblas_dgemm", "cblas_daxpy", "cblas_ddot"]


def test_mistakes(source, tmp_path):
    with pytest.raises(el.ArgumentError, match="can't write"):
        match(source, "-DREAL=float", "-o", tmp_path / "no" / "out.c")
    with pytest.raises(el.ArgumentError, match=r"must be a \.c file"):
        match("p.mlir", "-o", tmp_path / "out.c")
    with pytest.raises(el.ArgumentError, match="neither a Pattern"):
        match(source, "-DREAL=float", "--patterns", "lapack")


AROUND = """#include <stdio.h>
typedef struct { int n; struct { double *cells; } row; } Table;
double shared[64], total;

static void report(const Table *table, void *memory, int quiet) {
  int i, step;
  double dot = 1;
  for (step = 0; step < 2; step++) {
    printf("step %d\\n", step);
#pragma GCC ivdep
    for (i = 0; i < table->n; i++) table->row.cells[i] += 3 * ((double *)memory)[i];
  }
  if (quiet) for (i = 0; i < 40; i++) dot += shared[i] * shared[i + 1]; else puts("loud");
  printf("%d %.0f\\n", i, dot);
  for (int t = 0; t < 2; t++) {
    for (i = 0; i < 64; i++) total += shared[i] * shared[63 - i];
    shared[t] = total;
  }
}

int main(void) {
  double cells[40] = {0};
  for (int i = 0; i < 64; i++) shared[i] = i % 5;
  Table table = {40, {cells}};
  report(&table, shared, 1);
  report(&table, cells + 0, 0);
  printf("%.0f %.0f\\n", cells[7], total);
  return 0;
}
"""


def test_each_call_stands_where_its_loop_does(tmp_path):
    (source := tmp_path / "p.c").write_text(AROUND)
    report = match(source, "-o", out := tmp_path / "out.c")
    assert "8: left as it is: printf is neither defined" in report
    text = out.read_text()
    marks = [
        '"step',
        "cblas_daxpy(",
        "ivdep\n    for",
        "(quiet)",
        "cblas_ddot(",
        "t++",
        "cblas_ddot(",
    ]
    assert re.search(".*".join(map(re.escape, marks)), text, re.DOTALL)
    assert output_of(out, *linking()).stdout == output_of(source).stdout
