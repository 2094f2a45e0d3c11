"""Structured ops among loops, branches and calls."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.mlir_programs import check, ints, parse, printed, sparse_ints

import einloom as el
from einloom import driver, ir

INDICES = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
"""

POWER = f"""
func.func @f(%a: tensor<?x?xf32, #CSR>, %x: tensor<?xf32>, %steps: index) -> tensor<?xf32> {{
  {INDICES}
  %zero = arith.constant 0.0 : f32
  %r = scf.for %t = %c0 to %steps step %c1 iter_args(%v = %x) -> tensor<?xf32> {{
    %o = linalg.fill ins(%zero : f32) outs(%v : tensor<?xf32>) -> tensor<?xf32>
    %y = linalg.matvec ins(%a, %v : tensor<?x?xf32, #CSR>, tensor<?xf32>)
                       outs(%o : tensor<?xf32>) -> tensor<?xf32>
    scf.yield %y : tensor<?xf32>
  }}
  return %r : tensor<?xf32>
}}"""


@pytest.mark.parametrize("steps", [0, 3, -2])
def test_a_time_loop_is_one_kernel(steps):
    a, x = sparse_ints(9, 9), ints(9)
    expected = np.linalg.matrix_power(a, max(steps, 0)) @ x
    func = check(POWER, [sp.csr_array(a), x, steps], [expected])
    assert not isinstance(func, ir.HostedFunc)


def test_sizes_that_disagree_inside_a_loop():
    with pytest.raises(el.ArgumentError, match="must have shape"):
        el.build(parse(POWER))(sp.csr_array(sparse_ints(9, 8)), ints(8), 1)


def test_ops_in_loops_and_callees_are_fused_and_scheduled():
    text = f"""
    func.func private @layer(%x: tensor<64x64xf32>, %w: tensor<64x64xf32>) -> tensor<64x64xf32> {{
      %zero = arith.constant dense<0.0> : tensor<64x64xf32>
      %p = linalg.matmul ins(%x, %w : tensor<64x64xf32>, tensor<64x64xf32>)
                         outs(%zero : tensor<64x64xf32>) -> tensor<64x64xf32>
      %s = arith.addf %p, %w : tensor<64x64xf32>
      %r = arith.maximumf %s, %zero : tensor<64x64xf32>
      return %r : tensor<64x64xf32>
    }}
    func.func @f(%x: tensor<64x64xf32>, %w: tensor<64x64xf32>) -> tensor<64x64xf32> {{
      {INDICES}
      %r = scf.for %t = %c0 to %c2 step %c1 iter_args(%v = %x) -> tensor<64x64xf32> {{
        %y = func.call @layer(%v, %w) : (tensor<64x64xf32>, tensor<64x64xf32>) -> tensor<64x64xf32>
        scf.yield %y : tensor<64x64xf32>
      }}
      return %r : tensor<64x64xf32>
    }}"""
    x, w, module = ints(64, 64), ints(64, 64, seed=1), parse(text)
    expected = np.maximum(np.maximum(x @ w + w, 0) @ w + w, 0)
    np.testing.assert_array_equal(el.build(module)(x, w), expected)
    explanation = str(driver.explain(module["f"]))
    assert "(vector)" in explanation and "(unroll)" in explanation
    assert "addf" not in explanation


def test_carried_values_change_all_at_once():
    text = f"""
    func.func @f(%x: tensor<3xi64>, %y: tensor<3xi64>, %n: i32)
        -> (tensor<3xi64>, tensor<3xi64>, i64, i32) {{
      {INDICES}
      %s0 = arith.constant 0 : i64
      %one = arith.constant 1 : i32
      %two = arith.constant 2 : i32
      %r:4 = scf.for %t = %one to %n step %two iter_args(%a = %x, %b = %y, %s = %s0, %last = %one)
          -> (tensor<3xi64>, tensor<3xi64>, i64, i32) : i32 {{
        %sum = arith.addi %a, %b : tensor<3xi64>
        %old = tensor.extract %a[%c1] : tensor<3xi64>
        %new = arith.addi %s, %old : i64
        scf.yield %sum, %a, %new, %t : tensor<3xi64>, tensor<3xi64>, i64, i32
      }}
      return %r#0, %r#1, %r#2, %r#3 : tensor<3xi64>, tensor<3xi64>, i64, i32
    }}"""
    x, y = np.array([1, 2, 3]), np.array([0, 5, -1])
    a, b, s = x, y, 0
    for _ in range(1, 10, 2):
        a, b, s = a + b, a, s + a[1]
    check(text, [x, y, 10], [a, b, s, 9])


