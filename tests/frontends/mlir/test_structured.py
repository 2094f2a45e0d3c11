"""The linalg and tensor dialects."""

import numpy as np
import pytest
import scipy.special
from helpers.mlir_programs import check, ints, parse

import einloom as el
from einloom import ir

SUMS = """
func.func @f(%x: tensor<?x?xf32>, %start: tensor<?xf32>) -> tensor<?xf32> {{
  %r = linalg.generic {{indexing_maps = [#id2, affine_map<(i, j) -> (j)>], iterator_types = [{}]}}
      ins(%x : tensor<?x?xf32>) outs(%start : tensor<?xf32>) {{
  ^bb0(%v: f32, %total: f32):
    %s = arith.addf %total, %v : f32
    linalg.yield %s : f32
  }} -> tensor<?xf32>
  return %r : tensor<?xf32>
}}"""


def test_only_structured_ops_give_a_plain_region():
    x, start = ints(5, 3), ints(3)
    func = check(SUMS.format('"reduction", "parallel"'), [x, start], [start + x.sum(0)])
    assert isinstance(func.body, ir.Region) and len(func.body.ops) == 1
    assert func.params[0].shape[1] is func.params[1].shape[0]


def test_a_reduction_labelled_parallel_is_still_a_reduction():
    x, start = ints(20_000, 3), ints(3)
    function = el.build(parse(SUMS.format('"parallel", "parallel"')))
    np.testing.assert_array_equal(function(x, start), start + x.sum(0))


def test_strict_fp_keeps_the_order():
    x = np.random.default_rng(0).normal(size=(5000, 1)).astype("float32")
    function = el.build(parse(SUMS.format('"reduction", "parallel"'), strict_fp=True))
    assert function(x, np.zeros(1, "float32")) == np.cumsum(x)[-1]


def test_a_body_may_gather_branch_and_call():
    text = """
    func.func private @twice(%x: f32) -> f32 {
      %y = arith.addf %x, %x : f32
      return %y : f32
    }
    func.func @f(%table: tensor<?xf32>, %at: tensor<4xindex>) -> tensor<4xf32> {
      %c0 = arith.constant 0 : index
      %e = tensor.empty() : tensor<4xf32>
      %r = linalg.map ins(%at : tensor<4xindex>) outs(%e : tensor<4xf32>) (%i: index, %out: f32) {
        %place = linalg.index 0 : index
        %given = arith.cmpi sge, %i, %c0 : index
        %v = scf.if %given -> f32 {
          %x = tensor.extract %table[%i] : tensor<?xf32>
          %y = func.call @twice(%x) : (f32) -> f32
          scf.yield %y : f32
        } else {
          %n = arith.index_cast %place : index to i32
          %y = arith.sitofp %n : i32 to f32
          scf.yield %y : f32
        }
        linalg.yield %v : f32
      }
      return %r : tensor<4xf32>
    }"""
    table = np.array([10, 20, 30], "float32")
    func = check(text, [table, np.array([2, -1, 0, -5])], [np.array([60, 1, 20, 3])])
    assert isinstance(func.body, ir.Region)
    with pytest.raises(el.BoundsError, match=r"tensor\.extract"):
        el.build(func)(table, np.array([0, 1, 3, 0]))


def test_short_forms():
    text = """
    func.func @f(%x: tensor<2x3x4xf32>, %s: tensor<2x4xf32>)
        -> (tensor<2x4xf32>, tensor<2x3x4xf32>, tensor<4x2x3xf32>) {
      %e = tensor.empty() : tensor<2x3x4xf32>
      %t = tensor.empty() : tensor<4x2x3xf32>
      %r = linalg.reduce { arith.subf } ins(%x : tensor<2x3x4xf32>) outs(%s : tensor<2x4xf32>)
          dimensions = [1]
      %b = linalg.broadcast ins(%s : tensor<2x4xf32>) outs(%e : tensor<2x3x4xf32>) dimensions = [1]
      %m = linalg.map { arith.subf } ins(%x, %b : tensor<2x3x4xf32>, tensor<2x3x4xf32>)
          outs(%e : tensor<2x3x4xf32>)
      %p = linalg.transpose ins(%x : tensor<2x3x4xf32>) outs(%t : tensor<4x2x3xf32>)
          permutation = [2, 0, 1]
      return %r, %m, %p : tensor<2x4xf32>, tensor<2x3x4xf32>, tensor<4x2x3xf32>
    }"""
    x, s = ints(2, 3, 4), ints(2, 4)
    check(text, [x, s], [s - x.sum(1), x - s[:, None], x.transpose(2, 0, 1)])


