"""Translates a stretch of an ATen graph into one function of structured ops."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import fx

from einloom import ir
from einloom.frontends.torch import ops  # noqa: F401  (fills the table)
from einloom.frontends.torch.graph import Graph
from einloom.frontends.torch.nodes import (
    Unsupported,
    dtype_of,
    example,
    is_size,
    is_view,
    source_of,
    target_of,
    tensors_of,
)
from einloom.frontends.torch.sizes import SYMBOLIC
from einloom.frontends.torch.table import row_for
from einloom.ir import scopes
from einloom.ops.programs import MutableBuffer
from einloom.ops.values import ZERO, Value

# These say where and how a result is stored, which its example shows.
_STORAGE = ("layout", "device", "pin_memory", "memory_format", "non_blocking")


class Segment(Graph):
    """Views are translated wherever they are read, so only what they view is ever passed on."""

    def __init__(self, module: fx.GraphModule, outside: Collection[fx.Node]) -> None:
        super().__init__()
        self.computed: dict[fx.Node, None] = {}
        self.inputs: dict[ir.Tensor, fx.Node] = {}
        self._module = module
        self._outside = outside  # the nodes that PyTorch runs
        self._values: dict[fx.Node, Any] = {}
        self._updates: dict[MutableBuffer, Value] = {}
        self.value_of, self.checks_unread = self._value_of, True

    def translate(self, node: fx.Node) -> None:
        """Raises `Unsupported` if it can't."""
        self._values[node] = self._translated(node)
        if not is_view(node):
            self.computed[node] = None

    def update(self, copies: Sequence[fx.Node]) -> None:
        """Ends with these copies into inputs, all at once. Raises `Unsupported` if it can't."""
        updates = []
        for node in copies:
            given = example(target_of(node))
            if node.target is not torch.ops.aten.copy_.default or given.is_conj() or given.is_neg():
                raise Unsupported
            self.node = node
            old, new = map(self._value_of, (target_of(node), node.all_input_nodes[-1]))
            if not old.tensor or old.rank != new.rank or self.sizes.order(given) is None:
                raise Unsupported
            updates.append((MutableBuffer(old, old.tensor), self.broadcast(new, old.shape)))
        for buffer, new in updates:
            self._updates[buffer] = new.cast(buffer.value.dtype)
        self.computed |= dict.fromkeys(copies)

    def _value_of(self, node: fx.Node) -> Any:
        if node not in self._values:
            if isinstance(given := self._example(node), SYMBOLIC) or is_size(node):
                self._values[node] = self.sizes.number(given)
            elif is_view(node) and node not in self._outside:
                self._values[node] = self._translated(node)
            else:
                self._values[node] = self._parameter(node, given)
        return self._values[node]

    def _example(self, node: fx.Node) -> Any:
        return getattr(self._module, str(node.target)) if node.op == "get_attr" else example(node)

    def _parameter(self, node: fx.Node, given: Any) -> Any:
        if isinstance(given, int | float):
            return given
        if not isinstance(given, torch.Tensor):
            raise Unsupported
        dtype, shape = dtype_of(given), self.sizes.shape(given)
        if ZERO in shape:
            return Value.filled(ir.const(0, dtype), shape)
        tensor = ir.Tensor(node.name, dtype, shape, strides=self.sizes.strides(given))
        self.inputs[tensor] = node
        return Value.of(tensor)

    def _translated(self, node: fx.Node) -> Any:
        if (source := source_of(node)) is not None:
            if source in self._outside:
                raise Unsupported
            return self._value_of(source)[node.args[1]]
        if (row := row_for(node.target)) is None or node.meta.get("unbacked_bindings"):
            raise Unsupported
        args = fx.map_arg(node.args, self._value_of)
        named = {name: given for name, given in node.kwargs.items() if name not in _STORAGE}
        kwargs: Any = fx.map_arg(named, self._value_of)
        self.node, expected = node, example(node)
        if tensors_of(expected) and all(ZERO in shape for shape in self.shapes):
            result: Any = [None] * len(expected) if isinstance(expected, list | tuple) else None
        else:
            try:
                result = row(self, *args, **kwargs)
            except TypeError as error:  # the row, or a scalar operation, doesn't take these
                raise Unsupported("with these arguments") from error
        if isinstance(expected, list | tuple):
            return [self._fitted(*pair) for pair in zip(result, expected, strict=True)]
        return self._fitted(result, expected)

    def _fitted(self, value: Value | None, expected: torch.Tensor | None) -> Value | None:
        """With the type and shape that PyTorch expects. Axes of size 1 may come and go."""
        if expected is None:
            return None
        dtype, shape = dtype_of(expected), self.sizes.shape(expected)
        if value is None or ZERO in shape:
            return Value.filled(ir.const(0, dtype), shape)
        if value.rank != len(shape):
            value = self.reshape(value, shape)
        return (value if value.shape == shape else replace(value, shape=shape)).cast(dtype)

    def function(self, outputs: Sequence[fx.Node], weights: Collection[fx.Node]) -> ir.Func:
        """Its parameters are the other tensors, the sizes that they don't show, and the weights."""
        results: list[ir.Tensor] = []
        for node in outputs:
            results.append(self._result(node, results))
        for buffer, value in self._updates.items():
            self.write(buffer, value)
        if self._updates:
            self.ops[:] = _scalars_first(self.ops)
        body = self.statements(results)
        names = scopes.free_names(body)
        read = [tensor for tensor in self.inputs if tensor in names]
        fixed = [t for t in read if self.inputs[t] in weights and not _variables(t)]
        arrays = [tensor for tensor in read if tensor not in fixed]
        needed = {*names, *[var for tensor in arrays for var in _variables(tensor)]}
        shown = {size for tensor in arrays for size in tensor.shape}
        scalars = [var for var in self.sizes.variables.values() if var in needed - shown]
        # Each call brings the real weights. Holding them here would keep the first model alive.
        blanks = tuple(
            np.broadcast_to(np.zeros((), t.dtype.numpy), [ir.constant(n) or 0 for n in t.shape])
            for t in fixed
        )
        params: tuple[ir.Tensor | ir.Var, ...] = (*scalars, *arrays, *fixed)
        return ir.Func("model", params, tuple(results), scopes.simplest(body), constants=blanks)

    def _result(self, node: fx.Node, others: Sequence[ir.Tensor]) -> ir.Tensor:
        """A tensor of its own, which lies in memory as PyTorch's would."""
        self.node, expected = node, example(node)
        value: Value = self._values[node]
        strides = None if self.sizes.order(expected) is None else self.sizes.strides(expected)
        tensor = value.tensor
        if tensor and tensor.strides == strides and tensor not in (*self.inputs, *others):
            return tensor
        self.store(value, None, "result", strides)
        return self.ops[-1].outs[0].tensor


def _scalars_first(run: Sequence[ir.Generic]) -> list[ir.Generic]:
    """An optimiser works out its rates between its passes over a weight, which keeps them apart."""
    early, late, waiting = list[ir.Generic](), list[ir.Generic](), set[ir.Tensor]()
    for op in run:
        if op.axes or not waiting.isdisjoint(scopes.named_in([op])):
            waiting.update(out.tensor for out in op.outs)
            late.append(op)
        else:
            early.append(op)
    return early + late


def _variables(tensor: ir.Tensor) -> frozenset[ir.Var]:
    return ir.variables_in(*tensor.shape, *tensor.steps)