def test_tensors_may_swap_places():
    text = f"""
    func.func @f(%x: tensor<3xf32>, %y: tensor<3xf32>, %n: index)
        -> (tensor<3xf32>, tensor<3xf32>) {{
      {INDICES}
      %r:2 = scf.for %t = %c0 to %n step %c1 iter_args(%a = %x, %b = %y)
          -> (tensor<3xf32>, tensor<3xf32>) {{
        scf.yield %b, %a : tensor<3xf32>, tensor<3xf32>
      }}
      return %r#0, %r#1 : tensor<3xf32>, tensor<3xf32>
    }}"""
    x, y = ints(3), ints(3, seed=1)
    check(text, [x, y, 3], [y, x])


def test_tiles_are_updated_in_place():
    text = f"""
    #rest = affine_map<(i)[n] -> (4, n - i)>
    func.func @f(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>)
        -> tensor<?x?xf32> {{
      {INDICES}
      %c4 = arith.constant 4 : index
      %m = tensor.dim %c, %c0 : tensor<?x?xf32>
      %n = tensor.dim %c, %c1 : tensor<?x?xf32>
      %k = tensor.dim %a, %c1 : tensor<?x?xf32>
      %r = scf.for %i = %c0 to %m step %c4 iter_args(%rows = %c) -> tensor<?x?xf32> {{
        %s = scf.for %j = %c0 to %n step %c4 iter_args(%all = %rows) -> tensor<?x?xf32> {{
          %h = affine.min #rest(%i)[%m]
          %w = affine.min #rest(%j)[%n]
          %x = tensor.extract_slice %a[%i, 0] [%h, %k] [1, 1] : tensor<?x?xf32> to tensor<?x?xf32>
          %y = tensor.extract_slice %b[0, %j] [%k, %w] [1, 1] : tensor<?x?xf32> to tensor<?x?xf32>
          %o = tensor.extract_slice %all[%i, %j] [%h, %w] [1, 1] : tensor<?x?xf32>
              to tensor<?x?xf32>
          %p = linalg.matmul ins(%x, %y : tensor<?x?xf32>, tensor<?x?xf32>)
                             outs(%o : tensor<?x?xf32>) -> tensor<?x?xf32>
          %u = tensor.insert_slice %p into %all[%i, %j] [%h, %w] [1, 1]
              : tensor<?x?xf32> into tensor<?x?xf32>
          scf.yield %u : tensor<?x?xf32>
        }}
        scf.yield %s : tensor<?x?xf32>
      }}
      return %r : tensor<?x?xf32>
    }}"""
    a, b, c = ints(7, 3), ints(3, 10), ints(7, 10)
    func = check(text, [a, b, c], [a @ b + c])
    allocated = [
        s.tensor for s in ir.statements(driver.planned(func).loops) if isinstance(s, ir.Alloc)
    ]
    assert all(tensor.shape != func.results[0].shape for tensor in allocated)
    with pytest.raises(el.ArgumentError, match="slice leaves axis 0"):
        el.build(func)(a[:5], b, c)


def test_a_loop_leaves_its_start_alone_if_that_is_used_again():
    text = f"""
    func.func @f(%x: tensor<4xi64>) -> tensor<4xi64> {{
      {INDICES}
      %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%outer = %x) -> tensor<4xi64> {{
        %s = scf.for %j = %c0 to %c2 step %c1 iter_args(%inner = %outer) -> tensor<4xi64> {{
          %next = arith.addi %j, %c1 : index
          %v = tensor.extract %inner[%j] : tensor<4xi64>
          %u = tensor.insert %v into %inner[%next] : tensor<4xi64>
          scf.yield %u : tensor<4xi64>
        }}
        %t = arith.addi %s, %outer : tensor<4xi64>
        scf.yield %t : tensor<4xi64>
      }}
      return %r : tensor<4xi64>
    }}"""
    check(text, [np.array([1, 10, 100, 1000])], [np.array([4, 13, 103, 4000])])


