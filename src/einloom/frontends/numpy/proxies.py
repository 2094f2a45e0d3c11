"""Stand-ins that translate their contents only as far as the traced code looks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import ArrayLike
from einloom.frontends.numpy.trace import Source, refusal

if TYPE_CHECKING:
    from einloom.frontends.numpy.capture import Capture

UNSET = object()


class Origin(NamedTuple):
    capture: Capture
    value: Any
    source: Source
    name: str  # as the user would write it


class Proxy:
    """An object, class or module of the user's. Its attributes are translated as they are read.

    That includes special methods: here `self.__call__` is the object's own, and no recursion.
    """

    def __init__(self, origin: Origin) -> None:
        object.__setattr__(self, "origin", origin)

    def __getattribute__(self, attribute: str) -> Any:
        capture, value, source, name = _origin(self)
        if attribute == "__class__":
            return type(value)
        getter = getattr(type(value), attribute, None)
        if isinstance(getter, property) and isinstance(getter.fget, FunctionType):
            return capture.fixed(getter.fget)(self)
        found = getattr(value, attribute, UNSET)
        if found is UNSET:
            capture.trace.guard(f"not hasattr({source}, {attribute!r})")
            raise AttributeError(f"{name} has no attribute {attribute!r}")
        if getattr(found, "__self__", None) is value and not isinstance(found, MethodType):
            raise refusal(f"{name}.{attribute} can't be compiled; use it outside the function")
        return capture.translate(found, f"{source}.{attribute}", f"{name}.{attribute}")

    def __setattr__(self, attribute: str, value: object) -> None:
        if getattr(self, attribute, UNSET) is not value:
            raise refusal(side_effect(f"{_origin(self).name}.{attribute}"))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        capture, value, _, _ = _origin(self)
        if not isinstance(value, type):
            return self.__call__(*args, **kwargs)
        capture.guard_methods(value.__mro__)
        return value(*args, **kwargs)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, _origin(self).value)

    def __eq__(self, other: object) -> Any:
        if isinstance(type(_origin(self).value).__eq__, FunctionType):
            return self.__eq__(other)
        return self is other

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        cls = type(_origin(self).value)
        if hasattr(cls, "__bool__"):
            return bool(self.__bool__())
        return not hasattr(cls, "__len__") or bool(self.__len__())


def _origin(proxy: Proxy) -> Origin:
    origin: Origin = object.__getattribute__(proxy, "origin")
    return origin


def _add_forwarding() -> None:
    def forward(name: str) -> Callable[..., Any]:
        def method(self: Proxy, *args: Any) -> Any:
            if hasattr(type(_origin(self).value), name):
                return getattr(self, name)(*args)
            raise refusal(f"{_origin(self).name}, a {self.__class__.__name__}, has no {name}")

        return method

    arithmetic = ("add", "sub", "mul", "truediv", "matmul", "pow")
    for name in (
        "getitem",
        "len",
        "iter",
        "contains",
        "neg",
        *arithmetic,
        *[f"r{op}" for op in arithmetic],
    ):
        setattr(Proxy, f"__{name}__", forward(f"__{name}__"))


_add_forwarding()


class Numbers(ArrayLike):
    """A long list of numbers: one hidden argument if used as an array, else item by item."""

    def __init__(self, origin: Origin, argument: bool) -> None:
        self._capture, self._items, self._source, self._name = origin
        self._argument = argument

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return list

    def as_array(self) -> Array:
        source = f"{self._capture.trace.constant(np.array)}({self._source})"
        held: Array = self._capture.translate(np.array(self._items), source, self._name)
        return Array.of(held.value)

    def __len__(self) -> int:
        self._capture.trace.guard(f"len({self._source}) == {len(self._items)}")
        return len(self._items)

    def __getitem__(self, key: Any) -> Any:
        place = range(len(self))[key]
        if isinstance(place, range):
            return [self[each] for each in place]
        source, name = f"{self._source}[{place}]", f"{self._name}[{place}]"
        return self._capture.translate(self._items[place], source, name, self._argument)

    def __iter__(self) -> Iterator[Any]:
        return (self[place] for place in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        raise refusal(f"{self._name} is a list, and .{name} can't be compiled; pass an array")


def side_effect(name: str) -> str:
    return (
        f"the function changes {name}, which compiled code would not do again\n"
        "  return the new value, and assign it outside the function"
    )
