"""Operators without weights, against LiteRT's reference kernels."""

import numpy as np
import pytest
from helpers.tflite_models import NONE, RELU1, Model, options, schema, softmax

import einloom as el

TYPES = ["float32", "int8", "uint8", "int16"]


def every_value(m, dtype, **quantization):
    if dtype == "float32":
        return m.given(np.linspace(-8, 8, 129, dtype="f"))
    limits = np.iinfo(dtype)
    data = np.arange(limits.min, limits.max + 1).astype(dtype)
    return m.given(data, **(quantization or m.quantization(dtype, 14)))


@pytest.mark.parametrize("dtype", TYPES)
def test_arithmetic(tmp_path, dtype):
    m = Model()
    a, b = m.input((20, 1, 33), dtype), m.input((9, 33), dtype)
    for name in ("Add", "Sub", "Mul"):
        for activation in (NONE, RELU1):
            table = options(name, fusedActivationFunction=activation)
            m.give(m.op(name.upper(), [a, b], m.fresh(dtype, 14), table), f"{name} {activation}")
    twin = m.input((33,), dtype, scale=a.scale, zero=a.zero)
    for name in ("MAXIMUM", "MINIMUM"):
        m.give(m.op(name, [a, twin]), name)
    if dtype in ("float32", "int8"):
        m.give(m.op("SQUARED_DIFFERENCE", [a, b], m.fresh(dtype, 60)), "squared difference")
    if dtype != "int16":
        m.give(m.op("PRELU", [a, m.input((1, 33), dtype)], m.fresh(dtype, 14)), "prelu")
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_comparisons_and_plain_arithmetic(tmp_path, dtype):
    m = Model()
    a, b = m.given(m.random((5, 7), dtype) // 2), m.given(np.array([3, -2, 1, 1, -1, 2, 7], dtype))
    tests = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
    *_, less, _, _, more = found = [m.op(name, [a, b], m.tensor(bool)) for name in tests]
    m.give(found, "comparison")
    for name in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "ADD", "MUL"):
        m.give(m.op(name, [a, b]), name)
    m.give(m.op("POW", [a, np.array(2, dtype)]), "pow").give(m.op("ADD_N", [a, a, a]), "add_n")
    m.give([m.op("LOGICAL_OR", [less, more]), m.op("LOGICAL_AND", [less, more])], "logic")
    m.give(m.op("SELECT_V2", [m.op("LOGICAL_NOT", [less]), a, b], m.like(a)), "select")
    m.give(m.op("SELECT", [m.input((5,), bool), a, m.op("NEG", [a])], m.like(a)), "rows")
    m.give([m.op("CAST", [a], m.tensor(to)) for to in ("float32", "int64", bool)], "cast")
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", TYPES)
def test_activations(tmp_path, dtype):
    m = Model()
    x = every_value(m, dtype)
    for name in ["RELU", "RELU6"] + ["RELU_N1_TO_1", "RELU_0_TO_1"] * (dtype != "int16"):
        m.give(m.op(name, [x], m.fresh(dtype)), name)
    m.give(m.op("LEAKY_RELU", [x], m.fresh(dtype), options("LeakyRelu", alpha=0.2)), "leaky")
    if dtype != "int16":
        for span in (3, 14, 200):
            wide = every_value(m, dtype, **m.quantization(dtype, span))
            m.give(m.op("HARD_SWISH", [wide], m.fresh(dtype, span)), f"hard swish {span}")
        for approximate in (False, True):
            table = options("Gelu", approximate=approximate)
            m.give(m.op("GELU", [x], m.fresh(dtype), table), "gelu")
        for name, scale, zero in [("LOGISTIC", 1 / 256, -128), ("TANH", 1 / 128, 0)]:
            known = () if dtype == "float32" else (scale, zero + 128 * (dtype == "uint8"))
            m.give(m.op(name, [x], m.tensor(dtype, (), *known)), name)
    if dtype in ("float32", "int8"):
        for name in ("ELU", "ABS", "EXP"):
            m.give(m.op(name, [x], m.fresh(dtype)), name)
    m.check(tmp_path)


