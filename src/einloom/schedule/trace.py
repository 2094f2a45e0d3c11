"""The steps of a schedule, which print as Python and can be replayed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from einloom import ir


@dataclass(frozen=True)
class BlockHandle:
    function: str
    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class LoopHandle:
    function: str
    var: ir.Var

    @property
    def name(self) -> str:
        return self.var.name

    def __repr__(self) -> str:
        return self.name


Handle = BlockHandle | LoopHandle


@dataclass(frozen=True)
class Step:
    primitive: str
    args: tuple[Any, ...]
    options: dict[str, Any]
    result: Handle | list[LoopHandle] | list[BlockHandle] | None = None

    @property
    def handles(self) -> list[Handle]:
        if isinstance(self.result, list):
            return list(self.result)
        return [] if self.result is None else [self.result]

    def call(self, names: dict[Handle, str]) -> str:
        def text(value: Any) -> str:
            return names.get(value, value.name) if isinstance(value, Handle) else repr(value)

        options = [f"{key}={text(value)}" for key, value in self.options.items()]
        return f"{self.primitive}({', '.join([*map(text, self.args), *options])})"


@dataclass(frozen=True)
class Trace:
    """`str` gives Python that repeats the steps on a Schedule called `sch`."""

    steps: tuple[Step, ...] = ()

    def __repr__(self) -> str:
        names: dict[Handle, str] = {}
        lines = []
        for step in self.steps:
            line = f"sch.{step.call(names)}"
            for handle in step.handles:
                names.setdefault(handle, _identifier(handle, len(names)))
            targets = ", ".join(names[handle] for handle in step.handles)
            if isinstance(step.result, list) and len(step.result) == 1:
                targets = f"({targets},)"
            lines.append(f"{targets} = {line}" if targets else line)
        return "\n".join(lines)


def _identifier(handle: Handle, number: int) -> str:
    return f"{'b' if isinstance(handle, BlockHandle) else 'l'}{number}"
