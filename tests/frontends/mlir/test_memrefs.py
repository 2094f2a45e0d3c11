"""Memrefs are written in place, and tensors are not."""

import ctypes
import operator

import numpy as np
import pytest
from helpers.gcc_oracle import call_c, compile_printed
from helpers.mlir_programs import check, ints, parse, printed

import einloom as el
from einloom import ir

LAYER = """
func.func @f(%x: memref<?x?xf32>, %w: memref<?x?xf32>, %y: memref<?x?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %m = memref.dim %x, %c0 : memref<?x?xf32>
  %n = memref.dim %w, %c1 : memref<?x?xf32>
  %t = memref.alloc(%m, %n) : memref<?x?xf32>
  linalg.fill ins(%zero : f32) outs(%t : memref<?x?xf32>)
  linalg.matmul ins(%x, %w : memref<?x?xf32>, memref<?x?xf32>) outs(%t : memref<?x?xf32>)
  linalg.sub ins(%y, %t : memref<?x?xf32>, memref<?x?xf32>) outs(%y : memref<?x?xf32>)
  memref.dealloc %t : memref<?x?xf32>
  return
}"""


def test_ops_on_memrefs_stay_structured():
    x, w, y = ints(5, 3), ints(3, 4), ints(5, 4)
    func = check(LAYER, [x, w, y], [], after=[x, w, y - x @ w])
    assert isinstance(func.body, ir.Region)


def test_arguments_may_overlap_and_have_any_strides():
    function, a = el.build(parse(LAYER)), ints(4, 4)
    expected = a.T - a @ a
    function(a, a, a.T)
    np.testing.assert_array_equal(a.T, expected)


def test_bad_arguments():
    function, a = el.build(parse(LAYER)), ints(4, 4)
    with pytest.raises(el.ArgumentError, match=r"w must have shape \(4, 4\), not \(3, 4\)"):
        function(a, a[:3], a.copy())
    with pytest.raises(el.ArgumentError, match="read-only"):
        function(a, a, np.broadcast_to(a, (4, 4)))


def test_views_share_memory():
    text = """
    func.func @f(%m: memref<4x6xi32>) -> i32 {
      %c1 = arith.constant 1 : index
      %nine = arith.constant 9 : i32
      %row = memref.subview %m[2, 0] [1, 3] [1, 2]
          : memref<4x6xi32> to memref<3xi32, strided<[2], offset: 12>>
      %column = memref.subview %m[0, 2] [3, 1] [1, 1]
          : memref<4x6xi32> to memref<3xi32, strided<[6], offset: 2>>
      %flat = memref.collapse_shape %m [[0, 1]] : memref<4x6xi32> into memref<24xi32>
      %turned = memref.transpose %m (i, j) -> (j, i)
          : memref<4x6xi32> to memref<6x4xi32, strided<[1, 6]>>
      linalg.fill ins(%nine : i32) outs(%row : memref<3xi32, strided<[2], offset: 12>>)
      linalg.mul ins(%column, %column : memref<3xi32, strided<[6], offset: 2>>,
                                        memref<3xi32, strided<[6], offset: 2>>)
                 outs(%column : memref<3xi32, strided<[6], offset: 2>>)
      %c14 = arith.constant 14 : index
      %c5 = arith.constant 5 : index
      %v = memref.load %flat[%c14] : memref<24xi32>
      memref.store %v, %turned[%c5, %c1] : memref<6x4xi32, strided<[1, 6]>>
      memref.store %nine, %flat[%c14] : memref<24xi32>
      return %v : i32
    }"""
    m = ints(4, 6, dtype="int32")
    changed = m.copy()
    changed[2, ::2], changed[1, 5] = 9, 81
    changed[:2, 2] **= 2
    check(text, [m], [81], after=[changed])


def test_a_tensor_keeps_its_value_when_its_memref_changes():
    text = """
    func.func @f(%m: memref<3xf32>, %t: tensor<3xf32>)
        -> (tensor<3xf32>, memref<3xf32>, tensor<3xf32>) {
      %c0 = arith.constant 0 : index
      %v = arith.constant 50.0 : f32
      %before = bufferization.to_tensor %m restrict : memref<3xf32> to tensor<3xf32>
      %own = bufferization.to_buffer %t : tensor<3xf32> to memref<3xf32>
      memref.store %v, %own[%c0] : memref<3xf32>
      memref.copy %own, %m : memref<3xf32> to memref<3xf32>
      return %before, %own, %t : tensor<3xf32>, memref<3xf32>, tensor<3xf32>
    }"""
    m, t = ints(3), ints(3, seed=1)
    changed = np.array([50, *t[1:]])
    check(text, [m, t], [m, changed, t], after=[changed, t])


