"""Each row of the table of named ops, against MLIR's own op of that name."""

import numpy as np
import pytest
from helpers.mlir_tools import needs_mlir, run
from helpers.numpy_oracle import assert_same, ints
from numpy.lib.stride_tricks import sliding_window_view

import einloom as el
from einloom import linalg
from einloom.ops.linalg.named import NAMED

# MLIR 22 has dropped the transposed products, and the other two are spelled differently.
IN_MLIR = [name for name in NAMED if "transpose" not in name and name not in ("contract", "fill")]
TYPES = {"int8": "i8", "int32": "i32", "float32": "f32", "bool": "i1"}


def example(name):
    """Inputs, an output and attributes. Sizes differ, so that a wrong layout is refused."""
    row = NAMED[name]
    if row.layout is None:
        dtype = "float32" if "f" in row.kinds else "int32"
        ins = [ints(3, 5, dtype=dtype, seed=seed) for seed in range(row.inputs)]
        ins = [((x + (x == 0)) * 1.25).astype(dtype) * 2 for x in ins]
        ins[0] = ins[0] > 0 if name == "select" else ins[0]
        return ins, ints(3, 5, dtype=dtype), {}
    size = {letter: 2 + place % 4 for place, letter in enumerate(sorted(row.loops))}
    takes_steps = row.windows and len(row.terms[0]) > len(row.windows)
    steps = {"strides": [2, 1, 3], "dilations": [1, 2, 2]} if takes_steps else {}
    steps = {key: given[: len(row.windows)] for key, given in steps.items()}
    slid = size | {x: 3 * size[x] + 2 * size[x.lower()] if steps else 12 for x in row.windows}
    shapes = [[(size if place else slid)[x] for x in term] for place, term in enumerate(row.terms)]
    narrow = "int32" if "unsigned" in name else "int8"
    ins = [ints(*shape, dtype=narrow, seed=seed) for seed, shape in enumerate(shapes[:-1])]
    return ins, ints(*shapes[-1], dtype="int32"), steps


def in_mlir(name, ins, out, steps):
    def type_of(x):
        element = TYPES[x.dtype.name]
        return (
            f"tensor<{''.join(f'{n}x' for n in x.shape)}{element}>"
            if x.ndim or x is out
            else element
        )

    names, types = [f"%x{n}" for n in range(len(ins))], list(map(type_of, ins))
    params = ", ".join(map("{}: {}".format, [*names, "%out"], [*types, type_of(out)]))
    attributes = ", ".join(f"{k} = dense<{v}> : tensor<{len(v)}xi64>" for k, v in steps.items())
    return f"""func.func @f({params}) -> {type_of(out)} {{
      %0 = linalg.{name} {{{attributes}}} ins({", ".join(names)} : {", ".join(types)})
        outs(%out : {type_of(out)}) -> {type_of(out)}
      return %0 : {type_of(out)}
    }}
    """


@needs_mlir
@pytest.mark.parametrize("batch", range(4))
def test_rows_mean_what_mlirs_ops_do(batch, exhaustive):
    for name in IN_MLIR[batch :: 4 if exhaustive else 21]:
        ins, out, steps = example(name)
        got = getattr(linalg, name)(*ins, outs=[out], **steps)
        assert_same([got], run(in_mlir(name, ins, out, steps), [*ins, out], [got]), tolerance=4)


@pytest.mark.parametrize("name", [n for n in IN_MLIR if NAMED[n].layout and NAMED[n].inputs == 2])
def test_rows_are_written_by_name(name):
    (x, y), out, steps = example(name)
    function = el.jit(lambda x, y, out: getattr(linalg, name)(x, y, outs=[out], **steps))
    if "unsigned" not in name:
        assert f"linalg.{name} " in function.trace(x, y, out).mlir()


def test_products():
    a, b, c = ints(5, 7), ints(7, 3), ints(5, 3)
    assert_same(linalg.matmul(a, b, outs=[c]), c + a @ b)
    assert_same(linalg.matmul_transpose_a(ins=[a.T, b], outs=c), c + a @ b)
    assert_same(linalg.batch_matmul_transpose_b(a[None], b.T[None], outs=[c[None]])[0], c + a @ b)
    assert linalg.dot(a[0], a[1], outs=[1.0]) == 1 + a[0] @ a[1]


def test_inputs_widen_to_the_output():
    a, b = np.full((2, 40), 200, "uint8"), np.full((40, 3), -100, "int8")
    got = linalg.quantized_matmul(a, b, 130, -7, outs=[np.zeros((2, 3), "int32")])
    assert_same(got, np.full((2, 3), 40 * 70 * -93, "int32"))


def test_convolution_and_pooling_inside_jit():
    x, w = ints(2, 11, 12, 3), ints(3, 2, 3, 4)

    @el.jit
    def layer(x, w):
        zeros = linalg.fill(0, outs=[np.empty((2, 5, 5, 4))])
        y = linalg.conv_2d_nhwc_hwcf(x, w, outs=[zeros], strides=2, dilations=(1, 3))
        return linalg.pooling_nhwc_max(y, np.empty((2, 2)), outs=[np.zeros((2, 4, 4, 4))])

    y = np.einsum(
        "nhwcij,ijcf->nhwf", sliding_window_view(x, (3, 4), (1, 2))[:, ::2, ::2, ..., ::3], w
    )
    assert_same(layer(x, w), sliding_window_view(y, (2, 2), (1, 2)).max((4, 5), initial=0))


FAULTS = {
    "sizes disagree": lambda: linalg.matmul(ints(2, 3), ints(4, 2), outs=[ints(2, 2)]),
    "takes 2 inputs, not 1": lambda: linalg.matmul(ints(2, 2), outs=[ints(2, 2)]),
    "takes 1 output, not 0": lambda: linalg.fill(1, outs=[]),
    "not defined on int32": lambda: linalg.exp(ints(2), outs=[ints(2, dtype="int32")]),
    "1 positive strides": lambda: linalg.conv_1d(ints(5), ints(2), outs=[ints(4)], strides=0),
    "in integers": lambda: linalg.conv_1d(ints(5), ints(2), outs=[ints(4)], strides=1.5),
    "leaves axis 0": lambda: linalg.conv_1d(ints(5), ints(2), outs=[ints(4)], dilations=2),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_explained(message):
    with pytest.raises(el.ArgumentError, match=message):
        FAULTS[message]()
