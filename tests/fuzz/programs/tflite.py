"""Random TFLite networks against LiteRT's reference kernels. Quantised ones must match exactly."""

import tempfile
from pathlib import Path

import numpy as np
from helpers import tflite_models as layers
from helpers import tflite_sequences as sequences
from helpers.numpy_oracle import assert_same

import einloom as el

CHANNELS = (1, 2, 3, 4, 5, 8, 13, 16, 24, 33)


def _window(case, shape):
    """Its size, its stride and its padding."""
    size = [case.pick(1, 1, 2, 3, 3, 5) for _ in range(2)]
    stride = [case.pick(1, 1, 1, 2, 3) for _ in range(2)]
    fits = all(extent > 2 * (each - 1) for extent, each in zip(shape[1:3], size, strict=True))
    return size, stride, case.pick(layers.SAME, layers.VALID if fits else layers.SAME)


def _activation(case):
    return case.pick(layers.NONE, layers.NONE, layers.RELU, layers.RELU1, layers.RELU6)


def convolved(case, m, x, shape):
    (size, stride, padding), dilation = _window(case, shape), [case.pick(1, 1, 1, 2)] * 2
    depthwise = (*size, shape[3] * case.pick(1, 1, 2))
    weights = case.pick(depthwise, *[(case.pick(*CHANNELS), *size, shape[3])] * 2)
    options = {"per_channel": case.chance(0.7)}
    return layers.conv(m, x, weights, stride, dilation, padding, _activation(case), **options)


def pooled(case, m, x, shape):
    return layers.pool(m, case.pick("MAX", "AVERAGE"), x, *_window(case, shape), _activation(case))


def connected(case, m, x, shape):
    return layers.dense(m, x, (case.pick(*CHANNELS), shape[3]), _activation(case), keep=True)


def combined(case, m, x, shape):
    branch = layers.conv(m, x, (3, 3, shape[3]))
    other = m.input(case.pick(shape, shape[3:], (shape[0], 1, 1, shape[3])), x.dtype)
    operands = case.rng.sample([x, case.pick(branch, other)], 2)
    return m.op(case.pick("ADD", "ADD", "SUB", "MUL"), operands, m.fresh(x.dtype, 16))


def activated(case, m, x, shape):
    return m.op(case.pick("RELU", "RELU6", "HARD_SWISH"), [x], m.fresh(x.dtype))


def averaged(case, m, x, shape):
    table = layers.options("Reducer", keepDims=True)
    return m.op("MEAN", [x, case.pick([1, 2], [1, 2], [1], [3])], m.fresh(x.dtype), table)


def rearranged(case, m, x, shape):
    widths = [[0, 0], *[[case.pick(0, 1), case.pick(0, 2)] for _ in range(3)]]
    return case.pick(
        lambda: m.op("PAD", [x, widths]),
        lambda: m.op("TRANSPOSE", [x, [0, *case.rng.sample([1, 2, 3], 3)]]),
        lambda: m.op("RESHAPE", [x, [shape[0], shape[2], -1, case.pick(1, shape[3])]]),
        lambda: m.op("CONCATENATION", [x, x], None, layers.options("Concatenation", axis=3)),
    )()


LAYERS = [*[convolved] * 4, combined, pooled, connected, activated, averaged, rearranged]


def network(case, most_layers=4):
    m = layers.Model(case.seed)
    dtype = case.pick("float32", "float32", "int8", "int8", "int8", "uint8")
    shape = (case.pick(1, 1, 2), *case.rng.sample(range(1, 20), 2), case.pick(*CHANNELS))
    x = m.input(shape, dtype)
    for _ in range(case.rng.randint(1, most_layers)):
        x = (layer := case.pick(*LAYERS))(case, m, x, shape)
        m.graph.outputs = [x.index]
        shape = m.expected()[0].shape
        case.note(f"{layer.__name__} to {dtype}{shape}")
    return m


def looping(case):
    """Layers that keep a state, and subgraphs."""
    m, dtype = layers.Model(case.seed), case.pick("float32", "int8")
    batch, depth = case.pick(1, 2, 3), case.pick(*CHANNELS)
    features = {name: case.chance(0.4) for name in ("cifg", "peephole", "norm", "projection")}
    case.note(kind := case.pick("lstm", "lstm", "svdf", "while", "if"), dtype, features)
    if kind == "lstm":
        x = m.input((batch, case.pick(1, 2, 5), depth), dtype)
        return m.give(sequences.lstm(m, x, case.pick(*CHANNELS[1:]), **features))
    if kind == "svdf":
        x = m.input((batch, depth), dtype)
        return m.give(sequences.svdf(m, x, *case.rng.choices(CHANNELS[:5], k=3)))
    x = m.input((4, depth))
    if kind == "while":
        return m.give(sequences.running_sums(m, x, m.given(np.int32([case.pick(0, 1, 4)]))))
    return m.give(sequences.either(m, x, m.given(np.array([case.chance(0.5)]))))


def check_with_state(case):
    model = looping(case)
    function = el.build(loaded(model.bytes()))
    for calls in (1, 2, 3):
        (wanted,) = model.expected(calls)
        assert_same(function(*model.arguments), wanted, tolerance=2000 * (wanted.dtype.kind == "f"))


def loaded(content):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.tflite")).write_bytes(content)
        return el.load(path)


def check(case):
    if case.seed % 4 == 3:
        return check_with_state(case)
    model = network(case)
    (wanted,) = model.expected()
    tolerance = 200 * max(1, float(np.abs(wanted).max()))
    return case.expect(
        el.build(loaded(model.bytes())), model.arguments, wanted, tolerance=tolerance
    )
