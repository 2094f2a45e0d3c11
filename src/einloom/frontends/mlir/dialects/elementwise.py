"""What the dialects of scalar operations share: each applies to arrays too, element by element."""

from collections.abc import Sequence
from typing import Literal

from einloom import ir
from einloom.frontends.mlir.step import Item, OpReader
from einloom.frontends.mlir.syntax import Name
from einloom.frontends.mlir.table import define
from einloom.ir.constant_folding import evaluate
from einloom.ir.formula import Formula
from einloom.ops.formulas.ufuncs import widened
from einloom.ops.linalg.space import identity
from einloom.ops.linalg.structured import Structured

# Which operands must be stored for a result to be: "all", the "first", or "either" of the last two.
# Without a rule, the formula is tried on zeros.
Needs = Literal["all", "first", "either"] | None

_KINDS = {"b": "i1", "f": "floats", "c": "complex numbers"}


def elementwise(
    name: str, arity: int, kinds: str, formula: Formula, needs: Needs = None, result: str = "=same"
) -> None:
    """Defines an operation whose operands have one type."""

    def meaning(step: OpReader) -> Item:
        check_alike(step, step.op.names(), kinds)
        return apply(step, widened(formula), needs)

    operands = " , ".join(f"%x{number}" for number in range(arity))
    define(name, f"{operands} : T(*) {result}", meaning, pure=True)


def check_alike(step: OpReader, names: Sequence[Name], kinds: str) -> None:
    if len({name.type for name in names}) > 1:
        raise step.error(f"its operands differ in type: {' and '.join(str(n.type) for n in names)}")
    if step.array(names[0]).dtype.kind[0] not in kinds:
        raise step.error(f"it takes {_KINDS.get(kinds, 'integers')}, not {names[0].type}")


def apply(step: OpReader, formula: Formula, needs: Needs = None) -> Item:
    translator, names = step.translator, step.op.names()
    scalars = [item for item in step.items() if isinstance(item, ir.Expr)]
    if len(scalars) < len(names):
        return _mapped(step, formula)
    if any(name in translator.presence for name in names):
        known = [translator.presence.get(name, ir.TRUE) for name in names]
        for result in step.op.results:
            translator.presence[result] = _presence(formula, scalars, known, needs)
    return formula(*scalars)


def _mapped(step: OpReader, formula: Formula) -> Item:
    translator, ins = step.translator, list(map(step.array, step.op.names()))
    shape = max((each.shape for each in ins), key=len)
    out = translator.start(translator.uninitialised(step.result, shape))
    maps = [identity if each.rank else lambda _: () for each in (*ins, out)]
    op = Structured(translator, step.op.name.partition(".")[2], ins, [out], maps, len(shape))
    return op.finish([formula(*op.elements[:-1])])[0]


def _presence(
    formula: Formula, operands: list[ir.Expr], known: list[ir.Expr | None], needs: Needs
) -> ir.Expr | None:
    """Where the result has an entry, by the sparsifier's rules. None is a running total's."""
    given = [(operand, each) for operand, each in zip(operands, known, strict=True) if each]
    if not given:
        return None
    if needs == "first":
        return known[0]
    if needs == "all":
        return ir.all_of(each for _, each in given)
    if needs == "either":
        return ir.any_of(
            k for x, k in zip(operands[1:], known[1:], strict=True) if k and not ir.is_zero(x)
        )
    zeros = [x if isinstance(x, ir.Const) else ir.const(0, x.dtype) for x in operands]
    if evaluate(formula(*zeros), {}):
        return ir.TRUE
    return ir.any_of(each for operand, each in given if not isinstance(operand, ir.Const))
