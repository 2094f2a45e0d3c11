"""An einsum whose sizes are left to each call, for a caller that can't have it traced again."""

from collections.abc import Hashable, Sequence
from typing import Any

from einloom import ir
from einloom.frontends.numpy.jitted import Jitted
from einloom.frontends.numpy.trace import History


def traced_for_any_size(einsum: Jitted, spec: str, operands: Sequence[Any]) -> ir.Module:
    """Each subscript is a size. The operands' own guide the plan, and one that is 1 stays so."""
    sizes: dict[Hashable, ir.Var] = {}
    history = History(standalone=True)
    terms = spec.partition("->")[0].replace(" ", "").split(",")
    for place, (term, operand) in enumerate(zip(terms, operands, strict=True)):
        before, _, after = term.partition("...")
        batch = range(len(operand.shape) - len(before) - len(after), 0, -1)
        labels = [*before, *[f"batch{number}" for number in batch], *after]
        history.free_shapes[f"a{place}"] = tuple(
            ir.as_index(1)
            if size == 1
            else sizes.setdefault(label, ir.Var(label, low=0, hint=max(size, 1)))
            for label, size in zip(labels, operand.shape, strict=True)
        )
    return ir.as_module(einsum._program(tuple(operands), {}, history).func)
