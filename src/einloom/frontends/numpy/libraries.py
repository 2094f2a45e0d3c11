"""What traced code sees of NumPy, SciPy and the standard library."""

from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from einloom.frontends.numpy import class_tests, table
from einloom.frontends.numpy.arrays import Array
from einloom.frontends.numpy.constants import known_values
from einloom.frontends.numpy.dtypes import TracedDType, traced_dtype
from einloom.frontends.numpy.operands import ArrayLike, as_array, constant_array
from einloom.frontends.numpy.proxies import Opaque, StandIn
from einloom.frontends.numpy.purity import NUMERIC, is_pure_numeric, is_pure_python, package_of
from einloom.frontends.numpy.refusals import needs_python
from einloom.frontends.numpy.traced_numbers import TracedNumber, pinned
from einloom.storage import is_sparse

_VALUES = (bool, int, float, complex, str, bytes, tuple, type(None))
_TYPE_TESTS = (".issparse", ".isspmatrix")  # these work on stand-ins


def from_library(value: Any) -> Any:
    """The stand-in for something of a library's, which is usually the thing itself."""
    if isinstance(value, np.dtype):
        return traced_dtype(value)
    if type(value) in table.SUBSCRIPTED:
        return Subscripted(value)
    if type(value) in _VALUES or isinstance(value, np.generic):
        return value
    name = value.__name__ if isinstance(value, ModuleType) else table.name_of(value)
    name = name.removeprefix("builtins.")
    if any(test in name for test in _TYPE_TESTS):
        return class_tests.of_library(value)
    if package_of(value) not in NUMERIC:
        is_code = callable(value) or isinstance(value, ModuleType)
        return value if is_code and is_pure_python(value) else _opaque(value, name)
    if isinstance(value, ModuleType):
        return LibraryModule(value)
    if not callable(value):
        return _opaque(value, name)
    if isinstance(value, type) and not table.has_row(value) and _is_kept(value):
        return value
    return _function(value)


def _is_kept(cls: type) -> bool:
    """Whether traced code gets this class itself, which it then only tests or raises."""
    kinds = (np.generic, np.ndarray, np.dtype, np.finfo, np.iinfo, np.errstate, BaseException)
    return issubclass(cls, kinds) or package_of(cls) == "einloom"


def _opaque(value: object, name: str) -> Opaque:
    return Opaque(value, f"{name} can't be compiled")


class LibraryModule:
    def __init__(self, module: ModuleType) -> None:
        self.__module = module

    def __getattr__(self, name: str) -> Any:
        return from_library(getattr(self.__module, name))


class LibraryFunction:
    """Builds ops when it is called. A scalar type such as `np.float32` still serves as a dtype."""

    def __init__(self, function: Any) -> None:
        self.__wrapped__ = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__
        args, kwargs = original(args), original(kwargs)
        if table.has_row(function) and (_has_array((args, kwargs)) or _builds(function, args)):
            return table.call(function, *args, **kwargs)
        return folded(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "dtype" and self.__wrapped__ is not np.dtype:
            return np.dtype(self.__wrapped__)
        return from_library(getattr(self.__wrapped__, name))

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == original(other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, self.__wrapped__)

    def __subclasscheck__(self, cls: type) -> bool:
        return issubclass(original(cls), self.__wrapped__)


_function = cache(LibraryFunction)


def folded(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The library's own result, for operands that are constants."""
    if not is_pure_numeric(function):
        raise needs_python(f"{table.name_of(function)} can't be compiled")
    args, kwargs = _mapped(partial(_known, function), (args, kwargs))
    return _constants(function(*args, **kwargs), table.name_of(function))


class Subscripted:
    """An object such as `np.mgrid`, which is used by indexing it."""

    def __init__(self, maker: object) -> None:
        self._maker = maker

    def __getitem__(self, key: object) -> Any:
        return table.call(self._maker, *(key if type(key) is tuple else (key,)))


_WRAPPERS = (LibraryFunction, TracedDType)


def _mapped(change: Any, value: Any) -> Any:
    """`change` applied to each leaf of nested tuples, lists and dicts."""
    if type(value) in (tuple, list):
        return type(value)(_mapped(change, item) for item in value)
    if type(value) is dict:
        return {key: _mapped(change, item) for key, item in value.items()}
    return change(value)


def original(value: Any) -> Any:
    return _mapped(lambda x: x.__wrapped__ if type(x) in _WRAPPERS else x, value)


def _known(function: object, value: Any) -> Any:
    """An operand of a function that has no row, and so must be a constant."""
    if isinstance(value, StandIn):
        raise needs_python(f"{table.name_of(function)} of an object can't be compiled")
    if not isinstance(value, Array | ArrayLike | np.ndarray):
        return pinned(value)
    array = as_array(value)
    if (known := known_values(array.value)) is None:
        raise table.unsupported(table.name_of(function))
    # Read-only, as a change in place would not reach the traced array.
    return known[()] if array.is_scalar else np.broadcast_to(known, known.shape)


def _has_array(value: Any) -> bool:
    leaves: list[Any] = []
    _mapped(leaves.append, value)
    return any(isinstance(x, Array | ArrayLike | np.ndarray) for x in leaves)


def _builds(function: object, args: tuple[Any, ...]) -> bool:
    """Without arrays, a row still makes one or keeps a number symbolic. NumPy folds the rest."""
    return function in table.CREATORS or any(type(x) is TracedNumber for x in args)


def _constants(result: Any, maker: str) -> Any:
    def stand_in(x: Any) -> Any:
        if isinstance(x, np.dtype):
            return traced_dtype(x)
        if type(x) in (*_VALUES, slice) or isinstance(x, np.generic | np.finfo | np.iinfo | type):
            return x
        if type(x) is not np.ndarray and not is_sparse(x):
            raise needs_python(f"{maker} gives a {type(x).__name__}, which can't be compiled")
        return constant_array(x.copy()) if x.ndim else as_array(x)

    return _mapped(stand_in, result)
