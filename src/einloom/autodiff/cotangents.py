"""The cotangents that a backward pass has gathered, and how each use of a value adds to its own."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from einloom import ir
from einloom.autodiff.chain_rule import Contribution, pull_back
from einloom.autodiff.patterns import by_first_patterns
from einloom.autodiff.steps import add_op
from einloom.ir.records import record
from einloom.ir.scopes import Name
from einloom.ir.sparsity import support
from einloom.ops import result_formats
from einloom.ops.runs import RunBuilder
from einloom.ops.values import Indices, Shape, Value, point_in

_DEEPEST_GUARD = 16  # each op of a chain tests its guard again
_STEEP_AT_ZERO = ("log", "log2", "log10", "sqrt", "cbrt")


@record
class Cotangent:
    value: Value
    # False for the elements that a choice has left out of the result. Their value is zero.
    is_used: Callable[[Indices], ir.Expr] = lambda _: ir.TRUE
    is_of_divisor: bool = False  # as for a Contribution


@record
class Points:
    """The points of a forward op at which something is read."""

    name: str
    axes: tuple[ir.Axis, ...] = ()
    where: ir.Expr = ir.TRUE
    location: ir.Location | None = None

    @staticmethod
    def of(op: ir.Generic) -> "Points":
        return Points(op.name, op.axes, op.where, op.location)

    def within(self, condition: ir.Expr) -> "Points":
        return replace(self, where=ir.all_of([self.where, condition]))

    def placing(self, at: Indices, shape: Shape) -> dict[ir.Expr, int] | None:
        """The place of each axis in `at`, if its values and the elements of `shape` pair off."""
        extents: dict[ir.Expr, ir.Expr] = {axis.var: axis.extent for axis in self.axes}
        places = {}
        for place, (index, size) in enumerate(zip(at, shape, strict=True)):
            if extents.pop(index, None) is size:
                places[index] = place
            elif (ir.constant(index), ir.constant(size)) != (0, 1):
                return None
        return places


def shape_of(name: Name) -> Shape:
    return name.shape if isinstance(name, ir.Tensor) else ()


def value_of(operand: ir.Operand) -> Value:
    return Value.of(operand) if isinstance(operand, ir.Tensor) else Value.filled(operand)


def axes_over(shape: Shape) -> tuple[Indices, tuple[ir.Axis, ...]]:
    point = point_in(shape)
    return point, tuple(map(ir.Axis, point, shape))


class Cotangents:
    """A sparse tensor's cotangent has entries only where that tensor has."""

    def __init__(self, builder: RunBuilder, varying: set[Name]) -> None:
        self.builder, self.varying = builder, varying
        self.known: dict[Name, Cotangent] = {}

    def total(self, name: Name) -> Value:
        """So far, and stored as the value itself is."""
        known, shape = self.known.get(name), shape_of(name)
        value = known.value if known else Value.zeros(name.dtype.working, shape)
        if isinstance(name, ir.Var) or name.format is None:
            return self.builder.store(value, None, "gradient") if value.format else value
        point, axes = axes_over(shape)
        out = ir.Output(ir.Tensor("gradient", value.dtype, shape, name.format), point)
        return self.builder.emit("gradient", axes, value.at(point), out, ir.stored(name, point))

    def seed(self, value: Value, cotangent: Cotangent, name: str = "result") -> None:
        """Takes in the cotangent of an array, which may be a view or a formula."""
        if (tensor := value.tensor) and not tensor.is_sparse:
            if tensor in self.varying:
                self._add(tensor, cotangent)
            return
        point, axes = axes_over(value.shape)
        element = ir.cast(cotangent.value.at(point), value.dtype.working)
        points = Points(name, axes, support(element), self.builder.location())
        self.pull(points, value.at(point), Contribution(element, cotangent.is_used(point)))

    def pull(
        self, points: Points, expr: ir.Expr, seed: Contribution, result: ir.Expr | None = None
    ) -> None:
        """Takes in the cotangent that `expr` has at each of the points."""
        for leaf, term in pull_back(expr, seed, self.varying, result).items():
            name, at = (leaf.tensor, leaf.indices) if isinstance(leaf, ir.Load) else (leaf, ())
            self._transpose(points, name, at, term)

    def _transpose(self, points: Points, name: Name, at: Indices, term: Contribution) -> None:
        """The transpose of a read is a sum of all the points that read one element."""
        shape, dtype = shape_of(name), term.value.dtype
        if isinstance(name, ir.Tensor):
            points = points.within(ir.stored(name, at))
        points = replace(points, where=by_first_patterns(points.where, self.builder.ops))
        places = points.placing(at, shape)
        format = self._format(name, points, at, places is not None)
        is_packed = format is None and isinstance(name, ir.Tensor) and name.is_gapless
        strides = name.strides if is_packed and isinstance(name, ir.Tensor) else None
        out = ir.Output(ir.Tensor(f"d_{name.name}", dtype, shape, format, strides), at)
        if places is None:
            self._scatter(points, name, out, term)
            return
        is_map = len(places) == len(points.axes)
        reading = partial(_at_point, places)
        if is_map and points.where is ir.TRUE and _is_free(term.everywhere):
            part = Value(dtype, shape, partial(reading, term.everywhere))
        else:
            part = self.fold(points, term.everywhere, out, None if is_map else "add")
        tests = [c for c in ir.conjuncts(points.where) if support(c) is ir.TRUE]
        guard = ir.all_of([term.guard, *tests])
        is_told = is_map and not term.is_lazy and guard.depth < _DEEPEST_GUARD
        is_used = partial(reading, guard if is_told else ir.TRUE)
        self._add(name, Cotangent(part, is_used, term.is_of_divisor))

    def _scatter(self, points: Points, name: Name, out: ir.Output, term: Contribution) -> None:
        """It goes on from the sum so far, so a few elements cost only their own time."""
        if term.is_lazy:
            guard = term.guard
            if tests := [c for c in ir.conjuncts(points.where) if support(c) is ir.TRUE]:
                guard = ir.if_then_else(ir.all_of(tests), guard, ir.FALSE)
            points, term = points.within(guard), Contribution(term.value)
        is_used = self._noting_reads(points, name, out, term.guard)
        if name in self.known and not out.tensor.is_sparse:
            out = replace(out, init=self.builder.tensor_of(self.total(name)))
            del self.known[name]
        self._add(name, Cotangent(self.fold(points, term.everywhere, out, "add"), is_used))

    def _noting_reads(
        self, points: Points, name: Name, out: ir.Output, guard: ir.Expr
    ) -> Callable[[Indices], ir.Expr]:
        """Only where an element that nothing reads could give 0 / 0, as in `np.log(p)[labels]`."""
        made = (op.values[0] for op in reversed(self.builder.ops) if op.outs[0].tensor is name)
        item, old = next(made, None), self.known.get(name)
        if out.tensor.is_sparse or not (isinstance(item, ir.Prim) and item.op in _STEEP_AT_ZERO):
            return lambda _: ir.TRUE
        marks = ir.Output(ir.Tensor("read", ir.BOOL, out.tensor.shape), out.at)
        read = self.fold(points, guard, marks, "or")
        return lambda at: ir.any_of([read.at(at), old.is_used(at) if old else ir.FALSE])

    def fold(self, points: Points, item: ir.Expr, out: ir.Output, combiner: str | None) -> Value:
        """Adds an op over the points, which reduces along the axes that its output lacks."""
        kept = ir.variables_in(*out.at)
        axes = [replace(a, kind="spatial") for a in points.axes if a.var in kept]
        axes += [replace(a, kind="reduce") for a in points.axes if a.var not in kept]
        given = [part for part in ir.conjuncts(points.where) if isinstance(part, ir.Stored)]
        item = ir.substitute(item, dict.fromkeys(given, ir.TRUE))
        reducer = ir.reducer(combiner, item.dtype) if combiner else None
        name, where = f"{points.name.removesuffix(' gradient')} gradient", points.where
        op = ir.Generic(name, tuple(axes), (item,), (out,), where, reducer, points.location)
        add_op(self.builder, op)
        return Value.of(out.tensor)

    def _add(self, name: Name, part: Cotangent) -> None:
        if (old := self.known.get(name)) is None:
            self.known[name] = part
            return
        total = self.builder.elementwise(
            "gradient", partial(ir.prim, "add"), [old.value, part.value]
        )
        point = point_in(total.shape)
        used = ir.any_of([old.is_used(point), part.is_used(point)])
        places: dict[ir.Expr, int] = {var: place for place, var in enumerate(point)}
        guard = used if used.depth < _DEEPEST_GUARD else ir.TRUE
        both = old.is_of_divisor and part.is_of_divisor
        self.known[name] = Cotangent(total, partial(_at_point, places, guard), both)

    def _format(self, name: Name, points: Points, at: Indices, is_plain: bool) -> ir.Format | None:
        """A dense matrix that is only read on a pattern has a sparse cotangent too."""
        if isinstance(name, ir.Var):
            return None
        format = name.format or (_pattern_format(points.where, at) if is_plain else None)
        if format is None:
            return None
        exact = result_formats.without_padding(format)
        return result_formats.inherited([exact], name.shape, self.builder.holds)


def _pattern_format(where: ir.Expr, at: Indices) -> ir.Format | None:
    for part in ir.conjuncts(support(where)):
        leaves = [node for node in ir.subexprs(part) if isinstance(node, ir.Stored)]
        if len(part.variables.intersection(at)) > 1 and all(_lies_in(x.path, at) for x in leaves):
            format, path = leaves[0].tensor.format, leaves[0].path
            assert format is not None
            if {*path} == {*at} and len(path) == len(at) and "singleton" not in format.levels:
                return replace(format, order=tuple(map(at.index, path)))
            return format
    return None


def _lies_in(path: Sequence[ir.Expr], at: Indices) -> bool:
    return ir.variables_in(*path) <= ir.variables_in(*at)


def _at_point(places: dict[ir.Expr, int], expr: ir.Expr, point: Indices) -> ir.Expr:
    return ir.substitute(expr, {var: point[place] for var, place in places.items()})


def _is_free(element: ir.Expr) -> bool:
    """Whether it is only a view."""
    is_dense = not any(tensor.is_sparse for tensor in ir.tensors_in(element))
    return isinstance(element, ir.Const | ir.Var | ir.Load) and is_dense
