"""Wrapping indices, extreme loops and special floats, against Python's own numbers."""

import itertools
import math

import numpy as np
import pytest
from helpers.mlir_programs import check, parse

import einloom as el
from einloom import ir

LOWEST, HIGHEST = -(2**63), 2**63 - 1


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


def both_ways(text):
    module = parse(text)
    return el.build(module), el.interpret(module)


def test_an_index_wraps_before_it_is_compared_or_divided():
    text = """func.func @f(%a: index) -> (index, i1, index) {
      %one = arith.constant 1 : index
      %k = arith.constant 12 : index
      %m = index.mul %a, %k
      %q = arith.floordivsi %m, %k : index
      %next = arith.addi %a, %one : index
      %grows = arith.cmpi sgt, %next, %a : index
      %most = arith.maxsi %next, %a : index
      return %q, %grows, %most : index, i1, index
    }"""
    for f, a in itertools.product(both_ways(text), [5, 2**62 + 7, HIGHEST, LOWEST]):
        assert f(a) == (wrapped(a * 12) // 12, a != HIGHEST, max(a, wrapped(a + 1)))


def test_a_hash_of_a_loops_index():
    text = """func.func @f(%x: tensor<?xindex>) -> tensor<?xindex> {
      %k = arith.constant 2000000011 : index
      %r = linalg.map outs(%x : tensor<?xindex>) (%old: index) {
        %i = linalg.index 0 : index
        %a = arith.muli %i, %k : index
        %b = arith.muli %a, %k : index
        %h = arith.remui %b, %k : index
        linalg.yield %h : index
      }
      return %r : tensor<?xindex>
    }"""
    wanted = [i * 2000000011**2 % 2**64 % 2000000011 for i in range(40)]
    check(text, [np.zeros(40, int)], [wanted])


def counters(header, type="index"):
    """A function that gives a loop's number of trips, and its last counter."""
    return f"""func.func @f(%a: {type}, %b: {type}, %c: {type}) -> (i32, {type}) {{
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %unit = arith.constant 1 : {type}
      %r:2 = scf.for {header} iter_args(%n = %zero, %last = %a) -> (i32, {type}) : {type} {{
        %next = arith.addi %n, %one : i32
        scf.yield %next, %i : i32, {type}
      }}
      return %r#0, %r#1 : i32, {type}
    }}"""


@pytest.mark.parametrize("step", ["%c", "%unit"])
def test_loops_whose_ends_are_far_apart(step):
    ends = [(1, LOWEST, 1), (HIGHEST, -5, 1), (HIGHEST - 3, HIGHEST, 1), (LOWEST, LOWEST + 2, 1)]
    ends += [(LOWEST, 2**62, 2**62), (0, 2**62 + 1, 2**62 - 1), (9, LOWEST, 7)] * (step == "%c")
    for f, each in itertools.product(both_ways(counters(f"%i = %a to %b step {step}")), ends):
        assert f(*each) == (len(range(*each)), [each[0], *range(*each)][-1])


def test_unsigned_loops():
    header = "unsigned %i = %a to %b step %c"
    check(counters(header, "i8"), list(np.int8([100, -56, 30])), [4, -66])  # up to 200
    check(counters(header, "i8"), list(np.int8([-3, 5, 1])), [0, -3])
    check(counters(header), [HIGHEST - 1, LOWEST + 3, 2], [3, LOWEST + 2])


@pytest.mark.parametrize(
    "size", ["memref.dim %x, %zero : memref<?xi8>", "arith.addi %k, %one : index"]
)
def test_loops_that_cannot_wrap_need_no_checks(size):
    text = f"""func.func @f(%x: memref<?xi8>, %k: index) -> memref<?xf32> {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %two = arith.constant 2 : index
      %v = arith.constant 1.0 : f32
      %n = {size}
      %y = memref.alloc(%n) : memref<?xf32>
      %inner = arith.subi %n, %one : index
      scf.for %i = %zero to %n step %two {{
        scf.for %j = %zero to %inner step %one {{
          %right = arith.addi %j, %one : index
          memref.store %v, %y[%right] : memref<?xf32>
        }}
        memref.store %v, %y[%i] : memref<?xf32>
      }}
      return %y : memref<?xf32>
    }}"""
    func = check(text, [np.zeros(4, "int8"), 3], [[1, 1, 1, 1]])
    assert not any(map(ir.has_check, ir.all_exprs(func.kernels[0].loops)))
    assert "store <" in el.build(func).source("llvm")


def test_a_size_that_overflows_is_refused():
    text = """func.func @f(%n: index) -> index {
      %zero = arith.constant 0 : index
      %area = arith.muli %n, %n : index
      %t = tensor.empty(%area) : tensor<?xf32>
      %size = tensor.dim %t, %zero : tensor<?xf32>
      return %size : index
    }"""
    for f in both_ways(text):
        assert f(-3) == 9
        with pytest.raises(el.ArgumentError, match="too large"):
            f(2**32)


def same_bits(got, wanted):
    return repr(np.asarray(got, float).tolist()) == repr(np.asarray(wanted, float).tolist())


@pytest.mark.parametrize("type", ["f16", "f32", "f64"])
@pytest.mark.parametrize("name", ["max", "min"])
def test_zeros_are_ordered(name, type):
    loser, winner = (-0.0, 0.0) if name == "max" else (0.0, -0.0)
    row, table = f"tensor<4x{type}>", f"tensor<4x40x{type}>"
    text = f"""func.func @f(%a: {row}, %b: {row}, %t: {table}) -> ({row}, {row}, {row}, {row}) {{
      %plain = arith.{name}imumf %a, %b : {row}
      %zeros = arith.constant dense<{loser}> : {row}
      %fixed = arith.{name}imumf %a, %zeros : {row}
      %named = linalg.{name} ins(%a, %b : {row}, {row}) outs(%a : {row}) -> {row}
      %rows = linalg.reduce {{ arith.{name}imumf }} ins(%t : {table}) outs(%zeros : {row})
        dimensions = [1]
      return %plain, %fixed, %named, %rows : {row}, {row}, {row}, {row}
    }}"""
    dtype = type.replace("f", "float")
    a, b = np.array([[loser, winner, loser, math.nan], [winner, loser, loser, 1]], dtype)
    rows = np.full((4, 40), loser, dtype)
    rows[0, 0], rows[1, 21], rows[3, 5] = winner, winner, math.nan
    wanted = [winner, winner, loser, math.nan]
    for f in (*both_ways(text), el.build(el.parse(parse(text).mlir(), "mlir"))):
        assert same_bits(f(a, b, rows), [wanted, a, wanted, wanted])


def test_a_reduction_by_maximumf_may_be_reordered():
    text = """func.func @f(%x: tensor<?xf32>, %start: tensor<f32>) -> tensor<f32> {
      %r = linalg.reduce { arith.maximumf } ins(%x : tensor<?xf32>) outs(%start : tensor<f32>)
        dimensions = [0]
      return %r : tensor<f32>
    }"""
    body = parse(text)["f"].body
    assert isinstance(body, ir.Region) and not body.ops[0].reducer.ordered


def test_powers():
    text = """func.func @f(%x: f32, %n: i64) -> (f32, f32) {
      %half = arith.constant 0.5 : f32
      %root = math.powf %x, %half : f32
      %power = math.fpowi %x, %n : f32, i64
      return %root, %power : f32, f32
    }"""
    for f in both_ways(text):
        assert same_bits(f(-0.0, 2**40 + 1), [0.0, -0.0])
        assert same_bits(f(-math.inf, HIGHEST), [math.inf, -math.inf])
        assert same_bits(f(-1.0, 1 - 2**60), [math.nan, -1])
        assert same_bits(f(4.0, -2), [2, 0.0625])


def test_negative_powers_of_integers():
    text = """func.func @f(%x: i32, %n: i32) -> i32 {
      %r = math.ipowi %x, %n : i32
      return %r : i32
    }"""
    for f in both_ways(text):
        assert [f(-1, -3), f(-1, -2), f(1, -5), f(2, -2), f(-3, 3)] == [-1, 1, 1, 0, -27]


def test_a_fraction_becomes_a_clear_bit():
    text = """func.func @f(%x: f32) -> i1 {
      %r = arith.fptoui %x : f32 to i1
      return %r : i1
    }"""
    check(text, [np.float32(0.75)], [False])


def test_another_rounding_is_refused():
    text = """func.func @f(%x: f64) -> f32 {
      %r = "arith.truncf"(%x) <{roundingmode = 1 : i32}> : (f64) -> f32
      return %r : f32
    }"""
    with pytest.raises(el.ParseError, match=r"rounds downward.*not supported"):
        parse(text)
