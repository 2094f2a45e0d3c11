"""Loading: options, the command line, and files that are cut, damaged or inconsistent."""

import contextlib
import random

import numpy as np
import pytest
from helpers.tflite_models import Model, conv, dense, mobile_net, options, pool, schema
from typer.testing import CliRunner

import einloom as el
from einloom.cli.commands import app


def small(dtype="int8"):
    m = Model()
    x = pool(m, "MAX", conv(m, m.input((1, 5, 5, 2), dtype), (3, 2, 2, 2)), (2, 2), (2, 2))
    return m.give(dense(m, m.op("RESHAPE", [x, [-1, 27]]), (2, 27)))


def loaded(folder, data):
    (path := folder / "damaged.tflite").write_bytes(data)
    return el.load(path)


def test_other_shapes_for_the_inputs(tmp_path):
    m = small("float32")
    run = el.build(el.load(m.save(tmp_path), shapes=[(3, 5, 5, 2)]))
    batch = m.random((3, 5, 5, 2), "float32")
    for image, result in zip(batch, run(batch), strict=True):
        m.arguments = [image[None]]
        np.testing.assert_allclose(result, m.expected()[0][0], rtol=1e-5, atol=1e-5)
    for wrong in [(3, 5, 5, 2), [(5, 5, 2)], [(0, 5, 5, 2)], [(1.0, 5, 5, 2)], 4]:
        with pytest.raises(el.ArgumentError, match=r"as \[\(1, 5, 5, 2\)\] does"):
            el.load(m.save(tmp_path), shapes=wrong)


def test_the_command_line(tmp_path):
    m = small()
    model, x, y = map(str, (m.save(tmp_path), tmp_path / "x.npy", tmp_path / "y.npy"))
    np.save(x, m.arguments[0])
    assert CliRunner().invoke(app, ["run", model, x, "-o", y]).exit_code == 0
    np.testing.assert_array_equal(np.load(y), m.expected()[0], strict=True)
    assert "convolution" in CliRunner().invoke(app, ["show", model, "--stage", "ops"]).output


def test_an_index_from_data_is_checked(tmp_path):
    m = Model()
    m.give(m.op("GATHER", [m.input((4, 3)), m.given(np.array([4], np.int32))]))
    with pytest.raises(el.BoundsError, match=r"model\.tflite:0 +GATHER"):
        el.build(el.load(m.save(tmp_path)))(*m.arguments)


def test_unknown_operators_are_named(tmp_path):
    m = Model()
    x = m.input((4,))
    m.give([m.op(name, [x]) for name in ("RNN", "CUSTOM", "RELU", "NEG")])
    m.root.operatorCodes[1].customCode = "TFLite_Detection_PostProcess"
    m.root.operatorCodes[3].builtinCode = 9999
    names = r"RNN, 'TFLite_Detection_PostProcess' \(custom\), number 9999"
    with pytest.raises(el.ParseError, match=rf"model\.tflite: einloom lacks the operators {names}"):
        el.load(m.save(tmp_path))


def weights(m):
    return m.graph.tensors[1]


def first(m):
    return m.graph.operators[0]


@pytest.mark.parametrize(
    ("part", "field", "value", "message"),
    [
        (lambda m: m.root, "version", 2, "version 2"),
        (lambda m: m.root, "subgraphs", [], "subgraph 0"),
        (lambda m: m.graph, "outputs", [], "no outputs"),
        (lambda m: m.graph, "outputs", [99], "tensor 99"),
        (lambda m: m.graph, "inputs", [], "'t0' is used before it has a value"),
        (weights, "shape", [3, 2, 2, 3], "takes 36 bytes, and it has 24"),
        (weights, "shape", [3, 2, 4, 1], "don't fit an input"),
        (weights, "shape", [-3, 2, 2, -2], "negative size"),
        (weights, "buffer", 77, "buffer 77"),
        (weights, "type", schema.TensorType.STRING, "string is not supported"),
        (weights, "quantization", None, "its weights and its output must be"),
        (lambda m: weights(m).quantization, "quantizedDimension", 1, "3 scales don't fit axis 1"),
        (lambda m: weights(m).quantization, "scale", [1, np.nan, 1], "not finite"),
        (lambda m: m.graph.tensors[3], "shape", [1, 5, 5, 4], r"gives int8\[1, 5, 5, 3\]"),
        (first, "opcodeIndex", 50, "operator code 50"),
        (first, "inputs", [0], "operator 0, CONV_2D: input 1 is missing"),
        (first, "outputs", [0], "already has a value"),
        (lambda m: first(m).builtinOptions, "strideW", 0, "must be positive"),
        (lambda m: first(m).builtinOptions, "fusedActivationFunction", 5, "activation 5"),
    ],
)
def test_an_inconsistent_model(tmp_path, part, field, value, message):
    m = small()
    setattr(part(m), field, value)
    with pytest.raises(el.ParseError, match=message):
        el.load(m.save(tmp_path))


def test_sizes_beyond_any_memory(tmp_path):
    m = Model()
    m.give(m.op("TILE", [m.input((4, 4)), [2**30, 2**30]]))
    with pytest.raises(el.LimitError, match="TILE"):
        el.load(m.save(tmp_path))


def test_weights_after_the_tables_and_in_four_bits(tmp_path):
    m = Model()
    codes = m.constant(np.array([0x8F, 0x21, 0x07], np.uint8), scale=0.5)
    vars(m.graph.tensors[0]).update(shape=[5], type=schema.TensorType.INT4)
    real = m.op("DEQUANTIZE", [codes], m.tensor("float32"))
    m.give(m.op("ADD", [m.given(np.zeros(5, "f")), real], None, options("Add")))
    vars(m.root.buffers[1]).update(data=None, offset=1000, size=3)
    data = m.bytes().ljust(1000, b"\0") + b"\x8f\x21\x07"
    assert el.interpret(loaded(tmp_path, data))(*m.arguments).tolist() == [-0.5, -4, 0.5, 1, 3.5]
    with pytest.raises(el.ParseError, match="cut short"):
        loaded(tmp_path, data[:-1])


def test_every_cut_is_refused(tmp_path, exhaustive):
    data = small().bytes()
    for length in range(0, len(data), 1 if exhaustive else 7):
        with pytest.raises(el.ParseError):
            loaded(tmp_path, data[:length])


def test_damage_is_refused_or_harmless(tmp_path, exhaustive):
    rng = random.Random(0)
    for model in (small(), mobile_net()):
        data = model.bytes()
        for _ in range(3000 if exhaustive else 60):
            damaged = bytearray(data)
            for _ in range(rng.randint(1, 3)):
                damaged[rng.randrange(len(data))] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
            with contextlib.suppress(el.ParseError, el.LimitError):
                assert len(loaded(tmp_path, damaged)["main"].results) > 0
