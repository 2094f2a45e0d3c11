"""What a `for` loop can go through by number: ranges, rows, and their zips and reversals."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control.effort import unrolled
from einloom.frontends.numpy.control.lists import ListView
from einloom.frontends.numpy.integers import ROOMY
from einloom.frontends.numpy.operands import as_index
from einloom.frontends.numpy.trace import current, refuse
from einloom.frontends.numpy.traced_numbers import scalar, within
from einloom.ir.errors import Raised
from einloom.ir.records import record
from einloom.ops.values import ZERO


@record
class Numbered:
    domain: ir.Range
    item: Callable[[ir.Expr], Any]
    is_range: bool = False  # so no step can change its items

    def nth(self, number: ir.Expr) -> Any:
        return self.item(self.domain.start + number)

    def __iter__(self) -> Iterator[Any]:
        return (self.nth(ir.as_index(n)) for n in range(current().pin(self.domain.extent)))


class Filtered(NamedTuple):
    """The `if` of a comprehension, and all that follows it."""

    test: Any
    rest: Callable[[], Any]


@record
class Comprehension:
    """Each step gives an item, a `Filtered`, or the comprehension of the next `for`."""

    items: Any
    step: Callable[[Any], Any]

    def __iter__(self) -> Iterator[Any]:
        for found in map(self.step, unrolled(self.items)):
            while type(found) is Filtered and found.test:
                found = found.rest()
            if type(found) is not Filtered:
                yield from found if type(found) is Comprehension else [found]


def numbered(items: Any) -> Numbered | None:
    if type(items) is range:
        return _range(items.start, items.stop, items.step)
    if type(items) is Array and items.ndim and not items.is_sparse:
        return Numbered(ir.Range.below(items.extents[0]), lambda index: items[scalar(index)])
    if type(items) is ListView:
        return Numbered(ir.Range.below(items.rows.count), partial(_item, items, items.rows.count))
    return items if type(items) is Numbered else None


def _item(items: ListView, count: ir.Expr, index: ir.Expr) -> Any:
    if items.rows.count is not count:
        refuse("a loop through a list whose length it changes")
    return items.rows.item(index)


def _bound(number: Any) -> ir.Expr | None:
    trace, index = current(), as_index(number)
    if not trace.is_known(index):
        return index
    return index if within(scalar(index), -ROOMY // 2, ROOMY // 2) else None


def _range(*args: Any) -> Numbered | None:
    trace, bounds = current(), [bound for bound in map(_bound, args) if bound is not None]
    if not 1 <= len(args) <= 3 or len(bounds) < len(args):
        return None
    start, stop, step = (*[ZERO] * (len(args) == 1), *bounds, ZERO + 1)[:3]
    if ir.constant(step) == 1:
        return Numbered(ir.Range(start, stop), scalar, True)
    if (is_falling := trace.decided(ir.less(step, 0))) is None:
        trace.speculate(ir.less(-1, step))
    sign = -1 if is_falling else 1
    if not trace.decided(is_moving := ir.less(0, step * sign)):
        trace.check(is_moving, Raised, "range() arg 3 must not be zero")
    count = ir.ceildiv((stop - start) * sign, step * sign)
    return Numbered(ir.Range.below(count), lambda number: scalar(start + number * step), True)


def _reversed(items: Any) -> Numbered | None:
    if (inner := numbered(items)) is None:
        return None
    return Numbered(
        ir.Range.below(inner.domain.extent), lambda n: inner.item(inner.domain.stop - 1 - n)
    )


def _enumerate(iterable: Any, start: Any = 0) -> Numbered | None:
    if (inner := numbered(iterable)) is None:
        return None
    first = as_index(start)
    return Numbered(
        ir.Range.below(inner.domain.extent), lambda n: (scalar(first + n), inner.nth(n))
    )


def _zip(*iterables: Any, strict: bool = False) -> Numbered | None:
    each = [inner for inner in map(numbered, iterables) if inner is not None]
    if not each or len(each) < len(iterables):
        return None
    trace, lengths = current(), [inner.domain.extent for inner in each]
    if strict and not all(trace.decided(ir.equal(lengths[0], length)) for length in lengths):
        return None

    def shorter(a: ir.Expr, b: ir.Expr) -> ir.Expr:
        is_second = trace.decided(ir.less(b, a))
        return ir.minimum(a, b) if is_second is None else b if is_second else a

    domain = ir.Range.below(reduce(shorter, lengths))
    return Numbered(domain, lambda number: tuple(inner.nth(number) for inner in each))


def _product(*iterables: Any, repeat: int = 1) -> Comprehension | None:
    ranges = [inner for inner in map(numbered, iterables * repeat) if inner and inner.is_range]
    if not ranges or len(ranges) < len(iterables) * repeat:
        return None

    def nest(*outer: Any) -> Any:
        is_whole = len(outer) == len(ranges)
        return outer if is_whole else Comprehension(ranges[len(outer)], partial(nest, *outer))

    return Comprehension(ranges[0], nest)


def _ndindex(*shape: Any) -> Comprehension | None:
    sizes = shape[0] if len(shape) == 1 and type(shape[0]) is tuple else shape
    return _product(*map(_range, sizes))


def _ndenumerate(arr: Any) -> Comprehension | None:
    if type(arr) is not Array or arr.is_sparse or not (indices := _ndindex(arr.shape)):
        return None

    def with_element(found: Any) -> Any:
        if type(found) is Comprehension:
            return Comprehension(found.items, lambda item: with_element(found.step(item)))
        return found, arr[found]

    return Comprehension(indices.items, lambda item: with_element(indices.step(item)))


NUMBERING: dict[int, Callable[..., Numbered | Comprehension | None]] = {
    id(product): _product,
    id(np.ndenumerate): _ndenumerate,
    id(np.ndindex): _ndindex,
    id(range): _range,
    id(reversed): _reversed,
    id(enumerate): _enumerate,
    id(zip): _zip,
}
