"""The statements of a script, from Python's syntax tree to loops and blocks."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from einloom import analysis, ir
from einloom.frontends.script import arithmetic, buffers
from einloom.frontends.script.arithmetic import Scalar
from einloom.frontends.script.blocks import BlockDraft
from einloom.frontends.script.buffers import Buffer
from einloom.frontends.script.maths import TypeWord
from einloom.frontends.script.python import Namespace, operate
from einloom.frontends.script.signature import Declaration, new_variable
from einloom.frontends.script.words import AxisBinding, Directive, LoopHeader, T
from einloom.ir import limits
from einloom.ir.records import record
from einloom.ir.type_checks import MalformedIR, check_support
from einloom.normalise import folds
from einloom.normalise.written_blocks import at_first_point
from einloom.writers.script.reads_and_writes import BufferRegion
from einloom.writers.script.vocabulary import can_fail


@record
class Macro:
    """Statements that stand in for each call."""

    definition: ast.FunctionDef
    scope: Namespace

    def __call__(self, *args: Any, **options: Any) -> Directive:
        bound = self.scope.signature(self.definition.args).bind(*args, **options)
        bound.apply_defaults()
        return Directive("macro", (self.definition.body, self.scope.child(**bound.arguments)))


@dataclass
class _OpenBody:
    """A body that is being read, and what surrounds it."""

    scope: Namespace
    loops: tuple[ir.For, ...] = ()
    block: BlockDraft | None = None  # if this is directly the body of one
    can_break: bool = False
    outermost: bool = False
    statements: list[ir.Stmt] = field(default_factory=list)


def _assigned(name: str) -> str:
    """The key under which a scope records that the script itself gave `name` a value."""
    return f"{name} ="


def _holds_value(names: Mapping[str, Any], name: str) -> bool:
    return _assigned(name) in names or isinstance(names.get(name), Scalar)


class ScriptParser:
    """Reads the body of one function."""

    def __init__(self, signature: Declaration, scope: Namespace) -> None:
        self.signature = signature
        self.hoisted: set[str] = set()  # the blocks whose init says so
        self._frame = _OpenBody(scope, outermost=True)
        self._has_returned = False
        self._macro_calls = 0
        self._block_names = ir.Names()
        self._casual: set[ir.Expr] = set()  # the names of values that were given no type

    def body(self, nodes: Sequence[ast.stmt], **changes: Any) -> ir.Body:
        with self._inside(**changes) as frame:
            self._statements(nodes)
        return self._without_casual_names(tuple(frame.statements))

    @contextmanager
    def _inside(self, **changes: Any) -> Iterator[_OpenBody]:
        outer = self._frame
        fresh = _OpenBody(outer.scope.child(), outer.loops, can_break=outer.can_break)
        self._frame = replace(fresh, **changes)
        yield self._frame
        self._frame = outer

    def _without_casual_names(self, body: ir.Body) -> ir.Body:
        """Names that only lead up to one assignment give way, as primitives want it whole."""
        lets = [stmt for stmt in body[:-1] if isinstance(stmt, ir.Let) and stmt.var in self._casual]
        if not lets or len(lets) != len(body) - 1 or not isinstance(body[-1], ir.Store | ir.Reduce):
            return body
        last: ir.Stmt = body[-1]
        for let in reversed(lets):
            last = ir.map_own_exprs(last, ir.substituter({let.var: let.value}))
        return (folds.recognised(last),)

    def _statements(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            with self._frame.scope.source.blaming(node):
                self._statement(node)

    def _value(self, node: ast.expr) -> Any:
        return replace(self._frame.scope, call_out=partial(self._call_out, node)).value(node)

    def _add(self, stmt: ir.Stmt, node: ast.AST) -> None:
        self._frame.statements.append(replace(stmt, location=self._frame.scope.source.at(node)))

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case _ if self._has_returned:
                raise ir.ParseError("nothing can follow a return")
            case ast.For(orelse=[]):
                self._loops(node)
            case ast.With([item]):
                self._with(node, self._value(item.context_expr))
            case ast.If(test, then, otherwise):
                if isinstance(holds := self._value(test), Scalar):
                    branches = (self.body(then), self.body(otherwise))
                    self._add(ir.IfElse(arithmetic.condition(holds), *branches), node)
                else:
                    self._statements(then if holds else otherwise)
            case ast.While(test, body, []):
                holds = arithmetic.condition(self._frame.scope.value(test))
                self._add(ir.While(holds, self.body(body, can_break=True)), node)
            case ast.Break() if self._frame.can_break:
                self._add(ir.Break(), node)
            case ast.Break():
                raise ir.ParseError("break can only leave a while loop or a serial one")
            case ast.Assert(test, message):
                self._add(T.check(*map(self._value, filter(None, [test, message]))), node)
            case ast.Assign([target], value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, op, value):
                self._assign(target, operate(op, self._value(target), self._value(value)))
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                if not isinstance(type := self._value(annotation), TypeWord):
                    raise ir.ParseError("a name can only be annotated with a type such as T.int32")
                self._name(name, self._evaluated(name, type(self._value(value)).expr, node), node)
            case ast.Return(value) if self._frame.outermost:
                self.signature.give_back(value and self._value(value))
                self._has_returned = True
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self._effect(self._value(value), node)
            case _:
                raise ir.ParseError("a script can't hold this kind of statement here")

    def _loops(self, node: ast.For) -> None:
        given = self._value(node.iter)
        headers = given if isinstance(given, list) else [given]
        if not all(isinstance(header, LoopHeader) for header in headers):
            raise self._frame.scope.source.error(
                "a loop runs over range, T.grid, or a kind of loop such as T.parallel", node.iter
            )
        unpacked = isinstance(node.target, ast.Tuple | ast.List)
        targets = getattr(node.target, "elts", [node.target])
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        gathered = len(headers) != 1 and not unpacked
        if len(names) != len(targets) or (len(names) != len(headers) and not gathered):
            raise ir.ParseError(f"these {len(headers)} loops need {len(headers)} variables")
        stems = [f"{names[0]}_{n}" for n in range(len(headers))] if gathered else names
        loops = [self._header(*pair, node) for pair in zip(stems, headers, strict=True)]
        variables = [Scalar(h.value(loop.var)) for h, loop in zip(headers, loops, strict=True)]
        bound = {names[0]: variables} if gathered else dict(zip(names, variables, strict=True))
        body = self.body(
            node.body,
            scope=self._frame.scope.child(**bound),
            loops=(*self._frame.loops, *loops),
            can_break=len(loops) == 1 and loops[0].kind == "serial",
        )
        for loop in reversed(loops):
            body = (replace(loop, body=body),)
        self._frame.statements += body

    def _header(self, name: str, header: LoopHeader, node: ast.For) -> ir.For:
        var, location = ir.Var(name), self._frame.scope.source.at(node)
        if isinstance(domain := header.domain(var), ir.Merge):
            try:
                check_support(domain.support, var)
            except MalformedIR as fault:
                raise ir.ParseError(str(fault)) from None
        options = (header.kind, header.grain, header.thread, header.annotations)
        return ir.For(var, domain, (), *options, location=location)

    def _with(self, node: ast.With, note: Any) -> None:
        frame = self._frame
        match note:
            case Directive("block", name):
                draft = BlockDraft(self._block_names.fresh(name or "block"), frame.loops)
                is_root = frame.outermost and name == "root"
                body = self.body(node.body, block=draft, can_break=False, outermost=is_root)
                block = draft.finished(body)
                if is_root and block == ir.Block(block.name, (), (), body):
                    frame.statements += body
                else:
                    self._add(block, node)
            case Directive("init", hoisted) if frame.block and _can_start_first(
                node, frame.statements
            ):
                frame.block.init += self.body(node.body)
                self.hoisted.update([frame.block.name] if hoisted else [])
            case Directive("init") if frame.block:  # what comes before it may decide what it does
                self._add(ir.IfElse(at_first_point(frame.block.axes), self.body(node.body)), node)
            case Directive("init"):
                raise ir.ParseError("T.init() must come directly in a block")
            case _:
                raise ir.ParseError("`with` takes T.block(name) or T.init()")

    def _effect(self, value: Any, node: ast.stmt) -> None:
        frame = self._frame
        match value:
            case ir.Stmt():
                self._add(value, node)
            case Directive("func_attr" | "requires") if frame.outermost:
                self.signature.note(value)
            case Directive("reads" | "writes") if frame.outermost:
                pass  # TVM leaves those of the root block empty
            case Directive("where" | "reads" | "writes" | "block_attr") if frame.block:
                frame.block.note(value, frame.scope.source.at(node))
            case Directive("macro", (nodes, scope)):
                self._macro_calls += 1
                limits.MACRO_CALLS.check(self._macro_calls, "this function")
                with self._inside(scope=scope, block=frame.block, statements=frame.statements):
                    self._statements(nodes)
            case Directive("evaluate") | None:
                pass
            case Directive(word):
                raise ir.ParseError(f"T.{word} can't stand here")
            case _ if not (frame.statements and isinstance(frame.statements[-1], ir.Invoke)):
                raise ir.ParseError("this expression has no effect")

    def _call_out(self, node: ast.expr, note: Directive) -> Scalar | None:
        call, type = note.content
        if type is None:
            self._add(call, node)
            return None
        result = ir.Tensor(f"{call.function}_result", type, ())
        self._add(ir.Alloc(result), node)
        self._add(replace(call, result=result[()]), node)
        self.signature.call_results.add(result)
        return Scalar(result[()])

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self._name(name, value, target)
            case ast.Tuple(parts) | ast.List(parts):
                values = value if isinstance(value, tuple | list) else [value]
                if len(values) != len(parts):
                    raise ir.ParseError(f"{len(parts)} targets can't take {len(values)} values")
                if any(isinstance(part, ast.Subscript) for part in parts):  # all are read first
                    values = [self._settled("value", each, target) for each in values]
                for part, each in zip(parts, values, strict=True):
                    self._assign(part, each)
            case _:
                element = buffers.element(self._value(target))
                store = ir.Store(element, arithmetic.converted(value, element.dtype))
                self._add(folds.recognised(store), target)

    def _name(self, name: str, value: Any, node: ast.AST) -> None:
        frame = self._frame
        names = frame.scope.names
        match value:
            case AxisBinding() if frame.block and not frame.statements:
                value = Scalar(frame.block.bind(name, value))
            case AxisBinding():
                raise ir.ParseError("an axis must come directly in a block, before its statements")
            case Directive("alloc_buffer", type):
                value = Buffer(self.signature.temporary(type.named(name)))
                self._add(ir.Alloc(value.tensor), node)
            case Directive("match_buffer", (BufferRegion() as region, type)):
                value = self._window(region, type.tensor)
            case Directive("match_buffer", (handle, type)) if frame.outermost:
                value = Buffer(self.signature.describe(handle, type.named(name)))
            case Directive("meta_var", content):
                value = content
            case Directive(word):
                raise ir.ParseError(f"T.{word} can't be given a name here")
            case Scalar(expr=ir.Var(name="") as var):
                value = Scalar(new_variable(name, var))
            case _ if name not in names.maps[0] and _holds_value(names, name):
                raise ir.ParseError(
                    f"{name} names a value, which an inner body can't change; "
                    f"make it a buffer with {name} = T.alloc_buffer(()), and use {name}[()]"
                )
            case _:
                value, names[_assigned(name)] = self._settled(name, value, node), True
        names[name] = value

    def _settled(self, name: str, value: Any, node: ast.AST) -> Any:
        """The value as it is now, whatever is written later."""
        if isinstance(value, Scalar) and (ir.tensors_in(value.expr) or can_fail(value.expr)):
            value = self._evaluated(name, value.expr, node)
            self._casual.add(value.expr)
        return value

    def _evaluated(self, name: str, value: ir.Expr, node: ast.AST) -> Scalar:
        self._add(ir.Let(var := ir.Var(name, value.dtype), value), node)
        return Scalar(var)

    def _window(self, region: BufferRegion, like: ir.Tensor) -> Buffer:
        """Sizes and strides of `like` that are still unknown are those of the region."""
        base, hidden = region.tensor, region.tensor.rank - like.rank
        extents = [analysis.recombine(span.extent) for span in region.spans]
        if hidden < 0 or like.dtype is not base.dtype:
            raise ir.ParseError(f"a {like.rank}-d {like.dtype} buffer can't match part of {base}")
        wanted = [ir.as_index(1)] * hidden + [*like.shape, *(like.strides or ())]
        known = {
            var for tensor in self.signature.tensors for e in tensor.shape for var in e.variables
        }
        for declared, actual in zip(wanted, [*extents, *base.steps[hidden:]], strict=False):
            if isinstance(declared, ir.Var) and declared not in known:
                holder = next(m for m in self._frame.scope.names.maps if declared.name in m)
                holder[declared.name] = Scalar(actual)
            elif ir.constant(declared - actual):
                raise ir.ParseError(
                    f"this part of {base} has {actual} where {declared} is declared"
                )
        return Buffer(base, tuple(span.start for span in region.spans), tuple(extents[hidden:]))


def _can_start_first(init: ast.With, before: Sequence[ir.Stmt]) -> bool:
    """Whether all that comes before an init in its block is buffers that it doesn't name."""
    names = {node.id for node in ast.walk(init) if isinstance(node, ast.Name)}
    return all(isinstance(s, ir.Alloc) and s.tensor.name not in names for s in before)
