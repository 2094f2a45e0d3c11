"""Makes complex tensors real ones with a last axis of 2, and complex values pairs of real ones."""

from dataclasses import replace

from einloom import analysis, ir
from einloom.ir.formula import Datum
from einloom.lower.complex_maths import FORMULAS, Pair
from einloom.target import Target


def split_complex(func: ir.Func, target: Target) -> ir.Func:
    """The signature stays as it is: the body reaches complex arguments through real views."""
    if not any(map(_is_complex, ir.subexprs(*ir.all_exprs(func.loops)))):
        return func
    splitter = _Splitter(func)
    allocated = ir.allocated_tensors(func.loops)
    views = [
        splitter.view(tensor)
        for tensor in (*func.params, *func.results)
        if isinstance(tensor, ir.Tensor) and _is_complex(tensor) and tensor not in allocated
    ]
    return replace(func, body=(*views, *ir.transform(func.loops, splitter.statement)))


def _is_complex(item: ir.Expr | ir.Tensor) -> bool:
    return item.dtype.kind == "complex"


def _pair(real: ir.Expr, imag: ir.Expr) -> Pair:
    return Pair(Datum(real), Datum(imag))


class _Splitter:
    def __init__(self, func: ir.Func) -> None:
        self.func = func
        self.viewed = {stmt.base for stmt in ir.find_all(func.loops, ir.View)}
        self.viewed |= analysis.exposed(func.loops)
        self.tensors: dict[ir.Tensor, ir.Tensor] = {}
        self.values: dict[ir.Expr, Pair | Datum] = {}

    def tensor(self, tensor: ir.Tensor) -> ir.Tensor:
        if tensor not in self.tensors:
            shape = (*tensor.shape, ir.as_index(2))
            strides = (*[2 * step for step in tensor.steps], ir.as_index(1))
            self.tensors[tensor] = ir.Tensor(
                tensor.name, tensor.dtype.real, shape, strides=strides if tensor.strides else None
            )
        return self.tensors[tensor]

    def view(self, tensor: ir.Tensor) -> ir.View:
        return ir.View(self.tensor(tensor), tensor)

    def statement(self, stmt: ir.Stmt) -> ir.Body:
        match stmt:
            case ir.Alloc(tensor) if _is_complex(tensor):
                if tensor in self.func.results:
                    return (stmt, self.view(tensor))
                if tensor not in self.viewed:
                    # With its parts in separate planes, a tile needs no shuffles.
                    planes = (*tensor.steps, ir.product(tensor.shape))
                    self.tensors[tensor] = replace(self.tensor(tensor), strides=planes)
                return (replace(stmt, tensor=self.tensor(tensor)),)
            case ir.View(tensor, base):
                tensor, base = (self.tensor(t) if _is_complex(t) else t for t in (tensor, base))
                return (replace(stmt, tensor=tensor, base=base),)
            case ir.Prefetch(element):
                return (replace(stmt, target=self.elements(element)[0]),)
            case ir.Let(var, value) if _is_complex(var):
                pairs = zip(self.variables(var), self.parts(value), strict=True)
                return tuple(replace(stmt, var=part, value=half) for part, half in pairs)
            case ir.Store(element, value) if _is_complex(element):
                return self.store(stmt, element, value)
            case ir.Reduce(targets) if any(map(_is_complex, targets)):
                return self.reduce(stmt)
        if isinstance(stmt, ir.Invoke):  # an array starts at its first real part
            return (ir.map_own_exprs(stmt, lambda argument: self.parts(argument)[0]),)
        return (ir.map_own_exprs(stmt, self.real),)

    def store(self, stmt: ir.Store, element: ir.Load, value: ir.Expr) -> ir.Body:
        parts, lets = self.parts(value), []
        if element.tensor in ir.tensors_in(value):  # both parts are read before either is written
            lets = [ir.Let(ir.Var("part", part.dtype), part) for part in parts]
            parts = [let.var for let in lets]
        pairs = zip(self.elements(element), parts, strict=True)
        return (*lets, *[replace(stmt, target=half, value=part) for half, part in pairs])

    def reduce(self, stmt: ir.Reduce) -> ir.Body:
        old = stmt.reducer
        targets, values = self.elements(*stmt.targets), self.parts(*stmt.values)
        if old.name == "add" and stmt.targets[0].tensor not in ir.tensors_in(*stmt.values):
            # As two real sums, they are blocked and vectorised like any other.
            add = ir.reducer("add", values[0].dtype)
            return tuple(
                replace(stmt, targets=(half,), reducer=add, values=(term,))
                for half, part in zip(targets, values, strict=True)
                for term in (_products(part) if self.is_fused(stmt.values[0]) else (part,))
            )
        reducer = ir.Reducer(
            f"complex_{old.name}",
            tuple(self.variables(*old.accumulators)),
            tuple(self.variables(*old.items)),
            tuple(self.parts(*old.combine)),
            tuple(part for part in self.parts(*old.identity) if isinstance(part, ir.Const)),
            old.rounds,
            old.ordered,
        )
        return (replace(stmt, targets=tuple(targets), reducer=reducer, values=tuple(values)),)

    def is_fused(self, item: ir.Expr) -> bool:
        """Whether each real product in an item of a sum may go straight into the total."""
        if isinstance(item, ir.Prim) and item.op == "neg":
            return self.is_fused(item.args[0])
        return isinstance(item, ir.Prim) and item.op == "mul" and not self.func.strict_fp

    def parts(self, *exprs: ir.Expr) -> list[ir.Expr]:
        """Two real expressions for each complex one, and one for each other."""
        values = map(self.value, exprs)
        return [part for v in values for part in (v.exprs if isinstance(v, Pair) else (v.expr,))]

    def elements(self, *elements: ir.Load) -> list[ir.Load]:
        return [part for part in self.parts(*elements) if isinstance(part, ir.Load)]

    def variables(self, *variables: ir.Var) -> list[ir.Var]:
        return [part for part in self.parts(*variables) if isinstance(part, ir.Var)]

    def real(self, expr: ir.Expr) -> ir.Expr:
        (part,) = self.parts(expr)
        return part

    def value(self, expr: ir.Expr) -> Pair | Datum:
        if expr not in self.values:
            self.values[expr] = self.split(expr)
        return self.values[expr]

    def split(self, expr: ir.Expr) -> Pair | Datum:
        if not any(map(_is_complex, (expr, *expr.operands))):
            return Datum(ir.map_operands(expr, self.real))
        type = expr.dtype.real
        match expr:
            case ir.Const(number):
                return _pair(ir.const(number.real, type), ir.const(number.imag, type))
            case ir.Var(name):
                return _pair(ir.Var(f"{name}_real", type), ir.Var(f"{name}_imag", type))
            case ir.Load(tensor, indices):
                halves, at = self.tensor(tensor), self.parts(*indices)
                return _pair(halves[*at, 0], halves[*at, 1])
            case ir.If(condition, then, otherwise):
                branches = zip(self.parts(then), self.parts(otherwise), strict=True)
                return _pair(*[ir.if_then_else(self.real(condition), *b) for b in branches])
            case ir.Cast(value, to, bitwise):
                return (_view if bitwise else _cast)(self.value(value), to)
        assert isinstance(expr, ir.Prim)
        return FORMULAS[expr.op](*map(self.value, expr.args))


