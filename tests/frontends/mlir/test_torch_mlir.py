"""What torch-mlir writes around linalg: assertions, globals and the `tm_tensor` dialect."""

import numpy as np
import pytest
from helpers.mlir_programs import check, ints, parse

import einloom as el

check_custom = lambda *args: check(*args, generic=False)  # noqa: E731  (mlir-opt has no tm_tensor)


def test_assertions_in_a_body_fail_in_order_and_only_on_their_path():
    text = """func.func @main(%t: tensor<3xf32>, %at: tensor<?xi64>, %y: tensor<?xf32>)
        -> tensor<?xf32> {
      %n = arith.constant 3 : i64
      %zero = arith.constant 0 : i64
      %least = arith.constant -3 : i64
      %r = linalg.generic {indexing_maps = [#id1, #id1], iterator_types = ["parallel"]}
          ins(%at : tensor<?xi64>) outs(%y : tensor<?xf32>) {
        ^bb0(%a: i64, %o: f32):
          %ok = arith.cmpi slt, %a, %n : i64
          cf.assert %ok, "too large"
          %negative = arith.cmpi slt, %a, %zero : i64
          scf.if %negative {
            %near = arith.cmpi uge, %a, %least : i64
            cf.assert %near, "too small"
          }
          %b = math.absi %a : i64
          %i = arith.index_cast %b : i64 to index
          %v = tensor.extract %t[%i] : tensor<3xf32>
          linalg.yield %v : f32
      } -> tensor<?xf32>
      return %r : tensor<?xf32> }"""
    table, at, y = ints(3), np.resize([2, 0, -1], 37), ints(37)
    module = el.Module({"main": check(text, [table, at, y], [table[abs(at)]])})
    for function in (el.build(module), el.interpret(module), el.build(parse(module.mlir()))):
        for bad, message in {3: "too large", -4: "too small", -3: "out of range"}.items():
            with pytest.raises(el.Error, match=message):
                function(table, np.append(at[1:], bad), y)
    first = "%s = tensor.extract_slice %r[0] [1] [1] : tensor<?xf32> to tensor<1xf32> return %s"
    text = text.replace("-> tensor<?xf32> {", "-> tensor<1xf32> {")
    partly = el.build(parse(text.replace("return %r : tensor<?", first + " : tensor<1")))
    assert partly(table, at, y) == table[2]
    with pytest.raises(el.Error, match="too large"):
        partly(table, np.append(at[1:], 3), y)


def test_globals_keep_their_values_and_may_be_unused():
    text = """ml_program.global private mutable @seed(dense<5> : tensor<i64>) : tensor<i64>
    ml_program.global private @step(dense<3> : tensor<i64>) : tensor<i64>
    ml_program.global private @far(#ml_program.extern<tensor<4xf32>>) : tensor<4xf32>
    func.func @main() -> tensor<i64> {
      %old = ml_program.global_load @seed : tensor<i64>
      %step = ml_program.global_load_const @step : tensor<i64>
      %new = arith.muli %old, %step : tensor<i64>
      ml_program.global_store @seed = %new : tensor<i64>
      return %old : tensor<i64> }"""
    for function in (el.build(parse(text)), el.interpret(parse(text))):
        assert [function() for _ in range(3)] == [5, 15, 45]
    with pytest.raises(el.ParseError, match="@step is not mutable"):
        parse(text.replace("store @seed", "store @step"))
    with pytest.raises(el.ParseError, match="doesn't hold the value of @step"):
        parse(text.replace("dense<3> : tensor<i64>", "#ml_program.extern<tensor<i64>>"))


