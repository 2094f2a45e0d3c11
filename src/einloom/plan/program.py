"""The list of ops that the planner's steps pass along, and questions about single ops."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, partial, reduce

from einloom import ir
from einloom.analysis import Bounds, atoms
from einloom.ir.records import record
from einloom.ir.regions import inputs, live_ops, rewritten
from einloom.ir.rewrite import Access


@record
class Program:
    ops: tuple[ir.Generic, ...]
    outputs: tuple[ir.Tensor, ...]  # the results, then the new values of updated parameters
    strict_fp: bool
    # Tensors that keep zeros which only an infinity would notice, and the ops as they were before.
    undropped: frozenset[ir.Tensor] = frozenset()
    as_written: tuple[ir.Generic, ...] = ()

    def having(
        self, ops: Iterable[ir.Generic], renamed: Mapping[ir.Tensor, ir.Tensor] | None = None
    ) -> "Program":
        outputs = tuple((renamed or {}).get(tensor, tensor) for tensor in self.outputs)
        return replace(self, ops=tuple(ops), outputs=outputs)

    def pruned(self) -> "Program":
        """Without the ops that no output needs."""
        return self.having(live_ops(self.ops, self.outputs))

    def readers(self) -> dict[ir.Tensor, list[ir.Generic]]:
        found: dict[ir.Tensor, list[ir.Generic]] = {}
        for op in self.ops:
            for tensor in inputs(op):
                found.setdefault(tensor, []).append(op)
        return found

    def producers(self) -> dict[ir.Tensor, ir.Generic]:
        """The op behind each temporary that is the only output of its op."""
        sole = {op.outs[0].tensor: op for op in self.ops if len(op.outs) == 1}
        return {tensor: op for tensor, op in sole.items() if tensor not in self.outputs}


def accesses(*exprs: ir.Expr) -> list[Access]:
    return [node for node in ir.subexprs(*exprs) if isinstance(node, Access)]


class Renaming(dict[ir.Tensor, ir.Tensor]):
    """Tensors to replace. It may grow while it is applied to ops in order of definition."""

    def __init__(self) -> None:
        self._change = ir.tensor_replacer(self)

    def applied(self, op: ir.Generic) -> ir.Generic:
        if not self:
            return op
        op = rewritten(op, self._change)
        outs = (
            ir.Output(
                self.get(out.tensor, out.tensor),
                out.at,
                self.get(out.init, out.init) if isinstance(out.init, ir.Tensor) else out.init,
            )
            for out in op.outs
        )
        return replace(op, outs=tuple(outs))


def combined(name: str, operands: Iterable[ir.Expr]) -> ir.Expr:
    return reduce(partial(ir.prim, name), operands)


def axes_of(op: ir.Generic, kind: str) -> tuple[ir.Axis, ...]:
    return tuple(axis for axis in op.axes if axis.kind == kind)


def variables(axes: Iterable[ir.Axis]) -> tuple[ir.Var, ...]:
    return tuple(axis.var for axis in axes)


def axes_over(shape: Iterable[ir.Expr]) -> tuple[ir.Axis, ...]:
    return tuple(ir.Axis(ir.Var(f"i{number}"), extent) for number, extent in enumerate(shape))


@cache
def nth_axis(number: int) -> ir.Var:
    """A name that equal ops can share, in order to be compared."""
    return ir.Var(f"axis{number}")


def is_plain(op: ir.Generic) -> bool:
    """Whether the points of the spatial axes and the elements of each output pair off."""
    spatial: dict[ir.Expr, ir.Expr] = {axis.var: axis.extent for axis in axes_of(op, "spatial")}
    for out in op.outs:
        unused = dict(spatial)
        for position, extent in zip(out.at, out.tensor.shape, strict=True):
            span = ir.as_index(1) if ir.constant(position) == 0 else unused.pop(position, None)
            if span is not extent:
                return False
        if any(ir.constant(extent) != 1 for extent in unused.values()):
            return False
    return True


def is_map(op: ir.Generic) -> bool:
    """Whether each element of the one output is a formula in its indices."""
    return op.reducer is None and len(op.outs) == 1 and is_plain(op)


def is_assembled(op: ir.Generic) -> bool:
    """Whether the op builds a sparse pattern, rather than following one or updating in place."""
    tensor = op.outs[0].tensor
    return tensor.is_sparse and tensor.pattern is None and tensor not in ir.tensors_in(op.where)


def start_value(op: ir.Generic, number: int = 0) -> ir.Expr:
    """What an output holds, at the op's current point, until that point is visited."""
    out = op.outs[number]
    if isinstance(out.init, ir.Tensor):
        return out.init[out.at]
    if out.init is not None:
        return out.init
    return op.reducer.identity[number] if op.reducer else ir.const(0, out.tensor.dtype)