def test_functions_of_floats(tmp_path):
    m = Model()
    x = every_value(m, "float32")
    names = "SIN COS FLOOR CEIL ROUND SIGN SQUARE LOG SQRT RSQRT ZEROS_LIKE"
    for name in names.split():
        m.give(m.op(name, [x]), name)
    m.give(m.op("ATAN2", [x, m.input((129,))]), "atan2").check(tmp_path)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_log_softmax_of_bytes(tmp_path, dtype):
    m = Model()
    for scale in (0.0713, 0.5):
        x, top = m.input((30000, 10), dtype, scale=scale, zero=3), np.iinfo(dtype).max
        m.give(m.op("LOG_SOFTMAX", [x], m.tensor(dtype, (), 16 / 256, top)), f"{scale}")
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_quotients_products_and_stored_codes(tmp_path, dtype):
    m = Model()
    a, divisors = m.input((300, 1), dtype), m.random(300, dtype) | 1
    b = m.given(divisors, scale=m.quantization(dtype)["scale"], zero=2 * (dtype == "int8"))
    m.give(m.op("DIV", [a, b], m.fresh(dtype, 12), options("Div")), "div")
    for axes, keep in [([2], False), ([0, 2], True)]:
        x, table = m.input((2, 200, 3), dtype), options("Reducer", keepDims=keep)
        m.give(m.op("REDUCE_PROD", [x, axes], m.fresh(dtype, 60), table), f"prod {axes}")
    m.give(m.op("NEG", [a], m.fresh(dtype)), "neg")
    m.give([m.op(name, [a, b], m.fresh(dtype)) for name in ("FLOOR_DIV", "FLOOR_MOD")], "floor")
    if dtype == "int16":
        m.give(m.op("CONCATENATION", [a, a], m.fresh(dtype), options("Concatenation")), "join")
    m.check(tmp_path)


def test_nans(tmp_path):
    m, nan, inf = Model(), np.nan, np.inf
    rows = [[nan, 1, 2], [1, nan, 2], [2, 1, nan], [nan, -inf, -inf], [nan, inf, inf], [nan] * 3]
    x = m.given(np.array([*rows, [-0.0, 0, 0]], "f"))
    some = m.given(np.array(rows[:3], "f"))
    for name in ("Max", "Min"):
        op, table = name.upper(), options(f"Arg{name}", outputType=schema.TensorType.INT32)
        m.give(m.op(f"ARG_{op}", [x, np.array(1, "i")], m.tensor("int32"), table), f"arg {name}")
        m.give(m.op(f"{op}IMUM", [x, m.given(np.array([0, nan, 5], "f"))]), name)
        m.give(m.op(f"REDUCE_{op}", [some, [1]], None, options("Reducer")), f"reduce {name}")
    m.give(m.op("QUANTIZE", [some], m.fresh("int8")), "quantize").check(tmp_path)


@pytest.mark.parametrize(
    ("name", "bad"), [("DIV", 0), ("FLOOR_DIV", 0), ("FLOOR_MOD", 0), ("POW", -1), ("GATHER", 2)]
)
def test_what_litert_refuses_is_an_error_even_if_nothing_reads_it(tmp_path, name, bad):
    m = Model()
    a, b = (m.given(np.array(each, "i")) for each in ([3, 4], [1, bad]))
    whole = m.op(name, [a, b], None, options("Gather") if name == "GATHER" else None)
    m.give(m.op("SLICE", [whole, [0], [1]]))
    with pytest.raises(RuntimeError):
        m.expected()
    with pytest.raises((el.ArgumentError, el.BoundsError)):
        el.build(el.load(m.save(tmp_path)))(*m.arguments)


