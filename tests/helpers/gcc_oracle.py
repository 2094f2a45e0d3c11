"""C compiled by gcc, and called with the same arguments as einloom's functions."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import einloom as el
from einloom import ir


def compile_c(text, *flags):
    with tempfile.TemporaryDirectory() as folder:
        objects, library = Path(folder, "code.o"), Path(folder, "code.so")
        compile_only = ["gcc", "-c", "-fPIC", "-ffp-contract=off", *flags, "-xc", "-"]
        subprocess.run([*compile_only, "-o", objects], input=text, text=True, check=True)
        subprocess.run(["gcc", "-shared", objects, "-lm", "-o", library], check=True)
        return ctypes.CDLL(str(library))


def compile_printed(source):
    """`exe.source("c")`, held to the standard."""
    strictly = ["-std=c99", "-pedantic", "-Werror", "-Wparentheses", "-O1"]
    return compile_c(el.build(source, auto=False).source("c"), *strictly)


def call_c(function, *args):
    """Each argument is a NumPy array or scalar, None, or a ctypes object."""

    def passed(arg):
        if isinstance(arg, np.ndarray):
            return ctypes.c_void_p(arg.ctypes.data)
        if isinstance(arg, np.generic):
            return np.ctypeslib.as_ctypes_type(arg.dtype)(arg.item())
        return arg

    return function(*map(passed, args))


def copies(args):
    return [arg.copy() if isinstance(arg, np.ndarray) else arg for arg in args]


def typed(func, args):
    """With each Python number as the type that the C function declares for it."""
    pairs = zip(func.fallback.func.arguments, args, strict=True)
    return [a if isinstance(p, ir.Tensor) else p.dtype.numpy.type(a) for p, a in pairs]


def assert_alike(got, want, tolerance=0.0):
    for mine, theirs in zip(got, want, strict=True):
        if tolerance:
            np.testing.assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(mine, theirs)
