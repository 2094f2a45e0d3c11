"""Each operator in the TFLite door's table as a model of its own, against LiteRT with XNNPACK.

The tests' helpers write the models.
"""

import math
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import einloom as el
from benchmarks.sweep import Case, by_name, described
from einloom.frontends.tflite.ops import OPERATORS

SIZES = [20_000, 200_000, 2_000_000]
DTYPES = ["float32", "float32", "int8", "int8", "uint8"]
_ATTEMPTS = 12

# x and y are alike, of the shape (n, h, w, c), where h and w are even and 4 divides c. v is as long
# as a row, p holds positive numbers, t and u hold truths, and i holds indices below h. `op` adds
# the operator, `of` its options, `new` is a result with a scale of its own, and k is small.
_USUAL = ["op([x], new())"]
_PAIRS = ["op([x, y], new(16))", "op([x, v], new(16))"]
_AXES = ["[1, 2]", "[3]", "[1]"]
_PADDING = "[[0, 0], [1, 1], [1, 1], [0, 0]]"
_FORMS = by_name(
    {
        "ADD SUB MUL SQUARED_DIFFERENCE PRELU ATAN2": _PAIRS,
        "MAXIMUM MINIMUM": ["op([x, twin()])"],
        "ADD_N": ["op([x, y, x])"],
        "DIV FLOOR_DIV FLOOR_MOD": ["op([x, p], new())"],
        "POW": ["op([p, x])"],
        "SQRT RSQRT LOG": ["op([p], new())"],
        "LOGISTIC": ["op([x], unit(1 / 256, -128))"],
        "TANH": ["op([x], unit(1 / 128, 0))"],
        "LEAKY_RELU": ["op([x], new(), of('LeakyRelu', alpha=0.2))"],
        "GELU": ["op([x], new(), of('Gelu', approximate=k < 4))"],
        "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL": ["op([x, y], m.tensor(bool))"],
        "LOGICAL_AND LOGICAL_OR": ["op([t, u])"],
        "LOGICAL_NOT": ["op([t])"],
        "SELECT SELECT_V2": ["op([t, x, twin()], m.like(x))"],
        "REAL IMAG COMPLEX_ABS": ["op([m.given(m.random((n, h, w, c), 'f') * 1j)], m.tensor('f'))"],
        "RFFT2D": ["op([m.input((n * h * w, 1, 64)), [1, 64]], m.tensor('F'))"],
        "CAST": ["op([x], m.tensor('int32'))", "op([x], m.tensor('float32'))"],
        "QUANTIZE": ["op([x], m.fresh('int8'))"],
        "DEQUANTIZE": ["op([x], m.tensor('float32'))"],
        "MEAN SUM REDUCE_PROD": [f"op([x, {axes}], new(), of('Reducer'))" for axes in _AXES],
        "REDUCE_MAX REDUCE_MIN": [f"op([x, {axes}], None, of('Reducer'))" for axes in _AXES],
        "REDUCE_ANY REDUCE_ALL": [f"op([t, {axes}], None, of('Reducer'))" for axes in _AXES],
        "ARG_MAX": ["op([x, [k % 3 + 1]], m.tensor('int32'), of('ArgMax', outputType=2))"],
        "ARG_MIN": ["op([x, [k % 3 + 1]], m.tensor('int32'), of('ArgMin', outputType=2))"],
        "CUMSUM": ["op([x, k % 3 + 1], None, of('Cumsum'))"],
        "SOFTMAX": ["layers.softmax(m, x)"],
        "LOG_SOFTMAX": ["op([x], unit(16 / 256, 127))"],
        "L2_NORMALIZATION": ["op([x], unit(1 / 128, 0), of('L2Norm'))"],
        "LOCAL_RESPONSE_NORMALIZATION": [
            "op([x], None, of('LocalResponseNormalization', radius=2, bias=1, alpha=.3, beta=.75))"
        ],
        "RESHAPE": ["op([x, [n, -1]])"],
        "SQUEEZE": ["op([x], None, of('Squeeze'))"],
        "EXPAND_DIMS": ["op([x, -1])"],
        "TRANSPOSE": ["op([x, [0, 3, 1, 2]])", "op([x, [0, 2, 1, 3]])"],
        "REVERSE_V2": ["op([x, [k % 3 + 1]])"],
        "SPACE_TO_DEPTH": ["op([x], None, of('SpaceToDepth', blockSize=2))"],
        "DEPTH_TO_SPACE": ["op([x], None, of('DepthToSpace', blockSize=2))"],
        "SPACE_TO_BATCH_ND": ["op([x, [2, 2], [[1, 1], [0, 2]]])"],
        "BATCH_TO_SPACE_ND": ["op([image(4 * n, h // 2, w // 2, c), [2, 2], [[0, 0], [0, 0]]])"],
        "TILE": ["op([x, [1, 2, 1, 1]])", "op([x, [1, 1, 1, 2]])"],
        "BROADCAST_TO": ["op([v, [n, h, w, c]])"],
        "FILL": ["op([[n, h, w, c], m.input(())], m.tensor('f'))"],
        "ZEROS_LIKE": ["op([x])"],
        "RANGE": ["op([0, n * h * w * c, 1], m.tensor('i'))"],
        "ONE_HOT": [
            "op([i, h, np.float32(1), np.float32(0)], m.tensor('f'), of('OneHot', axis=1))"
        ],
        "SHAPE": ["op([x], m.tensor('i'), of('Shape', outType=2))"],
        "RANK": ["op([x], m.tensor('i'))"],
        "SLICE": ["op([x, [0, 1, 1, 0], [n, h - 1, w - 2, c]])"],
        "STRIDED_SLICE": ["op([x, [0] * 4, [n, h, w, c], [1, 2, 2, 1]], None, of('StridedSlice'))"],
        "DYNAMIC_UPDATE_SLICE": ["op([x, image(n, 1, w, c), m.given(np.int32([0, 1, 0, 0]))])"],
        "SPLIT": ["op([k % 3 + 1, x], several(2), of('Split', numSplits=2))"],
        "SPLIT_V": ["op([x, [-1, 1], k % 3 + 1], several(2), of('SplitV', numSplits=2))"],
        "UNPACK": ["op([x], several(n), of('Unpack', num=n))"],
        "CONCATENATION": ["op([x, twin()], None, of('Concatenation', axis=k % 4))"],
        "PACK": ["op([x, twin()], None, of('Pack', valuesCount=2, axis=k % 5))"],
        "PAD": [f"op([x, {_PADDING}])"],
        "PADV2": [f"op([x, {_PADDING}, np.float32(1)])"],
        "MIRROR_PAD": [f"op([x, {_PADDING}], None, of('MirrorPad'))"],
        "GATHER": ["op([x, i], None, of('Gather', axis=1))"],
        "GATHER_ND": [
            "op([image(h, w * c), m.given(rng.integers(h, size=(n * h, 1), dtype='i'))])"
        ],
        "EMBEDDING_LOOKUP": ["op([i, m.constant(m.random((h, n * w * c), 'f'))], m.tensor('f'))"],
        "CONV_2D": [f"layers.conv(m, x, (4 * k, {size}, {size}, c))" for size in (1, 3)],
        "DEPTHWISE_CONV_2D": [f"layers.conv(m, x, (3, 3, c), ({s}, {s}))" for s in (1, 2)],
        "FULLY_CONNECTED": [
            f"layers.dense(m, image({rows}, w * c), (16 * k, w * c))" for rows in ("1", "n * h")
        ],
        "TRANSPOSE_CONV": [
            "op([[n, 2 * h, 2 * w, 8], (parts := m.weights(x, (8, 3, 3, c)))[0], x], parts[2], "
            "of('TransposeConv', strideH=2, strideW=2))"
        ],
        "BATCH_MATMUL": ["op([x, image(n, h, c, 4 * k)], new(60), of('BatchMatMul'))"],
        "RESIZE_BILINEAR": ["op([x, [2 * h, 2 * w]], None, of('ResizeBilinear'))"],
        "RESIZE_NEAREST_NEIGHBOR": ["op([x, [2 * h, 2 * w]], None, of('ResizeNearestNeighbor'))"],
        "MAX_POOL_2D AVERAGE_POOL_2D L2_POOL_2D": [
            f"layers.pool(m, name[:-8], x, ({size}, {size}), (2, 2))" for size in (2, 3)
        ],
        "LSTM": ["sequences.lstm(m, image(n, c), 32 * k)"],
        "UNIDIRECTIONAL_SEQUENCE_LSTM": ["sequences.lstm(m, image(n, h, c), 16 * k)"],
        "SVDF": ["sequences.svdf(m, image(n, 4 * c), 32 * k, 2, 8)"],
        "WHILE": ["sequences.running_sums(m, m.input((h, c)), m.given(np.int32([h])))"],
        "IF": ["sequences.either(m, m.input((n, h, w, c)), m.given(np.array([k < 4])))"],
        "DENSIFY": [],  # is done on loading
    }
)


