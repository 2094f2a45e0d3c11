"""Script functions from short texts, and running them every way that there is."""

import re
import textwrap

import numpy as np

import einloom as el
from einloom import tvm
from einloom.ir.verify import verify
from helpers.numpy_oracle import assert_same


def script(params, body, **options):
    """A function `main`, whose body starts on line 3. `f32[4, 5]` stands for a buffer's type."""
    types = {"f32": "float32", "f64": "float64", "i32": "int32", "i64": "int64"}
    for short, name in types.items():
        params = re.sub(rf"{short}\[(.*?)\]", rf'T.Buffer([\1], "{name}")', params)
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return el.parse(f"@T.prim_func\ndef main({params}):\n{lines}\n", "script", **options)


def assert_round_trips(module):
    text = module.script()
    again = el.parse(text, "script")
    for func in again.values():
        verify(func)
    tvm.ir.assert_structural_equal(again, module)
    assert again.script() == text
    return again


def runners(module):
    return [el.interpret(module), el.build(module, auto=False), el.build(module)]


def check(module, args, wanted, tolerance=0.0):
    """Each runner must leave the last arguments as `wanted`."""
    for run in runners(assert_round_trips(module)):
        copies = [arg.copy() if hasattr(arg, "copy") else arg for arg in args]
        run(*copies)
        assert_same(copies[-len(wanted) :], list(map(np.asanyarray, wanted)), tolerance)
