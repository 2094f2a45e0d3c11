"""One module for each contender, with a function for each kernel that it offers.

A module may also define `wrap(kernel)`, which compiles one; `adopt(argument)`, which converts an
input before the clock starts; and `export(result)`, which converts a result back for checking.
One with `decorate(function)` takes part where a kernel is a function that all get as it is.
"""

import importlib

OURS = "einloom"

# Each contender's module, and the distribution that gives its version.
DISTRIBUTIONS = {
    OURS: "einloom",
    "numpy": "numpy",
    "scipy": "scipy",
    "numba": "numba",
    "torch": "torch",
    "inductor": "torch",
    "onnxruntime": "onnxruntime",
    "litert": "ai-edge-litert",
    "jax": "jax",
    "mkl": "mkl",
    "graphblas": "python-graphblas",
    "jit": "einloom",
    "c": "einloom",
    "mlir": None,  # Debian's mlir-22-tools
    "gcc": None,
    "clang": None,  # Debian's clang-22
}


class Contender:
    def __init__(self, name):
        self.module = importlib.import_module(f"{__name__}.{name}")
        self.wrap, self.adopt, self.export = (
            getattr(self.module, hook, lambda same: same) for hook in ("wrap", "adopt", "export")
        )

    def offers(self, kernel):
        return hasattr(self.module, "decorate" if callable(kernel) else kernel)

    def bind(self, kernel, arguments):
        if callable(kernel):
            return self.module.decorate(kernel), arguments
        return self.wrap(getattr(self.module, kernel)), tuple(map(self.adopt, arguments))
