"""Random numbers, which PyTorch draws so that they are eager mode's.

Most draws need only a shape. They can go ahead of a kernel, which then needn't end at them.
"""

from typing import Any

import torch
from torch import fx

aten = torch.ops.aten

# Of their first argument, these read only the shape, the type and the order in memory.
_LIKE = """
    bernoulli.p cauchy exponential geometric log_normal normal_functional rand_like randint_like
    randn_like random uniform
"""
_NAMES = frozenset(f"aten::{name}" for name in _LIKE.split())


def is_draw(node: fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def template_of(node: fx.Node) -> fx.Node | None:
    """The tensor that a draw takes after, and doesn't read."""
    if (schema := getattr(node.target, "_schema", None)) is None:
        return None
    is_like = not _NAMES.isdisjoint([schema.name, f"{schema.name}.{schema.overload_name}"])
    return node.all_input_nodes[0] if is_like else None


def dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """Eager mode draws the mask in the order of the elements in memory."""
    if train is False or not 0 < p < 1:
        return NotImplemented
    order = list((blank := torch.empty_like(x, dtype=torch.bool)).dim_order())
    drawn = aten.bernoulli.p(blank.permute(order), 1 - p)
    kept = drawn.permute([order.index(axis) for axis in range(x.ndim)])
    return x * kept * (1 / (1 - p)), kept
