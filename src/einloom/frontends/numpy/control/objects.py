"""What comes before a value is used, and before an object is changed."""

from collections import deque
from types import FunctionType
from typing import Any, TypeVar

from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.control.kinds import Lost, Maybe
from einloom.frontends.numpy.control.lists import ListView, is_unknown_index, looked_up
from einloom.frontends.numpy.control.rows import rows_in
from einloom.frontends.numpy.journal import UNBOUND
from einloom.frontends.numpy.refusals import needs_python, side_effect
from einloom.frontends.numpy.trace import current, refuse
from einloom.frontends.numpy.traced_numbers import Traced
from einloom.ir.errors import Raised

T = TypeVar("T")

CONTAINERS = (list, dict, set, deque, bytearray)


class Unreadable(Exception):
    """A variable that is `Lost` has been read. The statement knows its name."""

    def __init__(self, lost: Lost) -> None:
        self.lost = lost


def assign(variable: FunctionType, value: T) -> T:
    """`:=`, for the variable that a lambda closes over."""
    (cell,) = variable.__closure__ or ()
    current().journal.set(cell, value)
    return value


def assigned(value: Any) -> Any:
    """What a variable holds."""
    if type(value) is Lost:
        raise Unreadable(value)
    if type(value) is Maybe and value.otherwise is UNBOUND:
        current().assert_that(value.is_present, Raised, "a variable has not been assigned")
        value = value.value
    return value.value if type(value) is Maybe and current().decided(value.is_present) else value


def used(value: Any) -> Any:
    """What an operation works on. Where that is None, Python runs the call."""
    value = assigned(value)
    while type(value) is Maybe:
        if type(value.otherwise) is str:
            refuse("this use of a string that a loop or a branch has chosen")
        current().assert_that(value.is_present, Raised, "a value is None")
        value = value.value
    if hasattr(type(value), "__next__") and current().journal.is_shared(value):
        refuse("taking items from an iterator in a loop or a branch")
    return ListView(value) if rows_in(value) else value


def original(value: Any) -> Any:
    """What `used` was given, for a list."""
    return value.home if type(value) is ListView else value


def created(value: T) -> T:
    current().journal.created(value)
    return value


def changing(value: T) -> T:
    """Comes before a change to an object, which a branch or a step has to be able to take back."""
    journal, cls = current().journal, type(value)
    _check_is_local(value)
    if issubclass(cls, Traced) or cls.__module__.startswith("einloom."):
        return value  # a stand-in, which sees to that itself
    if isinstance(value, list | dict):
        journal.touch(value)
    elif journal.is_shared(value):
        attributes = getattr(value, "__dict__", None)
        if type(attributes) is not dict or hasattr(cls, "__slots__") or issubclass(cls, CONTAINERS):
            refuse(f"a change to a {cls.__name__} in a loop or a branch")
        journal.touch(attributes)
    return value


def _check_is_local(container: Any) -> None:
    """Where it holds arrays, `items[k] += x` changes one of those, and puts the same one back."""
    if name := current().containers.get(id(container)):
        items = container.values() if isinstance(container, dict) else container
        if not any(type(each) is Array and not each.is_scalar for each in items):
            raise needs_python(side_effect(name))


def changing_items(owner: Any) -> Any:
    _check_is_local(owner)
    return ListView(owner) if type(owner) is list else changing(owner)


def item(owner: Any, key: Any) -> Any:
    if type(owner) in (list, tuple) and is_unknown_index(key):
        return looked_up(owner, key)
    if issubclass(type(owner), dict) and hasattr(owner, "__missing__") and key not in owner:
        changing(owner)
    found = owner[key]
    return created(found) if type(key) is slice and type(found) is list else found