def test_a_tensor_may_grow_in_a_loop():
    text = f"""
    func.func @f(%x: tensor<?xf32>, %n: index) -> tensor<?xf32> {{
      {INDICES}
      %r = scf.for %t = %c0 to %n step %c1 iter_args(%v = %x) -> tensor<?xf32> {{
        %minus = arith.negf %v : tensor<?xf32>
        %both = tensor.concat dim(0) %v, %minus : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
        scf.yield %both : tensor<?xf32>
      }}
      return %r : tensor<?xf32>
    }}"""
    x = ints(3)
    check(text, [x, 2], [np.concatenate([x, -x, -x, x])])
    check(text, [x, 0], [x])


def test_a_sparse_pattern_may_change_in_a_loop():
    text = f"""
    func.func @f(%a: tensor<8x8xf32, #CSR>) -> tensor<8x8xf32, #CSR> {{
      {INDICES}
      %r = scf.for %t = %c0 to %c2 step %c1 iter_args(%v = %a) -> tensor<8x8xf32, #CSR> {{
        %e = tensor.empty() : tensor<8x8xf32, #CSR>
        %p = linalg.matmul ins(%v, %a : tensor<8x8xf32, #CSR>, tensor<8x8xf32, #CSR>)
                           outs(%e : tensor<8x8xf32, #CSR>) -> tensor<8x8xf32, #CSR>
        scf.yield %p : tensor<8x8xf32, #CSR>
      }}
      return %r : tensor<8x8xf32, #CSR>
    }}"""
    a = sparse_ints(8, 8)
    check(text, [sp.csr_array(a)], [a @ a @ a])


def test_a_sparse_temporary_is_read_by_a_later_loop():
    text = f"""
    func.func @f(%a: tensor<8x8xf32, #CSR>, %x: tensor<8xf32>)
        -> (tensor<8xf32>, tensor<8x8xf32, #CSR>) {{
      {INDICES}
      %s = arith.mulf %a, %a : tensor<8x8xf32, #CSR>
      %r = scf.for %t = %c0 to %c2 step %c1 iter_args(%v = %x) -> tensor<8xf32> {{
        %y = linalg.matvec ins(%s, %v : tensor<8x8xf32, #CSR>, tensor<8xf32>)
                           outs(%v : tensor<8xf32>) -> tensor<8xf32>
        scf.yield %y : tensor<8xf32>
      }}
      return %r, %s : tensor<8xf32>, tensor<8x8xf32, #CSR>
    }}"""
    a, x = sparse_ints(8, 8), ints(8)
    step = a * a + np.eye(8, dtype="float32")
    check(text, [sp.csr_array(a), x], [step @ step @ x, a * a])


@pytest.mark.parametrize("flag", [False, True])
def test_branches(flag):
    text = f"""
    func.func @f(%flag: i1, %x: tensor<?xf32>) -> (tensor<?xf32>, f32, tensor<?xf32>) {{
      {INDICES}
      %same:2 = scf.if %flag -> (tensor<?xf32>, f32) {{
        %y = arith.mulf %x, %x : tensor<?xf32>
        %v = tensor.extract %y[%c1] : tensor<?xf32>
        scf.yield %y, %v : tensor<?xf32>, f32
      }} else {{
        %v = arith.constant 7.0 : f32
        scf.yield %x, %v : tensor<?xf32>, f32
      }}
      %differs = scf.if %flag -> tensor<?xf32> {{
        scf.yield %x : tensor<?xf32>
      }} else {{
        %y = tensor.extract_slice %x[1] [%c2] [2] : tensor<?xf32> to tensor<?xf32>
        scf.yield %y : tensor<?xf32>
      }}
      return %same#0, %same#1, %differs : tensor<?xf32>, f32, tensor<?xf32>
    }}"""
    x = ints(5)
    check(text, [flag, x], [x * x, x[1] ** 2, x] if flag else [x, 7, x[1:4:2]])


