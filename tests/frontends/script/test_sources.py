"""Programs as editors save them, and as Python copies them."""

import copy
import pickle

import numpy as np
import pytest

import einloom as el
from einloom.tvm.ir import assert_structural_equal

PROGRAMS = {
    "c": "// café… ok\nvoid f(float *a) {\n#define TWO \\\n 2\n  a[0] = TWO;\n}\n",
    "py": '# café… ok\n@T.prim_func\ndef f(A: T.Buffer((1,), "float32")):\n    A[0] = 2\n',
    "mlir": """// café… ok
        func.func @f(%a: memref<1xf32>) {
          %two = arith.constant 2.0 : f32
          affine.store %two, %a[0] : memref<1xf32>
          return
        }""",
}


@pytest.mark.parametrize("suffix", PROGRAMS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_any_usual_encoding_loads(tmp_path, suffix, encoding, newline):
    path, text = tmp_path / f"f.{suffix}", PROGRAMS[suffix].replace("\n", newline)
    path.write_bytes(text.encode(encoding))
    language = "script" if suffix == "py" else suffix
    for module in (el.load(path), el.parse("\ufeff" + text, language)):
        el.interpret(module)(a := np.zeros(1, "float32"))
        assert a[0] == 2


@pytest.mark.parametrize("suffix", PROGRAMS)
@pytest.mark.parametrize("code", ["café", '"café"', '"// # café"'])
def test_a_stray_byte_outside_a_comment_is_refused(tmp_path, suffix, code):
    (path := tmp_path / f"f.{suffix}").write_text(f"\n\n{code}\n{PROGRAMS[suffix]}", "cp1252")
    with pytest.raises(el.ParseError, match=rf"f\.{suffix}:3: .* save the file as UTF-8"):
        el.load(path)


def test_broken_utf16_is_refused(tmp_path):
    (path := tmp_path / "f.c").write_bytes("\n// \ud83d\n".encode("utf-16", "surrogatepass"))
    with pytest.raises(el.ParseError, match=r"f\.c:2: this isn't UTF-16"):
        el.load(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_header_is_decoded_like_its_program(tmp_path, encoding):
    (program := tmp_path / "f.c").write_text('#include "f.h"')
    (tmp_path / "f.h").write_text("/* it's\n é */" + PROGRAMS["c"], encoding, newline="\r\n")
    assert list(el.load(program)) == ["f"]


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_the_same_program(copied):
    text = """void f(int n, int m, float *a, float *b) {
      for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i + j] += b[n - i + j]; }"""
    module = el.parse(text, "c")
    assert_structural_equal(copied(module), module)
    el.build(copied(module))(2, 2, a := np.zeros(3, "float32"), np.arange(4, dtype="float32"))
    assert a.tolist() == [2, 4, 2]


def test_a_matched_module_reads_back():
    text = """void f(int n, double *x, double *y, double *s) {
      for (int i = 0; i < n; i++) s[0] += x[i] * y[i]; }"""
    module = el.match(el.parse(text, "c")).schedule.mod
    assert "cblas_ddot" in module.script()
    again = el.parse(module.script(), "script")
    assert_structural_equal(again, module)
    el.build(again)(5000, np.ones(5000), np.full(5000, 2.0), s := np.ones(1))
    assert s[0] == 10001


def test_a_very_deep_nest_is_left_as_written():
    loops = "".join(f"for (int i{k} = 0; i{k} < n; i{k}++) " for k in range(20))
    module = el.parse(f"void f(int n, float *a) {{ {loops} a[i0] += a[i19 + 1]; }}", "c")
    assert not str(el.autoschedule(module).trace).count("sch.")
