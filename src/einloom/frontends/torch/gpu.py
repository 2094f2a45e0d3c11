"""A graph's kernels on a GPU. They read the weights where they lie, so nothing is packed."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from einloom import ir
from einloom.driver.callables import launcher_of
from einloom.frontends.torch.nodes import example, tensors_of
from einloom.storage.torch_arrays import as_numpy


def gpu_of(tensor: torch.Tensor) -> int | None:
    return tensor.device.index if tensor.is_cuda else None


def graph_gpu(module: fx.GraphModule) -> int | None:
    """That of the first tensor which is on one."""
    tensors = (x for node in module.graph.nodes for x in tensors_of(example(node)))
    return next((number for number in map(gpu_of, tensors) if number is not None), None)


def is_elsewhere(node: fx.Node, gpu: int | None) -> bool:
    """Whether it makes or reads a tensor on another device, other than a number of the host's."""
    read = [x for each in node.all_input_nodes for x in tensors_of(example(each))]
    read = [x for x in read if x.ndim or gpu_of(x) is not None]
    return any(gpu_of(x) != gpu for x in (*tensors_of(example(node)), *read))


def gpu_kernel(func: ir.Func, number: int) -> Callable[..., list[torch.Tensor]]:
    """What a graph can call."""
    from einloom.backends.cuda.runtime import driver
    from einloom.backends.cuda.runtime.function import CudaFunction
    from einloom.backends.cuda.runtime.libraries import Torch, borrowed
    from einloom.backends.cuda.target import for_capability

    function = launcher_of(func, for_capability(driver.devices()[number].capability))
    assert isinstance(function, CudaFunction)

    def taken(param: ir.Tensor | ir.Var, arg: Any) -> Any:
        if not isinstance(arg, torch.Tensor):
            return arg
        return as_numpy(arg.detach()) if gpu_of(arg) is None else borrowed(arg.detach(), param.name)

    def einloom_kernel(args: list[Any], weights: list[torch.Tensor]) -> list[torch.Tensor]:
        given = list(map(taken, func.params, (*args, *weights)))
        return function.in_library(Torch(number), given)

    return einloom_kernel
