"""Run as a new process, it prints how long one contender keeps its user waiting, as JSON."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from time import perf_counter

from benchmarks.contenders import Contender


def measure(name):
    """Seconds for each stage, starting from an empty cache."""

    def run(*flags):
        caches = dict.fromkeys(["EINLOOM_CACHE_DIR", "NUMBA_CACHE_DIR"], folder)
        command = [sys.executable, "-m", __name__, name, *flags]
        return json.loads(subprocess.check_output(command, env=os.environ | caches))

    with tempfile.TemporaryDirectory() as folder:
        return run("--further") | {"first kernel, cached": run()["first kernel"]}


def _stages(name, further):
    start = perf_counter()
    np = importlib.import_module("numpy")
    importlib.import_module(name)
    contender = Contender(name)

    def first_call(kernel, *arguments):
        function, arguments = contender.bind(kernel, arguments)
        before = perf_counter()
        function(*arguments)
        return perf_counter() - before

    row, matrix = np.ones(512, "float32"), np.ones((512, 512), "float32")
    first_call("add", matrix.ravel(), matrix.ravel().copy())
    yield "first kernel", perf_counter() - start

    if further:
        from benchmarks import inputs

        yield "further gelu", first_call("gelu", matrix, row, row.copy())
        yield "further matmul", first_call("matmul_relu", matrix, matrix.copy())
        operands = inputs.with_factors(lambda: inputs.uniform(2000))
        yield "further sddmm", first_call("sddmm", *operands)


if __name__ == "__main__":
    print(json.dumps(dict(_stages(sys.argv[1], "--further" in sys.argv))))