def test_sizes_need_to_agree_only_in_the_branch_that_is_taken():
    text = """
    func.func @f(%flag: i1, %x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
      %r = scf.if %flag -> tensor<?xf32> {
        %s = arith.addf %x, %y : tensor<?xf32>
        scf.yield %s : tensor<?xf32>
      } else {
        scf.yield %x : tensor<?xf32>
      }
      return %r : tensor<?xf32>
    }"""
    func = check(text, [False, ints(3), ints(4)], [ints(3)])
    with pytest.raises(el.ArgumentError, match="sizes disagree"):
        el.build(func)(True, ints(3), ints(4))


WHILE = """
func.func @f(%x: tensor<?xf32>) -> (tensor<?xf32>, i32) {{
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %limit = arith.constant 20.0 : f32
  %r:2 = scf.while (%v = %x, %n = %zero) : (tensor<?xf32>, i32) -> (tensor<?xf32>, i32) {{
    %first = tensor.extract %v[%c0] : tensor<?xf32>
    %small = arith.cmpf olt, %first, %limit : f32
    {extra}
    scf.condition(%small) %v, %n : tensor<?xf32>, i32
  }} do {{
  ^bb0(%v: tensor<?xf32>, %n: i32):
    %twice = arith.addf %v, %v : tensor<?xf32>
    %next = arith.addi %n, %one : i32
    scf.yield %twice, %next : tensor<?xf32>, i32
  }}
  return %r#0, %r#1 : tensor<?xf32>, i32
}}"""


def test_while_loops(capsys):
    x = np.array([3, -1], "float32")
    assert type(check(WHILE.format(extra=""), [x], [8 * x, 3])) is ir.Func
    assert printed(WHILE.format(extra="vector.print %first : f32"), capsys, x) == "3\n6\n12\n24\n"


def test_a_size_may_come_from_data():
    text = f"""
    func.func @f(%x: tensor<?xi64>) -> tensor<?xi64> {{
      {INDICES}
      %first = tensor.extract %x[%c0] : tensor<?xi64>
      %n = arith.index_cast %first : i64 to index
      %r = tensor.generate %n {{
      ^bb0(%i: index):
        %v = arith.index_cast %i : index to i64
        tensor.yield %v : i64
      }} : tensor<?xi64>
      return %r : tensor<?xi64>
    }}"""
    check(text, [np.array([5, 1])], [np.arange(5)])
    function = el.build(parse(text))
    with pytest.raises(el.ArgumentError, match="negative"):
        function(np.array([-1]))
    with pytest.raises(el.BoundsError):
        function(np.zeros(0, "int64"))
    with pytest.raises(el.ArgumentError, match="dtype int64"):
        function(np.ones(2))
    with pytest.raises(el.LimitError):
        function(np.array([2**61]))


def test_loops_marked_parallel_never_race():
    text = f"""
    func.func @f(%m: memref<1xi64>, %n: index) -> i64 {{
      {INDICES}
      %one = arith.constant 1 : i64
      %r = scf.parallel (%i, %j) = (%c0, %c0) to (%n, %c2) step (%c1, %c1) init (%one) -> i64 {{
        %old = memref.load %m[%c0] : memref<1xi64>
        %new = arith.addi %old, %one : i64
        memref.store %new, %m[%c0] : memref<1xi64>
        scf.reduce(%one : i64) {{
        ^bb0(%a: i64, %b: i64):
          %s = arith.addi %a, %b : i64
          scf.reduce.return %s : i64
        }}
      }}
      return %r : i64
    }}"""
    check(text, [np.array([5]), 30], [61], after=[np.array([65]), 30])


