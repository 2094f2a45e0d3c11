"""Statements. Each loop becomes a While. `continue`, `return` and `goto` raise flags to skip on."""

from abc import ABC
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product, takewhile

from pycparser import c_ast

from einloom import ir
from einloom.analysis.conditions import negation
from einloom.frontends.c import roving
from einloom.frontends.c.arithmetic import promoted
from einloom.frontends.c.context import Label
from einloom.frontends.c.declarations import Declarations
from einloom.frontends.c.unit import descendants, holds
from einloom.frontends.c.values import Cursor, integer

Flags = list[ir.Load]  # those that a statement may raise


class Statements(Declarations, ABC):
    def sequence(self, nodes: Sequence[c_ast.Node]) -> Flags:
        if any(isinstance(node, c_ast.Label) for node in nodes):
            return self._with_labels(deque(item for node in nodes for item in _unlabelled(node)))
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

    def _with_labels(self, items: deque[c_ast.Node | str]) -> Flags:
        """A `goto` skips statements as far as its label, where its flag ceases to count."""
        labels, raised = self.frame.labels, Flags()
        for name in (ahead := [item for item in items if isinstance(item, str)]):
            if name in labels:
                raise ir.ParseError(f"there are two labels {name}")
            labels[name] = Label(self.scalar(name, ir.BOOL), len(self.frame.loops))
            self.emit(ir.Store(labels[name].flag, ir.FALSE))
        for name in ahead:
            while items[0] != name:
                count = len(raised)
                with self._unless(raised):
                    while len(raised) == count and items[0] != name:
                        raised += self._statement(items.popleft())
            reached = labels.pop(items.popleft()).flag
            raised = [flag for flag in raised if flag is not reached]
        with self._unless(raised):
            return raised + self.sequence(list(items))

    @contextmanager
    def _unless(self, raised: Flags) -> Iterator[None]:
        if not raised:
            yield
            return
        condition = negation(ir.any_of(raised))
        with self.body(is_scope=False) as guarded:
            yield
        self.jumped.update(stmt.tensor for stmt in guarded if isinstance(stmt, ir.Alloc))
        self.emit(ir.IfElse(condition, tuple(guarded)))

    def _statement(self, node: c_ast.Node | None) -> Flags:
        if node is None:
            return []
        outer, self.statement = self.statement, self.unit.span(node)
        with self.at(node):
            raised = self._for_each_array(node, roving.undecided(node, self))
        self.statement = outer
        return raised

    def _for_each_array(self, node: c_ast.Node, cursors: list[Cursor]) -> Flags:
        """The statement once for each array that each of these pointers may be in."""
        if parts := roving.simplified(node, self, bool(cursors)):
            return self.sequence(parts)
        if not cursors:
            return self._translate(node)
        places = [self.held(cursor.which, "which") for cursor in cursors]
        raised: Flags = []
        branches = []
        for version in product(*[enumerate(cursor.tensors) for cursor in cursors]):
            tests = []
            for cursor, place, (number, tensor) in zip(cursors, places, version, strict=True):
                assert place is not None
                cursor.tensor = tensor
                tests.append(ir.prim("eq", place, ir.const(number, ir.INT32)))
            with self.body() as then:
                raised += self._translate(node)
            branches.append((ir.all_of(tests), tuple(then)))
        chain = branches.pop()[1]
        for test, body in reversed(branches):
            chain = (ir.IfElse(test, body, chain, location=self.statement),)
        self.emit(*chain)
        for cursor in cursors:
            cursor.tensor = None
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
                    return self._settled_loop(node, node.next)
            case c_ast.While() | c_ast.DoWhile():
                return self._settled_loop(node, None)
            case c_ast.Switch():
                return self._switch(node)
            case c_ast.Break() if self.frame.exits and (flag := self.frame.exits[-1]):
                self.emit(ir.Store(flag, ir.TRUE))
                return [flag]
            case c_ast.Break() | c_ast.Continue() if not self.frame.loops:
                raise ir.ParseError("this is not inside a loop")
            case c_ast.Break():
                self.emit(ir.Break())
            case c_ast.Continue():
                self.emit(ir.Store(self.frame.loops[-1], ir.TRUE))
                return [self.frame.loops[-1]]
            case c_ast.Return(expr=returned):
                return self._return(returned)
            case c_ast.Goto(name=name) if name in self.frame.labels:
                self.emit(ir.Store(self.frame.labels[name].flag, ir.TRUE))
                return self._leave(self.frame.labels[name])
            case c_ast.Label(stmt=inner):
                return self._statement(inner)
            case c_ast.EmptyStatement() | c_ast.StaticAssert():
                pass
            case _:
                self.effect(node)
        return []

    def _switch(self, node: c_ast.Switch) -> Flags:
        """An `if` for each label, with all that runs from there."""
        cases = _cases(node)
        value = self.held(promoted(integer(self.value(node.cond))), "switched")
        tests = {
            case: ir.prim("eq", value, ir.cast(self.constant(case.expr), value.dtype))
            for case in cases
            if isinstance(case, c_ast.Case)
        }
        left = ir.Tensor("left", ir.BOOL, ())[()]
        self.frame.exits.append(left)
        raised: Flags = []
        with self.body() as branches:
            for place, case in enumerate(cases):
                following = (stmt for later in cases[place:] for stmt in later.stmts or ())
                run = list(takewhile(lambda stmt: not isinstance(stmt, c_ast.Break), following))
                with self.scope(), self.body() as then:
                    raised += self.sequence(run)
                taken = tests.get(case) or negation(ir.any_of(tests.values()))
                self.emit(ir.IfElse(taken, tuple(then)))
        self.frame.exits.pop()
        if left in raised:
            self.emit(ir.Alloc(left.tensor), ir.Store(left, ir.FALSE))
        self.emit(*branches)
        return [flag for flag in raised if flag is not left]

    def _return(self, node: c_ast.Node | None) -> Flags:
        result, value = self.frame.result, node and self.value(node)
        if (result is None) != (value is None):
            raise ir.ParseError(f"{self.frame.name} returns {'a value' if result else 'nothing'}")
        if result is not None:
            self.assign(result, value)
        if self.frame.returned is None:  # it is the function's last statement
            return []
        self.emit(ir.Store(self.frame.returned, ir.TRUE))
        return self._leave(Label(self.frame.returned, 0))

    def _leave(self, target: Label) -> Flags:
        """Goes on towards the label or the function's end, if its flag is raised."""
        if len(self.frame.loops) == target.depth:
            return [target.flag]
        self.emit(ir.IfElse(target.flag, (ir.Break(),)))
        return []

    def _settled_loop(self, node: c_ast.Node, step: c_ast.Node | None) -> Flags:
        """Reads the loop again while that tells more about where its pointers go."""
        while True:
            before = roving.reach(self)
            with self.body() as loop:
                raised = self._loop(node, step)
            after = roving.reach(self)
            if after == before:
                self.emit(*loop)
                return raised
            for cursor in (each for each in after if after[each] != before.get(each)):
                if cursor.which and not all(map(self.is_visible, cursor.tensors)):
                    raise ir.ParseError(f"{cursor.name} outlives an array that it points into")

    def _loop(self, node: c_ast.Node, step: c_ast.Node | None) -> Flags:
        with self.body() as body:
            skipped = ir.Tensor("skipped", ir.BOOL, ())[()]
            if holds(node, c_ast.Continue):
                self.emit(ir.Alloc(skipped.tensor), ir.Store(skipped, ir.FALSE))
            self.frame.loops.append(skipped)
            self.frame.exits.append(None)
            self._statement(node.stmt)
            self.frame.exits.pop()
            self.frame.loops.pop()
            self._statement(step)
        if not isinstance(node, c_ast.DoWhile):
            self._repeat_while(node.cond, body)
        else:
            with self.body(body):
                again = self.condition(node.cond)
            if again is ir.FALSE and not ir.leaves_loop(body):
                self.emit(*body)
            else:
                self.emit(ir.While(ir.TRUE, (*body, _break_unless(again))))
        jumps = dict.fromkeys(x.name for x in descendants(node) if isinstance(x, c_ast.Goto))
        targets = [self.frame.labels[name] for name in jumps if name in self.frame.labels]
        if self.frame.returned and holds(node, c_ast.Return):
            targets.append(Label(self.frame.returned, 0))
        return [flag for target in targets for flag in self._leave(target)]

    def _repeat_while(self, test: c_ast.Node | None, body: list[ir.Stmt]) -> None:
        with self.body() as effects:
            condition = ir.TRUE if test is None else self.condition(test)
        if not effects:
            self.emit(ir.While(condition, tuple(body)))
        elif (tested := _before_step(condition, effects)) and not ir.leaves_loop(body):
            self.emit(ir.While(tested, (effects[-1], *body)), effects[-1])
        else:
            self.emit(ir.While(ir.TRUE, (*effects, _break_unless(condition), *body)))


