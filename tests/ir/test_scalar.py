import itertools
import math

import numpy as np
import pytest

from einloom import ir
from einloom.interp import evaluate


def edge_values(type):
    if type.is_integer:
        limits = np.iinfo(type.numpy)
        return [0, 1, 5, limits.max] + [-1, -7, limits.min] * (type.kind == "int")
    reals = [0.0, -0.0, 1.5, -7.0, math.inf, math.nan]
    return {"bool": [False, True], "float": reals, "complex": [0j, 1 - 2j, -3j]}[type.kind]


def same_constant(folded, value):
    return folded is ir.const(value, folded.dtype) and folded.dtype.numpy == value.dtype


@pytest.mark.parametrize("name", sorted(set(ir.SCALAR_OPS) - {"select", "rounded"}))
def test_folding_agrees_with_evaluating(name):
    op = ir.SCALAR_OPS[name]
    for type in map(ir.dtype, ["bool", "int8", "int64", "uint64", "float32", "complex128"]):
        if type.kind[0] not in op.kinds:
            continue
        variables = [ir.Var("x", type) for _ in range(op.arity)]
        for values in itertools.product(edge_values(type), repeat=op.arity):
            if name == "pow" and type.is_integer and values[1] < 0:
                continue  # NumPy refuses these, and so does the front end
            want = evaluate(ir.prim(name, *variables), dict(zip(variables, values, strict=True)))
            assert same_constant(ir.prim(name, *[ir.const(v, type) for v in values]), want), values


@pytest.mark.parametrize(
    "name,type,operands,want",
    [
        ("floordiv", "int64", (-(2**63), -1), -(2**63)),
        ("floordiv", "int64", (5, 0), 0),
        ("floordiv", "int64", (-7, 2), -4),
        ("div", "int64", (-7, 2), -3),
        ("mod", "int32", (-7, 2), 1),
        ("fmod", "int32", (-7, 2), -1),
        ("add", "uint8", (200, 100), 44),
        ("shl", "int8", (1, 9), 0),
        ("shr", "int8", (-8, 9), -1),
        ("max", "float32", (3, math.nan), math.nan),
        ("mul", "float64", (-1, 0), -0.0),
        ("add", "float32", (2**24, 1), 2**24),
    ],
)
def test_known_values(name, type, operands, want):
    type = ir.dtype(type)
    assert ir.prim(name, *[ir.const(x, type) for x in operands]) is ir.const(want, type)


def test_zeros_of_either_sign_are_different_constants():
    assert ir.const(0.0, ir.FLOAT32) is not ir.const(-0.0, ir.FLOAT32)


@pytest.mark.parametrize("target", ir.DTYPES.values(), ids=str)
def test_casts_fold_as_numpy_converts(target):
    for value in (np.int16(-300), np.uint64(2**64 - 1), np.float32(100.9), np.True_):
        with np.errstate(over="ignore"):
            want = value.astype(target.numpy)
        assert same_constant(ir.cast(ir.const(value, ir.dtype(value.dtype)), target), want)


def test_mixed_types_are_refused():
    with pytest.raises(TypeError):
        ir.prim("add", ir.Var("x", ir.FLOAT32), ir.Var("y", ir.FLOAT64))


def test_conditions_are_flattened_and_decided():
    a, b, c = (ir.Var(name, ir.BOOL) for name in "abc")
    assert ir.conjuncts(ir.all_of([a, ir.TRUE, ir.all_of([b, a]), c])) == [a, b, c]
    assert ir.all_of([a, ir.FALSE]) is ir.any_of([]) is ir.FALSE
    assert ir.select(ir.FALSE, a, b) is ir.if_then_else(c, b, b) is b


def fold(reducer, items):
    totals = reducer.identity
    for item in items:
        parts = zip(item, reducer.items, strict=True)
        totals = reducer.apply(totals, tuple(ir.const(x, var.dtype) for x, var in parts))
    return [total.value for total in totals]


@pytest.mark.parametrize("name", ["add", "mul", "max", "min", "and", "or", "xor"])
def test_an_identity_changes_nothing(name):
    for type in ir.DTYPES.values():
        if type.kind[0] in ir.SCALAR_OPS[name].kinds:
            for value in edge_values(type):
                np.testing.assert_array_equal(fold(ir.reducer(name, type), [(value,)]), [value])


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize(
    "values",
    [[3, 8, 8, 3], [1.0, math.nan, 9.0, math.nan], [-math.inf] * 3, [math.inf] * 3, [False] * 3],
)
def test_arg_reducers_give_numpys_answer_in_any_order(name, values):
    reducer = ir.reducer(name, ir.dtype(np.array(values).dtype))
    for items in itertools.permutations(zip(values, itertools.count())):
        assert fold(reducer, items)[1] == getattr(np, name)(values)
