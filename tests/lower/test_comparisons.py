"""A loop's variable, compared with numbers at the ends of int64."""

import numpy as np
import pytest

import einloom as el

LIMITS = (-(2**63), 3 - 2**63, -1, 20, 2**63 - 2, 2**63 - 1)
TESTS = {"slt": np.less, "sle": np.less_equal, "sgt": np.greater, "sge": np.greater_equal}


@pytest.mark.parametrize("name", TESTS)
def test_a_mask_of_positions(name):
    text = f"""func.func @f(%x: tensor<?xi1>, %limit: index) -> tensor<?xi1> {{
      %r = linalg.map outs(%x : tensor<?xi1>) (%old: i1) {{
        %i = linalg.index 0 : index
        %holds = arith.cmpi {name}, %i, %limit : index
        linalg.yield %holds : i1
      }}
      return %r : tensor<?xi1>
    }}"""
    compiled = el.build(el.parse(text, "mlir"))
    for limit in LIMITS:
        wanted = TESTS[name](np.arange(141), limit)
        np.testing.assert_array_equal(compiled(np.zeros(141, bool), limit), wanted)


@pytest.mark.parametrize("name", TESTS)
def test_a_guard_around_a_loops_body(name):
    text = f"""func.func @f(%x: memref<?xf32>, %limit: index) {{
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %mark = arith.constant 1.0 : f32
      %n = memref.dim %x, %zero : memref<?xf32>
      scf.for %i = %one to %n step %one {{
        %holds = arith.cmpi {name}, %i, %limit : index
        scf.if %holds {{ memref.store %mark, %x[%i] : memref<?xf32> }}
      }}
      return
    }}"""
    compiled = el.build(el.parse(text, "mlir"))
    for limit in LIMITS:
        compiled(x := np.zeros(41, "float32"), limit)
        assert x.tolist() == [0, *TESTS[name](np.arange(1, 41), limit)]
