"""Both IRs as text: Python-like, for people."""

from collections import Counter
from collections.abc import Iterable, Iterator

from einloom.ir.exprs import (
    Cast,
    Checked,
    Const,
    Coordinate,
    Expr,
    If,
    Linear,
    Load,
    Position,
    Prim,
    Product,
    Stored,
    Tensor,
    Var,
)
from einloom.ir.formats import Format
from einloom.ir.module import Func
from einloom.ir.names import Names
from einloom.ir.ops import Axis, Generic, Region
from einloom.ir.reducers import Reducer
from einloom.ir.rewrite import subexprs
from einloom.ir.scalar import TRUE
from einloom.ir.scalar_ops import SCALAR_OPS
from einloom.ir.stmts import (
    Alloc,
    Block,
    Body,
    Break,
    Check,
    For,
    Host,
    IfElse,
    Invoke,
    Let,
    Merge,
    Nested,
    Prefetch,
    Range,
    Reduce,
    Stmt,
    Store,
    View,
    While,
)

# Python's operators, from the loosest binding to the tightest.
_LADDER = ("if", "== != < <=", "|", "^", "&", "<< >>", "+ -", "* / // %", "unary", "**", "atom")
_BINDING = {symbol: rung for rung, symbols in enumerate(_LADDER) for symbol in symbols.split()}
_LONGEST_REPEATED = 60  # a longer subexpression that is used twice gets a name


def expr_text(expr: Expr) -> str:
    return " ".join(part.strip() for part in _Printer().line("{}", expr))


def func_text(func: Func) -> str:
    return "\n".join(_Printer().func(func))


def _indented(lines: Iterable[str]) -> list[str]:
    return ["    " + line for line in lines] or ["    pass"]


def _slots(items: tuple[object, ...]) -> str:
    return ", ".join(["{}"] * len(items))


