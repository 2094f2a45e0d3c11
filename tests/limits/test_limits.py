"""Up to each limit a program works, and past it there is a LimitError."""

import bz2
import gzip
import io
import itertools
import lzma
import re
import sys
import threading
import zipfile

import numpy as np
import pytest
from helpers import ROOT
from helpers import large_programs as large
from helpers.flat_functions import run_python

import einloom as el
from einloom.ir import limits, stack

TABLE = {name: x for name, x in vars(limits).items() if isinstance(x, limits.Limit)}


def test_the_page_states_each_limit():
    page = (ROOT / "docs" / "limits.md").read_text()
    stated = re.findall(r"(?m)^\| ([\d,]+)( MiB)? \| ([^|]+?) \|", page)
    rows = [(int(n.replace(",", "")) << (20 if mib else 0), unit) for n, mib, unit in stated]
    assert rows == list(TABLE.values())


def past(limit):
    return pytest.raises(el.LimitError, match=re.escape(f"{limit.most:,} {limit.unit}"))


@pytest.fixture
def lowered(monkeypatch):
    """For a limit that takes seconds to reach."""

    def lower(name, most):
        monkeypatch.setattr(limits, name, TABLE[name]._replace(most=most))
        return past(getattr(limits, name))

    return lower


def test_rank():
    large.agree(lambda x: x.sum(axis=3) + 1, np.ones((1,) * 31 + (2,)))
    for call in [
        lambda: el.jit(np.negative, strict=True)(np.ones((1,) * 33)),
        lambda: el.jit(lambda x: np.multiply.outer(x, x), strict=True)(np.ones((1,) * 17)),
        lambda: el.parse(f"!t = tensor<{'1x' * 33}f32>", "mlir"),
        lambda: el.parse(f"@T.prim_func\ndef f(x: T.Buffer({(1,) * 33})):\n pass", "script"),
        lambda: el.te.placeholder((1,) * 33),
        lambda: el.parse(f"void f(float x{'[1]' * 65}) {{ x{'[0]' * 65} = 1; }}", "c"),
    ]:
        with past(limits.RANK):
            call()


def test_operands(lowered):
    large.einsum_operands(40)
    x = np.ones(2)
    with past(limits.FACTORS):
        el.einsum(",".join("i" * 513), *[x] * 513)
    with lowered("ARGUMENTS", 20):
        large.numpy_arguments(21)
    with lowered("ARGUMENTS", 20):
        large.numpy_results(21)
    with lowered("ARGUMENTS", 20):
        el.parse(f"void f({', '.join(f'int *x{k}' for k in range(21))}) {{ }}", "c")


def test_the_deepest_programs_work_from_the_usual_recursion_limit(exhaustive):
    code = """
import sys, helpers.large_programs as large
for name in os.environ["NAMES"].split():
    getattr(large, name)(990 if "expression" in name else int(os.environ["NESTING"]))
    assert sys.getrecursionlimit() == 1000
module = el.parse(large.script_function(["x[0] = x[1]" + " + 1" * 990]), "script")
el.interpret(module)(x := np.zeros(8))
print(x[0], all([module.script(), module.mlir(), el.build(module).source("c"), repr(module)]))
assert sys.getrecursionlimit() == 1000
"""
    names = "c_expression script_expression mlir_expression script_nesting"
    names += " c_nesting c_branches" * exhaustive
    assert run_python(code, 900, NAMES=names, NESTING=250 if exhaustive else 80) == "990.0 True"


@pytest.mark.parametrize(
    ("program", "limit"),
    [
        (large.c_expression, limits.EXPRESSION_DEPTH),
        (large.script_expression, limits.EXPRESSION_DEPTH),
        (large.mlir_expression, limits.EXPRESSION_DEPTH),
        (large.c_nesting, limits.NESTING),
        (large.c_branches, limits.NESTING),
        (large.script_nesting, limits.NESTING),
    ],
)
def test_one_level_too_many(program, limit):
    with past(limit):
        program(limit.most + 1)


