"""Finds the kind that allows for each of several values."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control.kinds import (
    UNUSED,
    Contents,
    Copied,
    DenseKind,
    Items,
    Kind,
    KindField,
    Lost,
    Maybe,
    Partial,
    Same,
    Unjoinable,
    are_alike,
    is_plain,
)
from einloom.frontends.numpy.control.mixed_numbers import Number, class_of, number_kind
from einloom.frontends.numpy.control.rows import Listed, capacity, length_of, rows_in
from einloom.frontends.numpy.journal import UNBOUND, Allocation, Changes, is_in_doubt
from einloom.frontends.numpy.trace import current
from einloom.frontends.numpy.traced_numbers import TracedNumber
from einloom.ops.values import Value, point_in

_DOUBTFUL = Lost("it may have been changed under another name")


def kind_of(values: Sequence[Any], time: int) -> Kind:
    """What was made since `time` can't be named where the paths meet, so it has to be passed."""
    values = [value for value in values if value is not UNUSED]
    if not values:
        return Same(UNUSED)
    for lost in (value for value in values if type(value) is Lost):
        raise Unjoinable(lost.reason)
    first, *others = values
    if others and all(value is first for value in others):
        return Same(first)
    if all(are_alike(first, value) for value in others) and _is_older(first, time):
        return Same(first)
    for otherwise in (UNBOUND, None, *sorted(text for each in values for text in _strings(each))):
        given = [_if_present(each, otherwise) for each in values if not are_alike(each, otherwise)]
        if len(given) < len(values) or any(a is not b for a, b in zip(given, values, strict=True)):
            return Partial(kind_of(_distinct(given), time), otherwise)
    return _passed(values, time)


def _if_present(value: Any, otherwise: object) -> Any:
    return value.value if type(value) is Maybe and are_alike(value.otherwise, otherwise) else value


def _strings(value: Any) -> list[str]:
    if type(value) is Maybe:
        return _strings(value.otherwise) + _strings(value.value)
    return [value] if type(value) is str else []


def _distinct(values: Sequence[Any]) -> list[Any]:
    """One value on several paths is older than they are. One that a path has twice may not be."""
    return [*{id(value): value for value in values}.values()]


def vetted(state: Any, changes: Changes) -> Any:
    """Marks the arrays that can't be read, where memory differs from the present by `changes`."""

    def value_of(buffer: Allocation) -> Any:
        return changes[id(buffer)][1] if id(buffer) in changes else buffer.value

    def is_sound(buffer: Allocation) -> bool:
        origin, held = buffer.shadows or (None, None)
        is_fresh = origin is None or (value_of(origin) is held and is_sound(origin))
        return is_fresh and not is_in_doubt(value_of(buffer))

    if type(state) is Maybe:
        return state if vetted(state.value, changes) is state.value else _DOUBTFUL
    if type(state) is tuple:
        return state if all(vetted(each, changes) is each for each in state) else _DOUBTFUL
    return _DOUBTFUL if type(state) is Array and not is_sound(state.buffer) else state


def _passed(values: Sequence[Any], time: int) -> Kind:
    first, classes = values[0], {type(value) for value in values}
    if all(map(class_of, values)):
        return number_kind(values)
    if classes == {Array}:
        return _dense(values, time)
    if classes == {Value}:
        if any(map(is_in_doubt, values)) or first.format or not are_older(first.shape, time):
            raise Unjoinable("it is sparse, or may have been changed under another name")
        return Contents(KindField(first.dtype, first.shape))
    if classes in ({list}, {dict}):
        return Copied(contents_kind(values, time))
    if len(classes) == 1 and issubclass(type(first), tuple):
        return contents_kind(values, time)
    names = sorted({value.__class__.__name__ for value in values})
    raise Unjoinable(f"it is {' or '.join(names)}" if len(names) > 1 else f"it is a {names[0]}")