def _literal(text: str) -> str:
    """`text` as it must be written inside a template."""
    return text.replace("{", "{{").replace("}", "}}")


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Var | Tensor, str] = {}
        self._fresh = Names().fresh

    def name(self, named: Var | Tensor) -> str:
        if named not in self._names:
            self._names[named] = self._fresh(named.name)
        return self._names[named]

    def line(self, template: str, *roots: Expr) -> list[str]:
        """`template` filled with the roots, then a line for each long part that they share."""
        nodes = list(subexprs(*roots))
        uses = Counter([*roots, *[operand for node in nodes for operand in node.operands]])
        texts: dict[Expr, tuple[str, int]] = {}
        shared = []
        for node in nodes:
            text, symbol = self._spell(node, texts)
            if uses[node] > 1 and len(text) > _LONGEST_REPEATED:
                name = self._fresh("_e")
                shared.append(f"        with {name} = {text}")
                text, symbol = name, "atom"
            texts[node] = text, _BINDING[symbol]
        return [template.format(*[texts[root][0] for root in roots]), *shared]

    def _spell(self, node: Expr, texts: dict[Expr, tuple[str, int]]) -> tuple[str, str]:
        """The text of `node`, given that of its operands, and its outermost operator."""

        def inside(operand: Expr, symbol: str, chains: bool = False) -> str:
            text, binding = texts[operand]
            return text if binding + chains > _BINDING[symbol] else f"({text})"

        def call(function: str, *leading: str) -> tuple[str, str]:
            arguments = [*leading, *[texts[operand][0] for operand in node.operands]]
            return f"{function}({', '.join(arguments)})", "atom"

        match node:
            case Const(value):
                return repr(value), "unary" if repr(value).startswith("-") else "atom"
            case Var():
                return self.name(node), "atom"
            case Linear(terms, offset):
                parts = [(inside(atom, "+" if w == 1 else "*"), w) for atom, w in terms]
                return _sum_text(parts, offset), "+"
            case Product(factors):
                return " * ".join([inside(factor, "*") for factor in factors]), "*"
            case Prim(op, (left, right)) if symbol := SCALAR_OPS[op].symbol:
                chains = symbol != "**" and SCALAR_OPS[op].result != "bool"
                return f"{inside(left, symbol, chains)} {symbol} {inside(right, symbol)}", symbol
            case Prim("neg" | "not" as op, (value,)):
                return ("-" if op == "neg" else "~") + inside(value, "unary"), "unary"
            case Prim(op):
                return call(op)
            case Cast(_, type, bitwise):
                return call("bitcast", type.name) if bitwise else call(type.name)
            case If():
                condition, then, otherwise = (inside(operand, "if") for operand in node.operands)
                return f"{then} if {condition} else {otherwise}", "if"
            case Checked():
                return call("checked")
            case Load(tensor, indices):
                subscript = ", ".join([texts[index][0] for index in indices]) or "()"
                return f"{self.name(tensor)}[{subscript}]", "atom"
            case Stored(tensor):
                return call(f"{self.name(tensor)}.stored")
            case Position(tensor, _, end):
                return call(f"{self.name(tensor)}.{'stop' if end else 'start'}")
            case Coordinate(tensor):
                return call(f"{self.name(tensor)}.coordinate")
        raise TypeError(f"can't print a {node.__class__.__name__}")

    def _inline(self, *roots: Expr) -> str:
        return " ".join(part.strip() for part in self.line(_slots(roots), *roots))

    def _declaration(self, named: Var | Tensor) -> str:
        if isinstance(named, Var):
            return f"{self.name(named)}: {named.dtype}"
        text = f"{self.name(named)}: {named.dtype}[{self._inline(*named.shape) or '()'}]"
        traits = []
        if named.format is not None:
            traits.append(_format_text(named.format))
        if named.strides is not None:
            traits.append(f"strides({self._inline(*named.strides)})")
        if named.pattern is not None:
            traits.append(f"pattern({self.name(named.pattern)})")
        if not named.trusted:
            traits.append("unchecked")
        return " @ ".join([text, *traits])

    def func(self, func: Func) -> Iterator[str]:
        if func.strict_fp:
            yield "@strict_fp"
        params = ", ".join(map(self._declaration, func.params))
        results = ", ".join(map(self._declaration, func.results))
        yield f"def {func.name}({params})" + (f" -> ({results}):" if results else ":")
        lines = [line for need in func.requires for line in self.line("requires({})", need)]
        body = func.body
        lines += self._region(body) if isinstance(body, Region) else self._body(body)
        yield from _indented(lines)

    def _region(self, region: Region) -> Iterator[str]:
        for op in region.ops:
            yield from self._generic(op)
        for param, value in region.updates:
            yield f"{self.name(param)}[...] = {self.name(value)}"

    def _generic(self, op: Generic) -> Iterator[str]:
        for out in op.outs:
            declaration = self._declaration(out.tensor)
            if isinstance(out.init, Tensor):
                yield f"{declaration} = {self.name(out.init)}.copy()"
            elif out.init is not None:
                yield from self.line(_literal(declaration) + " = {}", out.init)
            else:
                yield declaration
        targets = tuple(Load(out.tensor, out.at) for out in op.outs)
        lines = self._assignment(targets, op.reducer, op.values)
        if op.where is not TRUE:
            lines = self.line("if {}:", op.where) + _indented(lines)
        yield f"with generic({op.name!r}) as ({', '.join(map(self._axis, op.axes))}):"
        yield from _indented(lines)

    def _axis(self, axis: Axis) -> str:
        return f"{self.name(axis.var)}: {axis.kind}({self._inline(axis.extent)})"

    def _assignment(
        self, targets: tuple[Load, ...], reducer: Reducer | None, values: tuple[Expr, ...]
    ) -> list[str]:
        if reducer is not None and reducer.ordered:
            values, reducer = reducer.apply(targets, values), None
        fold = "" if reducer is None else {"add": "+", "mul": "*"}.get(reducer.name, reducer.name)
        return self.line(f"{_slots(targets)} {fold}= {_slots(values)}", *targets, *values)

    def _body(self, body: Body) -> list[str]:
        return [line for stmt in body for line in self._stmt(stmt)]

    def _nest(self, header: list[str], body: Body) -> list[str]:
        return header + _indented(self._body(body))

    def _stmt(self, stmt: Stmt) -> list[str]:
        match stmt:
            case For(var, Range(start, stop), body, kind):
                bounds = (stop,) if isinstance(start, Const) and not start.value else (start, stop)
                domain = f"{'range' if kind == 'serial' else kind}({_slots(bounds)})"
                header = f"for {_literal(self.name(var))} in {domain}:"
                return self._nest(self.line(header, *bounds), body)
            case For(var, Merge(stop, support), body, kind):
                domain = "merge({}, {})" if kind == "serial" else kind + "(merge({}, {}))"
                return self._nest(self.line(f"for {{}} in {domain}:", var, stop, support), body)
            case Block():
                return [f"with block({stmt.name!r}):", *_indented(self._block(stmt))]
            case Store(target, value):
                return self._assignment((target,), None, (value,))
            case Reduce(targets, reducer, values):
                return self._assignment(targets, reducer, values)
            case Alloc(tensor):
                return [f"{self._declaration(tensor)} = alloc()"]
            case View(tensor, base):
                return [f"{self._declaration(tensor)} = view({self.name(base)})"]
            case Let(var, value):
                return self.line("{} = {}", var, value)
            case IfElse(condition, then, otherwise):
                lines = self._nest(self.line("if {}:", condition), then)
                return lines + (self._nest(["else:"], otherwise) if otherwise else [])
            case While(condition, body):
                return self._nest(self.line("while {}:", condition), body)
            case Break():
                return ["break"]
            case Check(condition, failure):
                return self.line("assert {}, " + _literal(repr(failure.message)), condition)
            case Nested(func):
                return ["@run_here", *self.func(func)]
            case Host(action, arguments, results):
                given = [
                    self.name(a) if isinstance(a, Tensor) else self._inline(a) for a in arguments
                ]
                made = ", ".join(map(self._declaration, results))
                name = getattr(action, "func", action).__name__
                return [f"{made}{' = ' if made else ''}host.{name}({', '.join(given)})"]
            case Prefetch(target):
                return self.line("prefetch({})", target)
            case Invoke(function, arguments, accesses, result):
                call = f"{function}({', '.join('&{}' if each else '{}' for each in accesses)})"
                if result is None:
                    return self.line(call, *arguments)
                return self.line("{} = " + call, result, *arguments)
        raise TypeError(f"can't print a {type(stmt).__name__}")

    def _block(self, block: Block) -> Iterator[str]:
        for axis, binding in zip(block.axes, block.bindings, strict=True):
            yield from self.line(_literal(self._axis(axis)) + " = {}", binding)
        if block.where is not TRUE:
            yield from self.line("where({})", block.where)
        if block.init:
            yield from self._nest(["with init():"], block.init)
        yield from self._body(block.body)


def _sum_text(terms: list[tuple[str, int]], offset: int) -> str:
    parts = [(text if abs(w) == 1 else f"{abs(w)} * {text}", w) for text, w in terms]
    parts += [(str(abs(offset)), offset)] if offset else []
    parts.sort(key=lambda part: part[1] < 0)
    text = " ".join([f"{'-' if weight < 0 else '+'} {part}" for part, weight in parts])
    return text[2:] if text[0] == "+" else "-" + text[2:]


def _format_text(format: Format) -> str:
    if format.name is None or format.block is not None:
        return repr(format)
    usual = format.pos_bits in (None, 32) and format.crd_bits in (None, 32)
    widths = f"(pos_bits={format.pos_bits}, crd_bits={format.crd_bits})"
    return format.name + ("" if usual else widths)
