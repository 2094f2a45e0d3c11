"""Compiles functions once for each of several CPUs, into one module that chooses as it runs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from einloom import ir
from einloom.backends.cpu.codegen.standalone import dispatch
from einloom.backends.cpu.codegen.standalone.header import Export
from einloom.backends.cpu.runtime import llvm
from einloom.backends.cpu.target import CpuTarget, host, resolve
from einloom.driver.export.functions import Parts
from einloom.target import Target

_UNFIT = ir.Failure(ir.Error, "this CPU can't run the code for any of the targets")


def ranked(specs: Target | Sequence[Target | str]) -> list[CpuTarget]:
    """The distinct targets, in the order in which a call tries them."""
    listed: Sequence[Any] = specs if isinstance(specs, list | tuple) else [specs]
    targets = list(dict.fromkeys(map(resolve, listed)))
    if len({each.architecture for each in targets}) > 1:
        names = " and ".join(each.name for each in targets)
        raise ir.ArgumentError(
            f"one object can't hold code for {names}, whose architectures differ"
        )
    if targets[1:] and targets[0].architecture == "x86_64" != host().architecture:
        raise ir.Error("code for several x86 CPUs can only be built on one")  # it needs assembly
    if targets[1:] and targets[0].system == "macos":
        raise ir.Error("code for macOS has one target; that for apple-m1 runs on each later chip")
    return targets if len(targets) == 1 else dispatch.best_first([*map(dispatch.testable, targets)])


class Variants:
    """It stands for the `Parts` of all the targets."""

    def __init__(
        self, targets: Sequence[CpuTarget], auto: bool, symbols: Mapping[str, str]
    ) -> None:
        self._targets = targets
        self._parts = [Parts(target, auto, symbols) for target in targets]
        self._variants: list[list[Export]] = []  # of each function, by target
        self.exports: list[Export] = []

    def add(self, func: ir.Func, name: str) -> None:
        for number, parts in enumerate(self._parts):
            parts.add(func, f"{name}.{number}")
        self._variants.append(own := [parts.exports[-1] for parts in self._parts])
        statuses = dict.fromkeys([*(status for each in own for status in each.statuses), _UNFIT])
        notes = dict.fromkeys(note for each in own for note in each.notes)
        self.exports.append(replace(own[0], name=name, statuses=[*statuses], notes=[*notes]))

    def text(self) -> str:
        texts = list(map(dispatch.confined, [each.text() for each in self._parts], self._targets))
        functions = []
        for export, variants in zip(self.exports, self._variants, strict=True):
            head = re.search(rf"define i32 @{re.escape(variants[0].name)}\((.*?)\)", texts[0])
            assert head is not None
            numbers = {status: number for number, status in enumerate(export.statuses, 1)}
            renumbered = {
                each.name: dict(enumerate(map(numbers.__getitem__, each.statuses), 1))
                for each in variants
            }
            functions.append(dispatch.forwarding(export.name, head[1], renumbered, numbers[_UNFIT]))
        hidden = [each.name for parts in self._parts for each in parts.exports]
        chooser = dispatch.module_text(self._targets, functions)
        return llvm.joined([chooser, *texts], hidden, self._targets[0])
