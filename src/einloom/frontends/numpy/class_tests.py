"""What traced code learns when it asks about a value's class.

Another library's array is traced as NumPy's, so only Python can say what class it has, or what
class a result of it has.
"""

from abc import ABCMeta
from collections.abc import Callable
from dis import opmap
from functools import cache
from types import CodeType
from typing import Any

from einloom.frontends.numpy import purity
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.operands import ArrayLike
from einloom.frontends.numpy.proxies import represented
from einloom.frontends.numpy.refusals import needs_python
from einloom.frontends.numpy.trace import current
from einloom.storage.foreign import LENDER

_OF_EVERY_ARRAY = ("shape", "ndim", "dtype")


def has_foreign_arrays() -> bool:
    return bool(current().lenders or LENDER.get())


def asks_directly(code: CodeType) -> bool:
    """Whether it may ask by other means than the functions that are replaced here."""
    return "__class__" in code.co_names or opmap["MATCH_CLASS"] in code.co_code[::2]


def foreign_class() -> Exception:
    return needs_python("only Python knows the class of another library's array")


def class_of(value: object) -> type:
    is_array = type(value) is Array or isinstance(value, ArrayLike)
    if is_array and value.__class__ is not list and has_foreign_arrays():
        raise foreign_class()
    return value.__class__


def _isinstance(value: object, classes: Any) -> bool:
    """By the class that a stand-in claims. An abstract class would also look at its real one."""
    if type(classes) is tuple:
        return any(_isinstance(value, each) for each in classes)
    is_abstract = isinstance(classes, ABCMeta)
    answer = issubclass(value.__class__, classes) if is_abstract else isinstance(value, classes)
    if answer or not purity.is_library(represented(classes)):
        class_of(value)
    return answer


def _hasattr(value: object, name: str) -> bool:
    if name not in _OF_EVERY_ARRAY:
        class_of(value)
    return hasattr(value, name)


def _getattr(value: object, name: str, *default: object) -> object:
    if default and name not in _OF_EVERY_ARRAY:
        class_of(value)
    return getattr(value, name, *default)


def _callable(value: object) -> bool:
    return any("__call__" in vars(cls) for cls in value.__class__.__mro__)


@cache
def of_library(test: Callable[[object], bool]) -> Callable[[object], bool]:
    """For one such as `issparse`, which is false of every other library's array."""
    return lambda x: test(x) and bool(class_of(x))


BUILT_IN_TESTS: dict[str, Callable[..., object]] = {
    "isinstance": _isinstance,
    "hasattr": _hasattr,
    "getattr": _getattr,
    "callable": _callable,
}
