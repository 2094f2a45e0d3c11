"""The formats of temporaries, and when one tensor can follow the pattern of another."""

from collections.abc import Sequence
from dataclasses import replace

from einloom import ir
from einloom.analysis import Bounds
from einloom.ir.regions import rewritten
from einloom.plan import sizes
from einloom.plan.conditions import stored_leaves, structural, tidy
from einloom.plan.program import Program, Renaming, is_plain, presence, restater

# A dense top level is quick to search and to fill in parallel, so it may be this much longer than
# the entries under it.
_SPARE_ROWS = 8
_FEW_ROWS = 1 << 12


def temporary(
    name: str,
    dtype: ir.DType,
    shape: tuple[ir.Expr, ...],
    order: Sequence[int],
    count: float,
    block: tuple[int, ...] | None = None,
) -> ir.Tensor:
    """A sparse tensor for about `count` entries, which is dense along the axes not in `order`."""
    levels = ["compressed"] * len(order) + ["dense"] * (len(shape) - len(order))
    if len(order) > 1 and sizes.length(shape[order[0]]) <= _SPARE_ROWS * count + _FEW_ROWS:
        levels[0] = "dense"
    narrow = all(Bounds().at_most(shape[axis], 1 << 31) for axis in order)
    order = [*order, *(axis for axis in range(len(shape)) if axis not in order)]
    format = ir.Format(levels, order, pos_bits=64, crd_bits=32 if narrow else 64, block=block)
    return sizes.holding(ir.Tensor(name, dtype, shape, format), count)


def level_order(at: tuple[ir.Expr, ...], where: ir.Expr) -> list[int]:
    """The dimensions that `where` speaks of, in the order that its tensors store them."""
    depths: dict[ir.Expr, int] = {}
    for leaf in stored_leaves(where):
        for depth, coordinate in enumerate(leaf.path):
            for var in coordinate.variables:
                depths[var] = min(depth, depths.get(var, depth))
    used = [number for number, var in enumerate(at) if var in where.variables]
    return sorted(used, key=lambda number: depths.get(at[number], len(at)))


def stores_exactly(op: ir.Generic) -> bool:
    """Whether the sparse output has just the entries that `where` admits.

    Dense levels and blocks are filled with stored zeros, which adds entries unless the operands
    are filled in the same way.
    """
    (out,) = op.outs
    own = presence(out.tensor, out.at)
    path = own.path if isinstance(own, ir.Stored) else ()
    filled = {axis.var for axis in op.axes if axis.kind == "spatial"} - set(path)
    if filled.isdisjoint(op.where.variables):
        return True
    return structural(op.where) is op.where and all(
        coordinate in path or filled.isdisjoint(coordinate.variables)
        for leaf in stored_leaves(op.where)
        for coordinate in leaf.path
    )


def following(tensor: ir.Tensor, at: tuple[ir.Expr, ...], leaf: ir.Expr) -> ir.Tensor | None:
    """`tensor` with the pattern of `leaf`, if a format can put its element `at` on that path."""
    if not isinstance(leaf, ir.Stored) or (model := leaf.tensor).rank != tensor.rank:
        return None
    assert model.format is not None
    # A diagonal's number holds both indices, of which the second is that of the level below.
    is_crossed = model.format.is_skewed and len(leaf.path) == 2
    order = [
        number
        for coordinate in ((leaf.path[0] - leaf.path[1], leaf.path[1]) if is_crossed else leaf.path)
        for number, position in enumerate(at)
        if position in coordinate.variables
    ]
    if len(order) != len(leaf.path) or len(set(order)) != len(order):
        return None
    order += [number for number in range(tensor.rank) if number not in order]
    block = None
    if model.format.block is not None:
        extents = dict(zip(order, model.format.tree, strict=False))
        block = tuple(extents[axis].block for axis in range(tensor.rank))
    format = replace(model.format, order=tuple(order), block=block)
    follower = replace(
        tensor, format=format, strides=None, pattern=model, level_sizes=model.level_sizes
    )
    aligned = follower.level_extents == model.level_extents and presence(follower, at) is leaf
    return follower if aligned else None


def reuse_patterns(program: Program) -> Program:
    """Gives each sparse output whose pattern is an operand's that pattern, so none is assembled."""
    renamed, ops = Renaming(), []
    restate = restater()
    for op in program.ops:
        if renamed:
            op = rewritten(renamed.applied(op), restate)
            op = replace(op, where=tidy(op.where))
        out = op.outs[0]
        if out.tensor.is_sparse and len(op.outs) == 1 and is_plain(op) and _has_points(op):
            follower = following(out.tensor, out.at, op.where)
            if follower and same_levels(follower, out.tensor):
                renamed[out.tensor] = follower = replace(follower, format=out.tensor.format)
                op = replace(op, outs=(replace(out, tensor=follower),))
        ops.append(op)
    return program.having(ops, renamed)


def _has_points(op: ir.Generic) -> bool:
    return all(ir.constant(axis.extent) != 0 for axis in op.axes if axis.kind == "reduce")


def same_levels(a: ir.Tensor, b: ir.Tensor) -> bool:
    return a.format is not None and b.format is not None and a.format.tree == b.format.tree
