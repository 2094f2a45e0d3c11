"""Writes TFLite models with LiteRT's own schema, and runs them on its reference kernels."""

from dataclasses import dataclass

import numpy as np
import pytest

import einloom as el

flatbuffers = pytest.importorskip("flatbuffers")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
litert = pytest.importorskip("ai_edge_litert.interpreter")

SAME, VALID = 0, 1
NONE, RELU, RELU1, RELU6 = range(4)


@dataclass
class Tensor:
    index: int
    dtype: np.dtype
    scale: object = None
    zero: object = 0


def options(name, **fields):
    """A table by its name in the schema, less "Options"."""
    table = getattr(schema, f"{name}OptionsT")()
    assert fields.keys() <= vars(table).keys()
    vars(table).update(fields)
    return getattr(schema.BuiltinOptions, f"{name}Options"), table


class Model:
    """Each input gets random contents. Unless a shape is given, LiteRT is left to find it."""

    def __init__(self, seed=0, kernels="BUILTIN_REF"):
        self.kernels = getattr(litert.OpResolverType, kernels)
        self.rng, self.arguments, self.labels = np.random.default_rng(seed), [], {}
        self.graph, self.root = schema.SubGraphT(), schema.ModelT()
        self.graph.tensors, self.graph.operators = [], []
        self.graph.inputs, self.graph.outputs = [], []
        self.root.version, self.root.subgraphs = 3, [self.graph]
        self.root.buffers, self.root.operatorCodes = [schema.BufferT()], []

    def tensor(self, dtype, shape=(), scale=None, zero=0, axis=0):
        table, dtype = schema.TensorT(), np.dtype(dtype)
        table.name, table.shape = f"t{len(self.graph.tensors)}", list(shape)
        table.type = getattr(schema.TensorType, dtype.name.upper())
        if scale is not None:
            table.quantization = known = schema.QuantizationParametersT()
            known.scale, known.quantizedDimension = np.ravel(scale).astype("f"), axis
            known.zeroPoint = np.broadcast_to(zero, known.scale.shape).astype(np.int64)
        self.graph.tensors.append(table)
        return Tensor(len(self.graph.tensors) - 1, dtype, scale, zero)

    def random(self, shape, dtype):
        if np.dtype(dtype).kind in "fb":
            numbers = self.rng.normal(size=shape)
            return np.asarray(numbers > 0 if np.dtype(dtype) == bool else 2 * numbers, dtype)
        limits = np.iinfo(dtype if np.dtype(dtype).itemsize < 4 else np.int8)
        return np.asarray(self.rng.integers(limits.min, limits.max + 1, shape), dtype)

    def quantization(self, dtype, span=8.0):
        """A scale that covers about that span, and a zero point; nothing for other types."""
        dtype = np.dtype(dtype)
        if dtype.kind not in "iu" or dtype.itemsize > 2:
            return {}
        scale = float(np.float32(span * self.rng.uniform(0.7, 1.4) / 256**dtype.itemsize))
        zero = int(self.rng.integers(-40, 40)) + 128 * (dtype.kind == "u")
        return {"scale": scale, "zero": zero * (dtype.itemsize == 1)}

    def given(self, data, **quantization):
        tensor = self.tensor(data.dtype, data.shape, **quantization)
        self.graph.inputs.append(tensor.index)
        self.arguments.append(data)
        return tensor

    def input(self, shape, dtype="float32", **quantization):
        return self.given(self.random(shape, dtype), **(quantization or self.quantization(dtype)))

    def constant(self, data, **quantization):
        data = data if isinstance(data, np.ndarray | np.generic) else np.array(data, np.int32)
        tensor, buffer = self.tensor(data.dtype, data.shape, **quantization), schema.BufferT()
        buffer.data = np.frombuffer(data.tobytes(), np.uint8)
        self.graph.tensors[-1].buffer = len(self.root.buffers)
        self.root.buffers.append(buffer)
        return tensor

    def like(self, x):
        return self.tensor(x.dtype, (), x.scale, x.zero)

    def fresh(self, dtype, span=8.0):
        return self.tensor(dtype, **self.quantization(dtype, span))

    def op(self, name, inputs, outputs=None, table=None):
        """Lists and arrays become constants. The output is like the first tensor by default."""
        outputs = outputs or self.like(next(x for x in inputs if isinstance(x, Tensor)))
        inputs = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode = getattr(schema.BuiltinOperator, name)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.version = 2 if name == "BROADCAST_TO" else 1
        operator.opcodeIndex = len(self.root.operatorCodes)
        operator.inputs = [x.index if x else -1 for x in inputs]
        operator.outputs = [x.index for x in (outputs if isinstance(outputs, list) else [outputs])]
        if table:
            operator.builtinOptionsType, operator.builtinOptions = table
        self.root.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs

    def weights(self, x, shape, axis=0, per_channel=True, bias=True, dtype=None):
        """Weights, a bias and an output that suit the input."""
        terms = np.prod(shape) // shape[axis]
        dtype = np.dtype(dtype or ("int8" if x.dtype == np.int16 else x.dtype))
        data, offsets = self.random(shape, dtype), self.random(shape[axis], "float32")
        if dtype.kind == "f":
            weights = self.constant((data / np.sqrt(4 * terms)).astype(dtype))
            return weights, self.constant(offsets) if bias else None, self.like(x)
        by_channel = per_channel and dtype == np.int8
        scale = self.rng.uniform(0.5, 2, shape[axis] if by_channel else 1) / 90 / np.sqrt(terms)
        scale, zero = scale.astype("f"), 119 * (dtype == np.uint8)
        weights = self.constant(
            np.maximum(data, -127 * (dtype == np.int8)), scale=scale, zero=zero, axis=axis
        )
        if x.scale is not None:
            wide = np.int64 if x.dtype == np.int16 else np.int32
            stored = (offsets / x.scale / scale / 4).astype(wide)
            offsets = self.constant(stored, scale=scale * x.scale)
        return weights, offsets if bias else None, self.fresh(x.dtype, 12)

    def give(self, outputs, label=""):
        for tensor in outputs if isinstance(outputs, list) else [outputs]:
            self.labels[len(self.graph.outputs)] = label
            self.graph.outputs.append(tensor.index)
        return self

    def bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.root.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        (path := folder / "model.tflite").write_bytes(self.bytes())
        return path

    def expected(self, calls=1):
        """What the last of so many calls gives."""
        oracle = litert.Interpreter(
            model_content=self.bytes(), experimental_op_resolver_type=self.kernels
        )
        oracle.allocate_tensors()
        for _ in range(calls):
            for index, argument in zip(self.graph.inputs, self.arguments, strict=True):
                oracle.set_tensor(index, argument)
            oracle.invoke()
        return [oracle.get_tensor(index) for index in self.graph.outputs]

    def check(self, folder, run=el.build, off_by=0, calls=1):
        """Integers must be equal, unless they may be `off_by` so much."""
        wanted, function = self.expected(calls), run(el.load(self.save(folder)))
        results = [function(*self.arguments) for _ in range(calls)][-1]
        faults = []
        for n, pair in enumerate(
            zip(results if len(wanted) > 1 else [results], wanted, strict=True)
        ):
            got, want = map(np.asarray, pair)
            if (got.shape, got.dtype) != (want.shape, want.dtype):
                faults.append(
                    f"{self.labels[n]}: {got.dtype}{got.shape} for {want.dtype}{want.shape}"
                )
                continue
            limits = (2e-5, 2e-5) if want.dtype.kind == "f" else (0, off_by)
            if (wrong := ~np.isclose(got, want, *limits, equal_nan=True)).any():
                count = f"{wrong.sum()} of {wrong.size}"
                faults.append(f"{self.labels[n]}: {count}, {got[wrong][:4]} for {want[wrong][:4]}")
        assert not faults, "\n".join(faults)


