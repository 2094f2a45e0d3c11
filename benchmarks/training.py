"""A training step in PyTorch: the loss, its backward pass, and PyTorch's own fused AdamW."""

from functools import cache


def _cnn(torch, nn):
    def stage(channels, features, stride=1):
        convolution = nn.Conv2d(channels, features, 3, stride, 1, bias=False)
        return convolution, nn.BatchNorm2d(features), nn.ReLU()

    body = *stage(3, 32), *stage(32, 64, 2), *stage(64, 64), nn.MaxPool2d(2), *stage(64, 128)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)
    return nn.Sequential(*body, *head), torch.randn(16, 3, 32, 32)


def _mlp(torch, nn):
    layers = nn.Linear(784, 512), nn.GELU(), nn.Linear(512, 256), nn.GELU(), nn.Linear(256, 10)
    return nn.Sequential(*layers), torch.randn(256, 784)


def _transformer(torch, nn):
    block = nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True)
    head = nn.Flatten(), nn.Linear(128 * 128, 10)
    return nn.Sequential(block, *head), torch.randn(8, 128, 128)


MODELS = {"cnn": _cnn, "mlp": _mlp, "transformer": _transformer}


def kernel(backend):
    """Eager mode for None. It takes a model's name, and gives the loss and the gradients."""

    @cache
    def prepared(name):
        import torch

        torch.manual_seed(0)
        model, x = MODELS[name](torch, torch.nn)
        labels = torch.randint(10, (len(x),))
        # No rate, as a model that had learned its one batch would have subnormal gradients.
        optimiser = torch.optim.AdamW(model.parameters(), lr=0, fused=True)

        def loss(x):
            return torch.nn.functional.cross_entropy(model(x), labels)

        forward = torch.compile(loss, backend=backend, dynamic=False) if backend else loss

        def step():
            optimiser.zero_grad()
            (value := forward(x)).backward()
            optimiser.step()
            return value, *(weight.grad for weight in model.parameters())

        return step

    return lambda name: prepared(name)()
