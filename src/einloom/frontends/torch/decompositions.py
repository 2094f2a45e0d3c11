"""The operators that PyTorch writes out for us in terms of simpler ones."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from einloom.frontends.torch import draws, lists, ops  # noqa: F401  (`ops` fills the table)
from einloom.frontends.torch.losses import SLOPES
from einloom.frontends.torch.sampling import grid_sample
from einloom.frontends.torch.table import row_for

# Beyond those that lead to core ATen.
_MORE = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional
    as_strided_copy batch_norm_backward diag dist linalg_vector_norm narrow_copy
    permute_copy tril_indices triu_indices unbind_copy view_copy
"""
# These would give other results than eager mode does. `resizing` has seen to the usual resizes.
_UNFAITHFUL = re.compile(r"_?upsample_\w+")


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """An operator with a row stays whole, which is quicker to trace.

    So does a random one, whose parts would draw other numbers than it does in eager mode.
    """
    core = _core_aten_decompositions_post_autograd()
    more = get_decompositions([getattr(torch.ops.aten, name) for name in _MORE.split()])
    more[torch.ops.aten.grid_sampler_2d.default] = grid_sample
    return {torch.ops.aten.native_dropout.default: draws.dropout} | {
        operator: decomposition
        for operator, decomposition in {**core, **more, **SLOPES, **lists.unrolled()}.items()
        if not row_for(operator) and torch.Tag.nondeterministic_seeded not in operator.tags
        if not _UNFAITHFUL.fullmatch(operator.__name__.partition(".")[0])
    }
