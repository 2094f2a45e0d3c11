"""PyTorch models with their real weights. Run alone, it prints the seconds to compile ResNet-18."""

import os
import subprocess
import sys
import tempfile
from time import perf_counter

import numpy as np

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
COMPILING = "ResNet-18"


def image():
    return (np.random.default_rng(0).standard_normal((1, 3, 224, 224), "float32"),)


def tokens():
    """Their numbers, and the attention mask."""
    return np.random.default_rng(0).integers(30_000, size=(1, 128)), np.ones((1, 128), "int64")


class Model:
    """A kernel that is loaded at its first call. `prepare(module, inputs)` gives what runs."""

    def __init__(self, name, prepare):
        self._name, self._prepare, self._run = name, prepare, None

    def __call__(self, *inputs):
        self._run = self._run or self._prepare(_load(self._name), inputs)
        return self._run(*inputs)


def kernels(prepare):
    """ResNet-18 and MiniLM."""
    return Model(None, prepare), Model(MINILM, prepare)


def _load(name):
    from examples.pretrained_models import RESNET_18, load

    return load(name or RESNET_18)


def in_pytorch(backend):
    """Eager mode for None, and otherwise `torch.compile` with its default settings."""

    def prepare(module, _):
        import torch

        model = torch.compile(module, backend=backend) if backend else module

        @torch.no_grad()
        def run(*inputs):
            output = model(*map(torch.as_tensor, inputs))
            return output if isinstance(output, torch.Tensor) else output[0]

        return run

    return prepare


def compile_time(backend):
    """Of the first call, in a new process with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(["EINLOOM_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"], folder)
        command = [sys.executable, "-m", __name__, backend]
        return {COMPILING: float(subprocess.check_output(command, env=os.environ | caches))}


if __name__ == "__main__":
    resnet, start = _load(None), perf_counter()
    in_pytorch(sys.argv[1])(resnet, ())(*image())
    print(perf_counter() - start)
