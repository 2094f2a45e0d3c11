"""One op, from operands, indexing maps and a scalar body to the Generics that compute it.

The meaning is that of plain loops in order, each step reading and writing the outputs. Labels such
as "parallel" play no part: what may be reordered is read from the maps and the body themselves.
"""

from collections.abc import Sequence
from dataclasses import replace

from einloom import ir
from einloom.ir import limits
from einloom.ir.index import split_terms
from einloom.ir.sparsity import support
from einloom.normalise import folds
from einloom.normalise.folds import Exprs, Fold
from einloom.ops import result_formats
from einloom.ops.builder import Builder
from einloom.ops.linalg.space import MappedOperand, infer_extents
from einloom.ops.values import ONE, IndexMap, Value, point_in


class Structured:
    """Evaluate the body on `point` and `elements`, then hand its values to `finish`.

    An output with a format gives a sparse result. If its elements are one constant, it stores
    nothing yet, and that constant is what each new entry starts from.
    """

    def __init__(
        self,
        builder: Builder,
        name: str,
        ins: Sequence[Value],
        outs: Sequence[Value],
        maps: Sequence[IndexMap],
        loops: int,
    ) -> None:
        if len(maps) != len(ins) + len(outs):
            count = len(ins) + len(outs)
            raise builder.error(f"{name}: {count} operands need {count} maps, not {len(maps)}")
        limits.RANK.check(loops, f"the nest of {name}", builder.location())
        self._builder, self._name = builder, name
        self.point = tuple(ir.Var(f"d{loop}") for loop in range(loops))
        labels = [f"input {n}" for n in range(len(ins))] + [f"output {n}" for n in range(len(outs))]
        operands = [
            MappedOperand(label, value, tuple(indexing(self.point)))
            for label, value, indexing in zip(labels, (*ins, *outs), maps, strict=True)
        ]
        self.extents = infer_extents(builder, name, self.point, operands)
        self._outs = {ir.Var("total", each.value.dtype): each for each in operands[len(ins) :]}
        # What the body receives: an element of each input, then what each output holds so far.
        self.elements = (*[value.at(at) for _, value, at in operands[: len(ins)]], *self._outs)

    def finish(self, values: Sequence[ir.Expr], where: ir.Expr = ir.TRUE) -> list[Value]:
        """The new outputs.

        `where`, which can't read the outputs, says exactly which points count. Left as TRUE, they
        are those at which the body can do more than add or store an unstored zero.
        """
        if len(values) != len(self._outs):
            counts = f"{len(values)} values for {len(self._outs)} outputs"
            raise self._builder.error(f"{self._name}: the body gives {counts}")
        for value, (label, out, _) in zip(values, self._outs.values(), strict=True):
            if value.dtype is not out.dtype:
                types = f"{value.dtype} for {label}, which holds {out.dtype}"
                raise self._builder.error(f"{self._name}: the body gives {types}")
        updates = dict(zip(self._outs, values, strict=True))
        if all(map(self._is_written_once, self._outs.values())):
            old: dict[ir.Expr, ir.Expr] = {t: o.value.at(o.at) for t, o in self._outs.items()}
            current = ir.substituter(old)
            return [self._assign(self._outs[t], current(updates[t]), where) for t in updates]
        results: dict[ir.Var, Value] = {}
        for totals in _entangled(updates):
            folded = self._reduce(totals, tuple(updates[total] for total in totals), where)
            results.update(zip(totals, folded, strict=True))
        return [results[total] for total in updates]

    def _is_written_once(self, out: MappedOperand) -> bool:
        stepped = {terms[0][0] for index in out.at if len(terms := split_terms(index)[0]) == 1}
        return stepped.issuperset(self.point)

    def _is_covered(self, out: MappedOperand) -> bool:
        """Whether the op's loops reach every element of the output."""
        return len(self.extents.keys() & set(out.at)) == len(out.at)

    def _assign(self, out: MappedOperand, value: ir.Expr, where: ir.Expr) -> Value:
        is_sparse = out.value.format is not None
        if is_sparse and not _is_uniform(out.value):
            if not self._is_covered(out):
                return self._sparse_again(out, self._assign(self._densely(out), value, where))
            if where is not ir.TRUE:
                old = out.value.at(out.at)
                value, where = ir.if_then_else(where, value, old), ir.any_of([where, support(old)])
        overwrites = not is_sparse and self._is_covered(out) and where is ir.TRUE
        if overwrites and _is_scalar(value, self.point):
            return Value.filled(value, out.value.shape)  # a fill, which costs no pass of its own
        if is_sparse or overwrites:
            output, where = self._output(out), support(value) if where is ir.TRUE else where
        else:
            output = self._output(out, self._start(out.value))
        return self._emit([output], (value,), where, None, self.point)[0]

    def _reduce(self, totals: folds.Totals, values: Exprs, where: ir.Expr) -> list[Value]:
        outs = [self._outs[total] for total in totals]
        is_exact = where is not ir.TRUE
        values, guard = folds.unguarded(totals, values)
        where = ir.all_of([where, guard])
        if len(totals) == 1:
            if self._is_written_once(outs[0]):
                value = ir.substitute(values[0], {totals[0]: outs[0].value.at(outs[0].at)})
                return [self._assign(outs[0], value, where)]
            if fold := folds.associative(totals[0], values[0], self._builder.strict_fp):
                if not (is_exact or fold.reducer.identity[0].value):
                    where = ir.all_of([where, support(fold.items[0])])
                return [self._fold(outs[0], fold, where)]
        at = outs[0].at
        if all(self._is_covered(out) and out.at == at and not out.value.format for out in outs):
            if found := folds.search(totals, values):
                return self._search(outs, found, where)
            if fold := folds.arg_extreme(totals, values):
                outputs = [self._output(out, self._start(out.value)) for out in outs]
                spatial = [var for var in self.point if var in at]
                return self._emit(outputs, fold.items, where, fold.reducer, spatial)
        return self._fold_in_order(outs, totals, values, where)

    def _fold(self, out: MappedOperand, fold: Fold, where: ir.Expr) -> Value:
        spatial = [var for var in self.point if any(var in index.variables for index in out.at)]
        start = self._start(out.value) if out.value.format is None else None
        output = self._output(out, None if start is fold.reducer.identity[0] else start)
        (folded,) = self._emit([output], fold.items, where, fold.reducer, spatial)
        point = point_in(folded.shape)
        old, new = out.value.at(point), folded.at(point)
        if out.value.format is None or old is fold.reducer.identity[0]:
            return folded
        # A sparse output starts empty, so its old entries are folded in afterwards.
        (both,) = fold.reducer.apply((old,), (new,))
        where = support(new) if _is_uniform(out.value) else ir.any_of(map(support, (old, new)))
        value = both if fold.reducer.name == "add" else ir.select(support(new), both, old)
        output = ir.Output(replace(output.tensor), point)
        axes = tuple(map(ir.Axis, point, folded.shape))
        return self._builder.emit(self._name, axes, value, output, where)

    def _fold_in_order(
        self, outs: Sequence[MappedOperand], totals: folds.Totals, values: Exprs, where: ir.Expr
    ) -> list[Value]:
        spatial = [var for var in self.point if all(var in out.at for out in outs)]
        first = outs[0].value.at(outs[0].at)
        if len(outs) == 1 and outs[0].value.format and isinstance(first, ir.Const):
            fold = folds.in_order(totals, values, [first])
            return self._emit([self._output(outs[0])], fold.items, where, fold.reducer, spatial)
        fold = folds.in_order(totals, values, [ir.const(0, total.dtype) for total in totals])
        outputs = [self._output(out, self._start(out.value)) for out in map(self._densely, outs)]
        results = self._emit(outputs, fold.items, where, fold.reducer, spatial)
        return list(map(self._sparse_again, outs, results))

    def _search(
        self, outs: Sequence[MappedOperand], found: folds.RunningBest, where: ir.Expr
    ) -> list[Value]:
        """Finds the winning point in any order, and then lets it challenge the outputs' starts."""
        at, item = outs[0].at, found.kept[found.best]
        searched = [var for var in self.point if var not in at]
        lengths = [self.extents[var] for var in searched]
        place = ir.flattened(searched, lengths)
        sign = -1 if found.ties_replace else 1  # the reducer gives a tie to the lower place
        reducer = ir.reducer("argmax" if found.largest else "argmin", item.dtype)
        pairs = zip((item, place * sign), reducer.identity, strict=True)
        items = tuple(ir.select(folds.is_number(item), each, idle) for each, idle in pairs)
        shape = tuple(self.extents[var] for var in self.point if var in at)
        spatial = tuple(var for var in self.point if var in at)
        outputs = [ir.Output(ir.Tensor("best", each.dtype, shape), spatial) for each in items]
        emitted = self._emit(outputs, items, where, reducer, spatial)
        best, place = (each.at(spatial) for each in emitted)

        start = outs[found.best].value.at(at)
        ordered = (start, best) if found.largest else (best, start)
        beats = ir.prim("le" if found.ties_replace else "lt", *ordered)
        wins = ir.all_of([ir.prim("ne", place, reducer.identity[1]), beats])
        found_at = ir.unflattened(place * sign, [ONE, *lengths])[1:]
        winner = dict(zip([item, *searched], [best, *found_at], strict=True))
        axes = tuple(map(ir.Axis, spatial, shape))
        results = []
        for out, kept in zip(outs, found.kept, strict=True):
            value = ir.if_then_else(wins, ir.substitute(kept, winner), out.value.at(at))
            results.append(self._builder.emit(self._name, axes, value, self._output(out), ir.TRUE))
        return results

    def _start(self, value: Value) -> ir.Expr | ir.Tensor:
        point = point_in(value.shape)
        element = value.at(point)
        if _is_scalar(element, point):
            return element
        return value.tensor or self._builder.materialise(value)

    def _output(self, out: MappedOperand, start: ir.Expr | ir.Tensor | None = None) -> ir.Output:
        shape = tuple(map(self.extents.get, out.at, out.value.shape))
        format = out.value.format
        format = format and format.with_widths(
            32, result_formats.coordinate_bits(shape, 32, self._builder.holds)
        )
        return ir.Output(ir.Tensor(self._name, out.value.dtype, shape, format), out.at, start)

    def _densely(self, out: MappedOperand) -> MappedOperand:
        if out.value.format is None:
            return out
        return out._replace(value=self._builder.store(out.value, None, self._name))

    def _sparse_again(self, out: MappedOperand, dense: Value) -> Value:
        format = self._output(out).tensor.format
        return dense if format is None else self._builder.store(dense, format, self._name)

    def _emit(
        self,
        outputs: Sequence[ir.Output],
        values: Exprs,
        where: ir.Expr,
        reducer: ir.Reducer | None,
        spatial: Sequence[ir.Var],
    ) -> list[Value]:
        axes = [ir.Axis(var, self.extents[var]) for var in spatial]
        axes += [ir.Axis(v, self.extents[v], "reduce") for v in self.point if v not in spatial]
        location = self._builder.location()
        op = ir.Generic(self._name, tuple(axes), values, tuple(outputs), where, reducer, location)
        self._builder.ops.append(op)
        return [Value.of(output.tensor) for output in outputs]


def _is_scalar(element: ir.Expr, point: Sequence[ir.Var]) -> bool:
    return element.variables.isdisjoint(point) and not ir.tensors_in(element)


def _is_uniform(value: Value) -> bool:
    return isinstance(value.at(point_in(value.shape)), ir.Const)


def _entangled(updates: dict[ir.Var, ir.Expr]) -> list[folds.Totals]:
    """The outputs, in groups that read no other group."""
    groups: list[set[ir.Var]] = []
    for total, value in updates.items():
        group = {total, *value.variables.intersection(updates)}
        joined = [other for other in groups if other & group]
        groups = [other for other in groups if other not in joined] + [group.union(*joined)]
    return [tuple(total for total in updates if total in group) for group in groups]
