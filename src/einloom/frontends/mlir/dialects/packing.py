"""`linalg.pack` and `unpack`, which cut axes into tiles and join them again."""

from einloom import ir
from einloom.frontends.mlir.dialects.tensor import tabulated
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.table import op
from einloom.ops.values import Shape, Value, point_in

_LAYOUT = (
    "?( outer_dims_perm = #outer_dims_perm ?) inner_dims_pos = #inner_dims_pos "
    "inner_tiles = [inner_tiles] into %out : T(x) -> T(out) =same"
)


def _layout(step: OpReader, plain: Value, packed: Value) -> tuple[list[int], dict[int, ir.Expr]]:
    """The order of the outer axes, and the tile of each axis that is cut."""
    axes = list(range(plain.rank))
    order, cut = (
        step.list_of("outer_dims_perm", int, []) or axes,
        step.list_of("inner_dims_pos", int),
    )
    tiles = step.mixed("inner_tiles")
    is_valid = sorted(order) == axes and len(set(cut) & set(axes)) == len(cut) == len(tiles)
    if not is_valid or packed.rank != plain.rank + len(cut) or packed.dtype is not plain.dtype:
        raise step.error("its tiles and axes don't fit its operands")
    tile = dict(zip(cut, packed.shape[plain.rank :], strict=True))
    conditions = [*map(ir.equal, tiles, tile.values()), *[ir.less(0, size) for size in tiles]]
    for axis, count in zip(order, packed.shape, strict=False):
        conditions.append(ir.less(plain.shape[axis] - 1, count * tile.get(axis, 1)))
    step.translator.require(ir.all_of(conditions), f"{step.op.name}: its operands' sizes disagree")
    return order, tile


@op(
    "linalg.pack tensor.pack",
    f"%x ?( padding_value ( %padding : T(padding) ) ?) {_LAYOUT}",
    order="%x %out %padding* [inner_tiles]",
)
def _pack(step: OpReader) -> Item:
    plain, packed = step.tensor("x"), step.tensor("out")
    order, tile = _layout(step, plain, packed)
    if not step.op.names("padding"):
        whole = ir.all_of(ir.equal(plain.shape[axis] % size, 0) for axis, size in tile.items())
        step.translator.require(whole, f"{step.op.name}: a partial tile needs a padding_value")
    point = point_in(packed.shape)
    outer, inner = (
        dict(zip(order, point, strict=False)),
        dict(zip(tile, point[plain.rank :], strict=True)),
    )
    at: Shape = tuple(outer[a] * tile.get(a, 1) + inner.get(a, 0) for a in range(plain.rank))
    padding = (
        step.scalar("padding", plain.dtype)
        if step.op.names("padding")
        else ir.const(0, plain.dtype)
    )
    with step.translator.over(dict(zip(point, packed.shape, strict=True))):
        inside = step.translator.bounds.simplify(ir.all_of(map(ir.less, at, plain.shape)))
    return tabulated(step, packed.shape, point, ir.if_then_else(inside, plain.at(at), padding))


@op("linalg.unpack tensor.unpack", f"%x {_LAYOUT}", order="%x %out [inner_tiles]")
def _unpack(step: OpReader) -> Item:
    packed, plain = step.tensor("x"), step.tensor("out")
    order, tile = _layout(step, plain, packed)
    return packed.view(
        plain.shape,
        lambda at: (*[at[a] // tile.get(a, 1) for a in order], *[at[a] % tile[a] for a in tile]),
    )