@pytest.mark.parametrize("inclusive", ["true", "false"])
@pytest.mark.parametrize(("op", "ufunc"), [("addf", np.add), ("subf", np.subtract)])
def test_scans(op, ufunc, inclusive):
    text = """func.func @main(%x: tensor<?x3xf32>, %s: tensor<3xf32>)
        -> (tensor<?x3xf32>, tensor<3xf32>) {
      %r:2 = tm_tensor.scan dimension(0) inclusive(true) ins(%x : tensor<?x3xf32>)
          outs(%x, %s : tensor<?x3xf32>, tensor<3xf32>) {
        ^bb0(%total: f32, %item: f32):
          %new = arith.addf %total, %item : f32
          tm_tensor.yield %new : f32
      } -> tensor<?x3xf32>, tensor<3xf32>
      return %r#0, %r#1 : tensor<?x3xf32>, tensor<3xf32> }"""
    text, start = text.replace("addf", op).replace("true", inclusive), ints(3, seed=1)
    for x in (ints(5, 3), ints(0, 3)):
        totals = ufunc.accumulate(x if inclusive == "true" else np.vstack([start, x])[:-1])
        check_custom(text, [x, start], [totals, totals[-1] if len(x) else start])


@pytest.mark.parametrize(
    ("body", "update"),
    [
        ("addf %old, %new", lambda old, new: old + new),
        ("subf %new, %old", lambda old, new: new - old),
        ("mulf %new, %new", lambda _, new: new * new),
    ],
)
def test_scatters_take_repeated_indices_in_order(body, update):
    text = """func.func @main(%x: tensor<4x5xf32>, %at: tensor<?x2xi32>, %u: tensor<?x2xf32>)
        -> tensor<4x5xf32> {
      %r = tm_tensor.scatter {dimension_map = array<i64: 1, 0>} unique_indices(false)
          ins(%u, %at : tensor<?x2xf32>, tensor<?x2xi32>) outs(%x : tensor<4x5xf32>) {
        ^bb0(%new: f32, %old: f32):
          %v = arith.addf %old, %new : f32
          tm_tensor.yield %v : f32
      } -> tensor<4x5xf32>
      return %r : tensor<4x5xf32> }"""
    text = text.replace("addf %old, %new", body)
    x, updates = ints(4, 5), ints(40, 2, seed=1)
    at, wanted = np.random.default_rng(0).integers(0, 4, (40, 2), "int32"), x.copy()
    for (column, row), new in zip(at, updates, strict=True):
        wanted[row, column : column + 2] = update(wanted[row, column : column + 2], new)
    check_custom(text, [x, at, updates], [wanted])
    with pytest.raises(el.BoundsError, match="the index of axis 1"):
        el.build(parse(text))(x, at + np.int32([1, 0]), updates)


@pytest.mark.parametrize(("test", "sign"), [("ole", 1), ("oge", -1), ("ule", 1)])
def test_a_sort_moves_all_its_operands(test, sign):
    text = """func.func @main(%x: tensor<9x2xf32>, %y: tensor<9x2xi64>)
        -> (tensor<9x2xi64>, tensor<9x2xf32>) {
      %r:2 = tm_tensor.sort dimension(0) outs(%y, %x : tensor<9x2xi64>, tensor<9x2xf32>) {
        ^bb0(%i: i64, %j: i64, %a: f32, %b: f32):
          %first = arith.cmpf ole, %a, %b : f32
          tm_tensor.yield %first : i1
      } -> tensor<9x2xi64>, tensor<9x2xf32>
      return %r#0, %r#1 : tensor<9x2xi64>, tensor<9x2xf32> }"""
    x, y = ints(9, 2), np.arange(18).reshape(9, 2)
    order = np.argsort(sign * x, 0, kind="stable")
    wanted = [np.take_along_axis(each, order, 0) for each in (y, x)]
    check_custom(text.replace("ole", test), [x, y], wanted)
    assert "numpy" not in el.build(parse(text.replace("9x", "900x"))).source()  # as for export
    with pytest.raises(el.ParseError, match="not one comparison"):
        parse(text.replace("ole", "one"))


