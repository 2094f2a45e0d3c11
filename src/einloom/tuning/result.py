"""What `tune` gives, and how it is shown."""

import io
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from einloom import ir
from einloom.driver.export.converters import WITH_CONVERTERS
from einloom.storage.layout import format_text
from einloom.tuning.format_choices import Formats
from einloom.tuning.log import File, Log
from einloom.tuning.plans import Plans
from einloom.tuning.subjects import Subject
from einloom.tuning.trials import Trial, duration

_ROWS = 10


class Result:
    """Prints as a summary, a table of the best trials, and the winner as Python."""

    def __init__(self, subject: Subject, plans: Plans, log: Log, interrupted: bool = False) -> None:
        assert log.winner is not None
        self._subject, self._log, self._finals = subject, log, log.winner
        self.interrupted = interrupted
        self.trials: list[Trial] = log.trials
        self.winner: Trial = log.trials[log.winner.trial]
        self.formats: Formats = self.winner.formats
        self.speedup: float = log.winner.default_seconds / log.winner.seconds
        self._func = plans.plan(self.formats).func
        self._traces = self.winner.traces if self.winner.number else None

    @cached_property
    def best(self) -> Callable[..., Any]:
        """The winner, called like the source. It converts operands that aren't in its formats."""
        function: Callable[..., Any] = self._subject.callable(
            self._func, self.formats, self._traces
        )
        return function

    @property
    def module(self) -> ir.Module:
        """The winner, for `build` to compile or export. It takes operands in its own formats."""
        func = self._func.tuned_by(self._traces)
        return ir.as_module(func.with_attr(WITH_CONVERTERS, True) if self.formats else func)

    def save(self, path: File) -> None:
        """Writes the log, as `log=` does."""
        self._log.save(path)

    def plot(self, path: File) -> None:
        """Draws the time of each format with each strategy. The suffix decides the kind of file."""
        from einloom.tuning.plotting import plot

        plot(self._subject.func.name, self.trials, self.winner, path)

    def python(self) -> str:
        """The winner as code, in the names of the source's arguments."""
        lines = [
            f"{self._subject.spelling(name)} = el.convert({self._subject.spelling(name)}, "
            f"{'el.' * text.startswith('Format')}{text})"
            for name, format in self._subject.changed(self.formats).items()
            for text in [format_text(format)]
        ]
        return "\n".join([*lines, self._subject.paste(self._func, self.winner)])

    def table(self, rows: int = _ROWS) -> str:
        """The best trials and the default. Each CPU has a table of its own."""
        timed = [trial for trial in self.trials if trial.status == "ok"]
        cpus = list(dict.fromkeys(trial.cpu for trial in timed))
        console = Console(
            file=(text := io.StringIO()),
            width=120,
            color_system=None,
            markup=False,
            force_jupyter=False,
        )
        for cpu in cpus:
            ranked = sorted((t for t in timed if t.cpu == cpu), key=lambda t: t.seconds or 0)
            kept = {0, self.winner.number, *(trial.number for trial in ranked[:rows])}
            if len(cpus) > 1:
                console.print(f"On {cpu}:")
            console.print(self._table([trial for trial in ranked if trial.number in kept]))
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def _table(self, trials: list[Trial]) -> Table:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        sparse = bool(self.formats)
        for title in ("trial", "time", "speedup", *["conversion"] * sparse):
            table.add_column(title, justify="right", no_wrap=True)
        for title in (*["formats"] * sparse, "strategy"):
            table.add_column(title, overflow="fold")
        for trial in trials:
            cost = duration(trial.conversion_seconds) if trial.conversion_seconds else ""
            table.add_row(
                f"{'* ' * (trial is self.winner)}{trial.number}",
                duration(trial.seconds or 0),
                f"{trial.speedup:.2f}",
                *[cost, trial.storage] * sparse,
                trial.strategy or ("automatic" if trial.space == "recipes" else "first samples"),
            )
        return table

    def summary(self) -> str:
        finals, counts = self._finals, Counter(trial.status for trial in self.trials)
        kinds = ", ".join(f"{count} {status}" for status, count in counts.most_common())
        default = duration(finals.default_seconds)
        lines = [f"{self._subject.func.name}: {len(self.trials)} trials ({kinds})"]
        if self.winner.number:
            lines.append(
                f"Trial {self.winner.number} wins: {duration(finals.seconds)} against the "
                f"default's {default}, {self.speedup:.2f} times as fast."
            )
        else:
            lines.append(f"None is clearly faster than the default, which takes {default}.")
        fastest = max(self.trials, key=lambda trial: trial.speedup or 0)
        overlooked = (fastest.speedup or 0) > 1.2 * max(self.speedup, self.winner.speedup or 0)
        if overlooked and finals.judged_as_given and self._subject.changed(fastest.formats):
            lines.append(
                f"Trial {fastest.number} may be faster for a caller who converts beforehand: "
                'ask for the formats "auto" to judge it so.'
            )
        if changed := self._subject.changed(self.formats):
            cost, saved = self.winner.conversion_seconds, finals.default_seconds - finals.seconds
            lines.append(
                f"Converting {', '.join(changed)} takes {duration(cost)}, and is repaid by call "
                f"{int(cost / saved) + 1:,}. Given the old formats, `best` takes "
                f"{duration(finals.as_given_seconds)} from its second call on."
            )
        return "\n".join(lines)

    def __repr__(self) -> str:
        return "\n\n".join([self.summary(), self.table(), self.python()])
