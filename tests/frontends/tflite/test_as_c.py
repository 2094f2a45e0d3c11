"""A model printed as C, read back, and matched against CBLAS; and exported for C."""

import numpy as np
import pytest
from helpers.c_callers import ARM, Caller
from helpers.tflite_models import RELU, Model, conv, softmax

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
    direct = el.match(el.load(m.save(tmp_path)), "cblas").matches
    assert [(each.line, each.pattern) for each in direct] == [(0, "sgemm"), (1, "sgemm")]
    el.build(found.schedule)(*m.arguments, result := np.zeros_like(wanted))
    np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)


def test_a_quantized_model_is_exported_to_arm(tmp_path):
    m, caller = Model(), Caller(tmp_path, ARM)
    x = conv(m, m.input((1, 7, 6, 3), "int8"), (10, 3, 3, 3), activation=RELU)
    (wanted,) = m.give(conv(m, x, (3, 3, 10))).expected()
    caller.export(el.Module({"model": el.load(m.save(tmp_path))["main"]}))
    caller.call("model", *m.arguments, result := np.zeros_like(wanted))
    caller.run()
    np.testing.assert_array_equal(result, wanted)
