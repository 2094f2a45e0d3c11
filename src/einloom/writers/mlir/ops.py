"""Structured ops, as linalg on tensors."""

from collections.abc import Sequence

from einloom import ir
from einloom.ir.regions import rewritten
from einloom.ir.sparsity import support
from einloom.ops.values import ZERO
from einloom.writers.mlir.arith import by_presence, dynamic_sizes, evaluate
from einloom.writers.mlir.code import SSA, MlirText, declared, returning, typed
from einloom.writers.mlir.forms import Form, Linalg, best_form, generic_form
from einloom.writers.mlir.operands import LinalgOperand, Operands, read_by
from einloom.writers.mlir.spelling import element_type, listed


def write_op(code: MlirText, func: ir.Func, op: ir.Generic) -> None:
    results = _OpWriter(code, func, rewritten(op, ir.rewriter(_unchecked))).results()
    code.tensors.update(zip([out.tensor for out in op.outs], results, strict=True))


def _unchecked(node: ir.Expr) -> ir.Expr:
    """The range of a subscript is left to `tensor.extract`. Other checks become assertions."""
    if not isinstance(node, ir.Load | ir.Stored):
        return node
    bare = ir.rewriter(lambda n: ir.cast(n.value, ir.INDEX) if isinstance(n, ir.Checked) else n)
    return bare(node)


def writing_forwards(op: ir.Generic) -> ir.Generic:
    """A slice has no negative stride, so an assignment through one runs from its other end."""
    out = op.outs[0]
    backwards: dict[ir.Expr, ir.Expr] = {
        axis.var: axis.extent - 1 - axis.var
        for axis in op.axes
        if any((ir.constant(ir.coefficient(index, axis.var)) or 0) < 0 for index in out.at)
    }
    if not backwards or op.reducer or out.tensor.is_sparse:
        return op
    return rewritten(op, ir.substituter(backwards))


def held_as(code: MlirText, tensor: ir.Tensor, like: ir.Tensor) -> SSA:
    """The tensor in the type of another, which may know more or less about its sizes."""
    value, type = code.tensors[tensor], code.tensor_type(like)
    return value if value.type == type else code.convert("tensor.cast", value, type)


