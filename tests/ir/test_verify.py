import pytest

from einloom import ir
from einloom.ir.verify import MalformedIR, verify

n, i, j = ir.Var("n"), ir.Var("i"), ir.Var("j")
x, y, t = (ir.Tensor(name, ir.FLOAT32, (n,)) for name in "xyt")
S = ir.Tensor("S", ir.FLOAT32, (n,), ir.Format(("compressed",), pos_bits=32, crd_bits=32))
COPY = ir.Store(y[i], x[i])


def loop(*body, kind="serial"):
    return ir.For(i, ir.Range(ir.as_index(0), n), body, kind)


def block(*init):
    return ir.Block("b", (ir.Axis(j, n, "reduce"),), (i,), (ir.Store(y[0], x[j]),), init)


def ops(*pairs):
    axes = (ir.Axis(i, n),)
    return ir.Region(
        tuple(ir.Generic("copy", axes, (a[i],), (ir.Output(b, (i,)),)) for a, b in pairs)
    )


def function(body):
    return ir.Func("f", (x, S), (y,), body)


def test_sound_functions_pass():
    verify(function(ops((x, t), (t, y))))
    verify(function((loop(COPY, block(), ir.IfElse(ir.less(i, 3), (ir.Break(),))),)))
    verify(function((ir.Alloc(y), ir.For(i, ir.Merge(n, ir.Stored(S, (i,))), (COPY,)))))


@pytest.mark.parametrize(
    "body,fault",
    [
        ((loop(), COPY), "i is used outside its scope"),
        ((loop(ir.Alloc(t)), ir.Store(t[0], x[0])), "t is used outside its scope"),
        ((ir.Store(y[0], x[0]), ir.Alloc(y)), "y is used outside its scope"),
        ((loop(block(ir.Store(y[0], x[j]))),), "j is used outside its scope"),
        ((loop(), loop()), "two loops"),
        ((loop(block(), block()),), "two blocks"),
        ((ir.Let(j, n), ir.Let(j, n)), "j is defined twice"),
        ((loop(ir.Store(y[i], i)),), "i is int64, where float32 is needed"),
        ((loop(ir.Store(y[i], x[i, i])),), "needs 1 indices"),
        ((loop(ir.Store(y[i], ir.Prim("add", (i, x[i]), ir.FLOAT32))),), "float32 is needed"),
        ((loop(ir.Reduce((y[i],), ir.reducer("add", ir.INDEX), (x[i],))),), "reducer"),
        ((ir.IfElse(n, ()),), "bool is needed"),
        ((loop(ir.Break(), kind="parallel"),), "a break"),
        ((ir.Let(j, ir.Position(x, (), False)),), "a level that x lacks"),
        ((ir.For(i, ir.Merge(n, ir.Stored(S, (i + 1,))), ()),), "a merge over i"),
        (ops((t, y), (x, t)), "t is used outside its scope"),
        (ops((x, y), (x, y)), "y is defined twice"),
        (ops((x, t)), "y is used outside its scope"),
    ],
)
def test_faults(body, fault):
    with pytest.raises(MalformedIR, match=fault):
        verify(function(body))
