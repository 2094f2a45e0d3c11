"""Python's built-in functions of many items, and what stands in for each built-in function."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control import prelude
from einloom.frontends.numpy.control.branches import chosen, truth
from einloom.frontends.numpy.control.lists import ListView
from einloom.frontends.numpy.control.logic import boolean, negated
from einloom.frontends.numpy.control.objects import created
from einloom.frontends.numpy.control.operators import compare
from einloom.frontends.numpy.control.sequences import Comprehension
from einloom.frontends.numpy.scalar_functions import SCALAR_FUNCTIONS, Builtin
from einloom.frontends.numpy.traced_numbers import (
    Traced,
    cases_of,
    scalar,
    weak_integer,
)


def replacement(function: object) -> Builtin | None:
    """It gives NotImplemented for a call that Python can make itself."""
    return _BY_ID.get(id(function))


def _may_vary(items: Any) -> bool:
    """Whether Python's own loop through them would have to be unrolled, or couldn't decide."""
    if type(items) in (list, tuple):
        return any(isinstance(x, Traced) or _may_vary(x) for x in items)
    return type(items) in (Comprehension, ListView) or _is_dense(items)


def _is_dense(items: Any) -> bool:
    return type(items) is Array and items.ndim > 0 and not items.is_sparse


def _is_vector(items: Any) -> bool:
    return _is_dense(items) and items.ndim == 1


def _extreme(largest: bool, *args: Any, key: Any = None, **options: Any) -> Any:
    """`max` or `min`: the first that no later one beats."""
    items: Any = args[0] if len(args) == 1 else args
    if options.keys() - {"default"} or not (key or _may_vary(items)):
        return NotImplemented
    if _is_vector(items) and not (key or options):
        top = np.fmax.reduce(items) if largest else np.fmin.reduce(items)
        is_zero = items.dtype.kind == "f" and truth(top == 0)  # of 0.0 and -0.0, the first stays
        best = chosen(is_zero, lambda: items[(items == 0).argmax()], lambda: top)
        return chosen(truth(items[0] == items[0]), lambda: best, lambda: items[0])
    if type(items) in (list, tuple) and key is None:
        return reduce(partial(_better, largest), items)
    return prelude.call(prelude.extreme, items, largest, key, (*options.values(),))


def _better(largest: bool, best: Any, item: Any) -> Any:
    beats = truth(compare(item, "Gt" if largest else "Lt", best))
    ends = [end for end in map(weak_integer, (best, item)) if end is not None]
    if isinstance(beats, ir.Expr) and len(ends) == 2:
        return scalar(ir.maximum(*ends) if largest else ir.minimum(*ends))
    return chosen(beats, lambda: item, lambda: best)


def _length(x: Any) -> Any:
    """`len`, which leaves a symbolic size symbolic."""
    if type(x) is ListView:
        return x.length
    shape = getattr(x, "shape", ()) if isinstance(x, Traced) else ()
    return shape[0] if shape else NotImplemented


def _sum(items: Any, start: Any = 0) -> Any:
    if _is_dense(items) and not cases_of(start) and truth(items.shape[0]) is True:
        return start + items.sum(0, (start + items[0]).dtype)
    return prelude.call(prelude.total, items, start) if _may_vary(items) else NotImplemented


def _product(items: Any, *, start: Any = 1) -> Any:
    return prelude.call(prelude.product, items, start) if _may_vary(items) else NotImplemented


def _any(items: Any) -> Any:
    if _is_vector(items):
        return boolean(items.any())
    return prelude.call(prelude.has, items, True) if _may_vary(items) else NotImplemented


def _all(items: Any) -> Any:
    if _is_vector(items):
        return boolean(items.all())
    return negated(prelude.call(prelude.has, items, False)) if _may_vary(items) else NotImplemented


def _list(items: Any = ()) -> Any:
    if type(items) is ListView:
        return created(items.copy())
    is_loop = type(items) is Comprehension or _is_vector(items)
    return prelude.call(prelude.extended, created([]), items) if is_loop else NotImplemented


def _distance(p: Any, q: Any) -> Any:
    return prelude.call(prelude.distance, p, q) if _may_vary((p, q)) else NotImplemented


_OF_ITEMS: dict[Builtin, Builtin] = {
    all: _all,
    any: _any,
    len: _length,
    list: _list,
    max: partial(_extreme, True),
    min: partial(_extreme, False),
    sum: _sum,
    math.dist: _distance,
    math.prod: _product,
}


def _or_itself(python: Builtin, /, *args: Any, **kwargs: Any) -> Any:
    result = _OF_ITEMS[python](*args, **kwargs)
    return python(*args, **kwargs) if result is NotImplemented else result


# For code that can't be rewritten. Classes keep their names, as they also serve as types.
REPLACED: dict[str, Builtin] = {f.__name__: partial(_or_itself, f) for f in (len, max, min)}

# By identity, as not all that is called can be hashed.
_BY_ID = SCALAR_FUNCTIONS | {id(python): function for python, function in _OF_ITEMS.items()}
_BY_ID |= {id(function): function for function in REPLACED.values()}
