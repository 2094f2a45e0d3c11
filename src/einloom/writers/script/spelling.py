"""Expressions as script text, spelled so that the parser builds the same nodes again."""

import keyword
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, Self

from einloom import ir
from einloom.ir.notation import Notation, Phrase, Phrases, infix, signed_terms
from einloom.normalise.init_hoisting import Path
from einloom.writers.script.vocabulary import ERRORS, INDEX_ARITHMETIC, RENAMED, can_fail, counts


def literal(value: Any) -> str:
    """A Python constant, with double quotes as in the rest of a script."""
    match value:
        case str() if not {'"', "'"} & set(value):
            return f'"{repr(value)[1:-1]}"'
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case tuple() | list():
            return f"[{', '.join(map(literal, value))}]"
        case dict():
            return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    return repr(value)


def identifier(wish: str) -> str:
    name = re.sub(r"\W+", "_", unicodedata.normalize("NFKC", wish))
    if not name.isidentifier():
        name = "_" + name.encode("ascii", "ignore").decode()
    return name + "_" * (keyword.iskeyword(name) or name in ("T", "float", "__debug__"))


def failure_text(failure: ir.Failure, usual: type[Exception]) -> str:
    name = next(e.__name__ for e in (*failure.error.__mro__, ir.Error) if e.__name__ in ERRORS)
    return literal(failure.message) + ("" if name == usual.__name__ else f", error={literal(name)}")


class Speller(Notation):
    """Knows the names in scope, and the statements around them."""

    prefix = "T."

    def __init__(self) -> None:
        super().__init__()
        self.names[ir.THREADS] = "T.threads"
        self.path: Path = ()

    def inner(self, *around: ir.Stmt) -> Self:
        inner = super().inner()
        inner.names, inner.path = dict(self.names), (*self.path, *around)
        return inner

    def declare(self, named: object, wish: str) -> str:
        name = self.names[named] = ir.Names(self.names.values()).fresh(identifier(wish))
        return name

    def name(self, named: ir.Var | ir.Tensor) -> str:
        return self.names[named]

    def part_name(self, part: ir.Expr) -> str:
        return self.declare(part, "part")

    def quoted(self, text: str) -> str:
        return literal(text)

    def phrase(self, node: ir.Expr, phrases: Phrases) -> Phrase:
        operands = [phrases[operand] for operand in node.operands]
        listed = ", ".join(operand.text for operand in operands)
        match node:
            case ir.Const():
                return _constant(node)
            case ir.Linear():
                return self._sum(node, phrases)
            case ir.Prim(op) if not _has_operator(node):
                return Phrase(f"T.{RENAMED.get(op, op)}({listed})")
            case ir.Prim("not") if node.dtype is ir.BOOL:
                return Phrase(f"not {operands[0].inside('not', True)}", "not")
            case ir.Prim("and" | "or" as op, (_, b)) if node.dtype is ir.BOOL and not can_fail(b):
                return infix(node, op, phrases)  # these words are lazy, so `b` must be safe to skip
            case ir.Cast(_, type, bitwise):
                return Phrase(f'T.{"reinterpret" if bitwise else "Cast"}("{type}", {listed})')
            case ir.If():
                return Phrase(f"T.if_then_else({listed})")
            case ir.Checked(failure=failure):
                return Phrase(f"T.checked({listed}, {failure_text(failure, ir.BoundsError)})")
            case ir.Stored(tensor):
                return Phrase(f"T.stored({self.name(tensor)}, [{listed}])")
            case ir.Position(tensor, _, end):
                return Phrase(f"T.{'stop' if end else 'start'}({self.name(tensor)}, [{listed}])")
            case ir.Coordinate(tensor):
                path = ", ".join(operand.text for operand in operands[:-1])
                return Phrase(f"T.coordinate({self.name(tensor)}, [{path}], {operands[-1].text})")
        return super().phrase(node, phrases)

    def product(self, factors: Iterable[ir.Expr], phrases: Phrases) -> Phrase:
        ordered = sorted(factors, key=lambda factor: self._order(factor, phrases), reverse=True)
        return super().product(ordered, phrases)

    def _order(self, atom: ir.Expr, phrases: Phrases) -> tuple[int, str]:
        """Outer variables come first. The IR's own order would differ from run to run."""
        depths = (depth for depth, named in enumerate(self.names) if named in atom.variables)
        return max(depths, default=0), phrases[atom].text

    def _sum(self, node: ir.Linear, phrases: Phrases) -> Phrase:
        def rank(term: tuple[ir.Expr, int]) -> Any:
            atom, weight = term
            return not isinstance(atom, ir.Product), -abs(weight), self._order(atom, phrases)

        def scaled(atom: Phrase, by: int) -> str:
            return atom.inside("+") if by == 1 else f"{atom.inside('*', True)} * {by}"

        terms = [(scaled(phrases[atom], abs(w)), w) for atom, w in sorted(node.terms, key=rank)]
        text = signed_terms(terms, node.offset)
        if text[0] == "-":  # a minus sign would bind tighter than a division after it
            return Phrase(f"0 {text}", "+")
        return Phrase(text[2:], "+" if len(terms) > 1 or node.offset else "*")


def _constant(node: ir.Const) -> Phrase:
    value, type = node.value, node.dtype
    if type in (ir.INDEX, ir.BOOL):
        return Phrase(str(value), "unary" if value < 0 else "atom")
    if type.kind == "complex" or not math.isfinite(value):
        return Phrase(f'T.{type}("{value}")')
    shortest = str(type.numpy.type(value))
    return Phrase(f"T.{type}({shortest if shortest == '-0.0' else shortest.removesuffix('.0')})")


def _has_operator(node: ir.Prim) -> bool:
    """Not if the operator would read back as index arithmetic."""
    if node.op in (*INDEX_ARITHMETIC, "neg") and all(map(counts, node.args)):
        return False
    return node.op in ("neg", "not") or ir.SCALAR_OPS[node.op].symbol not in (None, "**")
