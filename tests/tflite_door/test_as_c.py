"""A model printed as C, read back, and matched against CBLAS."""

import numpy as np
import pytest
from tflite_models import RELU, Model, conv, softmax

import einloom as el


def as_c(model, folder):
    return el.parse(el.build(el.load(model.save(folder))).source("c"), "c")


def test_quantized_layers_keep_their_bits(tmp_path):
    m = Model()
    x = conv(m, m.input((1, 2, 3, 4), "int8"), (5, 2, 2, 4))
    m.give([x, softmax(m, x)])
    results = [np.zeros_like(each) for each in m.expected()]
    assert el.build(as_c(m, tmp_path), auto=False)["main_"](*m.arguments, *results) == 0
    np.testing.assert_array_equal(results, m.expected())


def test_pointwise_layers_become_gemms(tmp_path):
    pytest.importorskip("scipy_openblas32")
    m = Model()
    x = conv(m, m.input((1, 12, 12, 8)), (24, 1, 1, 8), activation=RELU)
    m.give(conv(m, x, (16, 1, 1, 24)))
    found, (wanted,) = el.match(as_c(m, tmp_path), "cblas"), m.expected()
    assert [each.pattern for each in found.matches].count("sgemm") == 2
    el.build(found.schedule)(*m.arguments, result := np.zeros_like(wanted))
    np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)
