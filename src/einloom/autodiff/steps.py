"""A body as one list of ops and statements, which can be read backwards or built again."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from einloom import ir
from einloom.ir import scopes
from einloom.ir.regions import with_exprs, with_own_axes, with_tensors
from einloom.ir.rewrite import Access, access_like
from einloom.ir.scopes import Name
from einloom.ops.runs import RunBuilder
from einloom.ops.stated_derivatives import Derivative

Step = ir.Generic | ir.Stmt


def steps_of(body: Iterable[ir.Stmt]) -> list[Step]:
    return [step for stmt in body for step in ops_of(stmt) or (stmt,)]


def ops_of(stmt: ir.Stmt) -> tuple[ir.Generic, ...]:
    match stmt:
        case ir.Nested(ir.Func(body=ir.Region(ops))):
            return ops
    return ()


def made_by(step: Step) -> tuple[Name, ...]:
    if isinstance(step, ir.Generic):
        return tuple(out.tensor for out in step.outs)
    return step.results if isinstance(step, ir.Host) else scopes.defined_by(step)


def read_by(step: Step) -> list[Name]:
    """The names from outside it, in order of first use."""
    inner = [step] if isinstance(step, ir.Generic) else steps_of(ir.statements((step,)))
    names: scopes.Names = {}
    for each in inner:
        names |= scopes.named_in([each]) if isinstance(each, ir.Generic) else scopes.own_names(each)
    own = {name for each in inner for name in made_by(each)}
    return [name for name in names if name not in own]


def add_op(builder: RunBuilder, op: ir.Generic) -> None:
    builder.ops.append(with_own_axes(op))


def replay(builder: RunBuilder, body: ir.Body, given: Mapping[Name, Name]) -> list[Step]:
    """Builds the body again with new names, all but the Yield that ends it. Gives all its steps."""
    copier = _Copier(given)
    steps, new = steps_of(copier.body(body)), copier.tensors
    for made in new.keys() & builder.derivatives.keys() - given.keys():
        operands, pull_back = builder.derivatives[made]
        builder.derivatives[new[made]] = Derivative(tuple(new[x] for x in operands), pull_back)
    for step in steps[:-1]:
        if isinstance(step, ir.Generic):
            add_op(builder, step)
        else:
            builder.add(step)
    return steps


def passed_on(steps: Sequence[Step]) -> tuple[ir.Operand | None, ...]:
    assert isinstance(steps[-1], ir.Yield)
    return steps[-1].values


class _Copier:
    def __init__(self, given: Mapping[Name, Name]) -> None:
        self._vars = {a: b for a, b in given.items() if isinstance(b, ir.Var)}
        self.tensors = {
            a: b for a, b in given.items() if isinstance(a, ir.Tensor) and isinstance(b, ir.Tensor)
        }
        self._expr = ir.rewriter(self._renamed)

    def _renamed(self, node: ir.Expr) -> ir.Expr:
        if isinstance(node, Access) and node.tensor in self.tensors:
            return access_like(node, self.tensors[node.tensor], node.operands)
        return self._vars.get(node, node) if isinstance(node, ir.Var) else node

    def _var(self, var: ir.Var) -> ir.Var:
        return self._vars.setdefault(var, replace(var))

    def _tensor(self, tensor: ir.Tensor) -> ir.Tensor:
        shape = tuple(map(self._expr, tensor.shape))
        strides = tensor.strides and tuple(map(self._expr, tensor.strides))
        return self.tensors.setdefault(tensor, replace(tensor, shape=shape, strides=strides))

    def _defined(self, name: Name) -> Name:
        return self._var(name) if isinstance(name, ir.Var) else self._tensor(name)

    def _used(self, name: Name) -> Name:
        return (
            self.tensors.get(name, name)
            if isinstance(name, ir.Tensor)
            else self._vars.get(name, name)
        )

    def _operand(self, value: ir.Operand | None) -> ir.Operand | None:
        return self._expr(value) if isinstance(value, ir.Expr) else value and self._used(value)

    def body(self, body: ir.Body) -> ir.Body:
        """Without its checks, which have passed once already."""
        return tuple(self._statement(stmt) for stmt in body if not isinstance(stmt, ir.Check))

    def _op(self, op: ir.Generic) -> ir.Generic:
        for out in op.outs:
            self._tensor(out.tensor)
        return with_tensors(with_exprs(op, self._expr), self.tensors)

    def _statement(self, stmt: ir.Stmt) -> ir.Stmt:
        match stmt:
            case ir.Nested(ir.Func(body=ir.Region(ops)) as func):
                return scopes.run_of([self._op(op) for op in ops], (), func.strict_fp)
            case ir.Nested(func):
                return replace(stmt, func=self._procedure(func))
            case ir.Let(var, value):
                return replace(stmt, value=self._expr(value), var=self._var(var))
            case ir.Yield(values):
                return replace(stmt, values=tuple(map(self._operand, values)))
            case ir.Loop(counter, carried):
                if counter:
                    var, domain = counter
                    counter = (
                        self._var(var),
                        ir.Range(*map(self._expr, (domain.start, domain.stop))),
                    )
                sizes = tuple(map(self._var, stmt.sizes))
                carried = tuple(
                    ir.Carried(self._defined(c.during), self._operand(c.start)) for c in carried
                )
                stmt = replace(stmt, counter=counter, carried=carried, sizes=sizes)
            case ir.Cond(condition, sizes=sizes):
                stmt = replace(
                    stmt, condition=self._expr(condition), sizes=tuple(map(self._var, sizes))
                )
            case _:
                raise ir.TraceError(
                    "this step has no derivative in a loop or a branch", stmt.location
                )
        stmt = replace(stmt, results=tuple(map(self._defined, stmt.results)))
        return ir.map_bodies(stmt, self.body)

    def _procedure(self, func: ir.Func) -> ir.Func:
        results, body = tuple(map(self._tensor, func.results)), ir.fresh_copy(func.loops)
        scratch = {tensor: self._tensor(tensor) for tensor in ir.allocated_tensors(body)}
        body = ir.map_exprs(ir.redeclared(body, scratch), self._expr)
        params = tuple(dict.fromkeys(map(self._used, func.params)))
        return replace(func, params=params, results=results, body=body)
