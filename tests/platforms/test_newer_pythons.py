"""What Python 3.15 adds. The programs are text, as an older Python can't read them."""

import runpy
import sys

import numpy as np
import pytest

import einloom as el

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")

LAZY = """
lazy import numpy as np
lazy import no_such_module
lazy from math import pi as turn
lazy from math import comb
from einloom import tir as T

def waves(x):
    return np.sin(x * turn) if x.ndim else no_such_module.waves(x)

def halving(x):
    while np.abs(x).max() > turn:
        x = x / 2
    return x

def script():
    @T.prim_func
    def fill(a: T.Buffer((6,), "float64")):
        for i in range(comb(4, 2)):
            a[i] = turn
    return fill
"""


@pytest.fixture
def lazy(tmp_path):
    (tmp_path / "program.py").write_text(LAZY)
    return runpy.run_path(str(tmp_path / "program.py"))


@pytest.mark.parametrize("name", ["waves", "halving"])
def test_a_lazy_import_is_made_when_traced_code_reads_it(lazy, name):
    x, compiled = np.linspace(0, 90, 7), el.jit(lazy[name], strict=True)
    np.testing.assert_allclose([compiled(x), compiled(x)], [lazy[name](x)] * 2, atol=1e-15)


def test_a_script_reads_lazy_imports(lazy):
    el.build(lazy["script"]())(a := np.zeros(6))
    assert (a == np.pi).all()


def test_a_frozen_dict_is_an_argument_like_any_dict():
    frozen = vars(sys.modules["builtins"])["frozendict"]

    def affine(x, weights):
        return x * weights["scale"] + weights.get("shift", 1) + isinstance(weights, dict)

    x, compiled = np.arange(4.0), el.jit(affine, strict=True)
    for weights in frozen(scale=x), frozen(scale=-x), frozen(scale=2, shift=x), {"scale": x}:
        np.testing.assert_array_equal(compiled(x, weights), affine(x, weights))
