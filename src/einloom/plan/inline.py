"""Fusion: elementwise ops become part of the formulas that read them, unless that repeats work."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from einloom import ir
from einloom.ir.regions import expressions, rewritten
from einloom.plan import sizes
from einloom.plan.conditions import assuming, guarded, requirement, structural, tidy
from einloom.plan.patterns import stores_exactly
from einloom.plan.program import (
    Program,
    accesses,
    axes_of,
    element_under,
    is_map,
    placed_at,
    presence,
    start_value,
    variables,
)

_SPARE_WORK = 4  # operations that cost less to repeat than a trip through memory
_EXTRA_LOAD = 2
_CHOICE = 2  # a mask or a branch
_EXTRA_SPARSE_LOAD = 8
_REPEATS = 1.5  # evaluations for each element, beyond which work counts as repeated
# Later passes recurse on the depth of a formula, and a merge loop grows with its operands.
_MAX_DEPTH = 64
_MAX_FUSED = 192
_MAX_SPARSE = 8


@dataclass(eq=False)
class _Kernel:
    """An op that keeps its own loops, and what has been fused into it."""

    op: ir.Generic
    fused: int = 0
    sparse: set[ir.Tensor] = field(default_factory=set)
    unites: bool = False  # whether it runs over a union of patterns

    @property
    def is_sum(self) -> bool:
        return self.op.reducer is not None and self.op.reducer.name == "add"


class _Distance(NamedTuple):
    """How far a use is from its kernel's own formula, and how much is repeated on the way."""

    depth: int = 0
    repeated: int = 0


_Uses = dict[tuple[_Kernel, tuple[ir.Expr, ...]], _Distance]


def inline(program: Program, plainly: bool = False) -> Program:
    """Consumers are settled first, so each op sees the kernels that would really evaluate it.

    `plainly` is for loops that will run as they stand: nothing is packed, so no work is repeated.
    """
    uses: dict[ir.Tensor, _Uses] = {}
    pinned = set(program.outputs)
    inlined: dict[ir.Tensor, ir.Generic] = {}
    shared: dict[ir.Tensor, bool] = {}  # those with several uses, and whether a sum is one
    kept = []

    def record(kernel: _Kernel, loads: list[ir.Load], route: _Distance) -> None:
        for load in loads:
            each = uses.setdefault(load.tensor, {})
            known = each.get((kernel, load.indices), route)
            each[kernel, load.indices] = _Distance(*map(max, known, route))
            if load.tensor.is_sparse:
                kernel.sparse.add(load.tensor)

    for op in reversed(program.ops):
        tensor, loads = op.outs[0].tensor, _elements_read(op)
        own = uses.get(tensor, {})
        step = None if tensor in pinned or not _can_inline(op) else _step(op, loads, own, plainly)
        if step is None:
            kept.append(op)
            pinned.update(out.init for out in op.outs if isinstance(out.init, ir.Tensor))
            record(_Kernel(op, unites=_is_union(op)), loads, _Distance())
            continue
        inlined[tensor] = op
        if len(own) > 1:
            shared[tensor] = any(kernel.is_sum for kernel, _ in own)
        for (kernel, indices), route in own.items():
            kernel.fused += 1
            kernel.unites |= _is_union(op)
            kernel.sparse.discard(tensor)
            move = ir.substituter(placed_at(op, indices))
            moved = [ir.Load(load.tensor, tuple(map(move, load.indices))) for load in loads]
            record(
                kernel, moved, _Distance(route.depth + step.depth, route.repeated + step.repeated)
            )
    expand = _expander(inlined, shared)
    return program.having(_settled(rewritten(op, expand)) for op in reversed(kept)).pruned()


def _elements_read(op: ir.Generic) -> list[ir.Load]:
    """The op's loads, and a stand-in for each entry whose presence alone it asks about."""
    exprs = expressions(op) + ([start_value(op)] if is_map(op) else [])
    found = accesses(*exprs)
    loads = [access for access in found if isinstance(access, ir.Load)]
    loaded = set(map(requirement, loads))
    asked = (leaf for leaf in found if isinstance(leaf, ir.Stored) and leaf not in loaded)
    return [*loads, *map(element_under, asked)]


def _can_inline(op: ir.Generic) -> bool:
    if not is_map(op):
        return False
    if not op.outs[0].tensor.is_sparse:
        return True
    # A pattern that only the values give away is worth storing, as loops can then follow it.
    return stores_exactly(op) and (op.where is ir.TRUE or structural(op.where) is not ir.TRUE)


def _step(op: ir.Generic, loads: list[ir.Load], uses: _Uses, plainly: bool) -> _Distance | None:
    """What inlining `op` adds to the route of each use, or None if it should be stored."""
    depth = max(max(expr.depth for expr in expressions(op)) - 2, 1)
    sparse = {load.tensor for load in loads if load.tensor.is_sparse}
    evaluations = sum(
        _evaluations(op, kernel.op, indices, plainly or bool(sparse)) for kernel, indices in uses
    )
    repeats = evaluations > _REPEATS * sizes.points(op.axes, op.where)
    step = _Distance(depth, _work(op, loads) if repeats else 0)
    for (kernel, indices), route in uses.items():
        index_depth = max([index.depth for index in indices], default=0)
        if (
            route.depth + depth + index_depth > _MAX_DEPTH
            or route.repeated + step.repeated > (0 if plainly else _SPARE_WORK)
            or kernel.fused >= _MAX_FUSED
            or (len(sparse) > 1 and len(kernel.sparse | sparse) > _MAX_SPARSE)
            # An intersection drops most entries, several times faster than inside a union.
            or (kernel.unites and _is_intersection(op))
        ):
            return None
    return step


