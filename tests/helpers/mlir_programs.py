"""Running MLIR text both ways, compiled and interpreted."""

import copy
import subprocess
from functools import partial

import numpy as np

import einloom as el
from helpers import numpy_oracle
from helpers.mlir_tools import OPT
from helpers.numpy_oracle import dense

ints = partial(numpy_oracle.ints, dtype="float32")
sparse_ints = partial(numpy_oracle.sparse_ints, dtype="float32")

ENCODINGS = """
#CSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : dense, j : compressed) }>
#CSC = #sparse_tensor.encoding<{ map = (i, j) -> (j : dense, i : compressed) }>
#DCSR = #sparse_tensor.encoding<{ map = (i, j) -> (i : compressed, j : compressed) }>
#COO = #sparse_tensor.encoding<{ map = (i, j) -> (i : compressed(nonunique), j : singleton) }>
#SV = #sparse_tensor.encoding<{ map = (i) -> (i : compressed) }>
#id1 = affine_map<(i) -> (i)>
#id2 = affine_map<(i, j) -> (i, j)>
"""


def parse(text, **options):
    return el.parse(ENCODINGS + text, "mlir", **options)


def generic_form(text):
    command = [OPT, "--mlir-print-op-generic"]
    done = subprocess.run(command, input=ENCODINGS + text, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def check(text, args, expected, *, after=None, generic=True):
    """`expected` lists the results, and `after` what the arguments hold once the call is over.

    Where `mlir-opt` is installed, it also vouches for the text and respells it in generic syntax.
    """
    module = parse(text)
    functions = [el.build(module), el.interpret(module)]
    if OPT and generic:
        functions.append(el.interpret(el.parse(generic_form(text), "mlir")))
    for function in functions:
        given = copy.deepcopy(args)
        results = function(*given)
        results = [results] if len(expected) == 1 else results or []
        for actual, wanted in zip([*results, *given], [*expected, *(after or args)], strict=True):
            assert np.shape(actual) == np.shape(wanted)
            np.testing.assert_array_equal(dense(actual), dense(wanted))
    return next(iter(module.values()))


def printed(text, capsys, *args):
    """What the program prints, which must be the same compiled and interpreted."""
    module = parse(text)
    el.interpret(module)(*args)
    interpreted = capsys.readouterr().out
    el.build(module)(*args)
    compiled = capsys.readouterr().out
    assert "base@" in compiled or compiled == interpreted
    return compiled
