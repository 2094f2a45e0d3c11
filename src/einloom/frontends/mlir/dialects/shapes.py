"""Slices, reshapes and sizes, which tensors and memrefs have alike."""

from einloom import ir
from einloom.frontends.mlir.memrefs import MemRef
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import ShapedType, Type
from einloom.frontends.mlir.table import op
from einloom.ops.arranging import Groups, regrouping
from einloom.ops.values import ONE, ZERO, IndexMap, Indices, Shape, Value

SLICE = "[offsets] [sizes] [strides]"


def _source(step: OpReader) -> Value | MemRef:
    return step.memref("x") if step.op.name.startswith("memref.") else step.tensor("x")


@op("tensor.dim memref.dim", "%x , %axis : T(x) =index", pure=True)
def _dim(step: OpReader) -> Item:
    return step.pick("axis", step.array(step.name("x")).shape)


@op("tensor.rank memref.rank", "%x : T(x) =index", pure=True)
def _rank(step: OpReader) -> Item:
    return ir.as_index(len(_source(step).shape))


@op("tensor.cast memref.cast", "%x : T(x) to T*")
def _cast(step: OpReader) -> Item:
    return _source(step)


def _fits(offset: ir.Expr, size: ir.Expr, stride: ir.Expr, extent: ir.Expr) -> ir.Expr:
    last = offset + (size - 1) * stride
    tests = [test for end in (offset, last) for test in (ir.less(-1, end), ir.less(end, extent))]
    if stride.variables or size.variables:  # `last` mustn't wrap around into range
        is_short = ir.all_of([ir.less(stride, extent), ir.less(-extent, stride)])
        tests += [
            ir.less(size - 1, extent),
            ir.TRUE if stride is ONE else ir.any_of([ir.less(size, 2), is_short]),
        ]
    return ir.any_of([ir.less(size, 1), ir.all_of(tests)])


def window(step: OpReader, whole: Shape, part: Type) -> tuple[Shape, IndexMap]:
    """The shape of a slice, without the axes of size 1 that its type drops, and where it lies."""
    builder = step.translator
    offsets, sizes, strides = (step.mixed(group) for group in ("offsets", "sizes", "strides"))
    if not len(offsets) == len(sizes) == len(strides) == len(whole):
        raise step.error(f"it needs {len(whole)} offsets, sizes and strides")
    if not isinstance(part, ShapedType) or part.shape is None:
        raise step.error(f"a slice can't have type {part}")
    kept: list[int] = []
    for axis, written in enumerate(step.list_of("static_sizes", int)):
        wanted = part.shape[len(kept) :]
        if written != 1 or (wanted and (wanted[0] == 1 or len(wanted) >= len(whole) - axis)):
            kept.append(axis)
    sizes = tuple(map(builder.size, sizes))
    offsets, strides = (
        tuple(builder.let("index", n) if ir.tensors_in(n) else n for n in each)
        for each in (offsets, strides)
    )
    for axis, (offset, size, stride) in enumerate(zip(offsets, sizes, strides, strict=True)):
        fault = f"{step.op.name}: the slice leaves axis {axis} of {builder.shape_text(whole)}"
        builder.require(_fits(offset, size, stride, whole[axis]), fault)

    def source(point: Indices) -> Indices:
        at = dict(zip(kept, point, strict=True))
        return tuple(
            offset + at.get(axis, ZERO) * strides[axis] for axis, offset in enumerate(offsets)
        )

    if len(kept) != len(part.shape):
        raise step.error(f"a slice of {builder.shape_text(sizes)} can't have type {part}")
    return tuple(sizes[axis] for axis in kept), source


@op("tensor.extract_slice memref.subview", f"%x {SLICE} : T(x) to T*")
def _slice(step: OpReader) -> Item:
    source = _source(step)
    return source.view(*window(step, source.shape, step.result))


def reshaped(step: OpReader, source: Value | MemRef, shape: Shape, groups: Groups) -> Item:
    builder, old = step.translator, source.shape
    fault = f"{step.op.name}: {builder.shape_text(old)} can't become {builder.shape_text(shape)}"
    for old_axes, new_axes in groups:
        counts = ir.product(old[a] for a in old_axes), ir.product(shape[a] for a in new_axes)
        builder.require(ir.equal(*counts), fault)
    if isinstance(source, Value) and source.format:  # from each stored entry forwards
        backwards = [(new_axes, old_axes) for old_axes, new_axes in groups]
        return builder.rearrange("reshape", source, shape, regrouping(shape, old, backwards))
    return source.view(shape, regrouping(old, shape, groups))


def _reassociation(step: OpReader, fewer: int, more: int) -> list[list[int]]:
    groups = step.list_of("reassociation", list)
    axes = [axis for group in groups for axis in group]
    if len(groups) != fewer or (groups and (axes != list(range(more)) or not all(groups))):
        raise step.error(f"{groups} doesn't divide {more} axes, in order, into {fewer} groups")
    return [list(map(int, group)) for group in groups]


@op("tensor.collapse_shape memref.collapse_shape", "%x #reassociation : T(x) into T*")
def _collapse(step: OpReader) -> Item:
    source = _source(step)
    groups = _reassociation(step, len(step.result_sizes), len(source.shape))
    shape = tuple(ir.product(source.shape[axis] for axis in group) for group in groups)
    pairs = [(group, [axis]) for axis, group in enumerate(groups)]
    return reshaped(step, source, shape, pairs or [(range(len(source.shape)), [])])


@op(
    "tensor.expand_shape memref.expand_shape",
    "%x #reassociation ?( output_shape [output_shape] ?) : T(x) into T*",
)
def _expand(step: OpReader) -> Item:
    source, sizes = _source(step), step.result_sizes
    groups = _reassociation(step, len(source.shape), len(sizes))
    if "static_output_shape" in step.op.attributes:
        shape = [step.translator.size(size) for size in step.mixed("output_shape")]
    else:  # each group had at most one dynamic size, which follows from the others
        shape = [ONE if size is None else ir.as_index(size) for size in sizes]
        for whole, group in zip(source.shape, groups, strict=True):
            for axis in [axis for axis in group if sizes[axis] is None][:1]:
                shape[axis] = whole // ir.product(shape[each] for each in group)
    if len(shape) != len(sizes):
        raise step.error(f"its output_shape needs {len(sizes)} sizes")
    pairs = [([axis], group) for axis, group in enumerate(groups)]
    return reshaped(step, source, tuple(shape), pairs or [([], range(len(shape)))])


@op("tensor.reshape memref.reshape", "%x ( %shape ) : function")
def _reshape(step: OpReader) -> Item:
    builder, source, sizes = step.translator, _source(step), step.array(step.name("shape"))
    if sizes.shape != (ir.as_index(len(step.result_sizes)),) or not sizes.dtype.is_integer:
        raise step.error(f"its shape must hold {len(step.result_sizes)} integers")
    if isinstance(given := builder.lookup(step.name("shape")), MemRef):
        builder.settled(given.buffer)
        sizes = given.read()
    shape = tuple(
        builder.size(ir.cast(sizes.at((ir.as_index(axis),)), ir.INDEX))
        if n is None
        else ir.as_index(n)
        for axis, n in enumerate(step.result_sizes)
    )
    return reshaped(step, source, shape, [(range(len(source.shape)), range(len(shape)))])
