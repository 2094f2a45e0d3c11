"""Recognises an op as the product of a CSR or CSC matrix with a dense vector."""

from einloom import ir
from einloom.ir.records import record
from einloom.ir.regions import inputs


@record
class MatrixProduct:
    op: ir.Generic
    matrix: ir.Tensor
    is_transposed: bool  # the matrix's lines run along the operand, so that they scatter
    _operand: ir.Expr
    _along: ir.Var

    @property
    def result(self) -> ir.Tensor:
        return self.op.outs[0].tensor

    @property
    def entry_type(self) -> ir.DType:
        """One in which duplicate entries add up as their terms would."""
        dtype = self.result.dtype
        return dtype if self.matrix.dtype.kind == "complex" else dtype.real

    @property
    def takes_flags(self) -> bool:
        return any(tensor.dtype is ir.BOOL for tensor in ir.tensors_in(self._operand))

    def operand(self, index: ir.Expr) -> ir.Expr:
        return ir.substitute(self._operand, {self._along: index})

    def term(self, total: ir.Load, entry: ir.Expr, operand: ir.Expr) -> ir.Reduce:
        term = ir.prim("mul", ir.cast(entry, total.dtype), operand)
        return ir.Reduce((total,), ir.reducer("add", total.dtype), (term,))


def as_product(op: ir.Generic) -> MatrixProduct | None:
    axes, (out, *_), value = {axis.var for axis in op.axes}, op.outs, op.values[0]
    is_sum = op.reducer is not None and op.reducer.name == "add" and out.init is None
    if not is_sum or len(axes) != 2 or out.tensor.rank != 1 or out.tensor.dtype.is_half:
        return None
    if out.tensor.is_sparse or sum(tensor.is_sparse for tensor in inputs(op)) != 1:
        return None
    if not (isinstance(value, ir.Prim) and value.op == "mul" and out.at[0] in axes):
        return None
    (along,) = axes - {out.at[0]}
    for factor, operand in (value.args, value.args[::-1]):
        entry = factor.value if isinstance(factor, ir.Cast) and not factor.bitwise else factor
        if _walks_whole_matrix(op, entry) and _is_vector(operand, along, axes):
            assert isinstance(entry, ir.Load)
            is_transposed = entry.tensor.path(entry.indices)[0] is along
            return MatrixProduct(op, entry.tensor, is_transposed, operand, along)
    return None


def _walks_whole_matrix(op: ir.Generic, entry: ir.Expr) -> bool:
    if not isinstance(entry, ir.Load) or (format := entry.tensor.format) is None:
        return False
    (out,), extents = op.outs, {*zip(entry.indices, entry.tensor.shape, strict=True)}
    return (
        format.name in ("csr", "csc")
        and not format.block
        and extents == {(axis.var, axis.extent) for axis in op.axes}
        and (out.at[0], out.tensor.shape[0]) in extents
        and op.where is ir.stored(entry.tensor, entry.indices)
    )


def _is_vector(operand: ir.Expr, along: ir.Var, axes: set[ir.Var]) -> bool:
    is_dense = not any(tensor.is_sparse for tensor in ir.tensors_in(operand))
    return is_dense and operand.variables & axes == {along} and not ir.has_check(operand)
