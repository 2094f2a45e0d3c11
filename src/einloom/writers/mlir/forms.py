"""Finds the most specific linalg op that MLIR accepts for a generic one."""

from collections.abc import Iterator, Sequence
from itertools import permutations

from einloom import ir
from einloom.ir.records import record
from einloom.ops.formulas import ieee
from einloom.ops.linalg.named import NAMED, Named, signed_cast
from einloom.ops.values import Indices
from einloom.writers.mlir.operands import LinalgOperand
from einloom.writers.mlir.spelling import affine_map, listed


@record
class Form:
    """How an op is spelled: `linalg.name before ins(...) outs(...) after`."""

    name: str
    ins: Sequence[LinalgOperand]
    before: str = ""
    after: str = ""
    loops: Indices | None = None  # in the order that the body counts them; None if it has no body


@record
class Linalg:
    axes: Sequence[ir.Axis]
    ins: Sequence[LinalgOperand]
    outs: Sequence[LinalgOperand]
    yields: Sequence[ir.Expr]

    @property
    def loops(self) -> Indices:
        return tuple(axis.var for axis in self.axes)

    def reduced(self, order: Indices) -> list[ir.Expr]:
        return [var for var in order if self.axes[self.loops.index(var)].kind == "reduce"]

    def maps(self, ins: Sequence[LinalgOperand]) -> str:
        return listed(affine_map(self.loops, each.at) for each in (*ins, *self.outs))


def generic_form(op: Linalg) -> Form:
    apart = {var for var in op.loops if all(var in out.at for out in op.outs)}
    kinds = listed('"parallel"' if var in apart else '"reduction"' for var in op.loops)
    traits = f"{{indexing_maps = [{op.maps(op.ins)}], iterator_types = [{kinds}]}}"
    return Form("generic", op.ins, before=traits, loops=op.loops)


def best_form(op: Linalg, strict_fp: bool) -> Form:
    kinds = {each.element.dtype.kind for each in (*op.ins, *op.outs)}
    # The named ops cast by sign, and a product of booleans would be none of ours.
    if len(op.outs) == 1 and kinds <= {"int", "float"} and len(op.ins) <= 2:
        for form in _named_forms(op, strict_fp):
            return form
    return _reduce_form(op) or generic_form(op)


def _named_forms(op: Linalg, strict_fp: bool) -> Iterator[Form]:
    plain = ir.rewriter(ieee.plain)
    (out,), (value,) = op.outs, map(plain, op.yields)
    if len(op.ins) == 1 and value is op.ins[0].element:
        yield from _rearrangement(op)
    for name, row in NAMED.items():
        # MLIR has dropped the transposed products, in favour of `contract`.
        if row.inputs != len(op.ins) or "transpose" in name or name == "fill":
            continue
        for ins in permutations(op.ins) if out.element.dtype.kind[0] in row.kinds else ():
            elements = [(row.cast or signed_cast)(x.element, value.dtype) for x in (*ins, out)]
            if plain(row.formula(*elements)) is not value:
                continue
            if name == "contract":
                yield from _contraction(op, ins)
            elif row.layout is not None:
                yield from _laid_out(op, name, row, ins, strict_fp)
            elif _is_elementwise(op) and (name == "copy" or _has_one_dtype(op)):
                yield Form(name, ins)


def _is_elementwise(op: Linalg) -> bool:
    at = op.outs[0].at
    return _is_permutation(at, op.loops) and all(each.at == at for each in op.ins)


def _has_one_dtype(op: Linalg) -> bool:
    return len({each.element.dtype for each in (*op.ins, *op.outs)}) == 1


def _is_permutation(indices: Indices, of: Sequence[ir.Expr]) -> bool:
    return len(indices) == len(of) and set(indices) == set(of)


def _rearrangement(op: Linalg) -> Iterator[Form]:
    source, target = op.ins[0].at, op.outs[0].at
    if source == target or not _is_permutation(target, op.loops):
        return
    if _is_permutation(source, target):
        yield Form("transpose", op.ins, after=f"permutation = {list(map(source.index, target))}")
    elif source == tuple(var for var in target if var in source):
        added = [axis for axis, var in enumerate(target) if var not in source]
        yield Form("broadcast", op.ins, after=f"dimensions = {added}")


def _laid_out(
    op: Linalg, name: str, row: Named, ins: Sequence[LinalgOperand], strict_fp: bool
) -> Iterator[Form]:
    operands = (*ins, *op.outs)
    if [len(term) for term in row.terms] != [len(each.at) for each in operands]:
        return
    # Only the first operand slides, so the others say which loop each letter is.
    letters = {
        letter: index
        for term, each in zip(row.terms[1:], operands[1:], strict=True)
        for letter, index in zip(term, each.at, strict=True)
    }
    point = tuple(letters[letter] for letter in row.loops)
    if not _is_permutation(point, op.loops):
        return
    slid = {letter: ins[0].at[row.terms[0].index(letter)] for letter in row.windows}
    strides, dilations = (
        [ir.constant(ir.coefficient(at, letters[case(letter)])) or 0 for letter, at in slid.items()]
        for case in (str.upper, str.lower)
    )
    if [index(point) for index in row.maps(strides, dilations)] != [x.at for x in operands]:
        return
    if min(strides + dilations, default=1) < 1 or (
        strict_fp and op.reduced(point) != op.reduced(op.loops)
    ):
        return
    if {*strides, *dilations} <= {1}:
        yield Form(name, ins)
    elif len(row.terms[0]) > len(row.windows):  # the convolutions of bare windows take no steps
        steps = {"dilations": dilations, "strides": strides}.items()
        each = (f"{key} = dense<{given}> : tensor<{len(given)}xi64>" for key, given in steps)
        yield Form(name, ins, before=f"{{{listed(each)}}}")


def _contraction(op: Linalg, ins: Sequence[LinalgOperand]) -> Iterator[Form]:
    operands = (*ins, *op.outs)
    picks_loops = all(len({*x.at} & {*op.loops}) == len(x.at) for x in operands)
    is_shared = all(sum(var in x.at for x in operands) > 1 for var in op.loops)
    if picks_loops and is_shared and op.reduced(op.loops):
        yield Form("contract", ins, before=f"indexing_maps = [{op.maps(ins)}]")


def _reduce_form(op: Linalg) -> Form | None:
    """MLIR's `reduce` needs as many inputs as outputs, all of them indexed alike."""
    if len(op.ins) != len(op.outs) or not _is_permutation(order := op.ins[0].at, op.loops):
        return None
    reduced = op.reduced(order)
    kept = tuple(var for var in order if var not in reduced)
    alike = all(x.at == order for x in op.ins) and all(x.at == kept for x in op.outs)
    if not (alike and reduced and reduced == op.reduced(op.loops)):
        return None
    return Form("reduce", op.ins, after=f"dimensions = {[*map(order.index, reduced)]}", loops=order)
