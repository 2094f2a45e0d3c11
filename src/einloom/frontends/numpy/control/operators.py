"""Python's operators, for the operands that can't define them for themselves."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from einloom import ir
from einloom.frontends.numpy.arrays import Array, weak_class
from einloom.frontends.numpy.control import prelude
from einloom.frontends.numpy.control.branches import chosen, settled, unreachable
from einloom.frontends.numpy.control.kinds import Maybe
from einloom.frontends.numpy.control.lists import ListView, repeated
from einloom.frontends.numpy.control.logic import both, negated
from einloom.frontends.numpy.control.mixed_numbers import class_of, dtype_of, number_of
from einloom.frontends.numpy.control.objects import (
    CONTAINERS,
    changing,
    created,
    original,
    used,
)
from einloom.frontends.numpy.trace import current, refuse
from einloom.frontends.numpy.traced_numbers import PYTHON_TYPES, Traced, cases_of

# By the names of the syntax tree's nodes.
_BINARY = {
    **{"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv"},
    **{"Mod": "mod", "Pow": "pow", "MatMult": "matmul", "LShift": "lshift", "RShift": "rshift"},
    **{"BitAnd": "and", "BitOr": "or", "BitXor": "xor"},
}
_NAMES = _BINARY | {"USub": "neg", "UAdd": "pos", "Invert": "invert"}
_NAMES |= {"Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge", "Eq": "eq", "NotEq": "ne"}
_OPERATORS = {node: getattr(operator, f"__{name}__") for node, name in _NAMES.items()}
_IN_PLACE = {node: getattr(operator, f"__i{name}__") for node, name in _BINARY.items()}


def by_class(function: Callable[..., Any], *operands: Any) -> Any:
    """Calls it on numbers that have one class each, in a branch for each that they may have."""
    place = next((n for n, operand in enumerate(operands) if cases_of(operand)), None)
    if place is None:
        return function(*operands)
    mixed = operands[place]

    def given(number: Any) -> Any:
        return by_class(function, *[number if each is mixed else each for each in operands])

    *earlier, (_, result) = [
        (case.applies, partial(given, number_of(case.cls, case.value))) for case in mixed.cases
    ]
    for applies, then in reversed(earlier):
        result = partial(chosen, settled(applies), then, result)
    return result()


def _classes(operand: Any) -> list[type]:
    """That of its stand-in comes first."""
    cls = class_of(operand) or np.dtype(operand.dtype).type
    return [cls, *[case.cls for case in cases_of(operand)]]


def class_matters(operands: Sequence[Any]) -> bool:
    """Whether arithmetic on the stand-ins may differ from that on the numbers themselves."""
    if not any(map(cases_of, operands)):
        return False
    if not all(class_of(x) or (type(x) is Array and not weak_class(x)) for x in operands):
        return True
    readings = [*map(_classes, operands)]
    outcomes = {
        (
            np.result_type(*[c() if c in PYTHON_TYPES else c for c in each]),
            {*each} <= {*PYTHON_TYPES},
        )
        for each in product(*readings)
    }
    converted = [each[0] for each in readings if len({*map(dtype_of, each)}) > 1]
    (dtype, _), *others = outcomes
    return bool(others) or any(np.dtype(cls) != dtype for cls in converted)


def _applied(function: Callable[..., Any], *operands: Any) -> Any:
    if class_matters(operands):
        return by_class(function, *operands)
    return function(*[x.plain() if type(x) is ListView else x for x in operands])


def operate(symbol: str, *operands: Any) -> Any:
    is_mistake = symbol not in ("Eq", "NotEq") and all(x is None or class_of(x) for x in operands)
    if is_mistake and any(x is None for x in operands) and current().depth:
        raise unreachable("an operand is None")
    if symbol == "Mult" and list in map(type, operands) and any(map(is_integer, operands)):
        items, times = operands if type(operands[0]) is list else operands[::-1]
        return created(repeated(items, times) or items * operator.index(times))
    if symbol == "Add" and {*map(type, operands)} in ({ListView}, {ListView, list}):
        return update(symbol, created(operands[0].copy()), operands[1])
    if Array in map(type, operands):
        operands = tuple(x.as_array() if type(x) is ListView else x for x in operands)
    result = _applied(_OPERATORS[symbol], *operands)
    return created(result) if type(result) in CONTAINERS else result


def update(symbol: str, target: Any, value: Any) -> Any:
    """`+=` and the like."""
    if target.__class__ is list and symbol == "Add":
        items = original(target)
        return prelude.call(prelude.extended, items, [*items] if value is items else value)
    if type(target) is ListView:
        target = target.unpacked()
    if issubclass(type(target), CONTAINERS):
        changing(target)
    if type(target) is Array and type(value) is ListView:
        value = value.as_array()
    return _applied(_IN_PLACE[symbol], target, value)


def compare(left: Any, symbol: str, right: Any, *links: Any) -> Any:
    """A chain goes on with the next symbol, and a function that gives its right side."""
    if symbol in ("Is", "IsNot"):
        result = _identical(original(left), original(right))
    elif symbol in ("In", "NotIn"):
        result = _contains(used(right), left)
    elif symbol in ("Eq", "NotEq") and Maybe in map(type, (left, right)):
        result = _either_way(lambda a, b: compare(a, symbol, b), left, right)
    elif _are_traced_tuples(left, right):
        order = None if symbol in ("Eq", "NotEq") else lambda a, b: compare(a, symbol, b)
        result = prelude.call(prelude.compared, left, right, order)
        result = negated(result) if symbol == "NotEq" else result
    else:
        result = operate(symbol, used(left), used(right))
    result = negated(result) if symbol in ("IsNot", "NotIn") else result
    if not links:
        return result
    return both(result, lambda: compare(right, links[0], links[1](), *links[2:]))


def _are_traced_tuples(a: Any, b: Any) -> bool:
    """Of numbers. Python compares anything else by its identity first."""
    items = (*a, *b) if type(a) is type(b) is tuple else ()
    return all(map(class_of, items)) and any(isinstance(x, Traced) for x in items)


def _either_way(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """For operands of which one is a `Maybe`."""
    if type(a) is not Maybe:
        return _either_way(lambda y, x: function(x, y), b, a)
    sides = (partial(function, each, b) for each in (a.value, a.otherwise))
    return chosen(settled(a.is_present), *sides)


def _identical(a: Any, b: Any) -> Any:
    journal = current().journal
    if a is b:
        return True
    if Maybe in map(type, (a, b)):
        return _either_way(_identical, a, b)
    if type(a) is bool or type(b) is bool:
        return by_class(lambda x, y: x.__class__ is y.__class__ is bool and x == y, a, b)
    may_be = type(a) is type(b) is Array and b.buffer in journal.aliases.get(a.buffer, ())
    if may_be or (journal.is_frozen(a) and journal.is_frozen(b)):
        refuse("`is` between objects that a loop or a branch has chosen")
    return _are_one_argument(a, b)


def _are_one_argument(a: object, b: object) -> bool:
    """A call may bring one object under two names, which have a stand-in each."""
    trace = current()
    sources = [trace.source_of(x) for x in (a, b)]
    if None in sources:
        return False
    test = " is ".join(map(str, sources))
    answer = bool(eval(test, {**trace.constants, **trace.arguments}))
    trace.guard(f"({test}) is {answer}")
    return answer


def _contains(items: Any, wanted: Any) -> Any:
    if type(items) is Array:
        return negated(negated((items == used(wanted)).any()))
    if type(items) is range and items.step == 1 and is_integer(wanted):
        return negated(negated(compare(items.start, "LtE", wanted, "Lt", lambda: items.stop)))
    is_listed = type(items) in (tuple, list, set, frozenset)
    is_traced = is_listed and any(isinstance(x, Traced | Maybe) for x in (wanted, *items))
    if type(items) is ListView or is_traced:
        return prelude.call(prelude.contains, items, wanted)
    return used(wanted) in items


def is_integer(number: Any) -> bool:
    classes = _classes(number) if class_of(number) else [float]
    return all(dtype_of(cls).is_integer or dtype_of(cls) is ir.BOOL for cls in classes)
