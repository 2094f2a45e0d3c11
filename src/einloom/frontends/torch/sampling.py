"""`grid_sample` of images, in terms of simpler operators.

PyTorch's own decomposition reads the first pixel in place of any that lies outside, and gives it no
weight. If that pixel isn't finite, it spoils them all.
"""

import math

import torch
from torch import Tensor
from torch._decomp.decompositions import _upsample_get_cubic_coefficients
from torch._prims_common import get_computation_dtype

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def grid_sample(image: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    pixels = image.to(get_computation_dtype(image.dtype))
    (batches, channels, height, width), grid = image.shape, grid.to(pixels.dtype)[:, None]
    leading = [torch.arange(batches).view(-1, 1, 1, 1), torch.arange(channels).view(-1, 1, 1)]

    def pixel(y: Tensor, x: Tensor) -> Tensor:
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        places = [torch.where(inside, each, 0).long() for each in (y, x)]
        return torch.where(inside, torch.ops.aten._unsafe_index(pixels, [*leading, *places]), 0)

    rows = _taps(grid[..., 1], height, mode, padding, corners)
    columns = _taps(grid[..., 0], width, mode, padding, corners)
    first, *others = (pixel(y, x) * (down * across) for y, down in rows for x, across in columns)
    return sum(others, first).to(image.dtype)


def _taps(
    coordinates: Tensor, size: int, mode: int, padding: int, corners: bool
) -> list[tuple[Tensor, Tensor | float]]:
    """The places that are read along one axis, each with its weight."""
    place = (coordinates + 1) * ((size - 1) / 2 if corners else size / 2) - (0 if corners else 0.5)
    if mode == _BICUBIC:
        weights = enumerate(_upsample_get_cubic_coefficients(place - place.floor()), -1)
        return [(_padded(place.floor() + n, size, padding, corners), w) for n, w in weights]
    place = _padded(place, size, padding, corners)
    if mode == _NEAREST:
        return [(place.round(), 1)]
    share = place - place.floor()
    return [(place.floor(), 1 - share), (place.floor() + 1, share)]


def _padded(place: Tensor, size: int, padding: int, corners: bool) -> Tensor:
    """Where a place beyond the edge is read from."""
    if padding == _ZEROS:
        return place
    if padding == _REFLECTION:
        edge, period = (0, 2 * (size - 1)) if corners else (-0.5, 2 * size)
        rest = (place - edge).abs().fmod(period)
        place = torch.minimum(rest, period - rest) + edge
    return place.nan_to_num(0, math.inf, -math.inf).clamp(0, size - 1)
