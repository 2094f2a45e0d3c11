"""What rewritten expressions call: for calls, changes to objects, `and`, `or` and `not`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
)
from typing import Any, NoReturn, TypeVar

import numpy as np

from einloom import ir
from einloom.frontends.numpy import builtins
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control import loops
from einloom.frontends.numpy.control.branches import Condition, chosen, truth
from einloom.frontends.numpy.control.growing import GrowingList
from einloom.frontends.numpy.control.kinds import Dense, Number, Unjoinable, kind_of
from einloom.frontends.numpy.control.rewriting import RUNTIME, is_rewritten
from einloom.frontends.numpy.control.sequences import NUMBERING, Numbered
from einloom.frontends.numpy.journal import clock
from einloom.frontends.numpy.refusals import needs_python, side_effect
from einloom.frontends.numpy.trace import current, refusal
from einloom.frontends.numpy.traced_numbers import Traced, python_number

T = TypeVar("T")
Later = Callable[[], Any]

_CONTAINERS = (list, dict, set, deque, bytearray)
_READING = {"get", "items", "keys", "values", "index", "count", "copy"}  # of their methods
_CHANGING_MODULES = {"_heapq", "_bisect", "_operator"}


def refuse(what: str) -> NoReturn:
    raise refusal(f"{what} can't be compiled")


def created(item: T) -> T:
    current().journal.created(item)
    return item


def changing(item: T) -> T:
    """Comes before a change to an object, which a branch or a step has to be able to take back."""
    journal, cls = current().journal, type(item)
    if (name := current().containers.get(id(item))) and not _holds_arrays(item):
        raise needs_python(side_effect(name))
    if issubclass(cls, list | dict):
        journal.touch(item)  # type: ignore[arg-type]
    elif not issubclass(cls, Traced) and journal.is_shared(item):
        attributes = getattr(item, "__dict__", None)
        if cls.__module__.startswith("einloom."):
            return item  # a stand-in, which refuses for itself
        if (
            type(attributes) is not dict
            or hasattr(cls, "__slots__")
            or issubclass(cls, _CONTAINERS)
        ):
            refuse(f"a change to a {cls.__name__} in a loop or a branch")
        journal.touch(attributes)
    return item


def _holds_arrays(container: Any) -> bool:
    """`items[k] += x` then changes an array, and puts the same one back."""
    items = container.values() if isinstance(container, dict) else container
    return any(type(item) is Array and not item.is_scalar for item in items)


def increment(value: T) -> T:
    """The right side of `+=` and the like, which would change a list where it lies."""
    if (
        issubclass(type(value), (*_CONTAINERS, tuple, range, Iterator))
        and current().journal.is_watchful
    ):
        refuse("this change to a list, in or after a loop or a branch,")
    return value


def advancing(item: T) -> T:
    """Comes before anything that may take items from an iterator."""
    if hasattr(type(item), "__next__") and current().journal.is_shared(item):
        refuse("taking items from an iterator in a loop or a branch")
    return item


def unrolled(items: Iterable[Any]) -> Iterator[Any]:
    return loops.unrolled(advancing(items))


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    trace, kind = current(), type(function)
    for arg in args:
        advancing(arg)
    replaced = builtins.replacement(function)
    if replaced and (result := replaced(*args, **kwargs)) is not NotImplemented:
        return result
    if kind in (BuiltinFunctionType, MethodWrapperType):
        if issubclass(type(advancing(function.__self__)), _CONTAINERS):
            if function.__name__ not in _READING:
                changing(function.__self__)
        elif getattr(function, "__module__", "") in _CHANGING_MODULES or function in (
            setattr,
            delattr,
        ):
            for arg in args[:1]:
                if function in (setattr, delattr) or issubclass(type(arg), _CONTAINERS):
                    changing(arg)
    elif kind is MethodDescriptorType and args and issubclass(type(args[0]), _CONTAINERS):
        changing(args[0])
    callee = trace.callee(function)
    if trace.journal.checkpoints and _is_opaque(callee):
        refuse(f"{callee.__name__}, which has no source, in a loop or a branch")
    result = callee(*args, **kwargs)
    is_new = isinstance(function, type) or function is sorted or function is iter
    is_new |= kind is BuiltinFunctionType and function.__name__ == "copy"
    is_new |= type(result).__name__ == "generator" and kind in (FunctionType, MethodType)
    return created(result) if is_new and not any(result is arg for arg in args) else result


def _is_opaque(callee: Any) -> bool:
    """Whether it is the user's, and may change objects unseen."""
    function = callee.__func__ if type(callee) is MethodType else callee
    is_users = type(function) is FunctionType and RUNTIME in function.__globals__
    return is_users and not is_rewritten(function.__code__)


def sequence(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    numbering = NUMBERING.get(id(function))
    if numbering and (items := numbering(*args, **kwargs)):
        return items
    return call(function, *[[*x] if type(x) is Numbered else x for x in args], **kwargs)


def appended(items: Any, item: Any) -> Any:
    """A longer list, for one that has no other name."""
    if type(items) is not GrowingList:
        longer = created([*items, item])
        current().journal.private[id(longer)] = longer
        return longer
    try:
        kind = kind_of([items.sample(), item], clock())
    except Unjoinable as error:
        refuse(f"a list in which {error} from item to item")
    if not isinstance(kind, Number | Dense) or kind.fields()[0].dtype is not items.rows.value.dtype:
        refuse("a list whose items differ in type")
    return items.longer(
        item, (kind.cls, kind.other) if isinstance(kind, Number) else (np.ndarray, None)
    )


def _as_bool(condition: Condition) -> Any:
    return python_number(condition, bool) if isinstance(condition, ir.Expr) else condition


def boolean(x: Any) -> Any:
    return _as_bool(truth(x))


def identical(a: object, b: object) -> bool:
    """`a is b`. A call may bring one object under two names, which have a stand-in each."""
    trace = current()
    sources = [trace.source_of(x) for x in (a, b)]
    if a is b or None in sources:
        return a is b
    test = " is ".join(map(str, sources))
    answer = bool(eval(test, {**trace.constants, **trace.arguments}))
    trace.guard(f"({test}) is {answer}")
    return answer


def negated(x: Any) -> Any:
    condition = truth(x)
    return _as_bool(ir.prim("not", condition) if isinstance(condition, ir.Expr) else not condition)


def both(first: Any, second: Later) -> Any:
    return chosen(truth(first), second, lambda: first)


def either(first: Any, second: Later) -> Any:
    return chosen(truth(first), lambda: first, second)


def conditional(test: Any, then: Later, otherwise: Later) -> Any:
    return chosen(truth(test), then, otherwise)


def chained(left: Any, *links: tuple[Callable[[Any, Any], Any], Later]) -> Any:
    """`a < b < c`, with each comparison and its right side."""
    (compare, right), *rest = links
    result = compare(left, value := right())
    return both(result, lambda: chained(value, *rest)) if rest else result
