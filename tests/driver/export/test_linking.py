"""Objects among others: their names, headers and threads, and the files that are written."""

import ctypes
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp
from helpers.c_callers import ARM, HERE, STRICTLY, Caller, require
from helpers.gcc_oracle import call_c
from helpers.numpy_oracle import assert_same, ints, sparse_ints

import einloom as el
from einloom import cli, ir

TWICE = "void twice(int n, float *x) { for (int i = 0; i < n; i++) x[i] *= 2; }"

# It counts its threads after two objects have used them, from several callers, and after a fork.
THREADED = r"""
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include "first.h"
#include "second.h"

enum { N = 1 << 20, CALLERS = 4 };

static void *work(void *unused) {
  float *x = malloc(N * sizeof *x);
  for (int i = 0; i < N; i++) x[i] = i;
  if (first(N, x) || second(N, x)) exit(1);
  for (int i = 0; i < N; i++) if (x[i] != 4.0f * i) exit(2);
  free(x);
  return unused;
}

static void report(void) {
  int entries = 0;
  DIR *tasks = opendir("/proc/self/task");
  while (readdir(tasks)) entries++;
  printf("%d\n", entries - 2);
  fflush(stdout);
}

int main(void) {
  pthread_t callers[CALLERS];
  int status;
  work(0);
  report();
  for (int i = 0; i < CALLERS; i++) pthread_create(&callers[i], 0, work, 0);
  for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], 0);
  if (!fork()) return work(0), report(), 0;
  wait(&status);
  return status != 0;
}
"""


@pytest.fixture
def einloom(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "twice.c").write_text(TWICE)

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["einloom", "build", *args])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code, "".join(capsys.readouterr())

    return run


def struct(S):
    return np.array([*S.shape, S.nnz, *[x.ctypes.data for x in (S.indptr, S.indices, S.data)]])


def test_two_objects_share_one_pool(einloom, tmp_path):
    require(HERE)
    for name in ("first", "second"):
        assert einloom("twice.c", "-o", f"{name}.o", "--name", name)[0] == 0
    (tmp_path / "main.c").write_text(THREADED)
    subprocess.run(["gcc", "main.c", "first.o", "second.o", "-lm", "-lpthread"], check=True)

    def threads(setting, name="EINLOOM_NUM_THREADS"):
        return set(subprocess.check_output("./a.out", env={name: setting}).split())

    assert (threads("1", "OMP_NUM_THREADS"), threads("3,1", "OMP_NUM_THREADS")) == ({b"1"}, {b"3"})
    assert (threads("1"), threads("3")) == ({b"1"}, {b"3"})
    assert threads("") == threads("many") == threads("-2")
    assert 1 <= int(threads("").pop()) <= len(os.sched_getaffinity(0))


def test_names_are_inert(tmp_path):
    names = ["free", "sin", "getenv", "class", "einloom_alloc", "work", "serve", "llvm", "kernel"]
    names += ["two words", "two_words", "9", "é", '*/ @"x\\', "size_t", "relu_f32", "main", "I"]

    def func(name, number):
        x = ir.Tensor(f"*/ {name} /*??/", ir.INT32, (ir.Var("*\\\n/ #define", low=1),))
        place = ir.Location("*/\n#error", 1)
        check = ir.Check(ir.less(1, x.shape[0]), ir.Failure(ir.Error, f"*/ {name}\n#error", place))
        return ir.Func(
            name, (x,), (), (check, ir.Store(x[0], ir.const(number, ir.INT32))), location=place
        )

    caller = Caller(tmp_path)
    caller.export(el.Module({name: func(name, n) for n, name in enumerate(names)}), "libodd-one")
    exported = re.findall(r"^int (\w+)\(", caller.header, re.MULTILINE)
    assert exported[:3] == ["free_", "sin_", "getenv_"] and len(set(exported)) == len(names)
    assert {"work", "relu_f32", "odd_one"} < set(exported)
    cells = np.zeros(len(names) + 1, "i4")
    for n, name in enumerate(exported):
        caller.call(name, cells[n:], 2)
    caller.run("-include", "math.h", "-include", "complex.h")
    assert cells[:-1].tolist() == list(range(len(names)))


