"""Each operator in the PyTorch door's table, alone or with its gradient, against eager mode.

Eager mode runs behind Dynamo's guards too, whose 20 µs or so no backend can avoid.
"""

import math
from functools import partial
from importlib.util import find_spec

from benchmarks.sweep import Case, by_name, lambda_of

SIZES = [20_000, 200_000, 2_000_000]
DTYPES = ["float32", "float64", "bfloat16", "int64", "int32", "uint8", "bool"]
_DTYPE_SHARES = [0.55, 0.1, 0.1, 0.1, 0.05, 0.05, 0.05]
_ATTEMPTS, _GRADIENT_ATTEMPTS = 30, 12

# x and y are alike, m is a mask, g holds indices like them, i lists indices, v is as long as a row,
# and k is a small integer. A and B can be multiplied, and so can the stacks P and Q. I is a batch
# of images, W holds filters for them and c has a number for each channel. T is a table, r lists
# its rows and o cuts that list into bags. H holds heads of attention.
_NAMES = "xymgivkABPQIWcTroH"
_USUAL = ["x", "x", "x, y", "x, y", "x, 3", "x, v"]
_FOLDS = ["x, 0", "x, -1", "x"]
_ARGUMENTS = {
    "sum prod amax amin any all mean argmax argmin max min var std var_mean std_mean": _FOLDS,
    "cumsum cumprod cummax cummin logcumsumexp": _FOLDS[:2],
    "_softmax _log_softmax": ["x, 0, False", "x, -1, False"],
    "sort": ["x", "x, 0", "x, -1, True"],
    "topk kthvalue": ["x, min(k, x.shape[-1])", "x, min(k, len(x)), 0", "x, x.shape[-1] // 2"],
    "bucketize": ["x, torch.arange(k * k)"],
    "searchsorted": ["torch.arange(k * 100), x"],
    "mm _int_mm": ["A, B", "A[:1], B", "B.T, A.T"],
    "addmm": ["B[0], A, B"],
    "addmv": ["A[:, 0], A, B[:, 0]"],
    "bmm": ["P, Q"],
    "baddbmm": ["Q[:, :1], P, Q"],
    "addbmm": ["Q[0, 0], P, Q"],
    "index_select": ["x, 0, i", "x, -1, i"],
    "embedding": ["T, r"],
    "gather": ["x, 0, g", "x, -1, g"],
    "index": ["x, [i]"],
    "index_put": ["x, [m], y.flatten()[0]", "x, [i], y[: len(i)], True"],
    "index_add": ["x, 0, i, y[: len(i)]"],
    "index_fill": ["x, -1, i, 1"],
    "index_reduce": ["x, 0, i, y[: len(i)], 'amax'"],
    "scatter": ["x, -1, g, 1"],
    "scatter_add": ["x, 0, g, y", "x, -1, g, y"],
    "scatter_reduce": ["x, 0, g, y, 'amax'", "x, -1, g, y, 'mean'"],
    "masked_scatter": ["x, m, y"],
    "masked_fill": ["x, m, 1"],
    "where": ["m, x, y"],
    "addcmul addcdiv": ["x, y, v"],
    "clamp": ["x, 1, 3"],
    "flip": ["x, [0]", "x, [-1]"],
    "repeat": ["x, [2] * x.ndim"],
    "cat stack": ["[x, y]", "[x, y], -1"],
    "constant_pad_nd reflection_pad2d replication_pad2d": ["I, [1, 1, 1, 1]"],
    "reflection_pad1d replication_pad1d": ["P, [1, 1]"],
    "reflection_pad3d replication_pad3d": ["I[None], [1] * 6"],
    "_adaptive_avg_pool3d adaptive_max_pool3d": ["I, [2, k, k]"],
    "_safe_softmax": _FOLDS[:2],
    "index_copy": ["x, 0, torch.arange(len(i)), y[: len(i)]"],
    "slice_scatter": ["x, y[1:], 0, 1"],
    "select_scatter": ["x, y[0], 0, 1"],
    "diagonal_scatter": ["A, A.diagonal()"],
    "hardswish zeros_like ones_like": ["x"],
    "full_like fill": ["x, 3"],
    "floor_divide complex polar": ["x, y"],
}
# Operators that people reach by other names.
_CALLS = {
    "native_layer_norm": ["F.layer_norm(x, v.shape, v, v)"],
    "native_group_norm": ["F.group_norm(I, 4, c, c)"],
    "native_batch_norm": ["F.batch_norm(I, None, None, c, c, True)"],
    "_native_batch_norm_legit_no_training": ["F.batch_norm(I, c.detach(), c.detach(), c, c)"],
    "convolution": ["F.conv2d(I, W, padding=1)", "F.conv2d(I, W, stride=2)"],
    "_convolution": ["F.conv2d(I, W[:, :1], groups=len(W))", "F.conv_transpose2d(I, W, stride=2)"],
    "max_pool2d_with_indices": ["F.max_pool2d(I, 2)", "F.max_pool2d(I, 3, 2, 1)"],
    "avg_pool2d": ["F.avg_pool2d(I, 2)", "F.avg_pool2d(I, 3, 1, 1)"],
    "_adaptive_avg_pool2d": ["F.adaptive_avg_pool2d(I, k)"],
    "adaptive_max_pool2d": ["F.adaptive_max_pool2d(I, k)"],
    "max_pool3d_with_indices": ["F.max_pool3d(I, 2)"],
    "avg_pool3d": ["F.avg_pool3d(I, 2)"],
    "_cdist_forward": ["torch.cdist(A, B.T, 1)"],
    "_embedding_bag": [f"F.embedding_bag(r, T, o, mode='{mode}')" for mode in ("sum", "max")],
    "_embedding_bag_forward_only": ["F.embedding_bag(r, T, o)"],
    "_scaled_dot_product_flash_attention_for_cpu": ["F.scaled_dot_product_attention(H, H, H)"],
    "_to_copy": ["x.float()", "x.bfloat16()", "x.long()"],
    "clone": ["x.clone()", "x.transpose(0, -1).contiguous()"],
}
ARGUMENTS = by_name(_ARGUMENTS)