def test_inverse_roots_and_comparisons_of_bytes(tmp_path):
    m = Model()
    for scale in (0.0007, 3.0):
        positive = every_value(m, "int8", scale=scale, zero=-128)
        m.give(m.op("RSQRT", [positive], m.fresh("int8", 1 / scale**0.5)), f"rsqrt {scale}")
    for dtype, zero in [("int8", 0), ("uint8", 128)]:
        x, unit = m.input((200, 3), dtype), m.tensor(dtype, (), 1 / 128, zero)
        m.give(m.op("L2_NORMALIZATION", [x], unit, options("L2Norm")), "l2")
        a, b = (m.input(shape, dtype, **m.quantization(dtype, 0.5)) for shape in [(99, 1), (99,)])
        for name in ("EQUAL", "LESS", "GREATER_EQUAL"):
            m.give(m.op(name, [a, b], m.tensor("bool")), name)
    m.check(tmp_path)


@pytest.mark.parametrize("scale", [2**-11, 3.1e-5, 7e-4])
def test_curves_of_int16(tmp_path, scale):
    m = Model()
    x = m.given(np.arange(-(2**15), 2**15, dtype="int16"), scale=scale)
    for name in ("TANH", "LOGISTIC"):
        m.give(m.op(name, [x], m.tensor("int16", (), 2**-15)), name)
    m.give(m.op("EXP", [x], m.fresh("int16", 40)), "exp")
    sizes = m.given(np.arange(2**15, dtype="int16"), scale=scale)
    for name in ("LOG", "RSQRT"):
        m.give(m.op(name, [sizes], m.fresh("int16", 20)), name)
    for approximate in (False, True):
        m.give(
            m.op("GELU", [x], m.fresh("int16"), options("Gelu", approximate=approximate)), "gelu"
        )
    for length in (1, 2, 37):
        m.give(softmax(m, m.input((300, length), "int16", scale=scale), 0.7), length)
    m.give(m.op("LESS", [x, m.input((1,), "int16")], m.tensor("bool")), "less").check(tmp_path)


@pytest.mark.parametrize("dtype", TYPES[1:])
def test_quantizing(tmp_path, dtype):
    m = Model()
    ties = m.given(np.arange(-300, 300, dtype="f") / 8)
    m.give(m.op("QUANTIZE", [ties], m.tensor(dtype, (), 0.25, 3 * (dtype != "int16"))), "ties")
    m.give(m.op("QUANTIZE", [m.input((5000,))], m.fresh(dtype)), "floats")
    x = every_value(m, dtype)
    m.give(m.op("DEQUANTIZE", [x], m.tensor("float32")), "back")
    for to in ["int8", "int16"] + ["uint8"] * (dtype != "int16"):
        m.give(m.op("QUANTIZE", [x], m.fresh(to)), to)
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", TYPES[:3])
def test_softmax(tmp_path, dtype):
    m = Model()
    for length, span, beta in [(2, 4, 1.0), (12, 40, 1.0), (37, 10, 0.5)]:
        x = m.input((300, length), dtype, **m.quantization(dtype, span))
        m.give(softmax(m, x, beta), length)
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", TYPES)
def test_reductions(tmp_path, dtype):
    m = Model()
    x = m.input((6, 7, 5, 19), dtype)
    for axes, keep in [([1, 2], True), ([-1, 0, 0], False)]:
        table = options("Reducer", keepDims=keep)
        m.give(m.op("MEAN", [x, axes], m.fresh(dtype, 3), table), f"mean {axes}")
        m.give(m.op("SUM", [x, axes], m.fresh(dtype, 90), table), f"sum {axes}")
    m.give(m.op("MEAN", [x, [1]], None, table), "mean in one scale")
    m.give([m.op(f"REDUCE_{name}", [x, [2]], None, table) for name in ("MAX", "MIN")], "extreme")
    if dtype != "int16":
        for name, to, code in [("Max", "int32", 2), ("Min", "int64", 4)]:
            table = options(f"Arg{name}", outputType=code)
            m.give(m.op(f"ARG_{name.upper()}", [x, [-2]], m.tensor(to), table), name)
    m.check(tmp_path)


