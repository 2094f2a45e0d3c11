"""The steps of a schedule as plain data, which prints as Python, saves as JSON and replays."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

from einloom import ir
from einloom.ir.records import record
from einloom.schedule.index_map import IndexMap
from einloom.schedule.tree import Refusal

FORMAT_VERSION = 1

# The names of the Schedule's methods that are recorded. A trace can call nothing else.
PRIMITIVES: set[str] = set()


@record
class HandleName:
    """The variable that holds what an earlier step returned."""

    text: str

    def __repr__(self) -> str:
        return self.text


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, list | tuple):
        return [map_leaves(each, change) for each in value]
    if isinstance(value, Mapping):
        return {key: map_leaves(each, change) for key, each in value.items()}
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(value, found.append)
    return found


@record(eq=False, repr=False)
class Step:
    primitive: str
    args: Sequence[Any] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    result: Any = None  # a Name, a list of them, or None

    @property
    def only_looks(self) -> bool:
        """It leaves the program as it is."""
        return self.primitive.startswith(("get_", "sample_", "work_on"))

    @property
    def call(self) -> str:
        args, options = (map_leaves(each, _as_literal) for each in (self.args, self.options))
        named = [f"{key}={value!r}" for key, value in options.items()]
        return f"{self.primitive}({', '.join([*map(repr, args), *named])})"

    def __repr__(self) -> str:
        names = ", ".join(map(repr, leaves(self.result))) if self.result else ""
        names = f"({names},)" if isinstance(self.result, list) and len(self.result) == 1 else names
        return f"{names} = sch.{self.call}" if names else f"sch.{self.call}"


def _as_literal(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return HandleName(f'float("{value}")')
    return HandleName(value.__name__) if inspect.isfunction(value) else value


@record(eq=False)
class Trace:
    """`str` gives Python that repeats the steps on a Schedule called `sch`."""

    insts: tuple[Step, ...] = ()

    def __repr__(self) -> str:
        return "\n".join(self.as_python())

    def as_python(self, remove_postproc: bool = False) -> list[str]:
        return list(map(repr, self._steps(remove_postproc)))

    def show(self) -> None:
        print(self)

    @property
    def decisions(self) -> dict[Step, Any]:
        """What each sampling step chose."""
        return {step: step.options["decision"] for step in self.insts if "decision" in step.options}

    def get_decision(self, inst: Step) -> Any:
        return inst.options.get("decision")

    def with_decision(self, inst: Step, decision: Any, remove_postproc: bool = False) -> Trace:
        changed = replace(inst, options={**inst.options, "decision": decision})
        return Trace(
            tuple(changed if step is inst else step for step in self._steps(remove_postproc))
        )

    def simplified(self, remove_postproc: bool = False) -> Trace:
        """Without the queries and samples whose results nothing uses."""
        needed: set[HandleName] = set()
        kept: list[Step] = []
        for step in reversed(self._steps(remove_postproc)):
            if not (
                step.only_looks
                and step.result is not None
                and needed.isdisjoint(leaves(step.result))
            ):
                needed.difference_update(leaves(step.result))
                needed.update(
                    x for x in leaves([step.args, step.options]) if isinstance(x, HandleName)
                )
                kept.insert(0, step)
        return Trace(tuple(kept))

    def _steps(self, remove_postproc: bool) -> tuple[Step, ...]:
        ends = (n for n, step in enumerate(self.insts) if step.primitive == "enter_postproc")
        return self.insts[: next(ends, None)] if remove_postproc else self.insts

    def apply_to_schedule(
        self,
        sch: Any,
        remove_postproc: bool = False,
        decision_provider: Callable[[Step, Any, Any, Any], Any] | None = None,
    ) -> None:
        """Takes the steps again, each with its check.

        `decision_provider(step, args, options, decision)` may replace the decision of each sample.
        """
        values: dict[HandleName, Any] = {}

        def look_up(value: Any) -> Any:
            if isinstance(value, HandleName) and value not in values:
                raise ir.ScheduleError(f"the trace uses {value} before any step gives it")
            return values[value] if isinstance(value, HandleName) else value

        for step in self._steps(remove_postproc):
            args, options = map_leaves(step.args, look_up), map_leaves(step.options, look_up)
            method = getattr(sch, step.primitive)
            try:
                inspect.signature(method).bind(*args, **options)
            except TypeError as error:
                raise ir.ScheduleError(f"the trace's step {step!r} is malformed: {error}") from None
            if decision_provider and "decision" in options:
                options["decision"] = decision_provider(step, args, options, options["decision"])
            results, names = (
                leaves(method(*args, **options)),
                leaves(step.result),
            )
            if step.result is not None and len(results) != len(names):
                raise ir.ScheduleError(f"{step!r} gives {len(results)} results on this program")
            values.update(zip(names, results, strict=False))

    def as_json(self, remove_postproc: bool = False) -> dict[str, Any]:
        """For `json.dump`."""
        steps = list(map(_encoded_step, self._steps(remove_postproc)))
        return {"format": "einloom.trace", "version": FORMAT_VERSION, "steps": steps}

    @staticmethod
    def from_json(saved: Any) -> Trace:
        if not isinstance(saved, Mapping) or saved.get("format") != "einloom.trace":
            raise ir.ScheduleError("this is not what Trace.as_json gives")
        if saved.get("version") != FORMAT_VERSION:
            raise ir.ScheduleError(
                f"the trace is of version {saved.get('version')!r}; einloom reads {FORMAT_VERSION}"
            )
        try:
            return Trace(tuple(map(_decoded_step, saved["steps"])))
        except (AttributeError, KeyError, Refusal, SyntaxError, TypeError, ValueError) as error:
            raise ir.ScheduleError(f"the saved trace is damaged: {error!r}") from None

    @staticmethod
    def apply_json_to_schedule(json_obj: Any, sch: Any) -> None:
        Trace.from_json(json_obj).apply_to_schedule(sch)


def _encoded(value: Any) -> Any:
    """Whatever is not plain JSON becomes an object with one key, which says what it is."""
    match value:
        case HandleName(text):
            return {"name": text}
        case IndexMap():
            return {"index_map": repr(value)}
        case Mapping():
            return {"dict": {key: _encoded(each) for key, each in value.items()}}
        case list() | tuple():
            return list(map(_encoded, value))
        case float() if not math.isfinite(value):
            return {"float": str(value)}
    return value


def _decoded(value: Any) -> Any:
    match value:
        case {"name": str(text)}:
            return HandleName(text)
        case {"index_map": str(text)}:
            return IndexMap.parse(text)
        case {"float": str(text)}:
            return float(text)
        case Mapping():
            return {key: _decoded(each) for key, each in value["dict"].items()}
        case list():
            return list(map(_decoded, value))
    return value


def _encoded_step(step: Step) -> dict[str, Any]:
    options = {key: _encoded(value) for key, value in step.options.items()}
    parts = {"args": _encoded(step.args), "options": options, "result": _encoded(step.result)}
    return {"primitive": step.primitive, **{key: part for key, part in parts.items() if part}}


def _decoded_step(saved: Mapping[str, Any]) -> Step:
    if saved["primitive"] not in PRIMITIVES:
        raise ValueError(f"there is no primitive {saved['primitive']!r}")
    options = {key: _decoded(value) for key, value in saved.get("options", {}).items()}
    return Step(
        saved["primitive"],
        _decoded(list(saved.get("args", []))),
        options,
        _decoded(saved.get("result")),
    )