def test_named_ops_with_attributes():
    text = """
    func.func @f(%x: tensor<1x9x1xi8>, %k: tensor<2x1x1xi8>, %a: tensor<3x2xi8>)
        -> (tensor<1x3x1xi32>, tensor<2x2xi32>, tensor<2x2xi32>) {
      %o = arith.constant dense<1> : tensor<1x3x1xi32>
      %z = arith.constant dense<0> : tensor<2x2xi32>
      %c = linalg.conv_1d_nwc_wcf {strides = dense<3> : tensor<1xi64>,
          dilations = dense<[2]> : tensor<1xi64>}
          ins(%x, %k : tensor<1x9x1xi8>, tensor<2x1x1xi8>)
          outs(%o : tensor<1x3x1xi32>) -> tensor<1x3x1xi32>
      %g = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (k, m)>,
              affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]
          {cast = #linalg.type_fn<cast_unsigned>}
          ins(%a, %a : tensor<3x2xi8>, tensor<3x2xi8>) outs(%z : tensor<2x2xi32>) -> tensor<2x2xi32>
      %s = linalg.elementwise kind=#linalg.elementwise_kind<add>
          ins(%g, %g : tensor<2x2xi32>, tensor<2x2xi32>) outs(%z : tensor<2x2xi32>)
              -> tensor<2x2xi32>
      return %c, %g, %s : tensor<1x3x1xi32>, tensor<2x2xi32>, tensor<2x2xi32>
    }"""
    x, k, a = ints(1, 9, 1, dtype="int8"), ints(2, 1, 1, dtype="int8"), ints(3, 2, dtype="int8")
    wide = a.view("uint8").astype(int)
    expected = [1 + x[:, 0::3] * k[0] + x[:, 2::3] * k[1], wide.T @ wide, 2 * wide.T @ wide]
    check(text, [x, k, a], expected)


def test_softmax():
    text = """
    func.func @f(%x: tensor<?x5xf32>) -> tensor<?x5xf32> {
      %r = linalg.softmax dimension(0) ins(%x : tensor<?x5xf32>) outs(%x : tensor<?x5xf32>)
          -> tensor<?x5xf32>
      return %r : tensor<?x5xf32>
    }"""
    x = 100 + ints(3, 5)
    np.testing.assert_allclose(el.build(parse(text))(x), scipy.special.softmax(x, 0), rtol=1e-5)


def test_shapes():
    text = """
    func.func @f(%x: tensor<?x4xf32>, %v: f32)
        -> (tensor<?x6xf32>, tensor<?xf32>, tensor<?x2x2xf32>, tensor<2x?xf32>, tensor<2x2xf32>) {
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %n = tensor.dim %x, %c0 : tensor<?x4xf32>
      %p = tensor.pad %x low[%n, 0] high[1, 2] {
      ^bb0(%i: index, %j: index):
        tensor.yield %v : f32
      } : tensor<?x4xf32> to tensor<?x6xf32>
      %flat = tensor.collapse_shape %p [[0, 1]] : tensor<?x6xf32> into tensor<?xf32>
      %e = tensor.expand_shape %x [[0], [1, 2]] output_shape [%n, 2, 2]
          : tensor<?x4xf32> into tensor<?x2x2xf32>
      %half = arith.muli %n, %c2 : index
      %shape = tensor.from_elements %c2, %half : tensor<2xindex>
      %r = tensor.reshape %x(%shape) : (tensor<?x4xf32>, tensor<2xindex>) -> tensor<2x?xf32>
      %w = tensor.extract %x[%c2, %c0] : tensor<?x4xf32>
      %few = tensor.from_elements %v, %w, %w, %w : tensor<2x2xf32>
      return %p, %flat, %e, %r, %few
          : tensor<?x6xf32>, tensor<?xf32>, tensor<?x2x2xf32>, tensor<2x?xf32>, tensor<2x2xf32>
    }"""
    x = np.arange(12, dtype="float32").reshape(3, 4)
    padded, few = np.pad(x, ((3, 1), (0, 2)), constant_values=-1), np.array([[-1, 8], [8, 8]])
    func = check(
        text, [x, -1.0], [padded, padded.ravel(), x.reshape(3, 2, 2), x.reshape(2, 6), few]
    )
    assert isinstance(func.body, ir.Region)


