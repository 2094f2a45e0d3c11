"""Sparse parameters and results, as the arrays that a call passes."""

from einloom import ir
from einloom.ir.code import Code, widen
from einloom.lower.sparse.arrays import Arrays, Storage, levels


def flatten_params(
    func: ir.Func, unblocked: tuple[ir.Tensor | ir.Var, ...], storage: Storage
) -> tuple[tuple[ir.Tensor | ir.Var, ...], tuple[ir.Expr, ...]]:
    """The flat parameters, and what a call must check of their shapes."""
    params: list[ir.Tensor | ir.Var] = []
    requires = list(func.requires)
    bound: set[ir.Expr] = set()
    for param in func.params:
        if isinstance(param, ir.Var):
            bound.add(param)
        elif not param.is_sparse:
            bound.update(param.shape, param.strides or ())
    for param, stored in zip(func.params, unblocked, strict=True):
        if not (isinstance(param, ir.Tensor) and isinstance(stored, ir.Tensor) and param.is_sparse):
            params.append(param)
            continue
        for axis, extent in enumerate(param.shape):
            if isinstance(extent, ir.Var) and extent not in bound:
                bound.add(extent)
                params.append(extent)
            else:
                params.append(given := ir.Var(f"{param.name}_shape{axis}"))
                requires.append(ir.equal(given, extent))
        params += _declare(stored, storage)
    return tuple(params), tuple(requires)


def _declare(param: ir.Tensor, storage: Storage) -> list[ir.Tensor]:
    def array(part: str, dtype: ir.DType) -> ir.Tensor:
        name = f"{param.name}_{part}"
        return ir.Tensor(name, dtype, (ir.Var(f"{name}_length", low=0),))

    tree = storage.trees[param] = Arrays(param)
    for at, level in enumerate(levels(param)):
        if level.has_positions:
            tree.positions[at] = array(f"pos{at}", tree.format.pos_type)
        if level.has_coordinates:
            tree.coordinates[at] = array(f"crd{at}", tree.format.crd_type)
    storage.values[param] = array("values", param.dtype)
    return [*tree.structure(), storage.values[param]]


def flatten_result(
    code: Code, result: ir.Tensor, extents: tuple[ir.Expr, ...], storage: Storage
) -> list[ir.Tensor]:
    """Ends the function by filling in whatever the result doesn't have yet."""
    if not result.is_sparse:
        return [result]
    shape = ir.Tensor(f"{result.name}_shape", ir.INDEX, (ir.as_index(len(extents)),))
    for axis, extent in enumerate(extents):
        code.set(shape[axis], extent)
    tree = storage.tree(result)
    if result.pattern is not None:
        tree = _copy(code, tree, result)
    return [shape, *tree.structure(), storage.values[result]]


def _copy(code: Code, source: Arrays, result: ir.Tensor) -> Arrays:
    copy = Arrays(result)
    copy.allocate(code, source.sizes)
    for level, positions in source.positions.items():
        with code.each(source.position_count(level)) as at:
            code.set(copy.positions[level][at], positions[at])
    for level, coordinates in source.coordinates.items():
        with code.each(source.sizes[level]) as at:
            fits = coordinates.dtype.bits <= copy.format.crd_type.bits
            value = coordinates[at] if fits else copy.narrowed(level, widen(coordinates[at]))
            code.set(copy.coordinates[level][at], value)
    return copy
