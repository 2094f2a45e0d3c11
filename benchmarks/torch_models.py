"""PyTorch models with their real weights. Run alone, it prints the seconds to compile ResNet-18."""

import os
import subprocess
import sys
import tempfile
from functools import lru_cache, partial
from time import perf_counter

import numpy as np

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
COMPILING = "ResNet-18"
LANGUAGE_MODELS = {
    "DistilGPT-2": "distilbert/distilgpt2",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
_PROMPT, _NEW_TOKENS, _BEST = "A tensor compiler turns array programs into", 16, 10


def image():
    return (np.random.default_rng(0).standard_normal((1, 3, 224, 224), "float32"),)


def tokens():
    """Their numbers, and the attention mask."""
    return np.random.default_rng(0).integers(30_000, size=(1, 128)), np.ones((1, 128), "int64")


class Model:
    """A kernel that is loaded at its first call. `prepare(module, inputs)` gives what runs."""

    def __init__(self, load, prepare):
        self._load, self._prepare, self._run = load, prepare, None

    def __call__(self, *inputs):
        self._run = self._run or self._prepare(self._load(), inputs)
        return self._run(*inputs)


def kernels(prepare):
    """ResNet-18 and MiniLM."""
    return Model(load, prepare), Model(partial(load, MINILM), prepare)


def load(name=None):
    from examples import pretrained_models

    return pretrained_models.load(name or pretrained_models.RESNET_18)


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


def generation(backend):
    """Of a model by name, as `from_pretrained` loads it. It gives the text up to one new token.

    Rounding may pick other tokens later on, so only their number is the same for all.
    """

    @lru_cache(1)
    def prepared(name):
        import torch
        from transformers import AutoTokenizer

        model = load(name)
        if backend:
            torch.compiler.reset()
            model.compile(backend=backend)
        return model, AutoTokenizer.from_pretrained(name)(_PROMPT, return_tensors="pt")

    def generate(name):
        model, prompt = prepared(name)
        settings = dict.fromkeys(["min_new_tokens", "max_new_tokens"], _NEW_TOKENS)
        settings |= {"do_sample": False, "pad_token_id": 0}
        return model.generate(**prompt, **settings)[0, : prompt.input_ids.shape[1] + 1]

    return generate


def selection(backend):
    """The greatest in each row of a matrix, or of a product."""

    @lru_cache(1)
    def prepared():
        import torch

        def best(x, keys=None):
            return (x if keys is None else x @ keys.T).topk(_BEST).values

        return torch.compile(best, backend=backend, dynamic=False) if backend else best

    def select(*operands):
        import torch

        return prepared()(*map(torch.as_tensor, operands))

    return select


def compile_time(backend):
    """Of the first call, in a new process with an empty cache."""
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(["EINLOOM_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"], folder)
        command = [sys.executable, "-m", __name__, backend]
        return {COMPILING: float(subprocess.check_output(command, env=os.environ | caches))}


if __name__ == "__main__":
    resnet, start = load(), perf_counter()
    in_pytorch(sys.argv[1])(resnet, ())(*image())
    print(perf_counter() - start)