class _Scope(dict):
    """Makes each input when a form first names it."""

    def __init__(self, known, makers):
        super().__init__(known)
        self._makers = makers

    def __missing__(self, name):
        return self.setdefault(name, self._makers[name]())


def _model(rng, name, form, dtype):
    from helpers import tflite_models as layers
    from helpers import tflite_sequences as sequences

    m, n, c = (
        layers.Model(rng.integers(2**32)),
        int(rng.integers(1, 4)),
        4 * int(rng.integers(1, 33)),
    )
    h = 2 * max(math.isqrt(int(rng.choice(SIZES)) // n // c) // 2, 2)
    shape = n, h, (w := h + 2 * int(rng.integers(3))), c

    def unit(scale, zero):
        return m.tensor(dtype, (), *[scale, zero + 128 * (dtype == "uint8")] * (dtype != "float32"))

    def positive():
        data = rng.uniform(1, 100, shape).astype(dtype)
        return m.given(data, **({} if dtype == "float32" else {"scale": 0.05}))

    known = {"np": np, "layers": layers, "sequences": sequences, "rng": rng, "name": name, "m": m}
    known |= {"n": n, "h": h, "w": w, "c": c, "k": int(rng.integers(2, 8)), "unit": unit}
    known |= {"op": partial(m.op, name), "of": layers.options, "new": partial(m.fresh, dtype)}
    known["image"] = lambda *sizes: m.input(sizes, dtype)
    known["twin"] = lambda: m.input(shape, dtype, scale=scope["x"].scale, zero=scope["x"].zero)
    known["several"] = lambda count: [m.like(scope["x"]) for _ in range(count)]
    makers = dict.fromkeys("xy", partial(m.input, shape, dtype))
    makers |= dict.fromkeys("tu", partial(m.input, shape, bool))
    makers |= {"v": partial(m.input, (c,), dtype), "p": positive}
    makers["i"] = lambda: m.given(rng.integers(h, size=h, dtype="int32"))
    scope = _Scope(known, makers)
    return m.give(eval(form, {}, scope))


def _by_litert(model):
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(model_content=model.bytes(), num_threads=el.get_num_threads())
    runner.allocate_tensors()

    def run(*arguments):
        for index, argument in zip(model.graph.inputs, arguments, strict=True):
            runner.set_tensor(index, argument)
        runner.invoke()
        return tuple(map(runner.get_tensor, model.graph.outputs))

    return run


def _as_arrays(result):
    """XNNPACK rounds otherwise than the reference kernels, so codes are compared by their mean."""
    arrays = map(np.asarray, result if isinstance(result, tuple) else (result,))
    return [x.mean() + 256 if x.dtype in ("int8", "uint8") else x for x in arrays]


def _drawn(rng, name):
    """A model that LiteRT and einloom both accept."""
    for _ in range(_ATTEMPTS):
        form, dtype = rng.choice(_FORMS.get(name, _USUAL)), str(rng.choice(DTYPES))
        model = _model(rng, name, form, dtype)
        try:
            _by_litert(model)(*model.arguments)
            with tempfile.TemporaryDirectory() as folder:
                module = el.load(model.save(Path(folder)))
        except (RuntimeError, ValueError, el.Error):
            continue
        label = f"{name} {form}  on {', '.join(map(described, model.arguments))}"
        return Case(label, _by_litert(model), el.build(module), (*model.arguments,), _as_arrays)
    return None


def makers():
    if not (find_spec("ai_edge_litert") and find_spec("pytest")):
        return {}
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    names = [name for name in OPERATORS if _FORMS.get(name, _USUAL)]
    return {f"tflite.{name}": partial(_drawn, name=name) for name in names}
