"""Layers that keep a state, loops and branches, against LiteRT's reference kernels."""

import numpy as np
import pytest
from helpers.c_callers import Caller
from helpers.tflite_models import RELU6, Model, options, schema
from helpers.tflite_sequences import TANH, either, loop, lstm, running_sums, svdf

import einloom as el
from einloom import ir
from einloom.ops import fixed_point

EVERYTHING = dict.fromkeys(("cifg", "peephole", "norm", "projection"), True)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(
    ("shape", "features"),
    [((2, 5, 7), {}), ((4, 3, 7), {"timeMajor": True, **EVERYTHING}), ((2, 7), {"norm": True})],
)
def test_an_lstm_goes_on_from_its_last_call(tmp_path, dtype, shape, features):
    m = Model()
    m.give(lstm(m, m.input(shape, dtype), 9, **features)).check(tmp_path, calls=3)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_bytes_as_the_weights_of_floats(tmp_path, asymmetric):
    m, fields = Model(), {"hybrid": True, "asymmetricQuantizeInputs": asymmetric}
    m.give(lstm(m, m.input((2, 3, 8)), 4, **EVERYTHING, **fields, fusedActivationFunction=RELU6))
    m.give(svdf(m, m.input((2, 8)), 4, 2, 3, **fields)).check(tmp_path, el.interpret, calls=2)


def test_svdf(tmp_path):
    m = Model()
    m.give(svdf(m, m.input((2, 7)), 5, 2, 3, fusedActivationFunction=TANH), "float")
    m.give(svdf(m, m.input((2, 7), "int8"), 5, 3, 4), "int8")
    m.give(svdf(m, m.input((1, 7)), 2, 1, 1), "no memory").check(tmp_path, calls=5)


def test_an_svdf_with_a_state_of_bytes(tmp_path):
    """LiteRT has only the kind with 16 bits, which gives the same while no byte is full."""
    m = Model()
    m.give(svdf(m, m.input((2, 7), "int8"), 5, 2, 3))
    taps, state = (m.graph.tensors[n] for n in m.graph.operators[-1].inputs[2::2])
    stored, numbers = m.root.buffers[taps.buffer], m.random((10, 3), "int8")
    taps.quantization.scale, state.quantization.scale = [1 / 127], [0.1]
    stored.data = numbers.astype("int16").view("uint8").ravel()
    (wanted,) = m.expected(4)
    taps.type = state.type = schema.TensorType.INT8
    stored.data, state.quantization.zeroPoint = numbers.view("uint8").ravel(), [5]
    function = el.build(el.load(m.save(tmp_path)))
    assert np.array_equal([function(*m.arguments) for _ in range(4)][-1], wanted)
    assert len(np.unique(wanted)) > 5


def test_an_export_keeps_its_state(tmp_path):
    m, caller = Model(), Caller(tmp_path)
    m.give(lstm(m, m.input((2, 3, 7), "int8"), 9))
    caller.export(el.load(m.save(tmp_path)), "stream")
    results = np.zeros((3, 2, 3, 9), "int8")
    for result in results:
        caller.call("stream", *m.arguments, result)
    caller.run()
    assert np.array_equal(results, [m.expected(calls)[0] for calls in (1, 2, 3)])
    assert "one thread may call it" in caller.header


def test_the_tables_of_16_bit_gates_are_near_the_curves():
    x = np.arange(1 << 16, dtype="uint16").view("int16") / 2**15
    assert abs(fixed_point.logistic_table() / 2**15 - 1 / (1 + np.exp(-8 * x))).max() < 4e-4
    for bits in range(7):
        assert abs(fixed_point.tanh_table(bits) / 2**15 - np.tanh(x * 2**bits)).max() < 6e-4


def test_the_data_decides_trips_and_sides(tmp_path):
    m = Model()
    x, count, flag = m.input((4, 3)), m.given(np.int32([0])), m.given(np.array([True]))
    m.give(running_sums(m, x, count)).give(either(m, x, flag))
    module = el.load(m.save(tmp_path))
    assert {ir.Loop, ir.Cond} <= set(map(type, module["main"].body))
    function = el.build(module)
    for trips in (0, 3, 4):
        m.arguments[1:] = np.int32([trips]), np.array([trips == 3])
        np.testing.assert_allclose(function(*m.arguments), m.expected(), atol=1e-5)
    with pytest.raises(el.BoundsError, match=r"the slice leaves axis 0[\s\S]*subgraph 2, SLICE"):
        function(m.arguments[0], np.int32([5]), np.array([True]))


def test_a_row_by_the_counter(tmp_path):
    def body(i, rows, total):
        back = m.op("SUB", [m.constant([-1]), i], None, options("Sub"))
        table = options("StridedSlice", shrinkAxisMask=1)
        row = m.op("STRIDED_SLICE", [rows, back, m.op("NEG", [i]), [1]], None, table)
        return rows, m.op("SUB", [row, total], None, options("Sub"))

    m = Model()
    m.give(loop(m, m.constant([3]), [m.input((4, 3)), m.input((3,))], body)[1]).check(tmp_path)


def test_shapes_may_change_only_where_constants_decide_the_trips(tmp_path):
    def doubling(count):
        m = Model()
        twice = lambda _, x: [m.op("CONCATENATION", [x, x], None, options("Concatenation"))]  # noqa: E731
        return m.give(loop(m, count(m), [m.input((2,))], twice))

    doubling(lambda m: m.constant([3])).check(tmp_path)
    with pytest.raises(el.ParseError, match=r"WHILE: .* can't depend on data.*float32\[4\]"):
        el.load(doubling(lambda m: m.given(np.int32([3]))).save(tmp_path))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [("thenSubgraphIndex", 0, "subgraph 0 runs itself"), ("elseSubgraphIndex", 7, "subgraph 7")],
)
def test_a_bad_subgraph(tmp_path, field, value, message):
    m = Model()
    m.give(either(m, m.input((2,)), m.given(np.array([True]))))
    setattr(m.graph.operators[-1].builtinOptions, field, value)
    with pytest.raises(el.ParseError, match=message):
        el.load(m.save(tmp_path))