@pytest.mark.parametrize("index", [-1, 3, 2**62])
@pytest.mark.parametrize("access", ["memref.load %v[%i]", "memref.store %x, %v[%i]"])
def test_an_access_stays_inside_its_view(access, index):
    text = f"""
    func.func @f(%m: memref<8xf32>, %i: index, %x: f32) {{
      %v = memref.subview %m[2] [3] [1] : memref<8xf32> to memref<3xf32, strided<[1], offset: 2>>
      {access} : memref<3xf32, strided<[1], offset: 2>>
      return
    }}"""
    with pytest.raises(el.BoundsError, match="memref"):
        el.build(parse(text))(ints(8), index, 1.0)


@pytest.mark.parametrize("slice", [(6, 3, 1), (-1, 2, 1), (0, -1, 1), (1, 5, 2**62), (1, 3, -1)])
def test_a_view_stays_inside_its_memref(slice):
    text = """
    func.func @f(%m: memref<8xf32>, %at: index, %n: index, %step: index) {
      %x = arith.constant 1.0 : f32
      %v = memref.subview %m[%at] [%n] [%step]
          : memref<8xf32> to memref<?xf32, strided<[?], offset: ?>>
      linalg.fill ins(%x : f32) outs(%v : memref<?xf32, strided<[?], offset: ?>>)
      return
    }"""
    function, m = el.build(parse(text)), np.zeros(8, "float32")
    function(m, 7, 3, -2)
    assert m.tolist() == [0, 0, 0, 1, 0, 1, 0, 1]
    with pytest.raises(el.ArgumentError):
        function(m, *slice)


def test_globals_last_between_calls():
    text = """
    memref.global "private" constant @steps : memref<2xi32> = dense<[1, 10]>
    memref.global @total : memref<2xi32> = dense<100>
    func.func @f() -> memref<2xi32> {
      %s = memref.get_global @steps : memref<2xi32>
      %t = memref.get_global @total : memref<2xi32>
      linalg.add ins(%s, %t : memref<2xi32>, memref<2xi32>) outs(%t : memref<2xi32>)
      return %t : memref<2xi32>
    }"""
    function = el.build(parse(text))
    first, second = function(), function()
    assert (first.tolist(), second.tolist()) == ([101, 110], [102, 120])


@pytest.mark.parametrize("form", ["built", "exported", "printed"])
def test_functions_share_a_global(form, tmp_path):
    text = """
    memref.global @w : memref<32x32xf32> = dense<1.0>
    func.func @set(%v: f32) {
      %w = memref.get_global @w : memref<32x32xf32>
      linalg.fill ins(%v : f32) outs(%w : memref<32x32xf32>)
      return
    }
    func.func @use(%x: memref<32x32xf32>, %y: memref<32x32xf32>) {
      %w = memref.get_global @w : memref<32x32xf32>
      linalg.matmul ins(%x, %w : memref<32x32xf32>, memref<32x32xf32>) outs(%y : memref<32x32xf32>)
      return
    }"""
    exe, x, y = el.build(parse(text)), np.ones((32, 32), "float32"), np.zeros((32, 32), "float32")
    if form == "exported":
        exe.export(tmp_path / "globals.so")
        exe = ctypes.CDLL(tmp_path / "globals.so")
    elif form == "printed":
        exe = compile_printed(parse(text))
    call = operator.call if form == "built" else call_c
    for value in (2, 3):
        call(exe["set"], np.float32(value))
        call(exe["use"], x, y)
    assert (y == 32 * 5).all()


def test_masked_vectors():
    text = """
    #rest = affine_map<(n, i)[width] -> (width, n - i)>
    func.func @f(%m: memref<?xf32>) {
      %c0 = arith.constant 0 : index
      %c8 = arith.constant 8 : index
      %idle = arith.constant dense<0.0> : vector<8xf32>
      %three = arith.constant dense<3.0> : vector<8xf32>
      %n = memref.dim %m, %c0 : memref<?xf32>
      scf.for %i = %c0 to %n step %c8 {
        %left = affine.min #rest(%n, %i)[%c8]
        %mask = vector.create_mask %left : vector<8xi1>
        %v = vector.maskedload %m[%i], %mask, %idle
            : memref<?xf32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
        %p = arith.mulf %v, %three : vector<8xf32>
        vector.maskedstore %m[%i], %mask, %p : memref<?xf32>, vector<8xi1>, vector<8xf32>
      }
      return
    }"""
    m = ints(19)
    check(text, [m], [], after=[3 * m])


