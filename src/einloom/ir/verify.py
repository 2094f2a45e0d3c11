"""Checks that a function is well formed: scopes, types, ranks and unique definitions."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from einloom.ir.control import Binding, Call, Cond, Control, Exit, Loop, Operand, Return, Yield
from einloom.ir.dtypes import BOOL, INDEX
from einloom.ir.exprs import (
    THREADS,
    Expr,
    Load,
    Tensor,
    Var,
)
from einloom.ir.formats import Format
from einloom.ir.module import FlatFunc, Func, HostedFunc
from einloom.ir.ops import Axis, Generic, Region
from einloom.ir.rewrite import subexprs, tensors_in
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
    Reduce,
    Stmt,
    Store,
    View,
    While,
)
from einloom.ir.type_checks import (
    MalformedIR,
    check_node,
    check_support,
    check_write,
    expect,
    expect_type,
)
from einloom.ir.walk import own_exprs, statements


def verify(func: Func) -> None:
    try:
        _Verifier().func(func)
        _check_stage(func)
    except MalformedIR as error:
        raise MalformedIR(f"{error}, in\n{func}") from None


def _check_stage(func: Func) -> None:
    if type(func) is Func:
        return
    expect(not isinstance(func.body, Region), "a {} must be loops", type(func).__name__)
    for stmt in statements(func.loops):
        expect(not isinstance(stmt, Control), "a {} is left", type(stmt))
        is_step = isinstance(stmt, Host)
        expect(not is_step or isinstance(func, HostedFunc), "only Python can take a Host step")
        if isinstance(func, FlatFunc):
            merges = isinstance(stmt, For) and isinstance(stmt.domain, Merge)
            expect(not (merges or isinstance(stmt, Block | Nested)), "a {} is left", type(stmt))
            for tensor in tensors_in(*own_exprs(stmt)):
                is_plain = not tensor.is_sparse and tensor.dtype.kind != "complex"
                expect(is_plain, "{} is not a dense, real array", tensor)


def _shape_of_tree(format: Format) -> list[tuple[str, int]]:
    """What a pattern shares with its followers, which may be transposed."""
    return [(level.kind, level.block) for level in format.tree]


class _Verifier:
    def __init__(self) -> None:
        self._visible: set[Var | Tensor] = {THREADS}
        self._unique: set[Var | str] = set()  # the variables of loops, and the names of blocks
        self._hosted: set[Var | Tensor] = set()  # what Host steps bind, which outlives its scope
        self._checked: set[Expr] = set()
        self._can_break = False
        self._around: list[Loop | Call] = []  # those around the statement at hand

    @contextmanager
    def _scope(self, can_break: bool | None = None) -> Iterator[None]:
        outside = set(self._visible), self._can_break
        self._can_break = self._can_break if can_break is None else can_break
        yield
        self._visible, self._can_break = outside

    def _define(self, named: Var | Tensor) -> None:
        expect(named not in self._visible, "{} is defined twice", named)
        if isinstance(named, Tensor):
            self._check_tensor(named)
        self._visible.add(named)

    def _claim(self, identity: Var | str, kind: str) -> None:
        expect(identity not in self._unique, "two {}s are {!r}", kind, identity)
        self._unique.add(identity)

    def _require(self, named: Iterable[Var | Tensor]) -> None:
        for each in named:
            known = each in self._visible or each in self._hosted
            expect(known, "{} is used outside its scope", each)

    def _use(self, *exprs: Expr) -> None:
        for expr in exprs:
            self._require(expr.variables)
        self._require(tensors_in(*exprs))
        for node in subexprs(*[expr for expr in exprs if expr not in self._checked]):
            check_node(node)
        self._checked.update(exprs)

    def _check_tensor(self, tensor: Tensor) -> None:
        layout = (*tensor.shape, *(tensor.strides or ()))
        self._use(*layout)
        expect_type(INDEX, *layout)
        expect(len(tensor.steps) == tensor.rank, "{} needs a stride for each axis", tensor)
        if format := tensor.format:
            expect(len(format.levels) == tensor.rank, "{} needs a level for each axis", tensor)
            expect(format.pos_bits and format.crd_bits, "{} has no concrete widths", tensor)
        if pattern := tensor.pattern:
            alike = (
                format
                and pattern.format
                and _shape_of_tree(format) == _shape_of_tree(pattern.format)
            )
            expect(alike, "{} differs in format from its pattern {}", tensor, pattern)

    def func(self, func: Func) -> None:
        for param in func.params:
            if isinstance(param, Var):
                self._define(param)
        loops = () if isinstance(func.body, Region) else func.body
        late = {stmt.tensor for stmt in statements(loops) if isinstance(stmt, Alloc)}
        late.update(*[stmt.func.results for stmt in loops if isinstance(stmt, Nested)])
        late.update(*[set(func.results) & {*s.results} for s in loops if isinstance(s, Control)])
        params = [param for param in func.params if isinstance(param, Tensor)]
        results = [result for result in func.results if result not in late]
        bound = [size for param in params for size in param.shape]
        bound += [stride for tensor in params + results for stride in tensor.strides or ()]
        self._visible.update(expr for expr in bound if isinstance(expr, Var))
        for param in params:
            self._define(param)
        self._use(*func.requires)
        expect_type(BOOL, *func.requires)
        distinct = len({*func.results} - {*func.params}) == len(func.results)
        expect(distinct, "the results {} are not all new tensors", func.results)
        if isinstance(func.body, Region):
            self._region(func.body, params)
            self._require(func.results)
        else:
            for result in results:
                self._define(result)
            self._body(func.body)

    def _region(self, region: Region, params: list[Tensor]) -> None:
        for op in region.ops:
            self._generic(op)
        for param, value in region.updates:
            expect(param in params, "{} is updated, and is not a parameter", param)
            self._check_copy(value, param)

    def _check_copy(self, source: Tensor, target: Tensor) -> None:
        self._require([source])
        alike = source.dtype is target.dtype and source.rank == target.rank
        expect(alike, "{} can't be copied into {}", source, target)

    def _generic(self, op: Generic) -> None:
        targets = tuple(Load(out.tensor, out.at) for out in op.outs)
        for out in op.outs:
            if isinstance(out.init, Tensor):
                self._check_copy(out.init, out.tensor)
            elif out.init is not None:
                self._use(out.init)
                expect_type(out.tensor.dtype, out.init)
        with self._scope():
            self._axes(op.axes)
            self._use(op.where, *op.values, *[index for out in op.outs for index in out.at])
        expect_type(BOOL, op.where)
        check_write(targets, op.reducer, op.values)
        for target in targets:
            check_node(target)
            self._define(target.tensor)

    def _axes(self, axes: tuple[Axis, ...]) -> None:
        self._use(*[axis.extent for axis in axes])
        for axis in axes:
            expect_type(INDEX, axis.var, axis.extent)
            self._define(axis.var)

    def _body(self, body: Body, can_break: bool | None = None) -> None:
        with self._scope(can_break):
            for stmt in body:
                self._stmt(stmt)

    def _stmt(self, stmt: Stmt) -> None:
        if not isinstance(stmt, For):
            self._use(*own_exprs(stmt))
        match stmt:
            case For():
                self._loop(stmt)
            case Block():
                self._block(stmt)
            case Store(target, value):
                check_write((target,), None, (value,))
            case Reduce(targets, reducer, values):
                check_write(targets, reducer, values)
            case Alloc(tensor):
                self._define(tensor)
            case View(tensor, base):
                self._require([base])
                expect(not (tensor.is_sparse or base.is_sparse), "the view {} is sparse", tensor)
                self._define(tensor)
            case Let(var, value):
                expect_type(var.dtype, value)
                self._define(var)
            case IfElse(condition, then, otherwise):
                expect_type(BOOL, condition)
                self._body(then)
                self._body(otherwise)
            case While(condition, body):
                expect_type(BOOL, condition)
                self._body(body, can_break=True)
            case Nested(func):
                self._require(func.params)
                _Verifier().func(func)
                for result in func.results:
                    self._define(result)
            case Host(_, arguments, results):
                self._require(each for each in arguments if isinstance(each, Tensor))
                self._use(*[each for each in arguments if isinstance(each, Expr)])
                self._hosted.update(results)
                self._hosted.update(n for each in results for n in each.shape if isinstance(n, Var))
            case Loop():
                self._carrying_loop(stmt)
            case Cond(condition, then, otherwise, results, sizes):
                expect_type(BOOL, condition)
                for body in (then, otherwise):
                    self._yielding(body, results)
                self._bind(results, sizes)
            case Call(_, body, results, sizes):
                self._around.append(stmt)
                self._yielding(body, results)
                self._around.pop()
                self._bind(results, sizes)
            case Break():
                expect(self._can_break, "a break is not directly in a serial loop")
            case Check(condition):
                expect_type(BOOL, condition)
            case _:
                expect(isinstance(stmt, Prefetch | Invoke), "{} is not a statement", stmt)

    def _carrying_loop(self, loop: Loop) -> None:
        during = [each.during for each in loop.carried]
        for each in loop.carried:
            self._check_passed([each.start], [each.during])
        self._around.append(loop)
        with self._scope():
            if loop.counter:
                var, domain = loop.counter
                expect_type(INDEX, var, domain.start, domain.stop)
                self._claim(var, "loop")
                self._define(var)
            self._bind(during, loop.sizes)
            if loop.counter:
                self._check_passed(during, loop.results)
            self._yielding(loop.body, during)
        self._around.pop()
        self._bind(loop.results, loop.sizes)

    def _yielding(self, body: Body, targets: Sequence[Binding]) -> None:
        if not (body and isinstance(end := body[-1], Yield)):
            raise MalformedIR("a body of a Loop, a Cond or a Call yields nothing")
        with self._scope(can_break=False):
            for stmt in body[:-1]:
                self._stmt(stmt)
            if isinstance(end, Exit):
                is_in_loop = self._around and isinstance(self._around[-1], Loop)
                expect(is_in_loop, "an Exit is not in a Loop")
                targets = self._around[-1].results
            elif isinstance(end, Return):
                calls = [each for each in self._around if isinstance(each, Call)]
                expect(calls, "a Return is not in a Call")
                targets = calls[-1].results
            self._check_passed(end.values, targets)

    def _check_passed(self, values: Sequence[Operand | None], targets: Sequence[Binding]) -> None:
        expect(len(values) == len(targets), "{} are passed to {}", values, targets)
        for value, target in zip(values, targets, strict=True):
            if isinstance(value, Tensor) and isinstance(target, Tensor):
                self._check_copy(value, target)
            elif isinstance(value, Expr) and isinstance(target, Var):
                self._use(value)
                expect_type(target.dtype, value)
            elif value is not None:
                raise MalformedIR(f"{value} can't be passed to {target}")

    def _bind(self, bindings: Sequence[Binding], sizes: Sequence[Var]) -> None:
        for each in bindings:
            if isinstance(each, Tensor):
                self._visible.update(size for size in sizes if size in each.shape)
            self._define(each)

    def _loop(self, loop: For) -> None:
        domain = loop.domain
        bounds = (domain.stop,) if isinstance(domain, Merge) else (domain.start, domain.stop)
        self._use(*bounds)
        expect_type(INDEX, loop.var, *bounds)
        self._claim(loop.var, "loop")
        with self._scope():
            self._define(loop.var)
            if isinstance(domain, Merge):
                self._use(domain.support)
                expect_type(BOOL, domain.support)
                check_support(domain.support, loop.var)
            self._body(loop.body, can_break=loop.kind == "serial")

    def _block(self, block: Block) -> None:
        self._claim(block.name, "block")
        expect(
            len(block.axes) == len(block.bindings), "{!r} needs a binding for each axis", block.name
        )
        expect_type(INDEX, *block.bindings)
        expect_type(BOOL, block.where)
        with self._scope():
            self._axes(tuple(axis for axis in block.axes if axis.kind == "spatial"))
            self._body(block.init)
            self._axes(tuple(axis for axis in block.axes if axis.kind == "reduce"))
            self._body(block.body)
