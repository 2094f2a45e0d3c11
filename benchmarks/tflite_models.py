"""TFLite files as functions of their one input, whoever runs them."""

import os
import tempfile
from functools import cache

import numpy as np

from benchmarks import c_loops


def with_input(path):
    import einloom as el

    (source,) = el.load(path)["main"].arguments
    shape, rng = [size.value for size in source.shape], np.random.default_rng(0)
    x = rng.random(shape) if source.dtype.is_inexact else rng.integers(0, 256, shape)
    return str(path), x.astype(source.dtype.name)


def kernel(load):
    """`load(path)` gives the model as a function. It is asked only when that first runs."""
    loaded = cache(load)
    return lambda path, x: loaded(path)(x)


def by_einloom(path):
    import einloom as el

    return el.build(el.load(path))


def by_litert(kernels, path):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    threads, resolver = len(os.sched_getaffinity(0)), OpResolverType[kernels]
    model = Interpreter(path, num_threads=threads, experimental_op_resolver_type=resolver)
    model.allocate_tensors()
    source, result = model.get_input_details()[0]["index"], model.get_output_details()[0]["index"]

    def run(x):
        model.set_tensor(source, x)
        model.invoke()
        return model.get_tensor(result)

    return run


def as_plain_loops(compiler, path):
    import einloom as el

    module = el.load(path)
    (result,) = module["main"].results
    with tempfile.NamedTemporaryFile("w", suffix=".c") as source:
        print(el.build(module).source("c"), file=source, flush=True)
        function = c_loops.by_command(compiler, "main_", source.name)

    def run(x):
        function(x, y := np.empty([size.value for size in result.shape], result.dtype.name))
        return y

    return run