def test_normalising_and_folding_floats(tmp_path):
    m = Model()
    x, table = m.input((2, 3, 4, 9)), options("Reducer")
    m.give(m.op("LOG_SOFTMAX", [x]), "log").give(m.op("REDUCE_PROD", [x, [1]], None, table), "prod")
    m.give(m.op("L2_NORMALIZATION", [x], None, options("L2Norm")), "l2")
    for flag in (False, True):
        m.give(m.op("CUMSUM", [x, 2], None, options("Cumsum", exclusive=flag, reverse=flag)), flag)
    truths = m.input((9, 2), bool)
    m.give([m.op(f"REDUCE_{name}", [truths, [1]], None, table) for name in ("ANY", "ALL")], "bool")
    m.check(tmp_path)


def test_local_response_normalisation(tmp_path):
    """LiteRT's reference kernel drops the window's last element. Its usual one doesn't."""
    m = Model(kernels="BUILTIN")
    table = options("LocalResponseNormalization", radius=2, bias=1.0, alpha=0.3, beta=0.75)
    m.give(m.op("LOCAL_RESPONSE_NORMALIZATION", [m.input((2, 3, 4, 9))], None, table))
    m.check(tmp_path)


@pytest.mark.parametrize("dtype", TYPES)
def test_resizing(tmp_path, dtype):
    m = Model()
    x = m.input((2, 5, 12, 3), dtype)
    for corners, centres in [(False, False), (True, False), (False, True)]:
        for name, table in [("BILINEAR", "Bilinear"), ("NEAREST_NEIGHBOR", "NearestNeighbor")]:
            table = options(f"Resize{table}", alignCorners=corners, halfPixelCenters=centres)
            m.give(m.op(f"RESIZE_{name}", [x, [13, 7]], None, table), (name, corners, centres))
    m.check(tmp_path, el.build if dtype in TYPES[:2] else el.interpret)


@pytest.mark.parametrize("dtype", TYPES[:2])
def test_rearranging(tmp_path, dtype):
    m = Model()
    x, thin = m.input((2, 4, 6, 8), dtype), m.input((1, 3, 1, 2), dtype)
    for name, inputs, table in [
        ("RESHAPE", [x, [3, -1, 4]], None),
        ("RESHAPE", [x], options("Reshape", newShape=[16, 24])),
        ("SQUEEZE", [thin], options("Squeeze")),
        ("SQUEEZE", [thin], options("Squeeze", squeezeDims=[-2])),
        ("EXPAND_DIMS", [thin, -1], None),
        ("TRANSPOSE", [x, [2, 0, 3, 1]], None),
        ("REVERSE_V2", [x, [1, 2]], None),
        ("SPACE_TO_DEPTH", [x], options("SpaceToDepth", blockSize=2)),
        ("DEPTH_TO_SPACE", [x], options("DepthToSpace", blockSize=2)),
        ("SPACE_TO_BATCH_ND", [x, [3, 2], [[1, 1], [0, 2]]], None),
        ("BATCH_TO_SPACE_ND", [x, [1, 2], [[1, 0], [2, 1]]], None),
        ("TILE", [thin, [2, 1, 3, 2]], None),
        ("BROADCAST_TO", [thin, [2, 3, 4, 2]], None),
        ("PAD", [x, [[0, 0], [1, 2], [0, 1], [3, 0]]], None),
        (
            "PADV2",
            [thin, [[1, 0]] * 4, m.constant(m.random(1, dtype), scale=thin.scale, zero=thin.zero)],
            None,
        ),
        *[
            ("MIRROR_PAD", [x, [[0, 0], [3, 1], [2, 2], [0, 0]]], options("MirrorPad", mode=mode))
            for mode in (0, 1)
        ],
    ]:
        m.give(m.op(name, inputs, None, table), name)
    m.check(tmp_path, el.build if dtype == "int8" else el.interpret)


