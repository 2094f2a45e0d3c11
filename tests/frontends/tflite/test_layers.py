"""Operators with weights or windows, against LiteRT's reference kernels."""

import numpy as np
import pytest
from helpers.tflite_models import (
    NONE,
    RELU,
    RELU1,
    RELU6,
    SAME,
    VALID,
    Model,
    conv,
    dense,
    mobile_net,
    options,
    pool,
)

TYPES = ["float32", "int8", "uint8", "int16"]


@pytest.mark.parametrize("dtype", TYPES)
def test_convolution(tmp_path, dtype):
    m = Model()
    x = m.input((2, 9, 11, 6), dtype)
    m.give(conv(m, x, (19, 3, 2, 6), (2, 1), activation=RELU6), "strided")
    m.give(conv(m, x, (8, 2, 3, 6), (1, 3), (3, 2), VALID, per_channel=False), "dilated")
    m.give(conv(m, x, (9, 3, 3, 2), activation=RELU1), "grouped")
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", TYPES[:3])
def test_depthwise_convolution(tmp_path, dtype):
    m = Model()
    x = m.input((2, 9, 11, 12), dtype)
    m.give(conv(m, x, (3, 5, 12), (2, 1), activation=RELU), "strided")
    m.give(conv(m, x, (2, 2, 36), (1, 2), (2, 3), VALID, per_channel=False), "multiplied")
    m.give(conv(m, m.input((1, 12, 9, 1), dtype), (5, 4, 8), (2, 2)), "of one channel")
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", TYPES)
def test_fully_connected(tmp_path, dtype):
    m = Model()
    x = m.input((3, 5, 14), dtype)
    m.give(dense(m, x, (21, 14), RELU, keep=True), "by channel")
    m.give(dense(m, x, (40, 35), per_channel=False), "flattened")
    m.give(dense(m, m.input((1, 333), dtype), (700, 333), bias=False, per_channel=False), "one row")
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", TYPES[:2])
def test_transposed_convolution(tmp_path, dtype):
    m = Model()
    x = m.input((2, 4, 5, 3), dtype)
    for size, stride, padding, shape, activation in [
        ((3, 4), (2, 2), SAME, (8, 9), RELU),
        ((2, 3), (3, 1), VALID, (12, 7), NONE),
    ]:
        weights, bias, out = m.weights(x, (5, *size, 3))
        fields = {"strideH": stride[0], "strideW": stride[1], "fusedActivationFunction": activation}
        table = options("TransposeConv", padding=padding, **fields)
        m.give(m.op("TRANSPOSE_CONV", [[2, *shape, 5], weights, x, bias], out, table), size)
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", ["float32", "int8", "int16"])
def test_batch_matmul(tmp_path, dtype):
    m = Model()
    for left, right, adjoint in [((2, 1, 30, 7), (3, 7, 9), False), ((2, 6, 4), (5, 6), True)]:
        inputs = [m.input(left, dtype), m.input(right, dtype)]
        table = options("BatchMatMul", adjX=adjoint, adjY=adjoint)
        m.give(m.op("BATCH_MATMUL", inputs, m.fresh(dtype, 60), table), adjoint)
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", TYPES)
def test_pooling(tmp_path, dtype):
    m = Model()
    x = m.input((2, 9, 10, 11), dtype)
    for name in ["MAX", "AVERAGE", "L2"][: 2 + (dtype == "float32")]:
        m.give(pool(m, name, x, (3, 4), (2, 1), activation=RELU6), f"{name} same")
        m.give(pool(m, name, x, (2, 2), (2, 3), VALID), f"{name} valid")
    m.check(tmp_path)


def test_int8_weights_with_float_inputs(tmp_path):
    m = Model()
    x = m.input((3, 6, 5, 8))
    m.arguments[0][1] = 0
    for by_channel in (False, True):
        weights = {"dtype": "int8", "per_channel": by_channel}
        m.give(conv(m, x, (7, 3, 3, 8), activation=RELU, **weights), f"conv {by_channel}")
        for asymmetric in (False, True):
            out = dense(m, x, (9, 40), asymmetric=asymmetric, **weights)
            m.give(out, f"dense {by_channel} {asymmetric}")
    m.give(conv(m, x, (3, 3, 8), dtype="int8"), "depthwise")
    for asymmetric in (False, True):
        weights = m.constant(m.random((8, 4), "int8"), scale=0.01)
        table = options("BatchMatMul", asymmetricQuantizeInputs=asymmetric)
        m.give(
            m.op("BATCH_MATMUL", [m.input((9, 8)), weights], None, table), f"matmul {asymmetric}"
        )
    m.check(tmp_path)


def test_float16_weights_and_weights_that_are_inputs(tmp_path):
    m = Model()
    x, table = m.input((4, 10)), options("FullyConnected")
    weights = m.op("DEQUANTIZE", [m.random((30, 10), "float16")], m.tensor("float32"))
    m.give(m.op("FULLY_CONNECTED", [x, weights, None], None, table), "float16")
    m.give(m.op("FULLY_CONNECTED", [x, m.input((3, 10)), m.input((3,))], None, table), "float")
    inputs = [m.input((4, 10), "int8"), m.input((3, 10), "int8", scale=0.01), None]
    m.give(m.op("FULLY_CONNECTED", inputs, m.fresh("int8", 30), table), "int8")
    m.check(tmp_path)


@pytest.mark.parametrize("scale", [1e-12, 1e-9, 1e-7, 0.3])
def test_channels_with_extreme_scales(tmp_path, scale):
    m = Model()
    x, scales = m.input((1, 6, 6, 4), "int8"), np.array([0.002, scale, scale, 0.004], "f")
    data = np.maximum(m.random((4, 1, 1, 4), "int8"), -127)
    bias = (np.array([1, 1, -1, 0]) * min(2 / x.scale / scale, 2**30)).astype(np.int32)
    inputs = [x, m.constant(data, scale=scales), m.constant(bias, scale=scales * x.scale)]
    for span in (8, 0.4):
        m.give(
            m.op("CONV_2D", inputs, m.fresh("int8", span), options("Conv2D", strideH=1, strideW=1))
        )
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", TYPES[:2])
def test_a_mobile_network(tmp_path, dtype):
    mobile_net(dtype).check(tmp_path)
