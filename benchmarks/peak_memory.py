"""Run as a new process, it prints by how many bytes a model's calls raise the peak resident size.

A small model goes first by the same route, so that the compilers' own code isn't counted. What they
allocate for the real model is. Eager mode's figure includes one more copy of the weights.
"""

import ctypes
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarks import torch_models

# Each model's name and its inputs' shapes.
MODELS = {
    "MiniLM": (
        torch_models.MINILM,
        [(batch, length) for batch in (1, 4, 8) for length in (128, 3, 17, 40, 99)],
    ),
    "ResNet-18": (
        None,
        [(batch, 3, side, side + 32) for batch in (2, 3, 4) for side in (224, 64, 100, 160)],
    ),
}


def rise(work):
    """The bytes by which it raises the resident size at most, on Linux."""

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    work()
    return peak() - before


@cache
def measure(name):
    return {
        label: int(subprocess.check_output([sys.executable, "-m", __name__, name, label]))
        for label in MODELS
    }


def _main(contender, label):
    import torch

    backend, (name, shapes) = None if contender == "torch" else contender, MODELS[label]
    prepare, model = torch_models.in_pytorch(backend), torch_models.load(name)
    small = prepare(torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.GELU()), ())
    for rows in (512, 600):
        small(torch.ones(rows, 512))
    torch.compiler.reset()
    for weight in model.parameters():
        weight.detach().sum()  # brings in any that are mapped from a file
    weights = sum(weight.nbytes for weight in model.parameters())
    run = prepare(model, ())

    def serve():
        for shape in shapes:
            run(torch.randint(1000, shape) if name else torch.randn(shape))

    return rise(serve) + (0 if backend else weights)


if __name__ == "__main__":
    print(_main(*sys.argv[1:]))
