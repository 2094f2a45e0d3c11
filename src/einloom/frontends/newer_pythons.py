"""What Python 3.15 adds that a door may meet. For an older one, nothing is of these types."""

import builtins
import types
from collections.abc import MutableMapping
from typing import Any

FROZEN_DICTS: tuple[type, ...] = tuple(filter(None, [vars(builtins).get("frozendict")]))

_LAZY_IMPORT = getattr(types, "LazyImportType", None)


def read_global(namespace: MutableMapping[str, Any], name: str) -> Any:
    """As Python's own code reads it, which puts what a `lazy import` stands for in its place."""
    if type(value := namespace[name]) is _LAZY_IMPORT:
        value = namespace[name] = value.resolve()
    return value