def test_a_header_serves_cpp_and_any_macros(tmp_path):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    S = sp.csr_array(sparse_ints(4, 4))
    module = el.jit(lambda this, N: this * N).trace(S, 2.0)
    for stem in ("one", "two"):
        el.build(module).export(tmp_path / f"{stem}.o")
    (tmp_path / "main.cpp").write_text("""#define N 4
        #include "one.h"
        #include "one.h"
        #include "two.h"
        int main() {
          int32_t starts[] = {0, 0, 1, 1, 1}, columns[] = {2};
          double values[] = {7};
          einloom_csr_float64 a = {{N, N}, 1, starts, columns, values}, b, c;
          return one(&a, 2, &b) || two(&b, 3, &c) || c.nnz != 1 || c.values[0] != 42;
        }""")
    command = ["g++", *STRICTLY[1:], "main.cpp", "one.o", "two.o", "-lm", "-lpthread"]
    subprocess.run(command, cwd=tmp_path, check=True)
    subprocess.run(tmp_path / "a.out", check=True)


def test_an_einsum_string_becomes_a_library(einloom, tmp_path):
    require(HERE)
    S, x, y = sp.csr_array(sparse_ints(6, 5)), ints(5), np.zeros(6)
    scipy.io.mmwrite("S.mtx", S)
    np.save("x.npy", x)
    code, printed = einloom("ij,j->i", "S.mtx", "x.npy", "-o", "libspmv.so")
    assert code == 0 and "libspmv.h" in printed and printed.endswith(": spmv, spmv_from_coo\n")
    assert call_c(ctypes.CDLL(tmp_path / "libspmv.so").spmv, struct(S), x, y) == 0
    assert_same(y, S @ x)


def test_an_einsum_of_any_size(einloom, tmp_path):
    require(HERE)
    scipy.io.mmwrite("S.mtx", sp.csr_array(sparse_ints(9, 9)))
    np.save("X.npy", ints(9, 9))
    assert einloom("ij,jk->ik", "S.mtx", "X.npy", "-o", "spmm.so", "--any-size")[0] == 0
    assert "k: the extent of axis 1" in (tmp_path / "spmm.h").read_text()
    for i, j, k in [(70, 33, 41), (1, 2, 1), (3, 0, 2)]:
        S, X, Y = sp.csr_array(sparse_ints(i, j)), ints(j, k), np.ones((i, k))
        assert call_c(ctypes.CDLL(tmp_path / "spmm.so").spmm, struct(S), X, Y, np.int64(k)) == 0
        assert_same(Y, S @ X)


def test_a_library_for_another_cpu(einloom, tmp_path):
    require(ARM)
    assert einloom("twice.c", "-o", "arm.so", "--target", "cortex-a53")[0] == 0
    assert (tmp_path / "arm.so").read_bytes()[16:20] == bytes([3, 0, 183, 0])  # shared, AArch64


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["twice.c", "-o", "k.o", "--target", "haswel"], "haswell"),
        (["twice.c", "-o", "k.exe"], "(.o) or a shared library (.so)"),
        (["twice.c", "-o", "twice.c"], "(.o) or a shared library (.so)"),
        (["twice.c", "-o", "k.so"], "export an object file (.o)"),
        (["twice.c", "-o", "nowhere/k.o"], "can't write"),
        (["twice.c", "-o", "mine.o"], "einloom didn't write"),
        (["twice.c", "x.npy", "-o", "k.o"], "n takes a number"),
        (["twice.c", "-o", "k.o", "--entry", "thrice"], "only 'twice'"),
        (["prints.mlir", "-o", "k.o", "--any-size"], "fixes all its sizes"),
        (["twice.c", "-o", "k.o", "--formats", "csr"], "is for einsum strings"),
        (["prints.mlir", "-o", "k.o"], "Python runs some of its steps"),
    ],
)
def test_a_mistake_changes_no_file(einloom, tmp_path, monkeypatch, args, words):
    (tmp_path / "mine.h").write_text("#define MINE\n")
    (tmp_path / "prints.mlir").write_text("func.func @f(%x: f32) { vector.print %x : f32 return }")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert words in einloom(*args)[0]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_object_needs_no_tools_and_replaces_an_earlier_one(einloom, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("old", "new_name"):
        assert einloom("twice.c", "-o", "k.o", "--name", name)[0] == 0
        assert f"int {name}(" in (tmp_path / "k.h").read_text()
