"""TFLite's layers that keep a state, and its operators that run subgraphs."""

from contextlib import contextmanager

import numpy as np

from helpers.tflite_models import RELU, options, schema

TANH = 4


def variable(m, dtype, shape, **quantization):
    tensor = m.tensor(dtype, shape, **quantization)
    m.graph.tensors[-1].isVariable = True
    return tensor


def _weights(m, shape, dtype, span=2.0):
    """Numbers of about `span` over the root of their last axis, or of `span` in a vector."""
    real = m.rng.uniform(-1, 1, shape)
    span /= np.sqrt(shape[-1]) if len(shape) > 1 else 1
    if dtype == "float32":
        return m.constant((real * span).astype(dtype))
    top = np.iinfo(dtype).max
    return m.constant((real * top).astype(dtype), scale=span / top)


def _bias(m, count, is_real):
    return (
        _weights(m, (count,), "float32") if is_real else m.constant(m.random(count, "int32") * 30)
    )


def lstm(
    m, x, cells, *, cifg=False, peephole=False, norm=False, projection=False, hybrid=False, **fields
):
    """One of two dimensions is a single step."""
    shape, is_real = m.graph.tensors[x.index].shape, x.scale is None
    batch, outputs = shape[-2 if fields.get("timeMajor") else 0], cells + projection
    if not is_real and peephole:  # LiteRT counts a peephole's cells by the outputs
        outputs = cells
    matrix = "float32" if is_real and not hybrid else "int8"
    short = "float32" if is_real else "int16"

    def gates(make, count=4):
        return [None if cifg and not gate else make() for gate in range(count)]

    stored = {} if is_real else {"scale": 1 / 100, "zero": 3}
    inputs = [
        x,
        *gates(lambda: _weights(m, (cells, shape[-1]), matrix)),
        *gates(lambda: _weights(m, (cells, outputs), matrix)),
        *gates(
            lambda: _weights(m, (cells,), matrix if is_real else short, 0.5) if peephole else None,
            3,
        ),
        *gates(lambda: _bias(m, cells, is_real)),
        _weights(m, (outputs, cells), matrix) if projection else None,
        _bias(m, outputs, is_real) if projection else None,
        variable(m, x.dtype, (batch, outputs), **stored),
        variable(m, short, (batch, cells), **({} if is_real else {"scale": 2.0**-11})),
        *gates(lambda: _weights(m, (cells,), short) if norm else None),
    ]
    name, table = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    name, table = (name, table) if len(shape) == 3 else ("LSTM", "LSTM")
    fields = {"fusedActivationFunction": TANH, "cellClip": 1.5, "projClip": 0.9} | fields
    result = m.op(name, inputs, m.tensor(x.dtype, (), **stored), options(table, **fields))
    if not is_real:
        between = [m.tensor("int16", (0,), scale=2.0**-12 * (1 + gate)) for gate in range(4)]
        between.append(m.tensor("int8", (0,), **stored))
        m.graph.operators[-1].intermediates = [each.index for each in between]
    return result


def svdf(m, x, units, rank, memory, *, hybrid=False, **fields):
    (batch, depth), is_real, filters = m.graph.tensors[x.index].shape, x.scale is None, units * rank
    matrix = "float32" if is_real and not hybrid else "int8"
    in_time = _weights(m, (filters, memory), matrix if is_real else "int16")
    kept = ("float32", {}) if is_real else ("int16", {"scale": 2.0**-8})
    state = variable(m, kept[0], (batch, filters * memory), **kept[1])
    inputs = [x, _weights(m, (filters, depth), matrix), in_time, _bias(m, units, is_real), state]
    table = options("SVDF", **{"rank": rank, "fusedActivationFunction": RELU} | fields)
    return m.op("SVDF", inputs, m.fresh(x.dtype, 20), table)


@contextmanager
def subgraph(m, *like):
    """Gives its inputs, of the shapes and types of these. Its number is the next one."""
    tables, outer = [m.graph.tensors[each.index] for each in like], m.graph
    m.graph = schema.SubGraphT()
    m.graph.tensors, m.graph.operators, m.graph.outputs = [], [], []
    m.root.subgraphs.append(m.graph)
    inputs = [m.tensor(x.dtype, table.shape) for x, table in zip(like, tables, strict=True)]
    m.graph.inputs = [each.index for each in inputs]
    yield inputs
    m.graph = outer


def loop(m, count, starts, body):
    """A WHILE of `count` trips. `body` takes the counter, of one element, and the other values."""
    carried, first = [m.constant([0]), count, *starts], len(m.root.subgraphs)
    with subgraph(m, *carried) as (i, n, *_):
        m.graph.outputs = [m.op("LESS", [i, n], m.tensor("bool")).index]
    with subgraph(m, *carried) as (i, n, *values):
        results = [m.op("ADD", [i, [1]], None, options("Add")), n, *body(i, *values)]
        m.graph.outputs = [each.index for each in results]
    table = options("While", condSubgraphIndex=first, bodySubgraphIndex=first + 1)
    return m.op("WHILE", carried, list(map(m.like, carried)), table)[2:]


def running_sums(m, x, count):
    """The first `count` rows of a matrix become the tanh of themselves plus the row before."""
    width = m.graph.tensors[x.index].shape[1]

    def body(i, rows, last):
        start = m.op("CONCATENATION", [i, [0]], None, options("Concatenation"))
        total = m.op("ADD", [m.op("SLICE", [rows, start, [1, width]]), last], None, options("Add"))
        new = m.op("TANH", [total])
        return m.op("DYNAMIC_UPDATE_SLICE", [rows, new, start]), new

    return loop(m, count, [x, m.constant(np.zeros((1, width), "float32"))], body)[0]


def either(m, x, flag, then=lambda m, x: m.op("EXP", [x])):
    first = len(m.root.subgraphs)
    for side in (then, lambda m, x: m.op("NEG", [x])):
        with subgraph(m, x) as (own,):
            m.graph.outputs = [side(m, own).index]
    table = options("If", thenSubgraphIndex=first, elseSubgraphIndex=first + 1)
    return m.op("IF", [flag, x], m.like(x), table)
