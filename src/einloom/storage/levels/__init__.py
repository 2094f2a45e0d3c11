"""Kinds of level that lay their nodes out in a way of their own. Each is one module here."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from einloom.ir import Level

if TYPE_CHECKING:
    from einloom.storage.levels.layout import Layout


@cache
def layout_of(level: Level) -> "Layout | None":
    """None for a dense, compressed or singleton level, which every pass knows."""
    if level.traits.layout is None:
        return None
    layout: Layout = import_module(f"{__name__}.{level.traits.layout}").LAYOUT(level)
    return layout
