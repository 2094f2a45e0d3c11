"""Expressions as script text, spelled so that the parser builds the same nodes again."""

from __future__ import annotations

import keyword
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from einloom import ir
from einloom.writers.script.vocabulary import ERRORS, INDEX_ARITHMETIC, RENAMED, can_fail, counts

# Python's operators, from the loosest binding to the tightest.
_LADDER = (
    "or",
    "and",
    "not",
    "== != < <=",
    "|",
    "^",
    "&",
    "<< >>",
    "+ -",
    "* / // %",
    "unary",
    "atom",
)
_BINDING = {symbol: rung for rung, symbols in enumerate(_LADDER) for symbol in symbols.split()}

# A part gets a name if it is longer than the first and used twice, or longer than the second.
_LONGEST_REPEATED, _LONGEST = 60, 300


class _Text(NamedTuple):
    text: str
    symbol: str = "atom"  # its outermost operator

    def inside(self, symbol: str, chains: bool = False) -> str:
        return self.text if _BINDING[self.symbol] + chains > _BINDING[symbol] else f"({self.text})"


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


class Speller:
    """Knows the names in scope. `pending` holds the lines that must come before the next one."""

    def __init__(self, outer: Speller | None = None) -> None:
        self._names: dict[object, str] = dict(outer._names) if outer else {ir.THREADS: "T.threads"}
        self.pending: list[str] = []

    def declare(self, named: object, wish: str) -> str:
        name = self._names[named] = ir.Names(self._names.values()).fresh(identifier(wish))
        return name

    def __contains__(self, named: object) -> bool:
        return named in self._names

    def name(self, named: object) -> str:
        return self._names[named]

    def __call__(self, *roots: ir.Expr) -> str:
        return ", ".join(self.each(roots))

    def each(self, roots: Iterable[ir.Expr], *, share: bool = True) -> list[str]:
        roots = list(roots)
        nodes = list(ir.subexprs(*roots))
        uses = Counter([*roots, *[operand for node in nodes for operand in node.operands]])
        texts: dict[ir.Expr, _Text] = {}
        for node in nodes:
            text = texts[node] = (
                _Text(self.name(node)) if node in self else self._spell(node, texts)
            )
            longest = _LONGEST_REPEATED if uses[node] > 1 else _LONGEST
            if share and len(text.text) > longest and not isinstance(node, ir.Load):
                texts[node] = _Text(self.declare(node, "part"))
                self.pending.append(f"{self.name(node)} = T.meta_var({text.text})")
        return [texts[root].text for root in roots]

    def _spell(self, node: ir.Expr, texts: dict[ir.Expr, _Text]) -> _Text:
        operands = [texts[operand] for operand in node.operands]
        listed = ", ".join(operand.text for operand in operands)
        match node:
            case ir.Const():
                return _constant(node)
            case ir.Linear():
                return self._sum(node, texts)
            case ir.Product(factors):
                ordered = sorted(
                    factors, key=lambda factor: self._order(factor, texts), reverse=True
                )
                return _Text(" * ".join(texts[factor].inside("*") for factor in ordered), "*")
            case ir.Prim():
                return _operation(node, operands) or _Text(
                    f"T.{RENAMED.get(node.op, node.op)}({listed})"
                )
            case ir.Cast(_, type, bitwise):
                return _Text(f'T.{"reinterpret" if bitwise else "Cast"}("{type}", {listed})')
            case ir.If():
                return _Text(f"T.if_then_else({listed})")
            case ir.Checked(failure=failure):
                return _Text(f"T.checked({listed}, {failure_text(failure, ir.BoundsError)})")
            case ir.Load(tensor):
                return _Text(f"{self.name(tensor)}[{listed or '()'}]")
            case ir.Stored(tensor):
                return _Text(f"T.stored({self.name(tensor)}, [{listed}])")
            case ir.Position(tensor, _, end):
                return _Text(f"T.{'stop' if end else 'start'}({self.name(tensor)}, [{listed}])")
            case ir.Coordinate(tensor):
                path = ", ".join(operand.text for operand in operands[:-1])
                return _Text(f"T.coordinate({self.name(tensor)}, [{path}], {operands[-1].text})")
        raise AssertionError(f"{node} is out of scope")

    def _order(self, atom: ir.Expr, texts: dict[ir.Expr, _Text]) -> tuple[int, str]:
        """Outer variables come first. The IR's own order would differ from run to run."""
        depths = (depth for depth, named in enumerate(self._names) if named in atom.variables)
        return max(depths, default=0), texts[atom].text

    def _sum(self, node: ir.Linear, texts: dict[ir.Expr, _Text]) -> _Text:
        def rank(term: tuple[ir.Expr, int]) -> Any:
            atom, weight = term
            return not isinstance(atom, ir.Product), -abs(weight), self._order(atom, texts)

        parts = [
            (
                texts[atom].inside("+")
                if abs(w) == 1
                else f"{texts[atom].inside('*', True)} * {abs(w)}",
                w,
            )
            for atom, w in sorted(node.terms, key=rank)
        ]
        parts += [(str(abs(node.offset)), node.offset)] if node.offset else []
        parts.sort(key=lambda part: part[1] < 0)
        text = " ".join(f"{'-' if weight < 0 else '+'} {part}" for part, weight in parts)
        if text[0] == "-":  # a minus sign would bind tighter than a division after it
            return _Text(f"0 {text}", "+")
        return _Text(text[2:], "+" if len(parts) > 1 else "*")


def _constant(node: ir.Const) -> _Text:
    value, type = node.value, node.dtype
    if type in (ir.INDEX, ir.BOOL):
        return _Text(str(value), "unary" if value < 0 else "atom")
    if type.kind == "complex" or not math.isfinite(value):
        return _Text(f'T.{type}("{value}")')
    shortest = str(type.numpy.type(value))
    return _Text(f"T.{type}({shortest if shortest == '-0.0' else shortest.removesuffix('.0')})")


def _operation(node: ir.Prim, operands: list[_Text]) -> _Text | None:
    """As an operator, unless that would read back as index arithmetic, or be lazy."""
    op, symbol = node.op, ir.SCALAR_OPS[node.op].symbol
    if op in (*INDEX_ARITHMETIC, "neg") and all(map(counts, node.args)):
        return None
    if op == "not" and node.dtype is ir.BOOL:
        return _Text(f"not {operands[0].inside('not', True)}", "not")
    if op in ("neg", "not"):
        return _Text(("-" if op == "neg" else "~") + operands[0].inside("unary"), "unary")
    if symbol is None or op == "pow":
        return None
    if op in ("and", "or") and node.dtype is ir.BOOL and not can_fail(node.args[1]):
        symbol = op
    left, right = operands
    chains = ir.SCALAR_OPS[op].result != "bool"
    return _Text(f"{left.inside(symbol, chains)} {symbol} {right.inside(symbol)}", symbol)
