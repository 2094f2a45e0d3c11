"""Stand-ins that translate their contents only as far as the traced code looks."""

from __future__ import annotations

from abc import ABC, ABCMeta
from collections.abc import Callable, Iterator
from types import FunctionType, MemberDescriptorType, MethodType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, NoReturn

import numpy as np

from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import ArrayLike
from einloom.frontends.numpy.purity import is_library
from einloom.frontends.numpy.refusals import needs_python, side_effect, too_costly
from einloom.frontends.numpy.trace import Source

if TYPE_CHECKING:
    from einloom.frontends.numpy.capture import Capture

UNSET = object()
MOST_ITEMS = 500  # of a container that is checked item by item

_BINARY = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "divmod", "pow", "matmul"),
    *("and", "or", "xor", "lshift", "rshift"),
)
# An object that lacks one of these leaves the operation to the other operand.
_OPTIONAL = (*(side + op for op in _BINARY for side in ("", "r", "i")), "lt", "le", "gt", "ge")
_REQUIRED = (
    *("getitem", "setitem", "delitem", "len", "iter", "reversed", "contains"),
    *("neg", "pos", "abs", "invert", "int", "float", "complex", "index", "round"),
    *("enter", "exit", "repr", "str", "format"),
)
_HOOKS = ("__new__", "__del__", "__getattribute__", "__getattr__")


class Origin(NamedTuple):
    capture: Capture
    value: Any
    source: Source
    name: str  # as the user would write it


class StandIn:
    """For an object that isn't an array or a number. Its own state is out of the user's sight."""

    __slots__ = ("__dict__", "__state__")

    def __init__(self, state: object) -> None:
        object.__setattr__(self, "__state__", state)


def _state(stand_in: StandIn) -> Any:
    return object.__getattribute__(stand_in, "__state__")


def represented(value: object) -> Any:
    """The class or other object that a Proxy or an Opaque stands for."""
    return _state(value).value if type(value) in (Proxy, Opaque) else value  # type: ignore[arg-type]


class _Withheld(NamedTuple):
    value: object
    reason: str


class Opaque(StandIn):
    """What only Python can use. Traced code may pass it on, and ask for its class."""

    def __init__(self, value: object, reason: str) -> None:
        super().__init__(_Withheld(value, reason))

    def __getattribute__(self, attribute: str) -> Any:
        return type(_state(self).value) if attribute == "__class__" else refuse(self)

    def __instancecheck__(self, instance: object) -> bool:
        return issubclass(instance.__class__, _state(self).value)


def refuse(opaque: Opaque, /, *_: object, **__: object) -> NoReturn:
    raise needs_python(_state(opaque).reason)


class Instance(StandIn):
    """An object of the user's. Its methods are translated, and get the stand-in for `self`.

    That includes special methods: here `self.__call__` is the object's own, and no recursion.
    """

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__call__(*args, **kwargs)

    def __eq__(self, other: object) -> Any:
        if isinstance(self.__class__.__eq__, FunctionType):
            return self.__eq__(other)
        if self.__class__.__eq__ is not object.__eq__:
            raise needs_python(f"comparing a {self.__class__.__name__} can't be compiled")
        return self is other or NotImplemented

    def __hash__(self) -> int:
        is_own = isinstance(self.__class__.__hash__, FunctionType)
        return self.__hash__() if is_own else object.__hash__(self)

    def __bool__(self) -> bool:
        if hasattr(self.__class__, "__bool__"):
            return bool(self.__bool__())
        return not hasattr(self.__class__, "__len__") or bool(len(self))  # type: ignore[arg-type]


class Proxy(Instance):
    """An object, class or module that outlives the call. Each call reads its attributes again."""

    def __getattribute__(self, attribute: str) -> Any:
        capture, value, source, name = _state(self)
        if attribute == "__class__":
            return type(value)
        getter = getattr(type(value), attribute, None)
        if isinstance(getter, property) and isinstance(getter.fget, FunctionType):
            return capture.fixed(getter.fget)(self)
        if _runs_code(value, attribute):
            raise needs_python(f"reading {name}.{attribute} runs code that isn't traced")
        found = getattr(value, attribute, UNSET)
        if found is UNSET:
            capture.trace.guard(f"not hasattr({source}, {attribute!r})")
            raise AttributeError(f"{name} has no attribute {attribute!r}")
        shown = name if attribute == "__call__" else f"{name}.{attribute}"
        return capture.translate(found, f"{source}.{attribute}", shown)

    def __setattr__(self, attribute: str, value: object) -> None:
        has_setter = isinstance(self.__class__.__setattr__, FunctionType) or isinstance(
            getattr(self.__class__, attribute, None), property
        )
        if has_setter or getattr(self, attribute, UNSET) is not value:
            raise needs_python(side_effect(f"{_state(self).name}.{attribute}"))

    def __delattr__(self, attribute: str) -> None:
        raise needs_python(side_effect(f"{_state(self).name}.{attribute}"))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        capture, value, _, _ = _state(self)
        if not isinstance(value, type):
            return self.__call__(*args, **kwargs)
        return instantiate(capture, value, *args, **kwargs)

    def __instancecheck__(self, instance: object) -> bool:
        return issubclass(instance.__class__, _state(self).value)


def _runs_code(value: object, attribute: str) -> bool:
    """Whether a hook or a descriptor of the user's would find it, with effects of its own."""
    cls = type(value)
    if isinstance(cls.__getattribute__, FunctionType):
        return True
    member = next((vars(each)[attribute] for each in cls.__mro__ if attribute in vars(each)), UNSET)
    if member is not UNSET:
        return isinstance(getattr(type(member), "__get__", None), FunctionType) and (
            not is_library(type(member))
        )
    return hasattr(cls, "__getattr__") and attribute not in getattr(value, "__dict__", ())


