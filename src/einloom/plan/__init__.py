"""The planner: from structured ops to loops and blocks, for dense and sparse tensors alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from einloom import ir
from einloom.ir.records import record
from einloom.plan.bufferization import continue_in_place, write_back
from einloom.plan.contraction import reorder_sums
from einloom.plan.deferral import defer, demands
from einloom.plan.emit import emit
from einloom.plan.extremes import locate_extremes
from einloom.plan.gather_order import adjoin_gathers
from einloom.plan.inline import inline
from einloom.plan.layout import compress_temporaries, pack_gathered
from einloom.plan.masks import push_masks
from einloom.plan.nested import has_nested, splice
from einloom.plan.nests import Step, arrange
from einloom.plan.notes import describe
from einloom.plan.patterns import reuse_patterns
from einloom.plan.program import Program
from einloom.plan.scatters import gather_scatters
from einloom.plan.simplify import normalise, skip_copies
from einloom.plan.staging import stage_assignments
from einloom.plan.symmetry import halve_symmetric
from einloom.plan.tables import store_tables
from einloom.plan.winograd import transform_convolutions
from einloom.plan.zeros import count_zeros, fill_zeros

_Rewrite = Callable[[Program], Program]

_FUSION: tuple[_Rewrite, ...] = (normalise, gather_scatters, inline, reorder_sums, skip_copies)
_SPARSITY: tuple[_Rewrite, ...] = (
    reuse_patterns,
    push_masks,
    compress_temporaries,
    count_zeros,
    fill_zeros,
    push_masks,  # the passes over entries that those two made are masks as well
    pack_gathered,
    adjoin_gathers,
)


@record
class Plan:
    func: ir.Func
    steps: tuple[Step, ...]
    conditions: tuple[ir.Expr, ...]  # under which each step runs

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """The lines that `explain` shows."""
        visible = {*self.func.params, *self.func.results}
        return tuple(describe(self.steps, self.conditions, visible))


def as_loops(func: ir.Func) -> ir.Func:
    """A function of either level, or of both, as loops and blocks."""
    if isinstance(func.body, ir.Region):
        return plan(func).func
    return splice(func, as_loops) if has_nested(func) else func


def plan(func: ir.Func, *, plainly: bool = False, for_cpu: bool = False) -> Plan:
    """`plainly` is for loops that will get no schedule, and `for_cpu` for the CPU's recipes."""
    region = func.body
    assert isinstance(region, ir.Region), "this function has been planned already"
    outputs = (*func.results, *(value for _, value in region.updates))
    program = Program(region.ops, outputs, func.strict_fp)
    params = [param for param in func.params if isinstance(param, ir.Tensor)]
    tensors = (*params, *(out.tensor for op in region.ops for out in op.outs))
    for rewrite in _FUSION + (_SPARSITY if any(each.is_sparse for each in tensors) else ()):
        program = inline(program, plainly) if rewrite is inline else rewrite(program)
    program = program if plainly else halve_symmetric(store_tables(program))
    if for_cpu and not func.fixed:
        program = transform_convolutions(program)
    program = continue_in_place(stage_assignments(locate_extremes(defer(program))))
    program = write_back(program, [param for param, _ in region.updates])
    existing = {*params, *program.outputs}
    steps = tuple(arrange(program))
    conditions = tuple(demands([nest.op for nest, _ in steps], existing, in_order=True))
    body = emit(steps, conditions, existing)
    return Plan(replace(func, results=program.outputs, body=body), steps, conditions)
