"""Statements. Each loop becomes a While; `continue` and `return` raise flags to skip the rest."""

from abc import ABC
from collections.abc import Sequence

from pycparser import c_ast

from einloom import ir
from einloom.frontends.c.arithmetic import convert, negation
from einloom.frontends.c.declarations import Declarations
from einloom.frontends.c.unit import descendants

Flags = list[ir.Load]  # those that a statement may raise


def breaks(body: Sequence[ir.Stmt]) -> bool:
    """Whether a loop with this body may be left early."""
    return any(
        isinstance(stmt, ir.Break)
        or (isinstance(stmt, ir.IfElse) and breaks(stmt.then + stmt.otherwise))
        for stmt in body
    )


class Statements(Declarations, ABC):
    def sequence(self, nodes: Sequence[c_ast.Node]) -> Flags:
        for number, node in enumerate(nodes, 1):
            raised = self._statement(node)
            if raised and nodes[number:]:
                with self.body() as rest:
                    later = self.sequence(nodes[number:])
                self.emit(ir.IfElse(negation(ir.any_of(raised)), tuple(rest)))
                return raised + later
            if raised:
                return raised
        return []

    def _statement(self, node: c_ast.Node | None) -> Flags:
        if node is None:
            return []
        outer, self.statement = self.statement, self.unit.span(node)
        with self.at(node):
            raised = self._translate(node)
        self.statement = outer
        return raised

    def _translate(self, node: c_ast.Node) -> Flags:
        match node:
            case c_ast.Compound(block_items=items):
                with self.scope():
                    return self.sequence(items or [])
            case c_ast.Decl() | c_ast.Typedef():
                self.declare(node)
            case c_ast.DeclList(decls=declarations):
                return self.sequence(declarations)
            case c_ast.If():
                condition = self.condition(node.cond)
                with self.body() as then:
                    raised = self._statement(node.iftrue)
                with self.body() as otherwise:
                    raised += self._statement(node.iffalse)
                self.emit(ir.IfElse(condition, tuple(then), tuple(otherwise)))
                return raised
            case c_ast.For():
                with self.scope():
                    self._statement(node.init)
                    return self._loop(node, node.next)
            case c_ast.While() | c_ast.DoWhile():
                return self._loop(node, None)
            case c_ast.Break() | c_ast.Continue() if not self.frame.loops:
                raise ir.ParseError("this is not inside a loop")
            case c_ast.Break():
                self.emit(ir.Break())
            case c_ast.Continue():
                self.emit(ir.Store(self.frame.loops[-1], ir.TRUE))
                return [self.frame.loops[-1]]
            case c_ast.Return(expr=returned):
                return self._return(returned)
            case c_ast.Label(stmt=inner):
                return self._statement(inner)
            case c_ast.EmptyStatement() | c_ast.StaticAssert():
                pass
            case _:
                self.effect(node)
        return []

    def _return(self, node: c_ast.Node | None) -> Flags:
        result, value = self.frame.result, node and self.value(node)
        if (result is None) != (value is None):
            raise ir.ParseError(f"{self.frame.name} returns {'a value' if result else 'nothing'}")
        if result is not None:
            self.emit(ir.Store(result, convert(value, result.dtype)))
        if self.frame.returned is None:  # it is the function's last statement
            return []
        self.emit(ir.Store(self.frame.returned, ir.TRUE))
        return self._leave()

    def _leave(self) -> Flags:
        """Goes on leaving the function if it has returned."""
        assert self.frame.returned is not None
        if not self.frame.loops:
            return [self.frame.returned]
        self.emit(ir.IfElse(self.frame.returned, (ir.Break(),)))
        return []

    def _loop(self, node: c_ast.Node, step: c_ast.Node | None) -> Flags:
        with self.body() as body:
            skipped = ir.Tensor("skipped", ir.BOOL, ())[()]
            if _holds(node, c_ast.Continue):
                self.emit(ir.Alloc(skipped.tensor), ir.Store(skipped, ir.FALSE))
            self.frame.loops.append(skipped)
            self._statement(node.stmt)
            self.frame.loops.pop()
            if step is not None:
                self.effect(step)
        if not isinstance(node, c_ast.DoWhile):
            self._repeat_while(node.cond, body)
        else:
            with self.body(body):
                again = self.condition(node.cond)
            if again is ir.FALSE and not breaks(body):
                self.emit(*body)
            else:
                self.emit(ir.While(ir.TRUE, (*body, _break_unless(again))))
        return self._leave() if _holds(node, c_ast.Return) else []

    def _repeat_while(self, test: c_ast.Node | None, body: list[ir.Stmt]) -> None:
        with self.body() as effects:
            condition = ir.TRUE if test is None else self.condition(test)
        if not effects:
            self.emit(ir.While(condition, tuple(body)))
        elif (tested := _before_step(condition, effects)) and not breaks(body):
            self.emit(ir.While(tested, (effects[-1], *body)), effects[-1])
        else:
            self.emit(ir.While(ir.TRUE, (*effects, _break_unless(condition), *body)))


def _before_step(condition: ir.Expr, effects: list[ir.Stmt]) -> ir.Expr | None:
    """The `i > 0` of `i-- > 0`. With the step after the test, the loop can still be counted."""
    match effects:
        case [ir.Alloc(), ir.Store(before, ir.Load(_, ()) as counter), ir.Store(stepped, value)]:
            apart = counter not in ir.loads(condition) and before not in ir.loads(value)
            if stepped is counter and apart:
                return ir.substitute(condition, {before: counter})
    return None


def _holds(node: c_ast.Node, kind: type) -> bool:
    return any(isinstance(inner, kind) for inner in descendants(node))


def _break_unless(condition: ir.Expr) -> ir.Stmt:
    return ir.IfElse(negation(condition), (ir.Break(),))
