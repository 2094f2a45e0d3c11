"""Tensor expressions: each tensor is a formula for its elements, and becomes one nest of loops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any, NoReturn

from einloom import ir
from einloom.frontends.script import arithmetic
from einloom.frontends.script.arithmetic import Scalar
from einloom.frontends.script.buffers import Buffer, BufferType, indices
from einloom.frontends.script.facts import settled
from einloom.frontends.script.reducers import traced_reducer
from einloom.frontends.script.signature import as_parameter, check_variables, new_variable
from einloom.frontends.script.words import T
from einloom.ir.measuring import check_limits
from einloom.ir.records import record
from einloom.ir.stack import roomy
from einloom.normalise.custom_folds import fold_in
from einloom.writers.script.spelling import Speller


@record(eq=False, repr=False)
class _Computed(ir.Tensor):
    """It carries the block that fills it, so an expression leads back to all that it needs."""

    filled_by: list[ir.Block] = field(default_factory=list)


class Tensor(Buffer):
    """A placeholder, or one result of `compute`."""

    @property
    def ndim(self) -> int:
        return self.tensor.rank

    def __call__(self, *at: Any) -> Any:
        return self[at]


class ReduceAxis(Scalar):
    def __init__(self, domain: Sequence[Any], name: str = "rv") -> None:
        """The integers from `domain[0]` up to `domain[1]`, for a reduction to run over."""
        if not isinstance(domain, tuple | list) or len(domain) != 2:
            raise ir.ArgumentError(f"reduce_axis takes a pair (start, stop), not {domain!r}")
        start, stop = indices(domain)
        self.axis = ir.Axis(ir.Var(name), stop - start, "reduce")
        super().__init__(self.axis.var + start)


@record(eq=False)
class Reduction:
    """It stands for each of its results, and can only be the whole formula of a `compute`."""

    reducer: ir.Reducer
    axes: tuple[ir.Axis, ...]
    items: tuple[ir.Expr, ...]
    where: ir.Expr
    starts: tuple[ir.Expr, ...]

    def _refuse(self, *_: Any) -> NoReturn:
        raise ir.ArgumentError("a reduction must be a whole formula; give it a compute of its own")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _refuse
    __truediv__ = __rtruediv__ = _refuse


def var(name: str = "n", dtype: Any = "int32") -> Scalar:
    """A size that each call decides, or a scalar to be listed among the parameters."""
    return Scalar(new_variable(name, ir.Var("", ir.dtype(dtype))))


def placeholder(
    shape: Any, dtype: Any = None, name: str = "placeholder", *, format: Any = None
) -> Tensor:
    """An input. With `format`, it is sparse."""
    return Tensor(BufferType(shape, dtype or "float32", format=format).named(name))


def compute(
    shape: Any, fcompute: Callable[..., Any], name: str = "compute", tag: str = ""
) -> Tensor | tuple[Tensor, ...]:
    """The tensor whose element at each point is `fcompute(*point)`, or one for each of a tuple."""
    extents = BufferType(shape).tensor.shape
    names = _axis_names(fcompute, len(extents))
    axes = tuple(ir.Axis(ir.Var(n), extent) for n, extent in zip(names, extents, strict=True))
    point = tuple(axis.var for axis in axes)
    formula = fcompute(*map(Scalar, point))
    given = list(formula) if isinstance(formula, tuple | list) else [formula]
    reduction = next((each for each in given if isinstance(each, Reduction)), None)
    if reduction and given != [reduction] * len(reduction.items):
        raise ir.ArgumentError(f"{name} must give all the results of one reduction, and no others")
    values = reduction.starts if reduction else tuple(map(arithmetic.expression, given))
    stems = [name] if len(values) == 1 else [f"{name}_v{n}" for n in range(len(values))]
    outputs = [_Computed(n, value.dtype, extents) for n, value in zip(stems, values, strict=True)]
    targets = tuple(output[point] for output in outputs)
    stores = tuple(map(ir.Store, targets, values))
    for output, store in zip(outputs, stores, strict=True):
        output.filled_by.append(ir.Block(output.name, axes, point, (store,)))
    if reduction:
        axes += reduction.axes
        block = ir.Block(name, axes, tuple(axis.var for axis in axes), (), stores)
        fold = fold_in(block, reduction.reducer, targets, reduction.items)
        guarded = fold if reduction.where is ir.TRUE else ir.IfElse(reduction.where, (fold,))
        block = replace(block, body=(guarded,))
        for output in outputs:
            output.filled_by[:] = [block]
    return Tensor(outputs[0]) if len(outputs) == 1 else tuple(map(Tensor, outputs))


def _axis_names(fcompute: Callable[..., Any], rank: int) -> list[str]:
    parameters = inspect.signature(fcompute).parameters.values()
    named = [p.name for p in parameters if p.kind is not p.VAR_POSITIONAL and p.default is p.empty]
    if len(named) != rank and (len(named) > rank or len(named) == len(parameters)):
        raise ir.ArgumentError(f"a shape of {rank} axes needs as many indices, not {len(named)}")
    return named + [f"ax{n}" for n in range(len(named), rank)]


def _reduce(
    reducer_for: Callable[[list[ir.Expr]], ir.Reducer],
    expr: Any,
    axis: ReduceAxis | Sequence[ReduceAxis],
    where: Any = True,
    init: Any = None,
) -> Reduction | tuple[Reduction, ...]:
    axes = _several(axis)
    if not all(isinstance(each, ReduceAxis) for each in axes) or len(set(axes)) != len(axes):
        raise ir.ArgumentError(f"a reduction runs over distinct reduce_axis, not {axis!r}")
    reducer = reducer_for(list(map(arithmetic.expression, _several(expr))))
    types = [start.dtype for start in reducer.identity]
    starts = reducer.identity if init is None else _several(init)
    if not len(starts) == len(_several(expr)) == len(types):
        raise ir.ArgumentError(f"this reduction needs {len(types)} values, and as many starts")
    reduction = Reduction(
        reducer,
        tuple(each.axis for each in axes),
        tuple(map(arithmetic.converted, _several(expr), types)),
        arithmetic.condition(True if where is None else where),
        reducer.identity if init is None else tuple(map(arithmetic.converted, starts, types)),
    )
    return (reduction,) * len(types) if isinstance(expr, tuple | list) else reduction


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


def _built_in(op: str, expr: Any, *others: Any, **options: Any) -> Any:
    """A reduction over an axis; or without one, `max(a, b)` and `min(a, b)` of scalars."""
    if op != "add" and others and not isinstance(others[0], ReduceAxis | tuple | list):
        return getattr(T, op)(expr, *others)
    if not others and "axis" not in options:
        raise ir.ArgumentError("a reduction needs an axis, made by reduce_axis")
    if (dtype := arithmetic.expression(expr).dtype).is_half:  # each step is one in float32
        identity = ir.reducer(op, ir.FLOAT32).identity[0].value
        return comm_reducer(getattr(T, op), lambda _: identity)(expr, *others, **options)
    return _reduce(lambda _: ir.reducer(op, dtype), expr, *others, **options)


REDUCTIONS = {
    "sum": partial(_built_in, "add"),
    **{op: partial(_built_in, op) for op in ("max", "min")},
}


def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A reduction like `sum`. `fcombine(x, y)` takes scalars or tuples, and `fidentity` dtypes.

    If trials show that its result depends on the order of the items, that order is kept.
    """

    def reducer_for(items: list[ir.Expr], packed: bool) -> ir.Reducer:
        identity = _several(fidentity(*[item.dtype.name for item in items]))
        starts = list(map(arithmetic.converted, identity, [item.dtype for item in items]))
        return traced_reducer(lambda x, y: fcombine(x, y) if packed else fcombine(*x, *y), starts)

    def reduce(expr: Any, axis: Any, where: Any = True, init: Any = None) -> Any:
        packed = isinstance(expr, tuple | list)
        return _reduce(partial(reducer_for, packed=packed), expr, axis, where, init)

    return reduce


