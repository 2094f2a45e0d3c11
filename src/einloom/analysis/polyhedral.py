"""The polyhedral model, on isl: instance sets, access relations, dependences and orders.

Whatever the loops don't change is a parameter. A constraint that is not affine is left out, so each
set contains the true one, and an empty one proves that there is no such instance.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import islpy as isl

from einloom import ir
from einloom.analysis.accesses import ANYWHERE, Access, Site, Time
from einloom.analysis.bounds import Bounds
from einloom.ir import limits
from einloom.ir.index import is_index
from einloom.ir.records import record

_COMPARISONS = {"lt": "<", "le": "<=", "eq": "=", "ne": "!="}

Names = Mapping[ir.Expr, str]
Point = dict[ir.Expr, int]


class Undecided(Exception):
    """isl ran out of budget, or found instances that may exist only in the model."""


class OutOfBudget(Undecided):
    pass


class _NotAffine(Exception):
    pass


@record
class Witness:
    """Two instances, by the values of their loops, and the values of the parameters."""

    first: Point
    second: Point
    parameters: Point


class PolyhedralModel:
    """One iteration of the `outer` loops. All the questions put to a model share one budget."""

    def __init__(self, outer: Sequence[ir.For] = ()) -> None:
        self.exact = True  # until something is left out
        self._context = isl.Context()
        # A fraction of a second, counted in steps so that a busy machine gets the same answer.
        self._context.set_max_operations(limits.ISL_STEPS.most)
        self._outer = {loop.var: loop for loop in outer}
        self.parameters: dict[ir.Expr, str] = {}
        self._facts: list[str] = []

    def instances(self, site: Site, guard: ir.Expr | None = None) -> Any:
        """The set of points of the loops at which the statement runs."""
        conditions = ir.conjuncts(site.guard if guard is None else guard)
        conditions += [limit for loop in site.loops for limit in _limits(loop)]
        self.exact &= site.certain
        names = _names(site)
        constraints = self._affine(partial(self._condition, c, names) for c in conditions)
        return self._read(isl.Set, _tuple(names.values()), constraints)

    def elements(self, access: Access) -> Any:
        """The relation from instances to the elements that they touch."""
        relation = self._function(access.site, access.element.indices)
        return relation.intersect_domain(self.instances(access.site, access.guard))

    def dependences(self, first: Access, second: Access) -> Any:
        """The relation from an instance of `first` to each later one of `second` that it meets."""
        meet = self.elements(first).apply_range(self.elements(second).reverse())
        return meet.intersect(
            self.before(first.site, first.site.time, second.site, second.site.time)
        )

    def before(self, first: Site, first_time: Time, second: Site, second_time: Time) -> Any:
        """The pairs of instances of which, at these times, the first runs first."""
        length = max(len(first_time), len(second_time))
        earlier, later = (
            self._function(
                site, [*map(ir.as_index, time), *[ir.as_index(0)] * (length - len(time))]
            )
            for site, time in ((first, first_time), (second, second_time))
        )
        return earlier.lex_lt_map(later)

    def reversal(
        self,
        first: Access,
        second: Access,
        first_time: Time,
        second_time: Time,
        equal: Collection[ir.Var] = (),
    ) -> Witness | None:
        """The earliest dependence that the new times run backwards, given the loops known equal."""
        try:
            swapped = self.before(second.site, second_time, first.site, first_time).reverse()
            broken = self.dependences(first, second).intersect(swapped)
            if not self.exact:
                ours, theirs = (self._function(a.site, list(equal)) for a in (first, second))
                broken = broken.intersect(ours.apply_range(theirs.reverse()))
            broken = broken.intersect_params(self._read(isl.Set, "", self._facts).params())
            if broken.is_empty():
                return None
            if self.exact:
                return self._witness(broken, first.site, second.site)
        except isl.Error:
            raise OutOfBudget from None
        raise Undecided

    def _witness(self, pairs: Any, first: Site, second: Site) -> Witness:
        points = pairs.wrap().flatten()
        names = points.get_var_names(isl.dim_type.param)
        points = points.move_dims(isl.dim_type.set, 0, isl.dim_type.param, 0, len(names))
        natural = points
        for position in range(len(names)):
            natural = natural.lower_bound_val(
                isl.dim_type.set, position, isl.Val.zero(self._context)
            )
        point = (points if natural.is_empty() else natural.lexmin()).sample_point()
        count = points.dim(isl.dim_type.set)
        values = (point.get_coordinate_val(isl.dim_type.set, n).to_python() for n in range(count))
        meanings = {name: expr for expr, name in self.parameters.items()}
        parameters = {meanings[name]: next(values) for name in names}
        ours, theirs = ({var: next(values) for var in _names(site)} for site in (first, second))
        return Witness(ours, theirs, parameters)

    def _function(self, site: Site, values: Sequence[ir.Expr]) -> Any:
        names, results = _names(site), [f"r{n}" for n in range(len(values))]

        def equation(result: str, value: ir.Expr) -> str:
            return f"{result} = {self._index(value, names)}"

        equations = self._affine(map(partial(partial, equation), results, values))
        return self._read(isl.Map, f"{_tuple(names.values())} -> {_tuple(results)}", equations)

    def _read(self, kind: Any, space: str, constraints: Sequence[str]) -> Any:
        text = f"{_tuple(self.parameters.values())} -> {{ {space} : {' and '.join(constraints)} }}"
        return kind.read_from_str(self._context, text)

    def _affine(self, translations: Iterable[Callable[[], str]]) -> list[str]:
        constraints = ["true"]
        for translate in translations:
            try:
                constraints.append(translate())
            except _NotAffine:
                self.exact = False
        return constraints

    def _condition(self, condition: ir.Expr, names: Names) -> str:
        match condition:
            case ir.Const(holds):
                return "true" if holds else "false"
            case ir.Prim("and" | "or" as op, (a, b)):
                return f"({self._condition(a, names)} {op} {self._condition(b, names)})"
            case ir.Prim("not", (a,)):
                return f"(not ({self._condition(a, names)}))"
            case ir.Prim(op, (a, b)) if op in _COMPARISONS and is_index(a) and is_index(b):
                return f"({self._index(a - b, names)} {_COMPARISONS[op]} 0)"
        raise _NotAffine

    def _index(self, value: ir.Expr, names: Names) -> str:
        match value:
            case ir.Const(number):
                return f"({number})"
            case ir.Var() if value in names:
                return names[value]
            case ir.Linear(terms, offset):
                parts = [f"{weight} * {self._index(atom, names)}" for atom, weight in terms]
                return f"({' + '.join([*parts, str(offset)])})"
            case ir.Prim("floordiv", (x, ir.Const(divisor))) if divisor > 0:
                return f"floor({self._index(x, names)} / {divisor})"
            case ir.Prim("mod", (x, ir.Const(divisor))) if divisor > 0:
                return f"({self._index(x, names)} mod {divisor})"
            case ir.Prim("min" | "max" as op, (a, b)):
                return f"{op}({self._index(a, names)}, {self._index(b, names)})"
        if value is ANYWHERE or not value.variables.isdisjoint(names):
            raise _NotAffine
        return self._parameter(value)

    def _parameter(self, value: ir.Expr) -> str:
        if value not in self.parameters:
            name = self.parameters[value] = f"p{len(self.parameters)}"
            if not isinstance(value, ir.Var):
                self.exact = False  # as nothing ties it to its operands
                return name
            self._facts += [] if value.low is None else [f"{name} >= {value.low}"]
            self._facts += [] if value.high is None else [f"{name} <= {value.high}"]
            limits = _limits(self._outer[value]) if value in self._outer else []
            facts = self._affine(partial(self._condition, limit, {}) for limit in limits)
            self._facts += facts
        return self.parameters[value]


def _limits(loop: ir.For) -> list[ir.Expr]:
    """As plain inequalities. isl would split a set in two at each `min` or `max` of a bound."""
    return [ir.less(gap, 1) for gap in Bounds().enter(loop).inequalities.gaps]


def _names(site: Site) -> dict[ir.Expr, str]:
    return {loop.var: f"i{level}" for level, loop in enumerate(site.loops)}


def _tuple(names: Iterable[str]) -> str:
    return f"[{', '.join(names)}]"