def many_views(x):
    for _ in itertools.repeat(0, 7000):
        x = x[::-1]
    return x + 1


def sum_of_many(count):
    A = el.te.placeholder((4,))
    B = el.te.compute((4,), lambda i: sum([A[i]] * count, A[i]))
    return el.te.create_prim_func([A, B])


@pytest.mark.parametrize(
    "call",
    [
        lambda: el.parse(large.c_function(f"x[0] = {'(' * 3000}1{')' * 3000};"), "c"),
        lambda: el.parse(large.c_function("{" * 5000 + "}" * 5000), "c"),
        lambda: el.parse(large.script_function([f"x[0] = {'(' * 3000}1{')' * 3000}"]), "script"),
        lambda: large.script_expression(20_000),
        lambda: sum_of_many(1001),
        lambda: sum_of_many(7000),
        lambda: el.jit(many_views, strict=True)(large.X),
    ],
)
def test_far_too_deep(call):
    with pytest.raises(el.LimitError):
        call()


def test_a_c_function_past_a_limit_leaves_the_others():
    deep = large.c_function("if (x[0]) " * 300 + "x[1] = 0;", 1)
    module = el.parse(large.c_function("x[0] = 1;") + deep, "c")
    assert list(module) == ["f0"]
    with past(limits.NESTING):
        module["f1"]


def test_source_size(tmp_path):
    with past(limits.SOURCE):
        el.parse(" " * (limits.SOURCE.most + 1), "c")
    data = limits.SOURCE_WITH_DATA
    for suffix, limit in {"py": limits.SOURCE, "mlir": data, "tflite": data}.items():
        with open(path := tmp_path / f"holes.{suffix}", "wb") as file:
            file.truncate(limit.most + 1)
        with past(limit):
            el.load(path)
        path.unlink()


def test_c_that_grows_as_it_is_read(tmp_path, lowered):
    doubling = "".join(f"#define M{k + 1} M{k} M{k}\n" for k in range(60))
    with lowered("MACRO_TOKENS", 5000):
        el.parse(f"{doubling}M60", "c")
    with lowered("MACRO_TOKENS", 5000):
        el.parse(f"#define D(x) x x\n{'D(' * 60}1{')' * 60}", "c")
    for k in range(40):
        (tmp_path / f"{k}.h").write_text(f'#include "{k + 1}.h"\n' * 2 * (k < 39))
    with lowered("INCLUDES", 100):
        el.parse('#include "0.h"', "c", include_dirs=[tmp_path])
    (tmp_path / "long.h").write_text(" " * 600)
    with lowered("SOURCE", 1000):
        el.parse('#include "long.h"\n' * 2, "c", include_dirs=[tmp_path])
    calls = "".join(f"int g{k + 1}(int a) {{ return g{k}(a) + g{k}(a); }}" for k in range(9))
    with lowered("INLINED_CALLS", 50):
        el.parse(f"int g0(int a) {{ return a; }} {calls} void f(int *x) {{ *x = g9(*x); }}", "c")


def test_mlir_that_grows_as_it_is_read(lowered):
    twice = "func.func private @f{}() {{ call @f{n}() : () -> () call @f{n}() : () -> () return }}"
    calls = "\n".join(twice.format(k, n=k + 1) for k in range(40))
    with lowered("INLINED_OPERATIONS", 1000):
        el.parse(calls + "func.func private @f40() { return }", "mlir")
    with past(limits.AFFINE_TERMS):
        el.parse("#m = affine_map<(i) -> (i" + " floordiv 2 mod 9" * 100 + ")>", "mlir")


def test_a_script_that_grows_as_it_is_read(lowered):
    twice = "".join(f"@T.macro\ndef m{k + 1}(x):\n m{k}(x)\n m{k}(x)\n" for k in range(40))
    text = f"@T.macro\ndef m0(x):\n x[0] += 1\n{twice}{large.script_function(['m40(x)'])}"
    with lowered("MACRO_CALLS", 100):
        el.parse(text, "script")