def conv(m, x, shape, stride=(1, 1), dilation=(1, 1), padding=SAME, activation=NONE, **weights):
    """With weights of (outputs, height, width, channels), or depthwise if `shape` has 3 sizes."""
    fields = {"strideH": stride[0], "strideW": stride[1], "padding": padding}
    fields |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    fields["fusedActivationFunction"] = activation
    if len(shape) == 3:
        *constants, out = m.weights(x, (1, *shape), axis=3, **weights)
        return m.op("DEPTHWISE_CONV_2D", [x, *constants], out, options("DepthwiseConv2D", **fields))
    *constants, out = m.weights(x, shape, **weights)
    return m.op("CONV_2D", [x, *constants], out, options("Conv2D", **fields))


def dense(m, x, shape, activation=NONE, keep=False, asymmetric=False, **weights):
    *constants, out = m.weights(x, shape, **weights)
    fields = {"keepNumDims": keep, "asymmetricQuantizeInputs": asymmetric}
    table = options("FullyConnected", fusedActivationFunction=activation, **fields)
    return m.op("FULLY_CONNECTED", [x, *constants], out, table)


def pool(m, name, x, size, stride=(1, 1), padding=SAME, activation=NONE):
    fields = {"filterHeight": size[0], "filterWidth": size[1], "padding": padding}
    fields |= {"strideH": stride[0], "strideW": stride[1], "fusedActivationFunction": activation}
    return m.op(f"{name}_POOL_2D", [x], None, options("Pool2D", **fields))


def softmax(m, x, beta=1.0):
    scales = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (1 / 32768, 0)}
    out = m.tensor(x.dtype, (), *scales.get(x.dtype.name, ()))
    return m.op("SOFTMAX", [x], out, options("Softmax", beta=beta))


def mobile_net(dtype="float32", seed=0):
    """A stem, an inverted residual block that squeezes and excites, and a classifier."""
    m = Model(seed)
    x = conv(m, m.input((1, 15, 14, 3), dtype), (12, 3, 3, 3), (2, 2), activation=RELU6)
    wide = conv(m, x, (24, 1, 1, 12))
    wide = conv(m, m.op("HARD_SWISH", [wide], m.fresh(dtype)), (3, 3, 24), activation=RELU)
    mean = m.op("MEAN", [wide, [1, 2]], m.fresh(dtype), options("Reducer", keepDims=True))
    gated = m.op("MUL", [wide, conv(m, mean, (24, 1, 1, 24), activation=RELU1)], m.fresh(dtype))
    x = m.op("ADD", [x, conv(m, gated, (12, 1, 1, 24))], m.fresh(dtype, 16), options("Add"))
    x = m.op("RESHAPE", [pool(m, "AVERAGE", x, (4, 4), (3, 3), VALID), [-1, 48]])
    return m.give([logits := dense(m, x, (5, 48), per_channel=False), softmax(m, logits)])
