"""Loop, Cond and Call: the interpreter gives them their meaning, and the lowering must keep it."""

from dataclasses import replace

import numpy as np
import pytest

import einloom as el
from einloom import ir
from einloom.ir.verify import MalformedIR, verify
from einloom.ops import arranging, control
from einloom.ops.programs import ProgramBuilder
from einloom.ops.values import ONE, ZERO, Value
from einloom.plan.control import lower_control
from einloom.plan.host_steps import with_kernels

X = np.arange(6.0)


class Program(ProgramBuilder):
    def __init__(self):
        x, self.n = ir.Tensor("x", ir.FLOAT64, (ir.as_index(len(X)),)), ir.Var("n")
        super().__init__([x, self.n], strict_fp=False)
        self.x = Value.of(x)

    def plus(self, a, b):
        return self.elementwise("add", lambda a, b: ir.prim("add", a, b), [a, b])

    def times(self, starts, step):
        return control.repeat(self, ir.Var("t"), ir.Range.below(self.n), starts, step)

    def checked(self, results, expected):
        func = self.finish("main", results)
        lowered = with_kernels(lower_control(func))
        verify(func)
        verify(lowered)
        runs = [el.interpret(lowered)]
        if not isinstance(lowered, ir.HostedFunc):
            runs += [el.interpret(func), el.build(func)]
        for run in runs:
            for n in (0, 1, 3):
                np.testing.assert_array_equal(run(X.copy(), n), expected(n))
        return lowered


def cells(func):
    return [tensor for tensor in ir.allocated_tensors(func.loops) if tensor.rank]


def test_loops_carry_on_in_the_cell_of_a_value_that_is_spent():
    p = Program()

    def step(items):
        return [p.plus(items[0], p.x)]

    results = p.times(p.times([p.x], lambda items: p.times(items, step)), step)
    assert len(cells(p.checked(results, lambda n: X * (1 + n * n + n)))) == 1


@pytest.mark.parametrize("use", ["result", "later", "inside", "twice"])
def test_a_value_that_is_still_needed_keeps_its_cell(use):
    p = Program()
    (a,) = p.times([p.x], lambda items: [p.plus(items[0], p.x)])
    other = a if use == "inside" else p.x
    b, c = p.times([a, a if use == "twice" else p.x], lambda s: [p.plus(s[0], other), s[1]])
    kept = {"result": a, "later": p.plus(a, c)}.get(use, c)

    def expected(n):
        first = X * (1 + n)
        second = first + n * (first if use == "inside" else X)
        return second, {"later": first + X, "inside": X}.get(use, first)

    p.checked([b, kept], expected)


def test_an_inner_loop_leaves_alone_what_the_next_outer_trip_reads():
    p = Program()
    (a,) = p.times([p.x], lambda items: items)

    def outer(items):
        (inner,) = p.times([a], lambda items: [p.plus(items[0], p.x)])
        return [p.plus(items[0], inner)]

    p.checked(p.times([p.x], outer), lambda n: X + n * X * (1 + n))


def test_a_conditional_loop_with_a_branch():
    p = Program()

    def step(items):
        count, x = items
        is_even = ir.equal(count % 2, 0)
        (x,) = control.choose(p, is_even, lambda: [p.plus(x, x)], lambda: [p.plus(x, p.x)])
        return [count + 1, x]

    _, x = control.repeat_while(p, [ZERO, p.x], lambda s: (ir.less(s[0], p.n), s), step)
    p.checked([x], lambda n: X * [1, 2, 3, 6][n])


def test_the_data_may_decide_a_size():
    p = Program()
    (x,) = p.times([p.x], lambda s: [arranging.strided(s[0], 0, ONE, 1, s[0].shape[0] - 1)])
    total = p.reduce("sum", ir.reducer("add", ir.FLOAT64), x, [0])
    func = p.finish("main", [total])
    assert el.interpret(func)(X, 2) == X[2:].sum()
    assert isinstance(p.checked([total], lambda n: X[n:].sum()), ir.HostedFunc)


def test_the_verifier_checks_what_is_yielded():
    p = Program()
    func = p.finish("main", p.times([p.x], lambda items: items))
    (loop,) = func.loops
    assert "yield carried" in str(func)
    for body in ((), (ir.Yield(()),), (ir.Yield((ONE,)),), (ir.Yield(loop.results),)):
        with pytest.raises(MalformedIR):
            verify(replace(func, body=(replace(loop, body=body),)))


def test_a_return_leaves_its_own_call_from_any_depth():
    p = Program()

    def step(items):
        count, x = items
        control.return_if(p, ir.equal(count, 4), [x])
        return [count + 1, p.plus(x, p.x)]

    def inner():
        return p.times([ZERO, p.x], lambda items: p.times(items, step))[1:]

    def outer():
        control.return_if(p, ir.equal(p.n, 0), [p.plus(p.x, p.x)])
        return p.times([p.x], lambda s: [p.plus(s[0], *control.call(p, "inner", inner))])

    p.checked(control.call(p, "outer", outer), lambda n: X * {0: 2, 1: 3, 3: 16}[n])


def test_returns_may_differ_in_size():
    p = Program()

    def step(items):
        control.return_if(p, ir.less(1, p.n), [arranging.strided(items[0], 0, ONE, 1, p.n)])
        return items

    (x,) = control.call(p, "f", lambda: p.times([p.x], step))
    total = p.reduce("sum", ir.reducer("add", ir.FLOAT64), x, [0])
    p.checked([total], lambda n: (X[1:4] if n == 3 else X).sum())


def test_an_exit_can_not_cross_a_call():
    p = Program()
    func = p.finish("main", p.times([p.x], lambda s: control.call(p, "f", lambda: s)))
    assert "call('f')" in str(func)

    def exiting(stmt):
        is_call = isinstance(stmt, ir.Call)
        return (replace(stmt, body=(ir.Exit(stmt.body[-1].values),)) if is_call else stmt,)

    with pytest.raises(MalformedIR, match="not in a Loop"):
        verify(replace(func, body=ir.transform(func.loops, exiting)))