def test_transfers_stop_at_the_edge():
    text = """
    func.func @f(%m: memref<3x4xi32>) -> (vector<2x3xi32>, i32, i32) {
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %pad = arith.constant -7 : i32
      %v = vector.transfer_read %m[%c2, %c2], %pad : memref<3x4xi32>, vector<2x3xi32>
      %row = vector.extract %v[0] : vector<3xi32> from vector<2x3xi32>
      %sum = vector.reduction <add>, %row : vector<3xi32> into i32
      %ones = vector.broadcast %sum : i32 to vector<3xi32>
      %w = vector.insert %pad, %ones[0] : i32 into vector<3xi32>
      vector.transfer_write %w, %m[%c2, %c2] : vector<3xi32>, memref<3x4xi32>
      %x = vector.extract %v[0, %c1] : i32 from vector<2x3xi32>
      return %v, %sum, %x : vector<2x3xi32>, i32, i32
    }"""
    m = np.arange(12, dtype="int32").reshape(3, 4)
    changed = m.copy()
    changed[2, 2:] = -7, 14
    check(text, [m], [np.array([[10, 11, -7], [-7] * 3]), 14, 11], after=[changed])


@pytest.mark.parametrize("columns", [3, 4])
def test_a_transfers_mask_is_in_the_arrays_order(columns):
    array, vector = f"memref<3x{columns}xf32>", f"vector<{columns}x3xf32>"
    turned = "{permutation_map = affine_map<(i, j) -> (j, i)>}"
    text = f"""
    func.func @f(%m: {array}) -> {vector} {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %pad = arith.constant -7.0 : f32
      %mask = vector.create_mask %c1, %c2 : vector<3x{columns}xi1>
      %v = vector.transfer_read %m[%c0, %c0], %pad, %mask {turned} : {array}, {vector}
      vector.transfer_write %v, %m[%c1, %c0], %mask {turned} : {vector}, {array}
      return %v : {vector}
    }}"""
    m = np.arange(3 * columns, dtype="float32").reshape(3, columns)
    read, changed = np.full_like(m, -7), m.copy()
    read[0, :2] = changed[1, :2] = m[0, :2]
    check(text, [m], [read.T], after=[changed])


def test_vector_shapes():
    text = """
    func.func @f(%v: vector<2x3x4xf32>) -> vector<12x2xf32> {
      %t = vector.transpose %v, [1, 2, 0] : vector<2x3x4xf32> to vector<3x4x2xf32>
      %r = vector.shape_cast %t : vector<3x4x2xf32> to vector<12x2xf32>
      return %r : vector<12x2xf32>
    }"""
    v = ints(2, 3, 4)
    check(text, [v], [v.transpose(1, 2, 0).reshape(12, 2)])


def test_printing(capsys):
    text = """
    func.func private @printMemrefF32(memref<*xf32>)
    func.func private @printI64(i64)
    func.func private @printNewline()
    func.func @main(%m: memref<2x3xf32>) {
      %c0 = arith.constant 0 : index
      %pad = arith.constant 0xFF800000 : f32
      %part = memref.subview %m[0, 1] [2, 2] [1, 1]
          : memref<2x3xf32> to memref<2x2xf32, strided<[3, 1], offset: 1>>
      %any = memref.cast %part : memref<2x2xf32, strided<[3, 1], offset: 1>> to memref<*xf32>
      call @printMemrefF32(%any) : (memref<*xf32>) -> ()
      vector.print str "rows:\\n"
      %v = vector.transfer_read %m[%c0, %c0], %pad : memref<2x3xf32>, vector<1x4xf32>
      vector.print %v : vector<1x4xf32>
      %n = arith.constant -3 : i64
      call @printI64(%n) : (i64) -> ()
      vector.print punctuation <comma>
      %yes = arith.constant true
      vector.print %yes : i1 punctuation <no_punctuation>
      call @printNewline() : () -> ()
      return
    }"""
    header, *lines = printed(text, capsys, np.array([[1, 2.5, 1e7], [4, 5, 6]], "f4")).splitlines()
    assert header.endswith("rank = 2 offset = 1 sizes = [2, 2] strides = [3, 1] data = ")
    assert lines == [
        "[[2.5,   1e+07], ",
        " [5,   6]]",
        "rows:",
        "( ( 1, 2.5, 1e+07, -inf ) )",
        "-3, 1",
    ]
