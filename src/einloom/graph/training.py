"""A training step's 3x3 convolutions, and their gradients by the inputs, in Winograd's form.

PyTorch decides how the activations lie, so each is copied to have its channels side by side. The
weights change between calls, and are transformed at each. The gradient by the weights stays direct:
there, a large pixel would swamp the taps that never meet it.
"""

from dataclasses import replace

from einloom import ir
from einloom.graph import winograd
from einloom.graph.layouts import fastest, with_last
from einloom.ir.regions import rewritten
from einloom.plan import sizes
from einloom.plan.program import Program, copy
from einloom.plan.winograd import CACHED, Convolution, as_spatial, table, volume

# These repay the copies, and the transform of the weights.
_FEWEST_CHANNELS, _FEWEST_PIXELS = 48, 512


def with_channels_last(program: Program) -> Program:
    """Around each op that `with_fewer_products` will rewrite."""
    ops, turned = list[ir.Generic](), dict[tuple[ir.Tensor, int], ir.Tensor]()
    pads = {t: op for t, op in program.producers().items() if _is_pad(op)}

    def turn(tensor: ir.Tensor, dimension: int, user: ir.Generic) -> ir.Tensor:
        if fastest(tensor) == dimension:
            return tensor
        if (tensor, dimension) not in turned:
            laid = turned[tensor, dimension] = with_last(tensor, dimension)
            if pad := pads.get(tensor):  # it can then be padded in place
                pad = reading(pad, pad.values[0], pad.outs[0].at[dimension])
                ops.append(replace(pad, outs=(replace(pad.outs[0], tensor=laid),)))
            else:
                ops.append(copy(tensor, laid, user.location))
        return turned[tensor, dimension]

    def reading(op: ir.Generic, element: ir.Expr, along: ir.Expr) -> ir.Generic:
        if not isinstance(element, ir.Load) or along not in element.indices:
            return op
        source = turn(element.tensor, element.indices.index(along), op)
        return rewritten(op, ir.tensor_replacer({element.tensor: source}))

    for op in program.ops:
        if conv := _gaining(op):
            channel, feature, (out,) = conv.channels[-1].var, conv.features[-1].var, op.outs
            laid = with_last(out.tensor, out.at.index(feature))
            op = reading(op, conv.image, channel)
            if fastest(laid) == fastest(out.tensor):
                ops.append(op)
            else:
                ops.append(replace(op, outs=(replace(out, tensor=laid),)))
                ops.append(copy(laid, out.tensor, op.location))
        else:
            ops.append(op)
    return program.having(ops).pruned()


def with_fewer_products(program: Program) -> tuple[Program, dict[ir.Tensor, ir.Generic]]:
    """As for fixed weights, but that each step is an output, and so has a layer to itself."""
    apart = list[ir.Tensor]()

    def steps(op: ir.Generic) -> list[ir.Generic]:
        if (conv := _gaining(op)) is None:
            return []
        axes = as_spatial(
            [*[slide.offset for slide in conv.slides], *conv.features, *conv.channels]
        )
        turning, weight = table("taps", axes, conv.weight, op)
        ops = [turning, *winograd.guarded(replace(conv, weight=weight))]
        apart.extend(step.outs[0].tensor for step in ops)
        return ops

    program, repairs = winograd.rewritten_by(steps, program)
    return replace(program, outputs=(*program.outputs, *apart)), repairs


def applies(program: Program) -> bool:
    return not program.strict_fp and any(map(_gaining, program.ops))


def _gaining(op: ir.Generic) -> Convolution | None:
    """The convolution that the op is, if it would gain."""
    if (conv := Convolution.of(op)) is None:
        return None
    out = op.outs[0].tensor
    size = sum(sizes.volume(t.shape) * t.dtype.size for t in (conv.image.tensor, out))
    fewest = _FEWEST_CHANNELS if size < CACHED else 2 * _FEWEST_CHANNELS
    is_wide = min(volume(conv.features[-1:]), volume(conv.channels[-1:])) >= fewest
    pixels = volume([*conv.batch, *[slide.place for slide in conv.slides]])
    return conv if is_wide and pixels >= _FEWEST_PIXELS else None


def _is_pad(op: ir.Generic) -> bool:
    is_copy = op.reducer is None and isinstance(op.values[0], ir.Load) and op.where is ir.TRUE
    return is_copy and isinstance(op.outs[0].init, ir.Const)
