import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from einloom.cli import demo, main

S = np.array([[1.0, 0, 2], [0, 0, 0], [0, -3, 4], [5, 0, 0]])
X = np.arange(6.0).reshape(3, 2)


@pytest.fixture
def einloom(tmp_path, monkeypatch, capsys):
    """Runs a command beside some files, and gives its exit code or message and what it printed."""
    monkeypatch.chdir(tmp_path)
    scipy.io.mmwrite("S.mtx", sp.coo_array(S))
    scipy.io.mmwrite("x.mtx", X[:, :1])
    np.save("X.npy", X)
    Path("bad.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 1\n3 1 1\n")

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["einloom", *args])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, "".join(capsys.readouterr())

    return run


def test_run_writes_the_result(einloom):
    assert einloom("run", "ij,jk->ik", "S.mtx", "X.npy", "-o", "Y.npy") == (0, "")
    np.testing.assert_array_equal(np.load("Y.npy"), S @ X)
    assert einloom("run", "ij,kj->ik", "S.mtx", "S.mtx", "-o", "G.npz", "--format", "csc")[0] == 0
    assert sp.load_npz("G.npz").format == "csc"
    np.testing.assert_array_equal(sp.load_npz("G.npz").toarray(), S @ S.T)


def test_run_takes_the_files_that_people_bring(einloom):
    scipy.io.savemat("S.mat", {"S": sp.csc_array(S)})
    Path("x.csv").write_text("a;b;c\n0;2;4\n")
    assert einloom("run", "ij,j->i", "S.mat", "x.csv", "-o", "y.npy.xz") == (0, "")
    assert einloom("run", "i->i", "y.npy.xz") == (0, f"{S @ X[:, 0]}\n")


def test_a_table_takes_the_type_of_its_parameter(einloom):
    Path("twice.c").write_text("void f(int x[2]) { for (int i = 0; i < 2; i++) x[i] *= 2; }")
    Path("whole.csv").write_text("3\n4\n")
    Path("half.csv").write_text("3\n4.5\n")
    assert einloom("run", "twice.c", "whole.csv") == (0, "[6 8]\n")
    assert "float64" in str(einloom("run", "twice.c", "half.csv"))


def test_run_prints_the_result(einloom):
    assert einloom("run", "ij,j->i", "S.mtx", "x.mtx") == (0, f"{S @ X[:, 0]}\n")
    assert einloom("run", "ij->", "S.mtx") == (0, "9.0\n")
    _, printed = einloom("run", "ij,ij->ij", "S.mtx", "S.mtx")
    assert "5 stored" in printed and "[2, 1] = 9.0" in printed


def test_a_script_file_is_run_and_shown_but_never_executed(einloom):
    Path("product.py").write_text("""
raise SystemExit("executed")

@T.prim_func
def product(scale: T.float64, s: T.handle, x: T.handle, y: T.handle):
    n, m, k = T.int32(), T.int32(), T.int32()
    S = T.match_buffer(s, (n, m), "float64", format="csr")
    X = T.match_buffer(x, (m, k), "float64")
    Y = T.match_buffer(y, (n, k), "float64")
    for i, j, c in T.grid(n, m, k):
        Y[i, c] += scale * S[i, j] * X[j, c]
""")
    assert einloom("run", "product.py", "2", "S.mtx", "X.npy", "-o", "Y.npy") == (0, "")
    np.testing.assert_array_equal(np.load("Y.npy"), 2 * S @ X)
    assert einloom("run", "product.py", "1", "S.mtx", "X.npy", "Y.npy") == (0, f"{3 * S @ X}\n")
    assert "(scale, S, X), and has 1" in einloom("run", "product.py", "X.npy")[0]
    assert "takes a number" in einloom("run", "product.py", "X.npy", "S.mtx", "X.npy")[0]
    for stage, sign in [("loops", "T.match_buffer"), ("llvm", "define")]:
        assert sign in einloom("show", "product.py", "--stage", stage)[1]


def test_run_takes_a_huge_shape_with_few_entries(einloom):
    n = 10**12
    Path("huge.tns").write_text(f"{n} 1 2\n1 {n} 3\n")
    assert f"[{n - 1}, {n - 1}] = 6.0" in einloom("run", "ij,jk->ik", "huge.tns", "huge.tns")[1]


@pytest.mark.parametrize(
    "stage,sign",
    [
        ("ops", "with generic("),
        ("plan", "cost"),
        ("loops", "with T.block("),
        ("scheduled", "in T.vectorized("),
        ("mlir", "linalg.matmul"),
        ("llvm", "define "),
        ("asm", "ret"),
    ],
)
def test_show(einloom, stage, sign):
    code, printed = einloom("show", "ij,jk->ik", "S.mtx", "X.npy", "--stage", stage)
    assert code == 0 and sign in printed