def test_many_small_buffers_do_not_overflow_the_stack(monkeypatch):
    monkeypatch.setattr("einloom.backends.cpu.codegen.allocation._FRAME_BYTES", 129 * 8192)
    steps = 'a{0} = T.alloc_buffer((1024,), "float64")', "a{0}[9] = x[0]", "x[0] = a{0}[9] + 1"
    steps = [step.replace("9", "T.int64(x[7])") for step in steps]
    text = large.script_function([step.format(k) for k in range(6) for step in steps])
    exe = el.build(el.parse(text, "script"), auto=False)
    exe(x := np.zeros(8))
    assert x[0] == 6 and exe.source("llvm").count("call ptr @einloom_alloc") == 4


def test_a_trace_that_never_ends(lowered):
    def restless(x):
        for _ in itertools.count():
            x = np.sin(x)

    with lowered("TRACED_OPERATIONS", 200) as caught:
        el.jit(restless, strict=True)(large.X)
    assert "np.sin(x)" in str(caught.value)


def test_unrolling_too_much_gives_a_plain_loop():
    loops = [f"{' ' * k}for i{k} in T.unroll({n}):" for k, n in enumerate([1000, 1000, 20])]
    exe = el.build(
        el.parse(large.script_function([*loops, "   x[i2 % 4] += 1"]), "script"), auto=False
    )
    exe(x := np.zeros(8))
    assert x[0] == 5e6 and exe.source("llvm").count("fadd") == 20


def npy(shape, rest=b""):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream := io.BytesIO(), header)
    return stream.getvalue() + rest


def npz(content, stated=None):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", content)
        archive.filelist[0].file_size = stated or len(content)
    return stream.getvalue()


HUGE, BANNER = (10**7, 10**7), b"%%MatrixMarket matrix "
CLAIMS = {
    "dense.npy": npy(HUGE),
    "dense.npy.gz": gzip.compress(npy(HUGE)),
    "dense.npz": npz(npy(HUGE)),
    "member.npz": npz(npy((1,), bytes(8)), 10**15),
    "entries.mtx": BANNER + b"coordinate real general\n9 9 1000000000000000\n1 1 1\n",
    "rows.mtx": BANNER + b"coordinate real general\n1000000000000000 9 1\n1 1 1\n",
    "dense.mtx.gz": gzip.compress(BANNER + b"array real general\n10000000 10000000\n1\n"),
    "rows.tns": b"1000000000000000 1 1.0\n",
    "dense.npy.xz": lzma.compress(npy(HUGE), preset=0),
    "dense.npy.bz2": bz2.compress(npy(HUGE)),
    "dense.ttx": b"%%MatrixMarket tensor array real general\n100000 100000 100000\n1\n",
    "dense.tns": b"tensor\n3\n100000 100000 100000\n1\n",
    "nodes.edges": b"1000000000000000 1\n",
    "columns.rb": b"title\n3 1 1 1\nrua 1 1000000000000000 1 0\n(1I8) (1I8) (1E9.1)\n1\n",
}


@pytest.mark.parametrize("name", CLAIMS)
def test_a_size_that_a_file_claims(tmp_path, name):
    (path := tmp_path / name).write_bytes(CLAIMS[name])
    with pytest.raises(el.LimitError, match=name):
        el.read_tensor(path)


def test_a_file_is_unpacked_no_further_than_it_says_or_than_fits(tmp_path, monkeypatch):
    (path := tmp_path / "x.npy.gz").write_bytes(gzip.compress(npy((1,), bytes(3 << 20))))
    with pytest.raises(el.ParseError, match="goes on past"):
        el.read_tensor(path)
    monkeypatch.setattr("einloom.storage.files.streams.memory_limit", lambda: 4 << 20)
    (path := tmp_path / "x.tns.gz").write_bytes(gzip.compress(b"1 1 1\n" * 10**6))
    with pytest.raises(el.LimitError, match="more than fits"):
        el.read_tensor(path)


