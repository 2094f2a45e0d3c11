"""Linear layers whose weights are mostly zero, as sparse products between the other kernels."""

import math
from collections.abc import Callable, Collection, Hashable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx
from torch.nn.functional import linear
from torch.utils.weak import WeakIdKeyDictionary

from einloom import ir, storage
from einloom.backends.cpu.runtime import threads
from einloom.driver import compile_function
from einloom.frontends.torch.kernel import WatchedWeights
from einloom.frontends.torch.nodes import dtype_of, example
from einloom.frontends.torch.sizes import hint
from einloom.ops.programs import ProgramBuilder
from einloom.ops.values import Value
from einloom.storage.layout import Array
from einloom.storage.torch_arrays import as_numpy, as_tensor

aten = torch.ops.aten

_DENSEST = 0.125  # an entry costs about four times as much as in a dense product
_FEWEST_PRODUCTS = 1 << 23  # a kernel is cut in two for it
_FEWEST_ROWS = 8  # with fewer, to check a weight takes as long as to multiply by it
_SAMPLE = 64  # rows
_CSR = ir.as_format("csr", 2).with_widths(64, 32)


def is_pruned(weight: Any) -> bool:
    """Whether a real tensor is a matrix that seems to be mostly zeros."""
    is_plain = type(weight) in (torch.Tensor, torch.nn.Parameter) and weight.layout is torch.strided
    is_matrix = is_plain and weight.is_cpu and weight.ndim == 2
    if not (is_matrix and weight.dtype in (torch.float32, torch.float64)):
        return False
    return _is_mostly_zero(as_numpy(weight)[:: max(len(weight) // _SAMPLE, 1)])


def _is_mostly_zero(array: Array) -> bool:
    return bool(np.count_nonzero(array) <= _DENSEST * array.size)


def make_sparse(node: fx.Node, pruned: Collection[fx.Node], freeze: bool) -> bool:
    """Makes it call a sparse product, if it is a large linear layer with one of these weights."""
    if node.target not in (aten.mm.default, aten.addmm.default) or node.kwargs:
        return False
    given: Any = node.args
    *biases, x, factor = given
    is_turned = factor.target is aten.t.default
    weight, (rows, depth) = factor.args[0] if is_turned else factor, map(hint, example(x).shape)
    if weight not in pruned or not rows:
        return False
    width = example(factor).shape[1]
    sizes = [*example(weight).shape, *(size for each in biases for size in example(each).shape)]
    if not all(isinstance(size, int) for size in sizes) or sizes[2:] != [width] * len(biases):
        return False
    if rows * depth * width < _FEWEST_PRODUCTS or (rows < _FEWEST_ROWS and not freeze):
        return False
    func = _product(dtype_of(example(x)), rows, depth, width, has_bias=bool(biases))
    node.target = _SparseLayer(func, is_turned, freeze).function()
    node.args = (x, weight, *biases)
    return True


def _product(dtype: ir.DType, rows: int, depth: int, width: int, *, has_bias: bool) -> ir.Func:
    """It also says whether the input is finite, as only then does a zero weight add nothing."""
    sizes: dict[Hashable, ir.Expr] = {"m": ir.Var("rows", low=0, hint=rows)}
    sizes |= {"k": ir.as_index(depth), "n": ir.as_index(width)}
    params = [
        ir.Tensor("x", dtype, (sizes["m"], sizes["k"])),
        ir.Tensor("weight", dtype, (sizes["n"], sizes["k"]), _CSR),
        *[ir.Tensor("bias", dtype, (sizes["n"],))] * has_bias,
    ]
    builder, (x, weight, *biases) = ProgramBuilder(params, strict_fp=False), map(Value.of, params)
    result = builder.contract("matmul", [(x, "mk"), (weight, "nk")], "mn", sizes, sparse=False)
    for bias in biases:
        result = builder.elementwise("add", lambda a, b: ir.prim("add", a, b), [result, bias])
    finite = x.mapped(lambda a: ir.prim("lt", ir.prim("abs", a), ir.const(math.inf, dtype)))
    is_finite = builder.reduce("is_finite", ir.reducer("and", ir.BOOL), finite, [0, 1])
    return builder.finish("pruned", [result, is_finite])


class _Entries(NamedTuple):
    source: WatchedWeights
    matrix: storage.SparseTensor


class _SparseLayer:
    """Dynamo gives one graph to every model of a kind, so a call may bring a dense weight."""

    def __init__(self, func: ir.Func, is_turned: bool, freeze: bool) -> None:
        self._run, self._is_turned, self._freeze = compile_function(func), is_turned, freeze
        self._entries = WeakIdKeyDictionary()  # None for a weight that has been found dense

    def function(self) -> Callable[..., torch.Tensor]:
        def einloom_sparse_layer(*args: torch.Tensor) -> torch.Tensor:
            return threads.following(torch.get_num_threads(), self._call, *args)

        return einloom_sparse_layer

    def _call(self, x: torch.Tensor, weight: torch.Tensor, *biases: torch.Tensor) -> torch.Tensor:
        if entries := self._entries_of(weight):
            result, is_finite = self._run(as_numpy(x), entries.matrix, *map(as_numpy, biases))
            if is_finite:
                tensor: torch.Tensor = as_tensor(result)
                return tensor
        return linear(x, weight if self._is_turned else weight.T, *biases)

    def _entries_of(self, weight: torch.Tensor) -> _Entries | None:
        if weight in self._entries:
            known: _Entries | None = self._entries[weight]
            if known is None or known.source.are_current([weight], self._freeze):
                return known
        source = WatchedWeights([weight], [0])
        array = source.arrays[0] if self._is_turned else source.arrays[0].T
        entries = _Entries(source, storage.convert(array, _CSR)) if _is_mostly_zero(array) else None
        self._entries[weight] = entries
        return entries