@pytest.mark.parametrize(
    "args,message",
    [
        (["run", "ij,jk->ik", "S.mtx"], "each of its 2 operands, and has 1"),
        (["run", "ij,jk->ik", "S.mtx", "S.mtx"], "(4, 3)"),
        (["run", "ijk->i", "S.mtx"], "S.mtx has shape (4, 3)"),
        (["run", "S.mtx", "X.npy"], "not an einsum string"),
        (["run", "ij->ix", "S.mtx"], "'x'"),
        (["run", "ij->", "absent.mtx"], "can't read absent.mtx"),
        (["run", "ij->", "bad.mtx"], "bad.mtx:3"),
        (["run", "ij->ji", "S.mtx", "-o", "out.csv"], "must end in"),
        (["run", "ij->ji", "S.mtx", "-o", "absent/out.mtx"], "can't write"),
        (["show", "ij->ji", "S.mtx", "--format", "skyline"], "unknown format"),
        (["demo", "bad.mtx"], "bad.mtx:3"),
    ],
)
def test_a_mistake_gives_a_message(einloom, args, message):
    said, _ = einloom(*args)
    assert message in said and ".py:" not in said


def test_the_installed_command_fails_without_a_traceback():
    for args in (["run", "ij->", "absent.mtx"], ["show", "i", "--stage", "binary"]):
        command = [Path(sysconfig.get_path("scripts"), "einloom"), *args]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode != 0 and done.stderr and "Traceback" not in done.stderr


def test_cache_shows_and_clears_only_its_own_files(einloom, tmp_path, monkeypatch):
    monkeypatch.setenv("EINLOOM_CACHE_DIR", str(tmp_path))
    assert einloom("cache") == (0, f"{tmp_path}: 0 entries, 0 bytes\n")
    einloom("run", "ab,ab,ab->ba", "X.npy", "X.npy", "X.npy")
    assert ": 0 entries" not in einloom("cache")[1]
    assert "removed" in einloom("cache", "clear")[1]
    assert ": 0 entries" in einloom("cache")[1] and Path("X.npy").exists()


@pytest.mark.parametrize("matrix", [sp.coo_array(S * 1j), S.astype(int), sp.coo_array((3, 2))])
def test_demo_checks_each_kernel(einloom, matrix):
    scipy.io.mmwrite("matrix.mtx", matrix)
    code, printed = einloom("demo", "matrix.mtx")
    assert code == 0 and printed.count(" ok") == 4


def test_demo_generates_a_graph_and_notices_a_wrong_result(einloom, monkeypatch):
    monkeypatch.setattr(demo, "_GRAPH_NODES", 50)
    monkeypatch.setattr(demo, "sddmm", lambda S, A, B: S * (A @ B.T) * 1.01)
    code, printed = einloom("demo")
    assert code == 1 and printed.count(" ok") == 3 and "WRONG" in printed


def test_a_c_file_is_run_and_shown(einloom):
    Path("scale.c").write_text("""void scale(int n, int m, const REAL *a, REAL *b) {
      for (int i = 0; i < n; i++)
        for (int j = 0; j < m; j++) b[j * n + i] = BY * a[i * m + j]; }""")
    macros = ["-DREAL=double", "-D", "BY"]
    assert einloom("run", "scale.c", "3", "2", "X.npy", "-o", "Y.npy", *macros) == (0, "")
    np.testing.assert_array_equal(np.load("Y.npy"), X.T)
    for stage, expected in [("loops", "T.block"), ("mlir", "scf.for"), ("c", "int scale(")]:
        assert expected in einloom("show", "scale.c", "--stage", stage, *macros)[1]
    assert "scale.c:1:" in str(einloom("show", "scale.c"))


KERNELS = """
!S = tensor<?x?xi32, #sparse_tensor.encoding<{ map = (i, j) -> (j : dense, i : compressed) }>>
func.func @square(%s: !S) -> !S {
  %r = arith.muli %s, %s : !S
  return %r : !S
}
func.func @scale(%m: memref<?x2xf64>, %by: f64) {
  affine.for %j = 0 to 2 {
    %x = affine.load %m[1, %j] : memref<?x2xf64>
    %y = arith.mulf %x, %by : f64
    affine.store %y, %m[1, %j] : memref<?x2xf64>
    vector.print %y : f64
  }
  return
}"""


def test_an_mlir_file_runs_the_function_that_is_named(einloom):
    Path("k.mlir").write_text(KERNELS)
    assert einloom("run", "k.mlir", "--entry", "square", "S.mtx", "-o", "R.mtx") == (0, "")
    np.testing.assert_array_equal(scipy.io.mmread("R.mtx").toarray(), S * S)
    assert einloom("run", "k.mlir", "--entry", "scale", "X.npy", "2.5", "-o", "Y.npy") == (
        0,
        "5\n7.5\n",
    )
    np.testing.assert_array_equal(np.load("Y.npy"), X * [[1], [2.5], [1]])
    assert "--entry" in einloom("run", "k.mlir")[0]
    assert "no function 'cube'" in einloom("run", "k.mlir", "--entry", "cube")[0]


@pytest.mark.parametrize("stage", ["ops", "plan", "loops", "scheduled", "llvm"])
def test_each_stage_shows_the_kernels_of_a_program_that_prints(einloom, stage):
    Path("k.mlir").write_text(KERNELS)
    status, text = einloom("show", "k.mlir", "--entry", "scale", "--stage", stage)
    assert status == 0 and "scale" in text and "square" not in text
