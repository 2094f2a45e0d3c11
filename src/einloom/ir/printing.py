"""Both IRs as text for people: briefer than a script, and able to show every op and statement."""

from einloom.ir.control import Binding, Call, Cond, Loop, Operand, Yield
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
    Stored,
    Tensor,
    Var,
)
from einloom.ir.formats import Format
from einloom.ir.module import Func
from einloom.ir.names import Names
from einloom.ir.notation import Lines, Notation, Phrase, Phrases, indented, signed_terms
from einloom.ir.ops import Axis, Generic, Region
from einloom.ir.reducers import Reducer
from einloom.ir.scalar import TRUE
from einloom.ir.scalar_ops import SCALAR_OPS
from einloom.ir.stmts import (
    Alloc,
    Block,
    For,
    Host,
    Invoke,
    Let,
    Merge,
    Nested,
    Range,
    Reduce,
    Stmt,
    View,
)


def expr_text(expr: Expr) -> str:
    printer = _Printer()
    return " with ".join([printer(expr), *map(" = ".join, printer.parts)])


def func_text(func: Func) -> str:
    printer = _Printer()
    return "\n".join(printer.after_parts(printer.func(func)))


class _Printer(Notation):
    """Gives each variable and tensor of a function its own name, whatever its scope."""

    def __init__(self) -> None:
        super().__init__()
        self._fresh = Names().fresh

    def name(self, named: Var | Tensor) -> str:
        if named not in self.names:
            self.names[named] = self._fresh(named.name)
        return self.names[named]

    def part_name(self, part: Expr) -> str:
        return self._fresh("_e")

    def quoted(self, text: str) -> str:
        return repr(text)

    def phrase(self, node: Expr, phrases: Phrases) -> Phrase:
        def call(function: str, *leading: str) -> Phrase:
            arguments = [*leading, *[phrases[operand].text for operand in node.operands]]
            return Phrase(f"{function}({', '.join(arguments)})")

        match node:
            case Const(value):
                return Phrase(repr(value), "unary" if repr(value).startswith("-") else "atom")
            case Linear(terms, offset):
                text = signed_terms([(_scaled(phrases[atom], w), w) for atom, w in terms], offset)
                return Phrase(text[2:] if text[0] == "+" else "-" + text[2:], "+")
            case Prim(op) if not (SCALAR_OPS[op].symbol or op in ("neg", "not")):
                return call(op)
            case Cast(_, type, bitwise):
                return call("bitcast", type.name) if bitwise else call(type.name)
            case If():
                condition, then, otherwise = (phrases[x].inside("if") for x in node.operands)
                return Phrase(f"{then} if {condition} else {otherwise}", "if")
            case Checked():
                return call("checked")
            case Stored(tensor):
                return call(f"{self.name(tensor)}.stored")
            case Position(tensor, _, end):
                return call(f"{self.name(tensor)}.{'stop' if end else 'start'}")
            case Coordinate(tensor):
                return call(f"{self.name(tensor)}.coordinate")
        return super().phrase(node, phrases)

    def _declaration(self, named: Var | Tensor) -> str:
        if isinstance(named, Var):
            return f"{self.name(named)}: {named.dtype}"
        text = f"{self.name(named)}: {named.dtype}[{self(*named.shape) or '()'}]"
        traits = []
        if named.format is not None:
            traits.append(_format_text(named.format))
        if named.strides is not None:
            traits.append(f"strides({self(*named.strides)})")
        if named.pattern is not None:
            traits.append(f"pattern({self.name(named.pattern)})")
        if not named.trusted:
            traits.append("unchecked")
        return " @ ".join([text, *traits])

    def func(self, func: Func) -> Lines:
        if func.strict_fp:
            yield "@strict_fp"
        params = ", ".join(map(self._declaration, func.params))
        results = ", ".join(map(self._declaration, func.results))
        yield f"def {func.name}({params})" + (f" -> ({results}):" if results else ":")
        inner, body = self.inner(), func.body
        lines = inner.after_parts(f"requires({inner(need)})" for need in func.requires)
        lines += inner._region(body) if isinstance(body, Region) else inner.body(body)
        yield from indented(lines)

    def _region(self, region: Region) -> Lines:
        for op in region.ops:
            yield from self.after_parts(self._generic(op))
        for param, value in region.updates:
            yield f"{self.name(param)}[...] = {self.name(value)}"

    def _generic(self, op: Generic) -> Lines:
        for out in op.outs:
            declaration = self._declaration(out.tensor)
            if isinstance(out.init, Tensor):
                yield f"{declaration} = {self.name(out.init)}.copy()"
            else:
                yield declaration if out.init is None else f"{declaration} = {self(out.init)}"
        inner, targets = self.inner(), tuple(Load(out.tensor, out.at) for out in op.outs)
        lines = inner.after_parts([inner._assignment(targets, op.reducer, op.values)])
        if op.where is not TRUE:
            lines = inner.after_parts([f"if {inner(op.where)}:", *indented(lines)])
        yield f"with generic({op.name!r}) as ({', '.join(map(self._axis, op.axes))}):"
        yield from indented(lines)

    def _axis(self, axis: Axis) -> str:
        return f"{self.name(axis.var)}: {axis.kind}({self(axis.extent)})"

    def _assignment(
        self, targets: tuple[Load, ...], reducer: Reducer | None, values: tuple[Expr, ...]
    ) -> str:
        if reducer is not None and reducer.ordered:
            values, reducer = reducer.apply(targets, values), None
        fold = "" if reducer is None else {"add": "+", "mul": "*"}.get(reducer.name, reducer.name)
        texts, count = self.each([*targets, *values]), len(targets)
        return f"{', '.join(texts[:count])} {fold}= {', '.join(texts[count:])}"

    def statement(self, stmt: Stmt) -> Lines:
        match stmt:
            case For(var, Range(start, stop), body, kind):
                bounds = (stop,) if isinstance(start, Const) and not start.value else (start, stop)
                word = "range" if kind == "serial" else kind
                yield from self.suite(f"for {self(var)} in {word}({self(*bounds)})", body, stmt)
            case For(var, Merge(stop, support), body, kind):
                name, domain = self(var), f"merge({self(stop, support)})"
                domain = domain if kind == "serial" else f"{kind}({domain})"
                yield from self.suite(f"for {name} in {domain}", body, stmt)
            case Reduce(targets, reducer, values):
                yield self._assignment(targets, reducer, values)
            case Alloc(tensor):
                yield f"{self._declaration(tensor)} = alloc()"
            case View(tensor, base):
                yield f"{self._declaration(tensor)} = view({self.name(base)})"
            case Let(var, value):
                yield f"{self(var)} = {self(value)}"
            case Nested(func):
                yield from ["@run_here", *self.func(func)]
            case Host(action, arguments, results):
                name = getattr(action, "func", action).__name__
                yield f"{self._defining(results)}host.{name}({self._operands(*arguments)})"
            case Loop(counter, carried, body, results):
                starts = [
                    f"{self._declaration(c.during)} = {self._operands(c.start)}" for c in carried
                ]
                header = f"{self._defining(results)}loop({', '.join(starts)})"
                if counter:
                    var, trips = counter
                    header += f" for {self(var)} in range({self(trips.start, trips.stop)})"
                yield from self.suite(header, body, stmt)
            case Cond(condition, then, otherwise, results):
                header = f"{self._defining(results)}cond({self(condition)})"
                yield from self.suite(header, then, stmt) + self.suite("else", otherwise, stmt)
            case Call(name, body, results):
                yield from self.suite(f"{self._defining(results)}call({name!r})", body, stmt)
            case Yield(values):
                yield f"{type(stmt).__name__.lower()} {self._operands(*values)}".rstrip()
            case Invoke(function, arguments, accesses, result):
                target = "" if result is None else f"{self(result)} = "
                pairs = zip(accesses, self.each(arguments), strict=True)
                yield f"{target}{function}({', '.join('&' * bool(a) + x for a, x in pairs)})"
            case _:
                yield from super().statement(stmt)

    def _operands(self, *operands: Operand | None) -> str:
        texts = (self.name(x) if isinstance(x, Tensor) else x and self(x) for x in operands)
        return ", ".join(text or "?" for text in texts)

    def _defining(self, results: tuple[Binding, ...]) -> str:
        return f"{', '.join(map(self._declaration, results))} = " if results else ""

    def block(self, block: Block) -> Lines:
        pairs = zip(block.axes, block.bindings, strict=True)
        head = [f"{self._axis(axis)} = {self(binding)}" for axis, binding in pairs]
        head += [] if block.where is TRUE else [f"where({self(block.where)})"]
        yield from self.after_parts(head)
        yield from self.suite("with init()", block.init, block) if block.init else []
        yield from super().block(block)


def _scaled(atom: Phrase, weight: int) -> str:
    text = atom.inside("+" if weight == 1 else "*")
    return text if abs(weight) == 1 else f"{abs(weight)} * {text}"


def _format_text(format: Format) -> str:
    if format.name is None or format.block is not None:
        return repr(format)
    usual = format.pos_bits in (None, 32) and format.crd_bits in (None, 32)
    widths = f"(pos_bits={format.pos_bits}, crd_bits={format.crd_bits})"
    return format.name + ("" if usual else widths)
