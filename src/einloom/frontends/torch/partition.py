"""Cuts an ATen graph into kernels, and whatever PyTorch has to run between them.

Views and sizes belong to neither side. A kernel indexes what a view looks at, and PyTorch makes a
view again only if it needs one, so results alias each other and the inputs just as in eager mode.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from operator import getitem
from typing import Any

import torch
from torch import fx

from einloom import ir
from einloom.frontends.torch import draws, gpu, pruning, quantized
from einloom.frontends.torch.kernel import GraphKernel
from einloom.frontends.torch.nodes import (
    Unsupported,
    example,
    is_size,
    is_view,
    is_write,
    name_of,
    source_of,
    target_of,
    tensors_of,
)
from einloom.frontends.torch.ops.attention import unify_lengths
from einloom.frontends.torch.replanning import for_any_size
from einloom.frontends.torch.segment import Segment
from einloom.frontends.torch.sizes import SYMBOLIC
from einloom.ops.values import ZERO

_PROCEDURES = ("sort", "topk", "kthvalue", "_embedding_bag", "_embedding_bag_forward_only")
_STRIDING = ("permute", "select", "slice", "squeeze", "t", "transpose", "unsqueeze", "view")


def partitioned(
    module: fx.GraphModule,
    weights: Collection[fx.Node],
    pruned: Collection[fx.Node],
    freeze: bool,
    lacking: Callable[[str, fx.Node], None],
) -> fx.GraphModule:
    """An equal module that calls kernels. `lacking` is told of each operator that is left in it."""
    if (device := gpu.graph_gpu(module)) is not None:
        weights = pruned = ()
    unify_lengths(module.graph)
    partition = _Partition(module, weights, freeze, device)
    for node in list(module.graph.nodes):
        if node.op == "output":
            partition.finish(node)
        elif node.op != "call_function" or pruning.make_sparse(node, pruned, freeze):
            partition.leave(node)
        elif is_write(node):
            partition.postpone(node)
        elif draws.is_draw(node) and not _reads_data(node):
            partition.draw(node)
        elif device is not None and not is_size(node) and gpu.is_elsewhere(node, device):
            partition.leave(node)
        elif not is_size(node):
            partition.keep_procedures_apart(node)
            try:
                partition.segment.translate(node)
            except Unsupported as form:
                if _computes(node):
                    lacking(f"{name_of(node)} {form}".strip(), node)
                partition.leave(node)
    return fx.GraphModule(module, partition.graph)


def _reads_data(draw: fx.Node) -> bool:
    read = [node for node in draw.all_input_nodes if node is not draws.template_of(draw)]
    return any(tensors_of(example(node)) for node in read)


def _only_strides(node: fx.Node) -> bool:
    """Whether it is a view that `as_strided` could make."""
    if getattr(node.target, "_opname", None) not in _STRIDING:
        return False
    return is_view(node) and bool(example(node).dtype == example(node.args[0]).dtype)


def _computes(node: fx.Node) -> bool:
    """A view, an assertion and `item` do no arithmetic, so PyTorch may have them unannounced."""
    if source_of(node) or is_view(node):
        return False
    is_builtin = getattr(node.target, "namespace", None) == "aten"
    return bool(tensors_of(example(node))) or not is_builtin


class _Partition:
    def __init__(
        self, module: fx.GraphModule, weights: Collection[fx.Node], freeze: bool, device: int | None
    ) -> None:
        self.graph, self._gpu = fx.Graph(), device
        self._module, self._weights, self._freeze = module, weights, freeze
        self._outside: dict[fx.Node, None] = {}
        self._copies: dict[fx.Node, fx.Node] = {}
        self._results: set[fx.Node] = set()  # of kernels
        self._assertions: list[fx.Node] = []  # they wait for the segment, so as not to cut it
        self._writes: list[fx.Node] = []
        self._in_procedure = False
        self.segment = self._new_segment()

    def _new_segment(self) -> Segment:
        segment = Segment(self._module, self._outside)
        segment.calls_libraries = self._gpu is None
        return segment

    def leave(self, node: fx.Node) -> None:
        """Gives a node to PyTorch. It goes ahead of the segment unless it needs it."""
        is_blocked = any(map(self._is_pending, node.all_input_nodes))
        if is_blocked and not node.users:
            self._assertions.append(node)
            return
        if is_blocked:
            self._end_segment(node)
        self._outside[node] = None
        self._copy(node)

    def draw(self, node: fx.Node) -> None:
        """It takes after a blank, rather than wait for a tensor that the segment makes."""
        if (template := draws.template_of(node)) and self._is_pending(template):
            with suppress(Unsupported):
                node.replace_input_with(template, self._blank_like(template))
        self.leave(node)

    def _blank_like(self, node: fx.Node) -> fx.Node:
        given, sizes = example(node), self.segment.sizes
        if (order := sizes.order(given)) is None:
            raise Unsupported
        shape = sizes.shape(given)
        symbols = {var: symbol for symbol, var in sizes.variables.items()}
        numbers = [self._evaluated(size, symbols) for size in shape]
        settings = {"dtype": given.dtype, "device": given.device}
        with node.graph.inserting_after(node):
            blank = node.graph.call_function(torch.empty_permuted)
        self._copies[blank] = self.graph.call_function(blank.target, (numbers, order), settings)
        return blank

    def postpone(self, write: fx.Node) -> None:
        """Inputs change last, when nothing reads their old values."""
        if example(write) is not None:
            write.replace_all_uses_with(target_of(write))
        self._writes.append(write)

    def finish(self, output: fx.Node) -> None:
        """The last kernel makes the writes if it can, and then mostly works in place."""
        has_work = any(map(self._is_pending, (output, *self._writes)))
        if has_work and self._writes and not self._assertions and self._gpu is None:
            with suppress(Unsupported):
                self.segment.update(self._writes)
                self._writes.clear()
        if has_work or self._assertions:
            self._end_segment(output)
        for node in (*self._writes, output):
            self._copy(node)

    def keep_procedures_apart(self, node: fx.Node) -> None:
        """A sort is no layer, and in a model's kernel would keep its weights from being packed."""
        if node.target is getitem or not self._weights or is_view(node):
            return
        is_procedure = getattr(node.target, "_opname", None) in _PROCEDURES
        if is_procedure != self._in_procedure and self.segment.computed:
            self._end_segment(node)
        self._in_procedure = is_procedure

    def _is_pending(self, node: fx.Node) -> bool:
        if node in self._copies:
            return False
        return node in self.segment.computed or any(map(self._is_pending, node.all_input_nodes))

    def _copy(self, node: fx.Node) -> fx.Node:
        if node not in self._copies:
            self._copies[node] = self._direct_view(node) or self.graph.node_copy(node, self._copy)
        return self._copies[node]

    def _direct_view(self, node: fx.Node) -> fx.Node | None:
        """A chain of views of a kernel's result, whose layout we know, is one call."""
        base = node
        while _only_strides(base):
            base = base.all_input_nodes[0]
        if base is node or base not in self._results:
            return None
        view = example(node)
        layout = tuple(view.shape), view.stride(), view.storage_offset()
        if not all(type(number) is int for number in (*layout[0], *layout[1], layout[2])):
            return None
        return self.graph.call_method("as_strided", (self._copies[base], *layout))

    def _end_segment(self, reader: fx.Node) -> None:
        segment, self.segment = self.segment, self._new_segment()

        def escapes(node: fx.Node) -> bool:
            others = (user for user in node.users if user not in segment.computed)
            return any(u is reader or not (is_view(u) or is_size(u)) or escapes(u) for u in others)

        outputs = [n for n in segment.computed if isinstance(example(n), torch.Tensor)]
        outputs = list(filter(escapes, outputs))
        func = segment.function(outputs, self._weights)
        symbols = {var: symbol for symbol, var in segment.sizes.variables.items()}
        given = [
            self._number(symbols[p]) if isinstance(p, ir.Var) else self._copy(segment.inputs[p])
            for p in func.params
        ]
        split = len(given) - len(func.constants)
        if self._gpu is None:
            weights = [segment.inputs[p] for p in func.params[split:] if isinstance(p, ir.Tensor)]
            changeable = [n for n, node in enumerate(weights) if not quantized.is_constant(node)]
            compile = partial(GraphKernel, changeable=changeable, freeze=self._freeze)
            kernel = for_any_size(func, lambda each: compile(each).function())
        else:
            kernel = gpu.gpu_kernel(func, self._gpu)
        call = self.graph.call_function(kernel, (given[:split], given[split:]))
        for place, node in enumerate(outputs):
            result, sizes = self.graph.call_function(getitem, (call, place)), segment.sizes
            made, expected = func.results[place], example(node)
            layout = (*sizes.steps(expected), ir.as_index(sizes.number(expected.storage_offset())))
            if layout != (*made.steps, ZERO) or ZERO in made.shape:
                numbers = [self._evaluated(each, symbols) for each in layout]
                result = self.graph.call_function(_laid_out, (result, *numbers))
            self._copies[node] = result
            self._results.add(node)
        while self._assertions:
            self._copy(self._assertions.pop(0))

    def _number(self, symbol: Any) -> fx.Node:
        """Where PyTorch has the value of a symbol."""

        def is_it(number: Any) -> bool:
            return isinstance(number, SYMBOLIC) and number.node.expr == symbol

        for node in self._outside:
            if is_it(given := example(node)):
                return self._copies[node]
            if isinstance(given, torch.Tensor):
                for method in ("size", "stride"):
                    for axis, number in enumerate(getattr(given, method)()):
                        if is_it(number):
                            return self.graph.call_method(method, (self._copies[node], axis))
        raise ir.TraceError(f"the graph doesn't say where the size {symbol} comes from")

    def _evaluated(self, index: ir.Expr, symbols: dict[ir.Var, Any]) -> Any:
        def evaluate(*values: float) -> int | None:
            known = [ir.const(n, var.dtype) for var, n in zip(variables, values, strict=True)]
            return ir.constant(ir.substitute(index, dict(zip(variables, known, strict=True))))

        if not (variables := list(index.variables)):
            return evaluate()
        if isinstance(index, ir.Var):
            return self._number(symbols[index])
        return self.graph.call_function(
            evaluate, tuple(self._number(symbols[v]) for v in variables)
        )


def _laid_out(tensor: torch.Tensor, *layout: int) -> torch.Tensor:
    """With these strides and offset, on which a later view may rely."""
    *strides, offset = layout
    if not tensor.numel():
        return tensor.new_empty_strided(tensor.shape, strides)
    if not offset and all(
        n == 1 or a == b for n, a, b in zip(tensor.shape, tensor.stride(), strides, strict=True)
    ):
        return tensor.as_strided_(tensor.shape, strides)
    last = sum((size - 1) * step for size, step in zip(tensor.shape, strides, strict=True))
    memory = tensor.new_zeros(offset + last + 1)
    return memory.as_strided_(tensor.shape, strides, offset).copy_(tensor)
