import os
import subprocess
import sys

from einloom import ir
from einloom.ir import limits
from einloom.ir.fingerprint import fingerprint
from einloom.ir.measuring import check_limits
from einloom.ir.printing import expr_text


def row_sums(hint=None, format="csr", start=0.0, kind="parallel", line=1, transposed=False):
    n, row, p = ir.Var("n", hint=hint), ir.Var("i"), ir.Var("p")
    i, j = ir.Var("i"), ir.Var("i")
    S = ir.Tensor("S", ir.FLOAT32, (n, n), ir.as_format(format, 2).with_widths(32, 32))
    y = ir.Tensor("y", ir.FLOAT32, (n,))
    block = ir.Block(
        "sum",
        (ir.Axis(i, n), ir.Axis(j, n, "reduce")),
        (row, ir.Coordinate(S, (row,), p)),
        (ir.Reduce((y[i],), ir.reducer("add", ir.FLOAT32), (S[j, i] if transposed else S[i, j],)),),
        (ir.Store(y[i], ir.const(start, ir.FLOAT32), location=ir.Location("a.py", line)),),
    )
    entries = ir.For(p, ir.Range(*[ir.Position(S, (row,), end) for end in (False, True)]), (block,))
    return ir.Func("f", (S,), (y,), (ir.For(row, ir.Range(ir.as_index(0), n), (entries,), kind),))


def test_loops_read_like_python_and_names_are_kept_apart():
    assert str(row_sums()).splitlines() == [
        "def f(S: float32[n, n] @ csr) -> (y: float32[n]):",
        "    for i in parallel(n):",
        "        for p in range(S.start(i), S.stop(i)):",
        "            with block('sum'):",
        "                i_1: spatial(n) = i",
        "                i_2: reduce(n) = S.coordinate(i, p)",
        "                with init():",
        "                    y[i_1] = 0.0",
        "                y[i_1] += S[i_1, i_2]",
    ]


def test_brackets_show_the_order_of_operations():
    a, b, c = (ir.Var(name, ir.FLOAT32) for name in "abc")
    assert expr_text(ir.prim("add", ir.prim("add", a, b), c)) == "a + b + c"
    assert expr_text(ir.prim("add", a, ir.prim("add", b, c))) == "a + (b + c)"
    assert expr_text(ir.prim("pow", ir.prim("neg", a), ir.prim("exp", b))) == "(-a) ** exp(b)"


def test_deep_sharing_takes_linear_room():
    x = expr = ir.Var("x", ir.FLOAT32)
    for _ in range(2000):
        expr = ir.prim("mul", expr, ir.prim("add", expr, x))
    y = ir.Tensor("y", ir.FLOAT32, ())
    func = ir.Func("f", (x,), (y,), (ir.Store(y[()], expr),))
    assert len(str(func)) < 200_000 and len(fingerprint(func)) < 200_000


def test_the_deepest_nest_prints():
    y, condition = ir.Tensor("y", ir.FLOAT32, ()), ir.Var("c", ir.BOOL)
    body = (ir.Store(y[()], ir.const(0, ir.FLOAT32)),)
    for _ in range(limits.NESTING.most - 1):
        body = (ir.IfElse(condition, body),)
    func = ir.Func("f", (condition, y), (), body)
    check_limits(func)
    assert str(func).count("if c:") == func.script().count("if c:") == limits.NESTING.most - 1


def test_a_fingerprint_sees_everything_but_positions():
    assert fingerprint(row_sums()) == fingerprint(row_sums(line=2))
    changes = {"hint": 9, "format": "csc", "start": -0.0, "kind": "serial", "transposed": True}
    for name, value in changes.items():
        assert fingerprint(row_sums(**{name: value})) != fingerprint(row_sums()), name


def test_a_fingerprint_is_the_same_in_another_process():
    script = (
        f"import runpy; m = runpy.run_path({__file__!r}); print(m['fingerprint'](m['row_sums']()))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == fingerprint(row_sums())
