"""Expressions and statements in Python's syntax: what `str` of a function and its script share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from typing import NamedTuple, Self

from einloom.ir.errors import Error
from einloom.ir.exprs import Expr, Load, Prim, Product, Tensor, Var
from einloom.ir.rewrite import subexprs
from einloom.ir.scalar_ops import SCALAR_OPS
from einloom.ir.stmts import Block, Body, Break, Check, IfElse, Prefetch, Stmt, Store, While

Lines = Iterator[str]

# Python's operators, from the loosest binding to the tightest.
_LADDER = "if, or, and, not, == != < <=, |, ^, &, << >>, + -, * / // %, unary, **, atom"
_BINDING = {op: rung for rung, ops in enumerate(_LADDER.split(",")) for op in ops.split()}

# A part gets a name if it is longer than the first and used twice, or longer than the second.
_LONGEST_REPEATED, _LONGEST = 60, 300


class Phrase(NamedTuple):
    text: str
    symbol: str = "atom"  # its outermost operator

    def inside(self, symbol: str, chains: bool = False) -> str:
        """As an operand of `symbol`, in brackets if it needs them."""
        return self.text if _BINDING[self.symbol] + chains > _BINDING[symbol] else f"({self.text})"


Phrases = Mapping[Expr, Phrase]


def indented(lines: Iterable[str]) -> list[str]:
    return [line and "    " + line for line in lines] or ["    pass"]


def infix(node: Prim, symbol: str, phrases: Phrases) -> Phrase:
    left, right = (phrases[operand] for operand in node.args)
    chains = symbol != "**" and SCALAR_OPS[node.op].result != "bool"
    return Phrase(f"{left.inside(symbol, chains)} {symbol} {right.inside(symbol)}", symbol)


def signed_terms(terms: list[tuple[str, int]], offset: int) -> str:
    """Each after the sign of its weight, as in `+ i + 1 - j`. Those that are added come first."""
    parts = [*terms, (str(abs(offset)), offset)] if offset else terms
    ordered = sorted(parts, key=lambda part: part[1] < 0)
    return " ".join(f"{'-' if weight < 0 else '+'} {text}" for text, weight in ordered)


class Notation(ABC):
    """Spells what Python has syntax for. A subclass extends `phrase` and `statement`."""

    prefix = ""  # of the words that aren't Python's

    def __init__(self) -> None:
        self.names: dict[object, str] = {}
        self.parts: list[tuple[str, str]] = []  # names and texts, to stand before the next line

    @abstractmethod
    def name(self, named: Var | Tensor) -> str: ...

    @abstractmethod
    def part_name(self, part: Expr) -> str: ...

    @abstractmethod
    def quoted(self, text: str) -> str: ...

    def inner(self, *around: Stmt) -> Self:
        """For the body of these statements."""
        inner = copy(self)
        inner.parts = []
        return inner

    def __call__(self, *roots: Expr) -> str:
        return ", ".join(self.each(roots))

    def each(self, roots: Iterable[Expr], *, share: bool = True) -> list[str]:
        """The text of each root. Long parts are named, so that sharing takes linear room."""
        roots = list(roots)
        nodes = list(subexprs(*roots))
        uses = Counter([*roots, *[operand for node in nodes for operand in node.operands]])
        phrases: dict[Expr, Phrase] = {}
        for node in nodes:
            phrase = Phrase(self.names[node]) if node in self.names else self.phrase(node, phrases)
            longest = _LONGEST_REPEATED if uses[node] > 1 else _LONGEST
            if share and len(phrase.text) > longest and not isinstance(node, Load):
                self.parts.append((name := self.part_name(node), phrase.text))
                phrase = Phrase(name)
            phrases[node] = phrase
        return [phrases[root].text for root in roots]

    def phrase(self, node: Expr, phrases: Phrases) -> Phrase:
        """The text of `node`, given that of its operands."""
        match node:
            case Var():
                return Phrase(self.name(node))
            case Load(tensor, indices):
                subscript = ", ".join(phrases[index].text for index in indices) or "()"
                return Phrase(f"{self.name(tensor)}[{subscript}]")
            case Product(factors):
                return self.product(factors, phrases)
            case Prim("neg" | "not" as op, (value,)):
                sign = "-" if op == "neg" else "~"
                return Phrase(sign + phrases[value].inside("unary"), "unary")
            case Prim(op) if symbol := SCALAR_OPS[op].symbol:
                return infix(node, symbol, phrases)
        raise TypeError(f"can't print a {type(node).__name__}")

    def product(self, factors: Iterable[Expr], phrases: Phrases) -> Phrase:
        return Phrase(" * ".join(phrases[factor].inside("*") for factor in factors), "*")

    def after_parts(self, lines: Iterable[str]) -> list[str]:
        """The lines, after the definitions of the parts that they name."""
        lines = list(lines)
        parts, self.parts = self.parts, []
        return [f"{name} = {self.prefix}meta_var({text})" for name, text in parts] + lines

    def body(self, body: Body) -> Lines:
        for stmt in body:
            yield from self.after_parts(self.statement(stmt))

    def suite(self, header: str, body: Body, around: Stmt) -> list[str]:
        return [f"{header}:", *indented(self.inner(around).body(body))]

    def condition(self, condition: Expr) -> str:
        return self(condition)

    def block(self, block: Block) -> Lines:
        """What stands under `with block`. A subclass puts its axes and its init first."""
        return self.inner(block).body(block.body)

    def statement(self, stmt: Stmt) -> Lines:
        match stmt:
            case Block(name):
                yield f"with {self.prefix}block({self.quoted(name)}):"
                yield from indented(self.inner().block(stmt))
            case Store(target, value):
                yield " = ".join(self.each([target, value]))
            case IfElse(condition, then, otherwise):
                yield from self.suite(f"if {self.condition(condition)}", then, stmt)
                yield from self.suite("else", otherwise, stmt) if otherwise else []
            case While(condition, body):
                yield from self.suite(f"while {self(condition)}", body, stmt)
            case Break():
                yield "break"
            case Check(condition, failure):
                yield f"assert {self(condition)}, {self.quoted(failure.message)}"
            case Prefetch(target):
                yield f"{self.prefix}prefetch({self(target)})"
            case _:
                raise Error(f"a script can't spell a {type(stmt).__name__} step", stmt.location)
