"""What the methods of programs and schedules need from later stages, which they can't import.

The package fills this in as it starts.
"""

from importlib import import_module
from typing import Any

PLACES: dict[str, str] = {}  # each hook's module, which is imported when it is first called


def call(name: str, subject: object) -> Any:
    return getattr(import_module(f"einloom.{PLACES[name]}"), name)(subject)
