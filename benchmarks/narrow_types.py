"""Products and a model in bfloat16 and in int8, through PyTorch."""

from functools import lru_cache

from benchmarks import torch_models

DISTILBERT = "distilbert/distilbert-base-uncased"


def product(backend):
    """Of a square matrix by a layer's weights. Their small whole numbers keep the sums exact."""

    @lru_cache(1)
    def prepared(dtype, size):
        import torch

        class Layer(torch.nn.Module):
            def forward(self, x):
                return (torch._int_mm if dtype == "int8" else torch.mm)(x, self.weight.T)

        generator, layer = torch.Generator().manual_seed(0), Layer()
        drawn = torch.randint(-1, 2, (2, size, size), generator=generator)
        x, weight = (each.to(getattr(torch, dtype)) for each in drawn)
        layer.register_buffer("weight", weight)
        return torch.compile(layer, backend=backend, dynamic=False) if backend else layer, x

    def multiply(dtype, size):
        layer, x = prepared(dtype, size)
        return layer(x)

    return multiply


def encoder():
    return torch_models.load(DISTILBERT).distilbert


def quantized(model):
    from torch.ao.quantization import quantize_dynamic

    return quantize_dynamic(model)


def distilbert(backend):
    """In bfloat16, and in dynamic int8."""
    prepare = torch_models.in_pytorch(backend)
    loaders = (lambda: encoder().bfloat16(), lambda: quantized(encoder()))
    return [torch_models.Model(load, prepare) for load in loaders]