class _OpWriter:
    def __init__(self, code: MlirText, func: ir.Func, op: ir.Generic) -> None:
        self._code, self._op, self._strict_fp = code, op, func.strict_fp
        self._operands = Operands(func, op)
        self._guard = _guard(op)
        is_sparse = op.outs[0].tensor.is_sparse
        covered = all(self._operands.covers(out.tensor[out.at]) for out in op.outs)
        self._overwrites = covered and not (is_sparse or op.reducer) and op.where is ir.TRUE
        # A sparse output takes one op to leave an entry out, and another to say how entries start.
        self._selects = is_sparse and op.reducer is None and self._guard is not ir.TRUE
        self._start_of_entry = op.reducer.identity[0] if is_sparse and op.reducer else ZERO

    def results(self) -> list[SSA]:
        code, op, first = self._code, self._op, self._op.outs[0].tensor
        if any(axis.extent is ZERO for axis in op.axes):
            return list(map(self._start, range(len(op.outs))))
        if source := self._converted():
            return [code.convert("sparse_tensor.convert", source, code.tensor_type(first))]
        is_uniform = op.values[0].variables.isdisjoint(axis.var for axis in op.axes)
        if self._overwrites and len(op.outs) == 1 and is_uniform:
            return [self._filled(first, op.values[0])]
        wholes = list(map(self._start, range(len(op.outs))))
        outs = [
            self._operands.output(code, out, whole, ir.Var("out", out.tensor.dtype))
            for out, whole in zip(op.outs, wholes, strict=True)
        ]
        return list(map(self._put_back, self._linalg(outs), outs, wholes))

    def _converted(self) -> SSA | None:
        """The tensor that the op stores in another format, if that is all that it does."""
        op, value, out = self._op, self._op.values[0], self._op.outs[0]
        if op.reducer or len(op.outs) > 1 or out.init or not isinstance(value, ir.Load):
            return None
        source = value.tensor
        entries = support(value) if source.is_sparse else ir.cast(value, ir.BOOL)
        is_copy = (value.indices, source.shape) == (out.at, out.tensor.shape)
        changes = (source.is_sparse or out.tensor.is_sparse) and op.where is entries
        return (
            self._code.tensors[source]
            if is_copy and changes and self._operands.covers(value)
            else None
        )

    def _empty(self, tensor: ir.Tensor) -> SSA:
        code, type = self._code, self._code.tensor_type(tensor)
        return code.op(f"tensor.empty({dynamic_sizes(code, tensor)}) : {type}", type)

    def _filled(self, tensor: ir.Tensor, value: ir.Expr) -> SSA:
        scalar, empty = evaluate(self._code, value), self._empty(tensor)
        operands = f"ins({typed([scalar])}) outs({typed([empty])})"
        return self._code.op(f"linalg.fill {operands} -> {empty.type}", empty.type)

    def _start(self, number: int) -> SSA:
        out, reducer = self._op.outs[number], self._op.reducer
        if out.tensor.is_sparse or self._overwrites:
            return self._empty(out.tensor)
        if isinstance(out.init, ir.Tensor):
            return held_as(self._code, out.init, out.tensor)
        neutral = reducer.identity[number] if reducer else ir.const(0, out.tensor.dtype)
        return self._filled(out.tensor, out.init or neutral)

    def _put_back(self, part: SSA, out: LinalgOperand, whole: SSA) -> SSA:
        if not out.window:
            return part
        operands = f"{part} into {whole}{out.window} : {part.type} into {whole.type}"
        return self._code.op(f"tensor.insert_slice {operands}", whole.type)

    def _linalg(self, outs: Sequence[LinalgOperand]) -> list[SSA]:
        code, op, totals = self._code, self._op, tuple(out.element for out in outs)
        yields = op.reducer.apply(totals, op.values) if op.reducer else op.values
        if not self._selects:
            yields = tuple(map(ir.if_then_else, [self._guard] * len(outs), yields, totals))
        ins = self._operands.inputs(code, self._guard)
        if unbounded := [a for a in op.axes if all(a.var not in x.at for x in (*ins, *outs))]:
            window = ir.Tensor("window", totals[0].dtype, tuple(a.extent for a in unbounded))
            at = tuple(axis.var for axis in unbounded)
            ins.append(LinalgOperand(self._empty(window), at, ir.Var("unused", window.dtype)))
        linalg = Linalg(op.axes, ins, outs, yields)
        needs_body = self._selects or ir.constant(self._start_of_entry)
        form = generic_form(linalg) if needs_body else best_form(linalg, self._strict_fp)

        results = [code.fresh(out.value.type) for out in outs]
        inputs = f"ins({typed([x.value for x in form.ins])})" if form.ins else ""
        pieces = [form.before, inputs, f"outs({typed([x.value for x in outs])})", form.after]
        text = f"{listed(results)} = linalg.{form.name} {' '.join(filter(None, pieces))}"
        arrow = "" if form.after else returning(results)
        if form.loops is None:
            code.line(text + arrow)
            return results
        hints = {x.element: "in" for x in form.ins} | dict.fromkeys(totals, "out")
        arguments = {x: code.fresh(element_type(x.dtype), hint) for x, hint in hints.items()}
        signature = f"({declared(arguments.values())})"
        with code.region(f"{text} {signature} {{" if form.after else f"{text} {{", "}" + arrow):
            if not form.after:
                code.label(arguments.values())
            code.computed.update(arguments)
            self._body(linalg, form)
        return results

    def _body(self, linalg: Linalg, form: Form) -> None:
        code, roots = self._code, (*linalg.yields, self._guard)
        given = [node for node in ir.subexprs(*roots) if read_by(node) in code.computed]
        hide = ir.substituter({node: ir.Var("given", node.dtype) for node in given})
        for number, var in enumerate(form.loops or ()):
            if any(var in hide(root).variables for root in roots):
                code.computed[var] = code.op(f"linalg.index {number} : index", "index")
        self._count_zeros([node for node in ir.subexprs(*roots) if isinstance(node, ir.Stored)])
        if ir.constant(self._start_of_entry):
            values = [self._custom_reduction(linalg)]
        else:
            values = [evaluate(code, value) for value in linalg.yields]
        if self._selects:
            values = list(map(self._selected, linalg.yields, values))
        code.line(f"linalg.yield {typed(values)}")

    def _count_zeros(self, tests: Sequence[ir.Expr]) -> None:
        """A body with sparse_tensor ops folds stored entries alone, unless it spells zeros out."""
        code, op = self._code, self._op
        is_explicit = tests or ir.constant(self._start_of_entry)
        if not (is_explicit and op.reducer) or _ignores_zeros(op.reducer):
            return
        for test in tests:
            evaluate(code, test)
        for load in ir.loads(*op.values):
            is_optional = load.tensor.is_sparse and support(load) not in ir.conjuncts(op.where)
            if is_optional and load in code.computed:
                zero = evaluate(code, ir.const(0, load.dtype))
                code.computed[load] = by_presence(code, code.computed[load], None, zero)

    def _selected(self, entry: ir.Expr, value: SSA) -> SSA:
        """The sparsifier wants a test of the entry itself to be made inside the region."""
        code, own = self._code, ir.Var("entry", entry.dtype)
        test = ir.substitute(self._guard, {entry: own})
        if test.variables != {own} or ir.tensors_in(test):
            test = self._guard
            evaluate(code, test)
        result = code.fresh(value.type)
        with code.region(f"{result} = sparse_tensor.select {typed([value])} {{"):
            code.computed[own] = code.fresh(value.type)
            code.label([code.computed[own]])
            code.line(f"sparse_tensor.yield {typed([evaluate(code, test)])}")
        return result

    def _custom_reduction(self, linalg: Linalg) -> SSA:
        code, total, first = self._code, linalg.outs[0].element, self._op.values[0]
        item = first if first.dtype is total.dtype else total
        operands = [evaluate(code, each) for each in (total, item, self._start_of_entry)]
        result, a, b = (code.fresh(operands[0].type) for _ in range(3))
        with code.region(f"{result} = sparse_tensor.reduce {listed(operands)} : {result.type} {{"):
            code.label([a, b])
            code.computed.update({item: b, total: a})
            code.line(f"sparse_tensor.yield {typed([evaluate(code, linalg.yields[0])])}")
        return result


def _ignores_zeros(reducer: ir.Reducer) -> bool:
    return not (reducer.ordered or reducer.identity[0].value)


def _guard(op: ir.Generic) -> ir.Expr:
    """The op's condition, without the part that unstored zeros see to by themselves."""
    if op.reducer is None:
        keeps_zeros = all(out.init in (None, ir.const(0, out.tensor.dtype)) for out in op.outs)
    else:
        keeps_zeros = _ignores_zeros(op.reducer)
    implied = ir.conjuncts(ir.any_of(map(support, op.values))) if keeps_zeros else []
    return ir.all_of(part for part in ir.conjuncts(op.where) if part not in implied)