def placed_at(op: ir.Generic, indices: tuple[ir.Expr, ...]) -> dict[ir.Expr, ir.Expr]:
    """The values of a plain op's spatial axes at one element of its output."""
    point: dict[ir.Expr, ir.Expr] = {axis.var: ir.as_index(0) for axis in axes_of(op, "spatial")}
    pairs = zip(op.outs[0].at, indices, strict=True)
    return point | {position: index for position, index in pairs if position in point}


def copy(source: ir.Tensor, target: ir.Tensor, location: ir.Location | None) -> ir.Generic:
    axes = axes_over(source.shape)
    at = variables(axes)
    out = ir.Output(target, at)
    return ir.Generic("copy", axes, (source[at],), (out,), presence(source, at), None, location)


def node(tensor: ir.Tensor, path: tuple[ir.Expr, ...]) -> ir.Expr:
    """Whether a node of a sparse tensor exists, in the one form that the planner uses.

    Dense levels at the end of the path are always there, so they are left off. Under a diagonal
    one stays, as only with it does the path tell the element, until a loop runs over the diagonals.
    """
    assert tensor.format is not None
    depth = len(path)
    is_crossed = tensor.format.is_skewed and depth == 2 and not isinstance(path[0], ir.Var)
    while depth and tensor.format.tree[depth - 1].is_full and not is_crossed:
        depth -= 1
    return ir.Stored(tensor.structure, _simplest(tensor, path[:depth])) if depth else ir.TRUE


def restater() -> ir.ExprMap:
    """Puts each Stored in that form."""
    return ir.rewriter(lambda e: node(e.tensor, e.path) if isinstance(e, ir.Stored) else e)


def storage_order(out: ir.Output) -> tuple[ir.Expr, ...]:
    """An output's indices, from the level that changes least often to the one that changes most."""
    return _simplest(out.tensor, out.tensor.path(out.at)) if out.tensor.is_sparse else out.at


def _simplest(tensor: ir.Tensor, path: tuple[ir.Expr, ...]) -> tuple[ir.Expr, ...]:
    """Undoes the division of an index that is already split into a block and a place in it."""
    return tuple(map(Bounds().simplify, path)) if tensor.format and tensor.format.block else path


def element_under(leaf: ir.Stored) -> ir.Load:
    """An element that is stored just when `leaf` holds."""
    assert leaf.tensor.format is not None
    if (format := leaf.tensor.format).is_skewed:
        first = ir.maximum(leaf.path[0] - leaf.tensor.shape[format.order[0]], 0)
        return leaf.tensor[format.point((*leaf.path, first)[:2], leaf.tensor.shape)]
    levels = zip(format.tree, leaf.path, strict=False)
    known = {level.axis: _index_in_block(coordinate, level.block) for level, coordinate in levels}
    return leaf.tensor[tuple(known.get(axis, 0) for axis in range(leaf.tensor.rank))]


def _index_in_block(coordinate: ir.Expr, block: int) -> ir.Expr:
    """An index whose block is at `coordinate`: the one that it was divided from, if that shows."""
    for atom in atoms(coordinate):
        match atom:
            case ir.Prim("floordiv", (index, ir.Const(divisor))) if divisor == block:
                candidate = (coordinate - atom) * block + index
                if candidate // block is coordinate:
                    return candidate
    return coordinate * block


def presence(tensor: ir.Tensor, indices: tuple[ir.Expr, ...]) -> ir.Expr:
    """Whether an element is stored."""
    return node(tensor, tensor.path(indices)) if tensor.is_sparse else ir.TRUE
