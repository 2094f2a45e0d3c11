"""What the nodes of an ATen graph say about themselves."""

import operator
import re
from typing import Any

import torch
from torch import fx
from torch._ops import OpOverload

from einloom import ir

DTYPES = {getattr(torch, name): dtype for name, dtype in ir.ALL_DTYPES.items()}

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_UNDECLARED_VIEWS = ("aten::_unsafe_view", "aten::unsafe_split", "aten::unsafe_split_with_sizes")


class Unsupported(Exception):
    """PyTorch has to run this node. The message says which form of the operator it is, if any."""


def example(node: Any) -> Any:
    """A tensor without data, or a symbolic number, or several: what stands for a node's result."""
    return node.meta.get("val") if isinstance(node, fx.Node) else node


def tensors_of(result: Any) -> list[torch.Tensor]:
    each = result if isinstance(result, list | tuple) else [result]
    return [item for item in each if isinstance(item, torch.Tensor)]


def dtype_of(tensor: torch.Tensor) -> ir.DType:
    if tensor.dtype not in DTYPES or tensor.layout is not torch.strided:
        raise Unsupported(f"of {tensor.layout if tensor.dtype in DTYPES else tensor.dtype}")
    return DTYPES[tensor.dtype]


def source_of(node: fx.Node) -> fx.Node | None:
    """The node with several results that this one picks from."""
    picked = node.args[0] if node.target is operator.getitem else None
    return picked if isinstance(picked, fx.Node) else None


def is_view(node: fx.Node) -> bool:
    target = (source_of(node) or node).target
    return isinstance(target, OpOverload) and (target.is_view or target.name() in _UNDECLARED_VIEWS)


def is_write(node: fx.Node) -> bool:
    """Whether it changes an input of the graph in place."""
    target = node.target
    if not (isinstance(target, OpOverload) and target._schema.is_mutable):
        return False
    return str(target._opname).endswith("_") and target_of(node).op == "placeholder"


def target_of(write: fx.Node) -> fx.Node:
    return write.all_input_nodes[0]


def is_size(node: fx.Node) -> bool:
    """Whether it works out a number from sizes, and from other numbers that are known already."""
    if node.op != "call_function" or source_of(node) or node.meta.get("unbacked_bindings"):
        return False
    if isinstance(node.target, OpOverload):
        return node.target.name().startswith("aten::sym_") and example(node) is not None
    numbers = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
    return isinstance(example(node), numbers)


def name_of(node: fx.Node) -> str:
    if isinstance(node.target, OpOverload):
        return str(node.target.overloadpacket)
    wrapped = node.args[0] if node.args else None  # a custom operator that writes to its arguments
    if isinstance(wrapped, OpOverload):
        return str(wrapped.overloadpacket)
    return getattr(node.target, "__name__", str(node.target))


def location_of(node: fx.Node) -> ir.Location | None:
    """The innermost line that isn't PyTorch's own."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0] + "/")]
    return ir.Location(own[-1][0], int(own[-1][1])) if own else None