def contents_kind(values: Sequence[Any], time: int) -> Kind:
    """Of tuples, of lists or of dicts."""
    is_dict = isinstance(values[0], dict)
    keys = {tuple(value if is_dict else range(len(value))) for value in values}
    if type(values[0]) is list and (len(keys) > 1 or any(map(rows_in, values))):
        return _listed(values, time)
    if len(keys) > 1:
        raise Unjoinable("its length differs")
    kinds = {key: kind_of([value[key] for value in values], time) for key in keys.pop()}
    return Items(dict if is_dict else type(values[0]), (*kinds,), (*kinds.values(),))


def _listed(lists: Sequence[list[Any]], time: int) -> Listed:
    items = [item for each in lists for item in _samples(each)]
    kind, counts = item_kind(items, time), [*{*map(length_of, lists)}]
    is_full = len(counts) == 1 and are_older(counts, time)
    return Listed(kind, counts[0] if is_full else capacity(kind), is_full)


def _samples(items: list[Any]) -> list[Any]:
    return [rows.sample()] if (rows := rows_in(items)) else items


def item_kind(items: Sequence[Any], time: int) -> Kind:
    """For `Rows`, which hold numbers, dense arrays and tuples of them."""
    if items and len({type(item) for item in items}) == 1 and issubclass(type(items[0]), tuple):
        if len({*map(len, items)}) > 1:
            raise Unjoinable("its items differ in length")
        kinds = tuple(item_kind(each, time) for each in zip(*items, strict=True))
        return Items(type(items[0]), (*range(len(kinds)),), kinds)
    if items and not class_of(items[0]) and is_plain(items[0]) and len(_distinct(items)) == 1:
        return Same(items[0])
    kind = _passed(items, time) if items else None
    if isinstance(kind, Number):
        return kind
    if isinstance(kind, DenseKind) and kind.field.shape and not kind.legacy:
        return replace(kind, has_choice=False)
    raise Unjoinable("its items are neither numbers nor arrays")


def _dense(arrays: Sequence[Array], time: int) -> DenseKind:
    first = arrays[0]
    if any(array.is_sparse or array.is_scalar for array in arrays):
        raise Unjoinable("it is a sparse array, or may be a number")
    if len({(a.buffer.value.dtype, a.ndim, a.legacy) for a in arrays}) > 1:
        raise Unjoinable("its dtype or its rank differs")
    trace = current()
    pairs = [pair for a in arrays for pair in zip(first.extents, a.extents, strict=True)]
    if not all(are_older(pair, time) and trace.decided(ir.equal(*pair)) for pair in pairs):
        raise Unjoinable("its shape differs")
    held = None if is_in_doubt(first.buffer.value) else first.read().tensor
    strides = held.strides if held and held.is_gapless else None
    field = KindField(first.buffer.value.dtype, first.extents, strides, True)
    return DenseKind(field, any(array.read_only for array in arrays), first.legacy)


def are_older(exprs: Sequence[ir.Expr], time: int) -> bool:
    known = current().examples
    return all(var.serial < time or var in known for var in ir.variables_in(*exprs))


def _is_older(value: Any, time: int) -> bool:
    trace = current()
    if type(value) is Array:
        place = value.place(point := point_in(value.extents))
        names = [*ir.variables_in(*place, *value.extents) - {*point}]
        is_old = trace.journal.birth(value.buffer) < time
        return is_old and are_older(names, time) and not ir.tensors_in(*place)
    if type(value) is TracedNumber:
        return are_older([value.expr, *[x for case in value.cases for x in case[1:]]], time)
    if type(value) is Maybe:
        return _is_older(value.value, time) and are_older([value.is_present], time)
    if type(value) is slice:
        value = value.start, value.stop, value.step
    if issubclass(type(value), tuple):
        return all(_is_older(item, time) for item in value)
    is_given = value is UNBOUND or id(value) in trace.origins
    return is_given or is_plain(value) or 0 < trace.journal.birth(value) < time