def test_pack_and_unpack():
    text = """
    func.func @f(%x: tensor<5x4xi32>) -> (tensor<2x2x2x3xi32>, tensor<5x4xi32>) {
      %pad = arith.constant -1 : i32
      %e = tensor.empty() : tensor<2x2x2x3xi32>
      %p = linalg.pack %x padding_value(%pad : i32) outer_dims_perm = [1, 0]
          inner_dims_pos = [1, 0] inner_tiles = [2, 3] into %e : tensor<5x4xi32>
              -> tensor<2x2x2x3xi32>
      %u = linalg.unpack %p outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [2, 3]
          into %x : tensor<2x2x2x3xi32> -> tensor<5x4xi32>
      return %p, %u : tensor<2x2x2x3xi32>, tensor<5x4xi32>
    }"""
    x = np.arange(20, dtype="int32").reshape(5, 4)
    tiles = np.pad(x, ((0, 1), (0, 0)), constant_values=-1).reshape(2, 3, 2, 2)
    check(text, [x], [tiles.transpose(2, 0, 3, 1), x])


def test_the_spelling_of_2021():
    text = """
    #trait = {indexing_maps = [#id2, affine_map<(i, j) -> (i)>],
              iterator_types = ["parallel", " reduction"], doc = "x(i) += a(i, j)^2"}
    func @f(%a: tensor<?x3xf64> {linalg.inplaceable = true},
        %m: memref<2xf64, offset: ?, strides: [1]>)
        -> tensor<?xf64> {
      %c0 = constant 0 : index
      %one = constant 1.0 : f64
      %n = tensor.dim %a, %c0 : tensor<?x3xf64>
      %e = linalg.init_tensor [%n] : tensor<?xf64>
      %o = linalg.fill(%one, %e) : f64, tensor<?xf64> -> tensor<?xf64>
      %0 = linalg.generic #trait ins(%a : tensor<?x3xf64>) outs(%o : tensor<?xf64>) {
        ^bb(%x: f64, %s: f64):  // no predecessors
          %0 = mulf %x, %x : f64
          %1 = addf %s, %0 : f64
          linalg.yield %1 : f64
      } -> tensor<?xf64>
      store %one, %m[%c0] : memref<2xf64, offset: ?, strides: [1]>
      return %0 : tensor<?xf64>
    }"""
    a = ints(4, 3, dtype="float64")
    check(text, [a, np.zeros(2)], [1 + (a * a).sum(1)], after=[a, np.array([1, 0])], generic=False)


def test_generic_syntax_of_2021():
    text = """
    "func"() ({
    ^bb0(%x: tensor<2xf32>):
      %0 = "linalg.generic"(%x, %x) ({
      ^bb0(%a: f32, %b: f32):
        %1 = "std.mulf"(%a, %b) : (f32, f32) -> f32
        "linalg.yield"(%1) : (f32) -> ()
      }) {indexing_maps = [#id1, #id1], iterator_types = ["parallel"],
          operand_segment_sizes = dense<1> : vector<2xi32>}
          : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
      "std.return"(%0) : (tensor<2xf32>) -> ()
    }) {sym_name = "f", type = (tensor<2xf32>) -> tensor<2xf32>} : () -> ()"""
    check(text, [ints(2)], [ints(2) ** 2], generic=False)


def test_private_functions_and_schedules_are_left_out():
    text = """
    module @outer {
      func.func private @helper() { return }
      func.func @first() { return }
      func.func @"second one"() attributes {llvm.emit_c_interface} { return }
    }
    module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%root: !transform.any_op) { transform.yield }
    }"""
    assert list(parse(text)) == ["first", "second one"]
