"""Bad scripts and bad calls get errors that say where, and nothing ends the process."""

import contextlib
import random
import re
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.numpy_oracle import assert_same, ints
from helpers.scripts import runners, script

import einloom as el
from einloom import ir
from einloom import tir as T
from einloom.ir.verify import verify
from einloom.lower import safeguard

SPARSE = 'C = T.alloc_buffer(8, format="coo")\n'
BLOCK = 'for i in range(8):\n    with T.block("b"):\n        '


@pytest.mark.parametrize(
    "body,message,culprit",
    [
        ("B[0] = C[0]", "C is not defined", "C[0]"),
        ("B[0] = T.epx(A[0])", "try T.exp", "T.epx"),
        ("B[0] = A[0, 1]", "1 dimensions, but 2 indices", "A[0, 1]"),
        ("B[0] = A[0.5]", "expected an integer", "A[0.5]"),
        ("B[0] = A", "expected a scalar", "B[0]"),
        ("B[0] = A[0] << 1", "shl is not defined on float32", "A[0] <<"),
        ("B[0] = (1 +", "never closed", "(1 +"),
        ("B[0] = T.exp(1, 2)", "takes 1 operands", "T.exp"),
        ("B[0] = 9 ** 9 ** 9", "too large", "9 ** 9 ** 9"),
        ('C = T.alloc_buffer((4,), "float8")', "not supported", "T.alloc"),
        ("C = T.alloc_buffer((4, 4), strides=[9, 1])", "no gaps", "C ="),
        (SPARSE + "C[0] = 1\nC[1] = 2", "by one statement", "C[1]"),
        (SPARSE + "for i in range(8):\n    C[i] = 1\n    B[i] = 1", "nothing else", "C[i]"),
        (SPARSE + "B[0] = C[0]\nC[0] = 1", "before it is read", "C[0] = 1"),
        (SPARSE + 'D = T.alloc_buffer(9, format="coo", pattern=C)', "needs its levels", "T.alloc"),
        ("for i in [1, 2]: pass", "a loop runs over", "[1, 2]"),
        ("for i, j in T.grid(8): pass", "1 loops need 1 variables", "for"),
        ("for i in T.parallel(8): break", "break can only", "break"),
        ("import os", "this kind of statement", "import"),
        ("A[0] + 1", "no effect", "A[0]"),
        ("n = T.int32()\nB[0] = n", "n has no value", "B[0]"),
        ("s = 0\nfor i in range(8):\n    s = s + A[i]", "make it a buffer", "s = s"),
        ("for i in range(8):\n    while i < 4:\n        i += 1", "make it a buffer", "i += 1"),
        ("return\nB[0] = 1", "follow a return", "B[0]"),
        ("v = T.axis.spatial(8, 0)", "directly in a block", "v ="),
        (BLOCK + "v = T.axis.spatial(9, i)", "extent 9, but is bound to loop i, whose", "for i"),
        (BLOCK + 'v, w = T.axis.remap("SS", [i, i + 1])', "remap takes loop variables", "v, w"),
        (BLOCK + "T.reads()\n        B[i] = A[i]", r"reads A\[i\], which", "T.reads"),
        (BLOCK + "T.writes(B[i])\n        B[7 - i] = 0", "T.writes leaves out", "T.writes"),
        ('B[0] = T.call_extern("float32", "f") if A[0] > 0 else 0', "a name first", "T.call"),
        ('T.call_extern("void", "a b")', "not the name of a C function", "T.call"),
    ],
)
def test_the_caret_is_under_the_mistake(body, message, culprit):
    with pytest.raises(el.ParseError, match=message) as caught:
        script("A: f32[8], B: f32[8]", body)
    _, line, caret = str(caught.value).splitlines()
    assert re.match(r"  <script>:\d+:\d+ ", line)
    assert line[caret.index("^") :].startswith(culprit)


def test_a_mistake_in_a_file_names_its_line():
    with pytest.raises(el.ParseError, match=r"test_mistakes.py:\d+:20   A\[0\] = A\[0, 0\]"):

        @T.prim_func
        def wrong(A: T.Buffer(4)):
            A[0] = A[0, 0]


@pytest.mark.parametrize("params,message", [("a", "needs a type"), ("a: T.handle", "match_buffer")])
def test_parameters_need_types(params, message):
    with pytest.raises(el.ParseError, match=message):
        script(params, "pass")


def test_a_file_is_never_executed(tmp_path):
    marker, path = tmp_path / "marker", tmp_path / "program.py"
    head = f"from tvm.script import tir as S\nN = 2 * 2\nM = 1\nM = open({str(marker)!r}, 'w')\n"
    function = "@S.prim_func\ndef f(A: S.Buffer(N)):\n    A[0] = {}\n"
    path.write_text(head + function.format("N"))
    assert "A[0] = T.float32(4)" in el.load(path).script()
    for value in ("M", f"open({str(marker)!r}, 'w')", "S.exp.__globals__", "A.tensor", "(1).real"):
        path.write_text(head + function.format(value))
        with pytest.raises(el.ParseError, match=r"program.py:7:12"):
            el.load(path)
    assert not marker.exists()


