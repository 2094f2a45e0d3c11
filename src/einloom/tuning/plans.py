"""The formats that a search may use, and the function for each combination of them."""

from collections.abc import Mapping
from dataclasses import replace
from time import perf_counter
from typing import Any, NamedTuple

from einloom import ir, storage
from einloom.backends.cpu.recipes.choices import Choice
from einloom.tuning import format_choices
from einloom.tuning.bench import Candidate
from einloom.tuning.format_choices import Formats, label
from einloom.tuning.frontier import Change, Decisions
from einloom.tuning.subjects import Subject, Traces

# What is expected of another layout, as the logarithm of a ratio of times.
_NEW_LAYOUT = -0.4


class Reformatted(NamedTuple):
    func: ir.Func
    conversion_seconds: float


class Plans:
    def __init__(self, subject: Subject, spec: Any) -> None:
        self._subject = subject
        self._plans: dict[tuple[ir.Format, ...], Reformatted] = {}
        self._offers = {name: {label(f): f} for name, f in subject.formats.items()}
        for name, wanted in _by_operand(subject, spec).items():
            self._offers[name] = {label(f): f for f in _offered(subject, name, wanted)}

    def choices(self, chosen: Formats) -> list[Choice] | None:
        """The choices that lead to these formats, if they are on offer."""
        made = [
            Choice(f"format of {name}", tuple(offer), label(chosen[name]))
            for name, offer in self._offers.items()
        ]
        return made if all(choice.value in choice.options for choice in made) else None

    def decided(self, decisions: Decisions) -> Formats:
        return {
            name: offer[decisions.get(f"format of {name}", next(iter(offer)))]
            for name, offer in self._offers.items()
        }

    def expectations(self) -> dict[Change, float]:
        """Each layout comes before any schedule is varied, and other widths come after."""
        expected: dict[Change, float] = {}
        for name, offer in self._offers.items():
            firsts = {format_choices.layout(f): text for text, f in reversed(offer.items())}
            for place, text in enumerate(offer):
                bold = text in firsts.values() or offer[text].crd_type.bits < 32
                expected[f"format of {name}", text] = _NEW_LAYOUT + place / 200 if bold else 0
        return expected

    def plan(self, chosen: Formats) -> Reformatted:
        subject, key = self._subject, tuple(chosen.values())
        if key not in self._plans:
            converted, seconds = {}, 0.0
            for name, format in subject.changed(chosen).items():
                operand = subject.operands[name]
                converted[name], cost = _converted(operand.value, format)
                others = (_converted(call[operand.place], format)[1] for call in subject.others)
                seconds += cost + sum(others)
            self._plans[key] = Reformatted(
                subject.func_for(converted) if converted else subject.func, seconds
            )
        return self._plans[key]

    def candidate(self, chosen: Formats, traces: Traces | None) -> Candidate:
        subject = self._subject
        places = {subject.operands[name].place: f for name, f in subject.changed(chosen).items()}
        return Candidate(replace(self.plan(chosen).func, constants=()), places, traces)


def _converted(operand: Any, format: ir.Format) -> tuple[storage.SparseTensor, float]:
    """With the time that it takes."""
    format_choices.check_affordable(operand, format)
    times: list[float] = []
    while len(times) < 5 and sum(times) < 0.02:
        start = perf_counter()
        tensor = storage.convert(operand, format)
        times.append(perf_counter() - start)
    return tensor, min(times)


def _by_operand(subject: Subject, spec: Any) -> dict[str, Any]:
    operands = subject.operands
    if not isinstance(spec, Mapping):
        if not operands and spec not in (None, "auto", "all"):
            raise ir.ArgumentError(f"{subject.func.name} has no sparse argument to give formats to")
        free = [name for name in operands if not subject.why_fixed(name)]
        wanted = "auto" if spec is None else spec
        return dict.fromkeys(free if wanted in ("auto", "all") else operands, wanted)
    names: dict[object, str] = {name: name for name in operands}
    names |= {each.path[0]: name for name, each in operands.items() if len(each.path) == 1}
    for key in spec.keys() - names.keys():
        raise ir.ArgumentError(
            f"formats names {key!r}, which is not a sparse argument of {subject.func.name}; "
            + (f"those are: {', '.join(operands)}" if operands else "it has none")
        )
    return {names[key]: wanted for key, wanted in spec.items()}


def _holds_any_tensor(format: ir.Format) -> bool:
    """Blocks need sizes that they divide, narrow arrays small ones, and padding a pattern."""
    is_narrow = min(format.pos_bits or 32, format.crd_bits or 32) < 32
    return not (is_narrow or format_choices.is_padded(format))


def _offered(subject: Subject, name: str, wanted: Any) -> list[ir.Format]:
    operand = subject.operands[name]
    listed = format_choices.listed(wanted, operand.value)
    if subject.is_for_any_size:
        each = [wanted] if isinstance(wanted, str | ir.Format) else wanted
        named = [x for x in each if x not in ("auto", "all")]
        kept = [operand.format, *(format_choices.listed(named, operand.value) if named else ())]
        listed = [format for format in listed if format in kept or _holds_any_tensor(format)]
    if (reason := subject.why_fixed(name)) and listed != [operand.format]:
        raise ir.ArgumentError(f"{name} has to keep its format, as {reason}")
    sees = subject.sees_stored_zeros(name)
    safe = [f for f in listed if f == operand.format or not (sees and format_choices.is_padded(f))]
    if not safe:
        raise ir.ArgumentError(
            f"the formats for {name} add stored zeros, which would change the result of "
            f"{subject.func.name}; give some with a compressed last level and no blocks"
        )
    return sorted(safe, key=lambda format: format != operand.format)