def _is_union(op: ir.Generic) -> bool:
    return len(ir.disjuncts(op.where)) > 1


def _is_intersection(op: ir.Generic) -> bool:
    """Whether a sparse result lies within each of several operands that span all of its axes."""
    leaves = (leaf for leaf in ir.conjuncts(op.where) if isinstance(leaf, ir.Stored))
    spanning = {leaf.tensor for leaf in leaves if leaf.variables >= set(variables(op.axes))}
    return op.outs[0].tensor.is_sparse and len(spanning) > 1


def _evaluations(
    op: ir.Generic, kernel: ir.Generic, indices: tuple[ir.Expr, ...], is_unpacked: bool
) -> float:
    own, visited = sizes.points(op.axes, op.where), sizes.points(kernel.axes, kernel.where)
    used = ir.variables_in(*indices)
    if op.outs[0].tensor.is_sparse:
        # In a union, the points that other operands add don't evaluate this one.
        others = [axis.extent for axis in kernel.axes if axis.var not in used]
        return min(visited, own * sizes.volume(others))
    if is_unpacked or not _is_packed(kernel, used):
        return visited
    # Overlapping windows are packed one by one, so they repeat elements.
    return max(own, sizes.volume(axis.extent for axis in kernel.axes if axis.var in used))


def _is_packed(kernel: ir.Generic, used: frozenset[ir.Var]) -> bool:
    """Whether this is an operand of a dense matrix product, which is computed once, in packing."""
    if kernel.reducer is None or kernel.where is not ir.TRUE:
        return False
    spatial, reduced = (
        {axis.var for axis in axes_of(kernel, kind) if ir.constant(axis.extent) != 1}
        for kind in ("spatial", "reduce")
    )
    if used.isdisjoint(spatial) or used.isdisjoint(reduced) or spatial <= used:
        return False
    return not any(spatial <= load.variables for load in ir.loads(*kernel.values))


def _work(op: ir.Generic, loads: list[ir.Load]) -> int:
    """What an element costs beyond the one load that a stored result would need too."""
    if not loads and op.values[0].variables.isdisjoint(variables(op.axes)):
        return 0
    nodes = list(ir.subexprs(op.values[0]))
    arithmetic = sum(ir.SCALAR_OPS[node.op].cost for node in nodes if isinstance(node, ir.Prim))
    arithmetic += _CHOICE * sum(isinstance(node, ir.If | ir.Checked) for node in nodes)
    if op.outs[0].tensor.is_sparse and structural(op.where) is not op.where:
        arithmetic += _SPARE_WORK + 1  # testing the values would be a branch in the reader's loops
    fetches = sorted(_EXTRA_SPARSE_LOAD if each.tensor.is_sparse else _EXTRA_LOAD for each in loads)
    return arithmetic + sum(fetches[:-1])


def _unfoldable(node: ir.Expr) -> ir.Expr:
    """At one element an operand may be a constant, which must still go through the polynomial."""
    if not (isinstance(node, ir.Prim) and ir.SCALAR_OPS[node.op].approximate):
        return node
    if not node.args[0].dtype.is_inexact:
        return node
    return ir.map_operands(node, lambda arg: _rounded(arg) if arg.variables else arg)


def _unfusable(value: ir.Expr) -> ir.Expr:
    """A product that has other readers is rounded before a total takes it in."""
    is_product = isinstance(value, ir.Prim) and value.op in ("mul", "neg")
    return _rounded(value) if is_product and value.dtype.is_inexact else value


def _rounded(value: ir.Expr) -> ir.Expr:
    is_already = isinstance(value, ir.Prim) and value.op == "rounded"
    return value if is_already else ir.prim("rounded", value)


def _expander(inlined: dict[ir.Tensor, ir.Generic], shared: dict[ir.Tensor, bool]) -> ir.ExprMap:
    """Works from the consumer down, so that each op's formula is copied once for each use."""

    def rule(access: ir.Expr) -> ir.Expr:
        if not isinstance(access, ir.Load | ir.Stored) or access.tensor not in inlined:
            return access
        op = inlined[access.tensor]
        (out,) = op.outs
        if isinstance(access, ir.Stored):
            point = dict(zip(presence(out.tensor, out.at).operands, access.path, strict=True))
            point = {key: value for key, value in point.items() if key.variables}
            return tidy(expand(ir.substitute(op.where, point)))
        move = ir.substituter(placed_at(op, access.indices))
        # Every use of a value must see the same bits.
        value = expand(move(unfoldable(op.values[0]) if out.tensor in shared else op.values[0]))
        value = _unfusable(value) if shared.get(out.tensor) else value
        if op.where is ir.TRUE:
            return value
        return guarded(tidy(expand(move(op.where))), value, expand(move(start_value(op))))

    expand, unfoldable = ir.rewriter(rule), ir.rewriter(_unfoldable)
    return expand


def _settled(op: ir.Generic) -> ir.Generic:
    where = tidy(op.where)
    if where is ir.TRUE:
        return replace(op, where=where)
    if structural(where) is ir.TRUE and is_map(op) and not op.outs[0].tensor.is_sparse:
        # A dense map that visits every element anyway may as well write to each.
        return replace(op, where=ir.TRUE, values=(guarded(where, op.values[0], start_value(op)),))
    return replace(op, where=where, values=tuple(map(assuming(where), op.values)))
