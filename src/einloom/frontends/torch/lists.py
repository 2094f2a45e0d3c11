"""The `_foreach` operators of optimisers, as one plain operator for each tensor in their lists."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

aten = torch.ops.aten


def _scaled(function: Callable[..., Any], x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    return function(x, a, b, value=value)


def _norm(x: Any, ord: Any = 2, dtype: Any = None) -> Any:
    return torch.linalg.vector_norm(x, ord, dtype=dtype)


_SAME_NAME = """
    abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp
    log log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan
    tanh trunc
"""
_PLAIN: dict[str, Callable[..., object]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    "addcdiv": partial(_scaled, torch.addcdiv),
    "addcmul": partial(_scaled, torch.addcmul),
    "copy": aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": _norm,
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Any]:
    count = next(len(each) for each in args if isinstance(each, list | tuple))
    columns = [each if isinstance(each, list | tuple) else [each] * count for each in args]
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]


def unrolled() -> dict[torch._ops.OpOverload, Callable[..., Any]]:
    """Those that take their scales as a tensor are left out."""
    packets = {name: getattr(aten, f"_foreach_{name}") for name in _PLAIN}
    return {
        getattr(packet, overload): partial(_for_each, _PLAIN[name])
        for name, packet in packets.items()
        for overload in packet.overloads()
        if not overload.endswith("out") and not (name.startswith("addc") and overload == "Tensor")
    }
