import numpy as np
import scipy.special

import einloom as el
from einloom import ir
from einloom.ops.formulas import activations
from einloom.ops.programs import ProgramBuilder
from einloom.ops.values import Value


def test_gelu_in_float32_is_as_close_as_its_definition():
    edges = [0, 1e-30, 20, 1e10, 3e38]
    x = np.concatenate([np.linspace(-8, 8, 40_001), edges, np.negative(edges)]).astype("float32")
    source = ir.Tensor("x", ir.FLOAT32, (ir.Var("n", low=0),))
    builder = ProgramBuilder([source], False)
    result = builder.elementwise("gelu", activations.gelu, [Value.of(source)])
    gelu = el.build(builder.finish("main", [result]))
    exact = x * scipy.special.ndtr(x.astype(float))
    assert np.all(abs(gelu(x) - exact) <= 1.5e-7 * abs(x))
    special = np.array([np.inf, -np.inf, np.nan], "float32")
    np.testing.assert_array_equal(gelu(special), [np.inf, np.nan, np.nan])
