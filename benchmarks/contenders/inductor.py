from benchmarks import torch_models

resnet_18, minilm = torch_models.kernels(torch_models.in_pytorch("inductor"))


def export(x):
    return x.numpy()