def test_cutting_joining_and_gathering(tmp_path):
    m = Model()
    x, places = m.input((2, 4, 6)), m.given(np.array([[1, 0], [1, 3]], np.int32))

    def several(count):
        return [m.like(x) for _ in range(count)]

    def sliced(starts, stops, steps, **masks):
        table = options("StridedSlice", **masks)
        m.give(m.op("STRIDED_SLICE", [x, starts, stops, steps], None, table), masks)

    sliced([0, -1, 1], [9, -9, 6], [1, -2, 3])
    sliced([1, 1, 4], [1, 3, 0], [1, 1, -1], beginMask=2, endMask=4, shrinkAxisMask=1)
    sliced([0, 0, -2], [0, 0, -1], [1, 1, 1], ellipsisMask=1, newAxisMask=2)
    sliced([0, 1, 2], [2, 2, 3], [1, 1, 1], offset=True)
    m.give(m.op("SLICE", [x, [1, 0, 2], [1, -1, 3]]), "slice")
    m.give(m.op("SPLIT", [-1, x], several(3), options("Split", numSplits=3)), "split")
    m.give(m.op("SPLIT_V", [x, [-1, 1], 1], several(2), options("SplitV", numSplits=2)), "uneven")
    rows = m.op("UNPACK", [x], several(4), options("Unpack", num=4, axis=1))
    m.give(m.op("PACK", rows[::-1], None, options("Pack", valuesCount=4, axis=-1)), "pack")
    joined = [x, m.input((2, 50, 6)), x]
    m.give(m.op("CONCATENATION", joined, None, options("Concatenation", axis=-2)), "join")
    for batches in (0, 1):
        m.give(m.op("GATHER", [x, places], None, options("Gather", axis=2, batchDims=batches)))
    m.give(m.op("GATHER_ND", [x, places]), "gather_nd")
    m.give(m.op("EMBEDDING_LOOKUP", [[1, 1, 0], x]), "embedding")
    inputs = [places, 5, np.float32(2), np.float32(-1)]
    m.give(m.op("ONE_HOT", inputs, m.like(x), options("OneHot", axis=1)), "one hot")
    bytes_ = [m.input((3, 80), "uint8"), m.input((2, 80), "uint8")]
    m.give(m.op("CONCATENATION", bytes_, m.fresh("uint8"), options("Concatenation")), "rescaled")
    m.check(tmp_path)


def test_shapes_that_the_model_works_out(tmp_path):
    m = Model()
    x = m.input((3, 4, 5))
    shape = m.op("SHAPE", [x], m.tensor("int32"), options("Shape", outType=2))
    first = options("StridedSlice", shrinkAxisMask=1)
    batch = m.op("STRIDED_SLICE", [shape, [0], [1], [1]], None, first)
    sizes = m.op("PACK", [m.op("MUL", [batch, 2]), -1], None, options("Pack", valuesCount=2))
    m.give(m.op("RESHAPE", [x, sizes]), "reshape").give(m.op("RANK", [x], m.like(shape)), "rank")
    m.give(m.op("FILL", [shape, np.float32(2.5)], m.like(x)), "fill")
    m.give(m.op("RANGE", [batch, 200, 2]), "range").check(tmp_path)


def test_spectra(tmp_path):
    m = Model()
    x = m.given(m.random((2, 3, 21), "float32") / 8)
    for lengths in ([1, 32], [4, 16]):
        spectrum = m.op("RFFT2D", [x, lengths], m.tensor("complex64"))
        m.give([m.op(name, [spectrum], m.like(x)) for name in ("REAL", "IMAG", "COMPLEX_ABS")])
    m.check(tmp_path)


