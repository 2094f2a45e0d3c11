"""Frees a forked child from Python's own locks, where a thread that it lacks was holding them.

Much of einloom is imported on first use, so one thread may fork while another is importing.
"""

import sys


def forget_other_threads() -> None:
    _abandon_imports()
    if sys.version_info < (3, 12):
        _unlock_cached_properties()


def _abandon_imports() -> None:
    """As if each had been interrupted: the child starts it again when it needs the module."""
    from _thread import get_ident

    locks = getattr(sys.modules["_frozen_importlib"], "_module_locks", {})
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) != get_ident():
            locks.pop(name, None)
            if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
                del sys.modules[name]


def _unlock_cached_properties() -> None:
    """Before Python 3.12, each has one lock for all the instances of its class."""
    from functools import cached_property
    from threading import RLock

    ours = [module for name, module in list(sys.modules.items()) if name.startswith("einloom.")]
    kinds = {each for module in ours for each in vars(module).values() if isinstance(each, type)}
    for kind in kinds:
        for attribute in vars(kind).values():
            if isinstance(attribute, cached_property):
                vars(attribute)["lock"] = RLock()