def test_forall():
    text = """
    func.func @f(%x: tensor<6x2xf32>) -> tensor<6x2xf32> {
      %e = tensor.empty() : tensor<6x2xf32>
      %r = scf.forall (%i, %j) in (3, 2) shared_outs(%o = %e) -> (tensor<6x2xf32>) {
        %at = affine.apply affine_map<(i) -> (2 * i)>(%i)
        %p = tensor.extract_slice %x[%at, %j] [2, 1] [1, 1] : tensor<6x2xf32> to tensor<2xf32>
        %q = arith.mulf %p, %p : tensor<2xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %q into %o[%at, %j] [2, 1] [1, 1]
              : tensor<2xf32> into tensor<6x2xf32>
        }
      }
      return %r : tensor<6x2xf32>
    }"""
    x = ints(6, 2)
    check(text, [x], [x * x])


def test_affine_loops():
    text = """
    #even = affine_set<(i)[n] : (i mod 2 == 0, n - i - 2 >= 0)>
    func.func @f(%x: memref<?xi32>, %y: memref<?xi32>, %n: index) -> i32 {
      %zero = arith.constant 0 : i32
      %r = affine.for %i = 1 to min affine_map<()[n] -> (n, 100)>()[%n] step 3
          iter_args(%sum = %zero) -> i32 {
        %v = affine.load %x[symbol(%n) - %i] : memref<?xi32>
        affine.if #even(%i)[%n] {
          affine.store %v, %y[%i floordiv 2] : memref<?xi32>
        }
        %s = arith.addi %sum, %v : i32
        affine.yield %s : i32
      }
      return %r : i32
    }"""
    x, y = np.arange(11, dtype="int32") + 20, np.zeros(6, "int32")
    changed = np.array([0, 0, 27, 0, 0, 0])
    check(text, [x, y, 11], [x[[10, 7, 4, 1]].sum()], after=[x, changed, 11])
    with pytest.raises(el.BoundsError, match=r"affine\.load"):
        el.build(parse(text))(x, y, 12)


def test_loops_over_elements_are_scheduled_too():
    text = """
    !M = memref<48x48xf32>
    func.func @f(%a: !M, %b: !M) -> !M {
      %c = memref.alloc() : !M
      linalg.copy ins(%a : !M) outs(%c : !M)
      affine.parallel (%i, %j) = (0, 0) to (48, 48) {
        affine.for %k = 0 to 48 {
          %x = affine.load %a[%i, %k] : !M
          %y = affine.load %b[%k, %j] : !M
          %old = affine.load %c[%i, %j] : !M
          %p = arith.mulf %x, %y : f32
          %s = arith.addf %old, %p : f32
          affine.store %s, %c[%i, %j] : !M
        }
      }
      return %c : !M
    }"""
    a, b, module = ints(48, 48), ints(48, 48, seed=1), parse(text)
    np.testing.assert_array_equal(el.build(module)(a, b), a + a @ b)
    assert "(unroll)" in str(driver.explain(module["f"]))


def test_a_load_keeps_the_value_from_before_a_store():
    text = """
    func.func @f(%m: memref<5xi64>) {
      affine.parallel (%i) = (0) to (4) {
        %one = index.constant 1
        %j = index.add %i, %one
        %x = memref.load %m[%i] : memref<5xi64>
        %y = memref.load %m[%j] : memref<5xi64>
        memref.store %y, %m[%i] : memref<5xi64>
        memref.store %x, %m[%j] : memref<5xi64>
      }
      return
    }"""
    check(text, [np.arange(5)], [], after=[np.array([1, 2, 3, 4, 0])])


def test_a_step_must_be_positive():
    text = f"""
    func.func @f(%step: index) {{
      {INDICES}
      scf.for %i = %c0 to %c2 step %step {{ vector.print %i : index }}
      return
    }}"""
    with pytest.raises(el.ArgumentError):
        el.build(parse(text))(0)


def test_assertions():
    text = """
    func.func @f(%x: f32) {
      %ok = arith.cmpf ord, %x, %x : f32
      cf.assert %ok, "x is NaN"
      return
    }"""
    function = el.build(parse(text))
    function(1.0)
    with pytest.raises(el.Error, match="x is NaN"):
        function(float("nan"))
