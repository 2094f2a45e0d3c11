"""The kernels of loops.c as functions from inputs to a result, whoever compiles them."""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.avx2 import compilers_cpu

SOURCE = Path(__file__).with_name("loops.c")
STEPS = 40

# From a kernel's inputs to its arguments in C.
_ARGUMENTS = {
    "distances": lambda x: (*x.shape, x, np.zeros((len(x), len(x)))),
    "solve": lambda lower, x: (*x.shape, lower, x.copy()),
    "diffuse": lambda u: (STEPS, len(u), np.empty_like(u), u.copy()),
    "attract": lambda at: (at.shape[1], at, np.zeros_like(at)),
}


class Kernel:
    def __init__(self, name, compiled):
        self.name, self.compiled = name, compiled

    def __call__(self, *inputs):
        arguments = _ARGUMENTS[self.name](*inputs)
        self.compiled(self.name)(*arguments)
        return arguments[-1]


def kernels(compiled):
    """`compiled(name)` gives a function of loops.c. It is asked only when that first runs."""
    return [Kernel(name, cache(compiled)) for name in _ARGUMENTS]


def by_einloom(name):
    import einloom as el

    return el.build(el.load(SOURCE)[name])


def by_command(compiler, name, source=SOURCE, flags=()):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "loops.so")
        flags = ["-O3", f"-march={compilers_cpu()}", "-fno-math-errno", *flags, "-shared", "-fPIC"]
        subprocess.run([compiler, *flags, source, "-lm", "-o", library], check=True)
        return with_arrays(ctypes.CDLL(str(library))[name])


def with_arrays(function):
    return lambda *arguments: function(*[getattr(each, "ctypes", each) for each in arguments])
