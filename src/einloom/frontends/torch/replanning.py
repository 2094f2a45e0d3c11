"""Plans a graph again when a call's sizes are far from any that it was planned for.

Dynamo compiles once for all sizes, and shows us only those of one call.
"""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from einloom import ir
from einloom.analysis import estimate
from einloom.ir import scopes
from einloom.ir.stack import roomy

Kernel = Callable[[list[Any], list[torch.Tensor]], list[torch.Tensor]]
Sizes = Mapping[ir.Var, int]

_FAR = 8  # as a factor
_SLIGHT = 1 << 18  # points, which any plan gets through in about the time of a call


def for_any_size(func: ir.Func, compile: Callable[[ir.Func], Kernel]) -> Kernel:
    """A kernel takes the function's arguments and its weights."""
    places: dict[ir.Var, tuple[int, int | None]] = {}
    for place, param in enumerate(func.arguments):
        shown = enumerate(param.shape) if isinstance(param, ir.Tensor) else [(None, param)]
        places |= {n: (place, axis) for axis, n in shown if isinstance(n, ir.Var) and n.hint}
    if not places:
        return compile(func)
    plans: list[tuple[Sizes, Kernel]] = [({var: var.hint or 1 for var in places}, compile(func))]
    chosen: dict[tuple[int, ...], Kernel] = {}

    def kernel_for(sizes: Sizes) -> Kernel:
        works = _works(func, sizes)
        shares = [(_misplanned(works, hints, sizes), kernel) for hints, kernel in plans]
        share, kernel = min(shares, key=lambda pair: pair[0])
        if share > 1 / 2 and sum(points for _, points in works) > _SLIGHT:
            plans.append((sizes, kernel := compile(_with_hints(func, sizes))))
        return kernel

    def einloom_kernel(args: list[Any], weights: list[torch.Tensor]) -> list[torch.Tensor]:
        sizes = [args[at] if axis is None else args[at].shape[axis] for at, axis in places.values()]
        if (key := tuple(map(int.bit_length, sizes))) not in chosen:
            chosen[key] = kernel_for({v: max(n, 1) for v, n in zip(places, sizes, strict=True)})
        return chosen[key](args, weights)

    return einloom_kernel


def _works(func: ir.Func, sizes: Sizes) -> list[tuple[frozenset[ir.Var], float]]:
    """For each op, the sizes that its loops depend on, and its points."""
    body = func.body
    regions = [body] if isinstance(body, ir.Region) else map(scopes.region_of, ir.statements(body))
    extents = [[axis.extent for axis in op.axes] for each in regions if each for op in each.ops]
    actual = ir.substituter({var: ir.as_index(size) for var, size in sizes.items()})
    return [(ir.variables_in(*x), math.prod(estimate(actual(n)) for n in x)) for x in extents]


def _misplanned(works: list[tuple[frozenset[ir.Var], float]], hints: Sizes, sizes: Sizes) -> float:
    """The share of the work that depends on a size which is far from its hint."""
    far = {var for var, n in sizes.items() if max(n, hints[var]) >= _FAR * min(n, hints[var])}
    return sum(points for used, points in works if used & far) / (sum(n for _, n in works) or 1)


@roomy
def _with_hints(func: ir.Func, sizes: Sizes) -> ir.Func:
    copies: dict[int, object] = {id(blank): blank for blank in func.constants}
    return copy.deepcopy(func, copies | {id(v): replace(v, hint=n) for v, n in sizes.items()})
