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
    """Each linear layer gets int8 weights, and rounds each token's features to int8 as it runs."""
    import torch

    def rounded(x):
        scale = x.abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
        return (x / scale).round().to(torch.int8), scale

    class Linear(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()
            weight, scale = rounded(layer.weight.detach())
            self.weight, self.scale = torch.nn.Buffer(weight), torch.nn.Buffer(scale.T)
            self.bias = layer.bias

        def forward(self, x):
            rows, scale = rounded(x.flatten(0, -2))
            sums = torch._int_mm(rows, self.weight.T)
            return (sums * scale * self.scale + self.bias).unflatten(0, x.shape[:-1])

    for name, layer in list(model.named_modules()):
        if isinstance(layer, torch.nn.Linear):
            model.set_submodule(name, Linear(layer))
    return model


def distilbert(backend):
    """In bfloat16, and in dynamic int8."""
    prepare = torch_models.in_pytorch(backend)
    loaders = (lambda: encoder().bfloat16(), lambda: quantized(encoder()))
    return [torch_models.Model(load, prepare) for load in loaders]
