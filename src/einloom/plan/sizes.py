"""Estimates of how many points an op visits, and of how many entries a tensor holds."""

import math
from collections.abc import Iterable
from dataclasses import replace

from einloom import ir
from einloom.analysis import estimate
from einloom.plan.conditions import parts

# The share of a level that is taken to be stored when nothing is known about it.
_UNKNOWN_DENSITY = 0.05


def length(extent: ir.Expr) -> float:
    return max(float(estimate(extent)), 1.0)


def volume(shape: Iterable[ir.Expr]) -> float:
    return math.prod(map(length, shape))


def nodes(tensor: ir.Tensor, depth: int) -> float:
    """How many distinct paths of this length a sparse tensor has."""
    assert tensor.format is not None
    count, known = 1.0, tensor.level_sizes
    for number, level in enumerate(tensor.format.tree[:depth]):
        count *= length(tensor.level_extents[number])
        if not level.is_full:
            count = max(min(count, known[number] if known else count * _UNKNOWN_DENSITY), 1.0)
    return count


def entries(tensor: ir.Tensor) -> float:
    if tensor.format is None:
        return volume(tensor.shape)
    return nodes(tensor, len(tensor.format.tree))


def density(condition: ir.Expr) -> float:
    """The share of all points at which `condition` holds, if entries are spread evenly."""
    if isinstance(condition, ir.Stored):
        tensor, depth = condition.tensor, len(condition.path)
        return nodes(tensor, depth) / volume(tensor.level_extents[:depth])
    if cases := parts(condition, "or"):
        return min(sum(map(density, cases)), 1.0)
    if not parts(condition, "and"):
        return 1.0
    # Patterns on the same axes tend to be related: split the difference between independent
    # and nested.
    groups: dict[frozenset[ir.Var], list[float]] = {}
    for part in ir.conjuncts(condition):
        groups.setdefault(part.variables, []).append(density(part))
    return math.prod(
        math.sqrt(math.prod(group)) * math.sqrt(min(group)) for group in groups.values()
    )


def points(axes: Iterable[ir.Axis], where: ir.Expr) -> float:
    return max(volume(axis.extent for axis in axes) * density(where), 1.0)


def candidates(axes: tuple[ir.Axis, ...], where: ir.Expr) -> float:
    """How many points loops go through, including those that a last intersection rejects."""
    conditions = ir.conjuncts(where)
    others = {part: ir.all_of(c for c in conditions if c is not part) for part in conditions}
    filtered = (rest for part, rest in others.items() if part.variables <= rest.variables)
    return min([points(axes, rest) for rest in filtered] or [points(axes, where)])


def most_points(axes: tuple[ir.Axis, ...], where: ir.Expr) -> float:
    """About as many points as there can be, however unevenly the entries are spread."""
    bound, uncovered = 1.0, axes
    for part in sorted(ir.conjuncts(where), key=density):
        spanned = points([axis for axis in axes if axis.var in part.variables], part)
        gained = volume(axis.extent for axis in uncovered if axis.var in part.variables)
        if spanned < gained:
            bound *= spanned
            uncovered = tuple(axis for axis in uncovered if axis.var not in part.variables)
    return bound * volume(axis.extent for axis in uncovered)


def holding(tensor: ir.Tensor, count: float) -> ir.Tensor:
    """A sparse tensor like this one, which is expected to store about `count` entries."""
    assert tensor.format is not None
    levels = list(zip(tensor.format.tree, map(length, tensor.level_extents), strict=True))
    sizes, above = [], 1.0
    for number, (level, extent) in enumerate(levels):
        filled = math.prod(size for below, size in levels[number + 1 :] if below.is_full)
        above *= extent
        if not level.is_full:
            above = max(min(above, count / filled), 1.0)
        sizes.append(round(above if level.unique else max(count / filled, 1.0)))
    return replace(tensor, level_sizes=tuple(sizes))


def stride(tensor: ir.Tensor, dimension: int) -> float:
    return abs(estimate(tensor.steps[dimension]))