def test_the_top_of_each_row():
    text = """func.func @main(%x: tensor<2x9xf32>) -> (tensor<2x3xf32>, tensor<2x3xi32>) {
      %low = arith.constant dense<0xFF800000> : tensor<2x3xf32>
      %none = arith.constant dense<0> : tensor<2x3xi32>
      %r:2 = tm_tensor.topk dimension(1) ins(%x : tensor<2x9xf32>)
          outs(%low, %none : tensor<2x3xf32>, tensor<2x3xi32>) {
        ^bb0(%a: f32, %b: f32):
          %wins = arith.cmpf ogt, %a, %b : f32
          tm_tensor.yield %wins : i1
      } -> tensor<2x3xf32>, tensor<2x3xi32>
      return %r#0, %r#1 : tensor<2x3xf32>, tensor<2x3xi32> }"""
    order = np.argsort(-(x := ints(2, 9)), kind="stable")[:, :3]
    check_custom(text, [x], [np.take_along_axis(x, order, 1), order])


@pytest.mark.parametrize(("attributes", "scale"), [("", 0.5), ("{scale = 0.25 : f64}", 0.25)])
def test_attention(attributes, scale):
    text = """func.func @main(%q: tensor<2x3x4xf32>, %k: tensor<2x5x4xf32>, %m: tensor<2x3x5xi1>)
        -> tensor<2x3x4xf32> {
      %r = tm_tensor.attention ins(%q, %k, %k, %m : tensor<2x3x4xf32>, tensor<2x5x4xf32>,
          tensor<2x5x4xf32>, tensor<2x3x5xi1>) outs(%q : tensor<2x3x4xf32>) -> tensor<2x3x4xf32>
      return %r : tensor<2x3x4xf32> }"""
    q, k, mask = ints(2, 3, 4), ints(2, 5, 4, seed=1), ints(2, 3, 5) > -2
    mask[0, 0] = False
    powers = np.exp(q.astype(float) @ k.swapaxes(1, 2) * scale) * mask
    wanted = powers / np.maximum(powers.sum(2, keepdims=True), 1e-300) @ k
    got = el.build(parse(text.replace("attention", f"attention {attributes}")))(q, k, mask)
    np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_counting_the_zeros_of_unsigned_arguments(bits):
    text = """func.func @main(%x: memref<?xi32>, %n: i32) -> (tensor<?xi32>, tensor<?xi32>) {
      %t = bufferization.to_tensor %x : memref<?xi32> to tensor<?xi32>
      %leading = math.ctlz %t : tensor<?xi32>
      %trailing = math.cttz %t : tensor<?xi32>
      linalg.fill ins(%n : i32) outs(%x : memref<?xi32>)
      return %leading, %trailing : tensor<?xi32>, tensor<?xi32> }"""
    top = 2**bits - 1
    numbers = [0, top, *[(5 << shift) & top for shift in range(bits)]]
    x = np.array(numbers, f"uint{bits}")
    leading = [bits - n.bit_length() for n in numbers]
    trailing = [(n & -n).bit_length() - 1 if n else bits for n in numbers]
    after = [np.full_like(x, top), top]
    check(text.replace("i32", f"i{bits}"), [x, top], [leading, trailing], after=after)


def test_clamping_classifying_and_sincos():
    text = """func.func @main(%x: tensor<6xf32>) -> (tensor<6xf32>, tensor<6xi1>, f32, f32) {
      %low = arith.constant dense<-1.0> : tensor<6xf32>
      %high = arith.constant dense<2.0> : tensor<6xf32>
      %zero = arith.constant 0.0 : f32
      %clamped = math.clampf %x to [%low, %high] : tensor<6xf32>
      %normal = math.isnormal %x : tensor<6xf32>
      %sin, %cos = math.sincos %zero : f32
      return %clamped, %normal, %sin, %cos : tensor<6xf32>, tensor<6xi1>, f32, f32 }"""
    x = np.float32([0, 1e-40, -3, np.inf, np.nan, 2**-126])
    check(text, [x], [x.clip(-1, 2), [False, False, True, False, False, True], 0, 1])
