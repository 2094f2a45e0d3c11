"""The globals and built-in names that the copy of a function sees."""

from __future__ import annotations

import builtins
import sys
from typing import TYPE_CHECKING, Any

from einloom.frontends.newer_pythons import read_global
from einloom.frontends.numpy import class_tests, proxies, purity
from einloom.frontends.numpy.proxies import UNSET
from einloom.frontends.numpy.refusals import needs_python

if TYPE_CHECKING:
    from einloom.frontends.numpy.capture import Capture


class Globals(dict[str, Any]):
    """A module's globals, each translated when it is first read."""

    def __init__(self, capture: Capture, original: dict[str, Any]) -> None:
        super().__init__({k: original[k] for k in ("__name__", "__package__") if k in original})
        self["__builtins__"] = {**vars(builtins), "__import__": self._import}
        if capture.trace.captures:
            from einloom.frontends.numpy.control import rewriting, runtime

            self[rewriting.RUNTIME] = runtime
        self._capture, self._original, self._given = capture, original, dict(self)

    def __missing__(self, name: str) -> Any:
        trace = self._capture.trace
        namespace = trace.constant(self._original)
        if name in self._original:
            found = read_global(self._original, name)
            value = self._capture.translate(found, f"{namespace}[{name!r}]", name)
        else:
            trace.guard(f"{name!r} not in {namespace}")
            value = self._builtin(name)
        self[name] = self._given[name] = value
        return value

    def _builtin(self, name: str) -> Any:
        from einloom.frontends.numpy.builtins import REPLACED

        own = {"type": self._type, "super": self._super}
        if replaced := {**own, **class_tests.BUILT_IN_TESTS, **REPLACED}.get(name):
            return replaced
        value = vars(builtins)[name]
        is_plain = not callable(value) or purity.is_pure_python(value)
        return value if is_plain else self._capture.fixed(value, name)

    def _super(self, *args: Any) -> Any:
        if not args:
            frame = sys._getframe(1)
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        return proxies.Super(self._capture, *args)

    def _type(self, *args: Any) -> Any:
        if len(args) != 1:
            raise needs_python("making a class can't be compiled")
        return self._capture.fixed(class_tests.class_of(args[0]), "type")

    def _import(self, *args: Any) -> Any:
        return self._capture.fixed(__import__(*args), args[0])

    def is_unchanged(self) -> bool:
        written = [
            name for name, value in self.items() if self._given.get(name, UNSET) is not value
        ]
        return written in ([], ["__warningregistry__"])
