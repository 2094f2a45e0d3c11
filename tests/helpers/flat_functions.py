"""Small functions of plain loops, for the tests of the run time and the driver."""

import os
import subprocess
import sys
from dataclasses import replace

from einloom import ir
from einloom.driver import compile_function
from helpers import ROOT


def tensor(name, *shape, dtype="float64", strides=None, **traits):
    strides = strides and tuple(map(ir.as_index, strides))
    shape = tuple(map(ir.as_index, shape))
    return ir.Tensor(name, ir.dtype(dtype), shape, strides=strides, **traits)


def loop(extent, body, kind="serial", grain=None):
    """`body` is a function from the loop's variable to its statements."""
    i = ir.Var("i")
    domain = ir.Range(ir.as_index(0), ir.as_index(extent))
    return ir.For(i, domain, tuple(body(i)), kind, grain=grain and ir.as_index(grain))


def fill(out, value, at=()):
    """A nest that sets each element of `out` to `value(*indices)`."""
    if len(at) == out.rank:
        return ir.Store(out[at], value(*at))
    return loop(out.shape[len(at)], lambda i: [fill(out, value, (*at, i))])


def function(params, results, *body, name="f", **fields):
    return ir.Func(name, tuple(params), tuple(results), body, **fields)


def compiled(params, results, *body, **fields):
    return compile_function(function(params, results, *body, **fields), auto=False)


def copy(source, result=None, **fields):
    result = result or replace(source, name="y", strides=None)
    return compiled([source], [result], fill(result, lambda *at: source[at]), **fields)


def scaling(factor, kind="serial", **fields):
    """y = factor * x, for any length."""
    n = ir.Var("n")
    x, y, scale = tensor("x", n), tensor("y", n), ir.const(factor, ir.FLOAT64)
    nest = loop(n, lambda i: [ir.Store(y[i], ir.prim("mul", x[i], scale))], kind, grain=1)
    return function([x], [y], nest, **fields)


def start_python(code, **environment):
    prelude = "import numpy as np, einloom as el; from helpers.flat_functions import *\n"
    path = os.pathsep.join([str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")])
    return subprocess.Popen(
        [sys.executable, "-c", prelude + code],
        env=os.environ | {"PYTHONPATH": path} | {k: str(v) for k, v in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process, timeout=120):
    try:
        output, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_python(code, timeout=120, **environment):
    """What a fresh process prints."""
    return output_of(start_python(code, **environment), timeout)