def test_running_out_of_isls_budget_is_told(monkeypatch):
    monkeypatch.setattr(limits, "ISL_STEPS", limits.Limit(10, ""))
    loop = "for (int i = 0; i < n / 2; i++)\n  v[i] = v[n - 1 - i] + 17 * v[2 * i];"
    module = el.parse(f"void f(int n, double v[n]) {{\n{loop}\n}}", "c")
    for _ in ("compiled", "cached"):
        with pytest.warns(RuntimeWarning, match="isl ran out of budget in f.*<c>:3"):
            el.build(module)(4, v := np.arange(4.0))
        assert list(v) == [3, 36, 2, 3]
    assert "isl ran out of budget" in str(el.driver.explain(module["f"]))
    sch = el.Schedule(module)
    with pytest.raises(el.ScheduleError, match="isl ran out of budget"):
        sch.parallel(sch.get_loops(sch.get_child_blocks(sch.get_block("root"))[0])[0])


def test_a_users_runaway_recursion_stays_an_exception():
    code = """
import sys, helpers.large_programs as large
class Settings:
    def __getattr__(self, name):
        return self.table[name]
class Tree:
    def depth(self, x):
        return sorted([x], key=self.depth)
def through_c(x):
    return sorted([x], key=through_c)
large.script_expression(100)
for function in [lambda x: x * Settings().scale, through_c, Tree().depth]:
    for call in function, el.jit(function):
        try:
            call(large.X)
        except RecursionError:
            print(sys.getrecursionlimit(), end=" ")
"""
    assert run_python(code).split() == ["1000"] * 6


def test_tracing_takes_none_of_the_users_frames():
    code = """
import sys
class Chain:
    def down(self, x, n):
        return getattr(self, "down")(x, n - 1) if n else x + 1
def views(x):
    for _ in [0] * 1501:
        x = x[::-1]
    return x + 1
for function in lambda x: Chain().down(x, 990), views:
    print(el.jit(function)(np.arange(2)), sys.getrecursionlimit())
"""
    assert run_python(code).splitlines() == ["[1 2] 1000", "[2 1] 1000"]


def test_the_recursion_limit_returns_when_the_last_thread_is_done():
    usual, entered, may_leave = sys.getrecursionlimit(), threading.Event(), threading.Event()

    def work():
        with stack.room(usual + 500):
            entered.set()
            may_leave.wait()

    with stack.room(usual + 100):
        (other := threading.Thread(target=work)).start()
        entered.wait()
    during = sys.getrecursionlimit()
    may_leave.set()
    other.join()
    assert (during, sys.getrecursionlimit()) == (usual + 500, usual)


def test_no_setting_of_pythons_is_left_changed(tmp_path):
    code = """
import gc, locale, random, signal, sys, threading, warnings, scipy.sparse as sp, scipy.io
import helpers.large_programs as large
def settings():
    return [
        sys.getrecursionlimit(), sys.getswitchinterval(), sys.get_int_max_str_digits(),
        sys.getdlopenflags(), sys.excepthook, sys.gettrace(), [*sys.path], [*sys.meta_path],
        gc.isenabled(), gc.get_threshold(), threading.stack_size(), [*warnings.filters],
        signal.getsignal(signal.SIGINT), dict(os.environ), os.getcwd(), os.sched_getaffinity(0),
        locale.setlocale(locale.LC_ALL), random.getstate(), np.random.get_state()[1].tolist(),
        np.geterr(), np.get_printoptions(), float(np.float32(1e-40) / 2),
    ]
before = settings()
el.jit(lambda S, x: np.exp(S @ x))(S := sp.eye_array(300, format="csr"), np.ones((300, 300)))
large.c_expression(200), large.mlir_expression(200), large.script_nesting(30)
el.write_tensor(os.environ["FILE"], S), el.read_tensor(os.environ["FILE"])
print([pair for pair in zip(before, settings()) if pair[0] != pair[1]])
"""
    assert run_python(code, FILE=tmp_path / "x.mtx") == "[]"
