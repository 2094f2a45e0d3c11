"""What every door's loops have in common once they are normalised."""

import numpy as np
import pytest

import einloom as el
from einloom import ir

UNUSED_TOTAL = """
func.func @f(%x: memref<?xf32>, %y: memref<?xf32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1.0 : f32
  %last:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %one, %b = %one) -> (f32, f32) {
    memref.store %one, %y[%i] : memref<?xf32>
    %item = memref.load %x[%i] : memref<?xf32>
    scf.yield %item, %one : f32, f32
  }
  return
}"""

CHAIN = """
@T.prim_func
def f(A: T.Buffer((8,), "float32"), C: T.Buffer((1,), "float32")):
    for k in range(8):
        with T.block("C"):
            vk = T.axis.reduce(8, k)
            C[0] = C[0] {op} A[vk] {op} A[7 - vk]
"""


def test_a_value_that_nothing_reads_still_has_its_index_checked():
    f = el.build(el.parse(UNUSED_TOTAL, "mlir"))
    x, y = np.zeros(4, np.float32), np.zeros(8, np.float32)
    f(x, y, 4)
    assert y.sum() == 4
    with pytest.raises(el.BoundsError):
        f(x, y, 5)


@pytest.mark.parametrize(("op", "is_fold"), [("+", True), ("-", True), ("*", False)])
def test_only_a_sum_of_floats_is_regrouped(op, is_fold):
    func = el.parse(CHAIN.format(op=op), "script")["f"]
    assert any(isinstance(stmt, ir.Reduce) for stmt in ir.statements(func.loops)) == is_fold
