import numpy as np
import pytest
from helpers.elementwise import (
    TARGETS,
    all_pairs,
    assert_identical,
    compile_loops,
    compile_map,
    loop,
)

from einloom import ir
from einloom.backends.cpu.target import resolve
from einloom.lower import split_complex

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES = ["complex64", "complex128"]
COMPLEX = ir.dtype("complex64")
OPS = [op for op in ir.SCALAR_OPS.values() if "c" in op.kinds and op.name != "select"]


def numbers(parts, dtype):
    real, imag = all_pairs(np.array(parts, np.finfo(dtype).dtype))
    return np.stack([real, imag], axis=1).view(dtype).ravel()


def gaussian_integers(*shape):
    real, imag = np.random.default_rng(0).integers(-3, 4, (2, *shape))
    return (real + 1j * imag).astype("complex64")


def assert_close(got, want, units, what):
    """Parts that aren't finite agree. The others are close, relative to the larger part."""
    assert got.dtype == want.dtype, what
    if want.dtype.kind == "b":
        assert_identical(got, want, what)
        return
    info, parts = np.finfo(want.dtype), np.stack([want.real, want.imag])
    scale = np.where(np.isfinite(parts), abs(parts), 0).max(axis=0)
    slack = units * (info.eps * scale + info.smallest_subnormal)
    close = np.isclose(np.stack([got.real, got.imag]), parts, 0, slack, equal_nan=True).all(axis=0)
    assert close.all(), f"{what}: {got[~close]} is not {want[~close]}"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_operations(dtype, target):
    ops = [op for op in OPS if op.name != "pow"]
    run = compile_map(
        lambda *zs: [ir.prim(op.name, *zs[: op.arity]) for op in ops], dtype, dtype, target=target
    )
    special = all_pairs(numbers([0, -0.0, 1, -1, 0.5, -2.5, np.inf, -np.inf, np.nan], dtype))
    ordinary = np.random.default_rng(0).normal(0, 3, (2, 2000)).view("complex128").astype(dtype)
    for operands in (special, ordinary):
        for op, got in zip(ops, run(*operands), strict=True):
            assert_close(got, op.evaluate(*operands[: op.arity]), 4, op.name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_no_step_overflows_or_vanishes_before_the_result(dtype):
    info, names = np.finfo(dtype), ["abs", "sqrt", "log", "exp", "tanh"]
    sizes = np.array([0, 64 * info.smallest_subnormal, info.tiny, 1, np.log(info.max) + 0.2])
    z = numbers([*sizes, *-sizes, info.max / 2, -info.max / 2], dtype)
    run = compile_map(lambda z: [ir.prim(name, z) for name in names], dtype)
    for name, got in zip(names, run(z), strict=True):
        assert_close(got, getattr(np, name)(z), 4, name)
    z = numbers([info.tiny * 4, -1, info.max / 4], dtype)
    divide = compile_map(lambda a, b: [ir.prim("div", a, b)], dtype, dtype)
    assert_close(divide(z, z)[0], np.ones_like(z), 4, "div")


def test_the_sign_of_zero_picks_the_side_of_a_branch_cut():
    z = np.array([complex(-4, 0.0), complex(-4, -0.0)])
    root, log = compile_map(lambda z: [ir.prim("sqrt", z), ir.prim("log", z)], "complex128")(z)
    assert list(root) == [2j, -2j] and list(log.imag) == [np.pi, -np.pi]


@pytest.mark.parametrize("dtype", DTYPES)
def test_powers(dtype):
    def formulas(a, b):
        return [ir.prim("pow", a, n) for n in (b, *[ir.const(n, a.dtype) for n in (2, 5)])]

    a, b = all_pairs(numbers([0, 1, -1, 2, 3, -4, 0.5, np.nan], dtype))
    general, square, fifth = compile_map(formulas, dtype, dtype)(a, b)
    assert_close(general, a**b, 40, "pow")
    np.testing.assert_array_equal([square, fifth], [a**2, a**5])


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("other", ["bool", "int16", "float32", "float64", "complex128"])
def test_casts(other):
    z, type = gaussian_integers(50), ir.dtype(other)
    run = compile_map(lambda z, x: [ir.cast(z, type), ir.cast(x, COMPLEX)], "complex64", other)
    x = z.astype(other)
    for got, want in zip(run(z, x), (x, x.astype("complex64")), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_views_as_another_type():
    z = gaussian_integers(20)
    run = compile_map(
        lambda z, x: [ir.bitcast(z, ir.INT64), ir.bitcast(x, COMPLEX)], "complex64", "int64"
    )
    bits, back = run(z, z.view("int64").copy())
    assert list(bits) == list(z.view("int64")) and list(back) == list(z)


@pytest.mark.parametrize("kind", ["serial", "vector"])
def test_a_store_reads_both_parts_first(kind):
    z, i = ir.Tensor("z", COMPLEX, (ir.as_index(21),)), ir.Var("i")
    rotate = ir.Store(z[i], ir.prim("mul", z[i], ir.const(1j, COMPLEX)))
    values = gaussian_integers(21)
    compile_loops([z], [], loop(i, 21, rotate, kind=kind))(values)
    np.testing.assert_array_equal(values, gaussian_integers(21) * 1j)


def test_strides_temporaries_lets_and_lazy_choices():
    shape, i, j, held = (ir.as_index(9),), ir.Var("i"), ir.Var("j"), ir.Var("held", COMPLEX)
    z = ir.Tensor("z", COMPLEX, shape, strides=(ir.as_index(-3),))
    shifted, out = ir.Tensor("shifted", COMPLEX, shape), ir.Tensor("out", COMPLEX, shape)
    previous = ir.if_then_else(ir.less(0, i), z[i - 1], ir.const(7j, COMPLEX))
    run = compile_loops(
        [z],
        [out],
        ir.Alloc(shifted),
        loop(i, 9, ir.Let(held, previous), ir.Store(shifted[i], ir.prim("conj", held))),
        loop(j, 9, ir.Store(out[j], shifted[8 - j])),
    )
    values = gaussian_integers(27)[::-3]
    np.testing.assert_array_equal(run(values), np.conj([7j, *values[:-1]])[::-1])


@pytest.mark.parametrize("kind", ["serial", "vector"])
@pytest.mark.parametrize("name", ["add", "mul", "max", "min", "argmax"])
def test_reductions(name, kind):
    z, i = ir.Tensor("z", COMPLEX, (ir.as_index(11),)), ir.Var("i")
    reducer = ir.reducer(name, COMPLEX)
    outs = [ir.Tensor(f"out{k}", start.dtype, ()) for k, start in enumerate(reducer.identity)]
    targets = tuple(out[()] for out in outs)
    fold = ir.Reduce(targets, reducer, (z[i], i)[: len(outs)])
    starts = map(ir.Store, targets, reducer.identity)
    values = gaussian_integers(11)
    got = compile_loops([z], outs, *starts, loop(i, 11, fold, kind=kind))(values)
    want = getattr(values, {"add": "sum", "mul": "prod"}.get(name, name))()
    assert (got[1] if name == "argmax" else got) == want


def test_a_real_function_is_left_alone():
    out = ir.Tensor("out", ir.FLOAT32, ())
    func = ir.Func("f", (), (out,), (ir.Store(out[()], ir.const(1, ir.FLOAT32)),))
    assert split_complex(func, resolve()) is func
