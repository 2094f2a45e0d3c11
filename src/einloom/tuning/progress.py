"""A progress bar, in a terminal or a notebook."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from einloom.tuning.trials import Trial

_REFRESH = 0.25


@contextmanager
def progress(name: str, budget: float, trials: Sequence[Trial]) -> Iterator[Callable[[], None]]:
    """Gives a function that brings it up to date. No thread does, as that would disturb timings."""
    console = Console(stderr=True)
    is_seen = console.is_terminal or console.is_jupyter
    columns = (
        f"tuning {escape(name)}",
        BarColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    start, due = monotonic(), 0.0

    def report() -> None:
        nonlocal due
        if is_seen and (now := monotonic()) > due:
            due, best = now + _REFRESH, max((trial.speedup or 0 for trial in trials), default=1)
            text = f"{len(trials)} trials, best {best:.2f} times the default"
            bar.update(task, completed=now - start, description=text, refresh=True)

    with Progress(
        *columns, console=console, auto_refresh=False, transient=True, disable=not is_seen
    ) as bar:
        task = bar.add_task("", total=budget if budget < float("inf") else None)
        yield report
