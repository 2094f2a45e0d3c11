"""The built-in sets of patterns. Each module writes its own as a user would, and lists them."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib import import_module

from einloom.schedule.patterns import Pattern

# Each is a module, whose PATTERNS gives for each name the function that makes that pattern.
SETS = ("cblas", "avx2", "vnni", "dotprod", "amx")


def patterns(group: str) -> list[Pattern]:
    return [_made(group, name) for name in _makers(group)]


def built_in(name: str) -> Pattern | None:
    groups = ("instructions", "mma", "bfloat16", *SETS)  # those three are only for `tensorize`
    return next((_made(group, name) for group in groups if name in _makers(group)), None)


def _makers(group: str) -> Mapping[str, Callable[[str], Pattern]]:
    makers: Mapping[str, Callable[[str], Pattern]] = import_module(f"{__name__}.{group}").PATTERNS
    return makers


@cache
def _made(group: str, name: str) -> Pattern:
    return _makers(group)[name](name)
