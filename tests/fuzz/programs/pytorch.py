"""`torch.compile` against eager PyTorch: random functions of tensors, and random networks."""

import warnings
from types import MappingProxyType

import numpy as np
import pytest
import torch
from torch import nn

from einloom.plan import scatters
from fuzz import arrays
from fuzz.programs import numpy_source as source

MAPS = [
    *["-{a}", "{a}.abs()", "{a} > 0", "{a}.relu()", "{a} ** 2", "{a} - s", "{a} % 5", "{a} // 3"],
    *["{a}.clamp(-2, 2)", "{a}.sign()", "{a}.to(getattr(torch, {dtype}))", "{a}.fmod(3)"],
    *["{a} + {like}", "{a} - {like}", "{a} * {like}", "torch.add({a}, {like}, alpha=2)"] * 2,
    *["{a}.minimum({like})", "{a} <= {like}", "torch.where({a} > {like}, {a}, 1)", "{a} & {like}"],
    *["{a}.masked_fill({like} > 0, 2)", "torch.addcmul({a}, {a}, {like})", "F.hardtanh({a})"],
]
REDUCTIONS = [
    *["{a}.sum({axes})", "{a}.sum({axis}, True)", "{a}.amax({axis})", "{a}.any({axis})"],
    *["{a}.argmax({axis})", "{a}.min({axis})[1]", "{a} - {a}.amax({axis}, True)", "{a}.max()"],
    *["{a}.cumsum({axis}) % 5", "{a}.cummax({axis})[0]", "{a}.sign().prod({axis})"],
    *["{a}[..., :9].sort(stable=True)[1]", "{a}[..., :20].topk({count})[0]"],
]
PRODUCTS = [
    *["{a} @ {factor}", "torch.einsum({einsum})", "F.linear({a}, {a}[{zeros}][None])"] * 2,
    "F.conv1d({a}, {a}[None, ..., :3], None, {count}, 1)",
    "F.conv_transpose1d({a}, {a}[:, None, :2], None, {count})",
    "F.max_pool1d({a}, 3, {count}, 1, ceil_mode=True)",
]
ARRANGING = [
    *["{a}[{key}]", "{a}.permute({order})"] * 3,
    *["{a}.flip({axis})", "{a}.diagonal({n})", "{a}.flatten()", "{a}.reshape({a}.shape[::-1])"],
    *["{a}.unfold({axis}, {count}, 2)", "{a}.expand(2, *{a}.shape)", "{a}.chunk(3, {axis})[1]"],
    *["torch.cat([{a}, {same}], {axis})", "torch.stack([{a}, {same}], {axis})", "{a}.tril({n})"],
    *["{a}.roll({n}, {axis})", "F.pad({a}, ({n}, 1))", "F.pad({a}, (1, 2), 'reflect')"],
    *["{a}.repeat_interleave({count}, {axis})", "{a}[{rows}]", "{a}[..., {columns}]"],
    *["{a}.gather(-1, {a}.argmin(-1, True))", "{a}.index_add(0, i % len({a}), {same}[{rows}])"],
    *["F.embedding(i % len({a}), {a})", "{a}.diff(1, {axis})", "{a}.contiguous()"],
]
UPDATES = [
    *["{a}[{key}] {assign} s", "{a} {update} {like}.clone()", "{a}[{same} > 0] = 2"],
    *["{a}[{shifted}] {assign} {same}[{shifted}].clone()", "{a}.clamp_(min=0)"],
]
LAYOUTS = [*arrays.LAYOUTS[:8], *arrays.LAYOUTS[9:12]]  # tensors have no negative strides


def _on_arrays(function):
    def call(*args):
        results = function(*map(_as_tensor, args))
        return [each.numpy() for each in (results if isinstance(results, tuple) else [results])]

    return call


def _as_tensor(arg):
    return torch.from_numpy(arg) if isinstance(arg, np.ndarray) else arg


class Program(source.Program):
    namespace = MappingProxyType({"torch": torch, "F": nn.functional})
    errors, permute, updates = (*source.NUMPY_ERRORS, RuntimeError, Warning), "permute", UPDATES
    maps, given = MAPS, staticmethod(_as_tensor)

    def __init__(self, case):
        def prepare(place, array):
            fits = array.dtype.name in arrays.DTYPES
            return arrays.laid_out(case, np.array(array.real, None if fits else "f4"), LAYOUTS)

        families = [MAPS, MAPS, REDUCTIONS, PRODUCTS, ARRANGING, ARRANGING, UPDATES]
        with warnings.catch_warnings():  # PyTorch's own tracing gets this deprecated write wrong
            warnings.filterwarnings("error", r"Use of \w+ on expanded tensors")
            super().__init__(case, families, prepare=prepare)


