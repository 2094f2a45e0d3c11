"""A layer as kernels: those that prepare its weights, and the one that each call runs."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from einloom import ir
from einloom.graph.folding import fold
from einloom.ir.records import record
from einloom.ir.scopes import named_by
from einloom.plan import as_loops
from einloom.plan.nested import self_contained

Scheduler = Callable[[ir.Func], ir.Func]


@record
class LayerKernel:
    kernel: ir.Func  # it has no results, and its tensors come before its scalars
    once: bool  # for each set of weights
    arguments: tuple[ir.Tensor | ir.Expr, ...]

    @property
    def written(self) -> list[ir.Tensor]:
        own = ir.written_tensors(self.kernel.loops)
        pairs = zip(self.kernel.params, self.arguments, strict=True)
        return [given for param, given in pairs if param in own and isinstance(given, ir.Tensor)]


def step_of(func: ir.Func, body: ir.Body, *, once: bool) -> LayerKernel:
    """Runs these loops of a function, on whatever they use and don't allocate."""
    own = ir.allocated_tensors(body)
    tensors = [tensor for tensor in ir.used_tensors(body) if tensor not in own]
    scalars = [] if once else [param for param in func.params if isinstance(param, ir.Var)]
    params: tuple[ir.Tensor | ir.Var, ...] = (*tensors, *scalars)
    return LayerKernel(replace(func, params=params, results=(), body=body, fixed=()), once, params)


def steps_of(layer: ir.Func, schedule: Scheduler) -> Iterator[LayerKernel]:
    folding, rest = fold(layer)
    if folding.results:
        folding = as_loops(folding)
        yield step_of(folding, folding.loops, once=True)
    if rest.body != ir.Region(()):
        rest = schedule(rest)
        packing, work = _hoisted(rest)
        if packing:
            yield step_of(replace(rest, name="pack", requires=()), packing, once=True)
        yield step_of(rest, work, once=False)


def repeated(step: LayerKernel, loop: ir.For) -> LayerKernel:
    """The step as the body of a loop, whose variable was one of its scalars."""
    body = tuple(part for root in step.kernel.loops for part in self_contained(root, {loop.var}))
    names = dict.fromkeys(step.kernel.params) | named_by(*ir.own_exprs(loop))
    params = tuple(name for name in names if name is not loop.var)
    kernel = replace(step.kernel, params=params, body=(replace(loop, body=body),))
    return LayerKernel(kernel, False, params)


def _hoisted(func: ir.Func) -> tuple[ir.Body, ir.Body]:
    """The nests in which the schedule copies weights and nothing else, and the other statements."""
    local = {stmt.tensor for stmt in func.loops if isinstance(stmt, ir.Alloc)}

    def copies_weights(stmt: ir.Stmt) -> bool:
        written = set(ir.written_tensors((stmt,)))
        layouts = [size for tensor in written for size in tensor.shape]
        used = ir.variables_in(*ir.all_exprs((stmt,)), *layouts)
        return (
            isinstance(stmt, ir.For)
            and len(written) == 1
            and written <= local
            and written | set(func.fixed) >= set(ir.used_tensors((stmt,)))
            and used.isdisjoint(func.params)
        )

    changing = set(ir.written_tensors(tuple(s for s in func.loops if not copies_weights(s))))
    packed = set(ir.written_tensors(func.loops)) - changing
    early = [stmt for stmt in func.loops if not packed.isdisjoint(ir.written_tensors((stmt,)))]
    return tuple(early), tuple(
        stmt
        for stmt in func.loops
        if not any(stmt is each for each in early)
        and not (isinstance(stmt, ir.Alloc) and stmt.tensor in packed)
    )