class Made(Instance):
    """An object that the traced code has created. It keeps its attributes as they are given."""

    def __getattribute__(self, attribute: str) -> Any:
        capture, cls = _state(self)
        own = object.__getattribute__(self, "__dict__")
        if attribute in ("__class__", "__dict__"):
            return cls if attribute == "__class__" else own
        if attribute in own:
            return own[attribute]
        return member(capture, cls.__mro__, attribute, self)

    def __setattr__(self, attribute: str, value: object) -> None:
        capture, cls = _state(self)
        setter = getattr(cls, attribute, None)
        if isinstance(cls.__setattr__, FunctionType):
            self.__setattr__(attribute, value)
        elif isinstance(setter, property):
            capture.fixed(setter.fset)(self, value)
        elif hasattr(setter, "__set__") and not isinstance(setter, MemberDescriptorType):
            raise needs_python(f"setting {cls.__name__}.{attribute} runs code that isn't traced")
        else:
            capture.trace.journal.touch(self.__dict__)
            object.__setattr__(self, attribute, value)

    def __delattr__(self, attribute: str) -> None:
        raise needs_python(f"deleting .{attribute} can't be compiled")


def instantiate(capture: Capture, cls: type, /, *args: Any, **kwargs: Any) -> Made:
    bases = [base for base in cls.__mro__ if base not in (object, ABC, Generic)]
    is_plain = type(cls) in (type, ABCMeta) and not getattr(cls, "__abstractmethods__", ())
    if not is_plain or any(is_library(base) or vars(base).keys() & _HOOKS for base in bases):
        raise needs_python(f"making a {cls.__name__} can't be compiled")
    made = Made((capture, cls))
    capture.trace.journal.created(made.__dict__)
    member(capture, cls.__mro__, "__init__", made)(*args, **kwargs)
    return made


def member(capture: Capture, classes: tuple[type, ...], attribute: str, instance: object) -> Any:
    """The attribute of the first of these classes that has it, bound to a stand-in."""
    owner = next((cls for cls in classes if attribute in vars(cls)), None)
    if owner is None or isinstance(found := vars(owner)[attribute], MemberDescriptorType):
        for cls in classes:
            capture.trace.guard(f"{attribute!r} not in {capture.trace.constant(vars(cls))}")
        raise AttributeError(f"{instance.__class__.__name__} has no attribute {attribute!r}")
    source = f"{capture.trace.constant(vars(owner))}[{attribute!r}]"
    name = f"{owner.__name__}.{attribute}"
    if owner is object and attribute == "__init__":
        return lambda: None
    if isinstance(found, property):
        return capture.translate(found.fget, f"{source}.fget", name)(instance)
    if isinstance(found, staticmethod | classmethod):
        function = capture.translate(found.__func__, f"{source}.__func__", name)
        cls = instance if isinstance(instance, type) else capture.fixed(instance.__class__)
        return function if isinstance(found, staticmethod) else MethodType(function, cls)
    if capture.is_method(found):
        return MethodType(capture.translate(found, source, name), instance)
    if hasattr(found, "__get__"):
        raise needs_python(f"{name} can't be compiled")
    return capture.translate(found, source, name)


class Super(StandIn):
    """What traced code gets from `super()`."""

    def __init__(self, capture: Capture, cls: object, instance: object) -> None:
        whole = represented(instance)
        order = (whole if isinstance(whole, type) else instance.__class__).__mro__
        super().__init__((capture, order[order.index(represented(cls)) + 1 :], instance))

    def __getattribute__(self, attribute: str) -> Any:
        capture, classes, instance = _state(self)
        return Super if attribute == "__class__" else member(capture, classes, attribute, instance)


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
        if len(self._items) > MOST_ITEMS and not self._capture.trace.is_strict:
            raise needs_python(too_costly(self._name))
        return (self[place] for place in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(list, name):
            raise AttributeError(f"'list' object has no attribute {name!r}")
        raise needs_python(f"{self._name} is a list, and .{name} can't be compiled; pass an array")


def _add_special_methods() -> None:
    def forward(name: str, optional: bool) -> Callable[..., Any]:
        def method(self: Instance, *args: Any) -> Any:
            if hasattr(self.__class__, name):
                return getattr(self, name)(*args)
            if optional:
                return NotImplemented
            raise needs_python(f"a {self.__class__.__name__} has no {name}")

        return method

    def as_list(name: str) -> Callable[..., Any]:
        def method(self: Numbers, *args: Any) -> Any:
            if args and isinstance(args[0], np.ndarray) and "item" not in name:
                return NotImplemented
            raise needs_python(f"{self._name} is a list, and its {name} can't be compiled")

        return method

    for short in (*_OPTIONAL, *_REQUIRED):
        setattr(Instance, name := f"__{short}__", forward(name, short in _OPTIONAL))
    conversions = ("array", "array_ufunc", "array_function", "bool", "hash")
    for short in (*_OPTIONAL, *_REQUIRED, *conversions, "call", "setattr", "delattr", "eq", "ne"):
        setattr(Opaque, f"__{short}__", refuse)
    for short in (*_OPTIONAL, "eq", "ne", "setitem", "delitem", "repr"):
        if hasattr(list, name := f"__{short}__"):
            setattr(Numbers, name, as_list(name))


_add_special_methods()