def _compiled(case, model):
    torch.compiler.reset()
    options = {"dynamic": case.chance(0.25), "options": {"strict": True}}
    case.note(options)
    return torch.compile(model, backend="einloom", fullgraph=True, **options)


@torch.no_grad()
def check_function(case):
    program = Program(case)
    function = program.function(endings=())
    try:
        case.compare(_on_arrays(_compiled(case, function)), _on_arrays(function), program.arguments)
    except (torch._dynamo.exc.Unsupported, torch._dynamo.exc.TorchRuntimeError):  # Dynamo's own
        return False
    return True


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


def _layer(case, channels, width):
    pick, size, outputs = case.pick, case.pick(1, 1, 2, 3, 3, 3, 5), case.pick(1, 5, 8, 24, 33)
    groups = pick(1, 1, *[n for n in (2, 4, channels) if channels % n == 0])
    window = size, pick(1, 1, 2), pick(0, size // 2)
    outputs = outputs if groups == 1 else groups * pick(1, 2)
    return pick(
        *[lambda: nn.Conv2d(channels, outputs, *window, pick(1, 1, 2), groups, pick(0, 1))] * 6,
        *[lambda: nn.BatchNorm2d(channels), lambda: nn.Linear(width, outputs)] * 2,
        lambda: nn.ConvTranspose2d(channels, outputs, *window, groups=groups),
        lambda: nn.ConvTranspose2d(
            channels, outputs, size + 1, (3, 2), 1, 1, groups, 1, pick(1, 2)
        ),
        lambda: Residual(nn.Conv2d(channels, channels, 3, 1, 1), nn.ReLU()),
        lambda: pick(nn.MaxPool2d, nn.AvgPool2d)(*window, ceil_mode=case.chance(0.3)),
        lambda: pick(nn.AdaptiveAvgPool2d(pick(1, 3)), nn.Upsample(None, 2, "bilinear")),
        lambda: pick(nn.ReLU, nn.ReLU6, nn.GELU, nn.SiLU, nn.Hardswish, nn.Tanh)(),
        lambda: pick(nn.Softmax(pick(1, -1)), nn.ReflectionPad2d(1)),
        lambda: pick(nn.LayerNorm(width, 0.1), nn.GroupNorm(1, channels, 0.1)),
    )()


@torch.no_grad()
def _network(case):
    """A model, an input and its output."""
    torch.manual_seed(case.seed)
    shape = case.pick(1, 1, 2), case.pick(1, 3, 8, 16, 25), *case.rng.sample(range(3, 20), 2)
    layout = case.pick(torch.contiguous_format, torch.channels_last)
    x = y = torch.randn(shape).contiguous(memory_format=layout)
    model = nn.Sequential()
    for _ in range(case.rng.randint(1, 5)):
        layer = _layer(case, y.shape[1], y.shape[3]).eval()
        for name, tensor in layer.state_dict().items():
            if isinstance(layer, nn.BatchNorm2d) and not name.startswith("num"):
                tensor.uniform_(0.5, 1.5)
        try:
            y = layer(y)
        except RuntimeError:  # the window is larger than the image
            continue
        model.append(layer)
    case.note(model)
    return model, x, y


@torch.no_grad()
def check_network(case):
    model, x, y = _network(case)
    if not y.isfinite().all():
        return False
    tolerance = 500 * max(1, y.abs().max().item())
    return case.expect(_on_arrays(_compiled(case, model)), [x.numpy()], y.numpy(), None, tolerance)


def check_training(case):
    """In float64, where rounding doesn't move a value across a kink."""
    model, x, y = _network(case)
    model, x = model.double().train(y.numel() > y.shape[1]), x.double().requires_grad_()
    leaves, weights = [x, *model.parameters()], torch.randn(y.shape, dtype=torch.float64)
    try:
        want = torch.autograd.grad(model(x), leaves, weights)
    except ValueError:  # a batch norm with one value for each channel
        return False
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scatters, "FEW_ELEMENTS", case.pick(0, 0, scatters.FEW_ELEMENTS))
        got = torch.autograd.grad(_compiled(case, model)(x), leaves, weights)
    scale = max(each.abs().max().item() for each in want)
    return torch.testing.assert_close(got, want, rtol=1e-7, atol=1e-7 * (1 + scale))
