"""What passes may ask of a machine. Each back end has its own kind of target."""

from typing import Any

from einloom.target.machine import Target

__all__ = ["Target"]


def __getattr__(name: str) -> Any:
    if name not in ("host", "resolve", "usable_cores"):
        raise AttributeError(name)
    from einloom.backends.cpu import target

    return getattr(target, name)
