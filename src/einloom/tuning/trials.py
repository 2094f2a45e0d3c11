"""What became of one candidate."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any, Literal

from einloom.backends.cpu.recipes.choices import Choice
from einloom.ir.records import record
from einloom.schedule import Trace
from einloom.tuning.format_choices import Formats, label

# "duplicate": its code is an earlier trial's, whose time it takes. "refused": it can't be built, or
# would change the result. "failed": it crashed, hung or raised an error. "wrong": a compiler fault.
Status = Literal["ok", "duplicate", "refused", "failed", "wrong"]


@record(repr=False)
class Trial:
    number: int
    formats: Formats  # of each sparse operand
    space: str
    decisions: Mapping[str, Any]  # those that aren't the first option of their choice
    status: Status
    seconds: float | None = None  # of one call, with the operands in these formats
    default_seconds: float | None = None  # on the same CPU
    conversion_seconds: float = 0.0
    cpu: str | None = None
    code: str | None = None  # a digest of the CPU, the layouts and the code
    error: str | None = None
    choices: tuple[Choice, ...] | None = None  # None if it failed before they were known
    traces: list[Any] = field(default_factory=list)  # as JSON; a mixed program has several

    @property
    def speedup(self) -> float | None:
        """Over the default, on the same CPU."""
        if self.seconds is None or self.default_seconds is None:
            return None
        return self.default_seconds / self.seconds

    @property
    def trace(self) -> str:
        """The schedule as Python."""
        return "\n\n".join(str(Trace.from_json(each)) for each in self.traces)

    @property
    def storage(self) -> str:
        labels = {name: label(format) for name, format in self.formats.items()}
        named = len(labels) > 1
        return ", ".join(f"{name}: " * named + text for name, text in labels.items())

    @property
    def strategy(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in sorted(self.decisions.items()))

    def __repr__(self) -> str:
        outcome = self.status if self.seconds is None else duration(self.seconds)
        parts = filter(None, [self.storage, self.strategy, outcome, self.error])
        return f"<Trial {self.number}: {'; '.join(parts)}>"


@record
class Winner:
    """The outcome of the finals, which are timed in turns with the default."""

    trial: int  # 0 is the default
    seconds: float
    default_seconds: float
    as_given_seconds: float  # with the operands in the formats that the caller gave
    out_of: int  # trials
    judged_as_given: bool


def duration(seconds: float) -> str:
    unit, scale = next(
        (each for each in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= each[1]),
        ("ns", 1e-9),
    )
    value = seconds / scale
    return f"{value:.{max(2 - (value >= 10) - (value >= 100), 0)}f} {unit}"
