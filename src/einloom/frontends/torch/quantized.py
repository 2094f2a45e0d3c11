"""Brings the linear layers of `quantize_dynamic` into Dynamo's graphs.

Such a layer keeps its weights in an opaque object, at which Dynamo gives up. So while it traces for
einloom, it is shown an operator of ours instead, which takes the same weights as plain tensors.
"""

import weakref
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import fx
from torch._dynamo.symbolic_convert import InstructionTranslator

# The others round their inputs in other ways.
_ENGINES = ("x86", "fbgemm")


class _Unpacked(NamedTuple):
    """Only the bias can change, and it is the layer's own tensor."""

    weight: torch.Tensor
    scales: torch.Tensor
    sums: torch.Tensor  # of each row of the weight, less its zero point
    zero_points: torch.Tensor | None
    bias: torch.Tensor | None


# Both by a name for the opaque object. Dynamo would not see a dictionary grow as it traces.
_unpacked = SimpleNamespace()
_packed: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


def _unpack(packed: Any) -> _Unpacked:
    weight, bias = packed.unpack()
    if weight.qscheme() == torch.per_tensor_affine:
        scales = torch.full([len(weight)], weight.q_scale(), dtype=torch.float32, device="cpu")
        zeros = torch.full([len(weight)], weight.q_zero_point(), device="cpu")
    else:
        scales, zeros = weight.q_per_channel_scales(), weight.q_per_channel_zero_points()
    codes, zeros = weight.int_repr(), zeros.int()
    sums = codes.sum(1, dtype=torch.int32) - codes.shape[1] * zeros
    parts = codes, scales.float(), sums, zeros if zeros.any() else None
    held: Any = [x if x is None else torch.nn.Parameter(x, False) for x in parts]
    return _Unpacked._make([*held, bias])


def _name_if_ours(packed: Any) -> str:
    """Dynamo runs this as it traces, and guards the object's identity."""
    compiler = InstructionTranslator.current_tx().output.compiler_fn
    is_ours = getattr(compiler, "__name__", None) == "einloom"
    if not is_ours or torch.backends.quantized.engine not in _ENGINES:
        return ""
    if (name := f"layer_{id(packed)}") not in _packed:
        with torch.inference_mode(False):
            setattr(_unpacked, name, _unpack(packed))
        _packed[name] = packed
        weakref.finalize(packed, delattr, _unpacked, name)
    return name


def _quantized_mm(
    x: torch.Tensor,
    weight: torch.Tensor,
    scales: torch.Tensor,
    sums: torch.Tensor,
    zero_points: torch.Tensor | None,
    bias: torch.Tensor | None,
    reduce_range: bool,
    name: str,
) -> torch.Tensor:
    """This body is for the calls that are left to PyTorch. Others go by the operator's row."""
    return torch.ops.quantized.linear_dynamic.default(x, _packed[name], reduce_range)


def _example(x: torch.Tensor, weight: torch.Tensor, *_: Any) -> torch.Tensor:
    return x.new_empty([*x.shape[:-1], len(weight)])


def is_constant(weight: fx.Node) -> bool:
    """Whether it is an unpacked copy of ours, which nothing else can reach."""
    operator = torch.ops.einloom.quantized_mm.default
    return any(user.target is operator and user.args[1] is weight for user in weight.users)


def _linear_dynamic(X: torch.Tensor, W_prepack: Any, reduce_range: bool = False) -> torch.Tensor:
    """PyTorch keeps the calls at which it would raise an error, or note the lack of a gradient."""
    is_plain = X.dtype == torch.float32 and X.ndim >= 2 and X.device.type == "cpu"
    needs_gradient = X.requires_grad and torch.is_grad_enabled()
    if is_plain and not needs_gradient and (name := _name_if_ours(W_prepack)):
        weight, *others, bias = getattr(_unpacked, name)
        if X.shape[-1] == weight.shape[1]:
            bias = bias if bias is None else bias.detach().view(len(weight))
            return torch.ops.einloom.quantized_mm(X, weight, *others, bias, reduce_range, name)
    return torch.ops.quantized.linear_dynamic.default(X, W_prepack, reduce_range)


torch.library.custom_op("einloom::quantized_mm", _quantized_mm, mutates_args=()).register_fake(
    _example
)
torch.compiler.assume_constant_result(_name_if_ours)
# `substitute_in_graph` is the public form of this, but it takes no operator.
torch.ops.quantized.linear_dynamic._torchdynamo_inline = _linear_dynamic
