"""PyTorch's symbolic sizes and numbers, which are SymPy's, as expressions."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch

from einloom import ir
from einloom.analysis import Bounds, estimate
from einloom.frontends.torch.nodes import Unsupported
from einloom.ops.values import ONE, Shape

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_TYPICAL_SIZE = 64  # for one that depends on data


def _real(op: str, *args: ir.Expr) -> ir.Expr:
    return ir.prim(op, *[ir.cast(arg, ir.FLOAT64) for arg in args])


def _either(op: str, exact: Callable[..., ir.Expr] | None = None) -> Callable[..., ir.Expr]:
    """An operation on any number of indices, or else of floats."""

    def apply(*args: ir.Expr) -> ir.Expr:
        if all(arg.dtype is ir.INDEX for arg in args):
            return reduce(exact or partial(ir.prim, op), args)
        return reduce(partial(_real, op), args)

    return apply


def _rounded(op: str) -> Callable[[ir.Expr], ir.Expr]:
    return lambda x: ir.cast(_real(op, x), ir.INDEX)


def _power(base: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    if base.dtype is exponent.dtype is ir.INDEX and (times := ir.constant(exponent) or 0) > 0:
        return ir.product([base] * times)
    return _real("pow", base, exponent)


# By the names of SymPy's classes, and of those that PyTorch adds.
_FUNCTIONS: dict[str, Callable[..., ir.Expr]] = {
    "Add": _either("add", ir.index.add),
    "Mul": _either("mul", ir.index.multiply),
    "Max": _either("max"),
    "Min": _either("min"),
    **dict.fromkeys(["FloorDiv", "CleanDiv"], _either("floordiv")),
    **dict.fromkeys(["Mod", "PythonMod"], _either("mod")),
    **dict.fromkeys(["Pow", "FloatPow"], _power),
    "PowByNatural": lambda base, exponent: ir.cast(_power(base, exponent), ir.INDEX),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], partial(_real, "div")),
    **dict.fromkeys(["FloorToInt", "floor"], _rounded("floor")),
    **dict.fromkeys(["CeilToInt", "ceiling"], _rounded("ceil")),
    "TruncToInt": _rounded("trunc"),
    "RoundToInt": _rounded("rint"),
    "TruncToFloat": partial(_real, "trunc"),
    "ToFloat": lambda x: ir.cast(x, ir.FLOAT64),
    "Identity": lambda x: x,
    "Abs": partial(ir.prim, "abs"),
    "Equality": _either("eq"),
    "Unequality": _either("ne"),
    "StrictLessThan": _either("lt"),
    "LessThan": _either("le"),
    "StrictGreaterThan": lambda a, b: _either("lt")(b, a),
    "GreaterThan": lambda a, b: _either("le")(b, a),
    "And": lambda *parts: ir.all_of(parts),
    "Or": lambda *parts: ir.any_of(parts),
    "Not": partial(ir.prim, "not"),
    **{f"OpaqueUnaryFn_{op}": partial(_real, op) for op in ir.SCALAR_OPS},
}


class Sizes:
    """Gives each symbol a variable."""

    def __init__(self) -> None:
        self.variables: dict[Any, ir.Var] = {}

    def number(self, given: Any) -> Any:
        """A Python number if it is known, and otherwise an expression."""
        if not isinstance(given, SYMBOLIC):
            return given
        expr = self._expression(given.node.expr, given.node.shape_env)
        return expr.value if isinstance(expr, ir.Const) else expr

    def shape(self, tensor: torch.Tensor) -> Shape:
        """Sizes of 0 and 1 are never left symbolic, as broadcasting has to see them."""
        sizes = (int(n) if hint(n) in (0, 1) else self.number(n) for n in tensor.shape)
        return tuple(map(ir.as_index, sizes))

    def steps(self, tensor: torch.Tensor) -> Shape:
        """The strides. PyTorch takes each size in them as at least 1, which we needn't."""
        steps = [ir.as_index(self.number(step)) for step in tensor.stride()]
        sizes = self.shape(tensor)
        plain = {ir.maximum(*pair): n for n in sizes for pair in ((n, 1), (1, n)) if n.variables}
        return tuple(ir.substitute(step, plain) for step in steps)

    def strides(self, tensor: torch.Tensor) -> Shape | None:
        """None stands for row-major order."""
        shape = self.shape(tensor)
        if (order := self.order(tensor)) is None:
            return self.steps(tensor)
        moving = [axis for axis in order if shape[axis] is not ONE]
        return None if moving == sorted(moving) else ir.packed_strides(shape, order)

    def order(self, tensor: torch.Tensor) -> list[int] | None:
        """The axes from slowest to fastest, if the elements lie with no gap and no overlap."""
        shape, steps = self.shape(tensor), self.steps(tensor)
        order = sorted(range(len(shape)), key=lambda axis: -estimate(steps[axis]))
        pairs = zip(shape, steps, ir.packed_strides(shape, order), strict=True)
        fits = all(size is ONE or step is packed for size, step, packed in pairs)
        return order if fits or ir.constant(ir.product(shape)) == 0 else None

    def _expression(self, term: Any, environment: Any) -> ir.Expr:
        if term.is_Symbol:
            if term not in self.variables:
                self.variables[term] = _variable(term, environment, len(self.variables))
            return self.variables[term]
        if term.is_Integer:
            return ir.as_index(int(term))
        if not term.args:
            return ir.const(bool(term), ir.BOOL) if term.is_Boolean else _real_constant(term)
        if (function := _FUNCTIONS.get(type(term).__name__)) is None:
            raise Unsupported(f"with the size {term}")
        parts = [self._expression(part, environment) for part in term.args]
        return Bounds().simplify(function(*parts))


def _real_constant(term: Any) -> ir.Expr:
    return ir.const(float(term), ir.FLOAT64)


def hint(size: Any) -> Any:
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _variable(symbol: Any, environment: Any, number: int) -> ir.Var:
    if not symbol.is_integer:
        return ir.Var(f"x{number}", ir.FLOAT64)
    least = environment.var_to_range[symbol].lower
    usual = environment.backed_var_to_val.get(symbol, _TYPICAL_SIZE)
    return ir.Var(f"n{number}", low=int(least) if least.is_Integer else None, hint=int(usual))
