"""Windows that slide over an image, and the operators that pool or resample one."""

from collections.abc import Sequence

from einloom import ir
from einloom.frontends.tflite import quantized
from einloom.frontends.tflite.node import Build, Node, as_shape, require, same_type, sizes_of
from einloom.frontends.tflite.quantized import is_quantized
from einloom.ir import Expr, prim
from einloom.ops import layers, resizing
from einloom.ops.formulas.activations import clip
from einloom.ops.formulas.ufuncs import like
from einloom.ops.values import Indices, Value

_SAME, _VALID = 0, 1


def windows(node: Node, image: Sequence[int], sizes: Sequence[int]) -> list[layers.SlidingWindow]:
    """Down and across an image of (batch, height, width, channels)."""
    options, found = vars(node.options), []
    require(options["padding"] in (_SAME, _VALID), f"{options['padding']} is no kind of padding")
    for extent, size, axis in zip(image[1:3], sizes, "hw", strict=True):
        stride, dilation = options[f"stride_{axis}"], options.get(f"dilation_{axis}", 1)
        require(min(size, stride, dilation) > 0, "sizes, strides and dilations must be positive")
        reach = (size - 1) * dilation + 1
        edges = max((extent - 1) // stride * stride + reach - extent, 0)
        edges *= options["padding"] == _SAME
        require(extent > 0 and reach <= extent + edges, f"its window doesn't fit {tuple(image)}")
        found.append(layers.SlidingWindow(size, stride, dilation, edges // 2, edges - edges // 2))
    grown = [int(ir.constant(ir.as_index(w.before) + w.after) or 0) for w in found]
    as_shape((image[0], image[1] + grown[0], image[2] + grown[1], image[3]))
    return found


def _pooled(node: Node, x: Value, combiner: str) -> tuple[Value, Value]:
    """Each window folded, and how many of its elements are in the image."""
    same_type(node.input(0, rank=4), node.output)
    require(x.dtype is ir.FLOAT32 or is_quantized(node.input(0)), f"it can't pool {x.dtype}")
    sliding = windows(node, sizes_of(x.shape), (node.options.height, node.options.width))
    total = layers.pool(node.builder, x, combiner, sliding, channels_last=True)

    def count(point: Indices) -> Expr:
        axes = zip(sliding, point[1:3], x.shape[1:3], strict=True)
        sides = [w.covered(i, extent) if w.after else ir.as_index(w.size) for w, i, extent in axes]
        return ir.cast(ir.product(sides), ir.FLOAT32)

    return total, Value(ir.FLOAT32, total.shape, count)


def _activated(node: Node, x: Expr) -> Expr:
    if not is_quantized(node.output):
        return quantized.clipped(x, *quantized.real_range(node))
    limits = quantized.stored_range(node.output, *quantized.real_range(node))
    return ir.cast(clip(x, *limits), node.output.dtype)


def _max_pool(node: Node) -> Value:
    peak, _ = _pooled(node, node.input(0).value, "max")
    return node.builder.elementwise("activation", lambda x: _activated(node, x), [peak])


def _average_pool(node: Node) -> Value:
    x = node.input(0)

    def mean(total: Expr, count: Expr) -> Expr:
        if total.dtype is ir.FLOAT32:
            return _activated(node, prim("div", total, count))
        # Doubles divide integers exactly enough, and in vectors.
        total, count = ir.cast(total, ir.FLOAT64), ir.cast(count, ir.FLOAT64)
        half = prim("copysign", prim("floor", prim("mul", count, like(count, 0.5))), total)
        return _activated(node, ir.cast(prim("div", prim("add", total, half), count), ir.INT32))

    terms = x.value.cast(ir.INT32) if is_quantized(x) else x.value
    return node.builder.elementwise("average", mean, _pooled(node, terms, "add"))


def _l2_pool(node: Node) -> Value:
    def root(total: Expr, count: Expr) -> Expr:
        return _activated(node, prim("sqrt", prim("div", total, count)))

    require(node.input(0).dtype is ir.FLOAT32, "its input must be float32")
    squares = node.input(0).value.mapped(layers.square)
    return node.builder.elementwise("root", root, _pooled(node, squares, "add"))


def _resized_axes(node: Node) -> list[resizing.ResizedAxis]:
    (batch, *space, depth), sizes = node.input(0, rank=4).shape, node.integers(1, 2)
    require(min(*space, *sizes) > 0, f"it can't resize {space} to {sizes}")
    as_shape((batch, *sizes, depth))
    how = node.options.align_corners, node.options.half_pixel_centers
    return [resizing.ResizedAxis(old, new, *how) for old, new in zip(space, sizes, strict=True)]


def _nearest(node: Node) -> Value:
    picked = resizing.nearest(node.input(0).value, *_resized_axes(node))
    return node.builder.store(picked, None, "resize")


def _bilinear(node: Node) -> Value:
    x, axes, options = node.input(0), _resized_axes(node), node.options
    require(x.dtype is ir.FLOAT32 or is_quantized(x), f"it can't interpolate {x.dtype}")
    require(not (options.align_corners and options.half_pixel_centers), "it aligns in two ways")
    return node.builder.store(resizing.bilinear(x.value, *axes), None, "resize")


OPERATORS: dict[str, Build] = {
    "RESIZE_NEAREST_NEIGHBOR": _nearest,
    "RESIZE_BILINEAR": _bilinear,
    "MAX_POOL_2D": _max_pool,
    "AVERAGE_POOL_2D": _average_pool,
    "L2_POOL_2D": quantized.through_floats(_l2_pool),
}
