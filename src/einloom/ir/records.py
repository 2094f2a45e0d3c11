"""Frozen dataclasses that are cheap to define.

`dataclass(frozen=True)` compiles six methods for each class, which would be half the time of
importing the compiler. A record shares five of them, and compiles `__init__` at its first use.
"""

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from functools import partial
from operator import attrgetter
from reprlib import recursive_repr
from typing import Any, NoReturn, TypeVar, dataclass_transform, overload

_T = TypeVar("_T")


@overload
def record(cls: type[_T], /) -> type[_T]: ...
@overload
def record(
    *, eq: bool = True, repr: bool = True, kw_only: bool = False
) -> Callable[[type[_T]], type[_T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(cls: Any = None, /, *, eq: bool = True, repr: bool = True, kw_only: bool = False) -> Any:
    """`dataclass(frozen=True)`. A method that the class defines itself is left as it is."""
    if cls is None:
        return partial(record, eq=eq, repr=repr, kw_only=kw_only)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or else `inspect` would be asked for a signature
    dataclass(cls, init=False, repr=False, eq=False, kw_only=kw_only)
    methods: dict[str, Any] = {"__init__": _LateInit(cls)}
    methods |= {"__setattr__": _set_attribute, "__delattr__": _refuse_change}
    methods |= {"__repr__": _text} if repr else {}
    methods |= _comparisons(cls) if eq else {}
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


class _LateInit:
    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self._cls.__init__ = init = _initialiser(self._cls)
        return init.__get__(instance, owner)


def _initialiser(cls: Any) -> Any:
    positional: list[str] = []
    keywords: list[str] = []
    lines = ["pass"]
    names: dict[str, Any] = {"MISSING": MISSING}
    for each in fields(cls):
        name = parameter = value = each.name
        if each.default_factory is not MISSING:
            names[f"_{name}"], parameter = each.default_factory, f"{name}=MISSING"
            value = f"_{name}() if {name} is MISSING else {name}"
        elif each.default is not MISSING:
            names[f"_{name}"], parameter = each.default, f"{name}=_{name}"
        (keywords if each.kw_only else positional).append(parameter)
        lines.append(f"self.__dict__[{name!r}] = {value}")
    lines += ["self.__post_init__()"] if hasattr(cls, "__post_init__") else []
    parameters = ["self", *positional, *(["*", *keywords] if keywords else [])]
    exec(f"def __init__({', '.join(parameters)}): {'; '.join(lines)}", names)
    init: Any = names["__init__"]
    init.__qualname__ = f"{cls.__qualname__}.__init__"
    return init


def _comparisons(cls: Any) -> dict[str, Any]:
    compared = _getter([each.name for each in fields(cls) if each.compare])
    hashed = _getter([x.name for x in fields(cls) if (x.compare if x.hash is None else x.hash)])

    def equals(self: object, other: object) -> Any:
        is_alike = other.__class__ is self.__class__
        return compared(self) == compared(other) if is_alike else NotImplemented

    return {"__eq__": equals, "__hash__": lambda self: hash(hashed(self))}


def _getter(names: list[str]) -> Callable[[object], tuple[object, ...]]:
    """It always gives a tuple, in which an object equals itself."""
    return attrgetter(*names, *names[: len(names) == 1]) if names else lambda _: ()


@recursive_repr()
def _text(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _set_attribute(self: Any, name: str, value: object) -> None:
    """A subclass that is no record may have further attributes."""
    if "__dataclass_fields__" in vars(type(self)) or name in self.__dataclass_fields__:
        _refuse_change(self, name)
    object.__setattr__(self, name, value)


def _refuse_change(self: object, name: str) -> NoReturn:
    raise FrozenInstanceError(f"cannot change field {name!r}")