def test_what_is_not_a_program(tmp_path):
    (tmp_path / "binary.py").write_bytes(b"\n\xff\xfe")
    for call, message in [
        (lambda: el.load(tmp_path / "absent.py"), "can't be read"),
        (lambda: el.load(tmp_path / "binary.py"), "binary.py:2"),
        (lambda: el.load("notes.txt"), "must end in"),
        (lambda: el.parse("", "fortran"), "unknown language"),
        (lambda: el.parse("x = 1", "script"), "no function"),
        (lambda: el.parse("", "script", defines={}), "no option defines"),
        (lambda: el.parse("# einloom script, version 99\n", "script"), "newer einloom"),
        (lambda: script("A: f32[1]", "A[0] = " + "-" * 30000 + "1"), "too deeply"),
    ]:
        with pytest.raises(el.Error, match=message):
            call()


def test_damaged_scripts_are_read_or_refused(exhaustive):
    text = (Path(__file__).parent / "fixtures" / "version_1.py.txt").read_text()
    tokens, rng = re.findall(r"\w+|\s+|.", text), random.Random(0)
    words = [n for n, token in enumerate(tokens) if token[0].isalnum()]
    for _ in range(3000 if exhaustive else 100):
        damaged = list(tokens)
        damaged[rng.choice(words)] = tokens[rng.choice(words)]
        with contextlib.suppress(el.Error):
            for func in el.parse("".join(damaged), "script").values():
                verify(safeguard(func))


@pytest.mark.parametrize(
    "body,message",
    [
        (
            "for i in range(8):\n    B[i] = A[i + 1]",
            r"A\[i \+ 1\] is out of range: i \+ 1 reaches 8",
        ),
        ("B[-1] = 0", "reaches -1"),
        (BLOCK + "v = T.axis.S(8, 2 * i)\n        B[0] = 0", 'axis v of block "b" is out of range'),
    ],
)
def test_certain_faults_stop_the_build(body, message):
    with pytest.raises(el.BoundsError, match=message):
        el.build(script("A: f32[8], B: f32[8]", body))


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(8):\n    B[i] = A[At[i]]",
        "for i in T.vectorized(8):\n    B[At[i]] = 0",
        "for i in range(k):\n    B[i] = 0",
        "if 0 <= k and k + 1 < 8 or k > 8:\n    B[k] = 0",
        "for i in range(At[0], At[0] + 2):\n    B[i - At[0]] = 0\n    At[0] = -At[7]",
        "C = T.alloc_buffer((7 - k,))\nC[0] = 1\nB[0] = C[0]",
        "for i in range(8):\n    B[i] = S[i, At[i]]",
        "B[0] = T.coordinate(S, [0], k - 1)",
        BLOCK + "v = T.axis.S(8, At[i])\n        B[v] = 0",
    ],
)
def test_other_faults_stop_the_call(body):
    params = 'k: T.int64, At: i64[8], S: T.Buffer((8, 8), format="csr"), A: f32[8], B: f32[8]'
    rest = sp.eye_array(8, dtype="float32", format="csr"), np.ones(8, "f4"), np.ones(8, "f4")
    for run in runners(script(params, body)):
        run(1, np.zeros(8, "int64"), *rest)
        with pytest.raises(el.BoundsError):
            run(2**40, np.arange(8) * 2**37, *rest)


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(n):\n    B[i] = T.if_then_else(1 <= i < n - 1, A[i - 1] + A[i + 1], 0)",
        "for i in range(n):\n    if i < 1 or i > n - 2: pass\n    else: B[i + 1] = A[i - 1]",
        "for i in range(n):\n    for j in range(i, n):\n        B[j - i] = A[n - 1 - j]",
        "for i, j in T.grid((n + 3) // 4, 4):\n    if i * 4 + j < n:\n        B[i * 4 + j] = 0",
    ],
)
def test_proved_accesses_cost_nothing(body):
    head = "n = T.int32()\nA = T.match_buffer(a, n)\nB = T.match_buffer(b, n)\n"
    func = script("a: T.handle, b: T.handle", head + body)["main"]
    assert func.trusted
    assert not any(isinstance(e, ir.Checked) for e in ir.subexprs(*ir.all_exprs(func.loops)))


def test_wrong_arguments_write_nothing():
    body = 'T.func_attr({"tir.noalias": True})\nfor i in range(4):\n    B[i] = A[i] + 1'
    for run in runners(script("A: f32[4], B: f32[4]", body)):
        memory = ints(8, dtype="float32")
        B = memory[:4]
        for A, message in [
            (ints(4), "float32"),
            (ints(5, dtype="float32"), "shape"),
            (memory[3:7], "B is written and overlaps A"),
        ]:
            with pytest.raises(el.ArgumentError, match=message):
                run(A, B)
            assert_same(memory, ints(8, dtype="float32"))
        run(memory[::2], memory[1::2])  # interleaved, and yet apart
        assert_same(memory[1::2], memory[::2] + 1)


def test_a_missing_c_function():
    module = script("A: f32[1]", 'T.evaluate(T.call_extern("int32", "not_a_symbol", A.data))')
    for make in (el.build, el.interpret):
        with pytest.raises(el.Error, match="defines not_a_symbol"):
            make(module)(np.zeros(1, "float32"))


def test_a_gpu_loop_says_what_to_use():
    module = script("A: f32[4]", 'for i in T.thread_binding(4, "threadIdx.x"):\n    A[i] = 0')
    with pytest.raises(el.ScheduleError, match=r"threadIdx.x, which a CPU lacks; use parallel"):
        el.build(module)


def test_assertions():
    for run in runners(script("n: T.int32", 'assert n % 2 == 0, "n is odd"')):
        run(4)
        with pytest.raises(el.Error, match="n is odd"):
            run(3)
