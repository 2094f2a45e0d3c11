"""How a jitted function reaches another process."""

import pickle
import sys
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import lru_cache
from operator import attrgetter
from typing import Any

from einloom.frontends.numpy import source
from einloom.frontends.numpy.jitted import Jitted

_is_sending = ContextVar("is_sending", default=False)


def reduced(jitted: Jitted, *options: object) -> str | tuple[Any, ...]:
    """By name if it is the one that its module holds; otherwise by its source function."""
    name = getattr(jitted, "__qualname__", "")
    # A cluster's workers don't have the script or the notebook, and Dask sends such code whole.
    cloudpickle = sys.modules.get("cloudpickle")
    definitions = source.to_send(jitted.__wrapped__) if cloudpickle else {}
    parts = (definitions, jitted.__wrapped__, *options)
    try:
        if attrgetter(name)(sys.modules[jitted.__module__]) is not jitted:
            return _rebuilt, parts
    except (AttributeError, KeyError):
        return _rebuilt, parts
    if jitted.__module__ == "__main__" and cloudpickle:
        if _is_sending.get():  # as a helper, which may even be its own
            return _rebuilt, parts
        (context := copy_context()).run(_is_sending.set, True)
        with suppress(Exception):
            return _received, (context.run(cloudpickle.dumps, parts),)
    return name


def _rebuilt(definitions: dict[bytes, source.Definition], *parts: Any) -> Jitted:
    source.received.update(definitions)
    return Jitted(*parts)


@lru_cache(maxsize=32)
def _received(parts: bytes) -> Jitted:
    """Each task brings the function again, and finds it compiled."""
    return _rebuilt(*pickle.loads(parts))
