"""What tracing may evaluate of Python and its libraries: only what is known to be pure.

A pure call changes nothing but its arguments, and its result depends on nothing else.
"""

import builtins
import sys
from types import FunctionType, ModuleType

from einloom.frontends.newer_pythons import FROZEN_DICTS
from einloom.frontends.numpy import table

NUMERIC = frozenset({"numpy", "scipy", "ml_dtypes", "einloom"})

_STANDARD = {
    *("abc", "cmath", "collections", "copy", "enum", "functools", "itertools", "math"),
    *("numbers", "operator", "string", "typing"),
}
_BUILTINS = {
    *("abs", "all", "any", "ascii", "bin", "callable", "chr", "divmod", "format", "getattr"),
    *("hasattr", "hex", "isinstance", "issubclass", "iter", "len", "max", "min", "next", "oct"),
    *("ord", "pow", "repr", "round", "setattr", "sorted", "sum"),
}
# Their methods touch only the object, which is a constant or the trace's own copy.
_CONTAINERS = (
    *(str, bytes, int, float, complex, tuple, list, dict, set, frozenset, range, slice),
    *FROZEN_DICTS,
)

_NUMERIC_MODULES = (
    *("numpy", "ml_dtypes", "scipy.constants", "scipy.fft", "scipy.linalg", "scipy.ndimage"),
    *("scipy.signal", "scipy.sparse", "scipy.spatial.distance", "scipy.special"),
)
# Within those: random numbers, files, settings, and solvers that start from a random vector.
_STATEFUL = (
    *("rand", "load", "save", "file", "genfromtxt", "memmap", "fromregex", "DataSource"),
    *("seterr", "geterr", "bufsize", "printoptions", "workers", "backend", "show_", "numpy.info"),
    *("testing", "ctypeslib", "f2py", "interpolative", "sparse.linalg", "clarkson", "_memory"),
    *("array2string", "array_repr", "array_str", "scipy.special.errstate"),
)
# `trace` and `lower` run these, once.
_REPORTING = {"logging", "warnings"}


def module_of(value: object) -> str:
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, FunctionType):
        return value.__module__ or "__main__"  # one that `exec` made may have no module
    owner = getattr(value, "__self__", value)
    name = getattr(value, "__module__", None)
    return name if isinstance(name, str) else type(owner).__module__


def package_of(value: object) -> str:
    name = module_of(value)
    # The command line uses einloom as any user does.
    return name if name.startswith("einloom.cli") else name.partition(".")[0]


def is_library(value: object) -> bool:
    """Whether this module, class or function is opaque. User code is traced through."""
    package = package_of(value)
    return package in NUMERIC or package in sys.stdlib_module_names


def is_pure_python(value: object) -> bool:
    """Of a module, class or function of the standard library. These work on stand-ins."""
    owner = getattr(value, "__self__", None)
    if owner is builtins:
        return getattr(value, "__name__", "") in _BUILTINS
    if not (owner is None or isinstance(owner, ModuleType | type)):
        return isinstance(owner, _CONTAINERS)
    if isinstance(value, type):
        return value.__module__ in ("builtins", *_STANDARD) and value is not memoryview
    if hasattr(value, "__objclass__"):  # a method that isn't bound, such as `str.lower`
        return value.__objclass__ in (*_CONTAINERS, object)
    return package_of(owner or value).lstrip("_") in _STANDARD


def is_pure_numeric(function: object) -> bool:
    """Whether a function of NumPy's or SciPy's may be called now, on constants."""
    name = f"{module_of(function)}.{table.name_of(function)}"
    return name.startswith(_NUMERIC_MODULES) and not any(word in name for word in _STATEFUL)


def only_reports(value: object) -> bool:
    return value is print or package_of(value).lstrip("_") in _REPORTING