def _products(part: ir.Expr) -> list[ir.Expr]:
    """The terms of one part of a complex product."""
    match part:
        case ir.Prim("neg", (inner,)):
            return [ir.prim("neg", term) for term in _products(inner)]
        case ir.Prim("add", (a, b)):
            return [a, b]
        case ir.Prim("sub", (a, b)):
            return [a, ir.prim("neg", b)]
    return [part]


def _cast(value: Pair | Datum, type: ir.DType) -> Pair | Datum:
    z = value if isinstance(value, Pair) else Pair(value, value.like(0))
    if type.kind == "complex":
        return Pair(z.real.astype(type.real), z.imag.astype(type.real))
    return z.real.ne(0) | z.imag.ne(0) if type is ir.BOOL else z.real.astype(type)


def _view(value: Pair | Datum, type: ir.DType) -> Pair | Datum:
    """Complex64 to or from another type of 64 bits, whose low half is the real part."""
    word, half = ir.dtype("uint64"), ir.dtype("uint32")
    if isinstance(value, Pair):
        low, high = (part.view(half).astype(word) for part in (value.real, value.imag))
        return (low | high << 32).view(type)
    bits = value.view(word)
    return Pair(bits.astype(half).view(type.real), (bits >> 32).astype(half).view(type.real))
