import torch

from benchmarks import gradients, torch_models, training
from benchmarks.contenders.torch import adopt, export

__all__ = ["adopt", "export"]

resnet_18, minilm = torch_models.kernels(torch_models.in_pytorch("inductor"))
training_step = training.kernel("inductor")
# There is no `sparse_gradient`, as Dynamo skips a function that holds a sparse tensor.
gradient = gradients.kernel(
    lambda name, places: gradients.by_autograd(gradients.in_pytorch(torch.compile)[name], places)
)
