"""Losses and their slopes, where PyTorch's own decompositions differ from eager mode."""

import re
from inspect import isfunction
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import Reduction, apply_loss_reduction, pw_cast_for_opmath
from torch.overrides import TorchFunctionMode, redispatch_function


class EagerMargins(TorchFunctionMode):  # type: ignore[misc]
    """Tracing would write these out before a backend sees them."""

    names = re.compile(r"multi(label)?_margin_loss")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if not self.names.fullmatch(name):
            return func(*args, **kwargs)
        if isfunction(func):  # which reads the options, and calls a kernel of the same name
            with self:
                return redispatch_function(func, types, args, kwargs)
        func(*args, **kwargs)  # it checks the arguments, and is then dead code
        return (_multilabel_margin if "label" in name else _multi_margin)(*args, **kwargs)


def _multi_margin(
    x: Tensor, target: Tensor, p: int = 1, margin: float = 1, weight: Any = None, reduction: int = 1
) -> Tensor:
    """Eager mode passes over a NaN."""
    rows, x, target = target.shape, torch.atleast_2d(x), target.reshape(-1, 1)
    gap = margin - x.gather(1, target) + x
    terms = gap.where((gap > 0) & (torch.arange(x.shape[1]) != target), 0) ** p
    weighted = terms if weight is None else terms * weight[target]
    return apply_loss_reduction(weighted.mean(1).reshape(rows), reduction)


def _multilabel_margin(x: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    """The decomposition takes each place after the last label for one more label, of 0."""
    rows, (x, target) = x.shape[:-1], torch.atleast_2d(x, target)
    listed = (target < 0).cumsum(1) == 0
    is_label = ((target[..., None] == torch.arange(x.shape[1])) & listed[..., None]).any(1)
    gap = 1 - x.gather(1, target.where(listed, 0))[..., None] + x[:, None]
    terms = gap.where((gap > 0) & listed[..., None] & ~is_label[:, None], 0)
    return apply_loss_reduction(terms.sum((1, 2)).reshape(rows) / x.shape[1], reduction)


def _per_element(gradient: Tensor, x: Tensor, reduction: int) -> Tensor:
    return gradient / x.numel() if reduction == Reduction.MEAN.value else gradient


def _soft_margin_slope(gradient: Tensor, x: Tensor, y: Tensor, reduction: int) -> Tensor:
    """The decomposition takes 1 from a sigmoid, which cancels."""
    return -y * _per_element(gradient, x, reduction) * torch.sigmoid(-y * x)


def _smooth_l1_slope(gradient: Tensor, x: Tensor, y: Tensor, reduction: int, beta: float) -> Tensor:
    """The decomposition hides a NaN."""
    gap = x - y
    return _per_element(gradient, x, reduction) * gap.sign().where(gap.abs() >= beta, gap / beta)


SLOPES = {
    torch.ops.aten.soft_margin_loss_backward.default: pw_cast_for_opmath(_soft_margin_slope),
    torch.ops.aten.smooth_l1_loss_backward.default: pw_cast_for_opmath(_smooth_l1_slope),
}
