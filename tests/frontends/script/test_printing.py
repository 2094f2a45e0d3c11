"""Scripts are a stored format: whatever is printed parses back, now and in later versions."""

from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.numpy_oracle import assert_same, ints, sparse_ints
from helpers.scripts import assert_round_trips, script

import einloom as el
from einloom import tvm

FIXTURE = Path(__file__).parent / "fixtures" / "version_1.py.txt"

A, B, x = ints(70, 90, dtype="float32"), ints(90, 50, dtype="float32"), ints(90, dtype="float32")
S = sp.csr_array(sparse_ints(70, 90, dtype="float32"))


def in_place(a):
    a[1:] += a[:-1]
    return a * 1


PROGRAMS = {
    "layer": (lambda a, b: np.maximum(a @ b, 0), A, B),
    "softmax": (lambda a: el.softmax(a), A),
    "statistics": (lambda a: (a.argmax(1), a.var(0), a.T.min()), A),
    "types": (lambda a, k: (a.astype("f2") * 2, (a * 1j + k).conj(), (a > 0).sum()), A, 3),
    "integers": (lambda a: -((a.astype("i8") * np.arange(90) // 7) ** 2), A),
    "views": (lambda a: a[3:, ::-2].T + 1, A),
    "in place": (in_place, A),
    "spmm": (lambda s, b: s @ b, S, B),
    "spmv": (lambda s, v: s @ v, S, x),
    "scatter": (lambda s, a: s.T @ a, S, A),
    "sddmm": (lambda s, a, b: s * (a @ b.T), S, A[:, :50], B),
    "union": (lambda s, t: (s + t) * 2, S, S.tocoo()),
    "spgemm": (lambda s, t: s @ t, S, S.T.tocsr()),
    "blocks": (lambda s, v: s @ v, S.tobsr((2, 3)), x),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_traced_planned_and_scheduled_functions(name):
    function, *args = PROGRAMS[name]
    jitted = el.jit(function)

    def fresh():
        return [arg.copy() if hasattr(arg, "copy") else arg for arg in args]

    lowered = jitted.lower(*args)
    assert jitted.trace(*args).script() == lowered.script()
    for module, auto in [(lowered, True), (el.autoschedule(lowered).mod, False)]:
        got = el.build(assert_round_trips(module), auto=auto)(*fresh())
        assert_same(got, jitted(*fresh()), tolerance=64)


def test_a_script_reads_like_tvms():
    body = """\
        T.func_attr({"global_symbol": "main", "tir.noalias": True})
        for i_0, i_1, k in T.grid(4, 4, 8):
            with T.block("B"):
                vi = T.axis.spatial(15, i_0 * 4 + i_1)
                vk = T.axis.reduce(8, k)
                T.where(i_0 * 4 + i_1 < 15)
                T.reads(A[vi, vk])
                T.writes(B[vi])
                with T.init():
                    B[vi] = T.float32(0)
                B[vi] = B[vi] + A[vi, vk] * T.float32(0.1)
"""
    head = """\
# einloom script, version 1
@tvm.script.ir_module
class Module:
    @T.prim_func
    def main(A: T.Buffer((15, 8), "float32"), B: T.Buffer((15,), "float32")):
"""
    assert script("A: f32[15, 8], B: f32[15]", body).script() == head + body


def test_a_function_that_multiplies_unstored_zeros_keeps_doing_so():
    params = 'S: T.Buffer((1, 1), format="csr"), B: f32[1]'
    module = script(params, 'T.func_attr({"einloom.literal": True})\nB[0] = S[0, 0] * B[0]')
    B = np.float32([np.inf])
    el.build(assert_round_trips(module))(sp.csr_array((1, 1), dtype="float32"), B)
    assert np.isnan(B[0])


def test_version_1_still_opens():
    module = el.parse(FIXTURE.read_text(), "script")
    assert_round_trips(module)
    built, Y = el.build(module, auto=False), np.empty(70, "float32")
    built["rows"](S, x, Y)
    assert_same(Y, np.maximum(S @ x, 0))
    assert_same(built["union"](S, 2 * S), 3 * S)
    assert_same(built["pick"](np.int32([4, 1]), x[:6]), x[:6].argmax() + np.float32(x[4] + x[1]))


@pytest.mark.parametrize(
    "old,new",
    [
        ("A[i] + 1", "A[i] + 2"),
        ("A[i] + 1", "A[3 - i] + 1"),
        ("A[i] + 1", "B[i] + 1"),
        ("range(4)", "T.parallel(4)"),
        ("range(4)", 'T.serial(4, annotations={"a": 1})'),
        ("((4,))", '((4,), scope="local")'),
    ],
)
def test_equality_sees_everything_but_names(old, new):
    body = "C = T.alloc_buffer((4,))\nfor i in range(4):\n    B[i] = A[i] + 1"
    module = script("A: f32[4], B: f32[4]", body)
    renamed = script("P: f32[4], B: f32[4]", body.replace("A", "P").replace("C", "Q"))
    assert tvm.ir.structural_equal(module, renamed)
    with pytest.raises(ValueError, match="not structurally equal"):
        tvm.ir.assert_structural_equal(
            module, script("A: f32[4], B: f32[4]", body.replace(old, new))
        )


def test_highlighting(capsys, monkeypatch):
    module = script("A: f32[1]", "A[0] = A[0] < 1")
    module.show()
    assert capsys.readouterr().out == module.script()
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    module["main"].show()
    assert "\x1b[" in capsys.readouterr().out
    assert "<span style=" in module._repr_html_() and "&lt;" in module._repr_html_()
