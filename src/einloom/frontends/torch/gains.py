"""Whether a graph saves more than it costs to call. If not, PyTorch runs it as it was written."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from einloom.frontends.torch.nodes import example, is_view, source_of, tensors_of
from einloom.frontends.torch.sizes import hint

# All in nanoseconds, as `make sweep` finds them. Most of a call's cost is AOTAutograd's.
_CALL, _CALL_WITH_GRADIENTS = 40_000, 100_000
_DISPATCH = 2_000  # for each operator
_PASS = 0.2  # for each element of an operator that fuses with another
# For each element, of the operators that we run faster even alone.
_SAVINGS = {
    re.compile(r"sort|topk|kthvalue|searchsorted|bucketize|max_pool|cdist"): 3,
    re.compile(r"convolution|attention|transformer|recurrent|rnn|scatter_|^arg|^var|^std"): 1,
    re.compile(r"mm$|mv$|trilinear|softmax|norm|remainder|fmod|floor_divide|atan2"): 0.2,
}
_TRAINED_FASTER = re.compile(r"sort|topk|kthvalue|softmax|^var|^std|recurrent|rnn|bag")
_MANY_OPERATORS = _CALL_WITH_GRADIENTS // _DISPATCH


class Gain(NamedTuple):
    fixed: float
    per_element: float  # of the inputs

    def pays(self, inputs: Sequence[Any]) -> bool:
        if not self.per_element:
            return self.fixed > 0
        elements = sum(each.numel() for each in inputs if isinstance(each, torch.Tensor))
        return self.fixed + self.per_element * elements > 0


def may_be_slight(graph: fx.Graph) -> bool:
    return sum(node.op.startswith("call") for node in graph.nodes) < _MANY_OPERATORS


def gain_of(graph: fx.Graph, *, is_training: bool) -> Gain:
    """Of an ATen graph, over eager mode, for inputs in proportion to its examples."""
    working = [node for node in graph.nodes if _works(node)]
    sizes = [max(map(_elements, (node, *node.all_input_nodes))) for node in working]
    saved = _PASS * (sum(sizes) - max(sizes, default=0))
    for node, size in zip(working, sizes, strict=True):
        name = getattr(node.target, "_opname", "")
        saved += size * next((n for names, n in _SAVINGS.items() if names.search(name)), 0)
    if is_training and _is_one_call(working) and not any(map(_trains_faster, working)):
        return Gain(-1, 0)
    inputs = graph.find_nodes(op="placeholder")
    varies = any(isinstance(example(node), torch.SymInt) for node in inputs)
    given = sum(map(_elements, inputs)) if varies else 0
    fixed = _DISPATCH * len(working) - (_CALL_WITH_GRADIENTS if is_training else _CALL)
    return Gain(fixed, saved / given) if given else Gain(fixed + saved, 0)


def _is_one_call(nodes: Sequence[fx.Node]) -> bool:
    """Of the user's. Eager mode has one kernel for each way, however the graph spells it out."""
    calls = {name for node in nodes for name, _ in node.meta.get("source_fn_stack", ())[-1:]}
    return len(calls) == 1


def _trains_faster(node: fx.Node) -> bool:
    return bool(_TRAINED_FASTER.search(getattr(node.target, "_opname", "")))


def _works(node: fx.Node) -> bool:
    is_call = node.op == "call_function" and not (is_view(node) or source_of(node))
    return is_call and bool(tensors_of(example(node)))


def _elements(node: fx.Node) -> int:
    shapes = [tensor.shape for tensor in tensors_of(example(node))]
    return max((math.prod(hint(size) or 1 for size in shape) for shape in shapes), default=0)