def test_sparse_weights(tmp_path):
    def level(size=0, *arrays):
        table = schema.DimensionMetadataT(format=bool(arrays), denseSize=size)
        if arrays:
            table.arraySegmentsType, table.arrayIndicesType = 1, 3
            table.arraySegments = schema.Int32VectorT(arrays[0])
            table.arrayIndices = schema.Uint8VectorT(arrays[1])
        return table

    m = Model()
    rows = level(0, [0, 2, 2, 3], [0, 2, 1])
    for count, order, blocked, levels in [
        (3, [0, 1], None, [level(3), rows]),
        (12, [0, 1, 2], [1], [level(3), rows, level(4)]),
    ]:
        stored = m.constant(m.random(count, "float32"))
        layout = schema.SparsityParametersT(order, blocked, levels)
        vars(m.graph.tensors[-1]).update(shape=[3, 12], sparsity=layout)
        m.give(m.op("ADD", [m.input((3, 12)), m.op("DENSIFY", [stored])], None, options("Add")))
    m.check(tmp_path)


@pytest.mark.parametrize("name", ["Add", "Sub"])
def test_scales_that_are_powers_of_two(tmp_path, name):
    m = Model()
    for scales in [(2**-12, 2**-9), (2**-9, 2**-10), (1.0004 * 2**-11, 2**-9), (2**-9, 0.001)]:
        pair = [m.input((200,), "int16", scale=each) for each in scales]
        tables = [options(name), options(name, fusedActivationFunction=RELU1), None]
        for table in [*tables, options(name, potScaleInt16=False)]:
            m.give(m.op(name.upper(), pair, m.tensor("int16", (), 2**-9), table), scales)
    m.check(tmp_path)


def test_the_ends_of_a_range(tmp_path):
    m = Model()
    x = m.given(np.array([np.nan, np.inf, -np.inf, -0.0, 3e9, -3e9, 300.7, -1.5, 127.5], "f"))
    for to in ("int8", "uint8", "int16", "int32", "uint32", "int64"):
        m.give(m.op("CAST", [x], m.tensor(to)), to)
    m.give(m.op("POW", [x, np.float32(0.5)]), "pow")
    large = m.given(np.array([[2**30] * 4, [-1, -2, 0, -7]], "int32"))
    m.give(m.op("MEAN", [large, [1]], None, options("Reducer")), "mean")
    for stop, step in np.float32([(0.3, 0.1), (1, 0.04)]):
        m.give(m.op("RANGE", [m.constant(np.float32(0)), stop, step]), "range")
    for dtype in ("int8", "int16"):
        codes = m.given(np.arange(120).astype(dtype), scale=0.03)
        m.give(m.op("SQRT", [codes], m.tensor(dtype, (), 0.021)), "sqrt")
    m.check(tmp_path)


def test_an_offset_counts_from_where_a_slice_starts(tmp_path):
    m = Model()
    x = m.input((7,))
    for mask in (0, 1):
        for ends in [(-2, 2, 1), (9, -3, -1), (-9, 5, 2), (4, -2, -1)]:
            table = options("StridedSlice", offset=True, beginMask=mask)
            m.give(m.op("STRIDED_SLICE", [x, *[[n] for n in ends]], None, table), (mask, ends))
    m.check(tmp_path)


def test_transposed_convolutions_that_accumulate_otherwise(tmp_path):
    m = Model()
    for dtype, sums in [("int16", "INT32"), ("int16", "INT64"), ("float32", "FLOAT32")]:
        for per_channel in (True, False):
            x = m.input((2, 4, 4, 8), dtype)
            weights, _, out = m.weights(x, (5, 3, 3, 8), per_channel=per_channel, dtype="int8")
            kind = getattr(schema.TensorType, sums)
            table = options("TransposeConv", strideH=2, strideW=1, quantizedBiasType=kind)
            m.give(m.op("TRANSPOSE_CONV", [[2, 8, 4, 5], weights, x], out, table), sums)
    m.check(tmp_path)