def _texts():
    """Gradients have rows of their own, which their operators reach. A view does no work."""
    import torch

    from einloom.frontends.torch import ops, table  # noqa: F401  (`ops` fills the table)

    names = dict.fromkeys(row[6:].partition(".")[0] for row in table.ROWS if "aten::" in row)
    for name in names:
        packet = getattr(torch.ops.aten, name)
        overloads = [getattr(packet, each) for each in packet.overloads()]
        if name in _CALLS:
            yield name, _CALLS[name]
        elif name in ARGUMENTS or any(torch.Tag.pointwise in each.tags for each in overloads):
            yield name, [f"aten.{name}({form})" for form in ARGUMENTS.get(name, _USUAL)]


def _arguments(rng, names, size, dtype):
    import torch

    def between(low, high):
        return round(math.exp(rng.uniform(math.log(low), math.log(high))))

    def values(*shape):
        numbers = torch.from_numpy(rng.uniform(0.1, 9, shape))
        return numbers < 4.5 if dtype == "bool" else numbers.to(getattr(torch, dtype))

    def like_x():
        return values(*shape[::-1]).permute(*range(len(shape))[::-1]) if turned else values(*shape)

    def below(limit, *shape):
        return torch.from_numpy(rng.integers(limit, size=shape))

    shape = [max(round(size**share), 2) for share in rng.dirichlet([2] * rng.integers(1, 4))]
    turned, depth, channels = rng.random() < 0.2, between(8, 512), 4 * between(1, 24)
    rows, batch, stack = max(size // depth // 4, 2), between(1, 16), between(2, 64)
    side, few = max(math.isqrt(size // 2 // channels // batch), 4), max(rows // stack, 2)
    image_format = torch.channels_last if turned else torch.contiguous_format
    makers = {
        "x": like_x,
        "y": like_x,
        "m": lambda: torch.from_numpy(rng.random(shape) < 0.5),
        "g": lambda: below(min(shape), *shape),
        "i": lambda: below(min(shape), min(shape)),
        "v": lambda: values(shape[-1]),
        "k": lambda: int(rng.integers(2, 12)),
        "A": lambda: values(rows, depth),
        "B": lambda: values(depth, between(4, 512)),
        "P": lambda: values(stack, few, depth),
        "Q": lambda: values(stack, depth, between(4, 128)),
        "I": lambda: values(batch, channels, side, side).contiguous(memory_format=image_format),
        "W": lambda: values(channels, channels, 3, 3),
        "c": lambda: values(channels),
        "T": lambda: values(8 * rows, depth),
        "r": lambda: below(8 * rows, 4 * rows),
        "o": lambda: torch.arange(0, 4 * rows, between(1, 50)),
        "H": lambda: values(batch, 4, between(8, math.isqrt(size // batch) + 8), 32) / 9,
    }
    return [makers[name]() for name in names]


def _with_gradient(function):
    import torch

    seeds = []

    def both_ways(*arguments):
        result = function(*arguments)
        result = result[0] if isinstance(result, tuple) else result
        seeds[:] = seeds or [torch.ones_like(result)]
        leaves = [each for each in arguments if getattr(each, "requires_grad", False)]
        return result, *torch.autograd.grad(result, leaves, seeds, materialize_grads=True)

    return both_ways


def _described(value):
    if isinstance(value, int):
        return str(value)
    layout = "" if value.is_contiguous() else " turned"
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}{layout}"


def _as_arrays(result):
    """Ties may be broken either way, so only the first of several results is compared."""
    first = (result[0] if isinstance(result, tuple) else result).detach()
    return (first.float() if first.dtype.itemsize == 2 else first).resolve_conj().numpy()


def _drawn(rng, texts, is_backward):
    """A call that PyTorch accepts."""
    import torch

    scope = {"torch": torch, "aten": torch.ops.aten, "F": torch.nn.functional}
    refusals = 0
    for _ in range(_ATTEMPTS):
        body, dtype = rng.choice(texts), rng.choice(DTYPES, p=_DTYPE_SHARES)
        if is_backward and "float" not in dtype:
            continue
        text, names = lambda_of(body, _NAMES)
        theirs, ours = eval(text, scope), eval(text, scope)
        way = _with_gradient if is_backward else lambda function: function
        arguments = _arguments(rng, names, int(rng.choice(SIZES) * rng.uniform(0.7, 1.3)), dtype)
        for each in arguments if is_backward else ():
            if isinstance(each, torch.Tensor) and each.is_floating_point():
                each.requires_grad_()
        try:
            _as_arrays(way(theirs)(*arguments))
        except Exception:
            if is_backward and (refusals := refusals + 1) == _GRADIENT_ATTEMPTS:
                break
            continue
        torch.compiler.reset()
        label = f"{body}{' and back' * is_backward}  on {', '.join(map(_described, arguments))}"
        sides = [
            way(torch.compile(function, backend=backend, dynamic=False))
            for function, backend in ((theirs, "eager"), (ours, "einloom"))
        ]
        return Case(label, *sides, tuple(arguments), _as_arrays)
    return None


def makers():
    texts = _texts() if find_spec("torch") else ()
    return {
        f"torch.{name}{'.backward' * is_backward}": partial(
            _drawn, texts=each, is_backward=is_backward
        )
        for name, each in texts
        for is_backward in (False, True)
    }
