"""A sparse copy that drops its zeros needn't, where no reader can tell a stored zero from none.

Such a copy follows each of SciPy's sums and products. Its test of the values keeps the planner from
seeing through it, and without that it is a plain copy, which fusion removes.
"""

from collections.abc import Collection
from dataclasses import replace

from einloom import ir
from einloom.plan.conditions import implies, stored_leaves, structural, without_entries
from einloom.plan.contraction import reorder_sums
from einloom.plan.inline import inline
from einloom.plan.program import Program, accesses, is_map, start_value


def skip_needless_drops(program: Program) -> Program:
    """A drop also goes if the sums around it are regrouped, so that its product is never formed."""
    if all(_zero_test(op) is None for op in program.ops):
        return program
    program = _keeping_zeros(program, _unnoticed(program, if_finite=False))
    hopeful = {
        tensor: behind
        for tensor in _unnoticed(program, if_finite=True)
        if (behind := _sums_behind(program, tensor))
    }
    if not hopeful:
        return program

    def hoping(tensors: frozenset[ir.Tensor]) -> Program:
        return replace(_keeping_zeros(program, tensors), undropped=tensors, as_written=program.ops)

    formed = {op.outs[0].tensor for op in reorder_sums(inline(hoping(frozenset(hopeful)))).ops}
    return hoping(frozenset(t for t, behind in hopeful.items() if not behind <= formed))


def _zero_test(op: ir.Generic) -> ir.Expr | None:
    """The condition with which a sparse map leaves out its zeros."""
    if not (op.outs[0].tensor.is_sparse and is_map(op)):
        return None
    test = ir.cast(op.values[0], ir.BOOL)
    return test if test in ir.conjuncts(op.where) and structural(test) is ir.TRUE else None


def _keeping_zeros(program: Program, tensors: Collection[ir.Tensor]) -> Program:
    def untested(op: ir.Generic) -> ir.Generic:
        test = _zero_test(op)
        return replace(op, where=ir.all_of(c for c in ir.conjuncts(op.where) if c is not test))

    return program.having(
        untested(op) if op.outs[0].tensor in tensors else op for op in program.ops
    )


def _sums_behind(program: Program, tensor: ir.Tensor) -> set[ir.Tensor]:
    """The reductions that reach a tensor by way of maps alone."""
    producers, found, seen, waiting = program.producers(), set(), {tensor}, [tensor]
    while waiting:
        op = producers.get(each := waiting.pop())
        if op is not None and op.reducer is not None:
            found.add(each)
        elif op is not None:
            sources = {load.tensor for load in ir.loads(*op.values)} - seen
            seen |= sources
            waiting += sources
    return found


def _unnoticed(program: Program, if_finite: bool) -> set[ir.Tensor]:
    """The outputs of the drops that make no difference, or none `if_finite` factors meet them."""
    readers = program.readers()
    lenient: set[ir.Tensor] = set()  # the tensors that may store more zeros than they would
    depth: dict[ir.Tensor, int] = {}  # the most loops that any of those zeros would be met in
    found = set()
    for op in reversed(program.ops):
        tensor = op.outs[0].tensor
        if not tensor.is_sparse or tensor in program.outputs:
            continue
        own = readers.get(tensor, [])
        if not own or not all(_ignores_zeros(reader, tensor, lenient, if_finite) for reader in own):
            continue
        # A dense array is worth making sparse for a reader that visits its elements many times.
        depth[tensor] = max(max(len(r.axes), depth.get(r.outs[0].tensor, 0)) for r in own)
        if structural(op.where) is ir.TRUE and depth[tensor] > len(op.axes):
            continue
        lenient.add(tensor)
        if _zero_test(op) is not None:
            found.add(tensor)
    return found


def _ignores_zeros(
    op: ir.Generic, tensor: ir.Tensor, lenient: set[ir.Tensor], if_finite: bool
) -> bool:
    """Whether the op's result means the same if `tensor` stores further zeros."""
    tests = [part for part in ir.conjuncts(op.where) if structural(part) is not part]
    asked = accesses(*op.values, *tests)
    if any(isinstance(each, ir.Stored) and each.tensor is tensor for each in asked):
        return False
    out = op.outs[0]
    adds = op.reducer is not None and op.reducer.name in ("add", "or")
    leaves_zero = op.reducer is None and ir.is_zero(start_value(op))
    takes_zeros = (adds or leaves_zero) and (out.tensor in lenient or not out.tensor.is_sparse)
    for leaf in stored_leaves(op.where):
        if leaf.tensor is not tensor:
            continue
        # A point that only this entry brings in has none of the entries that would do as well.
        others = ir.substitute(structural(op.where), {leaf: ir.FALSE})

        def is_zero(expr: ir.Expr, leaf: ir.Expr = leaf, others: ir.Expr = others) -> bool:
            left = without_entries(expr, lambda each: each is leaf or implies(each, others))
            return _vanishes(left, if_finite)

        is_left_out = out.tensor not in lenient and any(map(is_zero, tests))
        if not (is_left_out or (takes_zeros and is_zero(op.values[0]))):
            return False
    return True


def _vanishes(expr: ir.Expr, if_finite: bool) -> bool:
    zeros: set[ir.Expr] = set()
    for node in ir.subexprs(expr):
        match node:
            case ir.Prim("mul" | "and", (a, b)):
                exact = if_finite or not node.dtype.is_inexact
                vanishes = any(x in zeros and (exact or _is_whole(y)) for x, y in ((a, b), (b, a)))
            case ir.Prim("add" | "sub" | "neg" | "conj", args):
                vanishes = zeros.issuperset(args)
            case ir.Cast(value):
                vanishes = value in zeros
            case _:
                vanishes = ir.is_zero(node)
        if vanishes:
            zeros.add(node)
    return expr in zeros


def _is_whole(factor: ir.Expr) -> bool:
    return isinstance(factor, ir.Cast) and not (factor.value.dtype.is_inexact or factor.bitwise)