@roomy
def create_prim_func(ops: Sequence[Tensor | Scalar]) -> ir.Func:
    """The function that takes these tensors and scalars, and fills those that are computed."""
    listed = [op.tensor if isinstance(op, Tensor) else getattr(op, "expr", op) for op in ops]
    if not all(isinstance(each, ir.Tensor | ir.Var) for each in listed) or len({*listed}) < len(
        ops
    ):
        raise ir.ArgumentError(f"create_prim_func takes distinct tensors and vars, not {ops!r}")
    needed = dict.fromkeys(_inputs_first([t for t in listed if isinstance(t, ir.Tensor)]))
    blocks = list({id(b): b for t in needed for b in getattr(t, "filled_by", ())}.values())
    check_limits(ir.Func("main", (), (), tuple(blocks)))
    sizes = [n for tensor in needed for n in tensor.shape if isinstance(n, ir.Var)]
    variables = {size: replace(size, low=0) for size in sizes}
    rename = ir.substituter(variables)
    made = [tensor for block in blocks for tensor in ir.written_tensors((block,))]
    plain: dict[Any, Any] = dict(variables)
    for tensor in dict.fromkeys([*needed, *made]):
        if tensor not in listed and tensor not in made:
            raise ir.ArgumentError(f"the placeholder {tensor.name} is used, so it must be listed")
        shape = tuple(map(rename, tensor.shape))
        plain[tensor] = as_parameter(ir.Tensor(tensor.name, tensor.dtype, shape, tensor.format))
    names, retarget = Speller(), ir.tensor_replacer(plain)
    nests = tuple(_nest(block, names.declare(id(block), block.name)) for block in blocks)
    body = (
        *[ir.Alloc(plain[tensor]) for tensor in made if tensor not in listed],
        *ir.map_exprs(nests, lambda expr: retarget(rename(expr))),
    )
    params = tuple(plain.get(each, each) for each in listed)
    attributes = (("global_symbol", "main"), ("tir.noalias", True))
    func = ir.Func("main", params, (), body, attributes=attributes, origin="unchecked")
    check_variables(func)
    return settled(func)


def _inputs_first(tensors: list[ir.Tensor]) -> Iterator[ir.Tensor]:
    seen, pending = set(), [(tensor, False) for tensor in reversed(tensors)]
    while pending:
        tensor, is_ready = pending.pop()
        if is_ready:
            yield tensor
        elif tensor not in seen:
            seen.add(tensor)
            inputs = ir.used_tensors(getattr(tensor, "filled_by", ()))
            pending += [(tensor, True), *[(each, False) for each in reversed(inputs)]]


def _nest(block: ir.Block, name: str) -> ir.Stmt:
    """The block in loops of its own. Its axes are new too, as blocks may share a reduce axis."""
    loops = {axis.var: ir.Var(f"i{n}") for n, axis in enumerate(block.axes)}
    fresh = {axis.var: replace(axis.var) for axis in block.axes}
    in_loops, in_axes = ir.substituter(loops), ir.substituter(fresh)
    axes = tuple(ir.Axis(fresh[a.var], in_loops(a.extent), a.kind) for a in block.axes)
    body, init = (ir.map_exprs(part, in_axes) for part in (block.body, block.init))
    stmt: ir.Stmt = ir.Block(name, axes, tuple(loops.values()), body, init)
    for loop, axis in reversed(list(zip(loops.values(), axes, strict=True))):
        stmt = ir.For(loop, ir.Range.below(axis.extent), (stmt,))
    return stmt
