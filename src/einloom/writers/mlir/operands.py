"""Which of an op's accesses can be linalg operands, and of which slices of their tensors."""

from dataclasses import replace
from typing import NamedTuple

from einloom import ir
from einloom.analysis import Bounds, element_of
from einloom.ir.records import record
from einloom.ops.values import ONE, ZERO, Indices
from einloom.writers.mlir.arith import sizes
from einloom.writers.mlir.code import SSA, MlirText
from einloom.writers.mlir.spelling import affine_atoms, shaped_type


@record
class LinalgOperand:
    value: SSA
    at: Indices
    element: ir.Expr  # what stands for it in the body
    window: str = ""  # offsets, sizes and strides, if it is a slice


class _StridedIndex(NamedTuple):
    """An index that is `offset + step * var`, with `var` below `extent`."""

    offset: ir.Expr
    extent: ir.Expr
    step: int
    var: ir.Expr


class Operands:
    def __init__(self, func: ir.Func, op: ir.Generic) -> None:
        self._op = op
        self._extents: dict[ir.Expr, ir.Expr] = {axis.var: axis.extent for axis in op.axes}
        self._equal: dict[ir.Expr, set[ir.Expr]] = {}  # sizes, by what the function requires
        for condition in func.requires:
            if isinstance(condition, ir.Prim) and condition.op == "eq":
                joined = set().union(*[self._equal.get(x, {x}) for x in condition.args])
                self._equal.update(dict.fromkeys(joined, joined))

    def covers(self, element: ir.Load) -> bool:
        """Whether the op's points and the tensor's elements pair off."""
        spans = map(self._spans, element.indices, element.tensor.shape)
        return all(spans) and len({*element.indices}) == element.tensor.rank == len(self._extents)

    def fit_linalg(self) -> bool:
        """Whether linalg can say where the op writes.

        An output that the body doesn't read has to be written all over, as MLIR may drop what it
        held. So writing a part of one takes a slice.
        """
        for out in self._op.outs:
            if self._op.reducer or out.tensor.is_sparse:
                fits = self._is_operand(out.tensor[out.at])
            else:
                runs = [run for index in out.at if (run := self._run(index))]
                stepped = [run.var for run in runs if run.var is not ZERO]
                fits = len(runs) == len(out.at) and len({*stepped}) == len(stepped)
            if not fits:
                return False
        return all(axis.kind in ("spatial", "reduce") for axis in self._op.axes)

    def inputs(self, code: MlirText, guard: ir.Expr) -> list[LinalgOperand]:
        """The loads that can be operands. The body extracts the others for itself."""
        bounds, values = Bounds().over(self._op.axes), self._op.values
        is_guarded = any(not isinstance(part, ir.Stored) for part in ir.conjuncts(guard))
        certain = _certain_elements(guard, *(() if is_guarded else values))
        return [
            self._operand(code, load, code.tensors[load.tensor], load, tight=False)
            for load in dict.fromkeys(filter(None, map(read_by, ir.subexprs(*values, guard))))
            if load in certain or all(map(bounds.within, load.indices, load.tensor.shape))
            if self._is_operand(load)
        ]

    def output(self, code: MlirText, out: ir.Output, start: SSA, total: ir.Var) -> LinalgOperand:
        tight = self._op.reducer is None and not out.tensor.is_sparse
        return self._operand(code, out.tensor[out.at], start, total, tight)

    def _spans(self, index: ir.Expr, size: ir.Expr) -> bool:
        return self._extents.get(index) in self._equal.get(size, {size})

    def _fits_map(self, index: ir.Expr, size: ir.Expr) -> bool:
        """Our maps have no symbols, and a loop that is an index by itself spans its dimension."""
        if index in self._extents:
            return self._spans(index, size)
        return all(atom in self._extents for atom in affine_atoms(index))

    def _is_operand(self, element: ir.Load) -> bool:
        return all(
            self._fits_map(index, size) or (self._run(index) and not element.tensor.is_sparse)
            for index, size in zip(element.indices, element.tensor.shape, strict=True)
        )

    def _run(self, index: ir.Expr) -> _StridedIndex | None:
        var = next((var for var in self._extents if var in index.variables), ZERO)
        step = 1 if var is ZERO else ir.constant(ir.coefficient(index, var)) or 0
        offset = index - var * step
        if step < 1 or not offset.variables.isdisjoint(self._extents):
            return None
        return _StridedIndex(offset, self._extents.get(var, ONE), step, var)

    def _operand(
        self, code: MlirText, element: ir.Load, whole: SSA, stand_in: ir.Expr, tight: bool
    ) -> LinalgOperand:
        """The tensor, sliced where a map won't do. With `tight`, wherever the op leaves a gap."""
        runs = []
        for index, size in zip(element.indices, element.tensor.shape, strict=True):
            is_whole = (self._spans if tight else self._fits_map)(index, size)
            runs.append((not is_whole and self._run(index)) or _StridedIndex(ZERO, size, 1, index))
        at, shape = tuple(run.var for run in runs), tuple(run.extent for run in runs)
        if (at, shape) == (element.indices, element.tensor.shape):
            return LinalgOperand(whole, at, stand_in)
        offsets = sizes(code, [run.offset for run in runs])
        window = f"[{offsets}] [{sizes(code, shape)}] {[run.step for run in runs]}"
        type = shaped_type("tensor", replace(element.tensor, shape=shape))
        part = code.op(f"tensor.extract_slice {whole}{window} : {whole.type} to {type}", type)
        return LinalgOperand(part, at, stand_in, window)


def read_by(node: ir.Expr) -> ir.Load | None:
    """The element that this node reads, or whose presence it asks about."""
    if isinstance(node, ir.Stored):
        return element_of(node)
    return node if isinstance(node, ir.Load) else None


def _certain_elements(*roots: ir.Expr) -> set[ir.Load | None]:
    """Those that are read at every point, and so are in range."""
    eager = ir.rewriter(lambda n: ir.cast(n.condition, n.dtype) if isinstance(n, ir.If) else n)
    return set(map(read_by, ir.subexprs(*map(eager, roots))))
