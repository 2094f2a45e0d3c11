"""Estimates of sizes and of work. They guide choices, and never decide a result."""

import math
from functools import lru_cache

from einloom import ir

# What a count that depends on the data is taken to be.
_UNKNOWN_EXTENT = 16

# About a cycle for each unit of work. Below this, waking another thread costs more than it saves.
TASK_WORK = 12_000
# The least that it takes to store 16 elements, which the caches set. To read them takes half.
LINE_WORK = 4


@lru_cache(maxsize=4096)  # the bounds of skewed tiles share most of their parts
def estimate(expr: ir.Expr) -> float:
    """A typical value of a size or a loop extent."""
    match expr:
        case ir.Const(value):
            return float(value)
        case ir.Var(hint=int(hint)):
            return hint
        case ir.Linear(terms, offset):
            ends = [a for a, w in terms if isinstance(a, ir.Prim) and a.op == "min" and w == 1]
            if len(ends) == 1:  # in `min(n, start + tile) - start`, the tile is what counts
                choices = [choice + (expr - ends[0]) for choice in ends[0].args]
                return _least([each for each in choices if estimate(each) > 0] or choices)
            return offset + sum(weight * estimate(atom) for atom, weight in terms)
        case ir.Product(factors):
            return math.prod(map(estimate, factors))
        case ir.Prim("floordiv", (x, d)):
            return estimate(x) // max(estimate(d), 1)
        case ir.Prim("min", choices):
            return _least(list(choices))
        case ir.Prim("max", choices):
            return max(map(estimate, choices))
        case ir.Position(tensor, path, end):
            return children(tensor, len(path)) if end else 0
    return _UNKNOWN_EXTENT


def _least(choices: list[ir.Expr]) -> float:
    """A loop's last, partial tile depends on loop variables, and is not the typical one."""
    typical = [choice for choice in choices if all(var.hint for var in choice.variables)]
    return min(map(estimate, typical or choices[:1]))


def children(tensor: ir.Tensor, level: int) -> float:
    """The typical number of nodes on `level` under one node of the level above."""
    sizes = tensor.structure.level_sizes
    if sizes is None:
        return _UNKNOWN_EXTENT
    return sizes[level] / max(sizes[level - 1] if level else 1, 1)


def operations(*exprs: ir.Expr) -> int:
    """The cost of evaluating these once, in instructions, leaving out addresses."""
    cost = 0
    for node in ir.subexprs(*exprs):
        if isinstance(node, ir.Load):
            cost += 1
        elif isinstance(node, ir.Prim) and node.dtype is not ir.INDEX:
            cost += ir.SCALAR_OPS[node.op].cost
    return cost


def work(loop: ir.For) -> ir.Expr:
    """The cycles that one iteration takes, as an index of the variables outside the loop."""
    inner = ir.defined_variables((loop,))

    def cycles(stmt: ir.Stmt) -> ir.Expr:
        inside = ir.total(cycles(each) for nested in ir.bodies(stmt) for each in nested)
        match stmt:
            case ir.For(domain=ir.Range(extent=extent), kind=kind):
                if inner & extent.variables or ir.tensors_in(extent):
                    extent = ir.as_index(max(round(estimate(extent)), 1))
                if kind == "vector":
                    inside = ir.maximum(inside, _line_work(stmt))
                return inside * (ir.ceildiv(extent, 16) if kind == "vector" else extent)
            case ir.For() | ir.While():
                return (inside + 8) * _UNKNOWN_EXTENT
            case ir.Store() | ir.Reduce():
                return ir.as_index(max(operations(*ir.own_exprs(stmt)) // 3, 1))
        return inside

    return ir.maximum(ir.total(map(cycles, loop.body)), 1)


def _line_work(vector: ir.For) -> int:
    """What the caches allow. A fold with a broadcast is a product, whose operands stay near."""
    if any(isinstance(each, ir.Store) for each in vector.body):
        return LINE_WORK
    terms = (value for each in vector.body if isinstance(each, ir.Reduce) for value in each.values)
    reads = ir.loads(*terms)
    return len(reads) * LINE_WORK // 2 if all(vector.var in e.variables for e in reads) else 0


def grain(loop: ir.For) -> ir.Expr:
    """The fewest iterations of a parallel loop that are worth a task."""
    if loop.grain is not None:
        return loop.grain
    if ir.THREADS in loop.domain.stop.variables:
        return ir.as_index(1)
    return ir.ceildiv(TASK_WORK, work(loop))
