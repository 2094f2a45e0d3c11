"""`interpolate`, as eager mode computes it.

PyTorch's own tracing writes it out before a backend sees it, and differently: it picks other
pixels where a size stays or doubles, and blends by a difference, which can overflow.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import get_computation_dtype, suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true as known
from torch.overrides import TorchFunctionMode, redispatch_function

_WRAPPERS = re.compile(r"interpolate|upsample(_nearest|_bilinear)?")
_KERNELS = re.compile(r"_?upsample_(nearest_exact|nearest|(?:bi|tri)?linear|bicubic)\dd(\.vec)?")
# Up to this height plus width, or from this many channels if they come last, eager mode takes a
# kernel that ignores the factor where a size stays or doubles.
_SMALL_IMAGE, _MANY_CHANNELS = 128, 4


class EagerResizing(TorchFunctionMode):  # type: ignore[misc]
    names = re.compile(f"{_WRAPPERS.pattern}|{_KERNELS.pattern}")

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if _WRAPPERS.fullmatch(name):
            with self:
                return redispatch_function(func, types, args, kwargs)
        if (match := _KERNELS.fullmatch(name)) is None or kwargs:
            return func(*args, **kwargs)
        (x, sizes, corners, factors), mode = _parsed(*args), match[1]
        if not mode.startswith("nearest") and not x.is_floating_point():
            # Eager mode blends bytes in fixed point. Below autograd, the operator stays whole.
            with torch._C._AutoDispatchBelowAutograd():
                whole = getattr(torch.ops.aten, name.removesuffix(".vec")).default
                return whole(x, sizes, corners, *factors)
        if mode == "bicubic":
            return func(*args)
        layout = suggest_memory_format(x)
        if mode.startswith("nearest"):
            return _nearest(x, sizes, factors, mode == "nearest_exact").contiguous(
                memory_format=layout
            )
        return _linear(x, sizes, factors, corners).contiguous(memory_format=layout)


def _parsed(x: Tensor, sizes: Any, *rest: Any) -> tuple[Tensor, list[int], bool, list[Any]]:
    """Either overload: the factors come as one list in place of the sizes, or each beside them."""
    corners, factors = (rest[0], rest[1:]) if rest and isinstance(rest[0], bool) else (False, rest)
    if factors and isinstance(factors[0], Sequence):
        sizes, factors = upsample_compute_output_size(x.shape, sizes, factors[0]), (*factors[0],)
    return x, list(sizes), corners, [*factors, *[None] * (len(sizes) - len(factors))]


def _step(old: int, new: int, factor: float | None) -> float:
    return 1 / factor if factor is not None and factor > 0 else old / new


def _nearest(x: Tensor, sizes: list[int], factors: list[Any], exact: bool) -> Tensor:
    def is_direct() -> bool:
        layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
        if x.ndim > 3 and x.is_contiguous(memory_format=layout) and x.shape[1] >= _MANY_CHANNELS:
            return True
        return x.ndim == 4 and sum(sizes) <= _SMALL_IMAGE

    key: list[Tensor | None] = [None, None]
    wide = torch.float64 if x.dtype is torch.float64 and not is_direct() else torch.float32
    for axis, (old, new, factor) in enumerate(zip(x.shape[2:], sizes, factors, strict=True)):
        if not exact and factor not in (None, 1, 2) and new in (old, 2 * old) and is_direct():
            factor = None
        places = (torch.arange(new, dtype=wide) + 0.5 * exact) * _step(old, new, factor)
        places = places.float().long().clamp(max=old - 1)
        key.append(places.view(-1, *[1] * (len(sizes) - 1 - axis)))
    result: Tensor = torch.ops.aten._unsafe_index(x, key)
    return result


def _linear(x: Tensor, sizes: list[int], factors: list[Any], corners: bool) -> Tensor:
    y = x.to(get_computation_dtype(x.dtype))
    for axis in reversed(range(2, x.ndim)):
        old, new = x.shape[axis], sizes[axis - 2]
        places = torch.arange(new, dtype=y.dtype)
        is_same = known(new == old) if factors[axis - 2] is None else bool(new == old)
        if corners:
            places = places * ((old - 1) / (new - 1) if new > 1 else 0)
        elif not is_same:
            places = ((places + 0.5) * _step(old, new, factors[axis - 2]) - 0.5).clamp(min=0)
        before = places.long().clamp(max=old - 1)
        after = before if is_same else (before + 1).clamp(max=old - 1)
        share = (places - before).clamp(0, 1).view(-1, *[1] * (x.ndim - 1 - axis))
        y = y.index_select(axis, before) * (1 - share) + y.index_select(axis, after) * share
    return y.to(x.dtype)
