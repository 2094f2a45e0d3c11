"""Prints a float TFLite model as plain C loops, reads those back, and times four ways to run it.

    pip install '.[cblas]'
    EINLOOM_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 python examples/model_through_c.py model.tflite

The C compiler is $CC, or else clang or cc.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import median
from timeit import repeat

import numpy as np

import einloom as el


def by_c_compiler(text):
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "model.c"), Path(folder, "model.so")
        source.write_text(text)
        flags = ["-O3", "-march=native", "-fno-math-errno", "-shared", "-fPIC"]
        compiler = os.environ.get("CC") or shutil.which("clang") or "cc"
        subprocess.run([compiler, *flags, source, "-lm", "-o", library], check=True)
        function = ctypes.CDLL(str(library)).main_
    return lambda *arrays: function(*[array.ctypes for array in arrays])


def compare(path):
    module = el.load(path)
    model = el.build(module)
    shape = [size.value for size in module["main"].params[0].shape]
    x = np.random.default_rng(0).random(shape, np.float32)
    expected, text = model(x), model.source("c")

    loops = el.parse(text, "c")
    found = el.match(loops, "cblas")
    counts = Counter(match.pattern for match in found.matches)
    print("matched:", ", ".join(f"{count} {name}" for name, count in counts.most_common()))

    ways = {}
    for name, function in [
        ("the loops, by the C compiler", by_c_compiler(text)),
        ("the loops, matched to CBLAS", el.build(found.schedule)),
        ("the loops, scheduled", el.build(loops)),
    ]:
        function(x, y := np.zeros_like(expected))
        np.testing.assert_allclose(y, expected, rtol=1e-3, atol=1e-4)
        ways[name] = partial(function, x, y)
    ways["the model, scheduled"] = partial(model, x)

    times = {name: [] for name in ways}
    for _ in range(10):
        for name, run in ways.items():
            times[name] += repeat(run, number=1, repeat=10)
    medians = {name: median(each) for name, each in times.items()}
    for name, seconds in medians.items():
        print(f"{name:30}{seconds * 1e3:8.3f} ms{next(iter(medians.values())) / seconds:7.1f}x")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    try:
        compare(sys.argv[1])
    except (el.Error, OSError) as error:
        sys.exit(str(error))