def _unlabelled(node: c_ast.Node) -> list[c_ast.Node | str]:
    return [node.name, *_unlabelled(node.stmt)] if isinstance(node, c_ast.Label) else [node]


def _before_step(condition: ir.Expr, effects: list[ir.Stmt]) -> ir.Expr | None:
    """The `i > 0` of `i-- > 0`. With the step after the test, the loop can still be counted."""
    match effects:
        case [ir.Alloc(), ir.Store(before, ir.Load(_, ()) as counter), ir.Store(stepped, value)]:
            apart = counter not in ir.loads(condition) and before not in ir.loads(value)
            if stepped is counter and apart:
                return ir.substitute(condition, {before: counter})
    return None


def _cases(node: c_ast.Switch) -> list[c_ast.Case | c_ast.Default]:
    cases = getattr(node.stmt, "block_items", [node.stmt]) or []
    if not all(isinstance(case, c_ast.Case | c_ast.Default) for case in cases):
        raise ir.ParseError("a switch has to start with a case")
    if any(isinstance(stmt, c_ast.Decl) for case in cases[:-1] for stmt in case.stmts or ()):
        raise ir.ParseError("a case that declares a variable needs braces")
    return cases


def _break_unless(condition: ir.Expr) -> ir.Stmt:
    return ir.IfElse(negation(condition), (ir.Break(),))
